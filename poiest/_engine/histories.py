"""What a feature group is given: a batch of histories, and their candidates."""

import copy
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from poiest._data.sequences import Queries, Sequences
from poiest._engine.crowd import N_NEIGHBOURS, Crowd
from poiest._primitives.arrays import run_offsets
from poiest._primitives.compiled import helper, kernel
from poiest._primitives.distinct import DistinctInRuns
from poiest._primitives.geo import km_between
from poiest._primitives.selection import best_in_group, best_in_runs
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
        ("moved_km", "f4"),  # from the previous visit, or else itself
        ("hour", "f4"),  # or NaN, for a date alone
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
        query, index = queries.history()
        self.offsets = offsets = run_offsets(query, len(queries))
        poi, last = X.poi[index], offsets[1:] - 1
        self.places = places = DistinctInRuns(offsets, poi)
        self.place_xyz = X.pois.xyz.take(places.code, axis=0)

        visits = self.visits = np.empty(len(poi), dtype=VISIT)
        visits["poi"], visits["query"], visits["place"] = poi, query, places.entry
        visits["time"], visits["clock"] = X.time[index], X.clock[index]
        visits["hour"] = np.where(X.date_only[index], np.nan, 0)
        visits["end"] = NO_TIME if X.end is None else X.end[index]
        visits["category"] = X.pois.category[poi]
        self.latest, self.weight = places.first.copy(), np.zeros(len(places))
        _describe_visits(offsets, self.place_xyz, visits, self.latest, self.weight)
        self.last_poi, self.now = poi[last], visits.take(last)

        self.anchors = best_in_runs(places.offsets, self.weight, _ANCHORS, places.code)
        self.anchor_offsets = run_offsets(places.run[self.anchors], len(queries))

    @cached_property
    def by_departure(self) -> "Histories":
        """The histories with each visit dated by its end, where that is known.

        The next move starts when the user leaves, so that is the moment to compare. A
        history whose last visit has no end stays as it is.
        """
        visits = self.visits.copy()
        time, end = visits["time"], visits["end"]
        is_last = visits["now"] == np.arange(len(visits))
        left = np.where(is_last, end, np.minimum(end, np.roll(time, -1)))
        has_ends = (end != NO_TIME) & (end[visits["now"]] != NO_TIME)
        stay = np.where(has_ends, left - time, 0)
        visits["time"] += stay
        visits["clock"] += stay
        latest, weight = self.places.first.copy(), np.zeros(len(self.places))
        _describe_visits(self.offsets, self.place_xyz, visits, latest, weight)
        departures = copy.copy(self)
        departures.visits, departures.now = visits, visits.take(self.offsets[1:] - 1)
        return departures

    def hours_since_place(self, time: np.ndarray) -> np.ndarray:
        """Return how long before each query's ``time`` its places were last visited."""
        return (time[self.places.run] - self.visits["time"][self.latest]) / HOUR

    @property
    def previous_poi(self) -> np.ndarray:
        """The POI before each history's last, or the last if it is the only one."""
        return self.visits["poi"][self.now["previous"]]


@helper
def fading(exponent: float) -> float:
    """Return ``exp(-exponent)`` in single precision, which is twice as fast."""
    # Anything smaller would be subnormal in a product, and those are slow.
    return math.exp(np.float32(-exponent)) if exponent <= 40 else 0.0


@helper
def log_of(value: float) -> float:
    """Return the logarithm in single precision."""
    return math.log(np.float32(value))


@helper
def near_hour(difference: float, width: float) -> float:
    """Return a bump around 0 on the 24-hour circle, ``width`` hours wide, or 0 at NaN."""
    radians = math.pi / 12
    sine = math.sin(np.float32(difference * radians / 2))  # 2 sine^2 = 1 - cosine
    return fading(2 * (sine / (width * radians)) ** 2)


@helper
def halved(age: float, half_life: float) -> float:
    """Return what is left of a weight of 1 at some age."""
    return fading(age * (math.log(2) / half_life))


@helper
def falls_on_weekend(day: int) -> bool:
    """Tell for a number of days since 1970, which began on a Thursday."""
    return (day + 3) % 7 >= 5


@kernel
def _describe_visits(
    offsets: np.ndarray,
    xyz: np.ndarray,
    visits: np.ndarray,
    latest: np.ndarray,
    weight: np.ndarray,
) -> None:
    """Fill in the fields of visits and places that can be computed from the others."""
    for i in range(len(visits)):
        visit = visits[i]
        first, last = offsets[visit.query], offsets[visit.query + 1] - 1
        visit.now, visit.previous, visit.follows = last, max(i - 1, first), i > first
        visit.before, latest[visit.place] = latest[visit.place], i
        now, source = visits[last], visits[visit.previous]
        place = np.int64(visit.place)
        visit.km = km_between(xyz, place, xyz, np.int64(now.place))
        visit.moved_km = km_between(xyz, place, xyz, np.int64(source.place))
        visit.day = visit.clock // DAY
        if not math.isnan(visit.hour):
            visit.hour = visit.clock % DAY / HOUR
        visit.weekend = falls_on_weekend(visit.day)
        visit.opens_day = i == first or visit.day != source.day
        visit.steps_ago, visit.days_ago = last - i, (now.time - visit.time) / DAY
        visit.recent = halved(float(last - i), 40.0)
        weight[visit.place] += 0.25 + halved(float(last - i), 15.0)
        visit.log_gap = log_of(1 + (visit.time - source.time) / MINUTE)
        visit.from_here = visit.follows and source.poi == now.poi
        visit.from_near = visit.from_this_hour = 0.0
        if visit.follows:
            now_hour = now.hour if math.isnan(now.hour) else now.clock % DAY / HOUR
            visit.from_this_hour = near_hour(source.hour - now_hour, 1.5)
            if not math.isnan(source.km):
                visit.from_near = fading(source.km / 0.5)
        visit.log_stay, visit.end_hour, visit.end_day = math.nan, math.nan, visit.day
        if visit.end != NO_TIME:
            end_clock = visit.clock + (visit.end - visit.time)
            visit.end_day, visit.end_hour = end_clock // DAY, end_clock % DAY / HOUR
            visit.log_stay = log_of(1 + (visit.end - visit.time) / MINUTE)


