"""User-based collaborative filtering."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from poiest._data.queries import Queries
from poiest._data.sequences import Removal, Sequences
from poiest._engine.candidates import popularity
from poiest._primitives.parameters import COUNT, RANDOM_STATE
from poiest._primitives.selection import best_in_group
from poiest.exceptions import cannot_hand_on
from poiest.recommenders._base import BaseRecommender


class UCFRecommender(BaseRecommender):
    """Score a POI by the visits of the ``n_neighbours`` users most like the history.

    Likeness is the cosine of log visit counts. A fitted user is usually their own
    nearest neighbour, which is how this model finds revisits. It cannot use the time
    of the question.

    Parameters
    ----------
    n_neighbours : int, default=10
        How many users vote.
    random_state : int, RandomState or None, default=None
        Unused, since the model is deterministic. Every model takes it.

    See Also
    --------
    make_baseline : Builds its pipeline.

    References
    ----------
    Resnick, Iacovou, Suchak, Bergstrom and Riedl (1994). GroupLens: an open
    architecture for collaborative filtering of netnews. CSCW.

    Examples
    --------
    >>> from poiest import make_baseline, make_checkins
    >>> pipe = make_baseline("ucf").fit(make_checkins(20, 50, 600))
    >>> len(pipe.predict_topk(users=[0], k=3))
    3
    """

    reads_time = False

    _allowed = {
        "n_neighbours": COUNT,
        "random_state": RANDOM_STATE,
    }

    def __init__(self, n_neighbours: int = 10, *, random_state: Any = None) -> None:
        self.n_neighbours = n_neighbours
        self.random_state = random_state

    def _fit(self, X: Sequences) -> None:
        self.profiles_ = _profiles(X, X.queries_after(), X.n_known)
        self.visitors_ = self.profiles_.T.tocsr()

    def _remove(self, removal: Removal) -> None:
        if removal.min_people > 1:
            raise cannot_hand_on(self, "It is made of its users' visits.")
        self.fit(removal.after)

    def score_pois(self, X: Sequences, queries: Queries) -> np.ndarray:
        """Return likeness-weighted visits; popularity breaks ties."""
        alike = _profiles(X, queries, self.n_pois_) @ self.visitors_
        alike = alike.sorted_indices().tocoo()
        kept = best_in_group(alike.row, alike.data, self.n_neighbours)
        nearest = sparse.csr_array(
            (alike.data[kept], (alike.row[kept], alike.col[kept])), alike.shape
        )
        tie_break = 1e-6 * popularity(X, len(queries))[:, : self.n_pois_]
        return (nearest @ self.profiles_).toarray() + tie_break


def _profiles(X: Sequences, queries: Queries, n_pois: int) -> sparse.csr_array:
    row, index = queries.history()
    known = X.poi[index] < n_pois
    visits = (np.ones(known.sum()), (row[known], X.poi[index[known]]))
    return normalize(sparse.csr_array(visits, (len(queries), n_pois)).log1p())
