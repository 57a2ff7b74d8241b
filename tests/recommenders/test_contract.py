"""The contract that every recommender keeps, and what ours promise beyond it."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from poiest import (
    BaseRecommender,
    CountingRecommender,
    ModelBundle,
    evaluate,
    make_checkins,
    split_by_time,
)
from poiest._api.steps import steps_of
from poiest.metrics import ranks_new_places
from poiest.testing import CHECKS, Case, check_recommender
from tests.models import NAMES, small

EVERYTHING = 10_000
pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore:Some answers have fewer"),
]


@pytest.fixture(scope="module", params=[*NAMES, "bundle"])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def case(name):
    return Case(small(name))


@pytest.mark.parametrize("check", CHECKS)
def test_the_contract(case, check):
    check(case)


class PeeksAtTheTarget(BaseRecommender):
    def score_pois(self, X, queries):
        target = X.poi[np.minimum(queries.stop, len(X.poi) - 1)]
        return 1.0 * (np.arange(X.n_known) == target[:, None])


class CentresOnTheBatch(BaseRecommender):
    def score_pois(self, X, queries):
        return np.tile(X.pois.lat - queries.length.mean(), (len(queries), 1))


@pytest.mark.parametrize(
    ("model", "check"),
    [
        (PeeksAtTheTarget(), "no_look_ahead"),
        (CentresOnTheBatch(), "users_are_independent"),
    ],
)
def test_the_contract_catches_a_faulty_model(model, check):
    with pytest.raises(AssertionError, match=f"check_{check}"):
        check_recommender(model)


class Northwards(BaseRecommender):
    def score_pois(self, X, queries):
        return np.tile(X.pois.known.lat, (len(queries), 1))


def test_the_contract_takes_a_bundle_with_parts_of_ones_own():
    check_recommender(ModelBundle(CountingRecommender(), new_places=Northwards()))


def test_numbers_match_their_spelling(case):
    history = case.history(2)
    spelled = history.astype({"user": str, "poi": str})
    assert_frame_equal(
        case.model.predict_topk(history),
        case.model.predict_topk(spelled).assign(user=2),
    )
    with pytest.raises(ValueError, match="Convert the ids"):
        case.model.predict_topk(spelled.assign(poi="0" + spelled["poi"]))


def at_public_places(checkins):
    visitors = checkins.groupby("poi")["user"].transform("nunique")
    return checkins[(visitors >= 3) & (checkins["category"] != "Home")]


@pytest.fixture
def predicts_revisits(case):
    if ranks_new_places(case.model):
        pytest.skip("test_discovery.py has its counterpart")


@pytest.mark.usefixtures("predicts_revisits")
def test_every_public_poi_and_own_place_is_recommended(case):
    ranked = case.model.predict_topk(users=[0], k=EVERYTHING)
    public = at_public_places(case.train)["poi"]
    assert set(ranked["poi"]) == {*public, *case.history(0)["poi"]}
    assert ranked["poi"].dtype == case.train["poi"].dtype


def test_a_history_of_unknown_pois_says_so(case):
    with pytest.warns(UserWarning, match="No POI is known"):
        assert len(case.model.predict_topk(case.future(1).assign(poi=10**6))) == 10


@pytest.mark.usefixtures("predicts_revisits")
def test_an_empty_history_gives_the_most_popular(case):
    rows = at_public_places(case.train)
    if hasattr(steps_of(case.model).model, "crowd_"):  # it counts people, not check-ins
        rows = rows.drop_duplicates(["user", "poi"])
    counts = rows["poi"].value_counts()
    ranked = case.model.predict_topk(case.train.head(0), k=5)
    assert counts[ranked["poi"]].tolist() == counts.head(5).tolist()


@pytest.mark.usefixtures("predicts_revisits")
def test_a_user_who_has_been_everywhere(case):
    rows, model = pd.concat([at_public_places(case.train), case.history(0)]), case.model
    everywhere = rows.drop_duplicates("poi").assign(user=0)
    assert len(model.predict_topk(everywhere, k=EVERYTHING)) == len(everywhere)
    assert model.predict_topk(everywhere, exclude_visited=True, explain=True).empty
    assert model.predict_topk(everywhere, candidates=[], explain=True).empty


def test_a_pickle_answers_as_the_model_does(case):
    copy = pickle.loads(pickle.dumps(case.model))
    assert_frame_equal(
        copy.predict_topk(case.train, explain=True),
        case.model.predict_topk(case.train, explain=True),
        check_exact=True,
    )


@pytest.mark.usefixtures("predicts_revisits")
def test_partial_fit_takes_in_new_pois_or_says_that_it_cannot(case, recwarn):
    new = case.future(999).assign(poi=[10**6, *case.train["poi"][:5]])
    model = pickle.loads(pickle.dumps(case.model)).partial_fit(new)
    ranked = model.predict_topk(users=[999], k=EVERYTHING)
    warned = any("cannot recommend the 1 POI" in str(w.message) for w in recwarn)
    assert (10**6 in set(ranked["poi"])) != warned


@cache
def larger_city():
    """Return a split, and the NDCG@10 of the ten most visited POIs, by plain counting."""
    train, test = split_by_time(make_checkins(50, 300, 3_000), 0.15)
    train = train.drop(columns="category")  # so that homes are ranked too
    best = train["poi"].value_counts().index[:10]
    gains = dict(zip(best, 1 / np.log2(np.arange(2, 12)), strict=True))
    return train, test, test["poi"].map(gains).fillna(0).mean()


@pytest.mark.usefixtures("predicts_revisits")
def test_it_learns_more_than_popularity(name):
    train, test, popular = larger_city()
    pipe = small(name).set_params(sequence__min_visitors=1)
    if "dim" in pipe[-1].get_params():
        pipe[-1].set_params(dim=24, max_epochs=8, n_negatives=32, batch_size=16)
        pipe[-1].set_params(learning_rate=0.01)  # eight epochs need long steps
    score = evaluate(pipe.fit(train), test)["ndcg@10"]
    if name == "popular":
        assert score == pytest.approx(popular, abs=0.005)  # ties fall either way
    else:
        assert score >= 1.5 * popular
