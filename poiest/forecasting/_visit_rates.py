"""Features of how often visits happen, as seen from the origin of a forecast.

The groups compress their results by arcsinh, which the stored networks were trained on.

Such a model has no count that rests on few people: none of a home, and hardly any of
one day. Read as zeros, they would describe places that the networks never saw. So each
is estimated from the user's own visits, and from the totals that remain.
"""

import math
from dataclasses import dataclass

import numpy as np

from poiest._engine.activity import RECENT_DAYS, Activity, Summary
from poiest._engine.crowd import DAY_ZERO
from poiest._engine.features import (
    ScaledGroup,
    columns,
    log_count,
    log_mass,
    named_zeros,
)
from poiest._engine.histories import CandidateBatch, falls_on_weekend, halved
from poiest._primitives.compiled import kernel, plain
from poiest._primitives.time import DAY, HOUR

_SUMS = (
    *("visits", "visits in 1 day", "visits in 3 days", "visits in 14 days"),
    *("visits in 60 days", "days", "days in 7 days", "days in 21 days"),
    *("days in 60 days", "today", "yesterday"),
    *("hours since", "hours since the day before", "hours since first"),
)
_MEANS = ("hour cosine", "hour sine", "weekday cosine", "weekday sine", "weekend")
RATES = (*_SUMS, "same hour", "same weekday", "hour cosine", "hour sine", "weekend")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OriginBatch(CandidateBatch):
    """Candidates whose queries have the origin of a forecast as their time."""

    age: np.ndarray  # (n_visits,) days before the origin, as `Activity` counts them
    activity: Activity


def visit_rates(
    entry: np.ndarray, age: np.ndarray, clock: np.ndarray, now: np.ndarray
) -> np.ndarray:
    """Return the `RATES` columns for some processes of visits.

    ``entry`` is each visit's process, whose visits come oldest first, and ``now`` is
    each process's clock at the origin. "In n days" is a half-life.
    """
    sums, named = named_zeros(len(now), _SUMS + _MEANS)
    times = (plain(a, np.int64) for a in (entry, clock, now // DAY))
    _add_up(*times, plain(age, np.float64), np.full(len(now), -(2**40)), named)
    rates = np.empty((len(now), len(RATES)), dtype=np.float32)
    rates[:, : len(_SUMS)] = log_mass(sums[:, : len(_SUMS)])
    _describe_times(named, rates[:, len(_SUMS) :])
    return rates


@kernel
def _describe_times(processes: np.ndarray, means: np.ndarray) -> None:
    """Fill in how steady the hour and the weekday are, the mean hour, and the weekends."""
    for i in range(len(processes)):
        sums = processes[i]
        days = sums["days in 60 days"] + 0.5
        means[i, 0] = math.hypot(sums["hour cosine"], sums["hour sine"]) / days
        means[i, 1] = math.hypot(sums["weekday cosine"], sums["weekday sine"]) / days
        means[i, 2], means[i, 3] = sums["hour cosine"] / days, sums["hour sine"] / days
        means[i, 4] = sums["weekend"] / days


@kernel
def _add_up(
    entry: np.ndarray,
    clock: np.ndarray,
    today: np.ndarray,
    age: np.ndarray,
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
            process["hour cosine"] += slow * math.cos(hour)
            process["hour sine"] += slow * math.sin(hour)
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
        clock = batch.histories.visits["clock"]
        return np.arcsinh(visit_rates(places.entry, batch.age, clock, now[places.run]))

    def transform_context(self, batch: OriginBatch) -> np.ndarray:  # type: ignore[override]
        visits, now = batch.histories.visits, np.asarray(batch.queries.clock)
        own = visit_rates(visits["query"], batch.age, visits["clock"], now)
        return np.arcsinh(np.concatenate([own, time_of_day(now)], axis=1))


class RecentCheckins(ScaledGroup):
    """Everyone's check-ins at the POI in the last days that the model has counted."""

    names = tuple(f"trending/last {days} days" for days in RECENT_DAYS)

    def transform(self, batch: OriginBatch) -> np.ndarray:  # type: ignore[override]
        activity = batch.activity
        today = min(batch.crowd.last_day, activity.believed_end // DAY + DAY_ZERO)
        days = np.maximum(today + 1 - np.append(0, activity.recent_days), 0)
        so_far = batch.crowd.counts.daily.below(batch.poi[:, None], days)
        return self.scaled(so_far[:, :1] - so_far[:, 1:])

    @staticmethod
    def scaled(checkins: np.ndarray) -> np.ndarray:
        """Return numbers of check-ins as a network reads them."""
        return np.arcsinh(log_count(checkins))


def estimate_withheld(
    features: np.ndarray,
    names: tuple[str, ...],
    batch: OriginBatch,
    summary: Summary,
) -> None:
    """Put the estimates into a batch's features."""
    pois, places, visits = batch.X.pois, batch.histories.places, batch.histories.visits

    def own(counted: np.ndarray) -> np.ndarray:
        return np.append(places.total(counted), 0)[batch.place]

    ago = batch.activity.end // DAY - visits["time"] // DAY
    fitted, count = own(ago >= 0), pois.count[batch.poi]
    others = np.maximum(count - fitted, 0)
    shares = summary.recent_shares
    for name, days, share in zip(
        RecentCheckins.names, batch.activity.recent_days, shares, strict=True
    ):
        estimate = own((ago >= 0) & (ago < days)) + share * others
        column = features[:, names.index(name)]
        np.maximum(column, RecentCheckins.scaled(estimate), out=column)
    alone = (count == 0) & (fitted > 0)
    repeats = own(visits["follows"] & (visits["before"] == visits["previous"]))[alone]
    checkins = log_count(fitted[alone])
    for name, values in {
        "popularity/check-ins": checkins,
        "popularity/visitors": np.log(2),
        "popularity/loyalty": checkins - np.log(2),
        "popularity/returning": ((fitted[alone] > 1) + 0.5) / 3,
        "popularity/repeats": np.log(repeats + 0.2) - checkins,
    }.items():
        features[alone, names.index(name)] = values
