"""Retrieval from a user's history: the few POIs that are worth ranking anywhere."""

import numpy as np

from poiest._data.pois import POITable
from poiest._engine.batch import Similarity
from poiest._engine.crowd import Crowd
from poiest._engine.histories import Histories
from poiest._primitives.arrays import pair_key, rank_in_run, run_offsets
from poiest._primitives.frozen import per_object
from poiest._primitives.selection import best_in_runs

_OWN_PLACES = 200
_SIMILAR = 50
_SUCCESSORS = 25
_NEAR_HERE, _NEAR_ANCHOR = 50, 10
_ANCHORS = 3
N_POPULAR = 20
_PREPARED = 10_000


def propose(
    pois: POITable, histories: Histories, crowd: Crowd, similarity: Similarity
) -> list[np.ndarray]:
    """Return the (query, POI) keys that each source proposes."""
    places, here = histories.places, histories.last_poi
    everyone = np.arange(len(here))
    own = best_in_runs(places.offsets, histories.weight, _OWN_PLACES, places.code)
    anchors = histories.anchors[rank_in_run(places.run[histories.anchors]) < _ANCHORS]
    return [
        pair_key(places.run[own], places.code[own]),
        _similar(histories, similarity),
        _successors(crowd, here),
        pair_key(everyone[:, None], pois.known.most_visitors[:N_POPULAR]).ravel(),
        _popular_near(pois, everyone, here, _NEAR_HERE),
        _popular_near(pois, places.run[anchors], places.code[anchors], _NEAR_ANCHOR),
    ]


def prepare(pois: POITable) -> None:
    """Look up what lies near the busiest POIs, so that answers need not wait for it."""
    busiest = np.argsort(-pois.count)[:_PREPARED]
    for n in (_NEAR_HERE, _NEAR_ANCHOR):
        _popular_near(pois, busiest, busiest, n)


def _similar(histories: Histories, similarity: Similarity) -> np.ndarray:
    """Return the unvisited POIs that share most visitors with each user's places."""
    pairs, places = similarity.pairs, histories.places
    values = np.append(similarity.values, 0)
    values[pairs.find(places.run, places.code)] = 0
    best = best_in_runs(pairs.offsets, values[:-1], _SIMILAR, pairs.code)
    return pair_key(pairs.run[best], pairs.code[best])


def _successors(crowd: Crowd, here: np.ndarray) -> np.ndarray:
    query, poi, travellers = crowd.counts.travellers.rows(here)
    best = best_in_runs(run_offsets(query, len(here)), travellers, _SUCCESSORS)
    return pair_key(query[best], poi[best])


@per_object
def _near_tables(known: POITable) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Return, for each n, room for n POIs around each POI, and which rows are filled."""
    return {
        n: (
            np.empty((len(known), min(n, len(known.located))), dtype=np.int32),
            np.zeros(len(known), dtype=bool),
        )
        for n in (_NEAR_HERE, _NEAR_ANCHOR)
    }


def _popular_near(
    pois: POITable, query: np.ndarray, poi: np.ndarray, n: int
) -> np.ndarray:
    """Propose for each query n POIs around one of its own, which are looked up once."""
    known, placed = pois.known, ~np.isnan(pois.lat[poi])
    query, poi = query[placed], poi[placed]
    table, is_filled = _near_tables(known)[n]
    is_known = poi < len(known)
    row = poi * is_known
    if (lacking := is_known & ~is_filled[row]).any():
        missing = np.unique(poi[lacking])
        table[missing] = _by_gravity(known, pois.xyz[missing], n)
        is_filled[missing] = True
    near = table[row]
    if not is_known.all():
        near[~is_known] = _by_gravity(known, pois.xyz[poi[~is_known]], n)
    return pair_key(query[:, None], near).ravel()


def _by_gravity(pois: POITable, points: np.ndarray, n: int) -> np.ndarray:
    """Return n of each point's 3n nearest POIs, by `gravity`."""
    km, poi = pois.spatial.nearest(points, 3 * n)
    order = np.argsort(
        -gravity(pois, poi, km) * pois.public[poi], axis=1, kind="stable"
    )
    return np.take_along_axis(poi, order[:, :n], axis=1)


def gravity(pois: POITable, poi: np.ndarray, km: np.ndarray) -> np.ndarray:
    """Return POIs' visitors over their distance."""
    return (pois.visitors[poi] + 1) / (km + 0.1)
