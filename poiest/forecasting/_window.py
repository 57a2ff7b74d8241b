"""The windows of time that a forecast is about."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from poiest._engine.request_times import CLOCK_SKEW
from poiest._primitives.time import DAY, spell_time
from poiest.exceptions import Argument, InputError
from poiest.forecasting._clocks import Clocks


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

        That is from its ``earliest`` time to the horizon after its ``origin``.
        """
        periods = self.on_timeline(clocks)
        start, end = periods.first, periods.last
        is_early = start < earliest - CLOCK_SKEW
        is_late = end > origin + horizon
        if not len(start) or not ((end <= start).any() or (is_early | is_late).all()):
            return
        first = Argument("start", spell_time(self.start.times[0], self.start.aware))
        last = Argument("end", spell_time(self.end.times[-1], self.end.aware))
        if (end <= start).any():
            cure = "Swap them. A date alone is the midnight at which that day begins."
            raise InputError(
                [last, " is not after ", first, "."], cure, parameter="end"
            )
        if is_early.all():
            data_end = spell_time(origin.min(), clocks.aware)
            raise InputError(
                [first, f" is before the check-ins end, at {data_end}."],
                "Start later. To test on the past, use evaluate_forecasts.",
                parameter="start",
            )
        data_end = spell_time(origin[is_late].max(), clocks.aware)
        raise InputError(
            [
                last,
                f" is past the horizon: {horizon / DAY:g} days after the check-ins "
                f"end, at {data_end}.",
            ],
            [
                "Add newer check-ins with partial_fit, or fit with a longer ",
                Argument("horizon"),
                ".",
            ],
            parameter="end",
        )
