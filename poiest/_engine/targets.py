"""Held-out rows as queries, unless their figures would flatter the model."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any

import numpy as np

from poiest._data.queries import Conditions, FittedTargetsError, Queries
from poiest._data.sequences import Sequences
from poiest.exceptions import LeakError


def refuse_leak(X: Sequences, *, allow_fitted: bool) -> None:
    """Raise if the model saw the targets' future or, unless allowed, the targets."""
    leak = X.queries.leak
    if leak is not None and not (allow_fitted and isinstance(leak, FittedTargetsError)):
        raise leak


def told_target_times(X: Sequences, queries: Queries) -> Queries:
    """Tell each query the time of its target, as ``at`` would."""
    time, conditions = X.time[queries.stop], queries.conditions
    if len(X.pois.schedules):
        conditions = replace(
            conditions or Conditions.of(len(queries)),
            open_at=X.clock[queries.stop],
            open_at_is_instant=np.zeros(len(queries), dtype=bool),
        )
    return X.timed(replace(queries, conditions=conditions), time)


@dataclass(frozen=True)
class _RefusedScore:
    """Stands in for a score, and explains itself when a search finds it no number."""

    leak: LeakError

    def __str__(self) -> str:
        return f"a refusal: {self.leak}"


def stops_searches(score: Callable[..., Any]) -> Callable[..., Any]:
    """Make a leak in a scoring function stop the search or cross-validation around it.

    scikit-learn turns an error in scoring into NaN, and then crowns the first
    candidate. It does stop for a score that is no number, and shows it.
    """

    @wraps(score)
    def checked(*args: Any, **kwargs: Any) -> Any:
        try:
            return score(*args, **kwargs)
        except LeakError as leak:
            if _is_cross_validating():
                return _RefusedScore(leak)
            raise

    return checked


def _is_cross_validating() -> bool:
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith("sklearn.model_selection"):
            return True
        frame = frame.f_back
    return False
