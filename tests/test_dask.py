"""A real two-process cluster on loopback gives the same results as one process."""

import os
from pathlib import Path

import dask.dataframe as dd
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from models import small
from pandas.testing import assert_frame_equal
from sklearn.model_selection import GridSearchCV

from poiest import LeaveLastOut, predict_topk, ranking_scorer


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
    """Users spread over all partitions, with ties whose row order matters."""
    return (
        train.assign(time=train["time"].dt.floor("30D"))
        .sample(frac=1, random_state=0)
        .reset_index(drop=True)
    )


def assert_same(lazy, local):
    assert isinstance(lazy, dd.DataFrame)
    computed = lazy.compute()
    assert computed.dtypes.to_dict() == lazy.dtypes.to_dict()
    a, b = (
        t.sort_values(["user", "rank"], ignore_index=True) for t in (computed, local)
    )
    assert_frame_equal(a, b.astype(a.dtypes), atol=1e-4)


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
    lazy = predict_topk(model, dd.from_pandas(history, npartitions=5), **options)
    assert_same(lazy, model.predict_topk(history, **options))


def test_predict_topk_for_one_user_in_many_partitions(client, train, history):
    model, history = small("recency").fit(train), history[history["user"] == 0]
    for columns in (["user", "poi", "time"], ["poi", "time"]):
        lazy = model.predict_topk(dd.from_pandas(history[columns], npartitions=4))
        assert (
            lazy.compute()["poi"].tolist()
            == model.predict_topk(history)["poi"].tolist()
        )


def test_predict_topk_that_loses_a_worker(client, train, history, die_once):
    def fragile(part):
        if len(part):
            die_once()
        return part

    model = small("sanst").fit(train)
    lazy = model.predict_topk(dd.from_pandas(history, npartitions=5))
    assert_same(
        lazy.map_partitions(fragile, meta=lazy._meta), model.predict_topk(history)
    )
