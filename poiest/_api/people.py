"""Whom a call asks about, whose check-ins it rests on, and how its ids are spelled.

Python names remembered ``users`` or gives a ``history``. The command line may choose
users within a history. The server's callers send ids of either kind, and check-ins that
replace the remembered ones or follow them.
"""

from dataclasses import replace
from itertools import product
from numbers import Integral
from typing import Any, cast

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable

from poiest._api.steps import Steps
from poiest._data.requests import Requests
from poiest._data.sequences import Queries, Sequences
from poiest._data.table import ROLES, CheckinTable, RecordTable
from poiest._primitives.ids import Ids, as_ids
from poiest._primitives.text import records
from poiest._primitives.warn import warn
from poiest._questions import Question
from poiest.exceptions import Argument, InputError, InputWarning, Text

_NO_ID = bool | complex | np.timedelta64  # types whose values can equal an integer id
Body = dict[str, Any]  # a JSON object, less its nulls


def histories(steps: Steps, history: Any, users: Any) -> Sequences:
    """Return what the model reads of a supplied history, or else of its memory."""
    if history is None:
        return steps.finish(steps.sequencer.transform_users(users))
    return steps.finish(steps.sequencer.transform_history(steps.prepare(history)))


def people_of(steps: Steps, requests: Requests) -> tuple[Sequences, Queries]:
    """Return the histories and a query for each request, and set ``requests.users``.

    A ``history`` that `name_subjects` made has those queries already.
    """
    history, user = requests["history"], requests["user"]
    if isinstance(history, Sequences):
        X = steps.finish(history)
        requests.users = X.users.take(X.queries.user)
        return X, X.queries
    check_whose(requests)
    requests.from_memory = history is None
    if requests.table is None:
        X = histories(steps, history, requests["users"] if user is None else [user])
        if not len(X) and history is None and requests["users"] is None:
            problem = "The model knows no user yet, so there is no one to answer for."
            cure: Text = ["Any id in ", Argument("users"), " gets a newcomer's answer."]
            warn(InputWarning(problem, cure, parameter="users"))
        requests.users = X.users
        return X, X.queries
    which, named = _named_users(requests, requests.table)
    X, found = _histories_of(steps, requests, named, which)
    position = np.append(found, -1)[which]
    start, stop = (np.where(position < 0, 0, X.offsets[position + i]) for i in (0, 1))
    return X, Queries(np.maximum(position, 0), start, stop)


def check_whose(requests: Requests) -> None:
    """Refuse a call that says in two ways whom it is about."""
    if isinstance(history := requests["history"], Integral):
        cure = f"To ask about a user, pass users=[{history}]."
        problem = "history= is a number, not a table."
        raise InputError(problem, cure, parameter="history")
    for name, other in product(["user", "users"], ["history", "requests"]):
        if requests[name] is not None and requests[other] is not None:
            both: Text = ["Pass either ", Argument(other), " or ", Argument(name)]
            raise InputError([*both, ", and not both."], parameter=name)


def one_person(steps: Steps, requests: Requests) -> tuple[Sequences, Queries]:
    """Return `people_of` a question about one person or, if it names none, anyone."""
    memory = steps.sequencer.fitted_memory()
    names_no_one = requests["user"] is None and requests["history"] is None
    if names_no_one and len(memory.users) != 1:
        requests.users = pd.Index([None])
        X = steps.finish(memory.histories(np.array([-1]), requests.users))
        return X, X.queries
    X, queries = people_of(steps, requests)
    if len(queries) != 1:
        problem = f" has the check-ins of {len(queries):,} users."
        cure = "Give one person's."
        raise InputError([Argument("history"), problem], cure, parameter="history")
    warn_of_newcomers(requests, queries)
    return X, queries


def _named_users(
    requests: Requests, table: CheckinTable
) -> tuple[np.ndarray, pd.Index | None]:
    """Return each request's position among the distinct users, or -1, and those."""
    if "user" not in table:
        return np.zeros(len(table), dtype=np.int64), None
    column = table.column("user")
    if column.dtype == object:  # a list names no one, nor does True name user 1
        is_id = [is_hashable(v) and not isinstance(v, _NO_ID) for v in column]
        column = column.where(np.array(is_id, dtype=bool))
    which, distinct = column.factorize()
    requests.reject(which < 0, "user", "It has no user.", "Fill it in.")
    try:
        named = as_ids(distinct, table.describe("user"))
    except InputError:
        if not requests.skips:
            raise
        named = distinct
    all_named = (which >= 0).all()
    requests.users = named.take(which) if all_named else pd.Index(column.astype(object))
    return which, named


