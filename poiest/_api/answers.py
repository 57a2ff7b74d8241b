"""Answers, errors and warnings in the forms that leave the program: tables and JSON."""

import json
from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from poiest._api.steps import Steps, steps_of
from poiest._data.requests import COLUMNS, Requests, request_table
from poiest._data.sequences import Sequences
from poiest._primitives.limits import MAX_RESULT_ROWS
from poiest._primitives.text import frame_of, take
from poiest._primitives.time import MINUTE
from poiest.exceptions import Argument, InputError, InputWarning, Text

Report = InputError | InputWarning

_KEYS = {"users": "user", "near": "lat"}
_NO_KEYS = {
    "near": '"lat" and "lon"',
    "pois": "--pois in poiest fit",
    "horizon": "--set horizon in poiest fit",
    "histories": "--no-histories",
}


class Answer(NamedTuple):
    """The rows of an answer, in the order of their requests."""

    request: np.ndarray  # each row's, by position
    columns: dict[str, Any]

    def table(self, requests: Requests) -> pd.DataFrame:
        """Return it as a table, which starts with the requests' labels if they have any."""
        if requests.table is None:
            return frame_of(self.columns)
        labels = take(requests.table.frame.index.to_flat_index(), self.request)
        return frame_of({"request": labels} | self.columns)


def answer_table(
    question: str,
    answer: Callable[[Steps, Requests], Answer],
    arguments: Mapping[str, Any],
    columns: tuple[str, ...] = COLUMNS,
) -> pd.DataFrame:
    """Answer a public function's arguments, whose ``requests`` may have some ``columns``."""
    requests = Requests.of(question, arguments)
    steps = steps_of(arguments["model"], question)
    if requests["requests"] is not None:
        requests.table = request_table(requests["requests"], columns)
    table = answer(steps, requests).table(requests)
    if requests.skips:
        table.attrs = requests.report()
    return table


def refuse_too_many_rows(n_rows: int, parameter: str = "k") -> None:
    """Raise if a result would be too large a table, which an option could make smaller."""
    if n_rows > MAX_RESULT_ROWS:
        problem = f"The result would be past the limit of {MAX_RESULT_ROWS:,} rows."
        cure: Text = ["Ask less in one call, or change ", Argument(parameter), "."]
        raise InputError(problem, cure, parameter=parameter)


def checkins_of(X: Sequences) -> pd.DataFrame:
    """Return the table of check-ins that encodes to these sequences."""

    def times(microseconds: np.ndarray) -> pd.DatetimeIndex:
        naive = pd.DatetimeIndex(microseconds.view("datetime64[us]"))
        return naive.tz_localize("UTC") if X.aware else naive

    columns = {"user": X.users.take(X.owner), "time": times(X.time)}
    columns |= X.pois.describe(X.poi) | X.user_columns
    if X.end is not None:
        columns["end"] = times(X.end)
    if X.aware:
        columns["utc_offset"] = (X.clock - X.time) / MINUTE
    return pd.DataFrame(columns)


def as_key(argument: Argument, keys: Container[str] = ()) -> str:
    """Spell an argument as a key of a request, which is known to have some ``keys``.

    >>> as_key(Argument("where", {"category": "Cafe"}))
    '"where": {"category": "Cafe"}'
    """
    if argument.name in _NO_KEYS and argument.name not in keys:
        return _NO_KEYS[argument.name]
    key = json.dumps(_key(argument.name, keys))
    if argument.value is ...:
        return key
    return f"{key}: {json.dumps(argument.value, default=str, ensure_ascii=False)}"


def is_about_a_request(report: Report) -> bool:
    """Tell whether a report is about one row of a table of requests."""
    return report.parameter == "requests" and report.row is not None


def message_of(report: Report, keys: Container[str] = ()) -> str:
    """Word a report, less the request's row, which the caller names in its own way."""
    problem, cure = report.parts
    if any(isinstance(part, Argument) and part.name == "columns" for part in cure):
        cure = ""  # a request cannot rename its columns
    problem = problem[1:] if is_about_a_request(report) else problem
    return InputError(problem, cure).worded(partial(as_key, keys=keys))


def key_of(report: Report, keys: Container[str]) -> str | None:
    """Return the key of a request that a report is about, if it says."""
    name = report.column if is_about_a_request(report) else report.parameter
    return None if name is None else _key(name, keys)


def _key(name: str, keys: Container[str]) -> str:
    is_its_own = name in keys and _KEYS.get(name) not in keys
    return name if is_its_own else _KEYS.get(name, name)
