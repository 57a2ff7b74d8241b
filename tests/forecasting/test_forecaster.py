"""The forecaster as a pipeline: its answers, updates, files, searches and errors."""

import copy
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn import pipeline
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.model_selection import GridSearchCV, cross_val_score

import poiest
from poiest import InputError, InputWarning, LeakError, make_checkins, make_forecaster
from tests.pipeline.test_privacy import contents

CUT = pd.Timestamp("2024-10-01")
EVENING, WEEK = ("2024-10-02 17:00", "2024-10-02 23:00"), ("2024-10-02", "2024-10-09")
QUICK = {"n_origins": 3, "n_examples": 2_000, "max_epochs": 2, "random_state": 0}


@pytest.fixture(scope="module")
def rows():
    rows = make_checkins(30, 80, 2_400)
    return rows.assign(user="person" + rows["user"].astype(str))


@pytest.fixture(scope="module")
def past(rows):
    return rows[rows["time"] < CUT]


@pytest.fixture(scope="module")
def later(rows):
    return rows[rows["time"].between(CUT, CUT + pd.Timedelta("4D"))]


@pytest.fixture(scope="module")
def venues(past):
    """The busiest POIs: one closed, one private, one open in the morning; and a new one."""
    poi = [*past["poi"].value_counts().index[:5], 999]
    columns = {
        "closed": [True] + [False] * 5,
        "private": [False, True] + [False] * 4,
        "opening_hours": [None, None, "08:00-12:00", None, None, None],
        "district": list("nnnssn"),
    }
    return pd.DataFrame({"poi": poi} | columns)


@pytest.fixture(scope="module")
def model(past, venues):
    features = [poiest.POIColumn("district")]
    return make_forecaster(pois=venues, features=features, **QUICK).fit(past)


def chances(model, *window, **options):
    visits = model.predict_visits(*(window or EVENING), **{"k": None} | options)
    return visits.set_index(["user", "poi"])["probability"].sort_index()


def expected(model, *window, **options):
    footfall = model.predict_footfall(*(window or EVENING), **options)
    return footfall.set_index("poi")["expected"].sort_index()


def assert_close(first, second):
    pd.testing.assert_series_equal(first, second, rtol=1e-4, atol=1e-9)


def test_the_table_of_visits(model, past, venues):
    visits = model.predict_visits(*WEEK, k=45)
    assert visits.columns[:4].tolist() == ["user", "poi", "probability", "rank"]
    assert (visits.groupby("user").size() == 45).all()
    assert (visits.groupby("user")["probability"].diff().dropna() <= 0).all()
    assert visits["probability"].between(0, 1, inclusive="neither").all()
    own = past[past["poi"] != venues["poi"][0]].set_index(["user", "poi"]).index
    assert own.isin(chances(model, *WEEK).index).all()


def test_longer_windows_are_likelier_and_footfall_adds_up(model):
    times = ["2024-10-01 02:10", "2024-10-01 09:25", "2024-10-03 10:40", "2024-10-20"]
    short, middle, long = (chances(model, times[0], end) for end in times[1:])
    assert (short <= middle[short.index]).all()
    assert (middle <= long[middle.index]).all()
    parts = sum(expected(model, *times[i : i + 2]) for i in range(3))
    assert_close(parts, expected(model, times[0], times[-1]))


def test_footfall_is_at_least_the_visitors_who_return(model, past):
    own = chances(model, *WEEK)
    own = own[own.index.isin(past.set_index(["user", "poi"]).index)]
    footfall = expected(model, *WEEK)
    assert (
        footfall > own.groupby("poi").sum().reindex(footfall.index, fill_value=0)
    ).all()


def test_closed_private_and_shut_venues(model, past, venues):
    closed, private, mornings = venues["poi"][:3]
    visits = model.predict_visits(*WEEK, k=999)
    people = past.groupby("poi")["user"].agg(set)
    unlisted = people.index.difference(venues["poi"])
    homes = past["poi"][past["category"] == "Home"]
    hidden = [
        private,
        *unlisted[(people[unlisted].map(len) < 3) | unlisted.isin(homes)],
    ]
    for poi in hidden:
        assert set(visits["user"][visits["poi"] == poi]) == people[poi]
    assert closed not in set(visits["poi"])
    footfall = expected(model)
    assert set(footfall.index) == {*people.index, 999} - {closed, *hidden}
    assert footfall[mornings] == 0 < footfall[999]
    assert mornings not in chances(model).index.levels[1]
    day = expected(model, "2024-10-02", "2024-10-03")[mornings]
    assert day == pytest.approx(
        expected(model, "2024-10-02 08:00", "2024-10-02 12:00")[mornings]
    )


