"""Features and models of one's own."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from sklearn.base import clone

from poiest import (
    BaseRecommender,
    CheckinSequencer,
    CountingRecommender,
    FeatureGroup,
    InputError,
    InputWarning,
    MobilityRecommender,
    NeuralRecommender,
    Pipeline,
    POIColumn,
    UserColumn,
    load,
    make_checkins,
    make_discovery,
    make_forecaster,
    make_mobility,
    save,
    split_last,
)
from poiest.nn import SequenceModule, new_table
from poiest.testing import check_recommender
from tests.models import small, table


class Visitors(FeatureGroup):
    def __init__(self, signal="crowded"):
        self.signal = signal

    @property
    def names(self):
        return [self.signal]

    def fit(self, X):
        self.count_ = pd.Series(X.poi).value_counts()
        return self

    def transform(self, batch):
        return 1e6 * self.count_.reindex(batch.poi).to_numpy()


class Nearest(BaseRecommender):
    def _fit(self, X):
        self.share_ = X.pois.count / len(X.poi)

    def score_pois(self, X, queries):
        here = X.pois.lat[X.poi[queries.stop - 1], None]
        return self.share_ - np.abs(X.pois.lat[: X.n_known] - here)


class GRUModule(SequenceModule):
    def __init__(self, n_pois, dim, n_layers):
        super().__init__(dim, dropout=0.1)
        self.poi_table = new_table(n_pois, dim)
        self.gru = torch.nn.GRU(dim, dim, n_layers, batch_first=True)

    def states(self, inputs, windows):
        return self.gru(self.dropout(inputs))[0]


@dataclass(eq=False, repr=False, kw_only=True)
class GRURecommender(NeuralRecommender):
    n_layers: int = 1

    def module_for(self, X):
        return GRUModule, {
            "n_pois": X.n_known,
            "dim": self.dim,
            "n_layers": self.n_layers,
        }


@pytest.mark.parametrize(
    "model",
    [
        Nearest(),
        GRURecommender(dim=8, max_epochs=1, n_layers=2),
        MobilityRecommender(features=[Visitors()], hidden=8, max_epochs=1),
    ],
)
def test_subclasses_keep_the_contract(model):
    check_recommender(model)


def test_a_subclass_of_a_model_with_a_shortlist_is_heard():
    class Reversed(CountingRecommender):
        def score_pois(self, X, queries):
            return -super().score_pois(X, queries)

    pipe = Pipeline([("sequence", CheckinSequencer()), ("model", Reversed())])
    assert pipe.fit(table("aaabbc")).predict_topk(k=3)["poi"].tolist() == list("cba")


def test_a_file_opens_only_with_the_classes_that_are_trusted(train, tmp_path):
    model = small("mobility", features=[Visitors("busy")]).fit(train)
    save(model, tmp_path / "model")
    with pytest.raises(InputError, match=r"trusted=\[Visitors\]"):
        load(tmp_path / "model")
    with pytest.raises(InputError, match="List subclasses"):
        load(tmp_path / "model", trusted=[print])
    loaded = load(tmp_path / "model", trusted=[Visitors])
    assert_frame_equal(loaded.predict_topk(), model.predict_topk())

    renamed = type("Visitors", (Visitors,), {"names": ["another name"]})
    with pytest.raises(InputError, match="disagree about"):
        load(tmp_path / "model", trusted=[renamed])


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"transform": lambda self, batch: np.zeros(3)}, "shape"),
        (
            {"transform": lambda self, batch: np.full(len(batch.poi), np.inf)},
            "infinite",
        ),
        ({"needs": ["weather"]}, "needs 'weather'"),
        ({"names": ["your visits/count"]}, "Two features"),
    ],
)
def test_a_faulty_group_is_named(parts, message, train):
    with pytest.raises(InputError, match=message):
        small("mobility", features=[type("Faulty", (Visitors,), parts)()]).fit(train)


@pytest.fixture(scope="module")
def tribes():
    """Each user goes to new places only, and only to those of their own style."""
    rng = np.random.default_rng(0)
    venues = pd.DataFrame({"poi": range(160), "style": list("wxyz") * 40})
    venues["price"] = venues["poi"] % 4 * 1e5
    poi = [4 * rng.permutation(40)[:4] + user % 4 for user in range(400)]
    rows = pd.DataFrame({"user": np.arange(1600) // 4, "poi": np.concatenate(poi)})
    rows = rows.assign(
        time=pd.Timestamp("2024-01-01") + pd.to_timedelta(rows.index, "h")
    )
    return rows.assign(tribe="t" + (rows["user"] % 4).astype(str)), venues


@pytest.mark.parametrize("column", ["style", "price"])
def test_a_column_of_the_catalogue_scores_venues_with_no_visit(column, tribes):
    rows, venues = tribes
    model = make_mobility(pois=venues, features=[POIColumn(column)], random_state=0)
    new = venues.head(4).assign(poi=range(1000, 1004))
    model = clone(model).fit(rows).partial_fit(pois=new)
    ranked = model.predict_topk(
        users=range(40), k=1, candidates=new["poi"], explain=True
    )
    assert (ranked["poi"] % 4 == ranked["user"] % 4).mean() > 0.9
    assert ranked["reasons"].str.contains(column).mean() > 0.9


def test_a_column_about_the_user_serves_a_newcomer(tribes, tmp_path):
    rows, venues = tribes
    train, _ = split_last(rows)
    # Everyone starts at one station, so that only the column tells users apart.
    train = train[train.index % 4 == 1]
    train = pd.concat([train.assign(poi=999, time=pd.Timestamp("2023-01-01")), train])
    model = make_mobility(
        pois=venues, features=[UserColumn("tribe")], random_state=0, max_epochs=30
    )
    save(model.fit(train), tmp_path / "model")
    newcomer = train.head(1).assign(user=-1, tribe="t2")
    ranked = load(tmp_path / "model").predict_topk(
        newcomer, exclude_visited=True, explain=True
    )
    assert (ranked["poi"] % 4 == 2).all()
    assert ranked["reasons"].str.contains("tribe").all()


def test_a_column_that_is_not_there(train):
    for group in (POIColumn("price"), UserColumn("age")):
        with pytest.raises(InputError, match=group.column):
            make_mobility(features=[group]).fit(train)


class Remembers(FeatureGroup):
    """Notes how many check-ins it had learned from whenever it is read."""

    names = ["remembers"]
    seen = []

    def fit(self, X):
        self.n_checkins_ = len(X.poi)
        return self

    def refresh(self, X):
        """Too slow, as the manual allows."""

    def transform(self, batch):
        self.seen.append((self.n_checkins_, batch.X.pois.n_checkins))
        return np.zeros(len(batch.poi))


@pytest.mark.parametrize("make", [make_mobility, make_discovery, make_forecaster])
def test_training_never_reads_a_group_that_has_seen_the_future(make):
    Remembers.seen.clear()
    make(features=[Remembers()], max_epochs=1).fit(make_checkins(20, 50, 600))
    assert min(Remembers.seen)[0] < 600
    assert all(learned == counted for learned, counted in Remembers.seen)


def test_discovery_leaves_out_a_group_that_needs_the_time():
    class Timed(Remembers):
        needs = ["time"]

    with pytest.warns(InputWarning, match="Timed needs the time asked"):
        feed = make_discovery(features=[Timed()]).fit(make_checkins(20, 50, 600))
    assert "remembers" not in feed["model"].feature_names_
