"""From the cells and keywords of requests to typed ones."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like, is_scalar

from poiest._data.requests import ByUser, RequestCells
from poiest._data.table import as_flags
from poiest._engine.request_times import Times
from poiest._engine.requests import GIVE_A_POINT, Choices, Places, Requests
from poiest._engine.subsets import Clause, as_keys, simple_clauses
from poiest._primitives.ids import as_id_list
from poiest._primitives.limits import MAX_CONTAINS, MAX_CONTAINS_LENGTH
from poiest._primitives.moments import read_time
from poiest._primitives.parameters import (
    BOOLEAN,
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    Interval,
    as_number,
    check_parameter,
)
from poiest._primitives.time import NO_TIME
from poiest.exceptions import Argument, InputError, Text

_OPERATORS = ("not", "contains", "min", "max")
_NOVELTY = [None, Interval(Real, 0, 1)]


def read_requests(cells: RequestCells, *, from_memory: bool = False) -> Requests:
    """Check requests' values, once. Their users must be in ``cells.users`` by now."""
    return Requests(
        cells.reject,
        _times(cells, from_memory),
        _places(cells),
        _exclude_visited(cells),
        _choices(cells, "where", cells.keywords.where, _clauses),
        _id_lists(cells, "candidates"),
        _id_lists(cells, "exclude"),
        _choices(cells, "max_per", cells.keywords.max_per, _caps),
        _novelty(cells),
    )


def _choices(
    cells: RequestCells, name: str, keyword: Any, read: Callable[[Any], Any]
) -> Choices | None:
    """Read each value of a field. One that is bad, or says nothing, becomes None."""
    if keyword is None and not cells.has(name):
        return None
    which, values = cells.cells(name, keyword)
    shared = keyword is not None and not isinstance(keyword, ByUser)
    typed: list[Any] = []
    for i, value in enumerate(values):
        try:
            typed.append(read(value))
        except InputError as error:
            if shared and i == 0:
                raise
            cells.reject(which == i, name, *error.parts)
            typed.append(None)
    said = any(value is not None for value in typed)
    return Choices(which, typed, shared) if said else None


def _times(cells: RequestCells, from_memory: bool) -> Times | None:
    at, read = cells.keywords.at, dict[str, tuple[int, bool]]()
    at = ByUser.of(at) if isinstance(at, Mapping | pd.Series) else at

    def read_once(value: Any) -> tuple[int, bool]:  # so that "now" is one instant
        if not isinstance(value, str):
            return read_time(value, "at")
        return read.get(value) or read.setdefault(value, read_time(value, "at"))

    if (choices := _choices(cells, "at", at, read_once)) is None:
        return None
    pairs = [value or (NO_TIME, False) for value in [*choices.values, None]]
    given, is_instant = np.array(pairs, dtype=np.int64)[choices.which].T
    return Times(given, is_instant > 0, from_memory)


def _places(cells: RequestCells) -> Places | None:
    near, radius, spread = (
        getattr(cells.keywords, name) for name in ("near", "radius_km", "spread_km")
    )
    in_cells = any(map(cells.has, ("lat", "lon", "radius_km", "spread_km")))
    if near is None and radius is None and spread is None and not in_cells:
        return None
    if not (isinstance(radius, Real) and radius == np.inf):
        check_parameter("radius_km", radius, [*NON_NEGATIVE, None])
    check_parameter("spread_km", spread, [*POSITIVE, None])
    lat, lon = _points(cells)
    radii, spreads = (
        _numbers(cells, "radius_km", radius),
        _numbers(cells, "spread_km", spread),
    )
    cells.reject(radii < 0, "radius_km", "Its radius is negative.", "Give 0 or more.")
    cells.reject(spreads <= 0, "spread_km", "Its spread is not above 0.", "Give more.")
    # Beside a table, the keyword may be meant for those rows alone that have a point.
    own = spreads if cells.table is None else _numbers(cells, "spread_km", None)
    cells.reject(
        ~np.isnan(own) & np.isnan(lat),
        "spread_km",
        [Argument("spread_km"), " is the spread around a point, but there is none."],
        GIVE_A_POINT,
    )
    said = ~np.isnan(lat) | np.isfinite(radii)
    return Places(lat, lon, radii, spreads) if said.any() else None


