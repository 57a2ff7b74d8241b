"""Maps show the right places, and can be read in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess
from itertools import combinations
from pathlib import Path

import folium
import numpy as np
import pandas as pd
import pytest

from poiest import InputError, InputWarning, plot_footfall, plot_map
from tests.models import small, table

AWKWARD = [
    "<b>Tom & Jerry's</b>",
    "`${1+1}` \\u00e9",
    "{{ 6 * 7 }} {% x",
    '</script>"$\\frac$ é',
]
LEAFLET = Path("/usr/share/javascript/leaflet")  # Debian's libjs-leaflet
LOOK = """const errors = [];
addEventListener("error", event => errors.push(event.message));
L.maplibreGL = () => { throw Error("Failed to initialize WebGL"); };  // as MapLibre does
addEventListener("load", () => {
    const all = selector => [...document.querySelectorAll(selector)];
    const seen = { tooltips: [], errors };
    MAP.eachLayer(layer => layer.getTooltip() && seen.tooltips.push(
        layer.openTooltip().getTooltip().getElement().innerText.trim().split("\\n")[0]));
    seen.list = all(".poiest-panel b").map(name => name.textContent);
    seen.away = all(".poiest-panel .away b").map(name => name.textContent);
    seen.pins = all(".poiest-pin .poiest-badge").map(pin => pin.getBoundingClientRect());
    const output = document.body.appendChild(document.createElement("output"));
    output.textContent = JSON.stringify(seen);
});"""


def in_browser(page, folder):
    """Return what Chromium shows of a map, with Leaflet from disk and no network."""
    chromium = shutil.which("chromium")
    if not (chromium and LEAFLET.is_dir()):
        pytest.skip("needs Chromium and Debian's libjs-leaflet")
    page.default_js = [("leaflet", (LEAFLET / "leaflet.js").as_uri())]
    page.default_css = [("leaflet_css", (LEAFLET / "leaflet.css").as_uri())]
    page.get_root().script.add_child(
        folium.Element(LOOK.replace("MAP", page.get_name()))
    )
    page.save(folder / "map.html")
    flags = (
        "headless disable-gpu disable-quic no-first-run disable-background-networking"
    )
    flags += " disable-component-update disable-sync dump-dom window-size=1000,700"
    flags += " disable-3d-apis"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    options = [f"--{flag}" for flag in [*flags.split(), f"user-data-dir={folder}"]]
    command = [chromium, *options, (folder / "map.html").as_uri()]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=120, check=True
    )
    return json.loads(html.unescape(re.search("<output>(.*)</output>", done.stdout)[1]))


def ranking(lat, **columns):
    rank = np.arange(len(lat)) + 1
    return pd.DataFrame({"rank": rank, "poi": rank, "lat": lat, "lon": 9.0, **columns})


def source(page):
    return html.unescape(page.get_root().render())


def listed(page):
    """Return the texts of each row of the list."""
    rows = re.findall("<li><button>(.*?)</button>", page.get_root().render())
    return [list(map(html.unescape, re.findall(">([^<]+)<", row))) for row in rows]


def view(page):
    (fit,) = [c for c in page._children.values() if isinstance(c, folium.FitBounds)]
    return fit.bounds


def test_pins_can_be_read_and_names_stay_text(tmp_path):
    """Nine places lie within 20 m, one is 2 km off, and one is on another continent."""
    names = [*AWKWARD, *"efghi", "near", "far"]
    lat = [*(50 + np.arange(9) / 50_000), 50.015, 10]
    history = table("abcd", name=AWKWARD)
    seen = in_browser(plot_map(history, ranking(lat, name=names), tiles=None), tmp_path)
    assert seen["list"] == names
    assert seen["tooltips"] == [
        *AWKWARD,
        *(f"{i}. {n}" for i, n in enumerate(names, 1)),
    ]
    assert seen["away"] == ["far"]
    assert all(340 < pin["left"] < pin["right"] < 1000 for pin in seen["pins"][:10])
    for a, b in combinations(seen["pins"], 2):
        assert max(abs(a["x"] - b["x"]), abs(a["y"] - b["y"])) >= 25


def test_without_webgl_a_map_has_pins_and_no_background(tmp_path):
    seen = in_browser(plot_map(ranking([50, 50.01])), tmp_path)
    assert (seen["errors"], len(seen["pins"])) == ([], 2)


def test_the_view_fits_the_answer_and_always_its_first_place():
    history = table("ab", lat=[-30.0, 60.0])
    assert view(plot_map(history, ranking([50, 50.1, 50.2, 20]))) == [
        [50, 9],
        [50.2, 9],
    ]
    assert view(plot_map(ranking([20, 50, 50.1, 50.2]))) == [[20, 9], [50.2, 9]]
    assert view(plot_map(history[:1], ranking([])))[0][0] == -30


def test_the_list_says_what_the_answer_does():
    answer = ranking([50], name="Tea", category="Cafe", score=0.12345, distance_km=1.26)
    assert listed(plot_map(answer.assign(reasons="your visits"))) == [
        ["1", "Tea", "Cafe, 1.3 km, score 0.123", "your visits"]
    ]


def test_a_map_shows_one_user(train):
    with pytest.raises(InputError, match="one user"):
        plot_map(train, ranking([50]))
    with pytest.raises(InputError, match="Pass the result of"):
        plot_map(train)


def test_a_map_across_the_date_line_stays_together():
    visits = table("ab", lon=[179.9, -179.9])
    page = plot_map(visits, small("popular").fit(visits).predict_topk(visits))
    (_, west), (_, east) = page.get_bounds()
    assert east - west == pytest.approx(0.2)


def test_a_trip_has_its_route_and_times():
    trip = pd.DataFrame(
        {
            "stop": [0, 1, 2],
            "role": ["start", "stop", "end"],
            "poi": [np.nan, 12345678, 2],
            "arrive": pd.to_datetime(["13:00", "13:20", "14:45"], format="%H:%M"),
            "leave": pd.to_datetime(["13:00", "14:15", "14:45"], format="%H:%M"),
            "km": [0, 1.5, 0.048],
            "lat": [50, 50.01, 51],
            "lon": 9,
        }
    )
    page = plot_map(trip[::-1])
    assert listed(page) == [
        ["Start", "50.0000, 9.0000", "13:00"],
        ["1", "12345678", "13:20 to 14:15", "after 1.5 km"],
        ["End", "2", "14:45", "after 50 m"],
    ]
    assert "[[50.0, 9.0], [50.01, 9.0], [51.0, 9.0]]" in source(page)
    assert view(page) == [[50, 9], [51, 9]]
    untimed = plot_map(table("ab"), trip.assign(arrive=pd.NaT, leave=pd.NaT))
    assert listed(untimed)[1] == ["1", "12345678", "after 1.5 km"]


def test_footfall_is_classed_and_its_periods_are_added_up():
    hours = ranking(
        [50, 50.001, 50.002, np.nan], expected=[0.02, 12, 1, 1], low=0, high=20
    )
    with pytest.warns(InputWarning, match="1 POI.s. have no coordinates"):
        page = plot_footfall(pd.concat([hours, hours]))
    assert listed(page) == [
        ["1", "2", "24.0 visits"],
        ["2", "3", "2.0 visits"],
        ["3", "1", "0.04 visits"],
    ]
    legend = re.findall('fill="(#......)"[^>]*></svg>(.*?) expected', source(page))
    color = {name: color for color, name in legend}
    assert list(color) == ["10 or more", "3 to 10", "1 to 3", "0.3 to 1", "under 0.3"]
    assert re.findall('"fillColor": "(#......)"', source(page)) == [
        color[name] for name in ("under 0.3", "1 to 3", "10 or more")
    ]
    assert listed(plot_footfall(hours[1:2]))[0][2] == "12.0 visits (0 to 20)"
    assert listed(plot_footfall(hours[:0])) == []


@pytest.mark.parametrize(
    ("options", "hosts"),
    [
        ({}, ["tiles.openfreemap.org"]),
        ({"tiles": "OpenStreetMap"}, ["tile.openstreetmap.org"]),
        ({"tiles": "https://tiles.example/{z}/{x}/{y}.png"}, ["tiles.example"]),
        ({"tiles": "none"}, []),
        ({"tiles": None}, []),
    ],
)
def test_backgrounds(options, hosts):
    text = source(plot_map(ranking([50]), **options))
    assert re.findall(r"https://(?:\{s\}\.)?(tile[^/]*)", text) == hosts
    assert ("maplibre" in text) == ("OpenMapTiles" in text) == (not options)


@pytest.mark.parametrize("tiles", ["Atlantis", "Thunderforest.Outdoors", 7])
def test_a_background_that_cannot_load_is_refused(tiles):
    with pytest.raises(InputError) as error:
        plot_map(ranking([50]), tiles=tiles)
    assert error.value.parameter == "tiles"
