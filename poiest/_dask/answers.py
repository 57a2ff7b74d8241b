"""The lazy table that `predict_topk` returns."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from poiest._dask.partitions import (
    Split,
    exchange,
    id_hashes,
    is_dask_frame,
    open_partition,
    rows_by_target,
    shared,
    unpack,
)
from poiest._data.requests import Requests, is_by_id, request_table
from poiest._data.table import CheckinTable, as_pandas
from poiest._questions import NESTED
from poiest.exceptions import InputError, InputWarning

_CONFIG = threading.Lock()  # Dask's settings are global


class Piece(NamedTuple):
    """Some rows, and the number of their partition; a pandas table has none."""

    frame: pd.DataFrame
    partition: int | None


@dataclass(frozen=True)
class HistoryCutter:
    """Cuts a history into the pieces for n targets."""

    n: int
    columns: Mapping[str, Any] | None
    is_checkins: bool  # False if a step before the sequencer reads it, as with fixes
    wanted: np.ndarray | None  # the hashes of the only users who are asked about

    def __call__(self, part: Any, number: int | None) -> Iterator[tuple[int, Piece]]:
        table = open_partition(part, number, self.columns)
        if self.is_checkins and len(table):
            _check_cells(table)
        frame, hashes = table.frame, user_hashes(table)
        if self.wanted is not None and "user" in table:
            kept = np.isin(hashes, self.wanted)
            frame, hashes = frame[kept], hashes[kept]
        return _cut(frame, number, hashes, self.n)


def cut_requests(part: Any, number: int | None, n: int) -> Iterator[tuple[int, Piece]]:
    """Cut requests into the pieces for n targets."""
    table = request_table(part)
    if number is not None:
        _refuse_converted(table)
    return _cut(table.frame, number, user_hashes(table), n)


def user_hashes(table: CheckinTable) -> np.ndarray:
    """Return the hash of each row's user; without users, all are the same."""
    if "user" not in table:
        return np.zeros(len(table), dtype=np.uint64)
    return id_hashes(table.column("user").array)


