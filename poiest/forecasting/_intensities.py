"""Intensities of visits, and the exact integrals of their components.

A process is one user's visits to one POI, or everyone's. Its intensity is its rate of
visits through time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from poiest._data.opening_hours import Schedules
from poiest._data.pois import POITable
from poiest._engine.histories import halved
from poiest._engine.snapshot import Snapshot
from poiest._engine.volume import Pace
from poiest._primitives.arrays import sorted_distinct
from poiest._primitives.compiled import kernel, plain
from poiest._primitives.frozen import per_object
from poiest._primitives.time import DAY, HOUR, MINUTE, WEEK
from poiest._training.net import Net
from poiest._training.tasks import score
from poiest.forecasting._visit_rates import SLOTS, RecentCheckins, everyone_in, slot_of
from poiest.forecasting._window import Clocks, Periods, TimeWindows

# Between these lead times in hours, an intensity moves from one level to the next.
LEADS = np.array([1, 6, 36, 14 * 24])
_WINDOWS_AT_ONCE = 2**17  # summed over the processes


def _smoother(hours: float, days: str) -> np.ndarray:
    """Return how a visit in each slot spreads over all slots.

    It is blurred by some ``hours``, and repeats on the "same" weekday, on days of its
    "kind" (working days, or the weekend), or on "any" day.
    """
    slot, day = np.arange(SLOTS), np.arange(SLOTS) // 24
    group = {"same": day, "kind": day >= 5, "any": day * 0}[days]
    repeats = (slot[:, None] % 24 == slot % 24) & (group[:, None] == group)
    apart = (slot[:, None] - slot + SLOTS // 2) % SLOTS - SLOTS // 2
    spread = repeats @ np.exp(-0.5 * (apart / hours) ** 2).round(6)
    return (spread / spread.sum(axis=1, keepdims=True)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Recipes:
    """Ways to smooth past visits into a shape: their shares of the hours of a week."""

    smoothers: np.ndarray  # (n_shapes, SLOTS, SLOTS)
    half_lives: np.ndarray  # (n_shapes,) of a visit's weight, in days


def _recipes(*recipes: tuple[float, str, float]) -> Recipes:
    smoothers = [_smoother(hours, days) for hours, days, _ in recipes]
    return Recipes(np.array(smoothers), np.array([life for *_, life in recipes], float))


_SHARP = (0.5, "kind", 90), (1.0, "kind", 10)
_SMOOTH = (
    (2.0, "kind", 60),
    (1.0, "any", 60),
    (2.5, "any", 7),
    (0.7, "same", 60),
    (2.5, "same", 30),
)
OF_RETURNS, SMOOTH = _recipes(*_SHARP, *_SMOOTH), _recipes(*_SMOOTH)
BROAD = _recipes((1.0, "kind", 30), (1.5, "same", 90))
_MOST_HALVINGS = 40  # smaller weights would slow arithmetic down
_HOURS = np.arange(24)
_WHEN_SHUT = 0.02  # what is left of a weekday on which a venue gets no visits
_EVERYONE = (_smoother(0.5, "same") + _smoother(0.5, "kind")) / 2


class Shapes(NamedTuple):
    """Shares of a week's visits. Process i has the rows ``row[i]`` of the table."""

    table: np.ndarray  # (n_rows, SLOTS)
    row: np.ndarray  # (n_processes, n_shapes)

    @classmethod
    def join(cls, parts: list["Shapes"], is_shut: np.ndarray) -> "Shapes":
        """Give each process the shapes of all parts.

        ``is_shut`` marks (n_processes, 7) the weekdays whose visits move to other days.
        """
        some, tables, rows, n = np.flatnonzero(is_shut.any(axis=1)), [], [], 0
        left = np.where(is_shut[some], _WHEN_SHUT, 1).repeat(24, axis=1)[:, None]
        for table, row in parts:
            weeks = np.multiply(table[row[some]], left, dtype=np.float32)
            weeks /= np.maximum(weeks.sum(axis=2, keepdims=True), _WHEN_SHUT)
            tables += [table, weeks.reshape(-1, SLOTS)]
            rows.append(n + row)
            moved = np.arange(len(tables[-1])).reshape(weeks.shape[:2])
            rows[-1][some], n = n + len(table) + moved, n + len(table) + moved.size
        return cls(np.concatenate(tables), np.hstack(rows))


