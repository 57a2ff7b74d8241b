"""The level of everyone's check-ins, and the totals that follow it."""

import numpy as np
import pandas as pd
import pytest

from poiest import CheckinSequencer, make_checkins, make_discovery, make_forecaster
from poiest._engine.volume import Volume
from poiest._primitives.time import DAY
from tests.forecasting.test_forecaster import QUICK

MONDAY = pd.Timestamp("2024-01-01")
WEEKDAYS = np.array([1.2, 1.2, 1.2, 1.2, 1.2, 0.6, 0.4])


def checkins_of(*weekly):
    """Return Poisson check-ins with these daily means, week by week."""
    rng = np.random.default_rng(0)
    mean = np.outer(weekly, WEEKDAYS).ravel()
    day = np.arange(len(mean)).repeat(rng.poisson(mean))
    time = MONDAY + pd.to_timedelta(day + rng.random(len(day)), "D")
    user, poi = rng.integers([[300], [10]], size=(2, len(day)))
    return pd.DataFrame({"user": user, "poi": poi, "time": time})


def volume_of(checkins, min_people=1):
    return Volume.of(CheckinSequencer().fit_transform(checkins), min_people)


@pytest.mark.parametrize(
    "weekly",
    [
        [200] * 9,
        [300] * 6 + [100] * 2,
        [100] * 6 + [300] * 2,
        [300] * 4 + [100] * 4 + [300] * 2,
        [200] * 5 + [0] * 3 + [200],
        [100] * 5 + [300] + [100] * 3,
        np.linspace(300, 150, 12),
    ],
)
def test_the_level_is_that_of_the_last_week_whatever_came_before(weekly):
    assert volume_of(checkins_of(*weekly)).level == pytest.approx(weekly[-1], rel=0.15)


def test_visits_age_by_the_volume_since():
    volume = volume_of(checkins_of(300, 300, 300, 0, 0, 300, 100, 100))
    weeks = MONDAY.value // 1000 + 7 * DAY * np.arange(9)
    days = volume.days_between(weeks[:-1], weeks[1:])
    assert days == pytest.approx([7, 7, 7, 0, 0, 7, 7 / 3, 7 / 3], abs=0.7)


def test_one_account_does_not_make_the_level():
    checkins = checkins_of(*[100] * 6)
    times = checkins["time"].max() - pd.to_timedelta(np.arange(1_000), "min")
    burst = pd.DataFrame({"user": -1, "poi": 0, "time": times})
    level = volume_of(pd.concat([checkins, burst])).level
    assert level == pytest.approx(volume_of(checkins).level, rel=0.05)


def test_a_volume_to_hand_on_has_no_day_of_a_few():
    checkins = checkins_of(50, 50, 1, 50)
    whole, handed = volume_of(checkins).daily, volume_of(checkins, 5).daily
    assert len(set(whole[whole < 5])) > 1
    assert np.ptp(handed[whole < 5]) < 1e-4
    assert handed.sum() == pytest.approx(whole.sum())


def test_footfall_and_chances_follow_a_fall_without_a_new_fit():
    checkins = checkins_of(*[300] * 6, *[100] * 4)
    fall, start, end = MONDAY + pd.to_timedelta([42, 63, 70], "D")
    model = make_forecaster(**QUICK).fit(checkins[checkins["time"] < fall])
    model.partial_fit(checkins[checkins["time"].between(fall, start)])
    came = checkins[checkins["time"] >= start]
    footfall = model.predict_footfall(start, end)["expected"].sum()
    assert footfall == pytest.approx(len(came), rel=0.15)
    chances = model.predict_visits(start, end, k=None)["probability"].sum()
    assert chances == pytest.approx(len(came.groupby(["user", "poi"])), rel=0.25)


def test_an_outage_does_not_halve_the_chances_of_new_places():
    checkins = make_checkins(100, 300, 8_000)
    before_end = (checkins["time"].max() - checkins["time"]).dt.days
    whole, broken = (
        make_discovery(random_state=0).fit(rows).predict_topk()["score"].sum()
        for rows in (checkins, checkins[~before_end.between(8, 42)])
    )
    assert broken == pytest.approx(whole, rel=0.25)
