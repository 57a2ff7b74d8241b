"""Sequences and answers in the forms that leave the program."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from poiest._data.sequences import Sequences
from poiest._primitives.time import MINUTE


def checkins_of(X: Sequences) -> pd.DataFrame:
    """Return the table of check-ins that encodes to these sequences."""

    def times(microseconds: np.ndarray) -> pd.DatetimeIndex:
        naive = pd.DatetimeIndex(microseconds.view("datetime64[us]"))
        return naive.tz_localize("UTC") if X.aware else naive

    columns = {"user": X.users.take(X.owner), "time": times(X.time)}
    columns |= X.pois.describe(X.poi) | X.user_columns
    if X.end is not None:
        columns["end"] = times(X.end)
    if X.aware:
        columns["utc_offset"] = (X.clock - X.time) / MINUTE
    return pd.DataFrame(columns)


def busiest(footfall: pd.DataFrame, k: int, freq: Any) -> pd.DataFrame:
    """Return the rows of the first k POIs or groups, which have one for each step."""
    return footfall.iloc[: k * (1 if freq is None else footfall["start"].nunique())]


def records(columns: Mapping[str, Any] | pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rows of some columns as JSON holds them, with nothing rounded.

    >>> records({"score": np.array([1e-14, np.nan]), "wait": np.array([90, 0], "m8[s]")})
    [{'score': 1e-14, 'wait': 'P0DT0H1M30S'}, {'score': None, 'wait': 'P0DT0H0M0S'}]
    """
    names = list(columns)
    cells = [_cells(columns[name]) for name in names]
    return [dict(zip(names, row, strict=True)) for row in zip(*cells, strict=True)]


def _cells(column: Any) -> list[Any]:
    kind = column.dtype.kind
    if kind in "Mm":
        return [None if t is pd.NaT else t.isoformat() for t in pd.Index(column)]
    if not isinstance(column.dtype, np.dtype):
        return column.to_numpy(object, na_value=None).tolist()
    if kind == "f":
        return [x if math.isfinite(x) else None for x in column.tolist()]
    if kind == "O":
        return [x if type(x) is str or x is None else _cell(x) for x in column.tolist()]
    return column.tolist()


def _cell(value: Any) -> Any:
    if pd.isna(value) is True:
        return None
    return value.item() if isinstance(value, np.generic) else value
