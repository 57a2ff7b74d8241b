"""What the command line and the server ask of a loaded pipeline."""

import os
import pkgutil
import sys
from collections.abc import Iterable
from typing import Any

import pandas as pd

from poiest._api.steps import own_steps
from poiest._primitives.step import leaves
from poiest.exceptions import Argument, InputError
from poiest.preprocessing import VisitFinder
from poiest.recommenders import BaseRecommender


def named_steps(model: Any, *, with_finder: bool = True) -> list[tuple[str, Any]]:
    """Return a model's own step objects, for a flat pipeline that changes with it.

    Without its `VisitFinder`, that takes check-ins rather than GPS fixes.
    """
    steps = [s for s in leaves(model) if with_finder or not isinstance(s, VisitFinder)]
    return [(f"step {i}", step) for i, step in enumerate(steps)]


def is_recommender(model: Any) -> bool:
    """Tell a pipeline that ranks POIs from one that forecasts, or plans trips."""
    return isinstance(leaves(model)[-1], BaseRecommender)


def remembered_users(model: Any) -> pd.Index:
    """Return the ids of the users whose check-ins a model holds."""
    return own_steps(model).sequencer.memory_.users.index


def last_checkin(model: Any) -> str | None:
    """Return the time of the last remembered check-in. A model to hand on has none."""
    memory = own_steps(model).sequencer.memory_
    if memory.last_time is None:
        return None
    time = pd.Timestamp(memory.last_time, unit="us", tz="UTC" if memory.aware else None)
    return time.isoformat(timespec="seconds")


def import_classes(names: Iterable[str]) -> list[type]:
    """Import the classes that names such as ``my_features:Weather`` refer to.

    The working directory is searched too, after the installed packages.
    """
    classes = []
    for name in names:
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            classes.append(pkgutil.resolve_name(name))
        except (AttributeError, ImportError, ValueError) as error:
            raise InputError(
                [Argument("trusted", name), f" cannot be imported: {error}."],
                parameter="trusted",
            ) from error
    return classes
