"""The extra columns of ``predict_topk(..., explain=True)``."""

from typing import Any

import numpy as np
import pandas as pd

from poiest._data.pois import POITable
from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.ranking import Ranking, chunks
from poiest._engine.reasons import Reasons
from poiest._primitives.arrays import expand_ranges, run_offsets
from poiest._primitives.geo import distance_km
from poiest._primitives.text import TEXT
from poiest._primitives.time import NO_TIME


def explain_ranking(
    model: Any, X: Sequences, queries: Queries, ranking: Ranking
) -> dict[str, Any]:
    """Return facts about the ranked POIs, and the model's reasons if it has any."""
    facts = _facts(X, queries, ranking.query, ranking.poi)
    if not hasattr(model, "reasons"):
        return facts
    text, because_of = Reasons.popularity(len(ranking.poi))
    offsets = run_offsets(ranking.query, len(queries))
    for rows, chunk in chunks(queries):
        if chunk.length[0]:
            query, pairs = expand_ranges(offsets[rows], offsets[rows + 1])
            found = model.reasons(X, chunk, query, ranking.poi[pairs])
            text[pairs], because_of[pairs] = found
    return _own_places(X.pois, because_of) | facts | {"reasons": pd.array(text, TEXT)}


def _own_places(pois: POITable, because_of: np.ndarray) -> dict[str, Any]:
    """Return the ids and names of POIs from the users' own histories; -1 is missing."""
    given = because_of >= 0
    described = pois.describe(because_of[given])
    ids = pd.array(described["poi"])  # which can be missing, whatever their type
    row = np.where(given, given.cumsum() - 1, -1)
    columns = {"because_of": ids.take(row, allow_fill=True)}
    if "name" in described:
        columns["because_of_name"] = described["name"].take(row, allow_fill=True)
    return columns


def _facts(
    X: Sequences, queries: Queries, query: np.ndarray, poi: np.ndarray
) -> dict[str, Any]:
    """Describe pairs whose queries ask about the visit after a whole history."""
    places = X.places
    place = np.where(queries.length[query], places.find(queries.user[query], poi), -1)
    latest = np.full(len(places), NO_TIME)
    np.maximum.at(latest, places.entry, X.time)
    since = np.full(len(poi), np.timedelta64("NaT", "us"))
    km = np.full(len(poi), np.nan)
    placed, seen = queries.length[query] > 0, place >= 0
    last = queries.stop[query] - 1
    now = X.time[last[seen]]
    if queries.time is not None:
        now = np.maximum(now, queries.time[query[seen]])
    since[seen] = (now - latest[place[seen]]).view("timedelta64[us]")
    km[placed] = distance_km(X.pois.xyz[poi[placed]], X.pois.xyz[X.poi[last[placed]]])
    visits = np.append(places.total(), 0)[place]
    return {"visits": visits, "since_last_visit": since, "distance_km": km}
