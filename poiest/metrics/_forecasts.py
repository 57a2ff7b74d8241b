"""A rolling evaluation of forecasts, beside simple yardsticks."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import time
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import kl_div

from poiest._api.forecast import HOW_TO_PUBLISH, warn_of_hours, with_held_out
from poiest._api.steps import steps_of
from poiest._data.requests import check_option
from poiest._data.sequences import Sequences
from poiest._primitives.moments import Duration, read_duration
from poiest._primitives.selection import best_in_runs
from poiest._primitives.time import DAY, HOUR, MINUTE
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning, Text
from poiest.forecasting import (
    Clocks,
    Round,
    Totals,
    UsualPlaces,
    VisitForecaster,
    log_losses,
    shortest_intervals,
    smoothing,
    yardsticks,
)

_BINS = np.array([0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7])
_CONFIDENT, _BUSIEST, _MOST_WINDOWS = 0.2, 100, 1_000
_LEAST_FOOTFALL = 1e-4


@dataclass(frozen=True)
class ForecastReport:
    """What `evaluate_forecasts` found. Each table covers the model and the yardsticks.

    It unpacks into the first three tables.

    Attributes
    ----------
    visits : DataFrame
        Of the pairs of a user and a place that they had been to: the mean ``log_loss``,
        the summed probabilities over the pairs that got a visit (``said_over_came``),
        and for the pairs given over 0.2, ``n_confident``, their mean probability
        (``confident_said``) and the share that got a visit (``confident_came``).
    footfall : DataFrame
        Of the public POIs: the mean Poisson ``deviance``, ``said_over_came``, and at the
        100 busiest, the intervals' ``coverage`` and mean ``width``.
    reliability : DataFrame
        For each ``forecast`` and each bin of probabilities ``above`` a bound: the number
        of pairs ``n``, and the means ``said`` and ``came``.
    whereabouts : DataFrame
        Of the ``n`` moments at which people with a history were seen: how often the
        first place named was right (``accuracy``), and its mean probability (``said``).
        A moment is a check-in or, with ``end``, each full hour of a stay. The yardstick
        is the "usual place" at that hour of the day.

    See Also
    --------
    evaluate_forecasts : Has an example.
    plot_reliability
    """

    visits: pd.DataFrame
    footfall: pd.DataFrame
    reliability: pd.DataFrame
    whereabouts: pd.DataFrame

    def __iter__(self) -> Iterator[pd.DataFrame]:
        return iter((self.visits, self.footfall, self.reliability))


def evaluate_forecasts(
    model: Any,
    test: Any,
    *,
    at: str | time = "00:00",
    length: Duration = "1D",
    every: Duration = "1D",
    lead: Duration = "0h",
    coverage: float = 0.8,
) -> ForecastReport:
    """Roll forward through held-out check-ins, and forecast one window after another.

    Each window is forecast from all earlier check-ins, as after `partial_fit`, and the
    model itself is not changed. Yardsticks stand beside it. "decayed rates" repeats
    past visits at their time of day, with a half-life of 60 days. "same weekday" averages
    the same window of the last four weeks, with the decayed rate as a fifth. For
    footfall, the one to beat is "smoothing": an exponentially smoothed level, times a
    weekday's and a POI's share. The yardsticks' intervals are Poisson's.

    Parameters
    ----------
    model : Pipeline or search
        A fitted `make_forecaster` or `make_bundle`.
    test : DataFrame
        Everyone's check-ins after the fitted ones, as `split_by_time` gives them.
    at : str or datetime.time, default="00:00"
        When the first window starts, by the clock at the busiest POI.
    length, every : str or timedelta, default="1D"
        How long each window is, and how far apart their starts are.
    lead : str or timedelta, default="0h"
        How long before its start a window is forecast.
    coverage : float, default=0.8
        What the intervals of footfall should cover.

    Returns
    -------
    report : ForecastReport
        The tables ``visits``, ``footfall``, ``reliability`` and ``whereabouts``.

    Raises
    ------
    LeakError
        If the model was fitted on any check-in after the first held-out one.

    See Also
    --------
    plot_reliability : Draws the report.
    evaluate : For next-POI rankings.

    Examples
    --------
    >>> from poiest import evaluate_forecasts, make_checkins, make_forecaster, split_by_time
    >>> train, test = split_by_time(make_checkins(20, 50, 600))
    >>> model = make_forecaster(random_state=0).fit(train)
    >>> evaluate_forecasts(model, test, length="7D", every="7D").visits.index.tolist()
    ['model', 'decayed rates', 'same weekday']
    """
    check_option("coverage", coverage)
    steps = steps_of(model, "predict_visits")
    forecaster, hours = steps.model, steps.model.horizon_ / HOUR
    span = read_duration(length, "length", "1min", f"{hours:g}h")
    ahead = read_duration(lead, "lead", "0h", f"{hours - span / HOUR:g}h")
    step = read_duration(every, "every", "1min", "366D")
    X = with_held_out(steps, test, strict=True)
    if span < DAY:
        warn_of_hours(steps, "length")
    if not X.pois.public.any():
        problem = "All of the model's POIs are private, so footfall has no scores."
        warn(InputWarning(problem, HOW_TO_PUBLISH, parameter="pois"))
    held_out, usual = X.time[X.queries.stop], UsualPlaces(X)
    first, last = int(held_out.min()), int(held_out.max())
    moments: list[dict[str, Any]] = []
    pairs: list[pd.DataFrame] = []
    places: list[dict[str, Any]] = []
    for start, end in _windows(X, first + ahead, last, _time_of_day(at), span, step):
        now = forecaster.snapshot(X)
        one = Round.of(forecaster.net_, now, start - ahead, start, end)
        simple = yardsticks(one.known.X, start, end)
        pairs += _pair_sums(one, simple)
        places += _footfall_sums(forecaster, one, simple, coverage)
        moments += _moment_sums(forecaster, one, usual)
    return _report(pd.concat(pairs), pd.DataFrame(places), pd.DataFrame(moments))


def _time_of_day(at: Any) -> int:
    try:
        clock = at if isinstance(at, time) else time.fromisoformat(at)
    except (TypeError, ValueError):
        problem: Text = [Argument("at", at), " is not a time of day."]
        raise InputError(problem, "Write it as '17:00'.", parameter="at") from None
    return clock.hour * HOUR + clock.minute * MINUTE


def _windows(
    X: Sequences, first: int, last: int, at: int, length: int, step: int
) -> list[tuple[int, int]]:
    """Return the windows between two times of the timeline."""
    busiest, latest = np.argmax(X.pois.count, keepdims=True), [np.argmax(X.time)]
    clocks = Clocks.of(X, busiest, X.clock[latest] - X.time[latest])
    earliest, final = clocks.readings(np.array([first, last]))[clocks.code[0]]
    starts = range(earliest + (at - earliest) % DAY, final - length + 1, step)
    if not 0 < len(starts) <= _MOST_WINDOWS:
        raise InputError(
            f"The held-out check-ins span {len(starts):,} such windows, and an "
            f"evaluation takes from 1 to {_MOST_WINDOWS:,}.",
            ["Change the split, ", Argument("length"), " or ", Argument("every"), "."],
            parameter="every" if starts else "length",
        )
    readings, clock = np.array(starts), clocks.code[0]
    bounds = (clocks.on_timeline(readings + n, False)[clock] for n in (0, length))
    return list(zip(*bounds, strict=True))


def _pair_sums(one: Round, simple: dict[str, np.ndarray]) -> Iterator[pd.DataFrame]:
    """Yield each forecast's sums in bins of probability."""
    chances = {name: -np.expm1(-expected) for name, expected in simple.items()}
    for name, said in ({"model": one.probability} | chances).items():
        columns = {"said": said, "came": one.came, "loss": log_losses(said, one.came)}
        above = _BINS[_BINS[1:].searchsorted(said)]
        sums = pd.DataFrame(columns).assign(n=1, above=above).groupby("above").sum()
        yield sums.reset_index().assign(forecast=name)


