"""The answers to "will they come?" and "how many will come?"."""

from dataclasses import replace
from itertools import chain
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from poiest._api.requests import read_requests
from poiest._api.steps import Steps, steps_of
from poiest._api.topk import people_of
from poiest._data.queries import Queries
from poiest._data.requests import Keywords, RequestCells
from poiest._data.sequences import Sequences
from poiest._engine.eligibility import is_eligible
from poiest._engine.ranking import Ranking
from poiest._engine.requests import ask
from poiest._primitives.arrays import rank_in_run
from poiest._primitives.limits import MAX_K, MAX_RESULT_ROWS
from poiest._primitives.parameters import Interval, check_parameter
from poiest._primitives.snapshots import snapshot
from poiest.exceptions import Argument, InputError, Text
from poiest.forecasting import VisitForecaster
from poiest.forecasting._backtest import as_one_table
from poiest.forecasting._footfall import (
    expected_footfall,
    footfall_table,
    forecast_returns,
    group_columns,
)
from poiest.forecasting._intervals import Dispersion
from poiest.forecasting._visits import likeliest, newcomers_chances, personal_chances
from poiest.forecasting._window import Windows

COVERAGE = [Interval(Real, 0, 0.999, closed="right")]


def predict_visits(
    model: Any,
    start: Any,
    end: Any,
    *,
    history: Any = None,
    users: Any = None,
    k: int | None = 10,
    where: dict[str, Any] | None = None,
    candidates: Any = None,
    near: tuple[float, float] | None = None,
    radius_km: float | None = None,
    exclude_visited: bool = False,
) -> pd.DataFrame:
    """Give each user's likeliest POIs, with the chance of a visit within a window.

    Unlike `predict_topk`, it allows that they go nowhere. Conditions choose the POIs,
    and change no probability. A private place appears only for people whose history
    has it, and a venue that is closed, or shut for the whole window, for no one.

    Parameters
    ----------
    model : Pipeline or search
        A fitted `make_forecaster`.
    start, end : time or "now"
        The window, which includes its start and not its end. It lies between the last
        check-in and the horizon. A naive time is the local clock at the user's last
        check-in.
    history : DataFrame, default=None
        Check-ins to use instead of the remembered ones. They are taken to be complete
        up to their last row or the model's, whichever is later.
    users : list of ids, default=None
        Answer for these users rather than for everyone. An unknown one gets the
        average person's chances, with a warning.
    k : int or None, default=10
        POIs for each user. None gives all that were scored: their own places, the
        ``candidates``, and a shortlist of new places.
    where, candidates, exclude_visited
        As for `predict_topk`.
    near : (lat, lon), default=None
        The centre for ``radius_km``.
    radius_km : float, default=None
        Give only the POIs within this distance of ``near``, or else of the user's last
        check-in.

    Returns
    -------
    visits : DataFrame
        ``user``, ``poi``, ``probability`` (of at least one visit), ``rank``, ``lat``
        and ``lon``, then ``category`` and ``name`` if the POIs have them.

    See Also
    --------
    predict_footfall : Has an example.
    evaluate_forecasts : Measures how well the probabilities hold.
    """
    check_parameter("k", k, [Interval(Integral, 1, MAX_K), None])
    if users is not None and history is not None:
        both = Argument("history"), " or ", Argument("users")
        raise InputError(["Pass only one of ", *both, "."], parameter="users")
    steps, window = steps_of(model, VisitForecaster), Windows.read(start, end)
    requests = _requests(near, radius_km, where, candidates, exclude_visited)
    X, queries = people_of(steps, history, users, requests)
    queries = _ask(X, queries, requests)
    at_least = k or (0 if candidates is None else _longest_subset(queries))
    if len(queries) * min(at_least, len(X.pois)) > MAX_RESULT_ROWS:
        problem = f"The result would be past the limit of {MAX_RESULT_ROWS:,} rows."
        cure: Text = [
            "Lower ",
            Argument("k"),
            ", or ask about fewer users in one call.",
        ]
        raise InputError(problem, cure, parameter="k")
    query, poi, chance = _rank(steps.model, X, queries, window, k or MAX_K, at_least)
    described = X.pois.describe(poi)
    columns = {"user": X.users.take(query), "poi": described.pop("poi")}
    columns |= {"probability": chance, "rank": rank_in_run(query) + 1}
    return pd.DataFrame(columns | described, copy=False)


def _rank(
    model: VisitForecaster,
    X: Sequences,
    queries: Queries,
    window: Windows,
    k: int,
    at_least: int,
) -> Ranking:
    """Return each query's k likeliest POIs, of ``at_least`` so many that were scored."""
    origin, nets = model._origin(X), (model.net_, model.discovery_net_)
    window.check(*origin.last_seen(queries), origin.time, model.horizon_)
    scored = chain(
        (
            (rows, personal_chances(nets, people, window, at_least))
            for rows, people in origin.people(queries)
        ),
        newcomers_chances(model.newcomer_rate_, origin, queries, window, at_least),
    )
    parts = [Ranking(np.empty(0, int), np.empty(0, int), np.empty(0))]
    parts += [likeliest(rows, chances, k) for rows, chances in scored]
    columns = list(map(np.concatenate, zip(*parts, strict=True)))
    order = np.argsort(columns[0], kind="stable")
    return Ranking(*(column[order] for column in columns))


