"""Finding the steps of a fitted pipeline or search."""

from typing import Any, NamedTuple

from sklearn.utils.validation import check_is_fitted

from poiest._bundle import ModelBundle
from poiest._data.sequences import Sequences
from poiest._engine.estimator import SequenceEstimator
from poiest._primitives.step import leaves
from poiest._primitives.transactions import detached
from poiest.exceptions import InputError
from poiest.forecasting import VisitForecaster
from poiest.preprocessing import CheckinSequencer
from poiest.recommenders import BaseRecommender, DiscoveryRecommender
from poiest.trips import TripPlanner

_KINDS = {
    "BaseRecommender": ("to rank the next place", "make_mobility", "predict_topk"),
    "DiscoveryRecommender": ("for new places", "make_discovery", "predict_topk"),
    "TripPlanner": ("for trips", "make_trip_planner", "plan_trip or evaluate_trips"),
    "VisitForecaster": (
        "for forecasts",
        "make_forecaster",
        "predict_visits, predict_footfall or evaluate_forecasts",
    ),
}


_PART_OF_KIND: dict[type, str] = {
    BaseRecommender: "next_place",
    DiscoveryRecommender: "new_places",
    TripPlanner: "trips",
    VisitForecaster: "forecasts",
}


class Steps(NamedTuple):
    """A fitted pipeline, around its sequencer."""

    before: list[Any]
    sequencer: CheckinSequencer
    after: list[Any]
    model: Any

    def prepare(self, table: Any) -> Any:
        """Pass a table through the steps before the sequencer."""
        for step in self.before:
            table = step.transform(table)
        return table

    def finish(self, X: Sequences) -> Sequences:
        """Pass sequences through the steps between the sequencer and the model."""
        for step in self.after:
            X = step.transform(X)
        return X

    def transform(self, table: Any) -> Sequences:
        """Return what the model reads to predict each row of a table."""
        return self.finish(self.sequencer.transform(self.prepare(table)))

    def histories(self, history: Any, users: Any) -> Sequences:
        """Return what the model reads of a supplied history, or else of its memory."""
        if history is None:
            return self.finish(self.sequencer.transform_users(users))
        if isinstance(history, Sequences):
            return self.finish(history)
        return self.finish(self.sequencer.transform_history(self.prepare(history)))


def best_pipeline(model: Any) -> Any:
    """Return a fitted search's best pipeline, or ``model`` if it is no search."""
    if hasattr(model, "refit") and hasattr(model, "estimator"):
        check_is_fitted(model)
        if not hasattr(model, "best_estimator_"):
            raise InputError(
                "This search has no best_estimator_.", "Fit it with refit on."
            )
        return model.best_estimator_
    return model


def _kind_of(cls: type) -> tuple[str, str, str]:
    """Return what a class of models is for, its preset, and the calls that it answers."""
    return next(
        (_KINDS[base.__name__] for base in cls.__mro__ if base.__name__ in _KINDS),
        _KINDS["BaseRecommender"],
    )


def steps_of(
    model: Any, kind: type = BaseRecommender, part: str | None = None
) -> Steps:
    """Take apart a copy of a fitted pipeline, or of a search's best one.

    Of a bundle, these are the steps of the ``part``, by default the one of that kind.
    """
    steps = own_steps(detached(best_pipeline(model)))
    if isinstance(steps.model, ModelBundle):
        *more, last = steps.model.steps_of_part(part or _PART_OF_KIND.get(kind))
        steps = steps._replace(after=[*steps.after, *more], model=last)
    if not isinstance(steps.model, kind):
        (*_, own), (noun, preset, _) = map(_kind_of, (type(steps.model), kind))
        raise TypeError(
            f"The pipeline ends in a {type(steps.model).__name__}, but this needs a "
            f"{kind.__name__}. Use {own} with it, or fit {preset}() {noun}, "
            "or make_bundle() for every question."
        )
    return steps


def own_steps(pipeline: Any) -> Steps:
    """Take apart a fitted poiest or scikit-learn pipeline, to change its steps."""
    steps = leaves(pipeline)
    at = [i for i, step in enumerate(steps) if isinstance(step, CheckinSequencer)]
    if len(at) != 1 or not isinstance(steps[-1], SequenceEstimator):
        raise TypeError(
            "Expected a Pipeline with a CheckinSequencer and, last, a recommender, or "
            f"a search over one; got {type(pipeline).__name__}. See the make_* functions."
        )
    sequencer, model = steps[at[0]], steps[-1]
    model.check_fitted()
    model.check_fingerprint(sequencer.fitted_memory().fingerprint)
    return Steps(steps[: at[0]], sequencer, steps[at[0] + 1 : -1], model)
