"""A real two-process cluster on loopback gives the same results as one process."""

import os
import pickle
import time
from pathlib import Path

import dask.dataframe as dd
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from poiest import (
    InputError,
    LeaveLastOut,
    UserColumn,
    make_mobility,
    predict_topk,
    ranking_scorer,
)
from poiest._dask import sums
from tests.dask.test_fit import QUICK, assert_same_counts, awkward
from tests.dask.test_requests import assert_same, lazy, shuffled, with_bad_rows
from tests.models import small


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, processes=True, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def die_once(tmp_path):
    """A function that ends the worker process that calls it first."""
    flag, main = str(tmp_path / "alive"), os.getpid()
    Path(flag).touch()

    def die():
        try:
            if os.getpid() != main:
                os.remove(flag)
                os._exit(1)
        except FileNotFoundError:
            pass

    yield die
    assert not Path(flag).exists(), "no worker was lost"


@pytest.fixture(scope="module")
def history(train):
    return shuffled(train)


def search(train, scoring):
    grid = {"model__dim": [4, 8], "model__time_window": [0, 2]}
    found = GridSearchCV(
        small("sanst"), grid, cv=LeaveLastOut(), scoring=scoring, error_score="raise"
    )
    return found.fit(train).cv_results_["mean_test_score"]


def test_a_search_that_loses_a_worker(client, train, die_once):
    mrr = ranking_scorer("mrr")

    def scoring(model, X):
        if model[-1].dim == 8:
            die_once()
        return mrr(model, X)

    with joblib.parallel_config("dask", n_jobs=2):
        on_cluster = search(train, scoring)
    np.testing.assert_allclose(on_cluster, search(train, mrr), rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "ids"), [("sanst", int), ("mobility", str), ("recency", "category")]
)
def test_predict_topk(client, train, history, name, ids):
    model = small(name).fit(train.astype({"user": ids, "poi": ids}))
    history = history.astype({"user": ids, "poi": ids})
    options = {"k": 3, "at": "2025-01-01", "radius_km": 2, "explain": True}
    ranked = predict_topk(model, dd.from_pandas(history, npartitions=5), **options)
    assert_same(ranked, model.predict_topk(history, **options))


def test_predict_topk_for_one_user_in_many_partitions(client, train, history):
    model, history = small("recency").fit(train), history[history["user"] == 0]
    for columns in (["user", "poi", "time"], ["poi", "time"]):
        ranked = model.predict_topk(dd.from_pandas(history[columns], npartitions=4))
        assert (
            ranked.compute()["poi"].tolist()
            == model.predict_topk(history)["poi"].tolist()
        )


def test_predict_topk_that_loses_a_worker(client, train, history, die_once):
    def fragile(part):
        if len(part):
            die_once()
        return part

    model = small("sanst").fit(train)
    ranked = model.predict_topk(dd.from_pandas(history, npartitions=5))
    assert_same(
        ranked.map_partitions(fragile, meta=ranked._meta), model.predict_topk(history)
    )


@pytest.mark.filterwarnings("ignore::poiest.InputWarning")
def test_requests_of_all_kinds_and_the_warning_of_skipped_ones(client, train, history):
    model, requests = small("recency").fit(train), with_bad_rows()
    options = {"k": 3, "on_bad_requests": "skip"}
    ranked = model.predict_topk(lazy(history), requests=lazy(requests), **options)
    assert_same(ranked, model.predict_topk(history, requests=requests, **options))
    for _ in range(100):  # workers send their events in batches
        if events := client.get_events("warn"):
            break
        time.sleep(0.1)
    assert "Skipped" in str(pickle.loads(events[0][1]["message"]))


def test_a_fit_that_loses_a_worker_while_counting(client, train, die_once, monkeypatch):
    def dies_once(*arguments, count=sums._count_others):
        die_once()
        return count(*arguments)

    table = awkward(train)
    monkeypatch.setattr(sums, "_count_others", dies_once)
    local = make_mobility(n_queries=10, features=[UserColumn("plan")], **QUICK)
    assert_same_counts(clone(local).fit(lazy(table, 5)), local.fit(table))


def test_an_error_on_a_worker_keeps_its_fields(client, train):
    table = train.assign(lat=train["lat"].mask(train.index == 7, 95))
    with pytest.raises(InputError, match="of partition 0") as caught:
        make_mobility().fit(lazy(table))
    assert (caught.value.column, caught.value.row) == ("lat", 7)
