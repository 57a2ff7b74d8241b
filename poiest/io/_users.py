"""Read the users, and make sure that rows without any are one person's."""

import re
from collections.abc import Sequence

import pandas as pd

from poiest._primitives.people import possible_user_column
from poiest._primitives.text import as_text
from poiest.exceptions import Argument, InputError
from poiest.io._cells import Table, file_numbers
from poiest.io._columns import Roles
from poiest.io._errors import mention
from poiest.io._names import key
from poiest.io._own_columns import with_own_type
from poiest.io._values import parse_ids

FILE = "file"  # a column that every table can be asked for: the name of its file

_ONE_PERSON = mention(
    "If the rows are one person's, say so with {}.", Argument("columns", {"user": None})
)
# What a GPS receiver says about a fix.
_RECEIVER = re.compile(
    r"^sat|dop$|course|direction|^fix|valid|quality|signal|^[hv]?acc$"
)


def parse_users(roles: Roles, poi: pd.Series | None = None) -> dict[str, pd.Series]:
    """Return ``user`` if the table has it. Refuse a column that may be it in disguise."""
    table = roles.table
    if "user" in roles:
        users = parse_ids(table, roles["user"])
        table.reject(users.isna().to_numpy(), "is not an id", roles["user"])
        return {"user": users}
    if roles.options.one_person or table.conventions.one_device:
        return {}
    unused = roles.unused()
    if "name" in roles and key(roles["name"].name) == "name":  # it may be a person's
        unused += roles.positions["name"]
    for position in unused:
        cells = table.cells.iloc[:, position]
        if not _RECEIVER.search(key(cells.name)) and _may_be_users(cells, poi):
            naming = Argument("columns", {"user": cells.name})
            raise InputError(
                f"No user column in {table.source}, but {cells.name!r} may tell "
                "several people apart.",
                ["If it does, name it with ", naming, ". ", *_ONE_PERSON],
                column=cells.name,
                parameter="columns",
            )
    return {}


def _may_be_users(cells: pd.Series, poi: pd.Series | None) -> bool:
    values = as_text(cells) if cells.dtype == object else cells
    frame = with_own_type(values).to_frame(cells.name)
    return possible_user_column(frame, frame.columns, poi) is not None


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
    names = {number: name for table in tables for number, name in table.sources.items()}
    if len(names) > 1 and (pair := _overlap(pd.concat([f["time"] for f in frames]))):
        naming = Argument("columns", {"user": FILE})
        raise InputError(
            f"{names[pair[0]]} and {names[pair[1]]} cover the same period and name no "
            "user, so they may be different people's.",
            ["If each file is a person, say so with ", naming, ". ", *_ONE_PERSON],
            column="user",
            parameter="columns",
        )


def _overlap(times: pd.Series) -> tuple[int, int] | None:
    """Return two files of which one has half of its rows before the other ends."""
    spans = times.groupby(file_numbers(times.index)).agg(["min", "median", "max"])
    spans = spans.sort_values(["min", "max"])
    inside = spans["median"] < spans["max"].cummax().shift()
    if not inside.any():
        return None
    later = int(inside.to_numpy().argmax())
    return spans["max"].iloc[:later].idxmax(), spans.index[later]
