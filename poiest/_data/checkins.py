"""Encoded check-ins as parallel arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from poiest._primitives.frozen import Frozen
from poiest._primitives.time import NO_TIME

# The arrays that are None unless some row needs them, and what the other rows hold.
OPTIONAL: dict[str, Any] = {
    "end": NO_TIME,
    "instant": NO_TIME,
    "stray": False,
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Checkins(Frozen):
    """An entry for each check-in. `Sequences` describes the fields that models read."""

    poi: np.ndarray
    time: np.ndarray
    clock: np.ndarray
    end: np.ndarray | None = None
    user_columns: dict[str, np.ndarray] = field(default_factory=dict)
    # On a timeline of local clocks: the instant, of a row that came with one.
    instant: np.ndarray | None = None
    # Whether its time is far from everyone else's; see `poiest._data.strays`.
    stray: np.ndarray | None = None

    @staticmethod
    def empty() -> "Checkins":
        """Return no check-ins."""
        nothing = np.empty(0, dtype=np.int64)
        return Checkins(poi=nothing, time=nothing, clock=nothing)

    def arrays(self) -> dict[str, Any]:
        """Return the fields of `Checkins`, also of a subclass."""
        return {name: getattr(self, name) for name in Checkins.__dataclass_fields__}

    def rows(self, index: np.ndarray) -> "Checkins":
        """Return the check-ins at some indices."""
        arrays = self.arrays()
        columns = {name: a[index] for name, a in arrays.pop("user_columns").items()}
        taken = {name: a[index] for name, a in arrays.items() if a is not None}
        return Checkins(**taken, user_columns=columns)

    def filled(self, name: str) -> np.ndarray:
        """Return one of the `OPTIONAL` arrays, also where no row needs it."""
        values = getattr(self, name)
        return np.full(len(self.poi), OPTIONAL[name]) if values is None else values

    @staticmethod
    def join(parts: Sequence["Checkins"]) -> "Checkins":
        """Put check-ins one after another; what some parts lack is left as a gap."""
        kinds = {k: v.dtype for part in parts for k, v in part.user_columns.items()}

        def column(part: Checkins, name: str) -> np.ndarray:
            gaps = np.full(len(part.poi), None, dtype=kinds[name])
            return part.user_columns.get(name, gaps)

        return Checkins(
            poi=np.concatenate([part.poi for part in parts]),
            time=np.concatenate([part.time for part in parts]),
            clock=np.concatenate([part.clock for part in parts]),
            user_columns={
                name: np.concatenate([column(part, name) for part in parts])
                for name in kinds
            },
            **{
                name: np.concatenate([part.filled(name) for part in parts])
                for name in OPTIONAL
                if any(getattr(part, name) is not None for part in parts)
            },
        )
