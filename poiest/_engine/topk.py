"""The table that `predict_topk` returns."""

from typing import Any

import numpy as np
import pandas as pd

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.conditions import ask
from poiest._engine.explain import explain_ranking
from poiest._engine.ranking import Ranking, top_k
from poiest._engine.requests import Requests
from poiest._primitives.arrays import rank_in_run
from poiest._primitives.ids import Ids, as_ids
from poiest._primitives.limits import MAX_RESULT_ROWS
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning


def ranked_table(
    model: Any, X: Sequences, requests: Requests, k: int, explain: bool
) -> pd.DataFrame:
    """Answer requests, or else one for each user, from the histories in ``X``."""
    queries = queries_of(X, requests)
    if len(queries) * min(k, len(X.pois)) > MAX_RESULT_ROWS:
        raise InputError(
            [
                Argument("k", k),
                f" for {len(queries):,} requests is past the limit of "
                f"{MAX_RESULT_ROWS:,} rows.",
            ],
            "Lower it, or make fewer requests in one call.",
            parameter="k",
        )
    queries, good = ask(X, queries, requests), requests.good()
    queries = queries[good] if requests.bad else queries
    ranking = top_k(model, X, queries, k)
    _warn_of_private_places(X, queries, ranking, k)
    request, described = good[ranking.query], X.pois.describe(ranking.poi)
    columns = {
        "user": Ids.of(requests.users).array(request),
        "rank": rank_in_run(request) + 1,
        "poi": described.pop("poi"),
        "score": ranking.score,
    }
    if requests.table is not None:
        columns = {
            "request": requests.table.frame.index.to_flat_index()[request]
        } | columns
    facts = explain_ranking(model, X, queries, ranking) if explain else {}
    table = pd.DataFrame(columns | described | facts, copy=False)
    table.attrs = requests.report()
    return table


def named_users(requests: Requests) -> pd.Index | None:
    """Return the distinct users that a table of requests names, if it has them."""
    column = requests.column("user")
    if column is None:
        return None
    return as_ids(column.dropna().unique(), "Column 'user' of the requests")


def queries_of(X: Sequences, requests: Requests) -> Queries:
    """Return a query for each request, and note its user in ``requests``."""
    named = named_users(requests)
    if requests.table is None:
        requests.users, queries = X.users, X.queries
    else:
        user = _positions(X, requests, named)
        start, stop = (np.where(user < 0, 0, X.offsets[user + end]) for end in (0, 1))
        queries = Queries(np.maximum(user, 0), start, stop)
    if not queries.length.all():
        _warn_of_newcomers(
            requests.users[(queries.length == 0) & requests.users.notna()]
        )
    return queries


def _positions(X: Sequences, requests: Requests, named: pd.Index | None) -> np.ndarray:
    """Return the position of each request's user in ``X``, or -1."""
    assert requests.table is not None
    only = 0 if len(X.users) == 1 else -1
    if named is None:
        if only < 0 and len(requests):
            requests.table.column("user")
        requests.users = X.users.take(np.zeros(len(requests), dtype=int))
        return np.zeros(len(requests), dtype=int)
    column = requests.table.column("user")
    requests.reject(column.isna(), "user", "It has no user.", "Fill it in.")
    which = column.factorize()[0]
    requests.users = (
        named.take(which) if (which >= 0).all() else pd.Index(column.astype(object))
    )
    if only < 0 or X.users[0] is not None:
        found = Ids.of(X.users).find_users(named, requests.table.describe("user"))
    elif len(named) > 1 and len(X.poi):
        raise InputError(
            "The requests name several users, but the history has no user column.",
            "Add one.",
            column="user",
        )
    else:
        found = np.zeros(len(named), dtype=int)
    return np.append(found, -1)[which]


def _warn_of_newcomers(users: pd.Index) -> None:
    if len(users):
        warning = InputWarning(
            f"{users.nunique()} user(s) have no remembered check-ins, first "
            f"{users.tolist()[0]!r}. They get the most popular POIs.",
            [
                "Pass their check-ins as ",
                Argument("history"),
                " for a personal answer.",
            ],
            parameter="users",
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
    if ((own < hidden.sum()) & (n_public + own < k)).any():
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
