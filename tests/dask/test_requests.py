"""Lazy answers equal local ones. These run in this process; test_dask has a cluster."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.preprocessing import FunctionTransformer

from poiest import InputError, InputWarning, Pipeline, make_baseline
from tests.models import small

pytestmark = pytest.mark.filterwarnings("ignore:.*have no remembered check-ins")

CENTRE = (48.0, 11.0)


@pytest.fixture(autouse=True)
def _in_this_process():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture(scope="module")
def model(train):
    return small("mobility").fit(train)


def shuffled(table):
    """Users spread over all partitions, with ties whose row order matters."""
    table = table.assign(time=table["time"].dt.floor("30D"))
    return table.sample(frac=1, random_state=0).reset_index(drop=True)


@pytest.fixture(scope="module")
def history(train):
    return shuffled(train[train["user"] < 12])


def varied_requests():
    """Each kind of cell, a user with several rows, and one with no history."""
    rows = [
        {"user": 3, "at": "2025-01-03 19:00", "where": {"category": "Bar"}},
        {"user": 3, "at": pd.Timestamp("2025-01-04", tz="UTC"), "radius_km": 2},
        {"user": 5, "lat": CENTRE[0], "lon": CENTRE[1], "spread_km": 0.3},
        {"user": 7, "where": {"category": ["Cafe", "Gym"]}, "exclude_visited": True},
        {"user": 0, "candidates": [4, 9, 11], "at": pd.Timestamp("2025-01-04")},
        {"user": 11},
        {"user": 999},
    ]
    return pd.DataFrame(rows, index=list("gfedcba"))


def lazy(table, n=3):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(table, npartitions=n, sort=False)


def assert_same(answer, local):
    assert isinstance(answer, dd.DataFrame)
    computed = answer.compute()
    assert computed.dtypes.to_dict() == answer.dtypes.to_dict()
    key = ["request" if "request" in local else "user", "rank"]
    a, b = (t.sort_values(key, ignore_index=True) for t in (computed, local))
    assert len(b)
    assert_frame_equal(a, b, check_dtype=False, atol=1e-4)


@pytest.mark.parametrize(
    ("wrap_history", "wrap_requests"),
    [
        (lazy, pd.DataFrame),
        (lazy, lambda table: table.to_dict("records")),
        (lazy, lambda table: lazy(table, 5)),
        (pd.DataFrame, lazy),
        (lambda table: None, lazy),
    ],
)
def test_requests(model, history, wrap_history, wrap_requests):
    history, requests = wrap_history(history), wrap_requests(varied_requests())
    options = {"k": 3, "explain": True, "at": "2025-02-01"}
    given = [
        t.compute() if isinstance(t, dd.DataFrame) else t for t in (history, requests)
    ]
    assert_same(
        model.predict_topk(history, requests=requests, **options),
        model.predict_topk(given[0], requests=given[1], **options),
    )


@pytest.mark.parametrize(
    "options",
    [
        {"near": CENTRE, "radius_km": 3, "spread_km": 1, "exclude_visited": True},
        {"where": {"category": ["Bar", "Shop"]}, "radius_km": 4},
        {"candidates": [4, 9, 11, 30]},
        {"candidates": {user: [4, 9, user + 20] for user in range(15)}},
        {"candidates": pd.Series([[4, 9, 11]] * 12)},
        {"at": {str(user): f"2025-03-01 {user}:30" for user in range(12)}},
        {"at": pd.Series(pd.date_range("2025-03-01", periods=12, freq="5h"))},
    ],
)
@pytest.mark.filterwarnings("ignore:candidates= names")
def test_keywords(model, history, options):
    local = model.predict_topk(history, 2, **options)
    assert_same(model.predict_topk(lazy(history), 2, **options), local)


def test_now_is_the_time_of_the_call(model, history):
    ranked = model.predict_topk(lazy(history), 1, at="now", explain=True)
    assert_frame_equal(ranked.compute(), ranked.compute())


def with_text(table):
    return table.astype({"user": str})


@pytest.mark.parametrize(
    ("respell_history", "respell_requests"),
    [
        (with_text, pd.DataFrame),
        (pd.DataFrame, with_text),
        (pd.DataFrame, lambda t: with_text(t.astype({"user": float}))),
        (lambda t: t.astype({"user": float}), lambda t: t.astype({"user": "Int32"})),
        (lambda t: t.astype({"user": "category"}), lambda t: t.astype("category")),
        (lambda t: t.set_index("user"), lambda t: t.set_index("user")),
    ],
)
def test_ids_are_matched_as_they_are_locally(
    model, history, respell_history, respell_requests
):
    requests = respell_requests(pd.DataFrame({"user": range(12)}))
    history = respell_history(history)
    local = model.predict_topk(history, 2, requests=requests)
    for given in (requests, lazy(requests, 2)):
        assert_same(model.predict_topk(lazy(history), 2, requests=given), local)


def test_ids_that_may_or_may_not_be_the_same_are_refused(model, history):
    requests = pd.DataFrame({"user": ["007"]})
    with pytest.raises(InputError, match="Convert the ids"):
        model.predict_topk(lazy(history, 30), requests=requests).compute()


def test_categories_that_differ_between_partitions(model, history):
    table = lazy(history.sort_values("user", kind="stable"))
    table = table.astype({"user": "category", "poi": "category"})
    assert not table["user"].cat.known
    assert_same(model.predict_topk(table, 2), model.predict_topk(history, 2))


@pytest.mark.parametrize("in_index", [False, True])
def test_users_under_another_name(train, history, in_index):
    train, history = (t.rename(columns={"user": "who"}) for t in (train, history))
    history = history.set_index("who") if in_index else history
    model = make_baseline("recency", columns={"user": "who"}).fit(train)
    ranked = model.predict_topk(lazy(history), 2)
    assert ranked.npartitions == 3
    assert_same(ranked, model.predict_topk(history, 2))


@pytest.mark.parametrize(
    "hide",
    [
        lambda t: t.rename(columns={"user": "who"}),
        lambda t: t.rename(columns={"user": "who"}).set_index("who"),
        lambda t: with_text(t).set_index("user").rename_axis(None),
    ],
)
def test_unnamed_users_are_refused_even_with_one_in_each_partition(
    model, history, hide
):
    parts = [dask.delayed(hide(history[history["user"] == user])) for user in (1, 2)]
    with pytest.raises(InputError, match="may tell several people apart"):
        model.predict_topk(dd.from_delayed(parts)).compute()


def test_one_persons_history_in_many_partitions(train, history):
    model = make_baseline("recency", columns={"user": None}).fit(train)
    history = history[["poi", "time"]]
    assert_same(model.predict_topk(lazy(history)), model.predict_topk(history))


def test_requests_without_users_need_a_history_of_one(model, history):
    requests, own = pd.DataFrame({"radius_km": [1, 5]}), history[history["user"] == 4]
    local = model.predict_topk(own, requests=requests)
    assert_same(model.predict_topk(lazy(own), requests=requests), local)
    with pytest.raises(InputError, match="'user' of the requests is missing"):
        model.predict_topk(lazy(history, 30), requests=requests).compute()


def test_a_step_before_the_sequencer_names_the_users(train, history):
    step = FunctionTransformer(lambda table: table.rename(columns={"who": "user"}))
    model = Pipeline([("rename", step), *make_baseline("recency").steps]).fit(train)
    history = history.rename(columns={"user": "who"})
    assert_same(model.predict_topk(lazy(history)), model.predict_topk(history))


def test_a_new_poi_keeps_an_id_that_is_wider_than_the_fitted_ones(train, history):
    model = make_baseline("recency").fit(train.astype({"poi": "int16"}))
    history = history.assign(poi=history["poi"].mask(history["poi"] % 2 > 0, 2**40))
    assert_same(model.predict_topk(lazy(history)), model.predict_topk(history))


def with_bad_rows():
    bad = [{"user": 1, "at": "2020-01-01"}, {"user": 2, "lat": 5}, {"radius_km": 1}]
    return pd.concat([varied_requests(), pd.DataFrame(bad, index=list("xyz"))])


@pytest.mark.parametrize("wrap", [pd.DataFrame, lazy])
def test_skipped_requests_are_listed(model, history, wrap):
    options = {"k": 2, "on_bad_requests": "skip"}
    with pytest.warns(InputWarning, match="Skipped 3"):
        local = model.predict_topk(history, requests=with_bad_rows(), **options)
    ranked = model.predict_topk(
        lazy(history), requests=wrap(with_bad_rows()), **options
    )
    with pytest.warns(InputWarning, match="Skipped"):
        assert_same(ranked, local)
    with pytest.warns(InputWarning, match="Skipped"):
        (attrs,) = dask.compute(ranked.attrs)
    assert attrs["n_skipped"] == local.attrs["n_skipped"]
    listed, expected = attrs["skipped"].sort_values("request"), local.attrs["skipped"]
    assert listed["request"].tolist() == list("xyz")
    np.testing.assert_equal(listed["user"].tolist(), [1, 2, np.nan])
    for reason, row in zip(listed["reason"], expected, strict=True):
        assert reason.partition(": ")[2] == row["reason"].partition(": ")[2]


def test_a_user_who_lacks_a_value_is_refused_or_skipped(model, history):
    at = dict.fromkeys(range(1, 12), "2025-01-01")
    with pytest.raises(InputError, match="lacks 0"):
        model.predict_topk(lazy(history), at=at).compute()
    ranked = model.predict_topk(lazy(history), at=at, on_bad_requests="skip")
    with pytest.warns(InputWarning, match="Skipped 1"):
        assert ranked.attrs["skipped"].compute()["user"].tolist() == [0]


def test_errors_name_the_row_and_its_partition(model, history):
    requests = lazy(with_bad_rows().drop(index=["x", "z"]), 2)
    with pytest.raises(
        InputError, match="row 'y' of partition 1: It has only"
    ) as caught:
        model.predict_topk(lazy(history), requests=requests).compute()
    assert (caught.value.column, caught.value.row) == ("lat", "y")
    history = history.assign(time=history["time"].mask(history.index == 5))
    with pytest.raises(InputError, match="'time' of partition 0, row 5: "):
        model.predict_topk(lazy(history)).compute()


def test_cells_that_dask_turned_into_text_are_refused(model):
    requests = dd.from_pandas(varied_requests(), npartitions=2)
    with pytest.raises(InputError, match="convert-string"):
        model.predict_topk(requests=requests, on_bad_requests="skip").compute()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": "teatime"}, "at='teatime'"),
        ({"radius_km": -1}, "radius_km=-1"),
        ({"where": {"colour": "red"}}, "names 'colour'"),
        ({"on_bad_requests": "ignore"}, "on_bad_requests"),
        ({"requests": pd.DataFrame({"user": [1], "when": [0]})}, "column 'when'"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(model, history, options, message):
    unreadable = lazy(history).map_partitions(lambda part: 1 / 0, meta=history.iloc[:0])
    with pytest.raises(InputError, match=message):
        model.predict_topk(unreadable, **options)


def test_a_missing_column_is_refused_before_any_work(model, history):
    with pytest.raises(InputError, match="'poi' is missing"):
        model.predict_topk(lazy(history.drop(columns="poi")))
