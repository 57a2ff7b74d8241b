"""A catalogue, as the first rows of a table of places."""

from typing import Any

import numpy as np
import pandas as pd

from poiest._data.catalogue import catalogue_table
from poiest._data.table import CheckinTable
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
    ids, (lat, lon) = _ids(table), _coordinates(table)
    labels = {role: _text(table.column(role)) for role in LABELS if role in table}
    return pd.DataFrame(
        {
            **{"poi": ids, "lat": lat, "lon": lon},
            "n_visitors": np.zeros(len(table), dtype=np.int64),
            "private": table.flags("private"),
            "listed": np.ones(len(table), dtype=bool),
            "closed": table.flags("closed"),
            **labels,
        }
    )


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


def _coordinates(table: CheckinTable) -> tuple[np.ndarray, np.ndarray]:
    for role in ("lat", "lon"):  # their cells may be empty, but they must be there
        table.column(role)
    lat, lon = table.coordinates(required=False)
    if len(missing := np.flatnonzero(np.isnan(lat))):
        warning = InputWarning(
            f"{len(missing):,} of the catalogue's {len(table):,} venues have no "
            f"coordinates, first {table.row_label(missing[0])}. No stay can match them.",
            row=table.label(missing[0]),
            parameter="pois",
        )
        warn(warning)
    return lat, lon


def _text(values: pd.Series) -> pd.Index:
    return pd.Index(values.astype(object).astype(str).where(values.notna().to_numpy()))
