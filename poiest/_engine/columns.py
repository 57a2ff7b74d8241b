"""The POIs' columns, as ``where`` and ``max_per`` read them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from poiest._data.pois import POITable
from poiest._data.table import as_labels
from poiest._primitives.frozen import per_object
from poiest._primitives.parameters import as_number
from poiest._primitives.stacked import stack
from poiest.exceptions import Argument, InputError

_FLAGS = ("private", "closed")  # every model has these
GAP = -1


def as_keys(values: Iterable[Any]) -> list[str]:
    """Spell values so that 1, 1.0, "1" and True are equal."""
    plain = [int(v) if isinstance(v, bool | np.bool_) else v for v in values]
    return as_labels(plain).tolist()


@dataclass(frozen=True)
class Column:
    """A column by its distinct cells, each of which may list several values."""

    cell: np.ndarray  # (n_pois,) positions in ``texts``, or `GAP`
    texts: list[str]
    separators: str  # the first of these that a cell has stands between its values

    @classmethod
    def of(cls, pois: POITable, name: str, start: int = 0) -> Self:
        """Read a column of the POIs from the code ``start`` on."""
        if name in _FLAGS:
            return cls(getattr(pois, name)[start:].astype(np.int64), ["0", "1"], "")
        separators = {"name": "", "category": ";,"}.get(name, ";")
        if not pois.has(name):
            return cls(np.full(len(pois) - start, GAP), [], separators)
        values = pois.column(name, slice(start, None)).tolist()
        given = [i for i, v in enumerate(values) if v is not None and v == v]
        cell, numbers = np.full(len(values), GAP), dict[str, int]()
        keys = as_keys(values[i] for i in given)
        cell[given] = [numbers.setdefault(key, len(numbers)) for key in keys]
        return cls(cell, list(numbers), separators)

    def values_of(self, cell: int) -> list[str]:
        """Return the values that a cell lists; a gap has none."""
        if cell == GAP:
            return []
        text = self.texts[cell]
        separator = next((mark for mark in self.separators if mark in text), None)
        parts = [text] if separator is None else text.split(separator)
        return list(dict.fromkeys(filter(None, map(str.strip, parts))))

    @cached_property
    def cells_by_value(self) -> dict[str, list[int]]:
        """The cells that list each value, or are it as a whole."""
        cells: dict[str, list[int]] = {}
        for cell, text in enumerate(self.texts):
            for value in {text, *self.values_of(cell)}:
                cells.setdefault(value, []).append(cell)
        return cells

    @cached_property
    def folded(self) -> pa.Array:
        """Each cell as `contain` reads it."""
        return pa.array(map(_fold, self.texts), pa.large_binary())

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each cell as a number, or NaN."""
        return np.array([as_number(text) for text in self.texts])


def contain(folded: pa.Array, parts: Sequence[str]) -> np.ndarray:
    """Mark the cells that contain any of some texts, in any case, in one pass."""
    if not parts:
        return np.zeros(len(folded), dtype=bool)
    literals = ("".join(f"\\x{byte:02x}" for byte in _fold(part)) for part in parts)
    found = pc.match_substring_regex(folded, "|".join(literals))
    return found.to_numpy(zero_copy_only=False)


def _fold(text: str) -> bytes:
    """Fold as Python does. Arrow's own ``ignore_case`` tells "ß" from "ss"."""
    return text.casefold().encode(errors="surrogatepass")


@per_object
def _columns_read(pois: POITable) -> dict[str, Column]:
    return {}


def known_column(pois: POITable, name: str) -> Column:
    """Return a column of the known POIs, which is read once for each table."""
    columns = _columns_read(pois.known)
    if name not in columns:
        columns[name] = Column.of(pois.known, name)
    return columns[name]


def column_of(pois: POITable, name: str) -> Column:
    """Return a column of all POIs. Cells of unknown ones may repeat the others."""
    known = known_column(pois, name)
    if len(pois) == pois.n_known:
        return known
    later = Column.of(pois, name, pois.n_known)
    cell = np.where(later.cell == GAP, GAP, later.cell + len(known.texts))
    return Column(stack(known.cell, cell), known.texts + later.texts, known.separators)


def check_column(pois: POITable, name: Any, parameter: str) -> None:
    """Refuse the name of a column that the POIs lack."""
    if name not in _FLAGS and not pois.has(name):
        columns = list(filter(pois.has, ["category", *pois.attributes]))
        raise InputError(
            [Argument(parameter), f" names {name!r}, but the POIs have {columns}."],
            ["Give the model a catalogue with that column, as ", Argument("pois"), "."],
            column=name,
            parameter=parameter,
        )
