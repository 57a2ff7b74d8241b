"""Between a caller's times and the windows of a forecast."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from poiest._primitives.moments import read_duration, read_time
from poiest._primitives.time import DAY, MINUTE
from poiest.exceptions import Argument, InputError, Text
from poiest.forecasting import Bound, TimeWindows

MAX_STEPS = 3_000


def read_windows(start: Any, end: Any, freq: Any) -> TimeWindows:
    """Read one window and, with ``freq``, cut it into steps; the last may be short."""
    first, aware = read_time(start, "start")
    last, end_aware = read_time(end, "end")
    step = None if freq is None else _read_step(freq)
    if step is not None and aware != end_aware:
        raise InputError(
            [
                "To cut the window by ",
                Argument("freq"),
                ", its ends must be of one kind.",
            ],
            "Give both with a time zone, or both without. 'now' has one.",
            parameter="freq",
        )
    if step is None or last <= first:
        return TimeWindows(
            Bound(np.array([first]), aware), Bound(np.array([last]), end_aware)
        )
    if (n := -((first - last) // step)) > MAX_STEPS:
        raise InputError(
            [
                Argument("freq", freq),
                f" makes {n:,} steps, past the limit of {MAX_STEPS:,}.",
            ],
            "Make the steps longer, or the window shorter.",
            parameter="freq",
        )
    starts = np.arange(first, last, step)
    if aware and step % DAY == 0:  # whole days follow the clock when it is changed
        local = as_times(starts[:1], True, start)
        clock = local.tz_localize(None)[0] + pd.to_timedelta(
            np.arange(1, n + 1) * step, "us"
        )
        days = clock.tz_localize(
            local.tz, np.ones(n, bool), nonexistent="shift_forward"
        )
        starts = np.append(first, days.as_unit("us").asi8)
        starts = starts[starts < last]
    return TimeWindows.of(starts, np.append(starts[1:], last), aware)


def _read_step(freq: Any) -> int:
    """Read a duration, also as pandas spells a frequency: "h", or ``offsets.Hour()``."""
    if isinstance(freq, pd.offsets.BaseOffset):
        freq = freq.freqstr
    if isinstance(freq, str) and freq.isalpha():
        freq = f"1{freq}"
    if (step := read_duration(freq, "freq")) < MINUTE:
        problem: Text = [Argument("freq", freq), " is shorter than a minute."]
        raise InputError(problem, "Write it as '1h'.", parameter="freq")
    return min(step, 366 * DAY)


def window_columns(
    windows: TimeWindows, window: np.ndarray, like: Any
) -> dict[str, Any]:
    """Return the ``start`` and ``end`` of each row's window."""
    bounds = {"start": windows.start, "end": windows.end}
    return {
        name: as_times(b.times[window], b.aware, like) for name, b in bounds.items()
    }


def as_times(micros: np.ndarray, aware: bool, like: Any) -> Any:
    """Return times for a table; instants get the zone of the caller's own, or UTC."""
    times = pd.DatetimeIndex(micros.view("datetime64[us]"))
    if not aware:
        return times
    if is_list_like(like):
        like = next(iter(like.values() if isinstance(like, Mapping) else like), None)
    return times.tz_localize("UTC").tz_convert(getattr(like, "tzinfo", None) or "UTC")
