"""What apps export: Google Timeline, Swarm and GeoLife.

Google's files can be gigabytes long, so their entries are parsed one at a time.
"""

import io
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import ijson
import numpy as np
import pandas as pd

from poiest._primitives.text import TEXT, as_numbers, extract, matches
from poiest._primitives.time import NO_TIME
from poiest._primitives.time_parsing import read_times
from poiest.io._binary import read_shapefile
from poiest.io._delimited import split_fields
from poiest.io._documents import dig, objects, parse_json
from poiest.io._options import CHECKINS, FIXES, HOME_CATEGORY, POIS, ReadOptions
from poiest.io._roles import FIND_VISITS
from poiest.io._sources import File, UnrelatedFileError, check_limit, unreadable
from poiest.io._table import (
    PHONE_EXPORT,
    FileTable,
    drop_blank,
    numbered_cells,
    split_point,
)

_Reader = Callable[[File, ReadOptions], FileTable]

_LABEL = "(?i)^(?:type_|inferred[ _])?(?P<use>home|work)$"
_GEOLIFE = rb"(?i)geolife|oziexplorer"
_GOOGLE = replace(PHONE_EXPORT, points_are_places=True, unreadable_ids=True)
_CURES = {
    CHECKINS.noun: "Read it with read_checkins.",
    POIS.noun: "Read it with read_pois.",
    FIXES.noun: f"To find visits, {FIND_VISITS}",
}


@dataclass(frozen=True)
class Export:
    """How to recognise and read the files that one app writes."""

    name: str
    file_name: str  # a pattern, without the extension of a compression
    signs: tuple[bytes, ...]  # patterns that are all found in the first bytes
    readers: Mapping[str, _Reader]  # by the schema's noun

    def recognises(self, file: File) -> bool:
        """Tell whether a file is this export."""
        is_named = re.search(self.file_name, file.path.stem + file.suffix)
        return bool(is_named) and all(re.search(s, file.head) for s in self.signs)

    def reader(self, file: File, options: ReadOptions) -> _Reader:
        """Return the function that reads what is wanted, or say what the file is for."""
        wanted, held = options.schema.noun, next(iter(self.readers))
        if wanted not in self.readers:
            problem = f"{file.name} holds {self.name} {held}, not {wanted}."
            raise UnrelatedFileError(problem, _CURES[held])
        return self.readers[wanted]


class _Entries:
    """Where a JSON file has one kind of entry, and where each column lies in it.

    A column's paths are tried in turn. An entry with nothing ``inside`` is of another
    kind, as are those that it has ``nested``. An array inside gives a row for each item.
    """

    def __init__(self, array: str, inside: str = "", nested: str = "", **paths: str):
        self.prefix = f"{array}.item".lstrip(".")
        self.inside, self.nested = inside.split(".") if inside else [], nested
        self.paths = {c: [p.split(".") for p in ps.split()] for c, ps in paths.items()}

    def row(self, entry: dict[str, Any]) -> list[Any]:
        row = []
        for paths in self.paths.values():
            for path in paths:
                value = entry.get(path[0]) if len(path) == 1 else dig(entry, *path)
                if value is not None and value != "":
                    break
            row.append(value)
        return row

    def rows(self, data: bytes) -> Iterator[list[Any] | None]:
        for entry in ijson.items(io.BytesIO(data), self.prefix):
            if not self.inside:
                yield self.row(entry if isinstance(entry, dict) else {})
                continue
            inner = dig(entry, *self.inside)
            items = [inner] if isinstance(inner, dict) else objects(inner)
            yield from (self.row(entry | item) for item in items)
            yield from [None] * (len(objects(dig(inner, self.nested))) + (not items))


def _epochs_as_iso(text: pd.Series, unit: str, mark: str = "") -> pd.Series:
    """Rewrite the epochs among ISO times, as an app's older entries have them."""
    epochs = text[matches(text, r"^\d+$")]
    micros = read_times(epochs, time_format=unit).micros
    iso = pd.Series(micros.view("M8[us]").astype(str), epochs.index, TEXT) + mark
    return iso[micros != NO_TIME].reindex(text.index).fillna(text) if len(iso) else text


