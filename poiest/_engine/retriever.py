"""From queries to a batch of candidates: the steps that every estimator shares."""

from typing import Any, TypeVar

import numpy as np

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.batch import CandidateBatch, Similarity
from poiest._engine.crowd import Crowd
from poiest._engine.histories import Histories
from poiest._engine.retrieval import Shortlists, shortlist
from poiest._engine.sources import propose

Batch = TypeVar("Batch", bound=CandidateBatch)


class Retriever:
    """Reads the histories of some queries once, and makes batches of their candidates.

    No history may be empty. Only its last ``max_history`` check-ins are read, but all
    of it counts for what its user may be shown.

    Examples
    --------
    >>> from poiest import CheckinSequencer, make_checkins
    >>> X = CheckinSequencer().fit_transform(make_checkins(20, 50, 600))
    >>> retriever = Retriever(X, X.queries_after(), Crowd.of(X))
    >>> found = retriever.shortlist()
    >>> batch = retriever.batch(found.query, found.poi)
    >>> len(batch.queries), bool((batch.place >= 0).any())
    (20, True)
    """

    def __init__(
        self,
        X: Sequences,
        queries: Queries,
        crowd: Crowd,
        max_history: int | None = None,
    ) -> None:
        self.X, self.queries, self.crowd = X, queries, crowd
        self.recent = queries
        if max_history is not None and np.count_nonzero(queries.length > max_history):
            self.recent = queries.latest(max_history)
        self.histories = Histories(X, self.recent)
        self.similarity = Similarity(self.histories, crowd)

    def shortlist(self, *also: np.ndarray) -> Shortlists:
        """Retrieve eligible POIs; ``also`` proposes more, as (query, POI) keys."""
        proposals = propose(self.X.pois, self.histories, self.crowd, self.similarity)
        return shortlist(self.X, self.queries, [*proposals, *also], self.similarity)

    def batch(
        self,
        query: np.ndarray,
        poi: np.ndarray,
        kind: type[Batch] = CandidateBatch,  # type: ignore[assignment]
        **fields: Any,
    ) -> Batch:
        """Return any (query, POI) pairs as feature groups read them.

        ``kind`` may be a subclass with more ``fields``.
        """
        return kind(
            X=self.X,
            queries=self.recent,
            query=query,
            poi=poi,
            place=self.histories.places.find(query, poi),
            histories=self.histories,
            crowd=self.crowd,
            similarity=self.similarity,
            **fields,
        )
