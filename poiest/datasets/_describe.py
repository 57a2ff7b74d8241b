"""A summary of a table of check-ins."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from poiest._data.strays import Span
from poiest._data.table import CheckinTable
from poiest._primitives.arrays import pair_key, sorted_distinct, split_key
from poiest._primitives.geo import distance_km, unit_vectors
from poiest._primitives.people import MAX_KM_AN_HOUR
from poiest._primitives.time import HOUR
from poiest._primitives.time_column import far_off

_SLACK_KM = 25  # what rounded times and rough coordinates can explain
_POI_RADIUS_KM = 1
_KM_A_DEGREE = 112  # at most


class _Rows(NamedTuple):
    """Codes, microseconds and degrees."""

    user: np.ndarray
    poi: np.ndarray
    time: np.ndarray
    lat: np.ndarray
    lon: np.ndarray
    end: np.ndarray | None

    def take(self, rows: np.ndarray) -> "_Rows":
        columns: Any = (None if column is None else column[rows] for column in self)
        return _Rows(*columns)

    def where(self, mask: np.ndarray) -> "_Rows":
        return self if mask.all() else self.take(mask)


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
    without any check-in part it from the median date. A stray time lies far before or
    after everyone else's, so that models do not learn from it. A speed is impossible if
    a user gets 25 km farther from their previous check-in than 1,200 km/h would take
    them. A POI's rows lie far apart if one is over 1 km from their centre. The last two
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
    lengths, visits = np.bincount(rows.user), np.bincount(rows.poi)
    repeated, tied = _ties(rows)
    far = far_off(rows.time)
    strays = Span.of(rows.time, rows.user, len(lengths)).excludes(rows.time)
    problems = {
        "repeated rows": repeated.sum(),
        "other rows tied in time with one of their user": tied.sum() - repeated.sum(),
        "users with one check-in": (lengths == 1).sum(),
        "POIs with one check-in": (visits == 1).sum(),
        "rows with a far-off date": far.sum(),
        "other rows with a stray time": (strays & ~far).sum(),
        "rows that end after their user's next one starts": _overlaps(rows, repeated),
    } | _place_problems(rows, len(visits))
    n_pairs = len(sorted_distinct(pair_key(rows.user, rows.poi)))
    zone = "UTC" if table.times[1] else None
    summary = {
        "checkins": len(table),
        "users": len(lengths),
        "pois": len(visits),
        "first": pd.Timestamp(rows.time.min(), unit="us", tz=zone),
        "last": pd.Timestamp(rows.time.max(), unit="us", tz=zone),
        "median_history": float(np.median(lengths)),
        "revisit_share": (len(table) - n_pairs) / len(table),
        "problems": {name: int(count) for name, count in problems.items() if count},
    }
    return pd.Series(summary, dtype=object)


def _read_rows(table: CheckinTable) -> _Rows:
    """Return the rows in order of user and time."""
    table.check_mapped()
    (poi, _), (user, _), (time, _) = table.ids("poi"), table.users(), table.times
    rows = _Rows(user, poi, time, *table.coordinates(required=False), table.ends())
    if np.where(
        user[1:] == user[:-1], time[1:] >= time[:-1], user[1:] > user[:-1]
    ).all():
        return rows
    by_time = np.argsort(time, kind="stable")
    # numpy sorts plain numbers several times faster than it finds their order.
    _, order = split_key(np.sort(pair_key(user[by_time], np.arange(len(user)))))
    return rows.take(by_time[order])


def _ties(rows: _Rows) -> tuple[np.ndarray, np.ndarray]:
    """Mark the rows that repeat an earlier one, and all at the time of an earlier one."""
    tied = np.append(
        False, (rows.time[1:] == rows.time[:-1]) & (rows.user[1:] == rows.user[:-1])
    )
    among = np.flatnonzero(tied | np.roll(tied, -1))
    repeated = np.zeros_like(tied)
    keys = pair_key(np.cumsum(~tied[among]), rows.poi[among])
    repeated[among] = pd.Index(keys).duplicated()
    return repeated, tied


def _overlaps(rows: _Rows, repeated: np.ndarray) -> int:
    if rows.end is None:
        return 0
    user, time, end = (column[~repeated] for column in (rows.user, rows.time, rows.end))
    return int(((user[:-1] == user[1:]) & (end[:-1] > time[1:])).sum())


def _place_problems(rows: _Rows, n_pois: int) -> dict[str, int]:
    located = rows.where(~np.isnan(rows.lat))
    lat, lon, several = (
        np.full(n_pois, np.nan),
        np.empty(n_pois),
        np.zeros(n_pois, bool),
    )
    lat[located.poi], lon[located.poi] = located.lat, located.lon
    differs = (lat[located.poi] != located.lat) | (lon[located.poi] != located.lon)
    several[located.poi[differs]] = True
    zero = (located.lat == 0) & (located.lon == 0)
    real = located.where(~zero)
    return {
        "POIs without coordinates": np.isnan(lat).sum(),
        "POIs with several coordinates": several.sum(),
        "POIs whose rows lie far apart": _count_scattered(real, lat, lon),
        "rows at latitude 0 and longitude 0": zero.sum(),
        "rows reached at an impossible speed": _count_too_fast(real),
    }


def _count_scattered(rows: _Rows, lat: np.ndarray, lon: np.ndarray) -> int:
    """Count the POIs with a row far from their centre, given one point of each."""
    degrees = np.abs(rows.lat - lat[rows.poi]) + np.abs(rows.lon - lon[rows.poi])
    wide = np.zeros(len(lat), dtype=bool)
    wide[rows.poi[2 * _KM_A_DEGREE * degrees > _POI_RADIUS_KM]] = True
    rows = rows.take(np.flatnonzero(wide[rows.poi]))
    xyz = unit_vectors(rows.lat, rows.lon)
    centre = np.column_stack([np.bincount(rows.poi, axis) for axis in xyz.T])[rows.poi]
    length = np.linalg.norm(centre, axis=1, keepdims=True)
    centre = centre / np.maximum(length, 1e-12)  # opposite points have no centre
    return len(np.unique(rows.poi[distance_km(xyz, centre) > _POI_RADIUS_KM]))


def _count_too_fast(rows: _Rows) -> int:
    # Only steps of many degrees are worth their trigonometry.
    degrees = np.abs(np.diff(rows.lat)) + np.abs(np.diff(rows.lon))
    long = np.flatnonzero(degrees > _SLACK_KM / _KM_A_DEGREE)
    a, b = rows.take(long), rows.take(long + 1)
    reach_km = _SLACK_KM + MAX_KM_AN_HOUR * ((b.time - a.time) / HOUR)
    km = distance_km(unit_vectors(a.lat, a.lon), unit_vectors(b.lat, b.lon))
    return int(((km > reach_km) & (a.user == b.user)).sum())
