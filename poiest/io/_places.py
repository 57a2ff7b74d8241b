"""Read what a table says about places: ids, coordinates, labels and flags."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from poiest._primitives.geo import EARTH_RADIUS_KM, unit_vectors
from poiest._primitives.text import TEXT, as_text, matches
from poiest.exceptions import InputWarning
from poiest.io._columns import Roles
from poiest.io._coordinates import parse_coordinates
from poiest.io._errors import counted
from poiest.io._names import POIS, key
from poiest.io._values import parse_flags, parse_ids

_SAME_PLACE_KM = 0.5  # rows of one name that are further apart are at two places
_PLACEHOLDER = "^0{16,}$"  # Brightkite's id for nowhere
HOME_CATEGORY = "Home (private)"  # in Foursquare


def parse_places(roles: Roles) -> dict[str, Any]:
    """Return the columns about the POI. Its id is a gap in rows that have no place."""
    table, is_catalogue = roles.table, roles.options.schema is POIS
    places: dict[str, Any] = {"poi": parse_ids(table, roles["poi"])}
    if (
        places["poi"].dtype == TEXT
        and (nowhere := matches(places["poi"], _PLACEHOLDER)).any()
    ):
        places["poi"] = places["poi"].mask(nowhere)
    places |= parse_coordinates(roles)
    for role in ("category", "name", "opening_hours"):
        if role in roles:
            places[role] = as_text(roles[role])
    for role in ("closed", "private"):
        if role in roles:
            places[role] = parse_flags(table, roles[role], role, keep_gaps=is_catalogue)
    may_be_marked = not (
        is_catalogue or "private" in places or "private" in roles.named
    )
    if may_be_marked and "category" in places:
        homes = (places["category"] == HOME_CATEGORY).to_numpy(dtype=bool)
        places |= {"private": homes} if homes.any() else {}
    if "lat" in places and key(roles["poi"].name).endswith(("name", "title")):
        places["poi"] = _split_namesakes(
            roles, places["poi"], places["lat"], places["lon"]
        )
    return places


def id_of_point(lat: pd.Series, lon: pd.Series) -> pd.Series:
    """Return ids for places that have nothing but coordinates, to about a metre."""
    ids = [f"{y:.5f},{x:.5f}" for y, x in zip(lat, lon, strict=True)]
    return pd.Series(ids, lat.index, dtype=TEXT).where(lat.notna() & lon.notna())


def _split_namesakes(
    roles: Roles, names: pd.Series, lat: np.ndarray, lon: np.ndarray
) -> pd.Series:
    """Add coordinates to each name that stands for several places."""
    rows = pd.DataFrame(
        {"name": as_text(names), "lat": lat.round(3), "lon": lon.round(3)}
    )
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
    points["id"] = [
        f"{n} ({y:.3f}, {x:.3f})" for n, y, x in corner.itertuples(index=False)
    ]
    roles.table.warnings.append(
        InputWarning(
            f"{roles.table.source} tells POIs by name, and has "
            f"{counted(points['name'].nunique(), 'name')} in several places. Those get "
            f"ids such as {points['id'].iloc[0]!r}.",
            "Add a column of ids to choose your own.",
            column=names.name,
        )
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
