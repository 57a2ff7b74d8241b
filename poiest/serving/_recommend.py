"""Answers to "where next?", for one body or for many in one call."""

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from poiest._api.records import checkins_of, records
from poiest._api.requests import check_contains
from poiest._api.topk import Answer, ranked, warn_of_newcomers
from poiest._data.requests import Keywords, RequestCells
from poiest._data.sequences import Sequences
from poiest._data.table import RecordTable
from poiest._primitives.moments import now, plain_time
from poiest._primitives.time import DAY
from poiest._primitives.warn import collected_notices
from poiest.exceptions import InputError
from poiest.plotting import plot_map
from poiest.serving._people import People, histories, only_user, people_of
from poiest.serving._problems import Refusal, answered
from poiest.serving._schema import MAX_LISTED, MAX_ROWS, Checkin, Recommend, Request
from poiest.serving._served import ServedModel

_KEYS = frozenset(Request.model_fields)
_SMALL = 200  # results, check-ins or listed values of a body that can share a call
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:.]+(?P<zone>Z|[+-]\d\d:\d\d)?")


def recommend(model: ServedModel, body: Recommend) -> dict[str, Any]:
    """Rank the POIs that a user is most likely to visit next."""
    with answered(model, body) as answer:
        if body.on_bad_requests == "skip":
            answer |= {"n_skipped": 0, "skipped": []}
        if body.requests == []:
            return answer
        _, cells, (request, columns) = _rank(model, [body])
        batch = {} if body.requests is None else {"request": request}
        answer["results"] = records(batch | columns)
        answer |= cells.report()
        for skipped in answer.get("skipped", ()):
            del skipped["user"]
    return answer


def call_shared_by(model: ServedModel, body: Recommend) -> Hashable | None:
    """Return what bodies must have in common to be answered in one call, or None.

    They are small single requests whose check-ins are read as they would be alone:
    those have the same keys and types, and times that leave nothing to guess from other rows.
    """
    rows = body.history or body.recent or []
    if body.requests is not None or body.on_bad_requests == "skip":
        return None
    if max(body.k, len(rows), _n_listed(_cells(body))) > _SMALL:
        return None
    if _reads_the_catalogue(model, body):
        return None
    kinds = frozenset(map(_kind, rows))
    return None if None in kinds else (body.k, body.explain, kinds)


def _reads_the_catalogue(model: ServedModel, body: Recommend) -> bool:
    """Tell whether a body, however short, may cost by the size of the catalogue.

    It does if it names columns, or needs the opening hours of a week of its own.
    """
    if body.where or body.max_per:
        return True
    if body.at in (None, "now") or not len(model.sequencer.memory_.pois.schedules):
        return False
    time = plain_time(body.at)
    return time is None or abs(time[0] - now()) > DAY


def _kind(row: Checkin) -> Hashable | None:
    time = _ISO_TIME.fullmatch(str(row.time))
    ends_plainly = row.end is None or _ISO_TIME.fullmatch(str(row.end))
    if row.poi is None or not (time and ends_plainly):
        return None
    others = frozenset((key, type(v)) for key, v in (row.model_extra or {}).items())
    return time["zone"] is None, row.end is None, row.lat is None, others


def recommend_together(
    model: ServedModel, bodies: Sequence[Recommend]
) -> dict[int, dict[str, Any]]:
    """Answer bodies that can share a call, by their positions.

    Those that may have caused an error or a notice are left out, to be asked alone. That
    is all of them, except for the usual notice that a history has no known POI.
    """
    try:
        with collected_notices() as notices:
            X, _, (request, columns) = _rank(model, bodies)
    except (InputError, Refusal):
        return {}
    if not all(
        notice.parameter == "users" or notice.column == "poi" for notice in notices
    ):
        return {}
    clear = np.unique(X.owner[X.poi < X.n_known]) if notices else range(len(bodies))
    rows, ends = records(columns), request.searchsorted(range(len(bodies) + 1))
    return {int(i): model.answer(rows[ends[i] : ends[i + 1]]) for i in clear}