def numbered(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values in order, and each value's position among them."""
    distinct = sorted_distinct(values)
    return distinct, distinct.searchsorted(values)


def smoothed(
    recipes: Recipes,
    known: Snapshot,
    age: np.ndarray,
    slot: np.ndarray,
    entry: np.ndarray,
    wanted: np.ndarray,
) -> Shapes:
    """Return the shapes of the ``wanted`` entries' visits, or zeros if they have none."""
    n_shapes, (distinct, row) = len(recipes.half_lives), numbered(wanted)
    number = np.full(max(entry.max(initial=0), wanted.max(initial=0)) + 2, -1)
    number[distinct] = np.arange(n := len(distinct))
    table = np.zeros((n, n_shapes, SLOTS), dtype=np.float32)
    smoothers = recipes.smoothers
    if slot.max(initial=0) >= SLOTS:  # a date alone is spread over everyone's hours
        days = _usual_week(everyone_in(known)) * np.eye(7).repeat(24, axis=1)
        days = days / days.sum(axis=1, keepdims=True) @ smoothers
        smoothers = np.concatenate([smoothers, days], axis=1, dtype=np.float32)
    visits = number[entry], plain(age, np.float64), slot
    weights = np.empty((len(entry), n_shapes), np.float32), np.zeros((n, n_shapes))
    _spread(*visits, smoothers, recipes.half_lives, *weights, table)
    rows = n_shapes * row[:, None] + np.arange(n_shapes)
    return Shapes(table.reshape(-1, SLOTS), rows)


@kernel
def _spread(
    row: np.ndarray,
    age: np.ndarray,
    slot: np.ndarray,
    smoothers: np.ndarray,
    half_lives: np.ndarray,
    weight: np.ndarray,
    total: np.ndarray,
    table: np.ndarray,
) -> None:
    """Add each visit's share of its row's weight, spread by each smoother."""
    for i in range(len(row)):
        for s in range(len(half_lives) if row[i] >= 0 else 0):
            weight[i, s] = halved(min(age[i] / half_lives[s], _MOST_HALVINGS), 1.0)
            total[row[i], s] += weight[i, s]
    for s in range(len(half_lives)):
        for i in range(len(row)):
            if row[i] >= 0:
                share = np.float32(weight[i, s] / total[row[i], s])
                week, spread = table[row[i], s], smoothers[s, slot[i]]
                for hour in range(SLOTS):
                    week[hour] += share * spread[hour]


@per_object
def _usual_week(everyone: RecentCheckins) -> np.ndarray:
    """Return everyone's shape. With few hours known, the days come from dates too."""
    timed, dated = np.split(everyone.weekly_, [SLOTS])
    week = (timed + 0.01) @ _EVERYONE
    week += np.outer(dated, week.reshape(7, 24).sum(axis=0) / week.sum()).ravel()
    return (week / week.sum()).astype(np.float32)


def _of_crowd(known: Snapshot, poi: np.ndarray) -> Shapes:
    """Return everyone's shape, and that shape reweighted by each POI's hours and days."""
    crowd, pois, (distinct, row) = known.crowd, known.X.pois, numbered(poi)
    each, usual = distinct[:, None], _usual_week(everyone_in(known))
    hours = np.exp(crowd.hours.lift(crowd.counts.hourly, pois, each, _HOURS))
    days = np.exp(crowd.weekends.lift(crowd.counts.weekend, pois, each, _HOURS[:2]))
    bent = (days[:, _HOURS[:7] // 5, None] * hours[:, None]).reshape(-1, SLOTS) * usual
    bent /= bent.sum(axis=1, keepdims=True)
    return Shapes(np.vstack([usual, bent]), (row[:, None] + 1) * _HOURS[:2])


class Forecast(NamedTuple):
    """Each process's visits in each window."""

    expected: np.ndarray
    probability: np.ndarray  # of at least one


class Cells(NamedTuple):
    """Time, cut so that no cell straddles a window's bound or an hour on any clock.

    Processes share the rows of these tables.
    """

    rows: np.ndarray  # (n, 3) each process's windows, calendar and origin
    first: np.ndarray  # (n_rows, n_windows) each window's first cell
    stop: np.ndarray
    slot: np.ndarray  # (n_calendars, n_cells) the local hour of the week
    hours: np.ndarray  # (n_calendars, n_cells) for how long visits can be made
    knots: np.ndarray  # (n_origins, n_leads) the first cell after each lead
    onward: np.ndarray  # (n_origins, n_cells) the share of the next lead's level


@dataclass(frozen=True)
class Intensities:
    """What a network reads of n processes, each as seen from its origin."""

    origin: np.ndarray  # (n,)
    pois: POITable
    poi: np.ndarray  # (n,)
    clocks: Clocks
    prior: np.ndarray  # (n,) visits in a week, which the network corrects
    shapes: Shapes
    features: np.ndarray  # (n, n_features)
    context: np.ndarray  # (n, n_context)

    @classmethod
    def of(
        cls,
        known: Snapshot,
        origin: np.ndarray,
        poi: np.ndarray,
        clocks: Clocks,
        prior: np.ndarray,
        shapes: list[Shapes],
        *inputs: np.ndarray,
    ) -> Self:
        """Add the crowd's shapes to the processes' own, and heed the days that are shut."""
        everyone, pois = everyone_in(known), known.X.pois
        is_shut = everyone.shut_weekdays(pois, poi)
        week = Shapes.join([*shapes, _of_crowd(known, poi)], is_shut)
        if not everyone.has_hours:  # a day's visits all come while it is open
            prior = prior / _open_share(pois, poi, everyone.end_)
        return cls(origin, pois, poi, clocks, prior, week, *inputs)

    def forecast(self, net: Net | None, windows: TimeWindows) -> Forecast:
        """Forecast some windows, by each process's own clock."""
        periods = windows.on_timeline(self.clocks)
        return self.forecast_each([(net, len(self.poi))], periods)

    def forecast_each(
        self, nets: Sequence[tuple[Net | None, int]], periods: Periods
    ) -> Forecast:
        """Forecast with several networks; each takes as many processes as it is paired with.

        A network reads the last of the shapes, as many as it was trained on. Without
        one, the prior has the very last shape, and visits are Poisson's.
        """
        expected, hazard = np.empty((2, len(self.poi), periods.start.shape[1]))
        if not expected.size:
            return Forecast(expected, hazard)
        cells, done = self._cells(periods), 0
        step = _WINDOWS_AT_ONCE // expected.shape[1] + 1
        for net, n in nets:
            for first in range(done, done + n, step):
                some = slice(first, min(first + step, done + n))
                if net is None:
                    visits = self._integrals(cells, some, 1).sum(axis=(2, 3))
                    expected[some] = hazard[some] = visits
                    continue
                components = self._integrals(cells, some, net.module_.n_shapes)
                inputs = self.features[some], self.context[some], components
                expected[some], hazard[some] = score(net, *inputs)
            done += n
        return Forecast(expected, np.minimum(-np.expm1(-hazard), expected))

    def components(self, periods: Periods, pace: Pace | None = None) -> np.ndarray:
        """Return (n, n_windows, n_shapes, n_leads) the visits under each shape and lead.

        Nothing accrues while a venue is shut. The networks are to learn shares of
        everyone's volume, so in training the visits are scaled by its actual ``pace``.
        """
        n_shapes = self.shapes.row.shape[1]
        if not len(self.poi):
            return np.zeros((0, periods.start.shape[1], n_shapes, len(LEADS)), "f4")
        return self._integrals(self._cells(periods, pace), slice(None), n_shapes)

    def _integrals(self, cells: Cells, some: slice, n_shapes: int) -> np.ndarray:
        row, prior = self.shapes.row[some, -n_shapes:], self.prior[some]
        size = len(row), cells.first.shape[1], n_shapes, len(LEADS)
        totals = np.zeros(size, dtype=np.float32)
        inputs = self.shapes.table, plain(row, np.int64), plain(prior, np.float64)
        _integrate(*inputs, cells.rows[some], *cells[1:], totals)
        return totals

    def _cells(self, periods: Periods, pace: Pace | None = None) -> Cells:
        edges = _cell_edges(self.clocks, periods)
        n_clocks, clock = len(self.clocks.offset), self.clocks.readings(edges[:-1])
        keys = (self.pois.hours[self.poi] + 1) * n_clocks + self.clocks.code
        keys, calendar = numbered(keys)
        schedule, zone = np.divmod(keys, n_clocks)
        length = edges[1:] - edges[:-1]
        hours = _open_hours(self.pois.schedules, schedule - 1, zone, clock, length)
        if pace is not None:
            hours *= pace.ratio[pace.bounds[1:-1].searchsorted(edges[:-1], "right")]
        origins, origin = numbered(self.origin)
        return Cells(
            np.array([periods.row, calendar, origin]).T.copy(),
            edges.searchsorted(periods.start),
            edges.searchsorted(periods.end),
            slot_of(clock).astype(np.uint8)[zone],
            hours,
            *_between_leads(edges[:-1], origins),
        )


def _between_leads(cells: np.ndarray, origins: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the first cell after each lead, and each cell's share of the next lead.

    The share is the same throughout an hour, wherever windows cut it.
    """
    middle = cells // HOUR * HOUR + HOUR // 2
    ahead = np.log1p(np.maximum(middle - origins[:, None], 0) / HOUR)
    position = np.interp(ahead, np.log1p(LEADS), np.arange(len(LEADS)))
    lead = np.minimum(position.astype(int), len(LEADS) - 2)
    return (lead[:, None] < np.arange(len(LEADS))[:, None]).sum(axis=2), position - lead


def _cell_edges(clocks: Clocks, periods: Periods) -> np.ndarray:
    bounds = sorted_distinct(np.concatenate([periods.start, periods.end], axis=None))
    days = np.arange(bounds[0], bounds[-1] + DAY, DAY)
    step = np.gcd.reduce(clocks.readings(days) - days, axis=None, initial=HOUR)
    step = max(step, 15 * MINUTE)
    hours = np.arange(bounds[0] // step + 1, bounds[-1] // step + 1) * step
    return sorted_distinct(np.concatenate([bounds, hours]))


def _open_share(pois: POITable, poi: np.ndarray, until: int) -> np.ndarray:
    """Return the share of four weeks in which POIs were open; 1 if they never were."""
    codes, schedule = numbered(pois.hours[poi])
    share, weeks = np.ones(len(codes)), np.array([until - 4 * WEEK, until])
    minutes = pois.schedules.open_minutes(codes[codes >= 0], weeks)[:, 0]
    share[codes >= 0] = np.where(minutes > 0, minutes * MINUTE / (4 * WEEK), 1)
    return share[schedule]


def _open_hours(
    schedules: Schedules,
    schedule: np.ndarray,
    zone: np.ndarray,
    clock: np.ndarray,
    length: np.ndarray,
) -> np.ndarray:
    """Return the hours of each cell in which each (schedule, zone) group is open."""
    hours = (length / HOUR)[None].repeat(len(schedule), axis=0)
    for code in set(zone[schedule >= 0].tolist()):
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
    prior: np.ndarray,
    rows: np.ndarray,
    first: np.ndarray,
    stop: np.ndarray,
    slot: np.ndarray,
    hours: np.ndarray,
    knots: np.ndarray,
    onward: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Sum each shape over each window's cells, shared between two neighbouring leads."""
    for i in range(len(row)):
        windows, calendar, origin = rows[i, 0], rows[i, 1], rows[i, 2]
        for w in range(first.shape[1]):
            for lead in range(knots.shape[1] - 1):
                low = max(first[windows, w], knots[origin, lead])
                high = min(stop[windows, w], knots[origin, lead + 1])
                if low >= high:
                    continue
                for shape in range(row.shape[1]):
                    r, total, later = row[i, shape], 0.0, 0.0
                    for cell in range(np.uint64(low), np.uint64(high)):
                        visits = table[r, slot[calendar, cell]] * hours[calendar, cell]
                        total += visits
                        later += visits * onward[origin, cell]
                    totals[i, w, shape, lead] += prior[i] * max(total - later, 0.0)
                    totals[i, w, shape, lead + 1] += prior[i] * later
