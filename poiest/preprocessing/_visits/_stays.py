"""From GPS fixes to stays, by the sliding window of Li et al. (2008).

The kernels read only the fixes at ``rows``, which are in order of user and time, so
that leaving some out copies no column. Times and durations are microseconds. A fix is
*coarse* if its accuracy is worse than the radius of a window.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from poiest._primitives.arrays import starts_run
from poiest._primitives.compiled import kernel
from poiest._primitives.geo import EARTH_RADIUS_KM
from poiest._primitives.people import MAX_KM_AN_HOUR
from poiest._primitives.time import DAY, HOUR, MINUTE
from poiest.preprocessing._visits._rows import Fixes, Stays
from poiest.preprocessing._visits._spatial import normalize

Point = tuple[float, float]  # latitude and longitude

_MAX_SPEED = MAX_KM_AN_HOUR / HOUR  # km a microsecond
_KM_PER_DEGREE = math.radians(EARTH_RADIUS_KM)
_BRIEF = 5 * MINUTE  # an absence that does not end a stay
NEVER = np.iinfo(np.int64).max
REPEATED = "repeated"
OF_OTHER_DEVICES = "of a second device"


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
    """Return how far off a coarse fix may be, or 0 for any other.

    That is twice its accuracy, because one fix in three is farther off than it states.
    """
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
        a = lat[before], lon[before]
        b = lat[here], lon[here]
        c = lat[after], lon[after]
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

    A coarse fix closes a window that it cannot be in, and is otherwise ignored.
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
    """Mark the stays that continue the one before: soon after, and at its spot.

    ``follows`` marks those that are soon enough, and ``total`` sums each stay's fixes.
    A chain is measured from the centre of all of it, so that it does not creep.
    """
    continues = np.zeros(len(follows), np.bool_)
    x = y = z = 0.0
    for i in range(len(follows)):
        a, b, c = total[i, 0], total[i, 1], total[i, 2]
        if follows[i]:
            old = math.sqrt(x * x + y * y + z * z)
            new = math.sqrt(a * a + b * b + c * c)
            dx, dy, dz = x / old - a / new, y / old - b / new, z / old - c / new
            km = EARTH_RADIUS_KM * math.sqrt(dx * dx + dy * dy + dz * dz)
            continues[i] = km <= radius_km
        x, y, z = (x + a, y + b, z + c) if continues[i] else (a, b, c)
    return continues


class Window(NamedTuple):
    """The settings that find stays, with durations in microseconds."""

    radius_km: float
    place_radius_km: float
    min_stay: int
    max_gap: int


class Detection(NamedTuple):
    """The stays in some fixes. The other arrays hold positions in those fixes.

    Detecting again from one of the ``restarts`` gives the same stays from there on,
    whatever fixes are added after its time in ``final``.
    """

    stays: Stays
    distinct: np.ndarray  # the fixes that have a place, once each and in order
    left_out: dict[str, np.ndarray]  # by the reason
    restarts: np.ndarray
    final: np.ndarray


def find_stays(fixes: Fixes, window: Window) -> Detection:
    """Detect the stays in fixes that are in order of user and time."""
    fixes = Fixes(*map(read_only, vars(fixes).values()))
    missing, zero = np.isnan(fixes.lat), (fixes.lat == 0) & (fixes.lon == 0)
    distinct, repeated = _drop_repeats(np.flatnonzero(~(missing | zero)), fixes)
    rows, of_others = _follow_one_device(distinct, fixes, window)
    columns = fixes.user, fixes.time, fixes.lat, fixes.lon, fixes.accuracy
    jump = find_jumps(rows, *columns, window.radius_km, window.min_stay)
    sound = rows[~jump]
    coarse = np.flatnonzero(fixes.accuracy > np.float64(1000 * window.radius_km))
    if len(coarse):
        coarse = np.intersect1d(coarse, sound)
    left_out = {
        "without coordinates": np.flatnonzero(missing),
        "at latitude 0 and longitude 0": np.flatnonzero(zero),
        REPEATED: repeated,
        OF_OTHER_DEVICES: of_others,
        "that jumped away and back": rows[jump],
        "with an accuracy worse than the radius": coarse,
    }
    stays, restarts, final = _stays_of_windows(sound, fixes, window)
    return Detection(stays, distinct, left_out, restarts, final)


def joined(stays: Stays, follows: np.ndarray, km: float) -> tuple[Stays, np.ndarray]:
    """Make one stay of those that follow each other at one spot; mark the first parts."""
    total = stays.xyz * stays.n_fixes[:, None]
    is_first = ~find_continuations(follows, total, km)
    first = np.flatnonzero(is_first)
    is_whole = np.diff(first, append=len(stays)) == 1
    xyz = normalize(np.add.reduceat(total, first))
    xyz[is_whole] = stays.xyz[first[is_whole]]  # to the last digit
    end = np.maximum.reduceat(stays.end, first)
    n_fixes = np.add.reduceat(stays.n_fixes, first)
    return replace(stays[first], end=end, xyz=xyz, n_fixes=n_fixes), is_first


def follows_within(stays: Stays, gap: int) -> np.ndarray:
    """Mark the stays that begin at most ``gap`` after their user's last one ended."""
    return ~starts_run(stays.user) & (stays.time - np.roll(stays.end, 1) <= gap)


