"""Stored models answer every question as 0.3.0 did, and its interfaces still stand."""

import json

import pandas as pd
import pytest

from tests.write_answers import (
    FILES,
    FOLDER,
    answers_of,
    command_options,
    name_of,
    route_fields,
)

RECORD = json.loads((FOLDER / "poiest-0.3.0.json").read_text())
# These came from faults. An audience was computed with its users' private places.
# A bad ``exclude`` was refused without its name.
# Words that say nothing of a place counted for its likeness, and a day had no mealtimes.
MENDED = {"audience": ["user", "score"], "shaped": ["refused"], "similar": ["score"]}
# A forecast's level now corrects itself, so these keep only their proportions.
LEVELLED = {
    "visits": (["user", "poi"], "probability"),
    "steps": (["user", "start", "poi"], "probability"),
    "footfall": (["poi"], "expected"),
    "by category": (["category"], "expected"),
}
RECORDED = [file for file in FILES if name_of(file) in RECORD["answers"]]


def assert_in_proportion(now, then, keys, column):
    both = pd.DataFrame(now).merge(pd.DataFrame(then), on=keys)
    now, then, n_rows = both[f"{column}_x"], both[f"{column}_y"], len(then[column])
    assert len(both) >= 0.75 * n_rows
    assert now.corr(then) > 0.95
    assert now.sum() == pytest.approx(then.sum(), rel=0.5)


@pytest.mark.parametrize("file", RECORDED, ids=name_of)
def test_answers(file):
    answers = answers_of(file)
    for question, expected in RECORD["answers"][name_of(file)].items():
        assert list(answers[question]) == list(expected), question
        if file.stem == "forecaster" and question in LEVELLED:
            assert_in_proportion(answers[question], expected, *LEVELLED[question])
            continue
        # The categories of a history's unknown places now count as the user's taste.
        usual = 0.01 if file.stem == "discovery_handed_on" else 1e-3
        for column, values in expected.items():
            if column in MENDED.get(question, ()) or question == "a day":
                continue
            if any(isinstance(value, float) for value in values):
                values = pytest.approx(values, rel=usual, abs=1e-5)
            assert answers[question][column] == values, (question, column)


@pytest.mark.parametrize(
    ("part", "offered"), [("commands", command_options), ("routes", route_fields)]
)
def test_interfaces(part, offered):
    now = offered()
    for name, released in RECORD[part].items():
        assert set(released) <= set(now[name]), name
