"""What is private stays private, and nothing that goes to others rests on it."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.base import clone

from poiest import (
    InputWarning,
    Pipeline,
    VisitFinder,
    load,
    make_baseline,
    make_checkins,
    make_discovery,
    save,
)
from tests.dask.test_fit import assert_same_crowd
from tests.models import NAMES, small, small_bundle

pytestmark = pytest.mark.filterwarnings("ignore::poiest.InputWarning")

CITY = make_checkins(40, 120, 2_000)
FLAT = {"poi": 900, "lat": 48.01, "lon": 11.01, "name": "Ana's flat"}


def visits(users, start, n=1, **facts):
    time = pd.date_range(start, periods=n, freq="3h")
    return pd.concat(
        [pd.DataFrame({"user": u, "time": time} | FLAT | facts) for u in users]
    )


def shows_the_flat(model):
    return FLAT["poi"] in model.predict_topk(users=[39], k=999)["poi"].tolist()


def test_a_mark_outlives_its_author(tmp_path):
    guests = visits([1, 2, 3], "2024-06-01", private=False)
    rows = pd.concat([CITY, guests, visits([0], "2024-05-01", private=True)])
    model = make_baseline("popular").fit(rows).forget([0])
    save(model, tmp_path / "model")
    refitted = clone(model).fit(rows[rows["user"] != 0])
    assert not any(map(shows_the_flat, [model, load(tmp_path / "model"), refitted]))
    assert shows_the_flat(
        model.partial_fit(pois=pd.DataFrame([FLAT | {"private": False}]))
    )


@pytest.mark.parametrize("way", ["fit", "partial_fit", "dask"])
@pytest.mark.parametrize("year", ["1970", "2099"])
def test_a_wrong_clock_still_makes_a_regular(way, year):
    model = make_baseline("popular", pois=pd.DataFrame([FLAT]))
    own = visits([0], year, n=20)
    if way == "partial_fit":
        model.fit(CITY).partial_fit(own)
    elif way == "fit":
        model.fit(pd.concat([CITY, own]))
    else:
        import dask.dataframe as dd

        model.fit(
            dd.from_pandas(pd.concat([CITY, own], ignore_index=True), npartitions=2)
        )
    answer = model.predict_topk(CITY[CITY["user"] == 39], k=999)
    assert FLAT["poi"] not in answer["poi"].tolist()


@pytest.mark.parametrize("category", ["Wohnung", "Wohnhaus", "Casa (privada)", "自宅"])
def test_homes_in_other_languages(category):
    rows = pd.concat([CITY, visits(range(8), "2024-06-01", category=category)])
    assert not shows_the_flat(make_baseline("popular").fit(rows))


def test_an_audience_is_as_if_no_one_had_been_to_a_private_place():
    model = small("discovery").fit(CITY)
    pois = model["sequence"].sequences_.pois
    public = CITY[CITY["poi"].isin(pois.ids[pois.public])]
    venues = public["poi"].unique()[:5]
    assert len(public) < len(CITY)
    scores = model.predict_topk(public, k=999).set_index(["poi", "user"])["score"]
    audience = model.predict_audience(venues).set_index(["poi", "user"])["score"]
    np.testing.assert_allclose(audience, scores[audience.index], rtol=0.01)


def test_a_far_home_does_not_draw_everyone_to_the_cafe_beside_it():
    city, far = make_checkins(80, 160, 6_000), CITY["lat"].max() + 0.1
    home = visits([0], "2024-06-01", n=30, lat=far, category="Home")
    model = make_discovery(random_state=0).fit(pd.concat([city, home]))
    cafe = FLAT | {"poi": 901, "lat": far + 0.001, "name": "New", "category": "Cafe"}
    audience = model.partial_fit(pois=pd.DataFrame([cafe])).predict_audience(
        [901], k=80
    )
    assert audience["score"].sum() < 1


@pytest.mark.parametrize("name", ["mobility", "discovery"])
@pytest.mark.parametrize("column", ["category", "name"])
def test_no_reason_cites_a_home_a_clinic_or_a_church(name, column):
    words = {"Gym": "Medical Center", "Bar": "Church"}
    kind = CITY["category"].replace(words)
    rows = CITY.assign(category=kind, name=kind + CITY["poi"].map(" {}".format))
    rows = rows if column == "category" else rows.drop(columns="category")
    model = small(name).set_params(model__max_epochs=5).fit(rows)
    cited = model.predict_topk(k=20, explain=True)["because_of_name"].dropna()
    assert len(cited) > 20
    assert not cited.str.contains(
        "Medical|Church" + "|Home" * (column == "category")
    ).any()


@pytest.mark.parametrize("name", NAMES)
def test_where_private_places_are_changes_no_strangers_answer(name):
    model = small(name).fit(CITY)
    pois = model["sequence"].sequences_.pois
    private = pd.DataFrame({"poi": pois.ids[pois.private], "private": True})
    history = CITY[~CITY["poi"].isin(private["poi"])].assign(
        user=lambda t: t["user"] + 100
    )
    questions = [{}, {"near": (48, 11), "spread_km": 0.1}]
    before = [model.predict_topk(history, **options) for options in questions]
    model.partial_fit(pois=private.assign(lat=48.0, lon=11.0, name="Cafe"))
    for expected, options in zip(before, questions, strict=True):
        assert_frame_equal(model.predict_topk(history, **options), expected)


@pytest.mark.parametrize("from_fixes", [False, True])
def test_a_forgotten_user_with_a_wrong_clock_can_start_anew(from_fixes):
    def table(rows):
        later = rows.assign(time=rows["time"] + pd.Timedelta("30min"))
        return (
            pd.concat([rows, later])[["user", "time", "lat", "lon"]]
            if from_fixes
            else rows
        )

    old = table(pd.concat([CITY[CITY["user"] < 8], visits([0], "2099")]))
    steps = [("visits", VisitFinder())] * from_fixes + make_baseline("popular").steps
    model = Pipeline(steps).fit(old).forget([0])
    with pytest.warns(InputWarning, match="forgotten users"):
        model.partial_fit(old)
    assert 0 not in model["sequence"].sequences_.users
    model.partial_fit(table(visits([0], CITY["time"].max() + pd.Timedelta("1D"))))
    assert 0 in model["sequence"].sequences_.users


@pytest.mark.parametrize("seed", range(3))
def test_forgetting_by_differences_equals_counting_again(seed):
    rows = make_checkins(60, 200, 4_000, random_state=seed)
    app = small_bundle(new_places=None, forecasts=None).fit(rows)
    app.forget([seed]).forget([10, 11, 12])
    again = deepcopy(app)
    again[-1].refresh(again[0].sequences_)
    ours, expected = (model[-1].trips_ for model in (app, again))
    assert_same_crowd(ours.crowd_, expected.crowd_)
    np.testing.assert_array_equal(ours.places_.stay, expected.places_.stay)
    np.testing.assert_allclose(
        ours.places_.routine, expected.places_.routine, atol=1e-9
    )
    for name in ("moves", "together"):
        np.testing.assert_array_equal(
            *(getattr(m.counts_, name).items() for m in (ours, expected))
        )


def evenings(user, days):
    time = [
        pd.date_range(f"2024-03-{day} 18:00", periods=4, freq="20min") for day in days
    ]
    return pd.DataFrame(
        {"user": user, "time": np.concatenate(time), "lat": 48.01, "lon": 11.01}
    )


def from_fixes(catalogue):
    steps = make_baseline("popular").steps
    return Pipeline([("visits", VisitFinder(pois=pd.DataFrame(catalogue))), *steps])


def shown_to_a_stranger(model):
    return model.predict_topk(users=[999], k=9)["poi"].tolist()


CAFE = {"poi": 1, "lat": 48.1, "lon": 11.0, "private": False}


def test_moving_a_private_venue_does_not_publish_the_stays_at_it():
    fixes = pd.concat(
        [evenings(0, range(1, 9)), *(evenings(u, [5]) for u in range(1, 6))]
    )
    model = from_fixes([CAFE, FLAT | {"private": True}]).fit(fixes)
    model.partial_fit(pois=pd.DataFrame([FLAT | {"lat": 48.02}]))
    assert shown_to_a_stranger(model.partial_fit(evenings(0, [9]))) == [1]


def test_a_home_that_is_listed_after_its_stays_is_held_back():
    model = from_fixes([CAFE]).fit(evenings(0, range(1, 9)))
    elsewhere = {"poi": 2, "lat": 48.2, "lon": 11.0}
    model.partial_fit(pois=pd.DataFrame([FLAT, elsewhere]))
    assert sorted(shown_to_a_stranger(model)) == [1, 2]


@pytest.mark.parametrize("guests", [[], [1]])
def test_listing_a_forgotten_persons_home_does_not_publish_it(guests):
    rows = [
        CITY,
        visits([0], "2024-05-01", n=9),
        *(visits([u], "2024-06") for u in guests),
    ]
    model = make_baseline("popular").fit(pd.concat(rows)).forget([0])
    assert not shows_the_flat(model.partial_fit(pois=pd.DataFrame([FLAT])))


@pytest.mark.parametrize(
    ("category", "name", "expected"),
    [
        ("Building", "Lenox Hill Hospital", True),
        ("Building", "LGBT Center", True),
        ("Homeless Shelter", "Bowery", True),
        (None, "Home", True),
        ("Building", "Flatiron", False),
    ],
)
def test_a_category_or_a_name_is_enough_to_keep_a_place_out_of_reasons(
    category, name, expected
):
    rows = visits(range(3), "2024-06-01", category=category, name=name)
    pois = make_baseline("popular").fit(rows)[0].sequences_.pois
    assert pois.is_sensitive(np.array([0])).tolist() == [expected]
