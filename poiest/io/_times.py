"""Read a table's times, ends and offsets from UTC, and settle their zone."""

import re
import zoneinfo
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from poiest._primitives.text import TEXT, as_text, matches
from poiest._primitives.time import DAY, MINUTE, NO_TIME
from poiest._primitives.time_parsing import (
    Cause,
    TimeColumn,
    are_centuries_away,
    offset_minutes,
    read_times,
    written_offsets,
)
from poiest._primitives.zones import Zones
from poiest.exceptions import InputError, mention
from poiest.io._options import key
from poiest.io._places import known_points
from poiest.io._roles import Roles, is_clock
from poiest.io._table import (
    FileTable,
    are_offsets,
    counted,
    offsets_in,
    or_leave_out,
    without_gaps,
)

LOCAL = "local"
Zone = str | float | None  # a name, LOCAL, a fixed offset in minutes, or unknown

_UTC = r"(?:^|[^a-z]|time|date|stamp)(?:utc|gmt|zulu)(?=$|[^a-z]|time|date|stamp)"
_OFFSET = rf"(?:{_UTC}|[(\[])\s*([+-])\s*(\d\d?(?::?\d\d)?|\d\d?\.\d+)(?![\d.])"
_HAS_HOUR = r"\d[:T]\d|\d\s*[AaPp]\.?[Mm]|\d{9}"
_UNIT = [
    *mention("Say what the numbers are: {} for serials, ", time_format="excel"),
    *mention("{} for seconds, ", time_format="s"),
    *mention("or a pattern such as {}.", time_format="%Y%m%d%H"),
]
# These faults are the whole column's, so that skipping rows is no cure.
_CURES: dict[Cause, Any] = {
    Cause.DATE_ORDER: mention("Give the order with {} or ", dayfirst=True)
    + mention("{}, or a pattern with {}.", dayfirst=False, time_format=...),
    Cause.ROUNDED: ["Export the times again with all their digits, or as text."],
    **dict.fromkeys([Cause.SERIALS, Cause.DIGITS], _UNIT),
    **dict.fromkeys([Cause.NOT_EPOCHS, Cause.SMALL_EPOCHS], _UNIT),
}


class Zoned(NamedTuple):
    """Instants or local clock readings, in microseconds."""

    micros: np.ndarray
    aware: bool
    offsets: np.ndarray | None = None  # minutes, if they took a zone to work out

    def as_datetimes(self) -> Any:
        """Return the times as the values of a column."""
        nanos = self.micros * 1000
        nanos[self.micros == NO_TIME] = NO_TIME
        dtype = "datetime64[ns, UTC]" if self.aware else "datetime64[ns]"
        return pd.DatetimeIndex(nanos, dtype=dtype, copy=False).array


def parse_time_columns(parts: list[Roles], lacks_points: bool) -> None:
    """Parse each part's ``time``, and its ``end`` and ``utc_offset`` if it gives them.

    The parts' dates settle the order of day and month together. If any row
    ``lacks_points``, the offsets that come with the times are worth a column.
    """
    times, dayfirst = [_cells(roles, "time") for roles in parts], None
    if len(texts := [cells for cells in times if cells.dtype == TEXT]) > 1:
        text = pd.concat(texts)
        dayfirst = read_times(text[matches(text, r"^\d\d?\D")]).dayfirst
    for roles, cells in zip(parts, times, strict=True):
        roles.parsed |= _parse(roles, cells, dayfirst, lacks_points)


