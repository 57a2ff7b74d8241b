"""A model changes in one step or not at all."""

import multiprocessing
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn import pipeline
from skorch.callbacks import Callback

from poiest import (
    CountingRecommender,
    InputError,
    Pipeline,
    VisitForecaster,
    evaluate,
    load,
    make_baseline,
    make_checkins,
    predict_topk,
    save,
)
from poiest._engine.crowd import Counts
from poiest._primitives.transactions import transaction
from tests.models import small


class CtrlC(Callback):
    def on_batch_end(self, net, **kwargs):
        raise KeyboardInterrupt


@pytest.fixture(scope="module")
def other_city():
    return make_checkins(30, 150, 1_500, random_state=1)


@pytest.mark.parametrize(
    ("name", "step"),
    [("stuic_san", "model"), ("mobility", "model"), ("bundle", "model__next_place")],
)
def test_an_interrupted_refit_changes_nothing(name, step, train, other_city):
    model = small(name).fit(train).set_params(**{f"{step}__callbacks": [CtrlC()]})
    before = pickle.dumps(model)
    with pytest.raises(KeyboardInterrupt):
        model.fit(other_city)
    assert pickle.dumps(model) == before


def test_the_callers_own_steps_are_the_fitted_ones(train, tmp_path):
    steps = small("markov").steps
    for memory in (None, str(tmp_path)):
        pipe = Pipeline(steps, memory=memory).fit(train)
        assert [step for _, step in steps] == [pipe[0], pipe[1]]
        assert steps[1][1].n_pois_ == steps[0][1].sequences_.n_known


def test_scikit_learns_pipeline_refuses_a_mismatch(
    train, held_out, other_city, tmp_path
):
    model = pipeline.Pipeline(small("sanst").steps).fit(train)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(model__callbacks=[CtrlC()]).fit(other_city)
    for use in (
        lambda: predict_topk(model, train),
        lambda: model.predict(held_out),
        lambda: model.score(held_out),
        lambda: evaluate(model, held_out),
        lambda: save(model, tmp_path / "model"),
    ):
        with pytest.raises(InputError, match="not fitted on the same check-ins"):
            use()


@pytest.mark.parametrize("change", ["partial_fit", "forget"])
def test_an_interrupted_update_changes_nothing(change, train, held_out, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    model = small("mobility").fit(train)
    before = pickle.dumps(model)
    monkeypatch.setattr(Counts, "of", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(held_out) if change == "partial_fit" else model.forget([1])
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("change", ["partial_fit", "forget"])
def test_a_bundle_whose_last_part_is_interrupted_changes_no_part(
    change, train, held_out, monkeypatch
):
    def interrupt(*args):
        raise KeyboardInterrupt

    app = small("bundle").fit(train)
    before = pickle.dumps(app)
    monkeypatch.setattr(VisitForecaster, "_follow", interrupt)
    with pytest.raises(KeyboardInterrupt):
        app.partial_fit(held_out) if change == "partial_fit" else app.forget([1])
    assert pickle.dumps(app) == before


@pytest.mark.parametrize("name", ["markov", "ucf", "mobility", "bundle"])
def test_answers_during_updates_are_those_before_or_after(name, train):
    model = small(name).fit(train)
    batches = [
        train.head(4).assign(user=100 + i // 2, poi=range(1000 + 2 * i, 1004 + 2 * i))
        for i in range(12)
    ]
    copy = pickle.loads(pickle.dumps(model))
    possible = [copy.predict_topk(users=[0], k=30)]
    possible += [
        copy.partial_fit(rows).predict_topk(users=[0], k=30) for rows in batches
    ]
    with ThreadPoolExecutor(1) as pool:
        updating = pool.submit(lambda: [model.partial_fit(rows) for rows in batches])
        while not updating.done():
            answer = model.predict_topk(users=[0], k=30)
            assert any(answer.equals(expected) for expected in possible)
        updating.result()


def test_updates_from_two_threads_are_both_kept(train, held_out):
    model = small("markov").fit(train)
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(model.partial_fit, (held_out[i : i + 2] for i in range(0, 40, 2)))
        )
    assert len(model[0].sequences_.poi) == len(train) + len(held_out)


def test_load_does_not_wait_for_a_fit(train, tmp_path):
    begun, loaded = threading.Event(), threading.Event()

    class WaitsForTheLoad(Callback):
        def on_train_begin(self, net, **kwargs):
            begun.set()
            assert loaded.wait(60)

    save(small("sanst").fit(train), tmp_path / "model")
    with ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(small("sanst", callbacks=[WaitsForTheLoad()]).fit, train)
        begun.wait()
        expected = load(tmp_path / "model").predict_topk()
        loaded.set()
        assert_frame_equal(fitting.result().predict_topk(), expected)


@pytest.mark.parametrize("inner", ["markov", "ucf", "arnn"])
def test_a_sequence_model_follows_updates(inner, train, held_out):
    model = small("mobility", sequence_model=small(inner)).fit(train)
    new = pd.concat(
        [held_out, held_out.assign(poi=10**6, time=pd.Timestamp("2025-01-01"))]
    )
    assert len(model.partial_fit(new).predict_topk()) == 400
    if inner == "markov":
        alone = make_baseline("markov").fit(train).partial_fit(new)[-1]
        assert (
            model[-1].sequence_model_[-1].transitions_ != alone.transitions_
        ).nnz == 0


def test_updates_keep_the_counts_of_one_fit(city, monkeypatch):
    monkeypatch.setattr("poiest._data.memory._FEWEST_MERGED", 0)
    monkeypatch.setattr(
        "poiest._primitives.tally.should_merge", lambda n, base, fewest: n > base // 16
    )
    late = city.sample(500, random_state=0)  # many fall in the middle of a history
    model = small("mobility").fit(city.drop(late.index))
    for start in range(0, 500, 50):
        model.partial_fit(late[start : start + 60])
    X = model[0].sequences_
    rows = pd.DataFrame({"user": X.users[X.owner], "poi": X.pois.ids[X.poi]})
    assert_frame_equal(
        rows.sort_values("user", kind="stable", ignore_index=True),
        city[["user", "poi"]],
    )
    assert (
        X.pois.visitors.tolist()
        == city.groupby("poi")["user"].nunique()[X.pois.ids].tolist()
    )
    for name, expected in vars(Counts.of(X)).items():
        kept = getattr(model[-1].crowd_.counts, name)
        assert [a.tolist() for a in kept.items()] == [
            a.tolist() for a in expected.items()
        ]


def test_a_retried_row_can_bring_its_end(train):
    model = Pipeline(
        [*small("popular").steps[:1], ("model", CountingRecommender())]
    ).fit(train)
    last = train.tail(1)
    X = model.partial_fit(last.assign(end=last["time"] + pd.Timedelta("1h")))[
        0
    ].sequences_
    assert len(X.poi) == len(train)
    assert (X.end - X.time)[X.end > 0].tolist() == [3_600 * 10**6]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows does not fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_an_update_can_update(train, held_out):
    model, inside, done = (
        small("markov").fit(train),
        threading.Event(),
        threading.Event(),
    )

    def stalled():
        with transaction(model):
            inside.set()
            done.wait()

    (thread := threading.Thread(target=stalled)).start()
    inside.wait()
    child = multiprocessing.get_context("fork").Process(
        target=model.partial_fit, args=[held_out]
    )
    child.start()
    child.join(60)
    done.set()
    thread.join()
    child.kill()
    assert child.exitcode == 0
