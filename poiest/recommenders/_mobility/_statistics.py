"""What everyone's check-ins say about POIs, in memory linear in the check-ins."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from poiest._data.sequences import Sequences
from poiest._primitives.arrays import best_in_group, expand_ranges, pair_key, split_key
from poiest._primitives.time import DAY, HOUR, is_weekend

_NEIGHBOURS = 50
_SUCCESSORS = 25
_COVISIT_PAIRS = 12_000_000


def look_up(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the values of ``wanted`` among sorted keys, or 0."""
    if not len(keys):
        return np.zeros(len(wanted), dtype=values.dtype)
    at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return values[at] * (keys[at] == wanted)


@dataclass(frozen=True)
class PairTable:
    """A sparse table of numbers for pairs of codes."""

    keys: np.ndarray
    values: np.ndarray

    @classmethod
    def count(cls, first: np.ndarray, second: np.ndarray) -> Self:
        """Count how often each pair occurs."""
        keys, counts = np.unique(pair_key(first, second), return_counts=True)
        return cls(keys, counts.astype(np.float32))

    def get(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the numbers of pairs, or 0."""
        return look_up(self.keys, self.values, pair_key(first, second))

    def best(self, n: int) -> Self:
        """Keep the n largest numbers of each first code."""
        kept = np.sort(best_in_group(split_key(self.keys)[0], self.values, n))
        return type(self)(self.keys[kept], self.values[kept])

    def rows(self, first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the position in ``first`` and the second code of each listed pair."""
        bounds = np.searchsorted(self.keys, pair_key(np.stack([first, first + 1]), 0))
        owner, index = expand_ranges(*bounds)
        return owner, split_key(self.keys[index])[1]


@dataclass(frozen=True, eq=False, repr=False)
class Statistics:
    """Counts over all users. Arrays have one more row, for any unknown POI."""

    count: np.ndarray  # check-ins
    visitors: np.ndarray  # distinct users
    returning: np.ndarray  # users who came back
    lingering: np.ndarray  # check-ins straight after one at the same POI
    popular: np.ndarray  # codes of the POIs with most visitors
    hourly: np.ndarray  # (n + 1, 24) log lift of each hour
    weekend: np.ndarray  # log lift of the weekend
    transitions: PairTable  # how often one POI followed another
    travellers: PairTable  # how many users made that move
    successors: PairTable  # the commonest of those
    category_moves: PairTable  # log lift of one category after another
    neighbours: sparse.csr_array  # (n + 1, n + 1) POIs that share visitors
    daily: PairTable  # running total of check-ins, by POI and day, with a leading 0
    top_count: int
    first_day: int
    last_day: int

    @classmethod
    def of(cls, X: Sequences) -> Self:
        """Count the check-ins of ``X``."""
        n, owner, poi = X.n_known + 1, X.owner, X.poi
        visit, _ = pd.factorize(pair_key(owner, poi))
        first = ~pd.Index(visit).duplicated()
        visitors = np.bincount(poi[first], minlength=n).astype(np.float32)
        after = X.followers()
        move, moves = pd.factorize(pair_key(poi[after - 1], poi[after]))
        novel = ~pd.Index(pair_key(owner[after], move)).duplicated()
        travellers = PairTable.count(*split_key(moves[move[novel]]))
        category = np.append(X.pois.category[: n - 1], -1) + 1
        day = X.time // DAY
        daily = PairTable.count(poi, day - day.min())
        return cls(
            count=np.bincount(poi, minlength=n).astype(np.float32),
            visitors=visitors,
            returning=np.bincount(poi[first][np.bincount(visit) > 1], minlength=n),
            lingering=np.bincount(
                poi[after][poi[after] == poi[after - 1]], minlength=n
            ),
            popular=np.argsort(-visitors[:-1], kind="stable")[:20],
            hourly=_lift(poi, X.clock // HOUR % 24, 24, category, blur=0.5),
            weekend=_lift(poi, is_weekend(X.clock), 2, category, blur=0),
            transitions=PairTable.count(poi[after - 1], poi[after]),
            travellers=travellers,
            successors=travellers.best(_SUCCESSORS),
            category_moves=_category_moves(
                category[poi[after - 1]], category[poi[after]]
            ),
            neighbours=_neighbours(owner[first], poi[first], visitors),
            daily=PairTable(
                daily.keys, np.cumsum(np.append(0, daily.values), dtype=int)
            ),
            top_count=int(np.bincount(poi).max()),
            first_day=int(day.min()),
            last_day=int(day.max()),
        )

    def known(self, poi: np.ndarray) -> np.ndarray:
        """Send unknown POIs to the extra row."""
        return np.minimum(poi, len(self.count) - 1)

    def checkins_before(self, poi: np.ndarray, day: np.ndarray) -> np.ndarray:
        """Return a running total whose differences count a POI's check-ins in a period."""
        key = pair_key(poi, np.maximum(day - self.first_day, 0))
        return self.daily.values[np.searchsorted(self.daily.keys, key)]


def _lift(
    poi: np.ndarray, slot: np.ndarray, n_slots: int, category: np.ndarray, blur: float
) -> np.ndarray:
    """Return log P(slot | POI) / P(slot), smoothed towards the POI's category."""

    def shares(group: np.ndarray, size: int, prior: np.ndarray) -> np.ndarray:
        counts = np.bincount(group * n_slots + slot, minlength=size * n_slots)
        counts = counts.reshape(size, n_slots).astype(np.float32)
        counts += blur * (np.roll(counts, 1, axis=1) + np.roll(counts, -1, axis=1))
        counts += 8 * prior
        return counts / counts.sum(axis=1, keepdims=True)

    overall = shares(np.zeros_like(poi), 1, np.full(n_slots, 1 / n_slots))
    by_category = shares(category[poi], category.max() + 1, overall)
    return np.log(shares(poi, len(category), by_category[category]) / overall)


def _category_moves(source: np.ndarray, target: np.ndarray) -> PairTable:
    moves = PairTable.count(source, target)
    first, second = split_key(moves.keys)
    expected = np.bincount(source)[first] * np.bincount(target)[second] / len(source)
    return PairTable(
        moves.keys, np.log1p(moves.values / (expected + 1)).astype(np.float32)
    )


def _neighbours(
    user: np.ndarray, poi: np.ndarray, visitors: np.ndarray
) -> sparse.csr_array:
    """Return each POI's most similar POIs, from users' first visits in time order.

    Two POIs pair up when one user found them within ``reach`` discoveries of each
    other, which keeps the work linear however many places a user knows.
    """
    n = len(visitors)
    reach = int(np.clip(_COVISIT_PAIRS // len(poi), 3, 64))
    stop = np.searchsorted(user, user, side="right")
    start = np.arange(1, len(poi) + 1)
    a, b = expand_ranges(start, np.minimum(start + reach, stop))
    weight = (1 / np.sqrt(np.bincount(user)[user] + 5)).astype(np.float32)
    half = sparse.csr_array((weight[a], (poi[a], poi[b])), shape=(n, n))
    both = (half + half.T).tocoo()
    scale = visitors + 3
    values = both.data / (scale[both.row] ** 0.5 * scale[both.col] ** 0.3)
    kept = best_in_group(both.row, values, _NEIGHBOURS)
    return sparse.csr_array(
        (values[kept], (both.row[kept], both.col[kept])), shape=(n, n)
    )
