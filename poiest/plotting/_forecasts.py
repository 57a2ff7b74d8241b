"""Pictures of forecasts."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from poiest._data.table import as_pandas
from poiest.exceptions import InputError
from poiest.metrics import ForecastReport
from poiest.plotting._canvas import axes, require
from poiest.plotting._map import RANKED, label_of, on_one_map, show_all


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


def plot_footfall(footfall: Any, *, tiles: str | None = "OpenStreetMap") -> Any:
    """Map expected visits, as circles whose areas are in proportion to them.

    Parameters
    ----------
    footfall : DataFrame
        Up to 5,000 rows from `predict_footfall`, without ``by``.
    tiles : str or None, default="OpenStreetMap"
        The background, as for `plot_map`.

    Returns
    -------
    map : folium.Map
        A notebook shows it; ``.save("map.html")`` writes a page.

    See Also
    --------
    predict_footfall, plot_map

    Examples
    --------
    >>> from poiest import make_checkins, make_forecaster, plot_footfall
    >>> model = make_forecaster(random_state=0).fit(make_checkins(20, 50, 600))
    >>> page = plot_footfall(model.predict_footfall("2024-11-01", "2024-11-02"))
    """
    folium, table = require("folium"), as_pandas(footfall)
    needed = pd.Index(["poi", "expected", "low", "high", "lat", "lon"])
    if missing := needed.difference(table.columns, sort=False).tolist():
        cure = "Pass predict_footfall's result, with a row for each POI."
        raise InputError(f"footfall lacks {missing}.", cure, column=missing[0])
    (table,) = on_one_map([table])
    page, most = folium.Map(tiles=tiles, control_scale=True), table["expected"].max()
    for place in table.sort_values("expected", ascending=False).to_dict("records"):
        expected, low, high = (float(place[name]) for name in needed[1:4])
        folium.CircleMarker(
            [place["lat"], place["lon"]],
            radius=max(24 * float(np.sqrt(expected / (most or 1))), 1),
            color=RANKED,
            weight=1,
            fill=True,
            fill_opacity=0.35,
            tooltip=f"{label_of(place)}<br>{expected:.1f} visits, {low:.0f} to {high:.0f}",
        ).add_to(page)
    return show_all(page, [table])
