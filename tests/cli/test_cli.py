"""The command line, as a user runs it."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from poiest import (
    CheckinSequencer,
    Pipeline,
    evaluate,
    load,
    make_baseline,
    make_checkins,
    make_mobility,
    predict_topk,
    read_checkins,
    save,
    split_by_time,
    split_last,
)
from poiest.cli import main
from poiest.cli._fitting import locked
from poiest.cli._parser import MODELS
from poiest.cli._scores import MAKERS
from tests.cli.own_model import Faint
from tests.models import table

CASES = Path(__file__).parents[1] / "cases"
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


def rows(run, line, *more):
    status, out, err = run(f"{line} --format json", *more)
    assert status == 0, err
    return json.loads(out)


def pois(run, line, *more):
    return [row["poi"] for row in rows(run, line, *more)]


def is_owners_only(path):
    return os.name != "posix" or not os.stat(path).st_mode & 0o077


@pytest.mark.parametrize("line", ["--help", "--version", "serve -h", "fit x --model y"])
def test_help_and_usage_mistakes_import_nothing_heavy(line):
    command = [sys.executable, "-X", "importtime", "-m", "poiest", *line.split()]
    imported = subprocess.run(command, capture_output=True, text=True).stderr
    assert "poiest.cli" in imported
    assert not re.search(r"\| +(torch|pandas|numpy)$", imported, re.MULTILINE)


def test_every_model_can_be_named():
    assert sorted(MODELS) == sorted(MAKERS)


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
    assert {row["model"] for row in rows(run, "evaluate visits.csv")} == {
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


def test_fit_overwrites_only_a_model_unless_forced(run):
    shutil.copy("visits.csv", "feb.csv")
    assert "--force" in run("fit visits.csv -o feb.csv --model popular")[2]
    assert Path("feb.csv").read_bytes() == Path("visits.csv").read_bytes()
    for more in (["--force"], []):
        assert run("fit visits.csv -o feb.csv --model popular", *more)[0] == 0
    assert is_owners_only("feb.csv")


def test_redirected_output_is_utf8_under_any_code_page(run, monkeypatch):
    table("ab", name=["東京駅", "渋谷"]).to_csv("tokyo.csv", index=False)
    run("fit tokyo.csv -o model --model recency")
    redirected = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr(sys, "stdout", redirected)
    assert main(["recommend", "model"]) == 0
    assert "東京駅" in redirected.buffer.getvalue().decode()


def test_a_message_leaves_the_users_text_alone(run):
    pd.DataFrame({"at=users=": [1], "poi": ["a"]}).to_csv("odd.csv", index=False)
    assert "'at=users='" in run("describe odd.csv")[2]


def test_a_history_of_drivers_is_refused_with_a_cure_that_works(run):
    history = table("abcd", user=["007", "007", "NA", "NA"])
    history.rename(columns={"user": "driver"}).to_csv("two.csv", index=False)
    assert "--column user=driver" in run("recommend model two.csv")[2]
    ranked = rows(run, "recommend model -k 1 two.csv --column user=driver")
    assert [row["user"] for row in ranked] == ["007", "NA"]


def test_several_files_a_folder_and_a_time_zone(run):
    os.mkdir("parts")
    table("ab").to_csv("parts/1.csv", index=False)
    table("cd", [500, 600]).to_csv("parts/2.csv", index=False)
    for files in ("parts", "parts/1.csv parts/2.csv"):
        out = run(f"describe {files} --timezone Asia/Tokyo")[1]
        assert out.split()[1] == "4"
        assert "2024-04-30 15:00:00+00:00" in out


def test_keep_gives_the_model_a_column_about_the_user(run):
    table("abab", age=30).to_csv("ages.csv", index=False)
    run("fit ages.csv -o aged --keep age")
    assert "age/lift" in load("aged")[-1].feature_names_
    assert run("update aged visits.csv")[0] == 0  # which has no ages
    table("a", [900], age=31).to_csv("older.csv", index=False)
    run("update aged older.csv")
    assert load("aged")[0].transform_users(["ann"]).user_columns["age"][-1] == 31


@pytest.fixture
def venues(run):
    """Only 007 goes to a, only NA to b, and no one to c."""
    visits = table("aabb", user=["007", "007", "NA", "NA"])[["user", "poi", "time"]]
    visits.to_csv("bare.csv", index=False)
    Path("venues.csv").write_text(
        "code,y,x,price,vegan\na,1,2,1,true\nb,1,2.1,2.50,false\nc,1,2.2,3,true\n"
    )
    return "--model frequency --column poi=code --column lat=y --column lon=x"


def test_too_many_texts_to_search_for(run):
    status, _, err = run(
        "recommend model", *(f"--where=name~={i}" for i in range(1_001))
    )
    assert (status, "--where is past the limit" in err) == (1, True)


def test_pois_is_the_catalogue(run, venues):
    assert "--coordinates" in run(f"fit bare.csv -o m --pois venues.csv {venues}")[2]
    mine = "recommend m --user 007"
    assert pois(run, mine) == ["a", "b", "c"]
    assert pois(run, mine, "--where", "vegan=True") == ["a", "c"]
    assert pois(run, f"{mine} --where price=2.50 --where price=3") == ["b", "c"]
    assert pois(run, f"{mine} --where price=[1,2.5] --where vegan=false") == ["b"]
    assert pois(run, f"{mine} --where price>=2 --where price!=3") == ["b"]
    assert pois(run, f"{mine} --where price<=2.5 --exclude a") == ["b"]
    assert pois(run, f"{mine} --max-per vegan=1 --novelty 0.1") == ["a", "b"]
    Path("changes.csv").write_text("poi,shut\nb,yes\n")
    assert run("update m --pois changes.csv --column closed=shut")[0] == 0
    assert pois(run, f"{mine} --at now") == ["a", "c"]


def test_coordinates_make_no_place_public(run, venues):
    run(f"fit bare.csv -o m --coordinates venues.csv {venues}")
    ranked = rows(run, "recommend m --user 007")
    assert [(row["poi"], row["lon"]) for row in ranked] == [("a", 2)]
    run(f"fit bare.csv -o m --coordinates venues.csv --min-visitors 1 {venues}")
    assert pois(run, "recommend m --user 007") == ["a", "b"]


def test_a_closure_counts_in_the_catalogue_and_is_reported_elsewhere(run):
    Path("shut.csv").write_text("poi,closed\na,yes\n")
    assert (
        "has closures"
        in run("fit visits.csv -o m --coordinates shut.csv --model popular")[2]
    )
    assert (
        "has closures"
        not in run("fit visits.csv -o m --pois shut.csv --model popular")[2]
    )
    assert "a" not in pois(run, "recommend m --user 007")


def test_bad_rows_of_the_catalogue_can_be_skipped(run, venues):
    Path("venues.csv").write_text(Path("venues.csv").read_text() + "d,north,2,1,true\n")
    line = f"fit bare.csv -o m --pois venues.csv {venues}"
    assert "--skip-bad-rows" in run(line)[2]
    assert run(line, "--skip-bad-rows")[0] == 0


REQUESTS = [
    {"user": "007", "candidates": ["c", "d"]},
    {"user": "NA", "where": {"name": NAMES[2]}, "at": "2024-06-01T12:00"},
    {"user": "007", "lat": 0.01, "lon": -74.5, "radius_km": 0.5},
]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "jsonl", "parquet"])
def test_requests_in_any_format(run, suffix):
    requests, path = pd.DataFrame(REQUESTS), Path(f"requests.{suffix}")
    if suffix == "parquet":
        requests.to_parquet(path)
    elif "json" in suffix:
        requests.to_json(path, orient="records", lines=suffix == "jsonl")
    else:
        for name in ("where", "candidates"):
            requests[name] = requests[name].map(json.dumps, na_action="ignore")
        requests.to_csv(path, index=False, sep="," if suffix == "csv" else "\t")
    ranked = rows(run, "recommend model -k 2", "--requests", path)
    got = [(row["request"], row["user"], row["poi"]) for row in ranked]
    assert got == [(0, "007", "c"), (0, "007", "d"), (1, "NA", "c"), (2, "007", "b")]


def test_a_bad_request_is_named_by_its_line_or_skipped(run):
    Path("r.csv").write_text("request,user,where\nx,007,\n\ny,NA,{oops\n")
    line = "recommend model -k 1 --requests r.csv"
    assert 'r.csv, line 4: "where"' in run(line)[2]
    status, out, err = run(f"{line} --skip-bad-requests --format csv")
    assert (status, out.splitlines()[1][:5], out.count("\n")) == (0, "x,007", 2)
    assert "Skipped 1" in err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("r.jsonl", b'{"user": "007"}\n{', "line 2 is not a JSON object"),
        ("r.json", b"[1]", "entry 1"),
        ("r.json", b"[{", "Cannot read"),
        ("r.csv", b"user\n007,8", "line 2"),
        ("r.csv", b"user,user\n007,8", "twice"),
        ("r.csv", b"user,radius\n007,8", "'radius'"),
        ("r.csv", b"request,user\n1,007\n1,NA", "repeat"),
        ("r.parquet", b"user\n007", "Cannot read"),
    ],
)
def test_a_broken_file_of_requests(run, name, content, message):
    Path(name).write_bytes(content)
    status, _, err = run("recommend model --requests", name)
    assert (status, err.count("\n"), message in err) == (1, 1, True)


def test_pois_without_coordinates_in_every_format(run):
    run("fit -o m --model popular --min-visitors 1", CASES / "massive_steps.csv")
    ranked = rows(run, "recommend m")
    assert {row["lat"] is None for row in ranked} == {True, False}
    features = json.loads(run("recommend m --format geojson")[1])["features"]
    assert [f["geometry"] is None for f in features] == [not r["lat"] for r in ranked]
    for format in ("table", "csv"):
        assert "nan" not in run("recommend m --format", format)[1].lower()
    status, _, err = run("recommend m -o map.html --user", ranked[0]["user"])
    assert (status, "not on the map" in err) == (0, True)


def test_one_person_with_no_user_column(run):
    table("abcab" * 12).drop(columns="user").to_csv("me.csv", index=False)
    assert run("describe me.csv")[1].split()[2:4] == ["users", "1"]
    assert run("fit me.csv -o me --model markov")[0] == 0
    assert pois(run, "recommend me -k 2") == pois(run, "recommend me me.csv -k 2")
    best = rows(run, "evaluate me.csv --model markov --test-size 0.5")[0]
    assert best["ndcg@10_low"] <= best["ndcg@10"] <= best["ndcg@10_high"]
    assert "Column 'user' is missing" in run("update model me.csv")[2]


def test_evaluate_says_what_its_figures_are_not(run):
    line = "evaluate --model frequency --test-size 0.4 --format json"
    _, out, err = run(line, CASES / "one_user.csv")
    assert [row["gain_low"] for row in json.loads(out)] == [None] * 4
    assert "no intervals" in err
    status, out, err = run("evaluate --negatives 100", CASES / "three_pois.csv")
    assert (status, out, "--negatives=100 finds no POI" in err) == (1, "", True)


def test_evaluate_under_conditions_as_in_python(run):
    checkins = make_checkins(20, 60, 500)
    checkins.to_csv("city.csv", index=False)
    checkins[["lat", "lon"]].to_csv("fixes.csv", index=False)
    line = "evaluate city.csv --model markov --min-visitors 1 --diagnostics"
    got = rows(run, f"{line} --requests fixes.csv --radius-km 0.5 --exclude-visited")
    train, test = split_last(checkins)
    conditions = {"requests": test[["lat", "lon"]], "radius_km": 0.5}
    for row in got:
        model = make_baseline(row["model"], min_visitors=1).fit(train)
        expected = evaluate(
            model, test, exclude_visited=True, diagnostics=True, **conditions
        )
        for name in ("ndcg@10", "coverage@10"):
            assert row[name] == pytest.approx(expected[name])
    _, out, err = run(f"{line} --negatives 5")
    assert ("sampled_negatives" in out, "are sampled" in err) == (True, True)


def test_visits_round_trip_and_overwrite_nothing(run):
    track = CASES / "track.gpx"
    assert run("visits -o found.csv", track)[0] == 0
    found = read_checkins("found.csv")
    assert found["time"].dt.strftime("%H:%M %Z").tolist() == ["13:00 UTC", "13:40 UTC"]
    assert (found["end"] > found["time"]).all()
    assert found["private"].tolist() == [True, True]
    assert is_owners_only("found.csv")
    assert run("visits", track)[1] == Path("found.csv").read_text()
    assert "--force" in run("visits -o visits.csv", track)[2]
    assert run("visits -o found.csv --force --min-stay 32min", track)[0] == 0
    assert len(read_checkins("found.csv")) == 1
    for suffix in ("parquet", "json", "geojson"):
        run(f"visits -o found.{suffix}", track)
        pd.testing.assert_frame_equal(read_checkins(f"found.{suffix}"), found)


@pytest.mark.parametrize("suffix", ["csv", "json", "geojson", "parquet"])
def test_our_own_files_give_their_ids_back(run, suffix):
    users = ["+15551234567", "'+1", "=A1", "-7", "007"]
    fixes = table("aaaa" * 5, [0, 10, 20, 30] * 5, user=sorted(users * 4), lon=9.0)
    fixes.drop(columns="poi").to_parquet("fixes.parquet")
    assert run(f"visits fixes.parquet -o found.{suffix}")[0] == 0
    assert run(f"fit found.{suffix} -o m --model recency")[0] == 0
    assert sorted(load("m")[0].sequences_.users) == sorted(users)
    assert run("forget m --user +15551234567")[0] == 0


def trace(name, places, start=0):
    """Write fixes of half an hour at each place."""
    fixes = "".join(place * 4 for place in places)
    minutes = range(start, start + 10 * len(fixes), 10)
    table(fixes, minutes, lon=9.0)[["time", "lat", "lon"]].to_csv(name, index=False)


def test_places_numbered_by_another_run_are_refused(run):
    trace("may.csv", "ab")
    trace("june.csv", "ba", 1000)
    run("visits may.csv -o may_visits.csv")
    run("visits june.csv -o june_visits.csv")
    run("visits may.csv june.csv -o both.csv")
    run("fit may_visits.csv -o m --model recency")
    assert "numbers its places anew" in run("update m june_visits.csv")[2]
    assert "added 2 check-ins, 0 users and 0 POIs" in run("update m both.csv")[2]


def test_a_model_that_finds_visits(run):
    trace("may.csv", "ab")
    trace("june.csv", "cba", 1000)
    run("fit may.csv --fixes -o m --model recency --set visits__min_stay=15min")
    run("fit may.csv --fixes -o strict --model recency --min-visitors 9")
    assert [step.min_visitors for step in load("strict")[:2]] == [9, 9]
    assert pois(run, "recommend m -k 1") == ["place-2"]
    assert pois(run, "recommend m june.csv -k 1") == ["place-1"]
    assert rows(run, "evaluate june.csv --saved m")[0]["n_targets"] == 3
    assert "added 3 check-ins, 0 users and 1 POI" in run("update m june.csv")[2]
    Path("seen.csv").write_text("poi,time\nplace-2,2024-07-01\n")
    assert pois(run, "recommend m seen.csv -k 1") == ["place-2"]
    assert "knows none of these" in run("update m visits.csv")[2]
    trace("july.csv", "e", 100_000)
    Path("new.csv").write_text("poi,lat,lon\nkiosk,0.04,9\n")
    assert run("update m seen.csv --pois new.csv")[0] == 0
    assert pois(run, "recommend m july.csv -k 1") == ["kiosk"]  # the finder has it too
    assert run("recommend m june.csv --format map")[1].count("L.marker(") == 4


def test_a_model_with_renamed_columns_reads_both_names_and_keeps_its_own(run):
    names = {"user": "driver", "poi": "stop"}
    own = table("aab", user=["x", "x", "y"]).rename(columns=names)
    save(make_mobility(columns=names).fit(own), "m")
    table("c", [900], user="z").rename(columns=names).to_csv("own.csv", index=False)
    assert rows(run, "recommend m own.csv")[0]["user"] == "z"
    assert rows(run, "recommend m visits.csv --user NA")[0]["user"] == "NA"
    for line in ("update m own.csv", "update m visits.csv", "forget m --user y"):
        assert run(line)[0] == 0
    assert set(load("m")[0].sequences_.users) == {"x", "z", "007", "NA"}
    assert len(predict_topk(load("m"), own, k=1)) == 2


def test_update_can_be_retried_and_forget_leaves_no_trace(run):
    table("ee", user="someone-secret").to_csv("new.csv", index=False)
    assert "added 2 check-ins, 1 user and 1 POI" in run("update model new.csv")[2]
    assert "added 0 check-ins" in run("update model new.csv")[2]
    Path("shut.csv").write_text("poi,closed\nb,true\n")
    assert "0 POIs; 1 POI now closed" in run("update model --pois shut.csv")[2]
    assert b"someone-secret" in Path("model").read_bytes()
    assert "Removed 1 user" in run("forget model --user someone-secret")[2]
    assert b"someone-secret" not in Path("model").read_bytes()
    Path(".model.1a2b3c4d.part").write_text("what a killed update left")
    status, _, err = run("forget model --user someone-secret")
    assert (status, "does not remember" in err, "No one was" in err) == (1, True, True)
    assert not list(Path().glob("*.part"))


def test_an_update_finds_the_branch_that_the_fit_named(run):
    rows = [
        f"a,Club,2024-03-0{i + 1} 19:00,{lat},0.1"
        for i, lat in enumerate([51.5, 51.6, 51.6004])
    ]
    Path("fit.csv").write_text("\n".join(["user,venue_name,time,lat,lon", *rows[:2]]))
    Path("day.csv").write_text("\n".join(["user,venue_name,time,lat,lon", rows[2]]))
    assert run("fit fit.csv --model popular -o m")[0] == 0
    assert "added 1 check-in, 0 users and 0 POIs" in run("update m day.csv")[2]


def test_update_reports_on_the_new_rows_before_taking_them_in(run):
    checkins = make_checkins(20, 60, 500)
    train, test = split_by_time(checkins, 0.2)
    pd.concat([train.tail(7), test]).to_csv("day.csv", index=False)
    models = {name: make_baseline(name).fit(train) for name in ("markov", "frequency")}
    save(models["markov"], "m")
    status, out, err = run("update m day.csv --report --format json")
    report = pd.DataFrame(json.loads(out)).set_index("model")
    ndcg = [evaluate(model, test)["ndcg@10"] for model in models.values()]
    assert report.loc[["model", "frequency"], "ndcg@10"].tolist() == pytest.approx(ndcg)
    low, gain, high, n = report.loc[
        "model", ["gain_low", "gain", "gain_high", "n_targets"]
    ]
    assert (low < gain < high, gain, n) == (True, pytest.approx(ndcg[0] - ndcg[1]), 100)
    assert (status, "out 7 check-ins" in err, "added 100" in err) == (0, True, True)
    assert run("update m day.csv --report")[:2] == (0, "")  # a retry has nothing new


def test_update_reports_nothing_of_a_forgotten_users_old_rows(run):
    checkins = make_checkins(20, 60, 500)
    checkins.to_csv("all.csv", index=False)
    save(make_baseline("frequency").fit(checkins).forget([3]), "m")
    assert run("update m all.csv --report")[:2] == (0, "")


def test_describe_says_what_a_model_holds_and_names_no_one(run):
    facts = partial(facts_of, run)
    whole = facts("model")
    assert [whole[key] for key in ("checkins", "users", "pois")] == ["14", "2", "4"]
    assert pd.Timestamp(whole["last_checkin"]) == read_checkins("visits.csv").time.max()
    assert "007" not in whole.values()
    run("forget model --user NA")
    assert facts("model")["version"] != whole["version"]
    crowd = table("aaabbcd" * 5, user=sorted("vwxyz" * 7))
    save(make_baseline("frequency").fit(crowd), "shared", histories=False)
    shared = facts("shared")
    assert [shared[k] for k in ("handed_on", "last_checkin")] == ["yes", "none"]
    Path("model").write_bytes(Path("model").read_bytes()[:-9])
    assert "damaged" in run("describe model")[2]


def test_a_model_with_the_users_own_class_and_tiny_scores(run):
    steps = [("sequence", CheckinSequencer()), ("model", Faint())]
    save(Pipeline(steps).fit(read_checkins("visits.csv")), "own")
    assert "--trust" in run("recommend own")[2]
    assert "cannot be imported" in run("recommend own --trust absent:Faint")[2]
    own = "own --trust tests.cli.own_model:Faint"
    line = f"recommend {own} --user 007 -k 1"
    assert rows(run, line)[0]["score"] == pytest.approx(5e-14, abs=0, rel=1e-6)
    assert "5.0e-14" in run(line)[1]
    for command in (
        f"describe {own}",
        f"update {own} visits.csv",
        f"forget {own} --user NA",
    ):
        assert run(command)[0] == 0


def test_a_released_model_file_can_be_updated_and_forget(run):
    shutil.copy(CASES.parent / "released" / "format1" / "mobility.poiest", "old")
    first, *others = dict.fromkeys(row["user"] for row in rows(run, "recommend old"))
    poi = pois(run, "recommend old")[0]
    Path("new.csv").write_text(f"user,poi,time\n4242,{poi},2030-01-01\n")
    assert "added 1 check-in, 1 user and 0 POIs" in run("update old new.csv")[2]
    assert "Removed 1 user" in run("forget old --user", first)[2]
    users = {str(row["user"]) for row in rows(run, "recommend old")}
    assert users == {*map(str, others), "4242"}


def test_two_processes_at_once_lose_neither_change(run):
    table("ab", user="new").to_csv("new.csv", index=False)
    program = [sys.executable, "-m", "poiest"]
    with locked("model", Namespace()):  # so that both arrive before either begins
        processes = [
            subprocess.Popen([*program, *line.split()], stderr=subprocess.PIPE)
            for line in ("update model new.csv", "forget model --user NA")
        ]
        assert all(b"Waiting" in process.stderr.readline() for process in processes)
    for process in processes:
        process.communicate()
    assert [process.returncode for process in processes] == [0, 0]
    assert set(load("model")[0].sequences_.users) == {"007", "new"}


def test_a_forecaster_from_fit_to_evaluate(run):
    checkins = make_checkins(20, 50, 600)
    checkins.to_csv("city.csv", index=False)
    quick = "--model forecaster --quiet --set n_origins=2 --set max_epochs=1"
    assert run(f"fit city.csv -o f {quick}")[0] == 0
    last = checkins["time"].max().ceil("D")
    window = [f"{last + pd.Timedelta(days=n):%F}" for n in (0, 2)]
    line, model = "forecast f --start {} --end {}".format(*window), load("f")
    got = rows(run, f"{line} --user 3 -k 2 --where category=Cafe")
    cafes = model.predict_visits(*window, users=["3"], k=2, where={"category": "Cafe"})
    assert [row["probability"] for row in got] == pytest.approx(cafes["probability"])
    assert pois(run, f"{line} city.csv --user 3") == pois(run, f"{line} --user 3")
    kinds = model.predict_visits(*window, by="purpose", k=2)
    for whom, users in [("--visits", kinds["user"]), ("--user 3", ["3"])]:
        got = rows(run, f"{line} {whom} --by purpose -k 2")
        said = kinds["probability"][kinds["user"].isin(users)]
        assert [row["probability"] for row in got] == pytest.approx(list(said), 1e-4)
    total = model.predict_footfall(*window)["expected"].sum()
    for option in ("--footfall", "--by category"):
        got = rows(run, f"{line} {option}")
        assert sum(row["expected"] for row in got) == pytest.approx(total)
    assert run(f"{line} --footfall -k 4 --format map")[1].count("L.circleMarker(") == 4
    daily = rows(run, f"{line} --footfall --freq 1D -k 3")
    expected = model.predict_footfall(*window, freq="1D").head(6)
    assert [row["expected"] for row in daily] == expected["expected"].tolist()
    assert len(rows(run, f"{line} --user 3 --freq 12h -k 2 --max-per category=1")) == 8
    got = rows(run, "whereabouts f --user 3 -k 2 --at {} --at {}".format(*window))
    places = model.predict_whereabouts(window, users=["3"], k=2)
    assert [row["probability"] for row in got] == places["probability"].tolist()
    Path("r.csv").write_text(f"user,at\n3,{window[1]}\n")
    assert pois(run, "whereabouts f --requests r.csv") == [got[2]["poi"]]
    scores = rows(run, f"evaluate city.csv {quick} --test-size 0.02")
    assert {"model", "smoothing", "usual place"} < {row["model"] for row in scores}
    assert all(row["log_loss"] > 0 for row in scores[:3])
    assert all(row["footfall_deviance"] > 0 for row in scores[:4])
    assert 0 <= scores[0]["whereabouts_accuracy"] <= 1
    for mistake, message in [
        (f"{line} --footfall --user 3", "Leave out --user"),
        (f"{line} --end 2099-01-01", "--set horizon"),
        (f"{line} --start 2001-01-01", "--start='2001-01-01"),
        (line.replace(" f ", " model "), "--model forecaster"),
        ("recommend f", "poiest forecast"),
        ("evaluate city.csv --saved f", "leave out --saved"),
        ("evaluate city.csv --saved f --negatives 5", "Leave out --negatives"),
    ]:
        assert message in run(mistake)[2]


def test_a_discovery_model_from_fit_to_report(run):
    train, test = split_by_time(make_checkins(40, 120, 1400), 0.2)
    train.to_csv("city.csv", index=False)
    test.to_csv("later.csv", index=False)
    quick = "--model discovery --quiet --set max_epochs=1"
    assert run(f"fit city.csv -o d {quick}")[0] == 0
    model, poi = load("d"), str(train.groupby("poi")["user"].nunique().idxmax())
    feed = model.predict_topk(users=["3"], novelty=0.5, max_per={"category": 1})
    line = "recommend d --user 3 --novelty 0.5 --max-per category=1"
    assert pois(run, line) == feed["poi"].tolist()
    assert run(line.replace("recommend", "new-places")) == run(line)
    alike = model.predict_similar([poi], 3, radius_km=5)["poi"].tolist()
    assert pois(run, f"similar d --poi {poi} -k 3 --radius-km 5") == alike
    first, *others = model.predict_audience([poi], 3)["user"]
    audience = rows(run, f"audience d --poi {poi} -k 2 --exclude {first}")
    assert [row["user"] for row in audience] == others
    assert "--poi names 1 POI(s) that are private" in run("similar d --poi 98765")[2]
    assert "--model discovery" in run("audience model --poi a")[2]
    assert "ease" in {row["model"] for row in rows(run, f"evaluate city.csv {quick}")}
    (saved,) = rows(run, "evaluate later.csv --saved d")
    report = {row["model"]: row for row in rows(run, "update d later.csv --report")}
    assert report["model"]["ndcg@10"] == pytest.approx(saved["ndcg@10"])
    assert report["popularity"]["n_targets"] == saved["n_targets"]


def test_a_trip_planner_from_fit_to_map(run):
    checkins = make_checkins(20, 50, 2000)
    checkins.to_csv("city.csv", index=False)
    assert run("fit city.csv -o t --model trip-planner")[0] == 0
    poi = str(checkins.groupby("poi")["user"].nunique().idxmax())
    limits = {"at": "2025-05-03T13:00", "duration": "6h", "n_stops": 2, "user": "3"}
    plan = load("t").plan_trip(poi, (48, 11), **limits)
    options = (f"--{key.replace('_', '-')} {value}" for key, value in limits.items())
    line = " ".join([f"trip t --start {poi} --end 48 11", *options])
    got = rows(run, line)
    assert [row["poi"] for row in got] == [*plan["poi"][:3], None]
    assert [pd.Timestamp(row["arrive"]) for row in got] == plan["arrive"].tolist()
    page = run(f"{line} --format map --tiles none")[1]
    assert (plan["name"][1] in page, "openfreemap" in page) == (True, False)
    assert "--duration" in run(f"{line} --duration 1min")[2]
    assert "LAT LON" in run("trip t --start a b")[2]
    scores = rows(run, "evaluate city.csv --model trip-planner")
    assert [row["model"] for row in scores] == ["model", "popular, small detour"]


QUICK_BUNDLE = (
    "--model all --quiet --set max_epochs=1 --set hidden=8 --set n_origins=2 "
    "--set n_examples=500"
)
PARTS = ["next_place", "new_places", "trips", "forecasts"]


def facts_of(run, name):
    lines = run("describe", name)[1].splitlines()
    return dict(line.split(maxsplit=1) for line in lines)


def test_a_bundle_from_fit_to_forget(run):
    train, test = split_by_time(make_checkins(20, 50, 2000), 0.1)
    train.to_csv("city.csv", index=False)
    test.to_csv("later.csv", index=False)
    line = f"fit city.csv -o app {QUICK_BUNDLE} --set new_places__horizon=14D"
    assert run(line) == (0, "", "")
    app, poi = load("app"), str(train.groupby("poi")["user"].nunique().idxmax())
    assert (app[-1].new_places.horizon, app[-1].forecasts.horizon) == ("14D", "28D")
    start, end = (
        f"{train['time'].max().ceil('D') + pd.Timedelta(days=n):%F}" for n in (0, 1)
    )
    window = f"forecast app --start {start} --end {end}"
    for line, expected in {
        "recommend app --user 3": app.predict_topk(users=["3"]),
        "new-places app --user 3": app.predict_new_places(users=["3"]),
        f"similar app --poi {poi}": app.predict_similar([poi]),
        f"audience app --poi {poi}": app.predict_audience([poi]),
        f"trip app --start {poi} --user 3": app.plan_trip(poi, user="3"),
        f"{window} --user 3": app.predict_visits(start, end, users=["3"]),
        f"{window} --footfall": app.predict_footfall(start, end),
        f"whereabouts app --at {end}": app.predict_whereabouts(end),
    }.items():
        assert pois(run, line) == expected["poi"].tolist() != [], line
    facts = facts_of(run, "app")
    assert (facts["trips"], facts["answers"].count(",")) == ("TripPlanner", 6)

    saved = rows(run, "evaluate later.csv --saved app")
    assert [*dict.fromkeys(row["part"] for row in saved)] == PARTS
    alone = [evaluate(app.part(part), read_checkins("later.csv")) for part in PARTS[:2]]
    expected = pytest.approx([scores["ndcg@10"] for scores in alone])
    assert [row["ndcg@10"] for row in saved[:2]] == expected
    _, out, err = run("evaluate later.csv --saved app --negatives 5")
    assert (re.findall(r"(\w+):\n", out), err.count("not scored")) == (PARTS[:1], 3)
    report = [
        r for r in rows(run, "update app later.csv --report") if r["model"] == "model"
    ]
    assert [row["part"] for row in report] == PARTS
    assert [row["ndcg@10"] for row in report[:2]] == expected
    assert facts_of(run, "app")["checkins"] == "2,000"

    assert run("forget app --user 3")[0] == 0
    for line in (
        "recommend app",
        "new-places app",
        "whereabouts app",
        f"trip app --start {poi}",
    ):
        assert "no remembered check-ins" in run(line, "--user", 3)[2], line


def test_each_part_of_a_new_bundle_is_evaluated_as_it_would_be_alone(run):
    make_checkins(20, 50, 2000).to_csv("city.csv", index=False)
    line = "evaluate city.csv --quiet --set max_epochs=1 --model"
    parts = rows(run, f"{line} all --set forecasts=null")
    assert [*dict.fromkeys(row["part"] for row in parts)] == PARTS[:3]
    alone = {row["model"]: row["ndcg@10"] for row in rows(run, f"{line} discovery")}
    of_feed = {r["model"]: r["ndcg@10"] for r in parts if r["part"] == "new_places"}
    alone["all"] = alone.pop("discovery")
    assert of_feed == alone
    status, _, err = run(f"{line} all --set forecasts=null --set horizon=soon")
    assert (status, "--set horizon" in err) == (1, True)


def test_a_bundle_says_why_it_lacks_a_part_and_can_be_handed_on(run):
    checkins = make_checkins(40, 120, 1400)[["user", "poi", "time"]]
    checkins.to_csv("city.csv", index=False)
    line = "fit city.csv -o app --model all --quiet --set max_epochs=1 --no-histories"
    assert "leaves out trips" in run(line, "--set", "forecasts=null")[2]
    facts = facts_of(run, "app")
    assert [facts[key] for key in (*PARTS[2:], "users")] == ["left out", "none", "0"]
    assert "no POI has coordinates" in run("trip app --start 1")[2]
    assert "--model forecaster, or with --model all" in run("whereabouts app")[2]
    assert len(pois(run, "new-places app city.csv --user 3 -k 2")) == 2
    assert "--model discovery" in run("new-places model")[2]


def test_a_bundle_that_finds_visits(run):
    trace("may.csv", "abcab")
    trace("june.csv", "cba", 1000)
    assert run("fit may.csv --fixes -o app --model all --set max_epochs=1")[0] == 0
    assert len(pois(run, "recommend app june.csv")) == 3
    assert rows(run, "update app june.csv --report")[0]["part"] == "next_place"
    assert facts_of(run, "app")["checkins"] == "8"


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
        ("recommend model --spread-km 1", "--spread-km is the spread"),
        ("recommend model --where colour=red", "--where names 'colour'"),
        ("recommend model --where name=a --where name~=b", "beside another"),
        ("recommend model --max-per name=0", "--max-per"),
        ("recommend model --novelty 2", "--novelty=2"),
        ("recommend model --tiles none", "Only a map"),
        ("recommend model --user NA --format map --tiles moon", "--tiles='moon'"),
        ("recommend model --format parquet", "--output"),
        ("recommend model -o model --force", "overwrite the input"),
        ("recommend model -o ranked.xlsx", "--format"),
        ("recommend model visits.csv --fixes", "not GPS fixes"),
        ("recommend model --colour", "--colour"),
        ("fit visits.csv -o m --min-visitors 0", "--min-visitors=0"),
        ("fit visits.csv -o m --set sequence__max_len=0", "--set sequence__max_len=0"),
        ("fit visits.csv -o m --keep age", "--keep names 'age'"),
        ("evaluate visits.csv --saved model --min-visitors 1", "out --min-visitors"),
        ("visits visits.csv --min-stay 5", "--min-stay='30min'"),
        ("update model", "nothing to add"),
        ("update model visits.csv --format json", "Only --report"),
        ("update absent visits.csv", "absent: No such file"),
        ("forget model --user 007 --user NA", "Delete the model"),
        ("serve model --port 70000", "--port"),
    ],
)
def test_a_mistake_is_one_line(run, line, message):
    status, out, err = run(line)
    assert (bool(status), out, err.count("\n")) == (True, "", 1)
    assert message in err


def test_the_demo_on_a_smaller_city(run, monkeypatch):
    monkeypatch.setattr("poiest.make_checkins", lambda: make_checkins(40, 300, 2000))
    status, out, _ = run("demo")
    scores = {line.split()[0]: float(line.split()[2]) for line in out.splitlines()[2:6]}
    assert status == 0
    assert scores["mobility"] > max(scores["sanst"], scores["stuic-san"])
    assert "Where will user 0 be" in out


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
    quick = "--model frequency" if name.endswith(".gz") else quick  # the large ones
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


def test_a_catalogue_alone_can_be_fitted_and_searched(run):
    Path("venues.csv").write_text(
        "poi,lat,lon,category\n1,48,11,Café\n2,48.001,11,Museum\n"
    )
    assert run("fit --model all --pois venues.csv -o first")[0] == 0
    status, out, _ = run("new-places first --user ana --query cafes --format json")
    assert (status, [row["category"] for row in json.loads(out)]) == (0, ["Café"])
    assert "Give a FILE" in run("fit -o nothing")[2]
