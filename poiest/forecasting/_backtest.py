"""Rolling forward through held-out check-ins."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from poiest._data.queries import FittedTargetsError
from poiest._data.sequences import Sequences
from poiest._engine.feature_set import FeatureSet
from poiest._engine.targets import refuse_leak
from poiest._training.net import Net
from poiest.exceptions import LeakError
from poiest.forecasting._examples import Future
from poiest.forecasting._footfall import Returns, forecast_returns
from poiest.forecasting._origin import Origin
from poiest.forecasting._window import Bound, Windows, spell_time

_LEAST_PROBABILITY = 1e-6


def held_out_period(
    X: Sequences, fitted_end: int, allow_fitted: bool
) -> tuple[int, int]:
    """Return the times of the first and the last target, if the model is blind to them."""
    refuse_leak(X, allow_fitted=allow_fitted)
    time = X.time[X.queries.stop]
    if time.min() < fitted_end and not isinstance(X.queries.leak, FittedTargetsError):
        raise LeakError(
            f"The held-out check-ins start at {spell_time(time.min(), X.aware)}, but the "
            f"forecaster was fitted on others up to {spell_time(fitted_end, X.aware)}.",
            "Split everyone at one time: split_by_time, or in a search cv=TemporalSplit().",
        )
    return int(time.min()), int(time.max())


def as_one_table(held_out: Sequences, everything: Sequences) -> Sequences:
    """Return all check-ins, with the held-out rows' period as their targets."""
    time = held_out.time[held_out.queries.stop]
    targets = (everything.time >= time.min()) & (everything.time <= time.max())
    queries = everything.queries_for(np.flatnonzero(targets))
    return replace(everything, queries=replace(queries, leak=held_out.queries.leak))


@dataclass(frozen=True)
class Round:
    """One window, what was known before it, and what happened in it."""

    net: Net
    origin: Origin
    future: Future

    @classmethod
    def of(
        cls,
        net: Net,
        features: FeatureSet,
        X: Sequences,
        cut: int,
        start: int,
        end: int,
    ) -> "Round":
        """Forecast a window from the check-ins before ``cut``."""
        future = Future.of(X, cut - 1, np.array([start]), np.array([end]))
        return cls(net, Origin.before(X, cut, features), future)

    @property
    def window(self) -> Windows:
        """The window, on the model's timeline."""
        aware = self.origin.X.aware
        return Windows(Bound(self.future.start, aware), Bound(self.future.end, aware))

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


def log_losses(probability: np.ndarray, came: np.ndarray) -> np.ndarray:
    """Return the log loss of each forecast."""
    said = probability.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return -np.log(np.where(came, said, 1 - said))