def _histories_of(
    steps: Steps, requests: Requests, named: pd.Index | None, which: np.ndarray
) -> tuple[Sequences, np.ndarray]:
    """Return histories, and the position in them of each named user, or -1."""
    table, history = cast(CheckinTable, requests.table), requests["history"]

    def find(known: Ids, named: pd.Index) -> np.ndarray:
        try:
            what = table.describe("user")
            return known.find_users(as_ids(named, what), what)
        except InputError:
            if not requests.skips:
                raise
        codes, errors = known.find_each_user(named.tolist())
        for i, error in errors.items():  # a bad id costs only its own requests
            requests.reject(which == i, "user", *error.parts)
        return codes

    if named is not None and history is None:
        memory = steps.sequencer.remembered()
        X = memory.histories(find(memory.users, named), named)
        return steps.finish(X), np.arange(len(named))
    X = histories(steps, history, None)
    if named is None:
        if len(X.users) != 1 and len(table):
            table.column("user")  # which raises
        requests.users = X.users.take(which)
        return X, np.zeros(1, dtype=np.int64)
    if len(X.users) != 1 or X.users[0] is not None:
        return X, find(Ids.of(X.users), named)
    if len(named) > 1 and len(X.poi):
        problem = "The requests name several users, but the history has no user column."
        raise InputError(problem, "Add one.", column="user")
    return X, np.zeros(len(named), dtype=np.int64)


def warn_of_newcomers(
    requests: Requests,
    queries: Queries,
    outcome: str = "They get the most popular POIs.",
) -> None:
    """Say which of the named users have no check-ins, and the ``outcome`` of that."""
    if queries.length.all():
        return
    lacking = (queries.length == 0) & requests.users.notna()
    lacking[list(requests.bad)] = False
    if len(users := requests.users[lacking]):
        problem = (
            f"{users.nunique()} user(s) have no remembered check-ins, first "
            f"{users.tolist()[0]!r}. {outcome}"
        )
        cure: Text = ["Pass their check-ins as ", Argument("history"), "."]
        warn(InputWarning(problem, cure, parameter="users"))


def rows_of_users(
    steps: Steps, history: pd.DataFrame, users: list[str]
) -> pd.DataFrame:
    """Return the rows of a history that are those of some users, who must all have some."""
    columns = (steps.finder or steps.sequencer).columns
    table = CheckinTable(history, columns, allow_empty=True)
    if "user" not in table:
        problem: Text = [Argument("users"), " needs a user column in the history."]
        raise InputError(problem, "Leave it out.")
    user, present = table.ids("user")
    wanted = Ids.of(present).find_users(pd.Index(users), "users=")
    if (wanted < 0).any():
        missing = Argument("users", users[wanted.argmin()])
        raise InputError([missing, " has no check-ins in the history."])
    return history[np.isin(user, wanted)]


def spelled(steps: Steps, question: Question, body: Body) -> Body:
    """Return a body or a request with its lists of ids in a kind that the model matches."""
    body = dict(body)
    for key in body.keys() & question.options.keys():
        match question.options[key].kind, body[key]:
            case "pois", ids:
                body[key] = _poi_ids(steps, ids)
            case "spot", int() | str() as poi:
                (body[key],) = _poi_ids(steps, [poi])
            case "users", ids if question.about != "user":
                body[key] = list(map(str, ids))
            case "requests", requests:
                body[key] = [spelled(steps, question, one) for one in requests]
    return body


def _poi_ids(steps: Steps, ids: list[Any]) -> list[Any]:
    """Return ids as text, which matches either kind, unless all are numbers anyway."""
    known = steps.sequencer.memory_.pois.id_codes.values
    has_text = known.dtype == object or str in map(type, ids)
    return list(map(str, ids)) if has_text else ids


def checkins_in(body: Body) -> list[Body]:
    """Return the rows that replace the remembered ones, or follow them."""
    return body.get("history") or body.get("recent") or []


def subjects_of(steps: Steps, question: Question, body: Body) -> list[Any]:
    """Return the user or the POI of each of a body's requests, or None for no one."""
    if (about := question.about) is None:
        return [None]
    one, several = body.get(about), body.get(f"{about}s")
    if one is not None and several:
        problem = f'Give "{about}" or "{about}s", and not both.'
        raise InputError(problem, parameter=f"{about}s")
    ids = [request.get(about, one) for request in body.get("requests", [{}])]
    ids = list({str(x): x for x in several}.values()) if several else ids
    if any(x is not None for x in ids):
        return ids
    if about == "poi":
        raise InputError('Give a "poi", or several "pois".', parameter="poi")
    if question.is_for_one and "history" not in body and not body.get("recent"):
        return ids
    if len(remembered := steps.sequencer.memory_.users) == 1:
        return remembered.values[:1].tolist() * len(ids)
    named = {str(row["user"]) for row in body.get("history", ()) if "user" in row}
    if "history" not in body or len(named) > 1:
        field = "requests[0].user" if "requests" in body else "user"
        problem = 'Give a "user", or the "history" of one person.'
        raise InputError(problem, parameter=field)
    return list(named or [None]) * len(ids)


