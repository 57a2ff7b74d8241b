"""Read a column of shapes as degrees. A shape that is no point counts as its centre."""

import re
import warnings
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from poiest._primitives.geo import centres
from poiest._primitives.text import as_numbers, as_text, extract, matches
from poiest.exceptions import InputError
from poiest.io._cells import Table
from poiest.io._errors import unreadable

_NUMBER = r"[+-]?[\d.]+(?:[eE][+-]?\d+)?"
# WKT, or the coordinates of GeoJSON. Both have x first.
_POINT = (
    rf'(?i)^(?:POINT\s*Z?M?\s*\(|\[)[\s"]*(?P<x>{_NUMBER})[\s",]+(?P<y>{_NUMBER})'
    r'[\s",\d.eE+-]*[)\]]$'
)
_EMPTY = r"(?i)EMPTY$|^(\[\]|na|null|none)$"
_SRID = r"(?i)^SRID=(?P<code>\d+);\s*"
_WKT = r"(?i)^(SRID=\d+;\s*)?(MULTI)?(POINT|LINESTRING|POLYGON)\s*Z?M?\s*\([\s(]*[\d+-]"
_DEGREES = re.compile(r"(CRS84|EPSG:*4326)$", re.IGNORECASE)


def holds_geometry(cells: pd.Series) -> bool:
    """Tell whether a column starts with WKT."""
    if cells.dtype.kind != "O":
        return False
    text = [cell.strip() for cell in cells.head(20) if isinstance(cell, str)]
    return any(re.match(_WKT, cell) for cell in text)


def parse_geometry(
    table: Table, cells: pd.Series, *, points_only: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return latitudes and longitudes from WKT, WKB or GeoJSON, in any CRS."""
    crs = table.conventions.crs
    if pd.api.types.infer_dtype(cells) == "bytes":
        given = np.array(cells.notna())
        x, y = np.full(len(cells), np.nan), np.full(len(cells), np.nan)
        shapes = cells
    else:
        shapes, crs = _without_srid(table, as_text(cells), crs)
        given = shapes.notna().to_numpy() & ~matches(shapes, _EMPTY)
        point = extract(shapes, _POINT)
        x, y = as_numbers(point["x"]), as_numbers(point["y"])
    in_degrees = crs is None or bool(_DEGREES.search(crs))
    if (other := given & np.isnan(x + y)).any():
        x[other], y[other], given[other] = _centres(
            table, shapes[other], points_only, in_degrees
        )
    shape = "point" if points_only else "geometry"
    table.reject(given & np.isnan(x + y), f"is not a {shape}", cells)
    if crs is not None and not in_degrees:
        x, y = _to_degrees(table, x, y, crs)
    return y, x


def _without_srid(
    table: Table, text: pd.Series, crs: str | None
) -> tuple[pd.Series, str | None]:
    """Take PostGIS's ``SRID=4326;`` off the front of WKT."""
    codes = extract(text, _SRID)["code"]
    if codes.isna().all():
        return text, crs
    first = codes.dropna().iloc[0]
    other = (codes.notna() & (codes != first)).to_numpy(dtype=bool)
    table.reject(other, f"is not in SRID {first}, unlike the rows above", text)
    return text.str.replace(r"^[^;(]*;\s*", "", regex=True), f"EPSG:{first}"


def _centres(
    table: Table, cells: pd.Series, points_only: bool, in_degrees: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return x and y, and whether each cell holds anything but an empty shape."""
    shapely = geo_package(table.source, "shapely", "shapes other than points in text")
    values = cells.to_numpy(dtype=object)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # on NaN, as in an empty point
        shapes = shapely.from_wkb(values, on_invalid="ignore")
        if isinstance(values[0], str):
            for parse in (shapely.from_wkt, shapely.from_geojson):
                unread = shapely.is_missing(shapes)
                shapes[unread] = parse(values[unread], on_invalid="ignore")
    filled = ~shapely.is_empty(shapes)
    if points_only:
        shapes[shapely.get_type_id(shapes) != shapely.GeometryType.POINT] = None
    return *centres(shapes, in_degrees=in_degrees), filled


def _to_degrees(table: Table, x: np.ndarray, y: np.ndarray, crs: str) -> Any:
    pyproj = geo_package(table.source, "pyproj", "projected coordinates")
    cure = "Save it again in EPSG:4326."
    with unreadable(table.source, (pyproj.exceptions.ProjError,), cure):
        transformer = pyproj.Transformer.from_crs(crs, 4326, always_xy=True)
    lon, lat = transformer.transform(x.tolist(), y.tolist())
    return np.where(np.isnan(x), np.nan, lon), np.where(np.isnan(y), np.nan, lat)


def geo_package(source: str, package: str, what: str) -> ModuleType:
    """Import a package of the ``geo`` extra, for what a file has."""
    try:
        return __import__(package)
    except ImportError as error:
        raise InputError(
            f"{source} has {what}, which need {package}.",
            "Install it with: pip install 'poiest[geo]'",
        ) from error
