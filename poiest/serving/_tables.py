"""Sequences and answers in the forms that leave the program."""

import json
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


def as_json(table: pd.DataFrame) -> str:
    """Return an array with an object for each row, in which a gap is null."""
    return table.to_json(orient="records", date_format="iso", double_precision=12)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rows as JSON would hold them."""
    return json.loads(as_json(table))
