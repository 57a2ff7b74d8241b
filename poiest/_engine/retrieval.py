"""Each query's shortlist within its conditions, and the weight of what is left out.

The POIs that are left out share the chance that the visit is to none of the shortlist,
each by its `log_weight`. So every eligible POI has a probability, and they add up to 1.
"""

from dataclasses import dataclass

import numpy as np

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.batch import Similarity
from poiest._engine.eligibility import (
    is_eligible,
    log_likelihood,
)
from poiest._engine.pools import SHORTEST_LIST, PoolSearch, has_pool
from poiest._engine.sources import poi_weights, weight_of
from poiest._primitives.arrays import (
    sorted_distinct,
    split_key,
)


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


def log_weight(
    X: Sequences, queries: Queries, query: np.ndarray, poi: np.ndarray
) -> np.ndarray:
    """Weigh (query, POI) pairs by visitors alone, and by the evidence of ``near``."""
    return np.log(weight_of(X.pois, poi)) + log_likelihood(X, queries, query, poi)


def shortlist(
    X: Sequences, queries: Queries, proposals: list[np.ndarray], similarity: Similarity
) -> Shortlists:
    """Keep the eligible proposals, and retrieve more within each query's conditions."""
    keys = sorted_distinct(np.concatenate(proposals))
    query, poi = split_key(keys)
    eligible = is_eligible(X, queries, query, poi)
    query, poi, n = query[eligible], poi[eligible], len(queries)
    rest = _eligible_weight(X, queries) - np.bincount(query, weight_of(X.pois, poi), n)
    bound = poi_weights(X.pois.known).largest_unlisted * (rest > 0)
    with np.errstate(divide="ignore"):
        lists = Shortlists(keys[eligible], np.log(rest), np.log(bound))
    pooled = (np.bincount(query, minlength=n) < SHORTEST_LIST) & (rest > 0)
    if queries.conditions is not None:
        pooled |= has_pool(X.pois, queries.conditions)
    if pooled.any():
        added = [lists.keys]
        search = PoolSearch(X, queries, lists.keys, similarity)
        for taken in search.take(np.flatnonzero(pooled)):
            added.append(taken.keys)
            lists.log_rest[taken.rows] = taken.log_rest
            lists.log_upper_bound[taken.rows] = taken.log_upper_bound
        lists.keys = sorted_distinct(np.concatenate(added))
    return lists


def _eligible_weight(X: Sequences, queries: Queries) -> np.ndarray:
    """Sum the weight of what may be shown, for queries that allow about all public POIs."""
    pois, (visitor, own) = X.pois, X.visited(queries)
    allowed = ~pois.closed[own]
    if queries.conditions is not None:
        allowed &= ~queries.conditions.exclude_visited[visitor]
    change = weight_of(pois, own) * (1.0 * allowed - pois.public[own])
    return poi_weights(pois.known).public + np.bincount(visitor, change, len(queries))
