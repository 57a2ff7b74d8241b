"""Answers to "where next?", one body at a time or many together."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from poiest._api.records import checkins_of, records
from poiest._api.steps import steps_of
from poiest._primitives.warn import collected_notices
from poiest.exceptions import InputError
from poiest.plotting import plot_map
from poiest.serving._problems import Refusal, answered
from poiest.serving._schema import MAX_LISTED, MAX_ROWS, Recommend, Request
from poiest.serving._served import ServedModel

_KEYS = tuple(Request.model_fields)


def recommend(model: ServedModel, body: Recommend) -> dict[str, Any]:
    """Answer a body's request, or its batch."""
    model.require(recommender=True)
    with answered(model, body) as answer:
        ranked = _ranked(model, body)
        dropped = ["user"] if body.requests is not None else ["user", "request"]
        answer["results"] = records(ranked.drop(columns=dropped))
        if body.on_bad_requests == "skip":
            answer["n_skipped"] = ranked.attrs["n_skipped"]
            answer["skipped"] = [
                {key: entry[key] for key in ("request", "reason")}
                for entry in ranked.attrs["skipped"]
            ]
    return answer


def recommend_together(
    model: ServedModel, bodies: Sequence[Recommend]
) -> dict[int, dict[str, Any]]:
    """Answer bodies that `can_share_a_call`, with one call for those that are alike.

    The answers are keyed by position. A call that meets an error or a warning gives
    none, since it is not known whose that is. Unknown users always get a warning.
    """
    groups = defaultdict(list)
    known = model.remembers([str(body.user) for body in bodies])
    for i, body in enumerate(bodies):
        if known[i]:
            groups[body.k, body.explain].append(i)
    answers: dict[int, dict[str, Any]] = {}
    for (k, explain), group in groups.items():
        requests = pd.DataFrame([_cells(bodies[i]) for i in group], group)
        with suppress(InputError), collected_notices() as warnings:
            ranked = model.pipeline.predict_topk(
                k=k, requests=requests, explain=explain
            )
            if not warnings:
                answers |= {
                    i: {"results": [], "warnings": [], "model": model.identity}
                    for i in group
                }
                for row in records(ranked):
                    del row["user"]
                    answers[row.pop("request")]["results"].append(row)
    return answers


def draw_map(model: ServedModel, body: Recommend) -> str:
    """Return a page that maps a remembered user's places and likeliest next ones."""
    model.require(recommender=True)
    with answered(model, body):
        users = _users([_cells(body)], model, body)
        if not model.remembers(users)[0]:
            raise Refusal("The model does not remember this user.", "user", 404)
        visits = checkins_of(steps_of(model.pipeline).histories(None, users))
        page = plot_map(visits, _ranked(model, body))
    return page.get_root().render()


def can_share_a_call(body: Recommend) -> bool:
    """Tell whether a body is one request about a user's remembered check-ins."""
    extras = (body.requests, body.history, body.recent)
    is_single = all(extra is None for extra in extras)
    return is_single and body.user is not None and body.on_bad_requests == "error"


def _cells(request: Request) -> dict[str, Any]:
    """Return a row for the table of requests, with its ids as text."""
    row = {key: value for key in _KEYS if (value := getattr(request, key)) is not None}
    if "user" in row:
        row["user"] = str(row["user"])
    if "candidates" in row:
        row["candidates"] = list(map(str, row["candidates"]))
    return row


def _ranked(model: ServedModel, body: Recommend) -> pd.DataFrame:
    shared = _cells(body)
    rows = [shared | _cells(request) for request in body.requests or []]
    rows = [shared] if body.requests is None else rows
    _check_size(rows, body.k)
    users = _users(rows, model, body)
    return model.pipeline.predict_topk(
        model.history(body, users),
        body.k,
        requests=pd.DataFrame(rows),
        explain=body.explain,
        on_bad_requests=body.on_bad_requests,
    )


def _users(
    rows: list[dict[str, Any]], model: ServedModel, body: Recommend
) -> list[str]:
    named = list(dict.fromkeys(row["user"] for row in rows if "user" in row))
    field = "user" if body.requests is None else "requests[0].user"
    return model.users_asked_about(named, body, field) if rows else []


def _check_size(rows: list[dict[str, Any]], k: int) -> None:
    if len(rows) * k > MAX_ROWS:
        raise Refusal(f"The requests times k must be at most {MAX_ROWS:,}.", "k")
    lists = (
        values
        for row in rows
        for values in [row.get("candidates"), *row.get("where", {}).values()]
    )
    if sum(len(values) for values in lists if isinstance(values, list)) > MAX_LISTED:
        problem = f"The requests list more than {MAX_LISTED:,} candidates and values."
        raise Refusal(problem, "requests")
