"""Warnings that point to the caller's own line."""

import inspect
import warnings

_LIBRARIES = ("poiest.", "sklearn.", "joblib.")


def warn(warning: Warning) -> None:
    """Warn from the first frame outside poiest and scikit-learn's wrappers."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)
