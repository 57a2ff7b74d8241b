"""Held-out rows as queries, unless their figures would flatter the model."""

import re
import warnings
from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from poiest._data.queries import Conditions, FittedTargetsError, Queries
from poiest._data.sequences import Sequences
from poiest._primitives.warn import warn
from poiest.exceptions import InputWarning

# The key under which our splits note, in a test table's attrs, the size of the rest.
N_TRAIN = "n_train"
# What a ranking scores on rows of which none may be judged.
NO_SCORE = 0.0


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


def follows_fit(X: Sequences) -> np.ndarray:
    """Mark the targets that come after all of their user's fitted check-ins."""
    leak = X.queries.leak
    return np.ones(len(X), dtype=bool) if leak is None else leak.follows


def judged(
    model: object,
    X: Sequences,
    among: np.ndarray | None = None,
    *,
    not_before: int | None = None,
) -> np.ndarray:
    """Return the positions of the targets that a score may rest on.

    These follow all of their user's fitted check-ins; the others serve as history, and
    a notice says how many are left. If none is, a ranking scores `NO_SCORE`. A training
    score, of fitted rows alone, rests on all of them.

    ``among`` lists the positions to choose from. ``not_before`` is an instant before
    which nothing is judged, for a model that must not know other users' future either.
    """
    rows = np.arange(len(X)) if among is None else among
    fair = follows_fit(X)[rows]
    if not fair.any() and isinstance(X.queries.leak, FittedTargetsError):
        return rows
    if not_before is not None:
        fair &= X.time[X.queries.stop[rows]] >= not_before
    if not fair.all():
        notice = _left_out(int(fair.sum()), len(rows), not_before is None)
        _warn_once(notice, fold=(type(model).__name__, X.fingerprint))
    return rows[fair]


def _warn_once(notice: InputWarning, fold: Hashable) -> None:
    """Warn once for a fold, as Python would, unless its filters ask for more.

    A search resets Python's own record of warnings for each fit, so every candidate
    would repeat the notice of every fold.
    """
    actions = (
        action
        for action, text, category, *_ in warnings.filters
        if isinstance(notice, category) and re.match(text or "", str(notice))
    )
    said = _said_of(fold) if next(actions, "default") == "default" else set()
    if str(notice) not in said:
        said.add(str(notice))
        warn(notice)


@lru_cache(maxsize=256)
def _said_of(fold: Hashable) -> set[str]:
    """Return the notices given for a recent fold, which are none when it is new."""
    return set()


def _left_out(n_judged: int, n_rows: int, by_user: bool) -> InputWarning:
    whose = "their user's" if by_user else "everyone's"
    outcome = (
        "The score rests on those, with the rest as history."
        if n_judged
        else "Every model scores as if it knew nothing, which lowers a mean over folds."
    )
    return InputWarning(
        f"{n_judged:,} of {n_rows:,} held-out check-ins follow all of {whose} fitted "
        f"ones. {outcome}",
        "To use them all, split in time order, as cv=TemporalSplit() does.",
    )
