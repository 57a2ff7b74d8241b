"""Each query's shortlist within its conditions, and the weight of what is left out.

The POIs that are left out share the chance that the visit is to none of the shortlist,
each by its `log_weight`. So every eligible POI has a probability, and they add up to 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass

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
    is_among,
    pair_key,
    run_offsets,
    sorted_distinct,
    split_key,
)
from poiest._primitives.frozen import per_object
from poiest._primitives.geo import distance_km
from poiest._primitives.selection import best_in_runs
from poiest._primitives.time import NO_TIME

_BY_WEIGHT, _BY_SIMILARITY, _BY_GRAVITY = 400, 50, 50  # taken from a condition's pool
_SHORTEST = 20  # a shorter list is filled up from every eligible POI
_DEVIATIONS, _NEAREST = 5, 50  # a pool around a point reaches at least this far
_SMALL_POOL = 10_000
_PAIRS_AT_ONCE = 2**20


@dataclass
class Shortlists:
    """Sorted (query, POI) keys, and two facts about each query's other eligible POIs."""

    keys: np.ndarray
    log_rest: np.ndarray  # their summed weight
    log_upper_bound: np.ndarray  # a bound on each one's weight

    @property
    def query(self) -> np.ndarray:
        """The query of each pair."""
        return split_key(self.keys)[0]

    @property
    def poi(self) -> np.ndarray:
        """The POI of each pair."""
        return split_key(self.keys)[1]


@per_object
def _public_weight(known: POITable) -> float:
    return (known.visitors + 1.0) @ known.public


def _weight(pois: POITable, poi: np.ndarray) -> np.ndarray:
    return pois.visitors[poi] * pois.public[poi] + 1.0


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
    keys = keys[is_eligible(X, queries, *split_key(keys))]
    lists = _unconditioned(X, queries, keys)
    short = np.diff(run_offsets(keys >> 32, len(queries))) < _SHORTEST
    pooled = short & (lists.log_rest > -np.inf)
    if queries.conditions is not None:
        pooled |= _has_pool(X.pois, queries.conditions)
    if pooled.any():
        _retrieve_within(X, queries, np.flatnonzero(pooled), similarity, lists)
    return lists


def _unconditioned(X: Sequences, queries: Queries, keys: np.ndarray) -> Shortlists:
    """Weigh what is left out, for queries that allow about all public POIs."""
    pois, known, n = X.pois, X.pois.known, len(queries)
    visitor, own = X.visited(queries)
    allowed = ~pois.closed[own]
    if queries.conditions is not None:
        allowed &= ~queries.conditions.exclude_visited[visitor]
    change = _weight(pois, own) * (1.0 * allowed - pois.public[own])
    query, poi = split_key(keys)
    rest = _public_weight(known) + np.bincount(visitor, change, n)
    rest -= np.bincount(query, _weight(pois, poi), n)
    largest = _weight(known, known.most_visitors[N_POPULAR:][:1]).max(initial=1)
    with np.errstate(divide="ignore"):
        return Shortlists(keys, np.log(rest), np.log(largest * (rest > 0)))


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
    added = [lists.keys]
    while len(rows):
        sizes = np.zeros(len(queries), dtype=np.int64)
        for some, query, poi in _pools(X, conditions, rows, reach):
            eligible = is_eligible(X, queries, query, poi)
            query, poi = query[eligible], poi[eligible]
            sizes += np.bincount(query, minlength=len(queries))
            weight = log_weight(X, queries, query, poi)
            out = ~is_among(pair_key(query, poi), lists.keys)
            query, poi, weight = query[out], poi[out], weight[out]
            taken = _best_of_pool(X, queries, similarity, query, poi, weight)
            added.append(pair_key(query[taken], poi[taken]))
            rest, largest = _log_sum_and_max(
                query[~taken], weight[~taken], len(queries)
            )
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
        km, _ = pois.known.spatial.nearest(conditions.centre[rows], _NEAREST)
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
    weight: np.ndarray,
) -> np.ndarray:
    """Mark the pairs that weigh most, most like the user's places, or close to them."""
    xyz, offsets = X.pois.xyz, run_offsets(query, len(queries))
    evidence = weight - np.log(_weight(X.pois, poi))
    km = distance_km(xyz[poi], xyz[X.poi[queries.stop - 1]][query])
    with np.errstate(divide="ignore"):
        alike, close = (
            np.log(similarity.get(query, poi)),
            np.log(gravity(X.pois, poi, km)),
        )
    taken = np.zeros(len(poi), dtype=bool)
    taken[best_in_runs(offsets, weight, _BY_WEIGHT, poi)] = True
    taken[best_in_runs(offsets, alike + evidence, _BY_SIMILARITY, poi)] = True
    taken[best_in_runs(offsets, close + evidence, _BY_GRAVITY, poi)] = True
    return taken


def _log_sum_and_max(
    query: np.ndarray, logs: np.ndarray, n: int
) -> tuple[np.ndarray, np.ndarray]:
    largest = np.full(n, -np.inf)
    np.maximum.at(largest, query, logs)
    with np.errstate(divide="ignore"):
        total = np.log(np.bincount(query, np.exp(logs - largest[query]), n))
    return largest + total, largest


def _log_weight_beyond(
    pois: POITable, conditions: Conditions, reach: np.ndarray
) -> np.ndarray:
    """Bound the weight of a POI that the evidence, not a limit, keeps out of the pool."""
    known, bound = pois.known, np.full(len(reach), -np.inf)
    cut = reach < conditions.radius_km
    deviations = reach[cut] / conditions.spread_km[cut]
    if len(known.located) < len(known):
        deviations = np.minimum(deviations, UNPLACED_DEVIATIONS)
    largest = _weight(known, known.most_visitors[:1]).max(initial=1)
    bound[cut] = np.log(largest) - 0.5 * deviations**2
    return bound
