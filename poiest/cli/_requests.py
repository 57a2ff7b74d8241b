"""The questions that options and a file of requests ask."""

import csv
import io
import json
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from poiest._api.wording import is_about_a_request, message_of
from poiest.cli._messages import dest_for
from poiest.cli._options import json_or_text
from poiest.exceptions import InputError
from poiest.io._errors import unreadable

_OPERATORS = {"=": "is", "!=": "not", "~=": "contains", ">=": "min", "<=": "max"}
_JSON_CELLS = ("where", "candidates", "exclude", "max_per")
_CURE = "Give a CSV, JSON, JSON Lines or Parquet file with its usual extension."


def question(args: Namespace) -> dict[str, Any]:
    """Return the library's keywords for the options of a question that were given."""
    given = {name: getattr(args, dest_for(name)) for name in args.keywords}
    read: dict[str, Any] = {"where": _where, "near": tuple, "max_per": dict}
    return {
        name: read[name](value) if name in read else value
        for name, value in given.items()
        if value is not None
    }


def _where(conditions: list[tuple[str, str, str]]) -> dict[str, Any]:
    """Gather conditions by their column.

    >>> _where([("price", "<=", "2"), ("name", "~=", "7"), ("kind", "=", "Bar")])
    {'price': {'max': 2}, 'name': {'contains': ['7']}, 'kind': ['Bar']}
    """
    where: dict[str, dict[str, Any]] = {}
    for column, sign, text in conditions:
        operands, operator = where.setdefault(column, {}), _OPERATORS[sign]
        if operator in ("min", "max"):
            operands[operator] = json_or_text(text)
        else:
            values = [text] if operator == "contains" else _values(text)
            operands.setdefault(operator, []).extend(values)
        if "is" in operands and len(operands) > 1:
            problem = f"--where has {column}= beside another condition on {column!r}."
            raise InputError(problem, "List just the values that you want.")
    return {column: operands.get("is", operands) for column, operands in where.items()}


def _values(text: str) -> list[Any]:
    """Read ``true``, ``2.50`` and ``[1, 2]`` as JSON, and all else as text."""
    is_flag = text.lower() in ("true", "false")
    value = json_or_text(text.lower() if is_flag else text)
    if isinstance(value, list):
        return value
    return [text if value is None or isinstance(value, dict) else value]


@contextmanager
def requests_in(args: Namespace) -> Iterator[pd.DataFrame | None]:
    """Yield the table of ``--requests``, and name its line in an error about one."""
    if args.requests is None:
        yield None
        return
    path = Path(args.requests).expanduser()
    table, unit = _read(path, args.encoding)
    places, table = table.index, _tidied(table, path)
    try:
        yield table
    except InputError as error:
        if not is_about_a_request(error):
            raise
        place = places[table.index.get_loc(error.row)]
        raise InputError(f"{path}, {unit} {place}: {message_of(error)}") from None


def _read(path: Path, encoding: str | None) -> tuple[pd.DataFrame, str]:
    """Return the rows, indexed from 1 by their places, and what a place is called."""
    data, suffix = path.read_bytes(), path.suffix.lower()
    errors = (ValueError, LookupError, RecursionError, csv.Error)
    with unreadable(str(path), errors, _CURE):
        if suffix in (".parquet", ".pq"):
            table = pd.read_parquet(io.BytesIO(data), dtype_backend="numpy_nullable")
            table = table.reset_index(drop=not any(table.index.names))
            return table.set_axis(table.index + 1), "row"
        utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))  # as PowerShell writes
        with unreadable(str(path), (UnicodeError,), "Name its --encoding."):
            text = data.decode(encoding or ("utf-16" if utf16 else "utf-8"))
        rows, unit = _rows(text.removeprefix("\ufeff"), suffix)
    for place, row in rows.items():
        if not isinstance(row, dict):
            expected = "a JSON object" if "json" in suffix else "as wide as the header"
            raise InputError(
                f"{path}, {unit} {place} is not {expected}.", "Correct it."
            )
    return pd.DataFrame(list(rows.values()), list(rows), dtype=object), unit


def _rows(text: str, suffix: str) -> tuple[dict[int, Any], str]:
    if "json" in suffix and text.lstrip().startswith("["):
        return dict(enumerate(json.loads(text), 1)), "entry"
    if "json" in suffix and isinstance(whole := json_or_text(text), dict):
        return {1: whole}, "entry"
    if "json" in suffix:
        lines = enumerate(text.split("\n"), 1)
        return {n: json_or_text(line) for n, line in lines if line.strip()}, "line"
    return dict(_csv_rows(text)), "line"


def _csv_rows(text: str) -> Iterator[tuple[int, dict[str, Any] | None]]:
    """Yield each row's line, and its cells or None if there are too many."""
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    header = [name.strip() for name in next(reader, [])]
    if len(set(header)) < len(header):
        raise ValueError("its header names a column twice")
    for cells in filter(any, reader):
        row = {name: c.strip() or None for name, c in zip(header, cells, strict=False)}
        yield reader.line_num, None if any(cells[len(header) :]) else row


def _tidied(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Parse the JSON cells, and label the rows by ``request``, or else from 0."""
    table = table.reset_index(drop=True)
    for name in {*_JSON_CELLS} & {*table.columns}:
        cells = [json_or_text(c) if isinstance(c, str) else c for c in table[name]]
        table[name] = pd.Series(cells, dtype=object)
    if "request" not in table:
        return table
    labels = table.pop("request")
    if labels.isna().any() or labels.astype(str).duplicated().any():
        problem = f"The column 'request' of {path} has a gap or a repeat."
        raise InputError(problem, "Give each request a label of its own.")
    return table.set_axis(pd.Index(labels.tolist(), tupleize_cols=False))
