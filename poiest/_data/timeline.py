"""Putting a table's times on a model's timeline."""

import numpy as np
import pandas as pd

from poiest._data.pois import POITable
from poiest._data.table import CheckinTable
from poiest._primitives.time import to_clock, to_instant


def on_timeline(
    table: CheckinTable, aware: bool, pois: POITable, poi: np.ndarray, user: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' times on a timeline that is ``aware`` or not, and their clocks."""
    given, given_aware = table.times
    if not (aware or given_aware):
        return given, given
    offset = _utc_offsets(table, aware, pois, poi)
    if not given_aware:
        return given - offset, given
    clock = given + offset
    if aware:
        return given, clock
    # A traveller's clock can go back, but their history must not.
    order = np.argsort(given, kind="stable")
    time = np.empty_like(clock)
    time[order] = pd.Series(clock[order]).groupby(user[order]).cummax()
    return time, clock


def _utc_offsets(
    table: CheckinTable, aware: bool, pois: POITable, poi: np.ndarray
) -> np.ndarray:
    """Return how far each row's local clock is ahead of UTC.

    That comes from the first of these that tells: the row's ``utc_offset``, its POI's
    place, the time column's own zone, and the place of the model's busiest POI.
    """
    given, given_aware = table.times
    stated = table.utc_offsets()
    offset = np.full(len(given), np.nan) if stated is None else stated

    def fill(lat: np.ndarray, lon: np.ndarray) -> None:
        rows = np.isnan(offset) & ~np.isnan(lat)
        convert, sign = (to_clock, 1) if given_aware else (to_instant, -1)
        offset[rows] = sign * (convert(given[rows], lat[rows], lon[rows]) - given[rows])

    fill(pois.lat[poi], pois.lon[poi])
    if np.isnan(offset).any():
        column = table.column("time")
        if str(getattr(column.dtype, "tz", "UTC")) != "UTC":
            clock = pd.DatetimeIndex(column).tz_localize(None).as_unit("us").asi8
            offset = np.where(np.isnan(offset), clock - given, offset)
        fill(*(np.full(len(given), degrees) for degrees in pois.known.usual_place))
    table.refuse(
        "time",
        np.isnan(offset) & (aware != given_aware),
        f"has {'a' if given_aware else 'no'} time zone, unlike the fitted times, and "
        "there are no coordinates to convert it by.",
        "Give times of the fitted kind, or add a utc_offset column.",
    )
    return np.nan_to_num(offset).astype(np.int64)
