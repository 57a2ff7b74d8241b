"""A summary of a table of check-ins."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from poiest._data.pois import POITable
from poiest._data.strays import Span
from poiest._data.table import CheckinTable
from poiest._primitives.arrays import (
    expand_ranges,
    pair_key,
    sorted_distinct,
    starts_run,
)
from poiest._primitives.geo import distance_km, unit_vectors
from poiest._primitives.ids import Ids
from poiest._primitives.people import MAX_KM_AN_HOUR
from poiest._primitives.time import HOUR
from poiest._primitives.time_parsing import far_off

_SLACK_KM = 25  # what rounded times and rough coordinates can explain
_POI_RADIUS_KM = 1
_KM_A_DEGREE = 112  # at most


class _Points(NamedTuple):
    """The POI code and the coordinates of each row."""

    poi: np.ndarray
    lat: np.ndarray
    lon: np.ndarray

    def where(self, mask: np.ndarray) -> "_Points":
        return self if mask.all() else _Points(*(column[mask] for column in self))


class _Histories(NamedTuple):
    """The positions, users and times of the table's rows, sorted by user and time."""

    row: np.ndarray
    user: np.ndarray
    time: np.ndarray

    def where(self, mask: np.ndarray) -> "_Histories":
        """Keep the rows that a mask in the table's own order marks."""
        if mask.all():
            return self
        kept = mask[self.row]
        return _Histories(*(column[kept] for column in self))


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
        been before), and under ``problems`` a dict of counts above 0. With categories or
        names, ``purposes`` counts the POIs that their words give each one, or "none".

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
    table.check_mapped()
    (poi, _), (user, _), (time, aware) = table.ids("poi"), table.users(), table.times
    points = _Points(poi, *table.coordinates(required=False))
    lengths, visits = np.bincount(user), np.bincount(poi)
    histories = _in_order(user, time, lengths)
    repeated, n_tied = _ties(histories, poi)
    far = far_off(time)
    strays = Span.of(time, user, len(lengths)).excludes(time)
    n_overlaps = _count_overlaps(histories, repeated, table.ends())
    problems = {
        "repeated rows": repeated.sum(),
        "other rows tied in time with one of their user": n_tied - repeated.sum(),
        "users with one check-in": (lengths == 1).sum(),
        "POIs with one check-in": (visits == 1).sum(),
        "rows with a far-off date": far.sum(),
        "other rows with a stray time": (strays & ~far).sum(),
        "rows that end after their user's next one starts": n_overlaps,
    } | _place_problems(points, histories, len(visits))
    n_pairs = len(sorted_distinct(pair_key(user, poi)))
    zone = "UTC" if aware else None
    summary = {
        "checkins": len(table),
        "users": len(lengths),
        "pois": len(visits),
        "first": pd.Timestamp(time.min(), unit="us", tz=zone),
        "last": pd.Timestamp(time.max(), unit="us", tz=zone),
        "median_history": float(np.median(lengths)),
        "revisit_share": (len(table) - n_pairs) / len(table),
        **_purposes(table, poi, len(visits)),
        "problems": {name: int(count) for name, count in problems.items() if count},
    }
    return pd.Series(summary, dtype=object)


def _purposes(table: CheckinTable, poi: np.ndarray, n_pois: int) -> dict[str, Any]:
    """Return the summary's ``purposes``, if the table has categories or names."""
    pois = POITable.blank(Ids.of(pd.RangeIndex(n_pois)), min_visitors=1)
    roles = [role for role in ("category", "name") if role in table]
    for role in roles:
        (label, labels), of_poi = table.labels(role), np.full(n_pois, -1)
        of_poi[poi[label >= 0]] = label[label >= 0]
        labelled = np.flatnonzero(of_poi >= 0)
        pois = pois.with_labels(role, labelled, labels[of_poi[labelled]])
    found = Counter(pois.purpose(pois.kind >= 0).tolist()).most_common()
    return {"purposes": dict(found, none=int((pois.kind < 0).sum()))} if roles else {}


def _in_order(user: np.ndarray, time: np.ndarray, lengths: np.ndarray) -> _Histories:
    """Sort the rows by user and time, keeping the table's order among ties."""
    same_user = user[1:] == user[:-1]
    if np.where(same_user, time[1:] >= time[:-1], user[1:] > user[:-1]).all():
        return _Histories(np.arange(len(user)), user, time)
    # numpy sorts plain numbers ten times faster than it finds their order. So a key
    # is the user and as much of the time as fits, with the row below them.
    row_bits, user_bits = len(user).bit_length(), len(lengths).bit_length()
    key = time - time.min()
    time_bits = 63 - user_bits - row_bits
    key >>= max(int(key.max()).bit_length() - time_bits, 0)
    key |= user.astype(np.int64, copy=False) << time_bits
    key <<= row_bits
    key |= np.arange(len(key))
    key.sort()
    row = key & (2**row_bits - 1)
    time, user = time[row], np.arange(len(lengths)).repeat(lengths)
    # Only times that are too close for the key to tell apart can be out of order.
    if len(early := np.flatnonzero((time[1:] < time[:-1]) & (user[1:] == user[:-1]))):
        key >>= row_bits
        close = np.unique(key[early])
        _, at = expand_ranges(key.searchsorted(close), key.searchsorted(close, "right"))
        order = at[np.lexsort((time[at], key[at]))]
        row[at], time[at] = row[order], time[order]
    return _Histories(row, user, time)


