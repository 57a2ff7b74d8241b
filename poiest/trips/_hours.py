"""Opening hours during a trip. ``clock`` is the local time at each of its minutes."""

import numpy as np

from poiest._data.pois import POITable
from poiest._primitives.time import MINUTE

SHORTEST_STAY = 15  # minutes before closing time; a stop in ``via`` need only be open


def open_share(pois: POITable, poi: np.ndarray, clock: np.ndarray) -> np.ndarray:
    """Return the share of the time for which each POI is open."""
    share, timed = np.ones(len(poi)), pois.hours[poi] >= 0
    if timed.any():
        span = np.array([clock.min(), clock.max() + MINUTE])
        minutes = pois.schedules.open_minutes(pois.hours[poi[timed]], span)[:, 0]
        share[timed] = minutes * MINUTE / np.diff(span)
    return share


def is_open(pois: POITable, poi: np.ndarray, clock: np.ndarray) -> np.ndarray:
    """Tell whether POIs are open at some times, with broadcasting."""
    hours, clock = np.broadcast_arrays(pois.hours[poi], clock)
    result, timed = np.ones(hours.shape, dtype=bool), hours >= 0
    result[timed] = pois.schedules.is_open(hours[timed], clock[timed])
    return result


def stays_by_minute(
    pois: POITable, poi: np.ndarray, usual: np.ndarray, n_via: int, clock: np.ndarray
) -> np.ndarray:
    """Return (POI, minute) the stay on arriving then: until closing time, or 0 if shut."""
    usual = usual[:, None]
    stay = np.minimum(usual, minutes_until(~is_open(pois, poi[:, None], clock)))
    too_short = stay < np.minimum(usual, SHORTEST_STAY)
    too_short[:n_via] = False
    return np.where(too_short, 0, stay)


def minutes_until(marked: np.ndarray) -> np.ndarray:
    """Return for each column the distance to the next that is marked in its row."""
    minute = np.arange(marked.shape[1])
    when = np.where(marked, minute, 2**31)
    return np.minimum.accumulate(when[:, ::-1], axis=1)[:, ::-1] - minute
