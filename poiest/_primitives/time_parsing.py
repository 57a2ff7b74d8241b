"""The one parser of times, for files and DataFrames alike."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from poiest._primitives.text import (
    TEXT,
    as_numbers,
    as_text,
    cast,
    extract,
    matches,
    sample,
)
from poiest._primitives.time import DAY, NO_TIME, SECOND

MAX_SECONDS = 9_200_000_000  # either side of 1970, to fit datetime64[ns]
_YEARS = (1679, 2260)  # the whole years that datetime64[ns] holds
_FAR_OFF = 5 * 365 * DAY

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
# These could also be epoch seconds. Round counts of seconds often end in 2000, so a
# year that comes last counts from 2001.
_DATES_OR_SECONDS = {
    "%Y%m%d%H": (10, 1980e6, 1980),
    "%y%m%d%H%M": (10, 20e8, 2020),
    "%d%m%Y": (8, 1e6, 2001),
    "%m%d%Y": (8, 1e6, 2001),
}
_PATTERNS = _DATES | _DATES_OR_SECONDS
_FEW_DIGITS = r"^\d[.,]\d{1,7}[eE]\+?(0?9|1[0-5])$"  # as in 1.70528E+12

_OFFSET = r"[+-]\d\d?(?::?\d\d)?"
_ISO = (
    r"^(?P<clock>\d{4}-\d\d-\d\d[T ]\d\d(?::\d\d(?::\d\d(?:\.\d+)?)?)?"
    r"|\d{8}T\d{4}(?:\d\d(?:\.\d+)?)?)"
    rf"(?P<offset>Z|{_OFFSET})?$"
)
_STARTS_AS_ISO = re.compile(r"\d{4}-\d\d-\d\d(?P<offset>.*[Z+-])?")
_CLOCK = (
    r"(?i)^(?P<before>|.*?[\s,T])(?P<hour>\d\d?)"
    r"(?:(?P<clock>:\d\d(?::\d\d(?:[.,]\d+)?)?)\s*(?:(?P<half>[ap])\.?m\.?)?"
    r"|\s*(?P<bare_half>[ap])\.?m\.?)"
    rf"\s*(?P<utc>Z|UTC|GMT)?(?P<offset>{_OFFSET})?(?P<after>$|[\s,].*)"
)
_WRITTEN_OFFSET = (
    r"(?i).*(?:[T:]|\d )\d\d[\d.,]*\s*(?:[AP]M\s*)?(?:UTC|GMT)?"
    rf"(?P<offset>{_OFFSET})"
)
_YEAR = r"^(?:\d\d?[-/.]\d\d?[-/.])?(?P<year>\d{4})(?:$|[-/. T])"
_FILLER = r"(?i)\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|\bat\b|T$"
_CLEAR_DATES = ["%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y"]
_ORDERS = {
    "day-first": ["%d %m %Y", "%d %m %y"],
    "month-first": ["%m %d %Y", "%m %d %y"],
    "year-first": ["%y %m %d"],
}

# Raises if the mask marks any row; it is given the problem and the cure.
Refuse = Callable[[np.ndarray, str, str], None]

_CONVERT = "Convert the column with pandas.to_datetime, giving"
_AS_TEXT = "Write it in ISO 8601, or convert it with pandas.to_datetime and a format."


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
    """Rows that were not read. ``problem`` is worded to follow the time itself."""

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
    """Mark the times after tomorrow, or beyond a gap of five years from the median."""
    future = time > pd.Timestamp.now("UTC").value // 1000 + DAY
    past = time[~future] if future.any() else time
    if not len(past) or np.ptp(past) <= _FAR_OFF:
        return future
    past = np.sort(past)
    era = np.cumsum(np.diff(past, prepend=past[0]) > _FAR_OFF)
    usual = past[era == era[len(era) // 2]]
    return (time < usual[0]) | (time > usual[-1])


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
    digits = np.char.zfill(digits, width)
    times = pd.to_datetime(digits, format=pattern, errors="coerce")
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


def from_plain_iso(values: pd.Series) -> TimeColumn | None:
    """Read a column that is ISO 8601 throughout, which is quick; else return None."""
    first = values.array[0] if len(values) else None
    if not (isinstance(first, str) and (start := _STARTS_AS_ISO.match(first))):
        return None
    aware = start["offset"] is not None
    try:
        strings = pa.array(values.array, from_pandas=True)
        times = cast(strings, pa.timestamp("us", "UTC" if aware else None))
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return None
    micros = times.view(np.int64)
    if are_centuries_away(micros).any():
        return None
    return TimeColumn(micros, aware, written=values)


def from_text(text: pd.Series, dayfirst: bool | None) -> TimeColumn:
    """Read dates and clock times in their usual spellings."""
    other = ~matches(text, _ISO) & text.notna().to_numpy()
    if not other.any():
        return _from_iso(text)
    dates, clocks = _split(text[other])
    readings = _read_dates(dates.drop_duplicates())
    if dayfirst is None:
        if doubt := _doubt(readings):
            date, problem = doubt
            rows = other.copy()
            rows[other] = (dates == date).to_numpy()
            return refused(rows, Cause.DATE_ORDER, problem)
        orders = readings.dropna(how="all").dropna(axis=1).columns.tolist()
    else:
        orders = ["day-first" if dayfirst else "month-first"]
    days = dates.map(readings[orders[0]].dt.strftime("%Y-%m-%d")).astype(TEXT)
    iso = text.copy()
    iso[other] = (days + "T" + clocks).array
    times = _from_iso(iso)
    if orders in (["day-first"], ["month-first"]):
        times.dayfirst = orders == ["day-first"]
    return times


def written_offsets(times: TimeColumn) -> np.ndarray:
    """Return the offsets in minutes that times were written with; ``Z`` gives NaN."""
    if not times.aware or times.written is None:
        return np.full(len(times.micros), np.nan)
    if times.written.dtype.kind == "M":
        clocks = pd.DatetimeIndex(times.written).tz_localize(None).as_unit("us").asi8
        return (clocks - times.micros) / (60 * SECOND)
    text = times.written.astype(TEXT)
    if text.str.endswith("Z", na=True).all():
        return np.full(len(text), np.nan)
    return offset_minutes(extract(text, _WRITTEN_OFFSET)["offset"])


def offset_minutes(text: pd.Series) -> np.ndarray:
    """Read ``+05:30``, ``-0500`` or ``+8`` as minutes; anything else gives NaN."""
    codes, distinct = pd.factorize(text)
    minutes = np.full(len(distinct) + 1, np.nan)
    for i, offset in enumerate(distinct):
        if found := re.fullmatch(r"([+-])([01]?\d)(?::?([0-5]\d))?", offset):
            sign, hours, rest = found.groups("0")
            minutes[i] = int(f"{sign}1") * (60 * int(hours) + int(rest))
    return minutes[codes]


def _strptime(text: pd.Series, pattern: str) -> pd.Series:
    # Whatever the pattern, pandas would read "now" and "today" from the clock.
    text = text.where(matches(text, r"\d"))
    aware = "%z" in pattern.lower()
    times = pd.to_datetime(text, format=pattern, errors="coerce", utc=aware)
    return times.where(times.dt.year.between(*_YEARS)).dt.as_unit("us")


def _from_iso(iso: pd.Series) -> TimeColumn:
    """Read ISO 8601. If only some times have an offset, the minority is at fault."""
    parts = extract(iso, _ISO)
    clocks = from_datetimes(_strptime(parts["clock"], "ISO8601")).micros
    offset = parts["offset"]
    marked = matches(offset, ".")
    minutes = offset_minutes(offset.where(matches(offset, ".."), "+0"))  # Z is +0
    read = (clocks != NO_TIME) & ~np.isnan(minutes)
    shift = np.where(read, minutes, 0).astype(np.int64) * 60 * SECOND
    votes = marked[read]
    aware = bool(2 * votes.sum() + votes[:1].sum() > len(votes))
    times = TimeColumn(np.where(read, clocks - shift, NO_TIME), aware, written=iso)
    problem = f"has {'no' if aware else 'a'} UTC offset, unlike the other times"
    return times.fault(read & (marked != aware), Cause.MIXED_ZONES, problem)


def _split(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return the dates as they are written, and the clock times in ISO 8601."""
    parts = extract(text, _CLOCK)
    dates = (parts["before"].str.strip() + " " + parts["after"]).fillna(text)
    parts = parts.fillna({"hour": "0"}).fillna("")
    hour = as_numbers(parts["hour"]).astype(int)
    half = parts["half"] + parts["bare_half"]
    of_twelve = matches(half, ".") & (hour <= 12)
    hour = np.where(of_twelve, hour % 12 + 12 * matches(half, "[pP]"), hour)
    hours = pd.array([f"{n:02}" for n in range(100)], dtype=TEXT).take(hour)
    clock = parts["clock"].replace("", ":00").str.replace(",", ".")
    offset = parts["offset"].mask((parts["offset"] == "") & (parts["utc"] != ""), "Z")
    return dates.str.strip(), pd.Series(hours, text.index) + clock + offset


