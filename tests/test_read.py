"""Files written by the standard library and by spreadsheets' own writers."""

import bz2
import csv
import gzip
import json
import lzma
import zipfile
from datetime import datetime
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from poiest.io._read import read_checkins

HEADER = ["user", "poi", "time", "lat", "lon", "name"]
ROWS = [
    ["007", "1", datetime(2024, 1, 15, 8, 30), 48.8584, 2.2945, "Chez Zoé, Paris"],
    ["NA", "02", datetime(2024, 2, 3, 19, 5), 40.7484, -73.9857, 'The "Top"'],
    ["007", "3", datetime(2024, 1, 2, 0, 0), -33.8568, 151.2153, "Opera"],
]
CLEAN = '''\
user,poi,time,lat,lon,name
007,1,2024-01-15 08:30:00,48.8584,2.2945,"Chez Zoé, Paris"
NA,02,2024-02-03 19:05:00,40.7484,-73.9857,"The ""Top"""
007,3,2024-01-02 00:00:00,-33.8568,151.2153,Opera
'''
GERMAN = '''\
Besuche, Stand 2024

User ID;venueId;Date;Time;Latitude;lng;Venue Name
007;1;15.01.2024;08:30;48,8584;2,2945;Chez Zoé, Paris
NA;02;03.02.2024;19:05;40,7484;-73,9857;"The ""Top"""
007;3;02.01.2024;00:00;-33,8568;151,2153;Opera
;;;;;;
'''


def table(rows=ROWS):
    return pd.DataFrame(rows, columns=HEADER).astype({"time": "datetime64[ns]"})


def check(checkins, expected=None):
    expected = table() if expected is None else expected
    assert checkins["time"].dtype == expected["time"].dtype
    assert_frame_equal(checkins, expected, check_dtype=False, check_exact=True)


@pytest.fixture
def write(tmp_path):
    def write(content, name="visits.csv"):
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(CLEAN, id="clean"),
        pytest.param(GERMAN, id="german"),
        pytest.param(CLEAN.encode("utf-8-sig"), id="bom"),
        pytest.param(CLEAN.encode("utf-16"), id="utf-16"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="crlf"),
        pytest.param(CLEAN.replace("\n", "\r"), id="cr"),
        pytest.param(CLEAN.replace("\n", "\n\n  \n"), id="blank-rows"),
        pytest.param(CLEAN.replace("\n", ",\n"), id="trailing-separator"),
        pytest.param(CLEAN.replace(",", ", ").replace(",  ", ", "), id="spaces"),
        pytest.param(CLEAN.replace("é", "e\u0301"), id="decomposed-accent"),
        pytest.param(CLEAN.replace("-73", "\N{MINUS SIGN}73"), id="minus-sign"),
        pytest.param(CLEAN.replace("Opera", "Opera\0\0"), id="nul-padding"),
        pytest.param("Name,Export\nDate,today\n\n" + CLEAN, id="details-above"),
    ],
)
def test_ordinary_files_give_the_clean_table(write, content):
    check(read_checkins(write(content)))


@pytest.mark.parametrize(
    ("suffix", "codec"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)]
)
def test_compressed(write, suffix, codec):
    data = codec.compress(CLEAN.encode())
    check(read_checkins(write(data, f"v.csv.{suffix}")))
    with pytest.raises(ValueError, match="whole file"):
        read_checkins(write(data[:-9], f"v.csv.{suffix}"))


def test_zip_must_hold_one_file(tmp_path):
    path = tmp_path / "v.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("v.csv", CLEAN)
    check(read_checkins(path))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("more.csv", CLEAN)
    with pytest.raises(ValueError, match=r"more\.csv.*unpack"):
        read_checkins(path)


def test_code_pages(write):
    with pytest.warns(UserWarning, match="Windows-1252.*encoding="):
        check(read_checkins(write(CLEAN.encode("cp1252"))))
    path = write(CLEAN.replace("Zoé", "Зои").encode("cp1251"))
    assert read_checkins(path, encoding="cp1251")["name"][0] == "Chez Зои, Paris"
    with pytest.raises(ValueError, match="encoding="):
        read_checkins(path, encoding="utf-8")


