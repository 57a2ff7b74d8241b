"""A fit on a Dask DataFrame equals the local one; test_dask repeats it on a cluster."""

import itertools
import subprocess
import sys

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.preprocessing import FunctionTransformer

from poiest import (
    FeatureGroup,
    InputError,
    Pipeline,
    POIColumn,
    UserColumn,
    load,
    make_baseline,
    make_checkins,
    make_mobility,
    save,
    split_last,
)
from poiest._dask import histories
from poiest._data.pois import BLANK
from poiest.recommenders import MobilityRecommender
from tests.models import small

QUICK = {"hidden": 8, "max_epochs": 1, "random_state": 0}


@pytest.fixture(autouse=True)
def _in_this_process():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture
def trained_on(monkeypatch):
    """The snapshot that each mobility fit learns from."""
    snapshots, learn = [], MobilityRecommender._learn

    def spy(self, now):
        snapshots.append(now)
        learn(self, now)

    monkeypatch.setattr(MobilityRecommender, "_learn", spy)
    return snapshots


def spread(table, n=4):
    return dd.from_pandas(table, npartitions=n, sort=False)


def awkward(train):
    """Shuffled rows that tie in time, disagree about POIs, and have gaps."""
    table, rng = train.sample(frac=1, random_state=0), np.random.default_rng(0)

    def some(share):
        return rng.random(len(table)) < share

    time, unplaced = table["time"].dt.floor("5D"), some(0.1) | (table["poi"] % 9 == 0)
    return table.assign(
        time=time,
        end=(time + pd.Timedelta("2h")).mask(some(0.3)),
        lat=(table["lat"] + some(0.5) * rng.normal(0, 0.002, len(table))).mask(
            unplaced
        ),
        lon=table["lon"].mask(unplaced),
        category=table["category"].mask(some(0.3), "Museum").mask(some(0.2)),
        private=some(0.01),
        age=20 + table["user"],
        plan=np.where(table["user"] % 3, "free", "paid"),
    )


def assert_same_counts(fitted, local):
    """Codes are equal too, so arrays can be compared as they are."""
    pois, expected = fitted[0].memory_.pois, local[0].memory_.pois
    assert pois.ids.tolist() == expected.ids.tolist()
    assert pois.categories.tolist() == expected.categories.tolist()
    for name in [*BLANK, "private"]:
        np.testing.assert_array_equal(
            getattr(pois, name), getattr(expected, name), name
        )
    assert_frame_equal(pd.DataFrame(pois.attributes), pd.DataFrame(expected.attributes))
    assert_same_crowd(fitted[-1].crowd_, local[-1].crowd_)


def assert_same_crowd(crowd, expected):
    for name, tally in vars(expected.counts).items():
        np.testing.assert_array_equal(
            getattr(crowd.counts, name).items(), tally.items()
        )
    # Rounding may choose between POIs that tie for the last place in a row.
    neighbours = [np.sort(c.neighbours.toarray()) for c in (crowd, expected)]
    np.testing.assert_allclose(*neighbours, rtol=1e-5)
    few = np.diff(expected.neighbours.indptr) < 50
    neighbours = [c.neighbours.toarray()[few] for c in (crowd, expected)]
    np.testing.assert_allclose(*neighbours, rtol=1e-5)


def fit_both(pipe, table, lazy=None):
    return clone(pipe).fit(spread(table) if lazy is None else lazy), pipe.fit(table)


def aware(table):
    times = {c: table[c].dt.tz_localize("Asia/Tokyo") for c in ("time", "end")}
    offset = np.where(table["user"] % 5, np.nan, -300)
    return table.assign(**times, utc_offset=offset)


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t,
        aware,
        lambda t: (
            aware(t).astype({"time": str, "user": str, "poi": str}).drop(columns="end")
        ),
        lambda t: t[["user", "poi", "time"]].set_index("user"),
    ],
)
def test_counts_equal_the_local_ones(train, change, trained_on):
    pipe = make_mobility(n_queries=10, min_visitors=3, **QUICK)
    assert_same_counts(*fit_both(pipe, change(awkward(train))))
    assert [len(now.X.users) for now in trained_on] == [10, 40]


def test_categories_that_differ_between_partitions_and_empty_partitions(train):
    lazy = spread(train, 6).astype(dict.fromkeys(["user", "poi", "name"], "category"))
    lazy = lazy[lazy["time"] > "2024-02-01"].map_partitions(lambda t: t[t.index > 500])
    table = train[(train["time"] > "2024-02-01") & (train.index > 500)]
    assert_same_counts(*fit_both(make_mobility(n_queries=10, **QUICK), table, lazy))


