"""Expected visits to POIs: by people who have been there, and by everyone else."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from poiest._data.pois import POITable
from poiest._primitives.time import DAY
from poiest._training.net import Net
from poiest.exceptions import Argument, InputError
from poiest.forecasting._intervals import Dispersion, Totals, shortest_intervals
from poiest.forecasting._origin import Origin
from poiest.forecasting._streams import Forecast
from poiest.forecasting._window import Windows

_POIS_AT_ONCE = 20_000


class Returns(NamedTuple):
    """Forecasts for pairs of a user and a place that they have been to."""

    user: np.ndarray
    poi: np.ndarray
    forecast: Forecast


def forecast_returns(
    net: Net, origin: Origin, windows: Windows, wanted: np.ndarray
) -> Iterable[Returns]:
    """Yield everyone's forecasts for their own places among the ``wanted`` POIs."""
    X = origin.X
    users = np.unique(X.places.run[wanted[X.places.code]])
    for _, people in origin.people(X.queries_after()[users]):
        places = people.histories.places
        place = np.flatnonzero(wanted[places.code])
        streams = people.returns(place)
        forecast = streams.forecast(net, *windows.on_timeline(streams.zones))
        yield Returns(people.queries.user[places.run[place]], streams.poi, forecast)


def expected_footfall(
    net: Net,
    origin: Origin,
    windows: Windows,
    poi: np.ndarray,
    returns: Iterable[Returns],
) -> np.ndarray:
    """Return (n_pois, n_windows) the returns to some POIs, plus their first visits."""
    expected = np.zeros((len(origin.X.pois), len(windows)))
    for part in returns:
        np.add.at(expected, part.poi, part.forecast.expected)
    for some in np.array_split(poi, len(poi) // _POIS_AT_ONCE + 1):
        streams = origin.arrivals(some)
        expected[some] += streams.forecast(net, *windows.on_timeline(streams.zones))[0]
    return expected[poi]


def group_columns(pois: POITable, by: Any) -> list[str]:
    """Return the catalogue's columns that ``by`` names."""
    names = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    known = [name for name in ["category", *pois.attributes] if pois.has(name)]
    if unknown := [n for n in names if not (np.isscalar(n) and n in known)]:
        raise InputError(
            [Argument("by"), f" names {unknown[0]!r}, but the POIs have {known}."],
            ["Give the model a catalogue with that column, as ", Argument("pois"), "."],
            parameter="by",
        )
    return list(dict.fromkeys(names))


def footfall_table(
    pois: POITable,
    poi: np.ndarray,
    expected: np.ndarray,
    length: int,
    by: list[str],
    dispersion: Dispersion,
    coverage: float,
) -> pd.DataFrame:
    """Return the table of `predict_footfall`, for a window of some length."""
    sums = pd.DataFrame({"expected": expected, "squares": expected**2, "n_pois": 1})
    if by:
        keys = [pd.Series(pois.column(name, poi), name=name) for name in by]
        sums = sums.groupby(keys, dropna=False, sort=False).sum()
        labels, facts = sums.index.to_frame(index=False), sums[["n_pois"]]
    else:
        facts = pd.DataFrame(pois.describe(poi))
        labels = facts.pop("poi").to_frame()
    days = np.array(length / DAY)
    totals = Totals(sums["expected"].to_numpy(), sums["squares"].to_numpy(), days)
    low, high = shortest_intervals(totals.expected, dispersion.excess(totals), coverage)
    counts = pd.DataFrame({"expected": totals.expected, "low": low, "high": high})
    table = pd.concat([labels, counts, facts.reset_index(drop=True)], axis=1)
    return table.take(np.argsort(-totals.expected, kind="stable")).reset_index(
        drop=True
    )
