"""Reaching the optional plotting libraries."""

import importlib
from types import ModuleType
from typing import Any


def require(name: str) -> ModuleType:
    """Import a module of the ``plot`` extra, or say how to get it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"Pictures need {name.partition('.')[0]}. Install poiest's plot extra: "
            'pip install ".[plot]" in its folder.'
        ) from error


def axes(ax: Any) -> Any:
    """Return ``ax``, or the axes of a new figure."""
    if ax is None:
        _, ax = require("matplotlib.pyplot").subplots(layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax
