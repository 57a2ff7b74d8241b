"""A map of expected visits."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from poiest._data.table import as_pandas
from poiest.plotting._page import (
    DARK,
    OPEN_FREE_MAP,
    Page,
    Pin,
    as_text,
    given,
    heart_of,
    label_of,
    legend_entry,
    on_one_map,
    require_columns,
)

_N_LISTED = 10
# The colour and radius of each class of dots, from the quietest. Most places are quiet,
# so their dots are small enough not to merge in a city's centre.
_CLASSES = [
    ("#9fb4c7", 1.2),
    ("#f2b24c", 2),
    ("#ee7b30", 3),
    ("#c8321e", 4.5),
    ("#6e0f2b", 7),
]


def plot_footfall(footfall: Any, *, tiles: Any = OPEN_FREE_MAP) -> Any:
    """Map expected visits as dots that grow and darken, and list the ten busiest places.

    Parameters
    ----------
    footfall : DataFrame
        The result of `predict_footfall` for up to 5,000 POIs, without ``by``. Several
        periods of one POI are added up.
    tiles : str or None, default="OpenFreeMap"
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
    page, table = Page(tiles), as_pandas(footfall)
    cure = "Pass predict_footfall's result, with a row for each POI."
    require_columns(table, ["poi", "expected", "lat", "lon"], "footfall", cure)
    if table["poi"].duplicated().any():  # the periods' intervals do not add up
        total = table.groupby("poi", observed=True)["expected"].transform("sum")
        table = table.assign(expected=total, low=np.nan).drop_duplicates("poi")
    (table,) = on_one_map(
        [table.sort_values("expected", ascending=False, kind="stable")]
    )
    places = table.to_dict("records")
    bounds = _class_bounds(table["expected"].max())
    for place in reversed(places):
        color, radius = _CLASSES[np.searchsorted(bounds, place["expected"], "right")]
        page.folium.CircleMarker(
            [place["lat"], place["lon"]],
            radius=radius + 0.4,
            color="white",
            weight=0.6,
            fill_color=color,
            fill_opacity=1,
            tooltip=f"{label_of(place)}<br>{_visits(place)}",
        ).add_to(page.map)
    limits = [f"{bound:,g}" for bound in bounds]
    names = [f"under {limits[0]}", *map("{} to {}".format, limits, limits[1:])]
    for name, look in zip([*names, f"{limits[-1]} or more"], _CLASSES, strict=True):
        page.legend.insert(0, legend_entry(f"{name} expected visits", *look))
    pins = [_pin(rank, place) for rank, place in enumerate(places[:_N_LISTED], 1)]
    busiest = table.head(2 * _N_LISTED)
    return page.finish(
        "Busiest places", pins, heart_of(busiest, busiest["expected"], 1.5)
    )


def _class_bounds(most: float) -> list[float]:
    """Return round numbers about three times apart, the last below half of the most."""
    top = np.floor(2 * np.log10(most / 2)) if most > 0 else 0
    steps = top - np.arange(len(_CLASSES) - 1)[::-1]
    return [float(f"{10 ** (step / 2):.0e}") for step in steps]


def _pin(rank: int, place: Mapping[Any, Any]) -> Pin:
    category = as_text(place["category"]) if given(place, "category") else ""
    lines = [", ".join(filter(None, [category, _visits(place)]))]
    return Pin(
        place["lat"], place["lon"], str(rank), label_of(place), lines, lines, DARK
    )


def _visits(place: Mapping[Any, Any]) -> str:
    expected = place["expected"]
    text = f"{expected:,.1f} visits" if expected >= 1 else f"{expected:.2g} visits"
    if pd.notna(place.get("low")) and pd.notna(place.get("high")):
        text += f" ({place['low']:,.0f} to {place['high']:,.0f})"
    return text
