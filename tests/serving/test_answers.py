"""The server's answers and refusals, asked in this process."""

import asyncio
import json
import logging
import threading
from itertools import product
from pathlib import Path

import pandas as pd
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from poiest import (
    CheckinSequencer,
    CountingRecommender,
    Pipeline,
    VisitFinder,
    make_baseline,
    make_discovery,
    make_forecaster,
    make_trip_planner,
    save,
)
from poiest._questions import QUESTIONS
from poiest.serving import _answers, _schema, _server, _worker
from poiest.serving._access import Access
from poiest.serving._answers import Refusal
from poiest.serving._app import create_app
from poiest.serving._model import ModelFile
from tests.cli.own_model import Faint
from tests.models import small, small_bundle, table
from tests.preprocessing.traces import trace

LATER = "2025-01-03 19:00"
VISIT = {"poi": 1, "time": LATER}
ROUTES = {question.route: question for question in QUESTIONS.values()}


def client_of(model, path, token=None, **options):
    save(model, path, **options)
    app = create_app(ModelFile(path, [Faint]), Access(token, frozenset()))
    return TestClient(app, "http://localhost")


@pytest.fixture(scope="module")
def checkins(city):
    time = city["time"].dt.tz_localize("UTC")
    return city.assign(time=time, end=time + pd.Timedelta("1min"))


@pytest.fixture(scope="module")
def model(checkins):
    return small("mobility").fit(checkins)


@pytest.fixture(scope="module")
def client(model, tmp_path_factory):
    return client_of(model, tmp_path_factory.mktemp("served") / "model")


def ask(client, **body):
    response = client.post("/recommend", json=body)
    assert response.status_code == 200, response.text
    return response.json()


def at_once(client, path, bodies):
    """Return the answers to bodies that wait together, and how many were asked alone."""
    state, question, singles = client.app.state, ROUTES[path], []
    steps, read = (
        state.file.model.steps_for(question),
        _schema.BODIES[question.function],
    )

    def alone(*arguments):
        singles.append(1)
        return _answers.answer(*arguments)

    async def ask_all():
        checked = [read(**body).model_dump(exclude_none=True) for body in bodies]
        jobs = [state.worker.answer(steps, question, body) for body in checked]
        return await asyncio.gather(*jobs, return_exceptions=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_worker, "answer", alone)
        return asyncio.run(ask_all()), len(singles)


def assert_as_if_alone(client, path, bodies):
    """Hold each of some waiting bodies to its own answer; return how many went alone."""
    together, n_alone = at_once(client, path, bodies)
    for got, body in zip(together, bodies, strict=True):
        expected = client.post(path, json=body).json()
        if isinstance(got, Refusal):
            assert {"message": got.message, "field": got.field} == expected["error"]
            continue
        assert got["warnings"] == expected["warnings"]
        pd.testing.assert_frame_equal(
            *(pd.DataFrame(a["results"]) for a in (got, expected)), rtol=1e-4
        )
    return n_alone


def rows_of(checkins):
    return json.loads(checkins.to_json(orient="records", date_format="iso"))


def assert_same(answer, expected):
    got = pd.DataFrame(answer["results"])
    assert len(expected)
    assert got["poi"].tolist() == expected["poi"].tolist()
    assert got["rank"].tolist() == expected["rank"].tolist()
    assert got["score"].tolist() == pytest.approx(expected["score"].tolist(), rel=1e-4)


def test_a_request_is_answered_as_in_python(client, model, city):
    lat, lon = city.loc[5, ["lat", "lon"]]
    same = {"at": LATER, "radius_km": 5, "where": {"category": ["Cafe", "Bar"]}, "k": 3}
    expected = model.predict_topk(users=[3], near=(lat, lon), **same)
    assert_same(ask(client, user=3, lat=lat, lon=lon, **same), expected)
    assert_same(ask(client, user="3", lat=lat, lon=lon, **same), expected)
    assert "reasons" in ask(client, user=3, explain=True)["results"][0]


def test_a_batch_takes_missing_keys_from_the_body(client, model):
    requests = [{"user": 1}, {"user": 2, "exclude_visited": False}, {"user": 1}]
    answer = ask(client, requests=requests, exclude_visited=True, k=2)
    expected = model.predict_topk(requests=requests, exclude_visited=True, k=2)
    assert_same(answer, expected)
    assert [row["request"] for row in answer["results"]] == [0, 0, 1, 1, 2, 2]
    assert ask(client, requests=[])["results"] == []


