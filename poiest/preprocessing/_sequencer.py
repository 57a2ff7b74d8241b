"""From a table of check-ins to sequences."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from poiest._data.catalogue import apply_catalogue, catalogue_table
from poiest._data.encode import (
    Rows,
    encode_for_fit,
    encode_for_query,
    encode_for_update,
    fingerprint,
)
from poiest._data.memory import Memory
from poiest._data.sequences import Change, Removal, Sequences, recounted
from poiest._data.table import CheckinTable
from poiest._primitives.ids import as_id_list
from poiest._primitives.limits import MAX_LEN
from poiest._primitives.parameters import COUNT, Interval, check_parameters
from poiest._primitives.people import ONE_PERSON
from poiest._primitives.time import NO_TIME
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning
from poiest.preprocessing._base import SequenceTransformer
from poiest.preprocessing._leaks import usable_past
from poiest.preprocessing._removal import remove_individuals, remove_users


class CheckinSequencer(SequenceTransformer):
    """Sort check-ins into one sequence for each user, and remember them.

    Every pipeline has this step. Rows may come in any order; a user's equal times keep
    their row order. A POI gets the category and name on most of its rows, and the
    commonest of the coordinates near its rows' median.

    Parameters
    ----------
    max_len : int, default=100
        The papers' n: how many of the latest check-ins a sequence model sees.
    columns : dict, default=None
        Your names for ``user``, ``poi``, ``time``, ``lat``, ``lon``, ``category``,
        ``name``, ``end``, ``utc_offset`` and ``private``, as in
        ``{"user": "customer_id"}``. None for a name leaves that column out.
    pois : DataFrame, default=None
        The catalogue, with a row for each venue: ``poi``, and any of ``lat``, ``lon``,
        ``category``, ``name``, ``closed``, ``private``, ``opening_hours`` and columns
        of your own. It overrides what check-ins say.
    min_visitors : int, default=2
        Outside the catalogue, a POI with fewer visitors is private: it is shown only
        to people whose history has it.
    user_columns : list of str, default=None
        Further columns of the check-ins to keep, for `UserColumn` features.

    Attributes
    ----------
    sequences_ : Sequences
        The remembered check-ins and their POIs.

    See Also
    --------
    read_checkins : Reads the table from a file.
    VisitFinder : Makes the table from GPS fixes.

    Examples
    --------
    >>> from poiest import CheckinSequencer, make_checkins
    >>> checkins = make_checkins(5, 20, 100).rename(columns={"user": "who"})
    >>> sequencer = CheckinSequencer(columns={"user": "who"}).fit(checkins)
    >>> len(sequencer.sequences_.users)
    5
    """

    _allowed = {
        "max_len": [Interval(Integral, 1, MAX_LEN)],
        "columns": [Mapping, None],
        "pois": [object],  # any kind of table; `catalogue_table` checks it
        "min_visitors": COUNT,
        "user_columns": [list, tuple, None],
    }

    memory_: Memory

    def __init__(
        self,
        max_len: int = 100,
        *,
        columns: Mapping[str, Any] | None = None,
        pois: Any = None,
        min_visitors: int = 2,
        user_columns: Sequence[str] | None = None,
    ) -> None:
        self.max_len = max_len
        self.columns = columns
        self.pois = pois
        self.min_visitors = min_visitors
        self.user_columns = user_columns

    @property
    def sequences_(self) -> Sequences:
        return self.memory_.everything

    def fit(self, X: Any, y: None = None) -> Self:
        """Learn the users and POIs of a table of check-ins, and remember its rows."""
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Any, y: None = None) -> Sequences:
        """Fit, and return the sequences with one query for each row of ``X``."""
        check_parameters(self)
        table = CheckinTable(X, self.columns)
        table.check_mapped()
        for name in self.user_columns or ():
            table.column(name)
        sequences = encode_for_fit(
            table,
            None if self.pois is None else catalogue_table(self.pois, self.columns),
            min_visitors=int(self.min_visitors),
            max_len=int(self.max_len),
            user_columns=self.user_columns or (),
        )
        self.memory_ = Memory.of(sequences, len(sequences.pois))
        return sequences

    def partial_fit(self, X: Any = None, y: None = None, *, pois: Any = None) -> Self:
        """Add check-ins to those remembered, or changes to the catalogue."""
        if not hasattr(self, "memory_"):
            self.fit(X)
            X = None
        self._update(X, pois)
        return self

    def transform(self, X: Any) -> Sequences:
        """Return sequences in which each row of ``X`` is a target.

        A row's history is its user's fitted check-ins up to that user's first row in
        ``X``, then the user's earlier rows in ``X``.
        """
        memory = self._remembered()
        table = CheckinTable(X, self.columns)
        user, users, codes = self._users(table, *self._user_ids(table))
        rows, pois = encode_for_query(table, memory, user, self.user_columns or ())
        past = memory.histories(codes, users)
        n_fitted = int((memory.stop - memory.start).sum())
        index, leak = usable_past(table, rows, past, n_fitted)
        rows = rows.after(past.rows(index), past.owner[index])
        checkins, sizes, place = rows.arranged(len(users))
        sequences = memory.sequences(checkins, sizes, users, codes, pois)
        queries = sequences.queries_for(place[len(index) :])
        return replace(sequences, queries=replace(queries, leak=leak))

    def transform_history(self, history: Any) -> Sequences:
        """Return one query for each user, about the visit after exactly these rows."""
        memory = self._fitted()
        table = CheckinTable(history, self.columns, allow_empty=True)
        if len(table) and ("user" in table or self._is_one_persons()):
            user, users, codes = self._users(table, *self._user_ids(table))
        else:
            table.check_one_person(memory.users)
            user, users = np.zeros(len(table), dtype=np.int64), pd.Index([None])
            codes = np.array([-1])
        rows, pois = encode_for_query(table, memory, user, self.user_columns or ())
        if len(pois) > pois.n_known:
            _warn_of_strangers(rows, users, pois.n_known)
        checkins, sizes, _ = rows.arranged(len(users))
        return memory.sequences(checkins, sizes, users, codes, pois)

    def transform_users(self, users: Any = None) -> Sequences:
        """Return a query for each of some users, or all, after what is remembered."""
        memory = self._remembered()
        if users is None:
            return memory.everything
        given = as_id_list(users, "users").unique()
        return memory.histories(memory.users.find_users(given, "users="), given)

    def _update(self, X: Any, catalogue: Any) -> Change:
        """Do `partial_fit`, and return what changed."""
        memory = self.memory_
        table = None if X is None else CheckinTable(X, self.columns, allow_empty=True)
        if catalogue is not None:
            pois = apply_catalogue(
                memory.pois, catalogue_table(catalogue, self.columns)
            )
            mark = fingerprint(memory.fingerprint, np.array([len(pois)]))
            memory = replace(memory, pois=pois, fingerprint=mark)
        before = after = memory.histories(np.empty(0, dtype=np.int64))
        if table is not None and len(table):
            self._remembered()
            user, user_ids = self._user_ids(table)
            users, codes = memory.users.extended(user_ids, table.describe("user"))
            codes, position = np.unique(codes, return_inverse=True)
            rows, pois = encode_for_update(
                table,
                memory.pois,
                memory.aware,
                position[user],
                self.user_columns or (),
            )
            memory = replace(memory.with_users(users), pois=pois)
            before = memory.histories(codes)
            after = _with_new_rows(memory, before, rows)
            memory = memory.with_histories(after)
        self.memory_ = memory
        return Change(before, after, lambda: memory.everything)

    def _forget(self, users: Any) -> Removal | None:
        """Remove users; return what is left, or None if it had none of them."""
        memory, given = self._remembered(), as_id_list(users, "users")
        codes = memory.users.find_users(given, "users=")
        if len(unknown := given[codes < 0]):
            problem = (
                f" names {len(unknown)} user(s) that the model does not remember, "
                f"first {unknown.tolist()[0]!r}."
            )
            warning = InputWarning([Argument("users"), problem], parameter="users")
            warn(warning)
        if len(unknown) == len(given):
            return None
        return self._keep(*remove_users(memory, np.unique(codes[codes >= 0])))

    def _anonymize(self, min_people: int) -> Removal | None:
        """Become fit to hand on; return what is left, or None if it already was."""
        memory = self.memory_
        if memory.min_people >= min_people and not memory.pois.private.any():
            return None
        if not len(memory.users):
            raise InputError(
                "This model no longer has the check-ins that tell how many people its "
                "counts rest on, so it cannot be made safe to hand on.",
                "Save it from a model that remembers them.",
                parameter="histories",
            )
        return self._keep(*remove_individuals(memory, min_people))

    def _keep(self, memory: Memory, removal: Removal) -> Removal:
        """Adopt a smaller memory, and drop its missing POIs from the catalogue too."""
        if self.pois is not None:
            table = catalogue_table(self.pois, self.columns)
            row_id, ids = table.ids("poi")
            find = self.memory_.pois.id_codes.find
            code = find(ids, table.describe("poi"))[row_id]
            kept = np.isin(code, removal.pois)
            self.pois = self.pois if kept.all() else table.frame[kept]
        self.memory_ = memory
        return removal

    def _fitted(self) -> Memory:
        if not hasattr(self, "memory_"):
            check_is_fitted(self)
        return self.memory_

    def _remembered(self) -> Memory:
        if not len(self._fitted().users):
            raise InputError(
                [
                    "This model remembers no check-ins: it was saved with ",
                    Argument("histories", False),
                    " or fitted with Dask.",
                ],
                ["Pass them as ", Argument("history"), ", or use the full model."],
                parameter="history",
            )
        return self.memory_

    def _is_one_persons(self) -> bool:
        return self.memory_.users.values[:2].tolist() == [ONE_PERSON]

    def _user_ids(self, table: CheckinTable) -> tuple[np.ndarray, pd.Index]:
        """Return `CheckinTable.ids`; only a model of one person needs no user column."""
        if "user" not in table and len(self.memory_.users) == 1:
            return table.users(self.memory_.users)[0], self.memory_.users.index
        return table.ids("user")

    def _users(
        self, table: CheckinTable, user: np.ndarray, ids: pd.Index
    ) -> tuple[np.ndarray, pd.Index, np.ndarray]:
        """Add each user's code, and merge the spellings of one user."""
        codes = self.memory_.users.find_users(ids, table.describe("user"))
        if len(ids) == 1:
            return user, ids, codes
        same = np.where(codes < 0, -1 - np.arange(len(codes)), codes)
        position, distinct = pd.factorize(same)
        if len(distinct) == len(ids):
            return user, ids, codes
        first = np.unique(position, return_index=True)[1]
        return position[user], ids[first], codes[first]


