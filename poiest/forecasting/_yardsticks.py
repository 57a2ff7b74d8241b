"""Simple forecasts that a model has to beat."""

import numpy as np

from poiest._data.sequences import Sequences
from poiest._primitives.arrays import expand_ranges
from poiest._primitives.selection import best_in_group
from poiest._primitives.time import DAY, HOUR, WEEK
from poiest.forecasting._clocks import Clocks
from poiest.forecasting._origin import Origin

_HALF_LIFE, _WEEKS = 60, 4
_LEAST_RATE = 4e-4  # visits a day


def yardsticks(origin: Origin, start: int, end: int) -> dict[str, np.ndarray]:
    """Return each yardstick's expected visits to each of ``origin.X.places``.

    "decayed rates" repeats the visits of the past at their time of day, or at the
    POI's usual times, with a half-life of 60 days. "same weekday" averages the same
    window of the last four weeks with that, so that it is never zero.
    """
    X, days = origin.X, (end - start) / DAY
    opens = Clocks.of(X, X.poi, X.clock - X.time).reading(np.full(len(X.poi), start))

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


class UsualPlaces:
    """The moments at which people were seen, and where each mostly was at each hour.

    A moment is a check-in or, for a visit with an end, each full hour within it.
    """

    def __init__(self, X: Sequences) -> None:
        stay = np.maximum(X.filled("end"), X.time) - X.time
        first, stop = -(-X.clock // HOUR), -(-(X.clock + stay) // HOUR)
        visit, hour = expand_ranges(first, np.where(stay > 0, stop, first + 1))
        clock = np.where(stay[visit] > 0, hour * HOUR, X.clock[visit])
        self.user, self.poi, self.hour = (
            X.owner[visit],
            X.poi[visit],
            clock // HOUR % 24,
        )
        self.time, self.X = X.time[visit] + clock - X.clock[visit], X
        self._place = X.places.entry[visit]

    def guess(self, moment: np.ndarray, cut: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the usual POI for some moments, and its share, from those before ``cut``.

        At an hour at which the person was never seen, it is their usual POI overall.
        """
        places, past = self.X.places, self.time < cut
        place, hour = self._place[past], self.hour[past]
        keys = np.concatenate([25 * place + hour, 25 * place + 24])
        keys, count = np.unique(keys, return_counts=True)
        group, n = 25 * places.run[keys // 25] + keys % 25, 25 * len(self.X.users)
        best = best_in_group(group, count, 1)
        poi, share = np.full(n, -1), np.zeros(n)
        poi[group[best]] = places.code[keys[best] // 25]
        share[group[best]] = count[best] / np.bincount(group, count)[group[best]]
        wanted = 25 * self.user[moment] + self.hour[moment]
        wanted = np.where(poi[wanted] < 0, 25 * self.user[moment] + 24, wanted)
        return poi[wanted], share[wanted]
