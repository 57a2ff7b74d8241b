"""Each query's shortlist within its conditions, and the weight of what is left out.

The POIs that are left out share the chance that the visit is to none of the shortlist,
each by its `log_weight`. So every eligible POI has a probability, and they add up to 1.
"""

from typing import Any, NamedTuple

import numpy as np

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.batch import Similarity
from poiest._engine.candidates import Candidates
from poiest._engine.eligibility import is_eligible, log_likelihood
from poiest._engine.pools import SHORTEST_LIST, PoolSearch, has_pool
from poiest._engine.sources import N_POPULAR, poi_weights, weight_of
from poiest._primitives.arrays import run_offsets, sorted_distinct, split_key
from poiest._primitives.selection import log_sum_and_max


class Shortlist(NamedTuple):
    """Sorted (query, POI) pairs, and two facts about each query's other eligible POIs."""

    query: np.ndarray
    poi: np.ndarray
    log_rest: np.ndarray  # the log of the others' summed weight
    log_upper_bound: np.ndarray  # the log of the most that one of them weighs


def log_weight(
    X: Sequences, queries: Queries, query: np.ndarray, poi: np.ndarray
) -> np.ndarray:
    """Weigh (query, POI) pairs by visitors alone, and by the evidence of ``near``."""
    return np.log(weight_of(X.pois, poi)) + log_likelihood(X, queries, query, poi)


def shortlist(
    X: Sequences,
    queries: Queries,
    proposals: list[np.ndarray],
    similarity: Similarity | None,
    n_popular: int = N_POPULAR,
) -> Shortlist:
    """Keep the eligible proposals, and retrieve more within each query's conditions.

    The proposals include the ``n_popular`` POIs with most visitors, for every query.
    Queries with no history have no ``similarity``.
    """
    keys, n = sorted_distinct(np.concatenate(proposals)), len(queries)
    keys = keys[is_eligible(X, queries, *split_key(keys))]
    query, poi = split_key(keys)
    rest = _eligible_weight(X, queries) - np.bincount(query, weight_of(X.pois, poi), n)
    has_rest, nothing = rest > 0, np.full(n, -np.inf)
    log_rest = np.log(rest, out=nothing.copy(), where=has_rest)
    bound = np.where(has_rest, poi_weights(X.pois.known).log_bound(n_popular), nothing)
    pooled = has_rest & (np.bincount(query, minlength=n) < SHORTEST_LIST)
    if queries.conditions is not None:
        pooled |= has_pool(X.pois, queries.conditions)
    if len(rows := pooled.nonzero()[0]):
        added = [keys]
        for taken in PoolSearch(X, queries, rows, keys, similarity):
            added.append(taken.keys)
            log_rest[taken.rows], bound[taken.rows] = (
                taken.log_rest,
                taken.log_upper_bound,
            )
        query, poi = split_key(sorted_distinct(np.concatenate(added)))
    return Shortlist(query, poi, log_rest, bound)


def softmax(
    X: Sequences,
    queries: Queries,
    found: Shortlist,
    logits: np.ndarray,
    rest_logit: np.ndarray | float = 0.0,
    **fields: Any,
) -> Candidates:
    """Turn the logits of a shortlist into log probabilities, for every POI.

    The logit of a POI that is not listed is its `log_weight` plus ``rest_logit``.
    """
    listed = log_sum_and_max(run_offsets(found.query, len(queries)), logits)[0]
    total = np.logaddexp(listed, found.log_rest + rest_logit)
    total[total == -np.inf] = 0  # nothing is eligible
    shift = rest_logit - total

    def score_others(rows: np.ndarray) -> np.ndarray:
        poi = np.arange(len(X.pois))
        distinct = rows[:1] if queries.conditions is None else rows
        weights = [log_weight(X, queries, np.full_like(poi, i), poi) for i in distinct]
        return weights + shift[rows, None]

    return Candidates.of_pairs(
        found.query,
        found.poi,
        logits - total[found.query],
        found.log_upper_bound + shift,
        score_others,
        in_logs=True,
        unvisited=shift,
        **fields,
    )


def _eligible_weight(X: Sequences, queries: Queries) -> np.ndarray:
    """Sum the weight of what may be shown, for queries that allow about all public POIs."""
    pois, (visitor, own) = X.pois, X.visited(queries)
    allowed = ~pois.closed[own]
    if queries.conditions is not None:
        allowed &= ~queries.conditions.exclude_visited[visitor]
    change = weight_of(pois, own) * np.subtract(allowed, pois.public[own], dtype=float)
    return poi_weights(pois.known).public + np.bincount(visitor, change, len(queries))
