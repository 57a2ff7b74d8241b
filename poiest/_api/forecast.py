"""The answers to "will they come?", "how many will come?" and "where will they be?"."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from poiest._api.requests import read_requests
from poiest._api.steps import Steps, steps_of
from poiest._api.topk import people_of, warn_of_newcomers
from poiest._api.updates import finder_of
from poiest._api.windows import as_times, read_windows, window_columns
from poiest._data.pois import POITable
from poiest._data.requests import Keywords, RequestCells, request_frame, request_table
from poiest._data.sequences import Queries, Sequences
from poiest._engine.eligibility import is_eligible
from poiest._engine.request_times import Times, told_times
from poiest._engine.requests import ask
from poiest._engine.targets import follows_fit, judged, refuse_leak
from poiest._primitives.arrays import rank_in_run
from poiest._primitives.limits import MAX_RESULT_ROWS
from poiest._primitives.moments import read_time
from poiest._primitives.parameters import LIST_LENGTH, Interval, check_parameter
from poiest._primitives.time import spell_time
from poiest._primitives.transactions import detached
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning, LeakError, Text
from poiest.forecasting import Bound, Totals, VisitForecaster

_USUAL_SHORTLIST = 200
COVERAGE = [Interval(Real, 0, 0.999, closed="right")]


def predict_visits(
    model: Any,
    start: Any,
    end: Any,
    *,
    history: Any = None,
    users: Any = None,
    k: int | None = 10,
    freq: Any = None,
    as_of: Any = None,
    where: dict[str, Any] | None = None,
    candidates: Any = None,
    near: tuple[float, float] | None = None,
    radius_km: float | None = None,
    exclude_visited: bool = False,
    exclude: Any = None,
    max_per: dict[str, int] | None = None,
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
        Check-ins to use instead of the remembered ones. Each user's are taken to be
        complete up to their own last row or the model's, whichever is later.
    users : list of ids, default=None
        Answer for these users rather than for everyone. An unknown one gets the
        average person's chances, with a warning.
    k : int or None, default=10
        POIs for each user. None gives all that were scored: their own places, the
        ``candidates``, and a shortlist of new places.
    freq : str or timedelta, default=None
        Cut the window into steps of this length, such as "1h", and answer for each.
    as_of : time or "now", default=None
        The check-ins are complete up to this later time, so whoever has none since
        their last row has been nowhere. Give it with a ``history`` that is newer than
        the model.
    where, candidates, exclude_visited, exclude, max_per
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
        and ``lon``, then ``category`` and ``name`` if the POIs have them. With ``freq``,
        each step's ``start`` and ``end`` follow ``user``.

    See Also
    --------
    predict_footfall : Has an example.
    evaluate_forecasts : Measures how well the probabilities hold.
    """
    check_parameter("k", k, [*LIST_LENGTH, None])
    _refuse_both(users, history=history)
    steps = steps_of(model, VisitForecaster)
    windows = read_windows(start, end, freq)
    if as_of is not None:
        time, is_instant = read_time(as_of, "as_of")
        as_of = Bound(np.array([time]), is_instant)
    X = steps.histories(history, users).without_strays
    shaping = {"exclude": exclude, "max_per": max_per}
    cells = _cells(near, radius_km, where, candidates, exclude_visited, **shaping)
    cells.users = X.users
    warn_of_newcomers(cells, X.queries)
    queries = _ask(X, X.queries, cells)
    at_least = k or (0 if candidates is None else _longest_subset(queries))
    each = at_least or (0 if freq is None else _USUAL_SHORTLIST)
    _check_size(len(queries) * len(windows) * min(each, len(X.pois)), "k", "users")
    ranking = steps.model.rank_visits(X, queries, windows, k, at_least, as_of)
    query, window = np.divmod(ranking.query, len(windows))
    described = X.pois.describe(ranking.poi)
    columns = {"user": X.users.array.take(query)}
    if freq is not None:
        columns |= window_columns(windows, window, start)
    columns |= {"poi": described.pop("poi"), "probability": ranking.score}
    columns |= {"rank": rank_in_run(ranking.query) + 1}
    return pd.DataFrame(columns | described, copy=False)