class JoinedRequests(CheckinTable):
    """Pieces of requests as one table, whose rows are named as they were."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        super().__init__(joined(pieces), allow_empty=True, where="the requests")
        self.partitions = [p.partition for p in pieces for _ in range(len(p.frame))]

    def row_label(self, position: int) -> str:
        number = self.partitions[position]
        where = "" if number is None else f" of partition {number}"
        return f"row {self.label(position)!r}{where}"


def joined(pieces: Sequence[Piece]) -> pd.DataFrame:
    """Put pieces one after another."""
    return pd.concat([piece.frame for piece in pieces])


def _cut(
    frame: pd.DataFrame, number: int | None, hashes: np.ndarray, n: int
) -> Iterator[tuple[int, Piece]]:
    frame = _without_categories(frame)
    for target, rows in rows_by_target(hashes, n):
        yield target, Piece(frame.take(rows), number)


def _without_categories(frame: pd.DataFrame) -> pd.DataFrame:
    """Spell out categorical values, or every piece would carry all categories."""

    def plain(values: Any) -> Any:
        if not isinstance(values.dtype, pd.CategoricalDtype):
            return values
        dtype = object if values.hasnans else values.dtype.categories.dtype
        return values.astype(dtype)

    frame = frame.set_axis(plain(frame.index))
    for i in range(frame.shape[1]):
        frame.isetitem(i, plain(frame.iloc[:, i]).array)
    return frame


def _check_cells(table: CheckinTable) -> None:
    """Refuse bad cells while their rows can still be named by their partition."""
    table.users()
    table.ids("poi")
    _ = table.times
    table.ends()


def _refuse_converted(table: CheckinTable) -> None:
    for name in NESTED:
        column = table.optional(name)
        is_text = column is not None and isinstance(column.dtype, pd.StringDtype)
        if is_text and table.column(name).notna().any():
            raise InputError(
                f"{table.describe(name)} holds text, which is what Dask makes of lists "
                "and dicts by default.",
                "Pass the requests as a pandas table, or build the Dask one under "
                "dask.config.set({'dataframe.convert-string': False}).",
                column=name,
                parameter="requests",
            )


def lazy_ranked_table(
    steps: Any, answer: Callable[[Any, Requests], Any], options: dict[str, Any]
) -> Any:
    """Return the lazy result of ``answer``, for a history or requests in Dask."""
    import dask

    from poiest._dask.lazy_answer import LazyAnswer

    history, requests = options.pop("history"), options.pop("requests")
    if isinstance(at := options["at"], str) and at.strip().lower() == "now":
        options["at"] = pd.Timestamp.now("UTC")  # one instant for all partitions
    if not (history is None or is_dask_frame(history)):
        history = as_pandas(history)
    if not (requests is None or is_dask_frame(requests)):
        requests = request_table(requests).frame
    no_history = None if history is None else _no_rows(history)
    if is_dask_frame(history) and not steps.before:
        for role in ("poi", "time"):
            open_partition(no_history, None, steps.sequencer.columns).column(role)
    answerer = _Answerer(steps, answer, options, no_history)
    metas = _metas(answerer, history, requests)
    answer_pieces = dask.delayed(_answer_pieces, nout=2)
    task = partial(answer_pieces, shared(answerer), shared(metas))
    parts = [task(*pair) for pair in _paired_pieces(steps, history, requests)]
    ranked, skipped = map(_from_delayed, zip(*parts, strict=True), metas)
    reported = {"n_skipped": skipped["reason"].count(), "skipped": skipped}
    return LazyAnswer(ranked, reported if options["on_bad_requests"] == "skip" else {})


@dataclass(frozen=True)
class _Answerer:
    """The model and the options of a call, to which a worker adds its tables."""

    steps: Any
    rank: Callable[[Any, Requests], Any]
    options: dict[str, Any]
    no_history: pd.DataFrame | None

    def answer(
        self, history: pd.DataFrame | None, table: CheckinTable | None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the ranked POIs and the skipped requests of some users."""
        own = self._own_values(history, table) | {"history": history}
        requests = Requests(self.options | own, table)
        ranked = self.rank(self.steps, requests).table(requests)
        names = ["request", "user", "reason"]
        return ranked, pd.DataFrame(requests.skipped(), columns=names, dtype=object)

    @cached_property
    def _hashes(self) -> dict[str, np.ndarray]:
        """The hashes of the users, for each option that has a value for each user."""
        return {
            name: id_hashes(value.index.astype(object))
            for name, value in self.options.items()
            if is_by_id(value)
        }

    def _own_values(self, history: Any, table: CheckinTable | None) -> dict[str, Any]:
        """Return the options that are given by user, with only these users' values."""
        if (table is None or "user" not in table) and history is not None:
            table = open_partition(history, None, _history_columns(self.steps))
        if table is None or "user" not in table:
            return {}
        return {
            name: self.options[name][np.isin(hashes, user_hashes(table))]
            for name, hashes in self._hashes.items()
        }


def _answer_pieces(
    answerer: _Answerer,
    metas: tuple[pd.DataFrame, ...],
    history: list[Piece] | None,
    requests: list[Piece] | None,
) -> tuple[pd.DataFrame, ...]:
    if not (history if requests is None else requests):
        return metas
    tables = answerer.answer(
        joined(history) if history else answerer.no_history,
        JoinedRequests(requests) if requests else None,
    )
    if n_skipped := len(tables[1]):
        from distributed import warn  # reaches the client too

        problem = f"Skipped {n_skipped:,} bad request(s) in one partition."
        cure = "Compute the result's attrs['skipped'] to see why."
        warn(InputWarning(problem, cure, parameter="requests"))
    return tuple(
        table.reindex(columns=meta.columns).astype(meta.dtypes)
        for table, meta in zip(tables, metas, strict=True)
    )


