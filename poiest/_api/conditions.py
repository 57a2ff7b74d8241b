"""From requests' options and cells to the times, conditions and shaping of queries."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like, is_scalar

from poiest._data.pois import POITable
from poiest._data.requests import Requests
from poiest._data.search import Matches
from poiest._data.sequences import Conditions, Queries, Sequences, Shaping
from poiest._engine.request_times import Times, told_times
from poiest._engine.subsets import (
    Clause,
    Finder,
    as_keys,
    check_column,
    intersect,
    simple_clauses,
)
from poiest._primitives.geo import distance_km, unit_vectors
from poiest._primitives.ids import as_id_list
from poiest._primitives.limits import (
    MAX_CONTAINS,
    MAX_CONTAINS_LENGTH,
    MAX_QUERY_LENGTH,
)
from poiest._primitives.moments import read_time
from poiest._primitives.parameters import COUNT, as_number, check_parameter
from poiest._primitives.time import NO_TIME
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning, Text, mention

OPERATORS = ["not", "contains", "min", "max"]
_DEFAULT_SPREAD_KM, _LEAST_SPREAD_KM = 0.5, 1e-4
_SAME_CITY_KM, _FAR_KM = 100, 1_000
_NO_POINT = " is the spread around a point, but there is none."
_GIVE_A_POINT = mention("Give {}, or lat and lon in a request.", near=...)


def ask(
    X: Sequences, queries: Queries, requests: Requests, *, only_circles: bool = False
) -> Queries:
    """Return the queries with the time, the conditions and the shaping of their requests.

    With ``only_circles``, a point is the centre for a radius, and no evidence.
    """
    given: dict[str, np.ndarray] = {}
    points = _points(requests)
    if (times := read_times(requests)) is not None:
        queries = told_times(X, queries, times, requests.reject, points)
        if len(X.pois.schedules):
            given |= _when_open(X, queries, times)
    if points is not None:
        given |= _place(X, queries, requests, points, only_circles)
    if (new_only := requests.flags("exclude_visited")).any():
        given["exclude_visited"] = new_only
    matches = np.full(len(queries), None)
    if any(map(requests.gives, ("where", "query", "candidates"))):
        subsets, is_specific, matches = _subsets(X, queries, requests)
        if any(codes is not None for codes in subsets):
            given |= {"subset": subsets, "is_specific": is_specific}
    if given:
        queries = replace(queries, conditions=Conditions.of(len(queries), **given))
    if shaping := _shaping(X, queries, requests, matches):
        queries = replace(queries, shaping=shaping)
    return queries


def read_times(requests: Requests) -> Times | None:
    """Return the requests' ``at``, if any of them has one."""
    if not requests.gives("at"):
        return None
    texts: dict[str, tuple[int, bool]] = {}

    def read(value: Any, _: np.ndarray) -> tuple[int, bool]:
        if not isinstance(value, str):
            return read_time(value, "at")
        # Text is read once, so that "now" is one instant.
        return texts.get(value) or texts.setdefault(value, read_time(value, "at"))

    pairs = [pair or (NO_TIME, False) for pair in requests.each("at", read)]
    given, is_instant = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    if (given == NO_TIME).all():
        return None
    return Times(given, is_instant > 0, requests.from_memory)


def _when_open(X: Sequences, queries: Queries, times: Times) -> dict[str, np.ndarray]:
    """Return when venues must be open: by their own clocks or, if unplaced, by the user's."""
    if len(X.pois.known.located):
        return {"open_at": times.given, "open_at_is_instant": times.is_instant}
    assert queries.clock is not None
    return {"open_at": np.where(times.is_instant, queries.clock, times.given)}


def _points(requests: Requests) -> tuple[np.ndarray, np.ndarray] | None:
    """Return each request's latitude and longitude, or None if no request has a point."""
    if not any(map(requests.gives, ("near", "lat", "lon", "radius_km", "spread_km"))):
        return None
    lat, lon = requests.numbers("lat"), requests.numbers("lon")
    half = np.isnan(lat) != np.isnan(lon)
    requests.reject(half, "lat", "It has only one of lat and lon.", "Give both.")
    beyond = (np.abs(lat) > 90) | (np.abs(lon) > 180)
    problem, cure = "Its point is out of range.", "Are lat and lon swapped?"
    requests.reject(beyond, "lat", problem, cure)
    lat[beyond | half] = lon[beyond | half] = np.nan
    if requests["near"] is not None:
        lacking = np.isnan(lat)
        lat[lacking], lon[lacking] = read_point(requests["near"], "near")
    return lat, lon