def test_the_catalogue_and_columns_of_ones_own(train, tmp_path):
    names = {"user": "who", "poi": "venue", "time": "when", "category": "kind"}
    table = awkward(train).rename(columns=names)
    venues = pd.DataFrame({"venue": range(100, 130), "price": np.arange(30) % 4})
    venues = venues.assign(
        closed=venues["venue"] == 101, lat=48.0, lon=11.0, kind="Zoo"
    )
    features = [POIColumn("price"), UserColumn("plan"), UserColumn("age")]
    pipe = make_mobility(columns=names, pois=venues, features=features, n_queries=30)
    fitted, local = fit_both(pipe.set_params(model__max_epochs=1), table)
    assert_same_counts(fitted, local)
    assert [type(group) for group in fitted[-1].features] == list(map(type, features))
    for group in fitted[-1].features_.groups[-2:]:
        recounted = clone(group)
        recounted.levels_ = group.levels_
        recounted.refresh(local[0].sequences_)
        np.testing.assert_array_equal(
            group.visitors_.items(), recounted.visitors_.items()
        )
        np.testing.assert_array_equal(group.totals_, recounted.totals_)
    save(fitted, tmp_path / "model")
    options = {"history": table, "where": {"price": 1}, "explain": True}
    ranked = load(tmp_path / "model").predict_topk(**options)
    assert_frame_equal(ranked, fitted.predict_topk(**options))
    assert set(ranked["poi"]) == set(range(105, 130, 4))


def test_with_everyone_in_the_sample_the_answers_are_the_local_ones(train):
    fitted, local = fit_both(make_mobility(**QUICK), train.sort_values("time"))
    assert len(fitted[-1].net_.history) == 1
    expected = local.predict_topk(train)
    assert_frame_equal(fitted.predict_topk(train), expected, atol=1e-5)


@pytest.mark.parametrize("time", ["1970-01-01", "2026-01-01"])
def test_a_stray_time_is_left_out(train, time):
    stray = train.head(1).assign(time=pd.Timestamp(time))
    with pytest.warns(UserWarning, match=f"Left out 1 check-in.*{time}"):
        model = make_baseline("markov").fit(spread(pd.concat([train, stray])))
    expected = make_baseline("markov").fit(spread(train))
    assert_frame_equal(model.predict_topk(train), expected.predict_topk(train))


def test_training_counts_all_but_the_hidden_targets(train, trained_on):
    fit_both(make_mobility(n_queries=10, **QUICK), train)
    sample, everyone = trained_on
    some, everyone = sample.X, everyone.X
    last = everyone.offsets[1:][everyone.users.get_indexer(some.users)] - 1
    rest = everyone.without(last)
    crowd = sample.without(some.offsets[1:] - 1).crowd
    assert_same_crowd(crowd, type(crowd).of(rest))


def test_the_sample_is_bounded_and_does_not_depend_on_partitions(
    train, trained_on, monkeypatch
):
    monkeypatch.setattr(histories, "MOST_CHECKINS", 300)
    monkeypatch.setattr(histories, "_LARGEST_SHARE", 0.15)
    table = train.sample(frac=1, random_state=0)
    for n, seed in [(1, 0), (5, 0), (1, 1)]:
        make_mobility(**QUICK | {"random_state": seed}).fit(spread(table, n))
    first, second, other = (now.X for now in trained_on)
    assert first.users.tolist() == second.users.tolist() != other.users.tolist()
    sizes = np.diff(first.offsets)
    assert sizes.tolist() == train["user"].value_counts()[first.users].tolist()
    assert sizes.max() <= 45
    assert 255 < sizes.sum() <= 300


def hit_rate(model, history, targets):
    ranked = model.predict_topk(history, 3, at=targets.set_index("user")["time"])
    return len(ranked.merge(targets, on=["user", "poi"])) / len(targets)


def test_accuracy_is_that_of_the_local_fit(monkeypatch):
    monkeypatch.setattr(histories, "MOST_CHECKINS", 5_000)
    history, targets = split_last(make_checkins(1_000, 500, 20_000))
    models = fit_both(make_mobility(n_queries=2_000, random_state=0), history)
    fitted, local = (hit_rate(model, history, targets) for model in models)
    assert fitted == pytest.approx(local, abs=0.025)
    frequency = hit_rate(make_baseline("frequency").fit(history), history, targets)
    assert fitted > frequency + 0.05