def test_json_lines(write):
    lines = [json.dumps(dict(zip(HEADER, r, strict=True)), default=str) for r in ROWS]
    lines[0] = lines[0].replace('"1"', "1")
    check(read_checkins(write("\n\n".join(lines), "v.jsonl")))
    with pytest.raises(ValueError, match="line 4: not a JSON object"):
        read_checkins(write("\n".join([*lines, '{"user"']), "v.jsonl"))


def test_excel(tmp_path):
    path, book = tmp_path / "v.xlsx", openpyxl.Workbook()
    for row in [[], ["My visits"], ["user", "poi", "date", *HEADER[2:]]]:
        book.active.append(row)
    for user, poi, time, *rest in ROWS:
        poi = int(poi) if poi == "1" else poi
        book.active.append([user, poi, time.date(), time.time(), *rest])
    book.create_sheet("Notes").append(["Exported on Monday"])
    book.save(path)
    check(read_checkins(path))

    book.copy_worksheet(book.active)["E5"] = "north"
    book.save(path)
    with pytest.raises(ValueError, match="sheet='Sheet'"):
        read_checkins(path)
    with pytest.raises(ValueError, match="row 5: column 'lat': 'north'"):
        read_checkins(path, sheet="Sheet Copy")


def test_parquet_ids_keep_their_type(tmp_path):
    path = tmp_path / "v.parquet"
    expected = table().assign(
        user=[2**60 + 1, 2, 3], poi=pd.Categorical(["a", "b", "a"])
    )
    expected["time"] = expected["time"].dt.tz_localize("UTC")
    tokyo = expected.assign(time=expected["time"].dt.tz_convert("Asia/Tokyo"))
    tokyo.set_index("user").to_parquet(path)
    assert_frame_equal(read_checkins(path).iloc[:, :5], expected.iloc[:, :5])

    tokyo.assign(user=pd.Series([2**60 + 1, None, 3], dtype=object)).to_parquet(path)
    with pytest.warns(UserWarning, match="row 2: column 'user' is empty"):
        users = read_checkins(path, on_bad_rows="skip")["user"]
    assert users.dtype == "int64"
    assert users.tolist() == [2**60 + 1, 3]


def test_columns_by_name_and_position(write):
    path = write(CLEAN.replace("user,poi,time", "Wer,Wo,Wann"))
    check(read_checkins(path, columns={"user": "Wer", "poi": "wo", "time": "Wann"}))
    path = write(CLEAN.partition("\n")[2])
    check(read_checkins(path, columns={role: i for i, role in enumerate(HEADER)}))
    assert "name" not in read_checkins(write(CLEAN), columns={"name": None})


def test_table_of_pois(write):
    visits = write(table()[HEADER[:3]].to_csv(index=False))
    pois = table()[["poi", "lon", "lat", "name"]][::-1].rename(columns={"poi": "id"})
    check(read_checkins(visits, pois=pois))
    check(read_checkins(visits, pois=write(pd.concat([pois] * 2).to_csv(), "p.csv")))
    renamed = pois.rename(columns={"lat": "y"})
    check(read_checkins(visits, pois=renamed, columns={"lat": "y"}))
    with pytest.raises(ValueError, match="line 2: column 'poi': '1' has no coord"):
        read_checkins(visits, pois=pois[:2])
    with pytest.raises(ValueError, match=r"pois, row 4: .* other details"):
        read_checkins(visits, pois=pd.concat([pois, pois.assign(lat=0)]))


def test_prose_of_several_lines_is_not_a_stray_quote(write):
    prose = "Opera\nbar, shop, tours, talks, dance, jazz, film"
    assert (
        read_checkins(write(CLEAN.replace("Opera", f'"{prose}"')))["name"][2] == prose
    )


