"""The model file that a command names, and reading files in the form that it takes."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

import poiest
from poiest._api.steps import import_classes, last_checkin, own_steps, questions_of
from poiest._bundle import PARTS, ModelBundle
from poiest._primitives.geo import distance_km, unit_vectors
from poiest._primitives.people import ONE_PERSON
from poiest._primitives.step import leaves
from poiest.cli import _reading
from poiest.cli._messages import say
from poiest.exceptions import InputError
from poiest.persistence import SavedModel, read_model
from poiest.pipeline import Pipeline
from poiest.preprocessing import VisitFinder

_FOUND_PLACE = r"(place)?-\d+"  # how VisitFinder numbers the places of one fit
_SAME_PLACE_KM = 0.25


def open_model(path: str | Path, args: Namespace) -> SavedModel:
    """Read a model file, with the classes that ``--trust`` names."""
    return read_model(path, import_classes(args.trust))


def commands_of(model: Any) -> str:
    """List the commands whose questions a model answers."""
    questions = questions_of(leaves(model)[-1])
    return ", ".join(dict.fromkeys(question.command for question in questions))


def facts_about(saved: SavedModel) -> dict[str, Any]:
    """Return facts about a model file, none of which names a person or a place."""
    model, version, file_format = saved
    steps, parts = own_steps(model), {}
    memory, pois = steps.sequencer.memory_, steps.sequencer.memory_.pois
    for name in PARTS if isinstance(steps.model, ModelBundle) else ():
        absent = "left out" if name in steps.model.left_out_ else "none"
        parts[f"  {name}"] = _classes(steps.model.parts_.get(name)) or absent
    return {
        "version": version,
        "file_format": file_format,
        "steps": _classes(model),
        **parts,
        "answers": commands_of(model),
        "takes": "check-ins" if steps.finder is None else "GPS fixes or check-ins",
        "handed_on": "yes" if memory.min_people > 1 else "no",
        "checkins": memory.n_checkins,
        "last_checkin": last_checkin(model) or "none",
        "users": len(memory.users),
        "pois": len(pois),
        "  listed": int(pois.listed.sum()),
        "  private": int(pois.private.sum()),
        "  closed": int(pois.closed.sum()),
        "min_visitors": int(pois.min_visitors),
    }


def _classes(model: Any) -> str:
    return ", ".join(type(step).__name__ for step in leaves(model))


def pipeline_of(model: Any, *, with_finder: bool = True) -> Pipeline:
    """Return poiest's pipeline of a model's own steps, whichever kind it was saved as.

    Without its `VisitFinder`, that takes check-ins rather than GPS fixes.
    """
    steps = [s for s in leaves(model) if with_finder or not isinstance(s, VisitFinder)]
    return Pipeline([(f"step {i}", step) for i, step in enumerate(steps)])


def read_for(model: Any, args: Namespace) -> tuple[Pipeline, pd.DataFrame | None]:
    """Return the steps that take a command's files, and the table to give them.

    A model with a `VisitFinder` takes GPS fixes, and check-ins too.
    """
    if not args.files:
        if args.coordinates is not None:
            problem = "is not used, as there are no check-ins to fill in."
            cure = "poiest update --pois changes the catalogue."
            say("warning", f"{args.coordinates} {problem} {cure}")
        return pipeline_of(model), None
    finder = own_steps(model).finder
    if finder is None and args.fixes:
        cure = "Fit it with --fixes, or find the visits with poiest visits."
        raise InputError("This model takes check-ins, not GPS fixes.", cure)
    try:
        if not args.fixes:
            return pipeline_of(model, with_finder=False), _checkins(model, args)
    except poiest.io.UnrelatedFileError:
        if finder is None:
            raise
    return pipeline_of(model), _fixes(model, args)


def _checkins(model: Any, args: Namespace) -> pd.DataFrame:
    sequencer = own_steps(model).sequencer
    table = _reading.checkins(args, keep=sequencer.user_columns or (), step=sequencer)
    _check_places(table, sequencer.memory_.pois, own_steps(model).finder is not None)
    return _renamed(table, sequencer)


def _fixes(model: Any, args: Namespace) -> pd.DataFrame:
    finder = own_steps(model).finder
    table = _reading.fixes(args, step=finder)
    users = own_steps(model).sequencer.memory_.users.index
    if (table["user"] == ONE_PERSON).all() and len(users) and ONE_PERSON not in users:
        if len(users) > 1:
            raise InputError(
                "The fixes name no user, but the model has several.",
                "Name their column with --column user=NAME, or name each file after "
                "its user and give --column user=file.",
            )
        table["user"] = users[0]
    return _renamed(table, finder)


def _renamed(table: pd.DataFrame, step: Any) -> pd.DataFrame:
    names = (step.columns or {}).items()
    return table.rename(columns={role: n for role, n in names if n is not None})


def _check_places(table: pd.DataFrame, pois: Any, has_finder: bool) -> None:
    """Refuse found places whose numbers come from another run of the finder."""
    ids = table["poi"].astype(str)
    found = ids.str.fullmatch(_FOUND_PLACE).to_numpy() & ("end" in table)
    if not (has_finder or found.any()):
        return
    code = pois.ids.astype(str).get_indexer(ids)
    if has_finder and len(table) and (code < 0).all():
        raise InputError(
            "This model finds visits in GPS fixes, and knows none of these POIs.",
            "Give it the fixes. If this export has them too, add --fixes.",
        )
    if "lat" not in table:
        return
    km = distance_km(unit_vectors(table["lat"], table["lon"]), pois.xyz[code])
    if (moved := found & (code >= 0) & (km > _SAME_PLACE_KM)).any():
        raise InputError(
            f"The POI {ids[moved].iloc[0]!r} lies {km[moved][0]:,.1f} km from the "
            "model's. Each run of poiest visits numbers its places anew.",
            "Run it on all the traces at once, or fit the model on traces with --fixes "
            "and give it traces from then on.",
        )
