"""Private places, models to hand on, and forgetting people."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from pandas.testing import assert_frame_equal
from sklearn.base import clone

from poiest import (
    FeatureGroup,
    InputError,
    InputWarning,
    Pipeline,
    POIColumn,
    UserColumn,
    VisitFinder,
    load,
    make_baseline,
    make_checkins,
    make_mobility,
    save,
)
from poiest._engine.crowd import DAY_ZERO
from poiest._primitives.time import DAY
from poiest._primitives.warn import collected_notices
from poiest.persistence._values import Record, decode
from poiest.recommenders import STRATEGIES
from tests.models import NAMES, small, table

pytestmark = pytest.mark.filterwarnings("ignore:Some answers have fewer")


def shown(model, user, **options):
    return set(model.predict_topk(users=[user], k=999, **options)["poi"])


@pytest.fixture(scope="module")
def town():
    """Simulated check-ins whose ids and names are easy to find in a file's bytes."""
    rows = make_checkins(31, 79, 1_900)  # sizes that no layer of a network has
    rows = rows.assign(
        user="person" + rows["user"].astype(str) + "!",
        poi="venue" + rows["poi"].astype(str) + "!",
        name=rows["name"] + "!",
        time=rows["time"]
        - (rows["time"].dt.day_of_year // 20 * 20) * pd.Timedelta("1D"),
    )
    busiest = rows["poi"] == rows["poi"].value_counts().index[2]
    return rows.assign(category=rows["category"].mask(busiest, "Home (private)"))


def private_or_rare(town):
    pois = town.groupby("poi").agg(
        people=("user", "nunique"), kind=("category", "first")
    )
    return pois.index[(pois["people"] < 5) | (pois["kind"].str.startswith("Home"))]


@pytest.mark.parametrize("name", ["mobility", "popular"])
def test_who_sees_which_place(name):
    visits = table("abcde" + "abcd" * 2, user=list("xxxxxyyyywwww"))
    visits["private"] = visits.index == 3
    visits["category"] = np.where(visits.index == 2, "Home (private)", "Bar")
    visits = pd.concat([visits, table("f", user="z"), table("g", user="x")])
    venues = pd.DataFrame({"poi": ["b", "g"], "private": [True, None]})
    model = small(name).set_params(sequence__pois=venues).fit(visits)
    # The catalogue makes b private and g public; c and d are marked; e has one visitor.
    assert shown(model, "z") == set("afg")
    assert shown(model, "y") == set("abcdg")
    assert shown(model, "z", candidates=list("bcde")) == set()
    assert shown(model, "z", near=(0.04, 0), radius_km=0.1) == set()
    assert set(model.predict_topk(visits.head(0), k=9)["poi"]) == set("ag")


def test_a_third_visitor_makes_a_place_public_until_forgotten():
    model = make_baseline("popular").fit(table("ababac", user=list("wwxxzz")))
    assert "b" not in shown(model, "z")
    assert "b" in shown(model.partial_fit(table("b", [999], "y")), "z")
    assert "b" not in shown(model.forget(["y"]), "z")


def test_a_short_answer_says_that_places_are_private():
    model = make_baseline("popular").fit(table("aaabc", user=list("wxyyy")))
    with pytest.warns(
        UserWarning, match="2 of the model's 3 are private.*min_visitors"
    ):
        assert len(model.predict_topk(users=["x"], k=2)) == 1


@pytest.mark.parametrize(
    ("category", "is_private"),
    [
        ("Home", True),
        ("Residential Building (Apartment / Condo)", True),
        ("Home / Work / Other:Home", True),
        ("Community and Government > Residential Building > Apartment or Condo", True),
        ("building=apartments", True),
        ("Home Goods Store", False),
        ("Furniture / Home Store", False),
        ("Opera House", False),
        ("Home & Garden, Shopping", False),
    ],
)
def test_categories_where_people_live(category, is_private):
    visits = table("aaab", user=list("wxyz"), category=[category] * 3 + ["Bar"])
    assert ("a" not in shown(make_baseline("popular").fit(visits), "z")) == is_private


FLAT = pd.concat(
    [
        table("aaaaab", user="owner!", name=["Flat 4b!"] * 5 + ["Bakery"]),
        table("bbbbb", user=["w!", "x!", "y!", "z!", "v!"], name="Bakery"),
    ],
    ignore_index=True,
).assign(lon=5.0)


def test_listing_a_flat_does_not_publish_it_but_vouching_does():
    model = make_baseline("popular").fit(FLAT)
    with pytest.warns(
        InputWarning, match=r"1 place\(s\) of the catalogue.*private=False"
    ):
        model.partial_fit(pois=pd.DataFrame({"poi": ["a"], "lat": 0.001, "lon": 5.0}))
    assert shown(model, "w!") == {"b"}
    model.partial_fit(pois=pd.DataFrame({"poi": ["a"], "private": False}))
    assert shown(clone(model).fit(FLAT), "w!") == {"a", "b"}


@pytest.mark.filterwarnings("ignore:1 place")
@pytest.mark.parametrize("index", [None, "user", ["user", "poi"]])
def test_a_catalogue_cut_from_check_ins_keeps_no_one(index, tmp_path):
    venues = FLAT.drop_duplicates("poi").assign(private=False)
    venues = venues if index is None else venues.set_index(index)
    model = make_baseline("popular", pois=venues).fit(FLAT)
    assert shown(model, "w!") == {"b"}
    save(model, tmp_path / "handed on", histories=False)
    save(model.forget(["owner!"]), tmp_path / "forgotten")
    for content in (*map(Path.read_bytes, tmp_path.iterdir()), pickle.dumps(model)):
        assert b"owner!" not in content
        assert b"Flat 4b!" not in content


@pytest.mark.filterwarnings("ignore:No POI is known")
@pytest.mark.parametrize("name", ["frequency", "mobility"])
@pytest.mark.parametrize("said", [{}, {"lat": 0.5, "lon": 0.5, "name": "Mine"}])
def test_a_stranger_who_names_a_home_gets_back_their_own_words(name, said):
    model = small(name).fit(FLAT)
    history = pd.DataFrame({"user": ["w!"], "poi": "a", "time": "2024-06-01"} | said)
    ranked = model.predict_topk(history, explain=True).set_index("poi")
    assert ranked.loc["a", ["lat", "lon", "name"]].dropna().to_dict() == said
    # Its distance from the bakery would give it away too.
    assert not ranked.loc["b", "distance_km"] < 2
    own = model.predict_topk(history.assign(user="owner!")).set_index("poi")
    assert own.loc["a", "name"] == "Flat 4b!"


def test_a_network_answers_an_anonymous_history_that_names_a_home():
    ranked = small("stuic_san").fit(FLAT).predict_topk(FLAT.head(6)[["poi", "time"]])
    assert ranked["poi"].tolist() == ["b"]


@pytest.mark.parametrize("later", [False, True])
def test_others_own_places_under_the_same_id_do_not_open_a_home(later):
    others = table("aa", [999, 999], ["p", "q"], lat=[0.3, 0.6])
    others = pd.concat(
        [others, table("bb", [0, 0], ["p", "q"])], ignore_index=True
    ).assign(lon=5.0)
    model = make_baseline("popular").fit(FLAT) if later else make_baseline("popular")
    with pytest.warns(InputWarning, match="Left out 2 check-in.*private place"):
        model.partial_fit(others if later else pd.concat([FLAT, others]))
    assert shown(model, "p") == shown(model, "w!") == {"b"}


def test_a_row_far_from_a_public_place_is_not_at_it():
    history = pd.DataFrame(
        {"poi": ["b"], "time": "2024-06-01", "lat": 40.0, "lon": 3.0}
    )
    with pytest.warns(InputWarning, match="No POI is known"):
        best = make_baseline("frequency").fit(FLAT).predict_topk(history, k=1)
    assert best[["poi", "lat"]].to_numpy().tolist() == [["b", 40.0]]


@pytest.mark.parametrize(
    ("private", "absent"),
    [
        ({"where": {"name": "Flat 4b!"}}, {"where": {"name": "Flat 9z!"}}),
        (
            {"where": {"name": {"contains": "4b"}}},
            {"where": {"name": {"contains": "9z"}}},
        ),
        ({"candidates": ["a"]}, {"candidates": ["n"]}),
    ],
)
def test_a_warning_does_not_tell_that_a_private_place_exists(private, absent):
    model = make_baseline("popular").fit(FLAT)

    def n_warnings(user, question):
        with collected_notices() as notices:
            model.predict_topk(users=[user], k=1, **question)
        return len(notices)

    assert n_warnings("w!", private) == n_warnings("w!", absent) == 1
    assert n_warnings("owner!", private) == 0


def test_old_rows_do_not_bring_a_forgotten_person_back_but_new_ones_do(tmp_path):
    save(make_baseline("frequency").fit(FLAT).forget(["owner!"]), tmp_path / "model")
    with pytest.warns(InputWarning, match="Passed over 6 old check-in"):
        model = load(tmp_path / "model").partial_fit(FLAT)
    assert b"owner!" not in pickle.dumps(model)
    assert model[0].sequences_.pois.ids.tolist() == ["b"]
    model.partial_fit(table("b", [9_999], "owner!"))
    assert "owner!" in model[0].sequences_.users


def test_a_first_partial_fit_trains_with_the_catalogue():
    venues = pd.DataFrame({"poi": ["b", "c"], "lat": 0.0, "lon": 0.0, "price": [1, 2]})
    model = make_mobility(features=[POIColumn("price")]).partial_fit(FLAT, pois=venues)
    assert "price/rank" in model[-1].feature_names_


def records(value):
    """Yield every record of a decoded file."""
    if isinstance(value, Record):
        yield value
        value = value.fields
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from records(item)


def contents(path):
    arrays = safetensors.numpy.load_file(path)
    return arrays, list(
        records(decode(json.loads(arrays["description"].tobytes()), arrays))
    )


@pytest.mark.parametrize("name", [name for name in NAMES if name != "ucf"])
def test_a_file_to_hand_on_holds_no_one(name, town, tmp_path):
    model, path = small(name), tmp_path / "model"
    if name == "mobility_with_sanst":  # a sequence model that was fitted beforehand
        model.set_params(model__sequence_model=small("fpmc").fit(town))
    before = model.fit(town).predict_topk()
    save(model, path, histories=False)
    assert_frame_equal(model.predict_topk(), before)
    content, (arrays, _) = path.read_bytes(), contents(path)
    hidden = town[town["poi"].isin(private_or_rare(town))]
    assert b"person" not in content
    for text in {*hidden["poi"], *hidden["name"], "Home (private)"}:
        assert text.encode() not in content
    for array in arrays.values():
        assert not np.isin(hidden["lat"], array).any()
        assert not np.isin(town["time"].dt.as_unit("us").astype(int), array).any()
        sizes = town["poi"].nunique(), town["user"].nunique()
        assert len(array) not in sizes or not array.any()
    history = town[town["user"] == "person3!"]
    ranked = load(path).predict_topk(history, k=999, candidates=town["poi"].unique())
    assert set(ranked["poi"]) - set(history["poi"]) == (
        set(town["poi"]) - set(hidden["poi"]) - set(history["poi"])
    )
    with pytest.raises(InputError, match="histories=False"):
        load(path).predict_topk(users=["person3!"])


@pytest.mark.parametrize("name", ["sanst", "stuic_san", "fpmc_lr", "prme_g", "poi2vec"])
def test_a_network_to_hand_on_scores_the_pois_left_as_before(name, town, tmp_path):
    model = small(name).fit(town)
    save(model, tmp_path / "model", histories=False)
    history = town[~town["poi"].isin(private_or_rare(town))].head(9).assign(user="new")
    after = (
        load(tmp_path / "model").predict_topk(history, k=999).set_index("poi")["score"]
    )
    before = model.predict_topk(history, k=999).set_index("poi")["score"]
    np.testing.assert_allclose(after, before[after.index], atol=1e-4)


def test_every_pair_and_day_that_is_handed_on_rests_on_five_people(town, tmp_path):
    town = town.sort_values(["user", "time"], kind="stable").assign(
        plan=town["user"] < "person2"
    )
    model = make_mobility(
        sequence_model=make_baseline("markov"),
        features=[UserColumn("plan")],
        max_epochs=1,
    )
    save(model.fit(town), tmp_path / "model", histories=False)
    loaded = load(tmp_path / "model")
    ids, last = loaded[0].sequences_.pois.ids, loaded[-1]
    rows = town.assign(poi=ids.get_indexer(town["poi"]))
    rows["next"] = rows.groupby("user")["poi"].shift(-1, fill_value=-1)
    rows["day"] = rows["time"].dt.as_unit("us").astype(int) // DAY + DAY_ZERO
    rows = rows[rows["poi"] >= 0]

    def shared(second):
        people = rows[rows[second] >= 0].groupby(["poi", second])["user"].nunique()
        return set(people.index[people >= 5])

    def pairs(tally):
        return set(zip(*tally.items()[:2], strict=True))

    counts = last.crowd_.counts
    assert pairs(counts.daily) == shared("day") != set()
    for moves in (
        counts.transitions,
        counts.travellers,
        last.sequence_model_[-1].moves_,
    ):
        assert pairs(moves) == shared("next") != set()
    visitors = rows.groupby("poi")["user"].agg(set)
    for a, b in zip(*last.crowd_.neighbours.nonzero(), strict=True):
        assert len(visitors[a] & visitors[b]) >= 5
    assert last.features_.groups[-1].visitors_.items()[2].min() >= 5


def test_a_catalogue_is_handed_on_without_private_venues_or_rare_counts(town, tmp_path):
    rare = town[town.groupby("poi")["user"].transform("nunique") < 5]
    venues = pd.DataFrame({"poi": rare["poi"].unique()[:2], "private": [True, False]})
    venues = venues.assign(note=pd.Categorical(["a secret", "public"]))
    save(
        make_baseline("popular", pois=venues).fit(town), tmp_path / "m", histories=False
    )
    content = (tmp_path / "m").read_bytes()
    assert b"a secret" not in content
    assert venues["poi"][0].encode() not in content
    ranked = load(tmp_path / "m").predict_topk(town.head(0), k=999).set_index("poi")
    assert ranked.loc[venues["poi"][1], "score"] == 0


class Counted(FeatureGroup):
    names = ["counted"]

    def fit(self, X):
        self.count_ = np.bincount(X.poi, minlength=X.n_known + 999)
        return self

    def transform(self, batch):
        return self.count_[batch.poi]


def test_what_might_describe_people_is_not_handed_on(town, tmp_path):
    with pytest.raises(InputError, match="Counted cannot be saved"):
        save(
            small("mobility", features=[Counted()]).fit(town),
            tmp_path / "m",
            histories=False,
        )
    with pytest.raises(InputError, match="No public POI has 5 visitors"):
        save(small("popular").fit(table("abc")), tmp_path / "m", histories=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", [*STRATEGIES, "ucf"])
def test_a_counting_model_forgets_exactly(name, town):
    gone = ["person3!", "person17!"]
    model = small(name).fit(town).forget(gone)
    expected = small(name).fit(town[~town["user"].isin(gone)])
    assert_frame_equal(model.predict_topk(k=999), expected.predict_topk(k=999))


def test_the_mobility_model_counts_as_if_they_had_never_been(town):
    model = small("mobility").fit(town).forget(["person3!"])
    expected = small("mobility").fit(town[town["user"] != "person3!"])
    expected[-1].net_ = model[-1].net_
    assert_frame_equal(model.predict_topk(k=20), expected.predict_topk(k=20))


@pytest.mark.parametrize("name", NAMES)
def test_a_forgotten_person_leaves_the_file(name, town, tmp_path):
    home = town.head(3).assign(
        poi="my flat", name="Flat 4b", lat=48.012345, category="Attic"
    )
    home["time"] += pd.Timedelta("1234567us")
    venues = pd.DataFrame(
        {"poi": ["my flat"], "private": [True], "owner": ["Landlord"]}
    )
    model = small(name).set_params(sequence__pois=venues).fit(pd.concat([town, home]))
    model.partial_fit(town.tail(1).assign(time=pd.Timestamp("2025-01-01")))
    stranger = town[town["user"] == "person9!"].tail(3).assign(user="new")
    before = model.predict_topk(stranger, k=999).set_index("poi")["score"]
    save(model.forget(home["user"].iloc[0]), tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    traces = [
        text.encode()
        for text in ("person0!", "my flat", "Flat 4b", "Attic", "Landlord")
    ]
    traces += [np.float64(48.012345).tobytes()]
    traces += [time.tobytes() for time in home["time"].to_numpy("datetime64[us]")]
    assert [trace for trace in traces if trace in content] == []
    if name in ("sanst", "stuic_san", "lstpm"):  # weights stay with their POIs
        after = (
            load(tmp_path / "model")
            .predict_topk(stranger, k=999)
            .set_index("poi")["score"]
        )
        np.testing.assert_allclose(after, before[after.index], atol=1e-4)


def test_forgetting_again_warns_and_forgetting_everyone_is_refused():
    model = make_baseline("popular").fit(table("ab", user=["x", "y"])).forget(["x"])
    with pytest.warns(UserWarning, match="does not remember, first 'x'"):
        model.forget(["x"])
    with pytest.raises(InputError, match="Delete the model"):
        model.forget(["y"])
    assert shown(model, "y") == {"b"}


def test_a_shared_place_keeps_nothing_of_where_a_forgotten_visitor_stood():
    fixes = table("a" * 8, [0, 10, 20, 30] * 2, user=list("xxxxyyyy"))
    fixes = fixes.drop(columns="poi").assign(lat=np.repeat([48, 48.0001], 4), lon=11.0)
    model = Pipeline([("visits", VisitFinder()), *make_baseline("popular").steps])
    with pytest.raises(InputError, match="no stay yet"):
        model.fit(fixes.head(2))
    ranked = model.fit(fixes).forget(["x"]).predict_topk(k=1)
    assert ranked["lat"].tolist() == [pytest.approx(48.0001, abs=1e-7)]


@pytest.mark.filterwarnings("ignore:1 place", "ignore:Passed over")
@pytest.mark.parametrize("has_guest", [False, True])
def test_forgetting_someone_does_not_publish_their_listed_home(has_guest, tmp_path):
    rows = pd.concat([FLAT, FLAT.head(int(has_guest)).assign(user="v!")])
    venues = pd.DataFrame({"poi": ["a", "b"], "name": ["Flat 4b!", "Bakery"]})
    model = make_baseline("popular", pois=venues).fit(rows).forget(["owner!"])
    save(model, tmp_path / "model")
    model = load(tmp_path / "model").partial_fit(rows, pois=venues)
    assert shown(model, "w!") == {"b"}
    assert (b"Flat 4b!" in pickle.dumps(model)) == has_guest
    assert shown(clone(model).fit(rows[rows["user"] != "owner!"]), "w!") == {"b"}
    assert shown(model.partial_fit(pois=venues.assign(private=False)), "w!") == {
        "a",
        "b",
    }


@pytest.mark.filterwarnings("error")
def test_a_place_that_moved_keeps_the_rows_of_both_addresses():
    moved = table("aa", [999, 999], ["owner!", "w!"], lat=0.3, lon=5.0)
    model = make_baseline("popular").fit(pd.concat([FLAT, moved]))
    assert model[0].sequences_.pois.count.sum() == len(FLAT) + 2
