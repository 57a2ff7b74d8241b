"""Numbering the distinct codes of each run, and finding them again."""

import numpy as np

from poiest._primitives.compiled import helper, kernel, plain

_ROOM = 4  # slots for each item
_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - 2**64  # in 64 bits, which spreads codes evenly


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
        self._item_offsets = offsets = offsets.astype(np.int64)
        # Each run has a hash table of its own, which stays in the processor's cache.
        self._slots = np.empty(_ROOM * len(codes) + len(offsets), dtype=np.int32)
        self.entry, self.offsets = np.empty(len(codes), np.int64), offsets.copy()
        pairs = np.empty((3, len(codes) + 1), dtype=np.int64)
        codes = plain(codes, np.int64)
        n = _insert(offsets, codes, self._slots, self.entry, self.offsets, pairs)
        self.first, self.code, self.run = pairs[0, :n], pairs[1, :n], pairs[2, :n]
        self._codes = pairs[1]  # has a spare item, so that an empty slot can index it

    def __len__(self) -> int:
        return len(self.code)

    def find(self, run: np.ndarray, code: np.ndarray) -> np.ndarray:
        """Return the number of each (run, code) pair, or -1."""
        entry = np.empty(len(code), dtype=np.int64)
        run, code = plain(run, np.int64), plain(code, np.int64)
        _find(run, code, self._item_offsets, self._slots, self._codes, entry)
        return entry

    def total(self, values: np.ndarray | None = None) -> np.ndarray:
        """Sum a value of each item over each entry; by default, count the items."""
        return np.bincount(self.entry, values, len(self))


@helper
def _table_of(run: int, offsets: np.ndarray) -> tuple[int, int]:
    """Return where a run's slots start and stop."""
    return _ROOM * offsets[run] + run, _ROOM * offsets[run + 1] + run + 1


@helper
def _slot_of(
    wanted: int, start: int, stop: int, slots: np.ndarray, code: np.ndarray
) -> int:
    """Return the slot that holds a code, or else the empty one where it belongs."""
    hashed = (wanted * _GOLDEN_RATIO >> 33) & (2**31 - 1)
    slot = start + (hashed * (stop - start) >> 31)
    # Both ways to stop are one test, which is easy to predict. An empty slot is -1.
    while (code[slots[slot]] ^ wanted) & ~(slots[slot] >> 31):
        slot = slot + 1 if slot + 1 < stop else start
    return slot


@kernel
def _insert(
    offsets: np.ndarray,
    codes: np.ndarray,
    slots: np.ndarray,
    entry: np.ndarray,
    entry_offsets: np.ndarray,
    pairs: np.ndarray,
) -> int:
    n, first, code, runs = 0, pairs[0], pairs[1], pairs[2]
    for slot in range(len(slots)):
        slots[slot] = -1
    for run in range(len(offsets) - 1):
        start, stop = _table_of(run, offsets)
        for item in range(offsets[run], offsets[run + 1]):
            slot = _slot_of(codes[item], start, stop, slots, code)
            is_new = slots[slot] < 0
            first[n], code[n], runs[n] = item, codes[item], run  # kept only if new
            slots[slot] += is_new * (n + 1)
            entry[item], n = slots[slot], n + is_new
        entry_offsets[run + 1] = n
    return n


@kernel
def _find(
    run: np.ndarray,
    wanted: np.ndarray,
    offsets: np.ndarray,
    slots: np.ndarray,
    code: np.ndarray,
    entry: np.ndarray,
) -> None:
    for i in range(len(run)):
        start, stop = _table_of(run[i], offsets)
        entry[i] = slots[_slot_of(wanted[i], start, stop, slots, code)]
