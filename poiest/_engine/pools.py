"""Retrieval within a request's conditions.

A pool is the POIs that meet the conditions, as far from their centre as matters. Queries
with the same conditions share one, so it is searched and weighed once.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from poiest._data.pois import POITable
from poiest._data.queries import Conditions, Queries
from poiest._data.sequences import Sequences
from poiest._engine.batch import Similarity
from poiest._engine.eligibility import is_eligible, log_likelihood
from poiest._engine.sources import GRAVITY_KM, poi_weights, weight_of
from poiest._primitives.arrays import (
    expand_ranges,
    is_among,
    offsets_of,
    pair_key,
    run_offsets,
    split_key,
)
from poiest._primitives.distances import paired_km
from poiest._primitives.distinct import DistinctInRuns
from poiest._primitives.geo import EARTH_RADIUS_KM
from poiest._primitives.selection import best_labels, log_sum_and_max
from poiest._primitives.time import NO_TIME

SHORTEST_LIST = 20  # a shorter one is filled up from farther away
_BY_WEIGHT, _BY_SIMILARITY, _BY_GRAVITY = 400, 50, 50  # POIs taken from a pool
_DEVIATIONS, _NEAREST = 5, 50  # a pool around a point reaches at least this far
_WIDENING = 8
_SMALL_POOL = 10_000
_PAIRS_AT_ONCE = 2**16  # so that their arrays stay in the processor's cache


class Taken(NamedTuple):
    """What some queries take from their pools, and the log weight of what they leave."""

    rows: np.ndarray
    keys: np.ndarray  # (query, POI)
    log_rest: np.ndarray
    log_upper_bound: np.ndarray
    n_eligible: np.ndarray


def has_pool(pois: POITable, conditions: Conditions) -> np.ndarray:
    """Mark the queries whose conditions rule out much of the catalogue."""
    near = np.isfinite(conditions.radius_km) | np.isfinite(conditions.spread_km)
    timed = (conditions.open_at != NO_TIME) & (len(pois) <= _SMALL_POOL)
    return near | conditions.has_subset | timed


@dataclass
class _Pools:
    """The pools of some queries. An ineligible POI's evidence is -inf."""

    rows: np.ndarray
    of_row: np.ndarray  # each one's pool
    entries: DistinctInRuns
    evidence: np.ndarray


