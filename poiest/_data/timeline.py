"""Putting a table's times on a model's timeline."""

import numpy as np
import pandas as pd

from poiest._data.pois import POITable
from poiest._data.table import CheckinTable
from poiest._primitives.time import NO_TIME


def on_timeline(
    table: CheckinTable, aware: bool, pois: POITable, poi: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the times of `Checkins`, on a timeline that is ``aware`` or not."""
    given, are_instants = table.times
    times = {"time": given, "clock": given}
    if aware or are_instants:
        offset = _utc_offsets(table, aware, pois, poi)
        if not are_instants:
            times["time"] = given - offset
        elif aware:
            times["clock"] = given + offset
        else:
            times = {"time": given + offset, "clock": given + offset, "instant": given}
    if (end := table.ends()) is not None:
        times["end"] = np.where(end == NO_TIME, NO_TIME, end + (times["time"] - given))
    return times


def _utc_offsets(
    table: CheckinTable, aware: bool, pois: POITable, poi: np.ndarray
) -> np.ndarray:
    """Return how far each row's local clock is ahead of UTC.

    That comes from the first of these that tells: the row's ``utc_offset``, its POI's
    place, the time column's own zone, and the place of the model's busiest POI.
    """
    given, are_instants = table.times
    stated = table.utc_offsets()
    offset = np.full(len(given), np.nan) if stated is None else stated

    def fill(guess: bool) -> None:
        rows = np.isnan(offset).nonzero()[0]
        zones = pois.zones(poi[rows], guess=guess)
        convert, sign = (zones.to_clock, 1) if are_instants else (zones.to_instant, -1)
        other = convert(times := given[rows])
        offset[rows] = np.where(other == NO_TIME, np.nan, sign * (other - times))

    fill(guess=False)
    if not np.isnan(offset).any():
        return offset.astype(np.int64)
    column = table.column("time")
    if str(getattr(column.dtype, "tz", "UTC")) != "UTC":
        clock = pd.DatetimeIndex(column).tz_localize(None).as_unit("us").asi8
        offset = np.where(np.isnan(offset), clock - given, offset)
    fill(guess=True)
    table.refuse(
        "time",
        np.isnan(offset) & (aware != are_instants),
        f"has {'a' if are_instants else 'no'} time zone, unlike the fitted times, and "
        "there are no coordinates to convert it by.",
        "Give times of the fitted kind, or add a utc_offset column.",
    )
    return np.nan_to_num(offset).astype(np.int64)
