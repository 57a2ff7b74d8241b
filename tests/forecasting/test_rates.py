"""On simulated visits with known rates, the forecaster recovers them."""

import copy

import numpy as np
import pandas as pd
import pytest

from poiest import evaluate_forecasts, make_forecaster

MONDAY, HOUR, WEEKS = pd.Timestamp("2024-01-01"), pd.Timedelta("1h"), 16
N_USERS, N_POIS, QUITTERS = 150, 30, 20
STRANGERS = 20  # a week, each seen once, at each of the first three POIs
END = MONDAY + WEEKS * 168 * HOUR


def shapes():
    """Each POI's share by hour of the week: weekday mornings, evenings or weekends."""
    day, hour = np.divmod(np.arange(168), 24)
    kinds = [
        (day < 5) & (hour // 3 == 3),
        hour // 3 == 6,
        (day >= 5) & (hour // 6 == 2),
    ]
    return np.array([kind / kind.sum() for kind in kinds])[np.arange(N_POIS) % 3]


@pytest.fixture(scope="module")
def rates():
    """Visits a week, for four places a user."""
    rng = np.random.default_rng(0)
    rates = np.zeros((N_USERS, N_POIS))
    for row in rates:
        row[rng.choice(N_POIS, 4, replace=False)] = rng.lognormal(-0.3, 0.8, 4)
    return rates


@pytest.fixture(scope="module")
def checkins(rates):
    """Poisson visits. Some users stop halfway, and two weeks are not collected."""
    rng, weeks = np.random.default_rng(1), WEEKS + 3
    user, poi = (
        np.indices(rates.shape)
        .reshape(2, -1)
        .repeat(rng.poisson(weeks * rates).ravel(), 1)
    )
    once = np.arange(3).repeat(rng.poisson(weeks * STRANGERS, 3))
    user, poi = np.append(user, N_USERS + np.arange(len(once))), np.append(poi, once)
    slot = (shapes().cumsum(axis=1)[poi] < rng.random((len(poi), 1))).sum(axis=1)
    week = rng.integers(weeks, size=len(poi))
    time = MONDAY + pd.to_timedelta(168 * week + slot + rng.random(len(poi)), "h")
    kept = ((user >= QUITTERS) | (week < 8)) & ~np.isin(week, [12, 13])
    return pd.DataFrame({"user": user, "poi": poi, "time": time})[kept]


@pytest.fixture(scope="module")
def model(checkins):
    model = make_forecaster(n_origins=24, n_examples=30_000, random_state=1)
    return model.fit(checkins[checkins["time"] < END])


WINDOWS = [(8, 13), (24 + 17, 24 + 23), (120, 168), (168, 336)]


def truth(rates, first, last):
    share = shapes()[:, np.arange(first, last) % 168].sum(axis=1)
    pairs = rates * share * (np.arange(N_USERS) >= QUITTERS)[:, None]
    return pairs, pairs.sum(axis=0) + STRANGERS * share * (np.arange(N_POIS) < 3)


@pytest.mark.parametrize(("first", "last"), WINDOWS)
def test_probabilities(model, rates, first, last):
    visits = model.predict_visits(
        END + first * HOUR, END + last * HOUR, users=range(QUITTERS, N_USERS), k=None
    )
    true = -np.expm1(-truth(rates, first, last)[0][visits["user"], visits["poi"]])
    said = visits["probability"].to_numpy()
    assert said.sum() == pytest.approx(true.sum(), rel=0.15)
    assert np.corrcoef(said, true)[0, 1] > 0.92
    assert said[said > 0.2].mean() == pytest.approx(true[said > 0.2].mean(), abs=0.05)


@pytest.mark.parametrize(("first", "last"), WINDOWS)
def test_footfall(model, rates, first, last):
    footfall = model.predict_footfall(END + first * HOUR, END + last * HOUR)
    said = footfall.set_index("poi")["expected"].sort_index().to_numpy()
    true = truth(rates, first, last)[1]
    assert said.sum() == pytest.approx(true.sum(), rel=0.15)
    assert np.abs(said - true).sum() < 0.25 * true.sum()


def test_footfall_includes_people_never_seen(model, rates):
    """Over half of the visits to these three POIs are by people who come only once."""
    footfall = model.predict_footfall(END, END + 168 * HOUR, candidates=[0, 1, 2])
    true = truth(rates, 0, 168)[1][:3].sum()
    assert true < 2 * 3 * STRANGERS
    assert footfall["expected"].sum() == pytest.approx(true, rel=0.2)


def test_the_chances_of_groups_are_calibrated(model, checkins):
    pipe = copy.deepcopy(model)
    pipe.partial_fit(pois=pd.DataFrame({"poi": range(N_POIS)}).eval("brand = poi // 8"))
    said = pipe.predict_visits(
        END, END + 504 * HOUR, by="brand", freq="3D", users=range(N_USERS), k=None
    )
    test = checkins[checkins["time"] >= END].eval("brand = poi // 8")
    test["start"] = END + (test["time"] - END).dt.floor("3D")
    keys = ["user", "start", "brand"]
    said["came"] = said.set_index(keys).index.isin(test.set_index(keys).index)
    bins = said.groupby(pd.qcut(said["probability"], 4))[["probability", "came"]].mean()
    assert bins["probability"].max() > 0.5
    np.testing.assert_allclose(bins["probability"], bins["came"], atol=0.05)


def test_people_who_stopped_fade(model, rates):
    visits = model.predict_visits(END, END + 168 * HOUR, users=range(QUITTERS), k=None)
    assert visits["probability"].sum() < 0.1 * -np.expm1(-rates[:QUITTERS]).sum()


def test_silence_up_to_as_of_counts(model):
    window, users = (END + 500 * HOUR, END + 600 * HOUR), range(QUITTERS, N_USERS)
    unknown, silent = (
        model.predict_visits(*window, users=users, as_of=as_of)["probability"].sum()
        for as_of in (None, window[0])
    )
    assert silent < 0.7 * unknown


def test_the_time_since_the_data_ended_is_not_silence(model):
    near, far = (
        model.predict_footfall(END + lead * HOUR, END + (lead + 168) * HOUR)[
            "expected"
        ].sum()
        for lead in (0, 336)
    )
    assert far == pytest.approx(near, rel=0.15)


def test_it_beats_the_yardsticks_and_its_intervals_hold(model, checkins):
    test = checkins[checkins["time"] >= END]
    visits, footfall, _ = evaluate_forecasts(model, test, length="2D", every="2D")
    assert visits["log_loss"].idxmin() == footfall["deviance"].idxmin() == "model"
    assert 0.8 <= footfall.loc["model", "coverage"] <= 0.96
