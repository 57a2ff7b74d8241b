"""Cutting users' check-ins into sessions."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from poiest._data.table import CheckinTable, take_rows
from poiest._primitives.arrays import starts_run
from poiest._primitives.durations import Duration, read_duration
from poiest._primitives.parameters import BOOLEAN, COUNT, check_parameter
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning


def add_sessions(
    checkins: Any,
    gap: Duration = "24h",
    *,
    min_length: int = 1,
    columns: Mapping[str, Any] | None = None,
    return_report: bool = False,
) -> Any:
    """Cut each user's check-ins at long gaps, and number the pieces in a new column.

    A file that has its own sessions, such as a ``trajectory_id`` column, needs no call:
    name that column in `EvaluationProtocol`.

    Parameters
    ----------
    checkins : DataFrame
        Rows may come in any order.
    gap : str or Timedelta, default="24h"
        A check-in that comes more than this after the user's last starts a session.
    min_length : int, default=1
        Drop the sessions with fewer check-ins. A warning says how many there were.
    columns : dict, default=None
        Your column names, as for `CheckinSequencer`.
    return_report : bool, default=False
        Return the numbers of dropped check-ins and sessions instead of warning.

    Returns
    -------
    checkins : DataFrame
        A copy whose column ``session`` has a number for each session. Rows keep their
        order and index.
    report : dict
        Only with ``return_report``.

    See Also
    --------
    EvaluationProtocol : Takes targets and histories from the sessions.

    References
    ----------
    Yang, Liu and Zhao (2022). GETNext: trajectory flow map enhanced transformer for
    next POI recommendation. SIGIR.

    Examples
    --------
    >>> import pandas as pd
    >>> from poiest import add_sessions
    >>> times = ["2025-05-01 09:00", "2025-05-01 13:00", "2025-05-04 20:00"]
    >>> add_sessions(pd.DataFrame({"user": "ann", "time": times}))["session"].tolist()
    [0, 0, 1]
    """
    check_parameter("min_length", min_length, COUNT)
    check_parameter("return_report", return_report, BOOLEAN)
    session = _number(CheckinTable(checkins, columns), read_duration(gap, "gap"))
    short = np.bincount(session) < min_length
    if short.all():
        raise InputError(
            ["No session is as long as ", Argument("min_length", min_length), "."],
            ["Lower it, or raise ", Argument("gap"), "."],
            parameter="min_length",
        )
    rows = np.flatnonzero(~short[session])
    kept = _with_sessions(take_rows(checkins, rows), session[rows])
    report = {"checkins": len(session) - len(rows), "sessions": int(short.sum())}
    if return_report:
        return kept, report
    if short.any():
        removed = "{checkins:,} check-ins in {sessions:,} short sessions."
        warn(InputWarning(f"add_sessions removed {removed.format(**report)}"))
    return kept


def _number(table: CheckinTable, gap: int) -> np.ndarray:
    """Return each row's session."""
    user, time = table.users()[0], table.times[0]
    order = np.lexsort((time, user))
    opens = starts_run(user[order])
    opens[1:] |= np.diff(time[order]) > gap
    session = np.empty_like(order)
    session[order] = opens.cumsum() - 1
    return session


def _with_sessions(X: Any, session: np.ndarray) -> Any:
    if isinstance(X, pd.DataFrame):
        return X.assign(session=session)
    frame = nw.from_native(X)
    column = nw.new_series("session", session, backend=frame.implementation)
    return frame.with_columns(column).to_native()
