"""Expected visits to POIs, and how far the visits that come stray from them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, stats

from poiest._engine.crowd import Crowd
from poiest._engine.snapshot import Snapshot
from poiest._engine.volume import is_in_volume
from poiest._primitives.compiled import kernel, plain
from poiest._primitives.time import DAY, WEEK
from poiest._training.net import Net
from poiest.forecasting._intensities import (
    BROAD,
    SMOOTH,
    Forecast,
    Intensities,
    smoothed,
)
from poiest.forecasting._origin import (
    clocks_at,
    dated,
    decayed_days,
    in_batches,
    origins,
    weekly_rate,
    with_prior,
    with_unvisited,
)
from poiest.forecasting._visit_rates import (
    everyone_in,
    slots_of,
    time_of_day,
    visit_rates,
)
from poiest.forecasting._window import Clocks, TimeWindows

_POIS_AT_ONCE = 20_000
_LEAST_RATE = 0.03  # visits in a week
_TREND_HALF_LIFE, _TREND_PRIOR = 7, 10  # days; visits
_LEAST_EXCESS = 1e-6


def forecast_returns(
    net: Net, known: Snapshot, windows: TimeWindows, wanted: np.ndarray
) -> Iterator[tuple[np.ndarray, Forecast]]:
    """Yield batches of the ``known.X.places`` at ``wanted`` POIs, with their forecasts."""
    X = known.X
    users = np.unique(X.places.run[wanted[X.places.code]])
    queries = dated(known, X.queries_after()[users])
    for _, people in in_batches(known, queries, len(windows)):
        places = people.histories.places
        place = np.flatnonzero(wanted[places.code])
        returns, user = people.returns(place), people.queries.user[places.run[place]]
        yield X.places.find(user, returns.poi), returns.forecast(net, windows)


class Venues:
    """Everyone's visits to public POIs. Anyone may see footfall, so it reads no private one."""

    def __init__(self, known: Snapshot) -> None:
        pois = known.X.pois.with_private_blank
        crowd = Crowd.from_counts(known.crowd.counts, known.crowd.neighbours, pois)
        self.everyone = replace(known, X=replace(known.X, pois=pois), crowd=crowd)
        X = self.everyone.X.keeping(pois.public[known.X.poi])
        self.known = replace(self.everyone, X=X)
        self.volume = everyone_in(known).volume_of(X if len(X.poi) else known.X)
        self.by_time = np.argsort(X.time, kind="stable")
        self.latest = np.full(len(X.pois), -1)
        self.latest[X.poi[self.by_time]] = self.by_time

    def clocks(self, poi: np.ndarray) -> Clocks:
        """Return each POI's clock."""
        return clocks_at(self.known, poi, self.latest[poi])

    def intensities(self, poi: np.ndarray, *, first_only: bool = False) -> Intensities:
        """Return the intensities of all visits to distinct POIs, or of first visits."""
        X, volume, clocks = self.known.X, self.volume, self.clocks(poi)
        number, origin = np.full(len(X.pois), -1), origins(self.known, clocks)
        each = number[poi] = np.arange(len(poi))
        index = self.by_time[(number[X.poi] >= 0)[self.by_time]]
        entry = number[X.poi[index]]
        first = X.places.first[X.places.entry[index]] == index
        age = volume.days_between(X.time[index], origin[entry]).clip(min=0)
        clock, date_only = X.clock[index], X.date_only[index]
        now = clocks.reading(origin)
        rates = [
            visit_rates(entry[i], age[i], clock[i], date_only[i], now)
            for i in (first, slice(None))
        ]
        slot, own = slots_of(clock, date_only), first if first_only else slice(None)
        prior = weekly_rate(volume, entry[own], age[own], len(poi)) + _LEAST_RATE
        if not first_only:
            # A POI's recent trend corrects its rate, the more strongly if it is busy.
            came = np.bincount(entry, np.exp2(-age / _TREND_HALF_LIFE), len(poi))
            days = decayed_days(volume.days_collected, _TREND_HALF_LIFE)
            said = prior * days / (7 * volume.present_pace)
            prior *= (came + _TREND_PRIOR) / (said + _TREND_PRIOR)
        shapes = [
            smoothed(SMOOTH, self.known, age[own], slot[own], entry[own], each),
            smoothed(BROAD, self.known, age, slot, entry, each),
        ]
        inputs = np.hstack(rates), time_of_day(now)
        return Intensities.of(self.known, origin, poi, clocks, prior, shapes, *inputs)


class Footfall(Venues):
    """The visits that each POI expects.

    A network gives the POIs' shares, and the level of all check-ins gives their sum.

    A stored model's network may have learned first visits alone. The returns that
    ``returns_net`` forecasts are then added.
    """

    def __init__(self, known: Snapshot, net: Net, returns_net: Net | None) -> None:
        super().__init__(known)
        self.net, self.returns_net, pois = net, returns_net, known.X.pois
        # Scale by the busier of the next two weeks, as a holiday may shut venues in one.
        bounds = everyone_in(known).end_ + WEEK * np.arange(3)
        weeks = TimeWindows.of(bounds[:-1], bounds[1:], known.X.aware)
        said = self._uncorrected(np.arange(len(pois)), weeks)
        said = said[:, said.sum(axis=0).argmax()]
        in_volume = said @ self._share_in_volume()
        self.correction = 7 * self.volume.level / in_volume if in_volume else 1.0
        self.weekly = with_unvisited(pois, pois.count, self.correction * said)

    def _share_in_volume(self) -> np.ndarray:
        """Return the share of each POI's recent check-ins that the volume counts."""
        X = self.known.X
        recent = np.exp2((X.time - self.volume.until).clip(max=0) / (10 * DAY))
        counted, came = (
            np.bincount(X.poi, recent * weight, len(X.pois)) + 1e-9
            for weight in (is_in_volume(X), 1)
        )
        return counted / came

    def expected(self, poi: np.ndarray, windows: TimeWindows) -> np.ndarray:
        """Return (n_pois, n_windows) the expected visits to distinct POIs."""
        expected = self.correction * self._uncorrected(poi, windows)
        for rows in _chunks(self.latest[poi] < 0):
            unvisited = with_prior(self.known, poi[rows], self.weekly[poi[rows]])
            expected[rows] = unvisited.forecast(None, windows).expected
        return expected

    def _uncorrected(self, poi: np.ndarray, windows: TimeWindows) -> np.ndarray:
        """Return the networks' visits before scaling, which are 0 at an unvisited venue."""
        expected, net = np.zeros((len(poi), len(windows))), self.returns_net
        for rows in _chunks(self.latest[poi] >= 0):
            some = self.intensities(poi[rows], first_only=net is not None)
            expected[rows] = some.forecast(self.net, windows).expected
        if net is not None:
            X, row = self.everyone.X, np.full(len(self.latest), -1)
            row[poi] = np.arange(len(poi))
            wanted = (row >= 0) & X.pois.public
            for place, returns in forecast_returns(net, self.everyone, windows, wanted):
                np.add.at(expected, row[X.places.code[place]], returns.expected)
        return expected


def _chunks(marked: np.ndarray) -> Iterator[np.ndarray]:
    rows = np.flatnonzero(marked)
    return (rows[i : i + _POIS_AT_ONCE] for i in range(0, len(rows), _POIS_AT_ONCE))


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
            size, chance = totals.expected / excess, 1 / (1 + excess)
            fit = stats.nbinom.logpmf(visits, size, chance)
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
    """Return the shortest intervals that hold ``coverage`` of negative binomials.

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
