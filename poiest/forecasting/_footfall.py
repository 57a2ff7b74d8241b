"""Expected visits to POIs: by people who have been there, and by everyone else."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from poiest._training.net import Net
from poiest.forecasting._intensities import Forecast
from poiest.forecasting._origin import Origin
from poiest.forecasting._people import in_batches
from poiest.forecasting._unvisited import is_unvisited
from poiest.forecasting._window import TimeWindows

_POIS_AT_ONCE = 20_000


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
