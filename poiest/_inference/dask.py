"""Answering for the histories and requests in Dask DataFrames."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

# Takes a partition's history and requests, either of which may be None.
Answer = Callable[[pd.DataFrame | None, pd.DataFrame | None], pd.DataFrame]

_ORDER, _PART = "_poiest_row", "_poiest_part"


def is_dask_frame(table: Any) -> bool:
    """Tell without importing Dask, which is an extra."""
    return hasattr(table, "__dask_graph__") and hasattr(table, "map_partitions")


def by_user(table: Any, user: Any, n_partitions: int) -> Any:
    """Return partitions that hold whole users; `in_row_order` undoes the shuffle.

    A user lands in the same partition of any table, however their id is spelled.
    """
    numbered = table.map_partitions(
        _number_rows, user, meta=_number_rows(table._meta, user)
    )
    return numbered.shuffle(on=_PART, npartitions=n_partitions)


def in_row_order(part: pd.DataFrame) -> pd.DataFrame:
    """Return a partition of `by_user` with its rows and columns as they were."""
    return part.sort_values(_ORDER).drop(columns=[_ORDER, _PART])


def _number_rows(
    part: pd.DataFrame, user: Any, partition_info: Any = None
) -> pd.DataFrame:
    first = partition_info["number"] << 40 if partition_info else 0
    bucket = np.zeros(len(part), dtype=np.int64)
    if user in part.columns or user in part.index.names:
        ids = part[user] if user in part.columns else part.index.get_level_values(user)
        text = pd.Series(ids.to_numpy(object)).astype(str).str.removesuffix(".0")
        bucket = pd.util.hash_array(text.to_numpy(object)).view(np.int64)
    return part.assign(**{_ORDER: first + np.arange(len(part)), _PART: bucket})


def map_users(
    answer: Answer, history: Any, requests: Any, user: Any, meta: pd.DataFrame
) -> Any:
    """Lazily apply ``answer`` to partitions of whole users, with their requests."""
    import dask
    import dask.dataframe as dd

    n = max(t.npartitions for t in (history, requests) if is_dask_frame(t))
    if history is not None and user not in [*history.columns, history.index.name]:
        n = 1
    tables = [(history, user), (requests, "user")]
    for table, name in tables:
        if table is not None and name in table.columns:
            meta["user"] = _no_ids(table[name])
    parts = [_partitions(table, name, n) for table, name in tables]
    # As a task of its own, the model travels once and not with every partition.
    model = dask.delayed(_Answerer(answer, meta), traverse=False)
    answers = [dask.delayed(_apply)(model, *pair) for pair in zip(*parts, strict=True)]
    return dd.from_delayed(answers, meta=meta)


def _partitions(table: Any, user: Any, n: int) -> list[Any]:
    import dask
    import dask.dataframe as dd

    if table is None:
        return [None] * n
    if not is_dask_frame(table):
        with dask.config.set(
            {"dataframe.convert-string": False}
        ):  # keeps lists and dicts
            table = dd.from_pandas(table, npartitions=1, sort=False)
    return by_user(table, user, n).to_delayed()


def _no_ids(column: Any) -> Any:
    """Return no ids, of the type that an answer gives back for a column."""
    if is_dask_frame(column):
        categorical = isinstance(column.dtype, pd.CategoricalDtype)
        column = (column.cat.as_known() if categorical else column)._meta
    ids = column.iloc[:0]
    return (
        ids.cat.categories[:0] if isinstance(ids.dtype, pd.CategoricalDtype) else ids
    ).array


def _apply(answerer: "_Answerer", *parts: pd.DataFrame | None) -> pd.DataFrame:
    history, requests = (None if part is None else in_row_order(part) for part in parts)
    if not len(history if requests is None else requests):  # type: ignore[arg-type]
        return answerer.meta
    ranked = answerer.answer(history, requests)
    return ranked.reindex(columns=answerer.meta.columns).astype(answerer.meta.dtypes)


class _Answerer:
    def __init__(self, answer: Answer, meta: pd.DataFrame) -> None:
        self.answer, self.meta = answer, meta
