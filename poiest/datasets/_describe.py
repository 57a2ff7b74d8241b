"""A summary of a table of check-ins."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from poiest._data.table import CheckinTable
from poiest._primitives.geo import distance_km, unit_vectors
from poiest._primitives.time import DAY, HOUR, NO_TIME

_FAR_OFF = 5 * 365 * DAY
_MAX_KM_AN_HOUR = 1200  # an airliner with a tailwind
_SLACK_KM = 25  # what rounded times and rough coordinates can explain
_POI_RADIUS_KM = 1


def describe_checkins(
    checkins: Any, *, columns: Mapping[str, Any] | None = None
) -> pd.Series:
    """Count what a table holds, and what in it may mislead a model or its figures.

    Parameters
    ----------
    checkins : DataFrame
        Rows with ``poi`` and ``time``. ``user``, ``end`` and the coordinates are
        optional, and the last two may have gaps.
    columns : dict, default=None
        Your column names, as for `CheckinSequencer`.

    Returns
    -------
    summary : Series
        Counts, the span, ``revisit_share`` (check-ins at a POI where their user had
        been before), and under ``problems`` a dict of counts above 0.

    See Also
    --------
    filter_checkins : Remove users and POIs with few check-ins.

    Notes
    -----
    A date is far off if it lies more than a day in the future, or if five years
    without any check-in part it from the median date. A speed is impossible if a user
    gets 25 km farther from their previous check-in than 1,200 km/h would take them.
    A POI's rows lie far apart if one is over 1 km from their centre. The last two
    checks pass over rows at latitude 0 and longitude 0, which are counted apart.

    Examples
    --------
    >>> import pandas as pd
    >>> from poiest import describe_checkins
    >>> checkins = pd.DataFrame({
    ...     "poi": ["home", "gym", "home", "gym"],
    ...     "time": ["1970-01-01", "2024-05-06", "2024-05-07", "2024-05-08"],
    ... })
    >>> describe_checkins(checkins)["problems"]
    {'rows with a far-off date': 1, 'POIs without coordinates': 2}
    """
    table = CheckinTable(checkins, columns)
    rows = _read_rows(table)
    problems = _count_problems(rows) | _time_problems(rows) | _place_problems(rows)
    lengths = np.bincount(rows["user"])
    zone = "UTC" if table.times[1] else None
    summary = {
        "checkins": len(rows),
        "users": len(lengths),
        "pois": rows["poi"].nunique(),
        "first": pd.Timestamp(rows["time"].min(), unit="us", tz=zone),
        "last": pd.Timestamp(rows["time"].max(), unit="us", tz=zone),
        "median_history": float(np.median(lengths)),
        "revisit_share": float(rows.duplicated(["user", "poi"]).mean()),
        "problems": {name: int(count) for name, count in problems.items() if count},
    }
    return pd.Series(summary, dtype=object)


def _read_rows(table: CheckinTable) -> pd.DataFrame:
    """Return codes, microseconds and degrees, in order of user and time."""
    table.check_mapped()
    (poi, _), (user, _), (time, _) = table.ids("poi"), table.users(), table.times
    (lat, lon), end = table.coordinates(required=False), table.ends()
    rows = pd.DataFrame(
        {"user": user, "poi": poi, "time": time, "lat": lat, "lon": lon}
    ).assign(end=NO_TIME if end is None else end)
    return rows.take(np.lexsort((time, user)))


def _count_problems(rows: pd.DataFrame) -> dict[str, int]:
    repeated = rows.duplicated(["user", "poi", "time"]).sum()
    tied = rows.duplicated(["user", "time"]).sum() - repeated
    return {
        "repeated rows": repeated,
        "other rows tied in time with one of their user": tied,
        "users with one check-in": (np.bincount(rows["user"]) == 1).sum(),
        "POIs with one check-in": (np.bincount(rows["poi"]) == 1).sum(),
    }


def _time_problems(rows: pd.DataFrame) -> dict[str, int]:
    visits = rows.drop_duplicates(["user", "poi", "time"])
    user, time, end = (visits[name].to_numpy() for name in ("user", "time", "end"))
    overlaps = (user[:-1] == user[1:]) & (end[:-1] > time[1:])
    return {
        "rows with a far-off date": _count_far_off(rows["time"].to_numpy()),
        "rows that end after their user's next one starts": overlaps.sum(),
    }


def _count_far_off(time: np.ndarray) -> int:
    tomorrow = pd.Timestamp.now("UTC").value // 1000 + DAY
    past = np.sort(time[time <= tomorrow])
    if not len(past):
        return len(time)
    era = np.cumsum(np.diff(past, prepend=past[0]) > _FAR_OFF)
    return len(time) - int((era == era[len(era) // 2]).sum())


def _place_problems(rows: pd.DataFrame) -> dict[str, int]:
    located = rows.dropna(subset="lat")
    n_points = np.bincount(located.drop_duplicates(["poi", "lat", "lon"])["poi"])
    zero = (located["lat"] == 0) & (located["lon"] == 0)
    user, poi, time, lat, lon = (
        located[name][~zero].to_numpy()
        for name in ("user", "poi", "time", "lat", "lon")
    )
    xyz = unit_vectors(lat, lon)
    return {
        "POIs without coordinates": rows["poi"].nunique() - (n_points > 0).sum(),
        "POIs with several coordinates": (n_points > 1).sum(),
        "POIs whose rows lie far apart": _count_scattered(poi, xyz),
        "rows at latitude 0 and longitude 0": zero.sum(),
        "rows reached at an impossible speed": _count_too_fast(user, time, xyz),
    }


def _count_scattered(poi: np.ndarray, xyz: np.ndarray) -> int:
    centre = np.column_stack([np.bincount(poi, axis) for axis in xyz.T])[poi]
    length = np.linalg.norm(centre, axis=1, keepdims=True)
    centre = centre / np.maximum(length, 1e-12)  # opposite points have no centre
    return len(np.unique(poi[distance_km(xyz, centre) > _POI_RADIUS_KM]))


def _count_too_fast(user: np.ndarray, time: np.ndarray, xyz: np.ndarray) -> int:
    reach_km = _SLACK_KM + _MAX_KM_AN_HOUR * (np.diff(time) / HOUR)
    too_far = distance_km(xyz[:-1], xyz[1:]) > reach_km
    return int((too_far & (user[:-1] == user[1:])).sum())
