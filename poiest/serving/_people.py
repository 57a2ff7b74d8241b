"""Whom bodies ask about, and the histories that their check-ins make."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from poiest._api.records import records
from poiest._data.sequences import Sequences
from poiest._data.table import ROLES, RecordTable
from poiest._primitives.warn import warn
from poiest.exceptions import InputError, InputWarning
from poiest.serving._problems import Refusal
from poiest.serving._schema import MAX_COLUMNS, Histories
from poiest.serving._served import ServedModel


class People(NamedTuple):
    """The people of one body: those whom it asks about, then any others in its rows."""

    users: list[str | None]  # None is a history with no name
    codes: list[int]  # among the remembered users, or -1
    asked: list[int]  # the person for each id that was asked about
    errors: dict[int, InputError]  # by person, for ids that no user can have
    rows: list[dict[str, Any]]
    owners: list[int]  # the person for each row
    from_memory: bool  # whether the rows follow the remembered check-ins


def only_user(model: ServedModel, body: Histories, field: str) -> Any:
    """Return whom a body that names no user means, or None for a nameless history."""
    remembered = model.sequencer.memory_.users
    if len(remembered) == 1:
        return remembered.values[:1].tolist()[0]
    named = {str(row.user) for row in body.history or () if row.user is not None}
    if body.history is None or len(named) > 1:
        raise Refusal('Give a "user", or the "history" of one person.', field)
    return named.pop() if named else None


def people_of(model: ServedModel, body: Histories, ids: Sequence[Any]) -> People:
    """Match a body's check-ins with the users whom it asks about."""
    asked = [None if user is None else str(user) for user in ids]
    rows = _rows(model, body, {*asked})
    whose = [str(row.pop("user")) if "user" in row else asked[0] for row in rows]
    spellings = list(dict.fromkeys(asked + whose))
    codes, errors = model.sequencer.memory_.users.find_each_user(spellings)
    people = People([], [], [], {}, rows, [], body.history is None)
    person: dict[
        str | int | None, int
    ] = {}  # by spelling, and by code: 7 is also "7.0"
    for i, (user, code) in enumerate(zip(spellings, codes.tolist(), strict=True)):
        person[user] = person.setdefault(user if code < 0 else code, len(people.users))
        if person[user] == len(people.users):
            people.users.append(user)
            people.codes.append(code)
        if i in errors:
            people.errors[person[user]] = errors[i]
    people.asked.extend(person[user] for user in asked)
    people.owners.extend(person[user] for user in whose)
    if len(people.users) > max(people.asked) + 1:
        problem = "Some check-ins are not used, as no request names their user."
        warn(InputWarning(problem, "Check the ids.", column="user"))
    return people


def histories(model: ServedModel, bodies: Sequence[People]) -> Sequences:
    """Return a history for each person of one body after another."""
    users: list[str | None] = []
    codes, owners, rows, from_memory = [], [], [], []
    for people in bodies:
        owners += [len(users) + owner for owner in people.owners]
        users += people.users
        codes += people.codes
        rows += people.rows
        from_memory += [people.from_memory] * len(people.users)
    return model.sequencer.transform_people(
        pd.Index(users, dtype=object),
        np.array(codes),
        RecordTable(rows, model.sequencer.columns) if rows else None,
        np.array(owners, dtype=np.int64),
        np.array(from_memory),
    )


def asked_histories(
    model: ServedModel, body: Histories, ids: Sequence[Any]
) -> Sequences:
    """Return the history of each distinct user among some."""
    people = people_of(model, body, ids)
    for error in people.errors.values():
        raise Refusal(str(error), "user")
    X, n = histories(model, [people]), max(people.asked) + 1
    if n == len(X.users):
        return X
    return X.regrouped(np.arange(X.offsets[n]), np.diff(X.offsets[: n + 1]), slice(n))


def _rows(
    model: ServedModel, body: Histories, users: set[str | None]
) -> list[dict[str, Any]]:
    """Return a body's check-ins, or the visits in its GPS fixes."""
    if body.history is not None and body.recent is not None:
        raise Refusal('Give "history" or "recent", and not both.', "recent")
    if not (checkins := body.history or body.recent):
        return []
    field = "history" if body.history else "recent"
    rows = [checkin.model_dump(exclude_none=True) for checkin in checkins]
    keys = set().union(*rows)
    if len(keys) > MAX_COLUMNS:
        raise Refusal(f"The rows have more than {MAX_COLUMNS} keys.", field)
    if nameless := [i for i, row in enumerate(rows) if "user" not in row]:
        if len(users) > 1:
            problem = "With several users, each row needs its user."
            raise Refusal(problem, f"{field}[{nameless[0]}].user")
        if "user" not in keys and len(rows) > 1 and keys.difference(ROLES):
            RecordTable(rows).check_one_person(model.sequencer.memory_.users)
    if model.finder is not None and "poi" not in keys:
        user = next(iter(users))
        # Recent fixes may go on with a stay that the remembered ones began.
        find = (
            model.finder.transform if body.history else model.finder.transform_continued
        )
        return _visits(find, [{"user": user} | row for row in rows])
    if model.has_text_pois:
        return [row | {"poi": str(row["poi"])} if "poi" in row else row for row in rows]
    return rows


def _visits(
    find: Callable[[pd.DataFrame], pd.DataFrame], fixes: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    table = pd.DataFrame(fixes)
    if table["user"].isna().all():
        visits = find(table.drop(columns="user"))
        return records(visits.drop(columns="user", errors="ignore"))
    return records(find(table.astype({"user": str})))
