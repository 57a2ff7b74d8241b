"""Logs, folders and catalogues as they come from the field. All of it is invented."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from poiest import (
    CheckinSequencer,
    InputError,
    InputWarning,
    read_checkins,
    read_pois,
    read_positions,
)

pytestmark = pytest.mark.filterwarnings("error::poiest.exceptions.InputWarning")

CASES = Path(__file__).parents[1] / "cases"


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


def values(column):
    return column.astype(object).where(column.notna(), None).tolist()


def clocks(checkins):
    """Return the local clock that a model gives to each row, in order of time."""
    clock = CheckinSequencer().fit(checkins).sequences_.clock
    return pd.to_datetime(clock, unit="us").strftime("%m-%d %H:%M").tolist()


# Folders


def test_a_venue_is_one_poi_through_the_years():
    assert read_checkins(CASES / "beer_years")["poi"].nunique() == 1


POINTS = [(51.5, -0.1), (51.502, -0.1), (53.48, -2.24), (0.0, 0.0)]
ROW = st.fixed_dictionaries(
    {
        "user": st.sampled_from(["ann", "bo"]),
        "venue_name": st.sampled_from(["Anchor", "Bell"]),
        "point": st.sampled_from(POINTS),
        "date": st.sampled_from(["01/02/2024", "03/04/2024", "25/03/2024"]),
    },
    optional={"rating": st.sampled_from(["4", "4.5"]), "tasted": st.just("yes")},
)


def outcome(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return read_checkins(path)
        except InputError as error:
            return pd.DataFrame({"asks for": [error.parameter]})


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.lists(st.lists(ROW, min_size=1, max_size=3), min_size=2, max_size=3))
def test_a_folder_gives_what_one_file_of_its_rows_would(tmp_path_factory, files):
    folder, frames = tmp_path_factory.mktemp("parts"), []
    for number, rows in enumerate(files):
        frame = pd.DataFrame(rows)
        frame[["lat", "lon"]] = frame.pop("point").tolist()
        frame.iloc[:, :: (-1) ** number].to_csv(folder / f"{number}.csv", index=False)
        frames.append(frame)
    pd.concat(frames).to_csv(whole := folder.parent / "whole.csv", index=False)
    assert_frame_equal(outcome(folder), outcome(whole))


def test_a_column_that_only_some_files_have(write):
    write("user,poi,time,kind,tip\nu,a,2024-03-01,bar,2", "a.csv")
    folder = write("user,poi,time,category\nu,b,2024-03-02,zoo", "b.csv").parent
    checkins = read_checkins(folder, columns={"category": "kind"}, keep=["tip"])
    assert checkins["category"].tolist() == ["bar", "zoo"]
    assert values(checkins["tip"]) == [2, None]


def test_people_are_not_merged_across_files(write):
    write("driver,poi,time\nann,a,2024-03-01", "a.csv")
    folder = write("poi,time,driver\na,2024-04-02,bo", "b.csv").parent
    with pytest.raises(InputError, match="'driver' may tell several people apart"):
        read_checkins(folder)


def test_files_that_tell_pois_in_different_ways(write):
    write("venue_id,venue_name,time\n7,Bell,2024-03-01", "a.csv")
    folder = write("venue_name,time\nBell,2024-04-02", "b.csv").parent
    with pytest.raises(InputError, match="'venue_id' and 'venue_name' could each be"):
        read_checkins(folder)
    assert set(read_checkins(folder, columns={"poi": "venue_name"})["poi"]) == {"Bell"}


def test_overlapping_extracts_of_a_map(write):
    cafe = {"type": "node", "id": 1, "lat": 1, "lon": 2, "tags": {"amenity": "cafe"}}
    park = {"type": "way", "id": 1, "center": {"lat": 3, "lon": 4}}
    write({"elements": [cafe]}, "east.json")
    west = write(
        {"elements": [cafe, park | {"tags": {"leisure": "park"}}]}, "west.json"
    )
    assert read_pois(west.parent)["poi"].tolist() == ["node/1", "way/1"]


def test_osmium_lists_an_area_and_its_outline(write):
    rows = "@type,@id,leisure,lat,lon\nway,7,park,1.1,2\nway,7,park,1.2,2"
    assert read_pois(write(rows))["poi"].tolist() == ["7"]


def test_files_without_a_header_one_for_each_person():
    swipes = read_checkins(
        CASES / "swipes", columns={"user": "file", "time": 0, "poi": 1}
    )
    assert swipes["user"].tolist() == ["s01", "s01", "s02", "s02"]
    assert set(swipes["poi"]) == {"North Hall", "Corner Cafe"}


def test_the_first_row_without_a_header_may_be_short(write):
    path = write("Lab,2024-03-01\nHall,2024-03-02,11:00\n")
    assert len(read_checkins(path, columns={"poi": 0, "time": (1, 2)})) == 2


# Closed and private


@pytest.mark.parametrize(
    ("listing", "column"),
    [
        ("poi,closed\na,true", "closed"),
        ("business_id,categories,is_open\na,Bars,0", "is_open"),
        ("poi,opening_hours\na,Mo-Fr 09:00-17:00", "opening_hours"),
        ("business_id,categories,hours.Monday\na,Bars,9:0-17:0", "hours.Monday"),
        ("osm_id,shop\na,vacant", "shop"),
    ],
)
def test_check_ins_cannot_carry_a_closure_and_say_so(write, listing, column):
    visits, pois = write("poi,time\na,2024-03-01"), write(listing, "pois.csv")
    with pytest.warns(InputWarning, match="Give the model the catalogue") as caught:
        read_checkins(visits, pois=pois)
    assert caught[0].message.column == column


def test_a_closure_among_the_check_ins_own_columns(write):
    path = write("poi,time,is_closed,status\na,2024-03-01,yes,closed")
    with pytest.warns(InputWarning, match=r"\['is_closed'\]"):
        read_checkins(path)
    read_checkins(path, keep=["is_closed"])
    read_checkins(
        write("poi,time\na,2024-03-01"), pois=write("id,closed\na,no", "p.csv")
    )


@pytest.mark.parametrize(
    ("name", "closed"),
    [
        ("overture.geojsonseq", [None, True, None]),
        ("overture_open_column.jsonl", [0, 1]),
    ],
)
def test_overtures_closures(name, closed):
    assert values(read_pois(CASES / name)["closed"]) == closed


def test_a_sequence_with_record_separators(write):
    lines = (CASES / "overture.geojsonseq").read_bytes().splitlines(keepends=True)
    assert len(read_pois(write(b"\x1e" + b"\x1e".join(lines), "p.geojsons"))) == 3


def test_overture_as_pandas_saves_it(write):
    kinds = {"primary": "pub", "alternate": np.array(["bar", "cafe"], dtype=object)}
    rows = pd.DataFrame([{"id": "a", "names": {"primary": "Owl"}, "categories": kinds}])
    pois = read_pois(write(rows.to_csv(index=False)))
    assert pois["category"].tolist() == ["pub; bar; cafe"]


@pytest.mark.parametrize(
    ("text", "closed", "private"),
    [
        (
            "element,id,shop,access\nnode,1,vacant,\nnode,2,books,private",
            [1, None],
            [None, 1],
        ),
        ("osm_id,shop,is_open\n1,vacant,1\n2,books,0", [1, 1], [None, None]),
        (
            "id,is_closed,business_status\n1,no,CLOSED_TEMPORARILY\n2,no,",
            [1, 0],
            [None, None],
        ),
        ("id,status,is_public\n1,Closed,yes\n2,1,no", [1, None], [None, 1]),
        ("id,open,confidence\n1,0,0\n2,9,1", [None, None], [None, None]),
    ],
)
def test_any_column_that_says_closed_or_private_counts(write, text, closed, private):
    pois = read_pois(write(text)).reindex(columns=["closed", "private"])
    assert (values(pois["closed"]), values(pois["private"])) == (closed, private)


def test_cuisine_and_purpose_are_handed_on(write):
    tags = {"amenity": "restaurant", "cuisine": "thai;noodle"}
    path = write({"elements": [{"type": "node", "id": 1, "tags": tags}]}, "p.json")
    assert read_pois(path)["cuisine"].tolist() == ["thai;noodle"]
    path = write("id,Purpose,Küche\na,food,ramen")
    row = read_pois(path, columns={"cuisine": "Küche"}).iloc[0]
    assert row.to_dict() == {"poi": "a", "cuisine": "ramen", "purpose": "food"}


def test_a_relation_lies_amid_its_members(write):
    text = """<osm>
    <node id="1" lat="1" lon="10"/><node id="2" lat="3" lon="12"/>
    <node id="3" lat="7" lon="11"/>
    <way id="1"><nd ref="1"/><nd ref="2"/></way>
    <relation id="8"><member type="relation" ref="9"/><tag k="tourism" v="zoo"/></relation>
    <relation id="9"><member type="way" ref="1"/><member type="node" ref="3"/>
    <member type="way" ref="404"/><tag k="shop" v="mall"/></relation></osm>"""
    with pytest.warns(InputWarning, match="4 entries that are no POIs"):
        pois = read_pois(write(text, "p.osm"))
    assert pois[["lat", "lon"]].to_numpy().tolist() == [[4, 11], [4, 11]]


# Times


def test_epochs_without_coordinates_take_a_zone(write):
    path = write("user,poi,time\nu,a,1736168400\nu,a,1751371200")
    zoned = read_checkins(path, timezone="America/New_York")
    assert clocks(zoned) == ["01-06 08:00", "07-01 08:00"]
    with pytest.warns(InputWarning, match="its clock is UTC's"):
        assert read_checkins(path)["time"].equals(zoned["time"])
    assert clocks(read_checkins(path, timezone="UTC"))[0] == "01-06 13:00"
    with pytest.raises(InputError, match="would move"):
        read_checkins(
            write("poi,time,lat,lon\na,1736168400,1,2"), timezone="Asia/Tokyo"
        )


def test_a_list_without_an_hour_is_kept():
    birds = read_checkins(CASES / "bird_lists.csv", columns={"user": None})
    assert birds["time"][2] == pd.Timestamp("2024-03-22")


@pytest.mark.parametrize("place", [",40.7,-74", ",,"])
@pytest.mark.parametrize(
    ("header", "timed", "dated", "options"),
    [
        ("date,time", "2024-03-01,10:00", "2024-03-05,NA", {}),
        ("date,time", "2024-03-01,10:00", "2024-03-05,", {"timezone": "Asia/Tokyo"}),
        ("date,time", "2024-03-01,15:00", "2024-03-05,", {"timezone": "UTC"}),
        ("time", "2024-03-01T10:00-05:00", "2024-03-05", {}),
        ("time (UTC+8)", "2024-03-01 10:00", "5 March 2024", {}),
        ("utc_time,utc_offset", "2024-03-01 15:00,-300", "2024-03-05,120", {}),
    ],
)
def test_a_date_alone_is_its_local_midnight(
    write, place, header, timed, dated, options
):
    path = write(
        f"poi,{header},lat,lon\na,{timed}{place}\n" + f"a,{dated}{place}\n" * 2
    )
    assert clocks(read_checkins(path, **options))[1:] == ["03-05 00:00"] * 2


def test_a_midnight_that_is_written_out_stays_an_instant(write, tmp_path):
    times = pd.to_datetime(["2024-03-01 10:00", "2024-03-02 00:00"])
    rows = pd.DataFrame({"poi": "a", "time": times, "lat": 40.7, "lon": -74})
    rows.to_excel(tmp_path / "v.xlsx", index=False)
    for path in (tmp_path / "v.xlsx", write(rows.to_csv(index=False))):
        found = read_checkins(path, timezone="UTC")["time"]
        assert found.tolist() == times.tz_localize("UTC").tolist()


def test_a_clock_that_is_always_blank(write):
    checkins = read_checkins(write("poi,date,time\na,2024-03-05,"))
    assert checkins["time"].tolist() == [pd.Timestamp("2024-03-05")]


def test_the_cameras_time_is_not_the_visits():
    visits = read_checkins(CASES / "camera_time.kml")
    assert visits["time"].tolist() == [pd.Timestamp("2024-05-01 10:00Z")]


def test_overlands_log_and_trips_are_no_fixes():
    with pytest.warns(InputWarning, match="2 entries that are no GPS fixes"):
        fixes = read_positions(CASES / "overland_log.json")
    assert fixes["time"].dt.strftime("%H:%M").tolist() == ["08:00", "12:01"]


# Messages and people


def test_hours_are_not_times_and_a_year_may_be_out_of_range():
    with pytest.raises(InputError, match=r"pass columns=\{'time': 'created'\}"):
        read_checkins(CASES / "charging.csv")
    with pytest.raises(InputError, match=r"line 2.*year that is out of range"):
        read_checkins(CASES / "charging.csv", columns={"time": "created"})


def test_a_header_in_another_language():
    with pytest.raises(InputError, match=r"its header.*\{'poi': .*, 'time': "):
        read_checkins(CASES / "viajes.csv")


def test_a_smooth_track_is_one_persons_and_two_walkers_are_not(write):
    assert read_positions(CASES / "logger_trigger.csv")["user"].tolist() == ["me"] * 120
    rows = pd.read_csv(CASES / "logger_trigger.csv")
    rows["RCR"] = np.tile(["B", "T"], 60)
    rows.loc[(rows["RCR"] == "T") & (rows.index > 100), "LONGITUDE"] += 0.005
    with pytest.raises(InputError, match="'RCR' may tell several people apart"):
        read_positions(write(rows.to_csv(index=False)))


# Text


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp874", ["ร้านก๋วยเตี๋ยว", "ตลาดนัด", "สวนสาธารณะ"]),
        ("iso2022_jp", ["東京駅", "すし屋", "ラーメン横丁"]),
        ("cp932", ["東京駅", "すし屋①", "ラーメン横丁"]),
        ("cp949", ["서울역", "김밥천국", "국립중앙박물관"]),
        ("cp1250", ["Łazienki", "Gdańsk Główny", "Plac Świętokrzyski"]),
    ],
)
def test_a_code_page_is_found_however_late_it_shows(write, encoding, names):
    rows = pd.DataFrame({"name": ["Mill Pond"] * 20_000 + names}).rename_axis("id")
    with pytest.warns(InputWarning, match="not Unicode"):
        pois = read_pois(write(rows.to_csv().encode(encoding)))
    assert pois["name"].tolist() == rows["name"].tolist()


def test_two_encodings_in_one_file_are_refused(write):
    data = "poi,time\né,2024-03-01\n".encode() + b"a,2024-03-01\n" * 9_000
    with pytest.raises(InputError, match="Name its encoding"):
        read_checkins(write(data + b"caf\xe9,2024-03-01\n"))


def test_a_quote_that_stays_open_in_a_large_file(write):
    text = 'poi,time\na,2024-03-01\n"b,2024-03-01\n' + "a,2024-03-01\n" * 700_000
    with pytest.raises(InputError, match="line 3: a quote runs on"):
        read_checkins(write(text))


@pytest.mark.parametrize("title", ["", "Venues\n"])
@pytest.mark.parametrize("end", ["", "\n"])
def test_the_last_quote_must_close(write, title, end):
    text = f"{title}id,name\n1,Owl\n"
    assert read_pois(write(f'{text}2,"Elm\n"{end}'))["name"].tolist() == ["Owl", "Elm"]
    for row in ('2,"Elm', '"2,Elm', '2,"Elm\n3'):
        with pytest.raises(
            InputError, match=f"line {3 + bool(title)}: a quote runs on"
        ):
            read_pois(write(text + row + end))


@pytest.mark.parametrize(
    "cell",
    [
        json.dumps(["Men's Store", "Café, Bar"]),
        str(["Men's Store", "Café, Bar"]),
        str(np.array(["Men's Store", "Café, Bar"])),
        str([{"name": "Men's Store"}, {"name": "Café, Bar"}]),
    ],
)
def test_a_list_in_a_cell(write, cell):
    path = write(pd.DataFrame({"id": ["a"], "category": cell}).to_csv(index=False))
    assert read_pois(path)["category"].tolist() == ["Men's Store; Café, Bar"]


# A phone's timeline


def timeline(*visits, day=1):
    """Return an iOS export of (id, latitude, label) visits."""
    return [
        {
            "startTime": f"2024-06-0{day}T1{hour}:00:00-05:00",
            "endTime": f"2024-06-0{day}T1{hour}:30:00-05:00",
            "visit": {
                "topCandidate": {
                    "placeID": f"ChIJ{poi}",
                    "placeLocation": f"geo:{lat},-87.9",
                    "semanticType": label,
                }
            },
        }
        for hour, (poi, lat, label) in enumerate(visits)
    ]


def test_a_timelines_places_have_names_that_their_owner_can_read(write):
    visits = [("h", 41.1, "Unknown"), ("w", 41.2, "Inferred Work"), ("h", 41.1, "Home")]
    visits += [("c", 41.3, "Unknown"), ("m", 41.4, "Unknown"), ("x", 41.5, "Unknown")]
    path = write(timeline(*visits), "location-history.json")
    venues = pd.DataFrame(
        {
            "name": ["Shop Below", "Fig Tree", "Mum", "Too Far"],
            "lat": [41.1, 41.3002, 41.4, 41.501],
            "lon": -87.9,
            "private": [False, False, True, False],
        }
    )
    found = read_checkins(path, pois=venues)
    assert found["poi"].tolist() == [f"ChIJ{poi}" for poi, *_ in visits]
    names = ["Home", "Work", "Home", "Fig Tree", "Mum", "Near 41.5000, -87.9000"]
    assert found["name"].tolist() == names
    assert found["private"].tolist() == [True, False, True, False, True, False]


def test_no_one_is_told_where_another_works(write):
    write(timeline(("w", 41.2, "Work")), "ann.json")
    folder = write(timeline(("w", 41.2, "Unknown"), day=2), "bo.json").parent
    names = read_checkins(folder, columns={"user": "file"})["name"]
    assert set(names) == {"Near 41.2000, -87.9000"}


# What a header does not say


def test_peoples_names_do_not_become_a_places(write):
    rows = [f"2024-03-01 08:0{i},{i},Person {i},Main" for i in range(3)]
    path = write("\n".join(["Timestamp,user_id,Name,Location", *rows]))
    with pytest.warns(InputWarning, match="people's names"):
        assert "name" not in read_checkins(path)
    assert read_checkins(path, columns={"name": "Name"})["name"][0] == "Person 0"


def test_a_renamed_venue_keeps_its_names(write):
    rows = [
        f"2024-03-0{day},{user},{poi}{day // 5},{poi}"
        for day in range(1, 9)
        for user in "ab"
        for poi in "pqr"
    ]
    assert (
        read_checkins(write("\n".join(["date,user,name,poi", *rows])))["name"].nunique()
        == 6
    )


@pytest.mark.parametrize("header", ["venue_name", "place"])
def test_neighbours_homes_are_not_one_place(write, header):
    rows = [
        f"{user},Home,2024-03-01 19:00,51.60{i},-0.1" for i, user in enumerate("abc")
    ]
    found = read_checkins(write("\n".join([f"user,{header},time,lat,lon", *rows])))
    assert values(found["poi"]) == ["Home (a)", "Home (b)", "Home (c)"]
    assert found["private"].all()


@pytest.mark.parametrize("header", ["venue_name", "place"])
@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("", ["Club (51.520, -0.120)", "Club"]),
        ("Club,51.5206,-0.12,no", ["Club (51.521, -0.120)", "Club (51.581, -0.120)"]),
    ],
)
def test_branches_are_matched_with_a_catalogues(write, header, listed, expected):
    rows = [f"a,Club,2024-03-01 19:00,{lat},-0.12" for lat in (51.52, 51.58)]
    path = write("\n".join([f"user,{header},time,lat,lon", *rows]))
    venues = write(
        f"name,lat,lon,private\nClub,51.5806,-0.12,yes\n{listed}", "venues.csv"
    )
    with pytest.warns(InputWarning, match="several places"):
        found = read_checkins(path, pois=venues)
    assert (values(found["poi"]), found["private"][1]) == (expected, True)


@pytest.mark.parametrize(
    ("header", "cells", "closed"),
    [
        ("active", "yes no pending", [False, True, None]),
        ("open", "yes no closed", [False, True, True]),
        ("active", "Active Inactive", [False, True]),
        ("status", "open Closed-moved pending", [False, True, None]),
        ("closed_date", "NA 2020-01-01", [False, True]),
    ],
)
def test_an_odd_cell_cancels_no_closure(write, header, cells, closed):
    rows = [f"p{i},{cell}" for i, cell in enumerate(cells.split())]
    assert (
        values(read_pois(write("\n".join([f"id,{header}", *rows])))["closed"]) == closed
    )


@pytest.mark.parametrize(
    ("read", "text", "lacking"),
    [
        (read_checkins, "user,poi,Date,Time In\na,p,2024-03-25,18:00", "clock times"),
        (read_pois, "id,business_hours\np,Mo-Fr 09:00-17:00", "opening hours"),
        (
            read_checkins,
            "user,Station,start,end,lat,lon\na,Elm,2024-03-25 10:00,2024-03-25 11:00,1,2",
            "ids of POIs",
        ),
    ],
)
def test_a_column_that_may_matter_is_asked_about(write, read, text, lacking):
    with pytest.warns(InputWarning, match=f"without {lacking}"):
        read(write(text))


def test_a_column_of_am_and_pm(write):
    path = write(
        "user,poi,Date,Time,AM/PM\na,p,2024-03-25,6:00,PM\na,p,2024-03-26,6:00,AM"
    )
    assert read_checkins(path)["time"].dt.hour.tolist() == [18, 6]


def test_roads_and_houses_are_no_venues(write):
    tags = [
        {"amenity": "cafe", "building": "house"},
        {"highway": "bus_stop"},
        {"railway": "station"},
        {"highway": "crossing"},
        {"building": "house", "name": "The Smiths"},
    ]
    nodes = [
        {"type": "node", "id": i, "lat": 1, "lon": 2, "tags": t}
        for i, t in enumerate(tags)
    ]
    with pytest.warns(InputWarning, match="2 entries"):
        assert values(read_pois(write({"elements": nodes}, "city.json"))["poi"]) == [
            "0",
            "1",
            "2",
        ]
