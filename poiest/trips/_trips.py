"""Cutting check-ins into trips."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._primitives.arrays import (
    expand_ranges,
    offsets_of,
    pair_key,
    rank_in_run,
    starts_run,
)

MAX_STOPS = 20  # between the ends of one trip


@dataclass(frozen=True)
class Trips:
    """Runs of one user's check-ins, each with a place's first visit only.

    Trip t has the check-ins ``row[offsets[t]:offsets[t + 1]]`` of ``X``.
    """

    X: Sequences
    row: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, X: Sequences, gap: int, rows: np.ndarray | None = None) -> Self:
        """Cut sorted rows, by default all, where the session changes.

        Rows without a session are cut at gaps of more than ``gap`` microseconds. A
        trip with more than `MAX_STOPS` stops counts as several.
        """
        rows = np.arange(len(X.poi)) if rows is None else rows
        session = np.full(len(rows), -1)
        if "session" in X.user_columns:
            session = pd.factorize(X.user_columns["session"][rows])[0]
        opens = starts_run(X.owner[rows]) | starts_run(session)
        opens[1:] |= (np.diff(X.time[rows]) > gap) & (session[1:] < 0)
        trip = opens.cumsum()
        first = np.sort(np.unique(pair_key(trip, X.poi[rows]), return_index=True)[1])
        opens = rank_in_run(trip[first]) % (MAX_STOPS + 2) == 0
        return cls(X, rows[first], np.append(np.flatnonzero(opens), len(first)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, trips: np.ndarray) -> Self:
        """Return the trips that a mask marks."""
        row = self.row[trips[self.trip]]
        return type(self)(self.X, row, offsets_of(self.sizes[trips]))

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of places in each trip, with its ends."""
        return np.diff(self.offsets)

    @cached_property
    def trip(self) -> np.ndarray:
        """The trip of each visit."""
        return np.arange(len(self)).repeat(self.sizes)

    @cached_property
    def poi(self) -> np.ndarray:
        """The POI of each visit."""
        return self.X.poi[self.row]

    @cached_property
    def n_later(self) -> np.ndarray:
        """For each visit, the number that follow it in its trip."""
        return self.offsets[self.trip + 1] - np.arange(len(self.row)) - 1

    @cached_property
    def is_stop(self) -> np.ndarray:
        """Whether each visit lies between the ends of its trip."""
        return ~starts_run(self.trip) & (self.n_later > 0)

    @property
    def start(self) -> np.ndarray:
        """The first POI of each trip."""
        return self.poi[self.offsets[:-1]]

    @property
    def end(self) -> np.ndarray:
        """The last POI of each trip."""
        return self.poi[self.offsets[1:] - 1]

    @cached_property
    def before(self) -> Queries:
        """For each trip, its user and their check-ins before it."""
        return self.X.queries_for(self.row[self.offsets[:-1]])

    def with_stops(self) -> Self:
        """Return the trips that have a stop, and coordinates at both ends."""
        lat = self.X.pois.lat
        return self[(self.sizes > 2) & ~np.isnan(lat[self.start] + lat[self.end])]

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return every two visits of one trip, the earlier one first."""
        visit = np.arange(len(self.row))
        return expand_ranges(visit + 1, visit + 1 + self.n_later)