def predict_whereabouts(
    model: Any,
    at: Any = None,
    *,
    users: Any = None,
    history: Any = None,
    requests: Any = None,
    k: int = 1,
) -> pd.DataFrame:
    """Say where each user is at a moment, whatever they do before it.

    If the visits have an ``end``, that is the place where they are staying, given that
    they are staying somewhere. If not, it is where a check-in at that moment would be,
    which is never a venue that is shut. Only their own places are named, and what the
    probabilities leave of 1 is the chance of somewhere else. In contrast, `predict_topk`
    takes ``at`` as the time of the very next visit.

    Parameters
    ----------
    model : Pipeline or search
        A fitted `make_forecaster`.
    at : time, list of times, or dict or Series of times by user, default=None
        The moment, by default now. It need only follow the start of the user's own last
        visit. A naive time is the local clock there. With a list or a column, each user
        is asked about at each time.
    users : list of ids, default=None
        Answer for these users rather than for everyone. One who has no history gets
        no rows, and a warning.
    history : DataFrame, default=None
        Visits to use instead of the remembered ones. Leave ``end`` empty for a stay
        that is still under way.
    requests : DataFrame, default=None
        A question in each row, with the columns ``user`` and ``at``.
    k : int, default=1
        Places for each question. No more than 24 are weighed.

    Returns
    -------
    whereabouts : DataFrame
        ``user``, ``at``, ``rank``, ``poi``, ``probability``, ``lat`` and ``lon``, then
        ``category`` and ``name`` if the POIs have them. With ``requests`` it starts
        with ``request``, the row's index label.

    See Also
    --------
    plot_whereabouts : Draws a person's likely day.
    evaluate_forecasts : Measures it beside the usual place at that hour.

    Examples
    --------
    >>> from poiest import make_checkins, make_forecaster, predict_whereabouts
    >>> model = make_forecaster(random_state=0).fit(make_checkins(20, 50, 600))
    >>> places = predict_whereabouts(model, "2024-11-01 15:00", users=[3], k=2)
    >>> places["rank"].tolist(), bool(places["probability"].sum() < 1)
    ([1, 2], True)
    """
    check_parameter("k", k, LIST_LENGTH)
    _refuse_both(users, history=history, requests=requests)
    steps, table = steps_of(model, VisitForecaster), _moments_table(requests)
    if isinstance(at, pd.Series) and _is_a_column(at):
        at = at.tolist()
    listed = is_list_like(at) and not isinstance(at, Mapping | pd.Series)
    if (
        is_list_like(at)
        and not listed
        and all(x is None for x in (users, history, table))
    ):
        users = list(at.keys())
    keyword = None if listed and table is None else "now" if at is None else at
    cells = RequestCells(table, Keywords(at=keyword))
    X, queries = people_of(steps, history, users, cells, "They get no rows.")
    _warn_of_history(steps.model, X, history)
    asker, times = np.arange(len(queries)), read_requests(cells).times
    if times is None:
        pairs = np.array([read_time(time, "at") for time in at] if listed else [], int)
        _check_size(len(queries) * len(pairs) * k, "k", "users or times")
        given, is_instant = np.tile(pairs.reshape(-1, 2), (len(queries), 1)).T
        asker, times = asker.repeat(len(pairs)), Times(given, is_instant > 0)
    times = times._replace(from_memory=history is None)
    queries = told_times(X, queries[asker], times, cells.reject)
    answered = np.flatnonzero(queries.length)
    from_fixes = any(map(finder_of, steps.before))
    row, poi, chance = steps.model.rank_whereabouts(X, queries[answered], k, from_fixes)
    row, described = answered[row], X.pois.describe(poi)
    columns = {"user": cells.users.array.take(asker[row])}
    like = at if table is None or "at" not in table else table.frame["at"]
    if times.is_instant.all():
        columns["at"] = as_times(times.given[row], True, like)
    else:
        clock = np.where(times.is_instant, np.asarray(queries.clock), times.given)
        columns["at"] = as_times(clock[row], False, like)
    if table is not None:
        columns = {"request": table.frame.index.to_flat_index()[row]} | columns
    columns |= {"rank": rank_in_run(row) + 1, "poi": described.pop("poi")}
    return pd.DataFrame(columns | {"probability": chance} | described, copy=False)


