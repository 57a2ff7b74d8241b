"""What every recommender shares."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from poiest._data.sequences import Queries, Sequences
from poiest._engine.candidates import Candidates
from poiest._engine.estimator import SequenceEstimator
from poiest._engine.ranking import Ranker, ndcg, target_ranks, top_k
from poiest._engine.targets import NO_SCORE, judged, refuse_leak, told_target_times
from poiest._primitives.parameters import BOOLEAN, as_weights, check_parameter


class BaseRecommender(SequenceEstimator, Ranker):
    """The base of all recommenders: a subclass writes ``_fit`` and `score_pois`.

    Conditions, private places, top-k, metrics, ids and empty histories are dealt with
    outside it. A model that retrieves can write `score_candidates` as well, so that
    its answers do not cost by the size of the catalogue.

    Attributes
    ----------
    n_pois_ : int
        The number of POIs that it knows.
    gives_probabilities : bool
        Whether its scores are probabilities, whose calibration `evaluate` can report.
    gives_reasons : bool
        Whether its `Candidates` have ``reasons``, which ``explain=True`` then shows.
    reads_time : bool
        Whether its scores may depend on ``queries.time``. If not, ``at`` warns.

    See Also
    --------
    NeuralRecommender : The base for a torch sequence model.
    poiest.testing.check_recommender : Tests for a subclass.

    Examples
    --------
    >>> import numpy as np
    >>> from poiest import BaseRecommender, CheckinSequencer, Pipeline, make_checkins
    >>> class Northmost(BaseRecommender):
    ...     def score_pois(self, X, queries):
    ...         return np.tile(X.pois.lat[: X.n_known], (len(queries), 1))
    >>> pipe = Pipeline([("sequence", CheckinSequencer()), ("model", Northmost())])
    >>> best = pipe.fit(make_checkins(20, 50, 600)).predict_topk(users=[0], k=3)
    >>> best.lat.is_monotonic_decreasing
    True
    """

    gives_probabilities = False
    gives_reasons = False
    reads_time = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # An inherited shortlist knows nothing of a subclass's, or a mixin's, scores.
        names = ("score_candidates", "score_pois")
        first = next(vars(c) for c in cls.__mro__ if any(n in vars(c) for n in names))
        if "score_candidates" not in first:
            cls.score_candidates = BaseRecommender.score_candidates  # type: ignore[method-assign]

    def score_pois(self, X: Sequences, queries: Queries) -> np.ndarray:
        """Score POIs for queries whose histories are not empty.

        Returns
        -------
        scores : ndarray of shape (n_queries, at most len(X.pois))
            A new array; higher is better. A POI with the score -inf, or past the
            last column, is never recommended.
        """
        raise NotImplementedError

    def score_candidates(self, X: Sequences, queries: Queries) -> Candidates:
        """Score a shortlist for each query with a history; by default, every POI."""
        return Candidates.everything(
            len(queries), lambda rows: self.score_pois(X, queries[rows])
        )

    def predict(self, X: Sequences) -> np.ndarray:
        """Return the best POI's id for each row, or None where no POI can be shown.

        A held-out row that is older than a fitted one of its user raises `LeakError`.
        """
        refuse_leak(self._checked(X), allow_fitted=True)
        query, poi, _ = top_k(self, X, X.queries, 1)
        ids = X.pois.id_codes.take(poi).to_numpy()
        if len(ids) == len(X):
            return ids
        best = np.full(len(X), None)
        best[query] = ids
        return best

    def score(
        self,
        X: Sequences,
        y: None = None,
        sample_weight: ArrayLike | None = None,
        *,
        query_time: bool = False,
    ) -> float:
        """Return the mean NDCG@10, among all POIs, of the rows that can be judged.

        Those follow all of their user's fitted check-ins. The others are history.
        """
        check_parameter("query_time", query_time, BOOLEAN)
        rows = judged(self, self._checked(X))
        if not len(rows):
            return NO_SCORE
        queries = X.queries[rows]
        queries = told_target_times(X, queries) if query_time else queries
        gains = ndcg(target_ranks(self, X, queries), 10)
        if sample_weight is None:
            return float(gains.mean())
        return float(np.average(gains, weights=as_weights(sample_weight, len(X))[rows]))
