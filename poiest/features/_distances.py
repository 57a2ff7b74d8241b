"""Features of where a candidate lies. Without coordinates they are NaN."""

import numpy as np

from poiest._engine.features import ScaledGroup, log_km
from poiest._engine.histories import CandidateBatch
from poiest._primitives.compiled import kernel, plain
from poiest._primitives.geo import EARTH_RADIUS_KM, km_between

_WIDTHS_KM = (0.15, 0.7, 3)
_SQUARED_WIDTHS = tuple(np.float32(width**2) for width in _WIDTHS_KM)


class Distances(ScaledGroup):
    """How far the POI is from the last two POIs, and from the user's main place."""

    names = (
        "near you now/km",
        "near you now/next door",
        "near you now/previous",
        "near your places/first",
    )
    needs = ("coordinates",)

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        histories, xyz = batch.histories, batch.X.pois.xyz
        main = histories.places.code[histories.anchors[histories.anchor_offsets[:-1]]]
        origins = np.concatenate([batch.last_poi, histories.previous_poi, main])
        rows = np.empty((len(self.names), len(batch.poi)), dtype=np.float32)
        there, query = xyz.take(batch.poi, axis=0), plain(batch.query, np.int64)
        _measure(query, there, xyz.take(origins, axis=0), rows)
        next_door = np.exp(rows[0] / -0.15)
        rows = log_km(rows)
        rows[1] = next_door
        return rows.T


@kernel
def _measure(
    query: np.ndarray, xyz: np.ndarray, origins: np.ndarray, km: np.ndarray
) -> None:
    """Fill in the km from each candidate to its query's three origins.

    ``origins`` has all queries' last POIs, then their previous, then their main ones.
    """
    n = len(origins) // 3
    for i in range(len(query)):
        km[0, i] = km[1, i] = km_between(xyz, i, origins, query[i])
        km[2, i] = km_between(xyz, i, origins, n + query[i])
        km[3, i] = km_between(xyz, i, origins, 2 * n + query[i])


class Density(ScaledGroup):
    """How close the POI is to the user's anchors, by kernels of three widths."""

    names = tuple(f"near your places/{width} km" for width in _WIDTHS_KM)
    needs = ("coordinates",)

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        histories, anchors = batch.histories, batch.histories.anchors
        density = np.zeros((len(_WIDTHS_KM), len(batch.poi)), dtype=np.float32)
        _add_density(
            plain(batch.query, np.int64),
            batch.X.pois.xyz.take(batch.poi, axis=0).T.copy(),
            histories.anchor_offsets,
            histories.place_xyz.take(anchors, axis=0),
            np.sqrt(histories.weight[anchors]),
            density,
        )
        return np.log(density + np.float32(1e-4)).T


@kernel
def _add_density(
    query: np.ndarray,
    xyz: np.ndarray,
    offsets: np.ndarray,
    anchors: np.ndarray,
    weight: np.ndarray,
    density: np.ndarray,
) -> None:
    """Average ``(w^2 / (w^2 + km^2))^2`` over the anchors that have coordinates."""
    narrow, middle, wide = _SQUARED_WIDTHS
    start = 0
    while start < len(query):
        stop, total = start + 1, 0.0
        while stop < len(query) and query[stop] == query[start]:
            stop += 1
        pairs = range(np.uint64(start), np.uint64(stop))
        for j in range(offsets[query[start]], offsets[query[start] + 1]):
            x, y, z = anchors[j, 0], anchors[j, 1], anchors[j, 2]
            if np.isnan(x):
                continue
            total, share = total + weight[j], np.float32(weight[j])
            for i in pairs:
                dx, dy, dz = xyz[0, i] - x, xyz[1, i] - y, xyz[2, i] - z
                square = np.float32((dx * dx + dy * dy + dz * dz) * EARTH_RADIUS_KM**2)
                a, b = narrow / (square + narrow), middle / (square + middle)
                c = wide / (square + wide)
                density[0, i] += share * a * a
                density[1, i] += share * b * b
                density[2, i] += share * c * c
        for width in range(len(density)):
            for i in pairs:
                density[width, i] /= np.float32(total)
        start = stop
