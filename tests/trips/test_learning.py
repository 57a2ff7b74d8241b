"""What the planner learns, how it keeps in step, and how it is judged."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from poiest import (
    CheckinSequencer,
    InputError,
    InputWarning,
    LeakError,
    TemporalSplit,
    evaluate_trips,
    load,
    make_trip_planner,
    save,
)
from poiest._primitives.geo import unit_vectors
from poiest._primitives.time import HOUR
from poiest.trips import judge
from poiest.trips._logit import fit_logit
from poiest.trips._training import _nearness
from poiest.trips._trips import Trips
from tests.trips.conftest import SATURDAY

REQUEST = {"start": "cafe0", "end": "park0", "at": "2025-05-03 11:00", "duration": "5h"}


def one_persons(pois, hours, **columns):
    times = SATURDAY + pd.to_timedelta(hours, unit="h")
    rows = pd.DataFrame({"user": 1, "poi": list(pois), "time": times, **columns})
    return Trips.of(CheckinSequencer().fit_transform(rows), 6 * HOUR)


def spelled(trips):
    ids = trips.X.pois.ids[trips.poi]
    return ["".join(trip) for trip in np.split(ids.to_numpy(), trips.offsets[1:-1])]


def test_trips_follow_the_session_or_else_the_gaps():
    hours = [0, 1, 2, 3, 10, 11, 30]
    assert spelled(one_persons("abacdef", hours)) == ["abc", "de", "f"]
    sessions = ["x", "x", "y", "y", "y", None, None]
    assert spelled(one_persons("abacdef", hours, session=sessions)) == [
        "ab",
        "acd",
        "e",
        "f",
    ]


def test_a_very_long_trip_counts_as_several():
    assert one_persons(range(50), np.arange(50)).sizes.tolist() == [22, 22, 6]


def test_the_logit_is_a_logistic_regression_on_pairs():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 2, 3))
    gap = features[:, 0] - features[:, 1]
    first = gap @ [1, -2, 0] + rng.logistic(size=200) > 0
    chosen = np.column_stack([first, ~first]).ravel().astype(float)
    ours = fit_logit(
        features.reshape(-1, 3), np.arange(200).repeat(2), chosen, np.zeros(3), 2
    )
    theirs = LogisticRegression(C=0.5, fit_intercept=False, tol=1e-8).fit(gap, first)
    np.testing.assert_allclose(ours, theirs.coef_[0], atol=1e-3)


def commuters():
    """Ten offices, a station that people ride on from, and ten sights by the station."""
    rng, rows = np.random.default_rng(0), []

    def add(user, poi, category, day, hour, north):
        time = SATURDAY + pd.Timedelta(days=day, hours=hour)
        rows.append((user, poi, category, time, 48.2 + north, 16.37))

    for user in range(100):
        for day in range(6):
            add(user, "station", "A", day, 8, 0)
            add(user, f"office{user % 10}", "B", day, 8.3, 0.05 + user % 10 * 0.001)
        for hour, i in enumerate(rng.choice(10, 4, replace=False)):
            add(user, f"sight{i}", "C", 7, 13 + hour, 0.001 * (1 + i))
    return pd.DataFrame(rows, columns=["user", "poi", "category", "time", "lat", "lon"])


def test_offices_and_stations_are_told_by_what_people_do():
    rows, ends = commuters(), [(48.199, 16.37), (48.26, 16.37)]
    planner = make_trip_planner(random_state=0).fit(rows)
    assert set(planner.plan_trip(*ends, n_stops=6).category.dropna()) == {"C"}
    with pytest.warns(InputWarning, match="straight to the end"):
        assert len(planner.plan_trip("office0", "office9", duration="2h")) == 2
    asked_for = planner.plan_trip(*ends, duration="6h", where={"category": "B"})
    assert set(asked_for.category.dropna()) == {"B"}
    as_it_is = make_trip_planner(avoid_routine=False, random_state=0).fit(rows)
    assert set(as_it_is.plan_trip(*ends, n_stops=6).category.dropna()) > {"C"}


def test_without_ends_a_stay_is_the_gap_less_the_walk():
    plan = make_trip_planner().fit(commuters()).plan_trip("sight0", "sight9")
    assert set(plan.stay_minutes[1:-1]) <= {50, 55}  # an hour, less 2 to 18 minutes


def test_meals_do_not_follow_each_other(catalogue, checkins):
    names = [f"{kind} Restaurant" for kind in "ABCDEF"]
    menu = catalogue.assign(category=[*catalogue.category[:12], *names])
    planner = make_trip_planner(pois=menu, random_state=0).fit(checkins)
    meal = planner.plan_trip("park0", duration="8h").category.isin(names)
    assert meal.any()
    assert not (meal & meal.shift(fill_value=False)).any()


def test_errands_are_left_out_and_shops_are_of_one_kind(catalogue, checkins):
    errands = ["supermarket", "Pet Store", "Drugstore / Pharmacy", "hardware_store"]
    shops = [f"{kind} Store" for kind in "ABCDEFGH"]
    others = ["Coffee Shop", "Park", "Museum", "Zoo", "Plaza", "Bar"]
    names = [*errands, *shops, *others]
    planner = make_trip_planner(pois=catalogue.assign(category=names), random_state=0)
    stops = planner.fit(checkins).plan_trip((48.2, 16.37), duration="7h").category
    assert not stops.isin(errands).any()
    assert stops.isin(shops).sum() <= 2 < stops.isin(others).sum()
    assert not (stops.isin(shops) & stops.shift().isin(shops)).any()
    wanted = planner.plan_trip("park0", duration="3h", where={"category": "Pet Store"})
    assert wanted.category[1] == "Pet Store"


def test_a_trip_from_a_restaurant_does_not_begin_with_a_meal(catalogue, checkins):
    menu = catalogue.assign(category=catalogue.category.replace("Cafe", "Restaurant"))
    planner = make_trip_planner(pois=menu, random_state=0).fit(checkins)
    for start in menu.poi[12:]:
        assert planner.plan_trip(start, n_stops=2).category[1] != "Restaurant"


def test_nearness_is_to_the_likely_stops_of_the_same_trip():
    xyz = unit_vectors(np.array([0, 1, 3, 0]) / 111.195, np.zeros(4))  # km north
    found = _nearness(xyz, np.array([0, 0, 0, 2]), np.array([1.0, 2, 7, 5]))
    e = np.exp(-np.arange(4))
    near = [
        0.2 * e[1] + 0.7 * e[3],
        0.1 * e[1] + 0.7 * e[2],
        0.1 * e[3] + 0.2 * e[2],
        0,
    ]
    np.testing.assert_allclose(np.exp(found) - 0.01, near, atol=1e-4)


def by_id(planner):
    """Return all that is counted, under the POIs' ids."""
    ids, model = planner[0].sequences_.pois.ids, planner[-1]
    counts, found = model.counts_, {"people": model.counts_.n_people}
    for name in ("moves", "together"):
        pairs = zip(*getattr(counts, name).items(), strict=True)
        found |= {(name, ids[a], ids[b]): n for a, b, n in pairs}
    for name in ("travelled", "stopped", "regular", "rode_on", "log_stay"):
        for part, tally in vars(getattr(counts, name)).items():
            values = tally.get(np.arange(len(ids)), 0)
            found |= {(name, part, poi): v for poi, v in zip(ids, values, strict=True)}
    return found | dict(zip(ids, model.places_.stay, strict=False))


