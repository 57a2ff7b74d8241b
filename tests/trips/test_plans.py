"""What a plan keeps to, and what is said when there is none."""

from collections import Counter
from copy import deepcopy
from datetime import timedelta
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from opening_hours import OpeningHours
from sklearn.metrics.pairwise import haversine_distances

from poiest import InputError, InputWarning, make_trip_planner
from tests.trips.conftest import HOURS, SATURDAY, STAYS

CENTRE = (48.2, 16.37)


def stops_of(plan):
    return plan[plan.role == "stop"]


def random_request(rng, ids):
    start, end, *others = rng.permutation(ids).tolist()
    options = {
        "n_stops": int(rng.integers(1, 6)),
        "at": SATURDAY + timedelta(minutes=int(rng.integers(7 * 60, 18 * 60))),
        "duration": timedelta(minutes=int(rng.integers(120, 480))),
        "via": others[: rng.integers(1, 3)],
        "exclude": others[2:5],
        "candidates": others[3:],
        "max_per": {"category": int(rng.integers(1, 3))},
        "where": {"price": {"max": 1}},
        "speed_kmh": rng.uniform(3, 6),
        "user": int(rng.integers(2, 60)),
        "novelty": rng.uniform(),
    }
    chosen = {name: value for name, value in options.items() if rng.random() < 0.55}
    return [start, CENTRE][rng.integers(2)], [end, start, None][rng.integers(3)], chosen


def check(plan, start, end, asked, catalogue):
    stops, via = stops_of(plan), asked.get("via", [])
    free = stops[~stops.poi.isin(via)]
    assert plan.stop.tolist() == list(range(len(stops) + 1 + (end is not None)))
    assert pd.isna(plan.poi[0]) if start == CENTRE else plan.poi[0] == start
    assert end is None or plan.poi.iloc[-1] == end
    assert stops.poi.is_unique
    assert not stops.poi.isin([start, end]).any()
    assert set(via) <= set(stops.poi)
    assert len(stops) == asked.get("n_stops", len(stops))
    assert not free.poi.isin(asked.get("exclude", [])).any()
    assert free.poi.isin(asked.get("candidates", catalogue.poi)).all()
    if "where" in asked:
        assert (catalogue.set_index("poi").price[free.poi] <= 1).all()
    if "max_per" in asked:
        assert (stops.category.value_counts() <= asked["max_per"]["category"]).all()

    km = 1.3 * 6371.0088 * haversine_distances(np.radians(plan[["lat", "lon"]]))
    np.testing.assert_allclose(plan.km, [0, *km.diagonal(1)], atol=1e-6)
    walks = np.ceil(plan.km / asked.get("speed_kmh", 4.5) * 60)
    minutes = walks + plan.stay_minutes + plan.get("wait_minutes", 0)
    took = timedelta(minutes=minutes.sum())
    assert took <= asked.get("duration", took)
    if "at" not in asked:
        assert plan.arrive.isna().all()
        assert plan.leave.isna().all()
        return
    assert plan.arrive[0] == asked["at"]
    assert plan.leave.iloc[-1] == asked["at"] + took
    assert (
        (plan.leave - plan.arrive).dt.total_seconds() == 60 * plan.stay_minutes
    ).all()
    for stop in stops.itertuples():
        hours = OpeningHours(HOURS[stop.category] or "24/7")
        assert hours.is_open(stop.arrive.to_pydatetime())
        assert hours.is_open(stop.leave.to_pydatetime() - timedelta(minutes=1))


@pytest.mark.filterwarnings("ignore:.*straight to the end")
def test_random_requests_are_kept_to(planner, catalogue):
    rng, refused = np.random.default_rng(0), []
    for _ in range(150):
        start, end, asked = random_request(rng, catalogue.poi)
        try:
            plan = planner.plan_trip(start, end, **asked)
        except InputError as error:
            refused.append(error.parameter in asked)
        else:
            check(plan, start, end, asked, catalogue)
    assert all(refused)
    assert len(refused) < 50


def test_the_time_is_filled_with_stays_as_long_as_those_seen(planner):
    for hours in (2, 4, 8):
        plan = planner.plan_trip(CENTRE, CENTRE, duration=f"{hours}h")
        stops = stops_of(plan)
        assert stops.stay_minutes.tolist() == stops.category.map(STAYS).tolist()
        assert stops.stay_minutes.sum() / 60 + plan.km.sum() / 4.5 > 0.7 * hours


