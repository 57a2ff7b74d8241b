"""Splits, metrics and comparisons."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import ndcg_score
from sklearn.model_selection import train_test_split

from poiest import (
    BaseRecommender,
    CheckinSequencer,
    LeaveLastOut,
    Pipeline,
    TemporalSplit,
    compare,
    compare_ranks,
    evaluate,
    make_baseline,
    make_checkins,
    rank_targets,
    ranking_scorer,
    split_by_time,
    split_last,
)  # fmt: skip
from tests.models import small, table


def test_metrics_worked_out_by_hand():
    model = make_baseline("popular", min_visitors=1).fit(
        table("aaabbc", user=list("xxxxxy"))
    )
    test = table("acz", [900, 901, 902], user="x")  # ranks 1, 3 and a miss
    result = evaluate(model, test, k=(1, 3), breakdown=True)
    expected = {
        "hit@1": 1 / 3,
        "hit@3": 2 / 3,
        "ndcg@3": 1.5 / 3,
        "mrr": 4 / 9,
        "n_targets": 3,
    }
    expected |= {"revisit_mrr": 1, "revisit_n_targets": 1, "first_visit_mrr": 1 / 6}
    assert result[list(expected)].to_dict() == pytest.approx(expected)
    assert ranking_scorer("recall@3")(model, test) == pytest.approx(2 / 3)
    assert model.score(test, sample_weight=[0, 1, 0]) == 0.5


def test_ndcg_agrees_with_scikit_learn(train, held_out):
    train = train.drop(columns="category")  # so that no place is private as a home
    model = small("sanst").set_params(sequence__min_visitors=1).fit(train)
    held_out = held_out[held_out["poi"].isin(train["poi"])]
    scores = model.predict_topk(users=held_out["user"], k=999).pivot(
        index="user", columns="poi", values="score"
    )
    truth = held_out["poi"].to_numpy()[:, None] == scores.columns.to_numpy()
    assert evaluate(model, held_out)["ndcg@5"] == pytest.approx(
        ndcg_score(truth, scores, k=5)
    )


@pytest.mark.filterwarnings("ignore::poiest.InputWarning")
@pytest.mark.parametrize(
    "shaping", [{"novelty": 1}, {"max_per": {"category": 3}}, {"exclude": range(30)}]
)
def test_ranks_are_those_of_the_shaped_list(shaping, train, held_out):
    model = small("markov").fit(train)
    lists = model.predict_topk(k=999, **shaping)
    shown = held_out.merge(lists, on=["user", "poi"], how="left")["rank"].fillna(np.inf)
    assert rank_targets(model, held_out, **shaping)["rank"].tolist() == shown.tolist()
    assert rank_targets(model, held_out)["rank"].tolist() != shown.tolist()
    with pytest.raises(ValueError, match="makes no list"):
        evaluate(model, held_out, negatives=10, **shaping)


class Constant(BaseRecommender):
    def score_pois(self, X, queries):
        return np.zeros((len(queries), X.n_known))


def test_a_constant_scorer_scores_at_chance():
    train, test = split_by_time(make_checkins(300, 600, 12_000), 0.3)
    steps = [("sequence", CheckinSequencer(min_visitors=1)), ("model", Constant())]
    model = Pipeline(steps).fit(train.drop(columns="category"))
    assert evaluate(model, test, k=100)["hit@100"] == pytest.approx(
        100 / train["poi"].nunique(), abs=0.06
    )
    assert evaluate(model, test, negatives=99)["hit@10"] == pytest.approx(0.1, abs=0.04)


def test_sampled_negatives_are_seeded_and_outside_the_history(train, held_out):
    model = make_baseline("frequency").fit(train)
    first, again, other = (
        rank_targets(model, held_out, negatives=20, random_state=s) for s in (0, 0, 1)
    )
    assert first.equals(again)
    assert not first.equals(other)
    assert (first.loc[first["revisit"], "rank"] == 1).all()
    assert first["rank"][np.isfinite].max() <= 21
    everything = rank_targets(model, held_out, negatives=10_000)
    new = model.predict_topk(users=held_out["user"], k=999, exclude_visited=True)
    shown = (
        held_out.reset_index().merge(new, on=["user", "poi"]).set_index("index")["rank"]
    )
    assert everything.loc[shown.index, "rank"].tolist() == shown.tolist()


def test_a_shuffled_split_is_refused_but_the_training_rows_are_not(city):
    train, test = train_test_split(city, random_state=0)
    model = make_baseline("frequency").fit(train)
    for score in (model.predict, lambda X: evaluate(model, X)):
        with pytest.raises(ValueError, match=r"saw the future.*LeaveLastOut"):
            score(test)
    assert 0 < model.score(train) < 1


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), min_size=5, max_size=25)
)
def test_split_last_against_pandas(rows):
    checkins = pd.DataFrame(rows, columns=["user", "time"])
    groups = checkins.sort_values("time", kind="stable").groupby("user")
    last = (groups.cumcount(ascending=False) == 0) & (groups.cumcount() > 0)
    train, test = split_last(checkins)
    assert test.index.tolist() == sorted(last.index[last])
    assert train.index.tolist() == sorted(last.index[~last])


def test_every_fold_trains_on_the_past(city):
    city = city.sample(frac=1, random_state=0)
    for train, test in LeaveLastOut(3).split(city):
        latest = city.iloc[train].groupby("user")["time"].max()
        assert (city.iloc[test].set_index("user")["time"].sort_index() >= latest).all()
    for train, test in TemporalSplit(3).split(city):
        assert city["time"].iloc[train].max() < city["time"].iloc[test].min()
        assert len(test) == 140


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: split_last(table("ab", user=[1, 2])), "No user has the 2 check-ins"),
        (
            lambda: split_by_time(table("abc"), 1.0),
            "leaves no training or no test rows",
        ),
        (lambda: split_by_time(table("abc", [0, 0, 0])), "1 distinct times"),
        (lambda: ranking_scorer("auc"), "Unknown metric"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_compare_always_has_the_counting_baselines(train, held_out):
    mine = small("ucf").set_params(sequence__columns={"poi": "place"})
    train, test = (part.rename(columns={"poi": "place"}) for part in (train, held_out))
    result = compare({"mine": mine}, train, test)
    assert set(result.index) == {"mine", "popular", "frequency", "recency", "markov"}
    assert not hasattr(mine[-1], "n_pois_")
    assert result.loc["mine", "ndcg@10"] == pytest.approx(mine.fit(train).score(test))
    np.testing.assert_allclose(
        result["gain"], result["ndcg@10"] - result.loc["frequency", "ndcg@10"]
    )
    assert (result["fit_seconds"] > 0).all()


def test_intervals_resample_users_as_scipy_does():
    rng = np.random.default_rng(0)
    a, b = rng.integers(1, 9, (2, 200)).astype(float)
    # Five equal rows for each user must not narrow the interval.
    ranks = {
        name: pd.DataFrame({"user": np.arange(200), "rank": r}).loc[
            np.arange(1000) // 5
        ]
        for name, r in [("a", a), ("b", b)]
    }
    row = compare_ranks(ranks, "b", metrics=["mrr"], n_bootstrap=4000).loc["a"]
    for name, values in [("mrr", 1 / a), ("gain", 1 / a - 1 / b)]:
        expected = stats.bootstrap(
            [values], np.mean, method="percentile", random_state=rng
        ).confidence_interval
        assert row[[f"{name}_low", f"{name}_high"]].tolist() == pytest.approx(
            expected, abs=0.004
        )
