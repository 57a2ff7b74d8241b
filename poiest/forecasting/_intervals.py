"""Prediction intervals for counts of visits."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, stats

from poiest._primitives.compiled import kernel, plain

_LEAST_EXCESS = 1e-6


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