def _parse(roles: Roles, cells: pd.Series, dayfirst: Any, lacks_points: bool) -> Any:
    table, offsets = roles.table, _parse_offsets(roles)
    times = _read(roles, "time", cells, dayfirst)
    fill = "Fill it in, or delete the row if it is a note or a sum"
    table.reject(cells.isna().to_numpy(), "is missing", cells, fill)
    implied = "UTC" if table.conventions.naive_is_utc else _zone_of_header(cells.name)
    if not times.aware and _said(roles) is None and implied is None and _any(offsets):
        problem = (
            f"{table.source} has offsets in {roles['utc_offset'].name!r}, but "
            f"{cells.name!r} could be UTC or the local clock."
        )
        cure = mention("Say which with {} or ", timezone="UTC")
        cure += mention("{}.", timezone=LOCAL)
        raise InputError(problem, cure, column=cells.name, parameter="timezone")

    def settled(times: TimeColumn, cells: pd.Series, implied: Zone) -> Zoned:
        zoned = _apply_zone(roles, times, cells, implied, lacks_points)
        return _with_dates_at_midnight(roles, zoned, times, cells, offsets)

    found = {"time": (start := settled(times, cells, implied))}
    if "end" in roles:
        cells = _cells(roles, "end")
        ends, own = _read_ends(roles, cells, times), _zone_of_header(cells.name)
        end = settled(ends, cells, implied if own is None else own)
        given, leave_out = end.micros != NO_TIME, or_leave_out("end")
        problem = f"has {'a' if end.aware else 'no'} time zone, unlike the start"
        table.reject(given & (end.aware != start.aware), problem, cells, leave_out)
        early = given & (end.micros < start.micros)
        table.reject(early, "is before the start", cells, leave_out)
        found["end"] = Zoned(end.micros, start.aware)
    wants_offsets = table.conventions.from_device or lacks_points
    if not start.aware and _any(offsets):
        table.reject(np.isnan(offsets), "is missing", roles["utc_offset"])
        found = {r: Zoned(_shift(z.micros, -offsets), True) for r, z in found.items()}
    elif start.aware and wants_offsets and not roles.leaves_out("utc_offset"):
        written = written_offsets(times) if start.offsets is None else start.offsets
        offsets = np.where(np.isnan(offsets) & _any(written), written, offsets)
    columns = {role: zoned.as_datetimes() for role, zoned in found.items()}
    has_offsets = found["time"].aware and not np.isnan(offsets).all()
    return columns | ({"utc_offset": offsets} if has_offsets else {})


def _any(offsets: np.ndarray) -> bool:
    return bool((offsets > 0).any() or (offsets < 0).any())


def _cells(roles: Roles, role: str) -> pd.Series:
    """Return one column of times, from one column or from a date and a clock."""
    first, *clock = roles.columns(role)
    first = without_gaps(first) if role == "end" else first
    if not clock:
        return first if first.dtype.kind in "iufM" else as_text(first)
    # Spreadsheets store a date as its midnight.
    dates = as_text(first).str.replace(r"[T ]00:00(:00(\.0+)?)?$", "", regex=True)
    times = dates + " " + as_text(without_gaps(clock[0]))
    for cells in roles.unused().values():
        if role == "time" and key(cells.name) == "ampm":
            times += " " + as_text(cells).fillna("")
    times = times.fillna(dates) if role == "time" else times
    return times.rename((first.name, clock[0].name))


def _read(roles: Roles, role: str, cells: pd.Series, dayfirst: Any) -> TimeColumn:
    """Read times, reject the bad ones, and raise for a fault of the whole column."""
    table, options = roles.table, roles.options
    dayfirst = dayfirst if options.dayfirst is None else options.dayfirst
    times = read_times(cells, dayfirst=dayfirst, time_format=options.time_format)
    if any(fault.cause is Cause.MIXED_ZONES for fault in times.faults):
        marked = cells.where(matches(cells, _HAS_HOUR), cells + " 00:00Z")
        times = read_times(marked, dayfirst=dayfirst)  # a date alone has no offset
    for rows, cause, problem in times.faults:
        if cure := _CURES.get(cause):
            if cure is _UNIT and (dates := roles.unused_dates()) is not None:
                cure = mention("For the dates, pass {}. ", columns={role: dates}) + cure
            option = "dayfirst" if cause is Cause.DATE_ORDER else "time_format"
            raise table.error(cells[rows], f"{problem}.", cure, option)
        cure = mention("Correct it or give its pattern with {}", time_format=...)
        cure = or_leave_out(role) if role == "end" else cure
        table.reject(rows, problem, cells, cure)
    far = are_centuries_away(times.micros)
    table.reject(far, "has a year that is out of range", cells)
    ahead = times.micros > (pd.Timestamp.now().year + 20 - 1970) * 365 * DAY
    if cells.dtype == TEXT and options.time_format is None and ahead.any():
        # A Thai 67 is 2024, and a Western one may be 1967.
        problem = "has a two-digit year that would be far in the future"
        cure = "Write the year in full, by the Gregorian calendar"
        table.reject(ahead & ~matches(cells, r"2\d{3}|\d{9}"), problem, cells, cure)
    times.dayfirst = times.dayfirst if dayfirst is None else dayfirst
    times.micros = np.where(far, NO_TIME, times.micros) if far.any() else times.micros
    return times


