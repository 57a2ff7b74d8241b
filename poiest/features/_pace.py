"""Features of how often visits happen, as seen from the origin of a forecast."""

import math
from dataclasses import dataclass

import numpy as np

from poiest._engine.batch import CandidateBatch
from poiest._engine.feature_group import FeatureGroup, columns, log_count, log_mass
from poiest._engine.histories import falls_on_weekend, halved
from poiest._primitives.compiled import kernel, plain
from poiest._primitives.time import DAY, HOUR
from poiest.features._own_visits import named_zeros

_SUMS = (
    *("visits", "visits in 1 day", "visits in 3 days", "visits in 14 days"),
    *("visits in 60 days", "days", "days in 7 days", "days in 21 days"),
    *("days in 60 days", "today", "yesterday"),
    *("hours since", "hours since the day before", "hours since first"),
)
_MEANS = ("hour cosine", "hour sine", "weekday cosine", "weekday sine", "weekend")
PACE = (*_SUMS, "same hour", "same weekday", "hour cosine", "hour sine", "weekend")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OriginBatch(CandidateBatch):
    """Candidates whose queries have the origin of a forecast as their time."""

    age: np.ndarray  # (n_visits,) days before the origin, not counting outages


def pace(
    entry: np.ndarray, age: np.ndarray, clock: np.ndarray, now: np.ndarray
) -> np.ndarray:
    """Return the `PACE` columns for streams of visits.

    ``entry`` is each visit's stream, whose visits come oldest first, and ``now`` is
    each stream's clock at the origin. "In n days" is a half-life.
    """
    matrix, named = named_zeros(len(now), _SUMS + _MEANS)
    times = (plain(a, np.int64) for a in (entry, clock, now // DAY))
    _add_up(*times, plain(age, np.float64), np.full(len(now), -(2**40)), named)
    means = matrix[:, len(_SUMS) :] / (named["days in 60 days"][:, None] + 0.5)
    steadiness = np.hypot(means[:, 0:4:2], means[:, 1:4:2])
    return np.hstack(
        [log_mass(matrix[:, : len(_SUMS)]), steadiness, means[:, [0, 1, 4]]]
    )


@kernel
def _add_up(
    entry: np.ndarray,
    clock: np.ndarray,
    today: np.ndarray,
    age: np.ndarray,
    last_day: np.ndarray,
    streams: np.ndarray,
) -> None:
    for i in range(len(entry)):
        stream, day, slow = streams[entry[i]], clock[i] // DAY, halved(age[i], 60.0)
        if stream["visits"] == 0:
            stream["hours since first"] = stream["hours since"] = 24 * age[i]
        stream["visits"] += 1
        stream["visits in 60 days"] += slow
        stream["visits in 14 days"] += halved(age[i], 14.0)
        if age[i] < 30:
            stream["visits in 3 days"] += halved(age[i], 3.0)
            stream["visits in 1 day"] += halved(age[i], 1.0)
            stream["today"] += day == today[entry[i]]
            stream["yesterday"] += day == today[entry[i]] - 1
        if day != last_day[entry[i]]:
            hour, weekday = clock[i] % DAY * (2 * math.pi / DAY), day % 7 * math.tau / 7
            stream["hours since the day before"] = stream["hours since"]
            stream["days"] += 1
            stream["days in 60 days"] += slow
            stream["days in 21 days"] += halved(age[i], 21.0)
            stream["days in 7 days"] += halved(age[i], 7.0)
            stream["hour cosine"] += slow * math.cos(hour)
            stream["hour sine"] += slow * math.sin(hour)
            stream["weekday cosine"] += slow * math.cos(weekday)
            stream["weekday sine"] += slow * math.sin(weekday)
            stream["weekend"] += slow * falls_on_weekend(day)
        stream["hours since"], last_day[entry[i]] = 24 * age[i], day


def time_of_day(clock: np.ndarray) -> np.ndarray:
    """Return the sine and the cosine of the hour."""
    angle = clock % DAY / HOUR * np.pi / 12
    return columns(np.sin(angle), np.cos(angle))


class Pace(FeatureGroup):
    """How often and how lately the user has been to the place, and anywhere.

    Neither this nor `CrowdPace` is a `ScaledGroup`: stored networks read their arcsinh.
    """

    names = tuple(f"your pace here/{name}" for name in PACE)
    context_names = (
        *(f"your pace/{name}" for name in PACE),
        *("origin/hour sine", "origin/hour cosine"),
    )
    needs = ("time",)
    per_place = True

    def transform(self, batch: OriginBatch) -> np.ndarray:  # type: ignore[override]
        places, now = batch.histories.places, np.asarray(batch.queries.clock)
        clock = batch.histories.visits["clock"]
        return pace(places.entry, batch.age, clock, now[places.run])

    def transform_context(self, batch: OriginBatch) -> np.ndarray:  # type: ignore[override]
        visits, now = batch.histories.visits, np.asarray(batch.queries.clock)
        own = pace(visits["query"], batch.age, visits["clock"], now)
        return np.hstack([own, time_of_day(now)])


class CrowdPace(FeatureGroup):
    """Everyone's check-ins at the POI in the last days that the model has counted."""

    _DAYS = (1, 2, 7, 28, 90)
    names = tuple(f"trending/last {days} days" for days in _DAYS)

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        daily, poi = batch.crowd.counts.daily, batch.poi
        tomorrow = np.full(len(poi), max(batch.crowd.last_day + 1, *self._DAYS))
        so_far = daily.below(poi, tomorrow)
        before = (daily.below(poi, tomorrow - days) for days in self._DAYS)
        return log_count(columns(*(so_far - earlier for earlier in before)))
