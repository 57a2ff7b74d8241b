"""Retrieval from a user's history: the few POIs that are worth ranking anywhere."""

from typing import Any, NamedTuple

import numpy as np

from poiest._data.pois import POITable
from poiest._engine.batch import Similarity
from poiest._engine.crowd import Crowd
from poiest._engine.histories import Histories
from poiest._primitives.arrays import pair_key, run_offsets
from poiest._primitives.frozen import per_object
from poiest._primitives.selection import best_labels

_OWN_PLACES = 200
_SIMILAR = 50
_SUCCESSORS = 25
_NEAR_HERE, _NEAR_ANCHOR = 50, 10
_ANCHORS = 3
_MOST_KEPT = 100_000  # centres whose surroundings are remembered
N_POPULAR = 20
GRAVITY_KM = 0.1  # is added to a distance before visitors are divided by it


class Weights(NamedTuple):
    """One more than each POI's visitors, of whom a private place shows none."""

    each: np.ndarray  # (n_known + 1,) the last is that of any unknown POI
    public: float  # the sum over the public POIs
    logs_of_best: list[float]  # of the POIs with most visitors, best first

    def log_bound(self, n_popular: int) -> float:
        """Bound the log weight of any POI but the n with most visitors."""
        return self.logs_of_best[min(n_popular, len(self.logs_of_best) - 1)]


@per_object
def poi_weights(known: POITable) -> Weights:
    """Return the weights of the known POIs."""
    each = np.append(known.visitors * known.public + 1.0, 1.0)
    logs = np.log(each[known.most_visitors]).tolist() or [0.0]
    return Weights(each, each[:-1].sum(where=known.public), logs)


def weight_of(pois: POITable, poi: np.ndarray) -> np.ndarray:
    """Return some POIs' weights."""
    return poi_weights(pois.known).each.take(poi, mode="clip")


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
    """Propose n of the 3n public POIs nearest to each centre, by visitors over distance."""
    placed = ~np.isnan(pois.lat[centre])
    query, centres = query[placed], centre[placed].tolist()
    kept = _kept_near(pois.known).setdefault(n, {})
    near: dict[int, Any] = {poi: kept.get(poi) for poi in centres}
    if missing := [poi for poi, found in near.items() if found is None]:
        points = pois.xyz.take(np.array(missing), axis=0)
        near.update(zip(missing, _best_near(pois.known, points, n), strict=True))
        if len(kept) < _MOST_KEPT:
            kept.update({poi: near[poi] for poi in missing if poi < pois.n_known})
    rows = np.array([near[poi] for poi in centres], dtype=np.int64, ndmin=2)
    return pair_key(query[:, None], rows).ravel()


@per_object
def _kept_near(known: POITable) -> dict[int, dict[int, np.ndarray]]:
    """Return, for each n, what `popular_near` has found around known POIs so far."""
    return {}


def _best_near(known: POITable, points: np.ndarray, n: int) -> np.ndarray:
    km, poi = known.spatial.nearest(points, 3 * n)
    score = (known.visitors[poi] + 1) / (km + GRAVITY_KM)
    offsets = np.arange(len(poi) + 1) * poi.shape[1]
    best = best_labels(offsets, score.ravel(), poi.ravel(), n)
    return best.astype(np.int32).reshape(len(poi), min(n, poi.shape[1]))
