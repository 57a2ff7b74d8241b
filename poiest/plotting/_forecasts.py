"""Charts of forecasts."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from poiest._api.forecast import everyones_checkins
from poiest._api.steps import steps_of
from poiest._primitives.parameters import Interval, check_parameter
from poiest._primitives.warn import warn
from poiest.exceptions import InputError, InputWarning
from poiest.metrics import ForecastReport
from poiest.plotting._canvas import axes, name_of, require, result_table

_MOST_PLACES, _MOST_LINES, _MOST_WEEKS = 7, 8, 104


def plot_reliability(report: ForecastReport, *, ax: Any = None) -> Any:
    """Plot how often people came against the probability that was given.

    A forecast is calibrated where it lies on the diagonal, and overconfident below it.
    Bars are 90% intervals. Both axes are logarithmic, as most chances are small, so
    a bin of probabilities in which no one came has only its bar.

    Parameters
    ----------
    report : ForecastReport
        From `evaluate_forecasts`.
    ax : matplotlib Axes, default=None

    Returns
    -------
    ax : matplotlib Axes

    See Also
    --------
    evaluate_forecasts

    Examples
    --------
    >>> import poiest
    >>> train, test = poiest.split_by_time(poiest.make_checkins(20, 50, 600))
    >>> model = poiest.make_forecaster(random_state=0).fit(train)
    >>> ax = poiest.plot_reliability(poiest.evaluate_forecasts(model, test, every="7D"))
    """
    if not isinstance(report, ForecastReport):
        problem = f"report is a {type(report).__name__}."
        cure = "Pass the whole result of evaluate_forecasts."
        raise InputError(problem, cure, parameter="report")
    ax, bins = axes(ax), report.reliability[report.reliability["said"] > 0]
    least = min(bins["said"].min() / 2, 0.01)
    ax.plot([least, 1], [least, 1], color="0.8", zorder=0)
    for name, rows in bins.groupby("forecast", sort=False):
        came, n = rows["came"] * rows["n"], rows["n"]
        low, high = stats.beta.interval(0.9, came + 0.5, n - came + 0.5)
        seen = rows[came > 0]
        (line,) = ax.plot(seen["said"], seen["came"], "o-", markersize=4, label=name)
        ax.vlines(rows["said"], low, high, color=line.get_color(), alpha=0.4)
    ax.set(xscale="log", yscale="log", xlim=(least, 1), ylim=(least, 1))
    ax.set(xlabel="probability given", ylabel="share who came")
    ax.legend()
    return ax


def plot_whereabouts(whereabouts: Any, *, ax: Any = None) -> Any:
    """Draw a person's likely day: the chances of their places, stacked through time.

    The seven likeliest places have a colour each. The grey above them is somewhere else.

    Parameters
    ----------
    whereabouts : DataFrame
        One user's rows from `predict_whereabouts`, for several times. Ask with
        ``k=10`` or so, since a place that is not among the rows counts as elsewhere.
    ax : matplotlib Axes, default=None

    Returns
    -------
    ax : matplotlib Axes

    See Also
    --------
    predict_whereabouts

    Examples
    --------
    >>> import pandas as pd
    >>> from poiest import make_checkins, make_forecaster, plot_whereabouts
    >>> model = make_forecaster(random_state=0).fit(make_checkins(20, 50, 600))
    >>> day = pd.date_range("2024-11-01", periods=24, freq="h")
    >>> ax = plot_whereabouts(model.predict_whereabouts(day, users=[3], k=10))
    """
    cure = "Pass predict_whereabouts' result for one user and a list of times."
    needed = ["user", "at", "poi", "probability"]
    table = result_table(whereabouts, "whereabouts", needed, cure)
    n_users, n_times = (table[name].nunique(dropna=False) for name in ("user", "at"))
    if n_users != 1 or n_times < 2:
        problem = f"whereabouts has {n_users:,} user(s) and {n_times:,} time(s)."
        raise InputError(problem, cure, parameter="whereabouts")
    chances = table.pivot_table("probability", "at", "poi", fill_value=0.0)
    shown = chances[chances.sum().nlargest(_MOST_PLACES).index]
    by_poi = table.drop_duplicates("poi").set_index("poi", drop=False)
    places = by_poi.loc[shown.columns]
    ax, times = axes(ax), _clock(shown.index)
    colours = [*(f"C{i}" for i in range(len(places))), "0.9"]
    elsewhere = 1 - shown.sum(axis=1)
    areas = ax.stackplot(times, *shown.to_numpy().T, elsewhere, colors=colours)
    ax.set(ylim=(0, 1), ylabel="probability")
    labels = [*map(name_of, places.to_dict("records")), "somewhere else"]
    return _along_time(ax, times, areas[::-1], labels[::-1])


def plot_footfall_over_time(
    footfall: Any, *, model: Any = None, weeks: int = 4, ax: Any = None
) -> Any:
    """Draw the expected visits in each step of a window, in a band for their interval.

    Parameters
    ----------
    footfall : DataFrame
        From `predict_footfall` with ``freq``, for up to eight POIs or groups.
    model : Pipeline or search, default=None
        The model that made the forecast. The visits that it remembers are then drawn
        before it, in steps of the same length. A group has all of its public POIs.
    weeks : int, default=4
        How many weeks of those to draw.
    ax : matplotlib Axes, default=None

    Returns
    -------
    ax : matplotlib Axes

    See Also
    --------
    predict_footfall
    plot_footfall : Maps one window.

    Examples
    --------
    >>> from poiest import make_checkins, make_forecaster, plot_footfall_over_time
    >>> model = make_forecaster(random_state=0).fit(make_checkins(20, 50, 600))
    >>> days = model.predict_footfall("2024-11-01", "2024-11-08", freq="1D")
    >>> ax = plot_footfall_over_time(days.head(7), model=model)
    """
    cure = "Pass predict_footfall's result with freq=."
    needed = ["start", "end", "expected", "low", "high"]
    table = result_table(footfall, "footfall", needed, cure)
    keys = list(table.columns[: table.columns.get_loc("start")])
    groups = table.groupby(keys or np.zeros(len(table)), dropna=False, sort=False)
    if not 0 < groups.ngroups <= _MOST_LINES:
        count = f"footfall has {groups.ngroups:,} POIs or groups"
        problem = f"{count}, and a picture holds 1 to {_MOST_LINES}."
        cure = "Choose some with candidates= or where=."
        raise InputError(problem, cure, parameter="footfall")
    check_parameter("weeks", weeks, [Interval(Integral, 1, _MOST_WEEKS)])
    ax, lines, labels, times = axes(ax), [], [], []
    for _, rows in groups:
        rows = rows.sort_values("start")
        edges = _clock(pd.concat([rows["start"], rows["end"].tail(1)]))
        steps = rows[["expected", "low", "high"]].to_numpy(float)
        expected, low, high = np.vstack([steps, steps[-1]]).T
        lines += ax.step(edges, expected, where="post")
        colour = lines[-1].get_color()
        ax.fill_between(edges, low, high, step="post", color=colour, alpha=0.15, lw=0)
        times.append(edges)
        if model is not None:
            bounds, came = _past_visits(model, rows, keys, weeks)
            ax.stairs(came, bounds, baseline=None, color=colour, linestyle=":")
            times.append(bounds)
        first = rows.iloc[0].to_dict()
        values = [name_of(first)] if keys == ["poi"] else [first[key] for key in keys]
        labels.append(", ".join(map(str, values)))
    ax.set(ylim=(0, None), ylabel="visits")
    return _along_time(ax, np.concatenate(times), lines, labels)


def _past_visits(
    model: Any, rows: pd.DataFrame, keys: list[str], weeks: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds of the steps before one line's forecast, and their visits."""
    X = everyones_checkins(steps_of(model, "predict_footfall"))
    theirs = X.pois.public.copy()
    for key in keys:
        values = X.pois.ids if key == "poi" else X.pois.column(key)
        theirs &= pd.Index(values).isin(rows[key])
    if "n_pois" in rows and (n := rows["n_pois"].max()) < theirs.sum():
        problem = f"A line is of {n:,} POIs, but its past is of all {theirs.sum():,} in its group."
        warn(InputWarning(problem, "Group with by= alone, or leave out model=."))
    X, end = X.keeping(theirs[X.poi]), np.datetime64(int(X.clock.max()), "us")
    start, stop = rows["start"].iloc[0], rows["end"].iloc[0]
    times = X.clock.view("M8[us]")
    if start.tz is not None:
        instant = X.time if X.aware else X.pois.zones(X.poi).to_instant(X.time)
        in_utc = pd.to_datetime(instant, unit="us", utc=True)
        times = _clock(in_utc.tz_convert(start.tz))
    start, stop = _clock([start, stop])
    bounds = np.arange(start, end - np.timedelta64(weeks, "W"), start - stop)[::-1]
    bounds = bounds[: bounds.searchsorted(end) + 1]
    return bounds, np.diff(np.sort(times).searchsorted(bounds))


def _clock(times: Any) -> np.ndarray:
    """Return the local times, which matplotlib would otherwise show in UTC."""
    return pd.DatetimeIndex(times).tz_localize(None).to_numpy()


def _along_time(ax: Any, times: np.ndarray, handles: Any, labels: list[Any]) -> Any:
    dates = require("matplotlib.dates")
    formatter = dates.ConciseDateFormatter(ax.xaxis.get_major_locator())
    ax.xaxis.set_major_formatter(formatter)
    ax.set_xlim(times.min(), times.max())
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    legend = ax.legend(handles, [""] * len(labels), frameon=False, **beside)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=str(label), parse_math=False)  # a name may hold dollar signs
    return ax
