"""Finding the stray times of a table from a few rows for each of its days."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from poiest._dask.partitions import id_hashes, open_partition
from poiest._data.strays import WITNESSES, Span
from poiest._primitives.time import DAY, spell_time
from poiest._primitives.warn import warn
from poiest.exceptions import InputWarning


def summarize_days(time: np.ndarray, users: Any) -> pd.DataFrame:
    """Return each day's first and last row, and those of a few users.

    Each day's first row has the weight of all its check-ins.
    """
    rows = pd.DataFrame({"time": time, "user": id_hashes(users), "day": time // DAY})
    days = rows.groupby("day")["time"]
    first = rows.loc[days.idxmin()].assign(weight=days.size().to_numpy())
    witnesses = rows.drop_duplicates(["day", "user"]).groupby("day").head(WITNESSES)
    others = pd.concat([rows.loc[days.idxmax()], witnesses]).assign(weight=0)
    return pd.concat([first, others])


def without_strays(
    table: Any,
    days: Sequence[pd.DataFrame],
    aware: bool,
    columns: Mapping[str, Any] | None,
) -> Any:
    """Return the table itself or, with a warning, a lazy one without its strays."""
    rows = pd.concat(days)
    time, user, weight = (rows[name].to_numpy() for name in ("time", "user", "weight"))
    span = Span.of(time, user, len(np.unique(user)), weight)
    if not (stray := span.excludes(time)).any():
        return table
    warning = InputWarning(
        f"Left out {weight[stray].sum():,} check-in(s) that lie far from everyone "
        f"else's in time, first at {spell_time(time[stray].min(), aware)}.",
        "If the time is wrong, correct it at its source.",
        column="time",
    )
    warn(warning)
    return table.map_partitions(_within, span, columns, meta=table._meta)


def _within(part: Any, span: Span, columns: Mapping[str, Any] | None) -> Any:
    if not len(part):
        return part
    return part[~Span(*span).excludes(open_partition(part, None, columns).times[0])]
