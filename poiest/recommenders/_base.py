"""What every recommender shares."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from poiest._data.queries import Queries
from poiest._data.sequences import Change, Removal, Sequences, check_sequences
from poiest._engine.candidates import Candidates, popularity_plus
from poiest._engine.ranking import ndcg, target_ranks, top_k
from poiest._engine.targets import refuse_leak, stops_searches, told_target_times
from poiest._primitives.parameters import Allowed, check_parameters, learned
from poiest._primitives.snapshots import transaction
from poiest.exceptions import InputError, cannot_hand_on


class SequenceEstimator(BaseEstimator):
    """The last step of a pipeline: it is fitted on `Sequences`, and kept in step."""

    _allowed: ClassVar[dict[str, Allowed]] = {}

    def fit(self, X: Sequences, y: None = None) -> Self:
        """Learn from the sequences that a `CheckinSequencer` made."""
        check_parameters(self)
        with transaction(self) as draft:
            draft._fit(check_sequences(X, self))
            draft.n_pois_, draft._fingerprint = X.n_known, X.fingerprint
        return self

    def _fit(self, X: Sequences) -> None:
        """Set the learned attributes, by assignment rather than in place."""

    def refresh(self, X: Sequences) -> None:
        """Take in all remembered check-ins, after some were added or removed."""
        self.fit(X)

    def _take_in(self, change: Change) -> None:
        self._update(change)
        self._fingerprint = change.after.fingerprint

    def _update(self, change: Change) -> None:
        """Follow `Pipeline.partial_fit`."""
        self.refresh(change.everything())

    def _take_out(self, removal: Removal) -> None:
        self._remove(removal)
        self._fingerprint = removal.X.fingerprint

    def _remove(self, removal: Removal) -> None:
        """Follow `Pipeline.forget`, or become a model to hand on."""
        if removal.min_people > 1 and set(learned(self)) - {"n_pois_"}:
            raise cannot_hand_on(
                self, "What it has learned may describe single people."
            )
        self.fit(removal.X)

    def _check_fitted(self) -> None:
        if not hasattr(self, "n_pois_"):
            check_is_fitted(self)

    def _check_fingerprint(self, fingerprint: int) -> None:
        if getattr(self, "_fingerprint", fingerprint) != fingerprint:
            raise InputError(
                f"The CheckinSequencer and the {type(self).__name__} were not fitted on "
                "the same check-ins, as happens when a fit fails midway.",
                "Fit the whole pipeline again. poiest's own Pipeline never gets into "
                "this state by itself.",
            )

    def _checked(self, X: Any) -> Sequences:
        self._check_fitted()
        self._check_fingerprint(check_sequences(X, self).fingerprint)
        return X


class BaseRecommender(SequenceEstimator):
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

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # An inherited shortlist knows nothing of a subclass's own scores.
        if "score_pois" in vars(cls) and "score_candidates" not in vars(cls):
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

    def score_newcomers(self, X: Sequences, queries: Queries) -> Candidates:
        """Score POIs for queries whose histories are empty: by popularity."""
        nothing = np.empty(0, dtype=np.int64)
        return popularity_plus(X, queries, nothing, nothing, np.empty(0))

    def predict(self, X: Sequences) -> np.ndarray:
        """Return the best POI's id for each row, or None where no POI can be shown."""
        query, poi, _ = top_k(self, self._checked(X), X.queries, 1)
        ids = X.pois.id_codes.take(poi).to_numpy()
        if len(ids) == len(X):
            return ids
        best = np.full(len(X), None)
        best[query] = ids
        return best

    @stops_searches
    def score(
        self,
        X: Sequences,
        y: None = None,
        sample_weight: ArrayLike | None = None,
        *,
        query_time: bool = False,
    ) -> float:
        """Return the mean NDCG@10 of the rows, among all POIs."""
        refuse_leak(self._checked(X), allow_fitted=True)
        queries = told_target_times(X, X.queries) if query_time else X.queries
        gains = ndcg(target_ranks(self, X, queries), 10)
        return float(np.average(gains, weights=sample_weight))  # type: ignore[arg-type]
