"""A table on its way in, with the record of the rows that it will lose."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from poiest._primitives.text import TEXT
from poiest.exceptions import InputError, InputWarning, Text
from poiest.io._errors import unreadable
from poiest.io._limits import check_shape
from poiest.io._sources import Source

NO_PLACE, UNTIMED = "n_without_place", "n_without_time"

_LINES = 2**32  # a row's label is its file's number times this, plus its line
_CHUNK_ROWS = 50_000  # held as Python objects at a time


@dataclass(frozen=True)
class Conventions:
    """What a format settles that its cells do not show."""

    columns: Mapping[str, Any] = field(default_factory=dict)  # where the table has them
    timezone: str | None = None  # as the argument, for a format that needs it
    naive_is_utc: bool = False
    true_zones: bool = False  # so that no argument may overrule them
    from_device: bool = False  # so that the times' offsets are local
    may_be_people: tuple[str, ...] | None = None  # the only such columns, if known
    supplement: bool = False  # it repeats a period of other files of its export
    points_are_places: bool = False  # so that coordinates stand in for a missing id
    row_per_category: bool = False  # so that a POI may be listed several times
    typed: bool = False  # so that text which looks like a number is still text
    crs: str | None = None  # of the geometry
    pois_suffix: str | None = None  # of the table of POIs that lies beside the file


PHONE_EXPORT = Conventions(
    naive_is_utc=True, true_zones=True, from_device=True, may_be_people=()
)


class Rejection(NamedTuple):
    """Rows that are bad for one reason."""

    cells: pd.Series  # those at fault, or just their rows if it has no name
    problem: str
    cure: Text


@dataclass
class Table:
    """The cells of a file, or of several with the same columns.

    Rows are labelled by their file and line, in a way that sorts them.
    """

    sources: dict[int, str]
    cells: pd.DataFrame
    unit: str = "line"
    conventions: Conventions = field(default_factory=Conventions)
    warnings: list[InputWarning] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # entries with no row
    rejections: list[Rejection] = field(default_factory=list)
    pois: "Table | None" = None  # from the file that lies beside this one

    @classmethod
    def of(cls, source: Source, cells: pd.DataFrame, **fields: Any) -> "Table":
        """Make the table of a file from cells that are indexed by their line."""
        labels = cells.index.astype(np.int64) + source.number * _LINES
        return cls({source.number: source.name}, cells.set_axis(labels), **fields)

    @classmethod
    def concat(cls, tables: Sequence["Table"]) -> "Table":
        """Join tables that have the same columns and conventions."""
        first = tables[0]
        if len(tables) == 1:
            return first
        return cls(
            {number: name for t in tables for number, name in t.sources.items()},
            pd.concat([table.cells for table in tables]),
            first.unit,
            first.conventions,
            [warning for table in tables for warning in table.warnings],
            sum((table.left_out for table in tables), Counter()),
            [rejection for table in tables for rejection in table.rejections],
            first.pois,
        )

    @property
    def source(self) -> str:
        """The name of the file, or of the first of them."""
        return next(iter(self.sources.values()))

    def label(self, line: int) -> int:
        """Return the label of a line in the first file."""
        return next(iter(self.sources)) * _LINES + line

    def place(self, label: int) -> tuple[str, int]:
        """Return the file and the line of a row."""
        number, line = divmod(int(label), _LINES)
        return self.sources[number], line

    def locate(self, label: int) -> str:
        """Name a row for a message."""
        source, line = self.place(label)
        return f"{source}, {self.unit} {line}"

    def reject(
        self,
        bad: np.ndarray,
        problem: str,
        cells: pd.Series | None = None,
        cure: Text = "Correct it",
    ) -> None:
        """Record why the rows that a mask marks are unusable, quoting their cells."""
        if bad.any():
            at_fault = pd.Series(index=self.cells.index) if cells is None else cells
            self.rejections.append(Rejection(at_fault[bad], problem, cure))

    def warn(self, problem: Text, cure: Text, **fields: Any) -> None:
        """Record a warning, to be given if the table is read to the end."""
        self.warnings.append(InputWarning(problem, cure, **fields))

    def leave_out(self, rows: np.ndarray, kind: str) -> None:
        """Drop and count the rows that a mask marks, which are not bad."""
        self.left_out[kind] += int(rows.sum())
        self.cells = self.cells[~rows] if rows.any() else self.cells

    def error(
        self,
        cells: pd.Series,
        rows: np.ndarray,
        problem: Text,
        cure: Text,
        parameter: str,
    ) -> InputError:
        """Return an error about the first marked cell, which skipping would not cure."""
        label, value = cells.index[rows.argmax()], str(cells.iloc[rows.argmax()])
        start = f"{self.locate(label)}: column {cells.name!r}: {value!r} "
        parts = [start, problem] if isinstance(problem, str) else [start, *problem]
        line = self.place(label)[1]
        return InputError(parts, cure, column=cells.name, row=line, parameter=parameter)

    def rejected(self) -> np.ndarray:
        """Return the mask of the bad rows."""
        bad = np.zeros(len(self.cells), dtype=bool)
        for rejection in self.rejections:
            bad |= self.cells.index.isin(rejection.cells.index)
        return bad


def file_numbers(labels: pd.Index) -> np.ndarray:
    """Return the number of the file that each row comes from."""
    return labels.to_numpy() // _LINES


def text_cells(
    rows: Sequence[Any], lines: Sequence[int], columns: Sequence[Any] | None = None
) -> pd.DataFrame:
    """Return rows, which are sequences or dicts, as columns of text."""
    return pd.DataFrame(rows, lines, columns, dtype=object).astype(TEXT)


def numbered_cells(
    source: str,
    rows: Iterable[tuple[int, Any]],
    n_bytes: int,
    columns: Sequence[Any] | None = None,
) -> tuple[pd.DataFrame, int]:
    """Return `text_cells` of a stream of numbered rows, and how many were None."""
    rows, frames, count, names = iter(rows), [], 0, set(columns or ())
    while chunk := dict(islice(rows, _CHUNK_ROWS)):
        count += len(chunk)
        found = {number: row for number, row in chunk.items() if row is not None}
        names.update(*() if columns else found.values())
        check_shape(source, count, len(names), n_bytes)
        with unreadable(source, (UnicodeError,), "Correct that escape."):
            frames.append(text_cells(list(found.values()), list(found), columns))
    cells = pd.concat(frames or [text_cells([], [], columns)]).astype(TEXT)
    return cells, count - len(cells)


def typed_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a frame with numbered rows, whose index of labels has become columns."""
    if frame.index.names == [None] and frame.index.dtype.kind == "O":
        frame = frame.rename_axis("index")
    levels = [name for name in frame.index.names if name and name not in frame]
    cells = frame.reset_index(levels) if levels else frame
    return cells.set_axis(pd.RangeIndex(1, len(cells) + 1))
