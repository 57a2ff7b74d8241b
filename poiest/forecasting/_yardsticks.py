"""Two simple forecasts that a model has to beat."""

import numpy as np

from poiest._primitives.time import DAY, WEEK
from poiest.forecasting._origin import Origin
from poiest.forecasting._zones import Zones

_HALF_LIFE, _WEEKS = 60, 4
_LEAST_RATE = 4e-4  # visits a day


def yardsticks(origin: Origin, start: int, end: int) -> dict[str, np.ndarray]:
    """Return each yardstick's expected visits to each of ``origin.X.places``.

    "decayed rates" repeats the visits of the past at their time of day, or at the
    POI's usual times, with a half-life of 60 days. "same weekday" averages the same
    window of the last four weeks with that, so that it is never zero.
    """
    X, days = origin.X, (end - start) / DAY
    opens = Zones.of(X, X.poi, X.clock - X.time).clock_at(start)

    def repeats(period: int) -> np.ndarray:
        """Count how often each check-in would fall in the window, if it recurred."""
        return -(((X.clock - opens) % period - (end - start)) // period)

    age = (origin.time - X.time) / DAY
    total = (1 - np.exp2(-max(age.max(), 1) / _HALF_LIFE)) * _HALF_LIFE / np.log(2)
    daily = repeats(DAY)
    usual = (np.bincount(X.poi, daily) + 3 * days) / (np.bincount(X.poi) + 3)
    weight = np.exp2(-age / _HALF_LIFE) / total
    decayed = X.places.total(weight * (daily + usual[X.poi]) / 2) + _LEAST_RATE * days
    lately = X.places.total(repeats(WEEK) * (age < 7 * _WEEKS))
    weeks = min(age.max() / 7, _WEEKS)
    return {"decayed rates": decayed, "same weekday": (lately + decayed) / (weeks + 1)}
