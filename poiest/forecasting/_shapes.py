"""How a process's visits may spread over the local hours of the week."""

from typing import NamedTuple

import numpy as np

from poiest._data.pois import POITable
from poiest._engine.activity import SLOTS, Activity, slot_of
from poiest._engine.crowd import Crowd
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
_EVERYONE = _smoother(0.5, "same") + _smoother(0.5, "kind")


class Shapes(NamedTuple):
    """Shares of a week's visits. Process i has the rows ``row[i]`` of the table."""

    table: np.ndarray  # (n_rows, SLOTS)
    row: np.ndarray  # (n_processes, n_shapes)

    @classmethod
    def join(cls, *parts: "Shapes") -> "Shapes":
        """Give each process the shapes of all parts."""
        first = np.cumsum([0, *(len(part.table) for part in parts)])
        rows = [part.row + n for part, n in zip(parts, first, strict=False)]
        return cls(np.concatenate([part.table for part in parts]), np.hstack(rows))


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
    (distinct, row), (smoothers, half_lives) = numbered(wanted), recipes
    number = np.full(max(entry.max(initial=0), wanted.max(initial=0)) + 2, -1)
    number[distinct] = np.arange(len(distinct))
    kept = np.flatnonzero(number[entry] >= 0)
    weight = np.exp2(
        -np.minimum(age[kept, None] / half_lives, _MOST_HALVINGS), dtype="f4"
    )
    table = np.zeros((len(half_lives), len(distinct), SLOTS), dtype=np.float32)
    visits = plain(number[entry[kept]], np.int64), slot_of(clock[kept]), weight
    _spread(*visits, smoothers, np.zeros(table.shape[:2], np.float32), table)
    rows = row[:, None] + len(distinct) * np.arange(len(half_lives))
    return Shapes(table.reshape(-1, SLOTS), rows)


@kernel
def _spread(
    entry: np.ndarray,
    slot: np.ndarray,
    weight: np.ndarray,
    smoothers: np.ndarray,
    total: np.ndarray,
    table: np.ndarray,
) -> None:
    """Add each visit's share of its entry's weight, spread by each smoother."""
    for shape in range(len(smoothers)):
        for i in range(len(entry)):
            total[shape, entry[i]] += weight[i, shape]
        for i in range(len(entry)):
            share = weight[i, shape] / total[shape, entry[i]]
            week, spread = table[shape, entry[i]], smoothers[shape, slot[i]]
            for hour in range(SLOTS):
                week[hour] += share * spread[hour]


@per_object
def _everyone(activity: Activity) -> np.ndarray:
    return _normalized((activity.weekly[None] + 0.01) @ _EVERYONE)


def of_crowd(
    activity: Activity, crowd: Crowd, pois: POITable, poi: np.ndarray
) -> Shapes:
    """Return everyone's shape, and that shape bent to each POI's hours and days."""
    everyone, (distinct, row) = _everyone(activity), numbered(poi)
    hours, weekends = (
        np.exp(
            profile.lift(
                counts, pois, distinct.repeat(n), np.tile(range(n), len(distinct))
            )
        ).reshape(-1, n)
        for profile, counts, n in [
            (crowd.hours, crowd.counts.hourly, 24),
            (crowd.weekends, crowd.counts.weekend, 2),
        ]
    )
    lift = weekends[:, np.arange(7) // 5, None] * hours[:, None]
    bent = _normalized(everyone * lift.reshape(-1, SLOTS))
    return Shapes(np.concatenate([everyone, bent]), (row[:, None] + 1) * [0, 1])


def _normalized(table: np.ndarray) -> np.ndarray:
    return (table / table.sum(axis=1, keepdims=True)).astype(np.float32, copy=False)
