"""Feeds, similar places and plans that know what a place is, from the first day on."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from poiest import (
    InputError,
    InputWarning,
    Pipeline,
    UserColumn,
    VisitFinder,
    compare,
    describe_checkins,
    evaluate,
    load,
    make_bundle,
    make_checkins,
    make_discovery,
    make_mobility,
    make_sanst,
    make_trip_planner,
    save,
    split_by_time,
)

pytestmark = pytest.mark.filterwarnings("ignore::poiest.InputWarning")

CASES = Path(__file__).parents[1] / "cases"
GERMAN = {"Gym": "Bahnhof", "Shop": "Hotel", "Office": "Büro", "Bar": "Kneipe"}
ROUTINE = ["Bahnhof", "Hotel", "Büro", "Home"]
CITY = make_checkins(80, 300, 5_000).drop(columns="name").replace({"category": GERMAN})
VENUES = CITY.drop_duplicates("poi")[["poi", "lat", "lon", "category"]]
CENTRE, NOTHING = (48.0, 11.0), pd.DataFrame()


@pytest.fixture(scope="module")
def app():
    return make_bundle(next_place=None, forecasts=None, random_state=0).fit(CITY)


@pytest.mark.parametrize(
    "asked",
    [
        {},
        {"k": 999},
        {"radius_km": 3},
        {"where": {"category": {"not": "Cafe"}}},
        {"history": NOTHING, "k": 999},
    ],
)
def test_a_feed_leaves_out_routine_places(app, asked):
    ranked = app.predict_new_places(**asked)
    assert len(ranked)
    assert not ranked["category"].isin(ROUTINE).any()


@pytest.mark.parametrize(
    "asked",
    [
        {"where": {"category": "Hotel"}},
        {"where": {"purpose": "lodging"}},
        {"query": "hotels"},
        {"candidates": VENUES.query("category == 'Hotel'")["poi"]},
    ],
)
def test_routine_places_can_be_asked_for(app, asked):
    assert set(app.predict_new_places(users=[1], **asked)["category"]) == {"Hotel"}
    assert app.plan_trip(CENTRE, n_stops=1, **asked)["category"].iloc[-1] == "Hotel"


def test_a_feed_of_stations_alone_is_not_empty():
    feed = make_discovery(max_epochs=1).fit(CITY.assign(category="Bahnhof"))
    assert len(feed.predict_topk(users=[1])) == 10


def test_a_place_with_no_words_goes_by_its_regulars():
    days = pd.date_range("2024-05-06", periods=6)
    rows = [(u, "desk", day) for u in range(4) for day in days]
    rows += [(u, f"spot {i}", days[i]) for u in range(9) for i in range(5)]
    feed = make_discovery().fit(pd.DataFrame(rows, columns=["user", "poi", "time"]))
    assert feed.predict_topk(users=[8]).empty
    assert (
        feed.predict_topk(users=[8], where={"purpose": "work"})["poi"].item() == "desk"
    )


def test_rivals_are_judged_on_the_same_outings():
    train, test = split_by_time(CITY, 0.3)
    feed = make_discovery(min_visitors=1, max_epochs=1, random_state=0)
    table = compare({"feed": feed}, train, test, metrics=["hit@999"], n_bootstrap=10)
    pairs = pd.concat([train.assign(new=False), test.assign(new=True)])
    new = pairs.drop_duplicates(["user", "poi"]).query(
        "new and category not in @ROUTINE"
    )
    assert evaluate(feed.fit(train), test)["n_targets"] == len(new)
    is_known = new["poi"].isin(train["poi"]).groupby(new["user"]).any()
    assert table.loc["popularity", "hit@999"] == pytest.approx(is_known.mean())


@pytest.mark.parametrize("abroad", ["Park", "Parque"])
def test_a_taste_travels(app, abroad):
    def share_of_parks(category):
        time = pd.date_range(CITY["time"].max(), periods=12)
        history = pd.DataFrame(
            {"poi": range(900, 912), "time": time, "category": category}
        )
        ranked = app.predict_new_places(history.assign(lat=51.5, lon=0.0), k=999)
        return (
            ranked["score"][ranked["category"] == "Park"].sum() / ranked["score"].sum()
        )

    assert share_of_parks(abroad) > 1.5 * share_of_parks("Kneipe")


def test_a_place_is_explained_only_by_its_like(app):
    ranked = app.predict_new_places(k=50, explain=True).dropna(subset="because_of")
    ranked = ranked[~ranked["reasons"].str.contains("near")]
    cited = VENUES.set_index("poi")["category"][ranked["because_of"]]
    assert len(ranked) > 10
    assert cited.tolist() == ranked["category"].tolist()


def first_day(rows, columns):
    venues = pd.DataFrame(rows, columns=columns)
    lat = 48 + np.arange(len(venues)) / 200
    return make_bundle(pois=venues.assign(poi=venues.index, lat=lat, lon=11)).fit(
        NOTHING
    )


def test_a_word_counts_as_far_as_it_says_what_a_place_is():
    names = [
        "Ink 48 Hotel",
        "Saigon 48 Restaurant",
        "Bar 48",
        "Ace Hotel",
        "Plaza Hotel",
    ]
    similar = first_day(names, ["name"]).predict_similar([0], k=2, explain=True)
    assert similar["name"].tolist() == names[3:]
    assert similar["reasons"].str.contains("same kind").all()


def test_alternatives_share_the_cuisine():
    cuisines = ["thai", "pizza;italian", "burger", "italian"] * 6
    app = first_day([("restaurant", c) for c in cuisines], ["category", "cuisine"])
    assert set(app.predict_similar([1], k=10)["poi"] % 2) == {1}


def test_an_audience_has_reasons_that_name_no_place(app):
    cafe = CITY.query("category == 'Cafe'")["poi"].mode()[0]
    audience = app.predict_audience([cafe], k=5, explain=True)
    assert audience.pop("reasons").str.len().all()
    assert audience.equals(app.predict_audience([cafe], k=5))


@pytest.mark.parametrize("user", range(5))
def test_a_day_keeps_to_mealtimes_and_to_short_legs(app, user):
    asked = {"at": "2025-05-03 09:00", "duration": "12h", "user": user}
    plan = app.plan_trip(CENTRE, max_leg_km=1.5, explain=True, **asked)[1:]
    hour = plan["arrive"].dt.hour + plan["arrive"].dt.minute / 60
    meals = hour[plan["category"] == "Restaurant"]
    assert plan["km"].max() <= 1.5
    assert not plan["category"].isin(ROUTINE).any()
    assert (hour[plan["category"] == "Kneipe"] >= 17).all()
    assert meals.between(11.5, 14.5).sum() == 1
    assert not (meals.between(9.5, 11.49) | meals.between(14.51, 17.49)).any()
    assert plan["reasons"].notna().all()


def test_a_limit_on_legs_gives_way_only_to_the_ends(app):
    assert len(app.plan_trip(CENTRE, (48.06, 11), n_stops=1, max_leg_km=1)) == 3
    with pytest.raises(InputError, match="max_leg_km"):
        app.plan_trip((48.3, 11), n_stops=1, max_leg_km=1)
    with pytest.warns(InputWarning, match="at most 2.25 km"):
        app.plan_trip((48.3, 11), n_stops=1)


def test_a_plan_waits_for_a_place_to_open():
    planner = make_trip_planner(pois=pd.read_csv(CASES / "sights.csv"), random_state=0)
    planner.fit(pd.read_csv(CASES / "sight_visits.csv"))
    plan = planner.plan_trip((48.2, 16.37), at="2025-05-03 08:30", duration="9h")
    assert len(plan) > 6
    spare = (plan["arrive"] - plan["leave"].shift()).dt.total_seconds() / 60
    assert (spare - np.ceil(plan["km"] / 4.5 * 60) == plan["wait_minutes"])[1:].all()


def test_describing_counts_the_purposes():
    categories = ["Café", "Bäckerei", "Bahnhof", None]
    rows = pd.DataFrame({"poi": range(4), "time": "2024-05-06", "category": categories})
    assert describe_checkins(rows)["purposes"] == {"food": 2, "transport": 1, "none": 1}


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_a_model_starts_from_a_catalogue_and_then_counts(tmp_path, zone):
    save(make_bundle(pois=VENUES).fit(NOTHING), tmp_path / "model")
    app, rows = (
        load(tmp_path / "model"),
        CITY.assign(time=CITY["time"].dt.tz_localize(zone)),
    )
    near = app.predict_new_places(NOTHING, near=CENTRE, query="cafe", explain=True)
    assert near["distance_km"].is_monotonic_increasing
    assert len(app.plan_trip(CENTRE, n_stops=3)) == 4
    with pytest.warns(InputWarning, match="no one to answer for"):
        assert app.predict_new_places().empty
    rows = rows.sort_values("time")
    app.partial_fit(rows[:1_000])
    with pytest.warns(InputWarning, match="time to fit again"):
        app.partial_fit(rows[1_000:])
    pois = app["sequence"].sequences_.pois
    assert (
        pd.Series(pois.count, pois.ids).to_dict()
        == rows["poi"].value_counts().to_dict()
    )
    assert app["sequence"].sequences_.aware == (zone is not None)
    assert len(app.forget([0]).predict_topk(users=[1], at="2026-01-01 12:00")) == 10


def test_a_first_day_with_fixes():
    steps = [("visits", VisitFinder(pois=VENUES)), *make_bundle().steps]
    cafe = VENUES.query("category == 'Cafe'").iloc[0]
    time = pd.date_range("2024-05-06", periods=9, freq="10min", tz="UTC")
    fixes = pd.DataFrame(
        {"user": "ana", "time": time, "lat": cafe.lat, "lon": cafe.lon}
    )
    app = Pipeline(steps).fit(NOTHING).partial_fit(fixes)
    assert app.predict_topk(users=["ana"], k=1)["poi"].item() == cafe.poi


def test_a_model_that_needs_checkins_says_so():
    with pytest.raises(InputError, match="needs check-ins"):
        make_sanst(pois=VENUES).fit(NOTHING)
    with pytest.raises(InputError, match="empty"):
        make_discovery().fit(NOTHING)


def test_a_plan_does_not_stop_at_the_travellers_unnamed_place(app):
    time = pd.date_range(CITY["time"].max(), periods=3)
    history = pd.DataFrame({"poi": 900, "time": time, "lat": 48.0005, "lon": 11.0})
    assert 900 not in app.plan_trip(CENTRE, n_stops=5, history=history)["poi"].tolist()


@pytest.mark.parametrize("value", [30, "gold"])
def test_a_first_day_with_a_users_column(value):
    model = make_mobility(
        pois=VENUES, user_columns=["tier"], features=[UserColumn("tier")]
    )
    model.fit(NOTHING).partial_fit(CITY[:200].assign(tier=value))
    assert set(model["sequence"].sequences_.user_columns["tier"]) == {value}
    assert len(model.predict_topk(users=CITY["user"][:1])) == 10