def test_counts_are_of_people(planner, checkins):
    following = checkins.groupby(["user", checkins.time.dt.date]).poi.shift(-1)
    people = checkins.groupby(["poi", following.rename("next")]).user.nunique()
    moves = {k[1:]: n for k, n in by_id(planner).items() if k[0] == "moves"}
    assert moves == people.to_dict()


def test_updates_and_removals_keep_the_counts_exact(planner, catalogue, checkins):
    early = checkins.time < SATURDAY - pd.Timedelta(weeks=2, hours=-12)  # in mid-trip
    early &= checkins.user < 50
    updated = make_trip_planner(pois=catalogue).fit(checkins[early])
    assert by_id(updated.partial_fit(checkins[~early])) == pytest.approx(by_id(planner))
    without = make_trip_planner(pois=catalogue).fit(checkins[checkins.user > 1])
    assert by_id(updated.forget([0, 1])) == pytest.approx(by_id(without))


def test_the_catalogue_can_close_and_add_venues(planner):
    shut = planner.plan_trip(**REQUEST).poi[1]
    changes = [{"poi": shut, "closed": True}, {"poi": "new", "lat": 48.2, "lon": 16.37}]
    changed = deepcopy(planner).partial_fit(pois=pd.DataFrame(changes))
    stops = changed.plan_trip(**REQUEST, via="new").poi.tolist()
    assert "new" in stops
    assert shut not in stops
    with pytest.raises(InputError, match="closed for good"):
        changed.plan_trip(**REQUEST, via=shut)


def test_a_saved_planner_plans_the_same(planner, tmp_path):
    save(planner, tmp_path / "model")
    plan = load(tmp_path / "model").plan_trip(**REQUEST, user=3)
    assert plan.equals(planner.plan_trip(**REQUEST, user=3))


