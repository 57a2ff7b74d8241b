"""Users as seen from an origin, and their intensities of visits."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from poiest._data.queries import Queries
from poiest._engine.eligibility import is_eligible
from poiest._engine.snapshot import Retriever
from poiest.forecasting._clocks import Clocks
from poiest.forecasting._intensities import Intensities
from poiest.forecasting._origin import Origin
from poiest.forecasting._shapes import (
    BROAD,
    OF_RETURNS,
    Shapes,
    numbered,
    of_crowd,
    smoothed,
)
from poiest.forecasting._unvisited import Surroundings
from poiest.forecasting._visit_rates import OriginBatch
from poiest.forecasting._withheld import estimate_withheld

_USERS_AT_ONCE, _VISITS_AT_ONCE, _WINDOWS_AT_ONCE = 128, 20_000, 100


class People(Retriever):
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
) -> Iterator[tuple[np.ndarray, People]]:
    """Yield `Origin.dated` queries that have a history, a few at a time, with their rows."""
    rows = np.flatnonzero(queries.length)
    load = np.maximum(queries.length[rows], _VISITS_AT_ONCE / _USERS_AT_ONCE)
    part = load.cumsum() * max(n_windows / _WINDOWS_AT_ONCE, 1) // _VISITS_AT_ONCE
    cuts = np.flatnonzero(part[1:] != part[:-1]) + 1
    for first, stop in pairwise([0, *cuts.tolist(), len(rows)] if len(rows) else []):
        yield rows[first:stop], People(origin, queries[rows[first:stop]])
