"""Stray times: a few check-ins that lie far before or after everyone else's.

A wrong clock must not move the end of the data, or stretch its length. So such a row
stays in its user's own history, and is left out of everything that a model counts or
learns, until others' check-ins show that the data really goes on there.
"""

from typing import NamedTuple, Self

import numpy as np

from poiest._primitives.time import DAY

_FEWEST_CHECKINS = 50  # a smaller table says too little of what is usual
_WITNESSES = 3  # people whose check-ins after a silence show that the data resumes
_SHORTEST_SILENCE = 2 * DAY
_USUAL_GAPS = 50  # between check-ins, that make a silence in a sparse table
_SHORTEST_EARLY_SILENCE = 365 * DAY


class Span(NamedTuple):
    """The times of the first and the last check-in that are no strays."""

    first: int
    last: int

    @classmethod
    def of(cls, time: np.ndarray, user: np.ndarray, n_users: int) -> Self:
        """Return the span of a whole table, by widening that of its bulk."""
        few = _few(len(time)) if len(time) >= _FEWEST_CHECKINS else 0
        ends = [few, len(time) - 1 - few]
        bulk = cls(*np.partition(time, ends)[ends].tolist())
        return bulk.widened(time, user, len(time), n_users)

    def excludes(self, time: np.ndarray) -> np.ndarray:
        """Mark the times that are strays."""
        return (time < self.first) | (time > self.last)

    def widened(
        self, time: np.ndarray, user: np.ndarray, n_checkins: int, n_users: int
    ) -> Self:
        """Return the span with those rows that adjoin it, or have enough support.

        The rows include all of a table's that lie outside the span; the table has
        ``n_checkins`` of ``n_users``.
        """
        few = _few(n_checkins) if n_checkins >= _FEWEST_CHECKINS else 0
        length = self.last - self.first
        # Phones without a time all say 1970, so witnesses prove nothing of the past.
        early = _reach(
            self.first - time,
            user,
            silence=max(_SHORTEST_EARLY_SILENCE, length),
            few=few,
            witnesses=n_users + 1,
        )
        late = _reach(
            time - self.last,
            user,
            silence=max(_SHORTEST_SILENCE, _USUAL_GAPS * (length // n_checkins)),
            few=few,
            witnesses=min(_WITNESSES, n_users),
        )
        return type(self)(self.first - early, self.last + late)


def _few(n_checkins: int) -> int:
    """Return how many check-ins can be strays together."""
    return max(n_checkins // 100, 2)


def _reach(
    beyond: np.ndarray, user: np.ndarray, *, silence: int, few: int, witnesses: int
) -> int:
    """Return how far beyond one end of a span its rows can be believed.

    Silences cut the rows into spells. The spell that adjoins the span is believed, and
    so is any with more than ``few`` rows or with enough ``witnesses``.
    """
    outside = np.flatnonzero(beyond > 0)
    outside = outside[np.argsort(beyond[outside])]
    starts = np.flatnonzero(np.diff(beyond[outside], prepend=0) > silence)
    adjoining, *later = np.split(outside, starts)
    for spell in reversed(later):
        if len(spell) > few or len(np.unique(user[spell])) >= witnesses:
            return int(beyond[spell[-1]])
    return int(beyond[adjoining].max(initial=0))
