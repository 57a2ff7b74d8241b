"""Answering for the histories in a Dask DataFrame."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

_ORDER = "_poiest_row"


def is_dask_frame(table: Any) -> bool:
    """Tell without importing Dask, which is an extra."""
    return hasattr(table, "__dask_graph__") and hasattr(table, "map_partitions")


def map_users(
    answer: Callable[[pd.DataFrame], pd.DataFrame],
    history: Any,
    user: Any,
    meta: pd.DataFrame,
) -> Any:
    """Lazily apply ``answer`` to partitions that hold whole users, in their row order."""
    import dask

    numbered = history.map_partitions(_number_rows, meta=_number_rows(history._meta))
    if user in history.columns:
        if isinstance(history.dtypes[user], pd.CategoricalDtype):
            numbered[user] = numbered[user].cat.as_known()
            meta["user"] = numbered[user].cat.categories[:0]
        else:
            meta["user"] = history._meta[user].array
        numbered = numbered.shuffle(on=user)
    else:
        numbered = numbered.repartition(npartitions=1)
    # As a task of its own, the model travels once and not with every partition.
    model = dask.delayed(_Answerer(answer, meta), traverse=False)
    return numbered.map_partitions(_apply, model, meta=meta, clear_divisions=True)


def _number_rows(part: pd.DataFrame, partition_info: Any = None) -> pd.DataFrame:
    first = partition_info["number"] << 40 if partition_info else 0
    return part.assign(**{_ORDER: first + np.arange(len(part))})


def _apply(part: pd.DataFrame, answerer: "_Answerer") -> pd.DataFrame:
    if not len(part):
        return answerer.meta
    ranked = answerer.answer(part.sort_values(_ORDER).drop(columns=_ORDER))
    return ranked[answerer.meta.columns].astype(answerer.meta.dtypes)


class _Answerer:
    def __init__(
        self, answer: Callable[[pd.DataFrame], pd.DataFrame], meta: pd.DataFrame
    ) -> None:
        self.answer, self.meta = answer, meta
