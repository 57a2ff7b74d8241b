"""What kind of stop each POI makes: how long people stay, and why they come."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from poiest._data.pois import POITable
from poiest._data.privacy import is_home
from poiest._primitives.frozen import Frozen
from poiest.trips._trips import Means, TripCounts

_USUAL_STAY = 45  # minutes, where nothing was measured
_STAY_STEP = 5
# A share of regulars, or of rides onward, marks routine from the larger of a least value
# and so many times the crowd's share. At as many times that again, there is no doubt.
_LEAST_REGULAR, _LEAST_RODE_ON, _TIMES_THE_CROWD = 0.15, 0.3, 1.3

NO_KIND, MEAL, SHOP = 0, -1, -2  # any other kind is a category's code, plus 1


def _ending_in(words: str) -> re.Pattern[str]:
    """Match a name, or a part of one such as "Deli / Bodega", by its last words."""
    return re.compile(rf"\b({words})s?($| ?[/&(]| and )", re.IGNORECASE)


# What check-ins cannot tell is read from the category's English words: that a hotel is
# no bar and a supermarket no sight, and that two restaurants make two meals.
_NO_OUTING = _ending_in(
    "hotel|hostel|motel|lodging|office|school|parking|fuel|garage|(gas|charging) station"
    "|supermarket|grocery|convenience|bodega|drugstore|pharmacy|chemist|doityourself"
    "|(grocery|food (&|and) drink|convenience|liquor|pet|hardware|automotive"
    "|supplies|mobile phone) (shop|store)|hardware|car (wash|repair)|bank|atm"
    "|laundry( service)?|laundromat|dry clean(er|ing)|barbershop|hairdresser|hair salon"
    "|hospital|clinic|doctor|dentist|veterinar(y|ian)|medical center|funeral home"
)
_MEAL = _ending_in(
    "restaurant|joint|diner|bistro|steakhouse|gastropub|pizzeria|fast food"
    "|(pizza|burrito|taco|sandwich|salad) place|noodle house|breakfast spot"
)
_SHOP = _ending_in(r"\w*store|shop|mall|boutique")
_SNACK = _ending_in("(coffee|tea|bagel|cupcake|dessert|donut|ice cream) shop")


@dataclass(frozen=True, eq=False, repr=False)
class StopTraits(Frozen):
    """An entry for each known POI, and a last one for any other."""

    stay: np.ndarray  # minutes
    routine: np.ndarray  # from 0, a place to go out to, to 1: a home, station or errand
    kind: (
        np.ndarray
    )  # of which a plan should not have two: a category, a meal or a shop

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
        no_outing = _named(pois, _NO_OUTING)
        no_outing[1:] |= is_home(pois.categories)
        # Without a category, a home is a private place that someone keeps going to.
        has_regular = counts.regular.total.get(np.arange(len(pois)), 0) > 0
        is_own = pois.home | (pois.private & has_regular)
        routine = np.maximum.reduce(
            [
                _excess(regular, usually_regular, _LEAST_REGULAR),
                _excess(rode_on, usually_rode_on, _LEAST_RODE_ON),
                no_outing[kind] | np.append(is_own, False),
            ]
        )
        is_shop = _named(pois, _SHOP) & ~_named(pois, _SNACK)
        kind = np.select([_named(pois, _MEAL)[kind], is_shop[kind]], [MEAL, SHOP], kind)
        return cls(stay.astype(np.int64), routine, kind)

    def index(self, poi: np.ndarray) -> np.ndarray:
        """Return the entries of POIs; -1, for a point, is the last too."""
        return np.minimum(poi, len(self.stay) - 1)


def _named(pois: POITable, words: re.Pattern[str]) -> np.ndarray:
    """Mark the categories whose main part has some words, after an entry for none."""
    main = (re.split("[;,]", name)[0].replace("_", " ") for name in pois.categories)
    return np.array([False, *(bool(words.search(name.strip())) for name in main)])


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
