"""The extra columns of ``predict_topk(..., explain=True)``."""

import numpy as np
import pandas as pd

from poiest._data.sequences import Queries, Sequences
from poiest._inference.ranking import chunks
from poiest._primitives.arrays import expand_ranges, pair_key
from poiest._primitives.geo import distance_km
from poiest.recommenders import BaseRecommender


def explain_pairs(
    model: BaseRecommender,
    X: Sequences,
    queries: Queries,
    query: np.ndarray,
    poi: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return facts about (query, POI) pairs, and the model's reasons if it has any."""
    row, index = queries.history()
    visits = pd.Series(X.time[index]).groupby(pair_key(row, X.poi[index]))
    wanted = pair_key(query, poi)
    count = visits.size().reindex(wanted, fill_value=0).to_numpy()
    latest = visits.max().reindex(wanted, fill_value=0).to_numpy()

    since = np.full(len(poi), np.timedelta64("NaT", "us"))
    km = np.full(len(poi), np.nan)
    placed, seen = queries.length[query] > 0, count > 0
    last = queries.stop[query] - 1
    now = X.time[last[seen]] if queries.time is None else queries.time[query[seen]]
    since[seen] = (now - latest[seen]).view("timedelta64[us]")
    km[placed] = distance_km(X.pois.xyz[poi[placed]], X.pois.xyz[X.poi[last[placed]]])
    facts = {"visits": count, "since_last_visit": since, "distance_km": km}
    if not hasattr(model, "reasons"):
        return facts

    reasons = np.full(len(poi), "popularity", dtype=object)
    bounds = np.searchsorted(query, np.arange(len(queries) + 1))
    for chunk in chunks(X, queries):
        local, pairs = expand_ranges(bounds[chunk], bounds[chunk + 1])
        reasons[pairs] = model.reasons(X, queries[chunk], local, poi[pairs])
    return facts | {"reasons": pd.array(reasons, dtype="str")}
