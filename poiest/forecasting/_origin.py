"""The origin of a forecast, and people's intensities of visits as seen from it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from poiest._data.pois import POITable
from poiest._data.sequences import Queries, Sequences
from poiest._engine.eligibility import is_eligible
from poiest._engine.snapshot import NOW, Retriever, Snapshot
from poiest._engine.volume import Volume
from poiest._primitives.frozen import per_object
from poiest._primitives.time import NO_TIME
from poiest._primitives.zones import Zones
from poiest.forecasting._intensities import BROAD, OF_RETURNS, Intensities, smoothed
from poiest.forecasting._visit_rates import OriginBatch, everyone_in, slots_of
from poiest.forecasting._window import Clocks

# A visit's weight in the rates that the networks correct; the half-life is in days.
_HALF_LIFE, _LEAST_WEIGHT = 30, 0.02
_CATEGORY_PRIOR = 3  # venues of average size, that join each category's mean
_LEAST_SHARE_UNSEEN = 0.1

_USERS_AT_ONCE, _VISITS_AT_ONCE, _WINDOWS_AT_ONCE = 128, 20_000, 100


def origins(known: Snapshot, clocks: Clocks) -> np.ndarray:
    """Return everyone's origin by each item's clock.

    On local times, the data ends latest in the easternmost zone of the busy venues.
    """
    X, time = known.X, everyone_in(known).origin
    origin = np.full(len(clocks.code), time)
    # A snapshot of the past is cut at one time of the timeline, whatever the zone.
    if X.aware or known.time != NOW:
        return origin
    if len((zones := _busy_zones(X.pois.known)).names) < 2:
        return origin
    instant = zones.to_instant(np.full(len(zones), time)).min(keepdims=True)
    return np.minimum(clocks.on_timeline(instant, True)[clocks.code, 0], origin)


@per_object
def _busy_zones(pois: POITable) -> Zones:
    return pois.zones(pois.busiest[pois.count[pois.busiest] > 0])


def clocks_at(known: Snapshot, poi: np.ndarray, checkin: np.ndarray) -> Clocks:
    """Return POIs' clocks.

    Where no zone is known, a POI has the UTC offset of its ``checkin``. If that is -1,
    it has the offset of everyone's last check-in.
    """
    X, offset = known.X, np.full(len(poi), everyone_in(known).utc_offset_)
    index = checkin[checkin >= 0]
    offset[checkin >= 0] = X.clock[index] - X.time[index]
    return Clocks.of(X, poi, offset)


def users_clocks(known: Snapshot, queries: Queries) -> Clocks:
    """Return the clock at each query's last check-in, or else at the busiest POI."""
    X, seen = known.X, queries.length > 0
    poi = np.full(len(seen), X.pois.known.busiest[:1].sum())
    poi[seen] = X.poi[queries.stop[seen] - 1]
    return clocks_at(known, poi, np.where(seen, queries.stop - 1, -1))


def last_seen(X: Sequences, queries: Queries) -> np.ndarray:
    """Return the time of each query's last check-in, or `NO_TIME`."""
    time, seen = np.full(len(queries), NO_TIME), queries.length > 0
    time[seen] = X.time[queries.stop[seen] - 1]
    return time


def dated(known: Snapshot, queries: Queries) -> Queries:
    """Give each query its origin: everyone's, or the end of its own history."""
    time = origins(known, users_clocks(known, queries))
    return replace(queries, time=np.maximum(time, last_seen(known.X, queries)))


def decayed_days(span: float, half_life: float) -> float:
    """Return the summed weights of the last so many days, which halve with age."""
    return (1 - 2 ** (-span / half_life)) * half_life / math.log(2)


def weekly_rate(
    volume: Volume, entry: np.ndarray, age: np.ndarray, n: int
) -> np.ndarray:
    """Return n processes' decayed rates of visits in a week."""
    span = volume.days_collected + 7
    days = decayed_days(span, _HALF_LIFE)
    weight = np.exp2(-age / _HALF_LIFE) + _LEAST_WEIGHT
    week = 7 * volume.present_pace
    return week * np.bincount(entry, weight, n) / (days + _LEAST_WEIGHT * span)


def is_established(pois: POITable) -> np.ndarray:
    """Mark the public POIs that have visitors."""
    return pois.public & (pois.visitors > 0)


