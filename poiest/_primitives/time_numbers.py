"""Times that are written as numbers: epochs, serials and runs of digits."""

import numpy as np
import pandas as pd

from poiest._primitives.text import as_numbers, matches, sample
from poiest._primitives.time import NO_TIME
from poiest._primitives.time_column import (
    MAX_SECONDS,
    SECOND,
    Cause,
    TimeColumn,
    refused,
)

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
UNITS = (*PER_SECOND, "excel")

# Numbers give their meaning away by falling in the years 1980 to 2100.
_EPOCHS = (315_532_800, 4_102_444_800)
_SERIALS = (29_221, 73_051)
_SERIAL_OF_1970 = 25_569
# Each pattern of digits has its width, its smallest number and its first year.
_DATES = {
    "%Y%m%d": (8, 1980e4, 1980),
    "%Y%m%d%H%M": (12, 1980e8, 1980),
    "%Y%m%d%H%M%S": (14, 1980e10, 1980),
}
# These could also be seconds. Round counts of seconds often end in 2000.
_DATES_OR_SECONDS = {
    "%Y%m%d%H": (10, 1980e6, 1980),
    "%y%m%d%H%M": (10, 20e8, 2020),
    "%d%m%Y": (8, 1e6, 2001),
    "%m%d%Y": (8, 1e6, 2001),
}
_PATTERNS = _DATES | _DATES_OR_SECONDS
_FEW_DIGITS = r"^\d[.,]\d{1,7}[eE]\+?(0?9|1[0-5])$"  # as in 1.70528E+12


def from_numbers(values: pd.Series, unit: str | None) -> TimeColumn:
    """Read numbers in one of the `UNITS`, or let their size tell what they are."""
    numbers = as_numbers(values)
    given = ~np.isnan(numbers)
    if _is_rounded(values, numbers[given], unit):
        problem = "has too few digits to hold a time to the second"
        return refused(given, Cause.ROUNDED, problem)
    if unit == "excel":
        seconds = np.round((numbers - _SERIAL_OF_1970) * 86_400)
        return TimeColumn(_to_micros(seconds, 1), aware=False)
    if unit is not None or not given.any():
        return TimeColumn(_to_micros(numbers, PER_SECOND[unit or "s"]), aware=True)

    some = numbers[given][:: given.sum() // 1000 + 1]
    if _are_serials(some):
        problem = "could be a spreadsheet's serial number of a day, or seconds"
        return refused(given, Cause.SERIALS, problem)
    if pattern := _pattern_of(some):
        if pattern in _DATES and not (some % 1).any():
            return TimeColumn(_read_digits(numbers, pattern), aware=False)
        problem = f"could be the digits of a date, as in {pattern!r}, or epoch seconds"
        return refused(given, Cause.DIGITS, problem)
    return _from_epochs(numbers, some)


def _is_rounded(values: pd.Series, numbers: np.ndarray, unit: str | None) -> bool:
    """Tell whether a narrow float, or a spreadsheet's display, has cut the digits."""
    if values.dtype.kind not in "iuf":
        short = matches(sample(values), _FEW_DIGITS)
        return 2 * int(short.sum()) > len(short)
    dtype = getattr(values.dtype, "numpy_dtype", values.dtype)
    if dtype not in (np.float16, np.float32):
        return False
    step = np.spacing(dtype.type(np.abs(numbers).max(initial=0)))
    return bool(float(step) * (86_400 if unit == "excel" else 1) > 1)


def _are_serials(numbers: np.ndarray) -> bool:
    if (numbers % 1).any():  # among fractions of days, a zero stands for a gap
        numbers = numbers[numbers != 0]
    return bool(_within(numbers, *_SERIALS).mean() > 0.9)


def _pattern_of(numbers: np.ndarray) -> str | None:
    """Return the first pattern under which most of the numbers spell a date."""
    middle = np.median(numbers)
    for pattern, (width, smallest, _) in _PATTERNS.items():
        if smallest <= middle < 10**width:
            read = _read_digits(np.floor(numbers), pattern) != NO_TIME
            if read.mean() > 0.5:
                return pattern
    return None


def _read_digits(numbers: np.ndarray, pattern: str) -> np.ndarray:
    width, smallest, first_year = _PATTERNS[pattern]
    fits = _within(numbers, smallest, 10**width - 1) & (numbers % 1 == 0)
    digits = np.where(fits, numbers, 0).astype(np.int64).astype(str)
    times = pd.to_datetime(
        np.char.zfill(digits, width), format=pattern, errors="coerce"
    )
    plausible = _within(times.year.to_numpy(), first_year, 2099)
    return np.where(plausible, times.as_unit("us").asi8, NO_TIME)


def _from_epochs(numbers: np.ndarray, some: np.ndarray) -> TimeColumn:
    """Read epochs in the unit that puts most of a sample in our own time."""
    given = ~np.isnan(numbers)
    fits = {n: _within(some / n, *_EPOCHS).sum() for n in PER_SECOND.values()}
    scale = max(fits, key=fits.__getitem__)
    times = TimeColumn(_to_micros(numbers, scale), aware=True)
    if not fits[scale]:
        small = np.median(np.abs(some)) < _EPOCHS[0]
        cause = Cause.SMALL_EPOCHS if small else Cause.NOT_EPOCHS
        times.fault(given, cause, "is not an epoch time from 1980 to 2100 in any unit")
    too_small = (scale > 1) & (np.abs(numbers) < 1e8 * scale)
    return times.fault(
        given & (too_small | (times.micros == NO_TIME)),
        Cause.MIXED_UNITS,
        "is not an epoch time in the unit of the other rows",
    )


def _to_micros(numbers: np.ndarray, per_second: int) -> np.ndarray:
    valid = np.abs(numbers) < MAX_SECONDS * float(per_second)
    micros = np.round(np.where(valid, numbers, 0) * (SECOND / per_second))
    return np.where(valid, micros.astype(np.int64), NO_TIME)


def _within(numbers: np.ndarray, low: float, high: float) -> np.ndarray:
    return (numbers >= low) & (numbers <= high)
