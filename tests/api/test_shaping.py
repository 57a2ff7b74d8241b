"""Shaping a list, for every kind of model, against sorting and counting by hand."""

from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from poiest import InputError, InputWarning, make_baseline, make_checkins
from poiest._primitives.warn import collected_notices
from tests.models import small, table

VENUES = pd.DataFrame(
    {
        "poi": list("abcdef"),
        "category": [
            "Sushi Restaurant",
            "Restaurants, Bars",
            ["Bars", "Museum"],
            "Subway",
            None,
            "Museums, Zoos, and Parks; Sights",
        ],
        "price": [1, 2, 3, None, 4, 2],
        "private": False,
    }
)
CROWD = table("aaaaaabbbbbccccdddeef")


@pytest.fixture(scope="module")
def popular():
    return make_baseline("popular", pois=VENUES).fit(CROWD)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"where": {"category": {"contains": "RESTAURANT"}}}, "ab"),
        ({"where": {"category": {"contains": ["sushi", "zoo"]}}}, "af"),
        ({"where": {"category": "Bars"}}, "bc"),
        ({"where": {"category": "Museums, Zoos, and Parks"}}, "f"),
        ({"where": {"category": {"not": ["Subway", "Bars"]}}}, "aef"),
        ({"where": {"category": {"not": {"contains": "museum"}}}}, "abde"),
        ({"where": {"price": {"min": 2, "max": 3}}}, "bcf"),
        ({"where": {"price": {"max": 2}, "category": {"not": "Bars"}}}, "af"),
        ({"where": {"private": False}}, "abcdef"),
        ({"exclude": ["a", "c", "nowhere"]}, "bdef"),
        ({"exclude": {"ann": ["b"], "bob": ["a"]}}, "acdef"),
        ({"exclude": {"bob": ["a"]}}, "abcdef"),
        ({"max_per": {"category": 1}}, "abdef"),
        ({"max_per": {"price": 1}, "exclude": ["a"], "k": 4}, "bcde"),
    ],
)
def test_cases_worked_out_by_hand(popular, options, expected):
    assert "".join(popular.predict_topk(users=["ann"], **options)["poi"]) == expected
    k = options.pop("k", 10)
    if not isinstance(options.get("exclude"), dict):
        in_a_table = popular.predict_topk(requests=[{"user": "ann"} | options], k=k)
        assert "".join(in_a_table["poi"]) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"novelty": 2}, "novelty=2 is not allowed"),
        ({"max_per": {"category": 0}}, "max_per=0 is not allowed"),
        ({"max_per": {"cuisine": 1}}, "max_per= names 'cuisine'"),
        ({"max_per": 2}, "not a dict"),
        ({"exclude": "a"}, "not a list"),
        ({"where": {"price": {"under": 2}}}, "never evaluated"),
        ({"where": {"price": {"max": "cheap"}}}, "not a number"),
        ({"where": {"category": {"min": 1}}}, "holds no numbers"),
    ],
)
def test_bad_shaping(popular, options, message):
    with pytest.raises(InputError, match=message):
        popular.predict_topk(users=["ann"], **options)


def test_private_is_a_column_without_a_catalogue():
    model = make_baseline("popular").fit(table("aaab", user=list("xyzx")))
    for private, expected in [(False, ["a"]), (True, ["b"])]:
        ranked = model.predict_topk(users=["x"], k=1, where={"private": private})
        assert ranked["poi"].tolist() == expected


@pytest.fixture(scope="module", params=["frequency", "sanst", "mobility"])
def model(request):
    return small(request.param).fit(make_checkins(150, 600, 5_000))


