"""The check-ins that a fitted sequencer remembers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from poiest._data.checkins import Checkins
from poiest._data.pois import POITable
from poiest._data.sequences import Encoding, Sequences, queries_after
from poiest._primitives.arrays import expand_ranges, offsets_of
from poiest._primitives.frozen import Frozen
from poiest._primitives.ids import Ids

_FEWEST_MERGED = 50_000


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
    n_fitted_pois: int  # those after them came with partial_fit
    min_people: int = 1  # no POI, pair or dated count rests on fewer
    fingerprint: int = 0

    @classmethod
    def of(cls, X: Sequences, n_fitted_pois: int) -> Self:
        """Remember sequences whose users have the codes 0, 1, and so on."""
        return cls(
            Ids.of(X.users),
            X.offsets[:-1],
            X.offsets[1:],
            Checkins(X.poi, X.time, X.clock, X.end, X.user_columns),
            Checkins.empty(),
            X.pois,
            X.aware,
            X.max_len,
            n_fitted_pois,
            fingerprint=X.fingerprint,
        )

    @cached_property
    def everything(self) -> Sequences:
        """All remembered check-ins."""
        codes = np.arange(len(self.users))
        if len(self.recent.poi):
            return self.histories(codes)
        sizes = self.stop - self.start
        return self.sequences(self.settled, sizes, self.users.index, codes)

    def histories(self, codes: np.ndarray, users: pd.Index | None = None) -> Sequences:
        """Return some users' check-ins. The code -1 is a user who has none."""
        known = np.flatnonzero(codes >= 0)
        sizes = np.zeros(len(codes), dtype=np.int64)
        start, stop = self.start[codes[known]], self.stop[codes[known]]
        sizes[known] = stop - start
        index = expand_ranges(start, stop)[1]
        late = index >= len(self.settled.poi)
        rows = self.settled.rows(index[~late])
        if late.any():
            recent = self.recent.rows(index[late] - len(self.settled.poi))
            place = np.where(late, len(rows.poi) + late.cumsum(), (~late).cumsum()) - 1
            rows = Checkins.join([rows, recent]).rows(place)
        users = self.users.take(codes) if users is None else users
        return self.sequences(rows, sizes, users, codes)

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
            **vars(rows),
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
        more = np.zeros(len(users) - len(self.users), dtype=np.int64)
        start, stop = np.append(self.start, more), np.append(self.stop, more)
        return replace(self, users=users, start=start, stop=stop)

    def with_histories(self, X: Sequences) -> "Memory":
        """Return the memory with some users' histories replaced by those in ``X``."""
        first = len(self.settled.poi) + len(self.recent.poi)
        start, stop = self.start.copy(), self.stop.copy()
        start[X.user_codes] = first + X.offsets[:-1]
        stop[X.user_codes] = first + X.offsets[1:]
        memory = replace(
            self,
            start=start,
            stop=stop,
            recent=Checkins.join([self.recent, X]),
            pois=X.pois,
            fingerprint=X.fingerprint,
        )
        if len(memory.recent.poi) > max(_FEWEST_MERGED, len(self.settled.poi) // 2):
            merged = Memory.of(memory.everything, self.n_fitted_pois)
            return replace(merged, users=self.users)
        return memory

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
        )
