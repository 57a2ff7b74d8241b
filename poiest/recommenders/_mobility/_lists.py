"""Candidate lists, with the priors that the ranker corrects."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from poiest._data.pois import POITable
from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.batch import CandidateBatch
from poiest._engine.corrections import corrections
from poiest._engine.crowd import Crowd
from poiest._engine.eligibility import log_likelihood, rule_out
from poiest._engine.feature_set import Features, FeatureSet
from poiest._engine.retrieval import Shortlists
from poiest._engine.retriever import Retriever
from poiest._engine.softmax import Softmax, softmax
from poiest._primitives.arrays import pair_key
from poiest._primitives.frozen import per_object
from poiest._primitives.selection import best_in_rows
from poiest.nn import RankerModule

_FROM_SEQUENCE_MODEL = 30


class Lists(NamedTuple):
    """Each query's candidates, end to end. Priors are logarithms."""

    found: Shortlists
    batch: CandidateBatch
    prior: np.ndarray  # (n_pairs,) with the evidence of ``near``
    rest_shift: float  # from the log weight of the other POIs to their prior

    def scored(self, module: RankerModule, features: Features) -> Softmax:
        """Return the probabilities, with the ranker's corrections to the priors."""
        of_pairs, of_rest = corrections(module, features, self.found.offsets)
        return softmax(self.found, self.prior + of_pairs, of_rest + self.rest_shift)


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
        places, scales = histories.places, _prior_scales(X.pois.known)
        visits = np.bincount(places.entry, minlength=len(places) + 1)[batch.place]
        prior = np.log(visits + (X.pois.count[batch.poi] + 1) * scales.of_checkin)
        prior += log_likelihood(X, queries, batch.query, batch.poi)
        return Lists(found, batch, prior, scales.log_of_visitor)


class _PriorScales(NamedTuple):
    """What a check-in and a visitor add to a prior, in which the top POI has 1/2."""

    of_checkin: float
    log_of_visitor: float


@per_object
def _prior_scales(pois: POITable) -> _PriorScales:
    return _PriorScales(
        0.5 / (pois.count.max() + 1), np.log(0.5 / (pois.visitors.max() + 1))
    )
