"""The places that a visitor of one would take as an alternative.

No data says what someone would have done instead, so this is a formula and not a
network: an alternative is of the same kind, draws the same people at the same times,
and is within reach.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from poiest._data.pois import POITable
from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.candidates import Candidates
from poiest._engine.newcomers import log_total
from poiest._primitives.geo import distance_km
from poiest.features import CategoryTaste, SharedTaste, Words
from poiest.recommenders._discovery._chances import Scorer

# What each likeness adds to a log score, in which the log of the visitors has weight 1.
WEIGHTS = {
    "category": 10.0,
    "words": 6.0,
    "category taste": 2.0,
    "taste": 4.0,
    "clientele": 3.0,
    "distance": 1.5,
}
_UNPLACED_KM = 10.0


@dataclass(frozen=True)
class Alternatives:
    """A `Ranker` for queries whose history is one visit, to the POI asked about."""

    scorer: Scorer
    reads_time = True

    def score_candidates(self, X: Sequences, queries: Queries) -> Candidates:
        """Give each public POI its log share of the alternatives."""
        pois, asked = X.pois, X.poi[queries.stop - 1]
        public = np.flatnonzero(pois.public)

        def score_all(rows: np.ndarray) -> np.ndarray:
            scores = np.full((len(rows), len(pois)), -np.inf)
            for line, row in zip(scores, rows, strict=True):
                query = np.full(len(public), row)
                line[public] = self.scorer.log_busy(X, queries, query, public)
            scores[:, public] += self._likeness(pois, asked[rows], public)
            scores[np.arange(len(rows)), asked[rows]] = -np.inf
            return scores - log_total(scores)[:, None]

        ranked = Candidates.everything(len(queries), score_all, in_logs=True)
        return replace(ranked, weighs_near=False)

    score_newcomers = score_candidates

    def _likeness(
        self, pois: POITable, asked: np.ndarray, poi: np.ndarray
    ) -> np.ndarray:
        """Return (n_asked, n_pois) log scores."""
        scores = np.tile(np.log1p(pois.visitors[poi]), (len(asked), 1))
        for name, kind in [("taste", SharedTaste), ("category taste", CategoryTaste)]:
            if group := self.scorer.group(kind):
                own, others = group.vectors(pois, asked), group.vectors(pois, poi)
                scores += WEIGHTS[name] * (own @ others.T)
        if words := self.scorer.group(Words):
            own, others = words.vectors(asked), words.vectors(poi)
            scores += WEIGHTS["words"] * (own @ others.T).toarray()
        clientele = self.scorer.first_visits.clientele
        unlike = cdist(clientele(pois, asked), clientele(pois, poi))
        scores -= WEIGHTS["clientele"] * unlike
        kind, xyz = pois.category[poi], pois.xyz[poi]
        for line, code in zip(scores, asked, strict=True):
            line += WEIGHTS["category"] * ((kind == pois.category[code]) & (kind >= 0))
            km = np.nan_to_num(distance_km(xyz, pois.xyz[code]), nan=_UNPLACED_KM)
            line -= WEIGHTS["distance"] * (np.log1p(km) + km / 50)
        return scores
