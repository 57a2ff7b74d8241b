"""When venues are open, from OpenStreetMap's ``opening_hours`` syntax.

The `opening_hours` library parses and evaluates. This module reads an expression as
its writer meant it: slips are mended, doubt counts as open, and the next day's rule
does not cut a night short.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, cached_property, lru_cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from opening_hours import (  # type: ignore[attr-defined]  # its stub lacks the errors
    OpeningHours,
    ParserError,
    State,
    UnknownCountryError,
)

from poiest._primitives.arrays import pair_key
from poiest._primitives.frozen import Frozen
from poiest._primitives.limits import MAX_OPENING_HOURS
from poiest._primitives.time import MINUTE, WEEK
from poiest._primitives.warn import warn
from poiest._primitives.zones import zone_at
from poiest.exceptions import InputWarning

# An expression, and the coordinates if it depends on them.
Schedule = tuple[str, tuple[float, float] | None]

_EPOCH = datetime(1970, 1, 1)
_WEEKS_CACHED = 64
_DAY, _WEEK = 24 * 60, 7 * 24 * 60  # in minutes


def _as_clock(time: re.Match[str]) -> str:
    """Write 9h, 9.30 or 9:30pm as a clock time."""
    hour, minute, half = [*time.groups(), None][:3]
    hours = int(hour or 0)
    if half and hours <= 12:
        hours = hours % 12 + 12 * (half in "pP")
    return f"{hours:02}:{minute or '00'}"


_WEEKDAY = r"(?:Mo|Tu|We|Th|Fr|Sa|Su)"
_DAY_OR_HOLIDAY = rf"(?:{_WEEKDAY}|PH|SH)"
_SLIPS: list[tuple[re.Pattern[str], Any]] = [
    (re.compile(pattern, re.IGNORECASE), mended)
    for pattern, mended in [
        (r"\s+", " "),
        (r" ?[-\u2010-\u2015\u2212~] ?(?!\d+ day)", "-"),
        (r"^[ ;]+|[ ;,.]+$|;(?= ?;)", ""),
        (r"\b(?:(mo)n|(tu)es?|(we)d(?:nes)?|(th)u(?:rs?)?)(?:days?)?\b", r"\1\2\3\4"),
        (r"\b(?:(fr)i|(sa)t(?:ur)?|(su)n)(?:days?)?\b", r"\1\2\3"),
        (r"(?<=\w) to (?=\w)", "-"),
        (r"\b(\d\d?)(?:[.h]([0-5]\d)\b(?![.:]\d)|h\b)", _as_clock),
        (r"\b(\d\d?)(?::(\d\d))? ?([ap])\.?m\b\.?", _as_clock),
        (r"(-\d\d?:\d\d) (?=\d\d?:\d\d-)", r"\1,"),
        (r"\bph\b", "PH"),
        (r"\bsh\b", "SH"),
        (rf"\b({_DAY_OR_HOLIDAY}), (?={_DAY_OR_HOLIDAY}\b)", r"\1,"),
        (rf"\b({_DAY_OR_HOLIDAY}): ?(?=\d|off|closed)", r"\1 "),
        (rf"(:\d\d|off|closed)(?: ?, ?| )(?={_DAY_OR_HOLIDAY}\b\S* \w)", r"\1, "),
    ]
]
# The rest of these patterns read the library's own spelling of an expression.
_COMMENT = re.compile(r' ?"[^"]*"')
_SUN = re.compile("dawn|sunrise|sunset|dusk")
_HOLIDAYS = re.compile(r"\b[PS]H\b")
_UNCERTAIN = re.compile(r'\+(?!\d)|unknown|"')
_TIME = rf"\d\d:\d\d|{_SUN.pattern}|\((?:{_SUN.pattern})[+-]\d\d:\d\d\)"
_SPAN = re.compile(rf"({_TIME})(?:-({_TIME})|(?=\+))(\+?)(?:/[\d:]+)?")
_WEEKLY = re.compile(rf"(?:{_DAY_OR_HOLIDAY}|\d\d:\d\d|24/7|closed|unknown|[-+,;| ])*")
_NIGHTS_END = "06:00"  # of hours with an open end, such as 18:00+
_NO_NIGHT = "23:58-23:59"  # holds a rule's place among the hours after midnight


class _Rule(NamedTuple):
    """An expression, with as much of the venue's place as it depends on."""

    text: str
    country: str | None = None
    point: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Schedules(Frozen):
    """Distinct schedules; a position is a code. An unknown state counts as open."""

    items: tuple[Schedule, ...] = ()

    def __len__(self) -> int:
        return len(self.items)

    def is_open(self, code: np.ndarray, clock: np.ndarray) -> np.ndarray:
        """Tell whether schedules are open at local clock readings."""
        result = np.empty(len(code), dtype=bool)
        week, minute = clock // WEEK, clock % WEEK // MINUTE
        for number in np.unique(week).tolist():
            rows = week == number
            changes = self._changes(number, code[rows])
            wanted = pair_key(code[rows], minute[rows])
            result[rows] = changes.searchsorted(wanted, "right") % 2
        return result

    def open_minutes(self, code: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """Return (n_codes, n_edges - 1) the minutes open between clock readings."""
        total = np.zeros((len(code), len(edges)))
        for week in range(edges[0] // WEEK, edges[-1] // WEEK + 1):
            changes = np.append(0, self._changes(week, code))
            # Changes alternate between opening and closing.
            opened = np.cumsum(
                np.diff(changes, prepend=0) * (np.arange(len(changes)) % 2 == 0)
            )
            minute = np.clip(edges - week * WEEK, 0, WEEK) / MINUTE
            total += np.interp(pair_key(code[:, None], 0) + minute, changes, opened)
        return np.diff(total)

    def _changes(self, week: int, code: np.ndarray) -> np.ndarray:
        """Return a week's (code, minute) keys of openings and closings, in order.

        They cover the given codes and those asked about before, and no others.
        """
        done, keys = self._weeks.get(week) or (np.zeros(len(self), bool), code[:0])
        if len(new := np.unique(code[~done[code]])):
            more = [
                number << 32 | minute
                for number in new.tolist()
                for minute in _changes_of(_rule_of(self.items[number]), week)
            ]
            keys = np.sort(np.append(keys, np.array(more, np.int64)), kind="stable")
            done = done.copy()  # another thread may hold the old pair
            done[new] = True
            if len(self._weeks) > _WEEKS_CACHED:
                self._weeks.clear()
            self._weeks[week] = done, keys
        return keys

    @cached_property
    def _weeks(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        return {}


def read_schedules(
    known: Schedules, texts: pd.Series, lat: np.ndarray, lon: np.ndarray
) -> tuple[Schedules, np.ndarray]:
    """Return ``known`` with more schedules, and the code of each of ``texts``.

    Hours that cannot be read get -1, for always open. One warning reports them, with
    those that are uncertain and those whose holidays or sunsets are not known.
    """
    numbers = {schedule: i for i, schedule in enumerate(known.items)}
    codes = np.full(len(texts), -1)
    doubts: dict[str, list[int]] = {}
    places = zip(lat.round(2).tolist(), lon.round(2).tolist(), strict=True)
    for row, (text, place) in enumerate(zip(texts, places, strict=True)):
        expression = _understood(text) if isinstance(text, str) else None
        if expression is None:
            doubts.setdefault("cannot be read, and count as open", []).append(row)
            continue
        is_local = _HOLIDAYS.search(expression) or _SUN.search(expression)
        schedule = expression, place if is_local and not np.isnan(place[0]) else None
        codes[row] = numbers.setdefault(schedule, len(numbers))
        if doubt := _doubt(schedule):
            doubts.setdefault(doubt, []).append(row)
    if doubts:
        warn(_report(doubts, texts))
    return Schedules(tuple(numbers)) if len(numbers) > len(known) else known, codes


def _doubt(schedule: Schedule) -> str | None:
    text, country, point = _rule_of(schedule)
    # Of school holidays the library knows a few single days at most.
    if any(kind == "SH" or not country for kind in _HOLIDAYS.findall(text)):
        return "name holidays of an unknown calendar, which count as ordinary days"
    if point is None and _SUN.search(text):
        return "follow the sun without coordinates, so it shines from 07:00 to 19:00"
    if _UNCERTAIN.search(schedule[0]):
        return "are uncertain, and count as open where they are"
    return None


def _report(doubts: dict[str, list[int]], texts: pd.Series) -> InputWarning:
    findings = [
        f"The opening hours of {len(rows):,} of the catalogue's POIs {doubt}, such as "
        f"{str(texts.iloc[rows[0]])[:80]!r} in row {texts.index[rows[0]]}."
        for doubt, rows in doubts.items()
    ]
    return InputWarning(
        " ".join(findings),
        "For exact hours, write them as in 'Mo-Fr 09:00-18:00; Dec 25 off'.",
        column=texts.name,
        parameter="pois",
    )


@lru_cache(2**16)
def _understood(text: str) -> str | None:
    """Return an expression in the library's spelling, or None if it is not one."""
    if len(text) > MAX_OPENING_HOURS:
        return None
    for slip, mended in _SLIPS:
        text = slip.sub(mended, text)
    try:
        text = str(OpeningHours(text))
    except ParserError:
        return None
    rules = re.split(r"; |, | \|\| ", _COMMENT.sub("", text))
    says_only_when_shut = all(rule.endswith("closed") for rule in rules)
    return f"24/7; {text}" if says_only_when_shut and "24/7" not in text else text


@lru_cache(2**16)
def _rule_of(schedule: Schedule) -> _Rule:
    """Return what a schedule has in common with all that open and close with it."""
    expression, point = schedule
    text = _COMMENT.sub("", _understood(expression) or "24/7")
    has_holidays = point is not None and _HOLIDAYS.search(text)
    country = _countries().get(zone_at(*point)) if point and has_holidays else None
    return _Rule(
        text,
        country if _has_calendar(country) else None,
        point if _SUN.search(text) else None,
    )


@cache
def _countries() -> dict[str, str]:
    """Return the country of each time zone."""
    lines = files("tzdata.zoneinfo").joinpath("zone.tab").read_text("utf-8").split("\n")
    rows = [line.split("\t") for line in lines if "\t" in line and line[0] != "#"]
    return {row[2]: row[0] for row in rows}


@cache
def _has_calendar(country: str | None) -> bool:
    """Tell whether the library knows a country's public holidays."""
    try:
        return bool(country and OpeningHours("PH", country=country).next_change())
    except UnknownCountryError:
        return False


@lru_cache(2**12)
def _has_holiday(country: str, week: int) -> bool:
    """Tell whether a week, or the day before it, has a holiday of either kind."""
    return any(_open_spans(_Rule("PH,SH", country), week * _WEEK - _DAY, _WEEK + _DAY))


def _changes_of(rule: _Rule, week: int) -> tuple[int, ...]:
    """Return the minutes of a week at which a rule opens and closes, in turn."""
    if _is_weekly(rule.text) and not (
        rule.country and _has_holiday(rule.country, week)
    ):
        return _evaluate(_Rule(rule.text), 0)  # all ordinary weeks are alike
    return _evaluate(rule, week)


@lru_cache(2**16)
def _is_weekly(text: str) -> bool:
    return bool(_WEEKLY.fullmatch(text))


@lru_cache(2**16)
def _evaluate(rule: _Rule, week: int) -> tuple[int, ...]:
    days, nights = _cut_at_midnight(rule.text)
    spans = list(_open_spans(rule._replace(text=days), week * _WEEK, _WEEK))
    if nights:
        # Counted from a day earlier, each night falls on the morning after its rule's day.
        hours = _open_spans(rule._replace(text=nights), week * _WEEK - _DAY, _WEEK)
        spans += filter(None, map(_night_of, hours))
    changes: list[int] = []
    for opens, closes in sorted(spans):
        if changes and opens <= changes[-1]:
            changes[-1] = max(changes[-1], closes)
        else:
            changes += [opens, closes]
    return tuple(changes)


def _night_of(span: tuple[int, int]) -> tuple[int, int] | None:
    """Return the part that runs from a span's last midnight, unless it fills the day."""
    opens, closes = span
    midnight = closes - closes % _DAY
    is_night = opens <= midnight < closes < midnight + _DAY - 2  # short of _NO_NIGHT
    return (midnight, closes) if is_night else None


def _open_spans(rule: _Rule, first: int, length: int) -> Iterator[tuple[int, int]]:
    """Yield when a rule is not closed in some minutes, counted from the first."""
    hours = OpeningHours(
        rule.text, country=rule.country, coords=rule.point, auto_country=False
    )
    start, minute = _EPOCH + timedelta(minutes=first), timedelta(minutes=1)
    end = start + length * minute
    for opens, closes, state, _ in hours.intervals(start, end):
        if state != State.CLOSED:
            a, b = ((t.replace(tzinfo=None) - start) // minute for t in (opens, closes))
            yield max(a, 0), min(b, length)


@lru_cache(2**16)
def _cut_at_midnight(text: str) -> tuple[str, str | None]:
    """Split an expression into its hours before midnight and, if any, those after.

    >>> _cut_at_midnight("Fr 16:00-02:00; Sa 12:00-20:00")
    ('Fr 16:00-24:00; Sa 12:00-20:00', 'Fr 00:00-02:00; Sa 23:58-23:59')
    """

    def day(span: re.Match[str]) -> str:
        return f"{span[1]}-24:00" if _morning_after(span) else span[0]

    def night(span: re.Match[str]) -> str:
        return f"00:00-{end}" if (end := _morning_after(span)) else _NO_NIGHT

    if not any(map(_morning_after, _SPAN.finditer(text))):
        return text, None
    return _SPAN.sub(day, text), _SPAN.sub(night, text)


def _morning_after(span: re.Match[str]) -> str | None:
    """Return when a span of hours ends on the next day, if it does."""
    start, end, is_open_ended = span.groups()
    morning = None
    if end and end[0].isdigit() and end > "24:00":
        morning = f"{min(int(end[:2]) - 24, 23):02}{end[2:]}"
    elif end and "00:00" < _roughly(end, "24:00") <= _roughly(start, "12:00"):
        morning = end
    if is_open_ended:
        return max(_roughly(morning or _NIGHTS_END, ""), _NIGHTS_END)
    return morning


def _roughly(time: str, evening: str) -> str:
    """Return a clock time for comparisons; the sun sets at ``evening``."""
    if time[0].isdigit():
        return time
    return "05:30" if "dawn" in time else "06:00" if "sunrise" in time else evening
