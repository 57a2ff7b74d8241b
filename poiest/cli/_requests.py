"""The questions that options and a file of requests ask."""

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
from poiest.io import read_table

_OPERATORS = {"=": "is", "!=": "not", "~=": "contains", ">=": "min", "<=": "max"}
_JSON_CELLS = ("where", "candidates", "exclude", "max_per")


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
    table, unit = read_table(path, args.encoding)
    places, table = table.index, _tidied(table, path)
    try:
        yield table
    except InputError as error:
        if not is_about_a_request(error):
            raise
        place = places[table.index.get_loc(error.row)]
        raise InputError(f"{path}, {unit} {place}: {message_of(error)}") from None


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