def test_bad_requests_can_be_skipped(client):
    requests = [
        {"user": 1, "at": "noon"},
        {"user": 2},
        {"user": "007"},
        {},
        {"user": "guest"},
    ]
    answer = ask(client, requests=requests, on_bad_requests="skip", k=1)
    assert [row["request"] for row in answer["results"]] == [1, 4]
    assert [row["request"] for row in answer["skipped"]] == [0, 2, 3]


def test_a_history_needs_no_user(client, model, checkins):
    history = checkins[checkins["user"] == 4][["poi", "time"]].head(6)
    assert_same(ask(client, history=rows_of(history)), model.predict_topk(history))
    assert len(ask(client, history=[])["results"]) == 10


def test_recent_follows_the_memory_and_changes_nothing(client, model, checkins):
    own = checkins[checkins["user"] == 4].sort_values("time")
    new = own.head(2).assign(poi=[7, 9999], lat=47.98, lon=10.97, end=None)
    new["time"] = own["time"].max() + pd.to_timedelta([1, 2], "h")
    before = ask(client, user=4)
    recent = rows_of(pd.concat([own.tail(2), new]).drop(columns="user"))  # two retried
    answer = ask(client, user=4, recent=recent, explain=True)
    expected = model.predict_topk(
        pd.concat([own, new.drop(columns="end")]), explain=True
    )
    assert_same(answer, expected)
    assert [row["visits"] for row in answer["results"]] == expected["visits"].tolist()
    assert answer["results"][0]["score"] != before["results"][0]["score"]
    assert (answer["warnings"], ask(client, user=4)) == ([], before)


def test_recent_of_a_newcomer_is_a_history(client):
    recent = ask(client, user="new", recent=[VISIT])
    assert recent == ask(client, history=[VISIT])


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"user": 999}, "user"),
        ({"user": 1, "where": {"category": "Zoo"}}, "where"),
        ({"user": 1, "candidates": [1, 99999]}, "candidates"),
    ],
)
def test_a_warning_reaches_its_caller_every_time(client, body, field):
    for _ in range(2):
        assert ask(client, k=1, **body)["warnings"][0]["field"] == field
    assert ask(client, user=1)["warnings"] == []


@pytest.mark.parametrize(
    ("odd_one", "n_alone"),
    [({}, 3), ({"candidates": [9999]}, 9), ({"at": "x"}, 9)],
)
def test_waiting_requests_are_answered_together_as_if_alone(client, odd_one, n_alone):
    bodies = [{"user": user} for user in range(6)]
    bodies[1] |= {"at": LATER, "exclude_visited": True, "novelty": 0.5}
    bodies[2] |= odd_one
    bodies += [{"user": 999}, {"user": 1, "recent": [VISIT | {"time": 1735930800}]}]
    bodies += [{"user": 1, "recent": [VISIT | {"poi": poi}]} for poi in (2, "3", 9999)]
    bodies += [{"history": [VISIT]}, {"user": 1, "history": [VISIT]}]
    bodies += [{"history": [VISIT | {"poi": 9999}]}]  # who gets a warning
    assert assert_as_if_alone(client, "/recommend", bodies) == n_alone


def test_a_warning_does_not_tell_of_another_callers_private_place(tmp_path):
    visits = table("aaab", user=[1, 2, 3, 1]).assign(name=["Inn"] * 3 + ["Hideaway"])
    client = client_of(make_baseline("popular").fit(visits), tmp_path / "model")
    bodies = [{"user": user, "k": 1, "query": "hideaway"} for user in (1, 2)]
    (owner, stranger), _ = at_once(client, "/recommend", bodies)
    assert (owner["results"][0]["poi"], owner["warnings"]) == ("b", [])
    assert "no POI has" in stranger["warnings"][0]["message"]


@pytest.fixture(scope="module")
def bundle(checkins):
    return small_bundle().fit(checkins)


@pytest.fixture(scope="module")
def app(bundle, tmp_path_factory):
    return client_of(bundle, tmp_path_factory.mktemp("served") / "model")


@pytest.fixture(scope="module")
def venues(checkins):
    return checkins.groupby("poi")["user"].nunique().nlargest(3).index.tolist()


@pytest.fixture(scope="module")
def window(checkins):
    start = checkins["time"].max() + pd.Timedelta("1h")
    return {"start": str(start), "end": str(start + pd.Timedelta("1D"))}


@pytest.fixture(scope="module")
def good(venues, window):
    """For each route, a body and the same question as keywords in Python."""
    user, poi = (
        ({"user": 1}, {"users": [1]}),
        ({"poi": venues[0]}, {"pois": venues[:1]}),
    )
    start, at = {"start": venues[0]}, {"at": window["end"]}
    return {
        "/recommend": user,
        "/new-places": user,
        "/similar": poi,
        "/audience": poi,
        "/trip": (start, start),
        "/forecast/visits": [window | whom for whom in user],
        "/forecast/footfall": (window, window),
        "/forecast/whereabouts": [at | whom for whom in user],
    }


