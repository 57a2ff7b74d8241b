"""Google Timeline, as iOS, Android and Takeout export it.

The files can be gigabytes long, so their entries are parsed one at a time.
"""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any

import ijson
import numpy as np
import pandas as pd

from poiest._primitives.text import as_numbers
from poiest._primitives.time_parsing import read_times
from poiest.io._cells import NO_FIX, NO_VISIT, PHONE_EXPORT, Table, text_cells
from poiest.io._encoding import read_utf8
from poiest.io._errors import unreadable
from poiest.io._formats.export import (
    Export,
    dig,
    epochs_as_iso,
    objects,
)
from poiest.io._limits import MAX_DEPTH, MAX_ROWS, check_limit
from poiest.io._names import CHECKINS, FIXES
from poiest.io._options import Options
from poiest.io._sources import Source

# Yields a row for each entry of a file, or None for an entry of another kind.
Rows = Callable[[bytes], Iterator[tuple[Any, ...] | None]]

_VISIT = ["poi", "time", "end", "lat", "lon", "utc_offset", "private", "level"]
_TAKEOUT_VISIT = ["poi", "time", "end", "latE7", "lonE7", "name", "private"]
_FIX = ["time", "lat", "lon", "accuracy"]
_RECORD = ["time", "latE7", "lonE7", "accuracy", "deviceTag"]
_EDIT = ["time", "latE7", "lonE7", "accuracyMm", "deviceId"]
_CHUNK_ROWS = 100_000  # held as Python objects at a time
_HOME = re.compile(r"(type_|inferred[ _])?home", re.IGNORECASE)
_BRACKETS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


def _items(data: bytes, array: str) -> Iterator[Any]:
    return ijson.items(io.BytesIO(data), f"{array}.item".lstrip("."))


def _is_home(label: Any) -> bool:
    return bool(_HOME.fullmatch(str(label)))


def _point(location: Any) -> tuple[Any, Any]:
    """Split ``geo:41.1,-87.9`` or ``41.1°, -87.9°``, alone or under ``latLng``."""
    if isinstance(location, dict):
        location = location.get("latLng")
    pair = str(location or "").removeprefix("geo:").replace("°", "")
    lat, _, lon = pair.partition(",")
    return lat, lon


def _phone_visits(data: bytes, array: str) -> Iterator[tuple[Any, ...] | None]:
    homes = set()
    if b'"frequentPlaces"' in data:
        places = _items(data, "userLocationProfile.frequentPlaces")
        homes = {str(dig(p, "placeId")) for p in places if _is_home(dig(p, "label"))}
    for segment in _items(data, array):
        visit = dig(segment, "visit")
        if not isinstance(visit, dict):
            yield None
            continue
        place = visit.get("topCandidate")
        poi = dig(place, "placeId") or dig(place, "placeID")
        yield (
            poi,
            segment.get("startTime"),
            segment.get("endTime"),
            *_point(dig(place, "placeLocation")),
            segment.get("startTimeTimezoneUtcOffsetMinutes"),
            _is_home(dig(place, "semanticType")) or (bool(poi) and str(poi) in homes),
            visit.get("hierarchyLevel"),
        )


def _without_nested(cells: pd.DataFrame) -> pd.DataFrame:
    """Drop each visit to a part of a place, such as a mall, that a lower level visits."""
    level = np.nan_to_num(as_numbers(cells.pop("level")))
    if not level.any():
        return cells
    start, end = (read_times(cells[role]).micros for role in ("time", "end"))
    middle, nested = (
        start // 2 + np.maximum(start, end) // 2,
        np.zeros(len(cells), bool),
    )
    for inner in np.unique(level)[1:10]:
        outer = np.flatnonzero(level < inner)
        outer = outer[np.argsort(start[outer])]
        last = start[outer].searchsorted(middle, "right") - 1
        within = (last >= 0) & (np.maximum.accumulate(end[outer])[last] >= middle)
        nested |= within & (level == inner)
    return cells[~nested]


def _takeout_visits(data: bytes) -> Iterator[tuple[Any, ...] | None]:
    for entry in _items(data, "timelineObjects"):
        visit = dig(entry, "placeVisit")
        if not isinstance(visit, dict):
            yield None
            continue
        place, duration = visit.get("location"), visit.get("duration")
        start, end = (
            dig(duration, f"{side}Timestamp") or dig(duration, f"{side}TimestampMs")
            for side in ("start", "end")
        )
        point = dig(place, "latitudeE7"), dig(place, "longitudeE7")
        if None in point:
            point = visit.get("centerLatE7"), visit.get("centerLngE7")
        is_home = _is_home(dig(place, "semanticType"))
        yield dig(place, "placeId"), start, end, *point, dig(place, "name"), is_home
        yield from [None] * len(objects(visit.get("childVisits")))


