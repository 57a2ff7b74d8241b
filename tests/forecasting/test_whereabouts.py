"""Where people are: the sums against their formula, and routines that are known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import poiest
from poiest import CheckinSequencer, InputError, InputWarning
from poiest._primitives.time import DAY, HOUR, MINUTE
from poiest.forecasting._presence import HOURS, USUAL, Moments
from poiest.forecasting._whereabouts import draw_moments, evidence

MONDAY, TODAY = pd.Timestamp("2024-01-01"), pd.Timestamp("2024-02-26")
QUICK = {"n_origins": 2, "n_examples": 40_000, "random_state": 0}


@pytest.fixture(scope="module")
def stays():
    """Nights at home, and weekdays at work. An evening is at the gym, home or somewhere new."""
    rng, rows = np.random.default_rng(0), []
    for user, day in np.ndindex(12, 63):
        evening = rng.choice(["gym", "home", f"new{day}"], p=[0.5, 0.25, 0.25])
        noon = "work" if day % 7 < 5 else "home"
        for place, start, end in [(noon, 9, 17), (evening, 18, 21), ("home", 22, 32)]:
            rows.append((user, f"{place} {user}", 24 * day + start, 24 * day + end))
    table = pd.DataFrame(rows, columns=["user", "poi", "time", "end"])
    for name in ("time", "end"):
        table[name] = MONDAY + pd.to_timedelta(table[name], "h")
    return table.assign(lat=48.0, lon=11.0)


@pytest.fixture(scope="module")
def past(stays):
    return stays[stays["time"] < TODAY]


@pytest.fixture(scope="module")
def model(past):
    return poiest.make_forecaster(**QUICK).fit(past)


def kinds(places):
    return places.groupby(places["poi"].str.split().str[0])["probability"].sum() / 12


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.integers(0, 3), st.integers(0, 4_000), st.integers(20, 2_000)),
        min_size=1,
        max_size=12,
    ),
    st.integers(1, 20_000),
)
def test_shares_of_presence_equal_a_sum_over_minutes(visits, lead):
    poi, gap, length = np.array(visits).T
    end = np.cumsum(gap + length)
    start, at = end - length, end[-1] + lead
    time = {
        "time": pd.to_datetime(start, unit="m"),
        "end": pd.to_datetime(end, unit="m"),
    }
    X = CheckinSequencer().fit_transform(pd.DataFrame({"user": 0, "poi": poi} | time))
    queries = X.timed(X.queries_after(), np.array([at * MINUTE]))
    (found,) = evidence(X, Moments.of(queries, end[-1:] * MINUTE, False))

    minute = np.concatenate(list(map(np.arange, start, end)))
    day, today = (minute - 240) // 1440, (at - 240) // 1440
    age = np.unique(-day, return_inverse=True)[1]
    apart = ((minute + 0.5 - at) / 60 + 12) % 24 - 12
    counted = {
        "any day": True,
        "that kind of day": ((day + 3) % 7 >= 5) == ((today + 3) % 7 >= 5),
        "that weekday": (day - today) % 7 == 0,
    }
    named = X.pois.ids[found.poi[found.poi >= 0]]
    assert sorted(named) == sorted(set(poi))
    hours = {}
    for days, width, half_life in HOURS:
        weight = counted[days] * np.exp(-0.5 * (apart / width) ** 2)
        total = np.bincount(poi.repeat(length), weight * 0.5 ** (age / half_life))
        hours[days, width, half_life] = total[named] / 60
    usual = sum(w * hours[key] / (hours[key].sum() + 0.05) for key, w in USUAL.items())
    shares = [(there + usual / 2) / (there.sum() + 0.5) for there in hours.values()]
    said = found.features[0, : len(named), : len(HOURS)] ** 2
    np.testing.assert_allclose(said.T, shares, atol=1e-4)
    assert np.exp(found.prior).sum() == pytest.approx(1, abs=1e-5)


def test_training_histories_end_before_their_moments(past):
    X = CheckinSequencer().fit_transform(past)
    moments, poi = draw_moments(X, X.time, 2_000, 28 * DAY, np.random.default_rng(0))
    seen, at = (
        np.maximum(moments.last_end, X.time[moments.stop - 1]),
        moments.time[:, None],
    )
    assert (moments.time - seen >= HOUR // 4).all()
    there = (X.time <= at) & (X.end > at) & (X.owner == X.owner[moments.start, None])
    assert (X.poi[there.argmax(axis=1)] == poi).all()


@pytest.mark.parametrize(
    ("at", "true"),
    [
        ("2024-02-28 11:00", {"work": 1}),
        ("2024-03-02 11:00", {"home": 1}),
        ("2024-06-05 03:00", {"home": 1}),
        ("2024-02-28 19:30", {"gym": 0.5, "home": 0.25}),
    ],
)
def test_routines_are_recovered_with_room_for_somewhere_else(model, at, true):
    said = kinds(model.predict_whereabouts(at, k=24))
    assert said[list(true)].to_dict() == pytest.approx(true, abs=0.1)
    assert said.sum() == pytest.approx(sum(true.values()), abs=0.1)


def test_a_stay_that_is_known_is_certain(model):
    places = model.predict_whereabouts("2024-02-26 05:00", users=[3], k=3)
    assert places[["poi", "probability"]].values.tolist() == [["home 3", 1]]


def test_every_way_to_ask_gives_the_same(model, past):
    times = list(pd.date_range("2024-02-27 12:00", periods=2, freq="7h"))
    listed = model.predict_whereabouts(times, users=[4, 2], k=2)
    assert listed.columns[:5].tolist() == ["user", "at", "rank", "poi", "probability"]
    assert listed["user"].tolist() == [4] * 4 + [2] * 4
    requests = listed[["user", "at"]][::2].set_axis(list("abcd"))
    asked = model.predict_whereabouts(requests=requests, history=past, k=2)
    assert "".join(asked.pop("request")) == "aabbccdd"
    assert_frame_equal(asked, listed, rtol=1e-4)
    instant = times[1].tz_localize("Europe/Berlin")
    alone = model.predict_whereabouts(instant, history=past[past["user"] == 2], k=2)
    assert alone["at"].dt.hour.tolist() == [19, 19]
    np.testing.assert_allclose(alone["probability"], listed["probability"][-2:], 1e-4)


def test_only_own_open_places_are_named(model, past, tmp_path):
    poiest.save(model, tmp_path / "model")
    closed = pd.DataFrame({"poi": ["gym 1"], "closed": True})
    changed = poiest.load(tmp_path / "model").partial_fit(pois=closed).forget([0])
    with pytest.warns(InputWarning, match="They get no rows"):
        places = changed.predict_whereabouts("2024-02-28 19:00", users=[0, 1, 2], k=99)
    assert set(places["user"]) == {1, 2}
    assert (places["poi"].str.split().str[1] == places["user"].astype(str)).all()
    assert "gym 1" not in set(places["poi"])
    before = model.predict_whereabouts("2024-02-28 19:00", users=[2], k=1)
    assert places.query("user == 2")["probability"].max() == pytest.approx(
        before["probability"].item()
    )


def test_one_persons_checkins(past):
    diary = past[past["user"] == 0][["poi", "time"]]
    model = poiest.make_forecaster(**QUICK).fit(diary)
    places = model.predict_whereabouts(["2024-02-28 09:00", "2024-02-28 22:00"])
    assert places["poi"].tolist() == ["work 0", "home 0"]
    assert (places["probability"] > 0.7).all()
    hours = pd.DataFrame({"poi": ["work 0"], "opening_hours": "12:00-18:00"})
    shut = model.partial_fit(pois=hours).predict_whereabouts("2024-02-28 09:00", k=24)
    assert "work 0" not in set(shut["poi"])


def test_times_as_a_column_or_by_user_and_odd_histories(model, past):
    times = pd.Series(pd.date_range("2024-02-28", periods=3, freq="6h"))
    assert model.predict_whereabouts(times, users=[1])["at"].tolist() == times.tolist()
    by_user = model.predict_whereabouts({4: times[2], 3: times[0]})
    assert by_user["poi"].tolist() == ["work 4", "home 3"]
    with pytest.warns(InputWarning, match="has no ends"):
        model.predict_whereabouts(times, history=past.drop(columns="end"))
    with pytest.warns(InputWarning, match="is empty"):
        assert model.predict_whereabouts(times, history=past[:0]).empty


def test_people_who_were_each_seen_once(past):
    once = past[::9].assign(user=np.arange(len(past[::9])))
    model = poiest.make_forecaster(**QUICK).fit(once)
    places = model.predict_whereabouts(TODAY + pd.Timedelta("1D"), users=[0], k=3)
    assert places["poi"].tolist() == ["work 0"]
    assert 0 < places["probability"].item() < 0.5


def test_from_gps_fixes_the_last_stay_may_go_on(past):
    few = past[(past["user"] < 6) & ~past["poi"].str.startswith("new")]
    place = pd.factorize(few["poi"])[0]
    few = few.assign(lat=48 + place / 100)
    length = few["end"] - few["time"]
    fixes = pd.concat(few.assign(time=few["time"] + length * n / 20) for n in range(21))
    fixes = fixes.loc[
        fixes["time"] < "2024-02-22 18:40", ["user", "time", "lat", "lon"]
    ]
    steps = poiest.make_forecaster(**QUICK).steps
    model = poiest.Pipeline([("visits", poiest.VisitFinder()), *steps]).fit(fixes)
    last = fixes[fixes["time"] > "2024-02-22 18:30"].groupby("user")["lat"].last()
    places = model.predict_whereabouts("2024-02-22 19:15").set_index("user")
    assert set(few["poi"][few["lat"].isin(last)].str[:3]) == {"gym", "hom"}
    np.testing.assert_allclose(places["lat"][last.index], last)


def test_the_evaluation_equals_asking_by_hand(model, stays):
    test = stays[stays["time"].between(TODAY, "2024-02-28 09:00")]
    report = poiest.evaluate_forecasts(model, test, at="10:00", every="7D").whereabouts
    cut = TODAY + pd.Timedelta("10h")
    hours = pd.DataFrame({"at": pd.date_range(cut, periods=24, freq="h")})
    true = hours.merge(stays, how="cross").query("time <= at < end")
    history = stays[stays["time"] < cut].assign(
        end=stays["end"].mask(stays["end"] > cut)
    )
    said = model.predict_whereabouts(requests=true[["user", "at"]], history=history)
    right = said["poi"].to_numpy() == true["poi"].to_numpy()
    assert report.loc["model"].tolist() == pytest.approx(
        [len(true), right.mean(), said["probability"].mean()], rel=1e-4
    )
    usual = true["poi"].str.startswith("gym") | ~true["at"].dt.hour.between(18, 20)
    assert report["accuracy"]["usual place"] == pytest.approx(usual.mean())


def test_the_picture_of_a_day(model):
    day = pd.date_range("2024-02-28", periods=24, freq="h", tz="Europe/Berlin")
    places = model.predict_whereabouts(day, users=[5], k=3)
    ax = poiest.plot_whereabouts(places.assign(name="_$" + places["poi"] + "^$"))
    ax.figure.canvas.draw()
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert (labels[0], *labels[-2:]) == ("somewhere else", "_$work 5^$", "_$home 5^$")
    assert np.diff(ax.get_xlim()) == pytest.approx(23 / 24)
    assert ax.get_xlim()[0] % 1 == 0
    with pytest.raises(InputError, match="12 user"):
        poiest.plot_whereabouts(model.predict_whereabouts(day))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"at": "2024-02-01"}, "before the last check-in"),
        ({"at": ["2024-03-01", "soon"]}, "soon"),
        ({"k": 0}, "k"),
        ({"users": [1], "requests": [{"user": 1}]}, "not both"),
        ({"requests": [{"user": 1, "lat": 48, "lon": 11}]}, "not among"),
    ],
)
def test_bad_questions(model, options, words):
    with pytest.raises(InputError, match=words):
        model.predict_whereabouts(**options)


def test_a_forecaster_of_format_2_asks_for_a_new_fit():
    old = poiest.load(Path(__file__).parents[1] / "released/format2/forecaster.poiest")
    with pytest.raises(InputError, match="Fit it again"):
        old.predict_whereabouts("2024-11-01")
