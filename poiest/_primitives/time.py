"""Moving between instants and local clocks.

Inside the package a time is a count of microseconds since 1970.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from tzfpy import get_tz

MINUTE = 60_000_000
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
NO_TIME = np.iinfo(np.int64).min  # NaT


def is_weekend(clock: Any) -> Any:
    """Return 1 on Saturday and Sunday, else 0. 1 January 1970 was a Thursday."""
    return (clock // DAY + 3) % 7 // 5


@lru_cache(2**16)
def zone_at(lat: float, lon: float) -> str:
    """Return the name of the time zone at a place."""
    return get_tz(lon, lat) or "UTC"


def to_clock(instants: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Return what the clocks at the coordinates showed at the instants."""
    return _by_zone(
        instants,
        lat,
        lon,
        lambda times, zone: times.tz_localize("UTC").tz_convert(zone).tz_localize(None),
    )


def to_instant(clocks: np.ndarray, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Invert `to_clock`. An hour that the clocks show twice is taken the first time."""
    return _by_zone(
        clocks,
        lat,
        lon,
        lambda times, zone: times.tz_localize(
            zone, ambiguous=np.ones(len(times), bool), nonexistent="shift_forward"
        ),
    )


def _by_zone(
    times: np.ndarray,
    lat: np.ndarray,
    lon: np.ndarray,
    convert: Callable[[pd.DatetimeIndex, str], pd.DatetimeIndex],
) -> np.ndarray:
    point, points = pd.factorize(lon + 1j * lat)
    names = [zone_at(p.imag, p.real) for p in points.tolist()]
    zone_of_point, zones = pd.factorize(np.array(names, dtype=object))
    zone = zone_of_point[point]
    result = np.empty_like(times)
    for code, name in enumerate(zones):
        here = zone == code
        index = pd.DatetimeIndex(times[here].view("datetime64[us]"))
        result[here] = convert(index, name).asi8
    return result
