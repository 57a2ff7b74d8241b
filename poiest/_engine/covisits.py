"""Which POIs share visitors."""

import numpy as np
from scipy import sparse

from poiest._data.sequences import Sequences
from poiest._primitives.arrays import offsets_of, run_offsets
from poiest._primitives.compiled import kernel
from poiest._primitives.selection import best_in_runs

N_NEIGHBOURS = 50
_PAIRS = 12_000_000


def reach_for(visitors: np.ndarray) -> int:
    """Return a ``reach`` that keeps the number of pairs within a budget."""
    return int(np.clip(_PAIRS // max(visitors.sum(), 1), 3, 64))


def count_covisits(X: Sequences, reach: int, min_people: int = 1) -> sparse.csr_array:
    """Sum, over users, a weight for each pair of known POIs that they both visited.

    Two POIs pair up when the user found them within ``reach`` discoveries of each
    other, which keeps the work linear. Someone with many places weighs less.
    """
    known = X.places.code < X.n_known
    poi, user = X.places.code[known], X.places.run[known]
    offsets, own = run_offsets(user, len(X.users)), np.arange(len(poi))
    start = np.maximum(own - reach, offsets[user])
    stop = np.minimum(own + reach + 1, offsets[user + 1])
    by_poi = np.argsort(poi, kind="stable")

    def summed(weight: np.ndarray) -> sparse.csr_array:
        size, n = int((stop - start).sum()), X.n_known
        other, total = np.empty(size, dtype=np.int32), np.empty(size, dtype=np.float32)
        sizes, slot = np.zeros(n, dtype=np.int64), np.full(n, -1)
        _sum_rows(by_poi, poi, start, stop, weight, slot, sizes, other, total)
        used = slice(sizes.sum())
        return sparse.csr_array((total[used], other[used], offsets_of(sizes)), (n, n))

    covisits = summed(1 / np.sqrt(np.diff(offsets)[user] + 5))
    if min_people > 1:
        covisits.data *= summed(np.ones(len(poi))).data >= min_people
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
    for own in by_poi:
        row = poi[own]
        for i in range(start[own], stop[own]):
            if i == own:
                continue
            if slot[poi[i]] < n - sizes[row]:
                slot[poi[i]], other[n], total[n] = n, poi[i], 0.0
                sizes[row] += 1
                n += 1
            total[slot[poi[i]]] += weight[own]
