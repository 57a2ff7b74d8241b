"""A network's shortlists give the lists that every POI's score gives."""

import numpy as np
import pandas as pd
import pytest

from poiest import CheckinSequencer, Pipeline, SANSTRecommender, make_checkins
from poiest._primitives.selection import merge_best
from poiest._training import windows
from tests.models import small

pytestmark = pytest.mark.filterwarnings("ignore::poiest.InputWarning")

MODELS = {
    "stuic_san": {},
    "sanst": {"pointer": True},
    "sasrec_kde": {"strength": 1.0},
    "sasrec_wf": {"pointer": True, "strength": 2.0},
    "fpmc_lr": {"region_km": 2.0},
    "poi2vec": {},
}
CHECKINS = make_checkins(70, 600, 2_500)


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    pipe = small(request.param, max_epochs=1, **MODELS[request.param])
    return pipe.fit(CHECKINS[CHECKINS["user"] < 66])


@pytest.fixture(autouse=True)
def many_tiles(monkeypatch):
    monkeypatch.setattr(windows, "_SCORES_IN_A_TILE", 2_000)


def assert_best_of_all_scores(pipe, k, **shaping):
    ranked = pipe.predict_topk(CHECKINS, k=k, **shaping)
    every = pipe.predict_topk(CHECKINS, k=10_000, **shaping)
    columns = ["user", "poi", "score"]
    pd.testing.assert_frame_equal(
        ranked[columns],
        every.loc[every["rank"] <= k, columns].reset_index(drop=True),
        check_dtype=False,
        atol=1e-4,
    )


@pytest.mark.parametrize("k", [1, 10])
def test_the_top_k_is_exact(model, k):
    assert_best_of_all_scores(model, k)


def test_so_is_a_shaped_list(model):
    busiest = CHECKINS["poi"].value_counts().index[:40].tolist()
    assert_best_of_all_scores(model, 5, exclude=busiest, novelty=0.5)


def test_so_it_is_once_other_places_are_public(model):
    model.predict_topk(users=[0])
    poi = CHECKINS["poi"].drop_duplicates().to_numpy()[:200]
    model.partial_fit(pois=pd.DataFrame({"poi": poi, "private": poi % 2 == 0}))
    assert_best_of_all_scores(model, 10)


@pytest.mark.parametrize("pointer", [False, True])
def test_a_plain_question_never_needs_every_score(pointer, monkeypatch):
    pipe = small("sanst", max_epochs=1, pointer=pointer).fit(CHECKINS)
    monkeypatch.setattr(windows.ModuleScorer, "__call__", None)
    assert len(pipe.predict_topk(k=10)) == 700


@pytest.mark.parametrize("seed", range(10))
def test_merging_tiles_is_a_stable_sort(seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(0, 50, (4, 500)).astype(np.float32)
    n = rng.integers(1, 30)
    best_score, best = np.full((4, n), -np.inf, np.float32), np.zeros((4, n), int)
    for columns in np.split(np.arange(500), np.sort(rng.integers(0, 500, 3))):
        merge_best(scores.take(columns, axis=1), columns, best_score, best)
    assert (best == np.argsort(-scores, kind="stable")[:, :n]).all()


def test_a_subclass_is_ranked_by_its_own_scores():
    class Contrary(SANSTRecommender):
        def score_pois(self, X, queries):
            return -super().score_pois(X, queries)

    steps = [("sequence", CheckinSequencer()), ("model", Contrary(dim=8, max_epochs=1))]
    pipe = Pipeline(steps).fit(make_checkins(40, 120, 1_400))
    short, whole = (pipe.predict_topk(users=[0], k=k)["poi"] for k in (3, 999))
    assert short.tolist() == whole[:3].tolist()
