"""Features that need the time of the visit."""

import math
from typing import Any

import numpy as np

from poiest._engine.batch import CandidateBatch
from poiest._engine.feature_group import ScaledGroup, columns, log_count, named_zeros
from poiest._engine.histories import fading, falls_on_weekend, halved, log_of, near_hour
from poiest._primitives.compiled import kernel
from poiest._primitives.time import DAY, HOUR, MINUTE, is_weekend
from poiest.features._own_visits import VisitSums


def time_asked(batch: CandidateBatch) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's time and clock."""
    assert batch.queries.time is not None
    assert batch.queries.clock is not None
    return batch.queries.time, batch.queries.clock


class VisitsAtTime(VisitSums):
    """Visits to the place at a time like that asked, or after a gap like it."""

    names = (
        "the time asked/at hour",
        "the time asked/at hour, recent",
        "the time asked/at hours",
        "the time asked/at weekday",
        "the time asked/at weekday and hours",
        "the time asked/at kind of day",
        "the time asked/at same day",
        "the time asked/at gap",
        "the time asked/at gap from here",
    )
    needs = ("time",)

    def _visits(self, batch: CandidateBatch) -> np.ndarray:
        return batch.histories.visits

    def _arguments(self, batch: CandidateBatch) -> tuple[Any, ...]:
        return time_asked(batch)

    @staticmethod
    @kernel
    def _add_up(
        visits: np.ndarray, places: np.ndarray, time: np.ndarray, clock: np.ndarray
    ) -> None:
        day, hour, log_gap = 0, 0.0, 0.0
        for visit in visits:
            place, query, recent = places[visit.place], visit.query, visit.recent
            if not visit.follows:
                day, hour = clock[query] // DAY, clock[query] % DAY / HOUR
                log_gap = log_of(1 + (time[query] - visits[visit.now].time) / MINUTE)
            close = near_hour(visit.hour - hour, 0.6)
            wide = near_hour(visit.hour - hour, 2.0)
            weekday = (visit.day - day) % 7 == 0
            kind_of_day = visit.weekend == falls_on_weekend(day)
            like_gap = visit.follows * fading((visit.log_gap - log_gap) ** 2)
            very_recent = halved(float(visit.steps_ago), 20.0)
            place["the time asked/at hour"] += close
            place["the time asked/at hour, recent"] += close * very_recent
            place["the time asked/at hours"] += wide * recent
            place["the time asked/at weekday"] += weekday * recent
            place["the time asked/at weekday and hours"] += weekday * wide
            place["the time asked/at kind of day"] += kind_of_day * wide
            place["the time asked/at same day"] += visit.day == day
            place["the time asked/at gap"] += like_gap * recent
            place["the time asked/at gap from here"] += like_gap * visit.from_here


class TimeAsked(ScaledGroup):
    """The time asked itself, and how long after the last visit to the place it is."""

    names = ("the time asked/at time since",)
    context_names = (
        "context/at all",
        "context/at gap",
        "context/at once",
        "context/at same day",
        "context/at hour sine",
        "context/at hour cosine",
        "context/at weekend",
    )
    needs = ("time",)
    per_place = True

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        time, _ = time_asked(batch)
        return columns(log_count(batch.histories.hours_since_place(time)))

    def transform_context(self, batch: CandidateBatch) -> np.ndarray:
        matrix, named = named_zeros(len(batch.queries), self.context_names)
        _describe_times(batch.histories.now, *time_asked(batch), named)
        return matrix


@kernel
def _describe_times(
    now: np.ndarray, time: np.ndarray, clock: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(out)):
        asked, day = out[i], clock[i] // DAY
        minutes = (time[i] - now[i].time) / MINUTE
        angle = clock[i] % DAY * (2 * math.pi / DAY)
        asked["context/at all"] = 1
        asked["context/at gap"] = log_of(1 + minutes)
        asked["context/at once"] = minutes < 1
        asked["context/at same day"] = day == now[i].day
        asked["context/at hour sine"] = math.sin(angle)
        asked["context/at hour cosine"] = math.cos(angle)
        asked["context/at weekend"] = falls_on_weekend(day)


class BusyAtTime(ScaledGroup):
    """How much busier than usual the POI is at the hour, and on the kind of day, asked."""

    names = ("the time asked/at busy hour", "the time asked/at busy day")
    needs = ("time",)

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        crowd, pois, clock = batch.crowd, batch.X.pois, time_asked(batch)[1]
        hour, weekend = (
            (clock // HOUR % 24)[batch.query],
            is_weekend(clock)[batch.query],
        )
        return columns(
            crowd.hours.lift(crowd.counts.hourly, pois, batch.poi, hour),
            crowd.weekends.lift(crowd.counts.weekend, pois, batch.poi, weekend),
        )
