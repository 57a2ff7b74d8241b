"""Maps of an answer, a trip and footfall, as pages with pins, a list and a legend."""

import re
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np
import pandas as pd

from poiest._data.table import CheckinTable, as_pandas
from poiest._primitives.geo import distance_km, unit_vectors
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning
from poiest.plotting._canvas import name_of, require, result_table

_RED, _DARK = "#c8321e", "#33383d"
# OpenStreetMap's own servers refuse a page that is opened from a file, and CARTO's need
# a key. OpenFreeMap asks only for credit. Its tiles are vectors, which MapLibre draws.
_OPEN_FREE_MAP = "OpenFreeMap"
_STYLE = "https://tiles.openfreemap.org/styles/positron"
_CREDIT = (
    "<a href='https://openfreemap.org'>OpenFreeMap</a> "
    "<a href='https://www.openmaptiles.org/'>&copy; OpenMapTiles</a> "
    "Data from <a href='https://www.openstreetmap.org/copyright'>OpenStreetMap</a>"
)
_MAPLIBRE = "https://cdn.jsdelivr.net/npm/maplibre-gl@5.24.0/dist/maplibre-gl"
_BRIDGE = "https://cdn.jsdelivr.net/npm/@maplibre/maplibre-gl-leaflet@0.1.3"
# Without WebGL, MapLibre's layer throws, and again at every move of the map.
_HAS_WEBGL = (
    '["webgl2", "webgl"].some(v => document.createElement("canvas").getContext(v))'
)
_MOST_MARKERS = 5_000
_NEAR_KM = 4.0  # a place this close to the middle of an answer is always in view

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


class Pin(NamedTuple):
    """A place in the list and on the map. All its text has been through `_as_text`."""

    lat: float
    lon: float
    mark: str
    label: str
    lines: list[str]  # shown under the label in the list
    facts: list[str]  # shown under the label in the tooltip
    color: str = _RED
    on_map: str = ""  # if given, the map shows this instead of the mark


class Page:
    """A folium map in the making, with ``legend`` as a list of `_legend_entry`."""

    def __init__(self, tiles: Any) -> None:
        self.folium, self.is_vector = require("folium"), tiles == _OPEN_FREE_MAP
        raster = None if self.is_vector else _raster_layer(tiles)
        self.map = self.folium.Map(tiles=raster, control_scale=True, zoom_snap=0.25)
        self.legend: list[str] = []

    def finish(self, title: str, pins: list[Pin], view: pd.DataFrame) -> Any:
        """Add the pins and their list, and return the map with ``view``'s places in view."""
        markers = [self._marker(pin, len(pins) - i) for i, pin in enumerate(pins)]
        if len(points := view[["lat", "lon"]].to_numpy(float)):
            corners = [points.min(axis=0).tolist(), points.max(axis=0).tolist()]
            self.map.fit_bounds(corners, padding=(60, 60), max_zoom=16)
        name, assets = self.map.get_name(), files(__package__)
        names = ", ".join(marker.get_name() for marker in markers)
        script = f"({(assets / '_page.js').read_text()})({name}, [{names}]);"
        if self.is_vector:
            script += self._vector_background()
        rows, legend = "".join(map(_row, pins)), "".join(self.legend)
        root, element = self.map.get_root(), self.folium.Element
        style = f"<style>{(assets / '_page.css').read_text()}</style>"
        root.header.add_child(element(f"<title>{title}</title>{style}"))
        panel = f"<h1>{title}</h1><ol>{rows}</ol><ul>{legend}</ul>"
        root.html.add_child(element(f'<aside class="poiest-panel">{panel}</aside>'))
        on_load = f'addEventListener("load", () => {{ {script} }});'
        root.script.add_child(element(on_load))
        return self.map

    def _marker(self, pin: Pin, height: int) -> Any:
        badge = _badge(pin.on_map or pin.mark, pin.color)
        html = f'<div class="poiest-leader" hidden></div>{badge}'
        return self.folium.Marker(
            [pin.lat, pin.lon],
            icon=self.folium.DivIcon(html, icon_size=(0, 0), class_name="poiest-pin"),
            tooltip="<br>".join([f"{pin.mark}. {pin.label}", *pin.facts]),
            z_index_offset=100 * height,
        ).add_to(self.map)

    def _vector_background(self) -> str:
        """Link MapLibre, and return the script that draws with it."""
        self.map.default_js = [
            *self.map.default_js,
            ("maplibre", f"{_MAPLIBRE}.js"),
            ("maplibre_leaflet", f"{_BRIDGE}/leaflet-maplibre-gl.js"),
        ]
        css = ("maplibre_css", f"{_MAPLIBRE}.css")
        self.map.default_css = [*self.map.default_css, css]
        credit = f'attributionControl: {{ customAttribution: "{_CREDIT}" }}'
        layer = f'L.maplibreGL({{ style: "{_STYLE}", {credit} }})'
        page = f"{self.map.get_name()}.setMinZoom(1).setMaxZoom(19)"
        return f"if ({_HAS_WEBGL}) {layer}.addTo({page});"


