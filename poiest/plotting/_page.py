"""The page of a map: numbered pins, their list, a legend and a background."""

import re
from collections.abc import Iterable, Mapping
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np
import pandas as pd

from poiest._primitives.geo import distance_km, unit_vectors
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning
from poiest.plotting._canvas import require

RED, DARK = "#c8321e", "#33383d"
# OpenStreetMap's own servers refuse a page that is opened from a file, and CARTO's need
# a key. OpenFreeMap asks only for credit. Its tiles are vectors, which MapLibre draws.
OPEN_FREE_MAP = "OpenFreeMap"
_STYLE = "https://tiles.openfreemap.org/styles/positron"
_CREDIT = (
    "<a href='https://openfreemap.org'>OpenFreeMap</a> "
    "<a href='https://www.openmaptiles.org/'>&copy; OpenMapTiles</a> "
    "Data from <a href='https://www.openstreetmap.org/copyright'>OpenStreetMap</a>"
)
_MAPLIBRE = "https://cdn.jsdelivr.net/npm/maplibre-gl@5.24.0/dist/maplibre-gl"
_BRIDGE = "https://cdn.jsdelivr.net/npm/@maplibre/maplibre-gl-leaflet@0.1.3"
_MOST_MARKERS = 5_000
_NEAR_KM = 4.0  # a place this close to the middle of an answer is always in view


class Pin(NamedTuple):
    """A place in the list and on the map. All its text has been through `as_text`."""

    lat: float
    lon: float
    mark: str
    label: str
    lines: list[str]  # under the label in the list
    facts: list[str]  # under it in the tooltip
    color: str = RED
    on_map: str = ""  # in place of the mark


class Page:
    """A folium map in the making, with ``legend`` as a list of `legend_entry`."""

    def __init__(self, tiles: Any) -> None:
        self.folium, self.is_vector = require("folium"), tiles == OPEN_FREE_MAP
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
        root.script.add_child(
            element(f'addEventListener("load", () => {{ {script} }});')
        )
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
        self.map.default_css = [
            *self.map.default_css,
            ("maplibre_css", f"{_MAPLIBRE}.css"),
        ]
        credit = f'attributionControl: {{ customAttribution: "{_CREDIT}" }}'
        layer = f'L.maplibreGL({{ style: "{_STYLE}", {credit} }})'
        return f"{layer}.addTo({self.map.get_name()}.setMinZoom(1).setMaxZoom(19));"


def _raster_layer(tiles: Any) -> Any:
    folium = require("folium")
    if tiles is None or isinstance(tiles, folium.TileLayer):
        return tiles
    if str(tiles).lower() == "none":
        return None
    try:
        is_template = isinstance(tiles, str) and "{z}" in tiles
        credit = as_text(urlsplit(tiles).hostname or "Tiles") if is_template else None
        return folium.TileLayer(tiles, attr=credit)
    except (ValueError, AttributeError):
        raise InputError(
            [
                Argument("tiles", tiles),
                " is not a background that loads without a key.",
            ],
            f"Give {OPEN_FREE_MAP!r}, 'none', a provider's name in xyzservices, or a URL "
            "with {z}, {x}, {y} and your key.",
            parameter="tiles",
        ) from None


def _badge(mark: str, color: str) -> str:
    return f'<span class="poiest-badge" style="background:{color}">{mark}</span>'


def _row(pin: Pin) -> str:
    lines = "".join(f"<small>{line}</small>" for line in pin.lines if line)
    text = f"<span><b>{pin.label}</b>{lines}</span>"
    return f"<li><button>{_badge(pin.mark, pin.color)}{text}</button></li>"


def legend_entry(text: str, color: str, radius: float = 0, opacity: float = 1) -> str:
    """Return a line of the legend, with a circle or, without a radius, a line."""
    shape = (
        f'circle cx="9" cy="9" r="{radius}"'
        if radius
        else 'path d="M0 9h18" stroke-width="2"'
    )
    paint = f'fill="{color}" fill-opacity="{opacity}" stroke="{color}"'
    return f'<li><svg width="18" height="18"><{shape} {paint}/></svg>{text}</li>'


def on_one_map(tables: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Return the tables' rows that have coordinates, unless they are too many."""
    if sum(table["poi"].nunique() for table in tables) > _MOST_MARKERS:
        raise InputError(
            f"A map holds at most {_MOST_MARKERS:,} places.", "Pass fewer rows."
        )
    tables = [t.assign(lon=t["lon"].mask(t["lat"].isna())) for t in tables]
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


def require_columns(
    table: pd.DataFrame, names: Iterable[str], what: str, cure: str
) -> None:
    """Refuse a table that is not the result that a map draws."""
    if missing := [name for name in names if name not in table]:
        raise InputError(f"{what} lacks {missing}.", cure, column=missing[0])


def heart_of(places: pd.DataFrame, weight: Any, spread: float) -> pd.DataFrame:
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


def label_of(place: Mapping[Any, Any]) -> str:
    """Return a place's name, else its id."""
    return as_text(place["name"] if pd.notna(place.get("name")) else place["poi"])


def given(place: Mapping[Any, Any], name: str) -> bool:
    """Tell whether a row has a value in a column."""
    return bool(np.all(pd.notna(place.get(name))))


def as_text(value: object) -> str:
    """Spell a value so that it stays text.

    folium puts it through a Jinja template into a JavaScript template string that
    holds HTML. Character references are inert in all three.
    """
    text = f"{value:.4g}" if isinstance(value, float) and value % 1 else str(value)
    text = text.removesuffix(".0") if isinstance(value, float) else text
    return re.sub(r"[^A-Za-z0-9 .,-]", lambda match: f"&#{ord(match[0])};", text)
