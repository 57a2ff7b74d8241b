"""Which POIs share visitors."""

from typing import cast

import numpy as np
from scipy import sparse

from poiest._data.sequences import Change, Removal, Sequences
from poiest._primitives.arrays import offsets_of, run_offsets
from poiest._primitives.compiled import kernel
from poiest._primitives.selection import best_in_runs

N_NEIGHBOURS = 50
_PAIRS = 12_000_000


def reach_for(visitors: np.ndarray) -> int:
    """Return a ``reach`` that keeps the number of pairs within a budget."""
    return int(np.clip(_PAIRS // max(visitors.sum(), 1), 3, 64))


def count_covisits(
    X: Sequences, reach: int, min_people: int = 1, rows: np.ndarray | None = None
) -> sparse.csr_array:
    """Sum, over users, a weight for each pair of known POIs that they both visited.

    Two POIs pair up when the user found them within ``reach`` discoveries of each
    other, which keeps the work linear. Someone with many places weighs less. ``rows``
    marks the only POIs whose pairs are wanted.
    """
    known = X.places.code < X.n_known
    poi, user = X.places.code[known], X.places.run[known]
    own = np.arange(len(poi)) if rows is None else np.flatnonzero(rows[poi])
    offsets, own = (
        run_offsets(user, len(X.users)),
        own[np.argsort(poi[own], kind="stable")],
    )
    start = np.maximum(own - reach, offsets[user[own]])
    stop = np.minimum(own + reach + 1, offsets[user[own] + 1])

    def summed(weight: np.ndarray) -> sparse.csr_array:
        size, n = int((stop - start).sum()), X.n_known
        other, total = np.empty(size, dtype=np.int32), np.empty(size, dtype=np.float32)
        sizes, slot = np.zeros(n, dtype=np.int64), np.full(n, -1)
        _sum_rows(own, poi, start, stop, weight, slot, sizes, other, total)
        used = slice(sizes.sum())
        return sparse.csr_array((total[used], other[used], offsets_of(sizes)), (n, n))

    covisits = summed(1 / np.sqrt(np.diff(offsets)[user[own]] + 5))
    if min_people > 1:
        covisits.data *= summed(np.ones(len(own))).data >= min_people
        covisits.eliminate_zeros()
    return covisits


def nearest_neighbours(
    covisits: sparse.csr_array, visitors: np.ndarray
) -> sparse.csr_array:
    """Keep each POI's most similar POIs, by shared visitors over their own."""
    scale, offsets = visitors + 3.0, covisits.indptr
    similarity = covisits.data * (scale**-0.3)[covisits.indices]
    kept = best_in_runs(offsets, similarity, N_NEIGHBOURS, covisits.indices)
    sizes = np.minimum(np.diff(offsets), N_NEIGHBOURS)
    values = similarity[kept] * (scale**-0.5).repeat(sizes)
    arrays = values.astype(np.float32), covisits.indices[kept], offsets_of(sizes)
    return sparse.csr_array(arrays, covisits.shape)


def neighbours_after(
    removal: Removal, neighbours: sparse.csr_array
) -> sparse.csr_array:
    """Return the neighbours without some users, from the pairs that have a place of theirs.

    In any other pair nothing has changed. Their places have fewer visitors, and so can
    only rise in another POI's row.
    """
    X, before = removal.after, cast(Change, removal.change).before
    is_theirs = np.bincount(before.poi, minlength=before.n_known)[removal.pois] > 0
    of_theirs = count_covisits(X, reach_for(X.pois.visitors), rows=is_theirs)
    renewed = nearest_neighbours(of_theirs.maximum(of_theirs.T), X.pois.visitors)
    # Their places get new rows, and a POI that came with an update has no old one.
    old_row = np.where(
        is_theirs | (removal.pois >= neighbours.shape[0]), -1, removal.pois
    )
    new_column = removal.new_code.copy()
    new_column[removal.pois[is_theirs]] = -1
    size = neighbours.nnz + renewed.nnz
    merged = np.empty(size, np.float32), np.empty(size, np.int32), renewed.indptr.copy()
    old, new = ((m.data, m.indices, m.indptr) for m in (neighbours, renewed))
    _merge_rows(old, new, old_row, new_column, merged)
    return sparse.csr_array(merged, renewed.shape)


@kernel
def _merge_rows(
    old: tuple[np.ndarray, ...],
    new: tuple[np.ndarray, ...],
    old_row: np.ndarray,
    new_column: np.ndarray,
    merged: tuple[np.ndarray, ...],
) -> None:
    """Keep the best of two sparse matrices' rows, each of which has its best first."""
    (old_value, old_column, old_offsets), (value, column, offsets) = old, new
    n = 0
    for row, source in enumerate(old_row):
        i, stop = (
            (old_offsets[source], old_offsets[source + 1]) if source >= 0 else (0, 0)
        )
        j, most = offsets[row], n + N_NEIGHBOURS
        while n < most and (i < stop or j < offsets[row + 1]):
            if i < stop and (
                j == offsets[row + 1]
                or (old_value[i], column[j]) > (value[j], new_column[old_column[i]])
            ):
                merged[0][n], merged[1][n] = old_value[i], new_column[old_column[i]]
                n, i = n + (merged[1][n] >= 0), i + 1
            else:
                merged[0][n], merged[1][n] = value[j], column[j]
                n, j = n + 1, j + 1
        merged[2][row + 1] = n


@kernel
def _sum_rows(
    by_poi: np.ndarray,
    poi: np.ndarray,
    start: np.ndarray,
    stop: np.ndarray,
    weight: np.ndarray,
    slot: np.ndarray,
    sizes: np.ndarray,
    other: np.ndarray,
    total: np.ndarray,
) -> None:
    """Write each POI's row in turn; ``slot`` is where a partner was last written."""
    n = 0
    for j, own in enumerate(by_poi):
        row = poi[own]
        for i in range(start[j], stop[j]):
            if i == own:
                continue
            if slot[poi[i]] < n - sizes[row]:
                slot[poi[i]], other[n], total[n] = n, poi[i], 0.0
                sizes[row] += 1
                n += 1
            total[slot[poi[i]]] += weight[j]
