"""The one parser of times, for files and DataFrames alike."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd

from poiest._primitives.text import as_numbers, as_text, sample
from poiest._primitives.time import NO_TIME
from poiest._primitives.time_column import Cause, TimeColumn, from_datetimes
from poiest._primitives.time_numbers import UNITS, from_numbers
from poiest._primitives.time_text import from_pattern, from_plain_iso, from_text

# Raises if the mask marks any row; it is given the problem and the cure.
Refuse = Callable[[np.ndarray, str, str], None]

_CONVERT = "Convert the column with pandas.to_datetime, giving "
_AS_TEXT = "Write it in ISO 8601, or convert it with pandas.to_datetime and a format."
_CURES = {
    Cause.UNREADABLE: _AS_TEXT,
    Cause.MIXED_ZONES: "Give all or none an offset.",
    Cause.MIXED_UNITS: "Use one unit throughout.",
    Cause.DATE_ORDER: _AS_TEXT,
    Cause.SERIALS: _CONVERT
    + "the unit 'D' and the origin '1899-12-30', or the unit 's'.",
    Cause.DIGITS: _CONVERT + "that format, or the unit 's'.",
    Cause.NOT_EPOCHS: _CONVERT + "its unit or format.",
    Cause.SMALL_EPOCHS: _CONVERT + "its unit or format.",
    Cause.ROUNDED: "Load the times again as int64 or float64; float32 rounds them.",
}


def parse_times(values: pd.Series, refuse: Refuse) -> tuple[np.ndarray, bool]:
    """Return microseconds, and whether they are instants rather than clock readings.

    ``refuse`` raises if the mask marks any row. Small numbers, as in ``[0, 60, 120]``,
    are seconds since 1970.
    """
    refuse(
        np.asarray(pd.isna(values.array)), "is missing.", "Fill it in or drop the row."
    )
    try:
        values = _with_plain_type(values)
        times = read_times(values)
    except (UnicodeDecodeError, UnicodeEncodeError) as error:
        bad = [repr(value) == repr(error.object) for value in values]
        refuse(np.array(bad), "is not valid Unicode.", _AS_TEXT)
        raise
    for rows, cause, problem in times.faults:
        if cause is not Cause.SMALL_EPOCHS or values.dtype.kind not in "iuf":
            refuse(rows, f"{problem}.", _CURES[cause])
    return times.micros, times.aware


def read_times(
    values: pd.Series, *, dayfirst: bool | None = None, time_format: str | None = None
) -> TimeColumn:
    """Read a column of times, and list its faults for the caller to judge.

    ``time_format`` is a ``strptime`` pattern, an epoch unit or "excel". Gaps are no
    fault.
    """
    values = _with_plain_type(values)
    if values.dtype.kind == "M":
        return from_datetimes(values)
    if time_format is None and (times := from_plain_iso(values)):
        return times
    if time_format in UNITS or (time_format is None and _is_numeric(values)):
        times = from_numbers(values, time_format)
    elif time_format is not None:
        times = from_pattern(_without_decimals(values), time_format)
    else:
        times = from_text(as_text(values), dayfirst)
    unread = (times.micros == NO_TIME) & np.asarray(pd.notna(values.array))
    problem = (
        f"does not match {time_format!r}" if time_format else "is not a date and time"
    )
    return times.fault(unread, Cause.UNREADABLE, problem)


def _with_plain_type(values: pd.Series) -> pd.Series:
    if values.dtype == object or isinstance(values.dtype, pd.CategoricalDtype):
        with suppress(OverflowError):  # pandas 2, for an integer past any float
            return values.astype(object).infer_objects()
    return values


def _is_numeric(values: pd.Series) -> bool:
    if values.dtype.kind in "iuf":
        return True
    numbers = as_numbers(sample(values))
    return 2 * int(np.isfinite(numbers).sum()) > len(numbers)


def _without_decimals(values: pd.Series) -> pd.Series:
    """Return text in which a float such as 20240115.0 is a run of digits."""
    return as_text(values).str.replace(r"^(\d+)\.0$", r"\1", regex=True)
