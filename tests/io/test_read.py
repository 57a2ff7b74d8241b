"""Files written by the standard library and by spreadsheets' own writers."""

import bz2
import csv
import gzip
import json
import lzma
from datetime import datetime
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from poiest.exceptions import Argument, InputError, InputWarning
from poiest.io import read_checkins

pytestmark = pytest.mark.filterwarnings("error::poiest.exceptions.InputWarning")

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
        pytest.param("Exported,2024-05-01 10:00\n" + CLEAN, id="dated-title"),
        pytest.param(
            CLEAN.replace("\nNA", f"\n{','.join(HEADER)}\nNA"), id="header-again"
        ),
        pytest.param(CLEAN + "\N{BOM}" + ",".join(HEADER), id="header-again-with-bom"),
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
    with pytest.raises(InputError, match="whole file"):
        read_checkins(write(data[:-9], f"v.csv.{suffix}"))


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["Quill Café", "Top", "Opera"]),
        ("cp1252", ["Bäckerei Müller", "Straße", "Crêperie à l'été"]),
        ("gbk", ["北京大学", "故宫博物院", "星巴克咖啡"]),
        ("shift_jis", ["東京駅", "すし屋", "ラーメン横丁"]),
        ("cp1251", ["Красная площадь", "Кафе Пушкин", "Большой театр"]),
    ],
)
def test_code_pages_are_detected_aloud(write, encoding, names):
    expected = table().assign(name=names)
    path = write(expected.to_csv(index=False).encode(encoding))
    with pytest.warns(InputWarning, match="not Unicode.*encoding="):
        check(read_checkins(path), expected)
    check(read_checkins(path, encoding=encoding), expected)
    with pytest.raises(InputError, match="encoding="):
        read_checkins(path, encoding="utf-8")


def test_an_accent_far_down_counts(write):
    text = "poi,time\n" + "a,2024-01-15 08:30\n" * 20_000 + "é,2024-01-15 08:30\n"
    assert read_checkins(write(text))["poi"].iloc[-1] == "é"


def test_json_lines(write):
    lines = [json.dumps(dict(zip(HEADER, r, strict=True)), default=str) for r in ROWS]
    lines[0] = lines[0].replace('"1"', "1")
    check(read_checkins(write("\n\n".join(lines), "v.jsonl")))
    with pytest.raises(InputError, match="line 4: not a JSON object"):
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
    with pytest.raises(InputError, match="sheet='Sheet'"):
        read_checkins(path)
    with pytest.raises(InputError, match="row 5: column 'lat': 'north'"):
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
    with pytest.warns(InputWarning, match="row 2: column 'user' is empty"):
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
    with pytest.warns(InputWarning, match="lacks 1 POI of visits.csv, such as '1'"):
        lats = read_checkins(visits, pois=pois[:2])["lat"]
    assert lats.isna().tolist() == [True, False, False]
    with pytest.warns(InputWarning, match=r"without coordinates, but \['y', 'x'\]"):
        read_checkins(
            visits, pois=renamed.rename(columns={"lon": "x"})[["id", "y", "x"]]
        )
    with pytest.raises(InputError, match=r"POIs, row 4: .* other details"):
        read_checkins(visits, pois=pd.concat([pois, pois.assign(lat=0)]))


def test_prose_of_several_lines_is_not_a_stray_quote(write):
    prose = "Opera\nbar, shop, tours, talks, dance, jazz, film"
    assert (
        read_checkins(write(CLEAN.replace("Opera", f'"{prose}"')))["name"][2] == prose
    )


@pytest.mark.parametrize("separator", [",", ", ", "; ", "\t"])
@pytest.mark.parametrize(("opened", "closed"), [(5, 5), (1, 1), (1, 5), (5, 0), (0, 0)])
def test_a_stray_quote_never_swallows_rows(write, separator, opened, closed):
    rows = [
        ["u", f"p{i}", f"2024-01-1{i} 08:30", "1.5", "2.5", "Bar"] for i in range(4)
    ]
    rows[1][opened] = '"' + rows[1][opened]
    rows[2][closed] += '"'
    path = write("\n".join(map(separator.join, [HEADER, *rows])))
    with pytest.raises(InputError, match="line 3: a quote runs on"):
        read_checkins(path, on_bad_rows="skip")


@pytest.mark.parametrize("position", [1, 2, 3])
def test_rows_above_the_header_are_data(write, position):
    header, *rows = CLEAN.splitlines()
    rows.insert(position, header)
    with pytest.warns(InputWarning, match=f"line {position + 2}.*rows above it"):
        check(read_checkins(write("\n".join(["My visits", *rows]))))


def test_brightkites_placeholder_is_no_place(write):
    line = "7\t2010-05-04T03:02:00Z\t{0}\t{0}\t{1}\n"
    path = write(line.format(0.0, "0" * 32) + line.format(1.5, "0") * 2, "set.txt")
    with pytest.warns(InputWarning, match="1 entry that has no place"):
        checkins = read_checkins(path)
    assert checkins["poi"].tolist() == ["0", "0"]
    assert checkins.attrs == {"n_without_place": 1}


