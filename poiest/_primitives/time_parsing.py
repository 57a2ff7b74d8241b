"""Reading a column of times, as microseconds since 1970."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_numeric_dtype

# Raises if the mask marks any row; it is given the problem and the cure.
Refuse = Callable[[np.ndarray, str, str], None]

_ENDS_IN_OFFSET = r"\d:\d\d(?:[.,]\d+)?\s?(?:Z|[+-]\d\d(?::?\d\d)?)$"


def parse_times(values: pd.Series, refuse: Refuse) -> tuple[np.ndarray, bool]:
    """Return microseconds, and whether they are instants rather than clock readings.

    ``refuse`` raises if the mask marks any row.
    """
    refuse(values.isna().to_numpy(), "is missing.", "Fill it in or drop the row.")
    if values.dtype == object or isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object).infer_objects()
    if is_numeric_dtype(values) and not is_bool_dtype(values):
        return _from_epoch(values, refuse), True
    if not is_datetime64_any_dtype(values):
        text = values.astype(str).str.strip()
        aware = text.str.contains(_ENDS_IN_OFFSET).to_numpy(dtype=bool)
        values = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
        refuse(
            values.isna().to_numpy(),
            "is not an ISO 8601 time.",
            "Convert it with pandas.to_datetime and a format.",
        )
        refuse(
            aware != aware[0],
            "mixes times with and without a UTC offset.",
            "Give all or none an offset.",
        )
        return pd.DatetimeIndex(values).as_unit("us").asi8, bool(aware[0])
    index = pd.DatetimeIndex(values)
    return index.as_unit("us").asi8, index.tz is not None


def _from_epoch(values: pd.Series, refuse: Refuse) -> np.ndarray:
    numbers = values.to_numpy(dtype=float)
    size = np.abs(numbers)
    # 1e11 seconds is the year 5138 and 1e11 milliseconds is 1973, so the typical
    # size tells seconds, milliseconds, microseconds and nanoseconds apart.
    step = int(np.searchsorted([1e11, 1e14, 1e17], np.median(size), side="right"))
    too_small = (size < 1e8 * 1000.0**step) & (step > 0)
    refuse(
        (size >= 1e11 * 1000.0**step) | too_small,
        "is not an epoch time in the unit of the other rows.",
        "Use one unit throughout.",
    )
    if values.dtype.kind in "iu":
        whole = values.to_numpy(dtype=np.int64)
        return whole // 1000 if step == 3 else whole * 1000 ** (2 - step)
    return np.round(numbers * 1000.0 ** (2 - step)).astype(np.int64)