def _raster_layer(tiles: Any) -> Any:
    folium = require("folium")
    if tiles is None or isinstance(tiles, folium.TileLayer):
        return tiles
    if str(tiles).lower() == "none":
        return None
    try:
        is_template = isinstance(tiles, str) and "{z}" in tiles
        credit = _as_text(urlsplit(tiles).hostname or "Tiles") if is_template else None
        return folium.TileLayer(tiles, attr=credit)
    except (ValueError, AttributeError):
        named = Argument("tiles", tiles)
        raise InputError(
            [named, " is not a background that loads without a key."],
            f"Give {_OPEN_FREE_MAP!r}, 'none', a provider's name in xyzservices, or a URL "
            "with {z}, {x}, {y} and your key.",
            parameter="tiles",
        ) from None


def _badge(mark: str, color: str) -> str:
    return f'<span class="poiest-badge" style="background:{color}">{mark}</span>'


def _row(pin: Pin) -> str:
    lines = "".join(f"<small>{line}</small>" for line in pin.lines if line)
    text = f"<span><b>{pin.label}</b>{lines}</span>"
    return f"<li><button>{_badge(pin.mark, pin.color)}{text}</button></li>"


def _legend_entry(text: str, color: str, radius: float = 0, opacity: float = 1) -> str:
    """Return a line of the legend, with a circle or, without a radius, a line."""
    circle = f'circle cx="9" cy="9" r="{radius}"'
    shape = circle if radius else 'path d="M0 9h18" stroke-width="2"'
    paint = f'fill="{color}" fill-opacity="{opacity}" stroke="{color}"'
    return f'<li><svg width="18" height="18"><{shape} {paint}/></svg>{text}</li>'