def _points(cells: RequestCells) -> tuple[np.ndarray, np.ndarray]:
    """Return each request's latitude and longitude, or NaN."""
    lat, lon = _numbers(cells, "lat", None), _numbers(cells, "lon", None)
    if cells.has("lat") or cells.has("lon"):
        half = np.isnan(lat) != np.isnan(lon)
        cells.reject(half, "lat", "It has only one of lat and lon.", "Give both.")
        beyond = (np.abs(lat) > 90) | (np.abs(lon) > 180)
        problem, cure = "Its point is out of range.", "Are lat and lon swapped?"
        cells.reject(beyond, "lat", problem, cure)
        lat[beyond | half] = lon[beyond | half] = np.nan
    if cells.keywords.near is not None:
        lacking = np.isnan(lat)
        lat[lacking], lon[lacking] = read_point(cells.keywords.near, "near")
    return lat, lon


def read_point(value: Any, parameter: str) -> tuple[float, float]:
    """Return the latitude and the longitude of an argument."""
    try:
        lat, lon = np.asarray(value, dtype=float).reshape(2)
    except (OverflowError, TypeError, ValueError):
        by_user: Text = ["For a point for each user, pass ", Argument("requests"), "."]
        raise InputError(
            [Argument(parameter), f" must be (lat, lon), got {value!r}."],
            by_user if parameter == "near" else "",
            parameter=parameter,
        ) from None
    if not (abs(lat) <= 90 and abs(lon) <= 180):
        raise InputError(
            [Argument(parameter, value), " is out of range."],
            "Are lat and lon swapped?",
            parameter=parameter,
        )
    return lat, lon


def _numbers(cells: RequestCells, name: str, keyword: float | None) -> np.ndarray:
    """Return each request's number: its cell, else the keyword, else NaN."""
    numbers = np.full(len(cells), keyword, dtype=float)
    if (column := cells.column(name)) is None:
        return numbers
    parsed = column
    if column.dtype.kind not in "iuf":
        given, parsed = pd.notna(column), np.full(len(column), np.nan)
        parsed[given] = [as_number(cell) for cell in column[given]]
        bad = np.isnan(parsed) & given
        cells.reject(bad, name, f"Its {name} is not a number.", "Give one, or none.")
    return np.where(np.isnan(parsed), numbers, parsed)


def _novelty(cells: RequestCells) -> np.ndarray | None:
    keyword = cells.keywords.novelty
    check_parameter("novelty", keyword, _NOVELTY)
    if not keyword and not cells.has("novelty"):
        return None
    novelty = np.nan_to_num(_numbers(cells, "novelty", keyword))
    beyond = (novelty < 0) | (novelty > 1)
    cells.reject(beyond, "novelty", "Its novelty is out of range.", "Give 0 to 1.")
    return novelty if novelty.any() else None


def _exclude_visited(cells: RequestCells) -> np.ndarray | None:
    keyword = cells.keywords.exclude_visited
    if keyword is False and not cells.has("exclude_visited"):
        return None
    check_parameter("exclude_visited", keyword, [*BOOLEAN, None])
    exclude = np.full(len(cells), bool(keyword))
    if (column := cells.column("exclude_visited")) is not None:
        given = pd.notna(column)
        plain = column if column.dtype != object else np.frompyfunc(str, 1, 1)(column)
        flags, cure = as_flags(plain), "Give True or False."
        problem = "Its exclude_visited is neither true nor false."
        cells.reject(given & (flags < 0), "exclude_visited", problem, cure)
        exclude = np.where(given, flags > 0, exclude)
    return exclude if exclude.any() else None


