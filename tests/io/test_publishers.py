"""Catalogues as their publishers write them. Everything in them is invented."""

import datetime
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from poiest import load, make_baseline, save
from poiest.exceptions import InputError, InputWarning
from poiest.io import read_checkins, read_pois

pytestmark = [
    pytest.mark.filterwarnings("error::poiest.exceptions.InputWarning"),
    pytest.mark.filterwarnings(
        "ignore:Some answers have fewer", "ignore:at= changes nothing"
    ),
]

CASES = Path(__file__).parents[1] / "cases"
IDS, NAMES = ["v1", "v2", "v3"], ["Fig Tree", "Dock Diner", "Mill Bakery"]


def fitted(pois):
    return make_baseline("frequency", pois=pois).fit(
        read_checkins(CASES / "visits.csv")
    )


def answer(model, at="2023-04-24 20:00", **conditions):
    return model.predict_topk(users=["u0"], k=3, at=at, **conditions)["poi"].tolist()


def values(column):
    return column.astype(object).where(column.notna(), None).tolist()


@pytest.mark.parametrize(
    ("name", "category"),
    [
        ("yelp_business.json", "Cafes; Restaurants"),
        ("overture_places.geojson", "cafes"),
        ("fsq_os_places.csv", "Cafes; Dining"),
    ],
)
def test_closed_venues_are_never_recommended(name, category):
    pois = read_pois(CASES / name)
    assert (pois["poi"].tolist(), pois["name"].tolist()) == (IDS, NAMES)
    assert pois["category"][0] == category
    assert answer(fitted(pois), "2023-04-24 12:00") == ["v3", "v1"]


@pytest.mark.parametrize("flat", [False, True])
def test_yelp(tmp_path, flat):
    path = CASES / "yelp_business.json"
    if flat:
        pd.read_json(path, lines=True).to_csv(path := tmp_path / "y.csv", index=False)
    model = fitted(read_pois(path))
    assert answer(model, "2023-04-24 08:00", where={"category": "Restaurants"}) == [
        "v1"
    ]
    assert (
        answer(model, "2023-04-24 15:30") == answer(model, "2023-04-25 12:00") == ["v3"]
    )
    named = read_pois(path, columns={"closed": "is_open"})
    assert named["closed"].tolist() == [False, True, False]


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize(
    ("flag", "hours"),
    [
        ("open", {"Monday": {"close": "17:00", "open": "08:00"}}),
        ("is_open", ["Monday 8:0-17:0"]),
    ],
)
def test_yelps_earlier_releases(tmp_path, flag, hours, flat):
    frame = pd.DataFrame({"business_id": IDS[:2], flag: [True, False]}).assign(
        hours=[hours, None], categories=["Food, Beer, Wine & Spirits", "Bars;Pubs"]
    )
    frame.to_json(tmp_path / "y.json", orient="records", lines=True)
    frame.to_csv(tmp_path / "y.csv", index=False)
    pois = read_pois(tmp_path / ("y.csv" if flat else "y.json"))
    assert pois["closed"].tolist() == [False, True]
    assert pois["opening_hours"][0].startswith("Mo 08:00-17:00; Tu off")
    assert pois["category"].tolist() == ["Food; Beer, Wine & Spirits", "Bars; Pubs"]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (
            {"fsq_place_id": "a", "fsq_category_labels": "['A > B, C, and D', E > F]"},
            "B, C, and D; A; F; E",
        ),
        (
            {"placekey": "a", "location_name": "b", "top_category": "A, B, and C"}
            | {"category_tags": "Thai Food,Lunch"},
            "A, B, and C; Thai Food; Lunch",
        ),
        (
            {"id": "a", "names.primary": "b", "taxonomy.primary": "pub"}
            | {"taxonomy.hierarchy": '["food_and_drink", "bar", "pub"]'},
            "pub; bar; food_and_drink",
        ),
    ],
)
def test_every_category_is_read_whole(tmp_path, columns, expected):
    pd.DataFrame([columns]).to_csv(tmp_path / "p.csv", index=False)
    assert read_pois(tmp_path / "p.csv")["category"].tolist() == [expected]


