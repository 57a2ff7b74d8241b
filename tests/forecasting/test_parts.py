"""The forecaster's parts, each against its formula written plainly."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest
import torch
from opening_hours import OpeningHours
from scipy import stats

from poiest import CheckinSequencer, make_checkins
from poiest._engine.snapshot import Snapshot
from poiest._primitives.time import DAY, HOUR
from poiest.forecasting._backtest import smoothing, yardsticks
from poiest.forecasting._examples import Sampler
from poiest.forecasting._footfall import Dispersion, Totals, shortest_intervals
from poiest.forecasting._intensities import (
    LEADS,
    OF_RETURNS,
    Intensities,
    Shapes,
    smoothed,
)
from poiest.forecasting._origin import dated, in_batches
from poiest.forecasting._visit_rates import (
    RATES,
    RecentCheckins,
    VisitRates,
    slot_of,
    visit_rates,
)
from poiest.forecasting._window import Clocks, Periods
from poiest.nn._ranker import cumulative_hazard


def micros(time):
    return pd.Timestamp(time).value // 1000


def sequences(**columns):
    return CheckinSequencer().fit_transform(pd.DataFrame(columns))


def snapshot_of(X):
    return Snapshot.of(X).fitting([VisitRates(), RecentCheckins()])


@pytest.mark.parametrize("day", ["2024-03-09", "2024-11-02", "2024-06-05"])
def test_integrals_equal_a_sum_over_minutes(day):
    """The clocks change in New York on the first two; India is half an hour off."""
    venues = pd.DataFrame(
        [
            ("a", 40.7, -74.0, "America/New_York", None),
            ("b", 40.7, -74.0, "America/New_York", "00:20-01:40,09:10-17:45"),
            ("c", 28.6, 77.2, "Asia/Kolkata", "Mo-Sa 18:00-02:00"),
        ],
        columns=["poi", "lat", "lon", "zone", "opening_hours"],
    )
    origin = pd.Timestamp(f"{day} 14:07Z")
    rows = pd.DataFrame({"user": 0, "poi": venues["poi"], "time": origin})
    X = CheckinSequencer(pois=venues).fit_transform(rows)
    table = np.random.default_rng(0).random((3, 168), dtype=np.float32)
    poi, nothing = X.poi.copy(), np.empty((3, 0))
    clocks, shapes = Clocks.of(X, poi, 0 * poi), Shapes(table, np.arange(3)[:, None])
    origins, prior = np.full(3, micros(origin)), np.full(3, 2)
    processes = Intensities(
        origins, X.pois, poi, clocks, prior, shapes, nothing, nothing
    )
    minutes = pd.date_range(origin + pd.Timedelta("11min"), periods=2_700, freq="min")
    bounds = (np.full((3, 1), micros(time)) for time in minutes[[0, -1]])
    components = processes.components(Periods(*bounds, np.arange(3)))[:, 0, 0]

    minutes = minutes[:-1]
    ahead = (
        ((minutes.floor("h") - origin) / pd.Timedelta("1h") + 0.5).to_numpy().clip(0)
    )
    hats = np.array(
        [np.interp(np.log1p(ahead), np.log1p(LEADS), one) for one in np.eye(4)]
    )
    for i, venue in enumerate(venues.fillna("24/7").itertuples()):
        clock, hours = minutes.tz_convert(venue.zone), OpeningHours(venue.opening_hours)
        is_open = [hours.is_open(datetime(*t.timetuple()[:5])) for t in clock]
        rate = 2 * table[i, 24 * clock.day_of_week + clock.hour] * is_open
        np.testing.assert_allclose(components[i], hats @ rate / 60, rtol=1e-5)


def test_a_shape_spreads_a_visit_over_its_hour_and_days():
    X = sequences(user=0, poi=0, time=pd.to_datetime(["2024-01-02 09:30"]))  # a Tuesday
    visits = np.array([3.0]), slot_of(X.clock), np.array([0])
    shapes = smoothed(OF_RETURNS, snapshot_of(X), *visits, np.array([1, 0]))
    weeks = shapes.table[shapes.row.T].reshape(-1, 2, 7, 24)
    for unvisited, week in weeks:
        assert (unvisited.sum(), week.sum()) == pytest.approx((0, 1))
        assert week.sum(axis=0).argmax() == 9
    days = [week.sum(axis=1) for _, week in weeks]
    np.testing.assert_allclose(days[0], [0.2] * 5 + [0, 0], atol=1e-5)
    np.testing.assert_allclose(days[3], [1 / 7] * 7, atol=1e-5)
    np.testing.assert_allclose(days[5], np.arange(7) == 1, atol=1e-5)


def test_visit_rates():
    times = pd.to_datetime(["2024-01-06 06:00", "2024-01-09 06:00", "2024-01-09 18:00"])
    now = pd.Timestamp("2024-01-10 06:00")
    age = ((now - times) / pd.Timedelta("1D")).to_numpy()
    clock, date_only = times.as_unit("us").asi8, np.zeros(3, dtype=bool)
    matrix = visit_rates(np.zeros(3), age, clock, date_only, np.full(2, micros(now)))
    sums = {f"visits in {n} days": (0.5 ** (age / n)).sum() for n in (3, 14, 60)}
    sums |= {f"days in {n} days": (0.5 ** (age[:2] / n)).sum() for n in (7, 21, 60)}
    sums |= {"visits in 1 day": (0.5**age).sum(), "visits": 3, "days": 2, "today": 0}
    sums |= {"yesterday": 2, "hours since": 12, "hours since first": 96}
    expected = {name: np.log1p(10 * total) for name, total in sums.items()}
    weight = 0.5 ** (age[:2] / 60) / (sums["days in 60 days"] + 0.5)
    expected |= {
        "hours since the day before": np.log1p(960),
        "same hour": weight.sum(),
        "hour sine": weight.sum(),
        "hour cosine": 0,
        "same weekday": abs(weight @ np.exp(2j * np.pi * np.array([5, 1]) / 7)),
        "weekend": weight[0],
    }
    assert dict(zip(RATES, matrix[0], strict=True)) == pytest.approx(expected, abs=1e-5)
    assert not matrix[1].any()


@pytest.mark.parametrize("kind", ["returns", "discoveries", "venues"])
def test_weighted_examples_stand_for_all_processes_and_windows(kind):
    X = CheckinSequencer().fit_transform(make_checkins(30, 300, 3_000))
    now = snapshot_of(X)
    origin = now.before(micros("2024-05-01"))
    sampler = Sampler(now, X.time, origin, 28 * DAY, np.random.default_rng(0))
    seen = set(zip(origin.X.owner, origin.X.poi, strict=True))
    known = np.array([pair in seen for pair in zip(X.owner, X.poi, strict=True)])
    public, future = origin.X.pois.public, sampler.future
    at_venue = public[X.poi]
    counted = {"returns": known, "discoveries": ~known & at_venue, "venues": at_venue}
    inside = (X.time[:, None] >= future.start) & (X.time[:, None] < future.end)
    n_processes = {
        "returns": len(seen),
        "discoveries": 30 * public.sum() - public[origin.X.places.code].sum(),
        "venues": public.sum(),
    }[kind]
    draws = [getattr(sampler, kind)(300).of_lists for _ in range(12)]
    visits = np.mean([(draw["weight"] * draw["visits"]).sum() for draw in draws])
    windows = np.mean([draw["weight"].sum() for draw in draws])
    assert visits == pytest.approx(
        inside[counted[kind]].sum(axis=0) @ sampler.window_weight, rel=0.1
    )
    assert windows == pytest.approx(n_processes * sampler.window_weight.sum(), rel=0.1)


def test_training_features_have_not_seen_what_follows_the_origin():
    rows, cut = make_checkins(20, 40, 900), pd.Timestamp("2024-06-01")
    late = rows["time"] >= cut
    other = rows.assign(poi=rows["poi"].mask(late, rows["poi"][0]))[
        ~late | (rows["user"] > 5)
    ]
    venues, seen = rows.drop_duplicates("poi")[["poi", "lat", "lon"]], []
    for table in (rows, other):
        X = CheckinSequencer(pois=venues).fit_transform(table[["user", "poi", "time"]])
        origin = snapshot_of(X).before(micros(cut))
        ((_, people),) = in_batches(origin, dated(origin, origin.X.queries))
        returns = people.returns(people.own_places())
        start = np.array([[micros(cut)]])
        window = Periods(start, start + 9 * HOUR, 0 * returns.poi)
        seen.append([returns.features, returns.context, returns.components(window)])
    for first, second in zip(*seen, strict=True):
        np.testing.assert_allclose(first, second, rtol=1e-5)


def test_the_chance_of_a_visit_is_a_negative_binomials_at_its_simplest():
    expected, never = torch.linspace(0, 9, 20), torch.tensor(40.0)
    hazard = cumulative_hazard(expected, never, -never, torch.tensor(0.0))
    size = 1 / (np.log(2) + 1e-3)
    none = stats.nbinom.pmf(0, size, size / (size + expected.numpy()))
    np.testing.assert_allclose(np.exp(-hazard.numpy()), none, rtol=1e-4)


@pytest.mark.parametrize("coverage", [0.5, 0.8, 0.99])
def test_intervals_are_the_shortest_that_hold_the_coverage(coverage):
    rng = np.random.default_rng(0)
    expected, excess = rng.lognormal(1, 1.5, 80), rng.lognormal(-1, 1.5, 80)
    low, high = shortest_intervals(expected, excess, coverage)
    counts = stats.nbinom(expected / excess, 1 / (1 + excess))
    assert (counts.cdf(high) - counts.cdf(low - 1) >= coverage).all()
    likeliest = -np.sort(-counts.pmf(np.arange(3_000)[:, None]), axis=0)
    assert (high - low == (likeliest.cumsum(axis=0) < coverage).sum(axis=0)).all()


def test_dispersion_is_recovered():
    rng, true = np.random.default_rng(0), Dispersion(0.5, 0.3, 0.05, 0.5)
    expected, days = rng.lognormal(1.5, 1.5, 6_000), rng.uniform(0.1, 7, 6_000)
    totals = Totals(expected, expected**2 / rng.choice([1, 50], 6_000), days)
    variance = expected * 1.5 + (0.3 * totals.squares + 0.05 * expected**2) / days**0.5
    visits = rng.negative_binomial(
        expected**2 / (variance - expected), expected / variance
    )
    assert Dispersion.fit(totals, visits) == pytest.approx(true, rel=0.25)


def test_the_yardsticks_on_paper():
    times = pd.to_datetime(["2024-01-05 19:00", "2024-02-23 19:00", "2024-02-29 09:00"])
    X = sequences(user=0, poi=0, time=times)
    start = micros("2024-03-01 17:00")  # a Friday, as the first two are
    said = yardsticks(X, start, start + 6 * HOUR)
    age = ((times[-1] - times) / pd.Timedelta("1D")).to_numpy()
    days = (1 - 0.5 ** (age[0] / 60)) * 60 / np.log(2)
    evening = (np.array([1, 1, 0]) + (2 + 0.75) / 6) / 2
    decayed = 0.5 ** (age / 60) @ evening / days + 1e-4
    assert said["decayed rates"] == pytest.approx([decayed])
    assert said["same weekday"] == pytest.approx([(1 + decayed) / 5])


def test_the_smoothing_yardstick_equals_its_formula_on_a_table_of_days():
    rows, start = make_checkins(20, 15, 2_000), pd.Timestamp("2024-06-01")
    X = CheckinSequencer().fit_transform(rows)
    known, poi = snapshot_of(X).before(micros(start)), np.arange(len(X.pois))
    past = rows[rows["time"] < start]
    days = pd.date_range(past["time"].min().floor("D"), start, inclusive="left")
    counts = pd.crosstab(past["time"].dt.floor("D"), past["poi"])
    counts = counts.reindex(index=days, columns=X.pois.ids, fill_value=0)
    age, weekday = (days[-1] - days).days.to_numpy(), days.day_of_week
    slow, quick = pd.Series(0.5 ** (age / 60), days), 0.5 ** (age / 10)
    visits = counts.mul(slow, axis=0).groupby(weekday).sum()
    profile = (visits.sum(axis=1) + 1) / slow.groupby(weekday).sum()
    level = quick @ counts.sum(axis=1) / (quick @ profile[weekday])
    share = (visits.sum() + 0.05) / (visits.sum() + 0.05).sum()
    sunday = visits.loc[6]
    true = level * profile[6] * share * (sunday + 5) / (share * sunday.sum() + 5)
    said = smoothing(known, poi, micros("2024-06-02"), micros("2024-06-03"))
    np.testing.assert_allclose(said, true)