@pytest.mark.parametrize("path", ROUTES)
def test_a_bundle_answers_at_every_route_as_in_python(app, bundle, good, path):
    (body, keywords), function = good[path], ROUTES[path].function
    answer = app.post(path, json=body).json()
    _schema.ANSWERS[function].model_validate(answer)
    expected = getattr(bundle, function)(**keywords).select_dtypes("number")
    got = pd.DataFrame(answer["results"])
    expected = expected[expected.columns.intersection(got.columns)]
    assert "poi" in expected
    pd.testing.assert_frame_equal(got[expected.columns], expected, check_dtype=False)


@pytest.mark.parametrize("path", sorted(ROUTES.keys() - {"/trip"}))
def test_waiting_requests_share_a_call_at_any_route(app, good, venues, window, path):
    question, body = ROUTES[path], good[path][0]
    visit = {"poi": venues[0], "time": window["start"], "end": window["start"]}
    subjects = {
        "user": [{"user": user} for user in (1, "1", 2, 3)],
        "poi": [{"poi": poi} for poi in [*venues, str(venues[0])]],
        None: [{"candidates": venues[:n]} for n in (1, 2, 3, 1)],
    }[question.about]
    bodies = [body | subject for subject in subjects]
    if question.has_own_conditions:
        bodies[1] |= {"lat": 48, "lon": 11, "radius_km": 9}
        bodies[2] |= {"where": {"category": ["Cafe", "Bar", "Shop"]}}
    if question.about == "user":
        bodies += [body | {"recent": [visit | {"poi": poi}]} for poi in venues]
    if question.about is None:
        bodies += [other | {"by": "category", "k": 1} for other in bodies]
    assert assert_as_if_alone(app, path, bodies) == 0
    unknown = {
        "user": {"user": 999},
        "poi": {"poi": 9999},
        None: {"candidates": [9999]},
    }
    assert assert_as_if_alone(app, path, [*bodies, body | unknown[question.about]]) > 0


def test_a_window_out_of_one_callers_reach_is_refused_beside_others(
    app, venues, window
):
    start = pd.Timestamp(window["start"]) + pd.Timedelta("40D")
    late = {"start": start.isoformat(), "end": (start + pd.Timedelta("1h")).isoformat()}
    bodies = [
        late | {"user": 1, "recent": [{"poi": venues[0], "time": time.isoformat()}]}
        for time in (start - pd.Timedelta("1h"), pd.Timestamp(window["start"]))
    ]
    (reached, refused), _ = at_once(app, "/forecast/visits", bodies)
    assert (len(reached["results"]), refused.field) == (10, "end")


def test_a_model_says_which_one_answers_another_question(client, city, tmp_path):
    def refusal(client, path, **body):
        response = client.post(path, json=body)
        assert response.status_code == 404
        return response.json()["error"]["message"]

    message = refusal(client, "/new-places", user=1)
    assert "answers at /recommend. Fit another with --model discovery" in message
    with pytest.warns(UserWarning, match="leaves out trips"):
        bundle = small_bundle(forecasts=None).fit(city[["user", "poi", "time"]])
    served = client_of(bundle, tmp_path / "model")
    assert "no POI has coordinates" in refusal(served, "/trip", start=1)
    assert "--model forecaster" in refusal(served, "/forecast/whereabouts", user=1)


def test_a_bundle_to_hand_on_answers_from_a_history(bundle, good, venues, tmp_path):
    served = client_of(bundle, tmp_path / "model", histories=False)
    time = good["/forecast/visits"][0]["start"]
    history = {"history": [{"poi": venues[1], "time": time, "end": time}]}
    for path, (body, _) in good.items():
        if ROUTES[path].about == "user":
            response = served.post(path, json=body | history)
            assert response.json()["results"], path


