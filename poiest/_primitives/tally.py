"""A sparse table of numbers for pairs of codes, which is cheap to add to."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from poiest._primitives.arrays import (
    expand_ranges,
    pair_key,
    run_offsets,
    sorted_distinct,
    split_key,
    starts_run,
)
from poiest._primitives.compiled import kernel
from poiest._primitives.frozen import Frozen

_FEWEST_MERGED = 20_000


@dataclass(frozen=True, eq=False, repr=False)
class _Layer(Frozen):
    """Values under sorted, distinct pair keys."""

    keys: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    values: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(cls, keys: np.ndarray, values: np.ndarray) -> Self:
        """Sum the values of equal keys, and leave out sums of zero."""
        order = np.argsort(keys, kind="stable")
        keys, values = keys[order], values[order].astype(float)
        first = np.flatnonzero(starts_run(keys))
        sums = np.add.reduceat(values, first)
        return cls(keys[first][sums != 0], sums[sums != 0])

    def plus(self, other: "_Layer") -> Self:
        keys = np.concatenate([self.keys, other.keys])
        return self.of(keys, np.concatenate([self.values, other.values]))

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each first code's keys start."""
        first = self.keys >> 32
        return run_offsets(first, int(first.max(initial=-1)) + 1)

    @cached_property
    def running(self) -> np.ndarray:
        """The sum of the values before each position."""
        return np.append(0, self.values.cumsum())


@dataclass(frozen=True, eq=False, repr=False)
class Tally(Frozen):
    """Numbers for (first, second) pairs of non-negative codes; most are zero.

    Additions go to a small second layer, so their cost does not grow with the table.

    Examples
    --------
    >>> moves = Tally.count(np.array([0, 0, 1]), np.array([1, 1, 0]))
    >>> (moves + moves).get(np.array([0, 5]), np.array([1, 1])).tolist()
    [4.0, 0.0]
    """

    settled: _Layer = field(default_factory=_Layer)
    recent: _Layer = field(default_factory=_Layer)

    @classmethod
    def of(cls, first: np.ndarray, second: np.ndarray, values: np.ndarray) -> Self:
        """Sum the values of each pair."""
        return cls(_Layer.of(pair_key(first, second), values))

    @classmethod
    def count(cls, first: np.ndarray, second: np.ndarray | int) -> Self:
        """Count how often each pair occurs."""
        keys, counts = np.unique(pair_key(first, second), return_counts=True)
        return cls(_Layer(keys, counts.astype(float)))

    @classmethod
    def count_people(
        cls, first: np.ndarray, second: np.ndarray, user: np.ndarray
    ) -> Self:
        """Count the distinct users of each pair."""
        keys, pair = np.unique(pair_key(first, second), return_inverse=True)
        people = np.bincount(sorted_distinct(pair_key(pair, user)) >> 32)
        return cls(_Layer(keys, people.astype(float)))

    def __add__(self, other: "Tally") -> Self:
        recent = self.recent.plus(other._merged())
        if len(recent.keys) > max(_FEWEST_MERGED, len(self.settled.keys) // 16):
            return type(self)(self.settled.plus(recent))
        return type(self)(self.settled, recent)

    def __sub__(self, other: "Tally") -> Self:
        layer = other._merged()
        return self + Tally(_Layer(layer.keys, -layer.values))

    def _merged(self) -> _Layer:
        return self.settled.plus(self.recent) if len(self.recent.keys) else self.settled

    def items(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the first codes, second codes and numbers that are not zero."""
        layer = self._merged()
        return *split_key(layer.keys), layer.values

    def where(self, kept: np.ndarray) -> Self:
        """Keep the `items` that a mask marks."""
        layer = self._merged()
        return type(self)(_Layer(layer.keys[kept], layer.values[kept]))

    def get(self, first: np.ndarray, second: np.ndarray | int) -> np.ndarray:
        """Return the numbers of pairs."""
        keys, layer = pair_key(first, second), self.settled
        values = np.empty(len(keys))
        _get(layer.starts, layer.keys, layer.values, keys, values)
        if len(self.recent.keys):
            at = self.recent.keys[:-1].searchsorted(keys)
            values += self.recent.values[at] * (self.recent.keys[at] == keys)
        return values

    def below(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return a running total, whose differences sum a range of second codes."""
        keys, layer = pair_key(first, second), self.settled
        totals = np.empty(len(keys))
        _below(layer.starts, layer.keys, layer.running, keys, totals)
        if len(self.recent.keys):
            totals += self.recent.running[self.recent.keys.searchsorted(keys)]
        return totals

    def rows(self, first: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the position in ``first``, second code and number of its pairs."""
        parts = []
        for layer in (self.settled, self.recent)[: 1 + bool(len(self.recent.keys))]:
            bounds = (
                layer.keys.searchsorted(code << 32) for code in (first, first + 1)
            )
            owner, index = expand_ranges(*bounds)
            parts.append((owner, layer.keys[index] & (2**32 - 1), layer.values[index]))
        if len(parts) == 1:
            return parts[0]
        return Tally.of(*map(np.concatenate, zip(*parts, strict=True))).items()


@kernel
def _position(starts: np.ndarray, keys: np.ndarray, key: int) -> int:
    """Bisect the keys that share the first code of ``key``."""
    first = key >> 32
    if first >= len(starts) - 1:
        return len(keys)
    low, size = starts[first], starts[first + 1] - starts[first]
    while size > 1:
        half = size >> 1
        low += half * (keys[low + half - 1] < key)
        size -= half
    return low + (size > 0 and keys[low] < key)


@kernel
def _get(
    starts: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    wanted: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(wanted)):
        at = _position(starts, keys, wanted[i])
        out[i] = values[at] if at < len(keys) and keys[at] == wanted[i] else 0.0


@kernel
def _below(
    starts: np.ndarray,
    keys: np.ndarray,
    running: np.ndarray,
    wanted: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(wanted)):
        out[i] = running[_position(starts, keys, wanted[i])]