def _read_dates(dates: pd.Series) -> pd.DataFrame:
    """Return what each date means in each order of day, month and year."""
    words = (
        dates.str.replace(_FILLER, "", regex=True)
        .str.replace(r"(\d)(st|nd|rd|th)\b", r"\1", regex=True)
        .str.replace(r"([A-Za-z]{3})[a-z]+", r"\1", regex=True)
        .str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", regex=True)
        .str.replace(r"[\s,./年月日-]+", " ", regex=True)
        .str.strip()
    )
    clear = _first_reading(words, _CLEAR_DATES)
    readings = {
        order: clear.fillna(_first_reading(words, patterns))
        for order, patterns in _ORDERS.items()
    }
    return pd.DataFrame(readings).set_axis(dates)


def _first_reading(words: pd.Series, patterns: list[str]) -> pd.Series:
    days = _strptime(words, patterns[0])
    for pattern in patterns[1:]:
        days = days.fillna(_strptime(words, pattern))
    return days


def _doubt(readings: pd.DataFrame) -> tuple[str, str] | None:
    """Return a date that leaves the order open, and why, unless one order fits all."""
    readings = readings.dropna(how="all")
    fitting = readings.dropna(axis=1)
    if fitting.columns.empty:
        day, month = (readings[order].isna().idxmax() for order in list(_ORDERS)[:2])
        return day, f"is not day-first, but {month!r} is not month-first"
    disputed = fitting.ne(fitting.iloc[:, 0], axis=0).any(axis=1)
    if disputed.any():
        orders = " or ".join(fitting.columns)
        return disputed.idxmax(), f"could be {orders}, and no other date settles it"
    return None