def read_point(value: Any, parameter: str) -> tuple[float, float]:
    """Return the latitude and the longitude of an argument."""
    try:
        lat, lon = np.asarray(value, dtype=float).reshape(2)
    except (OverflowError, TypeError, ValueError):
        problem: Text = [Argument(parameter), f" must be (lat, lon), got {value!r}."]
        by_user: Text = ["For a point for each user, pass ", Argument("requests"), "."]
        cure = by_user if parameter == "near" else ""
        raise InputError(problem, cure, parameter=parameter) from None
    if not (abs(lat) <= 90 and abs(lon) <= 180):
        problem = [Argument(parameter, value), " is out of range."]
        raise InputError(problem, "Are lat and lon swapped?", parameter=parameter)
    return lat, lon


def _place(
    X: Sequences,
    queries: Queries,
    requests: Requests,
    points: tuple[np.ndarray, np.ndarray],
    only_circles: bool,
) -> dict[str, np.ndarray]:
    """Return the `Conditions` on where the visits are."""
    radius, spread = requests.numbers("radius_km"), requests.numbers("spread_km")
    near, limited = ~np.isnan(points[0]), np.isfinite(radius)
    # Beside a table, the option may be meant for those rows alone that have a point.
    own = spread if requests.table is None else requests.column("spread_km")
    has_spread = own is not None and pd.notna(own)
    problem: Text = [Argument("spread_km"), _NO_POINT]
    requests.reject(~near & has_spread, "spread_km", problem, _GIVE_A_POINT)
    problem = mention("{} is only the centre of a circle in this question.", near=...)
    cure = mention("Give {} too.", radius_km=...)
    requests.reject(near & np.isnan(radius) & only_circles, "near", problem, cure)
    if not (near | limited).any():
        return {}
    if not len(X.pois.known.located):
        problem = "The model's POIs have no coordinates to measure a distance from."
        cure = ["Give them in a catalogue, as ", Argument("pois"), "."]
        requests.reject(near | limited, "near", problem, cure)
    centre = unit_vectors(*points)
    warn_if_swapped(X.pois.known, centre, *points)
    if (from_last := limited & ~near).any():
        from_last &= queries.length > 0
        centre[from_last] = X.pois.xyz[X.poi[queries.stop[from_last] - 1]]
        problem = [
            Argument("radius_km"),
            " alone is measured from the last check-in, but the history is empty or "
            "ends at a POI without coordinates.",
        ]
        has_no_centre = limited & np.isnan(centre[:, 0])
        requests.reject(has_no_centre, "radius_km", problem, _GIVE_A_POINT)
    usual = np.where(limited, radius / 3, _DEFAULT_SPREAD_KM)
    spread = np.maximum(np.where(np.isnan(spread), usual, spread), _LEAST_SPREAD_KM)
    return {
        "centre": centre,
        "radius_km": np.where(limited, radius, np.inf),
        "spread_km": np.where(near & (not only_circles), spread, np.inf),
    }


def warn_if_swapped(
    pois: POITable,
    points: np.ndarray,
    lat: np.ndarray,
    lon: np.ndarray,
    parameter: str = "near",
) -> None:
    """Warn of points that are far from the busiest public POI, unless turned round."""
    for busiest in pois.xyz[pois.most_visitors[:1]]:
        if not (far := distance_km(points, busiest) > _FAR_KM).any():
            return
        turned = unit_vectors(lon[far], lat[far])
        if n := np.count_nonzero(distance_km(turned, busiest) < _SAME_CITY_KM):
            problem = (
                f"{n:,} request(s) have a point far from the model's POIs, which would "
                "be among them with its two numbers the other way round."
            )
            cure = "Give the latitude first, and then the longitude."
            warn(InputWarning(problem, cure, parameter=parameter))


def _subsets(
    X: Sequences, queries: Queries, requests: Requests
) -> tuple[np.ndarray, ...]:
    """Return each request's `Conditions` ``subset`` and ``is_specific``, and its `Matches`.

    A request is specific if it names places, or if only routine ones meet it.
    """
    finder, is_specific = Finder(X, queries), np.zeros(len(queries), dtype=bool)

    def listed(ids: Any, askers: np.ndarray) -> np.ndarray:
        is_specific[askers] = True
        return finder.listed(read_ids(ids, "candidates"), askers)

    def matching(where: Any, askers: np.ndarray) -> np.ndarray | None:
        if not (clauses := _clauses(where)):
            return None
        codes = finder.matching(clauses, askers)
        requests.names_purpose |= any(c.column == "purpose" for c in clauses)
        is_specific[askers] |= any(map(_names_places, clauses))
        if not is_specific[askers].all():
            is_outing = X.pois.public[codes] > X.pois.routine[codes]
            is_specific[askers] |= not is_outing.any()
        return codes

    def searched(query: Any, askers: np.ndarray) -> Matches | None:
        if not isinstance(query, str) or len(query) > MAX_QUERY_LENGTH:
            limit = f" must be text of at most {MAX_QUERY_LENGTH} characters."
            cure = "Give a few words."
            raise InputError([Argument("query"), limit], cure, parameter="query")
        if not query.strip():  # as from an empty search box
            return None
        is_specific[askers] = True
        return finder.searched(query, requests["text_model"], askers)

    subsets = requests.each("where", matching)
    matches = requests.each("query", searched)
    found = [None if match is None else match.poi for match in matches]
    for each in requests.each("candidates", listed), found:
        for i, codes in enumerate(each):
            if codes is not None:
                earlier = subsets[i]
                subsets[i] = codes if earlier is None else intersect(codes, earlier)
    finder.warn()
    return subsets, is_specific, matches


