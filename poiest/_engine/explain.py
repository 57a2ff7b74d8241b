"""The extra columns of ``predict_topk(..., explain=True)``."""

from typing import Any

import numpy as np

from poiest._data.pois import POITable
from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.ranking import Ranking, top_k_with_reasons
from poiest._primitives.arrays import pair_key, split_key
from poiest._primitives.geo import distance_km


def explained_top_k(
    model: Any, X: Sequences, queries: Queries, k: int
) -> tuple[Ranking, dict[str, np.ndarray]]:
    """Return `top_k`, with facts about its POIs and the model's reasons if it has any."""
    ranking, (text, because_of) = top_k_with_reasons(model, X, queries, k)
    facts = _facts(X, queries, ranking.query, ranking.poi)
    if not model.gives_reasons:
        return ranking, facts
    return ranking, _own_places(X.pois, because_of) | facts | {"reasons": text}


def _own_places(pois: POITable, because_of: np.ndarray) -> dict[str, np.ndarray]:
    """Return the ids and names of POIs from the users' own histories, or None.

    A reason is meant to be shown, so it never names a private or sensitive place.
    """
    given = because_of >= 0
    given[given] = ~pois.is_sensitive(because_of[given])
    facts, columns = pois.facts(because_of[given]), {}
    for fact, name in [("poi", "because_of"), ("name", "because_of_name")]:
        if fact in facts:
            columns[name] = np.full(len(given), None)
            columns[name][given] = facts[fact]
    return columns


def _facts(
    X: Sequences, queries: Queries, query: np.ndarray, poi: np.ndarray
) -> dict[str, np.ndarray]:
    """Describe (query, POI) pairs by the check-ins before each query's ``stop``.

    Distances are from the point that a query names, or else from its last check-in.
    """
    visits, km = np.zeros(len(poi), dtype=np.int64), np.full(len(poi), np.nan)
    since = np.full(len(poi), np.timedelta64("NaT", "us"))
    if queries.conditions is not None:
        km = distance_km(X.pois.xyz[poi], queries.conditions.centre[query])
    rows = np.flatnonzero(queries.length[query])
    query, poi, stop = query[rows], poi[rows], queries.stop[query[rows]]
    from_last = distance_km(X.pois.xyz[poi], X.pois.xyz[X.poi[stop - 1]])
    km[rows] = np.where(np.isnan(km[rows]), from_last, km[rows])
    by_place = np.sort(pair_key(X.places.entry, np.arange(len(X.poi))))
    place = X.places.find(queries.user[query], poi)
    first, after = (by_place.searchsorted(pair_key(place, i)) for i in (0, stop))
    visits[rows], seen = after - first, after > first
    now = X.time[stop - 1]
    if queries.time is not None:
        now = np.maximum(now, queries.time[query])
    latest = X.time[split_key(by_place[after[seen] - 1])[1]]
    since[rows[seen]] = (now[seen] - latest).view("timedelta64[us]")
    return {"visits": visits, "since_last_visit": since, "distance_km": km}