def _on_one_map(tables: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Return the tables' rows that have coordinates, unless they are too many."""
    if sum(table["poi"].nunique() for table in tables) > _MOST_MARKERS:
        problem = f"A map holds at most {_MOST_MARKERS:,} places."
        raise InputError(problem, "Pass fewer rows.")
    tables = [t.assign(lon=t["lon"].mask(t["lat"].isna())) for t in tables]
    filled = [table[["poi", "lon"]] for table in tables if len(table)]
    both = pd.concat(filled or tables[-1:])
    if unplaced := both["poi"][both["lon"].isna()].nunique():
        problem = f"{unplaced:,} POI(s) have no coordinates, and are not on the map."
        if both["lon"].isna().all():
            raise InputError(problem, "Give the POIs their lat and lon.", column="lat")
        warn(InputWarning(problem, column="lat"))
    # Longitudes are taken round to the first one's side, so the date line splits nothing.
    side = both["lon"].dropna().head(1).sum()
    tables = [table.dropna(subset="lon").astype({"lon": float}) for table in tables]
    for table in tables:
        table["lon"] -= 360 * ((table["lon"] - side) / 360).round()
    return tables


def _heart_of(places: pd.DataFrame, weight: Any, spread: float) -> pd.DataFrame:
    """Return the places near the middle of their weight, so that far ones set no zoom.

    Near is within ``spread`` times the distance that holds two thirds of the weight.
    """
    if not len(places):
        return places
    weight = np.maximum(np.asarray(weight, dtype=float), 1e-12)

    def quantile(values: Any, share: float) -> float:
        order = np.argsort(values := np.asarray(values, dtype=float))
        return values[order][weight[order].cumsum().searchsorted(share * weight.sum())]

    xyz = unit_vectors(places["lat"], places["lon"])
    median = unit_vectors(quantile(places["lat"], 0.5), quantile(places["lon"], 0.5))
    km = distance_km(xyz, xyz[distance_km(xyz, median).argmin()])
    return places[km <= max(spread * quantile(km, 2 / 3), _NEAR_KM)]


def _label_of(place: Mapping[Any, Any]) -> str:
    """Return a place's name, else its id, as text for the page."""
    return _as_text(name_of(place))


def _given(place: Mapping[Any, Any], name: str) -> bool:
    """Tell whether a row has a value in a column."""
    return bool(np.all(pd.notna(place.get(name))))


def _as_text(value: object) -> str:
    """Spell a value so that it stays text.

    folium puts it through a Jinja template into a JavaScript template string that
    holds HTML. Character references are inert in all three.
    """
    value = value.floor("min") if isinstance(value, pd.Timedelta) else value
    text = f"{value:.4g}" if isinstance(value, float) and value % 1 else str(value)
    text = text.removesuffix(".0") if isinstance(value, float) else text
    return re.sub(r"[^A-Za-z0-9 .,-]", lambda match: f"&#{ord(match[0])};", text)


def plot_map(
    history: Any,
    recommendations: Any = None,
    *,
    columns: Mapping[str, Any] | None = None,
    tiles: Any = _OPEN_FREE_MAP,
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
        area is being viewed. None or "none" draws no background, and neither does the
        default in a browser without WebGL.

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
    page, visits = Page(tiles), _visits(history, columns)
    answer = as_pandas(recommendations)
    order = "stop" if "stop" in answer and "rank" not in answer else "rank"
    result_table(answer, "recommendations", [order, "poi", "lat", "lon"], _CURE)
    if answer[order].duplicated().any() or visits["user"].nunique() > 1:
        raise InputError("A map shows one user.", "Select that user's rows first.")
    visits, answer = _on_one_map([visits, answer.sort_values(order)])
    _draw_history(page, visits, with_path=order == "rank")
    if order == "stop":
        return _finish_trip(page, answer)
    page.legend.insert(0, _legend_entry("Recommended, by rank", _RED, 7))
    places = answer if len(answer) else visits
    view = pd.concat([places[:1], _heart_of(places, np.ones(len(places)), spread=3)])
    pins = [_ranked_pin(place) for place in answer.to_dict("records")]
    return page.finish("Recommended places", pins, view)


def _draw_history(page: Page, visits: pd.DataFrame, with_path: bool) -> None:
    if not len(visits):
        return
    page.legend.append(_legend_entry("Visited; larger for more visits", _BLUE, 6, 0.25))
    if with_path and len(visits) > 1:
        path = visits[["lat", "lon"]].tail(_PATH_LENGTH).to_numpy().tolist()
        line = page.folium.PolyLine(path, color=_BLUE, weight=1.5, opacity=0.6)
        line.add_to(page.map)
        page.legend.append(_legend_entry(f"The last {len(path)} visits", _BLUE))
    page.legend.append(_legend_entry("The latest visit", _BLUE, 6))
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
            tooltip=f"{_label_of(place)}<br>visits: {count}",
        ).add_to(page.map)


def _ranked_pin(place: Mapping[Any, Any]) -> Pin:
    facts = {name: _as_text(place[name]) for name in _FACTS if _given(place, name)}
    summary = [facts["category"]] if "category" in facts else []
    if "distance_km" in facts:
        summary.append(_distance(place["distance_km"]))
    summary += [f"{n} {place[n]:.3g}" for n in ("score", "probability") if n in facts]
    return Pin(
        place["lat"],
        place["lon"],
        str(int(place["rank"])),
        _label_of(place),
        [", ".join(summary), facts.get("reasons", "")],
        [f"{name}: {text}" for name, text in facts.items()],
    )


def _finish_trip(page: Page, trip: pd.DataFrame) -> Any:
    if len(trip) > 1:
        path = trip[["lat", "lon"]].to_numpy().tolist()
        page.folium.PolyLine(path, color=_RED, weight=3, opacity=0.7).add_to(page.map)
    page.legend[:0] = [
        _legend_entry("Start and end", _DARK, 7),
        _legend_entry("Stops, in order", _RED, 7),
        _legend_entry("The route, in straight lines", _RED),
    ]
    title = f"A trip of {_distance(trip['km'].sum())}" if "km" in trip else "A trip"
    return page.finish(title, list(map(_stop_pin, trip.to_dict("records"))), trip)


def _stop_pin(stop: Mapping[Any, Any]) -> Pin:
    is_stop = stop.get("role", "stop") == "stop"
    mark = str(int(stop["stop"])) if is_stop else _as_text(stop["role"]).capitalize()
    label = _label_of(stop)
    if not _given(stop, "poi"):
        label = f"{stop['lat']:.4f}, {stop['lon']:.4f}"
    moments = [stop[name] for name in ("arrive", "leave") if _given(stop, name)]
    times = list(dict.fromkeys(f"{pd.Timestamp(moment):%H:%M}" for moment in moments))
    summary = [_as_text(stop["category"])] if _given(stop, "category") else []
    if stop.get("km", 0) > 0:
        summary.append(f"after {_distance(stop['km'])}")
    lines = list(filter(None, [" to ".join(times), ", ".join(summary)]))
    on_map = f"&nbsp;{' &middot; '.join([mark, *times[:1]])}&nbsp;"
    color = _RED if is_stop else _DARK
    return Pin(stop["lat"], stop["lon"], mark, label, lines, lines, color, on_map)


def _distance(km: float) -> str:
    return f"{km:,.1f} km" if km >= 0.995 else f"{round(km * 100) * 10} m"


def _visits(history: Any, columns: Mapping[str, Any] | None) -> pd.DataFrame:
    """Return the history in time order, under our column names."""
    if history is None or not len(history):
        return pd.DataFrame(columns=["user", "poi", "name", "lat", "lon"])
    table = CheckinTable(history, columns)
    lat, lon = table.coordinates(required=False)
    visits = pd.DataFrame({"lat": lat, "lon": lon})
    visits["poi"] = table.column("poi").to_numpy()
    for role in ("user", "name"):
        visits[role] = table.column(role).to_numpy() if role in table else None
    return visits.take(np.argsort(table.times[0], kind="stable"))


def plot_footfall(footfall: Any, *, tiles: Any = _OPEN_FREE_MAP) -> Any:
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
    page, cure = Page(tiles), "Pass predict_footfall's result, with a row for each POI."
    table = result_table(footfall, "footfall", ["poi", "expected", "lat", "lon"], cure)
    if table["poi"].duplicated().any():  # the periods' intervals do not add up
        total = table.groupby("poi", observed=True)["expected"].transform("sum")
        table = table.assign(expected=total, low=np.nan).drop_duplicates("poi")
    table = table.sort_values("expected", ascending=False, kind="stable")
    (table,) = _on_one_map([table])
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
            tooltip=f"{_label_of(place)}<br>{_expected_visits(place)}",
        ).add_to(page.map)
    limits = [f"{bound:,g}" for bound in bounds]
    names = [f"under {limits[0]}", *map("{} to {}".format, limits, limits[1:])]
    for name, look in zip([*names, f"{limits[-1]} or more"], _CLASSES, strict=True):
        page.legend.insert(0, _legend_entry(f"{name} expected visits", *look))
    pins = [_footfall_pin(i + 1, place) for i, place in enumerate(places[:_N_LISTED])]
    busiest = table.head(2 * _N_LISTED)
    view = _heart_of(busiest, busiest["expected"], spread=1.5)
    return page.finish("Busiest places", pins, view)


def _class_bounds(most: float) -> list[float]:
    """Return round numbers about three times apart, the last below half of the most."""
    top = np.floor(2 * np.log10(most / 2)) if most > 0 else 0
    steps = top - np.arange(len(_CLASSES) - 1)[::-1]
    return [float(f"{10 ** (step / 2):.0e}") for step in steps]


def _footfall_pin(rank: int, place: Mapping[Any, Any]) -> Pin:
    category = _as_text(place["category"]) if _given(place, "category") else ""
    lines = [", ".join(filter(None, [category, _expected_visits(place)]))]
    label = _label_of(place)
    return Pin(place["lat"], place["lon"], str(rank), label, lines, lines, _DARK)


def _expected_visits(place: Mapping[Any, Any]) -> str:
    expected = place["expected"]
    text = f"{expected:,.1f} visits" if expected >= 1 else f"{expected:.2g} visits"
    if pd.notna(place.get("low")) and pd.notna(place.get("high")):
        text += f" ({place['low']:,.0f} to {place['high']:,.0f})"
    return text
