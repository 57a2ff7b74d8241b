"""Selecting the best few items of each run."""

import numpy as np

from poiest._primitives.arrays import offsets_of, rank_in_run
from poiest._primitives.compiled import kernel, plain

_MOST_INSERTED = 256  # for more, sorting is faster


def best_in_runs(
    offsets: np.ndarray, score: np.ndarray, n: int, tie: np.ndarray | None = None
) -> np.ndarray:
    """Return the indices of each run's n best scores, by run and then by score.

    Of equal scores the lower ``tie`` wins, by default the earlier item. A score of
    -inf or NaN is never selected.

    >>> best_in_runs(np.array([0, 1, 4]), np.array([-1.0, 2.0, 5.0, 2.0]), 2)
    array([0, 2, 1])
    """
    sizes = offsets[1:] - offsets[:-1]
    tie = np.arange(len(score)) if tie is None else tie
    if n > _MOST_INSERTED:
        run = np.arange(len(sizes)).repeat(sizes)
        order = np.lexsort((tie, -score, run))
        return order[(rank_in_run(run) < n) & (score[order] > -np.inf)]
    best = np.empty(np.minimum(sizes, n).sum(), dtype=np.int64)
    arrays = (
        plain(offsets, np.int64),
        plain(score, np.float64),
        plain(tie, np.int64),
    )
    return best[: _insert_best(*arrays, n, best)]


def best_in_group(group: np.ndarray, score: np.ndarray, n: int) -> np.ndarray:
    """Return `best_in_runs` for items in any order, labelled by their group's number.

    >>> best_in_group(np.array([1, 0, 1, 1]), np.array([2.0, -1.0, 5.0, 2.0]), 2)
    array([1, 2, 0])
    """
    order = np.argsort(group, kind="stable")
    return order[best_in_runs(offsets_of(np.bincount(group)), score[order], n)]


def best_in_rows(scores: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column of each row's n best scores above -inf, best first."""
    n_rows, width = scores.shape
    if n <= _MOST_INSERTED and width <= 16 * _MOST_INSERTED:
        best = best_in_runs(np.arange(n_rows + 1) * width, scores.ravel(), n)
        return np.divmod(best, max(width, 1))
    # No score below the n-th largest of the blocks' maxima can be among the best.
    floor = np.full((n_rows, 1), np.finfo(scores.dtype).min)
    if (block := width // (4 * n)) > 1:
        blocks = scores[:, : 4 * n * block].reshape(n_rows, 4 * n, block)
        maxima = np.fmax.reduce(blocks, axis=2, initial=-np.inf)
        floor = np.maximum(floor, np.sort(maxima, axis=1)[:, [-n]])
    close = np.flatnonzero(scores >= floor)
    offsets = close.searchsorted(np.arange(n_rows + 1) * width)
    return np.divmod(close[best_in_runs(offsets, scores.ravel()[close], n)], width)


@kernel
def _insert_best(
    offsets: np.ndarray, score: np.ndarray, tie: np.ndarray, n: int, best: np.ndarray
) -> int:
    """Keep each run's best in order by insertion; return how many were written."""
    end = 0
    for run in range(len(offsets) - 1):
        start = end
        for item in range(offsets[run], offsets[run + 1]):
            if not score[item] > -np.inf:
                continue
            slot = end
            while slot > start:
                rival = best[slot - 1]
                if score[rival] > score[item] or (
                    score[rival] == score[item] and tie[rival] <= tie[item]
                ):
                    break
                if slot < start + n:
                    best[slot] = rival
                slot -= 1
            if slot < start + n:
                best[slot] = item
                end = min(end + 1, start + n)
    return end
