"""Columns of text and small DataFrames, alike in every supported version of pandas."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from poiest._primitives.threads import map_threads

# Arrow strings whose gaps are NaN. pandas 2.2 has them under another name.
TEXT = (
    pd.StringDtype("pyarrow_numpy")
    if pd.__version__.startswith("2.2.")
    else pd.StringDtype("pyarrow", na_value=np.nan)
)

_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_FORMULA = "'*([\\s\x0b\xa0\u2000-\u200a\u3000]*[=+@-]|[\t\r\n])"

_HAS_BLOCKS_API = not pd.__version__.startswith("2.")
if _HAS_BLOCKS_API:
    from pandas.api import internals


def to_arrow(text: pd.Series) -> pa.Array | pa.ChunkedArray:
    """Return the Arrow array behind a column of `TEXT`."""
    return pa.array(text.array)


def from_arrow(strings: pa.Array | pa.ChunkedArray, like: pd.Series) -> pd.Series:
    """Return Arrow strings as `TEXT`, with the index and name of another column."""
    return pd.Series(pd.array(strings, dtype=TEXT), like.index, name=like.name)


def cast(strings: pa.Array | pa.ChunkedArray, kind: pa.DataType) -> np.ndarray:
    """Return strings parsed as an Arrow type, with the chunks on several threads."""

    def parse(chunk: pa.Array) -> np.ndarray:
        return chunk.cast(kind).to_numpy(zero_copy_only=False)

    chunks = getattr(strings, "chunks", [strings]) or [pa.array([], strings.type)]
    return np.concatenate(list(map_threads(parse, chunks, pa.cpu_count())))


def matches(text: pd.Series, pattern: str) -> np.ndarray:
    """Tell which cells contain a regular expression. A gap contains none."""
    found = pc.match_substring_regex(to_arrow(text), pattern)
    return np.array(found.fill_null(False), dtype=bool)


def has_any(text: pd.Series, characters: str) -> bool:
    """Tell, far quicker than `matches`, whether any cell has one of some ASCII marks."""
    chunks = (data.tobytes() for data, _ in _buffers(to_arrow(text)))
    return any(mark in chunk for chunk in chunks for mark in characters.encode())


def _buffers(
    strings: pa.Array | pa.ChunkedArray,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the bytes of each chunk of strings, and where in them each string starts."""
    for chunk in getattr(strings, "chunks", [strings]):
        if len(chunk):
            _, offsets, data = chunk.cast(pa.large_string()).buffers()
            starts = np.frombuffer(offsets, np.int64, len(chunk) + 1, 8 * chunk.offset)
            text = np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]]
            yield text, starts - starts[0] if starts[0] else starts


def _is_plain(strings: pa.Array | pa.ChunkedArray) -> bool:
    """Tell whether all strings are ASCII, with neither blanks nor space at an end."""
    for data, starts in _buffers(strings):
        if (starts[1:] == starts[:-1]).any() or data.max() > 127:
            return False
        has_space = data.min() <= 32
        if has_space and min(data[starts[:-1]].min(), data[starts[1:] - 1].min()) <= 32:
            return False
    return True


def extract(text: pd.Series, pattern: str) -> pd.DataFrame:
    """Return a column for each named group, with gaps where nothing matches."""
    groups = pc.extract_regex(to_arrow(text), pattern)
    names = [group.name for group in groups.type]
    return pd.DataFrame(
        {name: from_arrow(pc.struct_field(groups, name), text) for name in names}
    )


