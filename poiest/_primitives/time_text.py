"""Times that are written as text. The whole column settles how."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa

from poiest._primitives.text import TEXT, as_numbers, cast, extract, matches
from poiest._primitives.time import NO_TIME
from poiest._primitives.time_column import (
    SECOND,
    Cause,
    TimeColumn,
    are_centuries_away,
    from_datetimes,
    refused,
)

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
_FILLER = r"(?i)\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|\bat\b|T$"
_CLEAR_DATES = ["%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y"]
_ORDERS = {
    "day-first": ["%d %m %Y", "%d %m %y"],
    "month-first": ["%m %d %Y", "%m %d %y"],
    "year-first": ["%y %m %d"],
}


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


def from_pattern(text: pd.Series, pattern: str) -> TimeColumn:
    """Read text by a ``strptime`` pattern."""
    times = from_datetimes(_strptime(text, pattern))
    times.written = text
    return times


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
    return times.where(times.dt.year.between(1679, 2260)).dt.as_unit("us")


def _from_iso(iso: pd.Series) -> TimeColumn:
    """Read ISO 8601. Times with an offset and times without go by the majority."""
    parts = extract(iso, _ISO)
    clocks = from_datetimes(_strptime(parts["clock"], "ISO8601")).micros
    marked = matches(parts["offset"], ".")
    minutes = offset_minutes(
        parts["offset"].where(matches(parts["offset"], ".."), "+0")
    )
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
