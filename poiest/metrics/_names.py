"""Ranking metrics by name."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pandas.api.types import is_list_like

from poiest._engine.ranking import ndcg
from poiest._primitives.parameters import LIST_LENGTH, check_parameter
from poiest.exceptions import InputError


def read_metrics(metrics: Any) -> list[str]:
    """Return the names of one metric or of several, as a list."""
    names = list(metrics) if is_list_like(metrics) else [metrics]
    if not names:
        raise InputError(
            "metrics is empty.", "Name one, such as 'ndcg@10'.", parameter="metrics"
        )
    for name in names:
        metric_function(name)
    return names


def read_cuts(k: Any) -> list[int]:
    """Return one cut-off or several, as a list."""
    given = k if is_list_like(k) else [k]
    return [check_parameter("k", cut, LIST_LENGTH) for cut in given]


def metric_function(name: str) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from ranks to each target's value of a named metric."""
    if str(name) == "mrr":
        return np.reciprocal
    match = re.fullmatch(r"(hit|recall|ndcg)@([1-9][0-9]{0,17})", str(name))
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
