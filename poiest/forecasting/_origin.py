"""What is known at the origin of a forecast, and the streams of visits seen from it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from poiest._data.pois import POITable
from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.batch import Similarity
from poiest._engine.crowd import Crowd
from poiest._engine.eligibility import is_eligible
from poiest._engine.feature_set import FeatureSet
from poiest._engine.histories import Histories
from poiest._engine.retrieval import shortlist
from poiest._engine.sources import propose
from poiest._primitives.arrays import split_key
from poiest._primitives.time import NO_TIME
from poiest.features._pace import OriginBatch, pace, time_of_day
from poiest.features._pulse import Pulse
from poiest.forecasting._shapes import BROAD, OWN, Shape, of_crowd, smoothed
from poiest.forecasting._streams import Streams
from poiest.forecasting._zones import Zones

# A visit's weight in the rates that the networks correct; the half-life is in days.
_HALF_LIFE, _LEAST_WEIGHT = 30, 0.02
_LEAST_ARRIVALS = 0.03  # in a week
_USERS_AT_ONCE, _VISITS_AT_ONCE = 128, 20_000


@dataclass(frozen=True)
class Origin:
    """Histories, and counts over everyone, none of which has seen what comes next."""

    X: Sequences
    crowd: Crowd
    pulse: Pulse
    features: FeatureSet

    @classmethod
    def before(cls, X: Sequences, time: int, features: FeatureSet) -> Self:
        """Go back to when the check-ins from ``time`` on had not been made."""
        past = X.without(np.flatnonzero(X.time >= time))
        features = features.changed(lambda group: group.refresh(past))
        return cls(past, Crowd.of(past), Pulse.of(past), features)

    @cached_property
    def time(self) -> int:
        """The end of the data: nothing is known of what happened since."""
        return int(self.X.time.max(initial=self.pulse.end))

    def weekly_rate(self, entry: np.ndarray, age: np.ndarray, n: int) -> np.ndarray:
        """Return n streams' decayed rates of visits in a week."""
        span = self.pulse.days_collected + 7
        days = (1 - np.exp2(-span / _HALF_LIFE)) * _HALF_LIFE / np.log(2)
        weight = np.exp2(-age / _HALF_LIFE) + _LEAST_WEIGHT
        return 7 * np.bincount(entry, weight, n) / (days + _LEAST_WEIGHT * span)

    def people(self, queries: Queries) -> Iterator[tuple[np.ndarray, "People"]]:
        """Yield the queries that have a history, a few at a time, with their rows."""
        rows = np.flatnonzero(queries.length)
        load = np.maximum(queries.length[rows], _VISITS_AT_ONCE / _USERS_AT_ONCE)
        cuts = np.flatnonzero(np.diff(load.cumsum() // _VISITS_AT_ONCE)) + 1
        for some in np.split(rows, cuts) if len(rows) else []:
            yield some, People(self, queries[some])

    @cached_property
    def _by_time(self) -> np.ndarray:
        return np.argsort(self.X.time, kind="stable")

    def last_seen(self, queries: Queries) -> tuple[Zones, np.ndarray]:
        """Return the zone and the time of each query's last check-in."""
        index = np.where(queries.length, queries.stop - 1, -1)
        poi = _take(self.X.poi, index, np.append(self.X.pois.known.busiest, 0)[0])
        return self._zones_and_times(index, poi)

    def last_visited(self, poi: np.ndarray) -> tuple[Zones, np.ndarray]:
        """Return each POI's zone, and the time of its last check-in."""
        index = np.full(len(self.X.pois), -1)
        index[self.X.poi[self._by_time]] = self._by_time
        return self._zones_and_times(index[poi], poi)

    def _zones_and_times(
        self, index: np.ndarray, poi: np.ndarray
    ) -> tuple[Zones, np.ndarray]:
        time = _take(self.X.time, index, self.time)
        clock = _take(self.X.clock, index, self.time + self.pulse.utc_offset)
        return Zones.of(self.X, poi, clock - time), np.where(index < 0, NO_TIME, time)

    def newcomers(self, poi: np.ndarray, rate: float) -> Streams:
        """Return streams of visits by people of whom nothing is known but a weekly rate."""
        pois, nothing = self.X.pois, np.empty((len(poi), 0))
        zones = Zones.of(self.X, poi, np.full(len(poi), self.pulse.utc_offset))
        shapes = of_crowd(self.pulse, self.crowd, pois, poi)[-1:]
        prior = rate * visitor_share(pois, poi)
        return Streams(self.time, pois, poi, zones, prior, shapes, nothing, nothing)

    def arrivals(self, poi: np.ndarray) -> Streams:
        """Return the streams of first visits to distinct POIs; ``X`` holds everyone."""
        X, number = self.X, np.full(len(self.X.pois), -1)
        number[poi] = np.arange(len(poi))
        index = self._by_time[(number[X.poi] >= 0)[self._by_time]]
        first = X.places.first[X.places.entry[index]] == index
        age = self.pulse.days_between(X.time[index], self.time)
        visits = number[X.poi[index]], age, X.clock[index]
        firsts = visits[0][first], visits[1][first], visits[2][first]
        (zones, _), each = self.last_visited(poi), np.arange(len(poi))
        now = zones.clock_at(self.time)
        shapes = smoothed(OWN[2:], *firsts, each) + smoothed(BROAD, *visits, each)
        return Streams(
            self.time,
            X.pois,
            poi,
            zones,
            self.weekly_rate(*firsts[:2], len(poi)) + _LEAST_ARRIVALS,
            shapes + of_crowd(self.pulse, self.crowd, X.pois, poi),
            np.hstack([pace(*firsts, now), pace(*visits, now)]),
            time_of_day(now),
        )


def _take(values: np.ndarray, index: np.ndarray, missing: int) -> np.ndarray:
    taken = np.full(len(index), missing)
    taken[index >= 0] = values[index[index >= 0]]
    return taken


class People:
    """Some users who have a history, and their streams of visits to POIs."""

    def __init__(self, origin: Origin, queries: Queries) -> None:
        X, last = origin.X, queries.stop - 1
        self.origin, self.offset = origin, X.clock[last] - X.time[last]
        self.zones = Zones.of(X, X.poi[last], self.offset)
        clock = self.zones.clock_at(origin.time)
        self.queries = replace(
            queries, time=np.full(len(last), origin.time), clock=clock
        )
        self.histories = Histories(X, self.queries)
        self.similarity = Similarity(self.histories, origin.crowd)
        self.age = origin.pulse.days_between(self.histories.visits["time"], origin.time)

    @cached_property
    def rate(self) -> np.ndarray:
        """The decayed rate of visits to each of ``histories.places``."""
        places = self.histories.places
        return self.origin.weekly_rate(places.entry, self.age, len(places))

    def own_places(self) -> np.ndarray:
        """Return the positions of the ``histories.places`` that may be shown."""
        places = self.histories.places
        return np.flatnonzero(
            is_eligible(self.origin.X, self.queries, places.run, places.code)
        )

    def new_places(self, *also: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Retrieve (query, POI) pairs that may be shown and would be first visits."""
        X, crowd = self.origin.X, self.origin.crowd
        proposals = [*propose(X.pois, self.histories, crowd, self.similarity), *also]
        query, poi = split_key(
            shortlist(X, self.queries, proposals, self.similarity).keys
        )
        new = self.histories.places.find(query, poi) < 0
        return query[new], poi[new]

    def returns(self, place: np.ndarray) -> Streams:
        """Return the streams of visits to some of ``histories.places``."""
        places, clock = self.histories.places, self.histories.visits["clock"]
        own = smoothed(OWN, places.entry, self.age, clock, place)
        pairs = places.run[place], places.code[place], place
        return self._streams(*pairs, self.rate[place], own)

    def discoveries(self, query: np.ndarray, poi: np.ndarray) -> Streams:
        """Return the streams of users' visits to POIs that are new to them."""
        place = np.full(len(poi), -1)
        return self._streams(query, poi, place, self.discovery_rate(query, poi), [])

    def discovery_rate(self, query: np.ndarray, poi: np.ndarray) -> np.ndarray:
        """Share each user's rate of first visits among POIs, by their visitors."""
        places, pois = self.histories.places, self.origin.X.pois
        age = self.age[places.first]
        rate = self.origin.weekly_rate(places.run, age, len(self.queries))
        return rate[query] * visitor_share(pois, poi)

    def _streams(
        self,
        query: np.ndarray,
        poi: np.ndarray,
        place: np.ndarray,
        prior: np.ndarray,
        own: list[Shape],
    ) -> Streams:
        origin, X, visits = self.origin, self.origin.X, self.histories.visits
        batch = OriginBatch(
            *(X, self.queries, query, poi, place),
            *(self.histories, origin.crowd, self.similarity, None),
            age=self.age,
        )
        features, context = origin.features.transform(batch)
        shapes = own + smoothed(
            BROAD, visits["query"], self.age, visits["clock"], query
        )
        shapes += of_crowd(origin.pulse, origin.crowd, X.pois, poi)
        zones = Zones.of(X, poi, self.offset[query])
        return Streams(
            origin.time, X.pois, poi, zones, prior, shapes, features, context[query]
        )


def visitor_share(pois: POITable, poi: np.ndarray) -> np.ndarray:
    """Return POIs' smoothed shares of all first visits."""
    known = pois.known
    if "first visits" not in known.memo:
        known.memo["first visits"] = known.visitors.sum() + len(known)
    return (pois.visitors[poi] + 1) / known.memo["first visits"]
