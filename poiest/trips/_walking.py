"""How far and how long a walk is."""

import numpy as np

from poiest._primitives.geo import distance_km

DETOUR_FACTOR = 1.3  # of a walk through streets, over the straight line


def walk_km(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the length of the walks between unit vectors."""
    return DETOUR_FACTOR * distance_km(a, b)


def walk_minutes(km: np.ndarray, speed_kmh: float) -> np.ndarray:
    """Return the time that walks take, rounded up to whole minutes."""
    return np.ceil(km / speed_kmh * 60)
