"""When venues are open, from OpenStreetMap's ``opening_hours`` syntax.

The `opening_hours` library parses an expression, and knows the calendar and the sun.
This module reads it as its writer meant it: slips are mended, doubt counts as open, and
a night belongs to the day on which it starts. So the rules are applied here, day by day.
"""

import re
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


_WEEKDAYS = ("Mo", "Tu", "We", "Th", "Fr", "Sa", "Su")
_DAY_OR_HOLIDAY = f"(?:{'|'.join(_WEEKDAYS)}|PH|SH)"
_LOST_PLUS = r"\bPH (?=\d+ days)", "PH +"  # the library prints "PH +1 day" without it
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
        _LOST_PLUS,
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
_WEEKLY = re.compile(
    rf"(?:{_DAY_OR_HOLIDAY}|\d\d:\d\d|24/7|open|closed|unknown|[-+,;| ])*"
)
# Without hours or a state before it, this comma would be read back as one between days.
_RULE_END = re.compile(rf'((?:{_SPAN.pattern}|closed|unknown|"[^"]*"),?)|,(?= )')
_STATE = re.compile(r"\b(open|closed|unknown)$")
_NIGHTS_END = _DAY + 6 * 60  # of hours with an open end, such as 18:00+


class _Hours(NamedTuple):
    """An expression, with as much of the venue's place as it depends on."""

    text: str
    country: str | None = None
    point: tuple[float, float] | None = None


class _Rule(NamedTuple):
    """One rule of an expression."""

    # ";" replaces a day's hours, "," adds to them, and "||" fills an empty day.
    operator: str
    days: str
    # Each one's start, its end, and "+" if that is open.
    spans: list[tuple[str, str, str]]
    is_closed: bool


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
            is_closing = np.arange(len(changes)) % 2 == 0
            opened = np.cumsum(np.diff(changes, prepend=0) * is_closing)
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
                for minute in _changes_of(_hours_of(self.items[number]), week)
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
    text, country, point = _hours_of(schedule)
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
    cure = "For exact hours, write them as in 'Mo-Fr 09:00-18:00; Dec 25 off'."
    return InputWarning(" ".join(findings), cure, column=texts.name, parameter="pois")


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
    text = _RULE_END.sub(lambda end: end[0] if end[1] else " open,", text)
    text = re.sub(*_LOST_PLUS, text)
    rules = _rules_in(_COMMENT.sub("", text))
    says_only_when_shut = all(rule.is_closed for rule in rules)
    return f"24/7; {text}" if says_only_when_shut and "24/7" not in text else text


@lru_cache(2**16)
def _hours_of(schedule: Schedule) -> _Hours:
    """Return a key that is equal for schedules that open and close at the same times."""
    expression, point = schedule
    text = _COMMENT.sub("", _understood(expression) or "24/7")
    has_holidays = point is not None and _HOLIDAYS.search(text)
    country = _countries().get(zone_at(*point)) if point and has_holidays else None
    country = country if _has_calendar(country) else None
    return _Hours(text, country, point if _SUN.search(text) else None)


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
    days = range(7 * week - 1, 7 * week + 7)
    return any(_applies("PH,SH", country, day) for day in days)


def _changes_of(hours: _Hours, week: int) -> tuple[int, ...]:
    """Return the minutes of a week at which a venue opens and closes, in turn."""
    has_holiday = hours.country and _has_holiday(hours.country, week)
    if _is_weekly(hours.text) and not has_holiday:
        return _evaluate(_Hours(hours.text), 0)  # all ordinary weeks are alike
    return _evaluate(hours, week)


@lru_cache(2**16)
def _is_weekly(text: str) -> bool:
    return bool(_WEEKLY.fullmatch(text))


@lru_cache(2**16)
def _evaluate(hours: _Hours, week: int) -> tuple[int, ...]:
    """Compute `_changes_of`, with each set of minutes held as the bits of an integer."""
    opened = shut = 0
    rules = _rules_in(hours.text)
    for number, day in enumerate(range(7 * week - 1, 7 * week + 7)):
        today, shut_tonight = _minutes_on(day, rules, hours)
        opened |= today << number * _DAY
        shut |= shut_tonight << number * _DAY
    opened = (opened & ~shut) >> _DAY & _minutes(0, _WEEK)
    changes, found = opened ^ (opened << 1), []
    while changes:
        found.append(changes.bit_length() - 1)
        changes ^= 1 << found[-1]
    return tuple(reversed(found))


def _rules_in(text: str) -> list[_Rule]:
    """Split an expression in the library's spelling, which has no comments.

    >>> _rules_in("Fr 16:00-02:00, PH closed")[1]
    _Rule(operator=',', days='PH', spans=[('00:00', '24:00', '')], is_closed=True)
    """
    pieces, rules = re.split(r" ?(;|,|\|\|) ", f"; {text}")[1:], []
    for operator, rule in zip(pieces[::2], pieces[1::2], strict=True):
        days = _STATE.sub("", _SPAN.sub("", rule)).strip(", :") or "24/7"
        spans = _SPAN.findall(rule) or [("00:00", "24:00", "")]
        rules.append(_Rule(operator, days, spans, rule.endswith("closed")))
    return rules


def _minutes_on(day: int, rules: list[_Rule], hours: _Hours) -> tuple[int, int]:
    """Return the minutes that a day's rules open, and those of its night that they shut.

    Both count from that day's midnight, and may reach to the end of the next day.
    """
    opened = shut = 0
    for operator, days, spans, is_closed in rules:
        if (operator == "||" and opened) or not _applies(days, hours.country, day):
            continue
        named = 0
        for start, end, is_open_ended in spans:
            opens = _minute_of(start, hours.point, day)
            closes = _minute_of(end, hours.point, day) if end else _DAY
            closes += _DAY * (closes <= opens)
            named |= _minutes(opens, max(closes, _NIGHTS_END * bool(is_open_ended)))
        if is_closed:
            opened = 0 if named == _minutes(0, _DAY) else opened & ~named
            shut |= named & _minutes(_DAY, 2 * _DAY)
        elif operator == ",":
            opened, shut = opened | named, shut & ~named
        else:
            opened, shut = named, 0
    return opened, shut


def _minutes(start: int, end: int) -> int:
    """Return the set of the minutes from one up to another."""
    return (1 << end) - (1 << start)


@lru_cache(2**16)
def _applies(days: str, country: str | None, day: int) -> bool:
    """Tell whether a rule's days, such as ``Mo-Fr`` or ``PH``, include one since 1970."""
    noon = _EPOCH + timedelta(days=day, hours=12)
    return _parsed(days, country, None).is_open(noon)


def _minute_of(time: str, point: tuple[float, float] | None, day: int) -> int:
    """Return the minute of a day that a clock time, or one by the sun, means."""
    if time[0].isdigit():
        return 60 * int(time[:2]) + int(time[3:])
    midnight = _EPOCH + timedelta(days=day)
    until = _parsed(f"{_WEEKDAYS[midnight.weekday()]} 00:00-{time}", None, point)
    _, end, *_ = next(until.intervals(midnight, midnight + timedelta(days=2)))
    return (end.replace(tzinfo=None) - midnight) // timedelta(minutes=1)


@lru_cache(2**12)
def _parsed(text: str, country: str | None, point: Any) -> Any:
    return OpeningHours(text, country=country, coords=point, auto_country=False)
