"""What is known at the origin of a forecast, and the intensities seen from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from poiest._data.pois import POITable
from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.activity import Activity
from poiest._engine.snapshot import Snapshot
from poiest._primitives.frozen import per_object
from poiest._primitives.time import NO_TIME
from poiest.forecasting._clocks import Clocks
from poiest.forecasting._intensities import Intensities
from poiest.forecasting._shapes import (
    BROAD,
    OF_FIRST_VISITS,
    Shapes,
    numbered,
    of_crowd,
    smoothed,
)
from poiest.forecasting._unvisited import Surroundings, is_established, is_unvisited
from poiest.forecasting._visit_rates import time_of_day, visit_rates

# A visit's weight in the rates that the networks correct; the half-life is in days.
_HALF_LIFE, _LEAST_WEIGHT = 30, 0.02
_LEAST_ARRIVALS = 0.03  # in a week
# No network corrects the rates that are lent to an unvisited venue, so they fade sooner.
_LENT_HALF_LIFE, _MOST_LENT = 10, 1.0  # days; visits in a week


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
