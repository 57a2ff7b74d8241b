"""Read a table whose columns play none of our roles, such as one of requests."""

import io
import json

import pandas as pd

from poiest._primitives.text import as_text
from poiest.exceptions import InputError
from poiest.io._errors import unreadable
from poiest.io._formats import binary, json_tables, open_table
from poiest.io._limits import check_shape
from poiest.io._names import Schema
from poiest.io._options import Options
from poiest.io._parts import Parts
from poiest.io._result import report
from poiest.io._sources import PathLike, Source, find_sources

_ANY = Schema("rows", {}, ())


def read_table(path: PathLike, encoding: str | None = None) -> tuple[pd.DataFrame, str]:
    """Return a file's rows, indexed by their places in it, and what a place is called.

    Delimited text and workbooks give text, under the names in their first row. JSON
    and Parquet keep their types, with objects and arrays whole.
    """
    options = Options(_ANY, encoding=encoding)
    with find_sources(path) as sources:
        if len(sources) != 1:
            raise InputError(f"{path} is not one file.", "Name the file itself.")
        (source,) = sources
        if source.suffix in binary.PARQUET:
            with unreadable(source.name, binary.DAMAGE):
                data = io.BytesIO(source.read())
                rows = pd.read_parquet(data, dtype_backend="numpy_nullable")
            rows = rows.reset_index(drop=not any(rows.index.names))
            return rows.set_axis(rows.index + 1), "row"
        if source.suffix in json_tables.SUFFIXES:
            return _read_objects(source, encoding)
        table = open_table(source, options)
    cells = table.cells.loc[:, table.cells.columns != ""]
    if cells.columns.has_duplicates:
        raise InputError(f"{source.name} names a column twice.", "Rename one.")
    report(cells, Parts([table]), options, may_be_empty=True)
    rows = cells.apply(as_text).astype(object)
    return rows.where(rows.notna(), None), table.unit


def _read_objects(source: Source, encoding: str | None) -> tuple[pd.DataFrame, str]:
    data, _ = source.read_utf8(encoding)
    rows, unit = dict(json_tables.parse(source, data, json.JSONDecoder())), "line"
    if not json_tables.is_json_lines(source, data):
        unit = "entry"
        rows = dict(enumerate(rows[1], 1)) if isinstance(rows[1], list) else rows
    if broken := [place for place, row in rows.items() if not isinstance(row, dict)]:
        problem = f"{source.name}, {unit} {broken[0]} is not a JSON object."
        raise InputError(problem, "Correct it.")
    check_shape(source.name, len(rows), len(set().union(*rows.values())), len(data))
    return pd.DataFrame(list(rows.values()), list(rows), dtype=object), unit
