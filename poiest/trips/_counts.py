"""What everyone's trips say. Each count is a sum over people, so counts add up."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from poiest._data.privacy import REGULAR_VISITS
from poiest._primitives.arrays import pair_key, split_key
from poiest._primitives.tally import Tallies, Tally
from poiest._primitives.time import MINUTE
from poiest.trips._trips import Trips
from poiest.trips._walking import walk_km, walk_minutes

_WALKING_KMH = 4.5
_ON_FOOT_KM = 1.5  # a shorter leg is taken to be walked
_STAY_MINUTES = (5, 360)  # the range of a measured stay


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
    """Counts of people, so that no one's habits outweigh the rest."""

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
    spare = until_next - walk_minutes(km, _WALKING_KMH)
    on_foot = km < _ON_FOOT_KM
    rode_on = np.where(np.isnan(km), np.nan, ~on_foot & (spare < 0))
    stay = np.where(on_foot & (spare >= _STAY_MINUTES[0]), spare, np.nan)
    if X.end is not None:
        ended = X.end[row] > X.time[row]  # one photo, say, has no length
        stay[ended] = (X.end[row[ended]] - X.time[row[ended]]) / MINUTE
    return rode_on, stay
