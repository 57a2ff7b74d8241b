"""The discovery model on a Dask DataFrame counts everyone, at every origin."""

import dask
import dask.dataframe as dd
import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from sklearn.base import clone

from poiest import DiscoveryRecommender, UserColumn, make_checkins, make_discovery
from poiest.recommenders._discovery import _origins
from tests.dask.test_fit import assert_same_crowd

CHECKINS = make_checkins(60, 150, 2_500).assign(
    plan=lambda t: np.where(t["user"] % 2, "free", "paid")
)


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    monkeypatch.setattr(_origins, "_MOST_ORIGINS", 4)
    with dask.config.set(scheduler="sync"):
        yield


def fit_both(**params):
    pipe = make_discovery(features=[UserColumn("plan")], random_state=0, **params)
    lazy = dd.from_pandas(CHECKINS, npartitions=3, sort=False)
    return clone(pipe).fit(lazy), pipe.fit(CHECKINS)


def test_with_everyone_in_the_sample_it_is_the_local_model():
    guests = CHECKINS.assign(user=CHECKINS["user"] + 1000)
    ours, local = (model.predict_topk(guests) for model in fit_both(max_epochs=2))
    assert_frame_equal(ours, local, rtol=1e-3)


def test_a_sample_is_read_against_everyones_past(monkeypatch):
    seen, reader = [], _origins.Moment.reader
    times = CHECKINS["time"].quantile([0.8, 0.4]).to_numpy("datetime64[us]")
    windows = _origins.Windows(times.view(np.int64), 10**12)

    def spy(self, features):
        seen.append((self.X, reader(self, features)))
        return seen[-1][1]

    monkeypatch.setattr(_origins.Moment, "reader", spy)
    monkeypatch.setattr(DiscoveryRecommender, "_windows", lambda self, X: windows)
    fit_both(n_queries=8)
    assert [len(X.users) for X, _ in seen] == [32] * 2 + [60] * 2
    for (X, ours), (everyone, local) in zip(seen[:2], seen[2:], strict=True):
        for name in ("count", "visitors", "public"):
            assert (getattr(X.pois, name) == getattr(everyone.pois, name)).all()
        assert_same_crowd(ours.crowd, local.crowd)
        first, expected = ours.first_visits, local.first_visits
        assert first.last_day_ == expected.last_day_
        np.testing.assert_allclose(first.sums_, expected.sums_, rtol=1e-4, atol=1e-4)
        plans = (r.group(UserColumn).visitors_.items() for r in (ours, local))
        np.testing.assert_array_equal(*plans)
