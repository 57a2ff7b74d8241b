"""Held-out rows as queries to judge, unless their figures would flatter the model."""

import re
import warnings
from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from poiest._data.sequences import (
    Conditions,
    FittedTargetsError,
    Queries,
    Sequences,
    Shaping,
)
from poiest._engine.eligibility import is_unwanted_routine
from poiest._engine.ranking import Ranker, Ranking, ndcg, top_k
from poiest._primitives.arrays import rank_in_run, run_offsets, starts_run
from poiest._primitives.distinct import DistinctInRuns
from poiest._primitives.time import NO_TIME
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning, Text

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
            open_at=np.where(X.date_only, NO_TIME, X.clock)[queries.stop],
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


class NewPlaceRanks(NamedTuple):
    """One list for each user who went to new places, and where those stand in it."""

    queries: Queries
    lists: Ranking
    query: np.ndarray  # (n_new_places,) sorted
    rank: np.ndarray  # (n_new_places,) from 1, or inf

    def metric(self, kind: str, k: int) -> np.ndarray:
        """Return each list's "hit", "recall" or "ndcg" at a cut-off."""
        n_new = np.bincount(self.query, minlength=len(self.queries))
        if kind == "ndcg":
            gain = np.bincount(self.query, ndcg(self.rank, k))
            return gain / np.bincount(self.query, ndcg(rank_in_run(self.query) + 1, k))
        found = np.bincount(self.query, self.rank <= k)
        return np.minimum(found, 1) if kind == "hit" else found / n_new


def refuse_row_options(**options: Any) -> None:
    """Refuse the options that were given, which speak of single held-out rows."""
    for name, value in options.items():
        if value is not None and value is not False:
            problem: Text = [
                Argument(name),
                " is about single check-ins, but new places are judged by one list "
                "for each user.",
            ]
            cure = "Leave it out, or use rank_targets to rank each row."
            raise InputError(problem, cure, parameter=name)


def rank_new_places(
    model: Ranker,
    X: Sequences,
    rows: Queries,
    k: int,
    *,
    known_only: bool = False,
    avoid_routine: bool = False,
) -> NewPlaceRanks:
    """Ask for k new places for each user, as of just before their first held-out row.

    ``rows`` has a query for each such row. ``known_only`` leaves out the users and the
    POIs that have no fitted check-ins. ``avoid_routine`` leaves routine places out of the
    targets and of any model's lists.
    """
    rows = rows[np.argsort(rows.stop)]
    starts = np.flatnonzero(starts_run(rows.user))
    poi = X.poi[rows.stop]
    is_new = ~X.has_visited(rows, np.arange(len(rows)), poi)
    if avoid_routine:
        is_new &= ~is_unwanted_routine(X.pois, rows, np.arange(len(rows)), poi)
    if known_only:
        is_new &= (X.user_codes[rows.user] >= 0) & (X.pois.count[poi] > 0)
    users, query = np.unique(rows.user[is_new], return_inverse=True)
    queries = rows[starts[rows.user[starts].searchsorted(users)]]
    queries = only_new_places(queries)
    asked = _without_routine(X, queries) if avoid_routine else queries
    lists = top_k(model, X, asked, k)
    entries = DistinctInRuns(run_offsets(lists.query, len(queries)), lists.poi)
    ranks = np.append(rank_in_run(lists.query) + 1, np.inf)
    return NewPlaceRanks(queries, lists, query, ranks[entries.find(query, poi[is_new])])


def only_new_places(queries: Queries) -> Queries:
    """Return the queries with the condition that no visited place qualifies."""
    conditions = queries.conditions or Conditions.of(len(queries))
    conditions = replace(conditions, exclude_visited=np.ones(len(queries), dtype=bool))
    return replace(queries, conditions=conditions)


def _without_routine(X: Sequences, queries: Queries) -> Queries:
    """Exclude the routine places from the lists of requests that do not ask for them."""
    assert queries.conditions is not None
    shaping = queries.shaping or Shaping.of(len(queries))
    routine = np.flatnonzero(X.pois.routine)
    excluded = shaping.excluded.copy()
    for i in np.flatnonzero(~queries.conditions.is_specific):
        own = excluded[i]
        excluded[i] = routine if own is None else np.union1d(own, routine)
    return replace(queries, shaping=replace(shaping, excluded=excluded))
