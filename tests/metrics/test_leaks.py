"""Evaluation never flatters."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import pipeline
from sklearn.base import clone
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    cross_val_predict,
    cross_val_score,
)

from poiest import (
    BaseRecommender,
    CheckinSequencer,
    FeatureGroup,
    InputError,
    InputWarning,
    LeakError,
    LeaveLastOut,
    Pipeline,
    compare,
    compare_ranks,
    evaluate,
    make_baseline,
    make_checkins,
    make_mobility,
    rank_targets,
    ranking_scorer,
    read_checkins,
    split_by_time,
    split_last,
)
from tests.models import small, table

CASES = Path(__file__).parents[1] / "cases"
GRID = {"model__strategy": ["popular", "frequency"]}
pytestmark = pytest.mark.filterwarnings("ignore:Some answers have fewer")


def plain_ranks(pipe, fitted, held_out):
    """Return the ranks of the rows after their user's fitted ones, asked one by one."""
    model, everything = clone(pipe).fit(fitted), pd.concat([fitted, held_out])
    last = held_out["user"].map(fitted.groupby("user")["time"].max())
    ranks = []
    for row in held_out[~(held_out["time"] <= last)].itertuples():
        history = everything.query("user == @row.user and time < @row.time")
        shown = model.predict_topk(history, k=1000)["poi"].tolist()
        ranks.append(shown.index(row.poi) + 1 if row.poi in shown else np.inf)
    return np.array(ranks)


@pytest.fixture(scope="module")
def town():
    return make_checkins(8, 30, 120).drop_duplicates(["user", "time"])


@pytest.mark.filterwarnings("ignore::poiest.InputWarning")
@pytest.mark.parametrize("order", ["user", "time", None])
def test_the_default_cv_judges_the_rows_that_follow_the_fitted_ones(order, town):
    town = town.sample(frac=1, random_state=0)
    town = town.sort_values(order) if order else town
    pipe = small("recency").set_params(sequence__min_visitors=1)
    ranks = [plain_ranks(pipe, *(town.iloc[r] for r in f)) for f in KFold().split(town)]
    gains = [np.where(r <= 10, 1 / np.log2(1 + r), 0) for r in ranks]
    for scoring, values in [
        (None, gains),
        (ranking_scorer("mrr"), [1 / r for r in ranks]),
    ]:
        scores = cross_val_score(pipe, town, scoring=scoring, error_score="raise")
        np.testing.assert_allclose(scores, [v.sum() / max(len(v), 1) for v in values])


class KnowsTheFuture(BaseRecommender):
    """It is right whenever it was fitted on a later check-in, and never otherwise."""

    def _fit(self, X):
        self.last_ = np.append(X.time[X.offsets[1:] - 1], 0)

    def score_pois(self, X, queries):
        saw = self.last_[X.user_codes[queries.user]] > X.time[queries.stop]
        right = np.arange(X.n_known) == X.poi[queries.stop, None]
        return np.where(right & saw[:, None], 1, -np.inf)


@pytest.mark.filterwarnings("ignore::poiest.InputWarning")
@pytest.mark.parametrize("kind", [Pipeline, pipeline.Pipeline])
def test_knowing_the_future_earns_nothing(kind, town):
    town = town.sample(frac=1, random_state=0)
    pipe = kind([("sequence", CheckinSequencer()), ("model", KnowsTheFuture())])
    assert not cross_val_score(pipe, town, error_score="raise").any()
    with pytest.raises(LeakError, match=r"saw the future.*LeaveLastOut"):
        cross_val_predict(pipe, town)
    with pytest.raises(LeakError, match="saw the future"):
        cross_val_score(
            pipe, town, town["poi"], scoring="accuracy", error_score="raise"
        )
    with pytest.raises(LeakError, match="saw the future"):
        evaluate(pipe.fit(town[::2]), town[1::2])


