"""What kind of stop each POI makes: how long people stay, and why they come."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from poiest._data.pois import POITable
from poiest._data.privacy import is_home
from poiest._primitives.frozen import Frozen
from poiest.trips._counts import Means, TripCounts

_USUAL_STAY = 45  # minutes, where nothing was measured
_STAY_STEP = 5
# A share of regulars, or of rides onward, marks routine from the larger of a least value
# and so many times the crowd's share. At as many times that again, there is no doubt.
_LEAST_REGULAR, _LEAST_RODE_ON, _TIMES_THE_CROWD = 0.15, 0.3, 1.3
# Check-ins tell neither a hotel from a bar nor that two restaurants make two meals.
_LODGING = re.compile(r"\b(hotel|hostel|motel|lodging)s?$", re.IGNORECASE)
_MEAL = re.compile(
    r"\b(restaurant|joint|diner|bistro|steakhouse|gastropub|pizzeria|fast food"
    r"|(pizza|burrito|taco|sandwich|salad) place|noodle house|breakfast spot)s?\b",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False, repr=False)
class Places(Frozen):
    """An entry for each known POI, and a last one for any other."""

    stay: np.ndarray  # minutes
    routine: np.ndarray  # from 0, a place to go out to, to 1: a home, office or station
    serves_meals: np.ndarray

    @classmethod
    def of(cls, counts: TripCounts, pois: POITable) -> Self:
        """Smooth each POI's own figures towards those of its category."""
        kind = np.append(pois.category, -1) + 1
        log_stay = _smoothed(counts.log_stay, kind, np.log(_USUAL_STAY), 0.5, 2, 4)[0]
        stay = np.round(np.exp(log_stay) / _STAY_STEP).clip(min=1) * _STAY_STEP

        # The category says more about these than a POI's own few visitors do.
        regular, usually_regular = _smoothed(counts.regular, kind, 0, 1, 10, 100)
        rode_on, usually_rode_on = _smoothed(counts.rode_on, kind, 0, 1, 10, 100)
        # Where everyone is a regular is no one's workplace.
        regular *= 1 - np.append(pois.visitors, 0) / (counts.n_people + 5)
        sleeps = np.append(False, is_home(pois.categories) | _named(pois, _LODGING))
        routine = np.maximum.reduce(
            [
                _excess(regular, usually_regular, _LEAST_REGULAR),
                _excess(rode_on, usually_rode_on, _LEAST_RODE_ON),
                sleeps[kind] | np.append(pois.home, False),
            ]
        )
        serves_meals = np.append(False, _named(pois, _MEAL))[kind]
        return cls(stay.astype(np.int64), routine, serves_meals)

    def index(self, poi: np.ndarray) -> np.ndarray:
        """Return the entries of POIs."""
        return np.minimum(poi, len(self.stay) - 1)


def _named(pois: POITable, words: re.Pattern[str]) -> np.ndarray:
    """Mark the categories whose main part has some words."""
    main = (name.partition(";")[0].replace("_", " ") for name in pois.categories)
    return np.array([bool(words.search(name)) for name in main], dtype=bool)


def _smoothed(
    means: Means,
    kind: np.ndarray,
    prior: float,
    prior_people: float,
    crowd_people: float,
    category_people: float,
) -> tuple[np.ndarray, float]:
    """Return each POI's mean, and the crowd's.

    A prior counts as some people in the crowd's mean, that as some in a category's, and
    that as some in a POI's. For a POI of no category, the crowd stands in.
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
