"""Read a column of offsets from UTC, in minutes."""

import numpy as np
import pandas as pd

from poiest._primitives.text import as_numbers, as_text, matches, sample
from poiest._primitives.time_text import offset_minutes
from poiest.io._cells import Table
from poiest.io._values import or_leave_out, without_gaps

_LARGEST = 14 * 60
_AS_CLOCK = r"^[+-](\d\d?:\d\d|(0\d|1[0-4])(00|30|45))$"


def holds_offsets(cells: pd.Series) -> bool:
    """Tell whether every cell in a sample is an offset, and not all of them 0."""
    minutes = _minutes(sample(cells))
    return bool(minutes.any() and _is_offset(minutes).all())


def parse_offsets(table: Table, cells: pd.Series, lon: np.ndarray) -> np.ndarray:
    """Return the minutes that local clocks are ahead of UTC, with NaN for gaps."""
    cells = without_gaps(cells)
    minutes = _minutes(cells)
    bad = ~_is_offset(minutes) & cells.notna().to_numpy()
    table.reject(bad, "is not an offset from UTC", cells, or_leave_out("utc_offset"))
    if _is_reversed(minutes, lon):
        problem = "has the wrong sign for its longitude, as JavaScript's offsets do"
        table.reject(np.abs(minutes) > 0, problem, cells, or_leave_out("utc_offset"))
    return np.where(bad, np.nan, minutes)


def _minutes(cells: pd.Series) -> np.ndarray:
    """Read ``+05:30``, or numbers whose size tells hours, minutes and seconds apart."""
    if cells.dtype.kind == "m":
        return cells.dt.total_seconds().to_numpy() / 60
    codes, distinct = pd.factorize(cells)
    text = as_text(pd.Series(distinct)).str.replace("\N{MINUS SIGN}", "-")
    text = text.str.replace(r"^(UTC|GMT|Z)$", "0", regex=True)
    text = text.str.replace(r"^(UTC|GMT)\s*", "", regex=True)
    numbers = as_numbers(text)
    size = np.abs(numbers)
    scale = np.select([size <= 14, size < 3600, size < 3.6e6], [60, 1, 1 / 60], 1 / 6e4)
    minutes = np.where(matches(text, _AS_CLOCK), offset_minutes(text), numbers * scale)
    return np.append(minutes.round(6), np.nan)[codes]


def _is_offset(minutes: np.ndarray) -> np.ndarray:
    return (np.abs(minutes) <= _LARGEST) & (minutes % 15 == 0)


def _is_reversed(minutes: np.ndarray, lon: np.ndarray) -> bool:
    """Tell whether most offsets follow the sun only with the other sign."""

    def from_sun(offset: np.ndarray) -> np.ndarray:
        return np.abs((offset - 4 * lon + 720) % 1440 - 720)

    wrong = (from_sun(minutes) > 240) & (from_sun(-minutes) < 150)
    return 2 * int(wrong.sum()) > int(np.isfinite(minutes + lon).sum())
