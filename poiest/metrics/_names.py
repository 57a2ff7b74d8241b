"""Ranking metrics by name."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from poiest._engine.ranking import ndcg
from poiest.exceptions import InputError


def metric_function(name: str) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from ranks to each target's value of a named metric."""
    if name == "mrr":
        return np.reciprocal
    match = re.fullmatch(r"(hit|recall|ndcg)@([1-9][0-9]*)", str(name))
    if match is None:
        raise InputError(
            f"Unknown metric {name!r}.",
            "Use 'mrr', or 'hit@k', 'recall@k' or 'ndcg@k' with a k of 1 or more.",
            parameter="metrics",
        )
    k = int(match[2])
    return (
        partial(ndcg, k=k) if match[1] == "ndcg" else lambda ranks: 1.0 * (ranks <= k)
    )
