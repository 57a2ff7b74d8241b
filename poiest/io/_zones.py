"""Settle what a column of times means, and read a column of offsets from UTC."""

import re
import zoneinfo
from typing import NamedTuple

import numpy as np
import pandas as pd

from poiest._primitives.text import as_numbers, as_text, matches, sample
from poiest._primitives.time import DAY, MINUTE, NO_TIME
from poiest._primitives.time_parsing import TimeColumn, offset_minutes, written_offsets
from poiest._primitives.zones import Zones
from poiest.exceptions import Argument
from poiest.io._cells import Table
from poiest.io._errors import counted, mention
from poiest.io._values import or_leave_out, without_gaps

LOCAL = "local"
Zone = str | float | None  # a name, LOCAL, a fixed offset in minutes, or unknown

_UTC = r"(?:^|[^a-z]|time|date|stamp)(?:utc|gmt|zulu)(?=$|[^a-z]|time|date|stamp)"
_OFFSET = rf"(?:{_UTC}|[(\[])\s*([+-])\s*(\d\d?(?::?\d\d)?|\d\d?\.\d+)(?![\d.])"
_KEEP_INSTANTS = mention(
    "Leave {} out, or keep just the clock times with {}.",
    Argument("timezone"),
    Argument("timezone", LOCAL),
)
_LARGEST = 14 * 60
_AS_CLOCK = r"^[+-](\d\d?:\d\d|(0\d|1[0-4])(00|30|45))$"


class Zoned(NamedTuple):
    """Instants or local clock readings, in microseconds."""

    micros: np.ndarray
    aware: bool
    offsets: np.ndarray | None = None  # minutes, if they took a zone to work out


def zone_of_header(name: object) -> Zone:
    """Return the zone in a header such as ``time (UTC+8)`` or ``utcTime``."""
    header = str(name).replace("\N{MINUS SIGN}", "-")
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).lower()
    if found := re.search(_OFFSET, words):
        sign, size = found.groups()
        minutes = offset_minutes(pd.Series([sign + size]))[0]
        minutes = float(sign + size) * 60 if "." in size else minutes
        if abs(minutes) <= _LARGEST:
            return float(minutes)
    if (found := re.search(r"[A-Z]\w+/[\w/-]+", header)) and (
        found[0] in zoneinfo.available_timezones()
    ):
        return found[0]
    if "local" in words:
        return LOCAL
    return "UTC" if re.search(rf"{_UTC}(?![ _]?[1-9])", words) else None


def apply_zone(
    table: Table, times: TimeColumn, cells: pd.Series, said: str | None, implied: Zone
) -> Zoned:
    """Return what times mean.

    The zone that the caller or the format has ``said`` overrules a mark of UTC. The
    one that a header has ``implied`` speaks only for times with no mark.
    """
    if not times.aware:
        return _localize(table, times.micros, cells, implied if said is None else said)
    if said is None and implied != LOCAL:
        return Zoned(times.micros, True)
    offsets = np.nan_to_num(written_offsets(times))
    if said is None:
        if not offsets.any():
            table.warn(
                f"{table.source}: column {cells.name!r} is called local, but is marked "
                "as UTC.",
                [
                    "If the mark is false, say so with ",
                    Argument("timezone", LOCAL),
                    ".",
                ],
                column=cells.name,
                parameter="timezone",
            )
    elif said == LOCAL:
        return Zoned(shift(times.micros, offsets), False)
    elif not offsets.any() and times.written is not None:
        return _localize(table, times.micros, cells, said)
    else:  # real offsets and epochs are never false
        moved = (_offsets_at(times.micros, said) != offsets) & (times.micros != NO_TIME)
        if moved.any():
            zone = Argument("timezone", said)
            problem = mention("is already an exact instant, which {} would move.", zone)
            raise table.error(cells, moved, problem, _KEEP_INSTANTS, "timezone")
    return Zoned(times.micros, True)


def shift(micros: np.ndarray, minutes: np.ndarray) -> np.ndarray:
    """Add minutes to times; a gap in either gives a gap."""
    known = (micros != NO_TIME) & ~np.isnan(minutes)
    step = np.round(np.where(known, minutes, 0) * MINUTE).astype(np.int64)
    return np.where(known, micros + step, NO_TIME)


def _offsets_at(instants: np.ndarray, zone: str) -> np.ndarray:
    known = np.where(instants == NO_TIME, 0, instants)
    return (Zones.named(zone, len(known)).to_clock(known) - known) / MINUTE


def _localize(table: Table, clocks: np.ndarray, cells: pd.Series, zone: Zone) -> Zoned:
    if zone is None or zone == LOCAL:
        return Zoned(clocks, False)
    if zone == "UTC":
        return Zoned(clocks, True, np.zeros(len(clocks)))
    if not isinstance(zone, str):
        offsets = np.full(len(clocks), zone)
        return Zoned(shift(clocks, -offsets), True, offsets)
    given = clocks != NO_TIME
    instants = Zones.named(zone, len(clocks)).to_instant(np.where(given, clocks, 0))
    offsets, later = (_offsets_at(instants + step, zone) for step in (0, DAY))
    skipped = given & (shift(instants, offsets) != clocks)
    table.reject(skipped, f"is in the hour that clocks skip in {zone}", cells)
    twice = given & (later < offsets)
    if (twice := twice & (_offsets_at(shift(clocks, -later), zone) == later)).any():
        label = cells.index[twice.argmax()]
        table.warn(
            f"Clocks in {zone} show {counted(int(twice.sum()), 'time')} twice, as at "
            f"{table.locate(label)}. Without an offset, the earlier is taken.",
            "Write such times with their offsets to choose.",
            column=cells.name,
            row=table.place(label)[1],
        )
    instants[~given | skipped], offsets[~given | skipped] = NO_TIME, np.nan
    return Zoned(instants, True, offsets)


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
