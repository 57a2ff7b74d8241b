"""A column of times once it is read, and what was wrong with it."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import pandas as pd

from poiest._primitives.time import DAY, NO_TIME

SECOND = 1_000_000
MAX_SECONDS = 9_200_000_000  # either side of 1970, to fit datetime64[ns]
_FAR_OFF = 5 * 365 * DAY


class Cause(Enum):
    """Why times were not read. Files and DataFrames each have their own cures."""

    UNREADABLE = auto()
    MIXED_ZONES = auto()
    MIXED_UNITS = auto()
    DATE_ORDER = auto()
    SERIALS = auto()
    DIGITS = auto()
    NOT_EPOCHS = auto()
    SMALL_EPOCHS = auto()
    ROUNDED = auto()


class Fault(NamedTuple):
    """Rows that were not read, and the end of a sentence that starts with one."""

    rows: np.ndarray
    cause: Cause
    problem: str


@dataclass
class TimeColumn:
    """Times as microseconds since 1970, with `NO_TIME` in the gaps."""

    micros: np.ndarray
    aware: bool  # whether they are instants rather than clock readings
    faults: list[Fault] = field(default_factory=list)
    written: pd.Series | None = None  # the text or datetimes that show the offsets
    dayfirst: bool | None = None  # the order of day and month, if the dates show it

    def fault(self, rows: np.ndarray, cause: Cause, problem: str) -> "TimeColumn":
        """Record a fault in the rows that a mask marks, if it marks any."""
        if rows.any():
            self.faults.append(Fault(rows, cause, problem))
        return self


def from_datetimes(values: pd.Series) -> TimeColumn:
    """Return a column that already has a type for times."""
    times = values.array
    if not isinstance(times, pd.arrays.DatetimeArray):
        times = pd.DatetimeIndex(values).array
    return TimeColumn(times.as_unit("us").asi8, times.tz is not None, written=values)


def refused(rows: np.ndarray, cause: Cause, problem: str) -> TimeColumn:
    """Return a column of which nothing could be read."""
    return TimeColumn(np.full(len(rows), NO_TIME), False).fault(rows, cause, problem)


def are_centuries_away(micros: np.ndarray) -> np.ndarray:
    """Mark the times that datetime64[ns] cannot hold."""
    limit = MAX_SECONDS * SECOND
    return (micros > limit) | ((micros < -limit) & (micros != NO_TIME))


def far_off(time: np.ndarray) -> np.ndarray:
    """Mark the times that lie after tomorrow, or five empty years from the median."""
    future = time > pd.Timestamp.now("UTC").value // 1000 + DAY
    past = time[~future] if future.any() else time
    if not len(past) or np.ptp(past) <= _FAR_OFF:
        return future
    past = np.sort(past)
    era = np.cumsum(np.diff(past, prepend=past[0]) > _FAR_OFF)
    usual = past[era == era[len(era) // 2]]
    return (time < usual[0]) | (time > usual[-1])
