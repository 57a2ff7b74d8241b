"""Retrieval: the few POIs that are worth ranking for a query."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from poiest._primitives.arrays import best_in_group, offsets_of, pair_key, split_key
from poiest._primitives.geo import EARTH_RADIUS_KM
from poiest.recommenders._mobility._history import History
from poiest.recommenders._mobility._statistics import Statistics, look_up

_OWN_PLACES = 200
_SIMILAR = 50
_NEAR_HERE, _NEAR_HAUNT = 50, 10
_HAUNTS = 3


@dataclass(frozen=True)
class Similarity:
    """Each query's sum of its places' neighbour lists, under sorted pair keys."""

    keys: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, history: History, statistics: Statistics) -> "Similarity":
        """Spread each haunt's weight over the POIs that share its visitors."""
        query = history.place_query[history.haunts]
        profile = sparse.csr_array(
            (
                np.sqrt(history.weight[history.haunts], dtype=np.float32),
                statistics.known(history.place_poi[history.haunts]),
                offsets_of(np.bincount(query, minlength=history.size)),
            ),
            shape=(history.size, len(statistics.count)),
        )
        spread = profile @ statistics.neighbours
        spread.sort_indices()
        rows = np.repeat(np.arange(history.size), np.diff(spread.indptr))
        return cls(pair_key(rows, spread.indices), spread.data)

    def get(self, keys: np.ndarray) -> np.ndarray:
        """Return the similarity of (query, POI) pairs."""
        return look_up(self.keys, self.values, keys)


def retrieve(
    history: History, statistics: Statistics, similarity: Similarity, tree: KDTree
) -> np.ndarray:
    """Return the (query, POI) keys that each source proposes, with repeats."""
    everyone = np.arange(history.size)
    own = best_in_group(history.place_query, history.weight, _OWN_PLACES)
    unvisited = similarity.values.copy()
    unvisited[np.isin(similarity.keys, history.place_keys, assume_unique=True)] = 0
    similar = best_in_group(split_key(similarity.keys)[0], unvisited, _SIMILAR)
    haunts = history.haunts[history.haunt_rank < _HAUNTS]
    xyz = history.X.pois.xyz
    near_here = _popular_near(xyz[history.here], _NEAR_HERE, statistics, tree)
    near_haunts = _popular_near(
        xyz[history.place_poi[haunts]], _NEAR_HAUNT, statistics, tree
    )
    proposals = [
        history.place_keys[own],
        similarity.keys[similar],
        pair_key(*statistics.successors.rows(statistics.known(history.here))),
        pair_key(everyone[:, None], statistics.popular),
        pair_key(everyone[:, None], near_here),
        pair_key(history.place_query[haunts, None], near_haunts),
    ]
    return np.concatenate([keys.ravel() for keys in proposals])


def _popular_near(
    points: np.ndarray, n: int, statistics: Statistics, tree: KDTree
) -> np.ndarray:
    """Return n of each point's 3n nearest POIs, by visitors over distance."""
    chord, poi = (
        a.reshape(len(points), -1) for a in tree.query(points, min(3 * n, tree.n))
    )
    pull = (statistics.visitors[poi] + 1) / (chord * EARTH_RADIUS_KM + 0.1)
    return np.take_along_axis(
        poi, np.argsort(-pull, axis=1, kind="stable")[:, :n], axis=1
    )