_CURES = {
    Cause.UNREADABLE: _AS_TEXT,
    Cause.MIXED_ZONES: "Give all or none an offset.",
    Cause.MIXED_UNITS: "Use one unit throughout.",
    Cause.DATE_ORDER: _AS_TEXT,
    Cause.SERIALS: f"{_CONVERT} the unit 'D' and the origin '1899-12-30', or the unit 's'.",
    Cause.DIGITS: f"{_CONVERT} that format, or the unit 's'.",
    Cause.NOT_EPOCHS: f"{_CONVERT} its unit or format.",
    Cause.SMALL_EPOCHS: f"{_CONVERT} its unit or format.",
    Cause.ROUNDED: "Load the times again as int64 or float64; float32 rounds them.",
}


def parse_times(values: pd.Series, refuse: Refuse) -> tuple[np.ndarray, bool]:
    """Return microseconds, and whether they are instants rather than clock readings.

    ``refuse`` raises if the mask marks any row. Small numbers, as in ``[0, 60, 120]``,
    are seconds since 1970.
    """
    missing = np.asarray(pd.isna(values.array))
    refuse(missing, "is missing.", "Fill it in or drop the row.")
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
        # A float such as 20240115.0 is read as its digits.
        text = as_text(values).str.replace(r"^(\d+)\.0$", r"\1", regex=True)
        times = from_datetimes(_strptime(text, time_format))
        times.written = text
    else:
        times = from_text(as_text(values), dayfirst)
    unread = (times.micros == NO_TIME) & np.asarray(pd.notna(values.array))
    problem = "is not a date and time"
    if time_format:
        problem = f"does not match {time_format!r}"
    if unread.any():
        year = as_numbers(extract(as_text(values), _YEAR)["year"])
        far = unread & ((year < _YEARS[0]) | (year > _YEARS[1]))
        times.fault(far, Cause.UNREADABLE, "has a year that is out of range")
        unread &= ~far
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