def with_unvisited(
    pois: POITable, counts: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Give each public venue that no one has visited the mean value of its category.

    Most entries of a large catalogue are unvisited because no one goes there. Together
    they get at most Good and Turing's share for the unseen, going by the ``counts`` of
    what is forecast, or a tenth if that is more.
    """
    seen, kind = is_established(pois), pois.category + 1
    unseen, counts = pois.public & ~seen, counts[seen]
    if not seen.any() or not unseen.any():
        return values
    totals = np.bincount(kind, values * seen) + _CATEGORY_PRIOR * values[seen].mean()
    means = totals / (np.bincount(kind, seen) + _CATEGORY_PRIOR)
    share = max(np.sum(counts == 1) / counts.sum(), _LEAST_SHARE_UNSEEN)
    scale = min(share * seen.sum() / unseen.sum(), 1)
    return np.where(unseen, means[kind] * scale, values)


@per_object
def _first_visits(pois: POITable) -> tuple[np.ndarray, int]:
    """Return each POI's smoothed first visits, and their sum."""
    visitors = pois.visitors + 1.0
    return with_unvisited(pois, pois.visitors, visitors), int(visitors.sum())


def visitor_share(known: Snapshot, poi: np.ndarray) -> np.ndarray:
    """Return POIs' shares of all first visits. An unknown POI is never a new place."""
    visitors, total = _first_visits(known.X.pois.known)
    total += everyone_in(known).withheld_ or 0
    return visitors.take(poi, mode="clip") / total


def with_prior(known: Snapshot, poi: np.ndarray, prior: np.ndarray) -> Intensities:
    """Return intensities of which nothing is known but their POIs and weekly rates."""
    nothing = np.empty((len(poi), 0))
    clocks = clocks_at(known, poi, np.full(len(poi), -1))
    origin = np.full(len(poi), everyone_in(known).origin)
    return Intensities.of(known, origin, poi, clocks, prior, [], nothing, nothing)


class UserIntensities(Retriever):
    """Some users who have a history, and their intensities of visits to POIs."""

    def __init__(
        self, known: Snapshot, queries: Queries, among: np.ndarray | None = None
    ) -> None:
        self.known, self.time = known, np.asarray(queries.time)
        self.volume = everyone_in(known).volume_
        self.clocks = users_clocks(known, queries)
        queries = replace(queries, clock=self.clocks.reading(self.time))
        super().__init__(known, queries, among=among)
        visits = self.histories.visits
        self.age = self.volume.days_between(visits["time"], self.time[visits["query"]])

    @cached_property
    def rate(self) -> np.ndarray:
        """The decayed rate of visits to each of ``histories.places``."""
        places = self.histories.places
        return weekly_rate(self.volume, places.entry, self.age, len(places))

    def own_places(self) -> np.ndarray:
        """Return the positions of the ``histories.places`` that may be shown."""
        places = self.histories.places
        eligible = is_eligible(self.X, self.queries, places.run, places.code)
        return np.flatnonzero(eligible)

    def discovery_rate(self, query: np.ndarray, poi: np.ndarray) -> np.ndarray:
        """Share each user's rate of first visits among POIs, by their visitors."""
        places, n = self.histories.places, len(self.queries)
        rate = weekly_rate(self.volume, places.run, self.age[places.first], n)
        return rate[query] * visitor_share(self.known, poi)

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
        batch = OriginBatch(**vars(self.batch(query, poi)), age=self.age)
        features, context, _ = self.features.transform(batch)
        everyone_in(self.known).estimate_withheld(features, self.features.names, batch)
        place, visits = batch.place, self.histories.visits
        prior = np.where(place < 0, self.discovery_rate(query, poi), self.rate[place])
        when = self.known, self.age, slots_of(*batch.when[1:])
        shapes = [smoothed(BROAD, *when, visits["query"], query)]
        if own_shapes:
            shapes.insert(0, smoothed(OF_RETURNS, *when, visits["place"], place))
        clocks = Clocks.of(self.X, poi, self.clocks.offset[self.clocks.code[query]])
        described = prior, shapes, features, context[query]
        return Intensities.of(self.known, self.time[query], poi, clocks, *described)


def in_batches(
    known: Snapshot, queries: Queries, n_windows: int = 1, n_more: int = 0
) -> Iterator[tuple[np.ndarray, UserIntensities]]:
    """Yield `dated` queries that have a history, a few at a time, with their rows.

    Batches are smaller for many windows, and for ``n_more`` POIs beyond the shortlists.
    """
    rows = np.flatnonzero(queries.length)
    load = np.maximum(queries.length[rows], _VISITS_AT_ONCE / _USERS_AT_ONCE)
    load += n_more / 4
    part = load.cumsum() * max(n_windows / _WINDOWS_AT_ONCE, 1) // _VISITS_AT_ONCE
    cuts = np.flatnonzero(part[1:] != part[:-1]) + 1
    for first, stop in pairwise([0, *cuts.tolist(), len(rows)] if len(rows) else []):
        yield rows[first:stop], UserIntensities(known, queries[rows[first:stop]])
