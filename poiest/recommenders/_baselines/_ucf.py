"""User-based collaborative filtering."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils._param_validation import Interval

from poiest._data.sequences import Queries, Sequences
from poiest._inference.ranking import popularity
from poiest._primitives.arrays import best_in_group
from poiest.recommenders._base import BaseRecommender


class UCFRecommender(BaseRecommender):
    """Score a POI by the visits of the ``n_neighbours`` users most like the history.

    Likeness is the cosine of log visit counts. A fitted user is usually their own
    nearest neighbour, which is how this model finds revisits. It cannot use the time
    of the question, and ``random_state`` is unused.
    """

    _parameter_constraints = {
        "n_neighbours": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
    }

    def __init__(self, n_neighbours: int = 10, *, random_state: Any = None) -> None:
        self.n_neighbours = n_neighbours
        self.random_state = random_state

    def _fit(self, X: Sequences) -> None:
        self.profiles_ = _profiles(X, X.queries_after(), X.n_known)
        self.visitors_ = self.profiles_.T.tocsr()

    def forget_users(self) -> None:
        """Refuse: the users' visits are all that this model has."""
        raise ValueError(
            "The ucf baseline is made of its users' visits, so it cannot be saved with "
            "histories=False. Hand on another model."
        )

    def score_pois(self, X: Sequences, queries: Queries) -> np.ndarray:
        """Return likeness-weighted visits; popularity breaks ties."""
        alike = _profiles(X, queries, self.n_pois_) @ self.visitors_
        alike = alike.sorted_indices().tocoo()
        kept = best_in_group(alike.row, alike.data, self.n_neighbours)
        nearest = sparse.csr_array(
            (alike.data[kept], (alike.row[kept], alike.col[kept])), alike.shape
        )
        tie_break = 1e-6 * popularity(X, queries)[:, : self.n_pois_]
        return (nearest @ self.profiles_).toarray() + tie_break


def _profiles(X: Sequences, queries: Queries, n_pois: int) -> sparse.csr_array:
    row, index = queries.history()
    known = X.poi[index] < n_pois
    visits = (np.ones(known.sum()), (row[known], X.poi[index[known]]))
    return normalize(sparse.csr_array(visits, (len(queries), n_pois)).log1p())
