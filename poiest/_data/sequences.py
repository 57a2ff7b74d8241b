"""The container that flows through a pipeline: check-ins, and the queries about them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import pandas as pd

from poiest._data.pois import POITable
from poiest._data.privacy import REGULAR_VISITS
from poiest._primitives.arrays import expand_ranges, new_codes, offsets_of
from poiest._primitives.distinct import DistinctInRuns
from poiest._primitives.frozen import Frozen
from poiest._primitives.time import DAY, MINUTE, NO_TIME
from poiest.exceptions import LeakError, UnsuitableDataError

# The arrays that are None unless some row needs them, and what the other rows hold.
OPTIONAL: dict[str, Any] = {"end": NO_TIME, "instant": NO_TIME, "stray": False}

if TYPE_CHECKING:
    from poiest.nn import Intervals


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Checkins(Frozen):
    """An entry for each check-in. `Sequences` describes the fields that models read."""

    poi: np.ndarray
    time: np.ndarray
    clock: np.ndarray
    end: np.ndarray | None = None
    user_columns: dict[str, np.ndarray] = field(default_factory=dict)
    # On a timeline of local clocks: the instant, of a row that came with one.
    instant: np.ndarray | None = None
    # Whether its time is far from everyone else's; see `poiest._data.strays`.
    stray: np.ndarray | None = None

    @staticmethod
    def empty() -> "Checkins":
        """Return no check-ins."""
        nothing = np.empty(0, dtype=np.int64)
        return Checkins(poi=nothing, time=nothing, clock=nothing)

    def arrays(self) -> dict[str, Any]:
        """Return the fields of `Checkins`, also of a subclass."""
        return {name: getattr(self, name) for name in Checkins.__dataclass_fields__}

    def rows(self, index: np.ndarray) -> "Checkins":
        """Return the check-ins at some indices."""
        arrays = self.arrays()
        columns = {name: a[index] for name, a in arrays.pop("user_columns").items()}
        taken = {name: a[index] for name, a in arrays.items() if a is not None}
        return Checkins(**taken, user_columns=columns)

    def filled(self, name: str) -> np.ndarray:
        """Return one of the `OPTIONAL` arrays, also where no row needs it."""
        values = getattr(self, name)
        return np.full(len(self.poi), OPTIONAL[name]) if values is None else values

    @staticmethod
    def join(parts: Sequence["Checkins"]) -> "Checkins":
        """Put check-ins one after another; what some parts lack is left as a gap."""
        kinds = {k: v.dtype for part in parts for k, v in part.user_columns.items()}

        def column(part: Checkins, name: str) -> np.ndarray:
            gaps = np.full(len(part.poi), None, dtype=kinds[name])
            return part.user_columns.get(name, gaps)

        return Checkins(
            poi=np.concatenate([part.poi for part in parts]),
            time=np.concatenate([part.time for part in parts]),
            clock=np.concatenate([part.clock for part in parts]),
            user_columns={
                name: np.concatenate([column(part, name) for part in parts])
                for name in kinds
            },
            **{
                name: np.concatenate([part.filled(name) for part in parts])
                for name in OPTIONAL
                if any(getattr(part, name) is not None for part in parts)
            },
        )


class OverlapError(LeakError):
    """Some targets do not follow all of their user's fitted check-ins."""

    follows: np.ndarray  # marks those that do


class FittedTargetsError(OverlapError):
    """The targets are rows that the model was fitted on, as in a training score."""