def _names_places(clause: Clause) -> bool:
    """Tell whether a clause says what the places are, rather than where or how good."""
    names_a_kind = clause.column in ("category", "name", "purpose")
    return names_a_kind and clause.operator in ("is", "contains")


def _shaping(
    X: Sequences, queries: Queries, requests: Requests, matches: np.ndarray
) -> Shaping | None:
    """Return how the lists are picked, unless all are in the model's own order."""
    novelty = np.fmax(requests.numbers("novelty"), 0)
    if not (any(map(requests.gives, ("exclude", "max_per", "query"))) or novelty.any()):
        return None

    def excluded(ids: Any, _: np.ndarray) -> np.ndarray:
        return Finder(X, queries).codes_of(read_ids(ids, "exclude"), "exclude")

    def capped(max_per: Any, _: np.ndarray) -> Any:
        caps = _caps(X.pois, max_per)
        requests.names_purpose |= "purpose" in dict(caps or ())
        return caps

    ids = requests.each("exclude", excluded)
    caps = requests.each("max_per", capped)
    is_shaped = novelty.any() or any(v is not None for v in [*ids, *caps, *matches])
    return Shaping(ids, caps, novelty, matches) if is_shaped else None


def read_ids(ids: Any, parameter: str, kind: str = "POI") -> pd.Index:
    """Return the ids of an argument that must be a list, even of one."""
    if not is_list_like(ids):
        problem: Text = [Argument(parameter, ids), " is not a list."]
        raise InputError(problem, f"Give a list of {kind} ids.", parameter=parameter)
    return as_id_list(ids, parameter)


def _as_dict(value: Any, name: str, example: dict[str, Any]) -> dict[Any, Any]:
    if not isinstance(value, Mapping) or any(key is pd.NA for key in value):
        problem: Text = [Argument(name), " is not a dict with names for keys."]
        cure: Text = ["Write it as ", Argument(name, example), "."]
        raise InputError(problem, cure, parameter=name)
    # Arrow and Parquet fill in with None the keys that only other rows have.
    return {key: item for key, item in value.items() if item is not None}


def _caps(pois: POITable, max_per: Any) -> tuple[tuple[str, int], ...] | None:
    caps = _as_dict(max_per, "max_per", {"category": 2})
    for column, most in caps.items():
        whole = isinstance(most, float) and most % 1 == 0  # as a table of dicts has it
        check_parameter("max_per", int(most) if whole else most, COUNT)
        check_column(pois, column, "max_per")
    return tuple((column, int(most)) for column, most in caps.items()) or None


def _clauses(where: Any) -> tuple[Clause, ...]:
    items = _as_dict(where, "where", {"category": "Cafe"}).items()
    clauses = tuple(clause for item in items for clause in _column_clauses(*item))
    searches = [c.operand for c in simple_clauses(clauses) if c.operator == "contains"]
    check_contains([text for texts in searches for text in texts], "where")
    return clauses


def check_contains(texts: list[str], parameter: str) -> None:
    """Refuse to search for too many texts, or too long ones."""
    if len(texts) > MAX_CONTAINS or sum(map(len, texts)) > MAX_CONTAINS_LENGTH:
        size = f"{MAX_CONTAINS:,} texts, with {MAX_CONTAINS_LENGTH:,} characters"
        problem = f" is past the limit for 'contains': {size} in all."
        cure = mention("Give whole values in a list, or ids as {}.", candidates=...)
        raise InputError([Argument(parameter), problem], cure, parameter=parameter)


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
        raise refusal("an empty or nested dict", f"Give it some of {OPERATORS}.")
    clauses = []
    for operator, operand in _as_dict(condition, "where", {}).items():
        if operator not in OPERATORS:
            cure = f"Use {OPERATORS}; conditions are never evaluated."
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
