"""The answer to "where next?"."""

from functools import partial
from numbers import Integral
from typing import Any

from sklearn.pipeline import Pipeline

from poiest._api.steps import best_pipeline, steps_of
from poiest._api.topk import ranked_table
from poiest._bundle import ModelBundle
from poiest._dask.answers import lazy_ranked_table
from poiest._dask.partitions import is_dask_frame
from poiest._data.requests import Keywords, RequestCells, request_table
from poiest._primitives.parameters import BOOLEAN, LIST_LENGTH, check_parameter
from poiest._primitives.step import leaves
from poiest.exceptions import Argument, InputError
from poiest.recommenders import BaseRecommender, DiscoveryRecommender


def predict_topk(
    model: Any,
    history: Any = None,
    k: int = 10,
    *,
    users: Any = None,
    requests: Any = None,
    at: Any = None,
    near: tuple[float, float] | None = None,
    radius_km: float | None = None,
    spread_km: float | None = None,
    where: dict[str, Any] | None = None,
    candidates: Any = None,
    exclude_visited: bool = False,
    exclude: Any = None,
    max_per: dict[str, int] | None = None,
    novelty: float = 0.0,
    explain: bool = False,
    on_bad_requests: str = "error",
) -> Any:
    """Rank the POIs that each user is most likely to visit next.

    Conditions apply before the cut to k, so k rows come back whenever k POIs qualify.
    A closed venue never qualifies, and a private place only for people whose history
    has it. With neither ``history``, ``users`` nor ``requests``, everyone is answered.

    Parameters
    ----------
    model : Pipeline or search
        Fitted; poiest's `Pipeline` or scikit-learn's.
    history : DataFrame, default=None
        Check-ins; the answer rests on exactly these rows rather than on the remembered
        ones. One user's history needs no ``user`` column, and known POIs need no
        coordinates. An empty one gives the most popular POIs.
    k : int, default=10
        POIs for each request.
    users : list of ids, default=None
        Answer for these remembered users.
    requests : DataFrame, default=None
        A question in each row: ``user``, and any of ``at``, ``lat``, ``lon``,
        ``radius_km``, ``spread_km``, ``exclude_visited``, ``candidates``, ``where``,
        ``exclude``, ``max_per`` and ``novelty``. A keyword stands in for a missing
        column or cell.
    at : time, "now", or dict or Series of times by user, default=None
        When the visit takes place. A naive time is the local clock at the user's last
        check-in. Venues that are shut then are left out, and `MobilityRecommender`
        ranks for that time. Where it can change nothing, a warning says so.
    near : (lat, lon), default=None
        The visit is around this point, which every model takes as evidence.
    radius_km : float, default=None
        Rank only the POIs within this distance of ``near``, or else of the user's last
        check-in.
    spread_km : float, default=None
        The visit's standard deviation around ``near`` on each axis. The default is a
        third of ``radius_km``, or else 0.5.
    where : dict, default=None
        Maps ``category``, ``name``, ``private`` or a column of the catalogue to a value,
        a list of values, or a dict of "not", "contains", "min" and "max". A POI must
        match in every column. A cell with several categories matches any of them.
    candidates : list of ids, or dict of such lists by user, default=None
        Rank only these POIs.
    exclude_visited : bool, default=False
        Leave out the POIs in the user's history.
    exclude : list of ids, or dict of such lists by user, default=None
        Leave out these POIs. Excluding one page of an answer gives the next.
    max_per : dict, default=None
        Maps a column to the most POIs in a list that may share one of its values.
    novelty : float, default=0
        From 0, the model's own order, to 1, in which being popular counts for nothing.
        Like ``exclude`` and ``max_per``, it changes no POI's ``score``.
    explain : bool, default=False
        Add the user's ``visits`` to the POI, the time ``since_last_visit`` (up to
        ``at``, or else the last check-in) and ``distance_km`` from the last check-in.
        The mobility and discovery models add ``reasons``, the signals that lifted it
        most, and ``because_of`` and ``because_of_name``: the place in the user's own
        history that the strongest rests on, if any.
    on_bad_requests : {"error", "skip"}, default="error"
        Whether a bad request is an error, or is left out with a warning. The result's
        ``attrs["n_skipped"]`` then counts them, and ``attrs["skipped"]`` lists 100.

    Returns
    -------
    ranked : DataFrame
        ``user``, ``rank`` (from 1), ``poi``, ``score``, ``lat`` and ``lon``, then
        ``category`` and ``name`` if the POIs have them. With ``requests`` it starts with
        ``request``, the row's index label. The mobility model's score is the chance
        that the POI is the next visit, given that the visit meets the request; other
        models' scores only order POIs. If ``history`` or ``requests`` is a Dask
        DataFrame, so is the result, and its ``attrs`` are lazy too.

    See Also
    --------
    evaluate : Measures how often these answers are right.

    Examples
    --------
    >>> from poiest import make_baseline, make_checkins, predict_topk
    >>> checkins = make_checkins(20, 50, 600)
    >>> model = make_baseline("frequency").fit(checkins)
    >>> cafes = predict_topk(model, users=[3], k=2, where={"category": "Cafe"})
    >>> cafes[["user", "rank", "category"]]
       user  rank category
    0     3     1     Cafe
    1     3     2     Cafe
    """
    check_parameter("k", k, LIST_LENGTH)
    check_parameter("explain", explain, BOOLEAN)
    if isinstance(history, Integral):
        raise InputError(
            "history= is a number, not a table.",
            f"To ask about a user, pass users=[{history}].",
            parameter="history",
        )
    if users is not None and (history is not None or requests is not None):
        other = Argument("requests" if history is None else "history")
        raise InputError(
            ["Pass either ", other, " or ", Argument("users"), ", and not both."],
            parameter="users",
        )
    steps = steps_of(model)
    keywords = Keywords(
        at,
        near,
        radius_km,
        spread_km,
        where,
        candidates,
        exclude_visited,
        exclude,
        max_per,
        novelty,
    )
    answer = partial(ranked_table, steps, k=k, explain=explain)
    if is_dask_frame(history) or is_dask_frame(requests):
        return lazy_ranked_table(
            steps, answer, history, requests, keywords, on_bad_requests
        )
    table = None if requests is None else request_table(requests)
    cells = RequestCells(table, keywords, on_bad_requests)
    ranked = answer(history, users, cells)
    if cells.skips:
        ranked.attrs = cells.report()
    return ranked


