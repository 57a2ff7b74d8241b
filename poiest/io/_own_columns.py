"""Give the user's own columns their types, where that loses nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from poiest._primitives.text import TEXT, as_numbers, as_text, matches, to_arrow
from poiest.io._cells import Table
from poiest.io._values import without_gaps

# No leading zero or plus, as in a postcode or a telephone number, and no comma that
# may separate thousands.
_NUMBER = r"^-?(0|[1-9]\d*)(\.\d+([eE][+-]?\d+)?|[eE][+-]\d+|,\d\d?|,\d{4,})?$"
_THOUSANDS = {".": "[, ]", ",": "[. ]"}


def with_own_types(
    frame: pd.DataFrame, tables: Sequence[Table]
) -> dict[Any, pd.Series]:
    """Return the further columns of some tables, with the types that they show."""
    if all(table.conventions.typed for table in tables):
        return {name: _without_objects(cells) for name, cells in frame.items()}
    decimal = decimal_mark(tables) if frame.shape[1] else None
    return {name: with_own_type(cells, decimal) for name, cells in frame.items()}


def _without_objects(cells: pd.Series) -> pd.Series:
    """Give whole numbers and flags that have gaps a nullable type."""
    kind = pd.api.types.infer_dtype(cells) if cells.dtype == object else None
    return cells.convert_dtypes() if kind in ("integer", "boolean") else cells


def decimal_mark(tables: Sequence[Table]) -> str | None:
    """Return the point or the comma, if the first rows clearly use just one."""
    heads = [table.cells.head(100) for table in tables]
    columns = [c for head in heads for _, c in head.items() if c.dtype == TEXT]
    decimals = {mark: rf"^\s*-?\d+[{mark}](\d\d?|\d{{4,}})\s*$" for mark in _THOUSANDS}
    marks = [m for m in decimals if any(matches(c, decimals[m]).any() for c in columns)]
    return marks[0] if len(marks) == 1 else None


def with_own_type(cells: pd.Series, decimal: str | None = None) -> pd.Series:
    """Return text as numbers or as flags if every cell is one, and else as text."""
    if cells.dtype != TEXT:
        return cells
    text = without_gaps(cells)
    given = text.notna().to_numpy()
    if not given.any():
        return as_text(cells)
    if matches(text, "(?i)^(true|false)$")[given].all():
        flags = pd.Series(matches(text, "^[tT]"), cells.index, name=cells.name)
        return flags if given.all() else flags.astype("boolean").where(given)
    text = without_thousands(text.str.replace("\N{MINUS SIGN}", "-"), decimal)
    numbers = _exact_numbers(text) if matches(text, _NUMBER)[given].all() else None
    if numbers is None:
        return as_text(cells)
    return pd.Series(numbers, cells.index, name=cells.name)


def without_thousands(text: pd.Series, decimal: str | None) -> pd.Series:
    """Return numbers without the marks that group their digits, if those are known."""
    if decimal is None:
        return text
    group, fraction = _THOUSANDS[decimal], rf"([{decimal}]\d+)?"
    number = matches(text, rf"^-?(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+){fraction}$")
    plain = text.str.replace(group, "", regex=True).str.replace(",", ".")
    return text.mask(number, plain)


def _exact_numbers(text: pd.Series) -> np.ndarray | None:
    """Return numbers, or None if they would round long ids or merge 1.1 and 1.10."""
    if matches(text, r"^-?\d{1,18}$").all():
        return np.array(to_arrow(text).cast(pa.int64()))
    numbers = as_numbers(text)
    spellings = text.str.replace(r"[.,]0+$", "", regex=True).nunique()
    if matches(text, r"^-?\d{16}").any() or spellings > pd.Series(numbers).nunique():
        return None
    return numbers
