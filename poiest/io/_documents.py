"""Nested documents that hold a table: JSON, GeoJSON, GPX, KML, TCX and OpenStreetMap's XML."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice, zip_longest
from typing import Any
from xml.etree import ElementTree

import defusedxml.ElementTree
import pandas as pd

from poiest._primitives.text import TEXT, as_text
from poiest.exceptions import InputError
from poiest.io._options import CHECKINS, FIXES, NAMES, ReadOptions, key
from poiest.io._roles import FIND_VISITS, header_score
from poiest.io._sources import File, UnrelatedFileError, check_limit, unreadable
from poiest.io._table import (
    PHONE_EXPORT,
    UNTIMED,
    Conventions,
    FileTable,
    drop_blank,
    numbered_cells,
    text_cells,
)

_OF_LINES = (".jsonl", ".ndjson", ".geojsonl", ".geojsons", ".geojsonseq", ".rec")
JSON = (".json", ".geojson", *_OF_LINES)

_RECORDED = re.compile(rb"(?m)^[^\t\n]*\t[^\t\n]*\t")  # OwnTracks' prefix to each line
_BATCHES = re.compile(rb'[\s[]*\{\s*"locations"\s*:\s*\[')  # as Overland sends fixes
# Numbers stay as they are written, since any of them may be an id.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None
)

Element = ElementTree.Element
Row = dict[str, Any]

_COLUMNS = ["kind", "lat", "lon", "time", "name", "track"]  # that every table has
_PLACE, _FIX, _OTHER = "place", "fix", "other"
_TRACKS = ("trk", "Activity", "Course", "Placemark")
_OSM_ELEMENTS = ("node", "way", "relation")
_TRACK_PARTS = ("{*}when", "{*}coord")
# Our names for the elements within a point.
_GPX = {"time": "time", "name": "name", "type": "category", "ele": "ele"}
_KML = {"when": "time", "begin": "time", "end": "end", "name": "name"}
_TCX = {"Time": "time", "LatitudeDegrees": "lat", "LongitudeDegrees": "lon"}
_TCX["AltitudeMeters"] = "ele"
# The standards say UTC, but some loggers write the local clock with a Z.
_CONVENTIONS = replace(
    PHONE_EXPORT,
    unit="point",
    columns={"poi": "waypoint_name", "lat": "lat", "lon": "lon", "time": "time"},
    true_zones=False,
    may_be_people=("track",),
    points_are_places=True,
)


def dig(entry: Any, *keys: str) -> Any:
    """Return a nested value, or None if any step to it is missing."""
    for name in keys:
        entry = entry.get(name) if isinstance(entry, dict) else None
    return entry


def objects(value: Any) -> list[dict[str, Any]]:
    """Return the objects in what should be a list of them."""
    return [v for v in value if isinstance(v, dict)] if isinstance(value, list) else []


def read_json(file: File, options: ReadOptions) -> FileTable:
    """Read objects as rows, whose nested keys are joined, as in ``place.lat``."""
    data = file.read_utf8(options.encoding).replace(b"\x1e", b"")  # as in RFC 8142
    data = _RECORDED.sub(b"", data) if file.suffix == ".rec" else data
    entries, unit, crs = parse_json(file, data), "line", None
    if not is_json_lines(file, data):
        ((_, document),) = entries
        crs = dig(document, "crs", "properties", "name")  # as older GeoJSON names it
        entries, unit = enumerate(_rows_of(file, document, options), 1), "entry"
    if _BATCHES.match(data):
        fixes = (fix for _, e in entries for fix in objects(dig(e, "locations")) or [e])
        entries, unit = enumerate(fixes, 1), "entry"
    cells, broken = to_cells(file, entries, len(data))
    if cells.shape == (0, 0):
        cells = text_cells([], [], options.schema.required)
    crs = crs if crs and isinstance(crs, str) else None
    table = FileTable.of(file, cells, Conventions(unit, crs=crs))
    table.reject(cells.index.isin(broken), "not a JSON object")
    return table


def is_json_lines(file: File, data: bytes) -> bool:
    """Tell by the extension, or by a whole object on each of the first two lines."""
    first, *rest = list(islice(filter(bytes.strip, io.BytesIO(data)), 2)) or [b""]
    if rest and rest[0].startswith(b"{") and isinstance(_on_line(first), dict):
        return True
    return file.suffix in _OF_LINES and not first.startswith(b"[")


def parse_json(
    file: File, data: bytes, decoder: json.JSONDecoder = _DECODER
) -> Iterator[tuple[int, Any]]:
    """Yield the one document, or else each line's value, which is None if it is broken."""
    if is_json_lines(file, data):
        file.check_lines(data)
        file.check_shape(data.count(b"\n"), 8, len(data))  # no line is shorter
        lines = enumerate(io.BytesIO(data), 1)
        yield from ((n, _on_line(line, decoder)) for n, line in lines if line.strip())
        return
    check_limit(file.name, len(data), "bytes in one document")
    with unreadable(file.name, (ValueError, RecursionError)):
        document = decoder.decode(data.decode())
    yield 1, document


