"""The command line, as a user runs it."""

import io
import json
import subprocess
import sys

import pandas as pd
import pytest
from models import table

from poiest import load, make_baseline, save
from poiest.cli import main

NAMES = ["=1+1", "-2+3", "<b>Tom & Jerry's</b>", "red\x1b[31m"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    visits = table("aaaabbbccd" + "abcd", user=["007"] * 10 + ["NA"] * 4, lon=-74.5)
    visits["name"] = visits["poi"].map(dict(zip("abcd", NAMES, strict=True)))
    visits.to_csv("visits.csv", index=False)

    def run(line, *more):
        try:
            status = main([*line.split(), *map(str, more)])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    assert run("fit visits.csv -o model --model frequency") == (0, "", "Saved model\n")
    return run


def test_describe(run):
    status, out, _ = run("describe visits.csv")
    assert status == 0
    assert out.split()[:6] == ["checkins", "14", "users", "2", "pois", "4"]
    assert "42.9%" in out


def test_fit_takes_parameters_and_shows_progress(run):
    status, out, err = run(
        "fit visits.csv -o net --model sanst --set max_epochs=2 "
        "--set geohash=passthrough --set sequence__max_len=5"
    )
    assert (status, out) == (0, "")
    assert "2/2" in err
    assert (load("net")[0].max_len, load("net")["geohash"]) == (5, "passthrough")


def test_evaluate(run):
    rows = json.loads(run("evaluate visits.csv --format json")[1])
    assert {row["model"] for row in rows} == {
        "mobility",
        "popular",
        "frequency",
        "recency",
        "markov",
    }
    status, out, err = run("evaluate visits.csv --saved model --format json")
    assert (status, out) == (1, "")
    assert "flatter" in err


def test_csv_keeps_text_as_text_and_numbers_as_numbers(run):
    ranked = pd.read_csv(io.StringIO(run("recommend model --user 007 --format csv")[1]))
    assert ranked["name"].tolist() == ["'=1+1", "'-2+3", *NAMES[2:]]
    assert ranked["lon"].tolist() == [-74.5] * 4


def test_the_other_formats(run):
    assert "\x1b" not in run("recommend model --explain")[1]
    rows = json.loads(
        run("recommend model visits.csv --user 007 --explain --format json")[1]
    )
    assert [(row["user"], row["name"]) for row in rows] == [
        ("007", name) for name in NAMES
    ]
    feature = json.loads(
        run("recommend model -k 1 --near 0.01 -74.5 --radius-km 0.5 --format geojson")[
            1
        ]
    )["features"][0]
    assert (feature["geometry"]["coordinates"], feature["properties"]["poi"]) == (
        [-74.5, 0.01],
        "b",
    )
    page = run("recommend model --user NA --format map")[1]
    assert page.count("L.marker(") == 4
    assert "<b>Tom" not in page


def test_a_bare_history_and_a_model_without_histories(run):
    crowd = table("aaabbcd" * 5, user=sorted("vwxyz" * 7))
    save(make_baseline("frequency").fit(crowd), "shared", histories=False)
    table("ddc")[["poi", "time"]].to_csv("mine.csv", index=False)
    rows = json.loads(run("recommend shared mine.csv --format json")[1])
    assert [row["poi"] for row in rows] == list("dcab")
    assert "--no-histories" in run("recommend shared")[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("describe absent.csv", "absent.csv"),
        ("describe visits.csv --column time=when", "--column"),
        ("fit visits.csv", "required"),
        ("fit visits.csv -o visits.csv", "overwrite the input"),
        ("fit visits.csv -o nowhere/model", "existing folder"),
        ("fit visits.csv -o m --set depth=3", "depth"),
        ("fit visits.csv -o m --set hidden=many", "hidden"),
        ("recommend visits.csv", "not a poiest model"),
        ("recommend model -k 0", "k=0"),
        ("recommend model --at noon", "--at='noon'"),
        ("recommend model --near 100 1", "swapped"),
        ("recommend model visits.csv --user 7", "no check-ins"),
        ("recommend model --format map", "--user"),
    ],
)
def test_a_mistake_is_one_line(run, line, message):
    status, out, err = run(line)
    assert (bool(status), out, err.count("\n")) == (True, "", 1)
    assert message in err


def test_the_demo_as_a_program():
    done = subprocess.run(
        [sys.executable, "-m", "poiest", "demo"],
        capture_output=True,
        text=True,
        check=True,
    )
    scores = {
        line.split()[0]: float(line.split()[2])
        for line in done.stdout.splitlines()[2:6]
    }
    assert max(scores, key=scores.get) == "mobility"
    assert "Where will user 0 be" in done.stdout


@pytest.mark.parametrize(
    "name",
    [
        "singapore_yuan.txt.gz",
        "gowalla_nyc_snap.txt.gz",
        "gowalla_cambridge.csv",
        "getnext_nyc_head.csv",
        "flickr_toronto_visits.csv",
    ],
)
def test_every_published_file_goes_through_every_command(run, real_data, name):
    file = [real_data / "raw" / name]
    if "flickr" in name:
        file += [
            "--pois",
            real_data / "raw/flickr_toronto_pois.csv",
            "--column",
            "time=startTime",
        ]
    quick = "--quiet --set n_queries=1000 --set max_epochs=1"
    described = run("describe", *file)[1]
    if "yuan" in name:
        assert described.split()[1:6:2] == ["194,108", "2,321", "5,596"]
    assert run(f"fit -o model {quick}", *file)[0] == 0
    assert "frequency" in run("evaluate --model markov", *file)[1]
    user = load("model")[0].sequences_.users[0]
    assert (
        len(
            json.loads(
                run(f"recommend --format json --user {user} -k 5 model", *file)[1]
            )
        )
        == 5
    )
