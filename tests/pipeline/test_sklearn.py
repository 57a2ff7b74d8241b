"""Working inside scikit-learn."""

import joblib
import numpy as np
import pytest
import sklearn
from sklearn import pipeline
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

import poiest
from poiest import (
    InputError,
    LeaveLastOut,
    Pipeline,
    evaluate,
    predict_topk,
    ranking_scorer,
)
from tests.models import small

ESTIMATORS = [
    found
    for package in (poiest.preprocessing, poiest.recommenders)
    for found in (getattr(package, name) for name in package.__all__)
    if isinstance(found, type) and issubclass(found, BaseEstimator)
]
GRID = {
    "sequence__max_len": [6, 12],
    "intervals__max_time_interval": [4, 4096],
    "intervals__max_distance": [3, 5000],
    "model__dim": [4, 8],
}


# scikit-learn's other checks feed numeric arrays, which are not check-ins.
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_estimator_repr,
        estimator_checks.check_estimator_tags_renamed,
        estimator_checks.check_valid_tag_types,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
        estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
        estimator_checks.check_mixin_order,
        estimator_checks.check_estimators_unfitted,
    ],
)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_estimator_checks(estimator, check):
    check(estimator.__name__, estimator())


@pytest.mark.parametrize(
    "estimator", [e for e in ESTIMATORS if e != poiest.VisitFinder]
)
def test_every_parameter_is_validated(estimator):
    assert set(estimator._allowed) == set(estimator().get_params())
    for name in set(estimator._allowed) - {"pois"}:
        with pytest.raises(InputError, match=name) as caught:
            estimator(**{name: object()}).fit(None)
        assert caught.value.parameter == name


@pytest.mark.parametrize("name", [*GRID, "model__n_blocks", "model__n_negatives"])
def test_sizes_past_the_limits_are_refused(name, train):
    with pytest.raises(ValueError, match=name.split("__")[1]):
        small("stuic_san").set_params(**{name: 10**9}).fit(train)


@pytest.mark.parametrize("kind", [Pipeline, pipeline.Pipeline])
def test_a_parallel_search_in_which_every_parameter_matters(kind, train, held_out):
    pipe = kind(small("stuic_san").steps)
    scoring = ranking_scorer(["mrr", "hit@5"])
    search = GridSearchCV(
        pipe,
        GRID,
        cv=LeaveLastOut(),
        n_jobs=2,
        scoring=scoring,
        refit="mrr",
        error_score="raise",
    ).fit(train)
    assert len(set(search.cv_results_["mean_test_mrr"])) == 16
    best = clone(pipe).set_params(**search.best_params_).fit(train)
    assert evaluate(search, held_out).equals(evaluate(best, held_out))
    assert predict_topk(search, train).equals(predict_topk(best, train))


def test_workers_make_lists_on_their_share_of_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    threads = joblib.Parallel(n_jobs=2)(
        joblib.delayed(small("mobility")[-1]._n_threads)() for _ in range(2)
    )
    assert max(threads) <= max(joblib.cpu_count() // 2, 1)


def test_threads_give_the_same_models(train):
    def scores():
        return cross_val_score(small("sanst"), train, cv=LeaveLastOut(3), n_jobs=2)

    with joblib.parallel_config("threading"):
        threaded = scores()
    with joblib.parallel_config("sequential"):
        np.testing.assert_allclose(threaded, scores())


def test_scikit_learns_own_splitters(city):
    city = city.sort_values("time")
    for cv, groups in [(TimeSeriesSplit(2), None), (GroupKFold(2), city["user"])]:
        scores = cross_val_score(
            small("frequency"), city, groups=groups, cv=cv, error_score="raise"
        )
        assert (scores > 0.2).all()


def test_memory_caches_the_transformers(train, held_out, tmp_path):
    expected = small("stuic_san").fit(train).score(held_out)
    for _ in range(2):
        assert (
            small("stuic_san")
            .set_params(memory=str(tmp_path))
            .fit(train)
            .score(held_out)
            == expected
        )
        assert len(list(tmp_path.rglob("output.pkl"))) == 3


def test_metadata_routing(train, held_out):
    model = small("markov").fit(train)
    expected = model.score(held_out)
    with sklearn.config_context(enable_metadata_routing=True):
        assert model.score(held_out) == expected
        assert (
            cross_val_score(model, train, cv=LeaveLastOut(), error_score="raise")[0] > 0
        )


def test_steps_before_the_sequencer_and_nested_pipelines(train):
    rename = FunctionTransformer(lambda X: X.rename(columns={"who": "user"}))
    nested = pipeline.make_pipeline(rename, small("markov"))
    theirs = train.rename(columns={"user": "who"})
    assert predict_topk(nested.fit(theirs), theirs).equals(
        small("markov").fit(train).predict_topk(train)
    )
