"""Ranking, filters and explanations, on cases worked out by hand."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.exceptions import NotFittedError

from poiest import make_baseline, predict_topk
from poiest._engine.ranking import rank_among
from poiest._primitives.selection import best_in_rows
from tests.models import table

# Popularity: a 5, b 4, c 3, d 2, e 1. Neighbouring letters are 1.11 km apart.
CROWD = table("aaaaabbbbcccdde", user="bob")
HISTORY = table("dcd")


@pytest.fixture(scope="module")
def popular():
    return make_baseline("popular", min_visitors=1).fit(CROWD)


def order(ranked):
    return "".join(ranked["poi"])


@given(
    arrays(
        float,
        st.tuples(st.integers(1, 4), st.integers(1, 30)),
        elements=st.sampled_from([-np.inf, 0, 1, 2]),
    ),
    st.integers(1, 35),
)
def test_top_k_and_ranks_follow_a_stable_sort(scores, k):
    rows, columns = best_in_rows(scores, k)
    for row, line in enumerate(scores):
        expected = [i for i in np.argsort(-line, kind="stable") if line[i] > -np.inf]
        assert columns[rows == row].tolist() == expected[:k]
        assert [rank_among(line, i) for i in expected] == list(
            range(1, len(expected) + 1)
        )


@pytest.mark.parametrize(
    ("name", "history", "expected"),
    [
        ("popular", "dcd", "abcde"),
        ("frequency", "edcd", "dceab"),
        ("frequency", "zzc", "zcabde"),
        ("recency", "ddce", "ecdab"),
        ("markov", "ac", "cdabe"),
        ("markov", "az", "abcde"),
    ],
)
def test_counting_baselines(name, history, expected):
    assert (
        order(
            make_baseline(name, min_visitors=1).fit(CROWD).predict_topk(table(history))
        )
        == expected
    )


def test_visits_fade_with_a_half_life():
    model = make_baseline("frequency", half_life=1, min_visitors=1).fit(CROWD)
    ranked = model.predict_topk(table("ddce"))
    assert order(ranked) == "ecdab"
    counts, share = [1, 1 / 2, 1 / 4 + 1 / 8, 0, 0], np.array([1, 3, 2, 5, 4]) / 15
    np.testing.assert_allclose(ranked["score"], counts + share)
    with pytest.raises(ValueError, match="half_life applies to strategy='frequency'"):
        make_baseline("markov", half_life=1).fit(CROWD)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, "ab"),
        ({"candidates": ["e", "c", "d"]}, "cd"),
        ({"candidates": {"e", "c"}, "exclude_visited": True}, "e"),
        ({"near": (0.04, 0), "radius_km": 1.2}, "ed"),
        ({"radius_km": 1.2}, "cd"),
        ({"radius_km": 2.3, "exclude_visited": True}, "be"),
        ({"near": (50, 50), "radius_km": 1}, ""),
    ],
)
def test_filters_apply_before_the_cut(popular, filters, expected):
    assert order(popular.predict_topk(HISTORY, k=2, **filters)) == expected


def test_columns_and_user_order(popular):
    ranked = popular.predict_topk(table("abc", user=["zoe", "al", "zoe"]), k=2)
    assert ranked.columns.tolist() == ["user", "rank", "poi", "score", "lat", "lon"]
    assert ranked["user"].tolist() == ["zoe", "zoe", "al", "al"]


def test_explain_gives_plain_facts(popular):
    facts = popular.predict_topk(
        HISTORY, at="2024-05-01 05:00", explain=True
    ).set_index("poi")
    assert facts["visits"].tolist() == [0, 0, 1, 2, 0]
    hours = facts["since_last_visit"] / pd.Timedelta(hours=1)
    np.testing.assert_array_equal(hours, [np.nan, np.nan, 4, 3, np.nan])
    np.testing.assert_allclose(
        facts["distance_km"], 1.112 * np.array([3, 2, 1, 0, 1]), atol=1e-3
    )


def test_at_can_differ_by_user(popular):
    at = {"al": "2024-05-03", "zoe": "2024-05-02"}
    ranked = popular.predict_topk(
        table("aa", [0, 0], ["zoe", "al"]), k=1, at=at, explain=True
    )
    assert ranked["since_last_visit"].dt.days.tolist() == [1, 2]


def test_unknown_users_and_candidates_are_reported(popular):
    with pytest.warns(UserWarning, match="no remembered check-ins, first 'eve'"):
        assert order(popular.predict_topk(users=["eve"], k=2)) == "ab"
    with pytest.warns(UserWarning, match="does not know.*'q'"):
        assert order(popular.predict_topk(HISTORY, candidates=["q", "b"])) == "b"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k=0 is not allowed"),
        ({"k": 10**9}, "at most 10,000,000"),
        ({"users": ["bob"]}, "not both"),
        ({"spread_km": 1}, "around a point"),
        ({"near": (103, 1), "radius_km": 1}, "swapped"),
        ({"radius_km": -1}, "radius_km=-1 is not allowed"),
        ({"candidates": [1]}, "Convert the ids"),
        ({"at": "tomorrow"}, "at='tomorrow' is not"),
        ({"at": "2020-01-01"}, "before the last check-in of user 'ann'"),
        ({"at": {"eve": "2025-01-01"}}, "one entry for each user"),
    ],
)
def test_bad_options(popular, options, message):
    with pytest.raises(ValueError, match=message):
        popular.predict_topk(HISTORY, **options)


def test_a_huge_result_is_refused():
    wide = table("a" * 8_000, user=range(8_000), poi=range(8_000))
    with pytest.raises(ValueError, match="past the limit"):
        make_baseline("popular").fit(wide).predict_topk(wide, k=8_000)


def test_what_is_not_a_fitted_pipeline(popular):
    with pytest.raises(NotFittedError):
        make_baseline("popular").predict_topk(HISTORY)
    with pytest.raises(TypeError, match="Expected a Pipeline"):
        predict_topk(popular[-1], HISTORY)
    with pytest.raises(TypeError, match="after CheckinSequencer"):
        popular[-1].fit(CROWD)


@pytest.mark.parametrize("user", ["ann", "newcomer"])
@pytest.mark.filterwarnings("ignore::poiest.InputWarning")
def test_distances_are_from_the_point_asked_about(user):
    model = make_baseline("popular", min_visitors=1).fit(table("abc"))
    ranked = model.predict_topk(users=[user], near=(0, 0), explain=True).set_index(
        "poi"
    )
    km = ranked["distance_km"][["a", "b", "c"]].tolist()
    assert km == pytest.approx([0, 1.112, 2.224], abs=1e-3)
