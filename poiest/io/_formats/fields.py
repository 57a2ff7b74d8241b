"""Split delimited text into cells, which are indexed by the line that they start on."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from poiest._primitives.text import TEXT, matches
from poiest.exceptions import InputError
from poiest.io._cells import numbered_cells
from poiest.io._limits import MAX_LINE_BYTES, check_lines, check_shape, count_byte

# A field that is a whole date, epoch or coordinate.
_MEASURE = r"\d+[-/.]\d+[-/.]\d+[^a-y\n{0}]*|\d{{9,}}|[+-]?\d+[.,]\d{{3,}}"


class Dialect(NamedTuple):
    """How fields are separated, and whether a quote is more than a character."""

    delimiter: str
    quoted: bool = True

    def reader(self, lines: Any) -> Any:
        """Return the standard library's reader of these lines."""
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return csv.reader(
            lines, delimiter=self.delimiter, quoting=quoting, skipinitialspace=True
        )


def split_fields(
    source: str, data: bytes, dialect: Dialect, width: int
) -> tuple[pd.DataFrame, list[int]]:
    """Return ``width`` columns of text, and the lines that have more fields."""
    check_lines(source, data)
    n_lines = count_byte(data, b"\n") + (not data.endswith(b"\n"))
    check_shape(source, n_lines, width, len(data))
    has_quotes = dialect.quoted and b'"' in data
    cells = None
    too_long: list[int] = []
    # Arrow is much faster, but takes neither ragged rows nor `, "` for a quote.
    if not has_quotes or not (count_byte(data, b'"') % 2 or b' "' in data):
        cells = _split_even_rows(data, dialect, width, has_quotes, n_lines)
    if cells is None:
        cells, too_long = _split_any_rows(source, data, dialect, width)
    if has_quotes and len(cells) < n_lines:
        _check_quotes(source, cells, dialect.delimiter, data)
    return cells, too_long


def _split_even_rows(
    data: bytes, dialect: Dialect, width: int, has_quotes: bool, n_lines: int
) -> pd.DataFrame | None:
    names = [str(i) for i in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(block_size=MAX_LINE_BYTES + 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=has_quotes and '"',
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    columns = {
        i: pd.array(column, dtype=TEXT) for i, column in enumerate(table.columns)
    }
    cells = pd.DataFrame(columns, pd.RangeIndex(1, len(table) + 1), copy=False)
    if has_quotes and len(cells) < n_lines:
        breaks = sum(cells[i].str.count("\n").to_numpy(dtype=int) for i in cells)
        cells.index += np.cumsum(breaks) - breaks
    return cells


def _split_any_rows(
    source: str, data: bytes, dialect: Dialect, width: int
) -> tuple[pd.DataFrame, list[int]]:
    too_long: list[int] = []

    def fit(line: int, row: list[str]) -> list[str]:
        if len(row) > width and "".join(row[width:]).strip():
            too_long.append(line)
            row[width - 1] = dialect.delimiter.join(row[width - 1 :])
        return row[:width] + [""] * (width - len(row))

    rows = ((line, fit(line, row)) for line, row in _rows(source, data, dialect))
    usual_limit = csv.field_size_limit(MAX_LINE_BYTES)
    try:
        return numbered_cells(source, rows, len(data), range(width))[0], too_long
    finally:
        csv.field_size_limit(usual_limit)


def _rows(
    source: str, data: bytes, dialect: Dialect
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not empty, with its first line."""
    # The blank line at the end is a row of its own unless a quote is still open.
    reader = dialect.reader(io.TextIOWrapper(io.BytesIO(data + b"\n\n"), "utf-8"))
    start, line, row = 0, 1, []
    try:
        for row in reader:
            start, line = line, reader.line_num + 1
            if row:
                yield start, row
    except csv.Error as error:
        raise _open_quote(source, line) from error
    if row:
        raise _open_quote(source, start)


def _check_quotes(
    source: str, cells: pd.DataFrame, delimiter: str, data: bytes
) -> None:
    """Refuse a stray quote that runs on to the next, taking rows into its cell."""
    width, mark = cells.shape[1], re.escape(delimiter)
    # Unlike prose, a row has many delimiters, or a time or a coordinate between two.
    if data.count(f"{delimiter} ".encode()) > 0.9 * data.count(delimiter.encode()):
        many = f"(?s)(.*{mark}){{{min(max(width - 1, 2), 50)}}}"
    else:
        many = f"\n([^\n]*{mark}[^ ]){{{min(max(width // 2, 2), 50)}}}"
    measure = _MEASURE.format(mark)
    between = rf"(?m){mark} *({measure}) *({mark}|$)|^({measure}) *{mark} *\S"
    lines = []
    for _, column in cells.items():
        long = column[matches(column, "\n")]
        lines += long.index[matches(long, many) | matches(long, between)][:1].tolist()
    if lines:
        raise _open_quote(source, min(lines))


def _open_quote(source: str, line: int) -> InputError:
    return InputError(
        f"{source}, line {line}: a quote runs on into the rows below.",
        "Close the quote, or delete it.",
        row=line,
    )
