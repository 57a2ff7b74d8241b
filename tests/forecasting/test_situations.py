"""Forecasts where data is untidy, or two features meet."""

import copy

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import poiest
from poiest import InputError, make_checkins, make_forecaster
from tests.forecasting.test_forecaster import QUICK, assert_close, chances, expected

CUT, WEEK = pd.Timestamp("2024-06-01"), ("2024-06-02", "2024-06-09")


@pytest.fixture(scope="module")
def rows():
    return make_checkins(100, 150, 16_000)


@pytest.fixture(scope="module")
def past(rows):
    return rows[rows["time"] < CUT]


@pytest.fixture(scope="module")
def fitted(past):
    return make_forecaster(n_origins=10, n_examples=15_000, random_state=0).fit(past)


@pytest.fixture
def model(fitted):
    return copy.deepcopy(fitted)


def test_forecasts_follow_a_fall_in_volume(model, rows):
    later = rows[rows["time"].between(CUT, "2024-06-15")]
    window, thinned = ("2024-06-15", "2024-06-29"), copy.deepcopy(model)
    whole = expected(model.partial_fit(later), *window).sum()
    third = expected(thinned.partial_fit(later[::3]), *window).sum()
    assert third == pytest.approx(whole / 3, rel=0.25)


def test_a_model_to_hand_on_agrees_with_the_whole_one(fitted, past, tmp_path):
    poiest.save(fitted, tmp_path / "model", histories=False)
    whole, handed = (
        chances(model, *WEEK, history=past)
        for model in (fitted, poiest.load(tmp_path / "model"))
    )
    own = past.set_index(["user", "poi"]).index.unique()
    assert (handed[own] - whole[own]).abs().sum() < 0.16 * whole[own].sum()
    new = handed.index.intersection(whole.index).difference(own)
    assert handed[new].sum() == pytest.approx(whole[new].sum(), rel=0.2)
    moments = [
        model.predict_whereabouts(WEEK[0], history=past, k=3)[["poi", "probability"]]
        for model in (fitted, poiest.load(tmp_path / "model"))
    ]
    assert_frame_equal(*moments, atol=1e-3)


def test_an_unvisited_venue_gets_the_mean_of_its_category(model):
    usual = model.predict_footfall(*WEEK)
    means = (
        usual.groupby("category")["expected"].agg(["mean", "size"]).query("size > 8")
    )
    venues = pd.DataFrame({"category": means.index, "poi": 900 + np.arange(len(means))})
    footfall = expected(model.partial_fit(pois=venues), *WEEK)[venues["poi"]]
    # Three venues of average size join each category.
    total = means["mean"] * means["size"] + 3 * usual["expected"].mean()
    assert len(footfall) > 1
    np.testing.assert_allclose(footfall, total / (means["size"] + 3), rtol=0.05)


def test_a_private_places_description_moves_no_footfall(model, past):
    private = past["poi"].value_counts().index[:10]
    venues, footfalls = pd.DataFrame({"poi": private, "private": True}), []
    for category, lat in [("Cafe", 48.0), ("Bar", 48.1)]:
        model.partial_fit(pois=venues.assign(category=category, lat=lat, lon=11.0))
        footfalls.append(expected(model, "2024-06-03 07:00", "2024-06-03 11:00"))
    assert_close(*footfalls)


def test_a_large_catalogue_of_unvisited_venues_adds_little(model):
    before = expected(model, *WEEK).sum()
    venues = pd.DataFrame({"poi": range(1_000, 4_000), "lat": 48.0, "lon": 11.0})
    assert before < expected(model.partial_fit(pois=venues), *WEEK).sum() < 1.2 * before


@pytest.mark.parametrize("days", [1, 20, 400])
@pytest.mark.filterwarnings("ignore:1 user")
def test_a_forecast_does_not_depend_on_who_else_is_in_the_history(fitted, past, days):
    own = past[past["user"] == 3]
    other = own.tail(1).assign(user=4, time=CUT + pd.Timedelta(days=days))
    together = chances(fitted, *WEEK, history=pd.concat([own, other]))
    assert_close(together.loc[[3]], chances(fitted, *WEEK, history=own))


def test_histories_that_are_newer_than_the_model(fitted, rows):
    window, lapsed = (
        ("2024-08-01", "2024-08-08"),
        rows.query("user == 3 and time < @CUT"),
    )
    history = pd.concat([lapsed, rows.query("user == 4 and time < '2024-08-01'")])
    with pytest.raises(InputError, match="past the horizon"):
        chances(fitted, *window, history=lapsed)
    silent = chances(fitted, *window, history=lapsed, as_of=window[0])
    both = chances(fitted, *window, history=history, as_of=window[0])
    assert_close(both.loc[[3]], silent)
    assert set(chances(fitted, *window, history=history).index.levels[0]) == {3, 4}