def test_conditions_choose_pois_and_change_no_figure(model, past):
    everything, footfall = chances(model, k=999), expected(model)
    pois = past.drop_duplicates("poi").set_index("poi")
    centre = pois[["lat", "lon"]].iloc[0]
    km = 111.2 * np.hypot(
        *((pois[["lat", "lon"]] - centre) * [1, np.cos(np.radians(48))]).T.values
    )
    for keywords, allowed in [
        ({"where": {"category": "Cafe"}}, pois.index[pois["category"] == "Cafe"]),
        ({"candidates": list(pois.index[:50])}, pois.index[:50]),
        ({"near": tuple(centre), "radius_km": 0.5}, pois.index[km < 0.5]),
    ]:
        assert_close(
            chances(model, **keywords), everything[everything.index.isin(allowed, 1)]
        )
        assert_close(
            expected(model, **keywords), footfall[footfall.index.isin(allowed)]
        )
    own = everything.index.isin(past.set_index(["user", "poi"]).index)
    assert_close(chances(model, k=999, exclude_visited=True), everything[~own])
    assert model.predict_visits(*WEEK, candidates=[]).empty
    assert model.predict_footfall(*WEEK, candidates=[], by="category").empty


def test_footfall_by_a_column(model):
    pois = model.predict_footfall(*WEEK)
    kinds = model.predict_footfall(*WEEK, by="category")
    kinds = kinds.set_index(kinds["category"].fillna("none"))
    sums = pois.groupby(pois["category"].fillna("none"))[
        ["expected", "low", "high"]
    ].sum()
    assert kinds["expected"].to_dict() == pytest.approx(sums["expected"].to_dict())
    assert (kinds["high"] - kinds["low"]).sum() < (sums["high"] - sums["low"]).sum()
    both = model.predict_footfall(*WEEK, by=["district", "category"], coverage=0.99)
    assert both["n_pois"].sum() == len(pois)
    busy = both[both["expected"] > 0.1]
    assert busy["expected"].between(busy["low"], busy["high"]).all()


@pytest.mark.parametrize("by", ["category", "purpose", ["district", "category"]])
@pytest.mark.parametrize(
    "options", [{}, {"exclude_visited": True}, {"exclude": [5, 7]}]
)
@pytest.mark.filterwarnings("ignore:1 user")
def test_a_groups_chance_is_that_of_any_of_its_pois(model, venues, by, options):
    ask = {"users": ["person3", "nobody", "person8"], "freq": "4D"} | options
    keys = ["user", "start", *([by] if isinstance(by, str) else by)]
    pois = model.predict_visits(*WEEK, k=999, max_per={"purpose": 999}, **ask)
    pois = pois.merge(venues[["poi", "district"]], how="left")
    true = 1 - (1 - pois.set_index(keys)["probability"]).groupby(keys).prod()
    groups = model.predict_visits(*WEEK, by=by, k=None, **ask)
    assert list(groups) == ["user", "start", "end", *keys[2:], "probability", "rank"]
    said = groups.set_index(keys)["probability"]
    assert said.to_dict() == pytest.approx(true.to_dict(), rel=1e-4)
    best = model.predict_visits(*WEEK, by=by, k=1, **ask)
    assert_frame_equal(best, groups[groups["rank"] == 1].reset_index(drop=True))


def test_a_large_group_is_estimated_from_a_sample(model, monkeypatch):
    ask = {"by": "purpose", "k": None, "exclude_visited": True}
    more = pd.DataFrame({"poi": range(1_000, 1_400), "category": "Cafe"})
    pipe = copy.deepcopy(model).partial_fit(pois=more)
    sampled = pipe.predict_visits(*WEEK, **ask)
    monkeypatch.setattr("poiest.forecasting._visits._SAMPLED", 10**6)
    assert_frame_equal(sampled, pipe.predict_visits(*WEEK, **ask), rtol=0.02)


def test_supplied_histories_and_new_users(model, past):
    own = past[past["user"] == "person3"]
    remembered = chances(model, users=["person3"])
    assert_close(remembered, chances(model).loc[["person3"]])
    assert_close(chances(model, history=own), remembered)
    elsewhere = own.tail(1).assign(poi=-5, time=CUT + pd.Timedelta("1D"))
    assert -5 in chances(model, history=pd.concat([own, elsewhere])).index.levels[1]
    with pytest.raises(InputError, match="before the check-ins end, at 2024-10-02"):
        chances(
            model, "2024-10-01 12:00", "2024-10-03", history=pd.concat([own, elsewhere])
        )
    with pytest.warns(InputWarning, match="no remembered check-ins"):
        stranger = chances(model, users=["nobody"])
    assert set(stranger.index.levels[1]) <= set(expected(model).index)
    assert chances(model, history=own.head(0)).tolist() == stranger.tolist()


