"""Features of how exactly a visit at some moment would keep to the user's timetable."""

import numpy as np

from poiest._engine.batch import CandidateBatch
from poiest._engine.feature_group import ScaledGroup, log_mass, named_zeros
from poiest._engine.histories import fading, halved, log_of, near_hour
from poiest._primitives.compiled import kernel
from poiest._primitives.time import DAY, HOUR, MINUTE, NO_TIME
from poiest.features._stays import TRAVEL_HOURS
from poiest.features._time_asked import time_asked

_SUMS = (
    "to the minute",
    "that hour lately",
    "that hour from here",
    "exact gap from here",
    "usual interval",
)


class TimetableAsked(ScaledGroup):
    """How well the time asked fits the user's earlier visits to the place."""

    names = tuple(f"the time asked/{name}" for name in _SUMS)
    needs = ("time",)
    per_place = True

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        return _timetable(batch, *time_asked(batch))


class TimetableAfterLeaving(ScaledGroup):
    """The same for a moment soon after the last visit ended; zero if it has no end."""

    names = tuple(f"when you left/{name}" for name in _SUMS)
    needs = ("end",)
    per_place = True

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        now = batch.histories.now
        left = now["end"] != NO_TIME
        arrival = np.where(left, now["end"], now["time"]) + int(TRAVEL_HOURS * HOUR)
        sums = _timetable(batch, arrival, now["clock"] + (arrival - now["time"]))
        return sums * left[batch.histories.places.run, None]


def _timetable(
    batch: CandidateBatch, time: np.ndarray, clock: np.ndarray
) -> np.ndarray:
    histories = batch.histories
    matrix, places = named_zeros(len(histories.places), _SUMS)
    _add_up(
        histories.visits,
        places,
        (time - histories.now["time"]) / MINUTE,
        clock % DAY / HOUR,
        np.log1p(histories.hours_since_place(time)),
    )
    return log_mass(matrix)


@kernel
def _add_up(
    visits: np.ndarray,
    places: np.ndarray,
    minutes_ahead: np.ndarray,
    hour: np.ndarray,
    log_hours_since: np.ndarray,
) -> None:
    """Sum over visits; the last array is by place, and the two before it by query."""
    for i, visit in enumerate(visits):
        place, recent = places[visit.place], visit.recent
        minutes, off = minutes_ahead[visit.query], visit.hour - hour[visit.query]
        lately = halved(visit.days_ago + minutes * (MINUTE / DAY), 4.0)
        place["to the minute"] += near_hour(off, 0.2) * recent
        place["that hour lately"] += near_hour(off, 1.2) * lately
        if visit.from_here:
            like_gap = fading(6 * (visit.log_gap - log_of(1 + minutes)) ** 2)
            place["that hour from here"] += near_hour(off, 1.5) * recent
            place["exact gap from here"] += like_gap * recent
        if visit.before != i:
            interval = log_of(1 + (visit.time - visits[visit.before].time) / HOUR)
            like_interval = fading(2 * (interval - log_hours_since[visit.place]) ** 2)
            place["usual interval"] += like_interval * recent
