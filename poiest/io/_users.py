"""Read the users, and make sure that rows without any are one person's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from poiest._primitives.people import Trace, find_suspects, overlapping
from poiest._primitives.text import as_text
from poiest.exceptions import Argument, InputError
from poiest.io._cells import Table, file_numbers
from poiest.io._columns import Roles, find_column
from poiest.io._errors import mention
from poiest.io._names import key
from poiest.io._own_columns import with_own_type
from poiest.io._values import parse_ids

FILE = "file"  # a column that every table can be asked for: the name of its file

_ONE_PERSON = mention(
    "If the rows are one person's, say so with {}.", Argument("columns", {"user": None})
)


def parse_users(roles: Roles, found: dict[str, Any]) -> dict[str, pd.Series]:
    """Return ``user`` if the table has it. Refuse a column that may be it in disguise.

    ``found`` holds the parsed times and places.
    """
    table = roles.table
    if "user" in roles:
        users = parse_ids(table, roles["user"])
        table.reject(users.isna().to_numpy(), "is not an id", roles["user"])
        return {"user": users}
    names = table.conventions.may_be_people
    if roles.options.one_person or names == ():
        return {}
    nowhere = np.full(len(table.cells), np.nan)
    trace = Trace(
        found["time"].as_unit("us").asi8,
        found.get("lat", nowhere),
        found.get("lon", nowhere),
        pd.factorize(found["poi"])[0] if "poi" in roles else None,
    )
    columns = _candidates(roles, None if trace.is_crowded else names)
    likely, possible = find_suspects(columns, trace)
    if likely:
        problem = f"No user column in {table.source}, but {likely[0]!r} may tell "
        raise InputError(problem + "several people apart.", **_choice(likely[0]))
    used = [*roles.options.kept, *(roles[role].name for role in roles.positions)]
    unused = [name for name in possible if name not in used]
    doubt = f"{table.source} is read as one person's, though"
    if unused and names is None:
        table.warn(f"{doubt} {unused[0]!r} could be an id.", **_choice(unused[0]))
    elif trace.is_crowded:
        problem = f"{doubt} it is in two places at once {trace.n_clashes:,} times."
        table.warn(problem, ["Add a user column. ", *_ONE_PERSON], column="user")
    return {}


def _choice(name: Any) -> dict[str, Any]:
    naming = Argument("columns", {"user": name})
    cure = ["If it is the user, name it with ", naming, ". ", *_ONE_PERSON]
    return {"cure": cure, "column": name, "parameter": "columns"}


def _candidates(roles: Roles, names: tuple[str, ...] | None) -> list[pd.Series]:
    """Return the columns that may tell people apart, with the types that they show."""
    table = roles.table
    if names is not None:
        positions = [i for name in names for i in find_column(table, name)]
    else:
        vague = ["session", "device"]
        vague += ["name"] * ("name" in roles and key(roles["name"].name) == "name")
        positions = [i for role in vague for i in roles.positions.get(role, [])]
        positions += roles.unused()
    columns = (table.cells.iloc[:, position] for position in positions)
    return [with_own_type(as_text(c) if c.dtype == object else c) for c in columns]


def check_one_person(tables: Sequence[Table], frames: Sequence[pd.DataFrame]) -> None:
    """Refuse files without users that cannot be parts of one person's history."""
    has_users = ["user" in frame for frame in frames]
    if all(has_users):
        return
    if any(has_users):
        raise InputError(
            f"{tables[has_users.index(True)].source} has a user column, but "
            f"{tables[has_users.index(False)].source} has none.",
            "Add one, or read the files one at a time.",
            column="user",
        )
    for supplements in (False, True):
        alike = [
            i for i, t in enumerate(tables) if t.conventions.supplement == supplements
        ]
        names = {n: name for i in alike for n, name in tables[i].sources.items()}
        if len(names) < 2:
            continue
        times = pd.concat([frames[i]["time"] for i in alike])
        if pair := overlapping(times.array.asi8, file_numbers(times.index)):
            naming = Argument("columns", {"user": FILE})
            raise InputError(
                f"{names[pair[0]]} and {names[pair[1]]} cover the same period and name "
                "no user, so they may be different people's.",
                ["If each file is a person, say so with ", naming, ". ", *_ONE_PERSON],
                column="user",
                parameter="columns",
            )
