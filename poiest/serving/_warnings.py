"""Handing each warning to the caller whose request gave rise to it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from poiest.exceptions import InputWarning
from poiest.serving._log import log

_collected: ContextVar[list[InputWarning] | None] = ContextVar(
    "collected", default=None
)


@contextmanager
def collected_warnings() -> Iterator[list[InputWarning]]:
    """Collect this thread's input warnings.

    `warnings.catch_warnings` would collect those of all threads. This takes over how
    the process shows warnings, for good.
    """
    warnings.showwarning = _show
    warnings.simplefilter("always", InputWarning)
    found: list[InputWarning] = []
    token = _collected.set(found)
    try:
        yield found
    finally:
        _collected.reset(token)


def _show(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: Any = None,
    line: str | None = None,
) -> None:
    found = _collected.get()
    if found is not None and isinstance(message, InputWarning):
        found.append(message)
    else:  # its text may quote a request
        log.warning("%s at %s:%d", category.__name__, filename, lineno)
