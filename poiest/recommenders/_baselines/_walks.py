"""ARNN's neighbours: where random walks along meta-paths lead."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from poiest._data.sequences import Sequences
from poiest._primitives.arrays import (
    offsets_of,
    pair_key,
    rank_in_run,
    split_key,
)
from poiest._primitives.selection import best_in_group

_WALKS, _STEPS = 16, 2
_NEAREST = 10

Step = Callable[[np.ndarray], np.ndarray]


def meta_path_neighbours(X: Sequences, n: int) -> np.ndarray:
    """Return, for each POI, the n most visited by walks along each meta-path.

    The paths are POI-nearby POI, POI-visitor-POI and, given categories,
    POI-category-POI. A POI stands in for neighbours that its walks did not find.
    """
    rng = np.random.default_rng(0)
    every = np.arange(X.n_known)

    def edges(source: np.ndarray, target: np.ndarray) -> Step:
        ends = target[np.argsort(source, kind="stable")]
        offsets = offsets_of(np.bincount(source))
        return lambda at: ends[rng.integers(offsets[at], offsets[at + 1])]

    def through(poi: np.ndarray, middle: np.ndarray) -> Step:
        # A POI that links to nothing gets a node of its own, which leads back to it.
        alone = np.setdiff1d(every, poi)
        poi = np.append(poi, alone)
        middle = np.append(middle, middle.max(initial=-1) + 1 + np.arange(len(alone)))
        there, back = edges(poi, middle), edges(middle, poi)
        return lambda at: back(there(at))

    k = min(_NEAREST, X.n_known)
    _, nearest = KDTree(X.pois.xyz).query(X.pois.xyz, k)
    paths = [edges(np.repeat(every, k), nearest.ravel()), through(X.poi, X.owner)]
    if len(X.pois.categories):
        paths.append(through(every, X.pois.category + 1))
    blocks = np.array_split(every, len(every) // 50_000 + 1)
    return np.block(
        [[_most_visited(block, step, n) for step in paths] for block in blocks]
    )


def without_rare_pairs(
    X: Sequences, neighbours: np.ndarray, n: int, min_people: int
) -> np.ndarray:
    """Let a POI stand in for each neighbour by visitor that too few people share."""
    places, shape = X.places, (len(X.pois), len(X.users))
    visitors = sparse.csr_array(
        (np.ones(len(places)), (places.code, places.run)), shape
    )
    own, neighbours = np.arange(len(neighbours)), neighbours.copy()
    for column in neighbours[:, n : 2 * n].T:
        shared = (visitors[own] * visitors[column]).sum(axis=1)
        column[shared < min_people] = own[shared < min_people]
    return neighbours


def _most_visited(starts: np.ndarray, step: Step, n: int) -> np.ndarray:
    walker = np.repeat(np.arange(len(starts)), _WALKS)
    at, keys = starts[walker], []
    for _ in range(_STEPS):
        at = step(at)
        keys.append(pair_key(walker, at)[at != starts[walker]])
    found, visits = np.unique(np.concatenate(keys), return_counts=True)
    row, poi = split_key(found)
    best = best_in_group(row, visits, n)
    neighbours = np.repeat(starts[:, None], n, axis=1)
    neighbours[row[best], rank_in_run(row[best])] = poi[best]
    return neighbours