def test_a_node_and_a_way_with_one_number(tmp_path):
    path = tmp_path / "p.csv"
    path.write_text("element,id,amenity,category\nnode,1,cafe,\nway,1,pub,own\n")
    assert read_pois(path)[["poi", "category"]].to_numpy().tolist() == [
        ["node/1", "cafe"],  # another row's own category does not empty this one's
        ["way/1", "own"],
    ]
    path.write_text("osm_id,fclass,lat,lon\n1,cafe,1,2\n1,bar,1,2\n1,park,3,4\n")
    with pytest.warns(InputWarning, match="in several places"):
        assert read_pois(path)["category"].tolist() == ["cafe; bar", "park"]


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
def test_overture_and_foursquare_with_nested_columns(tmp_path, suffix):
    overture = {
        "id": IDS[:2],
        "names": [{"primary": name} for name in NAMES[:2]],
        "taxonomy": [{"primary": "tapas_bar", "alternates": ["cafe"]}, None],
        "basic_category": ["bar", None],
        "addresses": [[{"locality": "Elm"}], None],
        "operating_status": ["open", "temporarily_closed"],
    }
    foursquare = {
        "fsq_place_id": IDS[:2],
        "name": NAMES[:2],
        "fsq_category_labels": [["bar > tapas_bar", "cafe"], None],
        "date_closed": [datetime.date(2199, 1, 1), datetime.date(2020, 1, 1)],
    }
    for columns in (overture, foursquare):
        frame = pd.DataFrame(columns).assign(latitude=44.2, longitude=-93.3)
        getattr(frame, f"to_{suffix[1:]}")(tmp_path / f"p{suffix}", index=False)
        pois = read_pois(tmp_path / f"p{suffix}")
        assert values(pois["category"]) == ["tapas_bar; bar; cafe", None]
        assert pois["name"].tolist() == NAMES[:2]
        save(fitted(pois), tmp_path / "model")
        assert answer(load(tmp_path / "model")) == ["v3", "v1"]


def test_safegraph(tmp_path):
    week = {day: [] for day in ("Tue", "Wed", "Thu", "Sat", "Sun")}
    week |= {"Mon": [["8:00", "12:00"], ["14:00", "24:00"]], "Fri": [["0:00", "2:30"]]}
    columns = {
        "PLACEKEY": IDS,
        "PARENT_PLACEKEY": [None, "v1", None],
        "LOCATION_NAME": NAMES,
        "TOP_CATEGORY": "Museums, Historical Sites, and Similar Institutions",
        "SUB_CATEGORY": ["Museums", None, None],
        "OPEN_HOURS": [json.dumps(week), None, None],
        "CLOSED_ON": [None, "2021-03", None],
    }
    pd.DataFrame(columns).to_csv(tmp_path / "core_poi.csv.gz", index=False)
    pois = read_pois(tmp_path / "core_poi.csv.gz")
    assert (pois["poi"].tolist(), pois["name"].tolist()) == (IDS, NAMES)
    assert pois["category"][0] == f"Museums; {columns['TOP_CATEGORY']}"
    assert pois["closed"].tolist() == [False, True, False]
    assert pois["opening_hours"][0].startswith("Mo 08:00-12:00,14:00-24:00; Tu off")


def test_overpass_turbo():
    pois = read_pois(CASES / "overpass_hours.geojson")
    assert pois["category"].tolist() == ["cafe"] * 3
    with pytest.warns(InputWarning, match="cannot be read.*17:00-late") as caught:
        model = fitted(pois)
    assert len(caught) == 1
    assert set(answer(model, "2023-04-24 12:00")) == set(IDS)
    assert answer(model) == ["v2"]
    assert "v2" in answer(fitted(read_pois(CASES / "late_bar.csv")), "2023-04-29 00:30")


