"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from typing import Any

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from poiest.exceptions import Argument, InputError
from poiest.io._cells import Table, text_cells
from poiest.io._errors import DAMAGE, UnrelatedFileError, unreadable
from poiest.io._header import HEAD_ROWS, apply_header, drop_blank, find_header, score
from poiest.io._limits import MAX_DOCUMENT_BYTES, check_limit, check_shape
from poiest.io._names import POI_DETAILS
from poiest.io._options import Options
from poiest.io._sources import Source

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>')


def read(source: Source, options: Options) -> Table:
    """Read the one sheet that holds a table, or the chosen one."""
    data = source.read(MAX_DOCUMENT_BYTES)
    errors = (CalamineError, RuntimeError, ValueError, *DAMAGE)
    with unreadable(source.name, errors, "Save it again as a workbook."):
        n_bytes = _unpacked_size(source, data)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if options.sheet is not None and options.sheet not in book.sheet_names:
            raise InputError(
                [Argument("sheet", options.sheet), f" is not in {source.name}."],
                f"Choose among {book.sheet_names}.",
                parameter="sheet",
            )
        names = book.sheet_names if options.sheet is None else [options.sheet]
        sheets = {name: _cells(source, book, name, n_bytes) for name in names}
    cells = _choose(source, sheets, options)
    table = Table.of(source, cells, unit="row")
    if not options.by_position:
        position = find_header(source.name, _head(cells), options)
        apply_header(table, table.cells.index[position])
    return table


def _unpacked_size(source: Source, data: bytes) -> int:
    """Refuse a workbook that is a bomb, or whose few cells span a huge range."""
    if not data.startswith(b"PK"):
        return len(data)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        size = sum(member.file_size for member in archive.infolist())
        source.allowance.spend(size)
        check_limit(source.name, size, MAX_DOCUMENT_BYTES, "bytes")
        for member in archive.infolist():
            with archive.open(member) as file:  # which stops at the declared size
                xml = file.read(member.file_size + 1)
            letters, height = set(), 0
            for cell in _FILLED_CELL.finditer(xml):
                letters.add(cell[1])
                height = max(height, int(cell[2]))
            width = max(map(_column, letters), default=0)
            check_shape(source.name, height, width, size)
    return size


def _column(letters: bytes) -> int:
    return sum((code - 64) * 26**i for i, code in enumerate(reversed(letters)))


def _cells(source: Source, book: Any, name: str, n_bytes: int) -> pd.DataFrame:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    last_row, last_column = sheet.end or (0, 0)
    check_shape(source.name, last_row + 1, last_column + 1, n_bytes)
    rows = [list(map(_as_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    return drop_blank(text_cells(rows, range(1, len(rows) + 1)))


def _as_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        # Beyond 2**53 the last digits are not the ones that were typed.
        return str(int(cell)) if abs(cell) < 2**53 else f"{cell:.16e}"
    return str(cell)


def _head(cells: pd.DataFrame) -> list[list[str]]:
    return cells.head(HEAD_ROWS).to_numpy().tolist()


def _choose(
    source: Source, sheets: dict[str, pd.DataFrame], options: Options
) -> pd.DataFrame:
    filled = [name for name, cells in sheets.items() if len(cells)]
    if not filled:
        raise UnrelatedFileError(f"{source.name} is empty.", "Export it again.")
    tables = [
        name
        for name in filled
        if options.by_position
        or any(score(row, options) for row in _head(sheets[name]))
    ]
    if len(tables) > 1:
        raise InputError(
            f"{source.name} has a table on each of the sheets {tables}.",
            "Read the one that you want with read_pois."
            if options.schema is POI_DETAILS
            else ["Choose with ", Argument("sheet", tables[0]), "."],
            parameter="sheet",
        )
    return sheets[(tables or filled)[0]]
