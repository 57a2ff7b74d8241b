"""Working inside scikit-learn."""

from functools import partial

import joblib
import numpy as np
import pytest
import sklearn
from sklearn import pipeline
from sklearn.base import BaseEstimator, clone
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    HalvingGridSearchCV,
    HalvingRandomSearchCV,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks, get_tags

import poiest
from poiest import (
    InputError,
    LeaveLastOut,
    Pipeline,
    evaluate,
    predict_topk,
    ranking_scorer,
    recommenders,
)
from tests.models import PAPERS, small
from tests.test_layout import PUBLIC

ESTIMATORS = [
    found
    for found in (getattr(poiest, name) for name in PUBLIC)
    if isinstance(found, type)
    and issubclass(found, BaseEstimator)
    and not issubclass(found, Pipeline | poiest.FeatureGroup)
]
ESTIMATORS += [
    found
    for found in (getattr(recommenders, name) for name in recommenders.__all__)
    if isinstance(found, type) and found not in ESTIMATORS
]
PRESETS = [
    getattr(poiest, name)
    for name in poiest.__all__
    if name.startswith("make_") and name not in ("make_checkins", "make_baseline")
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


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_tags_claim_no_arrays_so_check_estimator_passes(estimator):
    tags = get_tags(estimator())
    assert not tags.input_tags.two_d_array
    assert not tags.target_tags.required
    estimator_checks.check_estimator(estimator())


@pytest.mark.parametrize("make", [*PRESETS, partial(poiest.make_baseline, "tisasrec")])
def test_a_preset_takes_every_parameter_of_its_steps(make):
    for step_name, step in make().steps:
        for name in step.get_params(deep=False):
            value = object()
            for given in (name, f"{step_name}__{name}"):
                assert getattr(make(**{given: value})[step_name], name) is value


@pytest.mark.parametrize(
    ("given", "ours"),
    [
        ("lr", "learning_rate"),
        ("module__dim", "dim"),
        ("optimizer__weight_decay", "l2"),
        ("max_epoch", "max_epochs"),
    ],
)
def test_an_unknown_parameter_names_ours(given, ours):
    with pytest.raises(InputError, match=f"Did you mean '{ours}'"):
        poiest.make_sanst(**{given: 1})
    with pytest.raises(InputError, match=f"Did you mean '{ours}'"):
        poiest.make_sanst().set_params(**{f"model__{given}": 1})


@pytest.mark.parametrize("name", PAPERS)
def test_either_model_uses_all_four_transformers(name, train, tmp_path):
    pipe = Pipeline(
        [
            *small("stuic_san").steps[:-1],
            ("geohash", poiest.GeohashEncoder()),
            ("model", small(name, max_epochs=1)[-1]),
        ]
    )
    changes = [
        {},
        {"intervals__max_time_interval": [4]},
        {"intervals__max_distance": [3]},
        {"clip": ["passthrough"]},
        {"geohash__precision": [5]},
    ]

    def sum_of_scores(model, X):  # ranks can tie by chance
        return model.predict_topk()["score"].astype(float).sum()

    search = GridSearchCV(pipe, changes, cv=LeaveLastOut(), scoring=sum_of_scores)
    assert len(set(search.fit(train).cv_results_["mean_test_score"])) == len(changes)
    poiest.save(search, tmp_path / "model")
    model = poiest.load(tmp_path / "model")
    assert model.predict_topk().equals(predict_topk(search))
    assert len(model.forget([0]).predict_topk(users=[1])) == 10


@pytest.mark.filterwarnings("ignore::poiest.InputWarning")
@pytest.mark.parametrize("order", ["user", "time", None])
@pytest.mark.parametrize("make", PRESETS)
def test_every_preset_is_scored_under_a_plain_k_fold(make, order, city):
    pipe, rows = make(), city.sample(frac=1, random_state=0)
    quick = {"dim": 4, "max_epochs": 1, "max_queries": 200, "random_state": 0}
    settings = {name: quick.get(name.split("__")[-1]) for name in pipe.get_params()}
    pipe.set_params(**{k: v for k, v in settings.items() if v is not None})
    rows = rows.sort_values(order) if order else rows
    scores = cross_val_score(pipe, rows, cv=2, error_score="raise")
    assert np.isfinite(scores).all()


def test_a_network_fitted_without_a_step_ignores_it_as_in_old_files(train):
    unplaced = train.drop(columns=["lat", "lon"])
    model = small("sasrec").fit(unplaced)
    intervals = poiest.IntervalMatrixBuilder().fit(model[0].sequences_)
    old = Pipeline([model.steps[0], ("intervals", intervals), model.steps[1]])
    history = unplaced.head(9).assign(poi=[10**6, *unplaced["poi"][:8]])
    assert old.predict_topk(history).equals(model.predict_topk(history))


@pytest.mark.parametrize(
    "estimator", [e for e in ESTIMATORS if e != poiest.VisitFinder]
)
def test_every_parameter_is_validated(estimator, train):
    X = poiest.CheckinSequencer().fit_transform(train)
    for name in set(estimator().get_params()) - {"pois"}:
        with pytest.raises(InputError, match=name) as caught:
            estimator(**{name: object()}).fit(X)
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


@pytest.mark.parametrize("kind", [Pipeline, pipeline.Pipeline])
@pytest.mark.parametrize("part", ["next_place", "new_places"])
def test_a_search_over_a_bundle_scores_as_one_over_its_part(
    kind, part, train, held_out
):
    alone = small("frequency" if part == "next_place" else "discovery")
    name, values = (
        ("half_life", [2, 50]) if part == "next_place" else ("hidden", [4, 8])
    )
    app = kind([alone.steps[0], ("model", poiest.ModelBundle(**{part: alone[-1]}))])
    options = {
        "cv": LeaveLastOut(),
        "scoring": ranking_scorer(),
        "error_score": "raise",
    }
    searches = [
        GridSearchCV(app, {f"model__{part}__{name}": values}, **options).fit(train),
        GridSearchCV(alone, {f"model__{name}": values}, **options).fit(train),
    ]
    np.testing.assert_array_equal(*(s.cv_results_["mean_test_score"] for s in searches))
    assert evaluate(searches[0], held_out).equals(evaluate(searches[1], held_out))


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


@pytest.mark.parametrize("cv", [LeaveLastOut(), poiest.TemporalSplit()])
@pytest.mark.parametrize(
    "halving",
    [
        HalvingGridSearchCV,
        partial(HalvingRandomSearchCV, n_candidates=3, min_resources="exhaust"),
    ],
)
def test_successive_halving(halving, cv, city):
    grid = {"model__strategy": ["popular", "frequency", "markov"]}
    search = halving(small("popular"), grid, cv=cv, error_score="raise", random_state=0)
    assert search.fit(city).n_candidates_ == [3, 1]
    scores = cross_val_score(search.best_estimator_, city, cv=cv)
    assert search.best_score_ == pytest.approx(scores.mean(), abs=0.03)
    assert search.best_params_ != {"model__strategy": "popular"}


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
