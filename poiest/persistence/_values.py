"""Between plain values and what a file holds: a JSON tree and named arrays.

Anything but None, a bool, a number, text or a list is ``{"type": ..., ...}``. Reading
builds only the plain values below, so a file cannot choose code to run.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from poiest._primitives.text import TEXT


@dataclass
class Record:
    """An object as a file describes it: the name of its kind, and plain fields."""

    kind: str
    fields: dict[str, Any]


def map_items(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to the items of a list, tuple or dict."""
    if isinstance(value, dict):
        return {key: function(item) for key, item in value.items()}
    if isinstance(value, list):
        return [function(item) for item in value]
    return tuple(map(function, value)) if isinstance(value, tuple) else value


def records_in(value: Any, seen: set[int]) -> Iterator[Record]:
    """Yield each record whose id is not yet ``seen``, after the records within it."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from records_in(item, seen)
    elif isinstance(value, Record) and id(value) not in seen:
        seen.add(id(value))
        yield from records_in(value.fields, seen)
        yield value


def steps_in(step: Any) -> dict[str, dict[str, Any]]:
    """Return the fields of the estimators in a pipeline's record, by their classes' names."""
    if not isinstance(step, Record):  # as in ``clip="passthrough"``
        return {}
    if "steps" not in step.fields:
        return {step.fields["name"]: step.fields}
    inner = (steps_in(inner) for _, inner in step.fields["steps"])
    return {name: fields for steps in inner for name, fields in steps.items()}


class TreeEncoder:
    """Turns plain values into JSON trees, and collects their arrays in ``arrays``."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._numbers: dict[int, int] = {}  # of the records so far, by their ids

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind not in "mM":
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self(item) for item in value]
        kind, content = self._parts(value)
        return {"type": kind} | {name: self(part) for name, part in content.items()}

    def _parts(self, value: Any) -> tuple[str, dict[str, Any]]:
        match value:
            case Record() if id(value) in self._numbers:
                return "again", {"number": self._numbers[id(value)]}
            case Record():
                number = self._numbers[id(value)] = len(self._numbers)
                content = {"kind": value.kind, "fields": value.fields, "number": number}
                return "object", content
            case tuple():
                return "tuple", {"items": list(value)}
            case set():
                return "set", {"items": sorted(value, key=repr)}
            case dict():
                return "dict", {"keys": list(value), "values": list(value.values())}
            case np.ndarray() if value.dtype.kind in "biuf":
                key = str(len(self.arrays))
                self.arrays[key] = np.array(value, order="C", copy=None)
                return "array", {"key": key}
            case np.ndarray() if value.dtype.kind in "OU":
                items = value.ravel().tolist()
                return "objects", {"items": items, "shape": value.shape}
            case sparse.csr_array() | sparse.csr_matrix():
                arrays = (value.data, value.indices, value.indptr)
                return "sparse", {"arrays": arrays, "shape": value.shape}
            case np.random.RandomState():
                return "random", {"state": value.get_state()}
        return _pandas_parts(value)


def _pandas_parts(value: Any) -> tuple[str, dict[str, Any]]:
    match value:
        case pd.DataFrame():
            columns = [pd.Index(c, tupleize_cols=False) for _, c in value.items()]
            labels = {"names": list(value.columns), "index": value.index}
            return "frame", {"columns": columns} | labels
        case pd.Series():
            values = pd.Index(value, tupleize_cols=False)
            return "series", {"values": values, "index": value.index}
        case pd.MultiIndex():  # unused levels are left behind
            levels = [value.get_level_values(i) for i in range(value.nlevels)]
            return "levels", {"levels": levels}
        case pd.CategoricalIndex():  # unused categories are left behind
            return _pandas_parts(value.astype(object).infer_objects())
        case pd.Index():
            items = value.to_numpy(dtype=object, na_value=None).tolist()
            is_string = isinstance(value.dtype, pd.StringDtype)
            is_text = is_string and value.dtype.na_value is not pd.NA
            dtype = "str" if is_text else str(value.dtype)
            return "index", {"items": items, "dtype": dtype, "name": value.name}
        case datetime():
            return "timestamp", {"text": value.isoformat()}
        case date():
            return "date", {"text": value.isoformat()}
        case timedelta():
            return "duration", {"nanoseconds": pd.Timedelta(value).value}
        case Decimal():
            return "decimal", {"text": str(value)}
    raise TypeError(
        f"Cannot save an object of type {type(value).__name__}: a model file holds "
        "poiest's own steps, subclasses of its bases, and plain data such as numbers, "
        "text, arrays and tables. Convert other ids with .astype(str), or use pickle."
    )


def decode(tree: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Invert `TreeEncoder`. A node of another type stays a `Record`, for a migration."""
    records: dict[int | None, Record] = {}

    def value_of(tree: Any) -> Any:
        if isinstance(tree, list):
            return [value_of(i) if isinstance(i, list | dict) else i for i in tree]
        if not isinstance(tree, dict):
            return tree
        node = {name: value_of(part) for name, part in tree.items()}
        match kind := node.pop("type"):
            case "array":
                return np.array(arrays[node["key"]])
            case "object":
                records[node.get("number")] = Record(node["kind"], node["fields"])
                return records[node.get("number")]
            case "again":
                return records[node["number"]]
        return _DECODERS[kind](**node) if kind in _DECODERS else Record(kind, node)

    return value_of(tree)


def _objects(items: list[Any], shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(items, dtype=object, count=len(items)).reshape(shape)


def _sparse(arrays: tuple[np.ndarray, ...], shape: tuple[int, int]) -> sparse.csr_array:
    matrix = sparse.csr_array(arrays, shape=shape)
    matrix.check_format()
    return matrix


def _random(state: Any) -> np.random.RandomState:
    random = np.random.RandomState()
    random.set_state(state)
    return random


def _index(items: list[Any], dtype: str, name: Any = None) -> pd.Index:
    kind = TEXT if dtype == "str" else dtype
    return pd.Index(items, dtype=kind, name=name, tupleize_cols=False)


def _frame(columns: list[pd.Index], names: list[Any], index: pd.Index) -> pd.DataFrame:
    series = {i: pd.Series(column, index) for i, column in enumerate(columns)}
    return pd.DataFrame(series, index).set_axis(names, axis=1)


_DECODERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda items: tuple(items),
    "set": lambda items: set(items),
    "dict": lambda keys, values: dict(zip(keys, values, strict=True)),
    "objects": _objects,
    "sparse": _sparse,
    "random": _random,
    "index": _index,
    "levels": lambda levels: pd.MultiIndex.from_arrays(levels),
    "frame": _frame,
    "series": lambda values, index: pd.Series(values, index),
    "timestamp": lambda text: pd.Timestamp(text),
    "date": lambda text: date.fromisoformat(text),
    "duration": lambda nanoseconds: pd.Timedelta(nanoseconds),
    "decimal": lambda text: Decimal(text),
}
