"""From bodies to the library's requests, and from its answers and errors to JSON."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, pairwise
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
    records,
)
from poiest._api.conditions import check_contains
from poiest._api.people import Caller, callers_histories, meant_user, spelled
from poiest._api.steps import Steps
from poiest._data.requests import COLUMNS, Requests
from poiest._data.table import RecordTable
from poiest._primitives.warn import collected_notices
from poiest._questions import Question
from poiest.exceptions import InputError
from poiest.plotting import plot_map
from poiest.serving import _schema as schema

Body = dict[str, Any]  # the keys that were given, and those that have a default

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
        tables = [
            pd.DataFrame(_ANSWERED_BY[question.function](steps, requests).columns)
        ]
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
    conditions = COLUMNS if question.has_own_conditions else ("lat", "lon")
    return frozenset([*conditions, "user", "poi"])


def _read(
    steps: Steps, question: Question, bodies: Sequence[Body]
) -> tuple[Steps, Requests, list[Any]]:
    """Return the steps to ask, the requests of some bodies, and whom each is about.

    The bodies differ only in their `own_keys`, and in their check-ins.
    """
    keys, about = own_keys(question), question.about or ""
    bodies = [_spelled(steps, question, body) for body in bodies]
    cells = [_requests_in(steps, question, body, keys) for body in bodies]
    ids = [[request.pop(about, None) for request in own] for own in cells]
    all_cells, all_ids = [*chain(*cells)], [*chain(*ids)]
    has_table = question.has_own_conditions or any(all_cells)
    requests = Requests(
        {key: value for key, value in bodies[0].items() if key not in keys},
        RecordTable(all_cells, where="the requests") if has_table else None,
    )
    requests.apart = len(bodies) > 1
    rows = bodies[0].get("history") or bodies[0].get("recent") or []
    if about == "poi":
        requests.options["pois"] = spelled(
            all_ids, steps.sequencer.memory_.pois.id_codes
        )
        ids = [requests["users"] or [row["user"] for row in rows if "user" in row]]
        if "history" in bodies[0] and not ids[0]:
            raise Refusal("An audience's check-ins need their users.", "history")
    if "history" in bodies[0] or rows or (about == "user" and all_ids != [None]):
        callers = [
            Caller(own, body.get("history"), body.get("recent"))
            for own, body in zip(ids, bodies, strict=True)
        ]
        requests.options["history"] = callers_histories(steps, callers, requests)
    if any("poi" in row for row in rows):  # check-ins pass the finder by
        steps = steps._replace(before=[])
    return steps, requests, all_ids


def _spelled(steps: Steps, question: Question, body: Body) -> Body:
    """Return a body or a request with its ids in one kind, which the model can match."""
    pois, body = steps.sequencer.memory_.pois.id_codes, dict(body)
    for key in body.keys() & question.options.keys():
        match question.options[key].kind, body[key]:
            case "pois", ids:
                body[key] = spelled(ids, pois)
            case "spot", int() | str() as poi:
                (body[key],) = spelled([poi], pois)
            case "users", ids if question.about != "user":
                body[key] = list(map(str, ids))
            case "requests", requests:
                body[key] = [_spelled(steps, question, one) for one in requests]
    return body


def _requests_in(
    steps: Steps, question: Question, body: Body, keys: frozenset[str]
) -> list[Body]:
    """Return a body's requests, each with the body's own keys for those that it lacks."""
    shared, about = {key: body[key] for key in keys & body.keys()}, question.about
    requests = [shared | own for own in body.get("requests", [{}])]
    if sum(map(n_listed, requests)) > schema.MAX_LISTED:
        problem = f"The requests list more than {schema.MAX_LISTED:,} POIs and values."
        raise Refusal(problem, "requests")
    if "requests" in body:  # the body's own are searched for once, whoever shares them
        wheres = [request.get("where", {}) for request in [body, *body["requests"]]]
        conditions = [condition for where in wheres for condition in where.values()]
        check_contains([t for c in conditions for t in _searched_for(c)], "requests")
    elif about is not None and (several := body.get(f"{about}s")):
        if about in body:
            raise Refusal(f'Give "{about}" or "{about}s", and not both.', f"{about}s")
        requests = [
            shared | {about: one} for one in {str(x): x for x in several}.values()
        ]
    _check_size(steps, question, body, len(requests))
    if about is None or any(about in request for request in requests):
        return requests
    if about == "poi":
        raise Refusal('Give a "poi", or several "pois".', "poi")
    if question.is_for_one and not (body.get("history") or body.get("recent")):
        body.pop("history", None)  # it is for anyone
        return requests
    field = "requests[0].user" if "requests" in body else "user"
    user = meant_user(steps, body.get("history"), field)
    return [request | {"user": user} for request in requests]


def _check_size(steps: Steps, question: Question, body: Body, n_requests: int) -> None:
    """Refuse a body that asks for too much, before the work begins."""
    n_times = len(body["at"]) if isinstance(body.get("at"), list) else 1
    if "freq" in body:
        n_times = len(forecast.read_windows(body["start"], body["end"], body["freq"]))
    if question.about is not None:
        if n_requests * n_times * body.get("k", 1) > schema.MAX_ROWS:
            raise Refusal(_TOO_MANY, "k")
    elif "freq" in body:  # footfall is counted for every POI, whatever its k
        pois = body.get("candidates", steps.sequencer.memory_.pois)
        if len(pois) * n_times > schema.MAX_FOOTFALLS:
            problem = (
                f"The POIs times the steps must be at most {schema.MAX_FOOTFALLS:,}."
            )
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
        return {
            "message": message_of(report, keys),
            "field": _field(report, body, keys),
        }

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