@dataclass(frozen=True, eq=False, repr=False)
class Conditions(Frozen):
    """What each query says about the visit, beyond who makes it.

    Attributes
    ----------
    centre : ndarray of shape (n_queries, 3)
        A unit vector, or NaN.
    radius_km : ndarray of shape (n_queries,)
        The hard limit on the distance from the centre, or inf.
    spread_km : ndarray of shape (n_queries,)
        The visit's standard deviation around the centre on each axis, or inf.
    exclude_visited : ndarray of shape (n_queries,)
    subset : ndarray of shape (n_queries,)
        For each query None, or the sorted codes of the only POIs that qualify.
    is_specific : ndarray of shape (n_queries,)
        Whether the request says what places it wants, and so may get routine ones.
    open_at, open_at_is_instant : ndarray of shape (n_queries,)
        When the POI must be open, or `NO_TIME`; an instant or its own clock's reading.
    """

    centre: np.ndarray
    radius_km: np.ndarray
    spread_km: np.ndarray
    exclude_visited: np.ndarray
    subset: np.ndarray
    is_specific: np.ndarray
    open_at: np.ndarray
    open_at_is_instant: np.ndarray

    @classmethod
    def of(cls, n: int, **given: np.ndarray) -> Self:
        """Return conditions for n queries; those that are not given rule nothing out."""
        free = {
            "centre": np.full((n, 3), np.nan),
            "radius_km": np.full(n, np.inf),
            "spread_km": np.full(n, np.inf),
            "exclude_visited": np.zeros(n, dtype=bool),
            "subset": np.full(n, None),
            "is_specific": np.zeros(n, dtype=bool),
            "open_at": np.full(n, NO_TIME),
            "open_at_is_instant": np.zeros(n, dtype=bool),
        }
        return cls(**free | given)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(**{name: a[rows] for name, a in vars(self).items()})

    @property
    def has_subset(self) -> np.ndarray:
        """Whether each query is limited to some POIs."""
        return np.array([codes is not None for codes in self.subset], dtype=bool)


@dataclass(frozen=True, eq=False, repr=False)
class Shaping(Frozen):
    """How each query's list is picked from its scores, which none of this changes.

    Attributes
    ----------
    excluded : ndarray of shape (n_queries,)
        For each query None, or the sorted codes of the POIs to leave out.
    max_per : ndarray of shape (n_queries,)
        For each query None, or (column, most POIs with one of its values) pairs.
    novelty : ndarray of shape (n_queries,)
        From 0 to 1: how much of a POI's popularity is taken out of the order.
    matches : ndarray of shape (n_queries,)
        For each query None, or the `Matches` of its words, of which the best come first.
    """

    excluded: np.ndarray
    max_per: np.ndarray
    novelty: np.ndarray
    matches: np.ndarray

    @classmethod
    def of(cls, n: int) -> Self:
        """Return the shaping of n lists that are in the model's own order."""
        return cls(np.full(n, None), np.full(n, None), np.zeros(n), np.full(n, None))

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(array[rows] for array in vars(self).values()))


