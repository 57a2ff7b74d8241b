"""Streams of visits, and the exact integrals of the components of their rates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from poiest._data.opening_hours import Schedules
from poiest._data.pois import POITable
from poiest._primitives.arrays import pair_key, split_key
from poiest._primitives.compiled import kernel, plain
from poiest._primitives.time import DAY, HOUR, MINUTE
from poiest._training.net import Net
from poiest.features._pulse import Pulse, slot_of
from poiest.forecasting._shapes import Shape
from poiest.forecasting._zones import Zones

# Between these lead times in hours, a rate's level moves from one weight to the next.
LEADS = np.array([1, 6, 36, 14 * 24])
LONG_OUTAGE = 4 * DAY  # shorter ones recur, so they count as part of the rate


class Forecast(NamedTuple):
    """Each stream's visits in each window."""

    expected: np.ndarray
    probability: np.ndarray  # of at least one


@dataclass(frozen=True)
class Streams:
    """What a network reads of n streams of visits, as seen from an origin.

    A stream is one user's visits to one POI, or all first visits to a POI.
    """

    origin: int
    pois: POITable
    poi: np.ndarray  # (n,)
    zones: Zones
    prior: np.ndarray  # (n,) visits in a week, which the network corrects
    shapes: list[Shape]
    features: np.ndarray  # (n, n_features)
    context: np.ndarray  # (n, n_context)

    def forecast(self, net: Net, start: np.ndarray, end: np.ndarray) -> Forecast:
        """Forecast (n, n_windows) windows of the timeline."""
        arrays = self.features, self.context, self.components(start, end)
        with torch.no_grad():
            outputs = net.module_(*map(torch.from_numpy, arrays))
        expected, hazard = (output.double().numpy() for output in outputs)
        return Forecast(expected, np.minimum(-np.expm1(-hazard), expected))

    def components(
        self, start: np.ndarray, end: np.ndarray, pulse: Pulse | None = None
    ) -> np.ndarray:
        """Return (n, n_windows, n_shapes, n_leads) the visits that each would bring.

        Nothing accrues while a venue is shut, or in a long outage of ``pulse``.
        """
        size = (*start.shape, len(self.shapes), len(LEADS))
        if not start.size:
            return np.zeros(size, dtype=np.float32)
        edges = _cell_edges(self.zones, start, end)
        cells = edges.searchsorted(start), edges.searchsorted(end)
        group, slot, hours = self._calendars(edges)
        if pulse is not None:
            hours *= np.diff(pulse.collected(edges, LONG_OUTAGE)) > 0
        grid = *cells, group, slot, hours, *_between_leads(edges, self.origin)
        totals = np.zeros(size, dtype=np.float32)
        for i, (table, row) in enumerate(self.shapes):
            _integrate(table, plain(row, np.int64), *grid, i, totals)
        totals *= self.prior[:, None, None, None]
        return totals

    def _calendars(self, edges: np.ndarray) -> tuple[np.ndarray, ...]:
        """Group the streams by their zone and their opening hours.

        Return each one's group, and each group's slot and open hours in each cell.
        """
        keys = pair_key(self.zones.code, self.pois.hours[self.poi] + 1)
        group, keys = pd.factorize(keys)
        (zone, schedule), clock = split_key(keys), self.zones.clocks(edges[:-1])
        schedules, length = self.pois.schedules, np.diff(edges)
        hours = _open_hours(schedules, schedule - 1, zone, clock, length)
        return group, slot_of(clock).astype(np.uint8)[zone], hours


def _between_leads(edges: np.ndarray, origin: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first cell after each lead, and each cell's share of the next lead.

    The share is the same throughout an hour, wherever windows cut it.
    """
    middle = edges[:-1] // HOUR * HOUR + HOUR // 2
    ahead, leads = (
        np.log1p(np.maximum(middle - origin, 0) / HOUR),
        np.arange(len(LEADS)),
    )
    position = np.interp(ahead, np.log1p(LEADS), leads)
    earlier = np.minimum(position // 1, len(LEADS) - 2)
    return earlier.searchsorted(leads), position - earlier


def _cell_edges(zones: Zones, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Cut time so that no cell straddles a window's bound, or an hour on any clock."""
    bounds = np.unique(pd.unique(np.append(start, end)))
    days = np.arange(bounds[0], bounds[-1] + DAY, DAY)
    step = int(np.gcd.reduce(np.append(zones.clocks(days) - days, HOUR)))
    step = max(step, 15 * MINUTE)
    return np.union1d(
        bounds, np.arange(bounds[0] // step + 1, bounds[-1] // step + 1) * step
    )


def _open_hours(
    schedules: Schedules,
    schedule: np.ndarray,
    zone: np.ndarray,
    clock: np.ndarray,
    length: np.ndarray,
) -> np.ndarray:
    """Return the hours of each cell in which each (schedule, zone) group is open."""
    hours = np.tile(length / HOUR, (len(schedule), 1))
    for code in np.unique(zone[schedule >= 0]):
        rows = (zone == code) & (schedule >= 0)
        # A clock that is put back shows some cells twice.
        edges, at = np.unique([clock[code], clock[code] + length], return_inverse=True)
        minutes = schedules.open_minutes(schedule[rows], edges).round(4)
        so_far = np.pad(minutes.cumsum(axis=1), [(0, 0), (1, 0)])
        opens, closes = at.reshape(2, -1)
        hours[rows] = (so_far[:, closes] - so_far[:, opens]) / 60
    return hours


@kernel
def _integrate(
    table: np.ndarray,
    row: np.ndarray,
    first: np.ndarray,
    stop: np.ndarray,
    group: np.ndarray,
    slot: np.ndarray,
    hours: np.ndarray,
    knots: np.ndarray,
    onward: np.ndarray,
    shape: int,
    totals: np.ndarray,
) -> None:
    """Sum one shape over each window's cells, shared between two neighbouring leads."""
    for i in range(len(row)):
        r, g = row[i], group[i]
        for w in range(first.shape[1]):
            for lead in range(len(knots) - 1):
                low, high = (
                    max(first[i, w], knots[lead]),
                    min(stop[i, w], knots[lead + 1]),
                )
                if low >= high:
                    continue
                earlier = later = 0.0
                for cell in range(np.uint64(low), np.uint64(high)):
                    visits = table[r, slot[g, cell]] * hours[g, cell]
                    earlier += visits * (1 - onward[cell])
                    later += visits * onward[cell]
                totals[i, w, shape, lead] += earlier
                totals[i, w, shape, lead + 1] += later
