"""An interactive map."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from poiest._data.table import CheckinTable, as_pandas
from poiest._primitives.warn import warn
from poiest.exceptions import InputError, InputWarning
from poiest.plotting._canvas import require

_HISTORY, RANKED = "#1f77b4", "#d6402b"
_MOST_MARKERS = 5_000
_PATH_LENGTH = 10
_FACTS = ("category", "score", "visits", "since_last_visit", "distance_km", "reasons")
_BADGE = (
    f'<div style="background:{RANKED};color:white;border:2px solid white;'
    "border-radius:50%;width:26px;height:26px;box-sizing:border-box;"
    'font:bold 12px/22px sans-serif;text-align:center">{}</div>'
)


def plot_map(
    history: Any,
    recommendations: Any,
    *,
    columns: Mapping[str, Any] | None = None,
    tiles: str | None = "OpenStreetMap",
) -> Any:
    """Map one user's places in blue, and ranked recommendations as numbered red pins.

    A blue circle grows with the visits; a line joins the last ten check-ins.

    Parameters
    ----------
    history : DataFrame or None
        The user's check-ins, with coordinates.
    recommendations : DataFrame
        The user's rows from `predict_topk`.
    columns : dict, default=None
        The history's column names, as for `CheckinSequencer`.
    tiles : str or None, default="OpenStreetMap"
        The background, as in folium. A browser fetches it from the provider, who can
        tell which area is being viewed. None draws no background.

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
    folium = require("folium")
    visits, ranked = _placed(_visits(history, columns), as_pandas(recommendations))
    page = folium.Map(tiles=tiles, control_scale=True)
    _draw_history(page, visits)
    _draw_ranking(page, ranked)
    return show_all(page, [visits, ranked])


def show_all(page: Any, tables: list[pd.DataFrame]) -> Any:
    """Return a map, zoomed to the places in some tables."""
    points = np.concatenate([t[["lat", "lon"]].to_numpy(float) for t in tables])
    if len(points):
        corners = [points.min(axis=0).tolist(), points.max(axis=0).tolist()]
        page.fit_bounds(corners, padding=(30, 30), max_zoom=16)
    return page


def _placed(visits: pd.DataFrame, ranked: pd.DataFrame) -> list[pd.DataFrame]:
    """Check both tables, and return their rows that have coordinates."""
    if missing := [
        name for name in ("rank", "poi", "lat", "lon") if name not in ranked
    ]:
        raise InputError(
            f"recommendations lacks {missing}.", "Pass predict_topk's result."
        )
    if ranked["rank"].duplicated().any() or visits["user"].nunique() > 1:
        raise InputError("A map shows one user.", "Select that user's rows first.")
    return on_one_map([visits, ranked])


def on_one_map(tables: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Return the tables' rows that have coordinates, unless they are too many."""
    if sum(table["poi"].nunique() for table in tables) > _MOST_MARKERS:
        raise InputError(
            f"A map holds at most {_MOST_MARKERS:,} places.", "Pass fewer rows."
        )
    both = pd.concat(
        [table[["poi", "lon"]] for table in tables if len(table)] or tables[-1:]
    )
    if unplaced := both["poi"][both["lon"].isna()].nunique():
        problem = f"{unplaced:,} POI(s) have no coordinates, and are not on the map."
        if both["lon"].isna().all():
            raise InputError(problem, "Give the POIs their lat and lon.", column="lat")
        warn(InputWarning(problem, column="lat"))
    # Longitudes are taken round to the first one's side, so the date line splits nothing.
    side = both["lon"].dropna().head(1).sum()
    tables = [table.dropna(subset="lon").astype({"lon": float}) for table in tables]
    return [
        t.assign(lon=t["lon"] - 360 * ((t["lon"] - side) / 360).round()) for t in tables
    ]


def _draw_history(page: Any, visits: pd.DataFrame) -> None:
    folium = require("folium")
    if len(visits) > 1:
        path = visits[["lat", "lon"]].tail(_PATH_LENGTH).to_numpy().tolist()
        folium.PolyLine(path, color=_HISTORY, weight=2, opacity=0.5).add_to(page)
    counts = visits["poi"].value_counts()
    for place in visits.drop_duplicates("poi", keep="last").to_dict("records"):
        count = counts[place["poi"]]
        folium.CircleMarker(
            [place["lat"], place["lon"]],
            radius=float(min(4 + 4 * np.sqrt(count), 30)),
            color=_HISTORY,
            weight=1,
            fill=True,
            fill_opacity=0.3,
            tooltip=f"{label_of(place)}<br>visits: {count}",
        ).add_to(page)


def _draw_ranking(page: Any, ranked: pd.DataFrame) -> None:
    folium = require("folium")
    for place in ranked.to_dict("records"):
        rank = int(place["rank"])
        facts = [
            f"{name}: {_text(place[name])}"
            for name in _FACTS
            if pd.notna(place.get(name))
        ]
        folium.Marker(
            [place["lat"], place["lon"]],
            icon=folium.DivIcon(
                _BADGE.format(rank), icon_size=(26, 26), icon_anchor=(13, 13)
            ),
            tooltip="<br>".join([f"{rank}. {label_of(place)}", *facts]),
            z_index_offset=100 * (len(ranked) - rank),
        ).add_to(page)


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


def label_of(place: Mapping[Any, Any]) -> str:
    return _text(place["name"] if pd.notna(place.get("name")) else place["poi"])


def _text(value: object) -> str:
    """Spell a value so that it stays text.

    folium puts it through a Jinja template into a JavaScript template string that
    holds HTML. Character references are inert in all three.
    """
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return re.sub(r"[^A-Za-z0-9 .,-]", lambda match: f"&#{ord(match[0])};", text)
