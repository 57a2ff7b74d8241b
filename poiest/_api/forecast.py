"""The answers to "will they come?", "how many will come?" and "where will they be?"."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from poiest._api.answers import Answer, answer_table, refuse_too_many_rows
from poiest._api.conditions import ask, read_times
from poiest._api.people import histories, people_of, warn_of_newcomers
from poiest._api.steps import Steps
from poiest._data.pois import POITable
from poiest._data.requests import Requests, is_by_id
from poiest._data.sequences import Queries, Sequences
from poiest._engine.eligibility import is_eligible
from poiest._engine.request_times import Times, told_times
from poiest._engine.targets import follows_fit, judged, refuse_leak
from poiest._primitives.arrays import rank_in_run
from poiest._primitives.moments import read_duration, read_time
from poiest._primitives.text import take
from poiest._primitives.time import DAY, HOUR, MINUTE, spell_time
from poiest._primitives.transactions import detached
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning, LeakError, mention
from poiest.forecasting import Bound, TimeWindows, Totals, with_origins

_USUAL_SHORTLIST = 200
_MOST_STEPS = 3_000
HOW_TO_PUBLISH = mention(
    "List public venues in a catalogue, as {}. If none is a home, as in bookings "
    "without users, fit with min_visitors=1.",
    pois=...,
)
# The answers' own columns, which cannot name groups.
_OF_VISITS = ("user", "start", "end", "probability", "rank")
_OF_FOOTFALL = ("start", "end", "expected", "low", "high", "n_pois")


def predict_visits(
    model: Any,
    start: Any,
    end: Any,
    *,
    history: Any = None,
    users: Any = None,
    k: int | None = 10,
    freq: Any = None,
    by: str | list[str] | None = None,
    as_of: Any = None,
    where: dict[str, Any] | None = None,
    query: str | None = None,
    text_model: Any = None,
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
        A fitted `make_bundle` or `make_forecaster`.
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
    by : str or list of str, default=None
        Give the chance of a visit to any POI with a value of ``category``, ``purpose``
        or a column of the catalogue, such as a brand. Only the POIs that the conditions
        leave count, and none without a value. ``k`` is then the number of values.
    as_of : time or "now", default=None
        The check-ins are complete up to this later time, so whoever has none since
        their last row has been nowhere. Give it with a ``history`` that is newer than
        the model.
    where, query, text_model, candidates, exclude_visited, exclude, max_per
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
        each step's ``start`` and ``end`` follow ``user``. With ``by``, its columns stand
        in place of ``poi``, and nothing follows ``rank``.

    See Also
    --------
    predict_footfall : Has an example.
    evaluate_forecasts : Measures how well the probabilities hold.
    """
    return answer_table("predict_visits", visits, locals())


def visits(steps: Steps, requests: Requests) -> Answer:
    """Answer `predict_visits`."""
    k, as_of, windows = requests["k"], requests["as_of"], _windows(steps, requests)
    if as_of is not None:
        time, is_instant = read_time(as_of, "as_of")
        as_of = Bound(np.array([time]), is_instant)
    X, queries = people_of(steps, requests)
    X = X.without_strays
    queries = X.queries_after()[queries.user]
    warn_of_newcomers(requests, queries)
    queries = ask(X, queries, requests, only_circles=True)
    at_least = k or 0
    if k is None and requests["candidates"] is not None and queries.conditions:
        at_least = max(map(len, queries.conditions.subset))
    each = at_least or (0 if requests["freq"] is None else _USUAL_SHORTLIST)
    refuse_too_many_rows(len(queries) * len(windows) * min(each, len(X.pois)))
    question = steps.model.visit_question(X, windows)
    horizon = steps.model.horizon_
    queries = with_origins(question.known, queries, windows, horizon, as_of)
    if by := _group_columns(X.pois, requests["by"], _OF_VISITS):
        if requests.gives("max_per"):
            problem = mention("{} caps POIs, but the rows are groups.", max_per=...)
            raise InputError(problem, "Leave it out.", parameter="max_per")
        values = pd.DataFrame({name: X.pois.column(name) for name in by})
        groups = values.groupby(by, sort=False)
        group = groups.ngroup().fillna(-1).to_numpy(int)
        ranking, facts = question.likeliest_groups(queries, group, k), {}
        labels = _labels(groups.size().index, by, ranking.poi)
    else:
        ranking = question.likeliest(queries, k, at_least)
        facts = X.pois.describe(ranking.poi, requests.names_purpose)
        labels = {"poi": facts.pop("poi")}
    request, window = np.divmod(ranking.query, len(windows))
    columns = {"user": take(requests.users, request)}
    columns |= _window_columns(windows, window, requests) | labels
    columns |= {"probability": ranking.score, "rank": rank_in_run(ranking.query) + 1}
    return Answer(request, columns | facts)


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
        A fitted `make_bundle` or `make_forecaster`.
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
    return answer_table("predict_whereabouts", whereabouts, locals(), ("user", "at"))