def test_updates_count_as_a_recount_does(model, later):
    updated = copy.deepcopy(model).partial_fit(later.head(9)).partial_fit(later)
    recounted = copy.deepcopy(updated)
    recounted["model"].refresh(recounted["sequence"].sequences_)
    ours, theirs = (pipe["model"].everyone_ for pipe in (updated, recounted))
    assert ours.end_ == theirs.end_
    np.testing.assert_array_equal(ours.weekly_, theirs.weekly_)
    np.testing.assert_array_equal(ours.volume_.daily, theirs.volume_.daily)
    np.testing.assert_array_equal(ours.days_.items(), theirs.days_.items())
    window = "2024-10-06", "2024-10-07"
    assert not expected(updated, *window).equals(expected(model, *window))
    with pytest.raises(InputError, match="before the check-ins end"):
        chances(updated)
    busiest = expected(updated, *window).idxmax()
    updated.partial_fit(pois=pd.DataFrame({"poi": [busiest], "closed": True}))
    assert busiest not in expected(updated, *window)


def test_a_failed_fit_changes_nothing(model, past):
    pipe = copy.deepcopy(model)
    with pytest.raises(InputError, match="too few to learn rates"):
        pipe.fit(past[past["time"] < "2024-01-10"])
    assert_close(expected(pipe), expected(model))


def test_a_file_answers_the_same_and_lacks_the_forgotten(model, tmp_path):
    pipe = copy.deepcopy(model).forget(["person17"])
    poiest.save(pipe, tmp_path / "model")
    loaded = poiest.load(tmp_path / "model")
    assert b"person17" not in (tmp_path / "model").read_bytes()
    assert_frame_equal(loaded.predict_visits(*WEEK), pipe.predict_visits(*WEEK))
    assert_frame_equal(loaded.predict_footfall(*WEEK), pipe.predict_footfall(*WEEK))
    assert pipe["model"].everyone_.weekly_.sum() == len(pipe["sequence"].sequences_.poi)


