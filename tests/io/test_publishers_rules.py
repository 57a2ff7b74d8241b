"""What a file must say for a place to be private or closed. All its places are invented."""

import json

import pandas as pd
import pytest

from poiest import InputError, make_baseline, read_checkins, read_pois

pytestmark = pytest.mark.filterwarnings("ignore:Some answers have fewer")


@pytest.fixture
def write(tmp_path):
    """Return a function that saves some rows as a CSV file, and returns its path."""

    def write(rows, name="table.csv"):
        pd.DataFrame(rows).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write


def flags(table, column):
    """Return a column as True, False, and None where it says nothing."""
    cells = table.get(column, [None] * len(table))
    return [None if pd.isna(cell) else bool(cell) for cell in cells]


def shown_to_a_stranger(pois):
    visit = pd.DataFrame({"user": ["ben"], "poi": "kiosk", "time": "2024-05-06 12:00"})
    answer = make_baseline("popular", pois=pois).fit(visit).predict_topk(k=99)
    return set(answer["poi"]) - {"kiosk"}


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_of_foursquares_flags_only_privatevenue_changes_anything(tmp_path, suffix):
    unresolved = {
        "flat": ["privatevenue"],
        "office": ["duplicate", "privatevenue"],
        "bar": ["closed", "doesnt_exist"],
        "cafe": None,
    }
    table = pd.DataFrame(
        unresolved.items(), columns=["fsq_place_id", "unresolved_flags"]
    )
    getattr(table, f"to_{suffix[1:]}")(
        path := tmp_path / f"places{suffix}", index=False
    )
    pois = read_pois(path)
    # The others say nothing: false would vouch for them, even for a home.
    assert flags(pois, "private") == [True, True, None, None]
    assert shown_to_a_stranger(pois) == {"bar", "cafe"}


USES = "amenity shop tourism leisure historic craft healthcare office".split()  # noqa: SIM905
CLOSED = [
    {"shop": "vacant"},
    *({state: "yes", "amenity": "pub"} for state in ["disused", "abandoned", "closed"]),
    *({f"{state}:amenity": "pub"} for state in ["abandoned", "was", "closed"]),
    *({f"disused:{use}": "something"} for use in USES),
]
PRIVATE = [{"leisure": "swimming_pool", "access": "private"}]
NEITHER = [
    {"shop": "books"},
    {"name": "A place with no use"},
    {"amenity": "pub", "disused": "no"},
    {"amenity": "pub", "access": "customers"},
    *({"disused:amenity": "bank", use: "something"} for use in USES),
]


@pytest.mark.parametrize("layout", ["a column for each tag", "Overpass"])
def test_openstreetmaps_tags_close_a_place_or_make_it_private(layout, write, tmp_path):
    places = CLOSED + PRIVATE + NEITHER
    if layout == "Overpass":
        node = {"type": "node", "lat": 48.0, "lon": 11.0}
        nodes = [node | {"id": n, "tags": tags} for n, tags in enumerate(places)]
        (path := tmp_path / "export.json").write_text(json.dumps({"elements": nodes}))
    else:
        path = write([{"id": n} | tags for n, tags in enumerate(places)])
    pois = read_pois(path)
    assert flags(pois, "closed") == [tags in CLOSED or None for tags in places]
    assert flags(pois, "private") == [tags in PRIVATE or None for tags in places]
    assert shown_to_a_stranger(pois) == {str(places.index(tags)) for tags in NEITHER}


@pytest.mark.parametrize(
    "columns",
    [
        {"@id": "node/1", "shop": "vacant"},
        {"osm_id": 1, "shop": "vacant"},
        {"id": 1, "tourism": "hotel", "disused": "yes"},
    ],
)
def test_openstreetmap_is_recognised_without_amenity(columns, write):
    assert flags(read_pois(write([columns])), "closed") == [True]


def test_openstreetmaps_own_private_and_closed_tags_are_not_our_columns(write):
    tags = {"id": 1, "amenity": "parking", "private": "residents", "closed": "at night"}
    pois = read_pois(write([tags]))
    assert flags(pois, "private") == flags(pois, "closed") == [None]


def test_overpass_gives_its_opening_hours(tmp_path):
    tags = {"amenity": "pub", "opening_hours": "Mo 18:00-23:00"}
    nodes = [{"type": "node", "id": 1, "lat": 48.0, "lon": 11.0, "tags": tags}]
    (path := tmp_path / "export.json").write_text(json.dumps({"elements": nodes}))
    assert read_pois(path)["opening_hours"].tolist() == ["Mo 18:00-23:00"]


def test_yelps_list_of_hours_is_read_from_parquet(tmp_path):
    business = {"business_id": "a", "categories": "Bars", "hours": ["Monday 8:0-17:0"]}
    pd.DataFrame([business]).to_parquet(path := tmp_path / "yelp.parquet")
    assert read_pois(path)["opening_hours"][0].startswith("Mo 08:00-17:00; Tu off")


def test_a_flag_of_your_own_overrules_the_publishers_but_a_gap_does_not(write):
    path = write({"osm_id": [1, 2], "shop": "vacant", "closed": [False, None]})
    assert flags(read_pois(path), "closed") == [False, True]