def test_whereabouts_from_fixes_are_those_of_python(city, tmp_path):
    rows = city[city["user"] < 6].loc[lambda t: t.index.repeat(3)]
    fixes = rows.assign(
        time=rows["time"] + pd.to_timedelta([0, 12, 24] * (len(rows) // 3), "min")
    )
    steps = [("visits", VisitFinder()), *small_bundle(trips=None).steps]
    model = Pipeline(steps).fit(fixes[["user", "time", "lat", "lon"]])
    at = str(fixes.loc[fixes["user"] == 1, "time"].max() + pd.Timedelta("20min"))
    served = client_of(model, tmp_path / "model")
    got = served.post("/forecast/whereabouts", json={"user": 1, "at": at}).json()
    expected = model.predict_whereabouts(at, users=[1])["probability"].tolist()
    assert [row["probability"] for row in got["results"]] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("body", "on_the_loop"),
    [
        ({}, True),
        ({"at": "now"}, True),
        ({"at": pd.Timestamp.now("UTC").ceil("2h").isoformat()}, True),
        ({"at": "2200-01-01T12:00"}, False),
        ({"where": {"category": "Bar"}}, True),
        ({"where": {"category": {"contains": "a"}}}, False),
        ({"max_per": {"category": 1}}, False),
    ],
)
def test_what_costs_by_the_catalogue_leaves_the_event_loop_free(
    tmp_path, monkeypatch, body, on_the_loop
):
    pois = pd.DataFrame({"poi": ["a"], "category": "Bar", "opening_hours": "24/7"})
    model = make_baseline("popular", pois=pois).fit(table("ab"))
    client, threads, rank = client_of(model, tmp_path / "m"), [], _answers._read

    def noting_the_thread(*args):
        threads.append(threading.current_thread().name)
        return rank(*args)

    monkeypatch.setattr(_answers, "_read", noting_the_thread)
    assert ask(client, **body)["results"]
    assert [name.startswith("model") for name in threads] == [not on_the_loop]


def test_a_batch_shares_the_texts_that_it_searches_for(client):
    where = {"name": {"contains": ["cafe", "bar"]}}
    answer = ask(client, requests=[{"user": 1}] * 600, where=where, k=1)
    assert len(answer["results"]) == 600


RECENT = st.fixed_dictionaries(
    {
        "poi": st.integers(0, 130),  # some are private, and some unknown
        "time": st.sampled_from([LATER, "2025-01-03T12:00"]),
        "lat": st.sampled_from([48.0, 49.0]),
        "lon": st.just(11.0),
        "name": st.sampled_from(["Mine", "Yours"]),
    }
)
BODIES = st.fixed_dictionaries(
    {"user": st.integers(0, 2), "recent": st.lists(RECENT, min_size=1, max_size=3)},
    optional={
        "at": st.just("2025-01-04T09:00"),
        "radius_km": st.just(2.0),
        "exclude_visited": st.booleans(),
        "novelty": st.just(0.5),
    },
)


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.lists(BODIES, min_size=2, max_size=5))
def test_no_caller_changes_anothers_answer(client, bodies):
    bodies = [body | {"explain": True} for body in bodies]
    assert assert_as_if_alone(client, "/recommend", bodies) == 0


def test_lists_are_shaped_as_in_python(client, model):
    shown = [row["poi"] for row in ask(client, user=3, k=4)["results"]]
    where = {"category": {"not": {"contains": "caf"}}}
    same = {
        "exclude": shown,
        "max_per": {"category": 2},
        "novelty": 0.5,
        "where": where,
    }
    assert_same(ask(client, user=3, **same), model.predict_topk(users=[3], **same))


def test_recent_does_not_reveal_someones_home(tmp_path):
    visits = table("aahhaa", user=["ann"] * 4 + ["bob", "eve"], lon=12.3456)
    visits["name"] = visits["poi"].map({"a": "Park", "h": "Ann's flat"})
    client = client_of(make_baseline("recency").fit(visits), tmp_path / "model")
    home = [{"poi": "h", "time": LATER}]
    for body in [
        {"user": "bob", "recent": home},
        {"user": "new", "recent": home},
        {"history": home},
    ]:
        answer = ask(client, explain=True, **body)
        best = answer["results"][0]
        assert (best["poi"], best["lat"], best["lon"], best["name"]) == (
            "h",
            None,
            None,
            None,
        )
        assert {row["distance_km"] for row in answer["results"]} == {None}
        assert "flat" not in json.dumps(answer)
    assert ask(client, user="ann", recent=home)["results"][0]["name"] == "Ann's flat"


def test_a_phone_that_is_three_seconds_fast(client):
    time = pd.Timestamp.now("UTC") + pd.Timedelta("3s")
    answer = ask(client, user=4, at="now", recent=[VISIT | {"time": time.isoformat()}])
    assert (len(answer["results"]), answer["warnings"]) == (10, [])


def test_no_table_is_made_on_the_way(client, monkeypatch):
    monkeypatch.setattr(
        pd.DataFrame, "__init__", lambda *_, **__: pytest.fail("a table")
    )
    assert ask(client, user=4, at=LATER, recent=[VISIT], explain=True)["results"]