def _read_ends(roles: Roles, cells: pd.Series, starts: TimeColumn) -> TimeColumn:
    """Read ends in the starts' order of day and month. A clock means its next time."""
    if not is_clock(cells):
        return _read(roles, "end", cells, starts.dayfirst)
    ends = read_times("1970-01-01 " + cells)
    for rows, _, problem in ends.faults:
        roles.table.reject(rows, problem, cells, or_leave_out("end"))
    known = (ends.micros != NO_TIME) & (starts.micros != NO_TIME)
    micros = starts.micros + (ends.micros - starts.micros) % DAY
    return replace(ends, micros=np.where(known, micros, NO_TIME))


def _said(roles: Roles) -> str | None:
    """Return the zone that the caller or the format gives, which overrules the file's own."""
    zone, conventions = roles.options.timezone, roles.table.conventions
    if not conventions.true_zones:
        return zone or conventions.timezone
    if zone not in (None, "UTC"):
        problem = mention(" has exact times, which {} would move.", timezone=zone)
        cure = "Leave it out: local clocks come from the file's offsets or coordinates."
        raise InputError([roles.table.source, *problem], cure, parameter="timezone")
    return None


def _zone_of_header(name: object) -> Zone:
    """Return the zone in a header such as ``time (UTC+8)`` or ``utcTime``."""
    header = str(name).replace("\N{MINUS SIGN}", "-")
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).lower()
    if found := re.search(_OFFSET, words):
        sign, size = found.groups()
        minutes = offset_minutes(pd.Series([sign + size]))[0]
        minutes = float(sign + size) * 60 if "." in size else minutes
        if are_offsets(minutes):
            return float(minutes)
    found = re.search(r"[A-Z]\w+/[\w/-]+", header)
    if found and found[0] in zoneinfo.available_timezones():
        return found[0]
    if "local" in words:
        return LOCAL
    return "UTC" if re.search(rf"{_UTC}(?![ _]?[1-9])", words) else None


def _apply_zone(
    roles: Roles, times: TimeColumn, cells: pd.Series, implied: Zone, lacks_points: bool
) -> Zoned:
    """Return what times mean.

    The zone that the caller or the format has ``said`` overrules a mark of UTC. The
    one that a header has ``implied`` speaks only for times with no mark.
    """
    table, said, micros = roles.table, _said(roles), times.micros
    if not times.aware:
        return _localize(table, micros, cells, implied if said is None else said)
    if said is None and implied != LOCAL:
        return Zoned(micros, True)
    offsets = np.nan_to_num(written_offsets(times))
    if said is None:
        if not offsets.any():
            where = f"{table.source}: column {cells.name!r}"
            doubt = f"{where} is called local, but is marked as UTC."
            cure = mention("If the mark is false, say so with {}.", timezone=LOCAL)
            table.warn(doubt, cure, column=cells.name, parameter="timezone")
        return Zoned(micros, True)
    if said == LOCAL:
        return Zoned(_shift(micros, offsets), False)
    if times.written is not None and not offsets.any():
        return _localize(table, micros, cells, said)
    # Real offsets and epochs are never false. But an epoch has no clock of its own.
    clocks = _offsets_at(micros, said)
    moved = (clocks != offsets) & (micros != NO_TIME)
    if moved.any() and not (times.written is None and lacks_points):
        problem = mention("is an exact instant, which {} would move.", timezone=said)
        cure = mention("Leave it out, or keep the clocks with {}.", timezone=LOCAL)
        raise table.error(cells[moved], problem, cure, "timezone")
    return Zoned(micros, True, clocks)


