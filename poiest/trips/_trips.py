"""Cutting check-ins into trips, and what everyone's trips say."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from poiest._data.privacy import REGULAR_VISITS
from poiest._data.sequences import Queries, Sequences
from poiest._primitives.arrays import (
    expand_ranges,
    offsets_of,
    pair_key,
    rank_in_run,
    split_key,
    starts_run,
)
from poiest._primitives.geo import distance_km
from poiest._primitives.limits import MAX_STOPS
from poiest._primitives.tally import Tallies, Tally
from poiest._primitives.time import MINUTE

DETOUR_FACTOR = 1.3  # of a walk through streets, over the straight line

WALKING_KMH = 4.5
_ON_FOOT_KM = 1.5  # a shorter leg is taken to be walked
_STAY_MINUTES = (5, 360)  # the range of a measured stay


def walk_km(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the length of the walks between unit vectors."""
    return DETOUR_FACTOR * distance_km(a, b)


def walk_minutes(km: np.ndarray, speed_kmh: float) -> np.ndarray:
    """Return the time that walks take, rounded up to whole minutes."""
    return np.ceil(km / speed_kmh * 60)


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
        """The number of visits that follow each one in its trip."""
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
        """A query for each trip, whose history is its user's check-ins before it."""
        return self.X.queries_for(self.row[self.offsets[:-1]])

    def with_stops(self) -> Self:
        """Return the trips that have a stop, and coordinates at both ends."""
        lat = self.X.pois.lat
        return self[(self.sizes > 2) & ~np.isnan(lat[self.start] + lat[self.end])]

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return every two visits of one trip, the earlier one first."""
        visit = np.arange(len(self.row))
        return expand_ranges(visit + 1, visit + 1 + self.n_later)


@dataclass(frozen=True, eq=False, repr=False)
class Means(Tallies):
    """For each POI, the people who were measured there and the sum of their means."""

    people: Tally  # (POI, 0)
    total: Tally  # (POI, 0)

    @classmethod
    def of(
        cls, poi: np.ndarray, user: np.ndarray, value: np.ndarray, min_people: int
    ) -> Self:
        """Average each user's values at a POI; keep POIs with ``min_people`` users."""
        keys, pair = np.unique(pair_key(poi, user), return_inverse=True)
        mean, poi = np.bincount(pair, value) / np.bincount(pair), split_key(keys)[0]
        kept = np.bincount(poi)[poi] >= min_people
        poi = poi[kept]
        return cls(Tally.count(poi, 0), Tally.of(poi, np.zeros_like(poi), mean[kept]))


@dataclass(frozen=True, eq=False, repr=False)
class TripCounts(Tallies):
    """What trips say of POIs. People are counted, not visits, so no one's habits rule."""

    n_people: int
    moves: Tally  # (POI, next POI): people who made the move
    together: Tally  # (POI, other POI): people who had both in one trip
    travelled: Means  # over visitors: 1 if they had the POI in a trip with others
    stopped: Means  # over visitors: 1 if they had it between the ends of a trip
    regular: Means  # over visitors: 1 if they are a regular there
    rode_on: Means  # 1 if the next check-in came sooner than a walk there allows
    log_stay: Means  # the log of a visit's minutes

    of_two_pois = ("moves", "together")

    @classmethod
    def of(cls, trips: Trips, min_people: int = 1) -> Self:
        """Count visits to known POIs; keep what rests on ``min_people`` or more."""
        X, poi = trips.X, trips.poi
        user, known = X.owner[trips.row], poi < X.n_known

        def people(first: np.ndarray, second: np.ndarray) -> Tally:
            both = known[first] & known[second]
            first, second = first[both], second[both]
            counts = Tally.count_people(poi[first], poi[second], user[first])
            return counts.where(counts.items()[2] >= min_people)

        def means(value: np.ndarray) -> Means:
            kept = known & ~np.isnan(value)
            return Means.of(poi[kept], user[kept], value[kept], min_people)

        place = X.places.find(user, poi)

        def ever(marked: np.ndarray) -> Means:
            return means(np.isin(place, place[marked]).astype(float))

        leaving, (earlier, later) = np.flatnonzero(trips.n_later), trips.pairs()
        rode_on, stay = _departures(trips, leaving)
        return cls(
            n_people=len(np.unique(user)),
            moves=people(leaving, leaving + 1),
            together=people(np.append(earlier, later), np.append(later, earlier)),
            travelled=ever(trips.sizes[trips.trip] > 1),
            stopped=ever(trips.is_stop),
            regular=ever(X.places.total()[place] >= REGULAR_VISITS),
            rode_on=means(rode_on),
            log_stay=means(np.log(stay.clip(*_STAY_MINUTES))),
        )


def _departures(trips: Trips, leaving: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for each visit whether a ride followed, and its minutes; or NaN.

    A visit without an end lasts until the walk to the trip's next place must begin.
    """
    X, row = trips.X, trips.row
    km, until_next = np.full((2, len(row)), np.nan)
    km[leaving] = walk_km(*X.pois.xyz[trips.poi[[leaving, leaving + 1]]])
    # Where a private place lies must not show in what others are told.
    is_private = X.pois.private[trips.poi]
    km[leaving[is_private[leaving] | is_private[leaving + 1]]] = np.nan
    until_next[leaving] = (X.time[row[leaving + 1]] - X.time[row[leaving]]) / MINUTE
    spare = until_next - walk_minutes(km, WALKING_KMH)
    on_foot = km < _ON_FOOT_KM
    rode_on = np.where(np.isnan(km), np.nan, ~on_foot & (spare < 0))
    stay = np.where(on_foot & (spare >= _STAY_MINUTES[0]), spare, np.nan)
    if X.end is not None:
        ended = X.end[row] > X.time[row]  # one photo, say, has no length
        stay[ended] = (X.end[row[ended]] - X.time[row[ended]]) / MINUTE
    return rode_on, stay
