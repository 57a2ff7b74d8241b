"""JSON that is a table: an array of objects, JSON Lines or GeoJSON."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import pandas as pd

from poiest._primitives.text import TEXT
from poiest.exceptions import InputError
from poiest.io._cells import Conventions, Table, text_cells
from poiest.io._encoding import read_utf8
from poiest.io._errors import UnrelatedFileError, unreadable
from poiest.io._formats import geojson
from poiest.io._formats.export import dig, objects
from poiest.io._header import drop_blank, score
from poiest.io._limits import (
    MAX_DOCUMENT_BYTES,
    MAX_ROWS,
    check_limit,
    check_lines,
    check_shape,
)
from poiest.io._names import NAMES, key
from poiest.io._options import Options
from poiest.io._sources import Source

SUFFIXES = (".json", ".jsonl", ".ndjson", ".geojson", ".geojsonl", ".rec")

_CHUNK_ROWS = 50_000  # held as Python objects at a time
_RECORDED = re.compile(rb"(?m)^[^\t\n]*\t[^\t\n]*\t")  # OwnTracks' prefix to each line
# Numbers stay as they are written, since any of them may be an id.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None
)


def read(source: Source, options: Options) -> Table:
    """Read objects as rows, whose nested keys are joined, as in ``place.lat``."""
    data, warnings = read_utf8(source, options.encoding)
    data, crs = _RECORDED.sub(b"", data) if source.suffix == ".rec" else data, None
    if is_json_lines(source, data):
        entries, unit = parse_lines(source, data), "line"
    else:
        document = parse_document(source, data)
        crs = geojson.crs_of(document)
        entries, unit = enumerate(_rows_of(source, document, options), 1), "entry"
    if re.match(rb'[\s[]*\{\s*"locations"\s*:\s*\[', data):
        entries, unit = enumerate(_unbatched(entries), 1), "entry"
    cells, broken = to_cells(source, entries, len(data))
    if cells.shape == (0, 0):
        cells = text_cells([], [], options.schema.required)
    table = Table.of(
        source, cells, unit=unit, warnings=warnings, conventions=Conventions(crs=crs)
    )
    table.reject(cells.index.isin(broken), "not a JSON object")
    return table


def _unbatched(entries: Iterable[tuple[int, Any]]) -> Iterator[Any]:
    """Yield the fixes in the batches that Overland sends."""
    for _, entry in entries:
        batch = dig(entry, "locations")
        yield from batch if isinstance(batch, list) else [entry]


def read_objects(
    source: Source, encoding: str | None, decoder: json.JSONDecoder
) -> tuple[pd.DataFrame, str]:
    """Return a row of values for each object, and what its index counts."""
    data, _ = read_utf8(source, encoding)
    if is_json_lines(source, data):
        rows, unit = dict(parse_lines(source, data, decoder)), "line"
    else:
        document = parse_document(source, data, decoder)
        listed = document if isinstance(document, list) else [document]
        rows, unit = dict(enumerate(listed, 1)), "entry"
    for place, row in rows.items():
        if not isinstance(row, dict):
            problem = f"{source.name}, {unit} {place} is not a JSON object."
            raise InputError(problem, "Correct it.")
    check_shape(source.name, len(rows), len(set().union(*rows.values())), len(data))
    return pd.DataFrame(list(rows.values()), list(rows), dtype=object), unit


def is_json_lines(source: Source, data: bytes) -> bool:
    """Tell by the extension, or by a whole object on each of the first two lines."""
    lines = list(islice(filter(bytes.strip, io.BytesIO(data)), 2))
    if (
        len(lines) == 2
        and lines[1].startswith(b"{")
        and isinstance(_parse(lines[0]), dict)
    ):
        return True
    return source.suffix.endswith(("jsonl", "ndjson", "rec")) and not lines[
        0
    ].startswith(b"[")


def parse_document(
    source: Source, data: bytes, decoder: json.JSONDecoder = _DECODER
) -> Any:
    """Return the one JSON value in a file."""
    check_limit(source.name, len(data), MAX_DOCUMENT_BYTES, "bytes")
    cure = "Check that it is a whole file of JSON."
    with unreadable(source.name, (ValueError, RecursionError), cure):
        return decoder.decode(data.decode())


def parse_lines(
    source: Source, data: bytes, decoder: json.JSONDecoder = _DECODER
) -> Iterator[tuple[int, Any]]:
    """Yield the value on each line that is not blank, or None if it has none."""
    check_lines(source.name, data)
    n_lines = data.count(b"\n")
    check_limit(source.name, n_lines, MAX_ROWS, "rows")
    check_shape(source.name, n_lines, 8, len(data))  # no real line is shorter
    for number, line in enumerate(io.BytesIO(data), 1):
        if line.strip():
            yield number, _parse(line, decoder)


def _parse(line: bytes, decoder: json.JSONDecoder = _DECODER) -> Any:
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
        path: score(list(_flat(geojson.as_row(objects(a)[0]))), options)
        for path, a in arrays.items()
    }
    best = [path for path in scores if scores[path] == max(scores.values())]
    own = score(list(_flat(document)), options)
    if own > 1 and own >= max(scores.values(), default=0) and not _is_columns(document):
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


def _arrays(
    document: dict[str, Any], prefix: str = ""
) -> Iterator[tuple[str, list[Any]]]:
    for name, value in document.items():
        if objects(value):
            yield prefix + name, value
        elif isinstance(value, dict) and prefix.count(".") < 3:
            yield from _arrays(value, f"{prefix}{name}.")


def _is_columns(document: dict[str, Any]) -> bool:
    return all(isinstance(value, list) for value in document.values())


def _no_table(source: Source) -> UnrelatedFileError:
    return UnrelatedFileError(
        f"{source.name} is JSON, but holds no array of objects.",
        "Save an object for each row, as pandas does with the orient 'records'.",
    )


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
    entries, frames, broken, n_rows = iter(entries), [], [], 0
    names: set[str] = set()
    while chunk := dict(islice(entries, _CHUNK_ROWS)):
        broken += [n for n, entry in chunk.items() if not isinstance(entry, dict)]
        rows = [
            _flat(geojson.as_row(e)) if isinstance(e, dict) else {}
            for e in chunk.values()
        ]
        names.update(*rows)
        n_rows += len(rows)
        check_shape(source.name, n_rows, len(names), n_bytes)
        with unreadable(
            source.name, (UnicodeError,), "Correct the escape in the file."
        ):
            frames.append(text_cells(rows, list(chunk)))
    if not frames:
        return pd.DataFrame(), []
    if not names:
        raise _no_table(source)
    cells = pd.concat(frames).astype(TEXT)
    return cells.loc[drop_blank(cells).index.union(broken)], broken
