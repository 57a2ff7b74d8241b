"""Find a table's header, and tell its rows from the titles around them."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from poiest._primitives.text import as_text
from poiest.exceptions import Argument, InputError
from poiest.io._cells import Table
from poiest.io._errors import UnrelatedFileError, counted, mention
from poiest.io._names import KNOWN, key
from poiest.io._options import Options

HEAD_ROWS = 100  # in which to look for the header
# A time, an epoch or a coordinate: what rows have and headers lack.
_MEASURE = re.compile(
    r"\s*([+-]?\d+[.,]\d|\d{5}|\d+[-/ ]\w+[-/ ]\d|.{0,24}\d:\d\d\b(?!\))|POINT ?\()"
)


def score(row: Sequence[str], options: Options) -> int:
    """Count the usual or chosen names in a row, unless it looks more like data."""
    chosen = {key(name) for name in options.chosen} - {""}
    chosen = chosen.union(*options.schema.names.get("poi", []))
    names = {name for name in map(key, row) if name in KNOWN or name in chosen}
    measures = sum(bool(_MEASURE.match(cell)) for cell in row if key(cell) not in names)
    return len(names) if len(names) > min(measures, 2) else 0


def find_header(source: str, rows: Sequence[Sequence[str]], options: Options) -> int:
    """Return the position of the first row that names the most columns."""
    scores = [score(row, options) for row in rows]
    if rows and not options.schema.names:  # no name is usual
        return 0
    if any(scores):
        return scores.index(max(scores))
    widest = max(rows, key=lambda row: sum(map(bool, row)), default=[])
    raise UnrelatedFileError(
        f"{source} has no header with names such as user, poi, time, lat and lon; it "
        f"starts with {[cell[:30] for cell in widest[:30]]}.",
        mention(
            "Name its columns, as in {}, or give their positions, as in {}.",
            Argument("columns", {"lat": "your_column"}),
            Argument("columns", {"lat": 3}),
        ),
        parameter="columns",
    )


def drop_blank(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that have any text."""
    blank: pd.Index = pd.RangeIndex(len(cells))  # positions
    for i in range(cells.shape[1]):
        column = cells.iloc[:, i] if i == 0 else cells.iloc[blank, i]
        if (blank := blank[np.flatnonzero(as_text(column).isna())]).empty:
            return cells
    return cells.drop(cells.index[blank])


def apply_header(table: Table, label: int) -> None:
    """Name the columns after a row, and drop it, its repeats and the titles above."""
    cells = table.cells
    header = as_text(cells.loc[label]).fillna("").tolist()
    position = cells.index.get_loc(label)
    start = _first_data_row(cells.iloc[:position], cells.iloc[position + 1 :])
    if start < position:
        table.warn(
            f"{table.locate(label)}: the header is in mid-file, and the "
            f"{counted(position - start, 'row')} above it must be data too.",
            "If that is wrong, delete what is above the header.",
            row=table.place(label)[1],
        )
    cells = cells.iloc[start:]
    rows = ~_is_header(table, cells, header)
    cells = cells.iloc[1:] if rows[1:].all() else cells[rows]  # a slice copies nothing
    table.cells = cells.set_axis(header, axis=1)


def _first_data_row(above: pd.DataFrame, below: pd.DataFrame) -> int:
    """Return the position of the first row above that is shaped like those below."""
    if above.empty:
        return 0
    filled, measured = _shape(above)
    usual_filled, usual_measured = _shape(below.head(HEAD_ROWS))
    least = usual_filled.min() if len(below) else above.shape[1] // 2 + 1
    expected = usual_measured.any(axis=0) if len(below) else True
    is_data = (filled >= max(least - 1, 2)) & (measured & expected).any(axis=1)
    return int(is_data.argmax()) if is_data.any() else len(above)


def _shape(cells: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return how many cells each row fills, and which of them are measures."""
    text = cells.fillna("").to_numpy(dtype=object)
    measured = [bool(_MEASURE.match(cell)) for cell in text.ravel()]
    return (text != "").sum(axis=1), np.array(measured, dtype=bool).reshape(text.shape)


def _is_header(table: Table, cells: pd.DataFrame, header: list[str]) -> np.ndarray:
    """Mark the header and its repeats. Refuse one that changes the columns."""
    names = sorted(set(header) - {""})
    first = next(i for i, name in enumerate(header) if name)
    found = np.array(as_text(cells.iloc[:, first]).isin(names))
    rows = cells.iloc[: found.nonzero()[0].max() + 1]  # which spares a copy of the rest
    rows = rows[found[: len(rows)]].apply(as_text).fillna("")
    same = (rows.to_numpy(dtype=object) == np.array(header, dtype=object)).all(axis=1)
    changed = ~same & (rows.isin(names).sum(axis=1).to_numpy() > max(len(names) / 2, 2))
    if changed.any():
        label = rows.index[changed.argmax()]
        raise InputError(
            f"{table.locate(label)}: a second header has other columns, or another order.",
            "Save each table in a file of its own, and read the list of files.",
            row=table.place(label)[1],
        )
    found[found] = same
    return found
