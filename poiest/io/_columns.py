"""Tell which row is the header and which column plays which role."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from poiest.io._cells import Table, as_text

Columns = Mapping[str, Any]

_PLACES = ("poi", "venue", "place", "location", "loc", "spot", "item", "business")


def _of_place(*words: str) -> set[str]:
    return {place + word for place in ("", *_PLACES) for word in words}


_DATES = {"date", "day", "checkindate", "visitdate", "localdate", "utcdate"}
_TIMES = {
    name
    for word in ("time", "timestamp", "datetime", "date")
    for kind in ("", "utc", "local", "unix", "checkin", "visit", "start", "end")
    for name in (kind + word, word + kind)
} | {"ts", "epoch", "utc", "createdat", "visitedat", "checkedinat", "arrivaltime"}

# Each role's usual names, in tiers: a later tier counts only if no earlier one does.
NAMES: dict[str, list[set[str]]] = {
    "user": [
        {"user", "userid", "uid"},
        {"visitorid", "personid", "customerid", "memberid"},
        {"username", "visitor", "person", "customer", "member"},
    ],
    "poi": [
        {"poi"} | _of_place("id") - {"id"},
        set(_PLACES),
        _of_place("name") - {"name"},
    ],
    "time": [_TIMES],
    "lat": [_of_place("lat", "latitude")],
    "lon": [_of_place("lon", "lng", "long", "longitude")],
    "category": [
        {"category"},
        _of_place("categoryname", "catname"),
        _of_place("category", "cat", "categories"),
    ],
    "name": [_of_place("name") - {"name"}, {"name"}],
}
_KNOWN = _DATES.union(*(tier for tiers in NAMES.values() for tier in tiers))


def _key(name: object) -> str:
    """Reduce ``User ID``, ``lat (deg)`` or RecBole's ``item_id:token`` to a word."""
    return re.sub(r"\(.*\)|\[.*\]|:(token|float)\w*|[\W_]", "", str(name).casefold())


def _as_list(choice: object) -> list[Any]:
    if choice is None:
        return []
    return list(choice) if isinstance(choice, list | tuple) else [choice]


def _chosen(columns: Columns) -> list[Any]:
    return [name for choice in columns.values() for name in _as_list(choice)]


def check_columns(columns: Columns) -> None:
    """Refuse a `columns` argument that does not map roles to columns."""
    if not isinstance(columns, Mapping) or not set(columns) <= set(NAMES):
        raise ValueError(
            f"columns must map some of {', '.join(NAMES)} to the file's columns, "
            f"as in columns={{'user': 'guest'}}; got {columns!r}."
        )
    for role, choice in columns.items():
        if len(_as_list(choice)) > (2 if role == "time" else 1):
            raise ValueError(
                f"columns[{role!r}] must be one column (or, for the time, a date "
                f"column and a clock column); got {choice!r}."
            )


def by_position(columns: Columns) -> bool:
    """Tell whether `columns` describes a file with no header."""
    chosen = _chosen(columns)
    return bool(chosen) and all(isinstance(name, int) for name in chosen)


def find_header(rows: Iterable[Sequence[str]], columns: Columns) -> int | None:
    """Return the position of the first row that names the most columns, if any does."""
    known = _KNOWN | {_key(name) for name in _chosen(columns)}
    scores = [len(known & {_key(cell) for cell in row} - {""}) for row in rows]
    return scores.index(max(scores)) if any(scores) else None


def find_column(table: Table, name: object) -> list[int]:
    """Return the positions of the columns called `name`, exactly or else loosely."""
    header = list(table.cells.columns)
    exact = [i for i, label in enumerate(header) if label == name]
    return exact or [i for i, label in enumerate(header) if _key(label) == _key(name)]


def _is_clock(cells: pd.Series) -> bool:
    sample = as_text(cells.head(100)).dropna()
    return bool(sample.str.match(r"\d\d?(:\d\d|\s*[AaPp]\.?[Mm])").mean() > 0.5)


def _usual(table: Table, role: str, keys: dict[int, str], is_pois: bool) -> list[int]:
    """Return the positions of the column, or date and clock, named as `role` is."""
    tiers = NAMES[role]
    if is_pois and role == "poi":
        tiers = [tiers[0], {"id"}, *tiers[1:], {"name"}]
    matches = ([i for i, key in keys.items() if key in tier] for tier in tiers)
    found = next(filter(None, matches), [])
    if role == "time":
        if table.cells.empty:
            return found[:1]
        clocks = [i for i in found if _is_clock(table.cells.iloc[:, i])]
        dates = [i for i in found if i not in clocks]
        dates = dates or [i for i, key in keys.items() if key in _DATES]
        if len(dates) == len(clocks) == 1:
            return dates + clocks
    if len(found) > 1:
        names = [table.cells.columns[i] for i in found]
        pair = ", or a (date, clock) pair" if role == "time" else ""
        raise ValueError(
            f"{table.source}: {' and '.join(map(repr, names))} could each be the "
            f"{role}; choose with columns={{{role!r}: {names[0]!r}}}{pair}."
        )
    return found


def select_columns(
    table: Table, columns: Columns, *, is_pois: bool = False
) -> dict[str, list[pd.Series]]:
    """Return the cells of each role that the table has.

    A column named in `columns` may belong to the other table, of check-ins or of
    POIs, so its absence is for the caller to judge.
    """
    taken = {i for name in _chosen(columns) for i in find_column(table, name)}
    keys = {i: _key(name) for i, name in enumerate(table.cells) if i not in taken}
    selected = {}
    for role in NAMES:
        if is_pois and role in ("user", "time"):
            continue
        names = _as_list(columns.get(role))
        found = [i for name in names for i in find_column(table, name)]
        if len(found) > len(names):
            raise ValueError(
                f"{table.source}: several columns are called {columns[role]!r}; "
                "rename one in the file."
            )
        if role not in columns or (role == "poi" and not found):
            found = _usual(table, role, keys, is_pois)
        if found:
            selected[role] = [table.cells.iloc[:, i] for i in found]
    return selected


def check_found(
    tables: Sequence[Table], columns: Columns, missing: Sequence[str] = ()
) -> None:
    """Refuse names in `columns` that no table has, and `missing` roles."""
    sources = " or ".join(table.source for table in tables)
    header = [name for table in tables for name in table.cells.columns]
    for name in _chosen(columns):
        if not any(find_column(table, name) for table in tables):
            raise ValueError(
                f"columns= names {name!r}, which is not in {sources}; "
                f"the columns are {header}."
            )
    if missing:
        role = missing[0]
        other = {
            "user": ", or pass history=True for one user's history",
            "lat": ", or give a table of POIs with pois=",
            "lon": ", or give a table of POIs with pois=",
        }.get(role, "")
        raise ValueError(
            f"No {role} column in {sources}, whose columns are {header}; "
            f"name it with columns={{{role!r}: ...}}{other}."
        )
