"""Encoded check-ins as parallel arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from poiest._primitives.frozen import Frozen
from poiest._primitives.time import NO_TIME


@dataclass(frozen=True, eq=False, repr=False)
class Checkins(Frozen):
    """An entry for each check-in. `Sequences` describes the fields."""

    poi: np.ndarray
    time: np.ndarray
    clock: np.ndarray
    end: np.ndarray | None
    user_columns: dict[str, np.ndarray]

    @staticmethod
    def empty() -> "Checkins":
        """Return no check-ins."""
        nothing = np.empty(0, dtype=np.int64)
        return Checkins(nothing, nothing, nothing, None, {})

    def rows(self, index: np.ndarray) -> "Checkins":
        """Return the check-ins at some indices."""
        return Checkins(
            self.poi[index],
            self.time[index],
            self.clock[index],
            None if self.end is None else self.end[index],
            {name: values[index] for name, values in self.user_columns.items()},
        )

    def ends(self) -> np.ndarray:
        """Return ``end``, also where no visit has one."""
        return np.full(len(self.poi), NO_TIME) if self.end is None else self.end

    @staticmethod
    def join(parts: Sequence["Checkins"]) -> "Checkins":
        """Put check-ins one after another; what some parts lack is left as a gap."""
        has_ends = any(part.end is not None for part in parts)
        kinds = {k: v.dtype for part in parts for k, v in part.user_columns.items()}

        def values(part: Checkins, name: str) -> np.ndarray:
            gaps = np.full(len(part.poi), None, dtype=kinds[name])
            return part.user_columns.get(name, gaps)

        return Checkins(
            np.concatenate([part.poi for part in parts]),
            np.concatenate([part.time for part in parts]),
            np.concatenate([part.clock for part in parts]),
            np.concatenate([part.ends() for part in parts]) if has_ends else None,
            {name: np.concatenate([values(p, name) for p in parts]) for name in kinds},
        )
