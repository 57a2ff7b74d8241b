"""A scikit-learn pipeline that also answers "where next?"."""

from typing import Any, Self

from sklearn import pipeline

from poiest._inference.topk import predict_topk
from poiest._steps import steps_of

__all__ = ["Pipeline", "predict_topk"]


class Pipeline(pipeline.Pipeline):
    """scikit-learn's `Pipeline`, with `predict_topk` and `partial_fit`.

    Parameters
    ----------
    steps : list of (name, estimator)
        A `CheckinSequencer`, any other transformers, and a recommender.
    transform_input, memory, verbose
        As in scikit-learn.

    Examples
    --------
    >>> from poiest import CheckinSequencer, CountingRecommender, Pipeline, make_checkins
    >>> pipe = Pipeline([("sequence", CheckinSequencer()), ("model", CountingRecommender())])
    >>> len(pipe.fit(make_checkins(20, 50, 600)).predict_topk(users=[0, 1], k=5))
    10
    """

    def predict_topk(self, history: Any = None, k: int = 10, **options: Any) -> Any:
        """Rank each user's next POIs; see `poiest.predict_topk` for the options."""
        return predict_topk(self, history, k, **options)

    def partial_fit(self, X: Any, y: None = None) -> Self:
        """Take in new users, POIs and visits without training any network again.

        ``X`` holds new check-ins only: a row given twice counts twice. On a pipeline
        that is not fitted yet, this is `fit`.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X)
        steps = steps_of(self)
        steps.sequencer.partial_fit(steps.prepare(X))
        steps.model.refresh(steps.finish(steps.sequencer.sequences_))
        return self

    def score(
        self,
        X: Any,
        y: None = None,
        sample_weight: Any = None,
        *,
        query_time: bool = False,
        **params: Any,
    ) -> float:
        """Return the rows' mean NDCG@10; ``query_time`` tells the model their times."""
        if not query_time:
            return super().score(X, y, sample_weight, **params)
        steps = steps_of(self)
        return steps.model.score(steps.transform(X), y, sample_weight, query_time=True)
