"""Retrieval from a user's history: the few POIs that are worth ranking anywhere."""

import numpy as np

from poiest._data.pois import POITable
from poiest._engine.batch import Similarity
from poiest._engine.crowd import Crowd
from poiest._engine.histories import Histories
from poiest._primitives.arrays import pair_key, run_offsets
from poiest._primitives.selection import best_labels

_OWN_PLACES = 200
_SIMILAR = 50
_SUCCESSORS = 25
_NEAR_HERE, _NEAR_ANCHOR = 50, 10
_ANCHORS = 3
N_POPULAR = 20


def propose(
    pois: POITable, histories: Histories, crowd: Crowd, similarity: Similarity
) -> list[np.ndarray]:
    """Return the (query, POI) keys that each source proposes."""
    places, here = histories.places, histories.last_poi
    everyone, anchors = np.arange(len(here)), histories.anchors
    rank = np.arange(len(anchors)) - histories.anchor_offsets[places.run[anchors]]
    main = anchors[rank < _ANCHORS]
    own = pair_key(places.run, places.code)
    return [
        best_labels(places.offsets, histories.weight, own, _OWN_PLACES),
        _similar(histories, similarity),
        _successors(crowd, here),
        pair_key(everyone[:, None], pois.known.most_visitors[:N_POPULAR]).ravel(),
        popular_near(pois, everyone, here, _NEAR_HERE),
        popular_near(pois, places.run[main], places.code[main], _NEAR_ANCHOR),
    ]


def _similar(histories: Histories, similarity: Similarity) -> np.ndarray:
    """Return the unvisited POIs that share most visitors with each user's places."""
    pairs, places, values = similarity.pairs, histories.places, similarity.values.copy()
    values[pairs.find(places.run, places.code)] = 0
    return best_labels(pairs.offsets, values, pair_key(pairs.run, pairs.code), _SIMILAR)


def _successors(crowd: Crowd, here: np.ndarray) -> np.ndarray:
    query, poi, travellers = crowd.counts.travellers.rows(here)
    offsets = run_offsets(query, len(here))
    return best_labels(offsets, travellers, pair_key(query, poi), _SUCCESSORS)


def popular_near(
    pois: POITable, query: np.ndarray, centre: np.ndarray, n: int
) -> np.ndarray:
    """Propose for each query n of the 3n POIs nearest to one of its own, by `gravity`."""
    known, points = pois.known, pois.xyz.take(centre, axis=0)
    placed = ~np.isnan(points[:, 0])
    km, poi = known.spatial.nearest(points[placed], 3 * n, ordered=False)
    score = gravity(known, poi, km) * known.public[poi]
    keys, offsets = pair_key(query[placed, None], poi), np.arange(len(poi) + 1)
    return best_labels(offsets * poi.shape[1], score.ravel(), keys.ravel(), n)


def gravity(pois: POITable, poi: np.ndarray, km: np.ndarray) -> np.ndarray:
    """Return POIs' visitors over their distance."""
    return (pois.visitors[poi] + 1) / (km + 0.1)
