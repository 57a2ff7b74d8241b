"""Stray times: a few check-ins that lie far before or after everyone else's.

A wrong clock must not move the end of the data, or stretch its length. So such a row
stays in its user's own history, and is left out of everything that a model counts or
learns, until others' check-ins show that the data really goes on there.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from poiest._primitives.time import DAY

_FEWEST_CHECKINS = 50  # a smaller table says too little of what is usual
MOST_WITNESSES = 20
_SHORTEST_SILENCE = DAY
USUAL_GAPS = 20  # between check-ins, that make a silence in a sparse table
_CROWD = 30  # users, among whom not even a busy one speaks for all


def witnesses_among(n_users: int) -> int:
    """Return how many people's check-ins show that the data has reached a time."""
    return min(math.isqrt(n_users), MOST_WITNESSES)


class Span(NamedTuple):
    """The times of the first and the last check-in that are no strays."""

    first: int
    last: int

    @classmethod
    def of(
        cls,
        time: np.ndarray,
        user: np.ndarray,
        n_users: int,
        weight: np.ndarray | None = None,
    ) -> Self:
        """Return the span of a whole table, by widening that of its bulk.

        In a summary of a table, each row stands for ``weight`` check-ins.
        """
        n_checkins = len(time) if weight is None else int(weight.sum())
        early, late = _most_strays(n_checkins, n_users)
        ends = [early, n_checkins - 1 - late]
        if weight is None:
            bulk = np.partition(time, ends)[ends]
        else:
            order = np.argsort(time)
            bulk = time[order[weight[order].cumsum().searchsorted(ends, "right")]]
        return cls(*bulk.tolist()).widened(time, user, n_checkins, n_users, weight)

    def excludes(self, time: np.ndarray) -> np.ndarray:
        """Mark the times that are strays."""
        return (time < self.first) | (time > self.last)

    def widened(
        self,
        time: np.ndarray,
        user: np.ndarray,
        n_checkins: int,
        n_users: int,
        weight: np.ndarray | None = None,
    ) -> Self:
        """Return the span with those rows that adjoin it, or have enough support.

        The rows include all of a table's that lie outside the span; the table has
        ``n_checkins`` of ``n_users``.
        """
        length, most = self.last - self.first, _most_strays(n_checkins, n_users)

        def size(rows: np.ndarray) -> int:
            return len(rows) if weight is None else int(weight[rows].sum())

        def resumes(rows: np.ndarray) -> bool:
            witnesses = len(np.unique(user[rows]))
            return size(rows) > most[1] or witnesses >= witnesses_among(n_users)

        silence = max(_SHORTEST_SILENCE, USUAL_GAPS * (length // n_checkins))
        late = _reach(time - self.last, silence, resumes)
        # Data often begins sparsely. Phones without a time all say 1970, so witnesses
        # prove nothing of the past.
        silence = max(silence, length // 10)
        early = _reach(self.first - time, silence, lambda rows: size(rows) > most[0])
        return type(self)(self.first - early, self.last + late)


def _most_strays(n_checkins: int, n_users: int) -> tuple[int, int]:
    """Return how many check-ins can be strays together, before the data and after it."""
    if n_checkins < _FEWEST_CHECKINS:
        return 0, 0
    few = max(n_checkins // 100, 2)
    return few, n_checkins // 10 if n_users >= _CROWD else few


def _reach(
    beyond: np.ndarray, silence: int, is_believed: Callable[[np.ndarray], bool]
) -> int:
    """Return how far beyond one end of a span its rows are believed.

    Silences cut the rows into spells, of which one may adjoin the span.
    """
    outside = np.flatnonzero(beyond > 0)
    outside = outside[np.argsort(beyond[outside])]
    starts = np.flatnonzero(np.diff(beyond[outside], prepend=0) > silence)
    adjoining, *later = np.split(outside, starts)
    last_believed = next(filter(is_believed, reversed(later)), adjoining)
    return int(beyond[last_believed].max(initial=0))