@pytest.mark.parametrize("suffix", [".json", ".osm"])
def test_overpass_itself(tmp_path, suffix):
    bounds = {"minlat": 4, "maxlat": 6, "minlon": 5, "maxlon": 7}
    elements = [
        {
            "type": "node",
            "id": 1,
            "lat": 1,
            "lon": 2,
            "tags": {"amenity": "pub", "shop": "wine", "name": "Owl", "loc_name": "x"},
        },
        {
            "type": "way",
            "id": 1,
            "center": {"lat": 3, "lon": 4},
            "tags": {"disused:amenity": "pub"},
        },
        {
            "type": "way",
            "id": 2,
            "bounds": bounds,
            "tags": {"leisure": "pitch", "access": "private", "private": "residents"},
        },
        {"type": "way", "id": 4, "nodes": [1, 3], "tags": {"shop": "books"}},
        {"type": "node", "id": 3, "lat": 2, "lon": 3},
    ]

    def xml(tag, entry):
        inner = [xml("tag", {"k": k, "v": v}) for k, v in entry.get("tags", {}).items()]
        inner += [xml(k, entry[k]) for k in ("center", "bounds") if k in entry]
        inner += [xml("nd", {"ref": node}) for node in entry.get("nodes", [])]
        own = (f' {k}="{v}"' for k, v in entry.items() if isinstance(v, int | str))
        return f"<{tag}{''.join(own)}>{''.join(inner)}</{tag}>"

    (path := tmp_path / f"export{suffix}").write_text(
        json.dumps({"version": 0.6, "elements": elements})
        if suffix == ".json"
        else f"<osm>{''.join(xml(e['type'], e) for e in elements)}</osm>"
    )
    with pytest.warns(InputWarning, match="1 entry that is no POI"):
        pois = read_pois(path)
    assert {name: values(column) for name, column in pois.iloc[:, :7].items()} == {
        "poi": ["node/1", "way/1", "2", "4"],
        "lat": [1, 3, 5, 1.5],
        "lon": [2, 4, 6, 2.5],
        "category": ["pub; wine", None, "pitch", "books"],
        "name": ["Owl", None, None, None],
        "closed": [None, True, None, None],
        "private": [None, None, True, None],
    }


def test_geofabrik(tmp_path):
    pois = read_pois(CASES / "geofabrik_pois.geojson")
    assert pois["poi"].tolist() == ["9001", "9002", "9003"]
    assert pois["category"].tolist() == ["cafe"] * 3

    points = pytest.importorskip("geopandas").read_file(
        CASES / "geofabrik_pois.geojson"
    )
    (folder := tmp_path / "region").mkdir()
    twice = pd.concat([points, points[:1].assign(fclass="hotel", code=2401)])
    twice.to_file(folder / "gis_osm_pois_free_1.shp")
    points.assign(osm_id=["1", "2", "3"]).to_file(folder / "gis_osm_roads_free_1.shp")
    with pytest.warns(InputWarning, match="Passed over 5 other files"):
        layer = read_pois(shutil.make_archive(folder, "zip", folder))
    assert layer["category"].tolist() == ["cafe; hotel", "cafe", "cafe"]
    assert layer[["poi", "lat", "lon"]].equals(pois[["poi", "lat", "lon"]])


def test_a_catalogue_that_a_spreadsheet_has_saved(tmp_path):
    text = (CASES / "fsq_os_places.csv").read_text()
    text = (
        text.replace("_", " ").replace("2022-11-30", "30 Nov 2022").replace(",", ", ")
    )
    (tmp_path / "p.csv").write_text(text)
    pois, expected = (
        read_pois(tmp_path / "p.csv"),
        read_pois(CASES / "fsq_os_places.csv"),
    )
    assert pois.iloc[:, :6].equals(expected.iloc[:, :6])


def test_an_owners_column_overrules_the_publishers(tmp_path):
    frame = pd.read_csv(CASES / "fsq_os_places.csv")
    frame.assign(closed=[1, 0, 0], category="a").to_csv(tmp_path / "p.csv", index=False)
    pois = read_pois(tmp_path / "p.csv")
    assert (pois["closed"].tolist(), set(pois["category"])) == ([1, 0, 0], {"a"})


def test_a_shape_on_the_date_line():
    geopandas = pytest.importorskip("geopandas")
    path = CASES / "date_line.geojson"
    assert read_pois(path).iloc[0].tolist() == ["a", pytest.approx(-16.795), 180]
    listed = make_baseline("popular", pois=geopandas.read_file(path))
    rows = pd.DataFrame({"poi": ["a"], "time": ["2024-01-01"]})
    assert listed.fit(rows).predict_topk(k=1)["lon"].tolist() == [180]


@pytest.mark.parametrize("footer", ["Ask if you need more", "```"])
def test_what_follows_a_catalogue_is_no_poi(tmp_path, footer):
    (tmp_path / "p.csv").write_text(f"poi,lat,lon\np1,1,2\np2,3,4\n\n{footer}\n")
    with pytest.raises(InputError, match=r"line 5.*starts a note"):
        read_pois(tmp_path / "p.csv")