def _on_line(line: bytes, decoder: json.JSONDecoder = _DECODER) -> Any:
    try:
        return decoder.decode(line.decode())
    except (ValueError, RecursionError):
        return None


def _rows_of(file: File, document: Any, options: ReadOptions) -> list[Any]:
    """Return the array that a document is, or the one that it wraps."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        raise _no_table(file)
    if document.get("type") == "FeatureCollection":
        return objects(document.get("features"))
    arrays = dict(_arrays(document))
    scores = {p: header_score([*_row(objects(arrays[p])[0])], options) for p in arrays}
    best = [path for path in scores if scores[path] == max(scores.values())]
    own = header_score(list(_flat(document)), options)
    is_columns = all(isinstance(value, list) for value in document.values())
    if own > 1 and own >= max(scores.values(), default=0) and not is_columns:
        return [document]
    if not best:
        raise _no_table(file)
    if len(best) > 1 and scores[best[0]]:
        problem = f"{file.name} has a table under each of the keys {best}."
        raise InputError(problem, "Save the one that you want as a file of its own.")
    users = {k: v for k, v in _flat(document).items() if key(k) in NAMES["user"][0]}
    return [users | row if isinstance(row, dict) else row for row in arrays[best[0]]]


def _arrays(document: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in document.items():
        if objects(value):
            yield prefix + name, value
        elif isinstance(value, dict) and prefix.count(".") < 3:
            yield from _arrays(value, f"{prefix}{name}.")


def _no_table(file: File) -> UnrelatedFileError:
    cure = "Save an object for each row, as pandas does with the orient 'records'."
    problem = f"{file.name} is JSON, but holds no array of objects."
    return UnrelatedFileError(problem, cure)


def _row(entry: dict[str, Any]) -> dict[str, Any]:
    """Return an object's cells. Those of a feature are its id, properties and geometry."""
    signs = entry.get("type") == "Feature", "properties" in entry, "geometry" in entry
    if sum(signs) < 2:
        return _flat(entry)
    properties, shape = entry.get("properties"), entry.get("geometry")
    row = {"id": entry["id"]} if "id" in entry else {}
    row |= properties if isinstance(properties, dict) else {}
    if dig(shape, "type") == "Point":
        shape = json.dumps(dig(shape, "coordinates"))
    elif shape is not None:  # whose numbers the parser has kept as strings
        shape = re.sub(r'"(-?\d[\d.eE+-]*)"', r"\1", json.dumps(shape))
    return _flat(row | {"geometry": shape})


