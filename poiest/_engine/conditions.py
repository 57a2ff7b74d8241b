"""From requests to queries with their times and conditions."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from poiest._data.pois import POITable
from poiest._data.queries import Conditions, Queries
from poiest._data.sequences import Sequences
from poiest._data.table import as_flags
from poiest._engine.request_times import given_times, told_times
from poiest._engine.requests import Requests
from poiest._engine.subsets import request_subsets
from poiest._primitives.geo import distance_km, unit_vectors
from poiest._primitives.parameters import (
    BOOLEAN,
    NON_NEGATIVE,
    POSITIVE,
    check_parameter,
)
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning, Text

_DEFAULT_SPREAD_KM = 0.5
_LEAST_SPREAD_KM = 1e-4
_SAME_CITY_KM, _FAR_KM = 100, 1_000
_GIVE_A_POINT: Text = ["Give ", Argument("near"), ", or lat and lon in a request."]


def ask(X: Sequences, queries: Queries, requests: Requests) -> Queries:
    """Give each query the time and the conditions of its request."""
    keywords = requests.keywords
    if requests.table is None and keywords.say_nothing:
        return queries
    given: dict[str, np.ndarray] = {}
    if keywords.at is not None or requests.column("at") is not None:
        time, aware = given_times(requests)
        queries = told_times(X, queries, requests, time, aware)
        if len(X.pois.schedules):
            given |= _when_open(X, queries, time, aware)
    given |= _place(X, queries, requests)
    if (exclude := _exclude_visited(requests)).any():
        given["exclude_visited"] = exclude
    subsets = request_subsets(X.pois, requests)
    if any(codes is not None for codes in subsets):
        given["subset"] = subsets
    return replace(
        queries, conditions=Conditions.of(len(queries), **given) if given else None
    )


def _when_open(
    X: Sequences, queries: Queries, time: np.ndarray, aware: np.ndarray
) -> dict[str, np.ndarray]:
    """A venue's hours go by its own clock or, if none has coordinates, by the user's."""
    if len(X.pois.known.located):
        return {"open_at": time, "open_at_is_instant": aware}
    return {"open_at": np.where(aware, queries.clock, time)}  # type: ignore[arg-type]


def _place(X: Sequences, queries: Queries, requests: Requests) -> dict[str, np.ndarray]:
    lat, lon = _points(requests)
    near = ~np.isnan(lat + lon)
    radius, spread = _radius(requests), _spread(requests, near)
    limited = np.isfinite(radius)
    if not (near | limited).any():
        return {}
    requests.reject(
        (near | limited) & (not len(X.pois.known.located)),
        "near",
        "The model's POIs have no coordinates to measure a distance from.",
        ["Give them in a catalogue, as ", Argument("pois"), "."],
    )
    centre = unit_vectors(lat, lon)
    _warn_if_swapped(X.pois.known, centre, turned=unit_vectors(lon, lat))
    from_last = limited & ~near & (queries.length > 0)
    centre[from_last] = X.pois.xyz[X.poi[queries.stop[from_last] - 1]]
    requests.reject(
        limited & np.isnan(centre[:, 0]),
        "radius_km",
        [
            Argument("radius_km"),
            " alone is measured from the last check-in, but the history is empty or "
            "ends at a POI without coordinates.",
        ],
        _GIVE_A_POINT,
    )
    usual = np.where(limited, radius / 3, _DEFAULT_SPREAD_KM)
    spread = np.where(np.isnan(spread), usual, spread).clip(min=_LEAST_SPREAD_KM)
    return {
        "centre": centre,
        "radius_km": radius,
        "spread_km": np.where(near, spread, np.inf),
    }


def _warn_if_swapped(pois: POITable, given: np.ndarray, turned: np.ndarray) -> None:
    """Warn of points that are far from the busiest public POI, unless turned round."""
    for busiest in pois.xyz[pois.most_visitors[:1]]:
        is_far = distance_km(given, busiest) > _FAR_KM
        would_be_near = distance_km(turned, busiest) < _SAME_CITY_KM
        if n := np.count_nonzero(is_far & would_be_near):
            problem = (
                f"{n:,} request(s) have a point far from the model's POIs, which would "
                "be among them with its two numbers the other way round."
            )
            cure = "Give the latitude first, and then the longitude."
            warn(InputWarning(problem, cure, parameter="near"))


def _radius(requests: Requests) -> np.ndarray:
    """Return each request's radius, or inf."""
    keyword = requests.keywords.radius_km
    if keyword is None or np.any(keyword != np.inf):
        check_parameter("radius_km", keyword, [*NON_NEGATIVE, None])
    radius = _numbers(requests, "radius_km", keyword)
    requests.reject(
        radius < 0, "radius_km", "Its radius is negative.", "Give 0 or more."
    )
    return np.where(np.isnan(radius), np.inf, radius)


