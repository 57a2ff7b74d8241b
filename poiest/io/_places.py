"""Read what a table says about places: ids, coordinates, labels and flags."""

import re
import warnings
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from poiest._data.privacy import is_home
from poiest._primitives.geo import EARTH_RADIUS_KM, centres, unit_vectors
from poiest._primitives.text import TEXT, as_numbers, as_text, extract, matches, sample
from poiest.exceptions import InputError, mention
from poiest.io._options import FIXES, HOME_CATEGORY, POIS, key
from poiest.io._roles import Roles, is_clock
from poiest.io._sources import unreadable
from poiest.io._table import (
    FileTable,
    as_closures,
    counted,
    parse_categories,
    parse_flags,
    parse_ids,
    without_gaps,
)

_SAME_PLACE_KM = 0.5  # rows of one name that are further apart are at two places
_SAME_VENUE_KM = 0.05  # a place with no name is named after a venue this near
_MIN_VISITORS = 5  # of a place that is made of stops and is not private
_BRANCH = r" \(-?[\d.]+, -?[\d.]+\)$"  # what `split_namesakes` adds to a name
_NOWHERE = "0" * 16  # or more are Brightkite's id for nowhere
_LABELS = ("category", "name", "opening_hours", "cuisine", "purpose")
_AXES = {"lat": ("latitude", 90, "NS"), "lon": ("longitude", 180, "EW")}
_DECIMAL = r"\d+(?:[.,]\d+)?"
# As in 31.5S, S 31.5° and 31°30'05"S.
_SPELLED = (
    f"(?i)^(?P<before>[NSEW]?) *(?P<degrees>[+\u2212-]?{_DECIMAL}) *[°º]? *"
    f"(?:(?P<minutes>{_DECIMAL}) *['\u2032\u2019] *)?"
    f"(?:(?P<seconds>{_DECIMAL}) *(?:[\"\u2033\u201d]|'') *)?(?P<after>[NSEW]?)$"
)
_HEMISPHERE = re.compile(r"^(ns|ew|north|east|\d*$)|hemi|lat|lon|lng")  # in a header
_YOURS = "your_column"
_MAYBE_COORDINATES = (
    r"^[xy]$|lat(itud.*|e7)?$|^lat(l[on]|itud)|^coord|easting|northing|breitengrad"
)
_FLOAT = r"[+-]?[\d.]+(?:[eE][+-]?\d+)?"
# WKT, or the coordinates of GeoJSON. Both have x first.
_POINT = (
    rf'(?i)^(?:POINT\s*Z?M?\s*\(|\[)[\s"]*(?P<x>{_FLOAT})[\s",]+(?P<y>{_FLOAT})'
    r'[\s",\d.eE+-]*[)\]]$'
)
_EMPTY = r"(?i)EMPTY$|^(\[\]|na|null|none)$"
_IN_DEGREES = re.compile(r"(CRS84|EPSG:*4326)$", re.IGNORECASE)


def parse_places(roles: Roles) -> dict[str, Any]:
    """Return the columns about the POI. Its id is a gap in rows that have no place."""
    table, is_catalogue = roles.table, roles.options.schema is POIS
    given = roles["poi"] if "poi" in roles else pd.Series("", table.cells.index, TEXT)
    ids = parse_ids(table, given)
    if ids.dtype == TEXT and ids.str.startswith(_NOWHERE, na=False).any():
        ids = ids.mask(matches(ids, f"^{_NOWHERE}+$"))
    places: dict[str, Any] = {"poi": ids} | parse_coordinates(roles)
    if table.conventions.points_are_places or "poi" not in roles:
        places["poi"] = ids.fillna(_point_ids(*known_points(places), ids.index))
    for role in filter(roles.__contains__, _LABELS):
        parse = parse_categories if role == "category" else as_text
        places[role] = parse(roles[role])
    for role in filter(roles.__contains__, ("closed", "private")):
        cells = as_closures(roles[role]) if role == "closed" else roles[role]
        places[role] = parse_flags(table, cells, role, keep_gaps=is_catalogue)
    is_settled = is_catalogue or "private" in places or "private" in roles.named
    if "category" in places and not is_settled:
        homes = (places["category"] == HOME_CATEGORY).to_numpy(dtype=bool)
        places |= {"private": homes} if homes.any() else {}
    return places


