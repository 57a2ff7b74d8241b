"""A sparse table of numbers for pairs of codes, which is cheap to add to."""

import operator
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from poiest._primitives.arrays import (
    expand_ranges,
    pair_key,
    run_offsets,
    should_merge,
    sorted_distinct,
    split_key,
    starts_run,
)
from poiest._primitives.compiled import kernel
from poiest._primitives.frozen import Frozen

_AT_ONCE = 64  # binary searches that take their steps together
_SPARSEST = 16  # cells for each value, in a table that is kept as a matrix
_ITSELF_AND_NEXT = np.array([[0], [1]])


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

    def plus(self, other: "_Layer") -> "_Layer":
        """Add another layer, at the cost of a copy if it is a small one."""
        if not len(self.keys):
            return other
        at = self.keys.searchsorted(other.keys)
        is_new = self.keys.take(at, mode="clip") != other.keys
        keys, values = self.keys, self.values.copy()
        values[at[~is_new]] += other.values[~is_new]
        if is_new.any():
            keys = np.insert(keys, at[is_new], other.keys[is_new])
            values = np.insert(values, at[is_new], other.values[is_new])
        kept = values != 0
        return _Layer(keys, values) if kept.all() else _Layer(keys[kept], values[kept])

    def look_up(self, keys: np.ndarray, exactly: bool) -> np.ndarray:
        """Return the keys' values or, if not ``exactly``, the sums of all lower keys'."""
        found = np.empty(keys.shape)
        if exactly and self._table is not None:
            _read_table(self._table, keys.ravel(), found.ravel())
            return found
        starts, second, values = self._padded
        values = values if exactly else self.running
        cursors = np.empty((3, _AT_ONCE), dtype=np.uint64)
        _bisect(starts, second, values, keys.ravel(), exactly, cursors, found.ravel())
        return found

    @cached_property
    def _table(self) -> np.ndarray | None:
        """The values as a matrix with a blank margin, if that is small and loses nothing."""
        first, second = split_key(self.keys)
        shape = int(first.max(initial=0)) + 2, int(second.max(initial=0)) + 2
        short = self.values.astype(np.float32)
        if shape[0] * shape[1] > _SPARSEST * len(short) or (short != self.values).any():
            return None
        table = np.zeros(shape, dtype=np.float32)
        table[first, second] = short
        return table

    @cached_property
    def _padded(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each first code's start, the second codes and the values, with a spare item."""
        first, second = split_key(self.keys)
        starts = run_offsets(first, int(first.max(initial=-1)) + 2).astype(np.uint64)
        return starts, np.append(second, 0).astype(np.uint32), np.append(self.values, 0)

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
        if should_merge(len(recent.keys), len(self.settled.keys), fewest=20_000):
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

    def renumbered(self, new_code: np.ndarray, *, both: bool = False) -> Self:
        """Replace the first codes, or ``both``, keeping their order; -1 drops a pair."""
        layer = self._merged()
        keys, values = np.empty_like(layer.keys), np.empty_like(layer.values)
        n = _renumber(layer.keys, layer.values, new_code, both, keys, values)
        return type(self)(_Layer(keys[:n], values[:n]))

    def get(self, first: np.ndarray, second: np.ndarray | int) -> np.ndarray:
        """Return the numbers of pairs."""
        return self.of_keys(pair_key(first, second))

    def of_keys(self, keys: np.ndarray) -> np.ndarray:
        """Return the numbers of pairs that `pair_key` has packed."""
        values = self.settled.look_up(keys, True)
        if len(self.recent.keys):
            at = self.recent.keys[:-1].searchsorted(keys)
            values += self.recent.values[at] * (self.recent.keys[at] == keys)
        return values

    def below(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the sum over all lower pairs; two such sums give that of a range."""
        keys = pair_key(first, second)
        totals = self.settled.look_up(keys, False)
        if len(self.recent.keys):
            totals += self.recent.running[self.recent.keys.searchsorted(keys)]
        return totals

    def rows(self, first: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return all pairs of some first codes: position in ``first``, second, number."""
        parts, bounds = [], pair_key(first + _ITSELF_AND_NEXT, 0)
        for layer in (self.settled, self.recent)[: 1 + bool(len(self.recent.keys))]:
            start_and_stop = layer.keys.searchsorted(bounds)
            owner, index = expand_ranges(start_and_stop[0], start_and_stop[1])
            parts.append((owner, split_key(layer.keys[index])[1], layer.values[index]))
        if len(parts) == 1:
            return parts[0]
        return Tally.of(*map(np.concatenate, zip(*parts, strict=True))).items()


class Tallies:
    """A dataclass whose fields are sums over users, so that two can be added."""

    # The names of the tallies whose second codes are POIs too.
    of_two_pois: ClassVar[tuple[str, ...]] = ()

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(operator.add, vars(self).values(), vars(other).values()))

    def __sub__(self, other: Self) -> Self:
        return type(self)(*map(operator.sub, vars(self).values(), vars(other).values()))

    def renumbered(self, new_code: np.ndarray, *, both: bool = False) -> Self:
        """Give the POIs new codes in the same order; -1 drops a POI."""
        parts = {
            name: part.renumbered(new_code, both=name in self.of_two_pois)
            for name, part in vars(self).items()
            if isinstance(part, Tally | Tallies)
        }
        return type(self)(**vars(self) | parts)


@kernel
def _renumber(
    keys: np.ndarray,
    values: np.ndarray,
    new_code: np.ndarray,
    both: bool,
    new_keys: np.ndarray,
    new_values: np.ndarray,
) -> int:
    n = 0
    for i in range(len(keys)):
        first, second = new_code[keys[i] >> 32], keys[i] & 0xFFFFFFFF
        second = new_code[second] if both else second
        new_keys[n], new_values[n] = first << 32 | second, values[i]
        n += first >= 0 and second >= 0
    return n


@kernel
def _read_table(table: np.ndarray, keys: np.ndarray, found: np.ndarray) -> None:
    last_row, last_column = table.shape[0] - 1, table.shape[1] - 1
    for i in range(len(keys)):
        row, column = keys[i] >> 32, keys[i] & 0xFFFFFFFF
        found[i] = table[min(row, last_row), min(column, last_column)]


@kernel
def _bisect(
    starts: np.ndarray,
    second: np.ndarray,
    values: np.ndarray,
    keys: np.ndarray,
    exactly: bool,
    cursors: np.ndarray,
    found: np.ndarray,
) -> None:
    """Fill in `_Layer.look_up` by a binary search for each key.

    Many searches take each step together, so that their waits for memory overlap.
    """
    low, size, wanted, one = cursors[0], cursors[1], cursors[2], np.uint64(1)
    for start in range(0, len(keys), _AT_ONCE):
        n, largest = min(_AT_ONCE, len(keys) - start), np.uint64(0)
        for i in range(n):
            first = min(keys[start + i] >> 32, len(starts) - 2)
            low[i], size[i] = starts[first], starts[first + 1] - starts[first]
            wanted[i], largest = keys[start + i] & 0xFFFFFFFF, max(largest, size[i])
        while largest > one:
            for i in range(n):
                half = size[i] >> one
                low[i] += half * np.uint64(second[low[i] + half] <= wanted[i])
                size[i] -= half
            largest -= largest >> one
        for i in range(n):  # low is now the last code up to the wanted one, if any
            if exactly:
                is_there = (size[i] > 0) & (second[low[i]] == wanted[i])
                found[start + i] = values[low[i]] * is_there
            else:
                is_below = (size[i] > 0) & (second[low[i]] < wanted[i])
                found[start + i] = values[low[i] + np.uint64(is_below)]
