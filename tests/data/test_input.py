"""Tables mean what they say: people, ids, times, places, and what may be left out."""

import geopandas
import numpy as np
import pandas as pd
import polars as pl
import pytest
from pandas.testing import assert_frame_equal
from sklearn.preprocessing import FunctionTransformer

from poiest import (
    CheckinSequencer,
    InputError,
    Pipeline,
    compare,
    evaluate,
    make_baseline,
    make_checkins,
    make_mobility,
    make_sanst,
    split_by_time,
    split_last,
)
from tests.models import small, table

pytestmark = pytest.mark.filterwarnings("ignore:Some answers have fewer")


@pytest.fixture(scope="module")
def model(train):
    return small("recency").fit(train)


def test_users_in_the_index_are_used(model, train):
    for index in ("user", ["user", "time"]):
        assert_frame_equal(
            model.predict_topk(train.set_index(index)), model.predict_topk(train)
        )


@pytest.mark.parametrize("name", ["user_id", "driver", "User", "fahrer"])
def test_users_under_another_name_are_not_merged(model, train, name):
    renamed = train.rename(columns={"user": name})
    for rows in (renamed, renamed.set_index(name)):
        for use in (model.predict_topk, small("recency").fit, split_last):
            with pytest.raises(
                InputError, match=f"'{name}' may tell several people apart"
            ):
                use(rows)


def test_other_columns_do_not_make_one_person_several(model, train):
    mine = train[train["user"] == 1].drop(columns="user")
    noisy = mine.assign(
        rating=np.arange(len(mine)) % 5, row=range(len(mine)), driver="me"
    )
    assert_frame_equal(model.predict_topk(noisy), model.predict_topk(mine))


def test_one_person_needs_no_user_column():
    mine = make_checkins(1, 60, 500).drop(columns="user")
    train, test = split_by_time(mine, 0.2)
    model = make_mobility(random_state=0, max_epochs=2).fit(train)
    assert_frame_equal(model.predict_topk(train), model.predict_topk())
    assert evaluate(model, test)["ndcg@10"] > 0.2
    assert set(model.partial_fit(test).predict_topk()["user"]) == {"me"}
    row = compare({}, train, test).loc["recency"]
    assert row["ndcg@10_low"] < row["ndcg@10"] < row["ndcg@10_high"]


def test_a_model_of_many_needs_the_user_column(model, held_out):
    with pytest.raises(InputError, match="'user' is missing"):
        evaluate(model, held_out.head(1).drop(columns="user"))


@pytest.mark.parametrize("share", [0.3, 1.0])
def test_coordinates_are_optional_where_a_model_can_do_without(share):
    train, test = split_by_time(make_checkins(80, 200, 4_000))
    lacking = train["poi"] < 200 * share
    train = train.assign(lat=train["lat"].mask(lacking), lon=train["lon"].mask(lacking))
    test = test.drop(columns=["lat", "lon"])
    mobility, counting = (small(name).fit(train) for name in ("mobility", "frequency"))
    assert mobility.score(test, query_time=True) > counting.score(test)
    assert mobility.predict_topk(explain=True)["lat"].isna().any()
    for name in ("sasrec", "tisasrec", "fpmc"):
        assert len(small(name).fit(train).predict_topk(users=[0])) == 10
    for name in ("sanst", "stuic_san", "arnn", "sasrec_kde"):
        with pytest.raises(InputError, match="needs coordinates"):
            small(name).fit(train)


def test_coordinates_under_other_names_are_not_ignored(train):
    with pytest.raises(InputError, match="the table has 'latitude'"):
        small("frequency").fit(train.rename(columns={"lat": "latitude", "lon": "lng"}))


@pytest.mark.parametrize("wrong", [(0, 0), (10, 10)])
def test_a_repeated_wrong_fix_does_not_outvote_jitter(wrong):
    jitter = np.random.default_rng(0).normal(0, 1e-4, (85, 2))
    points = np.vstack([wrong, wrong, np.add([40.7, -74], jitter)])
    pois = (
        CheckinSequencer()
        .fit_transform(table("a" * 87, lat=points[:, 0], lon=points[:, 1]))
        .pois
    )
    assert [pois.lat[0], pois.lon[0]] == pytest.approx([40.7, -74], abs=5e-5)


def test_real_coordinates_replace_null_island_and_the_placeholder_is_refused():
    sequencer = CheckinSequencer().fit(table("aaab", lat=[0, 0, 5, 0]))
    pois = sequencer.partial_fit(table("bb", [900, 901], lat=[0, 7])).sequences_.pois
    assert dict(zip(pois.ids, pois.lat, strict=True)) == {"a": 5, "b": 7}
    with pytest.raises(InputError, match="placeholder"):
        sequencer.fit(table("aa", poi=["0" * 32, "a"]))


@pytest.mark.parametrize(
    ("first", "later", "n_ids"),
    [
        (["7", "8"], ["7.0", "8.0"], 2),
        (["7.0", "8.0"], ["7", "9"], 3),
        ([7, 8], ["7.0", "7"], 2),
        (["7", "8"], [7.0, 9.0], 3),
        (["1.1", "1"], ["1.10", "1.1.0"], 4),
        (np.array([2**53, 2**53 + 1]), np.array([2**53 + 1, 2**53 + 2], np.uint64), 3),
        (np.array([2**53, 2**53 + 1]), np.array([2**63 + 1, 2**63 + 2], np.uint64), 4),
        (np.array([1, 2], np.int8), [1, 257], 3),
    ],
)
def test_ids_are_neither_doubled_nor_merged(first, later, n_ids):
    sequencer = CheckinSequencer().fit(table("ab", user=first, poi=first))
    X = sequencer.partial_fit(table("ab", [900, 901], user=later, poi=later)).sequences_
    assert (
        (len(set(X.users)), len(set(X.pois.ids)))
        == (len(X.users), len(X.pois))
        == (n_ids, n_ids)
    )


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ([1, 2], [2.0**60, 3.0]),
        ([-1, 2], np.array([2**63, 1], np.uint64)),
        ([1, 2], [1.5, 2]),
    ],
)
def test_ids_that_no_type_holds_are_refused(first, later):
    with pytest.raises(InputError, match=r"floats|range from|fractions"):
        CheckinSequencer().fit(table("ab", poi=first)).partial_fit(
            table("ab", poi=later)
        )


