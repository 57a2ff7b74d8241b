"""Text whose fields are separated by commas, semicolons, tabs or bars."""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from statistics import multimode
from typing import Any

import clevercsv
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from poiest._primitives.text import TEXT, as_numbers, as_text, matches, unguard_formulas
from poiest.exceptions import InputError
from poiest.io._options import ReadOptions
from poiest.io._roles import HEAD_ROWS, apply_header, find_header
from poiest.io._sources import LIMITS, File, check_limit, unreadable
from poiest.io._table import Conventions, FileTable, drop_blank, split_point

# Research code expects these sets to give the same few columns.
_PLAIN = {"utc_offset": None, "private": None}

DELIMITED = (".csv", ".tsv", ".tab", ".txt", ".dat", ".inter", ".dyna")

_HEAD_BYTES = 100_000
_LARGEST_BLOCK = 2**31 - 2  # that Arrow parses in one piece
_DELIMITERS = ",;\t|"

# A field that is a whole date, epoch or coordinate.
_MEASURE = r"\d+[-/.]\d+[-/.]\d+[^a-y\n{0}]*|\d{{9,}}|[+-]?\d+[.,]\d{{3,}}"


@dataclass(frozen=True)
class TextLayout:
    """How to recognise and read one kind of text file."""

    first_line: str
    delimiter: str = "\t"
    header: tuple[str, ...] | None = None  # for files that come without one
    conventions: Conventions = Conventions(columns=_PLAIN)  # noqa: RUF009 (it is frozen)
    prepare: Callable[[FileTable], None] | None = None


def _prepare_yuan(table: FileTable) -> None:
    """Split ``lat,lon``, and count day numbers from 1 January 1970."""
    cells = table.cells
    days = as_numbers(cells["day"])
    valid = (days >= 0) & (days <= 100_000) & (days % 1 == 0)
    table.reject(~valid, "is not a day number", cells["day"])
    dates = np.where(valid, days, 0).astype(np.int64).astype("datetime64[D]")
    day = pd.array(dates.astype(str), dtype=TEXT)
    table.cells = cells.assign(day=day, **split_point(cells["lat,lon"]))


def _prepare_libcity(table: FileTable) -> None:
    """Notice the POIs of LibCity's Foursquare sets, whose ``Z`` is false."""
    if "venue_category_id" in table.cells:
        table.adopt(timezone="local")


_ID = r"[^\t]+"
_DEGREES = r"-?\d+(\.\d+)?"
_LIBCITY = {"user": "entity_id", "poi": "geo_id", "geometry": "coordinates"}

LAYOUTS = {
    "snap": TextLayout(
        rf"\d+\t[\d-]{{10}}T[\d:]{{8}}Z\t{_DEGREES}\t{_DEGREES}\t{_ID}",
        header=("user", "time", "lat", "lon", "poi"),
    ),
    "tsmc2014": TextLayout(
        rf"({_ID}\t){{4}}({_DEGREES}\t){{3}}\w{{3}} \w{{3}} [\d :]+ \+0000 \d{{4}}",
        header=("user", "poi", "code", "category", "lat", "lon", "offset", "time"),
    ),
    "yuan": TextLayout(
        rf"{_ID}\t{_ID}\t{_DEGREES},{_DEGREES}\t\d\d?:\d\d\t\d+",
        header=("user", "poi", "lat,lon", "time", "day"),
        prepare=_prepare_yuan,
    ),
    # GETNext's local_time carries a false +00:00.
    "getnext": TextLayout(
        r"user_id,POI_id,POI_catid,.*,UTC_time,local_time\b.*",
        delimiter=",",
        conventions=Conventions(columns=_PLAIN | {"time": "UTC_time"}),
    ),
    "recbole": TextLayout(
        r"(\w+:(token|float)(_seq)?(\t|$))+",
        conventions=Conventions(columns=_PLAIN, pois_suffix=".item"),
    ),
    "libcity": TextLayout(
        r"(dyna_id,type,time,entity_id|geo_id,type,coordinates)\b.*",
        delimiter=",",
        conventions=Conventions(columns=_LIBCITY, pois_suffix=".geo"),
        prepare=_prepare_libcity,
    ),
}


