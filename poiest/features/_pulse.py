"""When everyone checks in, and the spells in which nothing was collected."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from poiest._data.sequences import Change, Sequences
from poiest._engine.counts import DAY_ZERO
from poiest._primitives.arrays import starts_run
from poiest._primitives.frozen import Frozen
from poiest._primitives.tally import Tally
from poiest._primitives.time import DAY, HOUR, NO_TIME

SLOTS = 168  # the hours of a week
_HOUR_ZERO = 24 * DAY_ZERO
_SHORTEST_OUTAGE = 12  # hours
_FEWEST_MISSING = 50  # people, summed over an outage's hours


def slot_of(clock: Any) -> Any:
    """Return the hour of the week, from Monday. 1 January 1970 was a Thursday."""
    return (clock // HOUR + 72) % SLOTS


@dataclass(frozen=True, eq=False, repr=False)
class Pulse(Frozen):
    """Everyone's activity through time. Its counts are sums over users."""

    people: Tally  # (0, _HOUR_ZERO + hour): users who checked in
    weekly: np.ndarray  # (SLOTS,) check-ins by the local hour of the week
    first_day: int  # when the day of the first check-in began
    end: int  # the time of the last check-in
    utc_offset: int  # how far its clock was ahead of that time

    @classmethod
    def of(cls, X: Sequences, min_people: int = 1) -> Self:
        """Count the check-ins of ``X``, keeping no time that rests on too few people."""
        hour = X.time // HOUR + _HOUR_ZERO
        hour = hour[starts_run(hour) | starts_run(X.owner)]
        people = Tally.count(np.zeros_like(hour), hour)
        end = int(X.time.max(initial=NO_TIME))
        offset = int((X.clock[X.time == end] - end).max(initial=-DAY))
        if min_people > 1:
            people, end = people.where(people.items()[2] >= min_people), end - end % DAY
        weekly = np.bincount(slot_of(X.clock[X.poi < X.n_known]), minlength=SLOTS)
        first_day = int(X.time.min(initial=-1 - NO_TIME)) // DAY * DAY
        return cls(people, weekly, first_day, end, offset)

    def updated(self, change: Change) -> "Pulse":
        """Return the pulse with new check-ins counted."""
        before, after = Pulse.of(change.before), Pulse.of(change.after)
        return Pulse(
            self.people + (after.people - before.people),
            self.weekly + after.weekly - before.weekly,
            min(self.first_day, after.first_day),
            *max((self.end, self.utc_offset), (after.end, after.utc_offset)),
        )

    @cached_property
    def outages(self) -> np.ndarray:
        """The start and the end of each spell in which no one at all checked in.

        A spell counts if, by the hours of the week and the level before it, many would
        have. So nights do not, nor the weekends of an office.
        """
        _, hour, people = self.people.items()
        share = np.bincount(hour % SLOTS, people, SLOTS) / max(people.sum(), 1)
        weeks = hour // SLOTS + share.cumsum()[hour % SLOTS]  # at each hour's end
        weeks_before = weeks - share[hour % SLOTS]
        back = np.maximum(np.arange(len(hour)) - 2 * SLOTS, 0)
        total = people.cumsum()
        level = (total - total[back]) / np.maximum(weeks - weeks[back], 1)
        missing = level[:-1] * (weeks_before[1:] - weeks[:-1])
        out = (missing >= _FEWEST_MISSING) & (np.diff(hour) > _SHORTEST_OUTAGE)
        return (np.column_stack([hour[:-1] + 1, hour[1:]])[out] - _HOUR_ZERO) * HOUR

    def collected(self, time: Any, shortest: int = 0) -> Any:
        """Return times on a clock that stands still in outages of some length."""
        outages = self.outages[self.outages[:, 1] - self.outages[:, 0] >= shortest]
        start, end = np.vstack([[NO_TIME, NO_TIME], outages]).T
        latest = start.searchsorted(time, "right") - 1
        return np.maximum(time, end[latest]) - (end - start).cumsum()[latest]

    @cached_property
    def days_collected(self) -> float:
        """The length of the data, less its outages."""
        return float(self.days_between(self.first_day, self.end))

    def days_between(self, earlier: Any, later: Any) -> Any:
        """Return the days that passed outside outages."""
        return (self.collected(later) - self.collected(earlier)) / DAY