def whereabouts(steps: Steps, requests: Requests) -> Answer:
    """Answer `predict_whereabouts`."""
    k, at = requests["k"], requests["at"]
    if is_by_id(at) and not any(map(requests.gives, ("users", "history", "requests"))):
        requests.options["users"] = at.index
    X, queries = people_of(steps, requests)
    warn_of_newcomers(requests, queries, "They get no rows.")
    if not requests.from_memory:
        _warn_of_history(X, steps.model.has_ends_)
    warn_of_hours(steps, "at")
    request, times = _moments(requests)
    queries = told_times(X, queries[request], times, requests.reject)
    answered, from_fixes = np.flatnonzero(queries.length), steps.finder is not None
    row, poi, chance = steps.model.rank_whereabouts(X, queries[answered], k, from_fixes)
    row, described = answered[row], X.pois.describe(poi)
    table = requests.table
    like = table.frame["at"] if table is not None and "at" in table else at
    if times.is_instant.all():
        moment = _as_times(times.given[row], True, like)
    else:
        clock = np.where(times.is_instant, np.asarray(queries.clock), times.given)
        moment = _as_times(clock[row], False, like)
    columns = {"user": take(requests.users, request[row]), "at": moment}
    columns |= {"rank": rank_in_run(row) + 1, "poi": described.pop("poi")}
    return Answer(request[row], columns | {"probability": chance} | described)


def _moments(requests: Requests) -> tuple[np.ndarray, Times]:
    """Return the request and the time of each moment. A list is for every request."""
    at, request = requests["at"], np.arange(len(requests))
    if at is None:
        requests.options["at"] = "now"
    if is_by_id(at) or not is_list_like(at) or requests.column("at") is not None:
        no_times = Times(request[:0], request[:0] > 0)  # for no requests
        return request, read_times(requests) or no_times
    pairs = np.array([read_time(time, "at") for time in at], int).reshape(-1, 2)
    refuse_too_many_rows(len(request) * len(pairs) * requests["k"])
    given, is_instant = np.tile(pairs, (len(request), 1)).T
    times = Times(given, is_instant > 0, requests.from_memory)
    return request.repeat(len(pairs)), times


def _warn_of_history(X: Sequences, fitted_on_stays: bool) -> None:
    if not len(X.poi):
        problem = "The history is empty, so there are no rows."
        warn(InputWarning(problem, parameter="history"))
    elif fitted_on_stays and X.end is None:
        problem = (
            "The model was fitted on stays, but the history has no ends. The answer is "
            "then where a check-in would be, and not where the person is staying."
        )
        warn(InputWarning(problem, "Give each visit's end.", column="end"))


