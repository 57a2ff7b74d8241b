"""The discovery model on a Dask DataFrame counts everyone, at every origin."""

import dask
import dask.dataframe as dd
import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from sklearn.base import clone

from poiest import (
    UserColumn,
    load,
    make_checkins,
    make_discovery,
    save,
)
from poiest._engine.snapshot import Snapshot
from poiest.features._first_visits import FirstVisits
from poiest.recommenders import _discovery, _first_visit
from tests.dask.test_fit import assert_same_crowd

CHECKINS = make_checkins(60, 150, 2_500).assign(
    plan=lambda t: np.where(t["user"] % 2, "free", "paid")
)


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    monkeypatch.setattr(_first_visit, "_MOST_ORIGINS", 4)
    with dask.config.set(scheduler="sync"):
        yield


def fit_both(**params):
    pipe = make_discovery(features=[UserColumn("plan")], random_state=0, **params)
    lazy = dd.from_pandas(CHECKINS, npartitions=3, sort=False)
    return clone(pipe).fit(lazy), pipe.fit(CHECKINS)


def test_with_everyone_in_the_sample_it_is_the_local_model(tmp_path):
    ours, local = fit_both(max_epochs=2)
    save(ours, tmp_path / "model")
    for history in (CHECKINS, CHECKINS.assign(user=CHECKINS["user"] + 1000)):
        expected = local.predict_topk(history)
        assert_frame_equal(ours.predict_topk(history), expected, rtol=1e-3)
        assert_frame_equal(
            load(tmp_path / "model").predict_topk(history), expected, rtol=1e-3
        )


def test_a_sample_is_read_against_everyones_past(monkeypatch):
    seen, before = [], Snapshot.before
    times = CHECKINS["time"].quantile([0.8, 0.4]).to_numpy("datetime64[us]")
    origins = times.view(np.int64).tolist(), 10**12

    def spy(self, time):
        seen.append(before(self, time))
        return seen[-1]

    monkeypatch.setattr(Snapshot, "before", spy)
    monkeypatch.setattr(_discovery, "origins_of", lambda X, horizon: origins)
    fit_both(n_queries=8)
    assert [len(past.X.users) for past in seen] == [32] * 2 + [60] * 2
    for ours, local in zip(seen[:2], seen[2:], strict=True):
        for name in ("count", "visitors", "public"):
            assert (getattr(ours.X.pois, name) == getattr(local.X.pois, name)).all()
        assert_same_crowd(ours.crowd, local.crowd)
        first, expected = (past.features.group(FirstVisits) for past in (ours, local))
        assert first.last_day_ == expected.last_day_
        np.testing.assert_allclose(first.sums_, expected.sums_, rtol=1e-4, atol=1e-4)
        plans = (
            past.features.group(UserColumn).visitors_.items() for past in (ours, local)
        )
        np.testing.assert_array_equal(*plans)
