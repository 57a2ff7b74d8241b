"""Features from a user's own visits: of their places, and of how they move."""

import math

import numpy as np

from poiest._engine.features import ScaledGroup, log_mass, named_zeros
from poiest._engine.histories import (
    CandidateBatch,
    falls_on_weekend,
    halved,
    log_of,
    near_hour,
)
from poiest._primitives.compiled import kernel

_TYPICAL_LOG_GAP = 6  # about seven hours


class VisitSums(ScaledGroup):
    """Sums over the visits to each place, on a logarithmic scale."""

    per_place = True

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        matrix, places = named_zeros(len(batch.histories.places), self.names)
        self._add_up(places, *self._inputs(batch))
        return log_mass(matrix)

    def _inputs(self, batch: CandidateBatch) -> tuple[np.ndarray, ...]:
        return (batch.moves.visits,)

    @staticmethod
    def _add_up(*arrays: np.ndarray) -> None:
        raise NotImplementedError


class VisitCounts(VisitSums):
    """Visits to the place: all of them, and decayed by later visits or by days."""

    names = (
        "your visits/count",
        "your visits/fresh",
        "recent visits/3 steps",
        "recent visits/12 steps",
        "recent visits/40 steps",
        "recent visits/2 days",
        "recent visits/10 days",
        "recent visits/45 days",
        "recent visits/today",
    )

    @staticmethod
    @kernel
    def _add_up(places: np.ndarray, visits: np.ndarray) -> None:
        for visit in visits:
            place, source = places[visit.place], visits[visit.previous]
            steps, days = float(visit.steps_ago), np.float64(visit.days_ago)
            place["your visits/count"] += 1
            place["your visits/fresh"] += visit.opens_day or source.poi != visit.poi
            place["recent visits/3 steps"] += halved(steps, 3.0)
            place["recent visits/12 steps"] += halved(steps, 12.0)
            place["recent visits/40 steps"] += visit.recent
            place["recent visits/2 days"] += halved(days, 2.0)
            place["recent visits/10 days"] += halved(days, 10.0)
            place["recent visits/45 days"] += halved(days, 45.0)
            place["recent visits/today"] += visit.day == visits[visit.now].day


class OwnMoves(VisitSums):
    """Moves to the place from where the user is now, or was a moment ago."""

    names = (
        "your moves from here/count",
        "your moves from here/recent",
        "your moves from here/same day",
        "your moves from here/this hour",
        "your moves from here/same two",
        "your moves from here/reverse",
        "your moves from here/nearby",
        "your moves from here/two steps on",
        "your moves from here/later that day",
        "your moves from here/from the previous",
    )

    @staticmethod
    @kernel
    def _add_up(places: np.ndarray, visits: np.ndarray) -> None:
        left_here_today = False
        for visit in visits:
            has_left = left_here_today or visit.from_here
            left_here_today = has_left and not visit.opens_day
            if not visit.follows:
                continue
            place, recent = places[visit.place], visit.recent
            source = visits[visit.previous]
            previous_poi = visits[visits[visit.now].previous].poi
            place["your moves from here/nearby"] += visit.from_near * recent
            place["your moves from here/two steps on"] += source.from_here * recent
            place["your moves from here/later that day"] += left_here_today * recent
            if source.poi == previous_poi:
                place["your moves from here/from the previous"] += recent
            if visit.poi == visits[visit.now].poi:
                places[source.place]["your moves from here/reverse"] += source.recent
            if visit.from_here:
                two_back = visits[source.previous]
                same_two = source.follows and two_back.poi == previous_poi
                lately = halved(float(visit.steps_ago), 15.0)
                place["your moves from here/count"] += 1
                place["your moves from here/recent"] += lately
                place["your moves from here/same day"] += not visit.opens_day
                place["your moves from here/this hour"] += visit.from_this_hour
                place["your moves from here/same two"] += same_two


class Routine(VisitSums):
    """Visits to the place that followed a moment like the present one."""

    names = (
        "your routine/after this hour",
        "your routine/after this hour and day",
        "your routine/after this weekday",
        "your routine/after this category",
        "your routine/hours to come",
        "your routine/twice a day",
        "your routine/opens the day",
    )

    @staticmethod
    @kernel
    def _add_up(places: np.ndarray, visits: np.ndarray) -> None:
        for i, visit in enumerate(visits):
            place, recent = places[visit.place], visit.recent
            now, source = visits[visit.now], visits[visit.previous]
            to_come = near_hour(visit.hour - now.hour - 2.0, 2.0)
            again = visit.before != i and visits[visit.before].day == visit.day
            place["your routine/hours to come"] += to_come * recent
            place["your routine/twice a day"] += again
            place["your routine/opens the day"] += visit.opens_day * recent
            if not visit.follows:
                continue
            place["your routine/after this hour"] += visit.from_this_hour * recent
            if source.weekend == now.weekend:
                place["your routine/after this hour and day"] += visit.from_this_hour
            if (source.day - now.day) % 7 == 0:
                place["your routine/after this weekday"] += recent
            if source.category == now.category and source.category >= 0:
                place["your routine/after this category"] += recent


class Recency(ScaledGroup):
    """How long ago the first and the last visits to the place were."""

    names = (
        "your visits/any",
        "your visits/steps since first",
        "recent visits/steps since",
        "recent visits/time since",
        "recent visits/time since first",
        "recent visits/time since the one before",
        "recent visits/is current",
        "recent visits/is previous",
    )
    per_place = True

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        histories = batch.histories
        matrix, places = named_zeros(len(histories.places), self.names)
        first, latest = histories.places.first, histories.latest
        _describe_recency(batch.moves.visits, first, latest, places)
        return matrix


