"""The windows of time that a forecast is about, by the local clocks of users and POIs."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from poiest._data.sequences import Sequences
from poiest._engine.request_times import CLOCK_SKEW
from poiest._primitives.time import DAY, NO_TIME, spell_time
from poiest._primitives.zones import Zones
from poiest.exceptions import Argument, InputError, Text, mention


@dataclass(frozen=True)
class Clocks:
    """A few distinct clocks, and which of them each of some items goes by."""

    code: np.ndarray  # (n_items,)
    zones: Zones  # of each clock
    offset: np.ndarray  # of each clock from UTC, where its zone is not known
    aware: bool  # whether the model's timeline is UTC, and not the clock's reading

    @classmethod
    def of(cls, X: Sequences, poi: np.ndarray, offset: np.ndarray) -> Self:
        """Return the clocks at POIs or, in a model that knows no zone, of UTC offsets."""
        if X.pois.known.usual_zone is None:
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


class Bound(NamedTuple):
    """Starts or ends of windows: instants, or else readings of a local clock."""

    times: np.ndarray
    aware: bool


class Periods(NamedTuple):
    """Windows on the model's timeline. Item i has the windows in row ``row[i]``."""

    start: np.ndarray  # (n_rows, n_windows)
    end: np.ndarray
    row: np.ndarray  # (n_items,)

    def take(self, items: np.ndarray | slice) -> "Periods":
        """Return the windows of some items."""
        return Periods(self.start, self.end, self.row[items])

    @property
    def first(self) -> np.ndarray:
        """When each item's first window starts."""
        return self.start[self.row, 0]

    @property
    def last(self) -> np.ndarray:
        """When each item's last window ends."""
        return self.end[self.row, -1]


@dataclass(frozen=True)
class TimeWindows:
    """Some windows, each of which includes its start and not its end."""

    start: Bound
    end: Bound
    for_each: bool = False  # whether every item must reach them, and not just one
    _converted: dict[Hashable, tuple[np.ndarray, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, start: np.ndarray, end: np.ndarray, aware: bool) -> Self:
        """Return windows whose bounds are all of one kind."""
        return cls(Bound(start, aware), Bound(end, aware))

    def __len__(self) -> int:
        return len(self.start.times)

    def on_timeline(self, clocks: Clocks) -> Periods:
        """Return the windows by each item's clock."""
        key = clocks.zones.names, clocks.offset.tobytes(), clocks.aware
        if key not in self._converted:
            bounds = self.start, self.end
            self._converted[key] = tuple(clocks.on_timeline(*bound) for bound in bounds)
        start, end = self._converted[key]
        return Periods(start, end, clocks.code)

    def check(
        self, clocks: Clocks, earliest: np.ndarray, origin: np.ndarray, horizon: int
    ) -> None:
        """Refuse consecutive windows that are backward, or out of every item's reach.

        An item reaches from its ``earliest`` time to the horizon after its ``origin``.
        """
        periods = self.on_timeline(clocks)
        start, end = periods.first, periods.last
        is_early = start < earliest - CLOCK_SKEW
        is_late = end > origin + horizon
        refuses = np.any if self.for_each else np.all
        if not len(start) or not ((end <= start).any() or refuses(is_early | is_late)):
            return
        first = Argument("start", spell_time(self.start.times[0], self.start.aware))
        last = Argument("end", spell_time(self.end.times[-1], self.end.aware))
        if (end <= start).any():
            problem: Text = [last, " is not after ", first, "."]
            cure: Text = (
                "Swap them. A date alone is the midnight at which that day begins."
            )
            raise InputError(problem, cure, parameter="end")
        if refuses(is_early):
            data_end = spell_time(origin.min(), clocks.aware)
            problem = [first, f" is before the check-ins end, at {data_end}."]
            cure = "Start later. To test on the past, use evaluate_forecasts."
            raise InputError(problem, cure, parameter="start")
        data_end = spell_time(origin[is_late].max(), clocks.aware)
        limit = f"{horizon / DAY:g} days after the check-ins end, at {data_end}"
        problem = [last, f" is past the horizon: {limit}."]
        advice = "Add newer check-ins with partial_fit, or fit with a longer {}."
        raise InputError(problem, mention(advice, horizon=...), parameter="end")