def _read_google(kinds: list[_Entries], file: File, options: ReadOptions) -> FileTable:
    data = file.read_utf8(options.encoding)
    _check_depth(file.name, data)
    rows = enumerate((row for kind in kinds for row in kind.rows(data)), 1)
    with unreadable(file.name, (ijson.JSONError, UnicodeError)):
        cells, n_others = numbered_cells(file, rows, len(data), [*kinds[0].paths])
        cells = _with_labels(cells, data) if "label" in cells else cells
    for role in {"time", "end"}.intersection(cells):
        cells[role] = _epochs_as_iso(cells[role], "ms", mark="Z")
    if "minutes" in cells:
        later = cells[["start", "minutes"]].dropna().itertuples()
        times = {line: _after(start, minutes) for line, start, minutes in later}
        cells["time"] = cells["time"].fillna(pd.Series(times, dtype=TEXT))
        cells = cells.drop(columns=["start", "minutes"])
    if "point" in cells:  # as in "geo:41.1,-87.9" and "41.1°, -87.9°"
        point = cells.pop("point").str.replace("^geo:|°", "", regex=True)
        cells = cells.assign(**split_point(point))
    table = FileTable.of(file, cells, replace(_GOOGLE, supplement=_EDITS in kinds))
    table.left_out[options.schema.others] = n_others
    if "level" in cells:
        table.leave_out(_are_nested(cells), options.schema.others)
    return table


