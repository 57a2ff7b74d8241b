"""Cutting sequences into the padded windows that a network reads."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._primitives.arrays import rank_in_run
from poiest._primitives.time import HOUR, MINUTE
from poiest.nn import Windows

PAIRS_IN_A_BATCH = 2**22


def tile(queries: Queries, n: int, last_size: np.ndarray | None = None) -> Queries:
    """Cut histories into windows of n check-ins, counting from their ends.

    ``last_size`` gives each history's latest window another size.
    """
    slack = np.zeros(len(queries), dtype=int) if last_size is None else n - last_size
    pieces = np.where(queries.length > 0, -(-(queries.length + slack) // n), 0)
    source = np.repeat(np.arange(len(queries)), pieces)
    stop = (queries.stop + slack)[source] - n * rank_in_run(source)
    return Queries(
        queries.user[source],
        np.maximum(stop - n, queries.start[source]),
        np.minimum(stop, queries.stop[source]),
    )


def padded_index(queries: Queries) -> np.ndarray:
    """Return (n_queries, n) indices of non-empty histories, the last one repeated."""
    steps = np.arange(queries.length.max())
    return np.minimum(queries.start[:, None] + steps, queries.stop[:, None] - 1)


def to_windows(X: Sequences, queries: Queries, device: Any = "cpu") -> Windows:
    """Return the last ``max_len`` check-ins of non-empty histories as tensors."""
    queries = queries.latest(X.max_len)
    index = padded_index(queries)
    poi = X.poi[index]
    arrays = (
        poi,
        X.time[index] // MINUTE,
        X.clock[index] // HOUR,
        X.pois.xyz[poi],
        queries.length,
        X.user_codes[queries.user],
    )
    return Windows(*(torch.from_numpy(array).to(device) for array in arrays))


def batches(queries: Queries, max_len: int, batch_size: int) -> Iterator[np.ndarray]:
    """Yield positions of queries, in batches of similar length and bounded memory."""
    length = np.minimum(queries.length, max_len)
    order = np.argsort(-length, kind="stable")
    while len(order):
        fits = max(1, PAIRS_IN_A_BATCH // max(1, int(length[order[0]])) ** 2)
        batch, order = np.split(order, [min(batch_size, fits)])
        yield batch