def name_subjects(
    steps: Steps,
    question: Question,
    callers: list[tuple[Body, list[Any]]],
    requests: Requests,
) -> None:
    """Set the ``pois`` and ``history`` of requests, from the bodies that they came in.

    Either all of the bodies have a ``history``, or none has.
    """
    body, subjects = callers[0]
    if question.about == "poi":
        pois = [poi for _, own in callers for poi in own]
        requests.options["pois"] = _poi_ids(steps, pois)
        if "history" not in body:
            return
        named = [row["user"] for row in body["history"] if "user" in row]
        if not (users := body.get("users") or named):
            problem = "An audience's check-ins need their users."
            raise InputError(problem, parameter="history")
        callers = [(body, users)]
    elif subjects == [None] and "history" not in body:
        return
    requests.options["history"] = _callers_histories(steps, callers, requests)


def _callers_histories(
    steps: Steps, callers: list[tuple[Body, list[Any]]], requests: Requests
) -> Sequences:
    """Return the histories of each body's people, with a query for each request.

    Two bodies never share a history, even of one user.
    """
    known = steps.sequencer.memory_.users
    users: list[str | None] = []
    codes, asked, owners, all_rows = [], list[int](), [], []
    for body, subjects in callers:
        named = [None if user is None else str(user) for user in subjects]
        rows = _as_checkins(steps, body, {*named})
        whose = [str(row["user"]) if "user" in row else named[0] for row in rows]
        spellings = list(dict.fromkeys(named + whose))
        found, errors = known.find_each_user(spellings)
        person: dict[Any, int] = {}  # by spelling, and by code: 7 is also "7.0"
        for user, code in zip(spellings, found.tolist(), strict=True):
            person[user] = person.setdefault(user if code < 0 else code, len(users))
            if person[user] == len(users):
                users.append(user)
                codes.append(code)
        problems = {spellings[i]: error.parts for i, error in errors.items()}
        if len(spellings) > 1:
            problems[None] = "It has no user.", "Fill it in."
        for user in named:
            if user in problems:
                requests.reject([len(asked)], "user", *problems[user])
            asked.append(person[user])
        if rows and {*map(person.get, whose)} - {*map(person.get, named)}:
            problem = "Some check-ins are not used, as no request names their user."
            warn(InputWarning(problem, "Check the ids.", column="user"))
        owners += [person[user] for user in whose]
        all_rows += [row | {"user": None} for row in rows]
    follow_memory = "history" not in callers[0][0]
    requests.from_memory = follow_memory and not all_rows
    X = steps.sequencer.transform_people(
        pd.Index(users, dtype=object),
        np.array(codes),
        RecordTable(all_rows, steps.sequencer.columns) if all_rows else None,
        np.array(owners, dtype=np.int64),
        np.full(len(users), follow_memory),
    )
    is_in_order = asked == list(range(len(users)))
    return X if is_in_order else replace(X, queries=X.queries[np.array(asked)])


def _as_checkins(steps: Steps, body: Body, users: set[str | None]) -> list[Body]:
    """Return a body's check-ins, or the visits in its GPS fixes."""
    if "history" in body and "recent" in body:
        problem = 'Give "history" or "recent", and not both.'
        raise InputError(problem, parameter="recent")
    if not (rows := checkins_in(body)):
        return []
    field = "history" if "history" in body else "recent"
    memory, keys = steps.sequencer.memory_, set().union(*rows)
    if nameless := [i for i, row in enumerate(rows) if "user" not in row]:
        if len(users) > 1:
            problem = "With several users, each row needs its user."
            raise InputError(problem, parameter=f"{field}[{nameless[0]}].user")
        if "user" not in keys and len(rows) > 1 and keys.difference(ROLES):
            RecordTable(rows).check_one_person(memory.users)
    if (finder := steps.finder) is not None and "poi" not in keys:
        # Recent fixes may go on with a stay that the remembered ones began.
        find = finder.transform if field == "history" else finder.transform_continued
        fixes = pd.DataFrame([{"user": next(iter(users))} | row for row in rows])
        if fixes["user"].isna().all():
            visits = find(fixes.drop(columns="user"))
            return records(visits.drop(columns="user", errors="ignore"))
        return records(find(fixes.astype({"user": str})))
    if memory.pois.id_codes.values.dtype == object:
        return [row | {"poi": str(row["poi"])} if "poi" in row else row for row in rows]
    return rows
