"""What is known at the origin of a forecast, and the intensities seen from it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from poiest._data.pois import POITable
from poiest._data.sequences import Queries, Sequences
from poiest._engine.activity import Activity
from poiest._engine.eligibility import is_eligible
from poiest._engine.snapshot import Retriever, Snapshot
from poiest._primitives.frozen import per_object
from poiest._primitives.time import NO_TIME
from poiest.forecasting._intensities import (
    BROAD,
    OF_FIRST_VISITS,
    OF_RETURNS,
    Intensities,
    Shapes,
    numbered,
    of_crowd,
    smoothed,
)
from poiest.forecasting._unvisited import Surroundings, is_established, is_unvisited
from poiest.forecasting._visit_rates import (
    OriginBatch,
    estimate_withheld,
    time_of_day,
    visit_rates,
)
from poiest.forecasting._window import Clocks

# A visit's weight in the rates that the networks correct; the half-life is in days.
_HALF_LIFE, _LEAST_WEIGHT = 30, 0.02
_LEAST_ARRIVALS = 0.03  # in a week
# No network corrects the rates that are lent to an unvisited venue, so they fade sooner.
_LENT_HALF_LIFE, _MOST_LENT = 10, 1.0  # days; visits in a week

_USERS_AT_ONCE, _VISITS_AT_ONCE, _WINDOWS_AT_ONCE = 128, 20_000, 100


@dataclass(frozen=True)
class Origin:
    """A snapshot from which forecasts look ahead, with everyone's activity until then."""

    known: Snapshot
    activity: Activity

    @classmethod
    def before(cls, now: Snapshot, time: int) -> Self:
        """Go back to when the check-ins from ``time`` on had not been made."""
        past = now.before(time)
        # The cut is at one time of the timeline, even where that is a local clock.
        return cls(past, replace(Activity.of(past.X), last_instant=NO_TIME))

    @property
    def X(self) -> Sequences:
        """The check-ins."""
        return self.known.X

    @property
    def time(self) -> int:
        """The end of the data: nothing is known of what happened since."""
        return self.activity.believed_end

    @property
    def doubt(self) -> int:
        """How much of the data's end rests on a few people, whose clocks may be fast."""
        return max(self.time - self.activity.surely_until, 0)

    def time_by(self, clocks: Clocks) -> np.ndarray:
        """Return the end of the data for each item; on local times, zones differ in it."""
        if (instant := self.activity.last_instant) == NO_TIME:
            return np.full(len(clocks.code), self.time)
        instants = np.array([instant - (self.activity.end - self.time)])
        return clocks.on_timeline(instants, True)[clocks.code, 0]

    def users_clocks(self, queries: Queries) -> Clocks:
        """Return the clock at each query's last check-in, or else at the busiest POI."""
        X, last = self.X, queries.stop - 1
        if (seen := queries.length > 0).all():
            return Clocks.of(X, X.poi[last], X.clock[last] - X.time[last])
        poi = np.full(len(last), X.pois.known.busiest[:1].sum())
        poi[seen] = X.poi[last[seen]]
        return self._clocks(poi, np.where(seen, last, -1))

    def pois_clocks(self, poi: np.ndarray) -> Clocks:
        """Return each POI's clock."""
        return self._clocks(poi, self._last_visit[poi])

    def _clocks(self, poi: np.ndarray, checkin: np.ndarray) -> Clocks:
        offset, index = (
            np.full(len(poi), self.activity.utc_offset),
            checkin[checkin >= 0],
        )
        offset[checkin >= 0] = self.X.clock[index] - self.X.time[index]
        return Clocks.of(self.X, poi, offset)

    @cached_property
    def _by_time(self) -> np.ndarray:
        return np.argsort(self.X.time, kind="stable")

    @cached_property
    def _last_visit(self) -> np.ndarray:
        index = np.full(len(self.X.pois), -1)
        index[self.X.poi[self._by_time]] = self._by_time
        return index

    def last_seen(self, queries: Queries) -> np.ndarray:
        """Return the time of each query's last check-in, or `NO_TIME`."""
        time, some = np.full(len(queries), NO_TIME), queries.length > 0
        time[some] = self.X.time[queries.stop[some] - 1]
        return time

    def dated(self, queries: Queries) -> Queries:
        """Give each query its origin: the end of the data, or of its own history."""
        time = self.time_by(self.users_clocks(queries))
        return replace(queries, time=np.maximum(time, self.last_seen(queries)))

    def weekly_rate(
        self,
        entry: np.ndarray,
        age: np.ndarray,
        n: int,
        half_life: float = _HALF_LIFE,
        least_weight: float = _LEAST_WEIGHT,
    ) -> np.ndarray:
        """Return n processes' decayed rates of visits in a week."""
        span = self.activity.days_collected + 7
        days = (1 - np.exp2(-span / half_life)) * half_life / np.log(2)
        weight = np.exp2(-age / half_life) + least_weight
        return 7 * np.bincount(entry, weight, n) / (days + least_weight * span)

    def visitor_share(self, poi: np.ndarray) -> np.ndarray:
        """Return POIs' smoothed shares of all first visits."""
        pois, summary = self.X.pois, self.activity.summary
        withheld = 0 if summary is None else summary.first_visits
        return (pois.visitors[poi] + 1) / (_first_visits(pois.known) + withheld)

    def lent_rate(
        self, entry: np.ndarray, age: np.ndarray, poi: np.ndarray
    ) -> np.ndarray:
        """Return the rates that users' places lend to the unvisited venues around."""
        rate = self.weekly_rate(entry, age, len(poi), _LENT_HALF_LIFE, 0)
        return np.minimum(rate, _MOST_LENT) * is_established(self.X.pois, poi)

    def with_prior(
        self, poi: np.ndarray, prior: np.ndarray, clocks: Clocks
    ) -> Intensities:
        """Return intensities of which nothing is known but their POIs and weekly rates."""
        pois, nothing = self.X.pois, np.empty((len(poi), 0))
        shapes = of_crowd(self.activity, self.known.crowd, pois, poi)
        origin = np.full(len(poi), self.time)
        return Intensities(origin, pois, poi, clocks, prior, shapes, nothing, nothing)

    def newcomers(self, poi: np.ndarray, rate: float) -> Intensities:
        """Return the intensities of people who make ``rate`` first visits in a week."""
        pois = self.X.pois
        share, unvisited = self.visitor_share(poi), is_unvisited(pois, poi)
        if unvisited.any():
            venues, venue = numbered(poi[unvisited])
            around = Surroundings.of(pois, venues)
            theirs = self.visitor_share(around.neighbour.ravel())
            share[unvisited] = around.mean(theirs.reshape(around.weight.shape), 1)[
                venue
            ]
        clocks = self._clocks(poi, np.full(len(poi), -1))
        return self.with_prior(poi, rate * share, clocks)

    def unvisited(self, poi: np.ndarray) -> Intensities:
        """Return the intensities of all visits to unvisited venues; ``X`` holds everyone."""
        around = Surroundings.of(self.X.pois, poi)
        rate = self._lent_by_everyone
        prior = around.mean(rate[around.neighbour], rate.sum())
        return self.with_prior(poi, prior, self.pois_clocks(poi))

    @cached_property
    def _lent_by_everyone(self) -> np.ndarray:
        X, origins = self.X, np.asarray(self.dated(self.X.queries_after()).time)
        age = self.activity.days_between(X.time, origins[X.owner])
        rate = self.lent_rate(X.places.entry, age, X.places.code)
        return np.bincount(X.places.code, rate, len(X.pois))

    def arrivals(self, poi: np.ndarray) -> Intensities:
        """Return the intensities of first visits to distinct POIs; ``X`` holds everyone."""
        X, number = self.X, np.full(len(self.X.pois), -1)
        each = number[poi] = np.arange(len(poi))
        index = self._by_time[(number[X.poi] >= 0)[self._by_time]]
        first = X.places.first[X.places.entry[index]] == index
        clocks, entry = self.pois_clocks(poi), number[X.poi[index]]
        origin = self.time_by(clocks)
        age = self.activity.days_between(X.time[index], origin[entry]).clip(min=0)
        visits = entry, age, X.clock[index]
        firsts = visits[0][first], visits[1][first], visits[2][first]
        now = clocks.reading(origin)
        return Intensities(
            origin,
            X.pois,
            poi,
            clocks,
            self.weekly_rate(*firsts[:2], len(poi)) + _LEAST_ARRIVALS,
            Shapes.join(
                smoothed(OF_FIRST_VISITS, *firsts, each),
                smoothed(BROAD, *visits, each),
                of_crowd(self.activity, self.known.crowd, X.pois, poi),
            ),
            np.hstack([visit_rates(*firsts, now), visit_rates(*visits, now)]),
            time_of_day(now),
        )