def _ties(histories: _Histories, poi: np.ndarray) -> tuple[np.ndarray, int]:
    """Mark the rows that repeat an earlier one, and count all that share its time."""
    row, user, time = histories
    tied = ~(starts_run(time) | starts_run(user))
    if not tied.any():
        return tied, 0
    poi = poi[row]
    repeated = tied & ~starts_run(poi)
    # Other repeats have another POI between them.
    rest = np.flatnonzero(~repeated & (tied | np.roll(tied, -1)))
    keys = pair_key(np.cumsum(~tied[rest]), poi[rest])
    repeated[rest] = pd.Index(keys).duplicated()
    return repeated, int(tied.sum())


def _count_overlaps(
    histories: _Histories, repeated: np.ndarray, end: np.ndarray | None
) -> int:
    if end is None:
        return 0
    row, user, time = (column[~repeated] for column in histories)
    return int(((user[:-1] == user[1:]) & (end[row[:-1]] > time[1:])).sum())


def _place_problems(
    points: _Points, histories: _Histories, n_pois: int
) -> dict[str, int]:
    has_place, zero = ~np.isnan(points.lat), (points.lat == 0) & (points.lon == 0)
    located, is_real = points.where(has_place), has_place & ~zero
    lat, lon = np.full((2, n_pois), np.nan)
    lat[located.poi], lon[located.poi] = located.lat, located.lon
    differs = (lat[located.poi] != located.lat) | (lon[located.poi] != located.lon)
    several = np.bincount(located.poi[differs], minlength=n_pois) > 0
    varying = points.where(is_real & several[points.poi])
    too_fast = _count_too_fast(points, histories.where(is_real), is_real)
    return {
        "POIs without coordinates": np.isnan(lat).sum(),
        "POIs with several coordinates": several.sum(),
        "POIs whose rows lie far apart": _count_scattered(varying, lat, lon),
        "rows at latitude 0 and longitude 0": zero.sum(),
        "rows reached at an impossible speed": too_fast,
    }


def _count_scattered(rows: _Points, lat: np.ndarray, lon: np.ndarray) -> int:
    """Count the POIs with a row far from their centre, given one point of each."""
    degrees = np.abs(rows.lat - lat[rows.poi]) + np.abs(rows.lon - lon[rows.poi])
    wide = np.zeros(len(lat), dtype=bool)
    wide[rows.poi[2 * _KM_A_DEGREE * degrees > _POI_RADIUS_KM]] = True
    rows = rows.where(wide[rows.poi])
    xyz = unit_vectors(rows.lat, rows.lon)
    centre = np.column_stack([np.bincount(rows.poi, axis) for axis in xyz.T])[rows.poi]
    length = np.linalg.norm(centre, axis=1, keepdims=True)
    centre = centre / np.maximum(length, 1e-12)  # opposite points have no centre
    return len(np.unique(rows.poi[distance_km(xyz, centre) > _POI_RADIUS_KM]))


def _count_too_fast(points: _Points, histories: _Histories, is_real: np.ndarray) -> int:
    """Count the impossible steps. ``histories`` has the rows that ``is_real`` marks."""
    (row, user, time), (_, lat, lon) = histories, points
    if not len(row):
        return 0
    # Only steps that are short in time and long in degrees are worth their trigonometry.
    widest_km = _KM_A_DEGREE * sum(map(np.ptp, points.where(is_real)[1:]))
    elapsed = np.diff(time)
    longest = (widest_km - _SLACK_KM) / MAX_KM_AN_HOUR * HOUR
    step = np.flatnonzero((elapsed < int(longest)) & (user[1:] == user[:-1]))
    a, b = row[step], row[step + 1]
    degrees = np.abs(lat[a] - lat[b]) + np.abs(lon[a] - lon[b])
    long = np.flatnonzero(degrees > _SLACK_KM / _KM_A_DEGREE)
    km = distance_km(*(unit_vectors(lat[at[long]], lon[at[long]]) for at in (a, b)))
    return int((km > _SLACK_KM + MAX_KM_AN_HOUR * (elapsed[step[long]] / HOUR)).sum())