@pytest.mark.parametrize("scoring", [None, ranking_scorer()])
def test_a_search_says_once_for_each_fold_how_many_rows_it_judged(scoring, city):
    city = city.sample(frac=1, random_state=0)
    city = city[: 1400 if scoring else 1300]  # folds that no other test has met
    for action, expected in [("default", 5), ("always", 10)]:
        with warnings.catch_warnings(record=True, action=action) as caught:
            search = GridSearchCV(small("popular"), GRID, scoring=scoring).fit(city)
        assert sum("check-ins follow" in str(w.message) for w in caught) == expected
    assert search.best_params_ == {"model__strategy": "frequency"}
    assert 0 < search.score(city) < 1


def test_only_later_rows_count_and_earlier_ones_are_their_history():
    rows = table("abacbc")
    model = small("recency").fit(rows.iloc[[0, 2, 3]])  # a, a, c
    with pytest.warns(InputWarning, match="2 of 3 held-out"):
        # b is third, after c and a, only because row 1 is history. Then c is second.
        score = model.score(rows.iloc[[1, 4, 5]], sample_weight=[100, 1, 3])
    assert score == pytest.approx((1 / np.log2(4) + 3 / np.log2(3)) / 4)
    with pytest.warns(InputWarning, match="0 of 1 held-out.*as if it knew nothing"):
        assert model.score(rows.iloc[[1]]) == 0


@pytest.mark.filterwarnings("ignore::poiest.InputWarning")
@pytest.mark.parametrize("odd", ["early", "late", "elsewhere"])
def test_rows_that_fit_set_aside_leave_a_training_score_one(odd, train):
    home = train[train["category"] == "Home"].iloc[0]
    stranger = train[~train["user"].isin(train["user"][train["poi"] == home["poi"]])]
    changes = {
        "early": {"time": pd.Timestamp("1990-01-01")},
        "late": {"time": pd.Timestamp("2090-01-01")},
        "elsewhere": {"poi": home["poi"], "category": "Home", "lat": 10.0},
    }
    rows = pd.concat(
        [train, stranger.iloc[[3]].assign(**changes[odd])], ignore_index=True
    )
    model = small("frequency").fit(rows)
    assert model.score(rows) == pytest.approx(model.score(train), abs=0.005)
    assert len(model.predict(rows)) == len(rows)
    with pytest.raises(LeakError, match="fitted on"):
        evaluate(model, rows)


def test_fitted_rows_among_later_ones_are_not_scored(city, train, held_out):
    model = small("frequency").fit(train)
    with pytest.warns(InputWarning, match="40 of 1,400"):
        assert model.score(city) == pytest.approx(model.score(held_out))


@pytest.mark.parametrize("split", [split_last, split_by_time])
@pytest.mark.parametrize("unit", ["us", "D"])
def test_rows_that_the_model_was_fitted_on_are_refused(split, unit, city):
    city = city.assign(time=city["time"].dt.floor(unit))
    test = split(city)[1]
    model = small("frequency").fit(city)
    for rows in (test, pd.DataFrame(test.to_dict("list"))):  # also as from a file
        for use in (evaluate, rank_targets, lambda _, rows: compare({}, city, rows)):
            with pytest.raises(LeakError, match="fitted on"):
                use(model, rows)


def test_scores_of_the_training_rows_are_allowed(train):
    search = GridSearchCV(
        small("popular"),
        GRID,
        cv=LeaveLastOut(),
        scoring=ranking_scorer(),
        return_train_score=True,
    ).fit(train)
    assert np.isfinite(search.cv_results_["mean_train_score"]).all()
    assert small("recency").fit(table("ab")).predict(table("ab"))[1] == "a"


@pytest.mark.parametrize("n_repeated", [3, 40])
def test_a_held_out_row_may_repeat_a_fitted_one(n_repeated, city, held_out):
    train, test = split_last(pd.concat([city, held_out.head(n_repeated)]))
    assert (
        rank_targets(small("recency").fit(train), test)["rank"] == 1
    ).sum() >= n_repeated


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.sampled_from("abcde"), st.integers(0, 2)),
        min_size=4,
        max_size=20,
    ),
    st.sampled_from(["recency", "frequency", "markov", "mobility"]),
)
def test_evaluate_and_predict_topk_agree_whatever_the_ties(rows, name):
    user, poi, days = zip(*rows, strict=True)
    train, test = split_last(table(poi, 1440 * np.array(days), user))
    model = small(name).fit(train)
    shown = test.merge(model.predict_topk(), on=["user", "poi"], how="left")["rank"]
    assert rank_targets(model, test)["rank"].tolist() == shown.fillna(np.inf).tolist()


