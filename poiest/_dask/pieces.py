"""Cutting histories and requests by user, and putting the pieces together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from poiest._dask.partitions import id_hashes, open_partition, rows_by_target
from poiest._data.requests import request_table
from poiest._data.table import CheckinTable
from poiest.exceptions import InputError


class Piece(NamedTuple):
    """Some rows, and the number of their partition; a pandas table has none."""

    frame: pd.DataFrame
    partition: int | None


@dataclass(frozen=True)
class HistoryCutter:
    """Cuts a history into the pieces for n targets."""

    n: int
    columns: Mapping[str, Any] | None
    is_checkins: bool  # rather than what a step before the sequencer reads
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
        return values.astype(
            object if values.hasnans else values.dtype.categories.dtype
        )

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
    for name in ("where", "candidates", "exclude", "max_per"):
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