def _spread(requests: Requests, near: np.ndarray) -> np.ndarray:
    """Return each request's spread, or NaN."""
    keyword = check_parameter(
        "spread_km", requests.keywords.spread_km, [*POSITIVE, None]
    )
    spread = _numbers(requests, "spread_km", keyword)
    requests.reject(
        spread <= 0, "spread_km", "Its spread is not above 0.", "Give more."
    )
    # Beside a table, the keyword may be meant for those rows alone that have a point.
    own = spread if requests.table is None else _numbers(requests, "spread_km", None)
    requests.reject(
        ~np.isnan(own) & ~near,
        "spread_km",
        [Argument("spread_km"), " is the spread around a point, but there is none."],
        _GIVE_A_POINT,
    )
    return spread


def _points(requests: Requests) -> tuple[np.ndarray, np.ndarray]:
    """Return each request's latitude and longitude, or NaN."""
    lat, lon = _numbers(requests, "lat", None), _numbers(requests, "lon", None)
    half = np.isnan(lat) != np.isnan(lon)
    requests.reject(half, "lat", "It has only one of lat and lon.", "Give both.")
    beyond = (np.abs(lat) > 90) | (np.abs(lon) > 180)
    requests.reject(
        beyond, "lat", "Its point is out of range.", "Are lat and lon swapped?"
    )
    lat[beyond] = lon[beyond] = np.nan
    if requests.keywords.near is not None:
        lacking = np.isnan(lat)
        lat[lacking], lon[lacking] = _point(requests.keywords.near)
    return lat, lon


def _point(near: Any) -> tuple[float, float]:
    try:
        lat, lon = np.asarray(near, dtype=float).reshape(2)
    except (TypeError, ValueError):
        raise InputError(
            [Argument("near"), f" must be (lat, lon), got {near!r}."],
            ["For a point for each user, pass ", Argument("requests"), "."],
            parameter="near",
        ) from None
    if not (abs(lat) <= 90 and abs(lon) <= 180):
        raise InputError(
            [Argument("near", near), " is out of range."],
            "Are lat and lon swapped?",
            parameter="near",
        )
    return lat, lon


def _numbers(requests: Requests, name: str, keyword: float | None) -> np.ndarray:
    """Return each request's number: its cell, else the keyword, else NaN."""
    numbers = np.full(len(requests), keyword, dtype=float)
    if (column := requests.column(name)) is not None:
        parsed = pd.to_numeric(column.astype(object), errors="coerce")
        cells = parsed.to_numpy(dtype=float, na_value=np.nan)
        bad = np.isnan(cells) & column.notna().to_numpy()
        requests.reject(bad, name, f"Its {name} is not a number.", "Give one, or none.")
        numbers = np.where(np.isnan(cells), numbers, cells)
    return numbers


def _exclude_visited(requests: Requests) -> np.ndarray:
    keyword = check_parameter(
        "exclude_visited", requests.keywords.exclude_visited, [*BOOLEAN, None]
    )
    exclude = np.full(len(requests), bool(keyword))
    if (column := requests.column("exclude_visited")) is not None:
        flags = as_flags(column)
        problem = "Its exclude_visited is neither true nor false."
        requests.reject(flags < 0, "exclude_visited", problem, "Give True or False.")
        exclude = np.where(column.notna(), flags > 0, exclude)
    return exclude