def _records(data: bytes) -> Iterator[tuple[Any, ...] | None]:
    for record in _items(data, "locations"):
        get = record.get if isinstance(record, dict) else {}.get
        time, point = (
            get("timestamp") or get("timestampMs"),
            (get("latitudeE7"), get("longitudeE7")),
        )
        yield time, *point, get("accuracy"), get("deviceTag")


def _edits(data: bytes) -> Iterator[tuple[Any, ...] | None]:
    for edit in _items(data, "timelineEdits"):
        fix = dig(edit, "rawSignal", "signal", "position")
        point = dig(fix, "point", "latE7"), dig(fix, "point", "lngE7")
        row = dig(fix, "timestamp"), *point, dig(fix, "accuracyMm")
        yield (*row, edit.get("deviceId")) if fix else None


def _phone_fixes(data: bytes, array: str) -> Iterator[tuple[Any, ...] | None]:
    for segment in _items(data, array):
        if not (path := objects(dig(segment, "timelinePath"))):
            yield None
        for step in path:
            minutes = step.get("durationMinutesOffsetFromStartTime")
            time = step.get("time") or _after(segment.get("startTime"), minutes)
            yield time, *_point(step.get("point")), None
    for signal in _items(data, "rawSignals") if array else []:
        fix = dig(signal, "position")
        point = _point(dig(fix, "LatLng") or fix)
        yield (
            (dig(fix, "timestamp"), *point, dig(fix, "accuracyMeters")) if fix else None
        )


def _after(start: Any, minutes: Any) -> str | None:
    try:
        time = datetime.fromisoformat(start) + timedelta(minutes=float(minutes))
    except (TypeError, ValueError, OverflowError):
        return None
    return time.isoformat().replace("+00:00", "Z")


def _check_depth(source: Source, data: bytes) -> None:
    """Refuse deep nesting, for which the streaming parser needs quadratic memory."""
    steps = np.frombuffer(data.translate(_BRACKETS, _NOT_BRACKETS), dtype=np.int8)
    depth = int(steps.cumsum(dtype=np.int32).max(initial=0))
    check_limit(source.name, depth, MAX_DEPTH, "levels of nesting")


def _to_cells(
    source: Source, rows: Iterable[tuple[Any, ...] | None], columns: list[str]
) -> tuple[pd.DataFrame, int]:
    """Return the rows by the number of their entry, and how many entries had none."""
    numbered, frames, n_entries = enumerate(rows, 1), [], 0
    while chunk := dict(islice(numbered, _CHUNK_ROWS)):
        n_entries += len(chunk)
        check_limit(source.name, n_entries, MAX_ROWS, "entries")
        found = {number: row for number, row in chunk.items() if row}
        frames.append(text_cells(list(found.values()), list(found), columns))
    cells = pd.concat(frames) if frames else text_cells([], [], columns)
    for role in {"time", "end"}.intersection(columns):
        cells[role] = epochs_as_iso(cells[role], "ms", mark="Z")
    cells = _without_nested(cells) if "level" in cells else cells
    return cells, n_entries - len(cells)


def _read(rows: Rows, columns: list[str], source: Source, options: Options) -> Table:
    data, warnings = read_utf8(source, options.encoding)
    _check_depth(source, data)
    with unreadable(source.name, (ijson.JSONError, UnicodeError)):
        cells, n_others = _to_cells(source, rows(data), columns)
    conventions = replace(
        PHONE_EXPORT, points_are_places=True, supplement=rows is _edits
    )
    table = Table.of(
        source, cells, unit="entry", conventions=conventions, warnings=warnings
    )
    table.left_out = Counter(
        {NO_FIX if options.schema is FIXES else NO_VISIT: n_others}
    )
    return table


def _export(signs: list[bytes], *kinds: tuple[Rows, list[str]]) -> Export:
    readers = {
        (CHECKINS if "poi" in columns else FIXES).noun: partial(_read, rows, columns)
        for rows, columns in kinds
    }
    return Export("Google Timeline's", (".json",), tuple(signs), readers)


EXPORTS = [
    _export([rb'"timelineObjects"\s*:'], (_takeout_visits, _TAKEOUT_VISIT)),
    _export([rb'"locations"\s*:\s*\[', rb'"latitudeE7"\s*:'], (_records, _RECORD)),
    _export([rb'"timelineEdits"\s*:'], (_edits, _EDIT)),
    _export(
        [rb'"(semanticSegments|rawSignals)"\s*:'],
        (partial(_phone_visits, array="semanticSegments"), _VISIT),
        (partial(_phone_fixes, array="semanticSegments"), _FIX),
    ),
    _export(
        [rb"^[^{]*\[", rb'"(topCandidate|timelinePath)"\s*:'],
        (partial(_phone_visits, array=""), _VISIT),
        (partial(_phone_fixes, array=""), _FIX),
    ),
]
