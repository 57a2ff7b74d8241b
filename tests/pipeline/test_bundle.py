"""A bundle's parts answer as they would alone, through every change."""

import copy
import pickle

import dask
import dask.dataframe as dd
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import poiest
from poiest import InputError, InputWarning, load, make_bundle, make_checkins, save
from tests.models import small, small_bundle

pytestmark = pytest.mark.filterwarnings("ignore::poiest.InputWarning")

PAST, LATER = poiest.split_by_time(make_checkins(40, 120, 2_000), 0.05)
WINDOW = "2024-11-01", "2024-11-04"
VENUE = PAST.groupby("poi")["user"].nunique().idxmax()
HISTORY = PAST[PAST["user"] == 1]
QUESTIONS = {
    "next_place": [lambda m: m.predict_topk(HISTORY, at=WINDOW[0], explain=True)],
    "new_places": [
        lambda m: m.predict_new_places(HISTORY, explain=True),
        lambda m: m.predict_similar([VENUE]),
        lambda m: m.predict_audience([VENUE], history=PAST),
    ],
    "trips": [lambda m: m.plan_trip((48, 11), duration="5h", history=HISTORY)],
    "forecasts": [
        lambda m: m.predict_visits(*WINDOW, history=HISTORY),
        lambda m: m.predict_whereabouts(WINDOW[0], history=HISTORY, k=3),
    ],
}


@pytest.fixture(scope="module")
def fitted():
    app = small_bundle()
    alone = {
        name: poiest.Pipeline(
            [("sequence", clone(app[0])), ("model", clone(getattr(app[-1], name)))]
        )
        for name in QUESTIONS
    }
    return app.fit(PAST), {name: pipe.fit(PAST) for name, pipe in alone.items()}


def through_a_file(model, folder, **options):
    save(model, folder / "model", **options)
    return load(folder / "model")


CHANGES = {
    "none": lambda model, _: model,
    "update": lambda model, _: model.partial_fit(
        LATER, pois=pd.DataFrame({"poi": [4], "closed": True})
    ),
    "forget": lambda model, _: model.forget([2, 5]),
    "file": lambda model, folder: through_a_file(model, folder).partial_fit(LATER),
    "pickle": lambda model, _: pickle.loads(pickle.dumps(model)).forget([2]),
    "hand on": lambda model, folder: through_a_file(model, folder, histories=False),
}


@pytest.mark.parametrize("change", CHANGES)
def test_each_part_answers_as_it_would_alone(fitted, change, tmp_path):
    app, alone = copy.deepcopy(fitted)
    app = CHANGES[change](app, tmp_path)
    assert len({id(part.crowd_) for part in app[-1].parts_.values()}) == 1
    for name, questions in QUESTIONS.items():
        single = CHANGES[change](alone[name], tmp_path)
        for ask in questions:
            assert_frame_equal(ask(app), ask(single))
            assert_frame_equal(ask(app.part(name)), ask(single))


def test_a_part_is_a_copy(fitted):
    app = copy.deepcopy(fitted[0])
    app.part("trips").forget([1])
    assert 1 in app[0].sequences_.users
    assert len(app.plan_trip((48, 11), user=1)) == 4


def test_it_is_scored_and_searched_by_its_first_part(fitted):
    app, alone = fitted
    assert app.score(LATER, query_time=True) == alone["next_place"].score(
        LATER, query_time=True
    )
    assert app.predict(LATER).tolist() == alone["next_place"].predict(LATER).tolist()
    feed = small_bundle(next_place=None, trips=None, forecasts=None)
    grid, cv = {"model__new_places__horizon": ["7D", "14D"]}, poiest.TemporalSplit(1)
    search = GridSearchCV(feed, grid, cv=cv).fit(PAST)
    assert len(poiest.predict_new_places(search, users=[1])) == 10
    with pytest.raises(InputError, match="no next_place part, only new_places"):
        poiest.predict_topk(search)


@pytest.mark.parametrize("name", ["sanst", "stuic_san", "markov"])
def test_a_part_can_be_another_pipeline(name, tmp_path):
    app = make_bundle(
        next_place=small(name), new_places=small(name), trips=None, forecasts=None
    )
    app, alone = (
        through_a_file(model.fit(PAST).partial_fit(LATER).forget([2]), tmp_path)
        for model in (app, small(name))
    )
    assert_frame_equal(app.predict_topk(), alone.predict_topk())
    assert_frame_equal(
        app.predict_new_places(), alone.predict_topk(exclude_visited=True)
    )
    assert_frame_equal(
        through_a_file(app.part("next_place"), tmp_path).predict_topk(),
        app.predict_topk(),
    )


def test_parts_that_the_data_cannot_train_are_left_out_with_one_warning():
    week = PAST.nsmallest(60, "time")[["user", "poi", "time"]]
    with pytest.warns(InputWarning, match="leaves out trips and forecasts") as caught:
        app = small_bundle().fit(week)
    assert len(caught) == 1
    with pytest.raises(InputError, match="no POI has coordinates"):
        app.plan_trip((48, 11))
    with pytest.raises(InputError, match="too few to learn rates"):
        app.predict_footfall(*WINDOW)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"trips": small("markov")}, "trips is no TripPlanner"),
        ({"forecasts__horizon": "soon"}, "horizon"),
    ],
)
def test_a_mistake_is_an_error_and_no_part_left_out(params, message):
    with pytest.raises(InputError, match=message):
        small_bundle(**params).fit(PAST)


def test_on_dask_it_fits_the_recommenders(fitted):
    with dask.config.set(scheduler="sync"), pytest.warns(InputWarning, match="Dask"):
        app = small_bundle().fit(dd.from_pandas(PAST, npartitions=2, sort=False))
    assert list(app[-1].left_out_) == ["trips", "forecasts"]
    for ask in QUESTIONS["next_place"] + QUESTIONS["new_places"]:
        assert_frame_equal(ask(app), ask(fitted[0]), rtol=1e-3)


def test_a_bundle_needs_a_part():
    with pytest.raises(InputError, match="no parts"):
        make_bundle(**dict.fromkeys(QUESTIONS)).fit(PAST)
