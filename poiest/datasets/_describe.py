"""A summary of a table of check-ins."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from poiest._data.table import CheckinTable


def describe_checkins(
    checkins: Any, *, columns: Mapping[str, Any] | None = None
) -> pd.Series:
    """Count what a table holds, and what in it may mislead a model or its figures.

    Parameters
    ----------
    checkins : DataFrame
    columns : dict, default=None
        Your column names, as for `CheckinSequencer`.

    Returns
    -------
    summary : Series
        Counts, the span, ``revisit_share`` (check-ins at a POI where their user had
        been before), and under ``problems`` a dict of counts above 0.

    Examples
    --------
    >>> from poiest import describe_checkins, make_checkins
    >>> describe_checkins(make_checkins(20, 50, 600))["users"]
    20
    """
    table = CheckinTable(checkins, columns)
    (user, users), (poi, pois) = table.ids("user"), table.ids("poi")
    (time, aware), (lat, lon) = table.times, table.coordinates()
    rows = pd.DataFrame(
        {"user": user, "poi": poi, "time": time, "lat": lat, "lon": lon}
    )
    repeated = rows.duplicated(["user", "poi", "time"]).sum()
    tied = rows.duplicated(["user", "time"]).sum() - repeated
    places = rows.drop_duplicates(["poi", "lat", "lon"])["poi"]
    lengths = np.bincount(user)
    problems = {
        "repeated rows": repeated,
        "other rows tied in time with one of their user": tied,
        "POIs with several coordinates": (np.bincount(places) > 1).sum(),
        "rows at latitude 0 and longitude 0": ((lat == 0) & (lon == 0)).sum(),
        "users with one check-in": (lengths == 1).sum(),
        "POIs with one check-in": (np.bincount(poi) == 1).sum(),
    }
    zone = "UTC" if aware else None
    summary = {
        "checkins": len(table),
        "users": len(users),
        "pois": len(pois),
        "first": pd.Timestamp(time.min(), unit="us", tz=zone),
        "last": pd.Timestamp(time.max(), unit="us", tz=zone),
        "median_history": float(np.median(lengths)),
        "revisit_share": float(rows.duplicated(["user", "poi"]).mean()),
        "problems": {name: int(count) for name, count in problems.items() if count},
    }
    return pd.Series(summary, dtype=object)