def predict_footfall(
    model: Any,
    start: Any,
    end: Any,
    *,
    freq: Any = None,
    by: str | list[str] | None = None,
    where: dict[str, Any] | None = None,
    query: str | None = None,
    text_model: Any = None,
    candidates: Any = None,
    near: tuple[float, float] | None = None,
    radius_km: float | None = None,
    coverage: float = 0.8,
    k: int | None = None,
) -> pd.DataFrame:
    """Forecast the number of visits to each public POI within a window.

    It counts check-ins by everyone, also by first-time visitors and by people whom the
    model has never seen. The expected visits of adjacent windows add up.

    Parameters
    ----------
    model : Pipeline or search
        A fitted `make_bundle` or `make_forecaster` that remembers its check-ins.
    start, end : time or "now"
        As for `predict_visits`, but a naive time is each POI's own clock.
    freq : str or timedelta, default=None
        Cut the window into steps of this length, such as "1h", and answer for each.
    by : str or list of str, default=None
        Sum by ``category`` or by columns of the catalogue. POIs without a value make a
        group of their own.
    where, query, text_model, candidates, near, radius_km
        Choose the POIs, as for `predict_visits`.
    coverage : float, default=0.8
        The least chance that the visits are within the interval.
    k : int, default=None
        Keep only so many of the busiest POIs or groups.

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
    return answer_table("predict_footfall", footfall, locals())


def footfall(steps: Steps, requests: Requests) -> Answer:
    """Answer `predict_footfall`. A POI that several requests want is counted once."""
    windows, X = _windows(steps, requests), everyones_checkins(steps)
    by = _group_columns(X.pois, requests["by"], _OF_FOOTFALL)
    request, poi = _public_pois(X, requests)
    refuse_too_many_rows(len(poi) * len(windows), "freq")
    wanted, entry = np.unique(poi, return_inverse=True)
    expected, days = (a[entry] for a in steps.model.count_visits(X, wanted, windows))
    totals = Totals(expected, expected**2, days)
    if by:
        request, labels, facts, totals = _grouped(X.pois, request, poi, by, totals)
    else:
        facts = X.pois.describe(poi, requests.names_purpose)
        labels = {"poi": facts.pop("poi")}
    busiest = np.lexsort((-totals.expected.sum(axis=1), request))
    busiest = busiest[rank_in_run(request[busiest]) < (requests["k"] or len(poi))]
    row = busiest.repeat(len(windows))
    window = np.tile(range(len(windows)), len(busiest))
    totals = Totals(*(values[row, window] for values in totals))
    low, high = steps.model.count_intervals(totals, requests["coverage"])
    columns = {name: values[row] for name, values in labels.items()}
    columns |= _window_columns(windows, window, requests)
    columns |= {"expected": totals.expected, "low": low, "high": high}
    return Answer(request[row], columns | {name: a[row] for name, a in facts.items()})


def everyones_checkins(steps: Steps) -> Sequences:
    """Return the check-ins that footfall counts."""
    if not len(steps.sequencer.memory_.users):
        problem = "Footfall is a sum over everyone's check-ins, but this model was saved with {}."
        cure = "Use the full model. This one answers predict_visits for a supplied history."
        raise InputError(mention(problem, histories=False), cure, parameter="histories")
    return histories(steps, None, None).without_strays


def _public_pois(X: Sequences, requests: Requests) -> tuple[np.ndarray, np.ndarray]:
    """Return the (request, public POI) pairs that meet the requests' conditions."""
    if X.pois.private.all():
        problem = "All of the model's POIs are private, and footfall never shows those."
        raise InputError(problem, HOW_TO_PUBLISH, parameter="pois")
    requests.users = pd.Index([None] * (len(requests) or 1))
    if requests.gives("radius_km") and not requests.gives("near"):
        lat, radius_km = requests.numbers("lat"), requests.numbers("radius_km")
        bad = np.isnan(lat) & ~np.isnan(radius_km)
        no_centre = mention("{} has no centre.", radius_km=...)
        requests.reject(bad, "radius_km", no_centre, mention("Give {} too.", near=...))
    no_one = np.zeros(len(requests), dtype=np.int64)
    strangers = ask(X, Queries(no_one, no_one, no_one), requests, only_circles=True)
    public = np.flatnonzero(X.pois.public)
    request = np.arange(len(no_one)).repeat(len(public))
    poi = np.tile(public, len(no_one))
    eligible = is_eligible(X, strangers, request, poi)
    return request[eligible], poi[eligible]


def _group_columns(pois: POITable, by: Any, taken: tuple[str, ...]) -> list[str]:
    """Return the catalogue's columns that ``by`` names."""
    names = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    known = [name for name in pois.columns if name not in taken]
    if unknown := [n for n in names if not (np.isscalar(n) and n in known)]:
        problem = f" names {unknown[0]!r}, but the groups can be {known}."
        cure = mention("Give the model a catalogue with that column, as {}.", pois=...)
        raise InputError([Argument("by"), problem], cure, parameter="by")
    return list(dict.fromkeys(names))


def _grouped(
    pois: POITable, request: np.ndarray, poi: np.ndarray, by: list[str], totals: Totals
) -> tuple[np.ndarray, dict[str, Any], dict[str, Any], Totals]:
    """Return the request of each group of POIs, its labels, its size and its totals."""
    keys = [request, *(pd.Series(pois.column(name, poi), name=name) for name in by)]
    expected, squares, days = (
        pd.DataFrame(values).groupby(keys, dropna=False, sort=False)
        for values in totals
    )
    sizes = expected.size()
    return (
        sizes.index.get_level_values(0).to_numpy(),
        _labels(sizes.index, by, np.arange(len(sizes))),
        {"n_pois": sizes.to_numpy()},
        Totals(*(a.to_numpy() for a in (expected.sum(), squares.sum(), days.max()))),
    )


