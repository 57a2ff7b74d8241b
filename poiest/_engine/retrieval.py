"""Each query's shortlist within its conditions, and the weight of what is left out.

The POIs that are left out share the chance that the visit is to none of the shortlist,
each by its `log_weight`. So every eligible POI has a probability, and they add up to 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from poiest._data.pois import POITable
from poiest._data.queries import Conditions, Queries
from poiest._data.sequences import Sequences
from poiest._engine.batch import Similarity
from poiest._engine.eligibility import (
    UNPLACED_DEVIATIONS,
    is_eligible,
    log_likelihood,
)
from poiest._engine.sources import N_POPULAR, gravity
from poiest._primitives.arrays import (
    pair_key,
    run_offsets,
    sorted_distinct,
    split_key,
)
from poiest._primitives.distances import paired_km
from poiest._primitives.distinct import DistinctInRuns
from poiest._primitives.frozen import per_object
from poiest._primitives.selection import best_labels, log_sum_and_max
from poiest._primitives.time import NO_TIME

_BY_WEIGHT, _BY_SIMILARITY, _BY_GRAVITY = 400, 50, 50  # taken from a condition's pool
_SHORTEST = 20  # a shorter list is filled up from every eligible POI
_DEVIATIONS, _NEAREST = 5, 50  # a pool around a point reaches at least this far
_SMALL_POOL = 10_000
_PAIRS_AT_ONCE = 2**15  # so that a pool's arrays stay in the processor's cache


@dataclass
class Shortlists:
    """Sorted (query, POI) keys, and two facts about each query's other eligible POIs."""

    keys: np.ndarray
    log_rest: np.ndarray  # their summed weight
    log_upper_bound: np.ndarray  # a bound on each one's weight

    @property
    def query(self) -> np.ndarray:
        """The query of each pair."""
        return self.keys >> 32

    @property
    def poi(self) -> np.ndarray:
        """The POI of each pair."""
        return self.keys & (2**32 - 1)


class _Weights(NamedTuple):
    """One more than each POI's visitors, of whom a private place shows none."""

    each: np.ndarray  # (n_known + 1,) the last is that of any unknown POI
    public: float  # the sum over the public POIs
    largest: float
    largest_unlisted: float  # of the POIs that are not on everyone's list


@per_object
def _weights(known: POITable) -> _Weights:
    each = np.append(known.visitors * known.public + 1.0, 1.0)
    best = each[known.most_visitors]
    public = each[:-1].sum(where=known.public)
    return _Weights(each, public, best.max(initial=1), best[N_POPULAR:].max(initial=1))


def _weight(pois: POITable, poi: np.ndarray) -> np.ndarray:
    return _weights(pois.known).each.take(poi, mode="clip")


def log_weight(
    X: Sequences, queries: Queries, query: np.ndarray, poi: np.ndarray
) -> np.ndarray:
    """Weigh (query, POI) pairs by visitors alone, and by the evidence of ``near``."""
    return np.log(_weight(X.pois, poi)) + log_likelihood(X, queries, query, poi)


def shortlist(
    X: Sequences, queries: Queries, proposals: list[np.ndarray], similarity: Similarity
) -> Shortlists:
    """Keep the eligible proposals, and retrieve more within each query's conditions."""
    keys = sorted_distinct(np.concatenate(proposals))
    query, poi = split_key(keys)
    eligible = is_eligible(X, queries, query, poi)
    query, poi, n = query[eligible], poi[eligible], len(queries)
    rest = _eligible_weight(X, queries) - np.bincount(query, _weight(X.pois, poi), n)
    bound = _weights(X.pois.known).largest_unlisted * (rest > 0)
    with np.errstate(divide="ignore"):
        lists = Shortlists(keys[eligible], np.log(rest), np.log(bound))
    pooled = (np.bincount(query, minlength=n) < _SHORTEST) & (rest > 0)
    if queries.conditions is not None:
        pooled |= _has_pool(X.pois, queries.conditions)
    if pooled.any():
        _retrieve_within(X, queries, np.flatnonzero(pooled), similarity, lists)
    return lists


def _eligible_weight(X: Sequences, queries: Queries) -> np.ndarray:
    """Sum the weight of what may be shown, for queries that allow about all public POIs."""
    pois, (visitor, own) = X.pois, X.visited(queries)
    allowed = ~pois.closed[own]
    if queries.conditions is not None:
        allowed &= ~queries.conditions.exclude_visited[visitor]
    change = _weight(pois, own) * (1.0 * allowed - pois.public[own])
    return _weights(pois.known).public + np.bincount(visitor, change, len(queries))


def _has_pool(pois: POITable, conditions: Conditions) -> np.ndarray:
    """Mark the queries whose conditions rule out much of the catalogue."""
    near = np.isfinite(conditions.radius_km) | np.isfinite(conditions.spread_km)
    timed = (conditions.open_at != NO_TIME) & (len(pois) <= _SMALL_POOL)
    return near | conditions.has_subset | timed