def predict_footfall(
    model: Any,
    start: Any,
    end: Any,
    *,
    by: str | list[str] | None = None,
    where: dict[str, Any] | None = None,
    candidates: Any = None,
    near: tuple[float, float] | None = None,
    radius_km: float | None = None,
    coverage: float = 0.8,
) -> pd.DataFrame:
    """Forecast the number of visits to each public POI within a window.

    It counts check-ins by everyone, also by first-time visitors and by people whom the
    model has never seen. The expected visits of adjacent windows add up.

    Parameters
    ----------
    model : Pipeline or search
        A fitted `make_forecaster` that remembers its check-ins.
    start, end : time or "now"
        As for `predict_visits`, but a naive time is each POI's own clock.
    by : str or list of str, default=None
        Sum by ``category`` or by columns of the catalogue. POIs without a value make a
        group of their own.
    where, candidates, near, radius_km
        Choose the POIs, as for `predict_visits`.
    coverage : float, default=0.8
        The least chance that the visits are within the interval.

    Returns
    -------
    footfall : DataFrame
        ``poi``, ``expected``, ``low`` and ``high``, then the POI's description, the
        busiest first. With ``by``, its columns, those three and ``n_pois``. The interval
        is the shortest that has the coverage, so it is 0 to 0 at a quiet POI. Private
        places and closed venues are left out.

    See Also
    --------
    predict_visits, plot_footfall

    Examples
    --------
    >>> from poiest import make_checkins, make_forecaster, predict_footfall
    >>> model = make_forecaster(random_state=0).fit(make_checkins(20, 50, 600))
    >>> predict_footfall(model, "2024-11-01", "2024-11-08", by="category").columns.tolist()
    ['category', 'expected', 'low', 'high', 'n_pois']
    """
    check_parameter("coverage", coverage, COVERAGE)
    steps, window = steps_of(model, VisitForecaster), Windows.read(start, end)
    X, forecaster = _everyone(steps), steps.model
    columns, origin = group_columns(X.pois, by), forecaster._origin(X)
    wanted = _public_pois(X, _requests(near, radius_km, where, candidates))
    poi = np.flatnonzero(wanted)
    zones, last = origin.last_visited(poi)
    window.check(zones, last, origin.time, forecaster.horizon_)
    returns = forecast_returns(forecaster.net_, origin, window, wanted)
    expected = expected_footfall(forecaster.arrival_net_, origin, window, poi, returns)
    length = int(np.diff(window.on_timeline(zones), axis=0).max(initial=0))
    dispersion = Dispersion(*forecaster.dispersion_)
    return footfall_table(
        X.pois, poi, expected[:, 0], length, columns, dispersion, coverage
    )


def with_held_out(steps: Steps, test: Any) -> Sequences:
    """Return everyone's check-ins and the held-out ones, whose period is the targets.

    `CheckinSequencer.transform` alone would leave out the users who stayed at home.
    """
    held_out, sequencer = steps.transform(test), snapshot(steps.sequencer)
    everything = steps.finish(sequencer._update(steps.prepare(test), None).everything())
    return replace(as_one_table(held_out, everything), fingerprint=held_out.fingerprint)


def _requests(
    near: Any, radius_km: Any, where: Any, candidates: Any, exclude_visited: Any = False
) -> RequestCells:
    if near is not None and radius_km is None:
        raise InputError(
            [Argument("near"), " is only the centre of a circle in a forecast."],
            ["Give ", Argument("radius_km"), " too."],
            parameter="near",
        )
    keywords = Keywords(None, near, radius_km, None, where, candidates, exclude_visited)
    return RequestCells(None, keywords)


def _ask(X: Sequences, queries: Queries, requests: RequestCells) -> Queries:
    """Give queries their conditions, in which ``near`` is no evidence."""
    queries = ask(X, queries, read_requests(requests))
    if queries.conditions is None:
        return queries
    conditions = replace(queries.conditions, spread_km=np.full(len(queries), np.inf))
    return replace(queries, conditions=conditions)


def _longest_subset(queries: Queries) -> int:
    return 0 if queries.conditions is None else max(map(len, queries.conditions.subset))


def _everyone(steps: Steps) -> Sequences:
    if not len(steps.sequencer.memory_.users):
        raise InputError(
            [
                "Footfall is a sum over everyone's check-ins, but this model was saved with ",
                Argument("histories", False),
                ".",
            ],
            "Use the full model. This one answers predict_visits for a supplied history.",
            parameter="histories",
        )
    return steps.histories(None, None)


def _public_pois(X: Sequences, requests: RequestCells) -> np.ndarray:
    """Mark the POIs that a stranger's request would leave."""
    if X.pois.private.all():
        raise InputError(
            "All of the model's POIs are private, and footfall never shows those.",
            ["List public venues in a catalogue, as ", Argument("pois"), "."],
            parameter="pois",
        )
    if requests.keywords.near is None and requests.keywords.radius_km is not None:
        raise InputError(
            [Argument("radius_km"), " has no centre."],
            ["Give ", Argument("near"), " too."],
            parameter="radius_km",
        )
    zero, poi = np.zeros(1, dtype=np.int64), np.arange(len(X.pois))
    requests.users = pd.Index([None])
    stranger = _ask(X, Queries(zero, zero, zero), requests)
    return is_eligible(X, stranger, np.zeros_like(poi), poi)