MANY = _schema.MAX_REQUESTS
NEITHER = {"name": {"not": {"contains": ["a", "b"]}}}


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({}, "user"),
        ({"user": True}, "user"),
        ({"user": "\ud800"}, "user"),
        ({"user": 1, "radius": 2}, "radius"),
        ({"user": 1, "k": 0}, "k"),
        ({"user": 1, "k": _schema.MAX_K + 1}, "k"),
        ({"user": 1, "lat": 91, "lon": 0}, "lat"),
        ({"user": 1, "lat": float("nan"), "lon": 0}, "lat"),
        ({"user": 1, "lat": 1}, "lat"),
        ({"user": 1, "at": "noon"}, "at"),
        ({"user": 1, "at": "2001-01-01"}, "at"),
        ({"user": 1, "where": {"colour": "red"}}, "where"),
        ({"user": 1, "where": {"category": {"$ne": 1}}}, "where.category"),
        ({"user": 1, "where": {"name": {"contains": [*range(1_001)]}}}, "where"),
        ({"requests": [{"user": 1, "where": NEITHER}] * 501}, "requests"),
        ({"user": 1, "candidates": [1, [2]]}, "candidates[1]"),
        ({"user": 1, "history": [], "recent": []}, "recent"),
        ({"user": 1, "recent": [VISIT, {"poi": 1, "time": "x"}]}, "recent[1].time"),
        ({"history": [{"poi": 1}]}, "history[0].time"),
        ({"history": [{"time": LATER}]}, "history.poi"),
        ({"history": [VISIT | {"user": 1}, VISIT | {"user": 2}]}, "user"),
        ({"history": [VISIT | {"driver": d} for d in "ab"]}, "history.driver"),
        ({"user": 1, "recent": [VISIT | {"driver": d} for d in "ab"]}, "recent.driver"),
        ({"history": [VISIT | {f"c{i}": 1} for i in range(60)]}, "history"),
        ({"history": [VISIT] * (_schema.MAX_CHECKINS + 1)}, "history"),
        ({"requests": [{"user": 1}, {"user": 2, "at": "x"}]}, "requests[1].at"),
        ({"requests": [{"user": 1}, {"user": "007"}]}, "requests[1].user"),
        ({"requests": [{"user": 1}, {}]}, "requests[1].user"),
        ({"requests": [{"user": 1}, {"user": 2}], "recent": [VISIT]}, "recent[0].user"),
        ({"requests": [{"user": 1}] * (MANY + 1)}, "requests"),
        ({"requests": [{"user": 1}] * MANY, "k": 100}, "k"),
        ({"requests": [{"user": 1}] * MANY, "candidates": [1] * 500}, "requests"),
    ],
)
def test_bad_input_names_the_field(client, body, field):
    headers = {"content-type": "application/json"}
    response = client.post("/recommend", content=json.dumps(body), headers=headers)
    assert (response.status_code, response.json()["error"]["field"]) == (422, field)


@pytest.mark.parametrize(
    ("content", "kind", "status"),
    [
        (b"{", "application/json", 400),
        (b"\xff", "application/json", 400),
        (b"[" * 100_000, "application/json", 400),
        (b"[]", "application/json", 422),
        (b"", "application/json", 422),
        (b'{"user": 1}', "text/plain", 415),
    ],
    ids=range(6),
)
def test_a_body_that_is_no_request(client, content, kind, status):
    response = client.post(
        "/recommend", content=content, headers={"content-type": kind}
    )
    assert (response.status_code, list(response.json())) == (status, ["error"])


def test_a_failure_shows_no_request_and_no_traceback(client, monkeypatch, caplog):
    def fail(steps, question, bodies):
        raise KeyError(bodies[0]["user"])

    monkeypatch.setattr("poiest.serving._answers._read", fail)
    caplog.handler.setFormatter(_server.Formatter())
    with caplog.at_level(logging.ERROR):
        response = client.post("/recommend", json={"user": "secret-person"})
    assert response.status_code == 500
    assert "KeyError" in caplog.text
    assert "KeyError" not in response.text
    assert "secret-person" not in response.text + caplog.text


def test_the_schema_describes_the_answer(client):
    described = client.get("/openapi.json").json()["components"]["schemas"]
    assert described["Recommend"]["properties"]["k"]["maximum"] == _schema.MAX_K
    _schema.ANSWERS["predict_topk"].model_validate(ask(client, user=1))
    assert client.get("/docs").status_code == 404


