"""The check-ins that a fitted sequencer remembers, and whom it has forgotten."""

import hashlib
import secrets
import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from poiest._data.pois import POITable
from poiest._data.sequences import Checkins, Encoding, Sequences, queries_after
from poiest._data.strays import Span
from poiest._primitives.arrays import (
    Stacked,
    expand_ranges,
    is_among,
    offsets_of,
    pair_key,
    should_merge,
)
from poiest._primitives.distinct import DistinctInRuns
from poiest._primitives.frozen import Frozen
from poiest._primitives.ids import Ids, spell_id
from poiest._primitives.time import NO_TIME

_FEWEST_MERGED = 50_000


def _nothing() -> np.ndarray:
    return np.empty(0, dtype=np.int64)


@dataclass(frozen=True, eq=False, repr=False)
class Forgotten(Frozen):
    """Salted hashes of ids, each with the periods in which their rows are old.

    Examples
    --------
    >>> forgotten = Forgotten().with_users(pd.Index([7]), 100)
    >>> forgotten.covers(pd.Index(["7", "7", "8"]), np.array([90, 110, 90])).tolist()
    [True, False, False]
    """

    salt: str = ""
    hashes: np.ndarray = field(default_factory=_nothing)  # sorted, one for each period
    since: np.ndarray = field(default_factory=_nothing)
    until: np.ndarray = field(default_factory=_nothing)

    def __len__(self) -> int:
        return len(self.hashes)

    def with_users(self, ids: pd.Index, until: Any, *, since: Any = NO_TIME) -> Self:
        """Add a period for each of some users; a bound may be the same for all."""
        salt = self.salt or secrets.token_hex(16)
        new = np.broadcast_arrays(_hashed(ids, salt), since, until)
        periods = np.hstack([[self.hashes, self.since, self.until], new])
        return type(self)(salt, *np.unique(periods, axis=1))

    def covers(self, ids: pd.Index, times: np.ndarray) -> np.ndarray:
        """Mark the rows, given by user id and time, that lie in a forgotten period."""
        if not len(self):
            return np.zeros(len(ids), dtype=bool)
        user, distinct = ids.factorize()
        hashes = _hashed(distinct, self.salt)
        first, stop = (self.hashes.searchsorted(hashes, s) for s in ("left", "right"))
        row, period = expand_ranges(first[user], stop[user])
        within = (self.since[period] <= times[row]) & (times[row] <= self.until[period])
        return np.bincount(row[within], minlength=len(ids)) > 0


def _hashed(ids: pd.Index, salt: str) -> np.ndarray:
    digests = (
        hashlib.blake2b(f"{salt} {spell_id(value)}".encode(), digest_size=8).digest()
        for value in ids.tolist()
    )
    return np.frombuffer(b"".join(digests), dtype="<i8")