def predict_new_places(
    model: Any, history: Any = None, k: int = 10, **options: Any
) -> Any:
    """Rank the places that each user has not been to, by the chance of a first visit.

    This is `predict_topk` of a discovery model, or of a bundle's ``new_places``.

    Parameters
    ----------
    model : Pipeline or search
        A fitted `make_bundle` or `make_discovery`.
    history, k, **options
        As for `predict_topk`.

    Returns
    -------
    ranked : DataFrame
        As for `predict_topk`.

    Examples
    --------
    >>> from poiest import make_checkins, make_discovery, predict_new_places
    >>> feed = make_discovery(random_state=0).fit(make_checkins(20, 50, 600))
    >>> predict_new_places(feed, users=[3], k=2, explain=True)["visits"].tolist()
    [0, 0]
    """
    is_bundle = isinstance(leaves(best_pipeline(model))[-1], ModelBundle)
    steps = steps_of(
        model, BaseRecommender if is_bundle else DiscoveryRecommender, "new_places"
    )
    if not isinstance(steps.model, DiscoveryRecommender):
        options["exclude_visited"] = True
    every = [*steps.before, steps.sequencer, *steps.after, steps.model]
    pipeline = Pipeline([(str(i), step) for i, step in enumerate(every)])
    return predict_topk(pipeline, history, k, **options)