def test_every_key_of_a_request_is_described(client):
    schema, described = client.get("/openapi.json").json(), {}

    def note(node):
        if isinstance(node, dict) and "$ref" in node:
            name = node["$ref"].rpartition("/")[2]
            properties = schema["components"]["schemas"][name]["properties"]
            described.update({(name, key): properties[key] for key in properties})
            note(properties)
        elif isinstance(node, dict | list):
            for inner in node.values() if isinstance(node, dict) else node:
                note(inner)

    for path, methods in schema["paths"].items():
        for route in methods.values():
            note(route.get("requestBody"))
            described |= {(path, p["name"]): p for p in route.get("parameters", ())}
    assert len(described) > 100
    assert [
        key for key, field in described.items() if not field.get("description")
    ] == []
    assert (
        described["FindAudience", "exclude"]["description"] == "Leave out these users."
    )


def test_a_map(client):
    assert client.get("/map?user=3&k=4&at=now").text.count("L.marker(") == 4
    statuses = [client.get(f"/map{q}").status_code for q in ("?user=x", "", "?k=0")]
    assert statuses == [404, 422, 422]


def test_a_forecasters_file(client, checkins, tmp_path):
    model = make_forecaster(n_origins=2, max_epochs=1, random_state=0).fit(checkins)
    served, last = client_of(model, tmp_path / "model"), checkins["time"].max()
    window = {
        "start": str(last + pd.Timedelta("1h")),
        "end": str(last + pd.Timedelta("2D")),
    }

    def forecast(route, **body):
        answer = served.post(f"/forecast/{route}", json=window | body).json()
        return answer["error"]["field"] if "error" in answer else answer["results"]

    def assert_equal(results, expected):
        got, expected = pd.DataFrame(results), expected.reset_index(drop=True)
        pd.testing.assert_frame_equal(got, expected, check_dtype=False, rtol=1e-4)

    both = model.predict_visits(**window, users=[3, 4], k=2)
    assert_equal(forecast("visits", users=[3, 4], k=2), both)
    own = checkins[checkins["user"] == 3]
    new = own.tail(1).assign(poi=7, time=last, end=last)
    later = model.predict_visits(**window, history=pd.concat([own, new]))
    assert_equal(forecast("visits", user=3, recent=rows_of(new)), later)
    kinds = model.predict_visits(**window, users=[3, 4], by="purpose", k=2)
    assert_equal(forecast("visits", users=[3, 4], by="purpose", k=2), kinds)
    by_category = model.predict_footfall(**window, by="category")
    assert_equal(forecast("footfall", by="category", k=3), by_category.head(3))
    daily = model.predict_footfall(**window, freq="1D")
    got = pd.DataFrame(forecast("footfall", freq="1D", k=2))
    assert_equal(
        got.drop(columns=["start", "end"]), daily.head(4).drop(columns=["start", "end"])
    )
    times = [window["start"], window["end"]]
    for keys, history in [({}, own), ({"recent": rows_of(new)}, pd.concat([own, new]))]:
        body = {"user": 3, "at": times, "k": 2} | keys
        got = served.post("/forecast/whereabouts", json=body).json()["results"]
        places = model.predict_whereabouts(times, history=history, k=2)
        assert_equal([row | {"at": pd.Timestamp(row["at"])} for row in got], places)
    assert forecast("visits", users=list(range(40)), freq="1min") == "k"
    assert forecast("visits") == forecast("visits", users=[3, "007"]) == "user"
    assert forecast("visits", user=3, start="2001-01-01") == "start"
    assert forecast("footfall", by="colour") == "by"
    assert served.post("/recommend", json={"user": 3}).status_code == 404
    assert client.post("/forecast/footfall", json=window).status_code == 404


def test_similar_places_and_an_audience_need_the_token_like_all_else(city, tmp_path):
    model = make_discovery(max_epochs=1, random_state=0).fit(city)
    client = client_of(model, tmp_path / "model", "key")
    poi = int(city.groupby("poi")["user"].nunique().idxmax())
    assert {client.post(path, json={}).status_code for path in ROUTES} == {401}
    client.headers["authorization"] = "Bearer key"
    assert_same(ask(client, user=3), model.predict_topk(users=[3]))
    assert client.post("/new-places", json={"user": 3}).json() == ask(client, user=3)
    similar = client.post("/similar", json={"poi": str(poi), "radius_km": 5}).json()
    assert_same(similar, model.predict_similar([poi], radius_km=5))
    first = model.predict_audience([poi], 1)["user"].tolist()
    audience = client.post("/audience", json={"pois": [poi], "exclude": first}).json()
    expected = model.predict_audience([poi], exclude=first)
    assert_same(audience, expected)
    assert [row["user"] for row in audience["results"]] == expected["user"].tolist()
    history = city[city["user"].isin(expected["user"][:3])][["user", "poi", "time"]]
    few = client.post(
        "/audience", json={"poi": poi, "history": rows_of(history)}
    ).json()
    assert_same(few, model.predict_audience([poi], history=history))
    home = int(city.loc[city["category"] == "Home", "poi"].iloc[0])
    for path, body in product(["/similar", "/audience"], [{"poi": home}, {}]):
        assert client.post(path, json=body).json()["error"]["field"] == "poi"
    assert "/similar" in client.post("/trip", json={"start": poi}).text


