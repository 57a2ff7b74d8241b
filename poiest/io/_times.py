"""Read a table's times, ends and offsets from UTC."""

from typing import Any

import numpy as np
import pandas as pd

from poiest._primitives.text import as_text
from poiest._primitives.time import DAY, NO_TIME
from poiest._primitives.time_parsing import (
    Cause,
    TimeColumn,
    are_centuries_away,
    read_times,
    written_offsets,
)
from poiest.exceptions import Argument, InputError, Text
from poiest.io._cells import Table
from poiest.io._columns import Roles, is_clock
from poiest.io._errors import mention
from poiest.io._values import or_leave_out, without_gaps
from poiest.io._zones import (
    LOCAL,
    Zone,
    Zoned,
    apply_zone,
    parse_offsets,
    shift,
    zone_of_header,
)

_UNIT = mention(
    "Say what the numbers are: {} for a spreadsheet's serials, {} for seconds, or a "
    "pattern such as {}.",
    *(Argument("time_format", value) for value in ("excel", "s", "%Y%m%d%H")),
)
_PATTERN = mention("Correct it or give its pattern with {}", Argument("time_format"))
# These faults are the whole column's, so that skipping rows is no cure.
_CURES: dict[Cause, Text] = {
    Cause.DATE_ORDER: mention(
        "Give the order with {} or {}, or a pattern with {}.",
        Argument("dayfirst", True),
        Argument("dayfirst", False),
        Argument("time_format"),
    ),
    Cause.SERIALS: _UNIT,
    Cause.DIGITS: _UNIT,
    Cause.NOT_EPOCHS: _UNIT,
    Cause.SMALL_EPOCHS: _UNIT,
    Cause.ROUNDED: "Export the times again with all their digits, or as text.",
}


def parse_time_columns(
    roles: Roles, lon: np.ndarray, placeless: np.ndarray
) -> dict[str, Any]:
    """Return ``time``, and ``end`` and ``utc_offset`` where the table gives them."""
    table, options = roles.table, roles.options
    cells = _joined(roles.columns("time"))
    times = _read(table, cells, options.dayfirst, options.time_format, _PATTERN)
    table.reject(cells.isna().to_numpy(), "is missing", cells)
    offsets = np.broadcast_to(np.nan, len(cells))
    if "utc_offset" in roles:
        offsets = parse_offsets(table, roles["utc_offset"], lon)

    said = _said(roles)
    implied = "UTC" if table.conventions.naive_is_utc else zone_of_header(cells.name)
    if not times.aware and said is None and implied is None and _any(offsets):
        raise _zone_in_doubt(table, cells, roles["utc_offset"])
    start = apply_zone(table, times, cells, said, implied)
    found = {"time": start}
    if "end" in roles:
        found["end"] = _parse_ends(roles, times, start, said, implied)

    if not start.aware and _any(offsets):
        table.reject(np.isnan(offsets), "is missing", roles["utc_offset"])
        found = {r: Zoned(shift(z.micros, -offsets), True) for r, z in found.items()}
    elif start.aware and _needs_own_offsets(roles, np.isnan(lon) & ~placeless):
        own = written_offsets(times) if start.offsets is None else start.offsets
        offsets = np.where(np.isnan(offsets) & _any(own), own, offsets)
    columns = {role: _as_datetimes(zoned) for role, zoned in found.items()}
    has_offsets = found["time"].aware and not np.isnan(offsets).all()
    return columns | ({"utc_offset": offsets} if has_offsets else {})


def _any(offsets: np.ndarray) -> bool:
    return bool((offsets > 0).any() or (offsets < 0).any())


def _needs_own_offsets(roles: Roles, unplaced: np.ndarray) -> bool:
    """Tell whether the offsets that come with the times are worth a column.

    They are if a device wrote them, or if no coordinates can tell the local clock.
    """
    if roles.named.get("utc_offset", "") is None:
        return False
    return roles.table.conventions.from_device or bool(unplaced.any())