def test_a_required_stop_that_opens_late_comes_late(planner):
    plan = planner.plan_trip(CENTRE, at="2025-05-03 08:00", n_stops=4, via=["museum5"])
    assert plan.set_index("poi").arrive["museum5"] >= pd.Timestamp("2025-05-03 10:00")


@pytest.mark.parametrize("at", ["16:30", "16:29:00.000001", "16:29:30", "16:29:59"])
def test_a_stay_ends_at_closing_time(planner, at):
    plan = planner.plan_trip(CENTRE, at=f"2025-05-03 {at}", n_stops=1, via="museum0")
    assert plan.arrive[0] == pd.Timestamp("2025-05-03 16:30")
    assert plan.leave[1] == pd.Timestamp("2025-05-03 17:00")


@pytest.mark.parametrize("parameter", ["start", "end"])
@pytest.mark.parametrize("asked", [{}, {"duration": "5h"}, {"via": ["cafe1"]}])
def test_an_end_in_sydney_is_refused(planner, parameter, asked):
    ends = {"start": CENTRE, "end": CENTRE, parameter: (-33.87, 151.21)}
    with pytest.raises(InputError, match=r"15,9\d\d km from the nearest") as caught:
        planner.plan_trip(**ends, **asked)
    assert caught.value.parameter == parameter


def test_an_end_may_be_a_days_walk_from_the_nearest_stop(planner, catalogue):
    northmost = catalogue.loc[catalogue.lat.idxmax()]
    a_day = 24 * 4.5 / 1.3 / 111.195  # in degrees of latitude
    within, beyond = ((northmost.lat + x * a_day, northmost.lon) for x in (0.99, 1.01))
    assert len(planner.plan_trip(within, n_stops=1)) == 2
    assert len(planner.plan_trip(beyond, n_stops=1, speed_kmh=15)) == 2
    with pytest.raises(InputError, match="over a day's walk"):
        planner.plan_trip(beyond, n_stops=1)


def test_a_stay_that_closing_time_cuts_short_fits_a_short_trip(planner):
    plan = planner.plan_trip(
        CENTRE, at="2025-05-03 16:15", duration="1h", where={"category": "Museum"}
    )
    assert plan.leave.iloc[-1] == pd.Timestamp("2025-05-03 17:00")


def test_the_one_place_that_is_open_at_night_is_found(catalogue, checkins):
    galleries = pd.DataFrame(
        {"poi": [f"gallery{i}" for i in range(1200)], "lat": 48.2, "lon": 16.37}
    ).assign(opening_hours="10:00-18:00")
    diner = pd.DataFrame([{"poi": "diner", "lat": 48.23, "lon": 16.37}])
    pois = pd.concat([catalogue.assign(opening_hours="10:00-18:00"), galleries, diner])
    planner = make_trip_planner(pois=pois.reset_index(drop=True)).fit(checkins)
    assert planner.plan_trip(CENTRE, at="2025-05-03 02:00", n_stops=1).poi[1] == "diner"


def test_an_instant_is_answered_in_the_zone_of_the_start(planner):
    local = planner.plan_trip(CENTRE, at="2025-05-03 13:00")
    plan = planner.plan_trip(CENTRE, at="2025-05-03 11:00Z")
    assert plan.arrive.equals(local.arrive.dt.tz_localize("Europe/Vienna"))


def test_now_is_the_next_whole_minute(planner):
    before = pd.Timestamp.now("UTC")
    begins = planner.plan_trip(CENTRE, at="now", n_stops=1).arrive[0].tz_convert("UTC")
    assert before.ceil("min") <= begins <= pd.Timestamp.now("UTC").ceil("min")
    assert begins == begins.floor("min")


def test_a_night_on_which_the_clocks_go_forward(planner):
    plan = planner.plan_trip("park0", at="2025-03-30 01:50", n_stops=1)
    minutes = np.ceil(plan.km[1] / 4.5 * 60) + STAYS["Park"]
    assert plan.leave[1] == pd.Timestamp("2025-03-30 02:50") + timedelta(
        minutes=minutes
    )


