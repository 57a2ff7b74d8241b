"""Small files that would be huge tables are refused."""

import bz2
import gzip
import json
import zipfile

import openpyxl
import pandas as pd
import pytest

from poiest.exceptions import InputError
from poiest.io import _sources, read_checkins, read_positions

HEADER = b"user,poi,time,lat,lon\n"
BLANK = 17_000_000


def laughs():
    entities = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(9))
    return f'<!DOCTYPE gpx [<!ENTITY e0 "ha">{entities}]><gpx><name>&e9;</name></gpx>'


FILES = {
    "bomb.csv.gz": (lambda: gzip.compress(HEADER + b"\n" * BLANK), "times its size"),
    "bomb.csv.bz2": (lambda: bz2.compress(b"\n" * BLANK), "times its size"),
    "blank.csv": (lambda: HEADER + b"\n" * 2_000_000, "almost all blank"),
    "blank.jsonl": (lambda: b'{"poi": 1}' + b"\n" * 2_000_000, "almost all blank"),
    "wide.csv": (lambda: b"user,poi,time" + b",x" * 3_000, "2,000 columns"),
    "sparse.csv": (lambda: b"poi,time" + b",x" * 999 + b"\na" * 9_000, "all blank"),
    "long.csv": (lambda: HEADER + b"a" * 5_000_000, "bytes in a line"),
    "keys.json": (
        lambda: json.dumps([{i: 1} for i in range(3_000)]).encode(),
        "columns",
    ),
    "deep.json": (lambda: b"[" * 100_000, "Cannot read"),
    "timeline.json": (lambda: b'{"timelineObjects":' + b"[" * 100_000, "nesting"),
    "laughs.gpx": (lambda: laughs().encode(), "EntitiesForbidden"),
    "laughs16.gpx": (lambda: laughs().encode("utf-16"), "EntitiesForbidden"),
}


@pytest.mark.parametrize("name", FILES)
def test_text(tmp_path, name):
    make, message = FILES[name]
    (tmp_path / name).write_bytes(make())
    with pytest.raises(InputError, match=message):
        read_checkins(tmp_path / name)


@pytest.mark.parametrize("name", ["bomb.zip", "bomb.xlsx"])
def test_the_members_of_an_archive_share_its_allowance(tmp_path, name):
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(4):
            archive.writestr(f"{number}.csv", HEADER + b"\n" * (BLANK // 4))
    with pytest.raises(InputError, match="times its size"):
        read_positions(tmp_path / name)


@pytest.mark.parametrize("cell", ["XFD1048576", "BZ1000000"])
def test_a_stray_cell_in_a_workbook(tmp_path, cell):
    book = openpyxl.Workbook()
    book.active.append(["poi", "time"])
    book.active[cell] = "x"
    book.save(tmp_path / "v.xlsx")
    with pytest.raises(InputError, match="columns"):
        read_checkins(tmp_path / "v.xlsx")


def test_repeated_values_in_parquet(tmp_path, monkeypatch):
    monkeypatch.setitem(_sources.LIMITS, "bytes", 1_000_000)
    pd.DataFrame({"poi": ["a" * 1_000] * 2_000}).to_parquet(tmp_path / "v.parquet")
    with pytest.raises(InputError, match="more than 1,000,000 bytes"):
        read_checkins(tmp_path / "v.parquet")


def test_too_many_files(tmp_path, monkeypatch):
    monkeypatch.setitem(_sources.LIMITS, "files", 2)
    for name in "abc":
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="more than 2 files"):
        read_checkins(tmp_path)