def _with_new_rows(memory: Memory, before: Sequences, rows: Rows) -> Sequences:
    """Return histories with the rows that they lack. A known row can bring its end."""
    copy, past = rows.matches(before), before.rows(np.arange(len(before.poi)))
    if rows.checkins.end is not None:
        ended, end = (copy >= 0) & (rows.checkins.end != NO_TIME), past.ends().copy()
        end[copy[ended]] = rows.checkins.end[ended]
        past = replace(past, end=end)
    rows = rows[np.flatnonzero(copy < 0)]
    checkins, sizes, _ = rows.after(past, before.owner).arranged(len(before.users))
    after = memory.sequences(checkins, sizes, before.users, before.user_codes)
    mark = fingerprint(memory.fingerprint, rows.checkins.poi, rows.checkins.time)
    return replace(after, pois=recounted(memory.pois, before, after), fingerprint=mark)


def _warn_of_strangers(rows: Rows, users: pd.Index, n_known: int) -> None:
    has_known = np.bincount(rows.user, rows.checkins.poi < n_known, len(users)) > 0
    if lost := users[~has_known].tolist():
        whose = "" if lost == [None] else f" of {len(lost)} user(s), first {lost[0]!r}"
        warning = InputWarning(
            f"No POI is known to the model in the history{whose}, so the answer rests "
            "on times and places alone.",
            "Check that the ids are those of fit.",
            column="poi",
        )
        warn(warning)
