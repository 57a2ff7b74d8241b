"""Features of a query alone: how its user moves, and what the moment is."""

import math

import numpy as np

from poiest._engine.batch import CandidateBatch
from poiest._engine.feature_group import ScaledGroup, named_zeros
from poiest._engine.histories import falls_on_weekend, halved, log_of
from poiest._primitives.compiled import kernel

_TYPICAL_LOG_GAP = 6  # about seven hours


class Habits(ScaledGroup):
    """Weighted means over the user's visits, each pulled towards 0 by one more."""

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
        moment["context/last move"] = math.log(
            0.02 + (now.moved_km if now.follows else 0)
        )
        moment["context/hour sine"] = math.sin(now.hour * math.pi / 12)
        moment["context/hour cosine"] = math.cos(now.hour * math.pi / 12)
        moment["context/weekend"] = now.weekend
        moment["context/weekend tomorrow"] = falls_on_weekend(now.day + 1)
