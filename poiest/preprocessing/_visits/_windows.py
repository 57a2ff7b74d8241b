"""Stay point detection with the sliding window of Li et al. (2008).

The kernels read only the fixes at ``rows``, which are in order of user and time, so
that leaving some out copies no column. Times and durations are microseconds. A fix is
*coarse* if its accuracy is worse than the radius of a window.
"""

import math

import numpy as np

from poiest._primitives.compiled import kernel
from poiest._primitives.geo import EARTH_RADIUS_KM
from poiest._primitives.time import HOUR

_MAX_SPEED = 1200 / HOUR  # km a microsecond; an airliner with a tailwind
_KM_PER_DEGREE = math.radians(EARTH_RADIUS_KM)


Point = tuple[float, float]  # latitude and longitude


@kernel
def _km(a: Point, b: Point) -> float:
    """Return the haversine distance between two points."""
    north = math.sin(math.radians(b[0] - a[0]) / 2)
    east = math.sin(math.radians(b[1] - a[1]) / 2)
    narrowing = math.cos(math.radians(a[0])) * math.cos(math.radians(b[0]))
    half_chord = math.sqrt(north * north + narrowing * east * east)
    return 2 * EARTH_RADIUS_KM * math.asin(min(half_chord, 1.0))


@kernel
def _within(a: Point, b: Point, km: float) -> bool:
    """Tell whether two points are that close, mostly without trigonometry."""
    at_most = ((b[0] - a[0]) ** 2 + (b[1] - a[1]) ** 2) * _KM_PER_DEGREE**2
    return at_most <= km * km or _km(a, b) <= km


@kernel
def _doubt_km(accuracy: float, radius_km: float) -> float:
    """Return how far off a coarse fix may be, or 0. One in three exceeds its accuracy."""
    return 2 * accuracy / 1000 if accuracy > 1000 * radius_km else 0.0


@kernel
def find_jumps(
    rows: np.ndarray,
    user: np.ndarray,
    time: np.ndarray,
    lat: np.ndarray,
    lon: np.ndarray,
    accuracy: np.ndarray,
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
        a, b, c = (
            (lat[before], lon[before]),
            (lat[here], lon[here]),
            (lat[after], lon[after]),
        )
        reach = radius_km + _doubt_km(accuracy[here], radius_km)
        if (
            user[before] == user[after]
            and not _within(a, b, reach + _doubt_km(accuracy[before], radius_km))
            and not _within(b, c, reach + _doubt_km(accuracy[after], radius_km))
        ):
            out, back, direct = _km(a, b), _km(b, c), _km(a, c)
            to_go, to_return = time[here] - time[before], time[after] - time[here]
            brief = direct <= radius_km and to_return < min_stay
            too_fast = out > _MAX_SPEED * to_go or back > _MAX_SPEED * to_return
            jump[i] = brief or (too_fast and direct < out and direct < back)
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
    accuracy: np.ndarray,
    radius_km: float,
    max_gap: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Cut ``rows`` into windows; return where each starts, and when it ended.

    A coarse fix closes a window that it cannot be in, and is otherwise as a silence.
    A window that begins with one ends at once.
    """
    starts, ends = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    n_windows = stop = 0
    while stop < len(rows):
        anchor = rows[stop]
        origin, end = (lat[anchor], lon[anchor]), time[anchor]
        starts[n_windows] = stop
        stop += 1
        while stop < len(rows) and not _doubt_km(accuracy[anchor], radius_km):
            here = rows[stop]
            if user[here] != user[anchor] or time[here] - end > max_gap:
                break
            doubt = _doubt_km(accuracy[here], radius_km)
            if not _within(origin, (lat[here], lon[here]), radius_km + doubt):
                end = time[here]
                break
            if not doubt:
                end = time[here]
            stop += 1
        ends[n_windows] = end
        n_windows += 1
    return starts[:n_windows], ends[:n_windows]


@kernel
def sum_unit_vectors(
    rows: np.ndarray,
    lat: np.ndarray,
    lon: np.ndarray,
    accuracy: np.ndarray,
    radius_km: float,
    starts: np.ndarray,
    stops: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum and the number of each window's fixes that are not coarse."""
    total, count = np.zeros((len(starts), 3)), np.zeros(len(starts), np.int64)
    for window in range(len(starts)):
        for i in rows[starts[window] : stops[window]]:
            if not _doubt_km(accuracy[i], radius_km):
                phi, lam = math.radians(lat[i]), math.radians(lon[i])
                total[window, 0] += math.cos(phi) * math.cos(lam)
                total[window, 1] += math.cos(phi) * math.sin(lam)
                total[window, 2] += math.sin(phi)
                count[window] += 1
    return total, count


@kernel
def find_continuations(
    follows: np.ndarray, total: np.ndarray, radius_km: float
) -> np.ndarray:
    """Mark those of the stays that ``follows`` marks whose centre is where the last's was.

    A chain is measured from the centre of all of it, so that it does not creep.
    """
    continues = np.zeros(len(follows), np.bool_)
    x = y = z = 0.0
    for i in range(len(follows)):
        a, b, c = total[i, 0], total[i, 1], total[i, 2]
        if follows[i]:
            old, new = (
                math.sqrt(x * x + y * y + z * z),
                math.sqrt(a * a + b * b + c * c),
            )
            dx, dy, dz = x / old - a / new, y / old - b / new, z / old - c / new
            km = EARTH_RADIUS_KM * math.sqrt(dx * dx + dy * dy + dz * dz)
            continues[i] = km <= radius_km
        x, y, z = (x + a, y + b, z + c) if continues[i] else (a, b, c)
    return continues