@dataclass(frozen=True, eq=False, repr=False)
class Memory(Frozen):
    """Every fitted user's history, and the POIs.

    A history that changes is written anew into ``recent``, so that an update costs by
    the users it touches. User u has the rows ``start[u]:stop[u]`` of ``settled``
    followed by ``recent``.
    """

    users: Ids
    start: np.ndarray
    stop: np.ndarray
    settled: Checkins
    recent: Checkins
    pois: POITable
    aware: bool
    max_len: int
    n_fitted_pois: int  # any later POIs came with partial_fit
    min_people: int = 1  # the fewest people behind any POI, pair or dated count
    fingerprint: int = 0
    span: Span | None = None  # None if it remembers no check-in
    with_strays: tuple[int, ...] = ()  # the users who have rows outside the span
    forgotten: Forgotten = field(default_factory=Forgotten)  # users
    # The ids of forgotten users' homes, which were in the catalogue.
    unlisted: Forgotten = field(default_factory=Forgotten)
    # After a fit on Dask, which keeps no history: `visit_keys` of the private places.
    private_visits: np.ndarray = field(default_factory=_nothing)

    @classmethod
    def of(cls, X: Sequences, n_fitted_pois: int) -> Self:
        """Remember sequences whose users have the codes 0, 1, and so on."""
        time = X.without_strays.time
        return cls(
            Ids.of(X.users),
            X.offsets[:-1],
            X.offsets[1:],
            Checkins(**X.arrays()),
            Checkins.empty(),
            X.pois,
            X.aware,
            X.max_len,
            n_fitted_pois,
            fingerprint=X.fingerprint,
            span=Span(int(time.min()), int(time.max())) if len(time) else None,
            with_strays=users_with_strays(X),
        )

    @property
    def last_time(self) -> int | None:
        """The time of the last check-in that is no stray."""
        return self.span and self.span.last

    @property
    def awaits_checkins(self) -> bool:
        """Whether it has only a catalogue so far, rather than having dropped its users."""
        return self.min_people == 1 and not (len(self.users) or self.pois.n_checkins)

    @cached_property
    def n_checkins(self) -> int:
        """How many check-ins it remembers."""
        return int((self.stop - self.start).sum())

    @cached_property
    def whole(self) -> Sequences:
        """All remembered check-ins."""
        codes = np.arange(len(self.users))
        if len(self.recent.poi):
            return self.histories(codes)
        sizes = self.stop - self.start
        return self.sequences(self.settled, sizes, self.users.index, codes)

    @cached_property
    def everything(self) -> Sequences:
        """All check-ins that a model may count."""
        return self.whole.without_strays

    def histories(self, codes: np.ndarray, users: pd.Index | None = None) -> Sequences:
        """Return some users' check-ins. The code -1 is a user who has none."""
        sizes, index = self._rows_of(codes)
        late = index >= len(self.settled.poi)
        if late.any():
            rows = self.settled.rows(index[~late])
            recent = self.recent.rows(index[late] - len(self.settled.poi))
            place = np.where(late, len(rows.poi) + late.cumsum(), (~late).cumsum()) - 1
            rows = Checkins.join([rows, recent]).rows(place)
        else:
            rows = self.settled.rows(index)
        users = self.users.take(codes) if users is None else users
        return self.sequences(rows, sizes, users, codes)

    def remembers(
        self, users: pd.Index, codes: np.ndarray, user: np.ndarray, poi: np.ndarray
    ) -> np.ndarray:
        """Tell for (user, POI) pairs whether that user has been there.

        ``user`` is a position among some ``users``, whose ``codes`` may be -1.
        """
        if len(self.private_visits):
            return is_among(visit_keys(users, user, poi), self.private_visits)
        if codes.max(initial=-1) < 0:
            return np.zeros(len(poi), dtype=bool)
        sizes, index = self._rows_of(codes)
        visited = Stacked(self.settled.poi, self.recent.poi)[index]
        return DistinctInRuns(offsets_of(sizes), visited).find(user, poi) >= 0

    def visitors_of(self, poi: np.ndarray) -> np.ndarray:
        """Return the codes of the users who have been to any of some POIs."""
        if not len(poi):
            return poi
        is_wanted = np.zeros(len(self.pois), dtype=bool)
        is_wanted[poi] = True
        found = np.append(is_wanted[self.settled.poi], is_wanted[self.recent.poi])
        first, after = np.flatnonzero(found).searchsorted([self.start, self.stop])
        return np.flatnonzero(after > first)

    def _rows_of(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how many rows some users have, and those rows."""
        start, stop = np.zeros((2, len(codes)), dtype=np.int64)
        known = codes >= 0
        start[known], stop[known] = self.start[codes[known]], self.stop[codes[known]]
        return stop - start, expand_ranges(start, stop)[1]

    def sequences(
        self,
        rows: Checkins,
        sizes: np.ndarray,
        users: pd.Index,
        codes: np.ndarray,
        pois: POITable | None = None,
    ) -> Sequences:
        """Wrap rows that are sorted by user and time, with a query for each user."""
        offsets = offsets_of(sizes)
        return Sequences(
            **rows.arrays(),
            offsets=offsets,
            users=users,
            user_codes=codes,
            aware=self.aware,
            pois=self.pois if pois is None else pois,
            queries=queries_after(offsets),
            encoding=Encoding(self.max_len),
            fingerprint=self.fingerprint,
        )

    def with_users(self, users: Ids) -> Self:
        """Return the memory with empty histories for the ids that follow its own."""
        if len(users) == len(self.users):
            return self
        more = np.zeros(len(users) - len(self.users), dtype=np.int64)
        start, stop = np.append(self.start, more), np.append(self.stop, more)
        return replace(self, users=users, start=start, stop=stop)

    def with_histories(self, X: Sequences) -> "Memory":
        """Return the memory with some users' histories replaced by those in ``X``."""
        first = len(self.settled.poi) + len(self.recent.poi)
        start, stop = self.start.copy(), self.stop.copy()
        start[X.user_codes] = first + X.offsets[:-1]
        stop[X.user_codes] = first + X.offsets[1:]
        others = sorted(set(self.with_strays) - set(X.user_codes.tolist()))
        memory = replace(
            self,
            start=start,
            stop=stop,
            recent=Checkins.join([self.recent, X]),
            pois=X.pois,
            fingerprint=X.fingerprint,
            with_strays=(*others, *users_with_strays(X)),
        )
        sizes = len(memory.recent.poi), len(self.settled.poi)
        if should_merge(*sizes, fewest=_FEWEST_MERGED, share=2):
            return self.holding(memory.whole)
        return memory

    def holding(self, X: Sequences) -> Self:
        """Return the memory with all of the same users' check-ins replaced."""
        kept = ("users", "min_people", "forgotten", "unlisted")
        settings = {name: getattr(self, name) for name in kept}
        return replace(self.of(X, self.n_fitted_pois), **settings)

    def without_histories(self) -> Self:
        """Return the memory with its POIs alone."""
        nothing = Checkins.empty()
        return replace(
            self,
            users=Ids.of(self.users.take(nothing.poi)),
            start=nothing.poi,
            stop=nothing.poi,
            settled=nothing,
            recent=nothing,
            span=None,
            with_strays=(),
            forgotten=Forgotten(),
            unlisted=Forgotten(),
            private_visits=nothing.poi,
        )


def users_with_strays(X: Sequences) -> tuple[int, ...]:
    """Return the codes of the users who have a stray."""
    if X.stray is None:
        return ()
    return tuple(np.unique(X.user_codes[X.owner[X.stray]]).tolist())


def visit_keys(users: pd.Index, user: np.ndarray, poi: np.ndarray) -> np.ndarray:
    """Pack each POI's code with a checksum of the id of one of some ``users``."""
    ids = (spell_id(value).encode(errors="replace") for value in users.tolist())
    return pair_key(poi, np.fromiter(map(zlib.crc32, ids), np.int64)[user])
