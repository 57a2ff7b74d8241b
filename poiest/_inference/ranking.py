"""From a recommender's scores to ranks and top-k lists.

Everywhere a higher score wins, and of equal scores the lower POI code. Codes are a
fixed shuffle, so a tie earns what chance would.
"""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
import torch

from poiest._data.sequences import Queries, Sequences

Scorer = Callable[[Sequences, Queries], np.ndarray]

_SCORES_IN_A_CHUNK = 2**25
_CHECKINS_IN_A_CHUNK = 2**22
_QUERIES_IN_A_CHUNK = 256


class Restriction(Protocol):
    """Sets to -inf, in place, the scores of POIs that may not be recommended."""

    def __call__(self, scores: np.ndarray, queries: Queries) -> None: ...


def popularity(X: Sequences, queries: Queries) -> np.ndarray:
    """Score each fitted POI by its share of the fitted check-ins."""
    count = X.pois.count[: X.n_known]
    return np.tile(count / count.sum(), (len(queries), 1))


def chunks(
    X: Sequences, queries: Queries, *, dense: bool = True
) -> Iterator[np.ndarray]:
    """Yield positions of non-empty histories, of similar length and bounded in memory.

    ``dense`` says that each query needs a score for every POI.
    """
    length = queries.length
    order = np.argsort(-length, kind="stable")[: np.count_nonzero(length)]
    while len(order):
        fits = _CHECKINS_IN_A_CHUNK // length[order[0]]
        size = min(fits, _rows_of_scores(X) if dense else _QUERIES_IN_A_CHUNK)
        chunk, order = np.split(order, [max(size, 1)])
        yield chunk


def _rows_of_scores(X: Sequences) -> int:
    return min(max(_SCORES_IN_A_CHUNK // len(X.pois), 1), _QUERIES_IN_A_CHUNK)


def score_chunks(
    scorer: Scorer, X: Sequences, queries: Queries
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield positions of queries and their scores. No history means popularity."""
    empty, size = np.flatnonzero(queries.length == 0), _rows_of_scores(X)
    for start in range(0, len(empty), size):
        chunk = empty[start : start + size]
        yield chunk, popularity(X, queries[chunk])
    for chunk in chunks(X, queries):
        scores = scorer(X, queries[chunk])
        if np.isnan(scores.max()):
            raise FloatingPointError("The model gave a score of NaN. Fit it again.")
        yield chunk, scores


def rank_among(scores: np.ndarray, target: int) -> float:
    """Return the target's rank from 1, or inf if it cannot be recommended."""
    if target >= len(scores) or scores[target] == -np.inf:
        return np.inf
    ahead = np.count_nonzero(scores[:target] >= scores[target])
    return float(1 + ahead + np.count_nonzero(scores[target:] > scores[target]))


def target_ranks(
    scorer: Scorer,
    X: Sequences,
    queries: Queries,
    negatives: int | None = None,
    seed: int = 0,
) -> np.ndarray:
    """Rank each query's target among all POIs, or among sampled unvisited ones."""
    ranks = np.empty(len(queries))
    for rows, scores in score_chunks(scorer, X, queries):
        for row, line in zip(rows.tolist(), scores, strict=True):
            start, stop = queries.start[row], queries.stop[row]
            target = int(X.poi[stop])
            if negatives is not None and target < len(line):
                rng = np.random.default_rng([seed, row])
                rivals = _sample_outside(
                    X.poi[start : stop + 1], X.n_known, negatives, rng
                )
                kept = np.sort(np.append(rivals[rivals < len(line)], target))
                line, target = line[kept], int(np.searchsorted(kept, target))
            ranks[row] = rank_among(line, target)
    return ranks


def _sample_outside(
    visited: np.ndarray, n_pois: int, size: int, rng: np.random.Generator
) -> np.ndarray:
    taken = np.unique(visited[visited < n_pois])
    free = n_pois - len(taken)
    nth = rng.choice(free, min(size, free), replace=False)
    return nth + np.searchsorted(taken - np.arange(len(taken)), nth, side="right")


def best_of(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column of each row's k best finite scores, best first."""
    k = min(k, scores.shape[1])
    values, columns = (
        t.numpy() for t in torch.from_numpy(scores).topk(min(k + 1, scores.shape[1]))
    )
    if values.shape[1] > k:  # topk cuts a tie anywhere: redo the rows where it had to
        cut = values[:, k - 1]
        for row in np.flatnonzero((cut == values[:, k]) & (cut > -np.inf)):
            above = np.count_nonzero(values[row] > cut[row])
            columns[row, above:k] = np.flatnonzero(scores[row] == cut[row])[: k - above]
    order = np.lexsort((columns[:, :k], -values[:, :k]))
    rows, place = np.nonzero(values[:, :k] > -np.inf)
    return rows, columns[rows, order[rows, place]]


def top_k(
    scorer: Scorer,
    X: Sequences,
    queries: Queries,
    k: int,
    restrict: Restriction | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the query, POI and score of each query's k best, by query and rank."""
    parts = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    for chunk, scores in score_chunks(scorer, X, queries):
        if restrict is not None:
            restrict(scores, queries[chunk])
        rows, columns = best_of(scores, k)
        parts.append((chunk[rows], columns, scores[rows, columns]))
    query, poi, score = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(query, kind="stable")
    return query[order], poi[order], score[order]


def ndcg(ranks: np.ndarray, k: int) -> np.ndarray:
    """Return each target's NDCG@k."""
    return np.where(ranks <= k, 1 / np.log2(1 + ranks), 0.0)


def queries_to_score(X: Sequences, query_time: bool) -> Queries:
    """Return the queries of held-out rows, unless the model has seen their future."""
    if X.leak is not None:
        raise ValueError(X.leak)
    return X.timed(X.queries, X.time[X.queries.stop]) if query_time else X.queries
