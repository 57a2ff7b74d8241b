"""Splits that keep the future out of training, and the sessions that some go by."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator

from poiest._data.table import CheckinTable, take_rows
from poiest._engine.targets import N_TRAIN
from poiest._primitives.arrays import rank_in_run, starts_run
from poiest._primitives.moments import Duration, read_duration
from poiest._primitives.parameters import BOOLEAN, COUNT, POSITIVE, check_parameter
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning

Fold = tuple[np.ndarray, np.ndarray]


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


class LeaveLastOut(BaseCrossValidator):
    """Hold out each user's last check-in, and train on those before it.

    A user with nothing before the held-out check-in is trained on, not tested.

    Parameters
    ----------
    n_splits : int, default=1
        Earlier folds hold out the second last, the third last and so on.
    columns : dict, default=None
        Your column names, as for `CheckinSequencer`.

    Examples
    --------
    >>> import pandas as pd
    >>> from poiest import LeaveLastOut
    >>> checkins = pd.DataFrame({"user": [1, 1, 1, 2, 2], "time": [30, 10, 20, 5, 6]})
    >>> list(LeaveLastOut().split(checkins))
    [(array([1, 2, 3]), array([0, 4]))]
    """

    def __init__(
        self, n_splits: int = 1, *, columns: Mapping[str, Any] | None = None
    ) -> None:
        self.n_splits = n_splits
        self.columns = columns

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds."""
        return check_parameter("n_splits", self.n_splits, COUNT)

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Fold]:
        """Yield the positions of training and test rows, the latest fold last."""
        table = CheckinTable(X, self.columns)
        user, _ = table.users()
        order = np.lexsort((table.times[0], user))
        earlier = np.empty_like(order)
        earlier[order] = rank_in_run(user[order])
        later = np.bincount(user)[user] - earlier - 1
        for back in reversed(range(self.get_n_splits())):
            test = np.flatnonzero((later == back) & (earlier > 0))
            if not len(test):
                raise InputError(
                    f"No user has the {back + 2} check-ins needed to hold one out.",
                    "Use more data or fewer splits.",
                )
            yield np.flatnonzero((later > back) | (earlier == 0)), test


class TemporalSplit(BaseCrossValidator):
    """Hold out the latest check-ins of all users, and train on everything before.

    Rows may come in any order. Rows with equal times stay on the training side.

    Parameters
    ----------
    n_splits : int, default=3
        Consecutive test periods; the last one ends with the data.
    test_size : float or int, default=0.1
        The share or number of check-ins in a test period.
    columns : dict, default=None
        Your column names, as for `CheckinSequencer`.

    Examples
    --------
    >>> import pandas as pd
    >>> from poiest import TemporalSplit
    >>> checkins = pd.DataFrame({"time": [40, 10, 20, 30]})
    >>> list(TemporalSplit(2, test_size=1).split(checkins))
    [(array([1, 2]), array([3])), (array([1, 2, 3]), array([0]))]
    """

    def __init__(
        self,
        n_splits: int = 3,
        *,
        test_size: float = 0.1,
        columns: Mapping[str, Any] | None = None,
    ) -> None:
        self.n_splits = n_splits
        self.test_size = test_size
        self.columns = columns

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds."""
        return check_parameter("n_splits", self.n_splits, COUNT)

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Fold]:
        """Yield the positions of training and test rows, the latest fold last."""
        time, _ = CheckinTable(X, self.columns).times
        size = _n_rows("test_size", self.test_size, len(time))
        ends = len(time) - 1 - size * np.arange(self.get_n_splits(), -1, -1)
        cuts = np.sort(time)[np.maximum(ends, 0)]
        if ends[0] < 0 or not np.diff(cuts).all():
            problem = (
                f" with n_splits={self.n_splits} leaves no training or no test rows among "
                f"{len(time):,} check-ins at {len(np.unique(time)):,} distinct times."
            )
            raise _bad_size("test_size", self.test_size, problem)
        for start, stop in pairwise(cuts):
            test = (start < time) & (time <= stop)
            yield np.flatnonzero(time <= start), np.flatnonzero(test)


def split_last(
    checkins: Any, *, columns: Mapping[str, Any] | None = None
) -> tuple[Any, Any]:
    """Split off each user's last check-in; a user's only one stays in training.

    Parameters
    ----------
    checkins : DataFrame
    columns : dict, default=None
        Your column names, as for `CheckinSequencer`.

    Returns
    -------
    train, test : DataFrame
        Rows keep their order and index.

    Examples
    --------
    >>> from poiest import make_checkins, split_last
    >>> [len(part) for part in split_last(make_checkins(20, 50, 600))]
    [580, 20]
    """
    train, test = _take(checkins, *next(LeaveLastOut(columns=columns).split(checkins)))
    return train, test


def split_by_time(
    checkins: Any,
    test_size: float = 0.1,
    *,
    validation_size: float | None = None,
    columns: Mapping[str, Any] | None = None,
) -> tuple[Any, ...]:
    """Split off the latest check-ins; those tied at a cut stay on its earlier side.

    Parameters
    ----------
    checkins : DataFrame
    test_size : float or int, default=0.1
        The share or number of check-ins to hold out.
    validation_size : float or int, default=None
        The share of all check-ins, or their number, for a third part between the two.
    columns : dict, default=None
        Your column names, as for `CheckinSequencer`.

    Returns
    -------
    train, test : DataFrame
        Or ``train, validation, test``. Rows keep their order and index.

    See Also
    --------
    evaluate : Takes the middle part as ``validation``, for history only.

    Examples
    --------
    >>> from poiest import make_checkins, split_by_time
    >>> train, test = split_by_time(make_checkins(20, 50, 600), test_size=0.25)
    >>> len(test), bool(train.time.max() < test.time.min())
    (150, True)
    >>> parts = split_by_time(make_checkins(20, 50, 600), 0.1, validation_size=0.1)
    >>> [len(part) for part in parts]
    [480, 60, 60]
    """
    splitter = TemporalSplit(1, test_size=test_size, columns=columns)
    rest, test = next(splitter.split(checkins))
    if validation_size is None:
        return _take(checkins, rest, test)
    time, _ = CheckinTable(checkins, columns).times
    size = _n_rows("validation_size", validation_size, len(time))
    time = time[rest]
    early = time <= np.sort(time)[max(len(time) - 1 - size, 0)]
    if size >= len(time) or early.all():
        problem = (
            f" leaves no training or no validation rows among the {len(time):,} "
            "check-ins before the test rows."
        )
        raise _bad_size("validation_size", validation_size, problem)
    return _take(checkins, rest[early], rest[~early], test)


def _bad_size(name: str, size: float, problem: str) -> InputError:
    return InputError([Argument(name, size), problem], "Change it.", parameter=name)


def _n_rows(name: str, size: Any, total: int) -> int:
    """Return a number of rows, given that or a share."""
    check_parameter(name, size, POSITIVE)
    return int(size) if isinstance(size, Integral) else max(1, round(size * total))


def _take(checkins: Any, train: np.ndarray, *later: np.ndarray) -> tuple[Any, ...]:
    parts = [take_rows(checkins, rows) for rows in later]
    if isinstance(checkins, pd.DataFrame):
        for part in parts:  # so that a held-out copy of a fitted row is not a leak
            part.attrs[N_TRAIN] = len(train)
    return take_rows(checkins, train), *parts