class Similarity:
    """How much each POI shares visitors with the anchors of each query.

    Where only a few POIs will be asked about, ``among`` names them, which saves time.
    """

    def __init__(
        self, histories: Histories, crowd: Crowd, among: np.ndarray | None = None
    ) -> None:
        neighbours, anchors = crowd.neighbours, histories.anchors
        is_wanted = np.zeros(0 if among is None else neighbours.shape[1], dtype=bool)
        if among is not None:
            is_wanted[among[among < len(is_wanted)]] = True
        poi = np.empty(len(anchors) * N_NEIGHBOURS, dtype=np.int64)
        weight, offsets = np.empty(len(poi)), histories.anchor_offsets.copy()
        self._stops = np.empty(len(anchors), dtype=np.int64)
        of_anchors = histories.places.code[anchors], histories.weight[anchors]
        matrix = neighbours.indptr, neighbours.indices, neighbours.data
        results = offsets, self._stops, poi, weight
        n = _list_neighbours(*of_anchors, *matrix, is_wanted, *results)
        self.pairs, self._terms = DistinctInRuns(offsets, poi[:n]), weight[:n]
        # A last zero is the similarity of the pairs that are not found.
        self.values = np.bincount(self.pairs.entry, weight[:n], len(self.pairs) + 1)

    def get(self, query: np.ndarray, poi: np.ndarray) -> np.ndarray:
        """Return the similarity of (query, POI) pairs."""
        return self.values[self.pairs.find(query, poi)]

    def strongest_anchor(self, query: np.ndarray, poi: np.ndarray) -> np.ndarray:
        """Return the position of the anchor that adds most to each pair, or -1."""
        found, wanted = self.pairs.find(query, poi), np.zeros(len(self.values), bool)
        wanted[found] = True
        term = np.flatnonzero(wanted[self.pairs.entry])
        entry = self.pairs.entry[term]
        best = best_in_group(entry, self._terms[term], 1)
        anchor = np.full(len(self.values), -1)
        anchor[entry[best]] = self._stops.searchsorted(term[best], "right")
        return anchor[found]


@kernel
def _list_neighbours(
    anchor: np.ndarray,
    anchor_weight: np.ndarray,
    starts: np.ndarray,
    neighbour: np.ndarray,
    similarity: np.ndarray,
    is_wanted: np.ndarray,
    offsets: np.ndarray,
    stops: np.ndarray,
    poi: np.ndarray,
    weight: np.ndarray,
) -> int:
    """Write the anchors' neighbours, and turn the anchors' ``offsets`` into theirs.

    If ``is_wanted`` is empty, every POI is.
    """
    n = first = 0
    for query in range(len(offsets) - 1):
        for i in range(first, offsets[query + 1]):
            if anchor[i] + 1 < len(starts):  # else it is newer than the fit
                start = starts[anchor[i]]
                stop = min(starts[anchor[i] + 1], start + N_NEIGHBOURS)
                factor = np.sqrt(anchor_weight[i])
                for j in range(np.uint64(start), np.uint64(stop)):
                    if not len(is_wanted) or is_wanted[np.uint64(neighbour[j])]:
                        poi[np.uint64(n)] = neighbour[j]
                        weight[np.uint64(n)] = factor * similarity[j]
                        n += 1
            stops[i] = n
        first, offsets[query + 1] = offsets[query + 1], n
    return n


@dataclass(frozen=True, eq=False, repr=False)
class CandidateBatch:
    """The candidates of some queries, end to end.

    Attributes
    ----------
    X : Sequences
        The check-ins and POIs. Read a query's check-ins only within its history: in
        training and evaluation, its target and future follow.
    queries : Queries
        The histories, cut to the model's ``max_history``, and the time asked.
    query, poi : ndarray of shape (n_candidates,)
        Each candidate's position in ``queries`` and its code in ``X.pois``.
    place : ndarray of shape (n_candidates,)
        Its position in ``histories.places``, or -1 if it is new to the user.
    histories : Histories
        The same histories as an array of visits, with their distinct places.
    crowd : Crowd
        Counts over all users.

    See Also
    --------
    FeatureGroup : Has an example.

    Examples
    --------
    >>> def visited_before(batch):
    ...     return batch.place >= 0
    """

    X: Sequences
    queries: Queries
    query: np.ndarray
    poi: np.ndarray
    place: np.ndarray
    histories: Histories
    crowd: Crowd
    similarity: Similarity
    sequence_scores: np.ndarray | None = None  # (n_queries, n_pois)
    reads_ends: bool = False  # whether the model has learned from when visits end

    @property
    def moves(self) -> Histories:
        """The histories, dated by when the user left each place if that is known."""
        return self.histories.by_departure if self.reads_ends else self.histories

    @property
    def last_poi(self) -> np.ndarray:
        """The code of the POI of each query's last check-in."""
        return self.histories.last_poi
