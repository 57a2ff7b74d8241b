"""From bodies to the library's requests, and from its answers and errors to JSON."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from poiest._api import discovery, forecast, lists, trips
from poiest._api.answers import (
    Report,
    checkins_of,
    is_about_a_request,
    key_of,
    message_of,
)
from poiest._api.conditions import check_contains
from poiest._api.people import Body, checkins_in, name_subjects, spelled, subjects_of
from poiest._api.steps import Steps
from poiest._data.requests import COLUMNS, Requests
from poiest._data.table import RecordTable
from poiest._primitives.text import records
from poiest._primitives.warn import collected_notices
from poiest._questions import Question
from poiest.exceptions import InputError
from poiest.plotting import plot_map
from poiest.serving import _schema as schema

_ANSWERED_BY = {
    "predict_topk": lists.next_places,
    "predict_new_places": lists.new_places,
    "predict_similar": discovery.similar,
    "predict_audience": discovery.audience,
    "plan_trip": trips.trip,
    "predict_visits": forecast.visits,
    "predict_footfall": forecast.footfall,
    "predict_whereabouts": forecast.whereabouts,
}
_WHO = frozenset(["user", "poi", "history", "recent"])
_TOO_MANY = f'There would be over {schema.MAX_ROWS:,} results. Lower "k", or ask less.'


class Refusal(Exception):
    """A request that cannot be answered, and the field of its body that is at fault."""

    def __init__(self, message: str, field: str | None = None, status: int = 422):
        super().__init__(message)
        self.message, self.field, self.status = message, field, status


def answer(steps: Steps, question: Question, body: Body) -> dict[str, Any]:
    """Answer one body, with its results and its warnings."""
    with _reported(question, body) as warnings:
        requests, results = Requests(body), list[Any]()
        if body.get("requests") != []:
            requests, (results,) = _results(steps, question, [body])
        skipped = requests.report() if requests.skips else {}
    for request in skipped.get("skipped", ()):
        del request["user"]
    return {"results": results, "warnings": warnings} | skipped


def answer_together(
    steps: Steps, question: Question, bodies: Sequence[Body]
) -> dict[int, dict[str, Any]]:
    """Answer bodies of one request each in one call, by their positions.

    Those that may have caused a notice are left out, to be asked alone. That is all of
    them, except for the usual notices that a history is empty or has no known POI.
    """
    with collected_notices() as notices:
        requests, results = _results(steps, question, bodies)
    clear: Any = range(len(bodies))
    if notices:
        are_usual = all(n.parameter == "users" or n.column == "poi" for n in notices)
        if not (are_usual and question.about == "user"):
            return {}
        X = requests["history"].without_strays
        clear = np.unique(X.owner[X.poi < X.n_known]).tolist()
    return {i: {"results": results[i], "warnings": []} for i in clear}


def draw(steps: Steps, question: Question, body: Body, **options: Any) -> str:
    """Return a page that maps a trip, or a user's places and likeliest next ones."""
    with _reported(question, body):
        steps, requests, _ = _read(steps, question, [body])
        answered = _ANSWERED_BY[question.function](steps, requests)
        tables = [pd.DataFrame(answered.columns)]
        if question.function == "predict_topk":
            if not len(requests["history"].poi):
                raise Refusal("The model does not remember this user.", "user", 404)
            tables.insert(0, checkins_of(requests["history"]))
        page = plot_map(*tables, **options)
    return page.get_root().render()


def _results(
    steps: Steps, question: Question, bodies: Sequence[Body]
) -> tuple[Requests, list[list[dict[str, Any]]]]:
    """Return the requests of some bodies, and each body's results."""
    steps, requests, ids = _read(steps, question, bodies)
    request, columns = _ANSWERED_BY[question.function](steps, requests)
    if len(request) > schema.MAX_ROWS:
        raise Refusal(_TOO_MANY, "k")
    if "on_bad_requests" in question.options:  # its results go by their requests
        del columns["user"]
        columns = ({"request": request} if "requests" in bodies[0] else {}) | columns
    elif question.about == "user" and "user" in columns:  # as the caller spelled them
        columns["user"] = np.array(ids, dtype=object)[request]
    rows = records(columns)
    if len(bodies) == 1:
        return requests, [rows]
    ends = request.searchsorted(range(len(bodies) + 1)).tolist()
    return requests, [rows[start:stop] for start, stop in pairwise(ends)]


