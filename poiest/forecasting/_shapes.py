"""How a process's visits may spread over the local hours of the week."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from poiest._data.pois import POITable
from poiest._engine.activity import SLOTS, Activity, slot_of
from poiest._engine.crowd import Crowd
from poiest._engine.histories import halved
from poiest._primitives.arrays import sorted_distinct
from poiest._primitives.compiled import kernel, plain
from poiest._primitives.frozen import per_object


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


class Recipes(NamedTuple):
    """Ways to make a shape from visits."""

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
OF_RETURNS, OF_FIRST_VISITS = _recipes(*_SHARP, *_SMOOTH), _recipes(*_SMOOTH)
BROAD = _recipes((1.0, "kind", 30), (1.5, "same", 90))
_MOST_HALVINGS = 40  # smaller weights would slow arithmetic down
_HOURS = np.arange(24)
_EVERYONE = _smoother(0.5, "same") + _smoother(0.5, "kind")


class Shapes(NamedTuple):
    """Shares of a week's visits. Process i has the rows ``row[i]`` of the table."""

    table: np.ndarray  # (n_rows, SLOTS)
    row: np.ndarray  # (n_processes, n_shapes)

    @classmethod
    def join(cls, *parts: "Shapes") -> "Shapes":
        """Give each process the shapes of all parts."""
        first = accumulate((len(part.table) for part in parts), initial=0)
        rows = [part.row + n for part, n in zip(parts, first, strict=False)]
        return cls(
            np.concatenate([part.table for part in parts]), np.concatenate(rows, 1)
        )


def numbered(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values in order, and each value's position among them."""
    distinct = sorted_distinct(values)
    return distinct, distinct.searchsorted(values)


def smoothed(
    recipes: Recipes,
    entry: np.ndarray,
    age: np.ndarray,
    clock: np.ndarray,
    wanted: np.ndarray,
) -> Shapes:
    """Return the shapes of the ``wanted`` entries' visits; with none they are zero."""
    n_shapes, row = len(recipes.half_lives), np.empty(len(wanted), dtype=np.int64)
    number = np.full(max(entry.max(initial=0), wanted.max(initial=0)) + 2, -1)
    n = _number(plain(wanted, np.int64), number, row)
    table = np.zeros((n, n_shapes, SLOTS), dtype=np.float32)
    visits = number[entry], plain(age, np.float64), slot_of(clock)
    weights = np.empty((len(entry), n_shapes), np.float32), np.zeros((n, n_shapes))
    _spread(*visits, *recipes, *weights, table)
    return Shapes(
        table.reshape(-1, SLOTS), n_shapes * row[:, None] + np.arange(n_shapes)
    )


@kernel
def _number(wanted: np.ndarray, number: np.ndarray, row: np.ndarray) -> int:
    """Number the distinct entries as they appear; return how many there are."""
    n = 0
    for i in range(len(wanted)):
        if number[wanted[i]] < 0:
            number[wanted[i]], n = n, n + 1
        row[i] = number[wanted[i]]
    return n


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
def _everyone(activity: Activity) -> np.ndarray:
    week = (activity.weekly + 0.01) @ _EVERYONE
    return week / week.sum()


def of_crowd(
    activity: Activity, crowd: Crowd, pois: POITable, poi: np.ndarray
) -> Shapes:
    """Return everyone's shape, and that shape bent to each POI's hours and days."""
    everyone, (distinct, row) = _everyone(activity), numbered(poi)
    hours = crowd.hours.lift(crowd.counts.hourly, pois, distinct[:, None], _HOURS)
    days = crowd.weekends.lift(
        crowd.counts.weekend, pois, distinct[:, None], _HOURS[:2]
    )
    table = np.empty((1 + len(distinct), SLOTS), dtype=np.float32)
    table[0] = everyone
    _bend(np.exp(hours), np.exp(days), table)
    return Shapes(table, (row[:, None] + 1) * _HOURS[:2])


@kernel
def _bend(hours: np.ndarray, days: np.ndarray, table: np.ndarray) -> None:
    """Fill the rows after the first with it, times each POI's lifts."""
    for i in range(len(hours)):
        week, total = table[i + 1], np.float32(0)
        for day in range(7):
            for hour in range(24):
                slot = np.uint64(24 * day + hour)
                week[slot] = table[0, slot] * hours[i, hour] * days[i, day // 5]
        for hour in range(SLOTS):
            total += week[hour]
        for hour in range(SLOTS):
            week[hour] /= total
