"""What is asked of the planner, what it answers, and which POIs are open meanwhile."""

from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import NamedTuple

import numpy as np

from poiest._data.pois import POITable
from poiest._data.sequences import Queries
from poiest._primitives.geo import unit_vectors
from poiest._primitives.limits import LEAST_SPEED_KMH
from poiest._primitives.parameters import Interval
from poiest._primitives.time import MINUTE
from poiest.trips._trips import walk_km

SPEED_KMH = Interval(Real, LEAST_SPEED_KMH)
MAX_MINUTES = 24 * 60  # of a trip with a time or a duration
_UNLIMITED = 2**62  # minutes
_MINUTES_A_STOP = 75  # with the walk there: a guess at the length of a plan

SHORTEST_STAY = 15  # minutes before closing time; a stop in ``via`` need only be open
LONGEST_WAIT = 180  # minutes, for a place to open
_LONGEST_LEG = 0.5  # hours, unless a request says otherwise


@dataclass(frozen=True)
class Spot:
    """The start or the end of a trip."""

    lat: float
    lon: float
    poi: int = -1  # -1 for a point that is no POI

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

    traveller: Queries  # one query, with the conditions and shaping of the stops
    start: Spot
    end: Spot | None
    speed_kmh: float
    n_stops: int | None = None
    minutes: int | None = None
    clock: np.ndarray | None = None  # the local clock at each minute, the last included
    via: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    conditions: tuple[str, ...] = ()  # the names of the conditions given, for errors
    max_leg_km: float | None = None

    @property
    def longest_leg_km(self) -> float:
        """The longest leg allowed: an easy one, or from start to end if that is longer."""
        return max(self.easy_leg_km, float(walk_km(self.start.xyz, self.goal.xyz)))

    @property
    def easy_leg_km(self) -> float:
        """The limit on a leg that was asked for, or the usual one."""
        return self.max_leg_km or _LONGEST_LEG * self.speed_kmh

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
    wait: np.ndarray  # minutes to spare before arriving, until the place opens


def open_share(pois: POITable, poi: np.ndarray, clock: np.ndarray) -> np.ndarray:
    """Return the share of the time for which each POI is open."""
    share, timed = np.ones(len(poi)), pois.hours[poi] >= 0
    if timed.any():
        span = np.array([clock.min(), clock.max() + MINUTE])
        minutes = pois.schedules.open_minutes(pois.hours[poi[timed]], span)[:, 0]
        share[timed] = minutes * MINUTE / np.diff(span)
    return share


def is_open(pois: POITable, poi: np.ndarray, clock: np.ndarray) -> np.ndarray:
    """Tell whether POIs are open at some times, with broadcasting."""
    hours, clock = np.broadcast_arrays(pois.hours[poi], clock)
    result, timed = np.ones(hours.shape, dtype=bool), hours >= 0
    result[timed] = pois.schedules.is_open(hours[timed], clock[timed])
    return result


def stays_by_minute(
    pois: POITable, poi: np.ndarray, usual: np.ndarray, n_via: int, clock: np.ndarray
) -> np.ndarray:
    """Return the stay by POI and minute of arrival: until closing, or 0 if shut."""
    usual = usual[:, None]
    stay = np.minimum(usual, minutes_until(~is_open(pois, poi[:, None], clock)))
    too_short = stay < np.minimum(usual, SHORTEST_STAY)
    too_short[:n_via] = False
    return np.where(too_short, 0, stay)


def minutes_until(marked: np.ndarray) -> np.ndarray:
    """Return for each column the distance to the next that is marked in its row."""
    minute = np.arange(marked.shape[1])
    when = np.where(marked, minute, 2**31)
    return np.minimum.accumulate(when[:, ::-1], axis=1)[:, ::-1] - minute
