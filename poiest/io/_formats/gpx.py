"""GPX, whose waypoints are visits or POIs and whose track points are fixes."""

import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any
from xml.etree import ElementTree

import defusedxml.ElementTree
import pandas as pd

from poiest._primitives.text import as_numbers, as_text
from poiest.io._cells import NO_FIX, NO_VISIT, PHONE_EXPORT, Table, text_cells
from poiest.io._encoding import decode
from poiest.io._errors import FIND_VISITS, UnrelatedFileError, unreadable
from poiest.io._names import CHECKINS, FIXES
from poiest.io._options import Options
from poiest.io._places import id_of_point
from poiest.io._sources import Source

SUFFIXES = (".gpx",)

_FIELDS = ["time", "name", "type", "ele"]
_COLUMNS = ["tag", "lat", "lon", "time", "name", "category", "ele"]
_CHUNK_ROWS = 100_000  # held as Python objects at a time
# The standard says UTC, but some loggers write the local clock with a Z.
_CONVENTIONS = replace(PHONE_EXPORT, true_zones=False)


def read(source: Source, options: Options) -> Table:
    """Read the points of the kind that the reader wants, and count the others."""
    points = _read_points(source, options.encoding)
    tag, timed = points.pop("tag"), as_text(points["time"]).notna()
    if options.schema is FIXES:
        has_track = (tag == "trkpt").any()
        wanted, other = (tag == "trkpt") if has_track else timed, NO_FIX
    elif options.schema is CHECKINS:
        wanted, other = (tag == "wpt") & timed, NO_VISIT
        if not wanted.any() and timed.any():
            problem = f"{source.name} holds GPS fixes, and no waypoints with times."
            raise UnrelatedFileError(problem, f"To find visits, {FIND_VISITS}")
    else:
        wanted, other = tag == "wpt", NO_VISIT
    cells = points[wanted.to_numpy(dtype=bool)]
    if options.schema is not FIXES:
        lat, lon = (
            pd.Series(as_numbers(cells[r]), cells.index) for r in ("lat", "lon")
        )
        cells = cells.assign(
            waypoint_name=as_text(cells["name"]).fillna(id_of_point(lat, lon))
        )
    conventions = replace(_CONVENTIONS, columns={"poi": "waypoint_name"})
    left_out = Counter({other: len(points) - len(cells)})
    return Table.of(
        source, cells, unit="point", conventions=conventions, left_out=left_out
    )


def _read_points(source: Source, encoding: str | None) -> pd.DataFrame:
    data = source.read().lstrip()
    text = None if encoding is None else decode(source, data, encoding)

    def file() -> Any:
        return io.BytesIO(data) if text is None else io.StringIO(text)

    errors = (ElementTree.ParseError, ValueError, LookupError)
    with unreadable(source.name, errors, "Save it again as plain GPX, in UTF-8."):
        # Entities are declared before the root, so the rest is safe for the quick parser.
        next(defusedxml.ElementTree.iterparse(file(), ["start"]))
        rows, frames = _points(file()), []
        while chunk := list(islice(rows, _CHUNK_ROWS)):
            frames.append(text_cells(chunk, range(len(chunk)), _COLUMNS))
    points = pd.concat(frames) if frames else text_cells([], [], _COLUMNS)
    return points.set_axis(pd.RangeIndex(1, len(points) + 1))


def _points(file: Any) -> Iterator[list[str | None]]:
    for _, element in ElementTree.iterparse(file):
        if element.tag.endswith("pt"):
            space, brace, tag = element.tag.rpartition("}")
            if tag in ("wpt", "trkpt", "rtept"):
                fields = {child.tag: child.text for child in element}
                values = (fields.get(space + brace + name) for name in _FIELDS)
                yield [tag, element.get("lat"), element.get("lon"), *values]
                element.clear()
