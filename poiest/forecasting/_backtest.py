"""Rolling forward through held-out check-ins."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from poiest._engine.ranking import Ranking
from poiest._engine.snapshot import Snapshot
from poiest._primitives.time import NO_TIME
from poiest._training.net import Net
from poiest.forecasting._examples import Future
from poiest.forecasting._footfall import Returns, expected_footfall, forecast_returns
from poiest.forecasting._origin import Origin
from poiest.forecasting._whereabouts import likeliest_places
from poiest.forecasting._window import TimeWindows

_LEAST_PROBABILITY = 1e-6


@dataclass(frozen=True)
class Round:
    """One window, what was known before it, and what happened in it."""

    net: Net
    origin: Origin
    future: Future
    cut: int

    @classmethod
    def of(cls, net: Net, now: Snapshot, cut: int, start: int, end: int) -> "Round":
        """Forecast a window from the check-ins before ``cut``."""
        future = Future.of(now.X, cut - 1, np.array([start]), np.array([end]))
        return cls(net, Origin.before(now, cut), future, cut)

    @property
    def window(self) -> TimeWindows:
        """The window, on the model's timeline."""
        return TimeWindows.of(self.future.start, self.future.end, self.origin.X.aware)

    @cached_property
    def returns(self) -> list[Returns]:
        """The forecasts for everyone's own places."""
        wanted = ~self.origin.X.pois.closed
        return list(forecast_returns(self.net, self.origin, self.window, wanted))

    @cached_property
    def probability(self) -> np.ndarray:
        """The chance of a visit to each of ``origin.X.places``."""
        places = self.origin.X.places
        probability = np.zeros(len(places))
        for user, poi, forecast in self.returns:
            probability[places.find(user, poi)] = forecast.probability[:, 0]
        return probability

    @cached_property
    def came(self) -> np.ndarray:
        """Whether each of ``origin.X.places`` got a visit."""
        places, future = self.origin.X.places, self.future
        return future.count(places.find(future.user, future.poi), len(places))[:, 0] > 0

    def footfall(self, arrival_net: Net, poi: np.ndarray) -> np.ndarray:
        """Return the expected visits to some POIs."""
        return expected_footfall(
            (self.net, arrival_net), self.origin, self.window, poi
        )[:, 0]

    def whereabouts(self, net: Net, user: np.ndarray, time: np.ndarray) -> Ranking:
        """Name the likeliest place at some moments, of users who have a history."""
        X = self.origin.X
        ends = np.where(X.filled("end") > self.cut, NO_TIME, X.filled("end"))
        X = replace(X, end=ends)
        return likeliest_places(net, X, X.timed(X.queries_after()[user], time), 1)


def log_losses(probability: np.ndarray, came: np.ndarray) -> np.ndarray:
    """Return the log loss of each forecast."""
    said = probability.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return -np.log(np.where(came, said, 1 - said))
