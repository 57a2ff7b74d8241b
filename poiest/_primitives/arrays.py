"""Operations on flat arrays that hold many runs end to end."""

import numpy as np


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    """Return where each run starts, followed by the total length."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def expand_ranges(start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate ``arange(start[i], stop[i])``; return each item's i, and the items.

    >>> expand_ranges(np.array([5, 0]), np.array([7, 1]))
    (array([0, 0, 1]), array([5, 6, 0]))
    """
    sizes = stop - start
    owner = np.repeat(np.arange(len(sizes)), sizes)
    return owner, np.arange(len(owner)) + (stop - np.cumsum(sizes))[owner]


def rank_in_run(owner: np.ndarray) -> np.ndarray:
    """Number the items of each run of equal values from 0; ``owner`` is sorted.

    >>> rank_in_run(np.array([3, 3, 3, 8, 9, 9]))
    array([0, 1, 2, 0, 0, 1])
    """
    index = np.arange(len(owner))
    first = np.diff(owner, prepend=owner[:1] - 1) != 0
    return index - np.maximum.accumulate(index * first)


def pair_key(first: np.ndarray, second: np.ndarray | int) -> np.ndarray:
    """Pack two non-negative codes into one key that sorts as the pair does."""
    return (first.astype(np.int64, copy=False) << 32) | second


def split_key(key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Invert `pair_key`."""
    return key >> 32, key & (2**32 - 1)


def best_in_group(group: np.ndarray, score: np.ndarray, n: int) -> np.ndarray:
    """Return the indices of each group's n best scores, by group and then by score.

    Groups are small non-negative integers. Earlier items win ties.

    >>> best_in_group(np.array([1, 0, 1, 1]), np.array([2.0, -1.0, 5.0, 2.0]), 2)
    array([1, 2, 0])
    """
    # A plain sort of packed keys is several times faster than lexsort, so it goes
    # first, to drop the items that fall short even when rounded to float32.
    bits = (score.astype(np.float32) + 0).view(np.int32).astype(np.int64)
    key = (group.astype(np.int64) << 33) - np.where(
        bits < 0, -(bits & (2**31 - 1)), bits
    )
    sizes = np.bincount(group)
    nth = np.cumsum(sizes) - np.maximum(sizes - n, 0) - 1
    close = np.flatnonzero(key <= np.sort(key)[nth[group]])
    order = close[np.lexsort((-score[close], group[close]))]
    return order[rank_in_run(group[order]) < n]
