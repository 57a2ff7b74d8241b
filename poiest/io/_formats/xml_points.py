"""GPX, KML, TCX and OpenStreetMap's XML, which hold places and the fixes of tracks."""

import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import zip_longest
from typing import Any
from xml.etree import ElementTree

import defusedxml.ElementTree
import pandas as pd

from poiest._primitives.text import TEXT, as_text
from poiest.io._cells import PHONE_EXPORT, UNTIMED, Table, numbered_cells
from poiest.io._errors import FIND_VISITS, UnrelatedFileError, unreadable
from poiest.io._formats.json_tables import to_cells
from poiest.io._names import CHECKINS, FIXES
from poiest.io._options import Options
from poiest.io._sources import Source

Element = ElementTree.Element
Row = dict[str, Any]

_COLUMNS = ["kind", "lat", "lon", "time", "name", "track"]  # that every table has
_PLACE, _FIX, _OTHER = "place", "fix", "other"
_TRACKS = ("trk", "Activity", "Course", "Placemark")
_TRACK_PARTS = ("{*}when", "{*}coord")
# Our names for the elements within a point.
_GPX = {"time": "time", "name": "name", "type": "category", "ele": "ele"}
_KML = {"when": "time", "begin": "time", "end": "end", "name": "name"}
_TCX = {"Time": "time", "LatitudeDegrees": "lat", "LongitudeDegrees": "lon"}
_TCX["AltitudeMeters"] = "ele"
# The standards say UTC, but some loggers write the local clock with a Z.
_CONVENTIONS = replace(
    PHONE_EXPORT,
    columns={"poi": "waypoint_name", "lat": "lat", "lon": "lon", "time": "time"},
    true_zones=False,
    may_be_people=("track",),
    points_are_places=True,
)


@cache
def _local(tag: str) -> str:
    return tag.rpartition("}")[2]


def _texts(elements: Any, names: dict[str, str]) -> Row:
    """Return the text of the first of some elements with each name, under ours."""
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
        texts = (
            [[e.text for e in t.iterfind(n)] for n in _TRACK_PARTS] for t in tracks
        )
        pairs = (pair for columns in texts for pair in zip_longest(*columns))
        return [located(at, kind=_FIX, time=when) for when, at in pairs]
    data = (e for e in element.iter() if _local(e.tag) in ("Data", "SimpleData"))
    own = {e.get("name", ""): e.findtext("{*}value", e.text) for e in data}
    point = element.findtext(".//{*}Point/{*}coordinates")
    kind = _PLACE if point else _OTHER
    return [own | _texts([*element.iter()], _KML) | located(point, kind=kind)]


# The rows that each element gives.
_ROWS: dict[str, Callable[[Element], list[Row]]] = {
    "wpt": partial(_gpx_point, _PLACE),
    "trkpt": partial(_gpx_point, _FIX),
    "rtept": partial(_gpx_point, _OTHER),
    "Trackpoint": lambda element: [{"kind": _FIX} | _texts([*element.iter()], _TCX)],
    "Placemark": _placemark,
}


def read_points(source: Source, options: Options) -> Table:
    """Read the points of the kind that the reader wants, and count the others."""
    data = source.read()
    rows = enumerate(_rows(_elements(source, data, options)), 1)
    points, _ = numbered_cells(source.name, rows, len(data))
    points = points.assign(
        **{n: pd.Series(dtype=TEXT) for n in _COLUMNS if n not in points}
    )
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
            problem = f"{source.name} holds GPS fixes, and no waypoints with times."
            raise UnrelatedFileError(problem, f"To find visits, {FIND_VISITS}")
    if "time" not in options.schema.names and not timed.any():
        points = points.drop(columns="time")
    table = Table.of(source, points, unit="point", conventions=_CONVENTIONS)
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


def read_osm(source: Source, options: Options) -> Table:
    """Read nodes, ways and relations into the columns of Overpass's JSON."""

    data = source.read()

    def objects() -> Iterator[dict[str, Any]]:
        for element in _elements(source, data, options):
            if element.tag in ("node", "way", "relation"):
                entry = {child.tag: child.attrib for child in element}
                entry = {k: dict(entry[k]) for k in ("center", "bounds") if k in entry}
                tags = {tag.get("k", ""): tag.get("v") for tag in element.iter("tag")}
                own = {name: element.get(name) for name in ("id", "lat", "lon")}
                nodes = " ".join(nd.get("ref", "") for nd in element.iter("nd")) or None
                yield {
                    "type": element.tag,
                    **own,
                    **entry,
                    "nodes": nodes,
                    "tags": tags,
                }
                element.clear()

    cells, _ = to_cells(source, enumerate(objects(), 1), len(data))
    return Table.of(source, cells, unit="element")


def _elements(source: Source, data: bytes, options: Options) -> Iterator[Element]:
    """Yield each element once it has been read whole."""
    data = data.lstrip()
    text = None if options.encoding is None else source.decode(data, options.encoding)

    def file() -> Any:
        return io.BytesIO(data) if text is None else io.StringIO(text)

    errors = (ElementTree.ParseError, ValueError, LookupError)
    with unreadable(source.name, errors, "Check that it is a whole file, in UTF-8."):
        # Entities are declared before the root, so the rest is safe for the quick parser.
        next(defusedxml.ElementTree.iterparse(file(), ["start"]))
        yield from (element for _, element in ElementTree.iterparse(file()))
