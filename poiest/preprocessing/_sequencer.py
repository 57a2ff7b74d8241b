"""From a table of check-ins to sequences."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin, _fit_context
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from poiest._data.sequences import Sequences
from poiest._data.table import CheckinTable
from poiest._primitives.arrays import expand_ranges, offsets_of
from poiest._primitives.ids import as_ids, find_users
from poiest._primitives.limits import MAX_LEN
from poiest.preprocessing._encode import Rows, encode_for_fit, encode_for_query


class CheckinSequencer(TransformerMixin, BaseEstimator):
    """Sort check-ins into one sequence for each user, and remember them.

    This is the first step of every pipeline. Rows may come in any order; a user's
    equal times keep their row order. A POI with several coordinates, categories or
    names gets the one on most of its rows, and of equally frequent ones the earliest.

    Parameters
    ----------
    max_len : int, default=100
        The papers' n: how many of the latest check-ins a sequence model sees.
    columns : dict, default=None
        Your names for ``user``, ``poi``, ``time``, ``lat``, ``lon``, ``category`` and
        ``name``, as in ``{"user": "customer_id"}``.

    Attributes
    ----------
    sequences_ : Sequences
        The fitted check-ins and their POIs.

    Examples
    --------
    >>> from poiest import CheckinSequencer, make_checkins
    >>> checkins = make_checkins(5, 20, 100).rename(columns={"user": "who"})
    >>> sequencer = CheckinSequencer(columns={"user": "who"}).fit(checkins)
    >>> len(sequencer.sequences_.users)
    5
    """

    _parameter_constraints = {
        "max_len": [Interval(Integral, 1, MAX_LEN, closed="both")],
        "columns": [Mapping, None],
    }

    sequences_: Sequences

    def __init__(
        self, max_len: int = 100, *, columns: Mapping[str, Any] | None = None
    ) -> None:
        self.max_len = max_len
        self.columns = columns

    def fit(self, X: Any, y: None = None) -> Self:
        """Learn the users and POIs of a table of check-ins, and remember its rows."""
        self.fit_transform(X)
        return self

    @_fit_context(prefer_skip_nested_validation=True)
    def fit_transform(self, X: Any, y: None = None) -> Sequences:
        """Fit, and return the sequences with one query for each row of ``X``."""
        return self._remember(
            encode_for_fit(CheckinTable(X, self.columns), None, int(self.max_len))
        )

    def partial_fit(self, X: Any, y: None = None) -> Self:
        """Add check-ins to those remembered. Known POIs keep their coordinates."""
        if not hasattr(self, "sequences_"):
            return self.fit(X)
        old = self._remembered()
        new = encode_for_fit(CheckinTable(X, self.columns), old, old.max_len)
        self._remember(new.after(old, np.arange(len(old.poi)), old.owner))
        return self

    def transform(self, X: Any) -> Sequences:
        """Return sequences in which each row of ``X`` is a target.

        A row's history is its user's fitted check-ins from strictly before that
        user's first row in ``X``, then the user's earlier rows in ``X``.
        """
        fitted = self._remembered()
        table = CheckinTable(X, self.columns)
        rows = encode_for_query(table, fitted, *table.ids("user"))
        known = np.flatnonzero(rows.user_codes >= 0)
        code = rows.user_codes[known]
        owner, index = expand_ranges(fitted.offsets[code], fitted.offsets[code + 1])
        owner = known[owner]
        first = np.full(len(rows.users), np.iinfo(np.int64).max)
        np.minimum.at(first, rows.user, rows.time)
        before = fitted.time[index] < first[owner]
        leak = _find_leak(table, rows, fitted, index[~before], owner[~before])
        sequences, place = rows.after(fitted, index[before], owner[before]).arrange()
        queries = sequences.queries_for(place[before.sum() :])
        return replace(sequences, queries=queries, leak=leak)

    def transform_history(self, history: Any) -> Sequences:
        """Return one query for each user, about the visit after exactly these rows."""
        check_is_fitted(self)
        table = CheckinTable(history, self.columns, allow_empty=True)
        # A "user" column where another was mapped is a mistake, not one user's history.
        if len(table) and ("user" in table or "user" in table.frame):
            user, users = table.ids("user")
        else:
            user, users = np.zeros(len(table), dtype=np.int64), pd.Index([None])
        rows = encode_for_query(table, self.sequences_, user, users)
        has_known = np.bincount(user, rows.poi < rows.n_known, len(users)) > 0
        if len(table) and not has_known.all():
            lost = users[~has_known].tolist()
            whose = (
                "" if lost == [None] else f" of {len(lost)} user(s), first {lost[0]!r}"
            )
            warnings.warn(
                f"No POI is known to the model in the history{whose}, so the answer "
                "rests on times and places alone. Check that the ids are those of fit.",
                stacklevel=2,
            )
        return rows.arrange()[0]

    def transform_users(self, users: Any) -> Sequences:
        """Return one query for each user, about the visit after those remembered."""
        fitted = self._remembered()
        given = as_ids(users if pd.api.types.is_list_like(users) else [users], "users=")
        given = given.unique()
        code = find_users(given, fitted.users, "users=")
        if (code < 0).any():
            warnings.warn(
                f"users= names {(code < 0).sum()} user(s) with no remembered check-ins, "
                f"first {given[code < 0].tolist()[0]!r}. They get the most popular POIs; "
                "pass their check-ins as history= for a personal answer.",
                stacklevel=2,
            )
        start = np.where(code < 0, 0, fitted.offsets[code])
        stop = np.where(code < 0, 0, fitted.offsets[code + 1])
        _, index = expand_ranges(start, stop)
        sequences = replace(
            fitted,
            poi=fitted.poi[index],
            time=fitted.time[index],
            clock=fitted.clock[index],
            offsets=offsets_of(stop - start),
            users=given,
            user_codes=code,
        )
        return replace(sequences, queries=sequences.queries_after())

    def forget_users(self) -> None:
        """Drop the remembered users and check-ins, and keep the POIs."""
        check_is_fitted(self)
        old = self.sequences_
        empty = ("poi", "time", "clock", "users", "user_codes")
        self.sequences_ = replace(
            old,
            offsets=np.zeros(1, dtype=np.int64),
            queries=old.queries[[]],
            **{name: getattr(old, name)[[]] for name in empty},
        )

    def _remembered(self) -> Sequences:
        check_is_fitted(self)
        if not len(self.sequences_.users):
            raise ValueError(
                "This model was saved with histories=False, so it remembers no "
                "check-ins. Pass them as predict_topk(history), or use the full model."
            )
        return self.sequences_

    def _remember(self, rows: Rows) -> Sequences:
        count = np.bincount(rows.poi, minlength=len(rows.pois))
        self.sequences_, place = replace(
            rows, pois=replace(rows.pois, count=count)
        ).arrange()
        return replace(self.sequences_, queries=self.sequences_.queries_for(place))


def _find_leak(
    table: CheckinTable,
    rows: Rows,
    fitted: Sequences,
    index: np.ndarray,
    owner: np.ndarray,
) -> str | None:
    """Describe the first held-out row that is older than a fitted one of its user.

    ``index`` and ``owner`` list the fitted check-ins that could be that late.
    """
    latest = np.full(len(rows.users), np.iinfo(np.int64).min)
    np.maximum.at(latest, owner, fitted.time[index])
    older = np.flatnonzero(rows.time < latest[rows.user])
    if not len(older):
        return None
    seen = pd.MultiIndex.from_arrays([owner, fitted.time[index], fitted.poi[index]])
    asked = pd.MultiIndex.from_arrays([rows.user, rows.time, rows.poi])[older]
    held_out = older[~asked.isin(seen)]
    if not len(held_out):
        return None
    return (
        f"Held-out {table.row_label(int(held_out[0]))} is older than a fitted check-in "
        "of the same user, so its score would measure a model that saw the future. "
        "Split in time order: split_last or split_by_time, or as cv= LeaveLastOut, "
        "TemporalSplit or GroupKFold over users."
    )
