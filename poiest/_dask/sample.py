"""Choosing the users whom the ranker is trained on, whatever the partitions are."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from poiest._dask.partitions import id_hashes
from poiest._data.sequences import Sequences

MOST_CHECKINS = 2_000_000
_LARGEST_SHARE = 0.01  # a user with more of those is taken only after all others


@dataclass(frozen=True)
class Sample:
    """The users with the lowest seeded hashes of their ids."""

    n_users: int
    seed: int
    hashes: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.uint64))

    def shortlist(self, X: Sequences) -> pd.Series:
        """Count by hash the check-ins of those users of ``X`` who could be chosen."""
        return self._lowest(pd.Series(np.diff(X.offsets), self._hashes_of(X.users)))

    def chosen_from(self, shortlists: Sequence[pd.Series]) -> Self:
        """Return the sample with its users, given the shortlists of all check-ins."""
        sizes = self._lowest(pd.concat(shortlists))
        is_large = sizes.to_numpy() > _LARGEST_SHARE * MOST_CHECKINS
        sizes = sizes.iloc[np.argsort(is_large, kind="stable")]
        n = max(np.count_nonzero(sizes.cumsum() <= MOST_CHECKINS), 1)
        return replace(self, hashes=sizes.index[:n].to_numpy())

    def has(self, users: pd.Index) -> np.ndarray:
        """Tell for each user whether they were chosen."""
        return np.isin(self._hashes_of(users), self.hashes)

    def _hashes_of(self, users: pd.Index) -> np.ndarray:
        return pd.util.hash_array(id_hashes(users) ^ np.uint64(self.seed))

    def _lowest(self, sizes: pd.Series) -> pd.Series:
        return sizes.groupby(level=0).sum().iloc[: self.n_users]
