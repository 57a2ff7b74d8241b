"""Folders, lists and archives of tables."""

import zipfile

import pandas as pd
import pytest

from poiest.exceptions import InputError, InputWarning
from poiest.io import read_checkins

pytestmark = pytest.mark.filterwarnings("error::poiest.exceptions.InputWarning")


@pytest.fixture
def folder(tmp_path):
    def folder(**files):
        for name, text in files.items():
            (tmp_path / f"{name}.csv").write_text(text)
        return tmp_path

    return folder


def test_parts_keep_their_order_and_settle_each_others_dates(folder):
    path = folder(
        p10="user,poi,time\nu,c,25/03/2024",
        p2="Time;Venue;User;lat;lon\n2024-03-02;b;u;1;2",
        p1="user,poi,time\nu,a,01/03/2024",
        notes="Remember the milk",
    )
    with pytest.warns(InputWarning, match=r"1 other file, such as \['notes.csv'\]"):
        checkins = read_checkins(path)
    assert checkins["poi"].tolist() == ["a", "b", "c"]
    assert checkins["time"].dt.strftime("%m-%d").tolist() == ["03-01", "03-02", "03-25"]
    assert checkins["lat"].notna().tolist() == [False, True, False]
    assert read_checkins([path / "p10.csv", path / "p1.csv"])["poi"].tolist() == [
        "c",
        "a",
    ]
    with pytest.raises(InputError, match=r"notes.csv has none of the usual names"):
        read_checkins([path / "p10.csv", path / "notes.csv"])


def test_a_bad_row_is_found_in_its_own_file(folder):
    good = "user,poi,time\nu,a,2024-03-01\n"
    path = folder(a=good, b=good + "u,a,soon")
    with pytest.warns(InputWarning, match="b.csv, line 3"):
        (skipped,) = read_checkins(path, on_bad_rows="skip").attrs["skipped"]
    assert (skipped["file"], skipped["line"]) == ("b.csv", 3)


def test_files_of_one_period_may_be_different_people(folder):
    path = folder(
        ann="poi,time\na,2024-03-01\na,2024-03-09", bo="poi,time\nb,2024-03-02"
    )
    with pytest.raises(InputError, match=r"ann.csv and bo.csv cover the same period"):
        read_checkins(path)
    assert read_checkins(path, columns={"user": "file"})["user"].tolist() == [
        "ann",
        "ann",
        "bo",
    ]
    assert set(read_checkins(path, columns={"user": None})["user"]) == {"me"}
    assert set(read_checkins(folder(bo="poi,time\nb,2024-04-02"))["user"]) == {"me"}


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("poi,time\na,2024-03-01", "b.csv has none"),
        ("user,place,time\nu,a,2024-03-01 10:00Z", "b.csv has a time zone, but"),
    ],
)
def test_parts_must_agree(folder, other, message):
    with pytest.raises(InputError, match=message):
        read_checkins(folder(a="user,poi,time\nu,a,2024-03-01", b=other))


def test_parquet_parts(tmp_path):
    times = pd.date_range("2024-03-01", periods=4)
    table = pd.DataFrame({"user": [7, 7, 8, 8], "poi": [1, 2, 3, 4], "time": times})
    table.to_parquet(tmp_path / "set", partition_cols=["user"])
    (tmp_path / "set" / "_SUCCESS").touch()
    checkins = read_checkins(tmp_path / "set")
    assert (
        checkins.to_numpy().tolist() == table.astype({"user": str}).to_numpy().tolist()
    )


def test_ids_of_different_types_do_not_meet_as_floats(tmp_path):
    ids = {"int64": 2**62 + 1, "uint64": 2**63 + 1}
    for dtype, poi in ids.items():
        part = pd.DataFrame({"user": 1, "poi": [poi], "time": "2024-03-01"})
        part.astype({"poi": dtype}).to_parquet(tmp_path / f"{dtype}.parquet")
    assert read_checkins(tmp_path)["poi"].tolist() == [str(poi) for poi in ids.values()]


def test_zip(tmp_path):
    path = tmp_path / "v.zip"
    for count, name in enumerate(["v.data", "more.csv"], 1):
        with zipfile.ZipFile(path, "w") as archive:
            for number in range(count):
                archive.writestr(f"{number}{name}", "user,poi,time\nu,a,2024-03-01")
            archive.writestr(f"__MACOSX/._{name}", "\0")
        assert len(read_checkins(path)) == count


def test_nothing_to_read(tmp_path):
    with pytest.raises(InputError, match="has no file of check-ins"):
        read_checkins(tmp_path)
    for path in ([], None, pd.DataFrame()):
        with pytest.raises(InputError, match="names no file"):
            read_checkins(path)
