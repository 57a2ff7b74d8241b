"""Who was forgotten, so that their old rows cannot bring them back."""

import hashlib
import secrets
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from poiest._primitives.arrays import expand_ranges
from poiest._primitives.frozen import Frozen
from poiest._primitives.ids import spell_id
from poiest._primitives.time import NO_TIME


def _nothing() -> np.ndarray:
    return np.empty(0, dtype=np.int64)


@dataclass(frozen=True, eq=False, repr=False)
class Forgotten(Frozen):
    """Salted hashes of ids, each with the periods in which their rows are old.

    Examples
    --------
    >>> forgotten = Forgotten().with_users(pd.Index([7]), 100)
    >>> forgotten.covers(pd.Index(["7", "7", "8"]), np.array([90, 110, 90])).tolist()
    [True, False, False]
    """

    salt: str = ""
    hashes: np.ndarray = field(default_factory=_nothing)  # sorted, one for each period
    since: np.ndarray = field(default_factory=_nothing)
    until: np.ndarray = field(default_factory=_nothing)

    def __len__(self) -> int:
        return len(self.hashes)

    def with_users(self, ids: pd.Index, until: Any, *, since: Any = NO_TIME) -> Self:
        """Add a period for each of some users; a bound may be the same for all."""
        salt = self.salt or secrets.token_hex(16)
        new = np.broadcast_arrays(_hashed(ids, salt), since, until)
        periods = np.hstack([[self.hashes, self.since, self.until], new])
        return type(self)(salt, *np.unique(periods, axis=1))

    def covers(self, ids: pd.Index, times: np.ndarray) -> np.ndarray:
        """Mark the rows, given by their users' ids and their times, that are old."""
        if not len(self):
            return np.zeros(len(ids), dtype=bool)
        user, distinct = ids.factorize()
        hashes = _hashed(distinct, self.salt)
        first, stop = (self.hashes.searchsorted(hashes, s) for s in ("left", "right"))
        row, period = expand_ranges(first[user], stop[user])
        within = (self.since[period] <= times[row]) & (times[row] <= self.until[period])
        return np.bincount(row[within], minlength=len(ids)) > 0


def _hashed(ids: pd.Index, salt: str) -> np.ndarray:
    digests = (
        hashlib.blake2b(f"{salt} {spell_id(value)}".encode(), digest_size=8).digest()
        for value in ids.tolist()
    )
    return np.frombuffer(b"".join(digests), dtype="<i8")