def draw_map(model: ServedModel, body: Recommend, **options: Any) -> str:
    """Return a page that maps a remembered user's places and likeliest next ones."""
    with answered(model, body):
        X, _, (_, columns) = _rank(model, [body])
        if not len(X.poi):
            raise Refusal("The model does not remember this user.", "user", 404)
        table = pd.DataFrame(X.pois.typed(columns)).assign(user=X.users[0])
        page = plot_map(checkins_of(X), table, **options)
    return page.get_root().render()


def _rank(
    model: ServedModel, bodies: Sequence[Recommend]
) -> tuple[Sequences, RequestCells, Answer]:
    """Rank for all requests of some bodies, which have their options in common."""
    cells, everyone, person = _read(model, bodies)
    X = model.steps.finish(histories(model, everyone))
    cells.users, queries = X.users, X.queries
    if person != list(range(len(X.users))):
        cells.users, queries = X.users.take(person), queries[np.array(person)]
    warn_of_newcomers(cells, queries)
    from_memory = all(people.from_memory and not people.rows for people in everyone)
    k, explain = bodies[0].k, bodies[0].explain
    answer = ranked(
        model.steps.model, X, queries, cells, k, explain, from_memory=from_memory
    )
    return X, cells, answer


def _read(
    model: ServedModel, bodies: Sequence[Recommend]
) -> tuple[RequestCells, list[People], list[int]]:
    """Return all requests, each body's people, and each request's person among all."""
    requests, everyone, person, problems = [], [], list[int](), {}
    n_people = 0
    for body in bodies:
        own = _requests(model, body)
        people = people_of(model, body, [request.pop("user") for request in own])
        for asked in people.asked:
            if asked in people.errors:
                problems[len(person)] = people.errors[asked].parts
            elif people.users[asked] is None and len(people.users) > 1:
                problems[len(person)] = "It has no user.", "Fill it in."
            person.append(n_people + asked)
        n_people += len(people.users)
        requests += own
        everyone.append(people)
    table = RecordTable(requests, where="the requests")
    cells = RequestCells(table, Keywords(), bodies[0].on_bad_requests)
    for i, problem in problems.items():
        cells.reject([i], "user", *problem)
    return cells, everyone, person


def _requests(model: ServedModel, body: Recommend) -> list[dict[str, Any]]:
    """Return a body's requests, each with the body's own keys for those that it lacks."""
    shared = _cells(body)
    if body.requests is None:
        requests, field = [shared], "user"
    else:
        requests = [shared | _cells(request) for request in body.requests]
        field = "requests[0].user"
    if len(requests) * body.k > MAX_ROWS:
        raise Refusal(f"The requests times k must be at most {MAX_ROWS:,}.", "k")
    n_listed = 0
    for request in requests:
        n_listed += _n_listed(request)
        if n_listed > MAX_LISTED:
            problem = f"The requests list more than {MAX_LISTED:,} POIs and values."
            raise Refusal(problem, "requests")
    if body.requests:  # the body's own are searched for once, whoever shares them
        wheres = [request.where or {} for request in [body, *body.requests]]
        conditions = [condition for where in wheres for condition in where.values()]
        check_contains([t for c in conditions for t in _searched_for(c)], "requests")
    named = any("user" in request for request in requests)
    user = None if named else only_user(model, body, field)
    return [{"user": user} | model.spelled(request) for request in requests]


def _cells(request: Request) -> dict[str, Any]:
    given = _KEYS.intersection(request.model_fields_set)
    return {key: value for key in given if (value := getattr(request, key)) is not None}


def _n_listed(value: Any) -> int:
    """Count the items of all lists within a request."""
    if isinstance(value, dict):
        return sum(map(_n_listed, value.values()))
    return len(value) if isinstance(value, list) else 0


def _searched_for(condition: Any) -> Iterator[str]:
    """Yield the texts of "contains" in a column's condition."""
    if isinstance(condition, dict):
        texts = condition.get("contains", [])
        yield from map(str, texts if isinstance(texts, list) else [texts])
        yield from _searched_for(condition.get("not"))
