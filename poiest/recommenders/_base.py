"""What every recommender shares."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, _fit_context
from sklearn.utils.validation import check_is_fitted

from poiest._data.sequences import Queries, Sequences, check_sequences
from poiest._inference.ranking import ndcg, queries_to_score, target_ranks, top_k


class BaseRecommender(BaseEstimator):
    """The base of all recommenders: a subclass writes ``_fit`` and `score_pois`.

    Filters, top-k, metrics, ids and empty histories are dealt with outside it.

    Attributes
    ----------
    n_pois_ : int
        The number of POIs at fit.

    Examples
    --------
    >>> import numpy as np
    >>> from poiest import BaseRecommender, CheckinSequencer, Pipeline, make_checkins
    >>> class Northmost(BaseRecommender):
    ...     def score_pois(self, X, queries):
    ...         return np.tile(X.pois.lat[: X.n_known], (len(queries), 1))
    >>> checkins = make_checkins(5, 20, 100)
    >>> pipe = Pipeline([("sequence", CheckinSequencer()), ("model", Northmost())])
    >>> best = pipe.fit(checkins).predict_topk(users=[0], k=1)
    >>> bool(best.lat[0] == checkins.lat.max())
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {}

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Sequences, y: None = None) -> Self:
        """Learn from the sequences that a `CheckinSequencer` made."""
        self._fit(check_sequences(X, self))
        self.n_pois_ = X.n_known
        return self

    def _fit(self, X: Sequences) -> None:
        """Set the learned attributes."""

    def refresh(self, X: Sequences) -> None:
        """Take in all remembered check-ins after `Pipeline.partial_fit` added some."""
        self.fit(X)

    def forget_users(self) -> None:
        """Drop whatever was learned about single users, for a model to hand on."""

    def score_pois(self, X: Sequences, queries: Queries) -> np.ndarray:
        """Score POIs for queries whose histories are not empty.

        Returns
        -------
        scores : ndarray of shape (n_queries, at most len(X.pois))
            A new array; higher is better. A POI with the score -inf, or past the
            last column, is never recommended.
        """
        raise NotImplementedError

    def predict(self, X: Sequences) -> np.ndarray:
        """Return the best POI's id for each row, from what came before that row."""
        check_is_fitted(self)
        _, poi, _ = top_k(self.score_pois, check_sequences(X, self), X.queries, 1)
        return X.pois.ids.take(poi).to_numpy()

    def score(
        self,
        X: Sequences,
        y: None = None,
        sample_weight: ArrayLike | None = None,
        *,
        query_time: bool = False,
    ) -> float:
        """Return the mean NDCG@10 of the rows, among all POIs."""
        check_is_fitted(self)
        queries = queries_to_score(check_sequences(X, self), query_time)
        gains = ndcg(target_ranks(self.score_pois, X, queries), 10)
        return float(np.average(gains, weights=sample_weight))  # type: ignore[arg-type]
