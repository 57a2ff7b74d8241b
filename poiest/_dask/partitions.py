"""Moving the rows of a Dask DataFrame to where their user's, or their POI's, are."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from poiest._data.table import CheckinTable
from poiest._primitives.arrays import run_offsets

# Takes a partition, its number and any further arguments; gives (target, piece) pairs.
Split = Callable[..., Iterable[tuple[int, Any]]]


def is_dask_frame(table: Any) -> bool:
    """Tell whether a table is a Dask DataFrame, without importing Dask."""
    return all(hasattr(type(table), a) for a in ("__dask_graph__", "map_partitions"))


def open_partition(
    part: Any, number: int | None, columns: Mapping[str, Any] | None
) -> CheckinTable:
    """Open check-ins so that errors name their partition, if they have one."""
    where = None if number is None else f"partition {number}"
    return CheckinTable(part, columns, allow_empty=True, where=where)


def id_hashes(ids: Any) -> np.ndarray:
    """Return a hash of each id, the same for 7, 7.0, "7" and "007" on any machine."""
    codes, distinct = pd.factorize(ids)
    text = [str(value).removesuffix(".0").lstrip("0") for value in distinct.tolist()]
    return pd.util.hash_array(np.array([*text, ""], dtype=object))[codes]


def rows_by_target(hashes: np.ndarray, n: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each of n targets that gets any rows, and those rows in order."""
    target = (hashes % np.uint64(n)).astype(np.int64)
    order = np.argsort(target, kind="stable")
    for i, rows in enumerate(np.split(order, run_offsets(target[order], n)[1:-1])):
        if len(rows):
            yield i, rows


def exchange(table: Any, n: int, split: Split, *args: Any) -> Any:
    """Lazily cut up each partition, and gather the pieces in n partitions to `unpack`.

    Pieces travel pickled. Dask's shuffle would pass a table through Arrow, which
    refuses or changes cells such as dicts, and times with different offsets.
    """
    meta = _packed([], 0)
    packed = table.map_partitions(_pack, split, *args, meta=meta, clear_divisions=True)
    return packed.set_index("target", divisions=[*range(n), n - 1])


def unpack(part: pd.DataFrame) -> list[Any]:
    """Return the pieces in a partition of `exchange`, in the order of their sources."""
    return [pickle.loads(piece) for piece in part.sort_values("source")["piece"]]


def shared(value: Any) -> Any:
    """Make a value a task of its own, so that it travels to each worker once."""
    import dask

    return dask.delayed(value, traverse=False)


def _pack(part: Any, split: Split, *args: Any, partition_info: Any = None) -> Any:
    number = partition_info["number"]
    return _packed(split(part, number, *args), number)


def _packed(pieces: Iterable[tuple[int, Any]], source: int) -> pd.DataFrame:
    rows = [(target, source, pickle.dumps(piece)) for target, piece in pieces]
    types = {"target": "int64", "source": "int64", "piece": object}
    return pd.DataFrame(rows, columns=list(types)).astype(types)
