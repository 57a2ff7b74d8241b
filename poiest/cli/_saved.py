"""Reading files for a saved model, in the form that it was fitted on."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from poiest._api.records import checkins_of
from poiest._api.saved import named_steps, remembered_users
from poiest._api.steps import own_steps
from poiest._api.updates import finder_of
from poiest._data.table import CheckinTable
from poiest._primitives.geo import distance_km, unit_vectors
from poiest._primitives.ids import Ids
from poiest._primitives.people import ONE_PERSON
from poiest.cli import _reading
from poiest.cli._messages import say
from poiest.exceptions import InputError
from poiest.io import UnrelatedFileError
from poiest.pipeline import Pipeline

_FOUND_PLACE = r"(place)?-\d+"  # how VisitFinder numbers the places of one fit
_SAME_PLACE_KM = 0.25


def pipeline_of(model: Any, *, with_finder: bool = True) -> Pipeline:
    """Return poiest's pipeline of a model's own steps, whichever kind it was saved as."""
    return Pipeline(named_steps(model, with_finder=with_finder))


def read_for(model: Any, args: Namespace) -> tuple[Pipeline, pd.DataFrame | None]:
    """Return the steps that take a command's files, and the table to give them.

    A model with a `VisitFinder` takes GPS fixes, and check-ins too.
    """
    if not args.files:
        if args.coordinates is not None:
            problem = (
                f"{args.coordinates} is not used, as there are no check-ins to fill in."
            )
            say("warning", f"{problem} poiest update --pois changes the catalogue.")
        return pipeline_of(model), None
    finder = finder_of(model)
    if finder is None and args.fixes:
        raise InputError(
            "This model takes check-ins, not GPS fixes.",
            "Fit it with --fixes, or find the visits with poiest visits.",
        )
    try:
        if not args.fixes:
            return pipeline_of(model, with_finder=False), _checkins(model, args)
    except UnrelatedFileError:
        if finder is None:
            raise
    return pipeline_of(model), _fixes(model, args)


def people_for(model: Any, args: Namespace) -> tuple[Pipeline, dict[str, Any]]:
    """Return the steps to ask, and ``history`` and ``users``, of which they take one."""
    (pipeline, history), users = read_for(model, args), args.user
    if users and getattr(args, "requests", None) is not None:
        raise InputError("--user does not go with --requests.", "Leave one out.")
    if history is None or users is None:
        return pipeline, {"history": history, "users": users}
    steps = own_steps(pipeline)
    table = CheckinTable(
        history, (finder_of(pipeline) or steps.sequencer).columns, allow_empty=True
    )
    if "user" not in table:
        raise InputError("--user needs a user column in the history.", "Leave it out.")
    user, present = table.ids("user")
    wanted = Ids.of(present).find_users(pd.Index(users), "--user")
    if (wanted < 0).any():
        missing = users[wanted.argmin()]
        raise InputError(f"--user {missing} has no check-ins in the history.")
    return pipeline, {"history": history[np.isin(user, wanted)], "users": None}


def one_persons_checkins(pipeline: Pipeline, people: dict[str, Any]) -> pd.DataFrame:
    """Return the check-ins to draw on a map, given `people_for`."""
    X = own_steps(pipeline).histories(**people)
    if len(X) > 1:
        raise InputError("A map shows one user.", "Choose one with --user.")
    return checkins_of(X)


def _checkins(model: Any, args: Namespace) -> pd.DataFrame:
    sequencer = own_steps(model).sequencer
    keep = [*(sequencer.user_columns or ())]

    def read(columns: dict[str, Any]) -> pd.DataFrame:
        return _reading.checkins(args, history=True, columns=columns, keep=keep)

    table = _with_names_of(sequencer, read, keep)
    _check_places(table, sequencer.memory_.pois, finder_of(model) is not None)
    return _renamed(table, sequencer)


def _fixes(model: Any, args: Namespace) -> pd.DataFrame:
    finder = finder_of(model)
    table = _with_names_of(
        finder, lambda named: _reading.fixes(args, columns=named), []
    )
    users = remembered_users(model)
    if (table["user"] == ONE_PERSON).all() and len(users) and ONE_PERSON not in users:
        if len(users) > 1:
            raise InputError(
                "The fixes name no user, but the model has several.",
                "Name their column with --column user=NAME, or name each file after "
                "its user and give --column user=file.",
            )
        table["user"] = users[0]
    return _renamed(table, finder)


def _with_names_of(
    step: Any, read: Callable[[dict[str, Any]], pd.DataFrame], keep: list[str]
) -> pd.DataFrame:
    """Read with a step's own names for columns, less those that the files lack."""
    columns = {
        r: n for r, n in (step.columns or {}).items() if isinstance(n, str | None)
    }
    while True:
        try:
            return read(columns)
        except InputError as error:
            lacking = [
                r for r, name in columns.items() if name and name == error.column
            ]
            if error.parameter == "columns" and lacking:
                del columns[lacking[0]]
            elif error.parameter == "keep" and error.column in keep:
                keep.remove(error.column)
            else:
                raise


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