class PoolSearch:
    """Takes the best POIs that are not ``listed`` from the pools of some ``rows``."""

    def __init__(
        self,
        X: Sequences,
        queries: Queries,
        rows: np.ndarray,
        listed: np.ndarray,
        similarity: Similarity | None,
    ) -> None:
        self.X, self.queries, self.similarity = X, queries, similarity
        self.conditions = queries.conditions or Conditions.of(len(queries))
        # A pool holds what a stranger may see. The user's own places can differ.
        line, own = X.visited(queries[rows])
        self.rows, visitor = rows, rows[line]
        keys, eligible = pair_key(visitor, own), is_eligible(X, queries, visitor, own)
        self.listed, self.ruled_out = listed, keys[~eligible]
        personal = keys[eligible & ~X.pois.public[own]]
        self.has_own_pool = np.zeros(len(queries), dtype=bool)
        self.has_own_pool[split_key(personal[~is_among(personal, listed)])[0]] = True
        stop = np.where(self.has_own_pool, queries.stop, queries.start)
        self.strangers = replace(queries, stop=stop)

    def __iter__(self) -> Iterator[Taken]:
        """Yield the queries' POIs. A pool with too few is widened, and comes again."""
        rows, radius = self.rows, self.conditions.radius_km
        reach = _reach_km(self.X.pois, self.conditions, rows)
        while len(rows):
            short = []
            for pools in self._pools(rows, reach):
                yield (taken := self._take(pools, reach[pools.rows]))
                short.append(taken.rows[taken.n_eligible < SHORTEST_LIST])
            rows = np.concatenate(short)
            rows, reach = rows[reach[rows] < radius[rows]], reach * _WIDENING
            reach = np.minimum(np.where(reach < EARTH_RADIUS_KM, reach, np.inf), radius)

    def _pools(self, rows: np.ndarray, reach: np.ndarray) -> Iterator[_Pools]:
        """Yield the pools of a few queries at a time."""
        number: dict[Any, int] = {}
        members: list[np.ndarray] = []
        asked_by, of_row, n_pairs = [], [], 0
        for end, (row, key) in enumerate(zip(rows, self._keys(rows), strict=True), 1):
            if key not in number:
                number[key] = len(members)
                members.append(self._members(row, reach[row]))
                asked_by.append(row)
            of_row.append(number[key])
            n_pairs += len(members[number[key]])
            if end == len(rows) or n_pairs > _PAIRS_AT_ONCE:
                sizes = np.array([len(codes) for codes in members])
                query, poi = np.repeat(asked_by, sizes), np.concatenate(members)
                evidence = log_likelihood(self.X, self.queries, query, poi)
                evidence[~is_eligible(self.X, self.strangers, query, poi)] = -np.inf
                entries = DistinctInRuns(offsets_of(sizes), poi)
                some = rows[end - len(of_row) : end]
                yield _Pools(some, np.array(of_row), entries, evidence)
                number, members, asked_by, of_row, n_pairs = {}, [], [], [], 0

    def _keys(self, rows: np.ndarray) -> Iterator[tuple[Any, ...]]:
        """Return a value for each query, which is equal for those that share a pool."""
        columns = [
            map(id, array[rows])
            if array.dtype == object
            else map(bytes, array[rows, None])
            for array in vars(self.conditions).values()
        ]
        return zip(np.where(self.has_own_pool[rows], rows, -1), *columns, strict=True)

    def _members(self, row: int, reach: float) -> np.ndarray:
        """Return POIs that include all within reach that meet a query's conditions."""
        pois, subset = self.X.pois, self.conditions.subset[row]
        if reach < np.inf and not _is_small(subset):
            near = pois.known.spatial.within(self.conditions.centre[row], reach)
            own = self.X.visited(self.strangers[[row]])[1]
            others = [own[pois.private[own] & ~np.isnan(pois.lat[own])]]
            if self.conditions.radius_km[row] == np.inf:  # these might be anywhere
                others += [pois.known.unlocated, own[own >= pois.n_known]]
            return np.append(near, np.unique(np.concatenate(others)))
        return np.arange(len(pois)) if subset is None else subset

    def _take(self, pools: _Pools, reach: np.ndarray) -> Taken:
        """Take the POIs that weigh most, are most like the user's places, or lie close."""
        X, rows, entries = self.X, pools.rows, pools.entries
        start, stop = entries.offsets[pools.of_row], entries.offsets[pools.of_row + 1]
        (line, entry), offsets = expand_ranges(start, stop), offsets_of(stop - start)

        def locate(query: np.ndarray, poi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Return which sorted (query, POI) pairs are in these pools, and where."""
            at, index = expand_ranges(*query.searchsorted([rows, rows + 1]))
            found = entries.find(pools.of_row[at], poi[index])
            there = np.flatnonzero(found >= 0)
            return index[there], (found + (offsets[:-1] - start)[at])[there]

        evidence, poi = pools.evidence[entry], entries.code[entry]
        evidence[locate(*split_key(self.ruled_out))[1]] = -np.inf
        n_eligible = np.diff(np.flatnonzero(evidence > -np.inf).searchsorted(offsets))
        evidence[locate(*split_key(self.listed))[1]] = -np.inf

        label = pair_key(poi, np.arange(len(poi)))
        weight = np.log(weight_of(X.pois, entries.code))[entry] + evidence
        best = [best_labels(offsets, weight, label, _BY_WEIGHT)]
        if self.similarity is not None:
            here = X.pois.xyz.take(X.poi[self.queries.stop[rows] - 1], axis=0)
            km = paired_km(X.pois.xyz, poi, here, line) + GRAVITY_KM
            close = np.log((X.pois.visitors[entries.code] + 1.0)[entry] / km) + evidence
            best.append(best_labels(offsets, close, label, _BY_GRAVITY))
            similar, at = locate(self.similarity.pairs.run, self.similarity.pairs.code)
            alike = np.log(self.similarity.values[similar]) + evidence[at]
            runs = run_offsets(line[at], len(rows))
            best.append(best_labels(runs, alike, label[at], _BY_SIMILARITY))
        poi, taken = split_key(np.concatenate(best))

        weight[taken] = -np.inf
        rest, largest = log_sum_and_max(offsets, weight)
        bound = np.maximum(largest, self._log_weight_beyond(rows, reach))
        return Taken(rows, pair_key(rows[line[taken]], poi), rest, bound, n_eligible)

    def _log_weight_beyond(self, rows: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """Bound the weight of a POI that the evidence, not a limit, keeps out of a pool."""
        known, bound = self.X.pois.known, np.full(len(rows), -np.inf)
        cut = reach < self.conditions.radius_km[rows]
        deviations = reach[cut] / self.conditions.spread_km[rows[cut]]
        bound[cut] = poi_weights(known).log_bound(0) - 0.5 * deviations**2
        return bound


def _is_small(subset: np.ndarray | None) -> bool:
    """Tell whether reading all of a subset is quicker than a search around a point."""
    return subset is not None and len(subset) <= _SMALL_POOL // 4


def _reach_km(pois: POITable, conditions: Conditions, rows: np.ndarray) -> np.ndarray:
    """Return how far each query's pool reaches from its centre."""
    reach = conditions.radius_km.copy()
    is_small = np.array([_is_small(subset) for subset in conditions.subset[rows]])
    wanted = _DEVIATIONS * conditions.spread_km
    rows = rows[(wanted[rows] < reach[rows]) & ~is_small]
    if len(rows):
        centres = conditions.centre[rows]
        km, _ = pois.known.spatial.nearest(centres, _NEAREST)
        wanted = np.maximum(wanted[rows], km.max(axis=1, initial=0))
        reach[rows] = np.minimum(reach[rows], wanted)
    return reach
