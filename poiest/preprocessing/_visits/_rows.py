"""Fixes, stays and spans of time, as arrays of equal length.

``user`` holds positions in an index of ids, and times are microseconds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from poiest._primitives.arrays import pair_key, starts_run


@dataclass(frozen=True)
class TimedRows:
    """Rows that each belong to a user and begin at a time."""

    user: np.ndarray
    time: np.ndarray

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def __add__(self, other: Self) -> Self:
        return self.followed_by([other])

    def followed_by(self, others: Sequence[Self]) -> Self:
        """Return these rows, and then those of others."""
        parts = [rows for rows in (self, *others) if len(rows)]
        if len(parts) < 2:  # an empty part must not change the dtypes
            return (parts or [self])[0]
        columns = zip(*(vars(rows).values() for rows in parts), strict=True)
        return type(self)(*map(np.concatenate, columns))

    def grouped(self, label: np.ndarray) -> dict[int, Self]:
        """Return a copy of the rows of each label."""
        order = np.argsort(label, kind="stable")
        groups = np.split(order, np.flatnonzero(starts_run(label[order])))[1:]
        return {int(label[rows[0]]): self[rows] for rows in groups}

    def moments(self) -> pd.MultiIndex:
        """Return each row's pair of user and time."""
        return pd.MultiIndex.from_arrays([self.user, self.time])

    def order(self) -> np.ndarray:
        """Return the positions that sort the rows by user and time."""
        by_time = np.argsort(self.time)
        return by_time[np.argsort(self.user[by_time], kind="stable")]

    def is_ordered(self) -> bool:
        """Tell whether the rows are in order of user and time."""
        user, time = self.user, self.time
        same_user = user[1:] == user[:-1]
        follows = np.where(same_user, time[1:] >= time[:-1], user[1:] > user[:-1])
        return bool(follows.all())

    def without_users(self, gone: np.ndarray) -> Self:
        """Drop the rows of the users whom ``gone`` marks, and renumber the others."""
        kept = self[~gone[self.user]]
        code = np.cumsum(~gone, dtype=self.user.dtype) - 1
        return replace(kept, user=code[kept.user])


@dataclass(frozen=True)
class Fixes(TimedRows):
    """GPS fixes. ``accuracy`` is in metres, and ``utc_offset`` in minutes or NaN."""

    lat: np.ndarray
    lon: np.ndarray
    accuracy: np.ndarray
    device: np.ndarray
    utc_offset: np.ndarray

    @classmethod
    def empty(cls) -> Self:
        """Return no fixes."""
        kinds = np.int32, np.int64, float, float, np.float32, np.uint32, np.float32
        return cls(*(np.empty(0, kind) for kind in kinds))


@dataclass(frozen=True)
class Stays(TimedRows):
    """Stays, centred on the unit vectors ``xyz``. ``n_fixes`` is 0 for a given stay."""

    end: np.ndarray
    xyz: np.ndarray
    n_fixes: np.ndarray
    utc_offset: np.ndarray

    @classmethod
    def empty(cls) -> Self:
        """Return no stays."""
        none = np.empty(0, np.int64)
        xyz, utc_offset = np.empty((0, 3)), np.empty(0, np.float32)
        return cls(none.astype(np.int32), none, none, xyz, none, utc_offset)

    def chronological(self) -> np.ndarray:
        """Return an order that depends on neither the ids nor the order of rows."""
        return np.lexsort((*self.xyz.T, self.time))


@dataclass(frozen=True)
class Spans(TimedRows):
    """Stretches of users' time, from ``time`` to ``end``."""

    end: np.ndarray

    @classmethod
    def empty(cls) -> Self:
        """Return no spans."""
        return cls(*(np.empty(0, kind) for kind in (np.int32, np.int64, np.int64)))

    @classmethod
    def of_moments(cls, user: np.ndarray, time: np.ndarray, gap: int) -> Self:
        """Return the runs of sorted moments that are less than ``gap`` apart."""
        return cls(user, time, time)._bridged(time, gap)

    def united(self, gap: int) -> Self:
        """Return the spans in order, with those that are less than ``gap`` apart as one."""
        spans = self[self.order()]
        reach = pd.Series(spans.end).groupby(spans.user).cummax()
        return spans._bridged(reach.to_numpy(), gap)

    def locate(self, rows: TimedRows) -> tuple[np.ndarray, np.ndarray]:
        """Return how many of these sorted spans precede each row, and if one holds it."""
        # A time does not fit in a pair key, but its rank among the starts does.
        starts = np.sort(self.time)
        own, wanted = (
            pair_key(some.user, starts.searchsorted(some.time, "right"))
            for some in (self, rows)
        )
        n_before = own.searchsorted(wanted, "right")
        last = self[n_before - 1]
        holds = (n_before > 0) & (last.user == rows.user) & (rows.time <= last.end)
        return n_before, holds

    def _bridged(self, reach: np.ndarray, gap: int) -> Self:
        is_first = starts_run(self.user)
        is_first[1:] |= self.time[1:] - reach[:-1] >= gap
        is_last = np.roll(is_first, -1)
        return type(self)(self.user[is_first], self.time[is_first], reach[is_last])
