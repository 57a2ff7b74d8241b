"""What is asked of the planner, and what it answers."""

from dataclasses import dataclass, field
from numbers import Real
from typing import NamedTuple

import numpy as np

from poiest._data.pois import POITable
from poiest._data.queries import Queries
from poiest._primitives.geo import unit_vectors
from poiest._primitives.parameters import Interval

SPEED_KMH = Interval(Real, 0.1)
MAX_MINUTES = 24 * 60  # of a trip with a time or a duration


class Spot(NamedTuple):
    """The start or the end of a trip."""

    lat: float
    lon: float
    poi: int = -1  # for a point

    @classmethod
    def of(cls, pois: POITable, poi: int) -> "Spot":
        """Return the spot of a POI."""
        return cls(pois.lat[poi], pois.lon[poi], poi)

    @property
    def xyz(self) -> np.ndarray:
        """The spot as a unit vector."""
        return unit_vectors(self.lat, self.lon)


@dataclass(frozen=True)
class TripRequest:
    """One trip to plan. At least one of ``n_stops`` and ``minutes`` is given."""

    traveller: (
        Queries  # one: their history, and the conditions and shaping of the stops
    )
    start: Spot
    end: Spot | None
    speed_kmh: float
    n_stops: int | None = None
    minutes: int | None = None
    clock: np.ndarray | None = None  # the local clock at each minute, the last included
    via: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    conditions: tuple[str, ...] = ()  # the names of those given, for an error


class Plan(NamedTuple):
    """A trip's stops. The other arrays have a last entry for the end."""

    poi: np.ndarray
    km: np.ndarray  # walked to get there
    arrive: np.ndarray  # minutes from the start
    stay: np.ndarray  # minutes