def _footfall_sums(
    model: VisitForecaster, one: Round, simple: dict[str, np.ndarray], coverage: float
) -> Iterator[dict[str, Any]]:
    """Yield each forecast's sums over the public POIs, and over the busiest."""
    X, future = one.known.X, one.future
    poi, n = np.flatnonzero(X.pois.public), len(X.pois)
    came = np.bincount(future.poi, minlength=n)[poi]
    busiest = best_in_runs(np.array([0, len(poi)]), X.pois.count[poi], _BUSIEST)
    own = model.footfall(one.known).expected(poi, one.window)[:, 0]
    totals = Totals(own[busiest], own[busiest] ** 2, (future.end - future.start) / DAY)
    forecasts = {"model": (own, model.count_intervals(totals, coverage))}
    simpler = {"smoothing": smoothing(one.known, poi, future.start[0], future.end[0])}
    for name, expected in simple.items():
        simpler[name] = np.bincount(X.places.code, expected, n)[poi]
    for name, said in simpler.items():
        forecasts[name] = said, shortest_intervals(said[busiest], 0.0, coverage)
    for name, (said, (low, high)) in forecasts.items():
        yield {
            "forecast": name,
            "said": said.sum(),
            "came": came.sum(),
            "deviance": 2 * kl_div(came, said.clip(min=_LEAST_FOOTFALL)).sum(),
            "n": len(poi),
            "coverage": np.sum((low <= came[busiest]) & (came[busiest] <= high)),
            "width": np.sum(high - low),
            "n_busiest": len(busiest),
        }