def _stays_of_windows(
    rows: np.ndarray, fixes: Fixes, window: Window
) -> tuple[Stays, np.ndarray, np.ndarray]:
    """Return the fields ``stays``, ``restarts`` and ``final`` of a `Detection`."""
    where = fixes.lat, fixes.lon, fixes.accuracy, window.radius_km
    start, end = find_windows(rows, fixes.user, fixes.time, *where, window.max_gap)
    stop, first = np.append(start[1:], len(rows))[: len(start)], fixes[rows[start]]
    long = np.flatnonzero(end - first.time >= window.min_stay)
    total, n_fixes = sum_unit_vectors(rows, *where, start[long], stop[long])
    user, time, offset = first.user[long], first.time[long], first.utc_offset[long]
    parts = Stays(user, time, end[long], normalize(total), n_fixes, offset)
    brief = min(_BRIEF, window.min_stay, window.max_gap)
    follows = follows_within(parts, brief)
    stays, is_first = joined(parts, follows, window.place_radius_km)

    # Detection can restart at a window, unless the stay before could still be joined.
    latest = long.searchsorted(np.arange(len(start)), "right") - 1
    whose, reach = np.append(user, -1)[latest], np.append(parts.end, 0)[latest] + brief
    is_fresh = (first.user != whose) | (first.time > reach)
    is_fresh[long] = is_first
    # A window is final two fixes later: one closes it, and the next rules out a jump.
    witness = fixes[rows[np.minimum(stop + 1, len(rows) - 1)]]
    is_closed = (stop + 1 < len(rows)) & (witness.user == first.user)
    final = np.where(is_closed, witness.time, NEVER)
    return stays, rows[start[is_fresh]], final[is_fresh]


def read_only(values: np.ndarray) -> np.ndarray:
    """Give every input one array type, so that each kernel is compiled once."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view


def _drop_repeats(rows: np.ndarray, fixes: Fixes) -> tuple[np.ndarray, np.ndarray]:
    """Order simultaneous fixes by position; return the rows kept and the repeats."""
    follows = _equal_to_previous(rows, fixes.user, fixes.time)
    tied = np.flatnonzero(follows | np.roll(follows, -1))
    columns = fixes.user, fixes.time, fixes.lat, fixes.lon, fixes.device
    keys = [column[rows[tied]] for column in (fixes.accuracy, *columns[::-1])]
    rows[tied] = rows[tied][np.lexsort(keys)]
    repeats = tied[_equal_to_previous(rows[tied], *columns)]
    return np.delete(rows, repeats), rows[repeats]


def _equal_to_previous(rows: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    equal = np.ones(len(rows), dtype=bool)
    for column in columns:
        equal &= ~starts_run(column[rows])
    return equal


def _follow_one_device(
    rows: np.ndarray, fixes: Fixes, window: Window
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of one device for each user and day, and the other rows.

    It is the device that moved most, else that of the day before, else the one with
    most fixes. A tablet that lies at home then says nothing of where its owner is.
    """
    if not fixes.device.any():
        return rows, rows[:0]
    user, device = fixes.user[rows], fixes.device[rows]
    day = np.cumsum(starts_run(user) | starts_run(fixes.time[rows] // DAY))
    order = np.lexsort((device, day))
    is_first = starts_run(day[order]) | starts_run(device[order])
    track = np.zeros(len(fixes), np.int32)  # one device's fixes of one day
    track[rows[order]] = np.cumsum(is_first) - 1
    precise = rows[order][~(fixes.accuracy[rows[order]] > 1000 * window.radius_km)]
    where = fixes.lat, fixes.lon, fixes.accuracy, window.radius_km
    start, _ = find_windows(precise, read_only(track), fixes.time, *where, DAY)
    moves = np.bincount(track[precise[start]], minlength=is_first.sum())
    first = order[is_first]
    chosen = _best_tracks(
        user[first], day[first], device[first], moves, np.bincount(track[rows])
    )
    is_followed = chosen[track[rows]]
    return rows[is_followed], rows[~is_followed]


def _best_tracks(
    user: np.ndarray,
    day: np.ndarray,
    device: np.ndarray,
    moves: np.ndarray,
    n_fixes: np.ndarray,
) -> np.ndarray:
    """Mark one track of each day. The tracks are in order of user and day."""
    chosen = np.ones(len(day), dtype=bool)
    bounds = np.append(np.flatnonzero(starts_run(day)), len(day))
    best = bounds[:-1].copy()
    for i in np.flatnonzero(np.diff(bounds) > 1):
        rivals, before = np.arange(bounds[i], bounds[i + 1]), best[i - 1]
        same = (i > 0) & (user[rivals] == user[before])
        same &= device[rivals] == device[before]
        best[i] = rivals[np.lexsort((n_fixes[rivals], same, moves[rivals]))[-1]]
        chosen[rivals] = rivals == best[i]
    return chosen