def read_delimited(file: File, options: ReadOptions) -> FileTable:
    """Read a table with a header, with columns by position, or in a known layout."""
    data = file.read_utf8(options.encoding)
    head = data[:_HEAD_BYTES].decode(errors="ignore").split("\n")
    filled = list(islice(filter(str.strip, head), HEAD_ROWS))
    layout = _layout("".join(filled[:1]).strip(), options)
    delimiter = layout.delimiter if layout else _delimiter(filled)
    # In the published tab-separated layouts, a quote is an ordinary character.
    quoted = not (layout and delimiter == "\t")
    header, line = layout and layout.header, None
    lines, rows = _first_rows(file.name, head, delimiter)
    if header:
        width = len(header)
    elif options.by_position and rows:
        width = max(multimode(map(len, rows)))
    else:
        found = 0 if layout and rows else find_header(file.name, rows, options)
        line, width = lines[found], len(rows[found])

    cells, too_long = split_fields(file, data, delimiter, width, quoted=quoted)
    if not layout and b"'" in data:
        cells = cells.apply(unguard_formulas)
    del data
    conventions = layout.conventions if layout else Conventions()
    table = FileTable.of(file, drop_blank(cells), conventions)
    if header:
        table.cells = table.cells.set_axis(list(header), axis=1)
    elif line:
        apply_header(table, table.label(line))
    if too_long:
        bad = table.cells.index.isin(list(map(table.label, too_long)))
        cure = f"Put quotes around a value that has {delimiter!r} in it"
        table.reject(bad, f"more than {width} fields", cure=cure)
    if layout and layout.prepare:
        layout.prepare(table)
    return table


def _layout(first_line: str, options: ReadOptions) -> TextLayout | None:
    """Return the layout that the caller names, or that a file's first line gives away."""
    if options.format or options.by_position:
        return LAYOUTS.get(options.format or "")
    known = (x for x in LAYOUTS.values() if re.fullmatch(x.first_line, first_line))
    return next(known, None)


def _delimiter(lines: list[str]) -> str:
    text = "".join(line[:1000] + "\n" for line in lines)
    if len(marks := [mark for mark in _DELIMITERS if mark in text]) < 2:
        return "".join(marks) or ","
    found = clevercsv.Detector().detect(text, delimiters=marks)
    return (found and found.delimiter) or ","


def _first_rows(source: str, head: list[str], delimiter: str) -> tuple[Any, Any]:
    """Return the line numbers and the fields of the first rows that are not blank."""
    lines = (line + "\n" for line in head)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, line = {}, 1
    for row in reader:
        if "".join(row).strip():
            check_limit(source, len(row), "columns")
            rows[line] = row
        line = reader.line_num + 1
        if len(rows) == HEAD_ROWS:
            break
    return list(rows), list(rows.values())


def split_fields(
    file: File, data: bytes, delimiter: str, width: int, *, quoted: bool
) -> tuple[pd.DataFrame, list[int]]:
    """Return ``width`` columns of text by their first lines, and the lines with more."""
    file.check_lines(data)
    if quoted := quoted and b'"' in data:
        data += b"" if data.endswith(b"\n") else b"\n"
        if b' "' in data:  # for Arrow, only a field's first character opens a quote
            field = rb'([%b\n]) *("[^"]*(?:""[^"]*)*")' % delimiter.encode()
            data = re.sub(field, rb"\1\2", data)
    n_lines = _count_lines(data)
    file.check_shape(n_lines, width, len(data))
    parse = partial(_parse, delimiter=delimiter, quoted=quoted)
    try:
        cells, extra = parse(data, width), list[int]()
    except pa.ArrowInvalid:  # the rows differ in length, or the text is not UTF-8
        file.decode(data, "utf-8")
        data += b"\n"  # a blank row, unless a quote is still open
        n_lines = _count_lines(data)
        with unreadable(file.name, (pa.ArrowInvalid,)):
            cells, extra = _parse_uneven(file, data, width, parse, delimiter)
    is_open = cells.iat[-1, -1].endswith("\n") and not data.endswith(b'\n"\n')
    if len(cells) < n_lines or is_open:
        breaks = sum(cells[i].str.count("\n").to_numpy(int) for i in cells)
        cells.index += np.cumsum(breaks) - breaks
        if (lines := _runaway_lines(cells, delimiter, data)) or is_open:
            raise _open_quote(file.name, min(lines, default=int(cells.index[-1])))
    return cells, [cells.index[number - 1] for number in extra]