def test_a_trip_and_its_map(city, tmp_path):
    model = make_trip_planner(random_state=0).fit(city)
    client = client_of(model, tmp_path / "model")
    user, home = (
        city.loc[city["category"] == "Home", ["user", "poi"]].values[0].tolist()
    )
    stranger = min({*range(40)} - {*city.loc[city["poi"] == home, "user"]})
    body = {"start": home, "end": [48, 11], "at": LATER, "n_stops": 2}
    for start in (home, [10**400, 0], ["48", 11]):
        error = client.post("/trip", json=body | {"start": start}).json()["error"]
        assert error["field"] == "start"
    for other in [
        {"user": stranger},
        {"user": "new", "recent": [VISIT | {"poi": home}]},
    ]:
        assert (
            client.post("/trip", json=body | other).json()["error"]["field"] == "start"
        )
    answer = client.post("/trip", json=body | {"user": user}).json()
    got = _schema.ANSWERS["plan_trip"].model_validate(answer).results
    plan = model.plan_trip(**body, user=user)
    assert [stop.poi for stop in got] == [*plan["poi"][:3], None]
    assert [pd.Timestamp(stop.leave) for stop in got] == plan["leave"].tolist()
    assert plan["name"][1] in client.post("/trip/map", json=body | {"user": user}).text
    anyones = client.post("/trip", json={"start": [48, 11], "max_per": {"category": 1}})
    assert len({stop["category"] for stop in anyones.json()["results"][1:]}) == 3


@pytest.mark.parametrize(
    "name", ["forecaster", "mobility_handed_on", "frequency_from_fixes"]
)
def test_a_released_file_can_be_served(name):
    path = Path(__file__).parents[1] / "released" / "format2" / f"{name}.poiest"
    client = TestClient(create_app(ModelFile(path), Access(None, None)))
    assert client.get("/health").json()["model"]["version"] in str(path.read_bytes())


def test_a_model_without_histories(city, tmp_path):
    model = make_baseline("frequency").fit(city)
    client = client_of(model, tmp_path / "model", histories=False)
    assert len(ask(client, history=[VISIT])["results"]) == 10
    refusal = client.post("/recommend", json={"user": 1}).json()["error"]
    assert refusal["field"] == "history"
    assert client.get("/health").json()["model"]["last_checkin"] is None


def test_answers_name_their_model_and_hand_back_the_request_id(client, checkins):
    model = client.get("/health").json()["model"]
    assert pd.Timestamp(model["last_checkin"]) == checkins["time"].max().floor("s")
    assert ask(client, user=1)["model"] == ask(client, history=[])["model"] == model
    for body in ({"user": 1}, {"k": 0}):
        response = client.post("/recommend", json=body, headers={"x-request-id": "r-1"})
        assert response.headers["x-request-id"] == "r-1"
    assert client.get("/health", headers={"x-request-id": "r" * 201}).status_code == 400


def test_a_probe_without_the_token_learns_no_time(tmp_path):
    client = client_of(make_baseline("popular").fit(table("ab")), tmp_path / "m", "key")
    assert list(client.get("/health").json()["model"]) == ["version"]
    assert client.get("/metrics").status_code == 401
    client.headers["authorization"] = "Bearer key"
    assert (
        client.get("/health").json()["model"]["last_checkin"].startswith("2024-05-01")
    )


def test_a_tiny_score_of_the_users_own_model_is_not_rounded(tmp_path):
    model = Pipeline([("a", CheckinSequencer()), ("b", Faint())]).fit(table("aab"))
    best = ask(client_of(model, tmp_path / "model"), k=1)["results"][0]
    assert best["score"] == pytest.approx(2e-14, abs=0, rel=1e-6)


