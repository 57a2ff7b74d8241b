"""Who was forgotten, so that their old rows cannot bring them back."""

import hashlib
import secrets
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from poiest._primitives.frozen import Frozen
from poiest._primitives.ids import spell_id
from poiest._primitives.time import NO_TIME


def _nothing() -> np.ndarray:
    return np.empty(0, dtype=np.int64)


@dataclass(frozen=True, eq=False, repr=False)
class Forgotten(Frozen):
    """Salted hashes of ids, each with the time up to which their rows are old.

    Examples
    --------
    >>> forgotten = Forgotten().with_users(pd.Index([7]), 100)
    >>> forgotten.covers(pd.Index(["7", "7", "8"]), np.array([90, 110, 90])).tolist()
    [True, False, False]
    """

    salt: str = ""
    hashes: np.ndarray = field(default_factory=_nothing)  # sorted
    until: np.ndarray = field(default_factory=_nothing)

    def __len__(self) -> int:
        return len(self.hashes)

    def with_users(self, ids: pd.Index, until: Any) -> Self:
        """Add users, with one time for all or one for each."""
        salt = self.salt or secrets.token_hex(16)
        hashes, entry = np.unique(
            np.append(self.hashes, _hashed(ids, salt)), return_inverse=True
        )
        latest = np.full(len(hashes), NO_TIME)
        times = np.append(self.until, np.broadcast_to(until, len(ids)))
        np.maximum.at(latest, entry, times)
        return type(self)(salt, hashes, latest)

    def covers(self, ids: pd.Index, times: np.ndarray) -> np.ndarray:
        """Mark the rows, given by their users' ids and their times, that are old."""
        if not len(self):
            return np.zeros(len(ids), dtype=bool)
        user, distinct = ids.factorize()
        hashes = _hashed(distinct, self.salt)
        at = self.hashes[:-1].searchsorted(hashes)
        return (self.hashes[at] == hashes)[user] & (times <= self.until[at][user])


def _hashed(ids: pd.Index, salt: str) -> np.ndarray:
    digests = (
        hashlib.blake2b(f"{salt} {spell_id(value)}".encode(), digest_size=8).digest()
        for value in ids.tolist()
    )
    return np.frombuffer(b"".join(digests), dtype="<i8")