def _count_lines(data: bytes) -> int:
    """Count lines, several times as fast as `bytes.count` does."""
    codes = np.array_split(np.frombuffer(data, np.uint8), len(data) // 2**18 + 1)
    return int(sum(np.count_nonzero(c == 10) for c in codes)) + (data[-1:] != b"\n")


def _parse(
    data: bytes, width: int, *, delimiter: str, quoted: bool, on_uneven: Any = None
) -> pd.DataFrame:
    """Return numbered rows of text. Arrow numbers an uneven one only in a single thread."""
    names = [str(i) for i in range(width)]
    block = min(len(data), _LARGEST_BLOCK) if on_uneven else LIMITS["bytes in a line"]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data or b"\n"),
        pyarrow.csv.ReadOptions(
            use_threads=not on_uneven, block_size=block + 1, column_names=names
        ),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            quote_char=quoted and '"',
            newlines_in_values=quoted,
            ignore_empty_lines=False,
            invalid_row_handler=on_uneven,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=not data.isascii(),
            column_types=dict.fromkeys(names, pa.large_string()),
        ),
    )
    columns = {i: pd.array(cells, dtype=TEXT) for i, cells in enumerate(table.columns)}
    return pd.DataFrame(columns, pd.RangeIndex(1, len(table) + 1), copy=False)


def _parse_uneven(
    file: File, data: bytes, width: int, parse: Any, delimiter: str
) -> tuple[pd.DataFrame, list[int]]:
    """Pad short rows and squeeze long ones. Also return the numbers of those too long."""
    rows: list[Any] = []

    def set_aside(row: Any) -> str:
        rows.append(row)
        return "skip"

    cells = parse(data, width, on_uneven=set_aside)
    numbers = [row.number for row in rows]
    cells.index = np.setdiff1d(np.arange(len(cells) + len(rows)) + 1, numbers, True)
    if numbers[-1:] == [len(cells) + len(rows)] and rows[-1].text.endswith("\n"):
        raise _open_quote(file.name, _count_lines(data) - rows[-1].text.count("\n"))
    widest = max([width + 1, *(row.actual_columns for row in rows)])
    file.check_shape(len(rows), widest, len(data))
    lines = (row.text + delimiter * (widest - row.actual_columns) for row in rows)
    padded = parse("\n".join(lines).encode(), widest)[: len(rows)].set_axis(numbers)
    rest = [padded.pop(i) for i in range(width, widest)]
    is_long = as_text(rest[0].str.cat(rest[1:])).notna()
    last = padded[width - 1]
    padded[width - 1] = last.mask(is_long, last.str.cat(rest, delimiter))
    return pd.concat([cells, padded]).sort_index(), padded.index[is_long].tolist()


def _runaway_lines(cells: pd.DataFrame, delimiter: str, data: bytes) -> list[int]:
    """Return lines on which a stray quote opens, and takes the next rows into its cell."""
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
    return lines


def _open_quote(source: str, line: int) -> InputError:
    problem = f"{source}, line {line}: a quote runs on into the rows below."
    return InputError(problem, "Close the quote, or delete it.", row=line)
