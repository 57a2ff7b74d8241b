"""Search by words and by meaning, and conditions on purposes."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poiest import InputError, InputWarning, make_baseline, make_checkins
from tests.models import small, small_bundle

pytestmark = pytest.mark.filterwarnings("ignore:.*no remembered check-ins")

VENUES = pd.DataFrame(
    [
        ("ippudo", "Ippudo Ramen", "Restaurant", "japanese;noodle"),
        ("joes", "Joe's Pizza", "Pizza Place", None),
        ("joes bar", "Joe's", "Bar", None),
        ("slice", "Slice", "Pizza Place", None),
        ("lumi", "Lumi", "Café", None),
        ("sushi", "回転寿司", "Restaurant", None),
        ("gelato", "Grom", "Ice Cream Shop", None),
        ("odeon", "Odeon", "Movie Theater", None),
        ("park", "Bryant Park", "Park", None),
        ("inn", "Park Hotel", "Hotel", None),
    ],
    columns=["poi", "name", "category", "cuisine"],
).assign(lat=48 + np.arange(10) / 1000, lon=11.0, private=False)
FLAT = {"poi": "flat", "name": "Secret Pizza", "category": "Home", "lat": 48, "lon": 11}
VISITS = pd.DataFrame(
    [{"user": u, "poi": p} for u in "abc" for p in ("slice", "joes bar")]
    + [{"user": "ana"} | FLAT]
).assign(time=pd.date_range("2024-05-06", periods=7, freq="h"))


@pytest.fixture(scope="module")
def model():
    return make_baseline("popular", pois=VENUES).fit(VISITS)


def found(model, query, user="a", **options):
    return model.predict_topk(users=[user], query=query, **options)["poi"].tolist()


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("cafe", ["lumi"]),
        ("CAFÉS", ["lumi"]),
        ("noodles", ["ippudo"]),
        ("the ramen", ["ippudo"]),
        ("寿司", ["sushi"]),
        ("寿", ["sushi"]),
        ("pizzas", ["slice", "joes"]),
    ],
)
def test_words_match_however_they_are_spelled(model, query, expected):
    assert found(model, query) == expected


def test_more_words_come_first_and_scores_stay(model):
    ranked = model.predict_topk(users=["a"], query="joe's pizza").set_index("poi")
    assert ranked.index[0] == "joes"
    assert set(ranked.index[1:]) == {"slice", "joes bar"}
    plain = model.predict_topk(users=["a"], k=99).set_index("poi")
    assert ranked["score"].equals(plain["score"][ranked.index])


def test_an_unknown_word_is_reported_and_passed_over(model):
    with pytest.warns(InputWarning, match="'Cheap'"):
        assert found(model, "Cheap ramen") == ["ippudo"]


def test_a_private_places_words_are_unknown_to_strangers(model):
    with pytest.warns(InputWarning, match="'secret'"):
        assert found(model, "secret") == []
    assert found(model, "secret", user="ana") == ["flat"]
    with pytest.warns(InputWarning, match="Check its spelling"):
        model.predict_topk(users=["a"], where={"name": "Secret Pizzza"})


def test_the_index_follows_the_catalogue(model):
    model = make_baseline("popular", pois=VENUES).fit(VISITS)
    assert found(model, "grom") == ["gelato"]
    changes = pd.DataFrame({"poi": ["gelato", "new"], "name": ["Amorino", "Grom"]})
    model.partial_fit(pois=changes).forget(["ana"])
    assert (found(model, "grom"), found(model, "amorino")) == (["new"], ["gelato"])


def test_each_request_has_its_own_query(model):
    requests = pd.DataFrame({"user": "a", "query": ["ramen", " ", "cafe"]})
    ranked = model.predict_topk(requests=requests, k=1)
    assert ranked["poi"].tolist() == ["ippudo", found(model, None)[0], "lumi"]


@pytest.mark.parametrize("query", [7, ["ramen"], "x" * 1001])
def test_a_query_is_a_short_text(model, query):
    with pytest.raises(InputError, match="query"):
        found(model, query)


@pytest.mark.parametrize(
    ("value", "meant"), [("cafe", "Café"), ("Piza Place", "Pizza Place")]
)
def test_a_value_that_matches_nothing_names_the_nearest(model, value, meant):
    with pytest.warns(InputWarning, match=f"Did you mean '{meant}'"):
        model.predict_topk(users=["a"], where={"category": value})


class Encoder:
    def encode(self, texts):
        return [
            [1, 0] if text in ("helado", "Ice Cream Shop") else [0, 1] for text in texts
        ]


def test_any_encoder_can_match_by_meaning(model):
    assert found(model, "helado", text_model=Encoder()) == ["gelato"]
    with pytest.raises(InputError, match="text_model"):
        found(model, "helado", text_model=5)


def test_a_real_model_matches_by_meaning(model):
    pytest.importorskip(
        "sentence_transformers", reason="the text extra is not installed"
    )
    name = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            assert found(model, "helado", text_model=name) == ["gelato"]
        except InputError:
            pytest.skip("the text model cannot be downloaded")
        assert found(model, "see a film", text_model=name) == ["odeon"]
        assert found(model, "with wifi", text_model=name) == []


@pytest.fixture(scope="module", params=["mobility", "discovery"])
def city(request):
    rows = make_checkins(60, 700, 4_000)
    words = np.array(["red", "green", "blue", "old", "new"])
    names = [" ".join(words[[p % 5, p // 5 % 5]]) for p in rows["poi"]]
    return small(request.param).fit(rows.assign(name=names))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    words=st.sets(st.sampled_from(["red", "green", "blue"]), min_size=1),
    k=st.sampled_from([3, 40, 400]),
    user=st.integers(0, 59),
)
def test_a_list_is_in_order_of_words_and_then_of_scores(city, words, k, user):
    def n_words(ranked):
        return ranked["name"].map(lambda name: len(words & set(name.split())))

    asked = {"users": [user], "query": " ".join(sorted(words))}
    every = city.predict_topk(**asked, k=999)
    keys = list(zip(-n_words(every), -every["score"], strict=True))
    assert keys == sorted(keys)
    pois = city["sequence"].sequences_.pois
    matching = city.predict_topk(users=[user], candidates=pois.ids[pois.public], k=999)
    assert set(matching["poi"][n_words(matching) > 0]) <= set(every["poi"])
    assert n_words(every).min() > 0
    assert city.predict_topk(**asked, k=k)["poi"].tolist() == every["poi"][:k].tolist()


def test_every_question_with_conditions_takes_a_query():
    rows = make_checkins(40, 120, 2_000)
    app, window = small_bundle().fit(rows), ("2024-10-28", "2024-10-30")
    cafe = rows.query("category == 'Cafe'")["poi"].mode()[0]
    answers = [
        app.predict_new_places(users=[1], query="bars"),
        app.predict_similar([cafe], query="bars"),
        app.plan_trip((48, 11), n_stops=1, query="bars")[1:],
        app.predict_visits(*window, users=[1], query="bars"),
        app.predict_footfall(*window, query="bars"),
    ]
    assert [set(answer["category"]) for answer in answers] == [{"Bar"}] * 5


def test_a_purpose_is_a_column_that_shows_when_it_is_named(model):
    assert "purpose" not in model.predict_topk(users=["a"])
    food = model.predict_topk(users=["a"], where={"purpose": "food"})
    assert set(food["poi"]) == {"ippudo", "joes", "slice", "lumi", "sushi", "gelato"}
    assert set(food["purpose"]) == {"food"}
    assert model.predict_topk(users=["a"], max_per={"purpose": 1})["purpose"].is_unique


def test_the_catalogues_purpose_comes_first_and_can_make_a_home():
    stated = {"lumi": " Work", "odeon": "home", "park": "leisure"}
    venues = VENUES.drop(columns="private").assign(purpose=VENUES["poi"].map(stated))
    with pytest.warns(InputWarning, match="'leisure'"):
        model = make_baseline("popular", pois=venues).fit(VISITS)
    ranked = model.predict_topk(users=["a"], k=9, max_per={"purpose": 9})
    purposes = ranked.set_index("poi")["purpose"]
    assert purposes[["lumi", "park", "inn"]].tolist() == ["work", "leisure", "lodging"]
    assert "odeon" not in purposes
