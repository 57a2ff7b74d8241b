"""Read what a table says about places: ids, coordinates, labels and flags."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from poiest._primitives.geo import EARTH_RADIUS_KM, unit_vectors
from poiest._primitives.text import TEXT, as_text, matches
from poiest.io._cells import Table
from poiest.io._columns import Roles
from poiest.io._coordinates import parse_coordinates
from poiest.io._errors import counted
from poiest.io._names import HOME_CATEGORY, POIS, key
from poiest.io._values import as_closures, parse_categories, parse_flags, parse_ids

_SAME_PLACE_KM = 0.5  # rows of one name that are further apart are at two places
_NOWHERE = "0" * 16  # or more are Brightkite's id for nowhere
_LABELS = {"category": parse_categories, "name": as_text, "opening_hours": as_text}
_MIN_VISITORS = 5  # of a place that is made of stops and is not private


def parse_places(roles: Roles) -> dict[str, Any]:
    """Return the columns about the POI. Its id is a gap in rows that have no place."""
    table, is_catalogue = roles.table, roles.options.schema is POIS
    places: dict[str, Any] = {"poi": _parse_poi_ids(roles)} | parse_coordinates(roles)
    for role, parse in _LABELS.items():
        if role in roles:
            places[role] = parse(roles[role])
    for role in ("closed", "private"):
        if role in roles:
            cells = as_closures(roles[role]) if role == "closed" else roles[role]
            places[role] = parse_flags(table, cells, role, keep_gaps=is_catalogue)
    is_settled = is_catalogue or "private" in places or "private" in roles.named
    if "category" in places and not is_settled:
        homes = (places["category"] == HOME_CATEGORY).to_numpy(dtype=bool)
        places |= {"private": homes} if homes.any() else {}
    lat, lon, conventions = places.get("lat"), places.get("lon"), table.conventions
    by_name = "poi" in roles and key(roles["poi"].name).endswith(("name", "title"))
    if lat is not None and (by_name or conventions.row_per_category):
        places["poi"] = _split_namesakes(table, places["poi"], lat, places["lon"])
    if conventions.points_are_places or "poi" not in roles:
        places["poi"] = _or_points(places["poi"], lat, lon)
    if "private" in places and conventions.from_device:  # one mark is for all visits
        marked = places["poi"][places.pop("private")].dropna()
        places |= {"private": places["poi"].isin(marked)} if len(marked) else {}
    return places


def _parse_poi_ids(roles: Roles) -> pd.Series:
    if "poi" not in roles:
        return pd.Series(index=roles.table.cells.index, dtype=TEXT)
    ids = parse_ids(roles.table, roles["poi"])
    if ids.dtype == TEXT and ids.str.startswith(_NOWHERE, na=False).any():
        return ids.mask(matches(ids, f"^{_NOWHERE}+$"))
    return ids


def _or_points(ids: pd.Series, lat: Any, lon: Any) -> pd.Series:
    """Give the places that have no id their coordinates as one, to about a metre."""
    if lat is None or not (rows := ids.isna().to_numpy() & ~np.isnan(lat + lon)).any():
        return ids
    points = [f"{y:.5f},{x:.5f}" for y, x in zip(lat[rows], lon[rows], strict=True)]
    return ids.astype(TEXT).fillna(pd.Series(points, ids.index[rows], TEXT))


def with_places(stops: pd.DataFrame) -> pd.DataFrame:
    """Return stops with the id and the centre of a place, as `VisitFinder` finds it."""
    from poiest.preprocessing import group_stops  # which loads scikit-learn

    user = pd.factorize(stops.get("user", np.zeros(len(stops))))[0]
    time, points = stops["time"].array.as_unit("us").asi8, stops[["lat", "lon"]]
    place, lat, lon = group_stops(user, time, *points.to_numpy().T)
    visitors = pd.Series(user).groupby(place).transform("nunique").to_numpy()
    return stops.assign(
        poi=_or_points(pd.Series(index=stops.index, dtype=TEXT), lat, lon),
        lat=lat,
        lon=lon,
        private=stops.get("private", visitors < _MIN_VISITORS),
    )


def _split_namesakes(
    table: Table, names: pd.Series, lat: np.ndarray, lon: np.ndarray
) -> pd.Series:
    """Add coordinates to each name that stands for several places."""
    rows = pd.DataFrame({"name": as_text(names), "lat": lat, "lon": lon}).round(3)
    usable = (np.abs(lat) <= 90) & (np.abs(lon) <= 180)
    points = rows[usable].dropna().drop_duplicates().sort_values(["lat", "lon"])
    points = points[points["name"].duplicated(keep=False)]
    if points.empty:
        return names
    points = points.assign(place=_clusters(points))
    points = points[points.groupby("name")["place"].transform("nunique") > 1]
    if points.empty:
        return names
    corner = points.groupby("place")[["name", "lat", "lon"]].transform("first")
    points["id"] = list(map("{} ({:.3f}, {:.3f})".format, *corner.to_numpy().T))
    table.warn(
        f"{table.source} tells POIs by {names.name!r}, and has "
        f"{counted(points['name'].nunique(), 'name')} in several places. Those get ids "
        f"such as {points['id'].iloc[0]!r}.",
        "Add a column of ids to choose your own.",
        column=names.name,
    )
    ids = rows.merge(points, how="left")["id"].set_axis(rows.index)
    return ids.astype(TEXT).fillna(rows["name"])


def _clusters(points: pd.DataFrame) -> np.ndarray:
    """Number the groups of points that have one name and are linked by short steps."""
    km = EARTH_RADIUS_KM * unit_vectors(points["lat"], points["lon"])
    name = 2 * _SAME_PLACE_KM * pd.factorize(points["name"])[0]
    tree = KDTree(np.column_stack([km, name]))
    a, b = tree.query_pairs(_SAME_PLACE_KM, output_type="ndarray").T
    links = coo_array((np.ones(len(a)), (a, b)), shape=(len(points), len(points)))
    return connected_components(links, directed=False)[1]
