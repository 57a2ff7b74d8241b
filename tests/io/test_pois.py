"""Catalogues, and geometry as GeoPandas writes it."""

import sys

import numpy as np
import pandas as pd
import pytest

from poiest.exceptions import InputError, InputWarning
from poiest.io import read_checkins, read_pois, read_positions

pytestmark = pytest.mark.filterwarnings("error::poiest.exceptions.InputWarning")

CATALOGUE = """\
id,Venue Name,lat,lng,closed,is_private,opening_hours,price,rating,zip,wifi,version,ref
7.0,Louvre,48.86,2.34,no,,Mo-Fr 09:00-18:00,2,4.5,02134,true,1.1,9007199254740993
007,Home,,,yes,TRUE,,3,n/a,75001,false,1.10,
"""
LAT, LON = [48.86, -33.85], [2.34, 151.21]


@pytest.fixture
def write(tmp_path):
    def write(text, name="venues.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write


def test_catalogue(write):
    pois = read_pois(write(CATALOGUE))
    expected = {
        "poi": ["7", "007"],
        "lat": [48.86, None],
        "lon": [2.34, None],
        "name": ["Louvre", "Home"],
        "closed": [False, True],
        "private": [None, True],
        "opening_hours": ["Mo-Fr 09:00-18:00", None],
        "price": [2, 3],
        "rating": [4.5, None],
        "zip": ["02134", "75001"],
        "wifi": [True, False],
        "version": ["1.1", "1.10"],
        "ref": ["9007199254740993", None],
    }
    assert list(pois) == list(expected)
    assert pois.astype(object).where(pois.notna(), None).to_dict("list") == expected
    assert [pois[name].dtype.kind for name in ("closed", "price", "rating")] == [
        "b",
        "i",
        "f",
    ]


def test_parquet_columns_keep_their_types(tmp_path):
    columns = {"poi": [1.0, 2.0], "seats": pd.array([3, None]), "code": ["1", "2"]}
    pd.DataFrame(columns | {"logo": [b"\xff", b"\xfe"]}).to_parquet(tmp_path / "p.pq")
    pois = read_pois(tmp_path / "p.pq")
    assert pois.iloc[0].tolist() == [1, 3, "1", b"\xff"]
    assert [pois[name].dtype for name in ("poi", "seats")] == ["int64", "Int64"]


def test_the_catalogue_fills_checkins(write):
    visits = write("poi,time\n007,2024-01-15\n7,2024-01-16", "visits.csv")
    for pois in (write(CATALOGUE), read_pois(write(CATALOGUE))):
        with pytest.warns(InputWarning, match=r"\['closed', 'opening_hours'\]"):
            checkins = read_checkins(visits, pois=pois)
        assert checkins["name"].tolist() == ["Home", "Louvre"]
        assert checkins["private"].tolist() == [True, False]


@pytest.mark.parametrize(
    ("text", "seats"),
    [
        ("id;rating;seats\na;4,5;1.200", 1200),
        ('id,rating,seats\na,4.5,"1,200"', 1200),
        ("id;rating;seats\na;4,5;1,200", 1.2),
        ("id;seats\na;1,200", "1,200"),
    ],
)
def test_other_numbers_tell_thousands_from_decimals(write, text, seats):
    assert read_pois(write(text))["seats"].tolist() == [seats]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,price\na,1\na,1\na,2", "line 4.*other details"),
        ("id,price\na,1\n,2", "line 3.*is empty"),
        ("id,price\na,1\nTotal,1", "line 3.*sums"),
        ("id,closed\na,Mondays", "neither true nor false.*columns={'closed': None}"),
        ("lat,lon\n1,2", "No poi column"),
        ("id,wkt\na,POINT (2 1)\nb,POINT (500000 4000000)", "line 3.*degrees"),
    ],
)
def test_mistakes(write, text, message):
    with pytest.raises(InputError, match=message) as raised:
        read_pois(write(text))
    assert "on_bad_rows" not in str(raised.value)


@pytest.fixture
def places():
    geopandas = pytest.importorskip("geopandas")
    columns = {"poi": ["a", "b"], "time": ["2024-01-15 08:00", "2024-01-16 08:00"]}
    return geopandas.GeoDataFrame(
        columns, geometry=geopandas.points_from_xy(LON, LAT), crs=4326
    )


def check_points(table):
    np.testing.assert_allclose(table[["lat", "lon"]].T, [LAT, LON], atol=1e-6)


@pytest.mark.parametrize("crs", [4326, 3857])
@pytest.mark.parametrize("kind", ["geojson", "WKB", "geoarrow", "ewkt"])
def test_points_in_any_crs(tmp_path, places, kind, crs):
    places = places.to_crs(crs)
    if kind == "geojson":
        (path := tmp_path / "p.geojson").write_text(places.to_json())
    elif kind == "ewkt":
        text = pd.DataFrame(places.to_wkt(rounding_precision=9))
        text["center"] = f"SRID={crs};" + text.pop("geometry")
        text.to_csv(path := tmp_path / "p.csv", index=False)
    else:
        places = places.rename_geometry("shape")
        places.to_parquet(
            path := tmp_path / "p.parquet",
            geometry_encoding=kind,
            write_covering_bbox=True,
        )
    for read in (read_pois, read_checkins):
        check_points(read(path))
    assert set(read_pois(path)) <= {"poi", "lat", "lon", "time", "id"}
    check_points(read_positions(path, columns={"user": "poi"}))


@pytest.mark.parametrize("kind", ["geojson", "parquet", "wkt", "hex"])
def test_a_shape_counts_as_its_centre_but_is_no_fix(tmp_path, places, kind):
    places.geometry = [point.buffer(0.001) for point in places.geometry]
    path = tmp_path / f"p.{kind}"
    if kind == "geojson":
        path.write_text(places.to_json())
    elif kind == "parquet":
        places.to_parquet(path)
    else:
        (places.to_wkt() if kind == "wkt" else places.to_wkb(hex=True)).to_csv(path)
    check_points(read_pois(path))
    with pytest.raises(InputError, match="is not a point"):
        read_positions(path)


def test_a_geodataframe_of_pois(write, places):
    visits = write("poi,time\na,2024-01-15\nb,2024-01-16")
    check_points(read_checkins(visits, pois=places.to_crs(3857)))


def test_the_error_names_the_extra(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "shapely", None)
    with pytest.raises(InputError, match=r"poiest\[geo\]"):
        read_pois(write('id,geometry\na,"LINESTRING (0 0, 1 1)"'))


def test_an_empty_cell_does_not_make_a_private_place_public(tmp_path):
    (tmp_path / "changes.csv").write_text("poi,private,closed\na,,no\nb,yes,\n")
    changes = read_pois(tmp_path / "changes.csv")
    assert changes["private"].isna().tolist() == [True, False]
    assert changes["closed"].isna().tolist() == [False, True]
