"""The places that a visitor of one would take as an alternative.

No data says what someone would have done instead, so this is a formula and not a
network: an alternative is of the same kind, is used in the same way by the same people,
and is within reach. The weights of use, taste and distance are about those with which
they tell, on Foursquare's New York, whether two POIs have the same category.
"""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import expit

from poiest._data.pois import POITable
from poiest._data.purposes import KINDS, kind_of_category
from poiest._data.search import word_index
from poiest._data.sequences import Queries, Sequences
from poiest._engine.candidates import Candidates, Reasons
from poiest._engine.ranking import Ranker
from poiest._engine.reasons import strongest
from poiest._engine.subsets import known_column
from poiest._primitives.frozen import per_object
from poiest._primitives.geo import distance_km
from poiest.features import CategoryTaste, FirstVisits, SharedTaste
from poiest.recommenders._chances import Discoveries

# In log odds: what a perfect match adds, and what a unit of difference takes away.
_SAME_CATEGORY, _SAME_KIND, _SAME_CUISINE, _WORDS = 5.0, 3.0, 8.0, 5.0
_TELLING_WORD = 3.0  # the weight of shared words that gives two thirds of `_WORDS`
_UNLISTED_WORD = 0.25  # the worth of one that names no kind of place, such as "famous"
_PRIOR_PAIRS = 4  # of POIs that share a word and nothing else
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
_LOG_KM, _UNPLACED_KM = 0.5, 10
_KM, _MOST_FOR_KM = 20, 30  # the km that take away 1, and the most that they can take
_NAMELESS = 3.0
_NEARBY = 1.5  # at no distance
_LOG_VISITORS = 0.4


@dataclass(frozen=True)
class Alternatives(Ranker):
    """A `Ranker` for queries whose history is one visit, to the POI asked about.

    Its scores are in units of the log of the visitors, as ``novelty`` expects.
    """

    model: Discoveries

    reads_time = gives_reasons = True

    def score_candidates(self, X: Sequences, queries: Queries) -> Candidates:
        """Score every public POI but the one asked about."""
        pois, asked = X.pois, X.poi[queries.stop - 1]
        public, use = np.flatnonzero(pois.public), self._use(pois)

        def score_all(rows: np.ndarray) -> np.ndarray:
            likeness = sum(self._signals(pois, asked[rows], public).values())
            likeness -= _NAMELESS * pois.nameless[public]
            likeness -= cdist(use[asked[rows]], use[public], "cityblock")
            scores = np.full((len(rows), len(pois)), -np.inf)
            scores[:, public] = likeness / _LOG_VISITORS + np.log1p(
                pois.visitors[public]
            )
            for line, row in zip(scores, rows, strict=True):
                query = np.full(len(public), row)
                line[public] += self.model.log_busy(queries, query, public)
                line[asked[row]] = -np.inf
                if not pois.routine[asked[row]]:
                    line[public[~self.model.offers(queries, row, public)]] = -np.inf
            return scores

        def reasons(query: np.ndarray, poi: np.ndarray) -> Reasons:
            parts = [
                self._signals(pois, asked[[row]], poi[query == row])
                for row in np.unique(query)
            ]
            lifts = {name: np.hstack([p[name] for p in parts])[0] for name in parts[0]}
            lifts["same kind"][lifts["same category"] > 0] = 0
            return strongest(
                {name: lift - 1 for name, lift in lifts.items()}, {}, "used alike"
            )

        return replace(Candidates.everything(len(queries), score_all), reasons=reasons)

    @staticmethod
    def similarity(scores: np.ndarray) -> np.ndarray:
        """Bring scores between 0 and 1, with a half for a POI that is barely alike."""
        return expit((scores * _LOG_VISITORS - _NEARBY) / _SAME_CATEGORY)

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

    def _signals(
        self, pois: POITable, asked: np.ndarray, poi: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the (n_asked, n_pois) log odds that each sort of likeness adds."""

        def same(labels: np.ndarray) -> np.ndarray:
            return (labels[asked, None] == labels[poi]) & (labels[poi] >= 0)

        tastes = np.zeros((len(asked), len(poi)))
        for kind, weight in _TASTES.items():
            if group := self.model.known.features.group(kind):
                tastes += (
                    weight * group.vectors(pois, asked) @ group.vectors(pois, poi).T
                )
        words, cuisines = _telling_words(pois), _cuisines(pois)
        shared = (words[asked] @ words.T).toarray()[:, poi]
        shared *= same(pois.kind) | (
            np.minimum.outer(pois.kind[asked], pois.kind[poi]) < 0
        )
        km = distance_km(pois.xyz[asked, None], pois.xyz[poi])
        km = np.nan_to_num(km, nan=_UNPLACED_KM)
        far = _LOG_KM * np.log1p(km) + np.minimum(km / _KM, _MOST_FOR_KM)
        return {
            "same category": _SAME_CATEGORY * same(pois.category),
            "same kind": _SAME_KIND * same(pois.kind),
            "same cuisine": _SAME_CUISINE
            * (cuisines[asked] @ cuisines.T).toarray()[:, poi],
            "similar words": _WORDS * -np.expm1(-shared / _TELLING_WORD),
            "same people": tastes,
            "nearby": _NEARBY - far,
        }


@per_object
def _telling_words(pois: POITable) -> sparse.csr_array:
    """Return (n_pois, n_words) weights; two rows' product is the likeness of their words.

    A word weighs by its rarity, and by how often two public POIs with it are of one kind.
    So "pizza" counts, and "center" or "48" hardly does.
    """
    has = word_index(pois).pois.multiply(pois.public).astype(float).tocsr()
    told = np.flatnonzero(pois.kind >= 0)
    kinds = sparse.csr_array(
        (np.ones(len(told)), (told, pois.kind[told])), (len(pois), len(KINDS))
    )
    n, of_kind = has.sum(axis=1), (has @ kinds).toarray()
    agreement = (of_kind * (of_kind - 1)).sum(axis=1) / (n * (n - 1) + _PRIOR_PAIRS)
    words = np.array([*word_index(pois).words], dtype=object)
    some = np.flatnonzero(agreement)
    agreement[some] *= [
        1 if kind_of_category(w) else _UNLISTED_WORD for w in words[some]
    ]
    weight = agreement * np.log(max(pois.public.sum(), 1) / np.maximum(n, 1))
    return word_index(pois).pois.T.multiply(np.sqrt(weight)).tocsr()


@per_object
def _cuisines(pois: POITable) -> sparse.csr_array:
    """Return (n_pois, n_values) which values of the catalogue's ``cuisine`` each POI has."""
    column = known_column(pois, "cuisine")
    cells = list(column.cells_by_value.values())
    value = np.arange(len(cells)).repeat(np.fromiter(map(len, cells), int))
    pairs = np.fromiter(chain(*cells), int), value
    of_cell = sparse.csr_array(
        (np.ones(len(value), bool), pairs), (len(column.texts) + 1, len(cells))
    )
    return of_cell[column.cell]