def sample(cells: pd.Series) -> pd.Series:
    """Return up to a thousand cells that are not blank, from all over a column."""
    given = cells.dropna() if cells.hasnans else cells
    chosen = np.zeros(len(given), dtype=bool)  # a slice would join Arrow's chunks
    chosen[:: len(given) // 1000 + 1] = True
    return as_text(given[chosen]).dropna()


def as_text(cells: pd.Series) -> pd.Series:
    """Return cells as trimmed text in one Unicode form, blank ones as gaps."""
    if cells.dtype == object and pd.api.types.infer_dtype(cells) == "bytes":
        cells = cells.str.decode("utf-8", "backslashreplace")
    strings = to_arrow(cells.astype(TEXT))
    if _is_plain(strings):
        return from_arrow(strings, cells)
    strings = pc.utf8_trim_whitespace(strings)
    if pc.any(blank := pc.equal(strings, "")).as_py():
        strings = pc.if_else(blank, None, strings)
    text = from_arrow(strings, cells)
    accented = ~np.array(pc.string_is_ascii(strings).fill_null(True), dtype=bool)
    written = pc.unique(pc.filter(strings, accented)).to_pylist()
    plain = [re.sub("[\xa0\u202f]", " ", normalize("NFC", cell)) for cell in written]
    if plain != written:
        respelled = dict(zip(written, plain, strict=True))
        text[accented] = text[accented].map(respelled).array
    return text


def as_numbers(cells: pd.Series) -> np.ndarray:
    """Return cells as floats, NaN where they are not finite numbers.

    A comma is a decimal one, as no coordinate or epoch has a thousands separator.
    """
    if cells.dtype.kind in "iuf":
        numbers = cells.to_numpy(dtype=float, na_value=np.nan, copy=True)
    else:
        numbers = _to_floats(as_text(cells))
    numbers[np.isinf(numbers)] = np.nan
    return numbers


def _to_floats(text: pd.Series) -> np.ndarray:
    try:
        return cast(to_arrow(text), pa.float64())
    except pa.ArrowInvalid:
        text = text.str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
        return cast(to_arrow(text.where(matches(text, _NUMBER))), pa.float64())


def guard_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    Text that looks guarded gets one too, so that `unguard_formulas` can undo this.

    >>> [guard_formula(text) for text in ["+15551234567", "'=1", "-7.5", "'tis"]]
    ["'+15551234567", "''=1", '-7.5', "'tis"]
    """
    is_number = re.fullmatch(r"-[0-9]+(\.[0-9]+)?", text)
    return "'" + text if re.match(_FORMULA, text) and not is_number else text


def unguard_formulas(text: pd.Series) -> pd.Series:
    """Take off the apostrophes that `guard_formula` puts on."""
    if not has_any(text, "'"):
        return text
    plain = pc.replace_substring_regex(to_arrow(text), f"^'({_FORMULA})", r"\1")
    return from_arrow(plain, text)


def as_text_column(texts: np.ndarray) -> Any:
    """Return strings, with None for gaps, as the values of a column of `TEXT`."""
    return TEXT.__from_arrow__(pa.array(texts, pa.large_string(), from_pandas=True))


def as_array(values: Any) -> np.ndarray:
    """Return the values of a column or an index as a NumPy array."""
    if isinstance(values, pd.arrays.ArrowStringArray):
        return values.__arrow_array__().to_numpy()
    return np.asarray(values)


def take(labels: pd.Index, rows: np.ndarray) -> Any:
    """Return some of an index's labels as the values of a column."""
    if isinstance(labels.dtype, np.dtype):
        return labels.to_numpy()[rows]
    if labels.dtype == TEXT:
        return as_text_column(as_array(labels.array)[rows])
    return labels.array.take(rows)


def frame_of(columns: dict[str, Any]) -> pd.DataFrame:
    """Return a table of equally long arrays, which are taken as they are.

    >>> frame_of({"rank": np.array([1]), "name": as_text_column(np.array(["Zoo"]))})
       rank name
    0     1  Zoo
    """
    if not _HAS_BLOCKS_API:
        return pd.DataFrame(columns, copy=False)
    blocks = [
        (values[None] if isinstance(values, np.ndarray) else values, np.array([i]))
        for i, values in enumerate(columns.values())
    ]
    index, names = pd.RangeIndex(blocks[0][0].shape[-1]), _names(tuple(columns)).view()
    return internals.create_dataframe_from_blocks(blocks, index, names)


@lru_cache(64)
def _names(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def records(columns: Mapping[str, Any] | pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rows of some columns as JSON holds them, with nothing rounded.

    >>> records({"score": np.array([1e-14, np.nan]), "wait": np.array([90, 0], "m8[s]")})
    [{'score': 1e-14, 'wait': 'P0DT0H1M30S'}, {'score': None, 'wait': 'P0DT0H0M0S'}]
    """
    names = list(columns)
    cells = [_cells(columns[name]) for name in names]
    return [dict(zip(names, row, strict=True)) for row in zip(*cells, strict=True)]


def _cells(column: Any) -> list[Any]:
    kind = column.dtype.kind
    if kind in "Mm":
        return [None if t is pd.NaT else t.isoformat() for t in pd.Index(column)]
    if isinstance(column, pd.arrays.ArrowStringArray):
        return column.__arrow_array__().to_pylist()
    if not isinstance(column.dtype, np.dtype):
        return column.to_numpy(object, na_value=None).tolist()
    if kind == "f":
        return [x if math.isfinite(x) else None for x in column.tolist()]
    if kind == "O":
        return [x if type(x) is str or x is None else _cell(x) for x in column.tolist()]
    return column.tolist()


def _cell(value: Any) -> Any:
    if pd.isna(value) is True:
        return None
    return value.item() if isinstance(value, np.generic) else value