def read_ids(ids: Any, parameter: str, kind: str = "POI") -> pd.Index:
    """Return the ids of an argument that must be a list, even of one."""
    if not is_list_like(ids):
        problem: Text = [Argument(parameter, ids), " is not a list."]
        raise InputError(problem, f"Give a list of {kind} ids.", parameter=parameter)
    return as_id_list(ids, parameter)


def _id_lists(cells: RequestCells, name: str) -> Choices | None:
    keyword = getattr(cells.keywords, name)
    if isinstance(keyword, Mapping) or (
        isinstance(keyword, pd.Series) and any(map(is_list_like, keyword.head(1)))
    ):
        keyword = ByUser.of(keyword)
    return _choices(cells, name, keyword, lambda ids: read_ids(ids, name))


def _as_dict(value: Any, name: str, example: dict[str, Any]) -> dict[Any, Any]:
    if not isinstance(value, Mapping) or any(key is pd.NA for key in value):
        raise InputError(
            [Argument(name), " is not a dict with names for keys."],
            ["Write it as ", Argument(name, example), "."],
            parameter=name,
        )
    # Arrow and Parquet fill in with None the keys that only other rows have.
    return {key: item for key, item in value.items() if item is not None}


def _caps(max_per: Any) -> tuple[tuple[str, int], ...] | None:
    caps = _as_dict(max_per, "max_per", {"category": 2})
    for most in caps.values():  # a table of dicts may have made floats of them
        whole = isinstance(most, float) and most % 1 == 0
        check_parameter("max_per", int(most) if whole else most, COUNT)
    return tuple((column, int(most)) for column, most in caps.items()) or None


def _clauses(where: Any) -> tuple[Clause, ...] | None:
    items = _as_dict(where, "where", {"category": "Cafe"}).items()
    clauses = tuple(clause for item in items for clause in _column_clauses(*item))
    searches = [c.operand for c in simple_clauses(clauses) if c.operator == "contains"]
    check_contains([text for texts in searches for text in texts], "where")
    return clauses or None


def check_contains(texts: list[str], parameter: str) -> None:
    """Refuse to search for too many texts, or too long ones."""
    if len(texts) > MAX_CONTAINS or sum(map(len, texts)) > MAX_CONTAINS_LENGTH:
        raise InputError(
            [
                Argument(parameter),
                f" is past the limit for 'contains': {MAX_CONTAINS:,} texts, with "
                f"{MAX_CONTAINS_LENGTH:,} characters in all.",
            ],
            [
                "Give whole values in a plain list, or ids as ",
                Argument("candidates"),
                ".",
            ],
            parameter=parameter,
        )


def _column_clauses(column: Any, condition: Any, depth: int = 0) -> tuple[Clause, ...]:
    def refusal(what: str, cure: str) -> InputError:
        problem: Text = [Argument("where"), f" gives {column!r} {what}."]
        return InputError(problem, cure, column=column, parameter="where")

    def texts(value: Any) -> list[str]:
        values = list(value) if is_list_like(value) else [value]
        if isinstance(value, Mapping) or not all(map(is_scalar, values)):
            cure = "Give a value or a list of values; conditions are never evaluated."
            raise refusal(f"a {type(value).__name__}", cure)
        return list(dict.fromkeys(as_keys(values)))

    if not isinstance(condition, Mapping):
        return (Clause(column, "is", tuple(texts(condition))),)
    if not condition or depth > 1:
        raise refusal("an empty or nested dict", f"Give it some of {list(_OPERATORS)}.")
    clauses = []
    for operator, operand in _as_dict(condition, "where", {}).items():
        if operator not in _OPERATORS:
            cure = f"Use {list(_OPERATORS)}; conditions are never evaluated."
            raise refusal(f"the condition {operator!r}", cure)
        if operator == "not":
            operand = _column_clauses(column, operand, depth + 1)
        elif operator == "contains":
            operand = tuple(texts(operand))
        elif not isinstance(operand, Real) or np.isnan(operand := as_number(operand)):
            raise refusal(f"a {operator} that is not a number", "Give one.")
        if operand != () or operator != "not":
            clauses.append(Clause(column, operator, operand))
    return tuple(clauses)
