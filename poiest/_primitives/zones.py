"""The one conversion between instants and local clocks.

pandas does not do it: ``nonexistent="shift_forward"`` takes every change of the clocks to
be a whole hour, and pandas 3.0 needs four seconds for a million readings.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from typing import Any, Self
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from tzfpy import get_tz, timezonenames

from poiest._primitives.time import DAY, NO_TIME, SECOND

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PERIOD = 512 * DAY  # a zone's rules are looked up for this long at a time
_PERIODS = (-80, 200)  # the years 1858 to 2250; the offsets at their ends hold beyond


@lru_cache(2**16)
def zone_at(lat: float, lon: float) -> str:
    """Return the name of the time zone at a place."""
    return get_tz(lon, lat) or "UTC"


def zone_numbers(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Return a small number for the zone at each point, and 0 where that is NaN."""
    point, points = pd.factorize(lon + 1j * lat)  # pandas hashes no other pairs as fast
    numbers = [_numbers()[zone_at(p.imag, p.real)] for p in points.tolist()]
    return np.array([*numbers, 0], dtype=np.int16)[point]


@cache
def _all_zones() -> list[str | None]:
    return [None, "UTC", *timezonenames()]


@cache
def _numbers() -> dict[str | None, int]:
    return {name: number for number, name in enumerate(_all_zones())}


@dataclass(frozen=True)
class Zones:
    """A time zone for each of some items. Times are microseconds since 1970.

    An item whose zone is not known has the name None, and converts to `NO_TIME`.

    Examples
    --------
    >>> tokyo = Zones.at(np.array([35.7]), np.array([139.7]))
    >>> tokyo.to_clock(np.array([0])).view("datetime64[us]").astype("datetime64[h]")
    array(['1970-01-01T09'], dtype='datetime64[h]')
    """

    code: np.ndarray  # (n_items,) positions in ``names``
    names: tuple[str | None, ...]

    @classmethod
    def at(cls, lat: np.ndarray, lon: np.ndarray, default: str | None = None) -> Self:
        """Return the zones at coordinates; ``default`` stands in where they are NaN."""
        return cls.numbered(zone_numbers(lat, lon), default)

    @classmethod
    def numbered(cls, numbers: np.ndarray, default: str | None = None) -> Self:
        """Return the zones that `zone_numbers` stand for."""
        present = np.bincount(numbers).nonzero()[0]
        names = [_all_zones()[number] or default for number in present.tolist()]
        return cls(present.searchsorted(numbers), tuple(names))

    @classmethod
    def named(cls, name: str | None, n_items: int) -> Self:
        """Return one zone for all items."""
        return cls(np.zeros(n_items, dtype=np.int64), (name,))

    def __len__(self) -> int:
        return len(self.code)

    def __getitem__(self, items: Any) -> Self:
        return type(self)(self.code[items], self.names)

    def to_clock(self, instants: np.ndarray) -> np.ndarray:
        """Return what the clocks showed. The first axis has an entry for each item."""
        return self._in_each(_to_clock, instants)

    def to_instant(self, clocks: np.ndarray) -> np.ndarray:
        """Invert `to_clock`.

        An hour that the clocks show twice is taken the first time, and one that they
        skip is the moment of the change.
        """
        return self._in_each(_to_instant, clocks)

    def _in_each(self, convert: Callable[..., Any], times: np.ndarray) -> np.ndarray:
        result = np.full(times.shape, NO_TIME)
        for code, name in enumerate(self.names):
            here = self.code == code if len(self.names) > 1 else slice(None)
            if name is not None and (some := times[here]).size:
                first, last = int(some.min()) - 2 * DAY, int(some.max()) + 2 * DAY
                rules = _rules(name, _period_of(first), _period_of(last))
                result[here] = convert(some, *rules)
        return result


def _to_clock(instants: np.ndarray, starts: np.ndarray, offsets: np.ndarray) -> Any:
    return instants + offsets[starts[1:].searchsorted(instants, "right")]


def _to_instant(clocks: np.ndarray, starts: np.ndarray, offsets: np.ndarray) -> Any:
    # The first rule under which the clocks have not yet passed the reading.
    rule = (starts[1:] + offsets[:-1]).searchsorted(clocks, "right")
    return np.maximum(clocks - offsets[rule], starts[rule])


def _period_of(time: int) -> int:
    return min(max(time // _PERIOD, _PERIODS[0]), _PERIODS[1])


@lru_cache(2**12)
def _rules(zone: str, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
    """Return when each of a zone's offsets began to hold, and those offsets."""
    starts = [start for n in range(first, last + 1) for start in _changes(zone, n)]
    offsets = [_offset(zone, time) for time in [first * _PERIOD, *starts]]
    return np.array([NO_TIME, *starts]), np.array(offsets)


@lru_cache(2**14)
def _changes(zone: str, period: int) -> list[int]:
    """Return the instants at which a zone's clocks were changed, to the second."""
    changes = []
    for start in range(period * _PERIOD, (period + 1) * _PERIOD, 4 * DAY):
        before, low, high = _offset(zone, start), start, start + 4 * DAY
        if _offset(zone, high) != before:
            while high - low > SECOND:
                middle = low + (high - low) // (2 * SECOND) * SECOND
                changed = _offset(zone, middle) != before
                low, high = (low, middle) if changed else (middle, high)
            changes.append(high)
    return changes


def _offset(zone: str, instant: int) -> int:
    moment = (_EPOCH + timedelta(microseconds=instant)).astimezone(ZoneInfo(zone))
    return (moment.utcoffset() or timedelta()) // timedelta(microseconds=1)