def _joined(columns: list[pd.Series]) -> pd.Series:
    """Return one column of times, from one column or from a date and a clock."""
    if len(columns) == 1:
        return columns[0] if columns[0].dtype.kind in "iufM" else as_text(columns[0])
    # Spreadsheets store a date as its midnight.
    dates = as_text(columns[0]).str.replace(r"[T ]00:00(:00(\.0+)?)?$", "", regex=True)
    name = " ".join(str(column.name) for column in columns)
    return (dates + " " + as_text(columns[1])).rename(name)


def _read(
    table: Table,
    cells: pd.Series,
    dayfirst: bool | None,
    time_format: str | None,
    cure: Text,
) -> TimeColumn:
    times = read_times(cells, dayfirst=dayfirst, time_format=time_format)
    for rows, cause, problem in times.faults:
        if cause in _CURES:
            option = "dayfirst" if cause is Cause.DATE_ORDER else "time_format"
            raise table.error(cells, rows, f"{problem}.", _CURES[cause], option)
        own_cure = cure if cause is Cause.UNREADABLE else "Correct it"
        table.reject(rows, problem, cells, own_cure)
    far = are_centuries_away(times.micros)
    table.reject(far, "is centuries away", cells)
    times.micros = np.where(far, NO_TIME, times.micros) if far.any() else times.micros
    return times


def _said(roles: Roles) -> str | None:
    """Return the zone that overrules the file's own marks, if any."""
    zone, conventions = roles.options.timezone, roles.table.conventions
    if not conventions.true_zones:
        return zone or conventions.timezone
    if zone not in (None, "UTC"):
        problem = f"{roles.table.source} has exact times, which "
        raise InputError(
            [problem, Argument("timezone", zone), " would move."],
            "Leave it out: local clocks come from the file's offsets or coordinates.",
            parameter="timezone",
        )
    return None


def _zone_in_doubt(table: Table, times: pd.Series, offsets: pd.Series) -> InputError:
    return InputError(
        f"{table.source} has offsets in {offsets.name!r}, but {times.name!r} could be "
        "UTC or the local clock.",
        mention(
            "Say which with {} or {}.",
            Argument("timezone", "UTC"),
            Argument("timezone", LOCAL),
        ),
        column=times.name,
        parameter="timezone",
    )


def _parse_ends(
    roles: Roles, times: TimeColumn, start: Zoned, said: str | None, implied: Zone
) -> Zoned:
    """Read the ends in the order of day and month, and in the zone, of the starts."""
    table, options, cure = roles.table, roles.options, or_leave_out("end")
    cells = _joined([without_gaps(column) for column in roles.columns("end")])
    if is_clock(cells):
        ends = _on_the_same_day(table, cells, times)
    else:
        dayfirst = times.dayfirst if options.dayfirst is None else options.dayfirst
        ends = _read(table, cells, dayfirst, options.time_format, cure)
    own = zone_of_header(cells.name)
    end = apply_zone(table, ends, cells, said, implied if own is None else own)
    given = (end.micros != NO_TIME) & (start.micros != NO_TIME)
    problem = f"has {'a' if end.aware else 'no'} time zone, unlike the start"
    table.reject(given & (end.aware != start.aware), problem, cells, cure)
    early = given & (end.micros < start.micros)
    table.reject(early, "is before the start", cells, cure)
    return Zoned(end.micros, start.aware)


def _on_the_same_day(table: Table, clocks: pd.Series, starts: TimeColumn) -> TimeColumn:
    """Return the first time from each start at which the clock shows its end."""
    dated = ("1970-01-01 " + as_text(clocks)).rename(clocks.name)
    ends = _read(table, dated, None, None, or_leave_out("end"))
    known = (ends.micros != NO_TIME) & (starts.micros != NO_TIME)
    micros = starts.micros + (ends.micros - starts.micros) % DAY
    return TimeColumn(np.where(known, micros, NO_TIME), ends.aware, written=dated)


def _as_datetimes(times: Zoned) -> Any:
    nanos = times.micros * 1000
    nanos[times.micros == NO_TIME] = NO_TIME
    dtype = "datetime64[ns, UTC]" if times.aware else "datetime64[ns]"
    return pd.DatetimeIndex(nanos, dtype=dtype, copy=False).array
