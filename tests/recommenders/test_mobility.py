"""What is particular to MobilityRecommender."""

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
    compare,
    evaluate,
    make_checkins,
    make_mobility,
    read_checkins,
    split_by_time,
    split_last,
)  # fmt: skip
from poiest._api.steps import steps_of
from poiest._primitives.selection import best_in_group
from poiest.recommenders._mobility._sequence_model import fit_inner, score_inner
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
        monkeypatch.setattr(
            f"poiest.recommenders._mobility._training_set.{budget}", 999
        )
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
    inside = score_inner(fit_inner(signal, X, seed=0), X, X.queries_after())
    X = steps_of(alone).finish(alone[0].sequences_)
    np.testing.assert_array_equal(inside, alone[-1].score_pois(X, X.queries_after()))
