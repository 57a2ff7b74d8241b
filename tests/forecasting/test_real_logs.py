"""What logs do and do not say: shut days, dates alone, zones, and rows without users."""

import numpy as np
import pandas as pd
import pytest

import poiest
from poiest import InputError, InputWarning, make_forecaster
from poiest._primitives.time import NO_TIME
from poiest.forecasting._presence import HOURS, Moments, sum_presence
from tests.forecasting.test_forecaster import QUICK, chances
from tests.models import small

FIRST, MONDAY = pd.Timestamp("2025-01-06"), pd.Timestamp("2025-03-31")
DAY, HOUR = pd.Timedelta("1D"), pd.Timedelta("1h")


@pytest.fixture(scope="module")
def log():
    """Twelve weeks in which six venues each get ten visits a day, from 12:00 to 18:00."""
    rng = np.random.default_rng(0)
    day, poi = np.indices((84, 6)).reshape(2, -1).repeat(10, axis=1)
    time = FIRST + pd.to_timedelta(24 * day + rng.uniform(12, 18, len(day)), "h")
    user = rng.integers(150, size=len(day))
    return pd.DataFrame({"user": user, "poi": poi, "time": time.floor("s")})


def dated(rows, which=True):
    """Take the hours from some rows."""
    time = rows["time"]
    return rows.assign(time=np.where(which, time.dt.floor("D"), time))


def daily(model, poi=0):
    days = model.predict_footfall(MONDAY, MONDAY + 3 * DAY, freq="1D", candidates=[poi])
    return days["expected"].tolist()


def test_a_venue_without_a_visit_on_twelve_mondays_is_shut(log, tmp_path):
    log = log[(log["poi"] > 0) | (log["time"].dt.day_of_week > 0)]
    model = make_forecaster(**QUICK).fit(log)
    assert daily(model) == pytest.approx([0, 10, 10], abs=1.2)
    assert model.predict_footfall(MONDAY, MONDAY + DAY)["high"].min() == 0
    poiest.save(model, tmp_path / "model", histories=False)
    handed = poiest.load(tmp_path / "model")
    visitors = chances(handed, MONDAY, MONDAY + DAY, history=log).groupby("poi").sum()
    assert visitors[0] < visitors[1] / 10


def test_dates_alone_give_days_and_say_that_they_have_no_hours(log):
    model = make_forecaster(**QUICK).fit(dated(log))
    assert daily(model) == pytest.approx([10, 10, 10], rel=0.1)
    with pytest.warns(InputWarning, match="dates and no hours"):
        hours = model.predict_footfall(MONDAY, MONDAY + DAY, freq="6h", k=1)
    assert hours["expected"].tolist() == pytest.approx([2.5] * 4, rel=0.15)
    with pytest.warns(InputWarning, match="dates and no hours"):
        model.predict_whereabouts(MONDAY + 13 * HOUR)


def test_a_date_alone_is_presence_at_no_particular_hour():
    days = pd.date_range(FIRST, periods=30)
    rows = pd.DataFrame({"poi": ["a"] * 30 + ["b"] * 30, "time": days.append(days)})
    X = poiest.CheckinSequencer().fit_transform(rows.assign(user=0))
    at = (days[-1] + pd.to_timedelta([24, 30, 37], "h")).as_unit("us").asi8
    queries = X.timed(X.queries_after()[np.zeros(3, dtype=int)], at)
    ((_, presence),) = sum_presence(X, Moments.of(queries, np.full(3, NO_TIME), False))
    near_the_hour = presence.totals[:, HOURS.index(("any day", 1.2, 60.0))]
    assert near_the_hour[0] > 0
    np.testing.assert_allclose(near_the_hour, near_the_hour[0], rtol=1e-3)


def test_dates_among_timed_rows_make_no_peak_at_midnight(log):
    timed, mixed = (
        make_forecaster(**QUICK)
        .fit(rows)
        .predict_footfall(MONDAY, MONDAY + DAY, freq="6h")
        .groupby("start")["expected"]
        .sum()
        for rows in (log, dated(log, log.index % 2 == 0))
    )
    assert mixed[MONDAY] < 1
    assert mixed.tolist() == pytest.approx(timed.tolist(), abs=4)


@pytest.fixture(scope="module")
def tips():
    """Dates alone at 20 sights close together, of which the first are far the busiest."""
    rng = np.random.default_rng(0)
    appeal = 0.75 ** np.arange(20)
    poi = rng.choice(20, 1_500, p=appeal / appeal.sum())
    lat, lon = rng.normal([[48.2], [16.37]], 0.001, (2, 20))[:, poi]
    time = FIRST + pd.to_timedelta(rng.integers(80, size=len(poi)), "D")
    user = rng.integers(400, size=len(poi))
    return pd.DataFrame(
        {"user": user, "poi": poi, "time": time, "lat": lat, "lon": lon}
    )


