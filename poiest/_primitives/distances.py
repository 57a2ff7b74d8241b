"""Great-circle distances for many pairs, compiled."""

import math

import numpy as np

from poiest._primitives.compiled import helper, kernel, plain
from poiest._primitives.geo import EARTH_RADIUS_KM


def paired_km(
    xyz: np.ndarray, row: np.ndarray, points: np.ndarray, point: np.ndarray
) -> np.ndarray:
    """Return ``distance_km(xyz[row], points[point])``, several times as fast."""
    km, points = np.empty(len(row)), plain(points, np.float64)
    _paired_km(xyz.take(row, axis=0), points, plain(point, np.int64), km)
    return km


@helper
def km_between(a: np.ndarray, i: int, b: np.ndarray, j: int) -> float:
    """Return ``distance_km(a[i], b[j])`` within a kernel."""
    dx, dy, dz = a[i, 0] - b[j, 0], a[i, 1] - b[j, 1], a[i, 2] - b[j, 2]
    square = (dx * dx + dy * dy + dz * dz) / 4  # of half the chord
    if square > 1e-4:
        return 2 * EARTH_RADIUS_KM * math.asin(min(math.sqrt(square), 1.0))
    # Up to 127 km, the first terms of the arcsine's series are exact to the last digit.
    series = 1 + square * (1 / 6 + square * (3 / 40 + square * (5 / 112)))
    return 2 * EARTH_RADIUS_KM * math.sqrt(square) * series


@kernel
def _paired_km(
    xyz: np.ndarray, points: np.ndarray, point: np.ndarray, km: np.ndarray
) -> None:
    for i in range(len(km)):
        km[i] = km_between(xyz, i, points, point[i])
