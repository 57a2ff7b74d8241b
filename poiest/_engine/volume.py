"""The volume of everyone's check-ins: where it ends, and its present level.

The level is exponential smoothing of the daily totals, so each day corrects it by its
forecast error. Visits age in operational time (Cox and Lewis, 1966), in which a
day counts by its volume over the highest level so far: an outage for nothing, and a day
after a fall to a third for a third. So a person's silence means less when all are quiet.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.signal import lfilter

from poiest._data.sequences import Sequences
from poiest._data.strays import USUAL_GAPS, witnesses_among
from poiest._engine.crowd import DAY_ZERO
from poiest._primitives.arrays import rank_in_run, starts_run
from poiest._primitives.frozen import Frozen
from poiest._primitives.people import ONE_PERSON
from poiest._primitives.tally import Tally
from poiest._primitives.time import DAY, HOUR

_HOUR_ZERO = 24 * DAY_ZERO
# Only so many of a user's check-ins count in a day, so that no account makes the volume.
_MOST_A_DAY = 20

# Each smoother's half-life in days, and its weight when their errors are equal.
_SMOOTHERS = {1: 0.02, 3: 0.1, 10: 1.0}
_ERROR_HALF_LIFE, _ERROR_POWER = 28, 8
_WEEKDAY_HALF_LIFE, _PEAK_HALF_LIFE, _MEAN_HALF_LIFE = 60, 10, 30
_LONGEST_SILENCE = 7  # days
# These check-ins are added to both sides of a pace, which shrinks a quiet day's towards 1.
_PRIOR_OF_AGES, _PRIOR_IN_TRAINING = 2, 20


class Pace(NamedTuple):
    """The ratio of actual to expected check-ins, in each day or run of empty days."""

    bounds: np.ndarray  # (n + 1,) times
    ratio: np.ndarray  # (n,)


def is_in_volume(X: Sequences) -> np.ndarray:
    """Mark the check-ins that the volume counts: the first of each user's day.

    A log without users may be many people's, so all of it counts.
    """
    day = (starts_run(X.time // DAY) | starts_run(X.owner)).cumsum()
    return (rank_in_run(day) < _MOST_A_DAY) | X.users.isin([ONE_PERSON])[X.owner]


def _decayed(series: Any, half_life: float) -> np.ndarray:
    """Return the running sums of daily values, each of which halves with its age."""
    return lfilter([1], [1, -(0.5 ** (1 / half_life))], series)


@dataclass(frozen=True, eq=False, repr=False)
class Volume(Frozen):
    """How many check in through time. Its counts are sums over users."""

    hourly: Tally  # (0, _HOUR_ZERO + hour): check-ins
    last_seen: Tally  # (0, _HOUR_ZERO + hour): users whose last check-in it holds
    by_peak: bool = True  # whether a full day is the peak level, or the recent mean

    @classmethod
    def of(cls, X: Sequences, min_people: int = 1) -> Self:
        """Count the check-ins of ``X``, keeping no count that rests on too few people.

        With ``min_people``, it ends at an hour that so many have reached.
        """
        hour = X.time // HOUR + _HOUR_ZERO
        last = hour[X.offsets[1:][np.diff(X.offsets) > 0] - 1]
        counted = hour[is_in_volume(X)]
        hourly = Tally.count(0 * counted, counted)
        volume = cls(hourly, Tally.count(0 * last, last))
        if min_people == 1 or not len(last):
            return volume
        end = np.minimum(np.sort(last)[-min_people:][:1], volume._last_hour)
        ending = cls(hourly, Tally.count(0 * end, end))
        days = np.array([end // 24 - hour // 24, X.owner])[:, hour <= end]
        too_few = np.bincount(np.unique(days, axis=1)[0]) < min_people
        return ending._without_hours(too_few)

    def _without_hours(self, too_few: np.ndarray) -> Self:
        """Keep only whole days' totals, and give those of too few people their mean."""
        daily, ago = self.daily[::-1], np.arange(len(self.daily))
        daily = np.where(too_few, daily @ too_few / max(too_few.sum(), 1), daily)
        # Each day is split at the last day's hour, so that this one stays comparable.
        hour, early = self._last_hour - 24 * ago, np.where(ago, self._day_so_far, 1)
        hours = np.append(hour, hour // 24 * 24 + 23)
        checkins = np.append(daily * early, daily * (1 - early))
        return type(self)(Tally.of(0 * hours, hours, checkins), self.last_seen)

    def plus(self, hourly: Tally, last_seen: Tally) -> Self:
        """Return the volume with more counts, which may be negative."""
        hourly, last_seen = self.hourly + hourly, self.last_seen + last_seen
        return type(self)(hourly, last_seen, self.by_peak)

    @cached_property
    def _last_hour(self) -> int:
        _, hour, people = self.last_seen.items()
        since = people[::-1].cumsum()[::-1]
        return int(hour[since >= witnesses_among(int(people.sum()))].max())

    @property
    def until(self) -> int:
        """The end of the last hour in or after which enough people have checked in.

        A few fast clocks cannot move it far.
        """
        return (self._last_hour + 1 - _HOUR_ZERO) * HOUR

    @cached_property
    def daily(self) -> np.ndarray:
        """The check-ins of each day, of which the last goes only as far as `until`."""
        _, hour, checkins = self.hourly.items()
        ago = self._last_hour // 24 - hour // 24
        return np.bincount(ago.clip(min=0), checkins * (hour <= self._last_hour))[::-1]

    @property
    def _day_so_far(self) -> float:
        """The share of a usual day's check-ins that come by the hour of `until`."""
        _, hour, checkins = self.hourly.items()
        return float(np.average(hour % 24 <= self._last_hour % 24, weights=checkins))

    @cached_property
    def _weekdays(self) -> np.ndarray:
        """The seasonal factor of each `daily` total, by its weekday and the hours it covers."""
        ago = np.arange(len(self.daily))[::-1]
        days = np.where(ago, 1, self._day_so_far)
        weight = np.exp2(-ago / _WEEKDAY_HALF_LIFE)
        usual = (weight @ self.daily) / (weight @ days)
        checkins = np.bincount(ago % 7, weight * self.daily, 7) + 1
        profile = checkins / (np.bincount(ago % 7, weight * days, 7) + 1 / usual)
        return days * (profile / profile.mean())[ago % 7]

    @cached_property
    def _is_collected(self) -> np.ndarray:
        """Whether each day lies outside a long silence, which says nothing of the level."""
        gaps = np.diff(np.flatnonzero(self.daily), prepend=-1)
        longest = max(_LONGEST_SILENCE, USUAL_GAPS / self.daily.mean())
        return (self.daily > 0) | (gaps <= longest + 1).repeat(gaps)

    def _smoothed(self, half_life: float) -> np.ndarray:
        """Return a smoother's level after each day that was collected."""
        series = np.array([self.daily, self._weekdays])[:, self._is_collected]
        return np.divide(*_decayed(series, half_life))

    @cached_property
    def level(self) -> float:
        """The check-ins of an average day at present.

        The smoothers are weighed by their recent errors (Bates and Granger, 1969), on
        the scale of square roots. So the quick ones take over when the slow one lags.
        """
        levels = np.array([self._smoothed(half_life) for half_life in _SMOOTHERS])
        came = self.daily[self._is_collected][1:]
        said = levels[:, :-1] * self._weekdays[self._is_collected][1:]
        weight = np.exp2(-np.arange(len(came))[::-1] / _ERROR_HALF_LIFE)
        error = (np.sqrt(came) - np.sqrt(said)) ** 2 @ weight + 1e-9
        merit = (error.min() / error) ** _ERROR_POWER * [*_SMOOTHERS.values()]
        return float(np.average(levels[:, -1], weights=merit))

    def mean(self, half_life: float) -> float:
        """Return the check-ins of an average day, where a day's weight halves with age."""
        weight = 1 - 0.5 ** (1 / half_life)
        return float(weight * _decayed(self.daily, half_life)[-1])

    @cached_property
    def _usual(self) -> np.ndarray:
        """The check-ins that make an operational day, on each day.

        That is the highest level so far, since growth beyond it comes from new users.
        """
        usual = self._smoothed(_MEAN_HALF_LIFE)
        if self.by_peak:
            usual = np.maximum.accumulate(self._smoothed(_PEAK_HALF_LIFE))
        return usual[self._is_collected.cumsum() - 1]

    @property
    def present_pace(self) -> float:
        """The operational days that a calendar day now holds."""
        return (self.level + _PRIOR_OF_AGES) / float(self._usual[-1] + _PRIOR_OF_AGES)

    def _pace(self, level: Any, prior: float) -> Pace:
        first = np.flatnonzero(starts_run(self.daily > 0) | (self.daily > 0))
        came, said = np.add.reduceat([self.daily, level * self._weekdays], first, 1)
        starts = (self.until - 1) // DAY + 1 - len(self.daily) + first
        bounds = np.append(starts * DAY, self.until)
        return Pace(bounds, (came + prior) / (said + prior))

    def pace_since(self, past: "Volume", *, with_growth: bool) -> Pace:
        """Return the pace against an earlier level, with or without growth past the peak."""
        growth = 1 if with_growth else np.maximum(self._usual / past._usual[-1], 1)
        return self._pace(past.level * growth, _PRIOR_IN_TRAINING)

    @cached_property
    def _operational(self) -> tuple[np.ndarray, np.ndarray]:
        """Some times, and by how many days operational time is then ahead of the calendar."""
        bounds, pace = self._pace(self._usual, _PRIOR_OF_AGES)
        return bounds, np.append(0, ((pace - 1) * np.diff(bounds) / DAY).cumsum())

    def days_between(self, earlier: Any, later: Any) -> Any:
        """Return the operational days between times."""
        then, now = (np.interp(time, *self._operational) for time in (earlier, later))
        return (later - earlier) / DAY + now - then

    @cached_property
    def days_collected(self) -> float:
        """The length of the data in operational days."""
        return float(self.days_between(self._operational[0][0], self.until))
