"""From a table of check-ins to sequences."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from poiest._data.catalogue import (
    apply_catalogue,
    catalogue_of,
    catalogue_table,
    merged_catalogue,
    report_held_back,
    report_published,
)
from poiest._data.encode import (
    encode_catalogue,
    encode_for_fit,
    encode_for_query,
    fingerprint,
)
from poiest._data.memory import Memory
from poiest._data.pois import POITable
from poiest._data.privacy import MIN_VISITORS
from poiest._data.rows import Rows
from poiest._data.sequences import Change, Removal, Sequences
from poiest._data.table import CheckinTable
from poiest._primitives.ids import as_id_list
from poiest._primitives.limits import MAX_LEN
from poiest._primitives.parameters import COUNT, Interval, check_parameters
from poiest._primitives.people import ONE_PERSON
from poiest._primitives.step import SequenceTransformer
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning, mention
from poiest.preprocessing._changes import (
    add_checkins,
    kept_private_by,
    remove_individuals,
    remove_users,
    report_strays,
    with_strays_marked,
    withdraw_checkins,
)
from poiest.preprocessing._leaks import usable_past

_NO_ONE = np.empty(0, dtype=np.int64)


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
        ``name``, ``end``, ``utc_offset``, ``private`` and ``session``, as in
        ``{"user": "customer_id"}``. None for a name leaves that column out.
    pois : DataFrame, default=None
        The catalogue, with a row for each venue: ``poi``, and any of ``lat``, ``lon``,
        ``category``, ``name``, ``closed``, ``private``, ``opening_hours`` and columns
        of your own. It overrides what check-ins say. `partial_fit` writes its changes
        here too, so that the next `fit` has them.
    min_visitors : int, default=3
        A POI with fewer visitors is private, and shown only to them, unless the
        catalogue vouches for it, or lists it and no one is a regular there.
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
        min_visitors: int = MIN_VISITORS,
        user_columns: Sequence[str] | None = None,
    ) -> None:
        self.max_len = max_len
        self.columns = columns
        self.pois = pois
        self.min_visitors = min_visitors
        self.user_columns = user_columns

    @property
    def sequences_(self) -> Sequences:
        return self.memory_.whole

    def fit(self, X: Any, y: None = None) -> Self:
        """Learn the users and POIs of a table of check-ins, and remember its rows."""
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Any, y: None = None) -> Sequences:
        """Fit, and return the sequences with a query for each row that is no stray."""
        check_parameters(self)
        catalogue = None
        if self.pois is not None:
            catalogue = catalogue_table(self.pois, self.columns)
        table = CheckinTable(X, self.columns, allow_empty=bool(catalogue))
        settings: dict[str, Any] = {
            "min_visitors": int(self.min_visitors),
            "max_len": int(self.max_len),
            "user_columns": self.user_columns or (),
        }
        if catalogue and not len(table):
            sequences = encode_catalogue(catalogue, **settings)
            self.memory_ = Memory.of(sequences, len(catalogue))
            return self.memory_.whole
        table.check_mapped()
        for name in self.user_columns or ():
            table.column(name)
        sequences = encode_for_fit(table, catalogue, **settings)
        sequences = with_strays_marked(sequences)
        report_strays(sequences, sequences.stray)
        report_held_back(sequences.pois, sequences.pois.listed)
        self.memory_ = Memory.of(sequences, len(sequences.pois))
        if sequences.stray is None:
            return sequences
        kept, targets = ~sequences.stray, sequences.queries.stop
        rest = self.memory_.everything
        rows = kept.cumsum()[targets[kept[targets]]] - 1
        return replace(rest, queries=rest.queries_for(rows))

    def partial_fit(self, X: Any = None, y: None = None, *, pois: Any = None) -> Self:
        """Add check-ins to those remembered, or changes to the catalogue."""
        if hasattr(self, "memory_"):
            self._update(X, self._without_unlisted(pois))
            return self
        self._keep_changes(pois)
        return self.fit(X)

    def transform(self, X: Any) -> Sequences:
        """Return sequences in which each row of ``X`` is a target.

        A row's history is all of its user's earlier check-ins, the fitted ones and
        those in ``X``.
        """
        memory = self.remembered()
        table = CheckinTable(X, self.columns)
        user, users, codes = self._users(table)
        rows, pois = self._encode(table, users, codes, user)
        past = replace(memory.histories(codes, users), pois=pois)
        index, leak = usable_past(table, rows, past, memory.n_checkins)
        rows = rows.after(past.rows(index), past.owner[index])
        checkins, sizes, place = rows.arranged(len(users), pois)
        sequences = memory.sequences(checkins, sizes, users, codes, pois)
        queries = sequences.queries_for(place[len(index) :])
        return replace(sequences, queries=replace(queries, leak=leak))

    def transform_history(self, history: Any) -> Sequences:
        """Return one query for each user, about the visit after exactly these rows."""
        memory = self.fitted_memory()
        table = CheckinTable(history, self.columns, allow_empty=True)
        is_one_persons = memory.users.values[:2].tolist() == [ONE_PERSON]
        if len(table) and ("user" in table or is_one_persons):
            user, users, codes = self._users(table)
        else:
            table.check_one_person(memory.users)
            user, users = np.zeros(len(table), dtype=np.int64), pd.Index([None])
            codes = np.array([0 if len(memory.users) == 1 else -1])
        return self.transform_people(users, codes, table, user)

    def transform_users(self, users: Any = None) -> Sequences:
        """Return a query about the next visit of each of some remembered users, or of all."""
        memory = self.remembered()
        if users is None:
            return memory.whole
        given = as_id_list(users, "users")
        given = given.unique() if len(given) > 1 else given
        return memory.histories(memory.users.find_users(given, "users="), given)

    def transform_people(
        self,
        users: pd.Index,
        codes: np.ndarray,
        table: CheckinTable | None,
        owner: np.ndarray,
        from_memory: np.ndarray | None = None,
    ) -> Sequences:
        """Return a query for each of some people, of whom several may be one user.

        ``codes`` has each one's position among the remembered users, or -1. A history
        is the rows of ``table`` that a person is the ``owner`` of, after the remembered
        check-ins for those whom ``from_memory`` marks. A row in both counts once.
        """
        memory, past = self.fitted_memory(), None
        if from_memory is not None and from_memory.any():
            past = self.remembered().histories(np.where(from_memory, codes, -1), users)
            if table is None:
                return past
        rows, pois = self._encode(table, users, codes, owner)
        if past is not None:
            past = past if pois is past.pois else replace(past, pois=pois)
            rows = rows.added_to(past)
        if len(pois) > pois.n_known:
            _warn_of_strangers(rows, users, pois)
        checkins, sizes, _ = rows.arranged(len(users), pois)
        return memory.sequences(checkins, sizes, users, codes, pois)

    def _encode(
        self,
        table: CheckinTable | None,
        users: pd.Index,
        codes: np.ndarray,
        user: np.ndarray,
    ) -> tuple[Rows, POITable]:
        memory, kept = self.memory_, self.user_columns or ()
        remembers = partial(memory.remembers, users, codes)
        return encode_for_query(table, memory.pois, memory.aware, user, kept, remembers)

    def _update(
        self,
        X: Any,
        catalogue: Any,
        *,
        withdrawn: pd.DataFrame | None = None,
        withheld: pd.Series | None = None,
    ) -> Change:
        """Do `partial_fit`, and return what changed.

        A step that finds visits can have ``withdrawn`` some, by their user and time,
        and says by id which places are to be ``withheld``.
        """
        memory, touched = self.memory_, _NO_ONE
        table = None if X is None else CheckinTable(X, self.columns, allow_empty=True)
        if catalogue is not None:
            changes = catalogue_table(catalogue, self.columns)
            pois = apply_catalogue(memory.pois, changes)
            mark = fingerprint(memory.fingerprint, np.array([len(pois)]))
            memory = replace(memory, pois=pois, fingerprint=mark)
        if withdrawn is not None and len(withdrawn):
            memory, touched = withdraw_checkins(memory, CheckinTable(withdrawn))
        if table is not None and len(table):
            memory, added = self._with_rows(memory, table)
            touched = np.union1d(touched, added)
        if withheld is not None and self._heeds_marks():
            memory = replace(memory, pois=_withholding(memory.pois, withheld))
        if catalogue is not None and len(changes):
            changed = np.zeros(len(memory.pois), dtype=bool)
            changed[changes.codes("poi", memory.pois.id_codes)] = True
            report_held_back(memory.pois, changed)
            report_published(self.memory_.pois, memory.pois)
            self._keep_changes(catalogue)
        # What is counted of a visit depends on whether its place is private, and where.
        earlier = self.memory_.with_users(memory.users)
        altered = memory.pois.altered_since(earlier.pois)
        touched = np.union1d(touched, earlier.visitors_of(altered))
        before, after = (m.histories(touched).without_strays for m in (earlier, memory))
        self.memory_ = memory
        return Change(before, after, lambda: memory.everything)

    def _with_rows(
        self, memory: Memory, table: CheckinTable
    ) -> tuple[Memory, np.ndarray]:
        self.remembered()
        user, ids = self._user_ids(table)
        if (old := self.is_forgotten(table)).any():
            warning = InputWarning(
                f"Passed over {old.sum():,} old check-in(s) of forgotten users, first "
                f"{table.row_label(int(old.argmax()))}.",
                "Delete them from your own files too.",
                row=table.label(int(old.argmax())),
            )
            warn(warning)
            if old.all():
                return memory, _NO_ONE
            table = CheckinTable(table.frame[~old], self.columns)
            user, ids = self._user_ids(table)
        users, codes = memory.users.extended(ids, table.describe("user"))
        return add_checkins(memory, table, users, codes[user], self.user_columns or ())

    def is_forgotten(self, table: CheckinTable) -> np.ndarray:
        """Mark the rows that are a forgotten user's old ones."""
        memory = self.memory_
        if not len(memory.forgotten):
            return np.zeros(len(table), dtype=bool)
        user, ids = self._user_ids(table)
        settings = memory.pois, memory.aware, user, (), lambda _, poi: poi >= 0
        rows, _ = encode_for_query(table, *settings)
        return memory.forgotten.covers(ids[user], rows.checkins.time)

    def _defer_to(self, withheld: pd.Series) -> None:
        """Let a step that finds visits judge its places, in place of its rows' marks.

        Those say "too few visitors so far", which must not last as a mark of a home does.
        """
        if not self._heeds_marks():
            return
        memory = self.memory_
        judged = memory.pois.id_codes.find(withheld.index, "The places")
        pois = memory.pois.with_values("home", judged[judged >= 0], False)
        self.memory_ = replace(memory, pois=_withholding(pois, withheld))

    def _move(self, places: pd.DataFrame) -> None:
        """Give remembered POIs the ``lat`` and ``lon`` of a table, without listing them."""
        table, pois = CheckinTable(places, allow_empty=True), self.memory_.pois
        codes, (lat, lon) = table.codes("poi", pois.id_codes), table.coordinates()
        moved = (codes >= 0) & ~pois.listed[codes]
        pois = pois.with_coordinates(codes[moved], lat[moved], lon[moved])
        self.memory_ = replace(self.memory_, pois=pois)

    def _without_unlisted(self, catalogue: Any) -> Any:
        """Pass over the rows of a catalogue that would bring a forgotten home back."""
        if catalogue is None or not len(self.memory_.unlisted):
            return catalogue
        table = catalogue_table(catalogue, self.columns)
        row, ids = table.ids("poi")
        again = self.memory_.unlisted.covers(ids, np.zeros(len(ids)))[row]
        if "private" in table:
            again &= table.column("private").isna().to_numpy() | table.flags("private")
        if again.any():
            warning = InputWarning(
                f"Passed over {again.sum():,} private place(s) of forgotten users, first "
                f"{table.row_label(int(again.argmax()))} of the catalogue.",
                "Delete them from it, or vouch for public venues with private=False.",
                parameter="pois",
            )
            warn(warning)
        return table.frame[~again]

    def _heeds_marks(self) -> bool:
        return (self.columns or {}).get("private", "private") is not None

    def _keep_changes(self, catalogue: Any) -> None:
        """Write changes to the catalogue into the parameter."""
        if catalogue is not None:
            self.pois = merged_catalogue(self.pois, catalogue, self.columns)

    def _kept_private_by(self, users: Any) -> pd.Index:
        """Return the ids of the private places that a fit without some users might publish."""
        memory = self.remembered()
        codes = memory.users.find_users(as_id_list(users, "users"), "users=")
        theirs = memory.histories(np.unique(codes[codes >= 0]))
        return memory.pois.id_codes.take(kept_private_by(memory, theirs))

    def _forget(self, users: Any, places: pd.Index | None = None) -> Removal | None:
        """Remove users and any ``places`` of theirs; return what is left, if that changed."""
        memory, given = self.remembered(), as_id_list(users, "users")
        codes = memory.users.find_users(given, "users=")
        if len(unknown := given[codes < 0]):
            problem = (
                f" names {len(unknown)} user(s) that the model does not remember, "
                f"first {unknown.tolist()[0]!r}."
            )
            warn(InputWarning([Argument("users"), problem], parameter="users"))
        if len(unknown) == len(given):
            return None
        theirs = _NO_ONE
        if places is not None:
            theirs = memory.pois.id_codes.find(places, "places")
        removed = np.unique(codes[codes >= 0]), theirs[theirs >= 0]
        return self._keep(*remove_users(memory, *removed))

    def _anonymize(self, min_people: int) -> Removal | None:
        """Become fit to hand on; return what is left, or None if it already was."""
        memory = self.memory_
        if memory.min_people >= min_people and not memory.pois.private.any():
            return None
        if not (len(memory.users) or memory.awaits_checkins):
            raise InputError(
                "This model no longer has the check-ins that tell how many people its "
                "counts rest on, so it cannot be made safe to hand on.",
                "Save it from a model that remembers them.",
                parameter="histories",
            )
        return self._keep(*remove_individuals(memory, min_people))

    def _keep(self, memory: Memory, removal: Removal) -> Removal:
        """Adopt a smaller memory, and drop its missing POIs from the catalogue too."""
        has_lost_venues = memory.pois.listed.sum() < self.memory_.pois.listed.sum()
        if self.pois is not None and has_lost_venues:
            table = catalogue_table(self.pois, self.columns)
            kept = np.isin(table.codes("poi", self.memory_.pois.id_codes), removal.pois)
            self.pois = catalogue_of(self.pois, self.columns, kept)
        self.memory_ = memory
        return removal

    def fitted_memory(self) -> Memory:
        """Return ``memory_``, or raise if the sequencer is not fitted."""
        if not hasattr(self, "memory_"):
            check_is_fitted(self)
        return self.memory_

    def remembered(self) -> Memory:
        """Return ``memory_``, or raise if it holds no one's check-ins."""
        if not (len(self.fitted_memory().users) or self.memory_.awaits_checkins):
            lack = "This model remembers no check-ins: it was saved with {} or fitted with Dask."
            problem = mention(lack, histories=False)
            cure = mention("Pass them as {}, or use the full model.", history=...)
            raise InputError(problem, cure, parameter="history")
        return self.memory_

    def _user_ids(self, table: CheckinTable) -> tuple[np.ndarray, pd.Index]:
        """Return `CheckinTable.ids`; only a model of one person needs no user column."""
        if "user" not in table and len(self.memory_.users) == 1:
            return table.users(self.memory_.users)[0], self.memory_.users.index
        return table.ids("user")

    def _users(self, table: CheckinTable) -> tuple[np.ndarray, pd.Index, np.ndarray]:
        """Return `_user_ids` and each user's code, with the spellings of one user merged."""
        user, ids = self._user_ids(table)
        codes = self.memory_.users.find_users(ids, table.describe("user"))
        if len(ids) == 1:
            return user, ids, codes
        same = np.where(codes < 0, -1 - np.arange(len(codes)), codes)
        position, distinct = pd.factorize(same)
        if len(distinct) == len(ids):
            return user, ids, codes
        first = np.unique(position, return_index=True)[1]
        return position[user], ids[first], codes[first]


def _withholding(pois: POITable, withheld: pd.Series) -> POITable:
    """Return the POIs with what an earlier step says of their privacy, by their ids."""
    codes = pois.id_codes.find(withheld.index[withheld.to_numpy()], "The places")
    marks = np.zeros(len(pois), dtype=bool)
    marks[codes[codes >= 0]] = True
    is_unchanged = np.array_equal(marks, pois.withheld)
    return pois if is_unchanged else replace(pois, withheld=marks)


def _warn_of_strangers(rows: Rows, users: pd.Index, pois: POITable) -> None:
    known = np.bincount(rows.user, rows.checkins.poi < pois.n_known, len(users))
    lacking = (known == 0) & (np.bincount(rows.user, minlength=len(users)) > 0)
    if lost := users[lacking].tolist():
        whose = "" if lost == [None] else f" of {len(lost)} user(s), first {lost[0]!r}"
        warning = InputWarning(
            f"No POI is known to the model in the history{whose}, so the answer rests "
            "on their times, coordinates and words alone.",
            "Check that the ids are those of fit.",
            column="poi",
        )
        warn(warning)
