"""Points on the globe: distances, geohashes and the centres of shapes."""

import math

import numpy as np
from numpy.typing import ArrayLike

from poiest._primitives.compiled import helper, kernel, plain

EARTH_RADIUS_KM = 6371.0088
GEOHASH_ALPHABET = "0123456789bcdefghjkmnpqrstuvwxyz"


def unit_vectors(lat: ArrayLike, lon: ArrayLike) -> np.ndarray:
    """Return points on the unit sphere, where the date line needs no special case."""
    phi, lam = np.radians(lat), np.radians(lon)
    return np.stack(
        [np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)], axis=-1
    )


def distance_km(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the great-circle distance between unit vectors, with broadcasting."""
    gap = a - b
    chord = np.sqrt(np.einsum("...i,...i->...", gap, gap))
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chord / 2, 1))


def geohash_digits(lat: ArrayLike, lon: ArrayLike, precision: int) -> np.ndarray:
    """Return geohashes as base-32 digits, of shape (n_points, precision)."""
    cells = 2**30  # twelve digits hold 30 bits of each coordinate
    axes = [
        np.minimum(np.floor(np.asarray(x) / span * cells) + cells // 2, cells - 1)
        for x, span in [(lon, 360.0), (lat, 180.0)]
    ]
    axes = [axis.astype(np.int32).ravel() for axis in axes]
    digits = np.zeros((precision, len(axes[0])), dtype=np.uint8)
    for bit in range(5 * precision):  # longitude and latitude take turns
        value = (axes[bit % 2] >> (29 - bit // 2)) & 1
        digits[bit // 5] |= (value << (4 - bit % 5)).astype(np.uint8)
    return np.ascontiguousarray(digits.T)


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


def centres(shapes: np.ndarray, *, in_degrees: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return x and y of each shape's centroid, or NaN for an empty or missing one.

    A shape in degrees that spans over half the globe is taken to cross the date line.
    """
    import shapely

    west, _, east, _ = shapely.bounds(shapes).T
    crosses = (east - west > 180) & in_degrees
    shapes = shapes.copy()
    shapes[shapely.is_empty(shapes)] = None
    shapes[crosses] = shapely.transform(
        shapes[crosses], lambda xy: xy + np.outer(xy[:, 0] < 0, [360, 0])
    )
    points = shapely.centroid(shapes)
    x = shapely.get_x(points)
    x[crosses] = x[crosses].round(9)
    return x - 360 * (crosses & (x > 180)), shapely.get_y(points)
