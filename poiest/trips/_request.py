"""What is asked of the planner, and what it answers."""

from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import NamedTuple

import numpy as np

from poiest._data.pois import POITable
from poiest._data.queries import Queries
from poiest._primitives.geo import unit_vectors
from poiest._primitives.parameters import Interval
from poiest.trips._walking import walk_km

SPEED_KMH = Interval(Real, 0.1)
MAX_MINUTES = 24 * 60  # of a trip with a time or a duration
_UNLIMITED = 2**62  # minutes
_MINUTES_A_STOP = 75  # with the walk there: a guess at the length of a plan


@dataclass(frozen=True)
class Spot:
    """The start or the end of a trip."""

    lat: float
    lon: float
    poi: int = -1  # for a point

    @classmethod
    def of(cls, pois: POITable, poi: int) -> "Spot":
        """Return the spot of a POI."""
        return cls(pois.lat[poi], pois.lon[poi], poi)

    @cached_property
    def xyz(self) -> np.ndarray:
        """The spot as a unit vector."""
        return unit_vectors(self.lat, self.lon)


@dataclass(frozen=True)
class TripRequest:
    """One trip to plan. At least one of ``n_stops`` and ``minutes`` is given."""

    traveller: Queries  # one, with the conditions and the shaping of the stops
    start: Spot
    end: Spot | None
    speed_kmh: float
    n_stops: int | None = None
    minutes: int | None = None
    clock: np.ndarray | None = None  # the local clock at each minute, the last included
    via: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    conditions: tuple[str, ...] = ()  # the names of those given, for an error

    @property
    def goal(self) -> Spot:
        """The end or, for a trip that may end anywhere, the start."""
        return self.end or self.start

    @property
    def time_limit(self) -> int:
        """The most minutes that the trip may take."""
        return self.minutes or (_UNLIMITED if self.clock is None else MAX_MINUTES)

    @property
    def length(self) -> float:
        """The number of stops, or a guess at it."""
        return self.n_stops or max(self.time_limit / _MINUTES_A_STOP, 1)

    @property
    def likely_minutes(self) -> int:
        """The duration, or a guess at it."""
        return self.minutes or int(self.length * _MINUTES_A_STOP)

    def legs(self, xyz: np.ndarray) -> np.ndarray:
        """Return the km from some places and then the start, to them and then the end."""
        sources = np.vstack([xyz, self.start.xyz])
        km = walk_km(sources[:, None], np.vstack([xyz, self.goal.xyz]))
        km[:, -1] *= self.end is not None
        return km


class Plan(NamedTuple):
    """A trip's stops. The other arrays have a last entry for the end."""

    poi: np.ndarray
    km: np.ndarray  # walked to get there
    arrive: np.ndarray  # minutes from the start
    stay: np.ndarray  # minutes
