"""GPX, KML, TCX and OpenStreetMap's XML, which hold places and the fixes of tracks."""

import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import zip_longest
from typing import Any
from xml.etree import ElementTree

import defusedxml.ElementTree

from poiest._primitives.text import as_text
from poiest.io._cells import PHONE_EXPORT, UNTIMED, Table, numbered_cells
from poiest.io._errors import FIND_VISITS, UnrelatedFileError, unreadable
from poiest.io._formats.json_tables import to_cells
from poiest.io._names import CHECKINS, FIXES
from poiest.io._options import Options
from poiest.io._sources import Source

Element = ElementTree.Element
Row = list[Any]

_COLUMNS = ["kind", "lat", "lon", "time", "end", "name", "category", "ele", "track"]
_PLACE, _FIX, _OTHER = "place", "fix", "other"
_TRACKS = ("trk", "Activity", "Course", "Placemark")
# The standards say UTC, but some loggers write the local clock with a Z.
_CONVENTIONS = replace(
    PHONE_EXPORT,
    columns={"poi": "waypoint_name"},
    true_zones=False,
    may_be_people=("track",),
    points_are_places=True,
)


@cache
def _local(tag: str) -> str:
    return tag.rpartition("}")[2]


def _texts(element: Element) -> dict[str, Any]:
    """Return the text of the first descendant of each name."""
    return {_local(child.tag): child.text for child in reversed(list(element.iter()))}


def _gpx_point(kind: str, element: Element) -> list[Row]:
    get = {_local(child.tag): child.text for child in element}.get
    lat, lon = element.get("lat"), element.get("lon")
    return [[kind, lat, lon, get("time"), None, get("name"), get("type"), get("ele")]]


def _tcx_point(element: Element) -> list[Row]:
    get = _texts(element).get
    point = get("LatitudeDegrees"), get("LongitudeDegrees")
    return [[_FIX, *point, get("Time"), None, None, None, get("AltitudeMeters")]]


def _placemark(element: Element) -> list[Row]:
    """Return the fixes of a ``gx:Track``, or a point. A line has no times."""

    def located(kind: str, coordinates: str | None, *details: Any) -> Row:
        lon, lat, ele = [*(coordinates or "").replace(",", " ").split(), "", "", ""][:3]
        return [kind, lat, lon, *details, ele]

    if tracks := element.findall(".//{*}Track"):
        return [
            located(
                _FIX, getattr(at, "text", ""), getattr(when, "text", ""), *[None] * 3
            )
            for track in tracks
            for when, at in zip_longest(
                track.iterfind("{*}when"), track.iterfind("{*}coord")
            )
        ]
    get, point = _texts(element).get, element.findtext(".//{*}Point/{*}coordinates")
    category = element.findtext(".//{*}Data[@name='Category']/{*}value")
    details = get("begin") or get("when"), get("end"), get("name"), category
    return [located(_PLACE if point else _OTHER, point, *details)]


# The rows that each element gives.
_ROWS: dict[str, Callable[[Element], list[Row]]] = {
    "wpt": partial(_gpx_point, _PLACE),
    "trkpt": partial(_gpx_point, _FIX),
    "rtept": partial(_gpx_point, _OTHER),
    "Trackpoint": _tcx_point,
    "Placemark": _placemark,
}


def read_points(source: Source, options: Options) -> Table:
    """Read the points of the kind that the reader wants, and count the others."""
    points, _ = numbered_cells(source, _rows(_elements(source, options)), _COLUMNS)
    kind, timed = points.pop("kind"), as_text(points["time"]).notna()
    if options.schema is FIXES and (kind == _FIX).any():
        wanted = kind == _FIX
    elif options.schema is FIXES:
        wanted, points = (
            timed & as_text(points["lat"]).notna(),
            points.drop(columns="track"),
        )
    else:
        wanted = (kind == _PLACE) & (timed | (options.schema is not CHECKINS))
        points = points.drop(columns="track").assign(waypoint_name=points["name"])
        if options.schema is CHECKINS and timed.any() and not wanted.any():
            problem = f"{source.name} holds GPS fixes, and no waypoints with times."
            raise UnrelatedFileError(problem, f"To find visits, {FIND_VISITS}")
    points = points.drop(columns="end") if points["end"].isna().all() else points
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
            yield from ([*row, f"{track}"] for row in _ROWS[tag](element))
            element.clear()
        track += tag in _TRACKS


def read_osm(source: Source, options: Options) -> Table:
    """Read nodes, ways and relations into the columns of Overpass's JSON."""

    def objects() -> Iterator[dict[str, Any]]:
        for element in _elements(source, options):
            if element.tag in ("node", "way", "relation"):
                entry = {child.tag: child.attrib for child in element}
                entry = {k: dict(entry[k]) for k in ("center", "bounds") if k in entry}
                tags = {tag.get("k", ""): tag.get("v") for tag in element.iter("tag")}
                own = {name: element.get(name) for name in ("id", "lat", "lon")}
                yield {"type": element.tag, **own, **entry, "tags": tags}
                element.clear()

    cells, _ = to_cells(source, enumerate(objects(), 1), source.size)
    return Table.of(source, cells, unit="element")


def _elements(source: Source, options: Options) -> Iterator[Element]:
    """Yield each element once it has been read whole."""
    data = source.read().lstrip()
    text = None if options.encoding is None else source.decode(data, options.encoding)

    def file() -> Any:
        return io.BytesIO(data) if text is None else io.StringIO(text)

    errors = (ElementTree.ParseError, ValueError, LookupError)
    with unreadable(source.name, errors, "Check that it is a whole file, in UTF-8."):
        # Entities are declared before the root, so the rest is safe for the quick parser.
        next(defusedxml.ElementTree.iterparse(file(), ["start"]))
        yield from (element for _, element in ElementTree.iterparse(file()))