def test_opentelemetry_is_told_nothing(client, monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr("opentelemetry.trace.get_tracer_provider", lambda: provider)
    client.get("/map?user=7")
    client.post("/recommend", json={"user": 7, "k": 0})
    assert not exporter.get_finished_spans()
    TestClient(FastAPI()).get("/map?user=7")  # as any other application would be
    assert "user=7" in exporter.get_finished_spans()[-1].to_json()


def test_renamed_columns_one_person_and_no_coordinates(tmp_path):
    visits = table("aab")[["poi", "time"]].rename(columns={"poi": "venue"})
    model = make_baseline("recency", columns={"poi": "venue"}).fit(visits)
    client = client_of(model, tmp_path / "model")
    assert ask(client, k=1)["results"][0]["poi"] == "b"
    best = ask(client, k=1, recent=[{"poi": "a", "time": LATER}])["results"][0]
    assert (best["poi"], best["lat"]) == ("a", None)


def test_a_model_that_finds_visits_takes_fixes_and_check_ins(tmp_path):
    fixes = table("aaaabbbb", range(0, 80, 10), lon=9.0).drop(columns="poi")
    steps = [VisitFinder(), CheckinSequencer(), CountingRecommender("recency")]
    model = Pipeline(list(zip("abc", steps, strict=True))).fit(fixes)
    client = client_of(model, tmp_path / "model")
    later = table("aaaa", range(200, 240, 10), lon=9.0)[["time", "lat", "lon"]]
    for recent in [rows_of(later), [{"poi": "place-1", "time": LATER}]]:
        assert ask(client, user="ann", recent=recent)["results"][0]["poi"] == "place-1"
    assert ask(client, user="ann")["results"][0]["poi"] == "place-2"


@pytest.mark.parametrize("user", ["ann", 7])
def test_recent_fixes_go_on_with_the_remembered_ones(tmp_path, user):
    fixes = trace([0, 0, 0, 0, 900, 900, 900, 900], user=user)
    steps = [VisitFinder(), CheckinSequencer(), CountingRecommender("recency")]
    for n in (6, 7):  # the second stay is too short so far, or has begun
        model = Pipeline(list(zip("abc", steps, strict=True))).fit(fixes[:n])
        client = client_of(model, tmp_path / "model")
        got = ask(client, user=user, recent=rows_of(fixes[n:]), explain=True)["results"]
        assert [row["visits"] for row in got] == [1, 1]
        assert got[0]["lat"] == pytest.approx(fixes["lat"].iloc[-1])


@pytest.mark.parametrize(
    ("hosts", "allowed"),
    [
        (["localhost", "LOCALHOST:80", "[::1]:8", "127.0.0.1"], True),
        (["", "a.test", "localhost.a.test", "[", "a@localhost", "192.0.2.7"], False),
    ],
)
def test_host_headers(hosts, allowed):
    assert set(map(Access(None, frozenset()).allows_host, hosts)) == {allowed}


ODD_JSON = [10**400, 2**63, 1e308, float("nan"), True, "no", "", "\ud800", "\0", {}]


@pytest.mark.parametrize("path", sorted(ROUTES.keys() - {"/new-places"}))
def test_an_odd_value_under_any_key_is_answered_or_refused(app, good, path):
    keys, bodies = _schema.BODIES[ROUTES[path].function].model_fields, []
    for odd in ODD_JSON:
        bodies += [{key: value} for key in keys for value in (odd, [odd, odd])]
        inside = [{"where": {"name": {op: odd}}} for op in ("not", "contains", "min")]
        inside += [{"where": {str(odd): 1}}, {"max_per": {str(odd): 1}}]
        inside += [{"max_per": {"name": odd}}, {"history": [VISIT | {str(odd): 1}]}]
        for key in [
            "user",
            "poi",
            "time",
            "end",
            "lat",
            "name",
            "private",
            "utc_offset",
        ]:
            inside.append({"history": [VISIT | {key: odd}]})
        inside += [{"requests": [{key: odd}]} for key in _schema.REQUEST.model_fields]
        bodies += [body for body in inside if body.keys() <= keys.keys()]
    with TestClient(app.app, "http://localhost") as client:
        client.headers["content-type"] = "application/json"
        for body in bodies:
            response = client.post(path, content=json.dumps(good[path][0] | body))
            assert response.status_code in (200, 422), ascii(body)
            assert response.is_success or response.json()["error"]["field"], ascii(body)


def test_a_body_may_have_a_query_but_may_not_name_a_text_model(app):
    results = app.post("/new-places", json={"user": 1, "query": "cafés"}).json()[
        "results"
    ]
    assert {row["category"] for row in results} == {"Cafe"}
    refusal = app.post(
        "/new-places", json={"user": 1, "query": "x", "text_model": "a/b"}
    )
    assert (refusal.status_code, refusal.json()["error"]["field"]) == (
        422,
        "text_model",
    )