@kernel
def _describe_recency(
    visits: np.ndarray, firsts: np.ndarray, latests: np.ndarray, places: np.ndarray
) -> None:
    for i in range(len(places)):
        place, first, latest = places[i], visits[firsts[i]], visits[latests[i]]
        since_before = log_of(1 + 24.0 * visits[latest.before].days_ago)
        place["your visits/any"] = 1
        place["your visits/steps since first"] = log_of(1.0 + first.steps_ago)
        place["recent visits/steps since"] = log_of(1.0 + latest.steps_ago)
        place["recent visits/time since"] = log_of(1 + 24.0 * latest.days_ago)
        place["recent visits/time since first"] = log_of(1.0 + first.days_ago)
        place["recent visits/time since the one before"] = since_before
        place["recent visits/is current"] = latest.steps_ago == 0
        place["recent visits/is previous"] = latest.steps_ago == 1


class Habits(ScaledGroup):
    """Weighted means over the user's visits, shrunk towards 0 by an extra weight of 1."""

    context_names = (
        "context/novelty",
        "context/recent novelty",
        "context/novelty from here",
        "context/stays",
        "context/returns",
        "context/routine",
        "context/same day",
        "context/same day from here",
        "context/usual move",
        "context/usual gap",
        "context/usual gap from here",
        "context/usual gap at this hour",
    )

    def transform_context(self, batch: CandidateBatch) -> np.ndarray:
        totals, named_totals = named_zeros(len(batch.queries), self.context_names)
        weights, named_weights = named_zeros(len(batch.queries), self.context_names)
        _add_totals(batch.moves.visits, named_totals)
        _add_weights(batch.moves.visits, named_weights)
        return totals / (weights + 1)


@kernel
def _add_totals(visits: np.ndarray, totals: np.ndarray) -> None:
    for i, visit in enumerate(visits):
        total, recent = totals[visit.query], visit.recent
        source, before = visits[visit.previous], visits[visit.before]
        if visit.before == i:
            total["context/novelty"] += visit.follows
            total["context/recent novelty"] += halved(float(visit.steps_ago), 8.0)
            total["context/novelty from here"] += visit.from_near * recent
        elif before.follows and visits[before.previous].poi == source.poi:
            total["context/routine"] += recent
        if not visit.follows:
            continue
        gap, here = visit.log_gap - _TYPICAL_LOG_GAP, visit.from_here * recent
        total["context/stays"] += (source.poi == visit.poi) * recent
        total["context/returns"] += (visit.before == i - 2) * recent
        total["context/same day"] += (not visit.opens_day) * recent
        total["context/same day from here"] += (not visit.opens_day) * here
        total["context/usual gap"] += visit.log_gap * recent
        total["context/usual gap from here"] += gap * here
        total["context/usual gap at this hour"] += gap * visit.from_this_hour * recent
        if not math.isnan(visit.moved_km):
            total["context/usual move"] += log_of(visit.moved_km + 0.02) * recent


@kernel
def _add_weights(visits: np.ndarray, weights: np.ndarray) -> None:
    for i, visit in enumerate(visits):
        weight, recent = weights[visit.query], visit.recent
        move, here = visit.follows * recent, visit.from_here * recent
        weight["context/novelty"] += visit.follows
        weight["context/recent novelty"] += halved(float(visit.steps_ago), 8.0)
        weight["context/novelty from here"] += visit.from_near * recent
        weight["context/stays"] += move
        weight["context/returns"] += recent
        weight["context/routine"] += (visit.before != i) * recent
        weight["context/same day"] += recent
        weight["context/same day from here"] += here
        weight["context/usual move"] += move * (not math.isnan(visit.moved_km))
        weight["context/usual gap"] += move
        weight["context/usual gap from here"] += here
        weight["context/usual gap at this hour"] += visit.from_this_hour * recent


class Moment(ScaledGroup):
    """The last check-in's hour and day, how it was reached, and how busy the user is."""

    context_names = (
        "context/length",
        "context/busy lately",
        "context/times here",
        "context/today",
        "context/last gap",
        "context/last move",
        "context/hour sine",
        "context/hour cosine",
        "context/weekend",
        "context/weekend tomorrow",
    )

    def transform_context(self, batch: CandidateBatch) -> np.ndarray:
        matrix, named = named_zeros(len(batch.queries), self.context_names)
        _describe_moments(batch.histories.offsets, batch.moves.visits, named)
        return matrix


@kernel
def _describe_moments(offsets: np.ndarray, visits: np.ndarray, out: np.ndarray) -> None:
    for query in range(len(out)):
        moment, now = out[query], visits[offsets[query + 1] - 1]
        busy, times_here, today = 0.0, 0, 0
        for i in range(offsets[query], offsets[query + 1]):
            busy += halved(np.float64(visits[i].days_ago), 10.0)
            times_here += visits[i].poi == now.poi or visits[i].km == 0
            today += visits[i].day == now.day
        moment["context/length"] = math.log(offsets[query + 1] - offsets[query])
        moment["context/busy lately"] = math.log(busy)
        moment["context/times here"] = math.log(times_here)
        moment["context/today"] = math.log(today)
        moment["context/last gap"] = now.log_gap
        moved_km = now.moved_km if now.follows else 0
        moment["context/last move"] = math.log(0.02 + moved_km)
        moment["context/hour sine"] = math.sin(now.hour * math.pi / 12)
        moment["context/hour cosine"] = math.cos(now.hour * math.pi / 12)
        moment["context/weekend"] = now.weekend
        moment["context/weekend tomorrow"] = falls_on_weekend(now.day + 1)