@pytest.mark.parametrize(
    ("asked", "parameter", "words"),
    [
        ({"duration": "2min"}, "duration", "walk of .* km from the start to the end"),
        ({"duration": "1h", "n_stops": 4}, "duration", "quickest plan found with 4"),
        ({"duration": "1h", "via": ["museum0"]}, "duration", "include via"),
        ({"duration": "25h"}, "duration", "24h"),
        ({"at": "2025-05-05 11:00", "via": ["museum0"]}, "at", "opening hours"),
        (
            {"at": "2025-05-03 01:00", "n_stops": 1, "where": {"category": "Museum"}},
            "at",
            "opening hours",
        ),
        ({"n_stops": 4, "max_per": {"category": 1}}, "max_per", "No plan with 4"),
        ({"via": ["cafe1", "cafe2"], "max_per": {"category": 1}}, "max_per", "via"),
        ({"n_stops": 7, "where": {"category": "Cafe"}}, "where", "6 place"),
        ({"n_stops": 2, "radius_km": 0.001}, "radius_km", "0 place"),
        ({"n_stops": 17}, "n_stops", "16 place"),
        ({"n_stops": 21}, "n_stops", "at most 20"),
        ({"n_stops": 1, "via": ["cafe1", "cafe2"]}, "via", "n_stops=1"),
        ({"via": ["park0"]}, "via", "starts or ends"),
        ({"via": ["cafe1"], "exclude": ["cafe1"]}, "via", "exclude"),
        ({"via": ["nowhere"]}, "via", "no public POI"),
        ({"via": [CENTRE]}, "via", "not points"),
        ({"near": CENTRE}, "near", "radius_km"),
        ({"user": [1, 2]}, "user", "one person"),
        ({"speed_kmh": 0}, "speed_kmh", "at least 0.1"),
        ({"at": {1: "now"}}, "at", "one person and one time"),
    ],
)
def test_an_error_names_the_limit(planner, asked, parameter, words):
    with pytest.raises(InputError, match=words) as caught:
        planner.plan_trip("park0", "park1", **asked)
    assert caught.value.parameter == parameter


def test_the_quickest_plan_that_an_error_names_can_be_had(planner):
    with pytest.raises(InputError, match=r"takes \d h") as caught:
        planner.plan_trip("park0", "park1", n_stops=4, duration="1h")
    needed = pd.Timedelta(caught.value.problem.split("takes ")[1].split(",")[0])
    assert len(planner.plan_trip("park0", "park1", n_stops=4, duration=needed)) == 6


def test_time_for_no_stop_gives_the_direct_walk_and_says_why(planner):
    direct = planner.plan_trip("park0", "park1", n_stops=0)
    duration = timedelta(minutes=direct.km[1] / 4.5 * 60 + 2)
    with pytest.warns(InputWarning, match="straight to the end"):
        assert planner.plan_trip("park0", "park1", duration=duration).equals(direct)


@pytest.mark.parametrize("kind", ["museum", "park"])
def test_a_plan_suits_the_person(planner, kind):
    seen = pd.DataFrame({"poi": [f"{kind}{i}" for i in (3, 4, 5)], "time": SATURDAY})
    plan = planner.plan_trip("cafe0", "cafe1", history=seen, exclude_visited=True)
    assert set(stops_of(plan).category) - {"Cafe"} == {kind.title()}
    assert not plan.poi.isin(seen.poi).any()


def test_a_history_stands_for_its_user(planner, checkins):
    history = checkins[checkins.user == 7].drop(columns="user")
    same = planner.plan_trip("cafe0", "cafe1", history=history)
    assert same.equals(planner.plan_trip("cafe0", "cafe1", user=7))
    with pytest.raises(InputError, match="60 users"):
        planner.plan_trip("cafe0", history=checkins)


def test_novelty_leads_to_quieter_places(planner, checkins):
    visitors = checkins.groupby("poi").user.nunique()
    usual, novel = (
        visitors[stops_of(planner.plan_trip(CENTRE, n_stops=5, novelty=n)).poi].mean()
        for n in (0, 1)
    )
    assert novel < usual


