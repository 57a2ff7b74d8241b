"""From lists to probabilities."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.candidates import Candidates
from poiest._engine.corrections import corrections
from poiest._engine.feature_set import FeatureSet
from poiest._engine.retrieval import log_weight
from poiest._primitives.arrays import offsets_of
from poiest._primitives.selection import log_sum_and_max
from poiest.nn import RankerModule
from poiest.recommenders._mobility._lists import Lists, prior_scales


class Scored(NamedTuple):
    """The log probabilities of some lists."""

    sizes: np.ndarray  # (n_queries,)
    poi: np.ndarray  # (n_pairs,)
    score: np.ndarray  # (n_pairs,)
    shift: np.ndarray  # (n_queries,) from the prior of a POI that is not listed
    ceiling: np.ndarray  # (n_queries,) on the score of such a POI


def score_lists(module: RankerModule, features: FeatureSet, lists: Lists) -> Scored:
    """Correct the priors, and take the softmax over each list and its rest."""
    batch, offsets = lists.batch, lists.offsets
    score, of_rest = corrections(module, features.compute(batch), offsets)
    score += lists.prior
    total = np.logaddexp(log_sum_and_max(offsets, score)[0], lists.rest + of_rest)
    total[total == -np.inf] = 0  # nothing is eligible
    score -= total[batch.query]
    sizes, shift = offsets[1:] - offsets[:-1], of_rest - total
    return Scored(sizes, batch.poi, score, shift, lists.upper_bound + shift)


def as_candidates(
    X: Sequences, queries: Queries, parts: Sequence[Scored]
) -> Candidates:
    """Join the scored lists of ``queries``, which come in parts."""
    sizes, poi, score, shift, ceiling = map(np.concatenate, zip(*parts, strict=True))
    offsets = offsets_of(sizes)

    def score_all(rows: np.ndarray) -> np.ndarray:
        scale = prior_scales(X.pois.known).log_of_visitor
        dense = _log_weights(X, queries[rows]) + (shift[rows, None] + scale)
        for line, i in zip(dense, rows, strict=True):
            listed = slice(offsets[i], offsets[i + 1])
            line[poi[listed]] = score[listed]
        return dense

    is_real = np.arange(sizes.max()) < sizes[:, None]
    pois, scores = np.zeros(is_real.shape, np.int64), np.full(is_real.shape, -np.inf)
    pois[is_real], scores[is_real] = poi, score
    return Candidates(pois, scores, ceiling, score_all, in_logs=True)


def _log_weights(X: Sequences, queries: Queries) -> np.ndarray:
    """Return `log_weight` for every query and POI."""
    everywhere = np.arange(len(X.pois))
    distinct = 1 if queries.conditions is None else len(queries)
    lines = [
        log_weight(X, queries, np.full(len(X.pois), i), everywhere)
        for i in range(distinct)
    ]
    return np.broadcast_to(lines, (len(queries), len(X.pois)))