def test_a_planner_to_hand_on_rests_on_five_people(planner, checkins, tmp_path):
    save(planner, tmp_path / "model", histories=False)
    assert b"home0" not in (tmp_path / "model").read_bytes()
    handed_on = load(tmp_path / "model")
    counts = handed_on[-1].counts_
    means = (
        counts.travelled,
        counts.stopped,
        counts.regular,
        counts.rode_on,
        counts.log_stay,
    )
    for tally in (counts.moves, counts.together, *(m.people for m in means)):
        assert tally.items()[2].min() >= 5
    assert planner[-1].counts_.moves.items()[2].min() < 5
    assert len(handed_on.plan_trip(**REQUEST)) > 3
    own = checkins[checkins.user == 0]
    assert handed_on.plan_trip("home0", history=own).lat[0] == 48.201


def test_one_persons_data_needs_no_user(checkins):
    own = checkins[checkins.user == 0].drop(columns="user")
    plan = make_trip_planner().fit(own).plan_trip("home0", "home0", duration="3h")
    assert len(plan) > 2
    assert plan.poi.isin(own.poi).all()


def test_a_home_that_no_category_names_fills_no_spare_time(checkins):
    own = checkins[checkins.user == 0].drop(columns=["user", "end"])
    nights = pd.date_range(end="2025-05-02 23:00", periods=28)
    flat = pd.DataFrame({"poi": "flat", "time": nights, "lat": 48.2, "lon": 16.37})
    planner = make_trip_planner().fit(pd.concat([own, flat]))
    plan = planner.plan_trip((48.2, 16.37), duration="6h")
    assert len(plan) > 2
    assert "flat" not in plan.poi.tolist()


def test_a_planner_that_has_seen_no_trip_takes_what_is_on_the_way():
    east = {"a": 0, "b": 0.01, "c": 0.02, "d": 0.03, "far": 0.2}
    pois = pd.DataFrame({"poi": list(east), "lat": 48.2, "lon": list(east.values())})
    rows = pd.DataFrame({"user": [1, 2], "poi": ["a", "d"], "time": SATURDAY})
    planner = make_trip_planner(pois=pois).fit(rows)
    assert planner.plan_trip("d", "a", n_stops=2).poi.tolist() == ["d", "c", "b", "a"]


def test_coordinates_are_needed(checkins):
    with pytest.raises(InputError, match="no POI has coordinates"):
        make_trip_planner().fit(checkins.drop(columns=["lat", "lon"]))


def test_figures_on_a_case_worked_on_paper():
    trips = one_persons("abcdx", [0, 1, 2, 3, 20], lat=48.2, lon=16.37)
    plan = trips.X.pois.ids.get_indexer(["c", "x"])
    # Of ab ac ad bc bd cd, the plan a c x d has ac, ad and cd.
    assert judge(trips.with_stops(), [plan]) == {"stops": 0.5, "pairs_f1": 0.5}


def test_the_evaluation_is_what_plan_trip_earns(catalogue, checkins):
    last_week = checkins.time > SATURDAY - pd.Timedelta(weeks=1)
    train, test = checkins[~last_week], checkins[last_week & (checkins.user > 1)]
    planner = make_trip_planner(pois=catalogue, random_state=0).fit(train)
    found = []
    for user, (start, *stops, end) in test.groupby("user").poi.agg(list).items():
        plan = planner.plan_trip(start, end, n_stops=len(stops), user=user)
        found.append(np.isin(stops, plan.poi).mean())
    figures = evaluate_trips(planner, test)
    assert (
        figures.stops["model"] == planner.score(test) == pytest.approx(np.mean(found))
    )
    assert figures.stops["model"] > figures.stops["popular, small detour"] + 0.1
    assert figures.n_trips.tolist() == [58, 58]
    with pytest.raises(LeakError):
        evaluate_trips(planner, train)
    with pytest.raises(InputError, match="no trip"):
        evaluate_trips(planner, test.head(2))
    with pytest.warns(InputWarning, match="no trip"):
        assert planner.score(test.head(2)) == 0


@pytest.mark.filterwarnings("ignore:.*no trip")
def test_a_search_chooses_the_gap_that_keeps_trips_whole(catalogue, checkins):
    grid = {"model__gap": ["10min", "6h"]}
    search = GridSearchCV(
        make_trip_planner(pois=catalogue), grid, cv=TemporalSplit(2, test_size=0.25)
    )
    assert search.fit(checkins).best_params_ == {"model__gap": "6h"}
