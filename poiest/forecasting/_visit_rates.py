"""Features of how often visits happen, as seen from the origin of a forecast.

The groups compress their results by arcsinh, which the stored networks were trained on.
"""

import math
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from poiest._data.pois import POITable
from poiest._data.sequences import Change, Sequences
from poiest._engine.crowd import DAY_ZERO
from poiest._engine.features import (
    ScaledGroup,
    columns,
    log_count,
    log_mass,
    named_zeros,
)
from poiest._engine.histories import CandidateBatch, falls_on_weekend, halved
from poiest._engine.snapshot import Snapshot
from poiest._engine.volume import Volume
from poiest._primitives.compiled import kernel, plain
from poiest._primitives.frozen import per_object
from poiest._primitives.tally import Tally
from poiest._primitives.time import DAY, HOUR, NO_TIME

_SUMS = (
    *("visits", "visits in 1 day", "visits in 3 days", "visits in 14 days"),
    *("visits in 60 days", "days", "days in 7 days", "days in 21 days"),
    *("days in 60 days", "today", "yesterday"),
    *("hours since", "hours since the day before", "hours since first"),
)
_MEANS = ("hour cosine", "hour sine", "weekday cosine", "weekday sine", "weekend")
RATES = (*_SUMS, "same hour", "same weekday", "hour cosine", "hour sine", "weekend")
SLOTS = 168  # the hours of a week
_RECENT_DAYS = (1, 2, 7, 28, 90)
# A venue with visits on so many days of these weeks is shut on a weekday without any.
_DAYS_OPEN, _WEEKS_COMPARED = 24, 12