def _flat(entry: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for name, value in entry.items():
        if isinstance(value, dict) and prefix.count(".") < 10:
            flat.update(_flat(value, f"{prefix}{name}."))
        elif isinstance(value, list | dict | bool):
            flat[prefix + name] = json.dumps(value, ensure_ascii=False)
        else:
            flat[prefix + name] = value
    return flat


def to_cells(
    file: File, entries: Iterable[tuple[int, Any]], n_bytes: int
) -> tuple[pd.DataFrame, list[int]]:
    """Return a row for each entry, and the numbers of those that are no objects."""
    broken = []

    def rows() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, entry in entries:
            if not isinstance(entry, dict):
                broken.append(number)
            yield number, _row(entry) if isinstance(entry, dict) else {}

    cells, _ = numbered_cells(file, rows(), n_bytes)
    if len(cells) and cells.columns.empty:
        raise _no_table(file)
    return cells.loc[drop_blank(cells).index.union(broken)], broken


@cache
def _local(tag: str) -> str:
    return tag.rpartition("}")[2]


def _texts(elements: Any, names: dict[str, str]) -> Row:
    """Return the texts of some elements by our names for them; the first of a name wins."""
    found = {names.get(_local(e.tag), ""): e.text for e in reversed(elements)}
    found.pop("", None)
    return found


def _gpx_point(kind: str, element: Element) -> list[Row]:
    point = {"kind": kind, "lat": element.get("lat"), "lon": element.get("lon")}
    return [point | _texts(element, _GPX)]


def _placemark(element: Element) -> list[Row]:
    """Return the fixes of a ``gx:Track``, or a point. A line has no times."""

    def located(coordinates: str | None, **details: Any) -> Row:
        numbers = (coordinates or "").replace(",", " ").split()
        return details | dict(zip(["lon", "lat", "ele"], numbers, strict=False))

    if tracks := element.findall(".//{*}Track"):
        rows = []
        for track in tracks:
            times, points = ([e.text for e in track.iterfind(n)] for n in _TRACK_PARTS)
            for when, at in zip_longest(times, points):
                rows.append(located(at, kind=_FIX, time=when))
        return rows
    data = (e for e in element.iter() if _local(e.tag) in ("Data", "SimpleData"))
    own = {e.get("name", ""): e.findtext("{*}value", e.text) for e in data}
    point = element.findtext(".//{*}Point/{*}coordinates")
    kind = _PLACE if point else _OTHER
    # A time further down, as in LookAt, is the camera's.
    stamps = element.findall("{*}TimeStamp/*") + element.findall("{*}TimeSpan/*")
    return [own | _texts([*element, *stamps], _KML) | located(point, kind=kind)]


# The rows that each element gives.
_ROWS: dict[str, Callable[[Element], list[Row]]] = {
    "wpt": partial(_gpx_point, _PLACE),
    "trkpt": partial(_gpx_point, _FIX),
    "rtept": partial(_gpx_point, _OTHER),
    "Trackpoint": lambda element: [{"kind": _FIX} | _texts([*element.iter()], _TCX)],
    "Placemark": _placemark,
}


def read_points(file: File, options: ReadOptions) -> FileTable:
    """Read the points of the kind that the reader wants, and count the others."""
    data = file.read()
    rows = enumerate(_rows(_elements(file, data, options)), 1)
    points, _ = numbered_cells(file, rows, len(data))
    points = points.reindex(columns=points.columns.union(_COLUMNS, sort=False))
    points = points.astype(TEXT)
    kind, timed = points.pop("kind"), as_text(points["time"]).notna()
    if options.schema is FIXES and (kind == _FIX).any():
        wanted = kind == _FIX
    elif options.schema is FIXES:
        wanted = timed & as_text(points["lat"]).notna()
        points = points.drop(columns="track")
    else:
        wanted = (kind == _PLACE) & (timed | (options.schema is not CHECKINS))
        points = points.drop(columns="track").assign(waypoint_name=points["name"])
        if options.schema is CHECKINS and timed.any() and not wanted.any():
            problem = f"{file.name} holds GPS fixes, and no waypoints with times."
            raise UnrelatedFileError(problem, f"To find visits, {FIND_VISITS}")
    if "time" not in options.schema.names and not timed.any():
        points = points.drop(columns="time")
    table = FileTable.of(file, points, _CONVENTIONS)
    table.leave_out(~wanted.to_numpy(dtype=bool), options.schema.others)
    if options.schema is FIXES:
        table.leave_out(~timed[wanted].to_numpy(), UNTIMED)
    return table


def _rows(elements: Iterator[Element]) -> Iterator[Row]:
    """Yield the rows of all points, each with the number of its track."""
    track = 1
    for element in elements:
        tag = _local(element.tag)
        if tag in _ROWS:
            for row in _ROWS[tag](element):
                row["track"] = f"{track}"
                yield row
            element.clear()
        track += tag in _TRACKS


def read_osm(file: File, options: ReadOptions) -> FileTable:
    """Read nodes, ways and relations into the columns of Overpass's JSON."""
    data = file.read()
    found = (e for e in _elements(file, data, options) if e.tag in _OSM_ELEMENTS)
    found = (e for e in found if e.get("action") != "delete")  # as an editor marks it
    cells, _ = to_cells(file, enumerate(map(_osm_object, found), 1), len(data))
    return FileTable.of(file, cells, Conventions("element"))


def _osm_object(element: Element) -> Row:
    entry: Row = {"type": element.tag, "id": element.get("id")}
    entry |= {"lat": element.get("lat"), "lon": element.get("lon")}
    entry |= {e.tag: e.attrib for e in element if e.tag in ("center", "bounds")}
    entry["nodes"] = " ".join(nd.get("ref", "") for nd in element.findall("nd")) or None
    if members := element.findall("member"):
        entry["members"] = [{n: m.get(n) for n in ("type", "ref")} for m in members]
    entry["tags"] = {tag.get("k", ""): tag.get("v") for tag in element.iter("tag")}
    element.clear()
    return entry


def _elements(file: File, data: bytes, options: ReadOptions) -> Iterator[Element]:
    """Yield each element once it has been read whole."""
    data = data.lstrip()
    text = None if options.encoding is None else file.decode(data, options.encoding)

    def stream() -> Any:
        return io.BytesIO(data) if text is None else io.StringIO(text)

    errors = (ElementTree.ParseError, ValueError, LookupError)
    with unreadable(file.name, errors, "Check that it is a whole file, in UTF-8."):
        # Entities are declared before the root, so the rest is safe for the quick parser.
        next(defusedxml.ElementTree.iterparse(stream(), ["start"]))
        yield from (element for _, element in ElementTree.iterparse(stream()))
