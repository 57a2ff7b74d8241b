"""Points on the globe: distances and geohashes."""

import numpy as np
from numpy.typing import ArrayLike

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