def _moment_sums(
    model: VisitForecaster, one: Round, usual: UsualPlaces
) -> Iterator[dict[str, Any]]:
    """Yield each forecast's sums over the window's moments."""
    asked = (usual.time >= one.future.start[0]) & (usual.time < one.future.end[0])
    moment = np.flatnonzero(asked & (np.diff(one.known.X.offsets)[usual.user] > 0))
    guesses = {}
    if (net := model.whereabouts_net_) is not None:
        row, poi, said = one.whereabouts(net, usual.user[moment], usual.time[moment])
        guesses["model"] = poi == usual.poi[moment[row]], said
    poi, said = usual.guess(moment, one.known.time)
    guesses["usual place"] = poi == usual.poi[moment], said
    for name, (right, said) in guesses.items():
        sums = {"n": len(moment), "accuracy": right.sum(), "said": said.sum()}
        yield {"forecast": name} | sums


def _report(
    pairs: pd.DataFrame, places: pd.DataFrame, moments: pd.DataFrame
) -> ForecastReport:
    sums = places.groupby("forecast", sort=False).sum()
    footfall = {
        "deviance": sums["deviance"] / sums["n"],
        "said_over_came": sums["said"] / sums["came"],
        "coverage": sums["coverage"] / sums["n_busiest"],
        "width": sums["width"] / sums["n_busiest"],
    }
    names = pd.Index(pairs["forecast"].unique(), name="forecast")
    sums, confident = (
        table.groupby("forecast").sum().reindex(names, fill_value=0)
        for table in (pairs, pairs[pairs["above"] >= _CONFIDENT])
    )
    visits = {
        "log_loss": sums["loss"] / sums["n"],
        "said_over_came": sums["said"] / sums["came"],
        "n_confident": confident["n"],
        "confident_said": confident["said"] / confident["n"],
        "confident_came": confident["came"] / confident["n"],
    }
    bins = pairs.groupby(["forecast", "above"]).sum().loc[list(names)]
    means = bins[["said", "came"]].div(bins["n"], axis=0)
    reliability = pd.concat([bins["n"], means], axis=1).reset_index()
    whereabouts = moments.groupby("forecast", sort=False).sum()
    for name in ("accuracy", "said"):
        whereabouts[name] = whereabouts[name] / whereabouts["n"]
    tables = pd.DataFrame(visits), pd.DataFrame(footfall), reliability, whereabouts
    return ForecastReport(*tables)
