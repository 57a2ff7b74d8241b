"""When the requested visits take place."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from poiest._data.sequences import Queries, Sequences
from poiest._primitives.moments import now
from poiest._primitives.time import DAY, MINUTE, NO_TIME, spell_time
from poiest._primitives.warn import warn
from poiest._primitives.zones import Zones
from poiest.exceptions import Argument, InputWarning, mention

# How fast a phone's clock may run, in a question about the present.
CLOCK_SKEW = 10 * MINUTE


class Times(NamedTuple):
    """Each request's time or `NO_TIME`, and whether it is an instant or a local clock's."""

    given: np.ndarray
    is_instant: np.ndarray
    from_memory: bool = False  # whether the caller supplied none of the check-ins


def on_model_timeline(
    X: Sequences, last: np.ndarray, given: np.ndarray, is_instant: np.ndarray
) -> np.ndarray:
    """Return times as ``X.time`` has them, by the clocks at some check-ins.

    `NO_TIME` marks an instant whose clock reading is needed where nothing tells it.
    """
    offset, poi = X.clock[last] - X.time[last], X.poi[last]
    time = np.where(is_instant, given, given - offset)
    if not len(rows := np.flatnonzero(is_instant != X.aware)):
        return time
    if X.aware:
        guess = not len(X.pois.known.located)
        instant = X.pois.zones(poi[rows], guess=guess).to_instant(given[rows])
        time[rows] = np.where(instant == NO_TIME, time[rows], instant)
    else:
        clock = X.pois.zones(poi[rows]).to_clock(given[rows])
        time[rows] = np.where(clock == NO_TIME, NO_TIME, clock - offset[rows])
        # Across a change of the clocks, go by what has passed.
        if X.instant is not None:
            rows = rows[X.instant[last[rows]] != NO_TIME]
            passed = given[rows] - X.instant[last[rows]]
            at = X.time[last[rows]]
            time[rows] = np.where(passed < 0, at + passed, np.maximum(time[rows], at))
    return time


def told_times(
    X: Sequences,
    queries: Queries,
    times: Times,
    reject: Callable[..., None],
    points: tuple[np.ndarray, np.ndarray] | None = None,
) -> Queries:
    """Tell queries their times, or `NO_TIME`; ``points`` are the requests' lat and lon."""
    rows = np.flatnonzero((times.given != NO_TIME) & (queries.length > 0))
    last = queries.stop[rows] - 1
    time = on_model_timeline(X, last, times.given[rows], times.is_instant[rows])
    if (time < X.time[last]).any():
        queries, rows, time = _mended(X, queries, times, reject, rows, time)
    told, clock = np.full((2, len(queries)), NO_TIME)
    told[rows], clock[rows] = time, X.clock_after(queries.stop[rows] - 1, time)
    if len(rows := ((times.given != NO_TIME) & (queries.length == 0)).nonzero()[0]):
        lat, lon = np.full((2, len(queries)), np.nan) if points is None else points
        zones = Zones.at(lat[rows], lon[rows], X.pois.known.usual_zone)
        told[rows], clock[rows] = _without_history(X, times, rows, zones)
    return replace(queries, time=told, clock=clock)


def _without_history(
    X: Sequences, times: Times, rows: np.ndarray, zones: Zones
) -> tuple[np.ndarray, np.ndarray]:
    """Return newcomers' times and clocks. Where no zone is known, an instant is UTC's."""
    given, is_instant = times.given[rows], times.is_instant[rows]
    other = np.where(is_instant, zones.to_clock(given), zones.to_instant(given))
    other = np.where(other == NO_TIME, given, other)
    clock = np.where(is_instant, other, given)
    return np.where(is_instant, given, other) if X.aware else clock, clock


def _mended(
    X: Sequences,
    queries: Queries,
    times: Times,
    reject: Callable[..., None],
    rows: np.ndarray,
    time: np.ndarray,
) -> tuple[Queries, np.ndarray, np.ndarray]:
    """Resolve times that precede their history's end, and return the rows that keep a time.

    A question about the present allows for a fast clock. A stray, or a remembered row
    that lies in the future, is passed over. Anything else is the caller's mistake.
    """
    no_clock = "{} is an instant, but no coordinates tell the user's clock."
    cure = "Give the local time, with no time zone."
    reject(rows[time == NO_TIME].tolist(), "at", mention(no_clock, at=...), cure)
    stop, stray, timed = queries.stop.copy(), X.filled("stray"), time != NO_TIME
    tolerance = np.where(times.is_instant[rows], CLOCK_SKEW, DAY)
    present = np.abs(times.given[rows] - now()) < tolerance
    is_now = present & times.is_instant[rows] & times.from_memory
    for i in np.flatnonzero(timed & (time < X.time[stop[rows] - 1])).tolist():
        row, start = int(rows[i]), queries.start[rows[i]]
        latest = time[i] + CLOCK_SKEW * present[i]
        cut = start + X.time[start : stop[row]].searchsorted(latest, "right")
        if is_now[i] or stray[cut : stop[row]].all():
            stop[row], timed[i] = cut, cut > start
            time[i] = max(time[i], X.time[max(cut - 1, start)])
            continue
        at = spell_time(times.given[row], times.is_instant[row])
        user = X.users[[queries.user[row]]].tolist()[0]
        whose = "" if user is None else f" of user {user!r}"
        problem = [Argument("at", at), f" is before the last check-in{whose}."]
        reject([row], "at", problem, "Ask about a later time, or cut the history.")
        timed[i] = False
    if n := np.count_nonzero(stop < queries.stop):
        passed = (
            f"{n:,} answer(s) pass over remembered check-ins that are dated after {{}}."
        )
        cure = "Check those phones' clocks."
        warn(InputWarning(mention(passed, at=...), cure, parameter="at"))
    return replace(queries, stop=stop), rows[timed], time[timed]