def _labels(groups: pd.Index, by: list[str], rows: np.ndarray) -> dict[str, Any]:
    return {name: take(groups.get_level_values(name), rows) for name in by}


def warn_of_hours(steps: Steps, parameter: str) -> None:
    """Warn, for a question about a time of day, if the check-ins have dates alone."""
    if not steps.model.everyone_.has_hours:
        problem = "The check-ins have dates and no hours, so all hours count alike."
        warn(InputWarning(problem, "Ask about whole days.", parameter=parameter))


def _windows(steps: Steps, requests: Requests) -> TimeWindows:
    """Return the call's windows. Where callers share a call, each must reach them."""
    windows = read_windows(requests["start"], requests["end"], requests["freq"])
    if (windows.end.times - windows.start.times).max() < 23 * HOUR:
        warn_of_hours(steps, "end" if requests["freq"] is None else "freq")
    return replace(windows, for_each=requests.apart)


def read_windows(start: Any, end: Any, freq: Any) -> TimeWindows:
    """Read one window and, with ``freq``, cut it into steps; the last may be short."""
    first, aware = read_time(start, "start")
    last, end_aware = read_time(end, "end")
    step = None if freq is None else _read_step(freq)
    if step is not None and aware != end_aware:
        problem = "To cut the window by {}, its ends must be of one kind."
        cure = "Give both with a time zone, or both without. 'now' has one."
        raise InputError(mention(problem, freq=...), cure, parameter="freq")
    if step is None or last <= first:
        opening = Bound(np.array([first]), aware)
        return TimeWindows(opening, Bound(np.array([last]), end_aware))
    if (n := -((first - last) // step)) > _MOST_STEPS:
        problem = f"{{}} makes {n:,} steps, past the limit of {_MOST_STEPS:,}."
        cure = "Make the steps longer, or the window shorter."
        raise InputError(mention(problem, freq=freq), cure, parameter="freq")
    starts = np.arange(first, last, step)
    if aware and step % DAY == 0:  # whole days follow the clock when it is changed
        local = _as_times(starts[:1], True, start)
        later = pd.to_timedelta(np.arange(1, n + 1) * step, "us")
        clock, is_summer = local.tz_localize(None)[0] + later, np.ones(n, bool)
        days = clock.tz_localize(local.tz, is_summer, nonexistent="shift_forward")
        starts = np.append(first, days.as_unit("us").asi8)
        starts = starts[starts < last]
    return TimeWindows.of(starts, np.append(starts[1:], last), aware)


def _read_step(freq: Any) -> int:
    """Read a duration, also as pandas spells a frequency: "h", or ``offsets.Hour()``."""
    if isinstance(freq, pd.offsets.BaseOffset):
        freq = freq.freqstr
    if isinstance(freq, str) and freq.isalpha():
        freq = f"1{freq}"
    if (step := read_duration(freq, "freq")) < MINUTE:
        problem = mention("{} is shorter than a minute.", freq=freq)
        raise InputError(problem, "Write it as '1h'.", parameter="freq")
    return min(step, 366 * DAY)


def _window_columns(
    windows: TimeWindows, window: np.ndarray, requests: Requests
) -> dict[str, Any]:
    """Return the ``start`` and ``end`` of each row's step, if the window was cut."""
    bounds = {"start": windows.start, "end": windows.end}
    return {
        name: _as_times(bound.times[window], bound.aware, requests["start"])
        for name, bound in bounds.items()
        if requests["freq"] is not None
    }


def _as_times(micros: np.ndarray, aware: bool, like: Any) -> Any:
    """Return times for a table; instants get the zone of the caller's own, or UTC."""
    times = pd.DatetimeIndex(micros.view("datetime64[us]")).array
    if not aware:
        return times
    if is_list_like(like):
        like = next(iter(like), None)
    return times.tz_localize("UTC").tz_convert(getattr(like, "tzinfo", None) or "UTC")


def with_held_out(steps: Steps, test: Any, *, strict: bool = False) -> Sequences:
    """Return everyone's check-ins and the held-out ones, whose period is the targets.

    `CheckinSequencer.transform` alone would leave out the users who stayed at home.
    Held-out rows that precede any fitted one are history or, if ``strict``, an error.
    """
    held_out, end = steps.transform(test), steps.model.everyone_.end_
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