def test_data_that_resumes_after_a_gap(model, rows):
    later, gap = rows[rows["time"].between(CUT, "2024-06-04")], pd.Timedelta("70D")
    window = pd.to_datetime(["2024-06-04", "2024-06-11"])
    unbroken = expected(copy.deepcopy(model).partial_fit(later), *window).sum()
    model.partial_fit(later.assign(time=later["time"] + gap))
    assert expected(model, *window + gap).sum() == pytest.approx(unbroken, rel=0.25)


def test_now_follows_a_phone_that_is_seconds_fast(past):
    now, few = pd.Timestamp.now("UTC"), past[past["user"] < 10]
    few = few.assign(time=now + (few["time"] - few["time"].max()))
    model = make_forecaster(**QUICK).fit(few)
    latest = few.loc[[few["time"].idxmax()]]
    model.partial_fit(latest.assign(time=pd.Timestamp.now("UTC") + pd.Timedelta("30s")))
    end, users = now + pd.Timedelta("1D"), latest["user"].tolist()
    assert len(model.predict_visits("now", end, users=users, k=3)) == 3
    assert model.predict_footfall("now", end)["expected"].sum() > 0
    assert len(model.predict_whereabouts(users=users)) == 1


def test_tokyo_beside_new_york_on_local_times(past):
    """Both cities' data ends at one instant, which Tokyo's clocks show 13 hours later."""
    few, end = past[past["user"] < 30], CUT - pd.Timedelta("13h")
    tokyo = few.assign(lat=few["lat"] - 12.3, lon=few["lon"] + 128.7)
    york = few.assign(user=few["user"] + 100, poi=few["poi"] + 1_000)
    york = york.assign(lat=few["lat"] - 7.3, lon=few["lon"] - 85)[few["time"] < end]
    model = make_forecaster(**QUICK).fit(pd.concat([tokyo, york]))
    local = chances(model, end, CUT, users=[103])
    instants = "2024-05-31 15:00Z", "2024-06-01 04:00Z"
    assert_close(chances(model, *instants).loc[[103]], local)
    assert (expected(model, *instants) > 0).all()
    with pytest.raises(InputError, match="before the check-ins end"):
        chances(model, end - pd.Timedelta("2D"), CUT, users=[3])


def test_steps_equal_separate_windows(fitted):
    start, end = "2024-06-03 07:30", "2024-06-04 12:00"
    for ask, options in [
        (fitted.predict_visits, {"users": [5, 2], "k": 3, "max_per": {"category": 1}}),
        (fitted.predict_footfall, {"by": "category"}),
        (fitted.predict_footfall, {}),
    ]:
        table = ask(start, end, freq=pd.offsets.Hour(12), **options)
        steps = table.groupby(["start", "end"])
        assert [(b - a).seconds / 3600 for a, b in steps.groups] == [12, 12, 4.5]
        for window, step in steps:
            alone = ask(*window, **options)
            keys = [name for name in ("user", "poi", "category") if name in alone]
            assert_frame_equal(
                *(
                    t[alone.columns].sort_values(keys, ignore_index=True)
                    for t in (step, alone)
                ),
                rtol=1e-4,
            )
    ax = poiest.plot_footfall_over_time(table.head(6))
    assert ax.lines[1].get_ydata()[:3].tolist() == table["expected"][3:6].tolist()
    with pytest.raises(InputError, match="candidates="):
        poiest.plot_footfall_over_time(table)


def test_whole_days_follow_the_clocks(past):
    model = make_forecaster(**QUICK).fit(
        past.query("time < '2024-03-28' and user < 20")
    )
    start, end = pd.to_datetime(["2024-03-30", "2024-04-02"]).tz_localize(
        "Europe/Berlin"
    )
    days = model.predict_footfall(start, end, freq="D").head(3)
    assert ((days["end"] - days["start"]) / pd.Timedelta("1h")).tolist() == [24, 23, 24]
    for window, freq in [
        ((start, "2024-04-02"), "1h"),
        ((start, end), "1min"),
        ((start, end), 3),
    ]:
        with pytest.raises(InputError) as error:
            model.predict_footfall(*window, freq=freq)
        assert error.value.parameter == "freq"


def test_exclude_and_max_per_shape_the_list(fitted):
    ask = {"users": [7], "k": 6}
    everything = fitted.predict_visits(*WEEK, users=[7], k=999)
    first = everything["poi"][:6].tolist()
    second = fitted.predict_visits(*WEEK, **ask, exclude={7: first})
    assert second["poi"].tolist() == everything["poi"][6:12].tolist()
    varied = fitted.predict_visits(*WEEK, **ask, max_per={"category": 1})
    assert (
        varied["poi"].tolist()
        == everything.drop_duplicates("category")["poi"][:6].tolist()
    )
    last = fitted.predict_visits(*WEEK, **ask, exclude=everything["poi"][:-4].tolist())
    np.testing.assert_allclose(
        last["probability"], everything["probability"][-4:], 1e-4
    )