def own_keys(question: Question) -> frozenset[str]:
    """Return the keys in which the requests of one call may differ."""
    return _WHO.union(COLUMNS if question.has_own_conditions else ("lat", "lon"))


def _read(
    steps: Steps, question: Question, bodies: Sequence[Body]
) -> tuple[Steps, Requests, list[Any]]:
    """Return the steps to ask, the requests of some bodies, and whom each is about.

    The bodies differ only in their `own_keys`.
    """
    own, callers, cells = own_keys(question), [], []
    conditions = own - _WHO
    for given in bodies:
        body = spelled(steps, question, given)
        subjects = subjects_of(steps, question, body)
        # A request has the body's own keys for those that it lacks.
        each = [body | one for one in body.get("requests", [{}] * len(subjects))]
        each = [{key: one[key] for key in one.keys() & conditions} for one in each]
        _check_size(steps, question, body, each)
        callers.append((body, subjects))
        cells += each
    has_table = question.has_own_conditions or any(cells)
    requests = Requests(
        {key: value for key, value in body.items() if key not in own}
        | {"text_model": steps.text_model},
        RecordTable(cells, where="the requests") if has_table else None,
    )
    requests.apart = len(bodies) > 1
    name_subjects(steps, question, callers, requests)
    if any("poi" in row for row in checkins_in(body)):  # which pass the finder by
        steps = steps._replace(before=[])
    return steps, requests, [one for _, subjects in callers for one in subjects]


def _check_size(steps: Steps, question: Question, body: Body, each: list[Body]) -> None:
    """Refuse a body that asks for too much in ``each`` of its requests together."""
    # Several users have one list, which is read once.
    if sum(map(n_listed, each if "requests" in body else each[:1])) > schema.MAX_LISTED:
        problem = f"The requests list more than {schema.MAX_LISTED:,} POIs and values."
        raise Refusal(problem, "requests")
    if "requests" in body:  # the body's own are searched for once, whoever shares them
        wheres = [request.get("where", {}) for request in [body, *body["requests"]]]
        conditions = [condition for where in wheres for condition in where.values()]
        check_contains([t for c in conditions for t in _searched_for(c)], "requests")
    n_times = len(body["at"]) if isinstance(body.get("at"), list) else 1
    if "freq" in body:
        n_times = len(forecast.read_windows(body["start"], body["end"], body["freq"]))
    if question.about and len(each) * n_times * body.get("k", 1) > schema.MAX_ROWS:
        raise Refusal(_TOO_MANY, "k")
    if not question.about and "freq" in body:  # every POI is counted, whatever the k
        pois = body.get("candidates", steps.sequencer.memory_.pois)
        most = schema.MAX_FOOTFALLS
        if len(pois) * n_times > most:
            problem = f"The POIs times the steps must be at most {most:,}."
            raise Refusal(f'{problem} Give "candidates", or longer steps.', "freq")


def n_listed(value: Any) -> int:
    """Count the items of all lists within a request."""
    if isinstance(value, dict):
        return sum(map(n_listed, value.values()))
    return len(value) if isinstance(value, list) else 0


def _searched_for(condition: Any) -> Iterator[str]:
    """Yield the texts of "contains" in a column's condition."""
    if isinstance(condition, dict):
        texts = condition.get("contains", [])
        yield from map(str, texts if isinstance(texts, list) else [texts])
        yield from _searched_for(condition.get("not"))


@contextmanager
def _reported(question: Question, body: Body) -> Iterator[list[dict[str, Any]]]:
    """Yield a list that gets the block's warnings. An error becomes a `Refusal`."""
    keys, warnings = schema.BODIES[question.function].model_fields, list[Any]()

    def problem(report: Report) -> dict[str, Any]:
        field = _field(report, body, keys)
        return {"message": message_of(report, keys), "field": field}

    try:
        with collected_notices() as notices:
            yield warnings
    except InputError as error:
        raise Refusal(**problem(error)) from None
    warnings += map(problem, notices)


def _field(report: Report, body: Body, keys: Container[str]) -> str | None:
    """Return the path to what a report is about, as in ``history[3].time``."""
    key = key_of(report, keys)
    if key == "pois" and "poi" in body:
        return "poi"
    if is_about_a_request(report) and "requests" in body:
        return f"requests[{report.row}].{key}"
    tables = [name for name in ("history", "recent") if body.get(name)]
    if key is not None or not tables:
        return key
    row = "" if report.row is None else f"[{report.row}]"
    return tables[0] + row + ("" if report.column is None else f".{report.column}")
