"""Which held-out rows are targets, and what their histories hold."""

from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
import pandas as pd

from poiest._data.sequences import Queries, Sequences
from poiest._data.table import CheckinTable
from poiest._primitives.arrays import expand_ranges, pair_key
from poiest._primitives.limits import MAX_COPIED_CHECKINS
from poiest._primitives.parameters import BOOLEAN, Interval, check_parameter
from poiest.exceptions import Argument, InputError

_ALLOWED = {
    "targets": [{"all", "last_of_session", "last_of_user"}],
    "known_only": BOOLEAN,
    "history": [{"all", "session"}],
    "max_history": [Interval(Integral, 1, MAX_COPIED_CHECKINS), None],
    "session": [str],
}


@dataclass(frozen=True, kw_only=True)
class EvaluationProtocol:
    """The rules by which a paper picks its targets and their histories.

    Pass it as ``protocol=`` to `evaluate`, `rank_targets`, `compare` or
    `ranking_scorer`. Test rows that are not targets still count as history.

    Parameters
    ----------
    targets : {"all", "last_of_session", "last_of_user"}, default="all"
        Every test row, or only the latest test row of each session or user.
    known_only : bool, default=False
        Of those, keep only the targets whose user and POI occur in the fitted
        check-ins. This raises every figure, since the others are mostly misses.
    history : {"all", "session"}, default="all"
        A target is predicted from all earlier check-ins of its user, or only from the
        fitted ones and the earlier ones of its own session.
    max_history : int, default=None
        Keep only this many of a history's latest check-ins. What the model learned in
        `fit` is not affected.
    session : str, default="session"
        The column that tells a user's sessions apart, such as "trajectory_id".

    See Also
    --------
    add_sessions : Makes the ``session`` column.
    split_by_time : Makes training, validation and test rows.

    References
    ----------
    Yan, Song, Jiao, He, Wang, Li and Chu (2023). Spatio-temporal hypergraph learning
    for next POI recommendation. SIGIR.

    Wang, Huang, Gao, Wang, Huang and Shang (2025). Generative next POI recommendation
    with semantic ID. KDD.

    Examples
    --------
    >>> from poiest import (
    ...     EvaluationProtocol, evaluate, make_baseline, make_checkins, split_by_time)
    >>> train, test = split_by_time(make_checkins(20, 50, 600), 0.2)
    >>> protocol = EvaluationProtocol(targets="last_of_user", max_history=49)
    >>> figures = evaluate(make_baseline("recency").fit(train), test, protocol=protocol)
    >>> bool(figures["n_targets"] == test["user"].nunique())
    True
    """

    targets: str = "all"
    known_only: bool = False
    history: str = "all"
    max_history: int | None = None
    session: str = "session"

    def __post_init__(self) -> None:
        for name, allowed in _ALLOWED.items():
            check_parameter(name, getattr(self, name), allowed)


def target_rows(
    protocol: EvaluationProtocol, X: Sequences, table: CheckinTable, first_test: int
) -> np.ndarray:
    """Return the positions of the rows that are targets.

    ``X`` has a query for each row of ``table``; those before ``first_test`` are history.
    """
    rows = np.arange(first_test, len(X))
    if protocol.targets != "all":
        group = X.queries.user
        if protocol.targets == "last_of_session":
            group = _sessions(X, table, protocol.session)
        latest = pd.Series(X.queries.stop[rows]).groupby(group[rows]).idxmax()
        rows = np.sort(rows[latest])
    return _known(X, table, rows) if protocol.known_only else rows


def with_histories(
    protocol: EvaluationProtocol, X: Sequences, table: CheckinTable, rows: np.ndarray
) -> Sequences:
    """Return sequences with a query for each target, and the history that it may read."""
    if protocol.history == "session":
        session = _sessions(X, table, protocol.session)
        index, parts = _fitted_and_session(X, rows, session)
    elif protocol.max_history is not None:
        index, parts = np.arange(len(X.poi)), [X.queries[rows]]
    else:
        return replace(X, queries=X.queries[rows])
    return _gathered(X, rows, index, parts, protocol.max_history)


def _sessions(X: Sequences, table: CheckinTable, name: str) -> np.ndarray:
    """Return a number for each row's user and session."""
    if name not in table:
        raise InputError(
            f"The protocol reads sessions from the column {name!r}, but the held-out "
            f"rows have {list(table.frame.columns)}.",
            [
                "Call add_sessions before splitting, or name your column with ",
                Argument("session", "trajectory_id"),
                ".",
            ],
            column=name,
        )
    return pair_key(X.queries.user, table.ids(name)[0])


def _known(X: Sequences, table: CheckinTable, rows: np.ndarray) -> np.ndarray:
    """Return the rows whose user and POI occur in the fitted check-ins."""
    known = X.user_codes[X.queries.user[rows]] >= 0
    # By id, since another person's private place has the code of an unknown POI.
    (poi, ids), fitted = table.ids("poi"), X.pois.known
    code = fitted.id_codes.find(ids, table.describe("poi"))[poi[rows]]
    known &= (code >= 0) & (fitted.count[code] > 0)
    if not known.any():
        raise InputError(
            [Argument("known_only", True), f" leaves none of {len(rows):,} target(s)."],
            "Check that the test rows have the user and POI ids of fit.",
            parameter="known_only",
        )
    return rows[known]


def _fitted_and_session(
    X: Sequences, rows: np.ndarray, session: np.ndarray
) -> tuple[np.ndarray, list[Queries]]:
    """Return flat indices, and two ranges of them that make up each row's history."""
    queries, everything = X.queries[rows], np.arange(len(X.poi))
    fitted = np.delete(everything, X.queries.stop)
    order = np.lexsort((X.queries.stop, session))
    own = session[order].searchsorted(session[rows]), order.argsort()[rows]
    ranges = [
        len(everything) + fitted.searchsorted([queries.start, queries.stop]),
        len(everything) + len(fitted) + np.array(own),
    ]
    index = np.concatenate([everything, fitted, X.queries.stop[order]])
    return index, [Queries(queries.user, start, stop) for start, stop in ranges]


def _gathered(
    X: Sequences,
    rows: np.ndarray,
    index: np.ndarray,
    parts: list[Queries],
    max_history: int | None,
) -> Sequences:
    """Copy each history, as ranges of ``index``, and its target into a run of its own.

    Moving ``start`` would not do: `Sequences.has_visited` reads a run from its first row.
    """
    targets = X.queries.stop[rows]
    start = np.column_stack([*(part.start for part in parts), targets])
    stop = np.column_stack([*(part.stop for part in parts), targets + 1])
    if max_history is not None:
        to_end = (stop - start)[:, ::-1].cumsum(1)[:, ::-1]
        excess = np.maximum(to_end - 1 - max_history, 0)
        start = np.minimum(start + excess, stop)
    sizes = (stop - start).sum(1)
    if sizes.sum() > MAX_COPIED_CHECKINS:
        raise InputError(
            f"The targets' histories would hold {sizes.sum():,} check-ins, past the "
            f"limit of {MAX_COPIED_CHECKINS:,}.",
            ["Lower ", Argument("max_history"), ", or evaluate some users at a time."],
            parameter="max_history",
        )
    _, positions = expand_ranges(start.ravel(), stop.ravel())
    X = X.regrouped(index[positions], sizes, X.queries.user[rows])
    return replace(X, queries=X.queries_for(X.offsets[1:] - 1))
