"""Expected visits to POIs, and how far the visits that come stray from them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, stats

from poiest._primitives.compiled import kernel, plain
from poiest._primitives.time import DAY
from poiest._training.net import Net
from poiest.forecasting._examples import Sampler
from poiest.forecasting._intensities import LONG_OUTAGE, Forecast
from poiest.forecasting._origin import Origin, in_batches
from poiest.forecasting._unvisited import is_unvisited
from poiest.forecasting._window import TimeWindows

_POIS_AT_ONCE = 20_000

_LEAST_EXCESS = 1e-6

_BUSIEST, _WINDOWS = 200, 12
_GROUP_SIZES = (1, 20, _BUSIEST)


class Returns(NamedTuple):
    """Forecasts for pairs of a user and a place that they have been to."""

    user: np.ndarray
    poi: np.ndarray
    forecast: Forecast


def forecast_returns(
    net: Net, origin: Origin, windows: TimeWindows, wanted: np.ndarray
) -> Iterable[Returns]:
    """Yield everyone's forecasts for their own places among the ``wanted`` POIs."""
    X = origin.X
    users = np.unique(X.places.run[wanted[X.places.code]])
    queries = origin.dated(X.queries_after()[users])
    for _, people in in_batches(origin, queries, len(windows)):
        places = people.histories.places
        place = np.flatnonzero(wanted[places.code])
        returns = people.returns(place)
        forecast = returns.forecast(net, windows.on_timeline(returns.clocks))
        yield Returns(people.queries.user[places.run[place]], returns.poi, forecast)


def expected_footfall(
    nets: tuple[Net, Net], origin: Origin, windows: TimeWindows, poi: np.ndarray
) -> np.ndarray:
    """Return (n_pois, n_windows) the returns to some POIs, plus their first visits.

    ``nets`` forecast the one and the other. Footfall goes to anyone, so neither may
    know where private places are.
    """
    X = replace(origin.X, pois=origin.X.pois.with_private_unplaced)
    origin = replace(origin, known=replace(origin.known, X=X))
    expected, row = (
        np.zeros((len(poi) + 1, len(windows))),
        np.full(len(origin.X.pois), -1),
    )
    row[poi] = np.arange(len(poi))
    for part in forecast_returns(nets[0], origin, windows, row >= 0):
        np.add.at(expected, row[part.poi], part.forecast.expected)
    unvisited = is_unvisited(origin.X.pois, poi)
    for kind, intensities_at, by in [
        (poi[~unvisited], origin.arrivals, nets[1]),
        (poi[unvisited], origin.unvisited, None),
    ]:
        for first in range(0, len(kind), _POIS_AT_ONCE):
            some = intensities_at(kind[first : first + _POIS_AT_ONCE])
            forecast = some.forecast(by, windows.on_timeline(some.clocks))
            expected[row[some.poi]] += forecast.expected
    return expected[:-1]


class Totals(NamedTuple):
    """Expected visits to groups of POIs; a POI may be a group by itself."""

    expected: np.ndarray
    squares: np.ndarray  # the sum of the squares of the POIs' expected visits
    days: np.ndarray  # the window's length


class Dispersion(NamedTuple):
    """How much more than a Poisson count footfall varies.

    Some check-ins come in bursts. Each POI's rate is uncertain, and so is a level that
    all POIs share; both errors average out somewhat over a longer window.
    """

    bursts: float = 0.1
    own: float = 0.1
    shared: float = 0.02
    averaging: float = 0.3

    @classmethod
    def fit(cls, totals: Totals, visits: np.ndarray) -> Self:
        """Maximise the negative binomial likelihood, with a weak pull to the defaults."""
        start = np.log(cls())

        def loss(logs: np.ndarray) -> float:
            excess = cls(*np.exp(logs)).excess(totals)
            fit = stats.nbinom.logpmf(
                visits, totals.expected / excess, 1 / (1 + excess)
            )
            return (np.square(logs - start).sum() / 4 - fit.sum()) / (len(visits) + 1)

        bounds = [(-8, 3)] * 3 + [(-8, 0)]
        return cls(*np.exp(optimize.minimize(loss, start, bounds=bounds).x).tolist())

    def excess(self, totals: Totals) -> np.ndarray:
        """Return the variance over the mean, less one."""
        spread = self.own * totals.squares + self.shared * totals.expected**2
        spread *= np.maximum(totals.days, 1 / 24) ** -self.averaging
        return self.bursts + spread / np.maximum(totals.expected, 1e-300)


def shortest_intervals(
    expected: np.ndarray, excess: np.ndarray | float, coverage: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fewest counts that hold ``coverage`` of negative binomials.

    >>> shortest_intervals(np.array([0.1, 10.0]), 0.0, 0.8)
    (array([0, 6]), array([ 0, 14]))
    """
    low, high = np.zeros((2, len(expected)), dtype=np.int64)
    excess = np.maximum(np.broadcast_to(excess, expected.shape), _LEAST_EXCESS)
    _grow_from_mode(plain(expected, np.float64), excess, float(coverage), low, high)
    return low, high


@kernel
def _grow_from_mode(
    expected: np.ndarray,
    excess: np.ndarray,
    coverage: float,
    low: np.ndarray,
    high: np.ndarray,
) -> None:
    """Add the likelier neighbour of each interval, until it holds enough."""
    for i in range(len(expected)):
        if expected[i] < 1e-9:
            continue
        size, q = expected[i] / excess[i], excess[i] / (1 + excess[i])
        mode = low[i] = high[i] = int(max(expected[i] - excess[i], 0))
        ways = math.lgamma(mode + size) - math.lgamma(size) - math.lgamma(mode + 1)
        held = math.exp(ways + mode * math.log(q) - size * math.log1p(excess[i]))
        at_low = at_high = held
        while held < coverage and max(at_low, at_high) > 0:
            above = at_high * q * (high[i] + size) / (high[i] + 1)
            below = at_low * low[i] / (q * (low[i] - 1 + size)) if low[i] else 0.0
            if below > above:
                low[i], at_low, held = low[i] - 1, below, held + below
            else:
                high[i], at_high, held = high[i] + 1, above, held + above
                at_low *= low[i] > 0


def footfall_outcomes(
    nets: tuple[Net, Net], sampler: Sampler
) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield the `Totals` and the visits of busy POIs, and of random groups of them.

    They are those of a sampler's first windows, less any that a long outage touched.
    """
    origin, future = sampler.origin, sampler.future
    X, start, end = origin.X, future.start, future.end
    whole = sampler.activity.in_outage(start, end, LONG_OUTAGE) == 0
    kept = np.flatnonzero(whole)[:_WINDOWS]
    if not len(kept):
        return
    windows = TimeWindows.of(start[kept], end[kept], X.aware)
    poi = sampler.rng.permutation(X.pois.busiest[:_BUSIEST])
    number = np.full(len(X.pois), -1)
    number[poi] = np.arange(len(poi))
    expected = expected_footfall(nets, origin, windows, poi)
    visits = future.count(number[future.poi], len(poi))[:, kept]
    for size in _GROUP_SIZES:
        first = np.arange(0, len(poi), size)
        sums = [np.add.reduceat(a, first) for a in (expected, expected**2, visits)]
        days = np.broadcast_to((end - start)[kept] / DAY, sums[0].shape)
        yield tuple(a[sums[0] > 0] for a in (*Totals(sums[0], sums[1], days), sums[2]))
