"""A catalogue, as the first rows of a table of places."""

from typing import Any

import numpy as np
import pandas as pd

from poiest._data.catalogue import catalogue_of, catalogue_table, merged_catalogue
from poiest._data.privacy import UNSTATED, is_home
from poiest._data.table import CheckinTable
from poiest._primitives.ids import Ids
from poiest._primitives.text import TEXT
from poiest._primitives.warn import warn
from poiest.exceptions import InputError, InputWarning

LABELS = ("category", "name")


def venue_table(pois: Any) -> CheckinTable:
    """Wrap the ``pois`` parameter. None is a catalogue without venues."""
    if pois is None:
        pois = pd.DataFrame(columns=["poi", "lat", "lon"])
    try:
        return catalogue_table(pois, None)
    except TypeError:
        raise InputError(
            f"The catalogue must be a table, not a {type(pois).__name__}.",
            "Give a DataFrame with the columns poi, lat and lon.",
            parameter="pois",
        ) from None


def read_venues(pois: Any) -> pd.DataFrame:
    """Return the checked catalogue, with the columns of ``VisitFinder.places_``."""
    table = venue_table(pois)
    ids, (lat, lon) = _ids(table), table.coordinates(required=False)
    table.check_no_coordinates()
    labels = {role: _text(table, role) for role in LABELS if role in table}
    home, stated = np.zeros(len(table), bool), np.full(len(table), UNSTATED, np.int8)
    if "category" in table:
        category, categories = table.labels("category")
        home = np.append(is_home(categories), False)[category]
    if "private" in table:
        given = table.column("private").notna().to_numpy()
        stated[given] = table.flags("private")[given]
    venues = pd.DataFrame({"poi": ids, "lat": lat, "lon": lon}).assign(
        n_visitors=0, private=False, listed=True, closed=table.flags("closed")
    )
    return venues.assign(found=False, home=home, stated=stated, **labels)


def report_unplaced(venues: pd.DataFrame) -> None:
    """Warn of the venues without coordinates."""
    if len(unplaced := venues["poi"][venues["lat"].isna()]):
        warning = InputWarning(
            f"{len(unplaced):,} of the catalogue's {len(venues):,} venues have no "
            f"coordinates, first {unplaced.tolist()[0]!r}. No stay can match them.",
            parameter="pois",
        )
        warn(warning)


def catalogue_of_places(pois: Any, places: pd.DataFrame) -> Any:
    """Return the catalogue with only the venues that are left, and where they lie.

    A found place that it lists needs its coordinates to be the same place at a new fit.
    """
    if pois is None:
        return None
    venues = read_venues(pois)
    row = Ids.of(pd.Index(places["poi"])).find(pd.Index(venues["poi"]), "The catalogue")
    if (row < 0).any():
        pois = catalogue_of(pois, None, row >= 0)
    found = places.take(row[(row >= 0) & venues["lat"].isna()]).dropna(subset="lat")
    return merged_catalogue(pois, found[["poi", "lat", "lon"]], None)


def _ids(table: CheckinTable) -> pd.Index:
    """Return the ids as int64 where that holds them exactly, and else as text."""
    codes, ids = table.ids("poi")
    repeated = pd.Index(codes).duplicated()
    table.refuse("poi", repeated, "is listed twice.", "Keep one row for each POI.")
    if len(ids) and ids.dtype.kind in "iuf":
        numbers = ids.to_numpy()
        if ((numbers % 1 == 0) & (np.abs(numbers) < 2**63)).all():
            return pd.Index(numbers.astype(np.int64))
    return ids.astype(str)


def _text(table: CheckinTable, role: str) -> pd.Index:
    label, labels = table.labels(role)
    return pd.Index(np.array([*labels, None], dtype=object)[label], dtype=TEXT)
