"""Open a text, JSON Lines, spreadsheet or Parquet file as a table of cells."""

import csv
import io
import json
import lzma
import re
import warnings
import zipfile
import zlib
from itertools import islice
from pathlib import Path
from typing import Any

import chardet
import clevercsv
import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError

from poiest.io._cells import TEXT, Table
from poiest.io._columns import Columns, by_position, find_header
from poiest.io._layouts import Layout, recognise

DAMAGE = (OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
# A few names among many numbers are too little to tell other code pages apart.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]
_HEAD = 100  # rows in which to look for the delimiter and the header
_CHUNK = 200_000  # rows held as Python objects at a time


def open_table(
    path: Path,
    columns: Columns,
    *,
    layout: Layout | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> tuple[Table, Layout | None]:
    """Return the rows of a file that are not blank, and the layout that it has."""
    if not path.exists():
        raise FileNotFoundError(f"No such file: {path}")
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    if layout is None:
        if suffixes & {".parquet", ".pq"}:
            return _read_parquet(path), None
        if suffixes & {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}:
            return _read_spreadsheet(path, columns, sheet), None
        if suffixes & {".jsonl", ".ndjson", ".json"}:
            return _read_json_lines(path.name, _read_utf8(path, encoding)), None
    try:
        return _read_delimited(path.name, _read_utf8(path, encoding), columns, layout)
    except (csv.Error, clevercsv.Error, pd.errors.ParserError) as error:
        raise _unreadable(path.name, error, "close the quote left open") from error


def _unreadable(source: str, error: Exception, cure: str) -> ValueError:
    return ValueError(f"Cannot read {source} ({' '.join(str(error).split())}); {cure}.")


def _no_header(source: str) -> ValueError:
    return ValueError(
        f"{source} has no header with names such as user, poi, time, lat and lon; "
        "give its names with columns={'user': 'guest', ...}, its positions with "
        "columns={'user': 0, ...} or its layout with format=."
    )


def _read_bytes(path: Path) -> bytes:
    compression = fsspec.utils.infer_compression(path.name)
    try:
        if compression == "zip":
            with zipfile.ZipFile(path) as archive:
                names = [n for n in archive.namelist() if not n.startswith("__MACOSX")]
            if len(names) != 1:
                raise ValueError(f"{path.name} holds {names}, not one file; unpack it.")
        with path.open("rb") as file:
            return fsspec.compression.compr[compression](file, mode="rb").read()
    except DAMAGE as error:
        raise _unreadable(path.name, error, "check that it is a whole file") from error


def _read_utf8(path: Path, encoding: str | None) -> bytes:
    """Return a text file in UTF-8, with Unix line ends and no NUL padding."""
    data = _read_bytes(path)
    if encoding is None:
        encoding = chardet.detect(
            data, max_bytes=len(data) or 1, include_encodings=_ENCODINGS
        )["encoding"]
        if encoding is None:
            raise ValueError(
                f"{path.name} is not text; a compressed, Parquet or Excel file needs "
                "its usual extension."
            )
        if "1252" in encoding:
            warnings.warn(
                f"{path.name} is not Unicode and is read as Windows-1252; set "
                "encoding= to confirm this or to name another.",
                stacklevel=4,
            )
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except (UnicodeError, LookupError) as error:
        raise _unreadable(path.name, error, "set encoding=") from error
    del data
    if not text or text.isspace():
        raise ValueError(f"{path.name} is empty.")
    return text.removeprefix("\N{BOM}").replace("\0", "").encode()


def _drop_blank(cells: pd.DataFrame) -> pd.DataFrame:
    blank = cells
    for i in range(cells.shape[1]):
        blank = blank[blank.iloc[:, i].fillna("").str.strip() == ""]
    return cells.drop(blank.index) if len(blank) else cells


def _read_delimited(
    source: str, data: bytes, columns: Columns, layout: Layout | None
) -> tuple[Table, Layout | None]:
    head = [line.decode() for line in islice(io.BytesIO(data), _HEAD)]
    filled = [line for line in head if line.strip()]
    layout = layout or recognise("".join(filled[:1]))
    if layout:
        delimiter = layout.delimiter
    else:
        dialect = clevercsv.Detector().detect("".join(filled), delimiters=list(",;\t|"))
        delimiter = (dialect and dialect.delimiter) or ","
    # In the published tab-separated layouts, a quote is an ordinary character.
    quoting = csv.QUOTE_NONE if layout and delimiter == "\t" else csv.QUOTE_MINIMAL
    options: dict[str, Any] = {
        "delimiter": delimiter,
        "quoting": quoting,
        "skipinitialspace": True,
    }

    rows = list(csv.reader(head, **options))
    header: list[str] | list[int]
    if layout and layout.header:
        start, header = 0, list(layout.header)
    elif by_position(columns):
        start, header = 0, list(range(len(next(filter(None, rows), []))))
    elif (position := find_header(rows, columns)) is not None:
        start, header = position + 1, [name.strip() for name in rows[position]]
    else:
        raise _no_header(source)

    # A made-up header with a spare column lets rows of any length through, each in
    # its place, so that those with too many fields can be told by their line.
    width = len(header)
    made_up = delimiter.join(map(str, range(width + 1))) + "\n"
    chunks = pd.read_csv(
        io.BytesIO(made_up.encode() + data),
        usecols=range(width + 1),
        index_col=False,
        dtype=TEXT,
        na_filter=False,
        skip_blank_lines=False,
        chunksize=_CHUNK,
        **options,
    )
    cells = pd.concat(chunks)
    cells.index += 1
    if b'"' in data:
        breaks = cells.apply(lambda column: column.str.count("\n")).sum(axis=1)
        cells.index += (breaks.cumsum() - breaks).to_numpy(dtype=int)
        _check_quotes(source, cells[breaks.to_numpy() > 0], delimiter)

    cells = _drop_blank(cells.iloc[start:])
    table = Table(source, cells.iloc[:, :width].set_axis(header, axis=1))
    table.reject(
        cells.iloc[:, width].str.strip() != "",
        f"more than {width} fields (a value with {delimiter!r} in it needs quotes)",
    )
    if layout and layout.prepare:
        layout.prepare(table)
    return table, layout


def _check_quotes(source: str, cells: pd.DataFrame, delimiter: str) -> None:
    """Refuse a stray quote that runs on to the next, taking rows into its cell."""
    # Unlike prose, a row has many delimiters with no space after them.
    row = "\n" + f"[^\n]*{re.escape(delimiter)}[^ ]" * max(cells.shape[1] // 2, 2)
    for _, column in cells.items():
        if (run_on := column.str.contains(row)).any():
            raise ValueError(
                f"{source}, line {run_on.idxmax()}: a quote runs on into the rows "
                "below; close it."
            )


def _read_json_lines(source: str, data: bytes) -> Table:
    # Numbers stay as they are written, since any of them may be an id.
    decode = json.JSONDecoder(parse_int=str, parse_float=str).decode

    def parse(line: bytes) -> object:
        try:
            return decode(line.decode())
        except json.JSONDecodeError:
            return None

    lines = ((n, line) for n, line in enumerate(io.BytesIO(data), 1) if line.strip())
    frames = []
    broken: list[int] = []
    while chunk := {n: parse(line) for n, line in islice(lines, _CHUNK)}:
        records = {n: row for n, row in chunk.items() if isinstance(row, dict)}
        broken.extend(chunk.keys() - records.keys())
        if records:
            frame = pd.json_normalize(list(records.values()))
            frames.append(frame.set_axis(list(records)).astype(TEXT))
    if not frames:
        raise ValueError(f"{source} is not JSON Lines; save one JSON object a line.")
    table = Table(source, _drop_blank(pd.concat(frames).astype(TEXT)))
    table.reject(pd.Series(True, index=broken), "not a JSON object")
    return table


def _read_spreadsheet(path: Path, columns: Columns, sheet: str | None) -> Table:
    try:
        sheets = pd.read_excel(
            io.BytesIO(_read_bytes(path)),
            sheet_name=None,
            header=None,
            dtype=str,
            na_filter=False,
            engine="calamine",
        )
    except CalamineError as error:
        raise _unreadable(path.name, error, "save it again as a workbook") from error
    if sheet is not None and sheet not in sheets:
        raise ValueError(f"sheet must be one of {list(sheets)}; got {sheet!r}.")

    tables = {}
    for name in sheets if sheet is None else [sheet]:
        cells = sheets[name].astype(TEXT).fillna("")
        cells = _drop_blank(cells.set_axis(cells.index + 1))
        if len(cells) and by_position(columns):
            tables[name] = cells
        elif (row := find_header(cells.head(_HEAD).to_numpy(), columns)) is not None:
            tables[name] = cells.iloc[row + 1 :].set_axis(list(cells.iloc[row]), axis=1)
    if not tables:
        raise _no_header(path.name)
    if len(tables) > 1:
        raise ValueError(
            f"{path.name} has a table on each of the sheets {list(tables)}; "
            f"choose with sheet={next(iter(tables))!r}."
        )
    return Table(path.name, tables.popitem()[1], unit="row")


def _read_parquet(path: Path) -> Table:
    try:
        frame = pq.read_table(path).to_pandas(integer_object_nulls=True)
    except (pa.ArrowException, OSError) as error:
        raise _unreadable(path.name, error, "check that it is a whole file") from error
    return from_frame(path.name, frame)


def from_frame(source: str, frame: pd.DataFrame) -> Table:
    """Return typed columns, a named index among them, as a table."""
    levels = [name for name in frame.index.names if name and name not in frame]
    cells = frame.reset_index(levels) if levels else frame
    return Table(source, cells.set_axis(pd.RangeIndex(1, len(cells) + 1)), unit="row")
