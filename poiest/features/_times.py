"""Features that need the time asked, or need to know when visits ended."""

import math

import numpy as np

from poiest._engine.features import (
    ScaledGroup,
    columns,
    log_count,
    log_mass,
    named_zeros,
)
from poiest._engine.histories import (
    CandidateBatch,
    fading,
    falls_on_weekend,
    halved,
    log_of,
    near_hour,
)
from poiest._primitives.compiled import kernel
from poiest._primitives.time import DAY, HOUR, MINUTE, NO_TIME, is_weekend
from poiest.features._own_visits import VisitSums

TRAVEL_HOURS = 0.5

_SUMS = (
    "to the minute",
    "that hour lately",
    "that hour from here",
    "exact gap from here",
    "usual interval",
)


class StayLengths(ScaledGroup):
    """How long the user stays at the place."""

    names = (
        "your stays/usual length",
        "your stays/recent hours",
        "your stays/overnight",
    )
    needs = ("end",)
    per_place = True

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        visits, places = batch.histories.visits, batch.histories.places
        ended = ~np.isnan(visits["log_stay"])
        log_stay = np.nan_to_num(visits["log_stay"])
        overnight = ended & (visits["end_day"] > visits["day"])
        return columns(
            places.total(log_stay) / np.maximum(places.total(ended), 1),
            log_mass(places.total(np.expm1(log_stay) / 60 * visits["recent"])),
            places.total(overnight) / (places.total(ended) + 1),
        )


class Departure(VisitSums):
    """Visits to the place that followed a departure like the last one.

    All of it is zero for a history whose last visit has no end.
    """

    names = (
        "when you left/arrivals at that hour",
        "when you left/arrivals on that kind of day",
        "when you left/arrivals that day",
        "when you left/after leaving at that hour",
        "when you left/after leaving here at that hour",
        "when you left/after as long a stay here",
    )
    context_names = (
        "context/has left",
        "context/last stay",
        "context/left the same day",
        "context/left hour sine",
        "context/left hour cosine",
        "context/left on a weekend",
    )
    needs = ("end",)

    def _inputs(self, batch: CandidateBatch) -> tuple[np.ndarray, ...]:
        return (batch.histories.visits,)

    @staticmethod
    @kernel
    def _add_up(places: np.ndarray, visits: np.ndarray) -> None:
        for visit in visits:
            now, source = visits[visit.now], visits[visit.previous]
            if math.isnan(now.log_stay):
                continue
            place, recent = places[visit.place], visit.recent
            arrival = near_hour(visit.hour - now.end_hour - TRAVEL_HOURS, 1.5)
            place["when you left/arrivals at that hour"] += arrival * recent
            place["when you left/arrivals that day"] += visit.day == now.end_day
            if visit.weekend == falls_on_weekend(now.end_day):
                place["when you left/arrivals on that kind of day"] += arrival
            if not visit.follows or math.isnan(source.log_stay):
                continue
            leaving = near_hour(np.float64(source.end_hour - now.end_hour), 1.5)
            as_long = fading(2.0 * (source.log_stay - now.log_stay) ** 2)
            place["when you left/after leaving at that hour"] += leaving * recent
            if visit.from_here:
                place["when you left/after leaving here at that hour"] += leaving
                place["when you left/after as long a stay here"] += as_long

    def transform_context(self, batch: CandidateBatch) -> np.ndarray:
        now = batch.histories.now
        left, angle = ~np.isnan(now["log_stay"]), now["end_hour"] * (np.pi / 12)
        values = columns(
            left,
            now["log_stay"],
            now["end_day"] == now["day"],
            np.sin(angle),
            np.cos(angle),
            is_weekend(now["end_day"] * DAY),
        )
        return np.where(left[:, None], values, 0)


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

    def _inputs(self, batch: CandidateBatch) -> tuple[np.ndarray, ...]:
        return batch.histories.visits, *time_asked(batch)

    @staticmethod
    @kernel
    def _add_up(
        places: np.ndarray, visits: np.ndarray, time: np.ndarray, clock: np.ndarray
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
        hour = (clock // HOUR % 24)[batch.query]
        weekend = is_weekend(clock)[batch.query]
        return columns(
            crowd.hours.lift(crowd.counts.hourly, pois, batch.poi, hour),
            crowd.weekends.lift(crowd.counts.weekend, pois, batch.poi, weekend),
        )


class TimetableAsked(ScaledGroup):
    """How well the time asked fits the user's earlier visits to the place."""

    names = tuple(f"the time asked/{name}" for name in _SUMS)
    needs = ("time",)
    per_place = True

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        return _timetable(batch, *time_asked(batch))


class TimetableAfterLeaving(ScaledGroup):
    """`TimetableAsked` for half an hour after the last visit's end; zero without one."""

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
