"""Read latitudes and longitudes."""

import re

import numpy as np
import pandas as pd

from poiest._primitives.text import as_numbers, as_text, extract, matches, sample
from poiest.exceptions import Argument
from poiest.io._columns import Roles
from poiest.io._geometry import parse_geometry
from poiest.io._names import FIXES, key
from poiest.io._values import without_gaps

_DEGREES = {"lat": ("latitude", 90, "NS"), "lon": ("longitude", 180, "EW")}
_NUMBER = r"\d+(?:[.,]\d+)?"
_FRACTIONS = ("minutes", "seconds")
# As in 31.5S, S 31.5° and 31°30'05"S.
_SPELLED = (
    f"(?i)^(?P<before>[NSEW]?) *(?P<degrees>[+\u2212-]?{_NUMBER}) *[°º]? *"
    f"(?:(?P<minutes>{_NUMBER}) *['\u2032\u2019] *)?"
    f"(?:(?P<seconds>{_NUMBER}) *(?:[\"\u2033\u201d]|'') *)?(?P<after>[NSEW]?)$"
)
_HEMISPHERE = re.compile(r"^(ns|ew|north|east|\d*$)|hemi|lat|lon|lng")  # in a header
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
    lat, lon = (_parse_degrees(roles, role) for role in _DEGREES)
    table.reject(np.isnan(lat) & ~np.isnan(lon), "is not a latitude", roles["lat"])
    table.reject(np.isnan(lon) & ~np.isnan(lat), "is not a longitude", roles["lon"])
    return {"lat": lat, "lon": lon}


def _parse_degrees(roles: Roles, role: str) -> np.ndarray:
    table, cells = roles.table, roles[role]
    word, limit, letters = _DEGREES[role]
    degrees = as_numbers(cells)
    if scale := re.search(r"e([67])$", key(cells.name)):
        # Google lets some overflow their 32 bits.
        degrees = (degrees - 2**32 * (degrees > 1.8e9)) / 10 ** int(scale[1])
    if cells.dtype.kind == "O" and (other := np.isnan(degrees)).any():
        degrees[other] = _spelled(as_text(cells[other]), letters)
    if (hemisphere := _hemisphere_column(roles, role)) is not None:
        negative = matches(as_text(hemisphere), f"(?i)^{letters[1]}")
        degrees = np.where(negative, -np.abs(degrees), degrees)
    bad = ~((degrees >= -limit) & (degrees <= limit))
    bad[bad] = without_gaps(cells[bad]).notna().to_numpy()
    table.reject(bad, f"is not a {word} from -{limit} to {limit}", cells)
    return degrees


def _spelled(text: pd.Series, letters: str) -> np.ndarray:
    """Read degrees that have a hemisphere's letter, a degree sign or minutes."""
    parts = extract(text, _SPELLED)
    letter = parts["before"] + parts["after"]
    degrees = as_numbers(parts["degrees"])
    minutes, seconds = np.nan_to_num([as_numbers(parts[p]) for p in _FRACTIONS])
    size = np.abs(degrees) + minutes / 60 + seconds / 3600
    negative = np.signbit(degrees) | matches(letter, f"(?i){letters[1]}")
    valid = matches(letter, f"(?i)^[{letters}]?$") & (np.maximum(minutes, seconds) < 60)
    return np.where(valid, np.where(negative, -size, size), np.nan)


def _hemisphere_column(roles: Roles, role: str) -> pd.Series | None:
    """Return, and use up, the column that says N or S, or else E or W."""
    words = "n|s|north|south" if role == "lat" else "e|w|east|west"
    for position in roles.unused():
        cells = roles.table.cells.iloc[:, position]
        if cells.dtype.kind == "O" and _HEMISPHERE.search(key(cells.name)):
            letters = matches(sample(cells), f"(?i)^({words})$")
            if 2 * letters.sum() > len(letters):
                roles.positions[role].append(position)
                return cells
    return None


def warn_of_unread_coordinates(roles: Roles) -> None:
    """Warn if a table that gives no coordinates has a column that may hold them."""
    if roles.located or "lat" in roles.options.columns:
        return
    header = [roles.table.cells.columns[i] for i in roles.unused()]
    if names := [name for name in header if _MAYBE_COORDINATES.search(key(name))]:
        naming = Argument("columns", {"lat": "your_column", "lon": "your_column"})
        roles.table.warn(
            f"{roles.table.source} is read without coordinates, but {names} may "
            "hold them.",
            ["If they are degrees, name them with ", naming, "."],
            column=names[0],
            parameter="columns",
        )
