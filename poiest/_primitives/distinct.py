"""Numbering the distinct codes of each run, and finding them again."""

import numpy as np

from poiest._primitives.arrays import offsets_of
from poiest._primitives.compiled import kernel, plain


class DistinctInRuns:
    """The distinct (run, code) pairs of flat runs, numbered as they first appear.

    Attributes
    ----------
    entry : ndarray of shape (n_items,)
        The number of each item's pair.
    first : ndarray of shape (n_entries,)
        The first item with each pair.
    code, run : ndarray of shape (n_entries,)
        The pairs.
    offsets : ndarray of shape (n_runs + 1,)
        Where each run's entries start.

    Examples
    --------
    >>> distinct = DistinctInRuns(np.array([0, 3, 4]), np.array([7, 2, 7, 7]))
    >>> distinct.entry.tolist(), distinct.find(np.array([1, 1]), np.array([7, 2])).tolist()
    ([0, 1, 0, 2], [2, -1])
    """

    def __init__(self, offsets: np.ndarray, codes: np.ndarray) -> None:
        offsets, codes = offsets.astype(np.int64), codes.astype(np.int64)
        # Each run has a hash table of its own, which stays in the processor's cache.
        sizes = offsets[1:] - offsets[:-1]
        self._tables = offsets_of(1 << np.frexp(1.5 * sizes)[1].astype(np.int64))
        self._slots = np.full(self._tables[-1], -1, dtype=np.int32)
        self.entry, first, code = np.empty((3, len(codes)), dtype=np.int64)
        n = _insert(offsets, codes, self._tables, self._slots, self.entry, first, code)
        self.first, self.code = first[:n], code[:n]
        self.offsets = self.first.searchsorted(offsets)
        self.run = np.arange(len(sizes)).repeat(self.offsets[1:] - self.offsets[:-1])

    def __len__(self) -> int:
        return len(self.code)

    def find(self, run: np.ndarray, code: np.ndarray) -> np.ndarray:
        """Return the number of each (run, code) pair, or -1."""
        entry = np.empty(len(code), dtype=np.int64)
        run, code = plain(run, np.int64), plain(code, np.int64)
        _find(run, code, self._tables, self._slots, self.code, entry)
        return entry

    def total(self, values: np.ndarray | None = None) -> np.ndarray:
        """Sum a value of each item over each entry; by default, count the items."""
        return np.bincount(self.entry, values, len(self))


@kernel
def _slot_of(
    wanted: int, start: int, stop: int, slots: np.ndarray, code: np.ndarray
) -> int:
    """Return the slot that holds a code, or else the empty one where it belongs."""
    mask = stop - start - 1
    slot = (wanted * 2654435761 >> 16) & mask
    while slots[start + slot] >= 0 and code[slots[start + slot]] != wanted:
        slot = (slot + 1) & mask
    return start + slot


@kernel
def _insert(
    offsets: np.ndarray,
    codes: np.ndarray,
    tables: np.ndarray,
    slots: np.ndarray,
    entry: np.ndarray,
    first: np.ndarray,
    code: np.ndarray,
) -> int:
    n = 0
    for run in range(len(offsets) - 1):
        for item in range(offsets[run], offsets[run + 1]):
            slot = _slot_of(codes[item], tables[run], tables[run + 1], slots, code)
            if slots[slot] < 0:
                slots[slot], first[n], code[n] = n, item, codes[item]
                n += 1
            entry[item] = slots[slot]
    return n


@kernel
def _find(
    run: np.ndarray,
    wanted: np.ndarray,
    tables: np.ndarray,
    slots: np.ndarray,
    code: np.ndarray,
    entry: np.ndarray,
) -> None:
    for i in range(len(run)):
        start, stop = tables[run[i]], tables[run[i] + 1]
        entry[i] = slots[_slot_of(wanted[i], start, stop, slots, code)]
