"""Changing a pipeline in one step, while other threads read it.

Fitted values are immutable, so a shallow copy of each step never changes. A change is
made to such a copy, and adopted once it has succeeded.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

Model = TypeVar("Model")

_SWAP = threading.RLock()  # held for microseconds, never during work
_WRITERS: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def _release_in_child() -> None:
    """Give a forked process new locks: the threads that held the old ones are gone."""
    global _SWAP
    _SWAP = threading.RLock()
    _WRITERS.clear()


if hasattr(os, "register_at_fork"):  # Windows does not fork
    # No fork happens in the middle of a swap, so a child has a whole model.
    os.register_at_fork(
        before=lambda: _SWAP.acquire(),
        after_in_parent=lambda: _SWAP.release(),
        after_in_child=_release_in_child,
    )


def detached(model: Model) -> Model:
    """Return a copy of a step or a pipeline that later changes leave alone."""
    if not isinstance(model, BaseEstimator):
        return model
    with _SWAP:
        copied = object.__new__(type(model))  # `copy.copy` takes ten times as long
        vars(copied).update(vars(model))
        if isinstance(copied, Pipeline):
            copied.steps = [(name, detached(step)) for name, step in copied.steps]
    return copied


@contextmanager
def transaction(model: Model) -> Iterator[Model]:
    """Yield a draft to change, and adopt it unless the block fails or meets Ctrl-C."""
    with _SWAP:
        turn = _WRITERS.setdefault(model, threading.RLock())
    with turn:
        draft = detached(model)
        yield draft
        with _SWAP:
            try:
                _adopt(model, draft)
            except KeyboardInterrupt:
                _adopt(model, draft)
                raise


def _adopt(model: Any, draft: Any) -> None:
    """Give the caller's own step objects the drafts' state."""
    state = dict(vars(draft))
    if isinstance(model, Pipeline):
        state["steps"] = model.steps
        for (_, step), (_, changed) in zip(model.steps, draft.steps, strict=True):
            if step is not changed:
                _adopt(step, changed)
    model.__dict__ = state
