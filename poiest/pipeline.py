"""A scikit-learn pipeline that also answers "where next?"."""

from typing import Any, Self

from sklearn import get_config, pipeline
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from poiest._api import updates
from poiest._api.discovery import predict_audience, predict_similar
from poiest._api.forecast import (
    predict_footfall,
    predict_visits,
    predict_whereabouts,
    with_held_out,
)
from poiest._api.lists import predict_new_places, predict_topk
from poiest._api.steps import own_steps
from poiest._api.trips import plan_trip
from poiest._bundle import PARTS, ModelBundle
from poiest._dask.fit import fit_distributed
from poiest._dask.partitions import is_dask_frame
from poiest._primitives.parameters import BOOLEAN, check_parameter
from poiest._primitives.step import leaves, unknown_parameter
from poiest._primitives.transactions import detached, transaction
from poiest.exceptions import Argument, InputError, Text
from poiest.forecasting import VisitForecaster
from poiest.recommenders import BaseRecommender

__all__ = [
    "Pipeline",
    "plan_trip",
    "predict_audience",
    "predict_footfall",
    "predict_new_places",
    "predict_similar",
    "predict_topk",
    "predict_visits",
    "predict_whereabouts",
]


def _final_step_has(method: str) -> Any:
    return available_if(lambda self: hasattr(self.steps[-1][1], method))


class Pipeline(pipeline.Pipeline):
    """scikit-learn's `Pipeline`, with `predict_topk`, `partial_fit` and `forget`.

    It changes in one step or not at all. After a failure or Ctrl-C it is as it was, and
    other threads can ask it questions while it is being fitted or updated.

    Parameters
    ----------
    steps : list of (name, estimator)
        A `CheckinSequencer`, any other transformers, and a recommender or forecaster.
    transform_input, memory, verbose
        As in scikit-learn.

    See Also
    --------
    make_mobility, make_sanst, make_stuic_san, make_baseline : Ready-made pipelines.

    Examples
    --------
    >>> from poiest import CheckinSequencer, CountingRecommender, Pipeline, make_checkins
    >>> pipe = Pipeline([("sequence", CheckinSequencer()), ("model", CountingRecommender())])
    >>> len(pipe.fit(make_checkins(20, 50, 600)).predict_topk(users=[0, 1], k=5))
    10
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

    def fit(self, X: Any, y: None = None, **params: Any) -> Self:
        """Fit every step on a table of check-ins.

        The mobility, discovery and counting models also take a Dask DataFrame. They
        then remember no check-ins, and answer from the histories that they are given.
        """
        with transaction(self) as draft:
            if is_dask_frame(X):
                fit_distributed(leaves(draft), X, params)
            else:
                updates.fit(draft, X, y, params)
        return self

    def partial_fit(self, X: Any = None, y: None = None, *, pois: Any = None) -> Self:
        """Take in new check-ins and changes to the catalogue, training no network.

        On a pipeline that is not fitted yet, this is `fit`.

        Parameters
        ----------
        X : DataFrame, default=None
            New check-ins. Rows that are already remembered count once, so a batch can
            be retried. A forgotten user's old rows are passed over.
        y : None
            Ignored.
        pois : DataFrame, default=None
            New venues, and changes to known ones. An empty cell changes nothing. They
            are written into the ``pois`` parameter too, for the next `fit`.
        """
        with transaction(self) as draft:
            if draft.__sklearn_is_fitted__():
                updates.update(draft, X, pois)
            else:
                updates.change_catalogue(draft, pois)
                draft.fit(X)
        return self

    def forget(self, users: Any) -> Self:
        """Remove people: their check-ins, ids, vectors, own places and part in counts.

        A counting model then equals one that was fitted without them. A network's
        shared weights keep a trace of them until the next `fit`.

        Parameters
        ----------
        users : list of ids
            An id that the model does not remember gives a warning.
        """
        with transaction(self) as draft:
            updates.forget(draft, users)
        return self

    def part(self, name: str) -> "Pipeline":
        """Return one part of a fitted `ModelBundle`, as a pipeline of its own.

        It is a copy that shares the bundle's arrays, so it costs nothing to make. A later
        change to either leaves the other as it is.

        Parameters
        ----------
        name : {"next_place", "new_places", "trips", "forecasts"}
        """
        check_parameter("name", name, [set(PARTS)])
        *before, (_, bundle) = detached(self).steps
        if not isinstance(bundle, ModelBundle):
            kind = type(bundle).__name__
            problem = f"This pipeline ends in a {kind}, which has no parts."
            raise InputError(problem, "Use it as it is.", parameter="name")
        bundle.check_fitted()
        *more, model = map(detached, bundle.steps_of_part(name))
        inner = [(f"{name} {i}", step) for i, step in enumerate(more)]
        return Pipeline([*before, *inner, (self.steps[-1][0], model)])

    # Each question takes the model first, so it is a method as it stands.
    predict_topk = predict_topk
    predict_new_places = predict_new_places
    predict_similar = predict_similar
    predict_audience = predict_audience
    predict_visits = predict_visits
    predict_footfall = predict_footfall
    predict_whereabouts = predict_whereabouts
    plan_trip = plan_trip

    @_final_step_has("predict")
    def predict(self, X: Any, **params: Any) -> Any:
        """Return the best POI's id for each row, from what came before that row."""
        return pipeline.Pipeline.predict(detached(self), X, **params)

    @_final_step_has("score")
    def score(
        self,
        X: Any,
        y: None = None,
        sample_weight: Any = None,
        *,
        query_time: bool = False,
        **params: Any,
    ) -> float:
        """Return the rows' mean NDCG@10; ``query_time`` tells the model their times.

        Only rows that follow all of their user's fitted check-ins are judged. For a
        forecaster, it is minus the log loss over the days that the rows span.
        """
        check_parameter("query_time", query_time, BOOLEAN)
        pipe = detached(self)
        if isinstance(model := leaves(pipe)[-1], ModelBundle):
            model.check_fitted()
            pipe = pipe.part(next(iter(model.parts_)))
        model = leaves(pipe)[-1]
        forecasts = isinstance(model, VisitForecaster)
        routes = get_config()["enable_metadata_routing"]
        if params and (forecasts or query_time or not routes):  # they would be lost
            known = ["sample_weight", "query_time"]
            raise unknown_parameter("score", next(iter(params)), known)
        if query_time and not isinstance(model, BaseRecommender):
            problem = f" is for rankings, and a {type(model).__name__} makes none."
            words: Text = [Argument("query_time"), problem]
            raise InputError(words, "Leave it out.", parameter="query_time")
        if forecasts:
            check_parameter("sample_weight", sample_weight, [None])
            steps = own_steps(pipe)
            return steps.model.score(with_held_out(steps, X))
        if not query_time:
            return pipeline.Pipeline.score(pipe, X, y, sample_weight, **params)
        steps = own_steps(pipe)
        return steps.model.score(steps.transform(X), y, sample_weight, query_time=True)
