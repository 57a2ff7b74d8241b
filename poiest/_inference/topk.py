"""The answer to "where next?"."""

from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from poiest._data.sequences import Queries, Sequences
from poiest._inference.dask import is_dask_frame, map_users
from poiest._inference.explain import explain_pairs
from poiest._inference.filters import Filters
from poiest._inference.ranking import top_k
from poiest._primitives.arrays import rank_in_run
from poiest._primitives.ids import align_ids, as_ids
from poiest._primitives.limits import MAX_K, MAX_RESULT_ROWS
from poiest._primitives.time import to_clock, to_instant
from poiest._primitives.time_parsing import parse_times
from poiest._steps import best_pipeline, steps_of


def predict_topk(
    model: Any,
    history: Any = None,
    k: int = 10,
    *,
    users: Any = None,
    at: Any = None,
    candidates: Any = None,
    exclude_visited: bool = False,
    near: tuple[float, float] | None = None,
    radius_km: float | None = None,
    explain: bool = False,
) -> Any:
    """Rank the POIs that each user is most likely to visit next.

    Filters apply before the cut to k, so k rows come back whenever k POIs qualify.

    Parameters
    ----------
    model : Pipeline or search
        Fitted; poiest's `Pipeline` or scikit-learn's.
    history : DataFrame, default=None
        Check-ins; the answer rests on exactly these rows. One user's history needs no
        ``user`` column, and known POIs need no coordinates. An empty one gives the
        most popular POIs. A Dask DataFrame gives a lazy Dask DataFrame.
    k : int, default=10
        POIs for each user.
    users : list of ids, default=None
        In place of ``history``: use these users' remembered check-ins.
    at : time, or dict or Series of times by user, default=None
        When the visit takes place. A naive time is the local clock at the user's last
        check-in. Only `MobilityRecommender` uses it.
    candidates : list of ids, default=None
        Rank only these POIs.
    exclude_visited : bool, default=False
        Leave out the POIs in the user's history.
    near : (lat, lon), default=None
        The centre for ``radius_km``; by default each user's last check-in.
    radius_km : float, default=None
        Rank only the POIs within this distance.
    explain : bool, default=False
        Add the user's ``visits`` to the POI, the time ``since_last_visit`` (up to
        ``at``, or else the last check-in) and ``distance_km`` from the last check-in.
        `MobilityRecommender` also adds ``reasons``: the signals that lifted it most.

    Returns
    -------
    ranked : DataFrame
        ``user``, ``rank`` (from 1), ``poi``, ``score``, ``lat`` and ``lon``, then
        ``category`` and ``name`` if the check-ins had them. Users come in their order
        of appearance. Scores order one user's POIs and mean nothing across models.

    Examples
    --------
    >>> from poiest import make_baseline, make_checkins, predict_topk
    >>> checkins = make_checkins(20, 50, 600)
    >>> model = make_baseline("frequency").fit(checkins)
    >>> predict_topk(model, checkins[checkins.user == 3], k=2)[["user", "rank"]]
       user  rank
    0     3     1
    1     3     2
    """
    check_scalar(k, "k", Integral, min_val=1, max_val=MAX_K)
    if (history is None) == (users is None):
        raise ValueError("Pass either history= or users=, and not both.")
    steps = steps_of(model)
    if is_dask_frame(history):
        answer = partial(
            predict_topk,
            best_pipeline(model),
            k=k,
            candidates=candidates,
            exclude_visited=exclude_visited,
            near=near,
            radius_km=radius_km,
            explain=explain,
        )
        # An empty history has no last check-in or user, but tells the result's columns.
        meta = answer(history._meta, k=1, near=None, radius_km=None).iloc[:0]
        user = (steps.sequencer.columns or {}).get("user", "user")
        return map_users(partial(answer, at=at), history, user, meta)
    if users is None:
        X = steps.sequencer.transform_history(steps.prepare(history))
    else:
        X = steps.sequencer.transform_users(users)
    if len(X) * min(k, len(X.pois)) > MAX_RESULT_ROWS:
        raise ValueError(
            f"k={k:,} for {len(X):,} users is past the limit of {MAX_RESULT_ROWS:,} "
            "rows. Lower k, or ask for fewer users in one call."
        )
    X = steps.finish(X)
    queries = X.queries if at is None else _asked_at(X, at)
    filters = Filters(X, candidates, exclude_visited, near, radius_km)
    query, poi, score = top_k(steps.model.score_pois, X, queries, k, filters)
    described = X.pois.columns(poi)
    columns = {
        "user": X.users.take(query),
        "rank": rank_in_run(query) + 1,
        "poi": described.pop("poi"),
        "score": score,
    }
    facts = explain_pairs(steps.model, X, queries, query, poi) if explain else {}
    return pd.DataFrame(columns | described | facts, copy=False)


def _asked_at(X: Sequences, at: Any) -> Queries:
    """Return the queries, told the time of the visit."""

    def refuse(bad: np.ndarray, problem: str, cure: str) -> None:
        if bad.any():
            raise ValueError(f"at={times.iloc[np.argmax(bad)]!r} {problem} {cure}")

    if isinstance(at, Mapping | pd.Series):
        times = pd.Series(at)
        keys = align_ids(as_ids(times.index, "at="), X.users, "at=")
        if not keys.is_unique or ((source := keys.get_indexer(X.users)) < 0).any():
            raise ValueError(
                "at= must have exactly one time for each user, by user id."
            )
    elif pd.api.types.is_list_like(at):
        raise TypeError(
            "at= must be one time, or a dict or Series of times by user id."
        )
    else:
        times, source = pd.Series([at]), np.zeros(len(X), dtype=int)
    given, aware = parse_times(times, refuse)
    time = given[source]
    rows = np.flatnonzero(X.queries.length)
    last = X.queries.stop[rows] - 1
    if aware != X.aware:
        convert = to_clock if aware else to_instant
        time[rows] = convert(
            time[rows], X.pois.lat[X.poi[last]], X.pois.lon[X.poi[last]]
        )
    if len(early := rows[time[rows] < X.time[last]]):
        raise ValueError(
            f"at={times.iloc[source[early[0]]]!r} is before the last check-in of user "
            f"{X.users[early].tolist()[0]!r}. Ask about a later time, or cut the history."
        )
    return X.timed(X.queries, time)
