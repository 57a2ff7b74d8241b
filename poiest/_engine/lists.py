"""Candidate lists with their features: what the ranker reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from torch import Tensor

from poiest._data.pois import POITable
from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.batch import CandidateBatch
from poiest._engine.crowd import Crowd
from poiest._engine.eligibility import log_likelihood, rule_out
from poiest._engine.feature_set import FeatureSet
from poiest._engine.retriever import Retriever
from poiest._primitives.arrays import offsets_of, pair_key, run_offsets
from poiest._primitives.frozen import per_object
from poiest._primitives.selection import best_in_rows

ScoreFunction = Callable[[Sequences, Queries], np.ndarray]
# From a list's pairs (query, POI, is it visited, prior) to each one's chance of staying.
Thinning = Callable[
    [np.ndarray, np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]
]

_FROM_SEQUENCE_MODEL = 30


@dataclass(frozen=True)
class Lists:
    """Each query's candidates, end to end, and the priors that the ranker corrects."""

    offsets: np.ndarray  # (n_queries + 1,)
    poi: np.ndarray  # (n_pairs,)
    visited: np.ndarray  # (n_pairs,)
    prior: np.ndarray  # (n_pairs,) with the evidence of ``near``
    features: np.ndarray  # (n_pairs, n_features)
    context: np.ndarray  # (n_queries, n_context)
    rest: np.ndarray  # (n_queries,) the prior of all other eligible POIs together
    upper_bound: np.ndarray  # (n_queries,) a bound on that of any one of them

    def __len__(self) -> int:
        return len(self.context)

    @property
    def query(self) -> np.ndarray:
        """The query of each pair."""
        return np.arange(len(self)).repeat(self.offsets[1:] - self.offsets[:-1])

    def padded(self, rows: np.ndarray) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """Return some lists' features (Q, C, F), their pairs, and their priors.

        Padding repeats a pair, and has the prior -inf.
        """
        start, stop = self.offsets[rows, None], self.offsets[rows + 1, None]
        index = start + np.arange((stop - start).max())
        real = index < stop
        index *= real
        features = torch.from_numpy(self.features.take(index, axis=0))
        return features.float(), index, np.where(real, self.prior[index], -np.inf)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Put lists one after another."""
        sizes = np.concatenate([np.diff(part.offsets) for part in parts])
        arrays = (
            np.concatenate([getattr(part, field.name) for part in parts])
            for field in fields(cls)[1:]
        )
        return cls(offsets_of(sizes), *arrays)


@dataclass(frozen=True)
class ListMaker:
    """Retrieves candidates and computes their features."""

    crowd: Crowd
    features: FeatureSet
    max_history: int
    sequence_scorer: ScoreFunction | None
    unknown: np.ndarray | None = None  # what stands in for each feature's NaN

    def __call__(
        self, X: Sequences, queries: Queries, thin: Thinning | None = None
    ) -> Lists:
        """Return the lists of queries that have a history."""
        retriever = Retriever(X, queries, self.crowd, self.max_history)
        histories, scores, proposals = retriever.histories, None, []
        if self.sequence_scorer is not None:
            scores = self.sequence_scorer(X, queries)
            rule_out(X, queries, eligible := scores.copy())
            proposals.append(pair_key(*best_in_rows(eligible, _FROM_SEQUENCE_MODEL)))
        found = retriever.shortlist(*proposals)
        query, poi = found.query, found.poi
        place = histories.places.find(query, poi)
        # Own visits, then popularity: the order of the frequency baseline.
        visits = np.append(histories.places.total(), 0)[place]
        of_checkin, of_visitor = log_scales(X.pois.known)
        prior = np.log(visits + (X.pois.count[poi] + 1) * np.exp(of_checkin))
        prior += log_likelihood(X, queries, query, poi)
        if thin is not None:
            kept, prior = thin(query, poi, place >= 0, prior)
            query, poi, place = query[kept], poi[kept], place[kept]
        departures = histories.by_departure() if self.features.needs("end") else None
        batch: CandidateBatch = retriever.batch(
            query, poi, sequence_scores=scores, departures=departures
        )
        return Lists(
            run_offsets(query, len(queries)),
            poi,
            place >= 0,
            prior,
            *self.features.transform(batch, self.unknown),
            found.log_rest + of_visitor,
            found.log_upper_bound + of_visitor,
        )


@per_object
def log_scales(pois: POITable) -> tuple[float, float]:
    """Return what a check-in and a visitor add to a prior, in which the top POI has 1/2."""
    return np.log(0.5 / (pois.count.max() + 1)), np.log(0.5 / (pois.visitors.max() + 1))
