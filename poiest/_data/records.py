"""Rows that come as dicts of plain values, as from JSON."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from poiest._data.table import CheckinTable
from poiest._primitives.moments import plain_time


class RecordTable(CheckinTable):
    """A `CheckinTable` of dicts, in which None is a gap and a row's label its position.

    It builds a DataFrame only to word an error.

    Examples
    --------
    >>> table = RecordTable([{"poi": 7, "lat": 48.1}, {"poi": "8"}])
    >>> table.ids("poi")[1].tolist(), table.numbers("lat", "").tolist()
    (['7', '8'], [48.1, nan])
    """

    def __init__(
        self,
        records: Sequence[Mapping[str, Any]],
        columns: Mapping[str, Any] | None = None,
        *,
        where: str | None = None,
    ) -> None:
        keys = {key: None for row in records for key in row if row[key] is not None}
        self.cells: dict[str, list[Any]] = {
            key: [row.get(key) for row in records] for key in keys
        }
        self._describe(self.cells, len(records), columns, where)

    @cached_property
    def frame(self) -> pd.DataFrame:  # type: ignore[override]
        return pd.DataFrame(self.cells, range(len(self)))

    def label(self, position: int) -> int:
        return position

    def column(self, role: str) -> pd.Series:
        if role not in self:
            return super().column(role)
        values = self.values(role)
        return pd.Series(values, dtype=values.dtype, copy=False)

    @cached_property
    def times(self) -> tuple[np.ndarray, bool]:
        read = [plain_time(cell) for cell in self.cells.get(self.name("time"), ())]
        kinds = {time and time[1] for time in read}
        if kinds not in ({True}, {False}):
            return super().times
        return np.array([time and time[0] for time in read]), kinds == {True}

    def ids(self, role: str) -> tuple[np.ndarray, pd.Index]:
        cells = self.cells[self.name(role)] if role in self else [None]
        if not all(cell and isinstance(cell, str) for cell in cells):
            return super().ids(role)
        codes: dict[Any, int] = {}
        given = np.array([codes.setdefault(cell, len(codes)) for cell in cells])
        return given, pd.Index(list(codes), dtype=object)

    def values(self, role: str) -> np.ndarray:
        if role not in self:
            return super().values(role)
        cells = self.cells[self.name(role)]
        kinds = set(map(type, cells))
        if role in ("user", "poi") and kinds >= {int, str}:
            cells = [None if cell is None else str(cell) for cell in cells]
        elif kinds == {int} and max(map(abs, cells)) < 2**63:
            return np.array(cells, dtype=np.int64)
        elif kinds == {bool}:
            return np.array(cells)
        elif kinds <= {int, float, type(None)} and role not in ("user", "poi"):
            return np.array(cells, dtype=float)
        return np.fromiter(cells, dtype=object, count=len(cells))
