"""From tables to sequences: histories, times, ids and bad input."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from poiest import CheckinSequencer, filter_checkins, split_last
from tests.models import small, table


def histories(X):
    spans = zip(X.queries.start, X.queries.stop, strict=True)
    return ["".join(X.pois.ids[X.poi[start:stop]]) for start, stop in spans]


rows = st.lists(
    st.tuples(st.integers(0, 2), st.sampled_from("abcde"), st.integers(0, 6)),
    min_size=1,
    max_size=12,
)


def frame(triples):
    user, poi, minutes = zip(*triples, strict=True)
    return table(poi, minutes, user)


@given(rows, rows)
def test_a_history_is_the_fitted_past_then_the_earlier_rows(fitted, asked):
    asked = [row for row in asked if row not in fitted] or [(0, "a", 7)]
    expected = []
    for i, (user, _, time) in enumerate(asked):
        past = [(t, p) for u, p, t in fitted if u == user and t <= time]
        past += [
            (t, p)
            for j, (u, p, t) in enumerate(asked)
            if u == user and (t, j) < (time, i)
        ]
        expected.append("".join(p for _, p in sorted(past, key=lambda row: row[0])))
    assert (
        histories(CheckinSequencer().fit(frame(fitted)).transform(frame(asked)))
        == expected
    )


@given(rows, rows)
def test_partial_fit_remembers_what_one_fit_would(first, second):
    new = list(reversed(second))
    for row in first:  # a row that is remembered already counts once
        if row in new:
            new.remove(row)
    users = sorted({user for user, _, _ in first + second})
    in_parts = CheckinSequencer().partial_fit(frame(first)).partial_fit(frame(second))
    at_once = CheckinSequencer().fit(frame(first + new[::-1]))
    assert histories(in_parts.transform_users(users)) == histories(
        at_once.transform_users(users)
    )


def test_sequences_are_immutable_and_picklable():
    X = CheckinSequencer().fit_transform(table("abc"))
    with pytest.raises(ValueError, match="read-only"):
        X.poi[0] = 1
    with pytest.raises(AttributeError):
        X.max_len = 3
    assert histories(pickle.loads(pickle.dumps(X))) == ["", "a", "ab"]


def test_a_poi_gets_its_commonest_then_earliest_description():
    checkins = table("aaabb", [0, 1, 2, 9, 8], lat=[1, 2, 2, 3, 4], lon=[5, 6, 6, 7, 8])
    checkins["category"] = [None, None, "Bar", "Gym", "Spa"]
    pois = CheckinSequencer().fit(checkins).sequences_.pois
    described = pd.DataFrame(pois.describe(np.arange(2))).sort_values("poi")
    assert described.to_numpy().tolist() == [["a", 2, 6, "Bar"], ["b", 4, 8, "Spa"]]


UTC = pd.Series(pd.to_datetime(["2024-03-10 06:30", "2024-03-10 07:30"], utc=True))


@pytest.mark.parametrize(
    "time",
    [
        UTC,
        UTC.dt.tz_convert("Asia/Tokyo").dt.as_unit("ns"),
        UTC.dt.as_unit("s").astype(int),
        UTC.dt.as_unit("ms").astype(int).astype(float),
        UTC.dt.as_unit("ns").astype(int),
        pd.Series(["2024-03-10T01:30-05:00", "2024-03-10 07:30:00Z"]),
        pd.Series([UTC[0].tz_convert("Asia/Tokyo"), UTC[1]], dtype=object),
    ],
)
def test_intervals_come_from_instants_and_clocks_from_the_place(time):
    # New York's clocks jump an hour between these two check-ins.
    X = CheckinSequencer().fit_transform(table("ab", lat=40.7, lon=-74.0, time=time))
    assert np.diff(X.time).tolist() == [3600 * 10**6]
    assert pd.to_datetime(X.clock, unit="us").strftime("%H:%M").tolist() == [
        "01:30",
        "03:30",
    ]


def test_naive_and_aware_tables_meet_on_one_timeline():
    aware = table("ab", lat=40.7, lon=-74.0, time=UTC)
    naive = aware.assign(time=pd.to_datetime(["2024-03-10 01:30", "2024-03-10 03:30"]))
    for fitted, asked in [(aware, naive), (naive, aware)]:
        sequencer = CheckinSequencer().fit(fitted)
        assert (
            sequencer.transform_history(asked).time.tolist()
            == sequencer.sequences_.time.tolist()
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop(columns="poi"), "Column 'poi' is missing.*columns="),
        (lambda t: t.head(0), "empty"),
        (
            lambda t: t.assign(user=["x", None, None]),
            r"'user', row 11 \(iloc 1\).*missing id",
        ),
        (lambda t: t.assign(poi=["a", "b", ""]), "'poi', row 12.*missing id"),
        (lambda t: t.assign(poi=[7, "7", 8]), "'poi' mixes text"),
        (
            lambda t: t.assign(time=[t["time"][10], pd.NaT, pd.NaT]),
            "'time', row 11.*missing",
        ),
        (lambda t: t.assign(time="01/02/2024"), "'time', row 10.*ISO 8601"),
        (
            lambda t: t.assign(time=["2024-01-01 10:00Z"] * 2 + ["2024-01-02"]),
            "row 12.*offset",
        ),
        (lambda t: t.assign(time=[1.7e9, 1.7e12, 1.7e9]), "row 11.*one unit"),
        (lambda t: t.assign(lat=[1, 103.8, 1]), "'lat', row 11.*swapped"),
        (lambda t: t.assign(lon=[1, 1, 181]), "'lon', row 12"),
        (lambda t: t.assign(lat=[1, np.nan, 1]), "'lat', row 11.*missing"),
        (lambda t: t.assign(lon=["1", "east", "1"]), "'lon', row 11.*not a number"),
        (lambda t: pd.concat([t, t["lat"]], axis=1), "'lat' occurs twice"),
    ],
)
def test_bad_tables_name_the_column_and_row(change, message):
    with pytest.raises(ValueError, match=message):
        CheckinSequencer().fit(change(table("abc").set_axis([10, 11, 12])))


def test_an_unknown_poi_keeps_its_coordinates_which_some_models_need():
    sequencer = CheckinSequencer().fit(table("ab"))
    X = sequencer.transform_history(table("az"))
    assert X.pois.lat[X.poi].tolist() == [0, 0.25]
    with pytest.raises(ValueError, match=r"SANSTRecommender needs coordinates.*'z'"):
        small("sanst").fit(table("abab")).predict_topk(table("az")[["poi", "time"]])


@pytest.mark.parametrize(
    ("fitted", "matches"), [(["7", "8"], True), (["007", "8"], False)]
)
def test_numbers_match_text_only_when_that_is_safe(fitted, matches):
    sequencer = CheckinSequencer().fit(table("ab", poi=fitted))
    if matches:
        assert len(sequencer.transform(table("ab", poi=[7, 8])).pois) == 2
    else:
        with pytest.raises(ValueError, match="fitted on text"):
            sequencer.transform(table("ab", poi=[7, 8]))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_polars_and_arrow_tables(convert, city, train, held_out):
    theirs, their_test = split_last(convert(city))
    model, expected = small("markov").fit(theirs), small("markov").fit(train)
    assert_frame_equal(model.predict_topk(theirs), expected.predict_topk(train))
    assert model.score(their_test) == expected.score(held_out)


def test_mapped_column_names(train):
    names = {"user": "who", "poi": "where", "time": "when", "lat": "y", "lon": "x"}
    renamed = train.rename(columns=names)
    model = small("markov").set_params(sequence__columns=names).fit(renamed)
    assert_frame_equal(
        model.predict_topk(renamed), small("markov").fit(train).predict_topk(train)
    )


@given(rows, st.integers(0, 3), st.integers(0, 2))
def test_filter_checkins_against_a_plain_loop(triples, checkins, visitors):
    kept = everything = frame(triples)
    for _ in triples:
        kept = kept[kept.groupby("poi")["user"].transform("nunique") >= visitors]
        kept = kept[kept.groupby("user")["poi"].transform("size") >= checkins]
    minimums = {"min_user_checkins": checkins, "min_poi_users": visitors}
    if kept.empty:
        with pytest.raises(ValueError, match="No check-in is left"):
            filter_checkins(everything, **minimums)
        return
    result, report = filter_checkins(everything, **minimums, return_report=True)
    assert_frame_equal(result, kept)
    assert report["checkins"] == len(everything) - len(kept)
    assert report["pois"] == everything["poi"].nunique() - kept["poi"].nunique()


def test_filter_checkins_says_what_it_removed():
    with pytest.warns(UserWarning, match="removed 1 check-ins, 1 users and 1 POIs"):
        filter_checkins(
            table("aab", user=[1, 1, 2]), min_user_checkins=2, min_poi_users=1
        )


def test_a_wrong_mapping_is_an_error(train):
    with pytest.raises(ValueError, match="Column 'kind' is missing"):
        CheckinSequencer(columns={"category": "kind"}).fit(train)
    sequencer = CheckinSequencer(columns={"user": "who"})
    with pytest.raises(ValueError, match="Column 'who' is missing"):
        sequencer.fit(train.rename(columns={"user": "who"})).transform_history(train)


@pytest.mark.parametrize("backend", ["pyarrow", "numpy_nullable"])
def test_other_pandas_dtypes(backend, train):
    train = train.assign(
        poi="p" + train["poi"].astype(str), time=train["time"].dt.tz_localize("UTC")
    )
    theirs = train.convert_dtypes(dtype_backend=backend)
    expected = small("frequency").fit(train).predict_topk(train)["poi"].tolist()
    assert (
        small("frequency").fit(theirs).predict_topk(theirs)["poi"].tolist() == expected
    )
    assert (
        small("frequency").fit(train).predict_topk(theirs)["poi"].tolist() == expected
    )
