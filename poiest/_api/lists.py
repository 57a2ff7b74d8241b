"""The answers to "where next?" and "which place that is new?"."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from poiest._api.answers import Answer, answer_table, refuse_too_many_rows
from poiest._api.conditions import ask
from poiest._api.people import check_whose, people_of, warn_of_newcomers
from poiest._api.steps import Steps, steps_of
from poiest._dask.answers import lazy_ranked_table
from poiest._dask.partitions import is_dask_frame
from poiest._data.requests import Requests
from poiest._data.sequences import Queries, Sequences
from poiest._engine.ranking import Ranking, top_k
from poiest._engine.reasons import explained_top_k
from poiest._engine.targets import only_new_places
from poiest._primitives.arrays import rank_in_run
from poiest._primitives.text import take
from poiest._primitives.warn import warn
from poiest.exceptions import InputWarning, mention
from poiest.recommenders import DiscoveryRecommender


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
    query: str | None = None,
    text_model: Any = None,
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
        ``query``, ``exclude``, ``max_per`` and ``novelty``. A keyword stands in for a
        missing column or cell.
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
        Maps ``category``, ``name``, ``purpose``, ``private`` or a column of the catalogue
        to a value, a list of values, or a dict of "not", "contains", "min" and "max". A POI
        must match in every column. A cell with several categories matches any of them.
    query : str, default=None
        Rank only the POIs whose name, categories or cuisine have some of these words, in
        any case, with or without accents or a plural. Those with more come first.
    text_model : str or object with ``encode``, default=None
        A sentence-transformers name or folder, from the extra ``text``. The categories
        that are nearest in meaning to ``query`` then match too.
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
        ``at``, or else the last check-in) and ``distance_km`` from ``near`` or there.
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
    return _ranked_table("predict_topk", next_places, locals())


def predict_new_places(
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
    query: str | None = None,
    text_model: Any = None,
    candidates: Any = None,
    exclude_visited: bool = False,
    exclude: Any = None,
    max_per: dict[str, int] | None = None,
    novelty: float = 0.0,
    explain: bool = False,
    on_bad_requests: str = "error",
) -> Any:
    """Rank the places that each user has not been to, by the chance of a first visit.

    This is `predict_topk` of a discovery model, or of a bundle's ``new_places``.

    Parameters
    ----------
    model : Pipeline or search
        A fitted `make_bundle` or `make_discovery`.
    history, k, users, requests, at, near, radius_km, spread_km
        As for `predict_topk`.
    where, query, text_model, candidates
        As for `predict_topk`.
    exclude_visited : bool, default=False
        Changes nothing, since a visited place is never new.
    exclude, max_per, novelty, explain, on_bad_requests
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
    return _ranked_table("predict_new_places", new_places, locals())


def _ranked_table(
    question: str,
    answer: Callable[[Steps, Requests], Answer],
    arguments: Mapping[str, Any],
) -> Any:
    """Return `answer_table`, or a lazy one if the history or the requests are lazy."""
    if not any(is_dask_frame(arguments[name]) for name in ("history", "requests")):
        return answer_table(question, answer, arguments)
    requests = Requests.of(question, arguments)
    check_whose(requests)
    steps = steps_of(arguments["model"], question)
    return lazy_ranked_table(steps, answer, requests.options)


def next_places(steps: Steps, requests: Requests, new_only: bool = False) -> Answer:
    """Answer `predict_topk`, with no visited place at all if ``new_only``."""
    X, queries = people_of(steps, requests)
    warn_of_newcomers(requests, queries)
    request, columns = ranked(steps.model, X, queries, requests, new_only)
    return Answer(request, {"user": take(requests.users, request)} | columns)


def new_places(steps: Steps, requests: Requests) -> Answer:
    """Answer `predict_new_places`. A bundle may have any recommender do that."""
    new_only = not isinstance(steps.model, DiscoveryRecommender)
    return next_places(steps, requests, new_only)


def ranked(
    model: Any,
    X: Sequences,
    queries: Queries,
    requests: Requests,
    new_only: bool = False,
) -> Answer:
    """Rank POIs for a query of each request. Bad requests are noted, or raise."""
    k, explain = requests["k"], requests["explain"]
    refuse_too_many_rows(len(queries) * min(k, len(X.pois)))
    queries, good = ask(X, queries, requests), requests.good()
    if queries.time is not None and not explain:
        _warn_if_time_is_unheard(model, X)
    if new_only:
        queries = only_new_places(queries)
    queries = queries[good] if requests.bad else queries
    if explain:
        ranking, explanation = explained_top_k(model, X, queries, k)
    else:
        ranking, explanation = top_k(model, X, queries, k), {}
    _warn_of_private_places(X, queries, ranking, k)
    request = good[ranking.query]
    facts = X.pois.facts(ranking.poi, requests.names_purpose)
    columns = {"rank": rank_in_run(request) + 1, "poi": facts.pop("poi")}
    columns |= {"score": ranking.score} | facts | explanation
    return Answer(request, X.pois.typed(columns))


def _warn_if_time_is_unheard(model: Any, X: Sequences) -> None:
    if not model.reads_time and not len(X.pois.schedules):
        problem = (
            f"{{}} changes nothing: this {type(model).__name__} does not read the time, "
            "and no POI has opening hours."
        )
        cure = (
            "Leave it out, or fit make_mobility, or a paper's model with pointer=True."
        )
        warn(InputWarning(mention(problem, at=...), cure, parameter="at"))


def _warn_of_private_places(
    X: Sequences, queries: Queries, ranking: Ranking, k: int
) -> None:
    """Say so where it is the privacy rule that leaves a table too few POIs."""
    if len(ranking.query) == k * len(queries):
        return
    pois = X.pois.known
    n_public, hidden = int(pois.public.sum()), pois.private & ~pois.closed
    query, poi = X.visited(queries)
    is_hidden = np.append(hidden, False)[poi.clip(max=len(pois))]
    own = np.bincount(query[is_hidden], minlength=len(queries))
    short = (own < hidden.sum()) & (n_public + own < k)
    if (conditions := queries.conditions) is not None:  # which may be the cause instead
        short &= ~conditions.has_subset & np.isinf(conditions.radius_km)
    if short.any():
        whose = "VisitFinder" if pois.withheld.any() else "sequencer"
        problem = (
            f"Some answers have fewer than {k:,} POIs: {hidden.sum():,} of the model's "
            f"{len(pois):,} are private, and shown only to people who have been there."
        )
        cure = f"List public venues in a catalogue, as {{}}, or lower the {whose}'s min_visitors."
        warn(InputWarning(problem, mention(cure, pois=...), parameter="k"))
