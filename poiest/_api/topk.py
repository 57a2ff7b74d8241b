"""From requests and histories to ranked POIs, as arrays and as a table."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable

from poiest._api.requests import read_requests
from poiest._data.requests import RequestCells
from poiest._data.sequences import Queries, Sequences
from poiest._engine.ranking import Ranking, top_k
from poiest._engine.reasons import explained_top_k
from poiest._engine.requests import ask
from poiest._primitives.arrays import rank_in_run
from poiest._primitives.ids import Ids, as_ids
from poiest._primitives.limits import MAX_RESULT_ROWS
from poiest._primitives.text import frame_of, take
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning

_POPULAR = "They get the most popular POIs."
_NO_ID = bool | complex | np.timedelta64  # which can equal a number that is one


class Answer(NamedTuple):
    """The rows of an answer: each one's request by position, and its other columns."""

    request: np.ndarray
    columns: dict[str, Any]


def ranked(
    model: Any,
    X: Sequences,
    queries: Queries,
    cells: RequestCells,
    k: int,
    explain: bool,
    *,
    from_memory: bool = False,
) -> Answer:
    """Answer a query for each request. Bad ones are noted in ``cells``, or raise."""
    refuse_too_many_rows(k, len(queries), len(X.pois))
    requests = read_requests(cells, from_memory=from_memory)
    queries, good = ask(X, queries, requests), cells.good()
    queries = queries[good] if cells.bad else queries
    if requests.times is not None and not explain:
        _warn_if_time_is_unheard(model, X)
    if explain:
        ranking, explanation = explained_top_k(model, X, queries, k)
    else:
        ranking, explanation = top_k(model, X, queries, k), {}
    _warn_of_private_places(X, queries, ranking, k)
    request, facts = good[ranking.query], X.pois.facts(ranking.poi)
    columns = {"rank": rank_in_run(request) + 1, "poi": facts.pop("poi")}
    columns |= {"score": ranking.score} | facts | explanation
    return Answer(request, columns)


def refuse_too_many_rows(k: int, n_requests: int, n_choices: int) -> None:
    """Raise if the best k of some choices for each request would be too large a table."""
    if n_requests * min(k, n_choices) > MAX_RESULT_ROWS:
        raise InputError(
            [
                Argument("k", k),
                f" for {n_requests:,} requests is past the limit of "
                f"{MAX_RESULT_ROWS:,} rows.",
            ],
            "Lower it, or make fewer requests in one call.",
            parameter="k",
        )


def ranked_table(
    steps: Any, history: Any, users: Any, cells: RequestCells, k: int, explain: bool
) -> pd.DataFrame:
    """Answer requests, or else one for each user, from a history or from memory."""
    X, queries = people_of(steps, history, users, cells)
    request, columns = ranked(
        steps.model, X, queries, cells, k, explain, from_memory=history is None
    )
    whose = {"user": take(cells.users, request)}
    if cells.table is not None:
        labels = cells.table.frame.index.to_flat_index()
        whose = {"request": take(labels, request)} | whose
    return frame_of(whose | X.pois.typed(columns))


def people_of(
    steps: Any, history: Any, users: Any, cells: RequestCells, outcome: str = _POPULAR
) -> tuple[Sequences, Queries]:
    """Return the histories and a query for each request; note its user in ``cells``."""
    if cells.table is None:
        X = steps.histories(history, users)
        cells.users, queries = X.users, X.queries
    else:
        which, named = _named_users(cells)
        X, found = _histories_of(steps, history, named, which, cells)
        user = np.append(found, -1)[which]
        start, stop = (np.where(user < 0, 0, X.offsets[user + end]) for end in (0, 1))
        queries = Queries(np.maximum(user, 0), start, stop)
    warn_of_newcomers(cells, queries, outcome)
    return X, queries


def _named_users(cells: RequestCells) -> tuple[np.ndarray, pd.Index | None]:
    """Return each request's position among the distinct users, or -1, and those."""
    assert cells.table is not None
    if not cells.has("user"):
        return np.zeros(len(cells), dtype=np.int64), None
    column = cells.table.column("user")
    if column.dtype == object:  # a list names no one, nor does True name user 1
        is_id = [is_hashable(v) and not isinstance(v, _NO_ID) for v in column]
        column = column.where(np.array(is_id, dtype=bool))
    which, distinct = column.factorize()
    cells.reject(which < 0, "user", "It has no user.", "Fill it in.")
    try:
        named = as_ids(distinct, cells.table.describe("user"))
    except InputError:
        if not cells.skips:
            raise
        named = distinct
    cells.users = (
        named.take(which) if (which >= 0).all() else pd.Index(column.astype(object))
    )
    return which, named


