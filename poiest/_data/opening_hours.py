"""When venues are open, from OpenStreetMap's ``opening_hours`` syntax."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import opening_hours

from poiest._primitives.arrays import pair_key
from poiest._primitives.frozen import Frozen
from poiest._primitives.limits import MAX_OPENING_HOURS
from poiest._primitives.time import MINUTE, WEEK

# An expression, and the coordinates if it depends on them.
Schedule = tuple[str, tuple[float, float] | None]

_DEPENDS_ON_PLACE = re.compile(r"\b(PH|SH|sunrise|sunset|dawn|dusk)")
_EPOCH = datetime(1970, 1, 1)
_WEEKS_CACHED = 64


def is_valid(expression: Any) -> bool:
    """Tell whether a value is an expression of opening hours."""
    return (
        isinstance(expression, str)
        and len(expression) <= MAX_OPENING_HOURS
        and opening_hours.validate(expression)
    )


def schedule_of(expression: str, lat: float, lon: float) -> Schedule:
    """Return a venue's schedule. Holidays and sunsets need its place, roughly."""
    if _DEPENDS_ON_PLACE.search(expression) and not np.isnan(lat):
        return expression, (round(float(lat), 2), round(float(lon), 2))
    return expression, None


@dataclass(frozen=True, eq=False, repr=False)
class Schedules(Frozen):
    """Distinct schedules; a position is a code. An unknown state counts as open."""

    items: tuple[Schedule, ...] = ()

    def __len__(self) -> int:
        return len(self.items)

    def is_open(self, code: np.ndarray, clock: np.ndarray) -> np.ndarray:
        """Tell whether schedules are open at local clock readings."""
        result = np.empty(len(code), dtype=bool)
        week, minute = clock // WEEK, clock % WEEK // MINUTE
        for number in np.unique(week).tolist():
            rows = week == number
            wanted = pair_key(code[rows], minute[rows])
            result[rows] = self._changes(number).searchsorted(wanted, "right") % 2
        return result

    def open_minutes(self, code: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """Return (n_codes, n_edges - 1) the minutes open between clock readings."""
        total = np.zeros((len(code), len(edges)))
        for week in range(edges[0] // WEEK, edges[-1] // WEEK + 1):
            changes = np.append(0, self._changes(week))
            # Changes alternate between opening and closing.
            opened = np.cumsum(
                np.diff(changes, prepend=0) * (np.arange(len(changes)) % 2 == 0)
            )
            minute = np.clip(edges - week * WEEK, 0, WEEK) / MINUTE
            total += np.interp((code[:, None] << 32) + minute, changes, opened)
        return np.diff(total)

    @cached_property
    def _changes(self) -> Any:
        """A function from a week to the (code, minute) keys of openings and closings."""
        parsed = [
            opening_hours.OpeningHours(text, coords=at) for text, at in self.items
        ]

        @lru_cache(_WEEKS_CACHED)
        def changes(week: int) -> np.ndarray:
            keys = [
                code << 32 | minute
                for code, hours in enumerate(parsed)
                for minute in _minutes_of_change(hours, _EPOCH + timedelta(weeks=week))
            ]
            return np.array(keys, dtype=np.int64)

        return changes


def _minutes_of_change(hours: Any, start: datetime) -> Iterator[int]:
    end = start + timedelta(weeks=1)
    for opens, closes, state, _ in hours.intervals(start, end):
        if state != opening_hours.State.CLOSED:
            for moment in (opens, closes or end):
                clock = min(max(moment.replace(tzinfo=None), start), end)
                yield (clock - start) // timedelta(minutes=1)
