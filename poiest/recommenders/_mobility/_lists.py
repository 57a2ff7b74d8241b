"""Candidate lists, with the priors that the ranker corrects."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from poiest._data.pois import POITable
from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.batch import CandidateBatch
from poiest._engine.crowd import Crowd
from poiest._engine.eligibility import log_likelihood, rule_out
from poiest._engine.feature_set import FeatureSet
from poiest._engine.retriever import Retriever
from poiest._primitives.arrays import pair_key, run_offsets
from poiest._primitives.frozen import per_object
from poiest._primitives.selection import best_in_rows

_FROM_SEQUENCE_MODEL = 30


class Lists(NamedTuple):
    """Each query's candidates, end to end. Priors are logarithms."""

    batch: CandidateBatch
    prior: np.ndarray  # (n_pairs,) with the evidence of ``near``
    rest: np.ndarray  # (n_queries,) the prior of all other eligible POIs together
    upper_bound: np.ndarray  # (n_queries,) on that of any one of them

    @property
    def offsets(self) -> np.ndarray:
        """Where each query's pairs start."""
        return run_offsets(self.batch.query, len(self.rest))


@dataclass(frozen=True)
class ListMaker:
    """Retrieves the candidates of queries that have a history."""

    crowd: Crowd
    features: FeatureSet
    max_history: int
    sequence_scorer: Callable[[Sequences, Queries], np.ndarray] | None

    def __call__(self, X: Sequences, queries: Queries) -> Lists:
        retriever = Retriever(X, queries, self.crowd, self.max_history)
        histories, scores, proposals = retriever.histories, None, []
        if self.sequence_scorer is not None:
            scores = self.sequence_scorer(X, queries)
            rule_out(X, queries, eligible := scores.copy())
            proposals.append(pair_key(*best_in_rows(eligible, _FROM_SEQUENCE_MODEL)))
        found = retriever.shortlist(*proposals)
        departures = histories.by_departure() if self.features.needs("end") else None
        batch: CandidateBatch = retriever.batch(
            found.query, found.poi, sequence_scores=scores, departures=departures
        )
        # Own visits, then popularity: the order of the frequency baseline.
        places, scales = histories.places, prior_scales(X.pois.known)
        visits = np.bincount(places.entry, minlength=len(places) + 1)[batch.place]
        prior = np.log(visits + (X.pois.count[batch.poi] + 1) * scales.of_checkin)
        prior += log_likelihood(X, queries, batch.query, batch.poi)
        shift = scales.log_of_visitor
        return Lists(
            batch, prior, found.log_rest + shift, found.log_upper_bound + shift
        )


class PriorScales(NamedTuple):
    """What a check-in and a visitor add to a prior, in which the top POI has 1/2."""

    of_checkin: float
    log_of_visitor: float


@per_object
def prior_scales(pois: POITable) -> PriorScales:
    """Return the scales for the known POIs."""
    return PriorScales(
        0.5 / (pois.count.max() + 1), np.log(0.5 / (pois.visitors.max() + 1))
    )