def test_whole_ids_lose_their_point_and_nothing_else(write):
    written = ["7.0", "7", "007", "1.10", "007.0", "-3.00", f"{2**53 + 1}.0", "4e10"]
    path = write("user,poi,time\n" + "".join(f"{i},{i},2024-01-15\n" for i in written))
    expected = ["7", "7", "007", "1.10", "007.0", "-3", str(2**53 + 1), "4e10"]
    checkins = read_checkins(path)
    assert checkins["user"].tolist() == checkins["poi"].tolist() == expected
    assert read_checkins(write("poi;time\n7,0;2024-01-15"))["poi"].tolist() == ["7"]


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx", ".csv"])
def test_float_ids_are_whole_or_refused(tmp_path, suffix):
    path = tmp_path / f"v{suffix}"
    save = {".parquet": "to_parquet", ".xlsx": "to_excel", ".csv": "to_csv"}[suffix]
    getattr(table().assign(poi=[7.0, None, 2.0**49]), save)(path, index=False)
    with pytest.warns(InputWarning, match="no place"):
        assert read_checkins(path)["poi"].astype(str).tolist() == ["7", str(2**49)]
    getattr(table().assign(poi=[7.0, 8.0, 2.0**60]), save)(path, index=False)
    with pytest.raises(InputError, match=r"rounded.*as text"):
        read_checkins(path)


@pytest.mark.parametrize("history", [False, True])
@pytest.mark.parametrize("column", ["driver", "Fahrer", "name"])
def test_people_are_never_merged(write, column, history):
    path = write(f"{column},poi,time\n" + "ann,a,2024-01-15\nbo,a,2024-01-16\n" * 2)
    with pytest.raises(InputError, match="may tell several people apart") as raised:
        read_checkins(path, history=history)
    assert str(Argument("columns", {"user": column})) in raised.value.cure
    named = read_checkins(path, history=history, columns={"user": column})
    assert named["user"].tolist() == ["ann", "bo"] * 2
    alone = read_checkins(path, history=history, columns={"user": None})
    assert list(alone.get("user", [])) == ([] if history else ["me"] * 4)


@pytest.mark.parametrize("name", ["driver", None])
def test_a_parquet_index_may_be_people(tmp_path, name):
    table().set_index("user").iloc[[0, 1, 0]].assign(poi="a").rename_axis(
        name
    ).to_parquet(tmp_path / "v.pq")
    with pytest.raises(InputError, match="may tell several people apart"):
        read_checkins(tmp_path / "v.pq", columns={"name": None})


def test_facts_about_visits_are_not_people(write):
    path = write(
        "poi,time,rating,spent\n" + "a,2024-01-15,4,1.5\na,2024-01-16,5,2\n" * 2
    )
    assert read_checkins(path)["user"].tolist() == ["me"] * 4


def test_binary_and_nested_columns_are_not_people(tmp_path):
    others = {"photo": [b"\xff", b"\xfe", b"\xfd"], "with": [["a"], ["b"], None]}
    table().drop(columns="user").assign(**others).to_parquet(tmp_path / "v.pq")
    check(read_checkins(tmp_path / "v.pq"), table().assign(user="me"))


def test_further_columns_are_kept(write, tmp_path):
    path = write("user,poi,time,Trip,age,zip\nu,a,2024-01-15,1_2,34,02134\n")
    row = read_checkins(path, keep=["zip", "Trip", "age"]).iloc[0]
    assert row.iloc[3:].to_dict() == {"zip": "02134", "Trip": "1_2", "age": 34}
    table().assign(code=["1", "2", " 3"]).to_parquet(tmp_path / "v.pq")
    assert read_checkins(tmp_path / "v.pq", keep=["code"])["code"].tolist() == [
        "1",
        "2",
        " 3",
    ]


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl", ".json"])
def test_every_column_comes_back_as_it_was_written(tmp_path, suffix):
    expected = table()
    expected["time"] = expected["time"].dt.tz_localize("UTC")
    expected.loc[1, ["lat", "lon"]] = None
    expected["end"] = (expected["time"] + pd.Timedelta("90min")).where(
        [True, False, True]
    )
    expected = expected.assign(utc_offset=[60, -300, 345], private=[False, True, False])
    path = tmp_path / f"v{suffix}"
    if "json" in suffix:
        expected.to_json(
            path, orient="records", date_format="iso", lines=suffix == ".jsonl"
        )
    else:
        getattr(expected, f"to_{suffix[1:]}")(path)
    check(read_checkins(path), expected)


def test_json_may_wrap_its_rows(write):
    rows = [{"place": {"id": 1.10}, "time": "2024-01-15"}]
    document = json.dumps({"user": "ann", "tags": [{"a": 1}], "data": {"visits": rows}})
    checkins = read_checkins(write(document.replace("1.1", "1.10"), "v.json"))
    assert checkins.iloc[0].tolist() == ["ann", "1.10", pd.Timestamp("2024-01-15")]
    with pytest.raises(InputError, match="each of the keys"):
        read_checkins(write(json.dumps({"ann": rows, "bo": rows}), "v.json"))