def _retrieve_within(
    X: Sequences,
    queries: Queries,
    rows: np.ndarray,
    similarity: Similarity,
    lists: Shortlists,
) -> None:
    """Add the best of some queries' pools to their lists, and weigh the rest."""
    conditions = queries.conditions or Conditions.of(len(queries))
    reach = _reach_km(X.pois, conditions, rows)
    listed = DistinctInRuns(run_offsets(lists.query, len(queries)), lists.poi)
    added = [lists.keys]
    while len(rows):
        sizes = np.zeros(len(queries), dtype=np.int64)
        for some, query, poi in _pools(X, conditions, rows, reach):
            eligible = is_eligible(X, queries, query, poi)
            query, poi = query[eligible], poi[eligible]
            sizes += np.diff(run_offsets(query, len(queries)))
            out = listed.find(query, poi) < 0
            query, poi = query[out], poi[out]
            taken, rest, largest = _best_of_pool(X, queries, similarity, query, poi)
            added.append(pair_key(query[taken], poi[taken]))
            beyond = _log_weight_beyond(X.pois, conditions[some], reach[some])
            lists.log_rest[some] = rest[some]
            lists.log_upper_bound[some] = np.maximum(largest[some], beyond)
        rows = rows[
            (sizes[rows] < _SHORTEST) & (reach[rows] < conditions.radius_km[rows])
        ]
        reach = conditions.radius_km
    lists.keys = sorted_distinct(np.concatenate(added))


def _reach_km(pois: POITable, conditions: Conditions, rows: np.ndarray) -> np.ndarray:
    """Return how far each query's pool reaches from its centre."""
    reach = conditions.radius_km.copy()
    subsets = conditions.subset[rows]
    few = np.array(
        [codes is not None and len(codes) <= _SMALL_POOL // 4 for codes in subsets]
    )
    rows = rows[np.isfinite(conditions.spread_km[rows]) & ~few]
    if len(rows):
        km, _ = pois.known.spatial.nearest(
            conditions.centre[rows], _NEAREST, ordered=False
        )
        wanted = np.maximum(
            _DEVIATIONS * conditions.spread_km[rows], km.max(axis=1, initial=0)
        )
        reach[rows] = np.minimum(reach[rows], wanted)
    return reach


def _pools(
    X: Sequences, conditions: Conditions, rows: np.ndarray, reach: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield queries, and (query, POI) pairs that include all that qualify within reach."""
    pois, pools, done = X.pois, [], 0
    unknown = np.arange(pois.n_known, len(pois))
    for end, i in enumerate(rows.tolist(), start=1):
        pool = conditions.subset[i]
        if np.isfinite(reach[i]) and (pool is None or len(pool) > _SMALL_POOL // 4):
            near = pois.known.spatial.within(conditions.centre[i], reach[i])
            pool = np.concatenate([near, unknown])
        pools.append(np.arange(len(pois)) if pool is None else pool)
        if end == len(rows) or sum(map(len, pools)) > _PAIRS_AT_ONCE:
            some = rows[done:end]
            yield some, some.repeat(list(map(len, pools))), np.concatenate(pools)
            pools, done = [], end


def _best_of_pool(
    X: Sequences,
    queries: Queries,
    similarity: Similarity,
    query: np.ndarray,
    poi: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mark the pairs that weigh most, are most like the user's places, or lie close.

    Also return the log of the sum, and of the largest, of each query's other weights.
    """
    xyz, offsets = X.pois.xyz, run_offsets(query, len(queries))
    evidence = log_likelihood(X, queries, query, poi)
    km = paired_km(xyz, poi, xyz.take(X.poi[queries.stop - 1], axis=0), query)
    weight = np.log(_weight(X.pois, poi)) + evidence
    alike = similarity.get(query, poi)
    alike = np.where(alike > 0, np.log(alike + 1e-300) + evidence, -np.inf)
    close = np.log(gravity(X.pois, poi, km)) + evidence
    label, taken = pair_key(poi, np.arange(len(poi))), np.zeros(len(poi), dtype=bool)
    for score, n in [
        (weight, _BY_WEIGHT),
        (alike, _BY_SIMILARITY),
        (close, _BY_GRAVITY),
    ]:
        taken[split_key(best_labels(offsets, score, label, n))[1]] = True
    weight[taken] = -np.inf
    return taken, *log_sum_and_max(offsets, weight)


def _log_weight_beyond(
    pois: POITable, conditions: Conditions, reach: np.ndarray
) -> np.ndarray:
    """Bound the weight of a POI that the evidence, not a limit, keeps out of the pool."""
    known, bound = pois.known, np.full(len(reach), -np.inf)
    cut = reach < conditions.radius_km
    deviations = reach[cut] / conditions.spread_km[cut]
    if len(known.located) < len(known):
        deviations = np.minimum(deviations, UNPLACED_DEVIATIONS)
    bound[cut] = np.log(_weights(known).largest) - 0.5 * deviations**2
    return bound