def _histories_of(
    steps: Any,
    history: Any,
    named: pd.Index | None,
    which: np.ndarray,
    cells: RequestCells,
) -> tuple[Sequences, np.ndarray]:
    """Return histories, and the position in them of each named user, or -1."""
    assert cells.table is not None
    if named is not None and history is None:
        memory = steps.sequencer.remembered()
        X = memory.histories(_find(memory.users, named, which, cells), named)
        return steps.finish(X), np.arange(len(named))
    X = steps.histories(history, None)
    if named is None:
        if len(X.users) != 1 and len(cells):
            cells.table.column("user")
        cells.users = X.users.take(which)
        return X, np.zeros(1, dtype=np.int64)
    if len(X.users) != 1 or X.users[0] is not None:
        return X, _find(Ids.of(X.users), named, which, cells)
    if len(named) > 1 and len(X.poi):
        problem = "The requests name several users, but the history has no user column."
        raise InputError(problem, "Add one.", column="user")
    return X, np.zeros(len(named), dtype=np.int64)


def _find(
    known: Ids, named: pd.Index, which: np.ndarray, cells: RequestCells
) -> np.ndarray:
    """Return users' codes. If requests can be skipped, a bad id costs only its own."""
    assert cells.table is not None
    try:
        what = cells.table.describe("user")
        return known.find_users(as_ids(named, what), what)
    except InputError:
        if not cells.skips:
            raise
    codes, errors = known.find_each_user(named.tolist())
    for i, error in errors.items():
        cells.reject(which == i, "user", *error.parts)
    return codes


def warn_of_newcomers(
    cells: RequestCells, queries: Queries, outcome: str = _POPULAR
) -> None:
    """Say which of the named users have no check-ins, and the ``outcome`` of that."""
    if queries.length.all():
        return
    lacking = (queries.length == 0) & cells.users.notna()
    lacking[list(cells.bad)] = False
    if len(users := cells.users[lacking]):
        warning = InputWarning(
            f"{users.nunique()} user(s) have no remembered check-ins, first "
            f"{users.tolist()[0]!r}. {outcome}",
            [
                "Pass their check-ins as ",
                Argument("history"),
                " for a personal answer.",
            ],
            parameter="users",
        )
        warn(warning)


def _warn_if_time_is_unheard(model: Any, X: Sequences) -> None:
    if not model.reads_time and not len(X.pois.schedules):
        warning = InputWarning(
            [
                Argument("at"),
                f" changes nothing: a {type(model).__name__} does not read the time, and "
                "no POI has opening hours.",
            ],
            "Leave it out, or use make_mobility.",
            parameter="at",
        )
        warn(warning)


def _warn_of_private_places(
    X: Sequences, queries: Queries, ranking: Ranking, k: int
) -> None:
    """Say so where it is the privacy rule that leaves a table too few POIs."""
    if len(ranking.query) == k * len(queries):
        return
    pois = X.pois.known
    n_public, hidden = int(pois.public.sum()), pois.private & ~pois.closed
    query, poi = X.visited(queries)
    own = np.bincount(
        query[np.append(hidden, False)[poi.clip(max=len(pois))]], minlength=len(queries)
    )
    short = (own < hidden.sum()) & (n_public + own < k)
    if (conditions := queries.conditions) is not None:  # which may be the cause instead
        short &= ~conditions.has_subset & np.isinf(conditions.radius_km)
    if short.any():
        warning = InputWarning(
            f"Some answers have fewer than {k:,} POIs: {hidden.sum():,} of the model's "
            f"{len(pois):,} are private, and shown only to people who have been there.",
            [
                "List public venues in a catalogue, as ",
                Argument("pois"),
                f", or lower the sequencer's min_visitors from {pois.min_visitors}.",
            ],
            parameter="k",
        )
        warn(warning)
