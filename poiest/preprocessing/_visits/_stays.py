"""Stay point detection with the sliding window of Li et al. (2008).

The kernels read only the fixes at ``rows``, which are in order of user and time, so
that leaving some out copies no column. Times and durations are microseconds.
"""

import math

import numpy as np

from poiest._primitives.compiled import kernel
from poiest._primitives.geo import EARTH_RADIUS_KM
from poiest._primitives.time import HOUR

_MAX_SPEED = 1200 / HOUR  # km a microsecond; an airliner with a tailwind


@kernel
def _km(lat: np.ndarray, lon: np.ndarray, a: int, b: int) -> float:
    """Return the haversine distance between two fixes."""
    north = math.sin(math.radians(lat[b] - lat[a]) / 2)
    east = math.sin(math.radians(lon[b] - lon[a]) / 2)
    narrowing = math.cos(math.radians(lat[a])) * math.cos(math.radians(lat[b]))
    half_chord = math.sqrt(north * north + narrowing * east * east)
    return 2 * EARTH_RADIUS_KM * math.asin(min(half_chord, 1.0))


@kernel
def find_jumps(
    rows: np.ndarray,
    user: np.ndarray,
    time: np.ndarray,
    lat: np.ndarray,
    lon: np.ndarray,
    radius_km: float,
    min_stay: int,
) -> np.ndarray:
    """Mark the fixes that lie over ``radius_km`` from both neighbours, and in error.

    Either the trace is back where it was within ``min_stay``, or the fix is a detour
    that nothing is fast enough to make.
    """
    jump = np.zeros(len(rows), np.bool_)
    previous = 0
    for i in range(1, len(rows) - 1):
        before, here, after = rows[previous], rows[i], rows[i + 1]
        out = _km(lat, lon, before, here)
        if out > radius_km and user[before] == user[after]:
            back, direct = _km(lat, lon, here, after), _km(lat, lon, before, after)
            to_go, to_return = time[here] - time[before], time[after] - time[here]
            brief = direct <= radius_km and to_return < min_stay
            too_fast = out > _MAX_SPEED * to_go or back > _MAX_SPEED * to_return
            detour = direct < out and direct < back
            jump[i] = back > radius_km and (brief or (detour and too_fast))
        if not jump[i]:
            previous = i
    return jump


@kernel
def find_windows(
    rows: np.ndarray,
    user: np.ndarray,
    time: np.ndarray,
    lat: np.ndarray,
    lon: np.ndarray,
    radius_km: float,
    min_stay: int,
    max_gap: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each stay's start and stop in ``rows``, and when it ended."""
    starts = np.empty(len(rows), np.int64)
    stops = np.empty(len(rows), np.int64)
    ends = np.empty(len(rows), np.int64)
    n_stays = start = 0
    for stop in range(1, len(rows) + 1):
        anchor, last = rows[start], rows[stop - 1]
        end = time[last]
        if stop < len(rows):
            here = rows[stop]
            if user[here] == user[last] and time[here] - time[last] <= max_gap:
                if _km(lat, lon, anchor, here) <= radius_km:
                    continue
                end = time[here]
        if end - time[anchor] >= min_stay:
            starts[n_stays], stops[n_stays], ends[n_stays] = start, stop, end
            n_stays += 1
        start = stop
    return starts[:n_stays], stops[:n_stays], ends[:n_stays]


@kernel
def sum_unit_vectors(
    rows: np.ndarray,
    lat: np.ndarray,
    lon: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
) -> np.ndarray:
    """Return a vector through the centre of each window, of shape (n_windows, 3)."""
    total = np.zeros((len(starts), 3))
    for window in range(len(starts)):
        for i in range(starts[window], stops[window]):
            phi, lam = math.radians(lat[rows[i]]), math.radians(lon[rows[i]])
            total[window, 0] += math.cos(phi) * math.cos(lam)
            total[window, 1] += math.cos(phi) * math.sin(lam)
            total[window, 2] += math.sin(phi)
    return total
