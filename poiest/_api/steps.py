"""The steps of a fitted pipeline or search, and the questions that they answer."""

import os
import pkgutil
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from poiest._bundle import PARTS, ModelBundle
from poiest._data.sequences import Sequences
from poiest._engine.estimator import SequenceEstimator
from poiest._primitives.step import leaves
from poiest._primitives.transactions import detached
from poiest._questions import MODEL_OF_PART, QUESTIONS, Question
from poiest.exceptions import InputError, mention
from poiest.forecasting import VisitForecaster
from poiest.preprocessing import CheckinSequencer, VisitFinder
from poiest.recommenders import BaseRecommender, DiscoveryRecommender
from poiest.trips import TripPlanner

_ESTIMATORS = {
    kind.__name__: kind
    for kind in (BaseRecommender, DiscoveryRecommender, TripPlanner, VisitForecaster)
}


class Steps(NamedTuple):
    """A fitted pipeline, around its sequencer."""

    before: list[Any]
    sequencer: CheckinSequencer
    after: list[Any]
    model: Any
    text_model: Any = None  # a server's, for every query

    @property
    def finder(self) -> VisitFinder | None:
        """The step that turns GPS fixes into check-ins, if there is one."""
        return next((s for s in self.before if isinstance(s, VisitFinder)), None)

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


def best_pipeline(model: Any) -> Any:
    """Return a fitted search's best pipeline, or ``model`` if it is no search."""
    if hasattr(model, "refit") and hasattr(model, "estimator"):
        check_is_fitted(model)
        if not hasattr(model, "best_estimator_"):
            problem = "This search has no best_estimator_."
            raise InputError(problem, "Fit it with refit on.")
        return model.best_estimator_
    return model


def steps_of(model: Any, question: str | None = "predict_topk") -> Steps:
    """Take apart a copy of a fitted pipeline, or of a search's best one, to ask it.

    Of a bundle, these are the steps of the part that answers. Without a ``question``
    any model will do, and a bundle gives its first part.
    """
    steps = own_steps(detached(best_pipeline(model)))
    asked, whole = QUESTIONS.get(question or ""), steps.model
    if isinstance(whole, ModelBundle):
        *more, last = whole.steps_of_part(asked and asked.part)
        steps = steps._replace(after=[*steps.after, *more], model=last)
    if asked and not _answers(whole, asked):
        own = [other.function for other in questions_of(whole)]
        raise TypeError(
            f"The pipeline ends in a {type(steps.model).__name__}, but {question} needs "
            f"a {asked.estimator}. Use {' or '.join(own) or 'score'} with it, or fit "
            f"{PARTS[asked.part].preset}(), or make_bundle() for every question."
        )
    return steps


def questions_of(last_step: Any) -> list[Question]:
    """Return the questions that a pipeline with some fitted last step answers."""
    return [q for q in QUESTIONS.values() if _answers(last_step, q)]


def _answers(last_step: Any, question: Question) -> bool:
    kind = _ESTIMATORS[question.estimator]
    if not isinstance(last_step, ModelBundle):
        return isinstance(last_step, kind)
    part = leaves(getattr(last_step, f"{question.part}_"))
    # Whatever a bundle has as its ``new_places`` is meant to rank them.
    is_meant = question.function == "predict_new_places"
    return bool(part) and (is_meant or isinstance(part[-1], kind))


def why_unanswered(last_step: Any, question: Question) -> str:
    """Return the advice on how ``poiest fit`` makes a model that answers a question."""
    if reason := getattr(last_step, "left_out_", {}).get(question.part):
        return f"It was fitted without its {question.part} part. {reason}"
    model = MODEL_OF_PART[question.part]
    return f"Fit another with --model {model}, or with --model all."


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


def last_checkin(model: Any) -> str | None:
    """Return the time of the last remembered check-in. A model to hand on has none."""
    memory = own_steps(model).sequencer.memory_
    if memory.last_time is None:
        return None
    time = pd.Timestamp(memory.last_time, unit="us", tz="UTC" if memory.aware else None)
    return time.isoformat(timespec="seconds")


def import_classes(names: Iterable[str]) -> list[type]:
    """Import the classes that names such as ``my_features:Weather`` refer to.

    The working directory is searched too, after the installed packages.
    """
    classes = []
    for name in names:
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            classes.append(pkgutil.resolve_name(name))
        except (AttributeError, ImportError, ValueError) as error:
            problem = [*mention("{} cannot be imported: ", trusted=name), f"{error}."]
            raise InputError(problem, parameter="trusted") from error
    return classes