@pytest.mark.parametrize("name", ["popular", "frequency", "recency", "markov"])
def test_counting_baselines(train, name, tmp_path):
    table = awkward(train)
    fitted, local = fit_both(make_baseline(name), table)
    save(fitted, tmp_path / "model")
    assert_frame_equal(
        load(tmp_path / "model").predict_topk(table),
        local.predict_topk(table),
    )


def test_it_remembers_no_one(train, tmp_path):
    table = train.assign(user="person " + train["user"].astype(str))
    fitted = make_mobility(**QUICK).fit(spread(table))
    save(fitted, tmp_path / "model")
    assert b"person " not in (tmp_path / "model").read_bytes()
    for call in (fitted.predict_topk, lambda: fitted.partial_fit(table)):
        with pytest.raises(InputError, match="fitted with Dask"):
            call()
    with pytest.raises(InputError, match="safe to hand on"):
        save(fitted, tmp_path / "public", histories=False)
    best = fitted.predict_topk(table, 1)["poi"].iloc[0]
    fitted.partial_fit(pois=pd.DataFrame({"poi": [best], "closed": True}))
    assert best not in set(fitted.predict_topk(table)["poi"])


class Northward(FeatureGroup):
    names = ("north",)

    def transform(self, batch):
        return batch.X.pois.lat[batch.poi]


class Learning(Northward):
    def fit(self, X):
        return self


def test_a_feature_that_learns_nothing(train):
    fitted = make_mobility(features=[Northward()], **QUICK).fit(spread(train))
    assert fitted[-1].feature_names_[-1] == "north"


@pytest.mark.parametrize(
    ("pipe", "message"),
    [
        (small("sanst"), "SANSTRecommender cannot"),
        (small("ucf"), "UCFRecommender cannot"),
        (small("mobility_with_sanst"), "sequence_model= cannot"),
        (make_mobility(features=[Learning()]), "Learning, whose fit"),
        (Pipeline([("f", FunctionTransformer()), *make_mobility().steps]), "The step"),
        (make_mobility(n_queries=0), "n_queries=0"),
        (make_mobility(columns={"user": "who"}), "'who' is missing"),
        (make_mobility(features=[UserColumn("age")]), "'age' is missing"),
        (make_mobility(pois=pd.DataFrame({"poi": [1, 1]})), "listed twice"),
    ],
)
def test_what_cannot_work_is_refused_before_any_reading(train, pipe, message):
    unreadable = spread(train).map_partitions(lambda part: 1 / 0, meta=train.iloc[:0])
    with pytest.raises(InputError, match=message):
        pipe.fit(unreadable)


@pytest.mark.parametrize(
    ("column", "value"),
    [("lat", 95), ("user", None), ("time", None), ("end", pd.Timestamp(0))],
)
def test_an_error_names_its_cell_and_changes_nothing(train, column, value):
    model = make_baseline("popular").fit(train)
    table = train.assign(end=train["time"])
    row = table.index[-2]
    table[column] = table[column].mask(table.index == row, value)
    with pytest.raises(
        InputError, match=f"'{column}' of partition 3, row {row}"
    ) as caught:
        model.fit(spread(table))
    assert (caught.value.column, caught.value.row) == (column, row)
    assert len(model.predict_topk(users=[0])) == 10


def test_faults_that_no_one_partition_shows(train):
    model, text = make_baseline("popular"), train.astype({"time": str})
    mixed = dd.concat(
        [spread(text.assign(time=text["time"] + "Z"), 1), spread(text, 1)]
    )
    with pytest.raises(InputError, match="partition 1, row 0 has no time zone"):
        model.fit(mixed)
    with pytest.raises(InputError, match="The table is empty"):
        model.fit(spread(train).query("user < 0"))
    with pytest.raises(InputError, match="has 'latitude'"):
        model.fit(spread(train.rename(columns={"lat": "latitude", "lon": "longitude"})))


def test_a_table_that_changes_between_readings(train):
    seeds = itertools.count()
    lazy = spread(train).map_partitions(
        lambda part: part.sample(frac=0.9, random_state=next(seeds)),
        meta=train.iloc[:0],
    )
    with pytest.raises(InputError, match="The table changed"):
        make_baseline("markov").fit(lazy)


def test_dask_still_works_after_a_fit_in_a_program_with_no_cluster():
    program = """
import dask.dataframe as dd
from poiest import make_baseline, make_checkins
table = dd.from_pandas(make_checkins(5, 20, 100), npartitions=2)
make_baseline("popular").fit(table)
print(len(table.compute()))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", program], text=True) == "100\n"
    )
