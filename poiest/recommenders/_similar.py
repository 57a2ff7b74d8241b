"""The places that a visitor of one would take as an alternative.

No data says what someone would have done instead, so this is a formula and not a
network: an alternative is of the same kind, is used in the same way by the same people,
and is within reach. The weights of use, taste and distance are about those with which
they tell, on Foursquare's New York, whether two POIs have the same category.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

from poiest._data.pois import POITable
from poiest._data.sequences import Queries, Sequences
from poiest._engine.candidates import Candidates
from poiest._engine.ranking import Ranker
from poiest._primitives.geo import distance_km
from poiest.features import CategoryTaste, FirstVisits, SharedTaste, Words
from poiest.recommenders._chances import Discoveries

# In log odds: what a perfect match adds, and what a unit of difference takes away.
_SAME_CATEGORY, _WORDS = 5.0, 5.0
_TASTES = {SharedTaste: 2.4, CategoryTaste: 2.0}
_USE = {
    "popularity/first visits": 0.3,
    "popularity/check-ins of each": 2.0,
    "who goes there/places known": 0.3,
    "who goes there/pause": 0.3,
    "who goes there/evening": 1.0,
    "who goes there/noon": 2.4,
    "who goes there/weekend": 2.0,
}
_LOG_KM, _UNPLACED_KM, _ADDRESS_KM = 0.5, 10, 0.5
_KM, _MOST_FOR_KM = 20, 30  # so many km take away 1, and another city loses to any kind
_LOG_VISITORS = 0.4


@dataclass(frozen=True)
class Alternatives(Ranker):
    """A `Ranker` for queries whose history is one visit, to the POI asked about.

    Its scores are in units of the log of the visitors, as ``novelty`` expects.
    """

    model: Discoveries

    reads_time = True

    def score_candidates(self, X: Sequences, queries: Queries) -> Candidates:
        """Score every public POI but the one asked about."""
        pois, asked = X.pois, X.poi[queries.stop - 1]
        public, use = np.flatnonzero(pois.public), self._use(pois)

        def score_all(rows: np.ndarray) -> np.ndarray:
            likeness = self._likeness(pois, asked[rows], public)
            likeness -= cdist(use[asked[rows]], use[public], "cityblock")
            scores = np.full((len(rows), len(pois)), -np.inf)
            scores[:, public] = likeness / _LOG_VISITORS + np.log1p(
                pois.visitors[public]
            )
            for line, row in zip(scores, rows, strict=True):
                query = np.full(len(public), row)
                line[public] += self.model.log_busy(queries, query, public)
                line[asked[row]] = -np.inf
            return scores

        return Candidates.everything(len(queries), score_all)

    @staticmethod
    def similarity(scores: np.ndarray) -> np.ndarray:
        """Bring scores between 0 and 1, with a half for a POI that is barely alike."""
        return expit(scores * _LOG_VISITORS / _SAME_CATEGORY)

    def _use(self, pois: POITable) -> np.ndarray:
        """Describe how each POI is used, and how those of its category are."""
        columns = [FirstVisits.names.index(name) for name in _USE]
        own = self.model.counts.describe(pois, np.arange(len(pois)))[:, columns]
        own *= [*_USE.values()]
        if not pois.has("category"):
            return own
        kind, weight = pois.category + 1, np.sqrt(pois.visitors) * pois.public
        sums = [np.bincount(kind, weight * column) for column in own.T[1:]]
        usual = np.transpose(sums / (np.bincount(kind, weight) + 1))
        return np.hstack([own / 2, 1.5 * usual[kind]])

    def _likeness(
        self, pois: POITable, asked: np.ndarray, poi: np.ndarray
    ) -> np.ndarray:
        """Return (n_asked, n_pois) log odds from their kinds, visitors and distance."""
        odds = np.zeros((len(asked), len(poi)))
        for kind, weight in _TASTES.items():
            if group := self.model.known.features.group(kind):
                odds += weight * group.vectors(pois, asked) @ group.vectors(pois, poi).T
        shared, words = np.zeros(odds.shape), self.model.known.features.group(Words)
        if words is not None:
            shared = (words.vectors(asked) @ words.vectors(poi).T).toarray()
        category, xyz = pois.category[poi], pois.xyz[poi]
        for line, in_common, code in zip(odds, shared, asked, strict=True):
            km = np.nan_to_num(distance_km(xyz, pois.xyz[code]), nan=_UNPLACED_KM)
            if pois.has("name"):  # what neighbours' names share is their address
                in_common *= np.minimum(km / _ADDRESS_KM, 1) ** 2
            same = (category == pois.category[code]) & (category >= 0)
            line += _SAME_CATEGORY * same + _WORDS * in_common
            line -= _LOG_KM * np.log1p(km) + np.minimum(km / _KM, _MOST_FOR_KM)
        return odds
