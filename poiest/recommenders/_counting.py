"""Baselines that only count."""

from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils._param_validation import Interval, StrOptions

from poiest._data.sequences import Queries, Sequences
from poiest._inference.ranking import popularity
from poiest.recommenders._base import BaseRecommender

STRATEGIES = ("popular", "frequency", "recency", "markov")


class CountingRecommender(BaseRecommender):
    """Rank by counting; what the count leaves tied goes by popularity.

    It cannot use the time of the question, ``at``. "frequency" and "recency" read the
    whole history and can recommend a POI first seen in it.

    Parameters
    ----------
    strategy : {"popular", "frequency", "recency", "markov"}, default="frequency"
        Rank by everyone's check-ins; by the user's own; by the user's latest visit;
        or by how often anyone went there straight from the user's last POI.
    half_life : float, default=None
        With "frequency": a visit counts half as much after this many later check-ins.
        A POI's share of all check-ins is added, so a long-forgotten place falls behind
        a popular one. None counts all visits alike.
    random_state : int, RandomState or None, default=None
        Unused, since counting is deterministic. Every model takes it.

    Attributes
    ----------
    transitions_ : sparse array of shape (n_pois, n_pois)
        With "markov": how often one POI followed another.
    n_pois_ : int
        The number of POIs at fit.

    Examples
    --------
    >>> import pandas as pd
    >>> from poiest import make_baseline
    >>> checkins = pd.DataFrame({"user": 1, "poi": ["gym", "gym", "bar"],
    ...                          "time": [0, 60, 120], "lat": 0.0, "lon": 0.0})
    >>> make_baseline("recency").fit(checkins).predict_topk(checkins).poi.tolist()
    ['bar', 'gym']
    """

    _parameter_constraints = {
        "strategy": [StrOptions(set(STRATEGIES))],
        "half_life": [Interval(Real, 0, None, closed="neither"), None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        strategy: str = "frequency",
        *,
        half_life: float | None = None,
        random_state: Any = None,
    ) -> None:
        self.strategy = strategy
        self.half_life = half_life
        self.random_state = random_state

    def _fit(self, X: Sequences) -> None:
        if self.half_life is not None and self.strategy != "frequency":
            raise ValueError(
                f"half_life applies to strategy='frequency', not {self.strategy!r}. "
                "Leave it out."
            )
        if self.strategy == "markov":
            after = X.followers()
            self.transitions_ = sparse.csr_array(
                (np.ones(len(after)), (X.poi[after - 1], X.poi[after])),
                shape=(X.n_known, X.n_known),
            )

    def score_pois(self, X: Sequences, queries: Queries) -> np.ndarray:
        """Return counts, plus a share of all check-ins that is at most 1."""
        share = popularity(X, queries[:1])[0]
        scores = np.full((len(queries), len(X.pois)), -np.inf)
        scores[:, : X.n_known] = share
        age = np.arange(queries.length.max())[::-1]
        weights = 0.5 ** (age / (self.half_life or np.inf))
        for line, start, stop in zip(scores, queries.start, queries.stop, strict=True):
            history = X.poi[start:stop]
            if self.strategy == "markov" and history[-1] < X.n_known:
                table = self.transitions_
                row = slice(*table.indptr[history[-1] :][:2])
                line[table.indices[row]] += table.data[row]
            elif self.strategy in ("frequency", "recency"):
                line[history[history >= X.n_known]] = 0
                if self.strategy == "frequency":
                    np.add.at(line, history, weights[-len(history) :])
                else:
                    np.maximum.at(line, history, np.arange(2.0, len(history) + 2))
        return scores
