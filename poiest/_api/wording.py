"""The library's errors and warnings, in the terms of a JSON request."""

import json
from collections.abc import Container
from functools import partial

from poiest.exceptions import Argument, InputError, InputWarning

Report = InputError | InputWarning

_KEYS = {"users": "user", "near": "lat"}
_NO_KEYS = {
    "near": '"lat" and "lon"',
    "pois": "--pois in poiest fit",
    "horizon": "--set horizon in poiest fit",
    "histories": "--no-histories",
}


def as_key(argument: Argument, keys: Container[str] = ()) -> str:
    """Spell an argument as a key of a request, which is known to have some ``keys``.

    >>> as_key(Argument("where", {"category": "Cafe"}))
    '"where": {"category": "Cafe"}'
    """
    if argument.name in _NO_KEYS and argument.name not in keys:
        return _NO_KEYS[argument.name]
    key = json.dumps(_KEYS.get(argument.name, argument.name))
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


def key_of(report: Report) -> str | None:
    """Return the key of a request that a report is about, if it says."""
    name = report.column if is_about_a_request(report) else report.parameter
    return None if name is None else _KEYS.get(name, name)
