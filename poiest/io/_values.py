"""Read ids, flags and labels, and tell gaps from values."""

import ast
import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from poiest._primitives.text import TEXT, as_numbers, as_text, extract, has_any, matches
from poiest.exceptions import Argument
from poiest.io._cells import Table
from poiest.io._names import key

_GAPS = r"(?i)^(na|n/a|nan|nat|null|none|<na>|#n/a|\\n|-)$"
_TRUE = r"(?i)^(true|yes|y|t|1|1\.0|wahr|vrai)$"
_FALSE = r"(?i)^(false|no|n|f|0|0\.0|falsch|faux)$"
_WHOLE = r"-?(?:0|[1-9]\d*)"
_SHUT = r"(?i)^(permanently|temporarily)?[ _]?closed[ _]?(permanently|temporarily)?$"
_OPEN = r"(?i)^(open|operational|operating|active)$"
_MAX_LITERAL = 10_000  # characters of a Python list or dict in a cell
_ITEM = re.compile(r"'(.{1,200}?)'(?=,|$)|([^, ][^,]*)")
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
        floats = cells if cells.dtype.kind == "f" else cells.astype(float)
        ids, rounded = _from_floats(floats)
    elif kind in ("string", "mixed", "mixed-integer", "decimal", "empty"):
        ids, rounded = _from_text(as_text(cells))
    else:
        return cells
    problem = "is an id that was rounded when it was stored as a float"
    table.reject(rounded, problem, cells, "Export the ids as text")
    return ids


def _from_text(ids: pd.Series) -> tuple[pd.Series, np.ndarray]:
    if not has_any(ids, ".,"):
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


def are_flags(cells: pd.Series) -> bool:
    """Tell whether a column has nothing but true, false and gaps."""
    given = as_text(without_gaps(cells)).dropna()
    return bool(matches(given, f"{_TRUE}|{_FALSE}").all())


def as_closures(cells: pd.Series) -> pd.Series:
    """Return "true" for venues that have closed, from a flag, a status or a date.

    A flag whose name says open, as Yelp's ``is_open`` does, means the opposite.
    """
    text, name = as_text(without_gaps(cells)), key(cells.name)
    true, false = matches(text, _TRUE), matches(text, _FALSE)
    if re.fullmatch("(is|still)?(open|active|operating)", name):
        true, false = false, true
    true, false = true | matches(text, _SHUT), false | matches(text, _OPEN)
    if re.search("date|closed(on|at)", name) or matches(text, r"^\d{4}-\d\d").any():
        dated = matches(text, r"\d") & ~false
        later = text.str[:10] > f"{pd.Timestamp.now():%Y-%m-%d}"
        ahead = matches(text, r"^\d{4}-") & later.to_numpy(bool)
        true, false = true | (dated & ~ahead), false | ahead | text.isna().to_numpy()
    return text.mask(true, "true").mask(false, "false")


def split_point(text: pd.Series) -> dict[str, pd.Series]:
    """Return the two halves of ``lat,lon``."""
    return dict(extract(text, r"(?s)^(?P<lat>[^,]*),?(?P<lon>.*)").items())


def per_value(cells: pd.Series, read: Callable[[Any], Any]) -> list[Any]:
    """Apply a function to each cell, once for each distinct text. A gap is None."""
    if cells.dtype == object:  # which may hold lists
        return [read(None if pd.isna(cell) is True else cell) for cell in cells]
    codes, distinct = pd.factorize(cells)
    results = [*map(read, distinct), read(None)]
    return [results[code] for code in codes.tolist()]


def decoded(cell: Any) -> Any:
    """Return the list or dict that a cell spells in JSON or in Python, or else the cell."""
    cell = cell.strip() if isinstance(cell, str) else cell
    if not isinstance(cell, str) or cell[:1] not in "[{" or len(cell) > _MAX_LITERAL:
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        # numpy prints arrays without commas, and Python would join their strings.
        return ast.literal_eval(re.sub(r"""(['"])\s+(['"])""", r"\1, \2", cell))
    return cell


def labels_in(cell: Any, separator: str = ";") -> list[str]:
    """Return the categories in a cell, each before those that it is a kind of.

    >>> labels_in("['Dining > Cafes', 'Bakery']"), labels_in("[pub, bar]")
    (['Cafes', 'Dining', 'Bakery'], ['pub', 'bar'])
    """
    cell = decoded(cell)
    if isinstance(cell, dict):  # as the APIs of Foursquare and Yelp give them
        cell = cell.get("name") or cell.get("title")
    if isinstance(cell, list | tuple | np.ndarray):
        return [label for item in cell for label in labels_in(item)]
    text = "" if cell is None else str(cell)
    if text[:1] + text[-1:] == "[]":  # DuckDB quotes only the items that need it
        labels = [quoted or bare for quoted, bare in _ITEM.findall(text[1:-1])]
    else:
        labels = re.split(separator, text)
    steps = (step.strip() for label in labels for step in label.split(" > ")[::-1])
    return [step for step in steps if step]


def join_labels(labels: Iterable[str]) -> str | None:
    """Return several categories as one cell."""
    return "; ".join(dict.fromkeys(labels)) or None


def parse_categories(cells: pd.Series) -> pd.Series:
    """Return categories as text, in which a list has become ``Cafe; Bakery``."""
    if cells.dtype != object or pd.api.types.infer_dtype(cells) != "mixed":
        cells = as_text(cells)
        if not (has_any(cells, "[") and matches(cells, r"^\[").any()):
            return cells
    joined = per_value(cells, lambda cell: join_labels(labels_in(cell)))
    return as_text(pd.Series(joined, cells.index, TEXT, cells.name))


def or_leave_out(role: str) -> list[str | Argument]:
    """Return the cure for a bad cell in a column that check-ins can do without."""
    leave_out = Argument("columns", {role: None})
    return ["Correct it or leave the column out with ", leave_out]
