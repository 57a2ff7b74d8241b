"""What is particular to MobilityRecommender."""

import copy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from poiest import (
    CheckinSequencer,
    LeaveLastOut,
    MobilityRecommender,
    compare,
    evaluate,
    make_checkins,
    make_mobility,
    read_checkins,
    split_by_time,
    split_last,
)  # fmt: skip
from poiest._api.steps import steps_of
from poiest._inner import encoded
from poiest._primitives.selection import best_in_group
from poiest.recommenders._next_visit import make_folds
from tests.models import small, table


@pytest.fixture(scope="module")
def split():
    return split_by_time(make_checkins(150, 400, 8_000), 0.1)


@pytest.fixture(scope="module")
def model(split):
    return make_mobility(max_epochs=4, random_state=0).fit(split[0])


def test_it_beats_counting_and_gains_from_the_time(model, split):
    train, test = split
    counting = small("frequency").fit(train)
    assert counting.score(test) + 0.01 < model.score(test)
    assert model.score(test) + 0.05 < model.score(test, query_time=True)
    ours, theirs = (
        evaluate(m, test, breakdown=True)["first_visit_mrr"] for m in (model, counting)
    )
    assert ours > 1.3 * theirs


def test_at_is_query_time(model, split):
    first = split[1].groupby("user").head(1)
    ranked = model.predict_topk(
        users=first["user"], k=1, at=first.set_index("user")["time"]
    )
    hits = ranked["poi"].to_numpy() == first["poi"].to_numpy()
    assert hits.mean() == evaluate(model, first, query_time=True)["hit@1"]


def test_a_withheld_time_is_not_seen(model, split):
    first = split[1].groupby("user").head(1)
    assert model.score(first) == model.score(
        first.assign(time=first["time"] + pd.Timedelta("7h"))
    )


def test_reasons_name_signals(model):
    morning = model.predict_topk(
        users=range(50), k=1, at="2024-12-02 09:00", explain=True
    )
    assert morning["reasons"].str.contains("the time asked").mean() > 0.5
    new = model.predict_topk(users=range(50), exclude_visited=True, explain=True)
    assert not new["reasons"].str.contains("your visits|recent visits").any()


def test_a_poi_first_seen_in_the_history_is_recommended_to_that_user_alone(
    model, split
):
    history = split[0][split[0]["user"] < 2].copy()
    history.loc[history.index[-20::2], ["poi", "name"]] = [10**6, "New cafe"]
    ranked = model.predict_topk(history, k=999).query("name == 'New cafe'")
    assert ranked["user"].tolist() == [1]
    assert ranked["rank"].item() <= 5


def test_partial_fit_updates_the_counts_and_not_the_ranker(train):
    pipe = small("mobility").fit(train)
    net = pipe[-1].net_
    crowd = (
        train.tail(1)
        .loc[np.repeat(train.index[-1], 300)]
        .assign(poi=10**6, user=range(100, 400))
    )
    ranked = pipe.partial_fit(crowd).predict_topk(
        users=[39], k=10, exclude_visited=True
    )
    assert pipe[-1].net_ is net
    assert 10**6 in set(ranked["poi"])


def test_with_too_little_data_it_is_the_frequency_baseline():
    checkins = table("abacadbbae", user=list("xxxxxxyyyy"))
    ours, theirs = (
        small(name).fit(checkins).predict_topk(checkins)
        for name in ("mobility", "frequency")
    )
    assert ours["poi"].tolist() == theirs["poi"].tolist()


def test_the_ranker_does_not_learn_a_leak(monkeypatch):
    # Every move is a coin toss among 60 POIs, so on lists that are not thinned no
    # ranker can do better than chance.
    for budget in ("_NEW_PLACES_KEPT", "_OWN_PLACES_KEPT"):
        monkeypatch.setattr(f"poiest.recommenders._next_visit.{budget}", 999)
    rng = np.random.default_rng(0)
    noise = table(
        "a" * 3000, user=np.arange(3000) // 30, poi=rng.integers(60, size=3000)
    )
    history = make_mobility(max_epochs=3, random_state=0).fit(noise)[-1].net_.history
    assert min(history[:, "valid_loss"]) > 0.95 * np.log(60)


def test_the_sequence_model_is_a_searchable_signal(train):
    grid = {"model__sequence_model__model__dim": [4, 8]}
    search = GridSearchCV(
        small("mobility_with_sanst"), grid, cv=LeaveLastOut(), error_score="raise"
    ).fit(train)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert "sequence model/log" in search.best_estimator_[-1].feature_names_


