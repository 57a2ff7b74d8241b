"""The tables of questions and options are those of the public functions."""

import inspect

import pandas as pd
import pytest

import poiest
from poiest import InputError, make_bundle, make_forecaster
from poiest._bundle import PARTS
from poiest._questions import MODEL_OF_PART, QUESTIONS
from tests.models import small, table


@pytest.mark.parametrize("question", QUESTIONS.values(), ids=QUESTIONS)
def test_a_signature_has_the_options_of_its_question(question):
    function = getattr(poiest, question.function)
    model, *parameters = inspect.signature(function).parameters.values()
    assert model.name == "model"
    assert {p.name for p in parameters} == set(question.options)
    for parameter in parameters:
        option = question.options[parameter.name]
        assert option.required == (parameter.default is parameter.empty)
        if not option.required:  # None, False and 0 all say nothing
            assert (parameter.default or None) == (option.default or None)
        assert parameter.name in function.__doc__.partition("Returns\n")[0]
    assert getattr(poiest.Pipeline, question.function) is function


def test_every_part_is_asked_something_and_has_a_model():
    assert {q.part for q in QUESTIONS.values()} == set(PARTS) == set(MODEL_OF_PART)


@pytest.mark.parametrize("value", [-0.1, 1.5, float("inf")])
def test_an_option_and_a_cell_are_refused_alike(value):
    ask = poiest.make_baseline("popular").fit(table("ab")).predict_topk
    with pytest.raises(InputError) as of_option:
        ask(novelty=value)
    with pytest.raises(InputError) as of_cell:
        ask(requests=pd.DataFrame({"user": "ann", "novelty": [0.5, value]}))
    assert str(of_cell.value) == f"The request in row 1: {of_option.value}"


def test_a_pipeline_says_what_it_answers_and_which_one_answers_the_rest():
    model = poiest.make_baseline("popular").fit(table("ab"))
    with pytest.raises(
        TypeError, match=r"Use predict_topk .* make_discovery.*make_bundle"
    ):
        model.predict_new_places()
    with pytest.raises(TypeError, match="make_trip_planner"):
        model.plan_trip("a")


def test_no_request_gets_a_visited_place_as_a_new_one(city):
    others = {"next_place": None, "trips": None, "forecasts": None}
    app = make_bundle(new_places=small("frequency"), **others).fit(city)
    requests = [{"user": 1, "exclude_visited": False}]
    assert (
        app.predict_new_places(requests=requests, explain=True)["visits"].tolist()
        == [0] * 10
    )
    with pytest.raises(TypeError, match="Use predict_new_places with it"):
        app.predict_similar([1])


def test_a_pois_footfall_does_not_depend_on_the_others_asked_about(city):
    far = city.assign(
        user=city["user"] + 100, poi=city["poi"] + 1000, lon=city["lon"] + 120
    )
    both = pd.concat([city, far]).assign(time=lambda t: t["time"].dt.tz_localize("UTC"))
    pois = pd.DataFrame({"poi": both["poi"].unique(), "low": "x"})
    model = make_forecaster(n_origins=2, max_epochs=1, random_state=0, pois=pois).fit(
        both
    )
    start = both["time"].max()  # an instant, and an end that differs by zone
    window = start, start.tz_localize(None) + pd.Timedelta("14h")
    everywhere = model.predict_footfall(*window, coverage=0.99)
    east = everywhere[everywhere["poi"] >= 1000].reset_index(drop=True)
    alone = model.predict_footfall(*window, coverage=0.99, candidates=east["poi"])
    pd.testing.assert_frame_equal(alone, east, rtol=1e-4)
    busiest = model.predict_footfall(*window, coverage=0.99, k=3)
    pd.testing.assert_frame_equal(busiest, everywhere.head(3))
    with pytest.raises(InputError, match="by= names 'low'"):  # a column of the answer
        model.predict_footfall(*window, by="low")
