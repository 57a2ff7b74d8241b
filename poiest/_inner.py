"""A pipeline inside a model, as a `sequence_model` or a part of a bundle is.

It reads the outer pipeline's sequences, so of its own sequencer only ``max_len`` counts.
"""

from dataclasses import replace
from functools import partial
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from poiest._data.sequences import Change, Encoding, Removal, Sequences
from poiest._primitives.parameters import check_parameters
from poiest._primitives.step import Step, leaves
from poiest._primitives.transactions import detached
from poiest.exceptions import InputError
from poiest.preprocessing import CheckinSequencer


class WindowLength(Step):
    """The step that stands for an inner sequencer: it starts the encoding anew."""

    def __init__(self, max_len: int) -> None:
        self.max_len = max_len

    def fit(self, X: Sequences, y: None = None) -> Self:
        """Learn nothing."""
        return self

    def transform(self, X: Sequences) -> Sequences:
        """Return the sequences with this ``max_len``."""
        return replace(X, encoding=Encoding(int(self.max_len)))


def unfitted(template: Any) -> Any:
    """Return a copy of a step or pipeline that has learned nothing.

    Unlike `sklearn.base.clone`, it leaves the caller's callbacks as they are, and drops
    a sequencer's catalogue.
    """
    if isinstance(template, Pipeline):
        return type(template)([(name, unfitted(step)) for name, step in template.steps])
    if isinstance(template, CheckinSequencer):
        return CheckinSequencer(template.max_len)
    if not isinstance(template, BaseEstimator):
        return template
    params = template.get_params(deep=False)
    return type(template)(**{name: unfitted(value) for name, value in params.items()})


def check_inner(inner: Any, kind: type, parameter: str, example: str) -> None:
    """Refuse what is neither a model of some kind nor a pipeline that ends in one."""
    *before, model = leaves(inner) or [None]
    starts_wrong = before and type(before[0]) is not CheckinSequencer
    if starts_wrong or not isinstance(model, kind):
        other = "a pipeline from a CheckinSequencer to one"
        problem = f"{parameter} is no {kind.__name__}, nor {other}."
        raise InputError(problem, f"Pass one such as {example}.", parameter=parameter)
    for step in (*before[:1], model):
        check_parameters(step)


def steps_within(inner: Any) -> list[Any]:
    """Return the steps between the outer sequences and an inner model, and then that model."""
    *before, model = leaves(inner)
    return [WindowLength(before[0].max_len), *before[1:], model] if before else [model]


def encoded(inner: Any, X: Sequences, *, fit: bool = False) -> Sequences:
    """Pass sequences through the steps before an inner model, which may ``fit`` on them."""
    for step in steps_within(inner)[:-1]:
        X = (step.fit(X) if fit else step).transform(X)
    return X


def refreshed(inner: Any, X: Sequences) -> Any:
    """Return a copy whose model has its counts, if it has any, from ``X``."""
    if inner is not None:
        inner = detached(inner)
        leaves(inner)[-1].refresh(encoded(inner, X))
    return inner


def following(inner: Any, event: Change | Removal, *shared: Any) -> Any:
    """Return a copy after an update or a removal; its model may be given what is ``shared``."""
    inner = detached(inner)
    leaves(inner)[-1]._follow(event.through(partial(encoded, inner)), *shared)
    return inner
