"""Pictures of forecasts."""

from typing import Any

from scipy import stats

from poiest.exceptions import InputError
from poiest.metrics import ForecastReport
from poiest.plotting._canvas import axes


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
        raise InputError(
            f"report is a {type(report).__name__}.",
            "Pass the whole result of evaluate_forecasts.",
            parameter="report",
        )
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