@given(
    st.lists(st.tuples(st.integers(0, 4), st.floats(-2, 2) | st.just(1.0))),
    st.integers(1, 4),
)
def test_best_in_group(items, n):
    frame = pd.DataFrame(items, columns=["group", "score"]).astype(
        {"group": int, "score": float}
    )
    expected = (
        frame.sort_values(["group", "score"], ascending=[True, False])
        .groupby("group")
        .head(n)
    )
    assert (
        best_in_group(frame["group"].to_numpy(), frame["score"].to_numpy(), n).tolist()
        == expected.index.tolist()
    )


@pytest.mark.parametrize("name", ["gowalla_cambridge.csv", "flickr_toronto_visits.csv"])
def test_it_keeps_up_with_counting_on_small_real_sets(name, real_data):
    options = {
        "pois": real_data / "raw/flickr_toronto_pois.csv",
        "columns": {"time": "startTime"},
    }
    checkins = read_checkins(
        real_data / "raw" / name, **(options if "flickr" in name else {})
    )
    result = compare({"mobility": make_mobility(random_state=0)}, *split_last(checkins))
    assert result.loc["mobility", "gain"] > -0.01


@pytest.mark.parametrize(
    "signal",
    [
        small("sasrec"),
        small("stuic_san"),
        small("sanst").set_params(geohash="passthrough"),
        small("stuic_san").set_params(intervals=None, clip=None),
    ],
)
def test_a_signal_scores_as_the_same_pipeline_fitted_alone(signal, train):
    alone = clone(signal).fit(train)
    X = CheckinSequencer().fit_transform(train)
    pipe = MobilityRecommender(sequence_model=signal)._fit_sequence_model(X, seed=0)
    inside = pipe[-1].score_pois(encoded(pipe, X), X.queries_after())
    X = steps_of(alone).finish(alone[0].sequences_)
    np.testing.assert_array_equal(inside, alone[-1].score_pois(X, X.queries_after()))


def crowd_at(poi, users, hour, days=range(1, 11)):
    """Rows of some users at one POI, at an hour of each of some days."""
    rows = [(user, day) for user in users for day in days]
    return pd.DataFrame(
        {
            "user": [user for user, _ in rows],
            "poi": poi,
            "time": [pd.Timestamp(2024, 4, day, hour) for _, day in rows],
            "lat": 40.7,
            "lon": -74.0,
        }
    )


@pytest.fixture(scope="module")
def town():
    """A cafe and a bar with many visitors, and a kiosk that one regular dominates."""
    rows = [
        crowd_at("cafe", range(30), 8, [2]),
        crowd_at("bar", range(28), 22, [2]),
        crowd_at("kiosk", range(3), 13, [2]),
        crowd_at("kiosk", [0], 8, range(3, 29)),
        crowd_at("kiosk", [0], 22, range(3, 29)),
        crowd_at("flat", [0, 1], 23),
    ]
    return make_mobility(max_epochs=1, random_state=0).fit(pd.concat(rows))


@pytest.mark.filterwarnings("ignore::poiest.exceptions.InputWarning")
def test_a_newcomers_list_counts_people(town):
    ranked = town.predict_topk(users=[99])
    assert ranked["poi"].tolist() == ["cafe", "bar", "kiosk"]
    np.testing.assert_allclose(ranked["score"], np.array([31, 29, 4]) / 64)


@pytest.mark.filterwarnings("ignore::poiest.exceptions.InputWarning")
@pytest.mark.parametrize(("hour", "best"), [(8, "cafe"), (22, "bar")])
def test_a_newcomers_list_suits_the_time(town, hour, best):
    ranked = town.predict_topk(users=[99], at=f"2024-04-29 {hour}:00", explain=True)
    assert ranked["poi"][0] == best
    assert "the time asked" in ranked["reasons"][0]
    assert "trending" not in ranked["reasons"].sum()  # the kiosk is one person's habit
    assert ranked["score"].sum() == pytest.approx(1)


def test_a_newcomers_list_does_not_read_the_days_to_come():
    rows = [crowd_at(poi, range(20), 12, [day]) for poi, day in [("a", 2), ("b", 16)]]
    model = make_mobility(max_epochs=1, random_state=0).fit(pd.concat(rows))
    history = rows[0].iloc[:0]
    before, after = (
        model.predict_topk(history, 2, at=f"2024-04-{day} 12:00").set_index("poi").score
        for day in ("02", "17")
    )
    assert before["a"] == pytest.approx(before["b"])
    assert after["b"] > 2 * after["a"]