@per_object
def _first_visits(pois: POITable) -> int:
    return int(pois.visitors.sum()) + len(pois)


class UserIntensities(Retriever):
    """Some users who have a history, and their intensities of visits to POIs."""

    def __init__(self, origin: Origin, queries: Queries) -> None:
        self.origin, self.time = origin, np.asarray(queries.time)
        self.clocks = origin.users_clocks(queries)
        queries = replace(queries, clock=self.clocks.reading(self.time))
        super().__init__(origin.known, queries)
        visits = self.histories.visits
        self.age = origin.activity.days_between(
            visits["time"], self.time[visits["query"]]
        )

    @cached_property
    def rate(self) -> np.ndarray:
        """The decayed rate of visits to each of ``histories.places``."""
        places = self.histories.places
        return self.origin.weekly_rate(places.entry, self.age, len(places))

    def own_places(self) -> np.ndarray:
        """Return the positions of the ``histories.places`` that may be shown."""
        places = self.histories.places
        return np.flatnonzero(
            is_eligible(self.X, self.queries, places.run, places.code)
        )

    def discovery_rate(self, query: np.ndarray, poi: np.ndarray) -> np.ndarray:
        """Share each user's rate of first visits among POIs, by their visitors."""
        places = self.histories.places
        age = self.age[places.first]
        rate = self.origin.weekly_rate(places.run, age, len(self.queries))
        return rate[query] * self.origin.visitor_share(poi)

    def returns(self, place: np.ndarray) -> Intensities:
        """Return the intensities of visits to some of ``histories.places``."""
        places = self.histories.places
        return self.intensities(places.run[place], places.code[place], own_shapes=True)

    def intensities(
        self, query: np.ndarray, poi: np.ndarray, *, own_shapes: bool
    ) -> Intensities:
        """Return the intensities of (query, POI) pairs.

        With ``own_shapes``, those of each pair's own visits come before the others.
        """
        origin, histories = self.origin, self.histories
        batch = OriginBatch(
            **vars(self.batch(query, poi)), age=self.age, activity=origin.activity
        )
        features, context, _ = self.features.transform(batch)
        if (summary := origin.activity.summary) is not None:
            estimate_withheld(features, self.features.names, batch, summary)
        place, visits = batch.place, histories.visits
        prior = np.where(place < 0, self.discovery_rate(query, poi), self.rate[place])
        ages = self.age, visits["clock"]
        own = (
            [smoothed(OF_RETURNS, histories.places.entry, *ages, place)]
            if own_shapes
            else []
        )
        shapes = Shapes.join(
            *own,
            smoothed(BROAD, visits["query"], *ages, query),
            of_crowd(origin.activity, self.crowd, self.X.pois, poi),
        )
        clocks = self._clocks_at(query, poi)
        return Intensities(
            self.time[query],
            self.X.pois,
            poi,
            clocks,
            prior,
            shapes,
            features,
            context[query],
        )

    def unvisited(self, query: np.ndarray, poi: np.ndarray) -> Intensities:
        """Return the intensities of users' visits to venues that no one has visited."""
        places, (venues, venue) = self.histories.places, numbered(poi)
        rate = self.origin.lent_rate(places.entry, self.age, places.code)
        around = Surroundings.of(self.X.pois, venues)[venue]
        size = around.neighbour.shape
        place = places.find(query.repeat(size[1]), around.neighbour.ravel())
        total = np.bincount(places.run, rate)[query]
        prior = around.mean(np.append(rate, 0)[place].reshape(size), total)
        return self.origin.with_prior(poi, prior, self._clocks_at(query, poi))

    def _clocks_at(self, query: np.ndarray, poi: np.ndarray) -> Clocks:
        return Clocks.of(self.X, poi, self.clocks.offset[self.clocks.code[query]])


def in_batches(
    origin: Origin, queries: Queries, n_windows: int = 1
) -> Iterator[tuple[np.ndarray, UserIntensities]]:
    """Yield `Origin.dated` queries that have a history, a few at a time, with their rows."""
    rows = np.flatnonzero(queries.length)
    load = np.maximum(queries.length[rows], _VISITS_AT_ONCE / _USERS_AT_ONCE)
    part = load.cumsum() * max(n_windows / _WINDOWS_AT_ONCE, 1) // _VISITS_AT_ONCE
    cuts = np.flatnonzero(part[1:] != part[:-1]) + 1
    for first, stop in pairwise([0, *cuts.tolist(), len(rows)] if len(rows) else []):
        yield rows[first:stop], UserIntensities(origin, queries[rows[first:stop]])