def test_sampled_figures_say_so(train, held_out):
    model = small("frequency").fit(train)
    sampled = evaluate(model, held_out, negatives=20)
    assert (sampled.name, sampled["sampled_negatives"]) == ("sampled, 20 negatives", 20)
    assert "sampled_negatives" not in evaluate(model, held_out)
    assert (compare({}, train, held_out, negatives=20)["sampled_negatives"] == 20).all()
    mixed = {n: rank_targets(model, held_out, negatives=n) for n in (None, 20)}
    with pytest.raises(InputError, match="same number of sampled negatives"):
        compare_ranks(mixed, 20)


def test_no_negative_to_draw_is_refused():
    train, test = split_last(read_checkins(CASES / "three_pois.csv"))
    with pytest.raises(InputError, match="no POI to draw"):
        evaluate(make_baseline("recency").fit(train), test, k=1, negatives=100)


def test_too_few_targets_get_no_interval():
    result = compare({}, *split_by_time(read_checkins(CASES / "one_user.csv"), 0.4))
    assert result.filter(regex="_low|_high").isna().all(axis=None)


def test_another_reference(train, held_out):
    result = compare({}, train, held_out, reference="markov", exclude_visited=True)
    np.testing.assert_allclose(
        result["gain"], result["ndcg@10"] - result.loc["markov", "ndcg@10"]
    )
    assert result.loc["frequency", "ndcg@10"] == result.loc["popular", "ndcg@10"]


def test_diagnostics_worked_out_by_hand():
    fitted = table("aaabbcd", user=list("xxxxxyy"), category=list("PPPQQPQ"))
    model = make_baseline("popular", min_visitors=1).fit(fitted)
    test = table("cbd", [900] * 3, list("xyz"))
    result = evaluate(model, test, k=(1, 2), diagnostics=True)
    # Percentiles of a, b, c and d: 3/4, 2/4, 0, 0. The top POI is always a.
    expected = {"coverage@1": 1 / 4, "coverage@2": 2 / 4, "category_accuracy": 1 / 3}
    expected |= {"popularity_bias@1": 3 / 4 - 1 / 6, "median_distance_km": 2.2239}
    assert result[list(expected)].to_dict() == pytest.approx(expected, rel=1e-4)
    assert "calibration_error" not in result
    compared = compare({"a": model}, fitted, test, diagnostics=True).loc["a"]
    assert compared["median_distance_km"] == result["median_distance_km"]


def test_the_mobility_models_probabilities_come_true():
    train, test = split_by_time(make_checkins(200, 1_200, 10_000), 0.15)
    model = make_mobility(random_state=0).fit(train)
    for options in ({}, {"query_time": True}, {"exclude_visited": True}):
        result = evaluate(model, test, k=10, diagnostics=True, **options)
        assert result["expected_hit@10"] == pytest.approx(result["hit@10"], abs=0.05)
        assert result["calibration_error"] < 0.015


class Spy(FeatureGroup):
    """Notes, for each candidate in training, whether it could give the answer away."""

    names = ["spy"]
    seen = []

    def fit(self, X):
        self.count_ = np.bincount(X.poi, minlength=X.n_known)
        return self

    def transform(self, batch):
        count, new = batch.X.pois.count[batch.poi], batch.place < 0
        assert (self.count_[batch.poi] == count).all()
        # The popular baseline scores a POI by its share of the check-ins.
        scores = batch.sequence_scores[batch.query, batch.poi]
        np.testing.assert_allclose(scores, count / self.count_.sum())
        self.seen.append((count[new].min(initial=1), self.count_.sum()))
        return np.zeros(len(count))


def test_training_lists_know_nothing_of_their_targets(train):
    pipe = small("mobility", features=[Spy()], sequence_model=make_baseline("popular"))
    pipe.set_params(sequence__min_visitors=1).fit(train)
    fewest, counted = zip(*Spy.seen, strict=True)
    assert min(fewest) == 1  # a new place with no check-in could only be the answer
    assert max(counted) < 0.95 * len(train)