def _metas(
    answerer: _Answerer, history: Any, requests: Any
) -> tuple[pd.DataFrame, ...]:
    """Answer no request at all, which checks the options and tells the columns."""
    table = request_table(pd.DataFrame() if requests is None else _no_rows(requests))
    # Any history may bring a candidate that the model does not know.
    unchecked = {} if history is None else {"candidates": None}
    checker = replace(answerer, options=answerer.options | unchecked)
    ranked, skipped = checker.answer(answerer.no_history, table)
    if requests is None:
        ranked = ranked.drop(columns="request")
    if "user" in table or history is None:
        user = _id_type(requests, None)
    else:
        user = _id_type(history, _history_columns(answerer.steps))
    types = {"user": user}
    poi = ranked["poi"].dtype
    if history is not None and poi.kind in "iu":  # a history may bring larger ids
        types["poi"] = "int64" if poi.itemsize < 8 else poi
    return ranked.astype(types), skipped


def _id_type(table: Any, columns: Mapping[str, Any] | None) -> Any:
    """Return the type of a table's user ids."""
    empty = open_partition(_no_rows(table), None, columns)
    if "user" not in empty:
        return object
    dtype = empty.column("user").dtype
    if not isinstance(dtype, pd.CategoricalDtype):
        return dtype
    # Dask may not know the categories, and then not their type either.
    for part in table.to_delayed() if is_dask_frame(table) else []:
        if len(row := part.head(1).compute()):
            dtype = open_partition(row, None, columns).column("user").dtype
            break
    return dtype.categories.dtype


def _history_columns(steps: Any) -> Mapping[str, Any] | None:
    """Return the column names by which the first step reads a history."""
    first = [*steps.before, steps.sequencer][0]
    columns = getattr(first, "columns", steps.sequencer.columns)
    return columns if isinstance(columns, Mapping) else None


def _paired_pieces(steps: Any, history: Any, requests: Any) -> list[tuple[Any, Any]]:
    """Return, for each partition of the result, its history and its requests."""
    import dask

    if history is None:
        parts = enumerate(requests.to_delayed())
        return [(None, dask.delayed(_whole)(part, number)) for number, part in parts]
    columns, wanted = _history_columns(steps), None
    n = max(t.npartitions for t in (history, requests) if is_dask_frame(t))
    if "user" not in open_partition(_no_rows(history), None, columns):
        n = 1
    if requests is not None and "user" not in request_table(_no_rows(requests)):
        n = 1
    elif isinstance(requests, pd.DataFrame) and not steps.before:
        wanted = np.unique(user_hashes(request_table(requests)))
    cutter = HistoryCutter(n, columns, not steps.before, wanted)
    histories = _pieces(history, n, cutter)
    asked = _pieces(requests, n, partial(cut_requests, n=n))
    return list(zip(histories, asked, strict=True))


def _pieces(table: Any, n: int, split: Split) -> list[Any]:
    import dask

    if table is None:
        return [None] * n
    if is_dask_frame(table):
        parts = exchange(table, n, shared(split)).to_delayed()
        return list(map(dask.delayed(unpack), parts))
    found = dict(split(table, None))
    return [shared([found[i]]) if i in found else [] for i in range(n)]


def _whole(requests: pd.DataFrame, number: int) -> list[Piece]:
    return [piece for _, piece in cut_requests(requests, number, 1)]


def _no_rows(table: Any) -> pd.DataFrame:
    return table._meta if is_dask_frame(table) else table.iloc[:0]


def _from_delayed(parts: Any, meta: pd.DataFrame) -> Any:
    import dask
    import dask.dataframe as dd

    with _CONFIG, dask.config.set({"dataframe.convert-string": False}):  # keeps ids
        return dd.from_delayed(list(parts), meta=meta)
