"""When everyone checks in: outages of collection, and falls in its volume.

Both are taken out of the time that visits age by. An outage counts for nothing, and
after a fall to a third, each day before it counts as three. Rates that are measured in
this time are those of the present volume.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import xlogy

from poiest._data.sequences import Change, Sequences
from poiest._engine.crowd import DAY_ZERO
from poiest._primitives.arrays import starts_run
from poiest._primitives.frozen import Frozen
from poiest._primitives.tally import Tally
from poiest._primitives.time import DAY, HOUR, NO_TIME

SLOTS = 168  # the hours of a week
RECENT_DAYS = (1, 2, 7, 28, 90)
_HOUR_ZERO = 24 * DAY_ZERO
_SHORTEST_OUTAGE = 12  # hours
_FEWEST_MISSING = 50  # people, summed over an outage's hours
_DAYS_COMPARED, _FEWEST_DAYS = 21, 1.5  # on each side of a step in volume
_SMALLEST_STEP, _LEAST_DEVIANCE = 1.5, 16
_MOST_AN_HOUR = 5  # so that no one account makes the volume
_WITNESSES, _UNUSUAL_SILENCE, _MOST_DOUBTED = 3, 8, 3 * DAY  # people, people, time
_WIDEST_ZONES = 26 * HOUR


def slot_of(clock: Any) -> Any:
    """Return the hour of the week, from Monday. 1 January 1970 was a Thursday."""
    return (clock // HOUR + 72) % SLOTS


class Collection(NamedTuple):
    """How completely check-ins were collected through time."""

    outages: np.ndarray  # (n_outages, 2) starts and ends
    steps: np.ndarray  # (n_steps,) when the volume changed
    levels: np.ndarray  # (n_steps + 1,) its share of the first, before and after each


class Summary(NamedTuple):
    """What a model to hand on keeps in place of the counts that rest on few people."""

    collection: Collection | None
    recent_shares: np.ndarray  # of all check-ins, in the last `RECENT_DAYS`
    first_visits: int  # to the POIs that it leaves out, and one more for each


@dataclass(frozen=True, eq=False, repr=False)
class Activity(Frozen):
    """Everyone's activity through time. Its counts are sums over users."""

    people: Tally  # (0, _HOUR_ZERO + hour): users who checked in
    daily: Tally  # (0, DAY_ZERO + day): check-ins, up to five of a user's in an hour
    weekly: np.ndarray  # (SLOTS,) check-ins by the local hour of the week
    first_day: int  # when the day of the first check-in began
    end: int  # the time of the last check-in
    utc_offset: int  # how far its clock was ahead of that time
    last_instant: int  # if times are local: that of the last check-in, or `NO_TIME`
    summary: Summary | None = None  # only in a model to hand on

    @classmethod
    def of(cls, X: Sequences, min_people: int = 1) -> Self:
        """Count the check-ins of ``X``, keeping no count that rests on too few people."""
        hour = X.time // HOUR + _HOUR_ZERO
        first = np.flatnonzero(starts_run(hour) | starts_run(X.owner))
        hour, checkins = hour[first], np.diff(first, append=len(hour))
        end = int(X.time.max(initial=NO_TIME))
        activity = cls(
            Tally.count(np.zeros_like(hour), hour),
            Tally.of(np.zeros_like(hour), hour // 24, checkins.clip(max=_MOST_AN_HOUR)),
            np.bincount(slot_of(X.clock[X.poi < X.n_known]), minlength=SLOTS),
            int(X.time.min(initial=-1 - NO_TIME)) // DAY * DAY,
            end,
            int((X.clock[X.time == end] - end).max(initial=-DAY)),
            _last_instant(X, end),
        )
        return activity if min_people == 1 else activity._summarized(X, min_people)

    def _summarized(self, X: Sequences, min_people: int) -> Self:
        """End at the last hour since which enough people have checked in."""
        last = np.sort(X.time[X.offsets[1:][np.diff(X.offsets) > 0] - 1])
        end = int(last[-min_people:][0]) // HOUR * HOUR
        instant = self.last_instant
        if instant != NO_TIME:
            instant -= self.end - end
        since = (end // DAY + 1 - self.recent_days) * DAY
        shares = (X.time[:, None] >= since).mean(axis=0)
        hidden = X.places.code[X.places.code >= X.n_known]
        summary = Summary(self.collection, shares, len(hidden) + len(np.unique(hidden)))
        return replace(
            self,
            people=Tally(),
            daily=Tally(),
            end=end,
            last_instant=instant,
            summary=summary,
        )

    def updated(self, change: Change) -> "Activity":
        """Return the activity with new check-ins counted."""
        before, after = Activity.of(change.before), Activity.of(change.after)
        return Activity(
            self.people + (after.people - before.people),
            self.daily + (after.daily - before.daily),
            self.weekly + after.weekly - before.weekly,
            min(self.first_day, after.first_day),
            *max((self.end, self.utc_offset), (after.end, after.utc_offset)),
            max(self.last_instant, after.last_instant)
            if after.end > self.end - _WIDEST_ZONES
            else self.last_instant,
            self.summary,
        )

    @cached_property
    def collection(self) -> Collection:
        """The outages, and the steps in volume.

        A spell without any check-in is an outage if, by the hours of the week and the
        level before it, many people would have come. So nights are not, nor the
        weekends of an office.
        """
        if self.summary is not None and self.summary.collection is not None:
            return self.summary.collection
        hour, exposure, silent, missing = self._hours
        out = (missing >= _FEWEST_MISSING) & (np.diff(hour) > _SHORTEST_OUTAGE)
        outages = np.column_stack([hour[:-1] + 1, hour[1:]])[out] - _HOUR_ZERO
        days, day = np.unique(hour // 24, return_inverse=True)
        exposure = 7 * np.bincount(
            day, exposure + np.append(0, silent * ~out)[: len(day)]
        )
        if self.summary is not None:  # from format 2, whose daily counts tell no volume
            return Collection(outages * HOUR, hour[:0], np.ones(1))
        count = np.maximum(self.daily.get(np.zeros_like(days), days), 1)
        steps, levels = _steps(count, exposure)
        return Collection(outages * HOUR, (days[steps] - DAY_ZERO) * DAY, levels)

    @cached_property
    def _hours(self) -> tuple[np.ndarray, ...]:
        """The hours that have check-ins, and their shares of a usual week.

        Then, for the silences between them, their shares and the people who are missing.
        """
        _, hour, people = self.people.items()
        share = np.bincount(hour % SLOTS, people, SLOTS) / max(people.sum(), 1)
        weeks = hour // SLOTS + share.cumsum()[hour % SLOTS]  # at each hour's end
        silent = weeks[1:] - share[hour[1:] % SLOTS] - weeks[:-1]
        back = np.maximum(np.arange(len(hour)) - 2 * SLOTS, 0)
        total = people.cumsum()
        level = (total - total[back]) / np.maximum(weeks - weeks[back], 1)
        return hour, share[hour % SLOTS], silent, level[:-1] * silent

    @cached_property
    def _witnessed(self) -> int:
        """The position among `_hours` of the last, since which several have checked in."""
        people = self.people.items()[2]
        return int(np.count_nonzero(people[::-1].cumsum() >= _WITNESSES)) - 1

    @cached_property
    def believed_end(self) -> int:
        """The end, unless only a row or two follow a silence that is too long for chance."""
        hour, _, _, missing = self._hours
        for i in range(max(self._witnessed, 0), len(missing)):
            silent_from = int(hour[i] + 1 - _HOUR_ZERO) * HOUR
            if (
                missing[i] >= _UNUSUAL_SILENCE
                and self.end - silent_from < _MOST_DOUBTED
            ):
                return silent_from - 1
        return self.end

    @cached_property
    def surely_until(self) -> int:
        """A time that the data has reached, even if its last few clocks are hours fast."""
        if self._witnessed < 0:
            return self.end
        since = int(self._hours[0][self._witnessed] - _HOUR_ZERO) * HOUR
        return max(since, self.end - _MOST_DOUBTED)

    def in_outage(self, start: Any, end: Any, shortest: int) -> np.ndarray:
        """Return how much of each period lay in outages of at least some length."""
        outages = self.collection.outages
        outages = outages[outages[:, 1] - outages[:, 0] >= shortest]
        return end - start - (_collected(outages, end) - _collected(outages, start))

    def level(self, time: Any) -> Any:
        """Return the volume at some times, as a share of what it was at first."""
        _, steps, levels = self.collection
        return levels[steps.searchsorted(time, "right")]

    @cached_property
    def _clock(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From each time at which it changes speed: the clock's reading, and its speed."""
        outages, steps, levels = self.collection
        knots = np.unique(np.concatenate([[self.first_day], outages.ravel(), steps]))
        running = outages.ravel().searchsorted(knots, "right") % 2 == 0
        speed = running * self.level(knots) / levels[-1] / DAY
        return knots, np.append(0, (np.diff(knots) * speed[:-1]).cumsum()), speed

    def _reading(self, time: Any) -> Any:
        knots, reading, speed = self._clock
        latest = knots[1:].searchsorted(time, "right")
        return reading[latest] + (time - knots[latest]) * speed[latest]

    @cached_property
    def days_collected(self) -> float:
        """The length of the data, as `days_between` counts it."""
        return float(self._reading(self.believed_end))

    @cached_property
    def recent_days(self) -> np.ndarray:
        """How many of the last calendar days hold `RECENT_DAYS` at the present volume."""
        days = (self.believed_end // DAY - np.arange(2 * max(RECENT_DAYS))) * DAY
        held = (self.level(days) / self.collection.levels[-1]).cumsum()
        return held.searchsorted(np.array(RECENT_DAYS) - 0.5) + 1

    def days_between(self, earlier: Any, later: Any) -> Any:
        """Return the days that passed, at the present volume and outside outages."""
        return self._reading(later) - self._reading(earlier)


def _last_instant(X: Sequences, end: int) -> int:
    if X.aware or not len(X.poi):
        return NO_TIME
    late = X.time > end - _WIDEST_ZONES
    return int(X.pois.zones(X.poi[late]).to_instant(X.time[late]).max())


def _collected(outages: np.ndarray, time: Any) -> Any:
    """Return times on a clock that stands still in outages."""
    start, end = np.vstack([[NO_TIME, NO_TIME], outages]).T
    latest = start.searchsorted(time, "right") - 1
    return np.maximum(time, end[latest]) - (end - start).cumsum()[latest]


def _steps(count: np.ndarray, days: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the days on which a rate steps up or down; also return the levels between.

    This is binary segmentation of daily counts, by a quasi-Poisson likelihood. Only
    the weeks around a day are compared, so a slow trend has no steps. A rise counts
    only as far as it undoes falls: beyond that it comes from new people, and says
    nothing of the others' rates.
    """
    sums = np.vstack([np.zeros(3), np.column_stack([count, days, count**2 / days])])
    sums, bounds = sums.cumsum(axis=0), np.array([0, len(count)])
    while len(day := np.setdiff1d(np.arange(len(count)), bounds)):
        after = bounds.searchsorted(day)
        deviance, _ = _compare(sums, bounds[after - 1], day, bounds[after])
        if deviance.max() < _LEAST_DEVIANCE:
            break
        bounds = np.sort(np.append(bounds, day[deviance.argmax()]))
    levels, surge, surged_on = [1.0], 1.0, 0
    ratios = _compare(sums, bounds[:-2], bounds[1:-1], bounds[2:])[1]
    for on, ratio in zip(bounds[1:-1], ratios, strict=True):
        # The end of a short surge is no fall.
        level = levels[-1] * ratio * (surge if on - surged_on <= _DAYS_COMPARED else 1)
        levels.append(level if level * _SMALLEST_STEP <= 1 else 1.0)
        surge, surged_on = max(level, 1.0), on
    changed = np.diff(levels) != 0
    return bounds[1:-1][changed], np.array(levels)[np.append(True, changed)]


def _compare(
    sums: np.ndarray, first: np.ndarray, day: np.ndarray, stop: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the evidence for a step on each day, and the ratio of the two rates."""
    first = np.maximum(first, day - _DAYS_COMPARED)
    stop = np.minimum(stop, day + _DAYS_COMPARED)
    count, days, squares = np.array([sums[day] - sums[first], sums[stop] - sums[day]]).T
    rate, total = count / days, count.sum(axis=1)
    deviance = 2 * xlogy(count, rate / (total / days.sum(axis=1))[:, None]).sum(axis=1)
    pearson = (squares / rate).sum(axis=1) - total
    dispersion = np.maximum(pearson / np.maximum(stop - first - 2, 1), 1)
    ratio = rate[:, 1] / rate[:, 0]
    counts = abs(np.log(ratio)) >= np.log(_SMALLEST_STEP)
    counts &= days.min(axis=1) >= _FEWEST_DAYS
    return counts * deviance / dispersion, ratio
