"""The window of time that a forecast is about."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from poiest._engine.request_times import read_time
from poiest._primitives.time import DAY
from poiest.exceptions import Argument, InputError
from poiest.forecasting._zones import Zones


class Bound(NamedTuple):
    """Starts or ends of windows: instants, or else readings of a local clock."""

    times: np.ndarray
    aware: bool

    def __str__(self) -> str:
        return spell_time(self.times[0], self.aware)


@dataclass(frozen=True)
class Windows:
    """Some windows, each of which includes its start and not its end."""

    start: Bound
    end: Bound

    @classmethod
    def read(cls, start: Any, end: Any) -> Self:
        """Read a caller's one window."""
        times = read_time(start, "start"), read_time(end, "end")
        return cls(*(Bound(np.array([time]), aware) for time, aware in times))

    def __len__(self) -> int:
        return len(self.start.times)

    def on_timeline(self, zones: Zones) -> tuple[np.ndarray, np.ndarray]:
        """Return the starts and ends, as (n_items, n_windows), in the items' zones."""
        return zones.on_timeline(*self.start), zones.on_timeline(*self.end)

    def check(self, zones: Zones, last: np.ndarray, origin: int, horizon: int) -> None:
        """Refuse a window that is backward, in the past or too far ahead.

        ``last`` has each item's last check-in. A local time need be ahead of the
        origin only on some clock, as others may be in a zone further east.
        """
        start, end = (times[:, 0] for times in self.on_timeline(zones))
        if not len(start):
            return
        first, second = (
            Argument("start", str(self.start)),
            Argument("end", str(self.end)),
        )
        data_end = spell_time(origin, zones.aware)
        if (end <= start).any():
            cure = "Swap them. A date alone is the midnight at which that day begins."
            raise InputError(
                [second, " is not after ", first, "."], cure, parameter="end"
            )
        if start.max() < origin or (start < last).any():
            raise InputError(
                [first, f" is before the check-ins end, at {data_end}."],
                "Start later. To test on the past, use evaluate_forecasts.",
                parameter="start",
            )
        if end.min() > origin + horizon:
            raise InputError(
                [
                    second,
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


def spell_time(time: int, aware: bool) -> str:
    """Return a time as a message shows it."""
    return str(pd.Timestamp(time, unit="us", tz="UTC" if aware else None))
