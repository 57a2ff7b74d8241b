"""Refusing a network that would not fit in memory, before it is built."""

import numpy as np

from poiest._data.sequences import Sequences
from poiest._primitives.limits import (
    MAX_ACTIVATIONS,
    MAX_LAYER_WEIGHTS,
    MAX_TABLE_WEIGHTS,
)
from poiest._training.windows import PAIRS_IN_A_BATCH
from poiest.exceptions import InputError

_MATRICES_IN_A_LAYER = 5
_VECTORS_IN_A_LAYER = 16  # that training keeps for each check-in


def check_size(
    X: Sequences, dim: int, depth: int, batch_size: int, loss: str, n_negatives: int
) -> None:
    """Refuse settings whose product, rather than any one of them, is too large."""
    intervals = X.encoding.intervals
    rows = X.n_known + (2 * sum(intervals.table_sizes) if intervals else 0)
    length = min(X.max_len, int(np.diff(X.offsets).max()))
    windows = min(
        batch_size,
        max(PAIRS_IN_A_BATCH // length**2, 1),
        len(X.users) + len(X.poi) // length,
    )
    negatives = n_negatives * dim if loss == "bce" else n_negatives * (1 + dim / length)
    step = windows * length * (depth * _VECTORS_IN_A_LAYER * dim + negatives)
    for what, size, limit, lower in [
        ("embedding tables", rows * dim, MAX_TABLE_WEIGHTS, "dim or the table sizes"),
        (
            "layers",
            depth * _MATRICES_IN_A_LAYER * dim**2,
            MAX_LAYER_WEIGHTS,
            "dim or n_blocks",
        ),
        ("training step", step, MAX_ACTIVATIONS, "batch_size, dim or n_negatives"),
    ]:
        if size > limit:
            raise InputError(
                f"With dim={dim}, the network's {what} would hold {size:,.0f} numbers, "
                f"past the limit of {limit:,}.",
                f"Lower {lower}.",
                parameter="dim",
            )
