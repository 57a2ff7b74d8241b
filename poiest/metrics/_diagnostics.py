"""What a model recommends, beyond whether it is right."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from poiest._engine.eligibility import is_eligible
from poiest._engine.ranking import top_k
from poiest._primitives.arrays import rank_in_run
from poiest._primitives.geo import distance_km
from poiest.metrics._ranks import Targets

_BINS = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9])


def diagnose(targets: Targets, cuts: Sequence[int]) -> dict[str, float]:
    """Return the figures of ``evaluate(..., diagnostics=True)``."""
    model, X, queries, _ = targets
    pois, truth = X.pois, X.poi[queries.stop]
    query, poi, score = top_k(model, X, queries, max(cuts))
    place = rank_in_run(query)
    counts = np.sort(pois.known.count)
    percentile = counts.searchsorted(pois.count) / len(counts)
    figures = {}
    for k in cuts:
        shown = poi[place < k]
        coverage = pois.public[np.unique(shown)].sum() / max(pois.public.sum(), 1)
        figures[f"coverage@{k}"] = coverage
        figures[f"popularity_bias@{k}"] = _mean(percentile[shown]) - _mean(
            percentile[truth]
        )
    best, wanted = poi[place == 0], truth[query[place == 0]]
    km = distance_km(pois.xyz[best], pois.xyz[wanted])
    figures["median_distance_km"] = pd.Series(km).median()
    if pois.has("category"):
        right = np.zeros(len(truth), dtype=bool)
        right[query[place == 0]] = pois.category[best] == pois.category[wanted]
        figures["category_accuracy"] = _mean(right[pois.category[truth] >= 0])
    if model.gives_probabilities:
        # A probability assumes that the visit is to a POI that may be shown.
        meets = is_eligible(X, queries, np.arange(len(truth)), truth)[query]
        query, poi, score, place = query[meets], poi[meets], score[meets], place[meets]
        for k in cuts:
            figures[f"expected_hit@{k}"] = score[place < k].sum() / len(truth)
        excess = np.bincount(_BINS.searchsorted(score), score - (poi == truth[query]))
        figures["calibration_error"] = np.abs(excess).sum() / max(len(score), 1)
    return figures


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan
