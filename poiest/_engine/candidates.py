"""What a recommender returns for a batch of queries."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from poiest._data.pois import POITable
from poiest._data.sequences import Queries, Sequences
from poiest._engine.eligibility import log_likelihood
from poiest._primitives.arrays import (
    expand_ranges,
    pad_runs,
    pair_key,
    run_offsets,
    split_key,
)


class Reasons(NamedTuple):
    """Why some POIs are recommended."""

    text: np.ndarray  # objects
    because_of: np.ndarray  # the code of a POI in the user's own history, or -1

    @classmethod
    def popularity(cls, n: int) -> "Reasons":
        """Return the reasons of POIs about which a model has nothing more to say."""
        return cls(np.full(n, "popularity", dtype=object), np.full(n, -1))


@dataclass(frozen=True)
class Candidates:
    """Each query's scored shortlist, and a way to score the other POIs.

    Ranking answers from the shortlist where enough of it lies above the ceiling, and
    only else asks for every POI's score. It applies the conditions to both.

    Parameters
    ----------
    poi, score : ndarray of shape (n_queries, n_candidates)
        Codes, ascending within a row, and their scores. Padding has the score -inf.
    ceiling : ndarray of shape (n_queries,)
        No POI outside a query's shortlist scores higher than this.
    score_all : callable
        From positions of queries to a new array like that of ``score_pois``.
    in_logs : bool, default=False
        Whether scores are log probabilities, to be shown as probabilities.
    are_counts : bool, default=False
        Whether scores are counts plus `POITable.share`, or with ``in_logs`` their logs.
        Other scores are taken to be log odds, to which evidence can be added.
    weighs_near : bool, default=None
        Whether the scores have ``near`` in them as evidence; if not, ranking adds it.
        None means that log probabilities have it, and other scores do not.
    unvisited : ndarray of shape (n_queries,), default=None
        If a POI outside the shortlist scores in proportion to one more than its
        visitors, the log score of one with none. ``novelty`` then lowers the ceiling too.
    novelty_penalty : callable, default=None
        From (n_queries, 1) novelties and each query's codes to what they take from a
        log score, which is never negative. None is in proportion to the log visitors.
    reasons : callable, default=None
        From (query, POI) pairs to why they are recommended, for ``explain=True``.

    See Also
    --------
    BaseRecommender.score_candidates

    Examples
    --------
    >>> import numpy as np
    >>> from poiest import Candidates
    >>> only_poi_3 = Candidates(
    ...     poi=np.array([[3]]), score=np.array([[1.0]]), ceiling=np.array([-np.inf]),
    ...     score_all=lambda rows: np.array([[-np.inf, -np.inf, -np.inf, 1.0]]))
    """

    poi: np.ndarray
    score: np.ndarray
    ceiling: np.ndarray
    score_all: Callable[[np.ndarray], np.ndarray]
    in_logs: bool = False
    are_counts: bool = False
    weighs_near: bool | None = None
    unvisited: np.ndarray | None = None
    novelty_penalty: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    reasons: Callable[[np.ndarray, np.ndarray], Reasons] | None = None

    @classmethod
    def of_pairs(
        cls,
        query: np.ndarray,
        poi: np.ndarray,
        score: np.ndarray,
        ceiling: np.ndarray,
        score_others: Callable[[np.ndarray], np.ndarray],
        **fields: Any,
    ) -> Self:
        """Return shortlists that are made of sorted (query, POI) pairs.

        ``score_others`` is like ``score_all``, but need not be right for those pairs.
        """
        offsets = run_offsets(query, len(ceiling))

        def score_all(rows: np.ndarray) -> np.ndarray:
            scores = score_others(rows)
            line, pair = expand_ranges(offsets[rows], offsets[rows + 1])
            scores[line, poi[pair]] = score[pair]
            return scores

        padded = pad_runs(offsets, poi, 0), pad_runs(offsets, score, -np.inf)
        return cls(*padded, ceiling, score_all, **fields)

    @classmethod
    def everything(
        cls,
        n_queries: int,
        score_all: Callable[[np.ndarray], np.ndarray],
        in_logs: bool = False,
    ) -> Self:
        """Return no shortlist, for a model that scores every POI."""
        empty = np.empty((n_queries, 0))
        ceiling = np.full(n_queries, np.inf)
        return cls(empty.astype(int), empty, ceiling, score_all, in_logs)


def popularity(X: Sequences, n_queries: int) -> np.ndarray:
    """Score each known POI by its share of the fitted check-ins."""
    scores = np.full((n_queries, len(X.pois)), -np.inf)
    scores[:, : X.n_known] = X.pois.known.share
    return scores


def popularity_plus(
    X: Sequences, queries: Queries, query: np.ndarray, poi: np.ndarray, gain: np.ndarray
) -> Candidates:
    """Score POIs by `popularity`, plus a gain for some distinct (query, POI) pairs."""
    n, pois = len(queries), X.pois
    busiest = pois.known.busiest
    visitor, own = X.visited(queries)  # some are private, and so not among the busiest
    own = pair_key(visitor, own)[own < X.n_known]
    popular = pair_key(np.arange(n)[:, None], busiest).ravel()
    keys = np.concatenate([pair_key(query, poi), own, popular])
    keys, first = np.unique(keys, return_index=True)
    row, listed = split_key(keys)
    score = pois.share[listed] + np.append(gain, 0)[np.minimum(first, len(gain))]

    ceiling = pois.share[busiest[-1]] if len(busiest) else np.inf
    return Candidates.of_pairs(
        row,
        listed,
        score,
        np.full(n, ceiling),
        lambda rows: popularity(X, len(rows)),
        are_counts=True,
        unvisited=np.full(n, -np.log(max(pois.known.n_checkins, 1))),
    )


def log_counts(pois: POITable, counts: np.ndarray) -> np.ndarray:
    """Return the logs of scores that are counts, with one check-in added to each POI."""
    with np.errstate(divide="ignore"):
        logs = np.log(np.maximum(counts, 0) + 1 / max(pois.known.n_checkins, 1))
    return np.where(counts == -np.inf, -np.inf, logs)


def with_evidence(candidates: Candidates, X: Sequences, queries: Queries) -> Candidates:
    """Return candidates whose scores weigh each query's ``near``, for every model."""
    conditions, weighs = queries.conditions, candidates.weighs_near
    if conditions is None or (candidates.in_logs if weighs is None else weighs):
        return candidates
    if np.isinf(conditions.spread_km).all():
        return candidates
    to_logs = candidates.are_counts and not candidates.in_logs

    def weighed(scores: np.ndarray, rows: np.ndarray, poi: np.ndarray) -> np.ndarray:
        query, poi = (a.flatten() for a in np.broadcast_arrays(rows[:, None], poi))
        evidence = log_likelihood(X, queries, query, poi).reshape(scores.shape)
        return (log_counts(X.pois, scores) if to_logs else scores) + evidence

    def score_all(rows: np.ndarray) -> np.ndarray:
        scores = np.asarray(candidates.score_all(rows))
        return weighed(scores, rows, np.arange(scores.shape[1]))

    ceiling = candidates.ceiling  # evidence only lowers a score
    return replace(
        candidates,
        score=weighed(candidates.score, np.arange(len(queries)), candidates.poi),
        ceiling=log_counts(X.pois, ceiling) if to_logs else ceiling,
        score_all=score_all,
        in_logs=candidates.in_logs or to_logs,
        weighs_near=True,
    )
