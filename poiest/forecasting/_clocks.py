"""The local clocks by which users and POIs go."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from poiest._data.sequences import Sequences
from poiest._primitives.time import NO_TIME
from poiest._primitives.zones import Zones
from poiest.exceptions import InputError


@dataclass(frozen=True)
class Clocks:
    """A few distinct clocks, and which of them each of some items goes by."""

    code: np.ndarray  # (n_items,)
    zones: Zones  # of each clock
    offset: np.ndarray  # of each clock from UTC, where its zone is not known
    aware: bool  # whether the model's timeline is UTC, and not the clock's reading

    @classmethod
    def of(cls, X: Sequences, poi: np.ndarray, offset: np.ndarray) -> Self:
        """Return the clocks at POIs or, in a model without coordinates, of UTC offsets."""
        if not len(X.pois.known.located):
            offsets, code = np.unique(offset, return_inverse=True)
            return cls(code, Zones.named(None, len(offsets)), offsets, X.aware)
        zones = X.pois.zones(poi)
        each = np.arange(len(zones.names))
        return cls(zones.code, Zones(each, zones.names), 0 * each, X.aware)

    def __getitem__(self, items: np.ndarray | slice) -> Self:
        return type(self)(self.code[items], self.zones, self.offset, self.aware)

    def readings(self, time: np.ndarray) -> np.ndarray:
        """Return (n_clocks, n_times) what the clocks show at times of the timeline."""
        time = time[None].repeat(len(self.offset), axis=0)
        if not self.aware:
            return time
        local = self.zones.to_clock(time)
        return np.where(local == NO_TIME, time + self.offset[:, None], local)

    def reading(self, time: np.ndarray) -> np.ndarray:
        """Return what each item's clock shows at its own time of the timeline."""
        if not self.aware:
            return time
        local = self.zones[self.code].to_clock(time)
        return np.where(local == NO_TIME, time + self.offset[self.code], local)

    def on_timeline(self, times: np.ndarray, aware: bool) -> np.ndarray:
        """Return (n_clocks, n_times) instants, or readings of clocks, on the timeline."""
        times = times[None].repeat(len(self.offset), axis=0)
        if aware == self.aware:
            return times
        if not aware:
            instant = self.zones.to_instant(times)
            return np.where(instant == NO_TIME, times - self.offset[:, None], instant)
        if None in self.zones.names:
            raise InputError(
                "The window has a time zone, but the fitted times have none, and no "
                "coordinates tell their clock.",
                "Give local times, with no time zone.",
                parameter="start",
            )
        return self.zones.to_clock(times)
