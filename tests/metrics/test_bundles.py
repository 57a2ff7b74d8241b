"""A bundle is judged and drawn as the part that answers the question would be alone."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import poiest
from poiest import InputError, compare, evaluate, make_bundle, rank_targets
from tests.models import small, small_bundle

pytestmark = pytest.mark.filterwarnings("ignore::poiest.InputWarning")

CHECKINS = poiest.make_checkins(30, 100, 1_500)
TRAIN, TEST = poiest.split_by_time(CHECKINS, 0.15)
NO_OTHERS = {"trips": None, "forecasts": None}


def as_fixes(visits):
    visits = visits[["user", "time", "lat", "lon"]]
    return pd.concat(
        [visits, visits.assign(time=visits["time"] + pd.Timedelta("25min"))]
    )


def alone(app, part):
    """Return an unfitted pipeline with a bundle's steps, and one part as its model."""
    return clone(poiest.Pipeline([*app.steps[:-1], ("model", getattr(app[-1], part))]))


@pytest.fixture(scope="module", params=["check-ins", "fixes"])
def fitted(request):
    if request.param == "check-ins":
        return small_bundle().fit(TRAIN), TRAIN, TEST
    finder = poiest.VisitFinder(min_visitors=2)
    app = poiest.Pipeline([("visits", finder), *small_bundle().steps])
    train, test = poiest.split_by_time(as_fixes(CHECKINS), 0.15)
    return app.fit(train), train, test


JUDGES = {
    "next_place": [
        lambda model, test: evaluate(model, test, diagnostics=True).to_frame(),
        lambda model, test: rank_targets(model, test, query_time=True),
        lambda model, test: pd.DataFrame([poiest.ranking_scorer()(model, test)]),
        lambda model, _: pd.DataFrame(
            poiest.plot_training(model).lines[0].get_xydata()
        ),
    ],
    "trips": [poiest.evaluate_trips],
    "forecasts": [
        lambda model, test: poiest.evaluate_forecasts(model, test, every="14D").visits
    ],
}


@pytest.mark.parametrize("part", JUDGES)
def test_each_function_judges_the_part_for_its_question(fitted, part):
    app, train, test = fitted
    single = alone(app, part).fit(train)
    for judge in JUDGES[part]:
        assert_frame_equal(judge(app, test), judge(single, test))


def test_new_places_are_judged_as_discovery_is(fitted):
    app, train, test = fitted
    expected = evaluate(alone(app, "new_places").fit(train), test, diagnostics=True)
    feed = (
        clone(app).set_params(model__next_place=None, model__forecasts=None).fit(train)
    )
    for model in (app.part("new_places"), feed):
        assert_series_equal(evaluate(model, test, diagnostics=True), expected)


def test_any_model_in_the_role_of_new_places_is_judged_by_them():
    feed = make_bundle(next_place=None, new_places=small("markov"), **NO_OTHERS)
    feed, single = feed.fit(TRAIN), small("markov").fit(TRAIN)
    assert evaluate(feed, TEST).name == "new places"
    assert_frame_equal(
        rank_targets(feed, TEST), rank_targets(single, TEST, exclude_visited=True)
    )


@pytest.mark.parametrize("part", ["next_place", "new_places"])
def test_compare_takes_the_part_for_the_question_of_its_table(fitted, part):
    app, train, test = fitted
    app = clone(app).set_params(model__trips=None, model__forecasts=None)
    search = GridSearchCV(app, {}, cv=poiest.TemporalSplit(1))
    table = compare(
        {"app": app, "search": search, "alone": alone(app, part)}, train, test
    )
    assert ("ease" in table.index) == (part == "new_places")
    figures = table.loc[["app", "search", "alone"]].drop(columns="fit_seconds")
    assert len(figures.drop_duplicates()) == 1


def test_an_unfitted_bundle_of_new_places_is_compared_with_their_baselines():
    table = compare({"feed": small_bundle(next_place=None, **NO_OTHERS)}, TRAIN, TEST)
    assert set(table.index) == {"feed", "popularity", "ease"}


def test_a_bundle_that_ranks_nothing_says_so():
    app = make_bundle(next_place=None, new_places=None, forecasts=None).fit(TRAIN)
    with pytest.raises(InputError, match="no next_place part, only trips"):
        evaluate(app, TEST)


@pytest.mark.parametrize("part", ["next_place", "new_places"])
def test_the_papers_charts_reach_into_a_part(part):
    parts = {"next_place": None, "new_places": None, part: small("stuic_san")}
    models = make_bundle(**parts, **NO_OTHERS).fit(TRAIN), small("stuic_san").fit(TRAIN)
    history = TRAIN[TRAIN["user"] == 0]
    attention = [
        poiest.plot_attention(m, history).images[0].get_array() for m in models
    ]
    assert attention[0].tolist() == attention[1].tolist()
    lines = [poiest.plot_regression(m).lines[1].get_xydata() for m in models]
    assert lines[0].tolist() == lines[1].tolist()
