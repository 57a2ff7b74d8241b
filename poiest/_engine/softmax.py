"""From scored shortlists to every POI's probability."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.candidates import Candidates
from poiest._engine.retrieval import Shortlists, log_weight
from poiest._primitives.arrays import offsets_of
from poiest._primitives.selection import log_sum_and_max


class Softmax(NamedTuple):
    """The log probabilities of some shortlists."""

    sizes: np.ndarray  # (n_queries,)
    poi: np.ndarray  # (n_pairs,)
    score: np.ndarray  # (n_pairs,)
    shift: np.ndarray  # (n_queries,) from the `log_weight` of a POI that is not listed
    ceiling: np.ndarray  # (n_queries,) on the score of such a POI


def softmax(
    lists: Shortlists, log_odds: np.ndarray, of_rest: np.ndarray | float = 0.0
) -> Softmax:
    """Normalise the pairs' log odds, and those of the rest: its weight plus ``of_rest``."""
    offsets = lists.offsets
    total = np.logaddexp(
        log_sum_and_max(offsets, log_odds)[0], lists.log_rest + of_rest
    )
    total[total == -np.inf] = 0  # nothing is eligible
    sizes, shift = offsets[1:] - offsets[:-1], of_rest - total
    score = log_odds - total[lists.query]
    return Softmax(sizes, lists.poi, score, shift, lists.log_upper_bound + shift)


def as_candidates(
    X: Sequences, queries: Queries, parts: Sequence[Softmax]
) -> Candidates:
    """Join the lists of ``queries``, which come in parts."""
    sizes, poi, score, shift, ceiling = map(np.concatenate, zip(*parts, strict=True))

    def score_all(rows: np.ndarray) -> np.ndarray:
        dense = _log_weights(X, queries[rows]) + shift[rows, None]
        offsets = offsets_of(sizes)
        for line, i in zip(dense, rows, strict=True):
            listed = slice(offsets[i], offsets[i + 1])
            line[poi[listed]] = score[listed]
        return dense

    is_real = np.arange(sizes.max()) < sizes[:, None]
    pois, scores = np.zeros(is_real.shape, np.int64), np.full(is_real.shape, -np.inf)
    pois[is_real], scores[is_real] = poi, score
    return Candidates(pois, scores, ceiling, score_all, in_logs=True, unvisited=shift)


def _log_weights(X: Sequences, queries: Queries) -> np.ndarray:
    """Return `log_weight` for every query and POI."""
    everywhere = np.arange(len(X.pois))
    distinct = 1 if queries.conditions is None else len(queries)
    lines = [
        log_weight(X, queries, np.full(len(X.pois), i), everywhere)
        for i in range(distinct)
    ]
    return np.broadcast_to(lines, (len(queries), len(X.pois)))
