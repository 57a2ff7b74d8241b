"""What the rows of a table say about their POIs."""

import numpy as np
import pandas as pd

from poiest._data.pois import POITable
from poiest._data.privacy import is_home
from poiest._data.table import CheckinTable
from poiest._primitives.arrays import pair_key, split_key, starts_run
from poiest._primitives.geo import distance_km, unit_vectors
from poiest._primitives.selection import best_in_group

_SAME_PLACE_KM = 0.2
_MOST_KM_IN_A_DEGREE = 112
_PLACEHOLDER_DIGITS = 16


def describe_by_majority(
    pois: POITable, table: CheckinTable, poi: np.ndarray, order: np.ndarray
) -> POITable:
    """Give POIs what most of their rows say; ``order`` settles ties."""
    lat, lon = table.coordinates(required=False)
    rows = _typical_rows(poi, lat, lon, order)
    pois = pois.with_coordinates(poi[rows], lat[rows], lon[rows])
    for role in ("category", "name"):
        if role in table:
            label, labels = table.labels(role)
            given = order[label[order] >= 0]
            pair, pairs = pd.factorize(pair_key(poi[given], label[given]))
            owner, label = split_key(pairs)
            best = best_in_group(owner, np.bincount(pair), 1)
            pois = pois.with_labels(role, owner[best], labels[label[best]])
    return pois


def describe_gaps(
    pois: POITable, table: CheckinTable, poi: np.ndarray, rows: np.ndarray
) -> POITable:
    """Fill in what POIs lack from the first of ``rows`` that has it."""

    def first(useful: np.ndarray) -> np.ndarray:
        some = rows[useful[rows]]
        return some[np.unique(poi[some], return_index=True)[1]]

    lat, lon = table.coordinates(required=False)
    known = _certainty(pois.lat[poi], pois.lon[poi])
    for certainty in (1, 2):  # real coordinates replace (0, 0)
        chosen = first((_certainty(lat, lon) == certainty) & (known < certainty))
        pois = pois.with_coordinates(poi[chosen], lat[chosen], lon[chosen])
    for role in ("category", "name"):
        if role in table:
            label, labels = table.labels(role)
            lacking = pd.isna(pois.column(role, poi)) if pois.has(role) else True
            chosen = first((label >= 0) & lacking)
            pois = pois.with_labels(role, poi[chosen], labels[label[chosen]])
    return pois


def refuse_placeholder(table: CheckinTable, poi: np.ndarray, ids: pd.Index) -> None:
    """Refuse Brightkite's id for "no place", which would pass for a popular POI."""
    if ids.inferred_type == "string":
        zeros = np.asarray(
            ids.str.fullmatch(f"0{{{_PLACEHOLDER_DIGITS},}}"), dtype=bool
        )
        table.refuse(
            "poi",
            zeros[poi],
            "is a placeholder, not a place.",
            "Drop these rows, as read_checkins does.",
        )


def _certainty(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Return 0 for no coordinates, 1 for (0, 0), which often means none, else 2."""
    return 2 - 2 * np.isnan(lat) - ((lat == 0) & (lon == 0))


def _typical_rows(
    poi: np.ndarray, lat: np.ndarray, lon: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """Return, for each POI that has coordinates, the row whose coordinates it gets.

    They are the commonest of those close to its rows' median, so a wrong value that
    is repeated cannot outvote many that jitter.
    """
    certainty = _certainty(lat, lon)
    best = np.ones(poi.max() + 1, dtype=certainty.dtype)
    best[poi[certainty == 2]] = 2
    rows = order[certainty[order] == best[poi[order]]]
    point, _ = pd.factorize(lon[rows] + 1j * lat[rows])
    option, _ = pd.factorize(pair_key(poi[rows], point))
    first = rows[starts_run(np.maximum.accumulate(option))]
    owner = poi[first]
    disputed = rows[np.bincount(owner)[poi[rows]] > 1]
    if not len(disputed):
        return first
    xyz = pd.DataFrame(unit_vectors(lat[disputed], lon[disputed]))
    median = xyz.groupby(poi[disputed]).median().reindex(owner).to_numpy()
    km = np.nan_to_num(distance_km(unit_vectors(lat[first], lon[first]), median))
    closest = pd.Series(km).groupby(owner).transform("min").to_numpy()
    votes = np.bincount(option) * (km <= closest + _SAME_PLACE_KM)
    ranked = np.lexsort((km.round(3), -votes, owner))
    return first[ranked[starts_run(owner[ranked])]]


def with_homes_marked(pois: POITable, table: CheckinTable, poi: np.ndarray) -> POITable:
    """Mark the POIs that any row calls private, or gives the category of a home."""
    marked = table.flags("private")
    if "category" in table:
        label, labels = table.labels("category")
        marked = marked | np.append(is_home(labels), False)[label]
    return pois.with_values("home", poi[marked & ~pois.home[poi]], True)


def lies_beyond(
    km: float, table: CheckinTable, pois: POITable, poi: np.ndarray
) -> np.ndarray:
    """Mark the rows whose coordinates are farther than some km from their POI's."""
    lat, lon = table.coordinates(required=False)
    there_lat, there_lon = pois.lat[poi], pois.lon[poi]
    far = np.abs(lat - there_lat) + np.abs(lon - there_lon) > km / _MOST_KM_IN_A_DEGREE
    if len(rows := far.nonzero()[0]):
        lat, lon = lat[rows], lon[rows]
        sure = np.minimum(_certainty(lat, lon), _certainty(there_lat, there_lon)[rows])
        distance = distance_km(unit_vectors(lat, lon), pois.xyz[poi[rows]])
        far[rows] = (sure == 2) & (distance > km)
    return far
