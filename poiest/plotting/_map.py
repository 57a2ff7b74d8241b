"""A map of one person's places, with a ranked answer or a trip."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from poiest._data.table import CheckinTable, as_pandas
from poiest.exceptions import InputError
from poiest.plotting._page import (
    DARK,
    OPEN_FREE_MAP,
    RED,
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

_BLUE = "#1f77b4"
_PATH_LENGTH = 5
_FACTS = (
    "category",
    "score",
    "probability",
    "visits",
    "since_last_visit",
    "distance_km",
    "reasons",
    "because_of_name",
)
_CURE = "Pass the result of predict_topk or plan_trip."


def plot_map(
    history: Any,
    recommendations: Any = None,
    *,
    columns: Mapping[str, Any] | None = None,
    tiles: Any = OPEN_FREE_MAP,
) -> Any:
    """Map a ranked answer or a trip as numbered pins, beside their list.

    The view fits the answer, less any place far from the rest, which a click in the
    list brings up. The user's own places are blue circles that grow with the visits.

    Parameters
    ----------
    history : DataFrame or None
        The user's check-ins, with coordinates. It can be left out: ``plot_map(trip)``.
    recommendations : DataFrame
        The user's rows from `predict_topk`, or the result of `plan_trip`.
    columns : dict, default=None
        The history's column names, as for `CheckinSequencer`.
    tiles : str, folium.TileLayer or None, default="OpenFreeMap"
        The background: also a provider's name in xyzservices, or a URL with ``{z}``,
        ``{x}`` and ``{y}``. A browser fetches it from the provider, who can tell which
        area is being viewed. None or "none" draws no background.

    Returns
    -------
    map : folium.Map
        A notebook shows it; ``.save("map.html")`` writes a page.

    Examples
    --------
    >>> from poiest import make_baseline, make_checkins, plot_map
    >>> checkins = make_checkins(20, 50, 600)
    >>> history = checkins[checkins.user == 0]
    >>> ranked = make_baseline("markov").fit(checkins).predict_topk(history, k=5)
    >>> page = plot_map(history, ranked)
    """
    if recommendations is None:
        history, recommendations = None, history
    page, visits, answer = (
        Page(tiles),
        _visits(history, columns),
        as_pandas(recommendations),
    )
    order = "stop" if "stop" in answer and "rank" not in answer else "rank"
    require_columns(answer, [order, "poi", "lat", "lon"], "recommendations", _CURE)
    if answer[order].duplicated().any() or visits["user"].nunique() > 1:
        raise InputError("A map shows one user.", "Select that user's rows first.")
    visits, answer = on_one_map([visits, answer.sort_values(order)])
    _draw_history(page, visits, with_path=order == "rank")
    if order == "stop":
        return _finish_trip(page, answer)
    page.legend.insert(0, legend_entry("Recommended, by rank", RED, 7))
    places = answer if len(answer) else visits
    view = pd.concat([places[:1], heart_of(places, np.ones(len(places)), spread=3)])
    pins = [_ranked_pin(place) for place in answer.to_dict("records")]
    return page.finish("Recommended places", pins, view)


def _draw_history(page: Page, visits: pd.DataFrame, with_path: bool) -> None:
    if not len(visits):
        return
    page.legend.append(legend_entry("Visited; larger for more visits", _BLUE, 6, 0.25))
    if with_path and len(visits) > 1:
        path = visits[["lat", "lon"]].tail(_PATH_LENGTH).to_numpy().tolist()
        page.folium.PolyLine(path, color=_BLUE, weight=1.5, opacity=0.6).add_to(
            page.map
        )
        page.legend.append(legend_entry(f"The last {len(path)} visits", _BLUE))
    page.legend.append(legend_entry("The latest visit", _BLUE, 6))
    counts = visits["poi"].value_counts()
    places = visits.drop_duplicates("poi", keep="last").to_dict("records")
    for place in places:
        count = counts[place["poi"]]
        page.folium.CircleMarker(
            [place["lat"], place["lon"]],
            radius=float(min(2 + 2.5 * np.sqrt(count), 20)),
            color=_BLUE,
            weight=1,
            opacity=0.7,
            fill=True,
            fill_opacity=0.9 if place is places[-1] else 0.25,
            tooltip=f"{label_of(place)}<br>visits: {count}",
        ).add_to(page.map)


def _ranked_pin(place: Mapping[Any, Any]) -> Pin:
    facts = {name: as_text(place[name]) for name in _FACTS if given(place, name)}
    summary = [facts["category"]] if "category" in facts else []
    if "distance_km" in facts:
        summary.append(_distance(place["distance_km"]))
    summary += [f"{n} {place[n]:.3g}" for n in ("score", "probability") if n in facts]
    return Pin(
        place["lat"],
        place["lon"],
        str(int(place["rank"])),
        label_of(place),
        [", ".join(summary), facts.get("reasons", "")],
        [f"{name}: {text}" for name, text in facts.items()],
    )


def _finish_trip(page: Page, trip: pd.DataFrame) -> Any:
    if len(trip) > 1:
        path = trip[["lat", "lon"]].to_numpy().tolist()
        page.folium.PolyLine(path, color=RED, weight=3, opacity=0.7).add_to(page.map)
    page.legend[:0] = [
        legend_entry("Start and end", DARK, 7),
        legend_entry("Stops, in order", RED, 7),
        legend_entry("The route, in straight lines", RED),
    ]
    title = f"A trip of {_distance(trip['km'].sum())}" if "km" in trip else "A trip"
    return page.finish(title, list(map(_stop_pin, trip.to_dict("records"))), trip)


def _stop_pin(stop: Mapping[Any, Any]) -> Pin:
    is_stop = stop.get("role", "stop") == "stop"
    mark = str(int(stop["stop"])) if is_stop else as_text(stop["role"]).capitalize()
    label = (
        label_of(stop)
        if given(stop, "poi")
        else f"{stop['lat']:.4f}, {stop['lon']:.4f}"
    )
    clocks = (
        f"{pd.Timestamp(stop[n]):%H:%M}" for n in ("arrive", "leave") if given(stop, n)
    )
    times = list(dict.fromkeys(clocks))
    summary = [as_text(stop["category"])] if given(stop, "category") else []
    if stop.get("km", 0) > 0:
        summary.append(f"after {_distance(stop['km'])}")
    lines = list(filter(None, [" to ".join(times), ", ".join(summary)]))
    on_map = f"&nbsp;{' &middot; '.join([mark, *times[:1]])}&nbsp;"
    color = RED if is_stop else DARK
    return Pin(stop["lat"], stop["lon"], mark, label, lines, lines, color, on_map)


def _distance(km: float) -> str:
    return f"{km:,.1f} km" if km >= 0.995 else f"{round(km * 100) * 10} m"


def _visits(history: Any, columns: Mapping[str, Any] | None) -> pd.DataFrame:
    """Return the history in time order, under our column names."""
    if history is None or not len(history):
        return pd.DataFrame(columns=["user", "poi", "name", "lat", "lon"])
    table = CheckinTable(history, columns)
    given = {
        role: table.column(role).to_numpy() if role in table else None
        for role in ("user", "name")
    }
    lat, lon = table.coordinates(required=False)
    visits = pd.DataFrame(
        given | {"poi": table.column("poi").to_numpy(), "lat": lat, "lon": lon}
    )
    return visits.take(np.argsort(table.times[0], kind="stable"))
