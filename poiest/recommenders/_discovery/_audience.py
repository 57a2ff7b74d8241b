"""The users who are likeliest to come to a POI for the first time."""

from collections.abc import Callable

import numpy as np

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.eligibility import is_eligible
from poiest._engine.ranking import Ranking, chunks
from poiest._primitives.selection import best_in_rows
from poiest.recommenders._discovery._chances import PAIRS_AT_ONCE, Scorer, all_pairs


def best_users(
    scorer: Scorer,
    X: Sequences,
    queries: Queries,
    poi: np.ndarray,
    k: int,
    allowed: Callable[[np.ndarray], np.ndarray],
) -> Ranking:
    """Return the k best queries for each POI, by its position in ``poi`` and then rank.

    ``allowed`` marks, for some queries, (n_pois, n_queries) the pairs that may be named.
    Only the best so far are kept, so memory does not grow with the users.
    """
    best: np.ndarray = np.empty((len(poi), 0), dtype=np.int64)
    scores: np.ndarray = np.empty((len(poi), 0))
    for rows, chunk in chunks(queries):
        more = np.where(allowed(rows), _log_chances(scorer, X, chunk, poi), -np.inf)
        best = np.hstack([best, np.broadcast_to(rows, more.shape)])
        scores = np.hstack([scores, more])
        if scores.shape[1] > 2 * k:
            kept = np.lexsort((best, -scores))[:, :k]
            best, scores = (np.take_along_axis(a, kept, 1) for a in (best, scores))
    in_order = np.argsort(best, axis=1)  # so that of equal scores the earlier wins
    best, scores = (np.take_along_axis(a, in_order, 1) for a in (best, scores))
    row, column = best_in_rows(scores, min(k, max(scores.shape[1], 1)))
    return Ranking(best[row, column], row, np.exp(scores[row, column]))


def _log_chances(
    scorer: Scorer, X: Sequences, queries: Queries, poi: np.ndarray
) -> np.ndarray:
    """Return (n_pois, n_queries) scores, with -inf where there can be no first visit."""
    people, step = scorer.read(X, queries), max(PAIRS_AT_ONCE // len(queries), 1)
    scores = np.empty((len(poi), len(queries)))
    for start in range(0, len(poi), step):
        pairs = all_pairs(len(queries), poi[start : start + step])
        possible = is_eligible(X, queries, *pairs) & ~X.has_visited(queries, *pairs)
        logs = np.where(possible, scorer.log_chances(people, *pairs), -np.inf)
        scores[start : start + step] = logs.reshape(len(queries), -1).T
    return scores
