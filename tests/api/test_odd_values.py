"""Whatever an argument of a question is, it works or its error names it."""

import inspect
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pytest

import poiest
from poiest import InputError
from poiest._data.requests import COLUMNS
from poiest._primitives.transactions import detached
from tests.models import small, table

pytestmark = pytest.mark.filterwarnings("ignore::poiest.InputWarning")

ODD = {
    "NA": pd.NA,
    "NaT": pd.NaT,
    "NaN": np.nan,
    "inf": -np.inf,
    "huge": 10**400,
    "past int64": 2**64,
    "decimal": Decimal("1.5"),
    "complex": 1j,
    "timedelta": np.timedelta64(1, "D"),
    "true": True,
    "no": "no",
    "blank": "",
    "surrogate": "\ud800",
    "bytes": b"\xff",
    "object": object(),
    "empty": np.array([]),
    "0-d": np.array(1),
    "2-d": np.ones((2, 2)),
    "ragged": [1, [2]],
    "dict": {"a": 1},
    "set": {1},
    "frame": pd.DataFrame({"a": [1, 2]}),
}
TABLES = {"X", "history", "train", "test", "validation"}
CONDITIONS = ["requests", "near", "where", "radius_km"]  # read as by predict_topk


def check(ask, name, value, label):
    try:
        ask(value)
    except InputError as error:
        message, at_fault = str(error), (error.parameter, error.column)
    except Exception as error:
        error.add_note(f"{name} was {label}")
        raise
    else:
        return
    assert name in at_fault or name in message, f"{label}: {message}"
    assert message.encode()  # so it can be printed


@pytest.fixture(scope="module")
def split():
    return poiest.split_by_time(poiest.make_checkins(30, 60, 1_500))


@pytest.fixture(scope="module")
def models(split):
    models = {
        "counting": small("frequency"),
        "discovery": small("discovery"),
        "forecaster": poiest.make_forecaster(n_origins=2, max_epochs=1, random_state=0),
        "planner": poiest.make_trip_planner(random_state=0),
    }
    return {name: model.fit(split[0]) for name, model in models.items()}


@pytest.fixture(scope="module")
def questions(split, models):
    """Each question, with arguments that it can answer."""
    (train, test), (counting, feed, forecaster, planner) = split, models.values()
    poi, start = train.query("category == 'Cafe'")["poi"].mode()[0], test["time"].min()
    area = {"near": (48, 11), "radius_km": 20_000}
    window = {"start": start, "end": start + pd.Timedelta("1D")} | area
    ranks = {"a": poiest.rank_targets(counting, test)}
    tables = {"train": train, "test": test, "n_bootstrap": 2}
    return {
        "topk": partial(poiest.predict_topk, counting),
        "similar": partial(poiest.predict_similar, feed, pois=[poi]),
        "audience": partial(poiest.predict_audience, feed, pois=[poi]),
        "visits": partial(poiest.predict_visits, forecaster, users=[1], **window),
        "footfall": partial(poiest.predict_footfall, forecaster, **window),
        "whereabouts": partial(poiest.predict_whereabouts, forecaster, at=start),
        "trip": partial(poiest.plan_trip, planner, start=poi, **area),
        "evaluate": partial(poiest.evaluate, counting, test=test),
        "new places": partial(poiest.evaluate, feed, test=test),
        "ranks": partial(poiest.rank_targets, counting, test=test),
        "forecasts": partial(
            poiest.evaluate_forecasts, forecaster, test=test, every="30D"
        ),
        "trips": partial(poiest.evaluate_trips, planner, test=test),
        "compare": partial(poiest.compare, models={}, **tables),
        "compare_ranks": partial(
            poiest.compare_ranks, ranks=ranks, reference="a", n_bootstrap=2
        ),
        "forget": lambda users: detached(counting).forget(users),
    } | {f"score {name}": partial(m.score, X=test) for name, m in models.items()}


def keywords_of(ask):
    parameters = inspect.signature(ask).parameters
    names = [name for name in parameters if name not in ("y", "conditions", "params")]
    return names + CONDITIONS * ("conditions" in parameters)


def with_keyword(ask, name):
    return lambda value: ask(**{name: value})


@pytest.mark.parametrize("label", ODD)
def test_every_keyword_of_every_question(questions, label):
    for ask in questions.values():
        for name in sorted(set(keywords_of(ask)) - TABLES):
            for value in ODD[label], [ODD[label]], (ODD[label], 1):
                check(with_keyword(ask, name), name, value, label)


def test_what_is_no_table_is_of_the_wrong_type(questions):
    for ask in questions.values():
        for name in TABLES.intersection(keywords_of(ask)):
            others = (
                {"users": None} if name == "history" and "users" in ask.keywords else {}
            )
            with pytest.raises(TypeError, match="Expected a table, got NAType"):
                ask(**{name: pd.NA}, **others)


@pytest.mark.parametrize("ids", [int, str])
@pytest.mark.parametrize("label", ODD)
def test_inside_conditions_requests_and_histories(ids, label):
    if label == "huge" and pd.__version__.startswith("2."):
        pytest.skip("pandas 2 cannot factorize a column with such a number")
    rows = table("abab", user=ids(1), name="x").assign(poi=list(map(ids, "1212")))
    ask, odd = poiest.make_baseline("popular").fit(rows).predict_topk, ODD[label]
    conditions = [odd, [odd], {"not": odd}, {"contains": odd}]
    cases = [("where", {"name": condition}) for condition in conditions]
    cases += [("where", {"private": {bound: odd}}) for bound in ("min", "max")]
    cases += [("max_per", {"name": odd}), ("users", [odd]), ("candidates", [odd])]
    cases += [(name, {ids(1): odd}) for name in ("at", "candidates", "exclude")]
    if pd.api.types.is_hashable(odd):
        cases += [("where", {odd: 1}), ("where", {"name": {odd: 1}})]
        cases += [("max_per", {odd: 1}), ("at", {odd: "now"}), ("exclude", {odd: [1]})]
    for name, value in cases:
        check(with_keyword(ask, name), name, value, label)

    good = {"user": ids(1), "lat": 0, "lon": 0}
    for name in COLUMNS:
        requests = [good | {name: odd}, good]
        check(with_keyword(ask, "requests"), name, requests, label)
        assert 1 in ask(requests=requests, on_bad_requests="skip")["request"].tolist()
    for name in ("user", "poi", "time"):
        cells = rows[name].to_numpy(object, copy=True)
        cells[1] = odd
        history = rows.assign(**{name: pd.Series(cells, dtype=object)})
        check(ask, name, history, label)


def test_a_flag_is_true_or_false(questions, models, split, tmp_path):
    others = [
        partial(poiest.save, models["counting"], tmp_path / "model"),
        partial(poiest.filter_checkins, split[0]),
        poiest.ranking_scorer,
    ]
    for ask in [*questions.values(), *others]:
        for name, parameter in inspect.signature(ask).parameters.items():
            if isinstance(parameter.default, bool):
                with pytest.raises(InputError, match=f"{name}='no' is not allowed"):
                    ask(**{name: "no"})


@pytest.mark.parametrize("name", ["query_tim", "for_score"])
def test_an_unknown_keyword_is_never_passed_over(questions, name):
    for ask in [*questions.values(), poiest.ranking_scorer]:
        if {"conditions", "params"} & inspect.signature(ask).parameters.keys():
            with pytest.raises(InputError, match=f"has no parameter '{name}'"):
                ask(**{name: True})


@pytest.mark.parametrize("name", ["planner", "forecaster", "discovery"])
def test_only_a_ranking_of_rows_is_told_their_times(questions, name):
    with pytest.raises(InputError, match=r"query_time=.*Leave it out"):
        questions[f"score {name}"](query_time=True)


@pytest.mark.parametrize(("name", "k"), [("counting", (1, 5)), ("discovery", 3)])
def test_compare_takes_cut_offs_as_evaluate_does(models, split, name, k):
    options = {"k": k, "diagnostics": True}
    compared = poiest.compare({"ours": models[name]}, *split, n_bootstrap=2, **options)
    figures = poiest.evaluate(models[name], split[1], **options)
    names = figures.filter(regex="^(hit|ndcg|coverage)@").index
    assert len(names) == 3 * np.size(k)
    np.testing.assert_allclose(compared.loc["ours", names], figures[names])
