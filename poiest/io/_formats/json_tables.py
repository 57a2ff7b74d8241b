"""JSON that is a table: an array of objects, JSON Lines or GeoJSON."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import pandas as pd

from poiest.exceptions import InputError
from poiest.io._cells import Conventions, Table, numbered_cells, text_cells
from poiest.io._errors import UnrelatedFileError, unreadable
from poiest.io._header import drop_blank, score
from poiest.io._limits import MAX_DOCUMENT_BYTES, check_limit, check_lines, check_shape
from poiest.io._names import NAMES, key
from poiest.io._options import Options
from poiest.io._sources import Source

SUFFIXES = (".json", ".jsonl", ".ndjson", ".geojson", ".geojsonl", ".rec")

_RECORDED = re.compile(rb"(?m)^[^\t\n]*\t[^\t\n]*\t")  # OwnTracks' prefix to each line
_BATCHES = re.compile(rb'[\s[]*\{\s*"locations"\s*:\s*\[')  # as Overland sends fixes
# Numbers stay as they are written, since any of them may be an id.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None
)


def dig(entry: Any, *keys: str) -> Any:
    """Return a nested value, or None if any step to it is missing."""
    for name in keys:
        entry = entry.get(name) if isinstance(entry, dict) else None
    return entry


def objects(value: Any) -> list[dict[str, Any]]:
    """Return the objects in what should be a list of them."""
    return [v for v in value if isinstance(v, dict)] if isinstance(value, list) else []


def read(source: Source, options: Options) -> Table:
    """Read objects as rows, whose nested keys are joined, as in ``place.lat``."""
    data, warnings = source.read_utf8(options.encoding)
    data = _RECORDED.sub(b"", data) if source.suffix == ".rec" else data
    entries, unit, crs = parse(source, data), "line", None
    if not is_json_lines(source, data):
        ((_, document),) = entries
        crs = dig(document, "crs", "properties", "name")  # as older GeoJSON names it
        entries, unit = enumerate(_rows_of(source, document, options), 1), "entry"
    if _BATCHES.match(data):
        fixes = (fix for _, e in entries for fix in objects(dig(e, "locations")) or [e])
        entries, unit = enumerate(fixes, 1), "entry"
    cells, broken = to_cells(source, entries, len(data))
    if cells.shape == (0, 0):
        cells = text_cells([], [], options.schema.required)
    conventions = Conventions(crs=crs if crs and isinstance(crs, str) else None)
    table = Table.of(
        source, cells, unit=unit, warnings=warnings, conventions=conventions
    )
    table.reject(cells.index.isin(broken), "not a JSON object")
    return table


def is_json_lines(source: Source, data: bytes) -> bool:
    """Tell by the extension, or by a whole object on each of the first two lines."""
    first, *rest = list(islice(filter(bytes.strip, io.BytesIO(data)), 2)) or [b""]
    if rest and rest[0].startswith(b"{") and isinstance(_on_line(first), dict):
        return True
    is_named_so = source.suffix.endswith(("jsonl", "ndjson", "rec"))
    return is_named_so and not first.startswith(b"[")


def parse(
    source: Source, data: bytes, decoder: json.JSONDecoder = _DECODER
) -> Iterator[tuple[int, Any]]:
    """Yield the one document, or else each line's value, which is None if it is broken."""
    if is_json_lines(source, data):
        check_lines(source.name, data)
        check_shape(source.name, data.count(b"\n"), 8, len(data))  # no line is shorter
        lines = enumerate(io.BytesIO(data), 1)
        yield from ((n, _on_line(line, decoder)) for n, line in lines if line.strip())
        return
    check_limit(source.name, len(data), MAX_DOCUMENT_BYTES, "bytes")
    with unreadable(source.name, (ValueError, RecursionError)):
        document = decoder.decode(data.decode())
    yield 1, document


def _on_line(line: bytes, decoder: json.JSONDecoder = _DECODER) -> Any:
    try:
        return decoder.decode(line.decode())
    except (ValueError, RecursionError):
        return None


def _rows_of(source: Source, document: Any, options: Options) -> list[Any]:
    """Return the array that a document is, or the one that it wraps."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        raise _no_table(source)
    if document.get("type") == "FeatureCollection":
        return objects(document.get("features"))
    arrays = dict(_arrays(document))
    scores = {
        path: score(list(_row(objects(a)[0])), options) for path, a in arrays.items()
    }
    best = [path for path in scores if scores[path] == max(scores.values())]
    own = score(list(_flat(document)), options)
    is_columns = all(isinstance(value, list) for value in document.values())
    if own > 1 and own >= max(scores.values(), default=0) and not is_columns:
        return [document]
    if not best:
        raise _no_table(source)
    if len(best) > 1 and scores[best[0]]:
        raise InputError(
            f"{source.name} has a table under each of the keys {best}.",
            "Save the one that you want as a file of its own.",
        )
    users = {k: v for k, v in _flat(document).items() if key(k) in NAMES["user"][0]}
    return [users | row if isinstance(row, dict) else row for row in arrays[best[0]]]


def _arrays(document: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in document.items():
        if objects(value):
            yield prefix + name, value
        elif isinstance(value, dict) and prefix.count(".") < 3:
            yield from _arrays(value, f"{prefix}{name}.")


def _no_table(source: Source) -> UnrelatedFileError:
    return UnrelatedFileError(
        f"{source.name} is JSON, but holds no array of objects.",
        "Save an object for each row, as pandas does with the orient 'records'.",
    )


def _row(entry: dict[str, Any]) -> dict[str, Any]:
    """Return an object's cells. Those of a feature are its id, properties and geometry."""
    signs = entry.get("type") == "Feature", "properties" in entry, "geometry" in entry
    if sum(signs) < 2:
        return _flat(entry)
    properties, shape = entry.get("properties"), entry.get("geometry")
    row = {"id": entry["id"]} if "id" in entry else {}
    row |= properties if isinstance(properties, dict) else {}
    if dig(shape, "type") == "Point":
        shape = json.dumps(dig(shape, "coordinates"))
    elif shape is not None:  # whose numbers the parser has kept as strings
        shape = re.sub(r'"(-?\d[\d.eE+-]*)"', r"\1", json.dumps(shape))
    return _flat(row | {"geometry": shape})


def _flat(entry: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for name, value in entry.items():
        if isinstance(value, dict) and prefix.count(".") < 10:
            flat.update(_flat(value, f"{prefix}{name}."))
        elif isinstance(value, list | dict | bool):
            flat[prefix + name] = json.dumps(value, ensure_ascii=False)
        else:
            flat[prefix + name] = value
    return flat


def to_cells(
    source: Source, entries: Iterable[tuple[int, Any]], n_bytes: int
) -> tuple[pd.DataFrame, list[int]]:
    """Return a row for each entry, and the numbers of those that are no objects."""
    broken = []

    def rows() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, entry in entries:
            broken.extend([] if isinstance(entry, dict) else [number])
            yield number, _row(entry) if isinstance(entry, dict) else {}

    cells, _ = numbered_cells(source.name, rows(), n_bytes)
    if len(cells) and cells.columns.empty:
        raise _no_table(source)
    return cells.loc[drop_blank(cells).index.union(broken)], broken
