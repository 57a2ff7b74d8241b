"""The extra columns of ``predict_topk(..., explain=True)``."""

from typing import Any

import numpy as np

from poiest._data.pois import POITable
from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.ranking import Ranking, chunks, top_k
from poiest._engine.reasons import Reasons
from poiest._primitives.arrays import pair_key, split_key
from poiest._primitives.geo import distance_km


def explained_top_k(
    model: Any, X: Sequences, queries: Queries, k: int
) -> tuple[Ranking, dict[str, np.ndarray]]:
    """Return `top_k`, with facts about its POIs and the model's reasons if it has any."""
    if not hasattr(model, "reasons"):
        ranking = top_k(model, X, queries, k)
        return ranking, _facts(X, queries, ranking.query, ranking.poi)
    none = np.empty(0, dtype=np.int64)
    parts: list[Any] = [(none, none, np.empty(0), *Reasons.popularity(0))]
    for rows, chunk in chunks(queries):
        explainer = model._explainer() if hasattr(model, "_explainer") else model
        query, poi, score = top_k(explainer, X, chunk, k)
        if chunk.length[0] or hasattr(model, "_explainer"):
            reasons = explainer.reasons(X, chunk, query, poi)
        else:
            reasons = Reasons.popularity(len(poi))
        parts.append((rows[query], poi, score, *reasons))
    columns = list(map(np.concatenate, zip(*parts, strict=True)))
    order = np.argsort(columns[0], kind="stable")
    query, poi, score, text, because_of = (column[order] for column in columns)
    facts = _own_places(X.pois, because_of) | _facts(X, queries, query, poi)
    return Ranking(query, poi, score), facts | {"reasons": text}


def _own_places(pois: POITable, because_of: np.ndarray) -> dict[str, np.ndarray]:
    """Return the ids and names of POIs from the users' own histories, or None."""
    given = because_of >= 0
    facts, columns = pois.facts(because_of[given]), {}
    for fact, name in [("poi", "because_of"), ("name", "because_of_name")]:
        if fact in facts:
            columns[name] = np.full(len(given), None)
            columns[name][given] = facts[fact]
    return columns


def _facts(
    X: Sequences, queries: Queries, query: np.ndarray, poi: np.ndarray
) -> dict[str, np.ndarray]:
    """Describe (query, POI) pairs by the check-ins before each query's ``stop``."""
    visits, km = np.zeros(len(poi), dtype=np.int64), np.full(len(poi), np.nan)
    since = np.full(len(poi), np.timedelta64("NaT", "us"))
    rows = np.flatnonzero(queries.length[query])
    query, poi, stop = query[rows], poi[rows], queries.stop[query[rows]]
    km[rows] = distance_km(X.pois.xyz[poi], X.pois.xyz[X.poi[stop - 1]])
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