@given(
    st.integers(0, 149),
    st.sampled_from([0, 0.4, 1]),
    st.sampled_from([None, 1, 3]),
    st.integers(0, 30),
    st.sampled_from([{}, {"near": (48.0, 11.0)}]),
)
def test_a_list_is_the_whole_ranking_reordered_and_thinned(
    model, user, novelty, most, n_excluded, question
):
    question = question | {"users": [user]}
    every = model.predict_topk(k=9_999, where={"closed": False}, **question)
    every = model.predict_topk(k=len(every), **question)
    pois, excluded = model[0].sequences_.pois, every["poi"].head(n_excluded).tolist()
    code, merit = pois.ids.get_indexer(every["poi"]), every["score"].to_numpy()
    if "Counting" in type(model[-1]).__name__:
        merit = np.log(merit + ("near" not in question) / pois.count.sum())
        merit -= novelty * np.log1p(pois.count[code])
    else:
        merit = np.log(merit) if model[-1].gives_probabilities else merit
        merit = merit - novelty * np.log1p(pois.visitors[code])
    every, shown, expected = every.assign(merit=merit), Counter(), []
    for row in every.sort_values("merit", ascending=False).itertuples():
        if row.poi not in excluded and shown[row.category] < (most or np.inf):
            shown[row.category] += 1
            expected.append(row.merit)
    shaped = model.predict_topk(
        novelty=novelty,
        max_per=most and {"category": most},
        exclude=excluded,
        **question,
    )
    found = every.set_index("poi").loc[shaped["poi"]]
    np.testing.assert_allclose(found["merit"], expected[:10], atol=1e-4)
    np.testing.assert_allclose(shaped["score"], found["score"], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("novelty", [0, 0.5])
def test_excluding_a_page_gives_the_next(model, novelty):
    both = model.predict_topk(users=[3, 4], k=20, novelty=novelty)
    first = both[both["rank"] <= 10].groupby("user")["poi"].agg(list)
    second = model.predict_topk(users=[3, 4], exclude=first.to_dict(), novelty=novelty)
    expected = both[both["rank"] > 10].reset_index(drop=True)
    assert_frame_equal(second.drop(columns="rank"), expected.drop(columns="rank"))


def test_near_is_evidence_for_every_model(model):
    pois = model[0].sequences_.pois
    quiet = np.flatnonzero(pois.public)[pois.count[pois.public].argmin()]
    near = pois.lat[quiet], pois.lon[quiet]
    best = model.predict_topk(users=[0], k=1, near=near, spread_km=0.005)
    assert best["poi"].tolist() == [pois.ids[quiet]]


def test_a_time_that_can_change_nothing_is_reported(popular):
    with pytest.warns(InputWarning, match="at= changes nothing"):
        popular.predict_topk(users=["ann"], k=1, at="2025-01-01")


@given(
    st.lists(st.sets(st.sampled_from("wxyz")), min_size=2, max_size=6),
    st.integers(1, 4),
)
def test_max_per_gives_k_rows_whenever_k_can_be_had(cells, k):
    pois = list("abcdef"[: len(cells)])
    venues = pd.DataFrame({"poi": pois, "category": [sorted(c) for c in cells]})
    venues.loc[len(venues)] = ["g", ["w"]]
    cells = dict(zip(venues["poi"], venues["category"], strict=True))
    model = make_baseline("popular", pois=venues.assign(private=False)).fit(table(pois))
    shown = model.predict_topk(k=k, max_per={"category": 1})["poi"].tolist()

    def keeps_caps(some):
        values = [value for poi in some for value in cells[poi]]
        return len(values) == len(set(values))

    lengths = (n for n in range(k + 1) if any(map(keeps_caps, combinations(cells, n))))
    assert keeps_caps(shown)
    assert len(shown) == max(lengths)


TEXTS = st.text("asSßẞﬁİiΣςé .*|(\\\n\0😀", max_size=4)


@given(st.lists(TEXTS.map("<{}>".format), min_size=6, max_size=6), st.lists(TEXTS))
def test_contains_is_pythons_search_in_folded_text(names, parts):
    model = make_baseline("popular", pois=VENUES.assign(name=names)).fit(CROWD)

    def having(part):
        pairs = zip("abcdef", names, strict=True)
        return {poi for poi, name in pairs if part.casefold() in name.casefold()}

    with collected_notices() as notices:
        found = model.predict_topk(where={"name": {"contains": parts}})
    assert set(found["poi"]) == set().union(*map(having, parts))
    unknown = [repr(part) for part in parts if not having(part)]
    assert len(notices) == bool(unknown)
    assert not unknown or unknown[0] in str(notices[0])


@pytest.mark.filterwarnings("ignore:.*no POI has")
@pytest.mark.parametrize("most", [list(map(str, range(999))), ["ΐ" * 29_997]])
def test_contains_has_limits_over_all_columns(popular, most):
    where = {"category": {"contains": "bar"}, "price": {"not": {"contains": most}}}
    assert set(popular.predict_topk(where=where)["poi"]) <= set("bc")
    with pytest.raises(InputError, match="where= is past the limit"):
        popular.predict_topk(where=where | {"category": {"contains": ["bar", "s"]}})
