"""The files that people bring, in ``cases/``. Everything in them is invented."""

import contextlib
import json
import shutil
import sys
import tarfile
import warnings
from pathlib import Path

import pandas as pd
import pytest

from poiest.exceptions import InputError, InputWarning
from poiest.io import read_checkins, read_positions

pytestmark = pytest.mark.filterwarnings("ignore::poiest.exceptions.InputWarning")

CASES = Path(__file__).parents[1] / "cases"
A, B, D = [41.101, -87.901], [41.112, -87.915], [41.125, -87.93]
FIXES = [
    "track.gpx",
    "points.geojson",
    "skmob_points.csv",
    "google_Records.json",
    "geolife",
]


@pytest.fixture(autouse=True)
def _base_install(monkeypatch):
    for package in ("geopandas", "pyproj", "shapely"):
        monkeypatch.setitem(sys.modules, package, None)


def read(name, **options):
    """Read a case, which must warn exactly when it leaves entries out."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        checkins = read_checkins(CASES / name, **options)
    assert any("Left out" in str(w.message) for w in caught) == bool(checkins.attrs)
    assert all((w.category, w.filename) == (InputWarning, __file__) for w in caught)
    return checkins


def points(table):
    return table[["lat", "lon"]].to_numpy().tolist()


def clocks(table, column="time"):
    local = table[column] + pd.to_timedelta(table.get("utc_offset", 0), unit="min")
    return local.dt.strftime("%H:%M").tolist()


def edited(tmp_path, name, old, new):
    text = json.dumps(json.loads((CASES / name).read_text("utf-8")))
    assert old in text
    (tmp_path / name).write_text(text.replace(old, new, 1))
    return tmp_path / name


def test_google_ios():
    visits = read("google_ios_location-history.json")
    assert list(visits) == [
        "user",
        "poi",
        "time",
        "lat",
        "lon",
        "name",
        "end",
        "utc_offset",
        "private",
    ]
    assert visits["user"].tolist() == ["me"] * 3
    assert visits["poi"].tolist() == [f"ChIJmadeup_{place}" for place in "ABD"]
    assert points(visits) == [A, B, D]
    assert visits["time"][0] == pd.Timestamp("2024-06-03 11:00Z")
    assert clocks(visits) == ["06:00", "08:20", "12:00"]
    assert clocks(visits, "end") == ["08:00", "11:00", "13:00"]
    assert visits["private"].tolist() == [True, False, False]
    assert visits.attrs == {"n_not_visits": 3}


def test_google_android():
    visits = read("google_android_Timeline.json")
    assert points(visits) == [A, B]
    assert clocks(visits) == ["06:00", "08:20"]
    assert clocks(visits, "end") == ["08:00", "11:00"]
    assert visits["private"].tolist() == [True, False]


def test_google_takeout():
    visits = read("google_takeout_2021_MARCH.json")
    assert points(visits) == [A, B, D, A]
    assert visits["poi"][2] == "41.12500,-87.93000"
    assert visits["name"][[0, 2]].tolist() == ["Quill Café", "Near 41.1250, -87.9300"]
    assert visits["time"][3] == pd.Timestamp("2021-03-03 13:00Z")
    assert clocks(visits, "end") == ["14:00", "17:00", "19:00", "14:00"]
    assert visits.attrs == {"n_not_visits": 2}


@pytest.mark.parametrize(
    ("name", "old", "new", "private"),
    [
        ("google_ios_location-history.json", "Unknown", "Inferred Home", [1, 1, 0]),
        ("google_android_Timeline.json", '"HOME"', '"UNKNOWN"', [1, 0]),
        ("google_android_Timeline.json", "UNKNOWN", "INFERRED_HOME", [1, 1]),
        (
            "google_takeout_2021_MARCH.json",
            '"name"',
            '"semanticType": "TYPE_HOME", "name"',
            [1, 0, 0, 1],
        ),
        (
            "swarm_api_pages.json",
            '"location"',
            '"private": true, "location"',
            [1, 0, 1],
        ),
        ("swarm_api_pages.json", '"Tea Hut"', '"Home (private)"', [1, 0, 1]),
    ],
)
def test_a_home_is_private_at_every_visit(tmp_path, name, old, new, private):
    visits = read_checkins(edited(tmp_path, name, old, new))
    assert visits["private"].dtype == bool
    assert visits["private"].tolist() == private


@pytest.mark.parametrize("history", [False, True])
@pytest.mark.parametrize(
    "name", ["swarm_export_checkins1.json", "swarm_utc_with_offset_column.csv"]
)
def test_swarm_export(name, history):
    checkins = read(name, history=history)
    assert list(checkins) == ["user", "poi", "time", "name", "utc_offset"][history:]
    assert checkins["time"][0] == pd.Timestamp("2023-07-04 01:10Z")
    assert clocks(checkins) == ["20:10", "08:00", "19:30"]


def test_swarm_api():
    checkins = read("swarm_api_pages.json")
    assert points(checkins) == [A, B, A]
    assert checkins["category"].fillna("").tolist() == ["Tea Hut", "", "Tea Hut"]
    assert checkins["time"][0].timestamp() == 1688432400
    assert checkins.attrs == {"n_without_place": 1}
    with pytest.raises(InputError, match="exact times"):
        read("swarm_api_pages.json", timezone="America/Chicago")


def test_gpx_waypoints():
    visits = read("visits_as_waypoints.gpx")
    assert visits["name"].tolist() == ["Quill & Kettle", "Tin Heron Gym"]
    assert (points(visits), clocks(visits)) == ([A, B], ["08:00", "08:40"])


def test_trackintel():
    visits = read("trackintel_staypoints.csv")
    assert (visits["user"] + " " + visits["poi"]).tolist() == ["7 1", "7 2", "7 1"]
    assert points(visits) == [A, B, A]
    assert clocks(visits, "end") == ["10:30", "11:30", "13:30"]
    assert visits.attrs == {"n_without_place": 1}


def test_libcity(tmp_path):
    checkins = read("libcity.dyna")
    assert points(checkins) == [A, B, A]
    assert checkins["time"][0] == pd.Timestamp("2022-05-09 08:00")
    zoned = read("libcity.dyna", timezone="America/Chicago")
    assert zoned["time"][0] == pd.Timestamp("2022-05-09 13:00Z")

    shutil.copy(CASES / "libcity.dyna", tmp_path)
    (tmp_path / "libcity.geo").write_text('geo_id,type,coordinates\n0,Point,"[2,1]"')
    gowalla = read_checkins(tmp_path)
    assert gowalla["time"][0] == pd.Timestamp("2022-05-09 08:00Z")
    assert (points(gowalla)[0], gowalla.attrs) == ([1, 2], {})


def test_coordinates_are_optional():
    steps = read("massive_steps.csv")
    assert (
        steps["lat"].isna().tolist() == steps["private"].tolist() == [False, True, True]
    )
    checkins = read("no_coordinates.csv")
    assert list(checkins) == ["user", "poi", "time"]
    assert checkins["poi"].tolist() == ["10", "11", "10", "11"]


def test_weeplaces():
    times = read("weeplaces_utc.csv", timezone="UTC")["time"]
    assert times.dt.tz_convert("America/Chicago").dt.hour.tolist() == [21, 8] * 3


def test_end_before_start():
    visits = read("end_before_start.csv")
    assert (clocks(visits), clocks(visits, "end")) == (["08:00"], ["11:00"])


def test_untappd():
    checkins = read("untappd.csv")
    assert checkins["poi"].nunique() == len(checkins) == 2
    assert checkins["name"].tolist() == ["Tin Heron"] * 2
    assert checkins.attrs == {"n_without_place": 1}


def test_bike_trips():
    with pytest.raises(InputError, match=r"\['ride_id', .* 'member_casual'\]"):
        read("bike_trips.csv")


@pytest.mark.parametrize("name", FIXES)
def test_fixes(name):
    fixes = read_positions(CASES / name)
    expected = pd.read_csv(CASES / "skmob_points.csv", parse_dates=["datetime"])
    assert list(fixes)[:4] == ["user", "time", "lat", "lon"]
    assert points(fixes) == expected[["lat", "lng"]].to_numpy().tolist()
    zone = None if name.endswith(".csv") else "UTC"
    assert fixes["time"].tolist() == expected["datetime"].dt.tz_localize(zone).tolist()
    users = dict(zip(FIXES, ["me", "7", "007", "me", "007"], strict=True))
    assert set(fixes["user"]) == {users[name]}
    with pytest.raises(InputError, match=r"read_positions.*VisitFinder"):
        read_checkins(CASES / name)


def test_fixes_in_a_phones_timeline():
    ios = read_positions(CASES / "google_ios_location-history.json")
    assert (points(ios), clocks(ios)) == ([A, B], ["13:00", "13:20"])
    android = read_positions(CASES / "google_android_Timeline.json")
    assert (points(android), clocks(android)) == ([A, B], ["08:01", "08:30"])
    assert android["accuracy"][1] == 12


def test_a_table_of_fixes(tmp_path):
    path = tmp_path / "log.csv"
    rows = ["1,2,5,7,a", "0,0,,0,a", ",,,0,b", "3,4,9,7,b"]
    path.write_text(
        "ts,lat,lon,accuracy,sats,phone\n"
        + "".join(f"1.7e9,{r}\n" for r in rows).replace("1.7e9", "1700000000")
    )
    with pytest.raises(InputError, match="'phone' may tell several people apart"):
        read_positions(path)
    fixes = read_positions(path, columns={"user": "phone"}, keep=["sats"])
    assert fixes.drop(columns="time").to_numpy().tolist() == [
        ["a", 1, 2, 5, 7],
        ["b", 3, 4, 9, 7],
    ]
    assert fixes.attrs == {"n_without_place": 2}


@pytest.mark.parametrize("kind", [None, "zip", "gztar"])
def test_an_export_among_other_files(tmp_path, kind):
    folder = tmp_path / "Takeout"
    (folder / "2021").mkdir(parents=True)
    march = (CASES / "google_takeout_2021_MARCH.json").read_text("utf-8")
    for month in (10, 9):
        text = march.replace("2021-03", f"2021-{month:02}").replace(
            '"16147', '"163' + "42"[month == 9] + "0"
        )
        (folder / f"2021/{month}.json").write_text(text, "utf-8")
    shutil.copy(CASES / "google_Records.json", folder / "Records.json")
    others = {"Settings.json": "{", "index.html": "<p>", "tips.csv": "poi,time\na,1"}
    for name, text in (others | {".DS_Store": ""}).items():
        (folder / name).write_text(text)
    path = shutil.make_archive(folder, kind, folder) if kind else folder

    with pytest.warns(InputWarning, match="Passed over 4 other files"):
        visits = read_checkins(path)
    assert points(visits) == [A, B, D, A] * 2
    assert visits["time"].dt.month[[0, 4]].tolist() == [9, 10]
    assert {Path(name).name for name in visits.attrs["passed_over"]} == {
        "Records.json",
        *others,
    }
    assert len(read_positions(path)) == 9


def test_a_damaged_part_is_not_passed_over(tmp_path):
    data = (CASES / "swarm_export_checkins1.json").read_bytes()
    (tmp_path / "checkins1.json").write_bytes(data)
    (tmp_path / "checkins2.json").write_bytes(data[:-20])
    with pytest.raises(InputError, match=r"Cannot read checkins2.json"):
        read_checkins(tmp_path)
    with tarfile.open(tmp_path / "all.tgz", "w:gz") as archive:
        archive.add(tmp_path / "checkins1.json", "checkins1.json")
    (tmp_path / "cut.tgz").write_bytes((tmp_path / "all.tgz").read_bytes()[:-60])
    with pytest.raises(InputError, match=r"Cannot read cut.tgz"):
        read_checkins(tmp_path / "cut.tgz")


@pytest.mark.parametrize("name", sorted(p.name for p in CASES.glob("[gps]*.*json")))
def test_any_value_may_be_of_the_wrong_type(tmp_path, name):
    """Each value in turn becomes another; the file is read or refused, never a crash."""
    document = json.loads((CASES / name).read_text("utf-8"))
    reader = read_positions if name in FIXES else read_checkins
    slots, seen = [], set()

    def collect(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            if key not in seen:
                seen.add(key)
                slots.append((node, key))
            if isinstance(node[key], dict | list):
                collect(node[key])

    collect(document)
    for i, (node, key) in enumerate(slots):
        value, node[key] = node[key], [None, [[1]], {"a": 1}, "x", 1.5][i % 5]
        (tmp_path / name).write_text(json.dumps(document))
        node[key] = value
        with contextlib.suppress(InputError):
            reader(tmp_path / name)


def test_a_timeline_can_be_read_without_its_coordinates():
    path = CASES / "google_android_Timeline.json"
    visits = read_checkins(path, columns={"lat": None, "lon": None})
    assert "lat" not in visits
    assert visits["name"].fillna("").tolist()[:2] == ["Home", ""]
