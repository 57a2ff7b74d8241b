"""The recent check-ins of a batch of queries, laid out for vectorised features."""

import numpy as np

from poiest._data.sequences import Queries, Sequences
from poiest._primitives.arrays import best_in_group, pair_key, rank_in_run, split_key

_HAUNTS = 48


class History:
    """Flat arrays over visits, and over the distinct places, of non-empty histories."""

    def __init__(self, X: Sequences, queries: Queries) -> None:
        self.X, self.queries = X, queries
        self.size = len(queries)
        self.last = queries.stop - 1
        self.before_last = np.maximum(self.last - 1, queries.start)
        self.here = X.poi[self.last]
        # One entry for each visit.
        self.query, self.index = queries.history()
        self.previous = np.maximum(self.index - 1, queries.start[self.query])
        self.follows = self.previous < self.index
        self.steps_ago = (self.last[self.query] - self.index).astype(np.float32)
        self.poi = X.poi[self.index]
        # One entry for each place of each query.
        keys = pair_key(self.query, self.poi)
        order = np.argsort(keys, kind="stable")
        first = np.diff(keys[order], prepend=-1) > 0
        self.first_visit, self.last_visit = order[first], order[np.roll(first, -1)]
        self.place_keys = keys[self.first_visit]
        self.place_query, self.place_poi = split_key(self.place_keys)
        # For each visit: its place, and the visit there before it (else itself).
        self.place, self.visit_before = np.empty((2, len(keys)), dtype=int)
        self.place[order] = np.cumsum(first) - 1
        self.visit_before[order] = np.where(first, order, np.roll(order, 1))
        self.weight = self.per_place(0.25 + np.exp2(-self.steps_ago / 15))
        # The places that matter most, best first.
        self.haunts = best_in_group(self.place_query, self.weight, _HAUNTS)
        self.haunt_rank = rank_in_run(self.place_query[self.haunts])

    def per_place(self, values: np.ndarray) -> np.ndarray:
        """Sum a value of each visit over each place."""
        return np.bincount(self.place, values, len(self.place_keys))

    def mean(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Average a value of each visit over each query, pulled towards 0."""
        total = np.bincount(self.query, values * weights, self.size)
        return total / (np.bincount(self.query, weights, self.size) + 1)