def test_a_travellers_history_keeps_its_order_in_a_naive_model():
    places = {"lat": [35.68, 21.3], "lon": [139.77, -157.85]}  # Tokyo, then Honolulu
    model = make_baseline("recency").fit(table("ab", **places))
    trip = table(
        "ab", **places, time=["2024-06-02 20:00+09:00", "2024-06-02 09:00-10:00"]
    )
    for rows in (trip, trip[::-1]):
        ranked = model.predict_topk(rows, at="2024-06-02 10:00", explain=True)
        assert ranked["poi"].tolist() == ["b", "a"]
        assert ranked["since_last_visit"][0] == pd.Timedelta("1h")


@pytest.mark.parametrize(
    "columns",
    [
        {"time": pd.to_datetime(["2023-07-04 01:10"], utc=True), "utc_offset": -300},
        {"time": pd.to_datetime(["2023-07-03 20:10"]).tz_localize("America/Chicago")},
    ],
)
def test_the_clock_is_known_without_coordinates(columns):
    X = CheckinSequencer().fit_transform(pd.DataFrame({"poi": ["a"]} | columns))
    assert str(pd.Timestamp(X.clock[0], unit="us")) == "2023-07-03 20:10:00"


def test_departures_help_and_a_targets_end_is_never_used():
    # When someone leaves tells where they go: early to a, late to b.
    rng = np.random.default_rng(0)
    late = rng.random(1_500) < 0.5
    pois = [poi for is_late in late for poi in ("c", "b" if is_late else "a")]
    rows = table(pois, np.arange(3_000) * 720, user=np.arange(3_000) // 100)
    rows["end"] = rows["time"] + pd.to_timedelta(np.repeat(1 + 8 * late, 2), "h")
    train, test = split_last(rows)
    model = make_mobility(random_state=0).fit(train)
    assert evaluate(model, test)["hit@1"] == 1
    assert evaluate(model, test.assign(end=test["time"])).equals(evaluate(model, test))
    still_there = train.assign(
        end=train["end"].mask(~train["user"].duplicated(keep="last"))
    )
    unsure = model.predict_topk(still_there, k=1)["score"]
    assert unsure.mean() < 0.7
    assert unsure.between(0.3, 0.9).all()
    with pytest.raises(InputError, match=r"'end', row 0.*before the visit's time"):
        model.fit(train.assign(end=train["time"] - pd.Timedelta("1s")))


@pytest.mark.parametrize("crs", [4326, 3857, 32632])
def test_geodataframes_in_any_crs(crs, train):
    points = geopandas.points_from_xy(train["lon"], train["lat"], crs=4326).to_crs(crs)
    frame = geopandas.GeoDataFrame(
        train.drop(columns=["lat", "lon", "category"]), geometry=points
    )
    venues = frame.drop_duplicates("poi")[["poi", "geometry"]].assign(private=False)
    ranked = (
        make_baseline("markov", pois=venues).fit(frame).predict_topk(frame, radius_km=2)
    )
    expected = (
        make_baseline("markov", min_visitors=1)
        .fit(train.drop(columns="category"))
        .predict_topk(train, radius_km=2)
    )
    assert_frame_equal(ranked, expected, atol=1e-7)


def test_a_lazy_frame_named_columns_and_set_output(train, held_out):
    names = {"user": "who"}
    pipe = make_sanst(columns=names, dim=4, max_epochs=1, random_state=0)
    pipe = Pipeline(
        [("same", FunctionTransformer(feature_names_out="one-to-one")), *pipe.steps]
    )
    theirs = train.rename(columns=names)
    expected = pipe.set_output(transform="pandas").fit(theirs).predict_topk()
    lazy = pl.from_pandas(theirs).lazy()
    assert_frame_equal(pipe[1:].fit(lazy).predict_topk(), expected)
    assert [len(part) for part in split_last(lazy, columns=names)] == [
        len(train) - 40,
        40,
    ]


def test_predict_gives_a_row_for_every_row():
    model = make_baseline("popular").fit(table("ab", user=["x", "y"]))
    assert model.predict(table("aa", [900, 901], ["new", "x"])).tolist() == [None, "a"]


@pytest.mark.parametrize(
    "settings",
    [
        {"char_dim": 2048, "geohash_dim": 2048},
        {"dim": 2048, "n_blocks": 16},
        {"dim": 512, "loss": "bce", "n_negatives": 4096},
    ],
)
def test_networks_too_large_for_memory_are_refused(settings, train):
    with pytest.raises(InputError, match=r"at most|past the limit"):
        make_sanst(**settings).fit(train)


def test_common_slips_name_their_cure():
    visits = table("abab")
    model = small("popular").fit(visits)
    with pytest.raises(InputError, match=r"users=\[7\]"):
        model.predict_topk(7)
    with pytest.raises(InputError, match="VisitFinder"):
        small("popular").fit(visits.drop(columns="poi"))
    with pytest.raises(TypeError, match="make_forecaster"):
        model.predict_footfall("2024-06-01", "2024-06-02")
