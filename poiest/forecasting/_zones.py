"""The clocks by which streams of visits go."""

from dataclasses import dataclass
from datetime import timedelta, timezone
from typing import Any, Self

import numpy as np
import pandas as pd

from poiest._data.sequences import Sequences
from poiest._primitives.time import zone_at
from poiest.exceptions import InputError


@dataclass(frozen=True)
class Zones:
    """A time zone for each of some items, and the kind of the model's timeline."""

    code: np.ndarray  # (n_items,) positions in ``zones``
    zones: list[Any]  # None where nothing tells the zone
    aware: bool

    @classmethod
    def of(cls, X: Sequences, poi: np.ndarray, offset: np.ndarray) -> Self:
        """Return the zones at POIs or, in a model without coordinates, of UTC offsets."""
        pois = X.pois
        if not len(pois.known.located):
            code, offsets = pd.factorize(offset)
            fixed = [timezone(timedelta(microseconds=n)) for n in offsets.tolist()]
            return cls(code, [zone if X.aware else None for zone in fixed], X.aware)
        which, distinct = pd.factorize(poi)
        lat, lon = (
            np.nan_to_num(degrees[distinct], nan=usual).tolist()
            for degrees, usual in zip(
                (pois.lat, pois.lon), pois.known.usual_place, strict=True
            )
        )
        code, names = pd.factorize(np.array([*map(zone_at, lat, lon)], dtype=object))
        return cls(code[which], list(names), X.aware)

    def clocks(self, time: np.ndarray) -> np.ndarray:
        """Return (n_zones, n_times) what the clocks show at times of the timeline."""
        if not self.aware:
            return np.tile(time, (len(self.zones), 1))
        return self._in_each(_clock, time)

    def clock_at(self, time: int) -> np.ndarray:
        """Return what each item's clock shows at one time of the timeline."""
        return self.clocks(np.array([time]))[self.code, 0]

    def on_timeline(self, times: np.ndarray, aware: bool) -> np.ndarray:
        """Return (n_items, n_times) instants, or readings of clocks, on the timeline."""
        if aware == self.aware:
            return np.tile(times, (len(self.code), 1))
        if None in self.zones:
            raise InputError(
                "The window has a time zone, but the fitted times have none, and no "
                "coordinates tell their clock.",
                "Give local times, with no time zone.",
                parameter="start",
            )
        return self._in_each(_clock if aware else _instant, times)[self.code]

    def _in_each(self, convert: Any, times: np.ndarray) -> np.ndarray:
        rows = [convert(times, zone) for zone in self.zones]
        return np.array(rows, dtype=np.int64).reshape(len(rows), len(times))


def _index(time: np.ndarray) -> Any:
    return pd.DatetimeIndex(time.view("datetime64[us]"))


def _clock(instant: np.ndarray, zone: Any) -> np.ndarray:
    return _index(instant).tz_localize("UTC").tz_convert(zone).tz_localize(None).asi8


def _instant(clock: np.ndarray, zone: Any) -> np.ndarray:
    first = np.ones(len(clock), dtype=bool)
    index = _index(clock).tz_localize(
        zone, ambiguous=first, nonexistent="shift_forward"
    )
    return index.asi8
