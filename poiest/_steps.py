"""Finding the steps of a fitted pipeline or search."""

from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from poiest._data.sequences import Sequences
from poiest.preprocessing import CheckinSequencer
from poiest.recommenders import BaseRecommender


class Steps(NamedTuple):
    """A fitted pipeline, around its sequencer."""

    before: list[Any]
    sequencer: CheckinSequencer
    after: list[Any]
    model: BaseRecommender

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
            raise ValueError(
                "This search has no best_estimator_. Fit it with refit on."
            )
        return model.best_estimator_
    return model


def steps_of(model: Any) -> Steps:
    """Take apart a fitted poiest or scikit-learn pipeline, or a search over one."""
    steps = _flatten(best_pipeline(model))
    at = [i for i, step in enumerate(steps) if isinstance(step, CheckinSequencer)]
    if len(at) != 1 or not isinstance(steps[-1], BaseRecommender):
        raise TypeError(
            "Expected a Pipeline with a CheckinSequencer and, last, a recommender, or "
            f"a search over one; got {type(model).__name__}. See the make_* functions."
        )
    check_is_fitted(steps[-1])
    return Steps(steps[: at[0]], steps[at[0]], steps[at[0] + 1 : -1], steps[-1])


def _flatten(step: Any) -> list[Any]:
    if isinstance(step, Pipeline):
        return [leaf for _, inner in step.steps for leaf in _flatten(inner)]
    return [] if step is None or step == "passthrough" else [step]
