"""Text whose fields are separated by commas, semicolons, tabs or bars."""

from itertools import islice

import clevercsv

from poiest._primitives.text import unguard_formulas
from poiest.io._cells import Table
from poiest.io._formats.fields import Dialect, split_fields
from poiest.io._formats.layouts import LAYOUTS, Layout, recognise
from poiest.io._header import HEAD_ROWS, apply_header, drop_blank, find_header
from poiest.io._limits import MAX_COLUMNS, check_limit
from poiest.io._options import Options
from poiest.io._sources import Source

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".inter", ".dyna")

_HEAD_BYTES = 100_000
_DELIMITERS = ",;\t|"


def read(source: Source, options: Options) -> Table:
    """Read a table with a header, with columns by position, or in a known layout."""
    data, warnings = source.read_utf8(options.encoding)
    head = data[:_HEAD_BYTES].decode(errors="ignore").split("\n")
    filled = list(islice(filter(str.strip, head), HEAD_ROWS))
    layout = (
        LAYOUTS[options.format] if options.format else recognise("".join(filled[:1]))
    )
    dialect = _dialect(filled, layout)
    header, line, width = _find_columns(source.name, head, dialect, layout, options)

    cells, too_long = split_fields(source.name, data, dialect, width)
    if not layout and b"'" in data:
        cells = cells.apply(unguard_formulas)
    del data
    table = Table.of(source, drop_blank(cells), warnings=warnings)
    if line is not None:
        apply_header(table, table.label(line))
    elif header is not None:
        table.cells = table.cells.set_axis(list(header), axis=1)
    if too_long:
        rows = table.cells.index.isin([table.label(line) for line in too_long])
        cure = f"Put quotes around a value that has {dialect.delimiter!r} in it"
        table.reject(rows, f"more than {width} fields", cure=cure)
    if layout:
        table.conventions = layout.conventions
        if layout.prepare:
            layout.prepare(table)
    return table


def _dialect(lines: list[str], layout: Layout | None) -> Dialect:
    if layout:
        # In the published tab-separated layouts, a quote is an ordinary character.
        return Dialect(layout.delimiter, quoted=layout.delimiter != "\t")
    text = "".join(line[:1000] + "\n" for line in lines)
    if len(marks := [mark for mark in _DELIMITERS if mark in text]) < 2:
        return Dialect("".join(marks) or ",")
    found = clevercsv.Detector().detect(text, delimiters=marks)
    return Dialect((found and found.delimiter) or ",")


def _find_columns(
    source: str,
    head: list[str],
    dialect: Dialect,
    layout: Layout | None,
    options: Options,
) -> tuple[tuple[str, ...] | None, int | None, int]:
    """Return the layout's header or else the line of the file's own, and the width."""
    if layout and layout.header:
        return layout.header, None, len(layout.header)
    reader = dialect.reader(line + "\n" for line in head)
    rows, line = {}, 1
    for row in reader:
        if "".join(row).strip():
            check_limit(source, len(row), MAX_COLUMNS, "columns")
            rows[line] = row
        line = reader.line_num + 1
        if len(rows) == HEAD_ROWS:
            break
    if options.by_position and rows:
        return None, None, len(next(iter(rows.values())))
    first = 0 if layout and rows else find_header(source, list(rows.values()), options)
    line = list(rows)[first]
    return None, line, len(rows[line])