@dataclass(frozen=True, eq=False, repr=False)
class Queries(Frozen):
    """Questions of the form "where does this user go after this point?".

    Attributes
    ----------
    user : ndarray of shape (n_queries,)
        The user's position in ``Sequences.users``.
    start, stop : ndarray of shape (n_queries,)
        The history is this range of the flat arrays. A target, if any, is at ``stop``.
    time, clock : ndarray of shape (n_queries,) or None
        When the visit takes place, if the model may know.
    conditions : Conditions or None
        What the requests say about the visits. Ranking enforces them for every model.
    shaping : Shaping or None
        How their lists are to be picked. Ranking does that for every model.
    leak : LeakError or None
        Why scoring the targets would flatter the model.
    k : int or None
        The length of the lists, which ranking tells ``score_candidates`` if it makes any.

    Examples
    --------
    >>> from poiest import CheckinSequencer, make_checkins
    >>> X = CheckinSequencer().fit_transform(make_checkins(5, 20, 100))
    >>> queries = X.queries_after()
    >>> last_pois = X.poi[queries.stop - 1]
    >>> len(queries), int(queries.length.sum())
    (5, 100)
    """

    user: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    time: np.ndarray | None = None
    clock: np.ndarray | None = None
    conditions: Conditions | None = None
    shaping: Shaping | None = None
    leak: OverlapError | None = None
    k: int | None = None

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: Any) -> "Queries":
        optional = (self.time, self.clock, self.conditions, self.shaping)
        parts: list[Any] = [None if part is None else part[rows] for part in optional]
        return Queries(self.user[rows], self.start[rows], self.stop[rows], *parts)

    @property
    def length(self) -> np.ndarray:
        """The number of check-ins in each history."""
        return self.stop - self.start

    def latest(self, n: int) -> Self:
        """Return the same queries with histories cut to their last n check-ins."""
        return replace(self, start=np.maximum(self.start, self.stop - n))

    def history(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the query and the flat index of every check-in of every history."""
        return expand_ranges(self.start, self.stop)


@dataclass(frozen=True)
class Encoding:
    """How a sequence model reads check-ins; each transformer adds its part."""

    max_len: int
    intervals: "Intervals | None" = None
    geohash_precision: int | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sequences(Checkins):
    """Users' check-ins in time order.

    `CheckinSequencer` makes it, other transformers add to its ``encoding``, and a
    recommender scores its ``queries``. It is immutable and picklable, and its length
    is that of ``queries``.

    Attributes
    ----------
    poi : ndarray of shape (n_checkins,)
        Positions in ``pois``.
    time, clock : ndarray of shape (n_checkins,)
        Microseconds since 1970 of the instant and of the local clock.
    end : ndarray of shape (n_checkins,) or None
        When each visit ended, on the timeline of ``time``. The lowest integer is a gap.
    user_columns : dict of str to ndarray of shape (n_checkins,)
        The columns that the sequencer's ``user_columns`` names, and a hash of ``session``.
    offsets : ndarray of shape (n_users + 1,)
        User u has the check-ins ``offsets[u]:offsets[u + 1]``.
    users : pandas.Index
        The caller's user ids.
    user_codes : ndarray of shape (n_users,)
        Each user's position among the fitted users, or -1.
    aware : bool
        Whether ``time`` is UTC. If not, it follows the local clock.
    pois : POITable
        The ``n_known`` fitted POIs, then the unknown ones. An unknown POI has one
        entry for each user who visits it, so users cannot affect each other.
    queries : Queries
        One for each row of the table, or one for each user of a history.
    encoding : Encoding
        The sequencer's ``max_len``, and the ``intervals`` and ``geohash_precision``
        that later transformers add.
    fingerprint : int
        Tells the fit of the sequencer that gave the POIs and users their codes.

    See Also
    --------
    POITable, Queries

    Examples
    --------
    >>> from poiest import CheckinSequencer, make_checkins
    >>> CheckinSequencer().fit_transform(make_checkins(5, 20, 100))
    Sequences(5 users, 100 check-ins, ... POIs, 100 queries)
    """

    offsets: np.ndarray
    users: pd.Index
    user_codes: np.ndarray
    aware: bool
    pois: POITable
    queries: Queries
    encoding: Encoding
    fingerprint: int

    def __len__(self) -> int:
        return len(self.queries)

    def __repr__(self) -> str:
        return (
            f"Sequences({len(self.users):,} users, {len(self.poi):,} check-ins, "
            f"{len(self.pois):,} POIs, {len(self):,} queries)"
        )

    @property
    def n_known(self) -> int:
        """The number of POIs from the fitted check-ins and the catalogue."""
        return self.pois.n_known

    @property
    def max_len(self) -> int:
        """The longest window that a sequence model sees."""
        return self.encoding.max_len

    @property
    def owner(self) -> np.ndarray:
        """The user's position for each check-in."""
        return np.repeat(np.arange(len(self.users)), np.diff(self.offsets))

    @cached_property
    def places(self) -> DistinctInRuns:
        """Each user's distinct POIs, in the order of their first visits."""
        return DistinctInRuns(self.offsets, self.poi)

    @cached_property
    def date_only(self) -> np.ndarray:
        """Whether each check-in has a date alone, and so says nothing of the hour.

        Such a row is at midnight exactly, by its clock or in UTC, and its user has more
        of those than chance would give, even to times that are rounded.
        """
        midnight = (self.clock % DAY == 0) | (self.time % DAY == 0)
        if not midnight.any():
            return midnight
        by_chance = np.where(self.clock % (15 * MINUTE) == 0, 1 / 5, 1 / 50)
        excess = np.bincount(self.owner, midnight - by_chance)
        return midnight & (excess > 0)[self.owner]

    def followers(self) -> np.ndarray:
        """Return the flat indices of the check-ins that are not their user's first."""
        return np.flatnonzero(np.diff(self.owner) == 0) + 1

    def queries_for(self, targets: np.ndarray) -> Queries:
        """Return the queries whose targets are at the given flat indices."""
        user = np.searchsorted(self.offsets, targets, side="right") - 1
        return Queries(user, self.offsets[user], targets)

    def queries_after(self) -> Queries:
        """Return one query for each user, about the visit after the last."""
        return queries_after(self.offsets)

    def has_visited(self, queries: Queries, query: Any, poi: np.ndarray) -> np.ndarray:
        """Tell for (query, POI) pairs whether the user had been there by then."""
        place = self.places.find(queries.user[query], poi)
        if not len(self.poi):
            return place >= 0
        return (place >= 0) & (self.places.first[place] < queries.stop[query])

    def visited(self, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
        """Return every (query, POI) pair for which `has_visited` holds."""
        places = self.places
        stop = places.first.searchsorted(queries.stop)
        query, place = expand_ranges(places.offsets[queries.user], stop)
        return query, places.code[place]

    def clock_after(self, index: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Return what the clocks at some check-ins show at later times."""
        clock = time + (self.clock[index] - self.time[index])
        if not self.aware:
            return clock
        guess = not len(self.pois.known.located)
        local = self.pois.zones(self.poi[index], guess=guess).to_clock(time)
        return np.where(local == NO_TIME, clock, local)

    def timed(self, queries: Queries, time: np.ndarray) -> Queries:
        """Return the queries with the time of their visits.

        The clock is that at the last check-in: the target's would betray its zone.
        """
        clock, rows = time.copy(), np.flatnonzero(queries.length)
        clock[rows] = self.clock_after(queries.stop[rows] - 1, time[rows])
        return replace(queries, time=time, clock=clock)

    def regrouped(self, index: np.ndarray, sizes: np.ndarray, user: Any) -> Self:
        """Return new histories of the given sizes and users, from flat indices."""
        offsets = offsets_of(sizes)
        return replace(
            self,
            **self.rows(index).arrays(),
            offsets=offsets,
            users=self.users[user],
            user_codes=self.user_codes[user],
            queries=queries_after(offsets),
        )

    def keeping(self, kept: np.ndarray) -> Self:
        """Return the same users with the check-ins that a mask marks."""
        sizes = np.diff(offsets_of(kept)[self.offsets])
        return self.regrouped(np.flatnonzero(kept), sizes, slice(None))

    def without(self, index: np.ndarray) -> Self:
        """Return the same users and POIs as if some check-ins had never been fitted."""
        kept = np.ones(len(self.poi), dtype=bool)
        kept[index] = False
        rest = self.keeping(kept)
        return replace(rest, pois=recounted(self.pois, self, rest))

    @property
    def without_strays(self) -> Self:
        """The check-ins that a model may count, with a query for each user."""
        if self.stray is None or not self.stray.any():
            return self
        return replace(self.keeping(~self.stray), stray=None)

    def require_checkins(self, step: Any) -> None:
        """Raise if a step is fitted on a catalogue alone."""
        if not self.pois.n_checkins:
            raise UnsuitableDataError(
                f"A {type(step).__name__} needs check-ins, and the fit had none.",
                "Fit it later. Lists, feeds and plans can start from a catalogue alone.",
            )

    def require_coordinates(
        self, step: object, codes: np.ndarray | None = None
    ) -> None:
        """Refuse POIs without coordinates, for a step that needs them."""
        codes = np.arange(len(self.pois)) if codes is None else codes
        if len(lacking := np.unique(codes[np.isnan(self.pois.lat[codes])])):
            raise UnsuitableDataError(
                f"{type(step).__name__} needs coordinates, which {len(lacking):,} POI(s) "
                "lack.",
                f"The first is {self.pois.id_codes.take(lacking[:1]).tolist()[0]!r}. Give "
                "their lat and lon, or use make_mobility or a counting baseline.",
                column="lat",
            )

    @property
    def has_ends(self) -> bool:
        """Whether any visit has an end."""
        return self.end is not None and bool((self.end != NO_TIME).any())


@dataclass(frozen=True)
class Change:
    """What `Pipeline.partial_fit` or `Pipeline.forget` changed.

    ``before`` and ``after`` hold the whole histories of the users whom it touches, so any
    sum over users changes by their difference. ``everything`` gathers all remembered
    check-ins, at a cost that grows with the table.
    """

    before: Sequences
    after: Sequences
    everything: Callable[[], Sequences]

    def through(self, transform: Callable[[Sequences], Sequences]) -> "Change":
        """Return the change as a step after some transformers sees it."""
        before, after = transform(self.before), transform(self.after)
        return Change(before, after, lambda: transform(self.everything()))


@dataclass(frozen=True)
class Removal:
    """What is left when users are forgotten, or a model is made fit to hand on.

    ``pois`` and ``users`` give the old code of each one that stays, in order. ``after``
    has the new codes, and its visits to POIs from ``n_known`` on must not be counted.
    If there is a ``change``, in the old codes, any sum over users follows it and is then
    renumbered; otherwise all must be counted again. A model to hand on keeps no user,
    and nothing that rests on fewer than ``min_people``.
    """

    after: Sequences
    pois: np.ndarray
    users: np.ndarray
    change: Change | None = None
    min_people: int = 1

    @cached_property
    def new_code(self) -> np.ndarray:
        """The new code of each POI of the ``change``, or -1 if it is removed."""
        return new_codes(self.pois, cast(Change, self.change).after.n_known)

    def rows_of(self, array: np.ndarray) -> np.ndarray:
        """Return the rows that stay, of an array with a row for each of the first POIs."""
        return array[self.pois[self.pois < len(array)]]

    def through(self, transform: Callable[[Sequences], Sequences]) -> "Removal":
        """Return the removal as a step after some transformers sees it."""
        return replace(self, after=transform(self.after))


def queries_after(offsets: np.ndarray) -> Queries:
    """Return one query for each run of check-ins, about the visit after its last."""
    return Queries(np.arange(len(offsets) - 1), offsets[:-1], offsets[1:])


def recounted(
    pois: POITable, before: Sequences | None, after: Sequences | None
) -> POITable:
    """Return POIs whose counts hold some users' histories ``after``, not ``before``.

    A stray is no check-in and makes no visitor, but it can make a regular: whatever its
    clock says, it must not let a home pass for a venue.
    """
    count, visitors, regulars = counts = pois.counts
    for X, sign in [(before, -1), (after, 1)]:
        if X is not None:
            places = X.without_strays.places
            np.add.at(count, places.code, sign * places.total())
            np.add.at(visitors, places.code, sign)
            np.add.at(regulars, X.places.code[X.places.total() >= REGULAR_VISITS], sign)
    return pois.with_counts(counts)


def check_sequences(X: object, step: object) -> Sequences:
    """Return ``X`` if it came from a `CheckinSequencer`, else say how to get there."""
    if not isinstance(X, Sequences):
        raise TypeError(
            f"{type(step).__name__} expects Sequences, got {type(X).__name__}. "
            "Put it in a Pipeline after CheckinSequencer, as the make_* functions do."
        )
    return X