@pytest.mark.parametrize("parameter", ["start", "end", "via"])
def test_anothers_private_place_is_as_unknown_as_none(planner, parameter):
    def ask(poi, user):
        return planner.plan_trip(**{"start": "cafe0", parameter: poi}, user=user)

    assert "home0" in ask("home0", 0).poi.tolist()
    for user in (1, None):
        messages = set()
        for poi in ("home0", "home7"):
            with pytest.raises(InputError) as caught:
                ask(poi, user)
            messages.add(str(caught.value).replace(poi, ""))
        assert len(messages) == 1


def test_only_ones_own_private_place_can_be_a_stop(planner):
    assert set(planner.plan_trip(CENTRE, n_stops=19, user=0).poi) & {
        "home0",
        "home1",
    } == {"home0"}
    with pytest.raises(InputError, match="18 place"):
        planner.plan_trip(CENTRE, n_stops=19, user=2)


@pytest.mark.filterwarnings("ignore:No POI is known")
def test_a_history_that_names_a_private_place_gets_its_own_coordinates(planner):
    history = pd.DataFrame(
        {"poi": ["home0"], "time": SATURDAY, "lat": 48.205, "lon": 16.375}
    )
    assert planner.plan_trip("home0", history=history).lat[0] == 48.205


def test_a_point_keeps_whole_numbers_as_ids(checkins):
    numbered = checkins.assign(poi=2**60 + pd.factorize(checkins.poi)[0])
    plan = make_trip_planner().fit(numbered).plan_trip(CENTRE, 2**60 + 1)
    assert plan.poi.iloc[-1] == 2**60 + 1
    assert plan.poi.tolist()[0] is None
    assert (plan.lat[0], plan.lon[0]) == CENTRE


def test_max_per_counts_each_category_of_a_cell(catalogue, checkins):
    both = catalogue.assign(category=catalogue.category.replace("Cafe", "Cafe; Museum"))
    planner = make_trip_planner(pois=both).fit(checkins)
    with pytest.raises(InputError, match="max_per"):
        planner.plan_trip(CENTRE, n_stops=3, max_per={"category": 1})


def exists(minutes, stay, hours, category, via, n_stops, duration):
    """Try every order of every choice. Place 0 is both ends, and times count from 0."""

    def keeps_to_the_limits(route):
        here, now = 0, 0
        for stop in route:
            now += minutes[here, stop]
            opens, closes = hours[stop]
            least = 1 if stop in via else min(stay[stop], 15)
            now = max(now, opens)
            if now > closes - least:
                return False
            here, now = stop, min(now + stay[stop], closes)
        varied = max(Counter(category[list(route)]).values()) <= 2
        return varied and set(via) <= set(route) and now + minutes[here, 0] <= duration

    sizes = [n_stops] if n_stops else range(1, len(stay))
    routes = (r for n in sizes for r in permutations(range(1, len(stay)), n))
    return any(map(keeps_to_the_limits, routes))


def test_a_small_request_is_refused_only_if_no_plan_exists(planner, catalogue):
    rng, planner, refused = np.random.default_rng(0), deepcopy(planner), []
    for _ in range(25):
        some = catalogue.sample(7, random_state=rng).reset_index(drop=True)
        opens = rng.choice([0, 0, 20, 45, 80, 120], 7)
        hours = np.column_stack([opens, opens + rng.integers(20, 90, 7)])
        texts = ["-".join(f"{9 + m // 60:02}:{m % 60:02}" for m in h) for h in hours]
        planner.partial_fit(pois=some[["poi"]].assign(opening_hours=texts))
        km = 1.3 * 6371.0088 * haversine_distances(np.radians(some[["lat", "lon"]]))
        known = np.ceil(km / 9 * 60), some.category.map(STAYS).to_numpy(), hours
        for n_stops in (None, 1, 2, 3, 4):
            via = [1, 2][: min(rng.integers(n_stops is None, 3), n_stops or 2)]
            duration = int(rng.integers(40, 220))
            try:
                planner.plan_trip(
                    some.poi[0],
                    some.poi[0],
                    n_stops=n_stops,
                    at="2025-05-03 09:00",
                    duration=f"{duration}min",
                    via=some.poi[via],
                    candidates=some.poi,
                    max_per={"category": 2},
                    speed_kmh=9,
                )
                refused.append(False)
            except InputError:
                refused.append(True)
            category = some.category.to_numpy()
            assert refused[-1] != exists(*known, category, via, n_stops, duration)
    assert 0.2 < np.mean(refused) < 0.8
