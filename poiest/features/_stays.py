"""Features that need to know when visits ended."""

import math

import numpy as np

from poiest._engine.batch import CandidateBatch
from poiest._engine.feature_group import ScaledGroup, columns, log_mass
from poiest._engine.histories import fading, falls_on_weekend, near_hour
from poiest._primitives.compiled import kernel
from poiest._primitives.time import DAY, is_weekend
from poiest.features._own_visits import VisitSums

TRAVEL_HOURS = 0.5


class Stays(ScaledGroup):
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
        ended, log_stay = (
            ~np.isnan(visits["log_stay"]),
            np.nan_to_num(visits["log_stay"]),
        )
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

    def _visits(self, batch: CandidateBatch) -> np.ndarray:
        return batch.histories.visits

    @staticmethod
    @kernel
    def _add_up(visits: np.ndarray, places: np.ndarray) -> None:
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