def test_a_plan_at_noon_has_the_stops_of_one_at_no_time(tips):
    planner = poiest.make_trip_planner(random_state=0).fit(tips)
    plans = (
        planner.plan_trip((48.2, 16.37), n_stops=3, at=at)["poi"].dropna()
        for at in (None, MONDAY + 12 * HOUR)
    )
    assert set(next(plans)) == set(next(plans))


@pytest.mark.parametrize("name", ["mobility", "discovery", "markov"])
@pytest.mark.filterwarnings("ignore:1 user")
def test_dates_alone_rank_alike_at_any_hour(tips, name):
    model = small(name).fit(tips)
    night, noon = (
        model.predict_topk(users=[1, 2, 3, -1], at=MONDAY + hours * HOUR, k=3)["poi"]
        for hours in (0, 12)
    )
    assert night.tolist() == noon.tolist()


def test_only_a_habit_of_midnights_is_read_as_dates():
    halves = pd.date_range(FIRST, periods=480, freq="30min")
    days = pd.date_range(FIRST, periods=5)
    rows = pd.DataFrame({"user": [0] * 480 + [1] * 5, "time": halves.append(days)})
    X = poiest.CheckinSequencer().fit_transform(rows.assign(poi=0))
    assert (X.date_only == (X.users[X.owner] == 1)).all()


def test_without_coordinates_the_peak_follows_the_time_columns_zone(log):
    """New York's clocks change on 9 March."""
    rows = log[(log["time"] < "2025-03-08") & (log["time"].dt.hour == 14)]
    rows = rows.assign(time=rows["time"].dt.tz_localize("America/New_York"))
    start = pd.Timestamp("2025-03-12", tz="America/New_York")
    model = make_forecaster(**QUICK).fit(rows)
    hours = model.predict_footfall(start, start + DAY, freq="1h", k=1)
    assert hours["start"][hours["expected"].idxmax()].hour == 14


@pytest.mark.filterwarnings("ignore:.*one person")
def test_bookings_without_users_are_told_how_to_get_footfall(log):
    train, test = poiest.split_by_time(log.drop(columns="user"), 0.05)
    model = make_forecaster(**QUICK).fit(train)
    with pytest.raises(InputError, match="min_visitors=1"):
        daily(model)
    with pytest.warns(InputWarning, match="min_visitors=1"):
        poiest.evaluate_forecasts(model, test)
    model = make_forecaster(min_visitors=1, **QUICK).fit(train).partial_fit(test)
    assert daily(model) == pytest.approx([10, 10, 10], rel=0.15)


def test_dates_among_times_do_not_lower_the_first_day(log):
    model = make_forecaster(random_state=0).fit(dated(log, log.index % 2 == 0))
    assert daily(model) == pytest.approx([10, 10, 10], abs=1.2)


def test_a_log_without_users_follows_a_rise(log):
    later = log[log["time"] > FIRST + 63 * DAY]
    busier = pd.concat([log, later.assign(time=later["time"] + HOUR)])
    model = make_forecaster(**QUICK, min_visitors=1).fit(busier.drop(columns="user"))
    assert daily(model) == pytest.approx([20, 20, 20], rel=0.15)


def test_unvisited_venues_add_little_to_one_persons_footfall(log):
    own = log[log["poi"] < 2].iloc[::7].drop(columns="user")
    pois = pd.DataFrame({"poi": range(6), "private": False})
    model = make_forecaster(**QUICK, pois=pois).fit(own)
    expected = model.predict_footfall(MONDAY, MONDAY + 7 * DAY).set_index("poi")[
        "expected"
    ]
    share = expected[[2, 3, 4, 5]].sum() / expected[[0, 1]].sum()
    assert share == pytest.approx(0.1, abs=0.005)


def test_dates_that_were_read_as_utc_are_pointed_out(log):
    days = dated(log).assign(lat=40.7, lon=-74 + log["poi"] / 100)
    with pytest.warns(InputWarning, match="midnight in UTC"):
        poiest.CheckinSequencer().fit(
            days.assign(time=days["time"].dt.tz_localize("UTC"))
        )


def test_a_chart_says_when_its_past_is_of_more_pois(log):
    model = make_forecaster(**QUICK).fit(log.assign(category="Cafe"))
    window = {"start": MONDAY, "end": MONDAY + 3 * DAY, "freq": "1D"}
    days = model.predict_footfall(**window, by="category", candidates=[0, 1])
    with pytest.warns(InputWarning, match="of 2 POIs, but its past is of all 6"):
        poiest.plot_footfall_over_time(days, model=model)
