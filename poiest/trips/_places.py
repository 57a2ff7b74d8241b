"""What kind of stop each POI makes: how long people stay, why, and when."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from poiest._data.pois import POITable
from poiest._data.purposes import KINDS
from poiest._primitives.frozen import Frozen
from poiest._primitives.time import DAY, HOUR
from poiest.trips._trips import Means, TripCounts

_USUAL_STAY = 45  # minutes, where nothing was measured
_STAY_STEP = 5
# A POI starts to be routine where its share of regulars, or of people who ride on, passes
# both a least value and a multiple of the crowd's share. At that multiple again, it is.
_LEAST_REGULAR, _LEAST_RODE_ON, _TIMES_THE_CROWD = 0.15, 0.3, 1.3

_LANDMARK_SHARE, _LANDMARK_VISITORS = 0.1, 50
_MAY_BE_LANDMARKS = ("transport", "education", "worship", "area")

NO_KIND, MEAL = 0, 1 + KINDS.index("meal")  # see `variety_of`
# When places of a kind suit a plan, from and until an hour of arrival.
_USUAL_HOURS: dict[str, list[tuple[float, float]]] = {
    "meal": [(7, 9.5), (11.5, 14.5), (17.5, 22.5)],
    "nightlife": [(0, 2), (17, 24)],
    "show": [(13, 22.5)],
}
# The same for places whose opening hours are not known.
_USUAL_OPENING: dict[str, list[tuple[float, float]]] = {
    "sight": [(9, 17.5)],
    "culture": [(9, 21)],
    "shop": [(9.5, 20)],
    "outdoors": [(6, 21)],
    "snack": [(7, 22)],
    "food": [(7, 22.5)],
    "sport": [(7, 22)],
}
_MEALTIMES = [(12, 14), (18, 20.5)]
# In units of the log of a stop's chance:
_WRONG_HOUR, _MEAL_AT_MEALTIME = -8.0, 4.0


@dataclass(frozen=True, eq=False, repr=False)
class StopTraits(Frozen):
    """Each known POI's usual stay and how routine it is; the last entry is for others."""

    stay: np.ndarray  # minutes
    routine: np.ndarray  # by how people use it, from 0 to 1: a home, office or station

    @classmethod
    def of(cls, counts: TripCounts, pois: POITable) -> Self:
        """Smooth each POI's own figures towards those of its category."""
        kind = np.append(pois.category, -1) + 1
        log_stay = _smoothed(counts.log_stay, kind, np.log(_USUAL_STAY), 0.5, 2, 4)[0]
        stay = np.round(np.exp(log_stay) / _STAY_STEP).clip(min=1) * _STAY_STEP

        # The category says more about these than a POI's own few visitors do.
        regular, usually_regular = _smoothed(counts.regular, kind, 0, 1, 10, 100)
        rode_on, usually_rode_on = _smoothed(counts.rode_on, kind, 0, 1, 10, 100)
        # A place that nearly everyone visits is unlikely to be a workplace.
        regular *= 1 - np.append(pois.visitors, 0) / (counts.n_people + 5)
        # Without a category, a home is a private place that someone keeps going to.
        has_regular = counts.regular.total.get(np.arange(len(pois)), 0) > 0
        is_own = pois.home | (pois.private & has_regular)
        by_regulars = _excess(regular, usually_regular, _LEAST_REGULAR)
        by_rides = _excess(rode_on, usually_rode_on, _LEAST_RODE_ON)
        routine = np.maximum.reduce([by_regulars, by_rides, np.append(is_own, False)])
        return cls(stay.astype(np.int64), routine)

    def index(self, poi: np.ndarray) -> np.ndarray:
        """Return each POI's entry. An unknown POI or a point, -1, has the last one."""
        return np.minimum(poi, len(self.stay) - 1)


def is_landmark(pois: POITable, counts: TripCounts, poi: np.ndarray) -> np.ndarray:
    """Mark the stations, campuses and churches that are sights as well.

    A large share of all people have been to such a place, and few keep coming back.
    """
    visitors = pois.visitors[poi]
    marked = visitors >= max(_LANDMARK_SHARE * counts.n_people, _LANDMARK_VISITORS)
    marked &= pois.regulars[poi] < _LEAST_REGULAR * visitors
    marked[marked] = np.isin(pois.purpose(poi[marked]), _MAY_BE_LANDMARKS)
    return marked


def variety_of(pois: POITable, poi: np.ndarray) -> np.ndarray:
    """Number POIs so that a plan should not have two alike; -1, a point, is `NO_KIND`.

    All meals are alike, and so are all shops. Others go by their category, or else kind.
    """
    kind, category = pois.kind[poi.clip(0)] + 1, pois.category[poi.clip(0)]
    by_kind = (category < 0) | (kind == MEAL) | (kind == 1 + KINDS.index("shop"))
    return np.where(by_kind, kind, 1 + len(KINDS) + category) * (poi >= 0)


def suits_the_hour(pois: POITable, poi: np.ndarray, clock: np.ndarray) -> np.ndarray:
    """Return the reward for arriving, by POI and time, from its kind's usual hours."""
    kind, has_hours = pois.kind[poi], pois.hours[poi] >= 0
    return _customs()[has_hours.astype(int), kind][:, clock % DAY // (HOUR // 2)]


@cache
def _customs() -> np.ndarray:
    """Return rewards, indexed by (has opening hours, kind or -1, half hour of day)."""
    hour, rewards = np.arange(48) / 2, np.zeros((2, len(KINDS) + 1, 48))

    def within(periods: Sequence[tuple[float, float]]) -> np.ndarray:
        inside = [(start <= hour) & (hour < end) for start, end in periods]
        return np.any(inside, axis=0)

    for has_hours, hours in enumerate([_USUAL_HOURS | _USUAL_OPENING, _USUAL_HOURS]):
        for kind, periods in hours.items():
            rewards[has_hours, KINDS.index(kind)] = _WRONG_HOUR * ~within(periods)
    rewards[:, MEAL - 1] += _MEAL_AT_MEALTIME * within(_MEALTIMES)
    return rewards


def _smoothed(
    means: Means,
    kind: np.ndarray,
    prior: float,
    prior_people: float,
    crowd_people: float,
    category_people: float,
) -> tuple[np.ndarray, float]:
    """Return each POI's smoothed mean, and the crowd's mean.

    The prior counts as ``prior_people`` in the crowd's mean, which counts as
    ``crowd_people`` in a category's, which counts as ``category_people`` in a POI's. A
    POI of no category is smoothed towards the crowd.
    """
    poi = np.arange(len(kind))
    people, total = means.people.get(poi, 0), means.total.get(poi, 0)
    crowd = (total.sum() + prior_people * prior) / (people.sum() + prior_people)
    of_kind = np.bincount(kind, total) + crowd_people * crowd
    of_kind /= np.bincount(kind, people) + crowd_people
    of_kind[0] = crowd
    weight = np.where(kind > 0, category_people, crowd_people)
    return (total + weight * of_kind[kind]) / (people + weight), crowd


def _excess(share: np.ndarray, usual: float, least: float) -> np.ndarray:
    threshold = max(least, _TIMES_THE_CROWD * usual)
    return np.interp(share, [threshold, _TIMES_THE_CROWD * threshold], [0, 1])
