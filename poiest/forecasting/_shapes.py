"""How a stream's visits may spread over the local hours of the week."""

from typing import NamedTuple

import numpy as np

from poiest._data.pois import POITable
from poiest._engine.crowd import Crowd
from poiest.features._pulse import SLOTS, Pulse, slot_of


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


# A smoother, and the half-life in days of a visit's weight.
Recipe = tuple[np.ndarray, float]

OWN: tuple[Recipe, ...] = (
    (_smoother(0.5, "kind"), 90),
    (_smoother(1.0, "kind"), 10),
    (_smoother(2.0, "kind"), 60),
    (_smoother(1.0, "any"), 60),
    (_smoother(2.5, "any"), 7),
    (_smoother(0.7, "same"), 60),
    (_smoother(2.5, "same"), 30),
)
BROAD: tuple[Recipe, ...] = (
    (_smoother(1.0, "kind"), 30),
    (_smoother(1.5, "same"), 90),
)
_MOST_HALVINGS = 40  # smaller weights would slow arithmetic down
_EVERYONE = _smoother(0.5, "same") + _smoother(0.5, "kind")


class Shape(NamedTuple):
    """Shares of a week's visits. Stream i has row ``row[i]`` of the table."""

    table: np.ndarray  # (n_rows, SLOTS)
    row: np.ndarray  # (n_streams,)


def smoothed(
    recipes: tuple[Recipe, ...],
    entry: np.ndarray,
    age: np.ndarray,
    clock: np.ndarray,
    wanted: np.ndarray,
) -> list[Shape]:
    """Return the shapes of the ``wanted`` entries' visits; with none they are zero."""
    distinct, row = np.unique(wanted, return_inverse=True)
    number = np.full(max(entry.max(initial=0), wanted.max(initial=0)) + 1, -1)
    number[distinct] = np.arange(len(distinct))
    kept = np.flatnonzero(number[entry] >= 0)
    entry, age = number[entry[kept]], age[kept].astype(np.float32)
    cell, shapes = entry * SLOTS + slot_of(clock[kept]), []
    for smoother, half_life in recipes:
        weight = np.exp2(-np.minimum(age / half_life, _MOST_HALVINGS))
        share = weight / np.bincount(entry, weight)[entry]
        visits = np.bincount(cell, share, len(distinct) * SLOTS).astype(np.float32)
        shapes.append(Shape(visits.reshape(-1, SLOTS) @ smoother, row))
    return shapes


def of_crowd(
    pulse: Pulse, crowd: Crowd, pois: POITable, poi: np.ndarray
) -> list[Shape]:
    """Return everyone's shape, and that shape bent to each POI's hours and days."""
    weekly = pulse.weekly + 0.01
    everyone = _normalized(weekly[None] @ _EVERYONE)
    distinct, row = np.unique(poi, return_inverse=True)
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
    return [Shape(everyone, np.zeros_like(row)), Shape(bent, row)]


def _normalized(table: np.ndarray) -> np.ndarray:
    return (table / table.sum(axis=1, keepdims=True)).astype(np.float32, copy=False)