def _check_depth(source: str, data: bytes) -> None:
    """Refuse deep JSON, for which the streaming parser needs quadratic memory."""
    others = bytes(set(range(256)) - set(b"[{]}"))
    steps = data.translate(bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff"), others)
    depth = np.frombuffer(steps, np.int8).cumsum(dtype=np.int32).max(initial=0)
    check_limit(source, int(depth), "levels of nesting")


def _with_labels(cells: pd.DataFrame, data: bytes) -> pd.DataFrame:
    """Name the places that a visit or the profile calls home or work. A home is private."""
    path = "userLocationProfile.frequentPlaces.item"
    found = ijson.items(io.BytesIO(data), path) if b'"frequentPl' in data else []
    places = objects(list(found))
    profile = {str(place.get("placeId")): place.get("label") for place in places}
    labels = cells["poi"].map(profile).astype(TEXT), cells.pop("label")
    listed, own = (extract(label, _LABEL)["use"].str.capitalize() for label in labels)
    is_home = (listed == "Home") | (own == "Home")
    names = listed.fillna(own).mask(is_home, "Home")
    return cells.assign(private=is_home, name=cells.get("name", names).fillna(names))


def _after(start: Any, minutes: Any) -> str | None:
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(start) + timedelta(minutes=float(minutes))
        return time.isoformat().replace("+00:00", "Z")
    return None


def _are_nested(cells: pd.DataFrame) -> np.ndarray:
    """Mark the visits within one of a lower level, as to a shop in a mall."""
    level = np.nan_to_num(as_numbers(cells["level"]))
    start, end = (read_times(cells[role]).micros for role in ("time", "end"))
    middle = start // 2 + np.maximum(start, end) // 2
    nested = np.zeros(len(cells), dtype=bool)
    for inner in np.unique(level)[1:10]:
        outer = np.flatnonzero(level < inner)
        outer = outer[np.argsort(start[outer])]
        last = start[outer].searchsorted(middle, "right") - 1
        within = (last >= 0) & (np.maximum.accumulate(end[outer])[last] >= middle)
        nested |= within & (level == inner)
    return nested


def _read_swarm(file: File, options: ReadOptions) -> FileTable:
    def checkins(value: Any) -> Iterator[Any]:
        """Yield the entries in any nest of pages and lists. A broken one is empty."""
        if isinstance(value, list):
            for item in value:
                yield from checkins(item)
        elif not isinstance(value, dict) or "createdAt" in value or "venue" in value:
            listed = objects(dig(value, "venue", "categories"))
            main = next((c for c in listed if c.get("primary")), listed and listed[0])
            yield (value if isinstance(value, dict) else {}) | {"category": main}
        else:
            for name in ("response", "checkins", "recent", "items", "data"):
                yield from checkins(value.get(name) or [])

    data = file.read_utf8(options.encoding)
    entries = [entry for _, entry in parse_json(file, data)]
    rows = enumerate(map(_SWARM.row, checkins(entries)), 1)
    cells, _ = numbered_cells(file, rows, len(data), list(_SWARM.paths))
    cells["time"] = _epochs_as_iso(cells["time"], "s")
    is_home = cells["category"] == HOME_CATEGORY
    cells["private"] = is_home | (cells["private"] == "True")
    cells = cells.drop(columns="user") if cells["user"].isna().all() else cells
    return FileTable.of(file, cells, PHONE_EXPORT)


def _read_geolife(file: File, options: ReadOptions) -> FileTable:
    data = file.read_utf8(options.encoding or "latin-1")
    title_lines, names = 6, {0: "lat", 1: "lon", 3: "altitude", 5: "date", 6: "time"}
    body = b"".join(data.split(b"\n", title_lines)[title_lines:])
    fields = drop_blank(split_fields(file, body, ",", 7, quoted=False)[0])
    columns = {name: fields[position].array for position, name in names.items()}
    cells = pd.DataFrame(columns, fields.index + title_lines, copy=False)
    return FileTable.of(file, cells, replace(PHONE_EXPORT, unit="line"))


_SWARM = _Entries(
    "",
    user="user.id user_id userId",
    poi="venue.id",
    time="createdAt",
    lat="venue.location.lat lat",
    lon="venue.location.lng lng",
    category="category.name",
    name="venue.name",
    utc_offset="timeZoneOffset",
    private="venue.private",  # the check-in's own only says that friends were not told
    closed="venue.closed",
    id="id",
    shout="shout",
)
_TAKEOUT_VISITS = _Entries(
    "timelineObjects",
    inside="placeVisit",
    nested="childVisits",
    poi="location.placeId",
    time="duration.startTimestamp duration.startTimestampMs",
    end="duration.endTimestamp duration.endTimestampMs",
    latE7="location.latitudeE7 centerLatE7",
    lonE7="location.longitudeE7 centerLngE7",
    name="location.name",
    label="location.semanticType",
)
_RECORDS = _Entries(
    "locations",
    time="timestamp timestampMs",
    latE7="latitudeE7",
    lonE7="longitudeE7",
    accuracy="accuracy",
    deviceTag="deviceTag",
)
_EDITS = _Entries(
    "timelineEdits",
    inside="rawSignal.signal.position",
    time="timestamp",
    latE7="point.latE7",
    lonE7="point.lngE7",
    accuracyMm="accuracyMm",
    deviceId="deviceId",
)
_phone_visits = partial(
    _Entries,
    inside="visit",
    poi="topCandidate.placeId topCandidate.placeID",
    time="startTime",
    end="endTime",
    point="topCandidate.placeLocation.latLng topCandidate.placeLocation",
    utc_offset="startTimeTimezoneUtcOffsetMinutes",
    label="topCandidate.semanticType",
    level="hierarchyLevel",
)
_phone_fixes = partial(
    _Entries,
    time="time timestamp",
    start="startTime",
    minutes="durationMinutesOffsetFromStartTime",
    point="point LatLng latLng",
    accuracy="accuracyMeters",
)


def _google(*signs: bytes, visits: Any = (), fixes: Any = ()) -> Export:
    kinds = {CHECKINS.noun: visits, FIXES.noun: fixes}
    readers = {noun: partial(_read_google, k) for noun, k in kinds.items() if k}
    return Export("Google Timeline's", r"\.json$", signs, readers)


EXPORTS = [
    _google(rb'"timelineObjects"\s*:', visits=[_TAKEOUT_VISITS]),
    _google(rb'"locations"\s*:\s*\[', rb'"latitudeE7"\s*:', fixes=[_RECORDS]),
    _google(rb'"timelineEdits"\s*:', fixes=[_EDITS]),
    _google(  # Android
        rb'"(semanticSegments|rawSignals)"\s*:',
        visits=[_phone_visits("semanticSegments")],
        fixes=[
            _phone_fixes("semanticSegments", "timelinePath"),
            _phone_fixes("rawSignals", "position"),
        ],
    ),
    _google(  # iOS
        rb"^[^{]*\[",
        rb'"(topCandidate|timelinePath)"\s*:',
        visits=[_phone_visits("")],
        fixes=[_phone_fixes("", "timelinePath")],
    ),
    Export(
        "Swarm's",
        r"\.(jsonl?|ndjson)$",
        (
            rb'"type"\s*:\s*"checkin"|"checkins"\s*:\s*\{',
            rb'"createdAt"\s*:',
            rb'"venue"\s*:\s*\{',
        ),
        {CHECKINS.noun: _read_swarm},
    ),
    Export("GeoLife's", r"\.plt$", (_GEOLIFE,), {FIXES.noun: _read_geolife}),
    # Among its layers of roads, rivers and buildings, these hold the POIs.
    Export(
        "Geofabrik's", r"_osm_(pois|pofw)_.*\.shp$", (), {POIS.noun: read_shapefile}
    ),
]