def slot_of(clock: np.ndarray) -> np.ndarray:
    """Return the hour of the week, from Monday. 1 January 1970 was a Thursday."""
    return (clock // HOUR + 72) % SLOTS


def slots_of(clock: np.ndarray, date_only: np.ndarray) -> np.ndarray:
    """Return visits' hours of the week. Those with a date alone follow, by weekday."""
    slot = slot_of(clock)
    return np.where(date_only, SLOTS + slot // 24, slot)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OriginBatch(CandidateBatch):
    """Candidates whose queries have the origin of a forecast as their time."""

    age: np.ndarray  # (n_visits,) operational days before the origin

    @property
    def when(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each visit's age and clock, and whether it has a date alone."""
        visits = self.histories.visits
        return self.age, visits["clock"], np.isnan(visits["hour"])


def visit_rates(
    entry: np.ndarray,
    age: np.ndarray,
    clock: np.ndarray,
    date_only: np.ndarray,
    now: np.ndarray,
) -> np.ndarray:
    """Return the `RATES` columns for some processes of visits.

    ``entry`` is each visit's process, whose visits come oldest first, and ``now`` is
    each process's clock at the origin. "In n days" is a half-life.
    """
    sums, named = named_zeros(len(now), _SUMS + _MEANS)
    times = (plain(a, np.int64) for a in (entry, clock, now // DAY))
    last_day = np.full(len(now), NO_TIME)
    _add_up(*times, plain(age, np.float64), ~date_only, last_day, named)
    means = sums[:, len(_SUMS) :] / (named["days in 60 days"][:, None] + 0.5)
    steadiness = np.hypot(means[:, [0, 2]], means[:, [1, 3]])  # of hours, and weekdays
    return np.hstack([log_mass(sums[:, : len(_SUMS)]), steadiness, means[:, [0, 1, 4]]])


@kernel
def _add_up(
    entry: np.ndarray,
    clock: np.ndarray,
    today: np.ndarray,
    age: np.ndarray,
    has_hour: np.ndarray,
    last_day: np.ndarray,
    processes: np.ndarray,
) -> None:
    for i in range(len(entry)):
        process, day, slow = processes[entry[i]], clock[i] // DAY, halved(age[i], 60.0)
        if process["visits"] == 0:
            process["hours since first"] = process["hours since"] = 24 * age[i]
        process["visits"] += 1
        process["visits in 60 days"] += slow
        process["visits in 14 days"] += halved(age[i], 14.0)
        if age[i] < 30:
            process["visits in 3 days"] += halved(age[i], 3.0)
            process["visits in 1 day"] += halved(age[i], 1.0)
            process["today"] += day == today[entry[i]]
            process["yesterday"] += day == today[entry[i]] - 1
        if day != last_day[entry[i]]:
            hour, weekday = clock[i] % DAY * (2 * math.pi / DAY), day % 7 * math.tau / 7
            process["hours since the day before"] = process["hours since"]
            process["days"] += 1
            process["days in 60 days"] += slow
            process["days in 21 days"] += halved(age[i], 21.0)
            process["days in 7 days"] += halved(age[i], 7.0)
            process["hour cosine"] += slow * math.cos(hour) * has_hour[i]
            process["hour sine"] += slow * math.sin(hour) * has_hour[i]
            process["weekday cosine"] += slow * math.cos(weekday)
            process["weekday sine"] += slow * math.sin(weekday)
            process["weekend"] += slow * falls_on_weekend(day)
        process["hours since"], last_day[entry[i]] = 24 * age[i], day


def time_of_day(clock: np.ndarray) -> np.ndarray:
    """Return the sine and the cosine of the hour."""
    angle = clock % DAY / HOUR * np.pi / 12
    return columns(np.sin(angle), np.cos(angle))


class VisitRates(ScaledGroup):
    """How often and how lately the user has been to the place, and anywhere."""

    names = tuple(f"your rate here/{name}" for name in RATES)
    context_names = (
        *(f"your rate/{name}" for name in RATES),
        *("origin/hour sine", "origin/hour cosine"),
    )
    needs = ("time",)
    per_place = True

    def transform(self, batch: OriginBatch) -> np.ndarray:  # type: ignore[override]
        places, now = batch.histories.places, np.asarray(batch.queries.clock)
        return np.arcsinh(visit_rates(places.entry, *batch.when, now[places.run]))

    def transform_context(self, batch: OriginBatch) -> np.ndarray:  # type: ignore[override]
        visits, now = batch.histories.visits, np.asarray(batch.queries.clock)
        own = visit_rates(visits["query"], *batch.when, now)
        return np.arcsinh(np.concatenate([own, time_of_day(now)], axis=1))


class RecentCheckins(ScaledGroup):
    """Everyone's check-ins through time, and at the POI in the last days.

    Parameters
    ----------
    by_peak : bool, default=True
        Whether visits age more slowly while the volume is below its peak. The networks
        of poiest 0.3 and before were trained on ages closer to the calendar's.

    Attributes
    ----------
    volume_ : Volume
        The level of everyone's check-ins, and the time in which visits age.
    weekly_ : ndarray of shape (SLOTS + 7,)
        The check-ins in each hour of the week, then those with a date alone by weekday.
    days_ : Tally
        The check-ins at each POI on each local day.
    end_, utc_offset_ : int
        The time of the last check-in, and how far its clock was ahead of that.
    withheld_ : int or None
        In a model to hand on: the first visits to the POIs that it leaves out, and one
        more for each of those.
    """

    names = tuple(f"trending/last {days} days" for days in _RECENT_DAYS)

    def __init__(self, by_peak: bool = True) -> None:
        self.by_peak = by_peak

    def volume_of(self, X: Sequences, min_people: int = 1) -> Volume:
        """Count some check-ins' volume, in which visits age as they did in training."""
        return replace(Volume.of(X, min_people), by_peak=self.by_peak)

    def fit(self, X: Sequences) -> Self:
        self.volume_ = self.volume_of(X)
        self.days_ = Tally.count(X.poi, X.clock // DAY + DAY_ZERO)
        self.weekly_ = np.bincount(slots_of(X.clock, X.date_only), minlength=SLOTS + 7)
        self.end_ = end = int(X.time.max(initial=NO_TIME))
        self.utc_offset_ = int((X.clock[X.time == end] - end).max(initial=-DAY))
        self.withheld_: int | None = None
        return self

    def anonymize(self, X: Sequences, min_people: int) -> None:
        """Forget the POIs' daily counts, and keep only on which weekdays they are shut."""
        shut = self.fit(X).shut_weekdays(X.pois, np.arange(X.n_known))
        self.volume_ = self.volume_of(X, min_people)
        self.end_ = self.volume_.until - HOUR
        day = self._last_days()
        poi, i = np.nonzero(shut.any(axis=1, keepdims=True) & ~shut[:, _weekday(day)])
        self.days_ = Tally.count(poi, day[i])
        hidden = X.places.code[X.places.code >= X.n_known]
        self.withheld_ = len(hidden) + len(np.unique(hidden))

    def _update(self, change: Change) -> None:
        old, new = (RecentCheckins().fit(X) for X in (change.before, change.after))
        hourly = new.volume_.hourly - old.volume_.hourly
        last_seen = new.volume_.last_seen - old.volume_.last_seen
        self.volume_ = self.volume_.plus(hourly, last_seen)
        self.weekly_ = self.weekly_ + new.weekly_ - old.weekly_
        self.days_ += new.days_ - old.days_
        if new.end_ > self.end_:
            self.end_, self.utc_offset_ = new.end_, new.utc_offset_

    @property
    def origin(self) -> int:
        """The time from which forecasts look ahead, which a few fast clocks cannot move."""
        return min(self.volume_.until - 1, self.end_)

    @property
    def has_hours(self) -> bool:
        """Whether any check-in has an hour, and not a date alone."""
        return bool(self.weekly_[:SLOTS].any())

    def _last_days(self) -> np.ndarray:
        return self.origin // DAY + DAY_ZERO - np.arange(7 * _WEEKS_COMPARED)

    def shut_weekdays(self, pois: POITable, poi: np.ndarray) -> np.ndarray:
        """Mark (n_pois, 7) the weekdays on which busy POIs have lately had no visit."""
        is_shut, day = np.zeros((len(poi), 7), dtype=bool), self._last_days()
        busy = np.flatnonzero(pois.count[poi] >= _DAYS_OPEN)
        distinct, row = np.unique(poi[busy], return_inverse=True)
        visited = self.days_.get(distinct[:, None], day) > 0
        days = visited @ np.eye(7)[_weekday(day)]
        is_shut[busy] = ((days == 0) & (days.sum(axis=1) >= _DAYS_OPEN)[:, None])[row]
        return is_shut

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        tomorrow = self.origin // DAY + DAY_ZERO + 1
        days = tomorrow - np.append(0, _recent_days(self.volume_))
        so_far = batch.crowd.counts.daily.below(batch.poi[:, None], days)
        return np.arcsinh(log_count(so_far[:, :1] - so_far[:, 1:]))

    def estimate_withheld(
        self, features: np.ndarray, names: tuple[str, ...], batch: CandidateBatch
    ) -> None:
        """In a model to hand on, put estimates into a batch's features.

        Such a model has no count that rests on few people: none of a home, and hardly
        any of one day. Read as zeros, they would describe places that the networks never
        saw. So each is estimated from the user's own visits, and the totals that remain.
        """
        if self.withheld_ is None:
            return
        places, visits = batch.histories.places, batch.histories.visits

        def own(counted: np.ndarray) -> np.ndarray:
            return np.append(places.total(counted), 0)[batch.place]

        ago = self.end_ // DAY - visits["time"] // DAY
        fitted, count = own(ago >= 0), batch.X.pois.count[batch.poi]
        others = np.maximum(count - fitted, 0)
        for name, days in zip(self.names, _recent_days(self.volume_), strict=True):
            share = self.volume_.daily[-days:].sum() / self.volume_.daily.sum()
            estimate = own((ago >= 0) & (ago < days)) + share * others
            column = features[:, names.index(name)]
            np.maximum(column, np.arcsinh(log_count(estimate)), out=column)
        alone = (count == 0) & (fitted > 0)
        repeats = own(visits["follows"] & (visits["before"] == visits["previous"]))
        checkins = log_count(fitted[alone])
        for name, values in {
            "popularity/check-ins": checkins,
            "popularity/visitors": np.log(2),
            "popularity/loyalty": checkins - np.log(2),
            "popularity/returning": ((fitted[alone] > 1) + 0.5) / 3,
            "popularity/repeats": np.log(repeats[alone] + 0.2) - checkins,
        }.items():
            features[alone, names.index(name)] = values


def everyone_in(known: Snapshot) -> RecentCheckins:
    """Return what a forecaster's snapshot has counted of everyone through time."""
    return cast(RecentCheckins, known.features.group(RecentCheckins))


@per_object
def _recent_days(volume: Volume) -> np.ndarray:
    """Return how many of the last calendar days hold `_RECENT_DAYS` operational ones."""
    back = volume.until - np.arange(1, 2 * max(_RECENT_DAYS)) * DAY
    held = volume.days_between(back, volume.until)
    return held.searchsorted(np.array(_RECENT_DAYS) - 0.5) + 1


def _weekday(day: np.ndarray) -> np.ndarray:
    return slot_of((day - DAY_ZERO) * DAY) // 24