def test_one_name_is_one_poi_only_nearby(write):
    lats = [41.1004, 41.1006, 41.102, 41.2, 5.0]
    rows = [
        f"{name},2024-01-15,{lat},2" for name, lat in zip("AAAAB", lats, strict=True)
    ]
    with pytest.warns(InputWarning, match="1 name in several places"):
        checkins = read_checkins(write("\n".join(["venue_name,time,lat,lon", *rows])))
    assert checkins["poi"].tolist() == ["A (41.100, 2.000)"] * 3 + [
        "A (41.200, 2.000)",
        "B",
    ]


def test_history(write):
    path = write("poi,time\n1,2024-01-15 08:30\n")
    check(read_checkins(path, history=True), table()[["poi", "time"]][:1])
    assert read_checkins(path)["user"].tolist() == ["me"]
    path = write("poi,time,lat,lon\n1,2024-01-15,,\n2,2024-01-16,1,2\n")
    assert read_checkins(path, history=True)["lat"].isna().tolist() == [True, False]
    empty = read_checkins(write("poi,date,time\n"), history=True)
    assert (
        empty.shape
        == read_checkins(write("[]", "v.json"), history=True).shape
        == (0, 2)
    )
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
    with pytest.raises(InputError, match=f"line 8: {reason}.*'skip'") as raised:
        read_checkins(path)
    assert raised.value.row == 8
    assert raised.value.column == (reason.split("'")[1] if "'" in reason else None)
    with pytest.warns(InputWarning, match="Skipped 1 bad row"):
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
        ("a,b,c\n1,2,3\n", {}, "usual names in its header.*columns="),
        ("1,2,3\n", {}, "no header.*columns={'poi': 0, 'time': 1}"),
        ("poi,time,lon\nb,2024-01-01,2\n", {}, "No lat column.*columns="),
        (CLEAN.replace("name", "timestamp"), {}, "'time' and 'timestamp'.*columns="),
        (CLEAN.replace("name", "lat"), {"columns": {"lat": "lat"}}, "several columns"),
        (CLEAN.replace("Opera", '"Opera'), {}, "line 4: a quote runs on"),
        (CLEAN.replace('Paris"', "Paris"), {}, "line 2: a quote runs on"),
        (gzip.compress(CLEAN.encode()), {}, "not text"),
        (CLEAN, {"columns": {"name": "title"}}, "'title', which is not in"),
        (CLEAN, {"columns": {"guest": "user"}}, "columns= must map"),
        (CLEAN, {"format": "csv"}, "format='csv' is not allowed"),
        (CLEAN, {"on_bad_rows": "warn"}, "on_bad_rows='warn' is not allowed"),
        (CLEAN, {"timezone": "Mars/Olympus"}, "timezone=.* is not allowed"),
        (CLEAN, {"encoding": "klingon"}, "encoding=.* is not allowed"),
        (CLEAN, {"keep": ["trip"]}, "keep= names 'trip'"),
        (CLEAN, {"keep": ["name"]}, "read whenever"),
        (CLEAN + "user,poi,time,lon,lat,name\n", {}, "line 5: a second header"),
        (CLEAN, {"format": "snap", "on_bad_rows": "skip"}, "no row .* is usable"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_mistakes_are_one_line(write, content, options, message):
    with pytest.raises(InputError, match=message) as raised:
        read_checkins(write(content), **options)
    assert "\n" not in str(raised.value)
    assert raised.value.cure
    assert "=" not in raised.value.worded(lambda argument: argument.name)


@pytest.mark.parametrize("name", ["v.xlsx", "v.parquet", "v.jsonl", "v.csv.gz"])
def test_file_is_missing_or_not_what_it_is_called(write, tmp_path, name):
    with pytest.raises(FileNotFoundError, match=name):
        read_checkins(tmp_path / name)
    with pytest.raises(InputError, match=name):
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
    check(read_checkins(path, columns={"name": "name"}), table(rows))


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
        assert set(row.index) <= {*HEADER, "category"}
        assert row.tolist()[:5] == ["7", "p", pd.Timestamp(time), 1.5, -2.5]


def test_recbole_finds_its_item_file(write):
    write("item_id:token\tlatitude:float\tlongitude:float\n05\t1.5\t2.5", "x.item")
    path = write("user_id:token\titem_id:token\ttimestamp:float\n1\t05\t1e9", "x.inter")
    time = pd.Timestamp("2001-09-09 01:46:40Z")
    assert read_checkins(path).iloc[0].tolist() == ["1", "05", time, 1.5, 2.5]


DATA = Path(__file__).parents[3] / "shared" / "data"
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
    visits = read_checkins(RAW / name, pois=RAW / pois)
    ends = [int(r["endTime"]) for r in records(name)]
    assert [end.timestamp() for end in visits["end"]] == ends
    lats = {r["poiID"]: float(r["poiLat"]) for r in records(pois)}
    assert [(row.time.timestamp(), row.lat) for row in visits.itertuples()] == [
        (int(r["startTime"]), lats[r["poiID"]]) for r in records(name)
    ]