def test_history(write):
    path = write("poi,time\n1,2024-01-15 08:30\n")
    check(read_checkins(path, history=True), table()[["poi", "time"]][:1])
    with pytest.raises(ValueError, match=r"No user column.*history=True"):
        read_checkins(path)
    path = write("poi,time,lat,lon\n1,2024-01-15,,\n2,2024-01-16,1,2\n")
    assert read_checkins(path, history=True)["lat"].isna().tolist() == [True, False]
    empty = read_checkins(write("poi,date,time\n"), history=True)
    assert empty.shape == (0, 2)
    assert empty["time"].dtype == "datetime64[ns]"


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (",1,2024-01-01,1,2,x", "column 'user' is empty"),
        ("a,1,soon,1,2,x", "column 'time': 'soon' is not a date"),
        ("a,1,2024-02-30,1,2,x", "column 'time': '2024-02-30' is not a date"),
        ("a,1,2024-01-01,151,2,x", "column 'lat': '151' is not a latitude"),
        ("a,1,2024-01-01,1,inf,x", "column 'lon': 'inf' is not a longitude"),
        ("a,1,2024-01-01,1", "column 'lon' is empty"),
        ("a,1,2024-01-01,1,2,x,y,z", "more than 6 fields"),
    ],
)
def test_bad_rows(write, row, reason):
    # A title, a blank line and a cell of two lines all count towards the line number.
    path = write("Visits\n\n" + CLEAN.replace("Opera", '"Opera\nHouse"') + row)
    with pytest.raises(ValueError, match=f"line 8: {reason}.*on_bad_rows='skip'"):
        read_checkins(path)
    with pytest.warns(UserWarning, match="Skipped 1 bad row"):
        checkins = read_checkins(path, on_bad_rows="skip")
    check(checkins, table().replace("Opera", "Opera\nHouse"))
    attrs = json.loads(json.dumps(checkins.attrs))
    assert attrs["n_skipped"] == 1
    assert [entry["line"] for entry in attrs["skipped"]] == [8]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("user,poi,time,lat,lon\n", {}, "no check-ins"),
        ("a,b,c\n1,2,3\n", {}, "no header.*columns="),
        ("user,poi,time\na,b,2024-01-01\n", {}, "No lat column.*pois="),
        (CLEAN.replace("name", "timestamp"), {}, "'time' and 'timestamp'.*columns="),
        (CLEAN.replace("name", "lat"), {"columns": {"lat": "lat"}}, "several columns"),
        (CLEAN.replace("Opera", '"Opera'), {}, "close the quote"),
        (CLEAN.replace('Paris"', "Paris"), {}, "line 2: a quote runs on"),
        (gzip.compress(CLEAN.encode()), {}, "not text"),
        (CLEAN, {"columns": {"name": "title"}}, "'title', which is not in"),
        (CLEAN, {"columns": {"guest": "user"}}, "columns must map"),
        (CLEAN, {"format": "csv"}, "format must be one of"),
        (CLEAN, {"on_bad_rows": "warn"}, "on_bad_rows must be one of"),
        (CLEAN, {"format": "snap", "on_bad_rows": "skip"}, "no row .* is usable"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_mistakes_are_one_line(write, content, options, message):
    with pytest.raises(ValueError, match=message) as raised:
        read_checkins(write(content), **options)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("name", ["v.xlsx", "v.parquet", "v.jsonl", "v.csv.gz"])
def test_file_is_missing_or_not_what_it_is_called(write, tmp_path, name):
    with pytest.raises(FileNotFoundError, match=name):
        read_checkins(tmp_path / name)
    with pytest.raises(ValueError, match=name):
        read_checkins(write(CLEAN, name))


TEXT = st.text("aZ07é東 ,;|'\"", min_size=1, max_size=8).map(str.strip).filter(bool)
ROW = st.tuples(
    TEXT,
    TEXT,
    st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1)),
    st.floats(-90, 90),
    st.floats(-180, 180),
    TEXT,
)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(rows=st.lists(ROW, min_size=1, max_size=5), delimiter=st.sampled_from(",;\t|"))
def test_reads_what_the_csv_module_writes(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([HEADER, *rows])
    check(read_checkins(path), table(rows))


@pytest.mark.parametrize(
    ("format", "line", "time"),
    [
        ("snap", "7\t2010-05-04T03:02:00Z\t1.5\t-2.5\tp", "2010-05-04 03:02Z"),
        ("yuan", "7\tp\t1.5,-2.5\t03:02\t32", "1970-02-02 03:02"),
        (
            "tsmc2014",
            '7\tp\tc1\t"Bar\t1.5\t-2.5\t-240\tTue May 04 03:02:00 +0000 2010',
            "2010-05-04 03:02Z",
        ),
    ],
)
def test_layouts_without_a_header(write, format, line, time):
    for chosen in (None, format):
        row = read_checkins(write(line, "set.txt"), format=chosen).iloc[0]
        assert row.tolist()[:5] == ["7", "p", pd.Timestamp(time), 1.5, -2.5]


def test_recbole_finds_its_item_file(write):
    write("item_id:token\tlatitude:float\tlongitude:float\n05\t1.5\t2.5", "x.item")
    path = write("user_id:token\titem_id:token\ttimestamp:float\n1\t05\t1e9", "x.inter")
    time = pd.Timestamp("2001-09-09 01:46:40Z")
    assert read_checkins(path).iloc[0].tolist() == ["1", "05", time, 1.5, 2.5]


DATA = Path(__file__).parents[2] / "shared" / "data"
RAW = DATA / "raw"
real = pytest.mark.skipif(not RAW.is_dir(), reason="../shared/data is absent")


@real
def test_yuan_agrees_with_the_clean_table():
    checkins = read_checkins(RAW / "singapore_yuan.txt.gz")
    assert checkins[["user", "poi"]].nunique().tolist() == [2321, 5596]
    assert len(checkins) == 194_108
    found, expected = (
        frame.sort_values(["user", "time"], kind="stable", ignore_index=True)
        for frame in (checkins, pd.read_parquet(DATA / "singapore.parquet"))
    )
    assert found.iloc[:, :3].astype(object).equals(expected.iloc[:, :3].astype(object))
    assert_frame_equal(found[["lat", "lon"]], expected[["lat", "lon"]])


@real
def test_snap_holds_the_clean_table_with_its_order_of_ties():
    expected = pd.read_parquet(DATA / "gowalla_nyc.parquet")
    raw = read_checkins(RAW / "gowalla_nyc_snap.txt.gz")
    raw = raw[raw["user"].isin(expected["user"]) & raw["poi"].isin(expected["poi"])]
    found, expected = (
        frame.sort_values(["user", "time"], kind="stable") for frame in (raw, expected)
    )
    assert found["poi"].tolist() == expected["poi"].tolist()
    assert (found["time"].array == expected["time"].array).all()


@real
def test_other_published_files():
    def records(name):
        return list(csv.DictReader((RAW / name).read_text().splitlines()))

    name = "gowalla_cambridge.csv"
    assert read_checkins(RAW / name)[["time", "lat"]].to_numpy().tolist() == [
        [datetime.strptime(r["date"] + r["Time"], "%d/%m/%Y%H:%M:%S"), float(r["lat"])]
        for r in records(name)
    ]

    name = "getnext_nyc_head.csv"
    assert read_checkins(RAW / name)[["time", "category"]].to_numpy().tolist() == [
        [datetime.fromisoformat(r["UTC_time"]), r["POI_catname"]] for r in records(name)
    ]

    name, pois = "flickr_toronto_visits.csv", "flickr_toronto_pois.csv"
    with pytest.raises(ValueError, match=r"'startTime' and 'endTime'.*columns="):
        read_checkins(RAW / name, pois=RAW / pois)
    visits = read_checkins(RAW / name, pois=RAW / pois, columns={"time": "startTime"})
    lats = {r["poiID"]: float(r["poiLat"]) for r in records(pois)}
    assert [(row.time.timestamp(), row.lat) for row in visits.itertuples()] == [
        (int(r["startTime"]), lats[r["poiID"]]) for r in records(name)
    ]
