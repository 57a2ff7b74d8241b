"""Units of time. Inside the package a time is a count of microseconds since 1970."""

from typing import Any

import numpy as np

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
NO_TIME = np.iinfo(np.int64).min  # NaT


def is_weekend(clock: Any) -> Any:
    """Return 1 on Saturday and Sunday, else 0. 1 January 1970 was a Thursday."""
    return (clock // DAY + 3) % 7 // 5


def spell_time(time: int, is_instant: bool) -> str:
    """Return a time as a message shows it.

    >>> spell_time(HOUR, True)
    '1970-01-01 01:00:00+00:00'
    """
    text = str(np.datetime64(int(time), "us")).replace("T", " ").removesuffix(".000000")
    return f"{text}+00:00" if is_instant else text
