"""What all pictures need: the optional plotting libraries, and a result to show."""

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import pandas as pd

from poiest._data.table import as_pandas
from poiest.exceptions import InputError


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


def result_table(result: Any, name: str, needed: list[str], cure: str) -> pd.DataFrame:
    """Return the result that a picture is to show, if it has the columns needed."""
    table = as_pandas(result)
    if missing := [column for column in needed if column not in table]:
        raise InputError(f"{name} lacks {missing}.", cure, column=missing[0])
    return table


def name_of(place: Mapping[Any, Any]) -> Any:
    """Return a place's name, else its id."""
    return place["name"] if pd.notna(place.get("name")) else place["poi"]
