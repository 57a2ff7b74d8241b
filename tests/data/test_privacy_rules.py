"""Who may be shown which place: the rules of docs/privacy.md, at their boundaries."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from poiest import BaseRecommender, CheckinSequencer, Pipeline, make_baseline

pytestmark = pytest.mark.filterwarnings(
    "ignore:Some answers have fewer",
    "ignore:.*of the catalogue",
    "ignore:candidates= names",
)


class Indifferent(BaseRecommender):
    """Score every POI alike, so that only the rules decide what is shown."""

    def score_pois(self, X, queries):
        return np.zeros((len(queries), X.n_known))


def checkins_of(visits):
    """Return hourly check-ins from (user, poi) pairs."""
    checkins = pd.DataFrame(visits, columns=["user", "poi"])
    return checkins.assign(
        time=pd.date_range("2024-05-06", periods=len(checkins), freq="h")
    )


def shown(model, user, **conditions):
    return set(model.predict_topk(users=[user], k=999, **conditions)["poi"])


def is_public(stated, home, visitors, listed, most_visits, min_visitors):
    """The table of rules, in which the first that applies decides."""
    if stated is not None:
        return not stated
    if home is not None:
        return False
    if visitors >= min_visitors:
        return True
    return listed and most_visits < 5


@pytest.mark.parametrize(
    ("settings", "min_visitors"), [({}, 3), ({"sequence__min_visitors": 4}, 4)]
)
def test_the_first_rule_that_applies_decides(settings, min_visitors):
    entries = [(None, False), (None, True), (True, True), (False, True)]
    cases = product(entries, [None, "marked", "category"], [1, 2, 3, 4], [4, 5])
    visits, catalogue, homes = [("stranger", "kiosk")], [], {}
    expected = {"kiosk"}
    for (stated, listed), home, visitors, most_visits in cases:
        poi = f"{stated=} {listed=} {home=} {visitors=} {most_visits=}"
        visits += [("regular", poi)] * most_visits
        visits += [(f"guest {n}", poi) for n in range(1, visitors)]
        homes[poi] = home
        if listed:
            catalogue.append({"poi": poi, "private": stated})
        if is_public(stated, home, visitors, listed, most_visits, min_visitors):
            expected.add(poi)
    checkins = checkins_of(visits)
    home = checkins["poi"].map(homes)
    checkins["private"] = (home == "marked") & ~checkins["poi"].duplicated()
    checkins["category"] = np.where(home == "category", "Home", "Cafe")

    model = make_baseline("popular", pois=pd.DataFrame(catalogue))
    model.set_params(**settings).fit(checkins)
    assert shown(model, "stranger") == expected
    assert shown(model, "regular") - {"kiosk"} == set(homes)


@pytest.fixture(scope="module", params=["shortlists", "scores every POI"])
def street(request):
    """Ana has been to all but the park and the ruin; Ben has been to the cafe."""
    pois = pd.DataFrame(
        [
            ("cafe", False, False),
            ("park", False, False),
            ("flat", True, False),
            ("old flat", True, True),
            ("old bar", False, True),
            ("ruin", False, True),
        ],
        columns=["poi", "private", "closed"],
    ).assign(lat=48.0, lon=11.0)
    visits = [("ana", poi) for poi in ["cafe", "flat", "old flat", "old bar"]]
    if request.param == "shortlists":
        model = make_baseline("frequency", pois=pois)
    else:
        steps = [("sequence", CheckinSequencer(pois=pois)), ("model", Indifferent())]
        model = Pipeline(steps)
    return model.fit(checkins_of([*visits, ("ben", "cafe")]))


@pytest.mark.parametrize(
    "conditions",
    [
        {},
        {"exclude_visited": False},
        {"near": (48.0, 11.0), "radius_km": 1},
        {"candidates": ["cafe", "park", "flat", "old flat", "old bar", "ruin"]},
    ],
)
def test_a_private_place_is_for_its_visitors_and_a_closed_one_for_no_one(
    street, conditions
):
    assert shown(street, "ana", **conditions) == {"cafe", "park", "flat"}
    assert shown(street, "ben", **conditions) == {"cafe", "park"}


def test_one_requests_conditions_leave_the_others_alone(street):
    requests = pd.DataFrame(
        {"user": ["ana", "ana", "ben", "ben"], "exclude_visited": [True, False] * 2}
    )
    answers = street.predict_topk(requests=requests, k=9)
    assert answers.groupby("request")["poi"].agg(set).tolist() == [
        {"park"},
        {"cafe", "park", "flat"},
        {"park"},
        {"cafe", "park"},
    ]


def test_a_place_without_coordinates_is_outside_a_radius_but_not_anothers():
    pois = pd.DataFrame({"poi": ["cafe", "van"], "lat": [48, None], "lon": [11, None]})
    model = make_baseline("popular", pois=pois).fit(checkins_of([("ana", "cafe")]))
    requests = pd.DataFrame({"user": "ana", "radius_km": [1, None]})
    answers = model.predict_topk(requests=requests, k=2)
    assert answers.groupby("request")["poi"].agg(set).tolist() == [
        {"cafe"},
        {"cafe", "van"},
    ]


def test_a_place_without_coordinates_counts_as_three_deviations_away():
    km_per_degree = 111.195
    lat = [2.9 / km_per_degree, None, 3.1 / km_per_degree]
    pois = pd.DataFrame(
        {"poi": ["near", "van", "far"], "lat": lat, "lon": [9, None, 9]}
    )
    steps = [("sequence", CheckinSequencer(pois=pois)), ("model", Indifferent())]
    model = Pipeline(steps).fit(checkins_of([("ana", "far")]))
    answer = model.predict_topk(k=3, near=(0, 9), spread_km=1)
    assert answer["poi"].tolist() == ["near", "van", "far"]
