"""Which POIs may answer a query: privacy, closures and the request's conditions."""

from typing import Any

import numpy as np

from poiest._data.pois import POITable
from poiest._data.sequences import Conditions, Queries, Sequences
from poiest._primitives.arrays import is_among, run_offsets
from poiest._primitives.geo import paired_km
from poiest._primitives.time import NO_TIME

# A POI without coordinates counts as this many standard deviations away.
UNPLACED_DEVIATIONS = 3


def is_eligible(
    X: Sequences, queries: Queries, query: np.ndarray, poi: np.ndarray
) -> np.ndarray:
    """Tell for (query, POI) pairs, sorted by query, whether the POI may be shown."""
    pois, conditions = X.pois, queries.conditions
    eligible = pois.public[poi]
    new_only = None if conditions is None else conditions.exclude_visited
    depends = ~eligible if new_only is None else ~eligible | new_only[query]
    # The answer depends on whether the user has been there.
    if len(pairs := depends.nonzero()[0]):
        pairs = pairs[X.has_visited(queries, query[pairs], poi[pairs])]
        eligible[pairs] = ~pois.closed[poi[pairs]]
        if new_only is not None:
            eligible[pairs] &= ~new_only[query[pairs]]
    if conditions is None:
        return eligible
    if np.isfinite(conditions.radius_km).any():
        radius = conditions.radius_km[query]
        km = paired_km(pois.xyz, poi, conditions.centre, query)
        eligible &= (km <= radius) | np.isinf(radius)
    offsets = run_offsets(query, len(queries))
    for i in np.flatnonzero(conditions.has_subset):
        own = slice(offsets[i], offsets[i + 1])
        eligible[own] &= is_among(poi[own], conditions.subset[i])
    if len(pois.schedules):
        timed = (conditions.open_at[query] != NO_TIME) & (pois.hours[poi] >= 0)
        timed &= eligible
        eligible[timed] = _is_open(pois, conditions, query[timed], poi[timed])
    return eligible


def _is_open(
    pois: POITable, conditions: Conditions, query: np.ndarray, poi: np.ndarray
) -> np.ndarray:
    clock = conditions.open_at[query]
    convert = conditions.open_at_is_instant[query]
    clock[convert] = pois.zones(poi[convert]).to_clock(clock[convert])
    return pois.schedules.is_open(pois.hours[poi], clock)


def rule_out(X: Sequences, queries: Queries, scores: np.ndarray) -> None:
    """Set to -inf the scores, a column for each code, of POIs that are not eligible."""
    width = scores.shape[1]
    if queries.conditions is None:
        query, poi = X.visited(queries)
        own = (poi < width) & ~X.pois.closed[poi]
        kept = scores[query[own], poi[own]]
        ceiling = np.where(X.pois.public[:width], np.inf, -np.inf)
        np.minimum(scores, ceiling.astype(scores.dtype), out=scores)
        scores[query[own], poi[own]] = kept
        return
    subsets = queries.conditions.subset
    for i, (line, subset) in enumerate(zip(scores, subsets, strict=True)):
        poi = np.arange(width) if subset is None else subset[subset < width]
        poi = poi[is_eligible(X, queries[[i]], np.zeros_like(poi), poi)]
        kept = line[poi]
        line[:], line[poi] = -np.inf, kept


def log_likelihood(
    X: Sequences, queries: Queries, query: np.ndarray, poi: np.ndarray
) -> np.ndarray:
    """Return how well each (query, POI) pair explains the query's ``near``.

    That is the log of a Gaussian around the POI, less its peak; without ``near``, 0.
    """
    conditions = queries.conditions
    if conditions is None or np.isinf(conditions.spread_km).all():
        return np.zeros(len(poi))
    spread = conditions.spread_km[query]
    deviations = paired_km(X.pois.xyz, poi, conditions.centre, query) / spread
    deviations[np.isnan(deviations)] = UNPLACED_DEVIATIONS
    return np.where(np.isinf(spread), 0, -0.5 * deviations**2)


def is_unwanted_routine(
    pois: POITable, queries: Queries, query: Any, poi: np.ndarray
) -> np.ndarray:
    """Mark the (query, POI) pairs with a routine place that the request did not ask for."""
    if queries.conditions is None:
        return pois.routine[poi]
    return pois.routine[poi] & ~queries.conditions.is_specific[query]
