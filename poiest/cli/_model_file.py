"""Opening the model file that a command names, and taking turns to rewrite it."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from poiest._api.saved import import_classes, last_checkin
from poiest._api.steps import own_steps
from poiest._api.updates import finder_of
from poiest._primitives.step import leaves
from poiest.cli._messages import progress
from poiest.cli._options import DEFAULT_MODEL
from poiest.exceptions import InputError
from poiest.forecasting import VisitForecaster
from poiest.persistence import SavedModel, read_model
from poiest.recommenders import BaseRecommender, DiscoveryRecommender
from poiest.trips import TripPlanner

# The commands that ask a question, the estimator that answers each, and its --model.
_ANSWERED_BY = {
    "recommend": (BaseRecommender, DEFAULT_MODEL),
    "similar": (DiscoveryRecommender, "discovery"),
    "audience": (DiscoveryRecommender, "discovery"),
    "trip": (TripPlanner, "trip-planner"),
    "forecast": (VisitForecaster, "forecaster"),
    "whereabouts": (VisitForecaster, "forecaster"),
}


def open_model(path: str | Path, args: Namespace) -> SavedModel:
    """Read a model file, with the classes that ``--trust`` names."""
    return read_model(path, import_classes(args.trust))


def model_to_ask(args: Namespace) -> Any:
    """Return the pipeline in a command's MODEL, unless it is for other questions."""
    model = open_model(args.saved, args).pipeline
    if args.command not in (commands := _commands_for(model)):
        raise InputError(
            f"{args.saved} answers only poiest {', '.join(commands)}.",
            f"Fit another with --model {_ANSWERED_BY[args.command][1]}.",
        )
    return model


def _commands_for(model: Any) -> list[str]:
    last = leaves(model)[-1]
    return [name for name, (kind, _) in _ANSWERED_BY.items() if isinstance(last, kind)]


def facts_about(saved: SavedModel) -> dict[str, Any]:
    """Return facts about a model file, none of which names a person or a place."""
    model, version, file_format = saved
    memory = own_steps(model).sequencer.memory_
    pois = memory.pois
    return {
        "version": version,
        "file_format": file_format,
        "steps": ", ".join(type(step).__name__ for step in leaves(model)),
        "answers": ", ".join(_commands_for(model)),
        "takes": "check-ins" if finder_of(model) is None else "GPS fixes or check-ins",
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


@contextmanager
def locked(name: str | Path, args: Namespace) -> Iterator[Path]:
    """Yield a model file's real path, once no other command is rewriting it.

    The system releases the lock if the process dies.
    """
    path = Path(name).expanduser().resolve(strict=True)
    # The lock's file is empty and stays, and the next writer may be another account.
    lock = FileLock(path.with_name(f".{path.name}.lock"), mode=0o666)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        progress(args, f"Waiting for another command to finish with {name}")
        lock.acquire()
    try:
        yield path
    finally:
        lock.release()
