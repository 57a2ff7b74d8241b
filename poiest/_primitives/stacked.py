"""A long array followed by a few more rows, without copying it."""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

_MOST_COPIED = 20_000


def stack(head: np.ndarray, tail: np.ndarray) -> Any:
    """Return something that reads as the two arrays' concatenation.

    >>> stack(np.arange(100_000), np.array([-1]))[np.array([2, 100_000])]
    array([ 2, -1])
    """
    if len(head) <= _MOST_COPIED or head.dtype != tail.dtype:
        return np.concatenate([head, tail])
    return Stacked(head, tail)


class Stacked(NDArrayOperatorsMixin):
    """Reading rows by their numbers is cheap; anything else joins the arrays once."""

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
            if stop <= n or start >= n:
                return (
                    self.head[start:stop]
                    if stop <= n
                    else self.tail[start - n : stop - n]
                )
        elif (
            isinstance(rows, np.ndarray)
            and rows.dtype.kind == "i"
            and rows.min(initial=0) >= 0
        ):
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
