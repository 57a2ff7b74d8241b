"""Typed requests, and the queries that ask them of some histories."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from poiest._data.pois import POITable
from poiest._data.sequences import Conditions, Queries, Sequences, Shaping
from poiest._engine.request_times import Times, told_times
from poiest._engine.subsets import Finder, check_column, intersect
from poiest._primitives.geo import distance_km, unit_vectors
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning, Text

_DEFAULT_SPREAD_KM = 0.5
_LEAST_SPREAD_KM = 1e-4
_SAME_CITY_KM, _FAR_KM = 100, 1_000
GIVE_A_POINT: Text = ["Give ", Argument("near"), ", or lat and lon in a request."]

# Given some requests as a mask or a list, a field, a problem and its cure, it raises or
# notes them as bad.
Reject = Callable[[Any, str, Text, Text], None]


class Places(NamedTuple):
    """Where each request says that the visit is; NaN says nothing."""

    lat: np.ndarray
    lon: np.ndarray
    radius_km: np.ndarray
    spread_km: np.ndarray


class Choices(NamedTuple):
    """Some values, and which of them each request has, or -1."""

    which: np.ndarray
    values: list[Any]
    shared: bool = False  # whether the first is the call's own, and no one request's


@dataclass(frozen=True)
class Requests:
    """What some requests ask, checked as far as that needs no model.

    A field that none of them gives is None.
    """

    reject: Reject
    times: Times | None = None
    places: Places | None = None
    exclude_visited: np.ndarray | None = None
    where: Choices | None = None  # of tuples of `Clause`
    candidates: Choices | None = None  # of lists of ids
    exclude: Choices | None = None  # of lists of ids
    max_per: Choices | None = None  # of tuples of (column, number)
    novelty: np.ndarray | None = None


def ask(X: Sequences, queries: Queries, requests: Requests) -> Queries:
    """Give each query the time, the conditions and the shaping of its request."""
    given: dict[str, np.ndarray] = {}
    if requests.times is not None:
        points = requests.places and (requests.places.lat, requests.places.lon)
        queries = told_times(X, queries, requests.times, requests.reject, points)
        if len(X.pois.schedules):
            given |= _when_open(X, queries, requests.times)
    if requests.places is not None:
        given |= _place(X, queries, requests.places, requests.reject)
    if requests.exclude_visited is not None:
        given["exclude_visited"] = requests.exclude_visited
    if requests.where or requests.candidates:
        given["subset"] = _subsets(X, queries, requests)
    if given:
        queries = replace(queries, conditions=Conditions.of(len(queries), **given))
    if requests.exclude or requests.max_per or requests.novelty is not None:
        queries = replace(queries, shaping=_shaping(X, queries, requests))
    return queries


def _when_open(X: Sequences, queries: Queries, times: Times) -> dict[str, np.ndarray]:
    """A venue's hours go by its own clock or, if none has coordinates, by the user's."""
    if len(X.pois.known.located):
        return {"open_at": times.given, "open_at_is_instant": times.is_instant}
    assert queries.clock is not None
    return {"open_at": np.where(times.is_instant, queries.clock, times.given)}


def _place(
    X: Sequences, queries: Queries, places: Places, reject: Reject
) -> dict[str, np.ndarray]:
    lat, lon, radius, spread = places
    near, limited = ~np.isnan(lat), np.isfinite(radius)
    if not len(X.pois.known.located):
        reject(
            near | limited,
            "near",
            "The model's POIs have no coordinates to measure a distance from.",
            ["Give them in a catalogue, as ", Argument("pois"), "."],
        )
    centre = unit_vectors(lat, lon)
    warn_if_swapped(X.pois.known, centre, lat, lon)
    if (from_last := limited & ~near).any():
        from_last &= queries.length > 0
        centre[from_last] = X.pois.xyz[X.poi[queries.stop[from_last] - 1]]
        reject(
            limited & np.isnan(centre[:, 0]),
            "radius_km",
            [
                Argument("radius_km"),
                " alone is measured from the last check-in, but the history is empty or "
                "ends at a POI without coordinates.",
            ],
            GIVE_A_POINT,
        )
    usual = np.where(limited, radius / 3, _DEFAULT_SPREAD_KM)
    spread = np.maximum(np.where(np.isnan(spread), usual, spread), _LEAST_SPREAD_KM)
    return {
        "centre": centre,
        "radius_km": np.where(limited, radius, np.inf),
        "spread_km": np.where(near, spread, np.inf),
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


def _subsets(X: Sequences, queries: Queries, requests: Requests) -> np.ndarray:
    """Return for each request None, or the sorted codes of the POIs that qualify."""
    finder = Finder(X, queries)
    listed = _each(len(queries), requests, "candidates", finder.listed)
    subsets = _each(len(queries), requests, "where", finder.matching)
    for i, codes in enumerate(listed):
        if codes is not None:
            subsets[i] = codes if subsets[i] is None else intersect(codes, subsets[i])
    finder.warn()
    return subsets


def _shaping(X: Sequences, queries: Queries, requests: Requests) -> Shaping:
    def checked(caps: Any, _: np.ndarray) -> Any:
        for column, _ in caps:
            check_column(X.pois, column, "max_per")
        return caps

    n, finder = len(queries), Finder(X, queries)
    return Shaping(
        _each(n, requests, "exclude", lambda ids, _: finder.codes_of(ids, "exclude")),
        _each(n, requests, "max_per", checked),
        np.zeros(n) if requests.novelty is None else requests.novelty,
    )


def _each(
    n: int, requests: Requests, name: str, find: Callable[[Any, np.ndarray], Any]
) -> np.ndarray:
    """Return for each request None, or what is found for its value and those who have it."""
    choices: Choices | None = getattr(requests, name)
    if choices is None:
        return np.full(n, None)
    found = np.full(len(choices.values) + 1, None)
    order = np.argsort(choices.which, kind="stable")
    bounds = choices.which[order].searchsorted(np.arange(len(found))).tolist()
    for i, value in enumerate(choices.values):
        askers = order[bounds[i] : bounds[i + 1]]
        try:
            found[i] = None if value is None else find(value, askers)
        except InputError as error:
            if choices.shared and i == 0:
                raise
            requests.reject(askers.tolist(), name, *error.parts)
    return found[choices.which]
