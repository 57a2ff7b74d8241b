"""Learning how far footfall strays from what was expected."""

from collections.abc import Iterator

import numpy as np

from poiest._primitives.time import DAY
from poiest._training.net import Net
from poiest.forecasting._examples import Sampler
from poiest.forecasting._footfall import expected_footfall
from poiest.forecasting._intensities import LONG_OUTAGE
from poiest.forecasting._intervals import Totals
from poiest.forecasting._window import TimeWindows

_BUSIEST, _WINDOWS = 200, 12
_GROUP_SIZES = (1, 20, _BUSIEST)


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