def test_a_column_that_is_named_or_left_out_overrules_the_publishers(write):
    path = write([{"osm_id": 1, "shop": "vacant", "access": "private", "gone": False}])
    pois = read_pois(path, columns={"closed": "gone"})
    assert (flags(pois, "closed"), flags(pois, "private")) == ([False], [True])
    assert "closed" not in read_pois(path, columns={"closed": None})


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("business_status", {"CLOSED_PERMANENTLY": True, "OPERATIONAL": False}),
        ("business_status", {"CLOSED_TEMPORARILY": True, "active": False}),
        ("operating_status", {"permanently_closed": True, "open": False}),
        ("operating_status", {"closed": True, "operating": False, "unsure": None}),
        ("is_open", {"0": True, "1": False, "": None}),
        ("date_closed", {"2020-01-31": True, "2199-01-31": False, "": False}),
        ("date_closed", {"yes": True, "0": False, "unsure": None}),
        ("closed_on", {"31/01/2020": True, "": False}),
        ("closed", {"2020-01-31": True, "2199-01-31": False, "no": False}),
    ],
)
def test_a_closure_is_a_flag_a_status_or_a_date_that_has_come(column, cells, write):
    pois = read_pois(write({"poi": range(len(cells)), column: list(cells)}))
    assert flags(pois, "closed") == list(cells.values())


def test_a_place_is_closed_on_the_day_of_its_closing(write):
    today = f"{pd.Timestamp.now():%Y-%m-%d}"
    path = write({"poi": ["a", "b"], "date_closed": [today, f"{today} 23:59"]})
    assert flags(read_pois(path), "closed") == [True, True]


def test_a_column_that_says_active_means_the_opposite_of_closed(write):
    path = write({"poi": ["a", "b"], "active": [True, False]})
    pois = read_pois(path, columns={"closed": "active"})
    assert flags(pois, "closed") == [False, True]


def test_spellings_of_true_and_false(write):
    true = ["TRUE", "yes", "Y", "t", "1", "1.0", "WAHR", "VRAI"]
    false = ["FALSE", "no", "N", "f", "0", "0.0", "FALSCH", "FAUX"]
    pois = read_pois(write({"poi": range(17), "private": [*true, *false, ""]}))
    assert flags(pois, "private") == [True] * 8 + [False] * 8 + [None]


@pytest.mark.parametrize("cell", ["open", "2199-01-31", "perhaps"])
def test_nothing_but_false_vouches_for_a_place(cell, write):
    with pytest.raises(InputError, match="neither true nor false"):
        read_pois(write({"poi": ["flat"], "private": cell}))


def test_a_catalogues_categories_vouch_for_no_place(write):
    path = write({"poi": ["flat", "dorm"], "category": ["Home (private)", "Dormitory"]})
    assert shown_to_a_stranger(read_pois(path)) == set()


def test_joining_files_that_say_nothing_vouches_for_no_place(write):
    homes = write([{"poi": "flat", "category": "Home"}], "homes.csv")
    venues = write([{"poi": "cafe", "name": "Fig Tree"}], "venues.csv")
    assert shown_to_a_stranger(read_pois([homes, venues])) == {"cafe"}


VISITS = {"user": "ana", "poi": ["flat", "cafe"], "time": ["2024-05-06", "2024-05-07"]}


def test_foursquares_category_marks_a_home_and_leaves_other_marks_alone(write):
    rows = VISITS | {"category": ["Home (private)", "Cafe"]}
    assert flags(read_checkins(write(rows)), "private") == [True, False]
    assert "private" not in read_checkins(write(rows), columns={"private": None})
    assert (
        flags(read_checkins(write(rows | {"private": True})), "private") == [True] * 2
    )


def test_a_home_that_the_check_ins_or_the_catalogue_mark_is_private(write):
    checkins = write(VISITS | {"private": [True, False]})
    pois = write({"poi": ["flat", "cafe"], "private": [None, True]}, "pois.csv")
    assert flags(read_checkins(checkins, pois=pois), "private") == [True, True]


def test_a_files_marks_survive_beside_a_file_that_has_none(write):
    marked = write(VISITS | {"private": [True, False]}, "may.csv")
    unmarked = write([{"user": "ben", "poi": "bar", "time": "2024-06-01"}], "june.csv")
    checkins = read_checkins([marked, unmarked])
    assert flags(checkins, "private") == [True, False, False]


def test_swarms_private_venue_is_private_but_its_private_check_in_is_not(write):
    rows = {
        "venueId": ["flat", "cafe"],
        "createdAt": ["2024-05-06 12:00", "2024-05-07 12:00"],
        "timeZoneOffset": 120,
        "venuePrivate": [True, False],
        "private": [False, True],
    }
    assert flags(read_checkins(write(rows)), "private") == [True, False]


@pytest.mark.parametrize(
    "marks", [{}, {"private": [True, False]}, {"category": ["Home (private)", "Cafe"]}]
)
def test_a_place_made_of_stops_is_private_below_five_visitors(write, marks):
    stops = [
        {"user": user, "lat": lat, "lon": 11.0}
        | {"time": f"2024-05-0{day} 12:00", "end": f"2024-05-0{day} 13:00"}
        for day, lat, visitors in [(6, 48.0, 4), (7, 48.1, 5)]
        for user in range(visitors)
    ]
    for name, (first, other) in marks.items():  # which vouch for no other row's place
        stops = [stop | {name: other if i else first} for i, stop in enumerate(stops)]
    assert flags(read_checkins(write(stops)), "private") == [True] * 4 + [False] * 5


def test_a_file_without_flags_neither_vouches_for_its_places_nor_opens_them(tmp_path):
    (tmp_path / "a.csv").write_text("poi,private,closed\ncafe,false,false\n")
    (tmp_path / "b.csv").write_text("poi,category\nflat,Home (private)\n")
    flags = read_pois(tmp_path).set_index("poi")[["private", "closed"]]
    assert flags.loc["flat"].isna().all()
    assert flags.loc["cafe"].tolist() == [False, False]