def predict_footfall(
    model: Any,
    start: Any,
    end: Any,
    *,
    freq: Any = None,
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
    freq : str or timedelta, default=None
        Cut the window into steps of this length, such as "1h", and answer for each.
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
        places and closed venues are left out. With ``freq``, each has a row for each
        step, in order, and the step's ``start`` and ``end`` come before ``expected``.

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
    steps = steps_of(model, VisitForecaster)
    windows, X = read_windows(start, end, freq), _everyone(steps)
    names = _group_columns(X.pois, by)
    wanted = _public_pois(X, _cells(near, radius_km, where, candidates))
    _check_size(int(wanted.sum()) * len(windows), "freq", "POIs")
    expected, days = steps.model.count_visits(X, wanted, windows)
    labels, facts, expected, squares = _grouped(X.pois, wanted, names, expected)
    busiest = np.argsort(-expected.sum(axis=1), kind="stable")
    row, window = busiest.repeat(len(days)), np.tile(np.arange(len(days)), len(busiest))
    totals = Totals(expected[row, window], squares[row, window], days[window])
    low, high = steps.model.count_intervals(totals, coverage)
    counts = {} if freq is None else window_columns(windows, window, start)
    counts |= {"expected": totals.expected, "low": low, "high": high}
    labels, facts = (part.take(row).reset_index(drop=True) for part in (labels, facts))
    return pd.concat([labels, pd.DataFrame(counts), facts], axis=1)


def _group_columns(pois: POITable, by: Any) -> list[str]:
    """Return the catalogue's columns that ``by`` names."""
    names = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    known = pois.columns
    if unknown := [n for n in names if not (np.isscalar(n) and n in known)]:
        raise InputError(
            [Argument("by"), f" names {unknown[0]!r}, but the POIs have {known}."],
            ["Give the model a catalogue with that column, as ", Argument("pois"), "."],
            parameter="by",
        )
    return list(dict.fromkeys(names))


def _grouped(
    pois: POITable, wanted: np.ndarray, by: list[str], expected: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray, np.ndarray]:
    """Return groups' labels and other facts, and the sums of their visits and squares."""
    poi = np.flatnonzero(wanted)
    if not by:
        facts = pd.DataFrame(pois.describe(poi))
        return facts.pop("poi").to_frame(), facts, expected, expected**2
    keys = [pd.Series(pois.column(name, poi), name=name) for name in by]
    groups = pd.DataFrame(np.hstack([expected, expected**2])).groupby(
        keys, dropna=False, sort=False
    )
    sizes, sums = groups.size(), np.hsplit(groups.sum().to_numpy(), 2)
    return sizes.index.to_frame(index=False), sizes.to_frame("n_pois"), sums[0], sums[1]


def with_held_out(steps: Steps, test: Any, *, strict: bool = False) -> Sequences:
    """Return everyone's check-ins and the held-out ones, whose period is the targets.

    `CheckinSequencer.transform` alone would leave out the users who stayed at home.
    Held-out rows that precede any fitted one are history or, if ``strict``, an error.
    """
    held_out, end = steps.transform(test), steps.model.activity_.end
    time, leak = held_out.time[held_out.queries.stop], held_out.queries.leak
    sequencer = detached(steps.sequencer)
    X = steps.finish(sequencer._update(steps.prepare(test), None).everything())
    believed = (time >= X.time.min()) & (time <= X.time.max())  # the rest are strays
    if strict:
        refuse_leak(held_out, allow_fitted=False)
        _refuse_overlap(time[believed], end, X.aware)
    rows = judged(steps.model, held_out, np.flatnonzero(believed), not_before=end)
    targets = X.time >= time[rows].min(initial=X.time.max() + 1)
    targets &= X.time <= time[rows].max(initial=X.time.min())
    queries = X.queries_for(np.flatnonzero(targets))
    if leak is not None and not follows_fit(held_out)[rows].any():  # a training score
        leak = copy.copy(leak)
        leak.follows = np.zeros(len(queries), dtype=bool)
        queries = replace(queries, leak=leak)
    return replace(X, queries=queries, fingerprint=held_out.fingerprint)


def _refuse_overlap(time: np.ndarray, fitted_end: int, aware: bool) -> None:
    if (first := time.min(initial=fitted_end)) < fitted_end:
        raise LeakError(
            f"The held-out check-ins start at {spell_time(first, aware)}, but the "
            f"forecaster was fitted on others up to {spell_time(fitted_end, aware)}.",
            "Split everyone at one time: split_by_time, or in a search cv=TemporalSplit().",
        )


def _refuse_both(users: Any, **others: Any) -> None:
    for name, other in others.items():
        if users is not None and other is not None:
            both = Argument(name), " or ", Argument("users")
            raise InputError(["Pass only one of ", *both, "."], parameter="users")


def _check_size(n_rows: int, parameter: str, things: str) -> None:
    if n_rows > MAX_RESULT_ROWS:
        problem = f"The result would be past the limit of {MAX_RESULT_ROWS:,} rows."
        cure: Text = [
            f"Ask about fewer {things} in one call, or change ",
            Argument(parameter),
            ".",
        ]
        raise InputError(problem, cure, parameter=parameter)


def _moments_table(requests: Any) -> Any:
    if requests is None:
        return None
    frame = request_frame(requests)
    if others := [name for name in frame.columns if name not in ("user", "at")]:
        raise InputError(
            f"The requests have the column {others[0]!r}, but whereabouts take no conditions.",
            "Keep only user and at.",
            column=others[0],
            parameter="requests",
        )
    return request_table(frame)


def _is_a_column(at: pd.Series) -> bool:
    """Tell a column of times from times by user, whose index holds ids."""
    return isinstance(at.index, pd.RangeIndex) and at.index.name is None


def _warn_of_history(model: VisitForecaster, X: Sequences, history: Any) -> None:
    if history is not None and not len(X.poi):
        warn(
            InputWarning(
                "The history is empty, so there are no rows.", parameter="history"
            )
        )
    elif history is not None and model.has_ends_ and X.end is None:
        problem = (
            "The model was fitted on stays, but the history has no ends. The answer is "
            "then where a check-in would be, and not where the person is staying."
        )
        warn(InputWarning(problem, "Give each visit's end.", column="end"))


def _cells(
    near: Any,
    radius_km: Any,
    where: Any,
    candidates: Any,
    exclude_visited: Any = False,
    **shaping: Any,
) -> RequestCells:
    if near is not None and radius_km is None:
        raise InputError(
            [Argument("near"), " is only the centre of a circle in a forecast."],
            ["Give ", Argument("radius_km"), " too."],
            parameter="near",
        )
    conditions = near, radius_km, None, where, candidates, exclude_visited
    return RequestCells(None, Keywords(None, *conditions, **shaping))


def _ask(X: Sequences, queries: Queries, cells: RequestCells) -> Queries:
    """Give queries their conditions, in which ``near`` is no evidence."""
    queries = ask(X, queries, read_requests(cells))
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
    return steps.histories(None, None).without_strays


def _public_pois(X: Sequences, cells: RequestCells) -> np.ndarray:
    """Mark the POIs that a stranger's request would leave."""
    if X.pois.private.all():
        raise InputError(
            "All of the model's POIs are private, and footfall never shows those.",
            ["List public venues in a catalogue, as ", Argument("pois"), "."],
            parameter="pois",
        )
    if cells.keywords.near is None and cells.keywords.radius_km is not None:
        raise InputError(
            [Argument("radius_km"), " has no centre."],
            ["Give ", Argument("near"), " too."],
            parameter="radius_km",
        )
    zero, poi = np.zeros(1, dtype=np.int64), np.arange(len(X.pois))
    cells.users = pd.Index([None])
    stranger = _ask(X, Queries(zero, zero, zero), cells)
    return is_eligible(X, stranger, np.zeros_like(poi), poi)
