"""Flat arrays that hold many runs end to end, and that grow by a second layer.

Counts, ids, places and histories each keep additions in a small second layer, so that
an update costs by its batch. Merging costs by the base, so it must be rare.
"""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# These are arrays because NumPy takes twice as long over a Python number.
_SHIFT, _LOW_BITS = np.array(32), np.array(2**32 - 1)

_MOST_COPIED = 20_000


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    """Return where each run starts, followed by the total length."""
    offsets = np.zeros(len(sizes) + 1, dtype=np.int64)
    np.add.accumulate(sizes, out=offsets[1:], dtype=np.int64)
    return offsets


def run_offsets(owner: np.ndarray, n_runs: int) -> np.ndarray:
    """Return `offsets_of` the runs 0 to ``n_runs - 1``; ``owner`` is sorted.

    >>> run_offsets(np.array([0, 0, 2]), 3)
    array([0, 2, 2, 3])
    """
    return owner.searchsorted(np.arange(n_runs + 1))


def expand_ranges(start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate ``arange(start[i], stop[i])``; return each item's i, and the items.

    >>> expand_ranges(np.array([5, 0]), np.array([7, 1]))
    (array([0, 0, 1]), array([5, 6, 0]))
    """
    sizes = stop - start
    owner = np.arange(len(sizes)).repeat(sizes)
    return owner, np.arange(len(owner)) + (stop - sizes.cumsum()).repeat(sizes)


def rank_in_run(owner: np.ndarray) -> np.ndarray:
    """Number the items of each run of equal values from 0; ``owner`` is sorted.

    >>> rank_in_run(np.array([3, 3, 3, 8, 9, 9]))
    array([0, 1, 2, 0, 0, 1])
    """
    index = np.arange(len(owner))
    return index - np.maximum.accumulate(index * starts_run(owner))


def starts_run(values: np.ndarray) -> np.ndarray:
    """Mark the items that differ from the one before."""
    first = np.empty(len(values), dtype=bool)
    first[:1] = True
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return first


def sorted_distinct(values: np.ndarray) -> np.ndarray:
    """Return the distinct values in order, faster than `numpy.unique` does."""
    ordered = np.sort(values)
    return ordered[starts_run(ordered)]


def is_among(wanted: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Mark the wanted values that occur in a sorted array."""
    if not len(ordered):
        return np.zeros(len(wanted), dtype=bool)
    return ordered[ordered[:-1].searchsorted(wanted)] == wanted


def pad_runs(offsets: np.ndarray, values: np.ndarray, fill: float) -> np.ndarray:
    """Return a matrix with a row for each run, filled up on the right.

    >>> pad_runs(np.array([0, 2, 3]), np.array([5, 6, 7]), -1).tolist()
    [[5, 6], [7, -1]]
    """
    sizes = offsets[1:] - offsets[:-1]
    real = np.arange(sizes.max(initial=0)) < sizes[:, None]
    matrix = np.full(real.shape, fill, dtype=values.dtype)
    matrix[real] = values
    return matrix


def new_codes(kept: np.ndarray, n: int) -> np.ndarray:
    """Return the position of each of n codes among those that are kept, or -1.

    >>> new_codes(np.array([0, 2]), 4)
    array([ 0, -1,  1, -1])
    """
    position = np.full(n, -1)
    position[kept] = np.arange(len(kept))
    return position


def pair_key(first: np.ndarray, second: np.ndarray | int) -> np.ndarray:
    """Pack two non-negative codes into one key that sorts as the pair does."""
    return (first.astype(np.int64, copy=False) << _SHIFT) | second


def split_key(key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Invert `pair_key`."""
    return key >> _SHIFT, key & _LOW_BITS


def stack(head: np.ndarray, tail: np.ndarray) -> Any:
    """Return something that reads as the two arrays' concatenation.

    >>> stack(np.arange(100_000), np.array([-1]))[np.array([2, 100_000])]
    array([ 2, -1])
    """
    if len(head) <= _MOST_COPIED or head.dtype != tail.dtype:
        return np.concatenate([head, tail])
    return Stacked(head, tail)


class Stacked(NDArrayOperatorsMixin):
    """Two arrays that read as one. Anything but taking rows joins them, once."""

    def __init__(self, head: np.ndarray, tail: np.ndarray) -> None:
        self.head, self.tail, self.dtype = head, tail, head.dtype
        self._joined: np.ndarray | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.head, self.tail)

    def __len__(self) -> int:
        return len(self.head) + len(self.tail)

    def __getitem__(self, rows: Any) -> Any:
        n = len(self.head)
        if isinstance(rows, slice) and rows.step is None:
            start, stop, _ = rows.indices(len(self))
            if stop <= n:
                return self.head[start:stop]
            if start >= n:
                return self.tail[start - n : stop - n]
        is_numbers = isinstance(rows, np.ndarray) and rows.dtype.kind == "i"
        if is_numbers and n > 0 and rows.min(initial=0) >= 0:
            values, late = self.head.take(rows, axis=0, mode="clip"), rows >= n
            values[late] = self.tail[rows[late] - n]
            return values
        return np.asarray(self)[rows]

    def take(self, rows: Any, axis: int | None = None) -> np.ndarray:
        return self[rows] if axis == 0 else np.asarray(self).take(rows, axis)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._joined is None:
            self._joined = np.concatenate([self.head, self.tail])
        return np.array(self._joined, dtype=dtype, copy=copy)

    def __array_ufunc__(
        self, ufunc: Any, method: str, *inputs: Any, **options: Any
    ) -> Any:
        arrays = (np.asarray(x) if isinstance(x, Stacked) else x for x in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)


def should_merge(n_recent: int, n_base: int, *, fewest: int, share: int = 16) -> bool:
    """Tell whether the additions exceed both ``fewest`` and ``n_base // share``."""
    return n_recent > max(fewest, n_base // share)