def test_a_file_to_hand_on_rests_on_five_people(past, tmp_path):
    days = pd.to_timedelta(past["time"].dt.day_of_year // 21 * 21, "D")
    dense = past.assign(time=past["time"] - days)
    poiest.save(make_forecaster(**QUICK).fit(dense), tmp_path / "m", histories=False)
    assert b"person" not in (tmp_path / "m").read_bytes()
    stored = {record.kind: record.fields for record in contents(tmp_path / "m")[1]}
    assert (
        dense.groupby("poi")["user"].nunique()[stored["POITable"]["ids"]] >= 5
    ).all()
    assert stored["Volume"]["last_seen"].fields["values"].tolist() == [1]
    assert (np.diff(stored["Volume"]["hourly"].fields["second"]) % 24 == 0).all()
    end = pd.Timestamp(poiest.load(tmp_path / "m")["model"].everyone_.end_, unit="us")
    assert end == end.floor("h")
    assert dense["user"][dense["time"] >= end].nunique() >= 5
    assert stored["Counts"]["daily"].fields["values"].min(initial=5) >= 5
    assert stored["Counts"]["travellers"].fields["values"].min() >= 5
    handed, window = poiest.load(tmp_path / "m"), ("2024-01-23", "2024-01-24")
    assert len(handed.predict_visits(*window, history=dense.head(30))) == 10
    with pytest.raises(InputError, match="histories=False"):
        handed.predict_footfall(*window)


def test_a_rolling_evaluation_equals_updating_by_hand(model, later):
    report = poiest.evaluate_forecasts(
        model, later, at="17:00", length="6h", every="2D"
    )
    pairs, places = [], []
    for start in CUT + pd.to_timedelta([17, 65], "h"):
        pipe, end = copy.deepcopy(model), start + pd.Timedelta("6h")
        X = pipe.partial_fit(later[later["time"] < start])["sequence"].sequences_
        own = pd.MultiIndex.from_arrays(
            [X.users[X.places.run], X.pois.ids[X.places.code]]
        )
        came = later[later["time"].between(start, end, "left")]
        said = chances(pipe, start, end).reindex(own, fill_value=0).clip(1e-6)
        pairs.append([own.isin(came.set_index(["user", "poi"]).index), said])
        said = expected(pipe, start, end).clip(1e-4)
        places.append(
            [came["poi"].value_counts().reindex(said.index, fill_value=0), said]
        )
    came, said = np.hstack(pairs)
    assert report.visits["log_loss"]["model"] == pytest.approx(
        log_loss(came, said), rel=0.01
    )
    deviance = mean_poisson_deviance(*np.hstack(places))
    assert report.footfall["deviance"]["model"] == pytest.approx(deviance, rel=0.01)
    assert (report.reliability.groupby("forecast")["n"].sum() == len(came)).all()
    ax = poiest.plot_reliability(report)
    own = report.reliability.query("forecast == 'model' and said > 0 and came > 0")
    assert ax.lines[1].get_xdata().tolist() == own["said"].tolist()


def test_what_follows_a_windows_start_changes_no_forecast(model, later):
    late = later["time"] >= "2024-10-01 17:00"
    other = later.assign(
        user=later["user"].mask(late, "person1"), poi=later["poi"].mask(late, 999)
    )
    first, second = (
        poiest.evaluate_forecasts(model, test, at="17:00", every="9D").reliability
        for test in (later, other)
    )
    assert_frame_equal(first.drop(columns="came"), second.drop(columns="came"))
    assert not first["came"].equals(second["came"])


def test_searches_and_leaks(model, past, later):
    pipe, cv = make_forecaster(**QUICK), poiest.TemporalSplit(1, test_size=20)
    search = GridSearchCV(pipe, {"model__learning_rate": [1e-9, 0.01]}, cv=cv).fit(past)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert -0.2 < search.best_score_ < 0
    assert len(poiest.predict_visits(search, *WEEK, k=1)) == 30
    with pytest.warns(InputWarning, match="follow all of everyone's"):
        assert cross_val_score(pipe, past, cv=poiest.LeaveLastOut()) < 0
    assert -0.2 < model.score(past) < 0
    with pytest.raises(LeakError, match="fitted on"):
        poiest.evaluate_forecasts(model, past)
    with pytest.raises(LeakError, match="still active"):
        pipeline.Pipeline(model.steps).score(later.head(9))


def test_a_fold_with_nothing_to_judge_scores_as_a_coin_would(past):
    fitted = make_forecaster(**QUICK).fit(past.drop(index=past.index[50]))
    with pytest.warns(InputWarning, match="0 of 1 held-out"):
        assert fitted.score(past.iloc[[50]]) == pytest.approx(np.log(0.5))


def test_local_times_and_instants_name_the_same_window(model, past):
    instants = "2024-10-02 15:00Z", "2024-10-02 21:00Z"  # the city is in Germany
    assert_close(chances(model, *instants), chances(model))
    time = past["time"].dt.tz_localize("Europe/Berlin", nonexistent="shift_forward")
    for table in (past, past.drop(columns=["lat", "lon"])):
        aware = make_forecaster(**QUICK).fit(table.assign(time=time))
        assert_close(chances(aware, *instants), chances(aware))
        assert_close(expected(aware, *instants), expected(aware))


def test_one_person_without_coordinates(past):
    diary = past[past["user"] == past["user"].mode()[0]][["poi", "time"]]
    model, start = (
        make_forecaster(**QUICK | {"random_state": 1}).fit(diary),
        diary["time"].max(),
    )
    visits = model.predict_visits(start, start + pd.Timedelta("7D"), k=None)
    assert set(visits["poi"]) == set(diary["poi"])
    counts = visits["poi"].map(diary["poi"].value_counts())
    assert visits["probability"].corr(counts) > 0.5
    with pytest.raises(InputError, match="are private"):
        model.predict_footfall(*WEEK)
    with pytest.raises(InputError, match="no coordinates tell"):
        model.predict_visits("2024-10-02 15:00Z", "2024-10-02 21:00Z")


@pytest.mark.parametrize("method", ["predict_visits", "predict_footfall"])
@pytest.mark.parametrize(
    ("window", "options", "parameter", "words"),
    [
        (WEEK[::-1], {}, "end", "is not after"),
        (WEEK[:1] * 2, {}, "end", "is not after"),
        (("2024-09-20", "2024-10-02"), {}, "start", "before the check-ins end"),
        (("2024-10-28", "2024-10-30"), {}, "end", "past the horizon: 28 days"),
        (("now", "2200-01-01"), {}, "end", "past the horizon"),
        (("soon", "2024-10-02"), {}, "start", "soon"),
        ((WEEK[0], None), {}, "end", "end=None"),
        (WEEK, {"near": (48, 11)}, "near", "radius_km"),
        (WEEK, {"where": {"colour": "red"}}, "where", "colour"),
    ],
)
def test_bad_questions(model, method, window, options, parameter, words):
    with pytest.raises(InputError, match=words) as error:
        getattr(model, method)(*window, **options)
    assert error.value.parameter == parameter


@pytest.mark.parametrize(
    ("parameter", "call"),
    [
        ("by", lambda m, t: m.predict_footfall(*WEEK, by="colour")),
        ("by", lambda m, t: m.predict_visits(*WEEK, by="colour")),
        (
            "max_per",
            lambda m, t: m.predict_visits(
                *WEEK, by="district", max_per={"category": 1}
            ),
        ),
        ("coverage", lambda m, t: m.predict_footfall(*WEEK, coverage=80)),
        ("radius_km", lambda m, t: m.predict_footfall(*WEEK, radius_km=1)),
        ("k", lambda m, t: m.predict_visits(*WEEK, k=0)),
        ("users", lambda m, t: m.predict_visits(*WEEK, users=[1], history=t)),
        ("horizon", lambda m, t: make_forecaster(horizon=7).fit(t)),
        ("at", lambda m, t: poiest.evaluate_forecasts(m, t, at="5pm")),
        ("length", lambda m, t: poiest.evaluate_forecasts(m, t, length="7D")),
        ("lead", lambda m, t: poiest.evaluate_forecasts(m, t, lead="28D")),
        ("every", lambda m, t: poiest.evaluate_forecasts(m, t, every="1min")),
    ],
)
def test_bad_parameters(model, later, parameter, call):
    with pytest.raises(InputError) as error:
        call(model, later)
    assert error.value.parameter == parameter


def test_the_map_keeps_names_as_text(model):
    footfall = model.predict_footfall(*WEEK).assign(name="<script>`{{ 7 }}")
    with pytest.warns(InputWarning, match="1 POI.s. have no coordinates"):
        page = poiest.plot_footfall(footfall).get_root().render()
    assert page.count("L.circleMarker") == len(footfall) - 1
    assert "<script>`" not in page
    with pytest.raises(InputError, match="a row for each POI"):
        poiest.plot_footfall(model.predict_footfall(*WEEK, by="category"))


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_past_weeks_are_drawn_before_a_forecast(model, past, zone):
    window = pd.to_datetime(list(WEEK)).tz_localize(zone)
    days = model.predict_footfall(*window, freq="1D", k=1)
    time = past["time"][past["poi"] == days["poi"][0]]
    if zone:
        time = time.dt.tz_localize("Europe/Berlin", nonexistent="shift_forward")
        time = time.dt.tz_convert(zone).dt.tz_localize(None)
    ax = poiest.plot_footfall_over_time(days, model=model, weeks=3)
    came, edges, _ = ax.patches[0].get_data()
    starts = pd.to_datetime(edges[:-1], unit="D")
    assert (len(starts), starts[-1]) == (21, CUT - pd.Timedelta("1D"))
    true = time.dt.floor("D").value_counts().reindex(starts, fill_value=0)
    assert came.tolist() == true.tolist()
    assert came.sum() > 0


def test_the_example(past, tmp_path, monkeypatch, capsys):
    past.to_parquet(tmp_path / "city.parquet")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["forecast.py", "city.parquet", "--every", "7D"])
    monkeypatch.setattr(poiest, "make_forecaster", lambda **_: make_forecaster(**QUICK))
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "forecast.py"))
    assert "same weekday" in capsys.readouterr().out
    assert (tmp_path / "whereabouts.png").exists()


@pytest.mark.parametrize("change", ["closed", "private", "forget", "weights"])
def test_footfall_follows_a_change_after_it_was_asked_for(model, change, tmp_path):
    """A copy has answered nothing yet, and so cannot be stale."""
    model = copy.deepcopy(model)
    before = expected(model)
    busiest = pd.DataFrame({"poi": [before.idxmax()]})
    if change == "forget":
        model.forget(["person1", "person2"])
    elif change == "weights":
        net = model[-1].footfall_net_
        other = copy.deepcopy(net)
        for weight in other.module_.parameters():
            weight.data += 0.1
        other.save_params(f_params=tmp_path / "weights")
        net.load_params(f_params=tmp_path / "weights")
    else:
        model.partial_fit(pois=busiest.assign(**{change: True}))
    assert not expected(model).equals(before)
    assert_close(expected(model), expected(copy.deepcopy(model)))
