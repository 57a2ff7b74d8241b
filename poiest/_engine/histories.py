"""The recent visits of a batch of queries, laid out for computing features."""

import copy
import math

import numpy as np

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._primitives.arrays import offsets_of, run_offsets
from poiest._primitives.compiled import kernel
from poiest._primitives.distinct import DistinctInRuns
from poiest._primitives.geo import distance_km
from poiest._primitives.selection import best_in_runs
from poiest._primitives.time import DAY, HOUR, MINUTE, NO_TIME

_ANCHORS = 48

# Other visits are named by their position in the batch; "now" is the history's last.
VISIT = np.dtype(
    [
        *[(name, "i8") for name in ("poi", "time", "clock", "end", "day", "end_day")],
        *[(name, "i4") for name in ("query", "place", "category", "steps_ago")],
        ("now", "i4"),
        ("previous", "i4"),  # the visit before, or for the first one itself
        ("before", "i4"),  # the visit before at the same place, or else itself
        ("follows", "?"),  # is not the first
        ("opens_day", "?"),  # is the first of its day
        ("from_here", "?"),  # followed a visit to the POI of now
        ("weekend", "?"),
        ("km", "f4"),  # from the POI of now
        ("moved_km", "f4"),  # from the previous visit
        ("hour", "f4"),
        ("end_hour", "f4"),  # on the clock of the arrival, or NaN if not known
        ("log_stay", "f4"),  # of minutes, or NaN
        ("log_gap", "f4"),  # of minutes since the previous visit
        ("days_ago", "f4"),
        ("recent", "f4"),  # halves every 40 visits
        ("from_near", "f4"),  # how close the previous visit was to the POI of now
        ("from_this_hour", "f4"),  # how close its hour was to that of now
    ],
    align=True,
)


class Histories:
    """The visits, and the distinct places, of a batch of non-empty histories.

    Attributes
    ----------
    visits : structured ndarray of shape (n_visits,)
        Histories end to end, oldest first, with the fields of `VISIT`.
    now : structured ndarray of shape (n_queries,)
        Each history's last visit.
    places : DistinctInRuns
        Each history's distinct POIs.
    latest : ndarray of shape (n_places,)
        Each place's last visit.
    weight : ndarray of shape (n_places,)
        How much each place matters to its user: its visits, recent ones counting more.
    anchors : ndarray
        The places that matter most, by query and then best first.
    """

    def __init__(self, X: Sequences, queries: Queries) -> None:
        self.offsets = offsets = offsets_of(queries.length)
        query, index = queries.history()
        poi, xyz = X.poi[index], X.pois.xyz
        self.last_poi = poi[offsets[1:] - 1]
        self.places = places = DistinctInRuns(offsets, poi)
        self.place_xyz = xyz[places.code]
        place_km = distance_km(self.place_xyz, xyz[self.last_poi[places.run]])

        visits = self.visits = np.empty(len(poi), dtype=VISIT)
        visits["poi"], visits["query"], visits["place"] = poi, query, places.entry
        visits["time"], visits["clock"] = X.time[index], X.clock[index]
        visits["end"] = NO_TIME if X.end is None else X.end[index]
        visits["category"], visits["km"] = X.pois.category[poi], place_km[places.entry]
        there = self.place_xyz.take(places.entry, axis=0)
        visits["moved_km"][1:] = distance_km(there[1:], there[:-1])
        self.latest, self.weight = places.first.copy(), np.zeros(len(places))
        _describe_visits(offsets, visits, self.latest, self.weight)
        self.now = visits[offsets[1:] - 1]

        self.anchors = best_in_runs(places.offsets, self.weight, _ANCHORS, places.code)
        self.anchor_offsets = run_offsets(places.run[self.anchors], len(queries))

    def by_departure(self) -> "Histories":
        """Return the histories with each visit dated by its end, where that is known.

        The next move starts when the user leaves, so that is the moment to compare. A
        history whose last visit has no end stays as it is.
        """
        visits = self.visits.copy()
        time, end = visits["time"], visits["end"]
        is_last = visits["now"] == np.arange(len(visits))
        left = np.where(is_last, end, np.minimum(end, np.roll(time, -1)))
        stay = np.where(
            (end != NO_TIME) & (end[visits["now"]] != NO_TIME), left - time, 0
        )
        visits["time"] += stay
        visits["clock"] += stay
        _describe_visits(
            self.offsets, visits, self.places.first.copy(), 0 * self.weight
        )
        departures = copy.copy(self)
        departures.visits, departures.now = visits, visits[self.offsets[1:] - 1]
        return departures

    def hours_since_place(self, time: np.ndarray) -> np.ndarray:
        """Return how long before each query's ``time`` its places were last visited."""
        return (time[self.places.run] - self.visits["time"][self.latest]) / HOUR

    @property
    def previous_poi(self) -> np.ndarray:
        """The POI before each history's last, or the last if it is the only one."""
        return self.visits["poi"][self.now["previous"]]


@kernel
def near_hour(difference: float, width: float) -> float:
    """Return a bump around 0 on the 24-hour circle, ``width`` hours wide."""
    radians = math.pi / 12
    return math.exp((math.cos(difference * radians) - 1) / (width * radians) ** 2)


@kernel
def halved(age: float, half_life: float) -> float:
    """Return what is left of a weight of 1 at some age."""
    return math.exp(-age * (math.log(2) / half_life))


@kernel
def falls_on_weekend(day: int) -> bool:
    """Tell for a number of days since 1970, which began on a Thursday."""
    return (day + 3) % 7 >= 5


@kernel
def _describe_visits(
    offsets: np.ndarray, visits: np.ndarray, latest: np.ndarray, weight: np.ndarray
) -> None:
    """Fill in the fields that follow from the others, and each place's two facts."""
    for i in range(len(visits)):
        visit = visits[i]
        first, last = offsets[visit.query], offsets[visit.query + 1] - 1
        visit.now, visit.previous, visit.follows = last, max(i - 1, first), i > first
        visit.before, latest[visit.place] = latest[visit.place], i
        now, source = visits[last], visits[visit.previous]
        visit.day, visit.hour = visit.clock // DAY, visit.clock % DAY / HOUR
        visit.weekend = falls_on_weekend(visit.day)
        visit.opens_day = i == first or visit.day != source.day
        visit.steps_ago, visit.days_ago = last - i, (now.time - visit.time) / DAY
        visit.recent = halved(float(last - i), 40.0)
        weight[visit.place] += 0.25 + halved(float(last - i), 15.0)
        visit.log_gap = math.log1p((visit.time - source.time) / MINUTE)
        visit.from_here = visit.follows and source.poi == now.poi
        visit.from_near = visit.from_this_hour = 0.0
        if visit.follows:
            visit.from_this_hour = near_hour(source.hour - now.clock % DAY / HOUR, 1.5)
            if not math.isnan(source.km):
                visit.from_near = math.exp(-source.km / 0.5)
        visit.log_stay, visit.end_hour, visit.end_day = math.nan, math.nan, visit.day
        if visit.end != NO_TIME:
            end_clock = visit.clock + (visit.end - visit.time)
            visit.end_day, visit.end_hour = end_clock // DAY, end_clock % DAY / HOUR
            visit.log_stay = math.log1p((visit.end - visit.time) / MINUTE)