def known_points(places: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return some columns' degrees, with NaN for none and for (0, 0), which means none."""
    if "lat" not in places:
        return (np.broadcast_to(np.nan, len(places["poi"])),) * 2
    lat, lon = np.asarray(places["lat"]), np.asarray(places["lon"])
    if (zero := (lat == 0) & (lon == 0)).any():
        return np.where(zero, np.nan, lat), np.where(zero, np.nan, lon)
    return lat, lon


def _point_ids(lat: np.ndarray, lon: np.ndarray, index: pd.Index) -> pd.Series:
    """Return coordinates as ids, to about a metre."""
    ids = list(map("{:.5f},{:.5f}".format, lat.tolist(), lon.tolist()))
    return pd.Series(ids, index, TEXT).mask(np.isnan(lat))


def settle_places(
    table: FileTable,
    parts: list[Roles],
    listed: pd.DataFrame,
    known: pd.DataFrame | None,
) -> None:
    """Give check-ins the ids, names and marks that only all their rows together tell.

    ``listed`` is the caller's table of POIs, and ``known`` has those of a fitted model.
    """
    if all(roles.are_stops for roles in parts):
        table.cells = _with_places(table.cells)
    elif stops := [roles for roles in parts if roles.are_stops]:
        raise stops[0].missing("poi")
    _drop_names_of_people(table, parts)
    by_name = any(map(_are_names, parts))
    if by_name and "user" in table.cells:
        _give_homes_to_each(table.cells)
    split_namesakes(table, parts, pd.concat([known, listed]))
    visits, conventions = table.cells, [roles.table.conventions for roles in parts]
    if by_name and "private" in listed:  # under the ids made just now
        private_ids = listed.index[listed["private"].eq(True)]
        visits["private"] |= visits["poi"].isin(private_ids)
    if "name" in visits and any(c.unreadable_ids for c in conventions):
        _name_places(visits, listed.reindex(columns=["name", "lat", "lon", "private"]))
    if "private" in visits and any(c.from_device for c in conventions):
        homes = visits["poi"][visits.pop("private")]  # one mark is for all visits
        if len(homes):
            visits["private"] = visits["poi"].isin(homes)


def _with_places(stops: pd.DataFrame) -> pd.DataFrame:
    """Return stops with the id and the centre of a place, as `VisitFinder` finds it."""
    from poiest.preprocessing import group_stops  # which loads scikit-learn

    user = pd.factorize(stops.get("user", np.zeros(len(stops))))[0]
    time = stops["time"].array.as_unit("us").asi8
    place, lat, lon = group_stops(user, time, *known_points(stops))
    visitors = pd.Series(user).groupby(place).transform("nunique").to_numpy()
    private = stops.get("private", False) | (visitors < _MIN_VISITORS)
    ids = _point_ids(lat, lon, stops.index)
    return stops.assign(poi=ids, lat=lat, lon=lon, private=private)


def _name_places(visits: pd.DataFrame, venues: pd.DataFrame) -> None:
    """Name each place: as one of its rows does, else after a venue, else by its coordinates."""
    if "user" in visits:  # a place that others visit too is not "Work" to them
        is_shared = visits.groupby("poi")["user"].transform("nunique") > 1
        visits["name"] = visits["name"].mask(is_shared & (visits["name"] == "Work"))
    details = visits.reindex(columns=["name", "lat", "lon"])
    places = details.groupby(visits["poi"]).first()
    nameless = places[places["name"].isna()].dropna(subset="lat")
    names = {poi: f"Near {y:.4f}, {x:.4f}" for poi, _, y, x in nameless.itertuples()}
    if len(venues := venues.dropna(subset=["name", "lat"])):
        km, row = KDTree(_in_km(venues)).query(_in_km(nameless))
        nearest = venues.iloc[row].set_axis(nameless.index)[km <= _SAME_VENUE_KM]
        names |= nearest["name"].to_dict()
        is_private = visits["poi"].isin(nearest.index[nearest["private"].eq(True)])
        visits["private"] = visits.get("private", False) | is_private
    names |= places["name"].dropna().to_dict()
    visits["name"] = visits["name"].fillna(visits["poi"].map(names).astype(TEXT))


def _in_km(points: pd.DataFrame) -> np.ndarray:
    return EARTH_RADIUS_KM * unit_vectors(points["lat"], points["lon"])


def _are_names(roles: Roles) -> bool:
    """Tell whether a table's POIs have only names, which several places may share."""
    if roles.table.conventions.row_per_category:
        return True
    header = key(roles["poi"].name) if "poi" in roles else ""
    if header in ("place", "venue", "location"):  # which may as well hold ids
        return bool(matches(sample(roles["poi"]), r"\d").mean() < 0.5)
    return header.endswith(("name", "title"))


def split_namesakes(
    table: FileTable, parts: list[Roles], known: pd.DataFrame | None = None
) -> None:
    """Add coordinates to each name that is a POI's only id and stands for several.

    ``known`` has the coordinates of POIs by their ids. A row beside one of the same name
    gets that one's id.
    """
    if not (by_name := list(filter(_are_names, parts))):
        return
    lat, lon = known_points(table.cells)
    names = as_text(table.cells["poi"])
    rows = pd.DataFrame({"name": names, "lat": lat, "lon": lon})
    files = [number for roles in by_name for number in roles.table.files]
    rows = rows[np.isin(table.file_numbers, files)].round(3)
    points = rows.dropna().drop_duplicates().sort_values(["lat", "lon"])
    anchors = pd.DataFrame(known).reindex(columns=["lat", "lon"]).dropna()
    anchors["id"] = as_text(anchors.index.to_series())
    anchors["name"] = anchors["id"].str.replace(_BRANCH, "", regex=True)
    points = pd.concat([points, anchors[anchors["name"].isin(points["name"])]])
    points = points[points["name"].duplicated(keep=False)].reset_index(drop=True)
    places = points.groupby(place := _clusters(points))
    first = places[["name", "lat", "lon", "id"]].transform("first")
    made = list(map("{} ({:.3f}, {:.3f})".format, *first.to_numpy().T[:3]))
    is_shared = pd.Series(place).groupby(points["name"]).transform("nunique") > 1
    ids = first["id"].fillna(pd.Series(made, dtype=TEXT).where(is_shared))
    is_renamed = points["id"].isna() & (ids != points["name"])
    points = points.assign(id=ids)[is_renamed].dropna()
    if points.empty:
        return
    column = by_name[0]["poi"].name
    cure = "Add a column of ids or, to match a catalogue's, give it as {}."
    table.warn(
        f"{by_name[0].table.source} tells POIs by {column!r}, and has "
        f"{counted(points['name'].nunique(), 'name')} in several places. Those get ids "
        f"such as {points['id'].iloc[0]!r}.",
        mention(cure, pois=...),
        column=column,
    )
    ids = rows.merge(points, how="left")["id"].astype(TEXT).set_axis(rows.index)
    table.cells["poi"] = ids.reindex(names.index).fillna(names)


def _give_homes_to_each(visits: pd.DataFrame) -> None:
    """Make a POI whose whole name is "Home" a private place of each user who has one."""
    names = as_text(visits["poi"])
    words = names[matches(names, r"^\S+$")].drop_duplicates()
    if (at_home := names.isin(words[is_home(words)])).any():
        whose = " (" + as_text(visits["user"]) + ")"
        visits["poi"] = names.mask(at_home, names + whose)
        visits["private"] = visits.get("private", False) | at_home


def _drop_names_of_people(table: FileTable, parts: list[Roles]) -> None:
    """Leave out a column called just "name" that goes with the user, not with the POI."""
    headers = [r["name"].name for r in parts if "name" in r and "name" not in r.named]
    if "name" not in map(key, headers):
        return
    rows = table.cells.dropna(subset="name")

    def n_other_names(role: str) -> int:
        return len(rows[[role, "name"]].drop_duplicates()) - rows[role].nunique()

    tolerated = (len(rows) - rows["poi"].nunique()) / 2
    if "user" in rows:
        tolerated = min(tolerated, n_other_names("user"))
    if n_other_names("poi") > max(tolerated, 1):
        del table.cells["name"]
        cure = mention("If it is the user, pass {}. ", columns={"user": headers[0]})
        cure += mention("If it is the POI's, pass {}.", columns={"name": headers[0]})
        problem = (
            f"{headers[0]!r} in {table.source} differs between the visits to one POI, "
            "so it may be people's names, and is left out."
        )
        table.warn(problem, cure, column=headers[0], parameter="columns")


def _clusters(points: pd.DataFrame) -> np.ndarray:
    """Number the groups of points that have one name and are linked by short steps."""
    name = 2 * _SAME_PLACE_KM * pd.factorize(points["name"])[0]
    tree = KDTree(np.column_stack([_in_km(points), name]))
    links = tree.sparse_distance_matrix(tree, _SAME_PLACE_KM, output_type="coo_matrix")
    return connected_components(links, directed=False)[1]


def parse_coordinates(roles: Roles) -> dict[str, np.ndarray]:
    """Return ``lat`` and ``lon`` if the table has them. A row may lack both."""
    table = roles.table
    if "geometry" in roles:
        lon, lat = _parse_geometry(roles)
        outside = (np.abs(lat) > 90) | (np.abs(lon) > 180)
        problem = "is not a longitude and then a latitude, in degrees"
        table.reject(outside, problem, roles["geometry"], "Convert it to EPSG:4326")
        lat[outside] = lon[outside] = np.nan
        return {"lat": lat, "lon": lon}
    if missing := [role for role in _AXES if role not in roles]:
        if len(missing) == 1:
            raise roles.missing(*missing)
        return {}
    lat, lon = (_parse_degrees(roles, role) for role in _AXES)
    lone = np.isnan(lat) != np.isnan(lon)
    table.reject(lone & np.isnan(lat), "is not a latitude", roles["lat"])
    table.reject(lone & np.isnan(lon), "is not a longitude", roles["lon"])
    lat[lone] = lon[lone] = np.nan
    return {"lat": lat, "lon": lon}


def warn_of_unread_columns(roles: Roles, has_points: bool = False) -> None:
    """Warn of each thing that a table lacks, but that one of its unused columns may hold."""
    unused = roles.unused().values()

    def suggest(what: str, found: list[Any], **columns: Any) -> None:
        if found and not roles.options.columns.keys() & columns.keys():
            source = roles.table.source
            problem = f"{source} is read without {what}, but {found} may hold them."
            cure = mention("If so, name them with {}.", columns=columns)
            roles.table.warn(problem, cure, column=found[0], parameter="columns")

    def named(pattern: str) -> list[Any]:
        return [cells.name for cells in unused if re.search(pattern, key(cells.name))]

    if not (roles.located or has_points):
        suggest("coordinates", named(_MAYBE_COORDINATES), lat=_YOURS, lon=_YOURS)
    if roles.are_stops:
        ids = named("(station|site|store|shop)(name|id)?$")
        suggest("ids of POIs", ids, poi=_YOURS)
    if roles.options.schema is POIS and "opening_hours" not in roles:
        hours = named("^(business|open)?hours$|^openingtimes$")
        suggest("opening hours", hours, opening_hours=_YOURS)
    if roles.has_dates_alone:
        clocks = [cells.name for cells in unused if is_clock(cells)] + named("^hour$")
        suggest("clock times", clocks, time=(roles["time"].name, _YOURS))


def _parse_degrees(roles: Roles, role: str) -> np.ndarray:
    table, cells = roles.table, roles[role]
    word, limit, letters = _AXES[role]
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
    degrees[bad] = np.nan
    bad[bad] = without_gaps(cells[bad]).notna().to_numpy()
    table.reject(bad, f"is not a {word} from -{limit} to {limit}", cells)
    return degrees


def _spelled(text: pd.Series, letters: str) -> np.ndarray:
    """Read degrees that have a hemisphere's letter, a degree sign or minutes."""
    parts = extract(text, _SPELLED)
    letter = parts["before"] + parts["after"]
    degrees = as_numbers(parts["degrees"])
    minutes = np.nan_to_num(as_numbers(parts["minutes"]))
    seconds = np.nan_to_num(as_numbers(parts["seconds"]))
    size = np.abs(degrees) + minutes / 60 + seconds / 3600
    negative = np.signbit(degrees) | matches(letter, f"(?i){letters[1]}")
    valid = matches(letter, f"(?i)^[{letters}]?$") & (np.maximum(minutes, seconds) < 60)
    return np.where(valid, np.where(negative, -size, size), np.nan)


def _hemisphere_column(roles: Roles, role: str) -> pd.Series | None:
    """Return, and use up, the column that says N or S, or else E or W."""
    words = "n|s|north|south" if role == "lat" else "e|w|east|west"
    for position, cells in roles.unused().items():
        if cells.dtype.kind == "O" and _HEMISPHERE.search(key(cells.name)):
            letters = matches(sample(cells), f"(?i)^({words})$")
            if 2 * letters.sum() > len(letters):
                roles.positions[role].append(position)
                return cells
    return None


def _parse_geometry(roles: Roles) -> tuple[np.ndarray, np.ndarray]:
    """Return longitudes and latitudes from WKT, WKB or GeoJSON, in any CRS."""
    table, cells = roles.table, roles["geometry"]
    shapes, crs = cells, table.conventions.crs
    if pd.api.types.infer_dtype(cells) == "bytes":
        given = np.array(cells.notna())
        x, y = np.full((2, len(cells)), np.nan)
    else:
        shapes, crs = _without_srid(table, as_text(cells), crs)
        given = shapes.notna().to_numpy() & ~matches(shapes, _EMPTY)
        x, y = (as_numbers(axis) for _, axis in extract(shapes, _POINT).items())
    in_degrees = crs is None or bool(_IN_DEGREES.search(crs))
    if (other := given & np.isnan(x + y)).any():
        x[other], y[other], given[other] = _centres(roles, shapes[other], in_degrees)
    unread = np.isnan(x + y)
    shape = "point" if roles.options.schema is FIXES else "geometry"
    table.reject(given & unread, f"is not a {shape}", cells)
    if not in_degrees:
        pyproj = geo_package(table.source, "pyproj", "projected coordinates")
        cure = "Save it again in EPSG:4326."
        with unreadable(table.source, (pyproj.exceptions.ProjError,), cure):
            transformer = pyproj.Transformer.from_crs(crs, 4326, always_xy=True)
        x, y = transformer.transform(x.tolist(), y.tolist())
    return np.where(unread, np.nan, x), np.where(unread, np.nan, y)


def _without_srid(
    table: FileTable, text: pd.Series, crs: str | None
) -> tuple[pd.Series, str | None]:
    """Take PostGIS's ``SRID=4326;`` off the front of WKT."""
    codes = extract(text, r"(?i)^SRID=(?P<code>\d+);")["code"]
    if codes.isna().all():
        return text, crs
    first = codes.dropna().iloc[0]
    other = (codes.notna() & (codes != first)).to_numpy(dtype=bool)
    table.reject(other, f"is not in SRID {first}, unlike the rows above", text)
    return text.str.replace(r"^[^;(]*;\s*", "", regex=True), f"EPSG:{first}"


def _centres(roles: Roles, cells: pd.Series, in_degrees: bool) -> tuple[Any, Any, Any]:
    """Return x and y, and whether each cell holds anything but an empty shape."""
    shapely = geo_package(roles.table.source, "shapely", "shapes or binary points")
    values = cells.to_numpy(dtype=object)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # on NaN, as in an empty point
        shapes = shapely.from_wkb(values, on_invalid="ignore")
        if isinstance(values[0], str):
            for parse in (shapely.from_wkt, shapely.from_geojson):
                unread = shapely.is_missing(shapes)
                shapes[unread] = parse(values[unread], on_invalid="ignore")
    filled = ~shapely.is_empty(shapes)
    if roles.options.schema is FIXES:
        shapes[shapely.get_type_id(shapes) != shapely.GeometryType.POINT] = None
    return *centres(shapes, in_degrees=in_degrees), filled


def geo_package(source: str, package: str, what: str) -> ModuleType:
    """Import a package of the ``geo`` extra, for what a file has."""
    try:
        return __import__(package)
    except ImportError as error:
        cure = "Install it with: pip install 'poiest[geo]'"
        raise InputError(f"{source} has {what}, which need {package}.", cure) from error
