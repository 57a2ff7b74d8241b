"""Read ids and flags, and tell gaps from values."""

from typing import Any

import numpy as np
import pandas as pd

from poiest._primitives.text import as_numbers, as_text, matches
from poiest.exceptions import Argument
from poiest.io._cells import Table

_GAPS = r"(?i)^(na|n/a|nan|nat|null|none|<na>|#n/a|\\n|-)$"
_TRUE = r"(?i)^(true|yes|y|t|1|1\.0|wahr|vrai)$"
_FALSE = r"(?i)^(false|no|n|f|0|0\.0|falsch|faux)$"
_WHOLE = r"-?(?:0|[1-9]\d*)"
_ROUNDED_ID = r"^\d[.,]\d+[eE]\+\d+$"


def without_gaps(cells: pd.Series) -> pd.Series:
    """Return a column in which blanks and marks such as ``NA`` or ``null`` are gaps."""
    if cells.dtype.kind in "biufM":
        return cells
    text = as_text(cells)
    gaps = matches(text, _GAPS)
    return text.mask(gaps) if gaps.any() else text


def parse_ids(table: Table, cells: pd.Series) -> pd.Series:
    """Return ids, in which a whole number that was stored as a float is whole again."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return parse_ids(table, cells.astype(object)).astype(object).astype("category")
    kind = pd.api.types.infer_dtype(cells)
    if kind in ("floating", "mixed-integer-float"):
        ids, rounded = _from_floats(
            cells if cells.dtype.kind == "f" else cells.astype(float)
        )
    elif kind in ("string", "mixed", "mixed-integer", "decimal", "empty"):
        ids, rounded = _from_text(as_text(cells))
    else:
        return cells
    problem = "is an id that was rounded when it was stored as a float"
    table.reject(rounded, problem, cells, "Export the ids as text")
    return ids


def _from_text(ids: pd.Series) -> tuple[pd.Series, np.ndarray]:
    if not matches(ids, "[.,]").any():
        return ids, np.zeros(len(ids), dtype=bool)
    # A comma is a decimal one only if it is in every id; "3,0" may be a grid's cell.
    mark = "," if matches(ids.dropna(), rf"^{_WHOLE},0$").all() else r"\."
    whole = ids.str.replace(rf"^({_WHOLE}){mark}0+$", r"\1", regex=True)
    return whole, matches(ids, _ROUNDED_ID)


def _from_floats(cells: pd.Series) -> tuple[pd.Series, np.ndarray]:
    numbers = as_numbers(cells)
    exact_below = 2.0 ** {2: 11, 4: 24}.get(cells.dtype.itemsize, 53)
    rounded = np.abs(numbers) >= exact_below
    if (numbers % 1 > 0).any():
        return cells, rounded
    whole = pd.Series(np.where(rounded, np.nan, numbers), cells.index).astype("Int64")
    return whole.astype(object) if whole.hasnans else whole.astype(np.int64), rounded


def parse_flags(table: Table, cells: pd.Series, role: str, *, keep_gaps: bool) -> Any:
    """Return true and false. A gap is false or, in a catalogue, says nothing."""
    text = as_text(without_gaps(cells))
    true = matches(text, _TRUE)
    bad = ~true & ~matches(text, _FALSE) & text.notna().to_numpy()
    table.reject(bad, "is neither true nor false", cells, or_leave_out(role))
    gaps = text.isna().to_numpy()
    return pd.arrays.BooleanArray(true, gaps) if keep_gaps and gaps.any() else true


def or_leave_out(role: str) -> list[str | Argument]:
    """Return the cure for a bad cell in a column that check-ins can do without."""
    return [
        "Correct it or leave the column out with ",
        Argument("columns", {role: None}),
    ]
