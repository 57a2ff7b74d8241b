"""Read latitudes and longitudes."""

import re

import numpy as np
import pandas as pd

from poiest._primitives.text import as_numbers
from poiest.exceptions import Argument, InputWarning
from poiest.io._cells import Table
from poiest.io._columns import Roles
from poiest.io._geometry import parse_geometry
from poiest.io._names import FIXES, key
from poiest.io._values import without_gaps

_DEGREES = {"lat": ("latitude", 90), "lon": ("longitude", 180)}
_MAYBE_COORDINATES = re.compile(
    r"^[xy]$|lat(itud.*|e7)?$|^lat(l[on]|itud)|^coord|easting|northing|breitengrad"
)


def parse_coordinates(roles: Roles) -> dict[str, np.ndarray]:
    """Return ``lat`` and ``lon`` if the table has them. A row may lack both."""
    table = roles.table
    if "geometry" in roles:
        cells = roles["geometry"]
        points_only = roles.options.schema is FIXES
        lat, lon = parse_geometry(table, cells, points_only=points_only)
        outside = (np.abs(lat) > 90) | (np.abs(lon) > 180)
        problem = "is not a longitude and then a latitude, in degrees"
        table.reject(outside, problem, cells, "Convert it to EPSG:4326")
        return {"lat": lat, "lon": lon}
    if "lat" not in roles and "lon" not in roles:
        return {}
    for role in _DEGREES:
        if role not in roles:
            raise roles.missing(role)
    lat, lon = (_parse_degrees(table, roles[role], role) for role in _DEGREES)
    table.reject(np.isnan(lat) & ~np.isnan(lon), "is not a latitude", roles["lat"])
    table.reject(np.isnan(lon) & ~np.isnan(lat), "is not a longitude", roles["lon"])
    return {"lat": lat, "lon": lon}


def _parse_degrees(table: Table, cells: pd.Series, role: str) -> np.ndarray:
    word, limit = _DEGREES[role]
    degrees = as_numbers(cells)
    bad = ~(np.abs(degrees) <= limit)
    bad[bad] = without_gaps(cells[bad]).notna().to_numpy()
    table.reject(bad, f"is not a {word} from -{limit} to {limit}", cells)
    return degrees


def warn_of_unread_coordinates(roles: Roles) -> None:
    """Warn if a table that gives no coordinates has a column that may hold them."""
    if roles.located or "lat" in roles.options.columns:
        return
    header = [roles.table.cells.columns[i] for i in roles.unused()]
    if names := [name for name in header if _MAYBE_COORDINATES.search(key(name))]:
        naming = Argument("columns", {"lat": "your_column", "lon": "your_column"})
        roles.table.warnings.append(
            InputWarning(
                f"{roles.table.source} is read without coordinates, but {names} may "
                "hold them.",
                ["If they are degrees, name them with ", naming, "."],
                column=names[0],
                parameter="columns",
            )
        )