def _localize(table: FileTable, clocks: Any, cells: pd.Series, zone: Zone) -> Zoned:
    if zone is None or zone == LOCAL:
        return Zoned(clocks, False)
    if zone == "UTC" or not isinstance(zone, str):
        offsets = np.full(len(clocks), 0.0 if zone == "UTC" else zone)
        return Zoned(_shift(clocks, -offsets), True, offsets)
    given = clocks != NO_TIME
    instants = Zones.named(zone, len(clocks)).to_instant(np.where(given, clocks, 0))
    offsets, later = (_offsets_at(instants + step, zone) for step in (0, DAY))
    skipped = given & (_shift(instants, offsets) != clocks) & (clocks % DAY != 0)
    table.reject(skipped, f"is in the hour that clocks skip in {zone}", cells)
    twice = given & (later < offsets)
    if (twice := twice & (_offsets_at(_shift(clocks, -later), zone) == later)).any():
        where, line = table.locate(cells.index[twice.argmax()])
        table.warn(
            f"Clocks in {zone} show {counted(int(twice.sum()), 'time')} twice, as at "
            f"{where}. Without an offset, the earlier is taken.",
            "Write such times with their offsets to choose.",
            column=cells.name,
            row=line,
        )
    instants[~given | skipped], offsets[~given | skipped] = NO_TIME, np.nan
    return Zoned(instants, True, offsets)


def _with_dates_at_midnight(
    roles: Roles, zoned: Zoned, times: TimeColumn, cells: pd.Series, stated: np.ndarray
) -> Zoned:
    """Move each date that has no hour to midnight, by its stated offset or its place."""
    if not zoned.aware or cells.dtype != TEXT or roles.options.time_format:
        return zoned
    dates = times.micros % DAY == 0
    dates[dates] = ~matches(cells[dates], _HAS_HOUR)
    if not dates.any():
        return zoned
    clocks, micros = times.micros[dates], zoned.micros.copy()
    zones = Zones.at(*(degrees[dates] for degrees in known_points(roles.parsed)))
    for instants in (zones.to_instant(clocks), _shift(clocks, -stated[dates])):
        micros[dates] = np.where(instants == NO_TIME, micros[dates], instants)
    offsets = written_offsets(times) if zoned.offsets is None else zoned.offsets
    offsets[dates] = (clocks - micros[dates]) / MINUTE
    return Zoned(micros, True, offsets)


def _shift(micros: np.ndarray, minutes: np.ndarray) -> np.ndarray:
    """Add minutes to times; a gap in either gives a gap."""
    known = (micros != NO_TIME) & ~np.isnan(minutes)
    step = np.round(np.where(known, minutes, 0) * MINUTE).astype(np.int64)
    return np.where(known, micros + step, NO_TIME)


def _offsets_at(instants: np.ndarray, zone: str) -> np.ndarray:
    known = np.where(instants == NO_TIME, 0, instants)
    return (Zones.named(zone, len(known)).to_clock(known) - known) / MINUTE


def _parse_offsets(roles: Roles) -> np.ndarray:
    """Return the minutes that local clocks are ahead of UTC, with NaN for gaps."""
    if "utc_offset" not in roles:
        return np.broadcast_to(np.nan, len(roles.table.cells))
    cells, cure = without_gaps(roles["utc_offset"]), or_leave_out("utc_offset")
    minutes, (_, lon) = offsets_in(cells), known_points(roles.parsed)
    bad = ~are_offsets(minutes) & cells.notna().to_numpy()
    roles.table.reject(bad, "is not an offset from UTC", cells, cure)

    def from_sun(offset: np.ndarray) -> np.ndarray:
        return np.abs((offset - 4 * lon + 720) % 1440 - 720)

    reversed_ = (from_sun(minutes) > 240) & (from_sun(-minutes) < 150)
    if 2 * reversed_.sum() > np.isfinite(minutes + lon).sum():
        problem = "has the wrong sign for its longitude, as JavaScript's offsets do"
        roles.table.reject(np.abs(minutes) > 0, problem, cells, cure)
    return np.where(bad, np.nan, minutes)
