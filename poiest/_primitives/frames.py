"""Reading and building small DataFrames, past the checks that would take longest."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from poiest._primitives.text import TEXT

_HAS_BLOCKS_API = not pd.__version__.startswith("2.")
if _HAS_BLOCKS_API:
    from pandas.api import internals


def as_text_column(texts: np.ndarray) -> Any:
    """Return strings, with None for gaps, as the values of a column of `TEXT`."""
    return TEXT.__from_arrow__(pa.array(texts, pa.large_string(), from_pandas=True))


def as_array(values: Any) -> np.ndarray:
    """Return the values of a column or an index as an array, whose gaps pandas knows."""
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
