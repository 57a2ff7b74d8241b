"""Features of where a candidate lies. Without coordinates they are NaN."""

import numpy as np

from poiest._engine.batch import CandidateBatch
from poiest._engine.feature_group import ScaledGroup, columns, log_km
from poiest._primitives.arrays import run_offsets
from poiest._primitives.compiled import kernel
from poiest._primitives.geo import EARTH_RADIUS_KM, distance_km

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
        there = xyz.take(batch.poi, axis=0)
        km, previous_km, main_km = (
            distance_km(there, xyz[poi].take(batch.query, axis=0))
            for poi in (batch.last_poi, histories.previous_poi, main)
        )
        return columns(
            log_km(km),
            np.exp(km / -0.15, dtype=np.float32),
            log_km(previous_km),
            log_km(main_km),
        )


class Density(ScaledGroup):
    """How close the POI is to the user's anchors, by kernels of three widths."""

    names = tuple(f"near your places/{width} km" for width in _WIDTHS_KM)
    needs = ("coordinates",)

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        histories, n = batch.histories, len(batch.queries)
        anchors = histories.anchors[
            ~np.isnan(histories.place_xyz[histories.anchors, 0])
        ]
        query, weight = (
            histories.places.run[anchors],
            np.sqrt(histories.weight[anchors]),
        )
        density = np.full((len(batch.poi), len(_WIDTHS_KM)), np.nan, dtype=np.float32)
        _add_density(
            batch.query.astype(np.int64),
            batch.X.pois.xyz.take(batch.poi, axis=0),
            run_offsets(query, n),
            np.ascontiguousarray(histories.place_xyz[anchors].T).ravel(),
            (weight / np.bincount(query, weight, n)[query]).astype(np.float32),
            density,
        )
        return np.log(density + np.float32(1e-4))


@kernel
def _add_density(
    query: np.ndarray,
    xyz: np.ndarray,
    offsets: np.ndarray,
    anchors: np.ndarray,
    weight: np.ndarray,
    density: np.ndarray,
) -> None:
    """Sum ``weight * (w^2 / (w^2 + km^2))^2``; ``anchors`` has all x, all y, all z."""
    n = len(weight)
    narrow, middle, wide = _SQUARED_WIDTHS
    for i in range(len(query)):
        start, stop = offsets[query[i]], offsets[query[i] + 1]
        if start == stop:
            continue
        xs, ys = anchors[start:stop], anchors[n + start : n + stop]
        zs, weights = anchors[2 * n + start : 2 * n + stop], weight[start:stop]
        x, y, z = xyz[i, 0], xyz[i, 1], xyz[i, 2]
        first = second = third = np.float32(0)
        for j in range(len(weights)):
            chord = (xs[j] - x) ** 2 + (ys[j] - y) ** 2 + (zs[j] - z) ** 2
            square = np.float32(chord * EARTH_RADIUS_KM**2)
            a, b, c = (
                narrow / (square + narrow),
                middle / (square + middle),
                wide / (square + wide),
            )
            first += weights[j] * a * a
            second += weights[j] * b * b
            third += weights[j] * c * c
        density[i, 0], density[i, 1], density[i, 2] = first, second, third
