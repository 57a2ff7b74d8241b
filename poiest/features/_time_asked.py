"""Features that need the time of the visit."""

import math
from typing import Any

import numpy as np

from poiest._engine.batch import CandidateBatch
from poiest._engine.feature_group import ScaledGroup, columns, log_count
from poiest._engine.histories import falls_on_weekend, halved, near_hour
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
        time, clock = time_asked(batch)
        log_gap = np.log1p((time - batch.histories.now["time"]) / MINUTE)
        return clock // DAY, clock % DAY / HOUR, log_gap

    @staticmethod
    @kernel
    def _add_up(
        visits: np.ndarray,
        places: np.ndarray,
        day: np.ndarray,
        hour: np.ndarray,
        log_gap: np.ndarray,
    ) -> None:
        for visit in visits:
            place, query, recent = places[visit.place], visit.query, visit.recent
            close = near_hour(visit.hour - hour[query], 0.6)
            wide = near_hour(visit.hour - hour[query], 2.0)
            weekday = (visit.day - day[query]) % 7 == 0
            kind_of_day = visit.weekend == falls_on_weekend(day[query])
            like_gap = visit.follows * math.exp(
                -((visit.log_gap - log_gap[query]) ** 2)
            )
            very_recent = halved(float(visit.steps_ago), 20.0)
            place["the time asked/at hour"] += close
            place["the time asked/at hour, recent"] += close * very_recent
            place["the time asked/at hours"] += wide * recent
            place["the time asked/at weekday"] += weekday * recent
            place["the time asked/at weekday and hours"] += weekday * wide
            place["the time asked/at kind of day"] += kind_of_day * wide
            place["the time asked/at same day"] += visit.day == day[query]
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
        (time, clock), now = time_asked(batch), batch.histories.now
        minutes, angle = (time - now["time"]) / MINUTE, clock % DAY * (2 * np.pi / DAY)
        return columns(
            np.ones(len(time)),
            log_count(minutes),
            minutes < 1,
            clock // DAY == now["day"],
            np.sin(angle),
            np.cos(angle),
            is_weekend(clock),
        )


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
