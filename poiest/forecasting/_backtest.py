"""Rolling forward through held-out check-ins, beside simple forecasts to beat."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from poiest._data.sequences import Sequences
from poiest._engine.ranking import Ranking
from poiest._engine.snapshot import Snapshot
from poiest._primitives.arrays import expand_ranges, new_codes
from poiest._primitives.selection import best_in_group
from poiest._primitives.time import DAY, HOUR, NO_TIME, WEEK
from poiest._training.net import Net
from poiest.forecasting._examples import Future
from poiest.forecasting._footfall import forecast_returns
from poiest.forecasting._origin import decayed_days
from poiest.forecasting._whereabouts import likeliest_places
from poiest.forecasting._window import Clocks, TimeWindows

_LEAST_PROBABILITY = 1e-6

_HALF_LIFE, _LEVEL_HALF_LIFE, _WEEKS = 60, 10, 4
_LEAST_RATE = 4e-4  # visits a day


@dataclass(frozen=True)
class Round:
    """One window, what was known before it, and what happened in it."""

    net: Net
    known: Snapshot
    future: Future

    @classmethod
    def of(cls, net: Net, now: Snapshot, cut: int, start: int, end: int) -> "Round":
        """Forecast a window from the check-ins before ``cut``."""
        future = Future.of(now.X, now.X.time, cut, np.array([start]), np.array([end]))
        return cls(net, now.before(cut), future)

    @property
    def window(self) -> TimeWindows:
        """The window, on the model's timeline."""
        return TimeWindows.of(self.future.start, self.future.end, self.known.X.aware)

    @cached_property
    def probability(self) -> np.ndarray:
        """The chance of a visit to each of ``known.X.places``."""
        X = self.known.X
        probability, wanted = np.zeros(len(X.places)), ~X.pois.closed
        for place, one in forecast_returns(self.net, self.known, self.window, wanted):
            probability[place] = one.probability[:, 0]
        return probability

    @cached_property
    def came(self) -> np.ndarray:
        """Whether each of ``known.X.places`` got a visit."""
        places, future = self.known.X.places, self.future
        return future.count(places.find(future.user, future.poi), len(places))[:, 0] > 0

    def whereabouts(self, net: Net, user: np.ndarray, time: np.ndarray) -> Ranking:
        """Return the likeliest place at each moment, for users who have a history."""
        X = self.known.X
        ends = np.where(X.filled("end") > self.known.time, NO_TIME, X.filled("end"))
        X = replace(X, end=ends)
        return likeliest_places(net, X, X.timed(X.queries_after()[user], time), 1)


def log_losses(probability: np.ndarray, came: np.ndarray) -> np.ndarray:
    """Return the log loss of each forecast."""
    said = probability.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return -np.log(np.where(came, said, 1 - said))


def yardsticks(X: Sequences, start: int, end: int) -> dict[str, np.ndarray]:
    """Return each yardstick's expected visits to each of ``X.places``.

    "decayed rates" repeats the visits of the past at their time of day, or at the
    POI's usual times, with a half-life of 60 days. "same weekday" averages the same
    window of the last four weeks with that, so that it is never zero.
    """
    days = (end - start) / DAY
    opens = Clocks.of(X, X.poi, X.clock - X.time).reading(np.full(len(X.poi), start))

    def repeats(period: int) -> np.ndarray:
        """Count how often each check-in would fall in the window, if it recurred."""
        return -(((X.clock - opens) % period - (end - start)) // period)

    age = (X.time.max() - X.time) / DAY
    total = decayed_days(max(age.max(), 1), _HALF_LIFE)
    daily = repeats(DAY)
    usual = (np.bincount(X.poi, daily) + 3 * days) / (np.bincount(X.poi) + 3)
    weight = np.exp2(-age / _HALF_LIFE) / total
    decayed = X.places.total(weight * (daily + usual[X.poi]) / 2) + _LEAST_RATE * days
    lately = X.places.total(repeats(WEEK) * (age < 7 * _WEEKS))
    weeks = min(age.max() / 7, _WEEKS)
    return {"decayed rates": decayed, "same weekday": (lately + decayed) / (weeks + 1)}


def smoothing(known: Snapshot, poi: np.ndarray, start: int, end: int) -> np.ndarray:
    """Return footfall's yardstick for some POIs: a level, times a weekday's and a POI's share.

    The level is exponential smoothing with a half-life of 10 days, and the shares have
    one of 60. A part of a day gets the share that it has of all check-ins.
    """
    X, row = known.X, new_codes(poi, len(known.X.pois))[known.X.poi]
    cut = Clocks.of(X, X.poi, X.clock - X.time).reading(np.full(len(X.poi), known.time))
    day, into_day = np.divmod(X.clock - cut, DAY)
    n_days, day = max(-day.min(), 7), day[row >= 0].clip(max=-1)
    days = np.arange(-n_days, 0)
    slow, quick = (np.exp2((days + 1) / n) for n in (_HALF_LIFE, _LEVEL_HALF_LIFE))
    cell = 7 * row[row >= 0] + day % 7
    visits = np.bincount(cell, slow[day], 7 * len(poi)).reshape(-1, 7)
    weekday = (visits.sum(axis=0) + 1) / np.bincount(days % 7, slow)
    level = quick[day].sum() / (quick @ weekday[days % 7])
    share = visits.sum(axis=1, keepdims=True) + 0.05
    share /= share.sum()
    daily = level * weekday * share * (visits + 5) / (share * visits.sum(axis=0) + 5)
    ahead = np.arange((end - known.time) // DAY + 1)
    bounds = np.array([[start], [end]]) - known.time - ahead * DAY
    before = np.sort(into_day).searchsorted(bounds) / len(into_day)
    return daily[:, ahead % 7] @ (before[1] - before[0])


class UsualPlaces:
    """The moments at which people were seen, and where each mostly was at each hour.

    A moment is a check-in or, for a visit with an end, each full hour within it.
    """

    def __init__(self, X: Sequences) -> None:
        stay = np.maximum(X.filled("end"), X.time) - X.time
        first, stop = -(-X.clock // HOUR), -(-(X.clock + stay) // HOUR)
        visit, hour = expand_ranges(first, np.where(stay > 0, stop, first + 1))
        clock = np.where(stay[visit] > 0, hour * HOUR, X.clock[visit])
        self.user, self.poi = X.owner[visit], X.poi[visit]
        self.hour = clock // HOUR % 24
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
