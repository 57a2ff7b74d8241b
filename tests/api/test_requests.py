"""Requests, conditions and the catalogue."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from poiest import (
    CountingRecommender,
    InputError,
    InputWarning,
    evaluate,
    load,
    make_baseline,
    make_checkins,
    rank_targets,
    save,
)
from poiest._engine import retrieval
from poiest._primitives.geo import distance_km, unit_vectors
from poiest._primitives.warn import collected_notices
from tests.models import small, table

pytestmark = pytest.mark.filterwarnings("ignore:Some answers have fewer")

# Popularity: a 5, b 4, c 3, d 2, e 1; f has no visit. Letters are 1.11 km apart.
CROWD = pd.concat([table("aaaaabbbbccde", user="bob"), table("dc", user="ann")])
VENUES = pd.DataFrame(
    {
        "poi": list("abcdef"),
        "lat": np.arange(6) / 100,
        "lon": 0.0,
        "category": ["Bar", "Cafe", "Bar", "Gym", "Cafe", "Bar"],
        "price": [1, 2, 3, None, 1, 2],
        "private": False,
        "terrace": [True, False, True, False, False, True],
        "opening_hours": [
            "18:00-02:00",
            "Mo-Fr 08:00-17:00",
            None,
            "24/7",
            "",
            "Sa 10:00-12:00",
        ],
    }
)


@pytest.fixture
def popular():
    return make_baseline("popular", pois=VENUES).fit(CROWD)


def order(model, **options):
    return "".join(model.predict_topk(users=["ann"], **options)["poi"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "abcdef"),
        ({"where": {"category": "Bar"}}, "acf"),
        ({"where": {"category": ["Bar", "Gym"], "price": [1, "2"]}}, "af"),
        ({"where": {"terrace": True}, "exclude_visited": True}, "af"),
        ({"where": {"price": []}}, ""),
        ({"where": {}, "near": (0.05, 0)}, "fedcba"),
        ({"where": {"price": 2.0}, "candidates": ["f", "a"]}, "f"),
        ({"candidates": {"ann": ["e", "b"], "bob": ["a"]}}, "be"),
        ({"candidates": pd.Series({"ann": ["e"]})}, "e"),
        ({"at": "2024-05-03 12:00"}, "bcde"),  # a Friday
        ({"at": "2024-05-04 01:59"}, "acde"),
        ({"at": "2024-05-04 02:00"}, "cde"),
        ({"at": "2024-05-04 10:00"}, "cdef"),
        ({"at": "2024-05-04 12:30+02:00"}, "cdef"),
    ],
)
def test_conditions_worked_out_by_hand(popular, options, expected):
    assert order(popular, **options) == expected


def test_a_table_of_requests(popular):
    requests = pd.DataFrame(
        {
            "user": ["ann", "bob", "ann"],
            "lat": [None, 0.05, None],
            "lon": [None, 0, None],
            "radius_km": [None, 1.2, None],
            "where": [{"category": "Bar"}, None, None],
            "exclude_visited": [None, False, None],
        },
        index=["x", "y", "z"],
    )
    ranked = popular.predict_topk(requests=requests, k=2, exclude_visited=True)
    assert ranked.columns[:4].tolist() == ["request", "user", "rank", "poi"]
    assert ranked.groupby("request")["poi"].sum().to_dict() == {
        "x": "af",
        "y": "fe",
        "z": "ab",
    }
    assert_frame_equal(
        popular.predict_topk(CROWD, 2, requests=requests, exclude_visited=True), ranked
    )
    assert popular.predict_topk(requests=requests.head(0)).empty


def test_everyone_is_answered_by_default(popular):
    assert popular.predict_topk(k=1)["user"].tolist() == ["bob", "ann"]


@pytest.mark.parametrize(
    ("cell", "column", "message"),
    [
        ({"user": None}, "user", "no user"),
        ({"at": "noon"}, "at", "'noon' is not"),
        ({"at": "2020-01-01"}, "at", "before the last check-in"),
        ({"lat": 1}, "lat", "only one of lat and lon"),
        ({"lat": 103, "lon": 1}, "lat", "swapped"),
        ({"radius_km": "far"}, "radius_km", "not a number"),
        ({"radius_km": -1}, "radius_km", "at least 0"),
        ({"spread_km": 1}, "spread_km", "around a point"),
        ({"where": {"cuisine": "thai"}}, "where", "names 'cuisine'"),
        ({"where": "price < 2"}, "where", "not a dict"),
        ({"where": {"price": {"<": 2}}}, "where", "never evaluated"),
        ({"candidates": "a"}, "candidates", "not a list"),
        ({"exclude_visited": "perhaps"}, "exclude_visited", "neither true nor false"),
    ],
)
def test_a_bad_request_is_named_or_skipped(popular, cell, column, message):
    good = {"user": "ann"}
    requests = pd.DataFrame([good, good | cell, good], index=[10, 20, 30])
    with pytest.raises(InputError, match=f"row 20.*{message}") as caught:
        popular.predict_topk(requests=requests)
    assert (caught.value.row, caught.value.column) == (20, column)
    with pytest.warns(UserWarning, match="Skipped 1 bad request"):
        ranked = popular.predict_topk(requests=requests, k=1, on_bad_requests="skip")
    assert ranked[["request", "poi"]].to_numpy().tolist() == [[10, "a"], [30, "a"]]
    assert (ranked.attrs["n_skipped"], ranked.attrs["skipped"][0]["request"]) == (1, 20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"requests": pd.DataFrame({"user": ["ann"], "radius": [1]})},
            "column 'radius'",
        ),
        (
            {"requests": pd.DataFrame({"radius_km": [1]})},
            "'user' of the requests is missing",
        ),
        ({"users": {"ann": 1}}, "flat list of ids"),
        ({"users": [True, False]}, "flat list of ids"),
        ({"candidates": VENUES}, "flat list of ids"),
        ({"candidates": {"ann": ["a"]}}, "lacks 'bob'"),
        ({"near": {"ann": (0, 0)}}, "must be .lat, lon."),
        ({"exclude_visited": "no"}, "exclude_visited='no'"),
    ],
)
def test_what_would_be_misread_is_refused(popular, options, message):
    with pytest.raises(InputError, match=message):
        popular.predict_topk(**options)


def test_a_value_that_no_poi_has_is_reported(popular):
    with pytest.warns(UserWarning, match="category 'Barr', which no POI has"):
        assert order(popular, where={"category": "Barr"}) == ""


def test_now_is_the_clock_where_the_user_is():
    tokyo = table("ab", lat=35.68, lon=139.77)
    ranked = (
        make_baseline("recency").fit(tokyo).predict_topk(at="now", k=1, explain=True)
    )
    expected = pd.Timestamp.now("Asia/Tokyo").tz_localize(None) - tokyo["time"].max()
    assert abs(ranked["since_last_visit"][0] - expected) < pd.Timedelta("5min")


def test_holidays_follow_the_venues_country():
    venues = pd.DataFrame(
        {"poi": ["a", "b"], "lat": [48.85, 40.7], "lon": [2.35, -74.0]}
    )
    venues["opening_hours"] = "24/7; PH off"
    model = make_baseline("popular", pois=venues).fit(table("ab"))
    assert order(model, at="2025-07-14 12:00") == "b"
    assert order(model, at="2025-07-04 12:00") == "a"


@pytest.mark.parametrize("name", ["popular", "mobility"])
def test_changes_to_the_catalogue(name, tmp_path):
    model = small(name).set_params(sequence__pois=VENUES).fit(CROWD)
    changes = pd.DataFrame(
        {
            "poi": ["c", "a", "b", "g"],
            "closed": [True, None, None, None],
            "private": [None, True, None, None],
            "category": [None, None, "Bar", "Bar"],
        }
    )
    save(model.partial_fit(pois=changes), tmp_path / "model")
    for copy in (model, load(tmp_path / "model")):
        assert set(order(copy, where={"category": "Bar"})) == set("bfg")
        assert order(copy, where={"price": 2}, at="2024-05-03 12:00") == "b"
    reopened = model.partial_fit(pois=pd.DataFrame({"poi": ["c"], "closed": [False]}))
    assert "c" in order(reopened)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"poi": list("abcdea")}, "'poi' of the catalogue, row 5: 'a' is listed twice"),
        ({"closed": "since May"}, "neither true nor false"),
        ({"lat": 103.0}, "swapped"),
        ({"is_closed": True}, "none called 'closed'"),
        ({"Closed": True}, "none called 'closed'"),
    ],
)
def test_bad_catalogues(change, message):
    with pytest.raises(InputError, match=message):
        make_baseline("popular", pois=VENUES.assign(**change)).fit(CROWD)


@pytest.fixture(scope="module")
def metropolis():
    """A model of more POIs than a shortlist holds, a tenth of them never visited."""
    rows = make_checkins(250, 1_500, 9_000)
    venues = rows.groupby("poi", as_index=False)[["lat", "lon", "category"]].first()
    unvisited = venues["poi"] % 10 == 0
    rows = rows[rows["poi"] % 10 != 0]
    model = (
        small("mobility", n_queries=3_000).set_params(sequence__pois=venues).fit(rows)
    )
    visits = rows.groupby(["poi", "user"]).size().groupby("poi").agg(["size", "max"])
    visits = visits.reindex(venues["poi"]).fillna(0).set_axis(venues.index)
    crowded = (visits["size"] >= 3) | (visits["max"] < 5)
    venues = venues.assign(public=crowded & (venues["category"] != "Home"))
    return model, rows, venues.assign(unvisited=unvisited).set_index("poi")


questions = st.fixed_dictionaries(
    {},
    optional={
        "near": st.tuples(st.floats(47.9, 48.1), st.floats(10.9, 11.1)),
        "radius_km": st.sampled_from([0.3, 2.0, 50.0]),
        "where": st.sampled_from([{"category": "Gym"}, {"category": ["Cafe", "Shop"]}]),
        "exclude_visited": st.booleans(),
        "at": st.just("2025-01-03 19:00"),
    },
)


@given(st.integers(0, 20), questions, st.sampled_from([0.02, 0.5]))
def test_mobility_gives_every_qualifying_poi_its_probability(
    metropolis, user, question, spread
):
    model, rows, venues = metropolis
    history = rows[rows["user"] == user]
    qualifies = venues["category"].isin(
        np.ravel(question.get("where", venues)["category"])
    )
    qualifies &= venues["public"] | venues.index.isin(history["poi"])
    centre = question.get("near", history[["lat", "lon"]].iloc[-1])
    km = distance_km(unit_vectors(venues["lat"], venues["lon"]), unit_vectors(*centre))
    qualifies &= km <= question.get("radius_km", np.inf)
    qualifies &= ~(
        venues.index.isin(history["poi"]) & question.get("exclude_visited", False)
    )
    question = question | ({"spread_km": spread} if "near" in question else {})
    every = model.predict_topk(history, k=9_999, **question)
    assert set(every["poi"]) == set(venues.index[qualifies])
    assert (every["score"] > 0).all()
    assert every["score"].sum() == pytest.approx(float(qualifies.any()), abs=0.01)
    assert_frame_equal(model.predict_topk(history, **question), every.head(10))


def test_probabilities_near_a_point_add_up_with_pois_that_lack_coordinates(metropolis):
    _, rows, venues = metropolis
    unplaced = rows["poi"] % 3 == 0
    rows = rows.assign(lat=rows["lat"].mask(unplaced), lon=rows["lon"].mask(unplaced))
    model = small("mobility", n_queries=300).fit(rows)
    near = venues[["lat", "lon"]].iloc[1].tolist()
    every = model.predict_topk(users=[3], k=9_999, near=near, spread_km=0.05)
    assert every["score"].sum() == pytest.approx(1, abs=0.01)


def test_near_multiplies_the_odds_by_a_gaussian(metropolis):
    model, rows, _ = metropolis
    history = rows[rows["user"] == 3]
    own = {"candidates": history["poi"].tolist(), "k": 99}
    plain = model.predict_topk(history, **own).set_index("poi")
    for options, spread in [({}, 0.5), ({"radius_km": 90}, 30), ({"spread_km": 2}, 2)]:
        km = distance_km(unit_vectors(plain["lat"], plain["lon"]), unit_vectors(48, 11))
        odds = plain["score"] * np.exp(-0.5 * (km / spread) ** 2)
        near = model.predict_topk(history, near=(48, 11), **own, **options).set_index(
            "poi"
        )
        np.testing.assert_allclose(
            near["score"][odds.index], odds / odds.sum(), rtol=1e-4, atol=1e-9
        )


@pytest.mark.parametrize("small_pool", [10_000, 8])
def test_a_fix_finds_a_venue_that_no_one_has_visited(
    metropolis, small_pool, monkeypatch
):
    monkeypatch.setattr(retrieval, "_SMALL_POOL", small_pool)
    model, rows, venues = metropolis
    new = venues[venues["unvisited"] & (venues["category"] != "Home")]
    requests = new[["lat", "lon"]].assign(
        user=5, where=[{"category": c} for c in new["category"]]
    )
    for history in (None, rows.head(0)):  # also for someone with no history
        ranked = model.predict_topk(
            history,
            3,
            requests=requests if history is None else requests.drop(columns="user"),
            spread_km=0.02,
            explain=True,
        )
        assert (ranked["poi"] == ranked["request"]).sum() == len(new)


def test_evaluation_takes_the_same_conditions(metropolis):
    model, _, venues = metropolis
    test = venues.sample(60, random_state=0).reset_index()
    test = test.assign(user=range(60), time=pd.Timestamp("2025-01-01")).set_axis(
        range(100, 160)
    )
    requests = test[["user", "lon"]].assign(lat=test["lat"] + 0.003, radius_km=1.0)
    options = {
        "requests": requests.sample(frac=1, random_state=0),
        "exclude_visited": True,
    }
    ranked = model.predict_topk(k=999, at="2025-01-01", **options)
    right = ranked[
        ranked["poi"].to_numpy() == test["poi"][ranked["request"]].to_numpy()
    ]
    expected = right.set_index("request")["rank"].reindex(test.index).fillna(np.inf)
    test = test.drop(columns="unvisited")
    assert (
        rank_targets(model, test, query_time=True, **options)["rank"].tolist()
        == expected.tolist()
    )
    with pytest.raises(InputError, match="not its target's user"):
        evaluate(model, test, requests=options["requests"].reset_index(drop=True))


@pytest.mark.parametrize("name", ["mobility", "frequency", "sanst"])
def test_unknown_pois_beside_a_large_catalogue(name, train, monkeypatch):
    model = small(name).fit(train.drop(columns="name"))
    history = train.assign(poi=train["poi"].mask(train.index % 7 == 0, -train["poi"]))
    asks = [{}, {"k": 999, "near": (48, 11), "where": {"category": "Bar"}}]
    expected = [model.predict_topk(history, explain=True, **ask) for ask in asks]
    monkeypatch.setattr("poiest._primitives.arrays._MOST_COPIED", 0)
    for ask, ranked in zip(asks, expected, strict=True):
        assert_frame_equal(model.predict_topk(history, explain=True, **ask), ranked)


def test_a_catalogue_of_other_ids_is_reported():
    with pytest.warns(UserWarning, match="None of the check-ins' POIs"):
        make_baseline("popular", pois=VENUES.assign(poi=list("ABCDEF"))).fit(CROWD)


@pytest.mark.filterwarnings("error")
def test_a_point_with_its_numbers_swapped_warns():
    model = make_baseline("popular").fit(make_checkins(20, 50, 600))  # around 48 N 11 E
    assert len(model.predict_topk(users=[0], k=3, near=(48, 11), radius_km=50)) == 3
    assert model.predict_topk(users=[0], k=3, near=(-33, 18), radius_km=50).empty
    requests = pd.DataFrame({"user": 0, "lat": [48, 11, None], "lon": [11, 48, None]})
    with pytest.warns(InputWarning, match="^1 request.*latitude first"):
        model.predict_topk(requests=requests, k=3)


def test_a_text_id_among_numbers_costs_only_its_own_request(train):
    requests = pd.DataFrame({"user": [3, "guest", "007", "4"]})
    model = make_baseline("frequency").fit(train)
    with collected_notices():
        ranked = model.predict_topk(requests=requests, on_bad_requests="skip")
    assert [entry["request"] for entry in ranked.attrs["skipped"]] == [2]
    known = ranked[ranked["request"] != 1]
    assert known["poi"].tolist() == model.predict_topk(users=[3, 4])["poi"].tolist()


def test_a_mixins_scores_are_used(train):
    class Northmost:
        def score_pois(self, X, queries):
            return np.tile(X.pois.lat[: X.n_known], (len(queries), 1))

    class Mixed(Northmost, CountingRecommender):
        pass

    model = make_baseline("frequency").set_params(model=Mixed()).fit(train)
    assert model.predict_topk(users=[0])["lat"].is_monotonic_decreasing
