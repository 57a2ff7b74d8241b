"""Traces and visits from loggers, apps and data lakes. Everything in them is invented."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poiest._primitives.text import TEXT, guard_formula, unguard_formulas
from poiest.exceptions import InputError, InputWarning
from poiest.io import read_checkins, read_positions, read_table

pytestmark = pytest.mark.filterwarnings(
    "error::poiest.exceptions.InputWarning", "ignore:Left out"
)

CASES = Path(__file__).parents[1] / "cases"
A, B, SOUTH_WEST = [44.201, -93.301], [44.241, -93.351], [-31.5001, -64.3001]


@pytest.fixture
def write(tmp_path):
    def write(content, name="log.csv"):
        (tmp_path / name).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return tmp_path / name

    return write


def points(table):
    return table[["lat", "lon"]].to_numpy().round(6).tolist()


@pytest.mark.parametrize(
    ("name", "first", "minutes", "attrs"),
    [
        ("hemisphere_columns.csv", SOUTH_WEST, [0, 10, 20, 30], {}),
        ("hemisphere_suffix.csv", SOUTH_WEST, [0, 1, 2], {}),
        ("e7.csv", A, [0, 1, 2], {}),
        ("owntracks.json", A, [0, 10, 20], {}),
        ("owntracks.rec", A, [0, 10, 20], {}),
        ("Timeline Edits.json", A, [10, 20], {"n_not_fixes": 1}),
        ("overland.json", A, [0, 10], {"n_not_fixes": 1}),
        ("walk.tcx", A, [0, 10, 20, 30], {}),
        ("some_points_untimed.gpx", A, [0, 10, 20, 30], {"n_without_time": 2}),
        ("by_day", A, [0, 10, 20], {}),
    ],
)
def test_fixes(name, first, minutes, attrs):
    fixes = read_positions(CASES / name)
    assert points(fixes)[0] == first
    assert fixes["time"].dt.strftime("%H:%M").tolist() == [
        f"09:{m:02}" for m in minutes
    ]
    assert fixes.attrs == attrs


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("lat,lon", "S 31.5001°,64.3001 w"),
        ("lat,lon", "31°30'0.36''S,-64°18.006'"),
        ("lat,lat_ref,lon,lon_ref", "-31.5001,S,-64.3001,East"),
        ("latE7,lngE7", f"{2**32 - 315001000},-643001000"),
    ],
)
def test_spellings_of_degrees(write, header, cells):
    path = write(f"time,{header}\n2024-01-01 10:00,{cells}\n")
    assert points(read_positions(path)) == [SOUTH_WEST]


def test_a_letter_of_the_other_axis_is_refused(write):
    with pytest.raises(InputError, match=r"'64.3W' is not a latitude"):
        read_positions(write("time,lat,lon\n2024-01-01 10:00,64.3W,31.5S\n"))


def test_accuracy_is_in_metres(write):
    assert read_positions(CASES / "Timeline Edits.json")["accuracy"].tolist() == [
        15,
        15,
    ]
    assert read_positions(CASES / "accuracy_thousands.csv")["accuracy"][1] == 1250.5
    rows = "".join(f'2024-01-01,1.5,2.5,"{a}"\n' for a in ["1,250", "7 m", -1])
    accuracy = read_positions(write("time,lat,lon,accuracy\n" + rows))["accuracy"]
    assert accuracy.fillna(0).tolist() == [1250, 7, 0]


def test_overlands_batches(write):
    batch = json.dumps(json.loads((CASES / "overland.json").read_text()))
    for text in (f"{batch}\n{batch}", f"[{batch},{batch}]"):
        assert points(read_positions(write(text, "log.json"))) == [A] * 4


def test_owntracks_of_two_people_and_other_messages(write):
    first, second, third = json.loads((CASES / "owntracks.json").read_text())
    messages = [first | {"conn": "w"}, second | {"conn": "m"}, third | {"_type": "lwt"}]
    assert read_positions(write(json.dumps(messages), "o.json")).attrs == {
        "n_not_fixes": 1
    }
    messages = [first, second | {"tid": "yy"}, third]
    with pytest.raises(InputError, match="'tid' may tell several people apart"):
        read_positions(write(json.dumps(messages), "o.json"))


def test_edits_supplement_the_records_of_a_takeout(tmp_path):
    shutil.copy(CASES / "two_devices" / "Records.json", tmp_path)
    shutil.copy(CASES / "Timeline Edits.json", tmp_path)
    assert len(read_positions(tmp_path)) == 43 + 2


def test_a_kml_track(write):
    track = "<when>2024-01-01T10:00:00Z</when><when>2024-01-01T10:05:00Z</when>"
    track += "<gx:coord>-93.301 44.201 0</gx:coord><gx:coord>-93.351 44.241</gx:coord>"
    text = f'<kml xmlns="k" xmlns:gx="g"><Placemark><gx:Track>{track}</gx:Track></Placemark></kml>'
    assert points(read_positions(write(text, "t.kml"))) == [A, B]


@pytest.mark.parametrize("name", ["timeline_day.kml", "timeline_day.kmz"])
def test_visits_in_kml(name):
    visits = read_checkins(CASES / name)
    assert (visits["name"].tolist(), points(visits)) == (
        ["Fig Tree", "Dock Diner"],
        [A, B],
    )
    assert (visits["end"] - visits["time"]).dt.seconds.tolist() == [3000, 4500]
    assert visits.attrs == {"n_not_visits": 1}


def test_a_damaged_file_is_skipped_only_on_request():
    with pytest.raises(InputError, match=r"Cannot read day2.gpx"):
        read_positions(CASES / "cut_off")
    with pytest.warns(InputWarning, match=r"1 damaged file.*day2.gpx"):
        fixes = read_positions(CASES / "cut_off", on_bad_rows="skip")
    assert (len(fixes), fixes.attrs["skipped"][0]["file"]) == (4, "day2.gpx")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("ride.fit", b"\x0e\x10", "a FIT file.*gpsbabel -i garmin_fit"),
        ("ride.csv", b"\x0e\x10\xd9\x07\x44\0\0\0.FIT", "a FIT file"),
        ("log.txt", b"$GPRMC,090000,A,4412.06,N", "NMEA log.*gpsbabel"),
        ("pois.gpkg", b"SQLite format 3\0", "ogr2ogr"),
        ("track", b"<?xml version='1.0'?>\n<gpx/>", "XML.*extension"),
    ],
)
def test_a_kind_that_is_not_read_is_named(write, name, content, message):
    with pytest.raises(InputError, match=message):
        read_positions(write(content, name))


def test_such_a_kind_is_named_in_a_folder_too(write):
    folder = write(b"\x0e", "ride.fit").parent
    with pytest.raises(InputError, match="a FIT file"):
        read_positions(folder)
    shutil.copy(CASES / "walk.tcx", folder)
    with pytest.warns(InputWarning, match="Passed over.*a FIT file"):
        read_positions(folder)


@pytest.mark.parametrize("read", [read_checkins, read_positions])
def test_a_takeout_without_a_timeline(read):
    with pytest.raises(InputError, match=r"no Timeline.*from the phone"):
        read(CASES / "takeout_no_timeline")


def test_int96_is_utc():
    time = read_checkins(CASES / "spark_int96.parquet")["time"][0]
    assert time == pd.Timestamp("2024-03-01 12:00", tz="Asia/Tokyo")


@pytest.mark.parametrize("name", ["Café", "Città", "Señor Taco", "Joe\u2019s", "Malmö"])
def test_one_accent(write, name):
    data = (CASES / "one_accent_cp1252.csv").read_bytes()
    path = write(data.replace(b"Caf\xe9", name.encode("cp1252")))
    with pytest.warns(InputWarning, match="not Unicode"):
        assert read_checkins(path)["poi"].iloc[-1] == name


def test_stops_get_places(write):
    visits = read_checkins(CASES / "stops_without_ids.csv")
    assert visits["poi"].factorize()[0].tolist() == [0, 1, 0]
    assert (points(visits), visits["private"].all()) == ([A, B, A], True)
    assert set(visits["end"] - visits["time"]) == {pd.Timedelta("75min")}
    text = (
        (CASES / "stops_without_ids.csv").read_text().replace("44.201,11", "44.2014,11")
    )
    assert read_checkins(write(text))["poi"].factorize()[0].tolist() == [0, 1, 0]


def test_a_visit_of_level_1_counts_unless_it_is_within_another(write):
    text = (CASES / "timeline_lone_level1.json").read_text()
    assert read_checkins(write(text, "t.json"))["poi"].tolist() == ["A", "B"]
    assert read_checkins(write(text.replace("T18", "T10"), "t.json"))[
        "poi"
    ].tolist() == ["A"]


def test_columns_that_agree_raise_no_question(write):
    visits = read_checkins(CASES / "swarm_unconfirmed_visits.json")
    assert visits[["poi", "lat", "end"]].count().tolist() == [3, 3, 3]
    text = "poi,venue_id,time,timestamp\n,a,2024-01-01T00:00Z,1704067200\n"
    assert read_checkins(write(text), history=True)["poi"].tolist() == ["a"]


@pytest.mark.parametrize("suffix", [".csv", ".json"])
def test_our_own_files_read_back_as_they_were(write, suffix):
    ids = ["+15551234567", "=SUM(A1)", "'+1", "-7", "@home", "'tis"]
    rows = pd.DataFrame({"user": ids, "poi": ids, "time": "2024-01-01"})
    text = (
        rows.map(guard_formula).to_csv()
        if suffix == ".csv"
        else rows.to_json(orient="records")
    )
    checkins = read_checkins(write(text, f"v{suffix}"))
    assert checkins["user"].tolist() == checkins["poi"].tolist() == ids


@settings(derandomize=True, max_examples=100)
@given(st.text("'=+-@ \t\n\xa07a", max_size=5))
def test_the_guard_is_undone_exactly(text):
    guarded = guard_formula(text)
    assert unguard_formulas(pd.Series([guarded], dtype=TEXT))[0] == text
    assert not guarded.lstrip().startswith(("=", "+", "@"))


def test_a_table_without_roles(write):
    rows, unit = read_table(write("near;k\n\n007;\n8; 2\n"))
    assert (rows.to_dict("index"), unit) == (
        {3: {"near": "007", "k": None}, 4: {"near": "8", "k": "2"}},
        "line",
    )
    rows, unit = read_table(write('[{"where": {"price": [1, 2]}}]', "r.json"))
    assert (rows.loc[1, "where"], unit) == ({"price": [1, 2]}, "entry")
    with pytest.raises(InputError, match="line 2: more than 1 fields"):
        read_table(write("k\n1,2\n1\n1\n"))


def test_owntracks_recorder_keeps_a_folder_for_each_user(tmp_path):
    for name in "ann/phone/2023-04", "ann/watch/2023-04", "bob/phone/2023-05":
        (path := tmp_path / "rec" / f"{name}.rec").parent.mkdir(parents=True)
        shutil.copy(CASES / "owntracks.rec", path)
    fixes = read_positions(tmp_path)[["user", "device"]].drop_duplicates()
    assert list(map("/".join, fixes.to_numpy())) == [
        "ann/phone",
        "ann/watch",
        "bob/phone",
    ]


def test_overlands_report_of_a_visit_is_no_fix(write):
    batch = json.loads((CASES / "overland.json").read_text())
    visit = next(entry for entry in batch["locations"] if entry.get("geometry"))
    visit["properties"]["action"] = "visit"
    fixes = read_positions(write(json.dumps(batch), "log.json"))
    assert (len(fixes), fixes.attrs["n_not_fixes"]) == (1, 2)


def placemarks(*people):
    """Return KML with five fixes of each person, who are a degree apart."""
    marks = (
        f"<Placemark><name>{name}</name><TimeStamp><when>2023-04-17T09:0{minute}:00Z"
        "</when></TimeStamp><ExtendedData><Data name='Accuracy'><value>900</value></Data>"
        "<Data name='Time'><value>4/17/2023 4:00 AM</value></Data></ExtendedData>"
        f"<Point><coordinates>2,{lat}</coordinates></Point></Placemark>"
        for lat, name in enumerate(people)
        for minute in range(5)
    )
    return f"<kml>{''.join(marks)}</kml>"


def test_a_placemarks_own_data_is_read(write):
    fixes = read_positions(write(placemarks("ann"), "log.kml"))
    assert fixes["accuracy"].tolist() == [900] * 5
    assert fixes["time"][0] == pd.Timestamp("2023-04-17 09:00Z")


def test_rows_in_two_places_at_once_are_not_silently_one_persons(write):
    with pytest.raises(InputError, match="'name' may tell several people apart"):
        read_positions(write(placemarks("ann", "bob"), "log.kml"))
    with pytest.warns(InputWarning, match="in two places at once 9 times"):
        read_positions(write(placemarks("", ""), "log.kml"))