def test_a_history_of_one_visit_is_calibrated():
    # No one checks in twice in a row, and everyone's history is long.
    checkins = make_checkins(200, 300, 12_000)
    checkins = checkins[checkins.poi != checkins.groupby("user").poi.shift()]
    model = make_mobility(random_state=0).fit(checkins[checkins.user >= 40])
    first = checkins[checkins.user < 40].groupby("user").head(1)
    stays = model.predict_topk(first, k=50).merge(first[["user", "poi"]])
    assert stays["score"].sum() / len(first) < 0.05


def test_folds_hide_their_targets_and_all_that_follows_a_beginning(split):
    X = CheckinSequencer().fit_transform(split[0])
    folds = make_folds(X, 1_000, np.random.default_rng(0))
    targets = np.concatenate([fold.targets for fold in folds])
    assert 900 < len(targets) == len(set(targets)) <= 1_000
    assert (X.queries_for(targets).length == 1).any()
    for fold in folds:
        assert set(fold.targets) <= set(fold.hidden) - set(X.offsets)
        for user in set(X.owner[fold.targets]):
            first = fold.targets[X.owner[fold.targets] == user].min()
            assert set(range(first, X.offsets[user + 1])) <= set(fold.hidden)


def test_reasons_rest_on_the_users_own_places(model, split):
    ranked = model.predict_topk(exclude_visited=True, explain=True)
    led = ranked.dropna(subset="because_of")
    assert len(led) > len(ranked) / 4
    own = split[0].drop_duplicates(["user", "poi"]).set_index(["user", "poi"])["name"]
    names = own.loc[list(zip(led["user"], led["because_of"], strict=True))]
    assert names.tolist() == led["because_of_name"].tolist()
    pois = model["sequence"].sequences_.pois
    assert not led["because_of"].isin(pois.ids[pois.private]).any()
    assert not ranked["reasons"].str.contains("opening hours").any()


def test_now_is_said_only_of_a_fresh_checkin(model, split):
    last = split[0].groupby("user")["time"].max()
    fresh, old = (
        model.predict_topk(at=last + pd.Timedelta(gap), explain=True)
        for gap in ("30min", "9D")
    )
    near = fresh[fresh["reasons"].str.contains("near you now")]
    assert len(near) > 20
    assert near["distance_km"].max() <= 2
    assert not old["reasons"].str.contains("now|from here|busy hours|trending").any()
    assert old["reasons"].str.contains("your last check-in").any()


def test_explaining_changes_no_answer(model):
    options = {"at": "2024-12-06 19:00", "radius_km": 3, "k": 5}
    plain = model.predict_topk(**options)
    explained = model.predict_topk(**options, explain=True)
    pd.testing.assert_frame_equal(explained[plain.columns], plain)
    alone = model.predict_topk(users=[140], **options, explain=True)
    assert alone["reasons"].tolist() == explained.query("user == 140").reasons.tolist()


@pytest.mark.filterwarnings("ignore:Some answers have fewer")
@pytest.mark.parametrize("exclude_visited", [False, True])
def test_a_shared_pool_answers_as_each_users_own(model, split, exclude_visited):
    pipe = copy.deepcopy(model).set_params(model__max_history=5)
    near = tuple(split[0][["lat", "lon"]].median())
    options = {"near": near, "exclude_visited": exclude_visited, "k": 400}
    together = pipe.predict_topk(users=range(12), radius_km=50, **options)
    alone = [pipe.predict_topk(users=[u], radius_km=50, **options) for u in range(12)]
    pd.testing.assert_frame_equal(together, pd.concat(alone, ignore_index=True))
    np.testing.assert_allclose(together.groupby("user")["score"].sum(), 1)


def test_naming_a_strangers_home_tells_nothing_of_its_resident(split):
    # The resident always goes from home to a quiet place.
    train = split[0][split[0]["user"] < 40]
    quiet = train.groupby("poi")["user"].nunique().loc[lambda n: n >= 3].idxmin()
    time = pd.date_range("2024-06-01", periods=60, freq="5h")
    resident = pd.DataFrame({"user": 999, "poi": [10**6, quiet] * 30, "time": time})
    resident.loc[resident.poi == 10**6, ["lat", "lon"]] = 40.75, -73.95
    model = make_mobility(max_epochs=2, random_state=0).fit(
        pd.concat([train, resident])
    )
    home, nowhere = (
        model.predict_topk(resident.iloc[:1, 1:3].assign(poi=poi), exclude_visited=True)
        for poi in (10**6, 10**6 + 1)
    )
    pd.testing.assert_frame_equal(home, nowhere)
