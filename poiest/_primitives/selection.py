"""Selecting the best few items of each run."""

import numpy as np

from poiest._primitives.arrays import offsets_of, rank_in_run
from poiest._primitives.compiled import helper, kernel, plain

_MOST_INSERTED = 256  # for more, sorting is faster
_LOWEST = float(np.finfo(np.float64).min)


def best_in_runs(
    offsets: np.ndarray, score: np.ndarray, n: int, tie: np.ndarray | None = None
) -> np.ndarray:
    """Return the indices of each run's n best scores, by run and then by score.

    Of equal scores the lower ``tie`` wins, by default the earlier item. A score of
    -inf or NaN is never selected.

    >>> best_in_runs(np.array([0, 1, 4]), np.array([-1.0, 2.0, 5.0, 2.0]), 2)
    array([0, 2, 1])
    """
    tie = np.arange(len(score)) if tie is None else tie
    if n > _MOST_INSERTED:
        run = np.arange(len(offsets) - 1).repeat(np.diff(offsets))
        order = np.lexsort((tie, -score, run))
        return order[(rank_in_run(run) < n) & (score[order] > -np.inf)]
    best = np.empty(min(len(score), (len(offsets) - 1) * n), dtype=np.int64)
    arrays = (
        plain(offsets, np.int64),
        plain(score, np.float64),
        plain(tie, np.int64),
    )
    return best[: _insert_best(*arrays, n, best)]


def best_labels(
    offsets: np.ndarray, score: np.ndarray, label: np.ndarray, n: int
) -> np.ndarray:
    """Return the labels of each run's n best scores, by run and in no further order.

    It takes linear time. Labels are distinct within a run, and the lower wins a tie. A
    score of -inf or NaN is never selected.

    >>> score, label = np.array([-1.0, 2.0, 5.0, 2.0]), np.array([7, 9, 6, 8])
    >>> sorted(best_labels(np.array([0, 1, 4]), score, label, 2).tolist())
    [6, 7, 8]
    """
    room = min(len(score), len(offsets) * n) + 1
    best, given = np.empty(room, dtype=np.int64), plain(label, np.int64)
    offsets, score = plain(offsets, np.int64), plain(score, np.float64)
    return best[: _keep_best(offsets, score, given, n, np.empty(room), best)]


def log_sum_and_max(
    offsets: np.ndarray, logs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log of each run's summed exponentials, and its largest log.

    >>> log_sum_and_max(np.array([0, 0, 2]), np.log([1.0, 3.0]))[0].round(3).tolist()
    [-inf, 1.386]
    """
    total, largest = np.empty(len(offsets) - 1), np.empty(len(offsets) - 1)
    _log_sum_and_max(plain(offsets, np.int64), plain(logs, np.float64), total, largest)
    return total, largest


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
def merge_best(
    scores: np.ndarray, label: np.ndarray, best_score: np.ndarray, best: np.ndarray
) -> None:
    """Merge each row's scores, and their columns' labels, into its descending best."""
    for row in range(len(scores)):
        kept, labels = best_score[row], best[row]
        for start in range(0, scores.shape[1], 64):
            block, floor, n_above = scores[row, start : start + 64], kept[-1], 0
            for i in range(len(block)):  # many at a time, and most blocks end here
                n_above += block[i] > floor
            for i in range(len(block) if n_above else 0):
                slot = len(kept) - 1
                if block[i] > kept[slot]:
                    while slot and kept[slot - 1] < block[i]:
                        kept[slot], labels[slot] = kept[slot - 1], labels[slot - 1]
                        slot -= 1
                    kept[slot], labels[slot] = block[i], label[start + i]


@helper
def move_best_first(
    score: np.ndarray, label: np.ndarray, start: int, stop: int, n: int
) -> int:
    """Reorder a range so that it begins with its n best; return where those end.

    If others follow, the worst of the n is their last. This is quickselect, with a
    partition that has no branch to mispredict.
    """
    if stop - start <= n:
        return stop
    last, low, high = start + n - 1, start, stop - 1
    while low < high:
        pivot = low + (low * 7919 + high * 104729) % (high - low + 1)
        pivot_score, pivot_label = score[pivot], label[pivot]
        score[pivot], label[pivot] = score[high], label[high]
        ahead = np.uint64(low)  # unsigned indices skip the check for negative ones
        for i in range(np.uint64(low), np.uint64(high)):
            own_score, own_label = score[i], label[i]
            score[i], label[i] = score[ahead], label[ahead]
            score[ahead], label[ahead] = own_score, own_label
            wins_tie = (own_score == pivot_score) & (own_label < pivot_label)
            ahead += np.uint64((own_score > pivot_score) | wins_tie)
        split = np.int64(ahead)
        score[high], label[high] = score[split], label[split]
        score[split], label[split] = pivot_score, pivot_label
        if split <= last:
            low = split + 1  # type: ignore[assignment]
        if split >= last:
            high = split - 1  # type: ignore[assignment]
    return last + 1


@kernel
def _keep_best(
    offsets: np.ndarray,
    score: np.ndarray,
    label: np.ndarray,
    n: int,
    best_score: np.ndarray,
    best: np.ndarray,
) -> int:
    """Write each run's best; return how many there are.

    Whenever 2n are found, the n best are kept, and the worst of those is the new floor.
    """
    end = 0
    for run in range(len(offsets) - 1):
        start, floor = end, _LOWEST
        for item in range(offsets[run], offsets[run + 1]):
            best_score[end], best[end] = score[item], label[item]
            end += score[item] >= floor
            if end == start + 2 * n:
                end = move_best_first(best_score, best, start, end, n)
                floor = best_score[end - 1]
        end = move_best_first(best_score, best, start, end, n)
    return end


@kernel
def _log_sum_and_max(
    offsets: np.ndarray, logs: np.ndarray, total: np.ndarray, largest: np.ndarray
) -> None:
    for run in range(len(total)):
        most, summed = -np.inf, 0.0
        for item in range(offsets[run], offsets[run + 1]):
            most = max(most, logs[item])
        if most > -np.inf:
            for item in range(offsets[run], offsets[run + 1]):
                summed += np.exp(max(logs[item] - most, -50.0))
        total[run], largest[run] = most + np.log(summed), most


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
