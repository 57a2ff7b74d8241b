"""Notices about input: values for a caller that collects them, else warnings."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from poiest.exceptions import InputWarning

_LIBRARIES = ("poiest.", "sklearn.", "joblib.")
_notices: ContextVar[list[InputWarning] | None] = ContextVar("notices", default=None)


@contextmanager
def collected_notices() -> Iterator[list[InputWarning]]:
    """Keep this thread's notices in a list, so that none becomes a warning.

    >>> with collected_notices() as notices:
    ...     warn(InputWarning("Two rows have no time."))
    >>> notices[0].problem
    'Two rows have no time.'
    """
    notices: list[InputWarning] = []
    token = _notices.set(notices)
    try:
        yield notices
    finally:
        _notices.reset(token)


def warn(notice: InputWarning) -> None:
    """Hand a notice to its collector, or warn from the caller's own line."""
    if (notices := _notices.get()) is not None:
        notices.append(notice)
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        frame, level = frame.f_back, level + 1
    warnings.warn(notice, stacklevel=level)
