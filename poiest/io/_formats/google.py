"""Google Timeline, as iOS, Android and Takeout export it.

The files can be gigabytes long, so their entries are parsed one at a time.
"""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any

import ijson
import numpy as np
import pandas as pd

from poiest._primitives.text import as_numbers
from poiest.io._cells import NO_FIX, NO_VISIT, PHONE_EXPORT, Table, text_cells
from poiest.io._encoding import read_utf8
from poiest.io._errors import unreadable
from poiest.io._formats.export import (
    Export,
    dig,
    epochs_as_iso,
    mark_private_places,
    objects,
)
from poiest.io._limits import MAX_DEPTH, MAX_ROWS, check_limit
from poiest.io._names import CHECKINS, FIXES
from poiest.io._options import Options
from poiest.io._places import id_of_point
from poiest.io._sources import Source

# Yields a row for each entry of a file, or None for an entry of another kind.
Rows = Callable[[bytes], Iterator[tuple[Any, ...] | None]]

_VISIT = ["poi", "time", "end", "lat", "lon", "name", "utc_offset", "private"]
_FIX = ["time", "lat", "lon", "accuracy"]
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


def _degrees(e7: Any) -> Any:
    """Read ten-millionths of a degree, of which Google lets some overflow."""
    try:
        number = float(e7)
    except (TypeError, ValueError, OverflowError):
        return e7
    return (number - 2**32 if number > 1.8e9 else number) / 1e7


def _phone_visits(data: bytes, array: str) -> Iterator[tuple[Any, ...] | None]:
    homes = set()
    if b'"frequentPlaces"' in data:
        places = _items(data, "userLocationProfile.frequentPlaces")
        homes = {str(dig(p, "placeId")) for p in places if _is_home(dig(p, "label"))}
    for segment in _items(data, array):
        visit = dig(segment, "visit")
        # A higher level is a part of the place that another entry visits.
        is_nested = re.match("[1-9]", str(dig(visit, "hierarchyLevel")))
        if is_nested or not isinstance(visit, dict):
            yield None
            continue
        place = visit.get("topCandidate")
        poi = dig(place, "placeId") or dig(place, "placeID")
        yield (
            *(poi, segment.get("startTime"), segment.get("endTime")),
            *_point(dig(place, "placeLocation")),
            *(None, segment.get("startTimeTimezoneUtcOffsetMinutes")),
            _is_home(dig(place, "semanticType")) or (bool(poi) and str(poi) in homes),
        )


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
        yield (
            *(dig(place, "placeId"), start, end, *map(_degrees, point)),
            *(dig(place, "name"), None, _is_home(dig(place, "semanticType"))),
        )
        yield from [None] * len(objects(visit.get("childVisits")))


def _records(data: bytes) -> Iterator[tuple[Any, ...] | None]:
    for record in _items(data, "locations"):
        get = record.get if isinstance(record, dict) else {}.get
        lat, lon = _degrees(get("latitudeE7")), _degrees(get("longitudeE7"))
        yield get("timestamp") or get("timestampMs"), lat, lon, get("accuracy")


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
    return cells, n_entries - len(cells)


def _read(rows: Rows, source: Source, options: Options) -> Table:
    data, warnings = read_utf8(source, options.encoding)
    _check_depth(source, data)
    are_fixes = options.schema is FIXES
    with unreadable(source.name, (ijson.JSONError, UnicodeError)):
        cells, n_others = _to_cells(source, rows(data), _FIX if are_fixes else _VISIT)
    if not are_fixes:
        lat, lon = (
            pd.Series(as_numbers(cells[r]), cells.index) for r in ("lat", "lon")
        )
        cells = mark_private_places(cells.fillna({"poi": id_of_point(lat, lon)}))
    table = Table.of(source, cells, unit="entry", conventions=PHONE_EXPORT)
    table.warnings += warnings
    table.left_out = Counter({NO_FIX if are_fixes else NO_VISIT: n_others})
    return table


def _export(
    signs: list[bytes], visits: Rows | None = None, fixes: Rows | None = None
) -> Export:
    kinds = {CHECKINS.noun: visits, FIXES.noun: fixes}
    readers = {noun: partial(_read, rows) for noun, rows in kinds.items() if rows}
    return Export("Google Timeline's", (".json",), tuple(signs), readers)


EXPORTS = [
    _export([rb'"timelineObjects"\s*:'], visits=_takeout_visits),
    _export([rb'"locations"\s*:\s*\[', rb'"latitudeE7"\s*:'], fixes=_records),
    _export(
        [rb'"(semanticSegments|rawSignals)"\s*:'],
        partial(_phone_visits, array="semanticSegments"),
        partial(_phone_fixes, array="semanticSegments"),
    ),
    _export(
        [rb"^[^{]*\[", rb'"(topCandidate|timelinePath)"\s*:'],
        partial(_phone_visits, array=""),
        partial(_phone_fixes, array=""),
    ),
]
