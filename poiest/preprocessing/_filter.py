"""Dropping rare users and POIs."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from poiest._data.table import CheckinTable, take_rows
from poiest._primitives.arrays import pair_key, split_key
from poiest._primitives.parameters import BOOLEAN, Interval, check_parameter
from poiest._primitives.warn import warn
from poiest.exceptions import InputError, InputWarning


def filter_checkins(
    checkins: Any,
    *,
    min_user_checkins: int = 5,
    min_poi_users: int = 5,
    columns: Mapping[str, Any] | None = None,
    return_report: bool = False,
) -> Any:
    """Remove rare POIs and inactive users, until both minimums hold.

    Parameters
    ----------
    checkins : DataFrame
    min_user_checkins : int, default=5
        Check-ins that a user needs, as in both papers.
    min_poi_users : int, default=5
        Distinct visitors that a POI needs, as in STUIC-SAN.
    columns : dict, default=None
        Your column names, as for `CheckinSequencer`.
    return_report : bool, default=False
        Return what was removed. Otherwise a warning says it.

    Returns
    -------
    kept : DataFrame
    report : dict
        If asked for: the numbers of ``checkins``, ``users`` and ``pois`` removed.

    Examples
    --------
    >>> import pandas as pd
    >>> from poiest import filter_checkins
    >>> checkins = pd.DataFrame({"user": [1, 1, 2, 2, 3], "poi": list("aaaab")})
    >>> kept, report = filter_checkins(
    ...     checkins, min_user_checkins=2, min_poi_users=2, return_report=True)
    >>> report
    {'checkins': 1, 'users': 1, 'pois': 1}
    """
    check_parameter("min_user_checkins", min_user_checkins, [Interval(Integral, 0)])
    check_parameter("min_poi_users", min_poi_users, [Interval(Integral, 0)])
    check_parameter("return_report", return_report, BOOLEAN)
    table = CheckinTable(checkins, columns)
    (user, users), (poi, pois) = table.users(), table.ids("poi")
    pairs, pair = np.unique(pair_key(user, poi), return_inverse=True)
    pair_user, pair_poi = split_key(pairs)
    visits = np.bincount(pair)
    live = np.arange(len(pairs))
    while True:
        u, p = pair_user[live], pair_poi[live]
        enough = np.bincount(p)[p] >= min_poi_users
        enough &= np.bincount(u, visits[live] * enough)[u] >= min_user_checkins
        if enough.all():
            break
        live = live[enough]
    if not len(live):
        raise InputError(
            f"No check-in is left with min_user_checkins={min_user_checkins} and "
            f"min_poi_users={min_poi_users}.",
            "Lower them.",
        )
    rows = np.flatnonzero(np.isin(pair, live))
    kept = take_rows(checkins, rows)
    report = {
        "checkins": len(table) - len(rows),
        "users": len(users) - len(np.unique(u)),
        "pois": len(pois) - len(np.unique(p)),
    }
    if return_report:
        return kept, report
    if report["checkins"]:
        removed = "{checkins:,} check-ins, {users:,} users and {pois:,} POIs."
        warn(InputWarning(f"filter_checkins removed {removed.format(**report)}"))
    return kept
