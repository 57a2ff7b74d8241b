"""Time and distance intervals between the check-ins of a window."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from poiest.nn._module import Windows, pairwise_km


class Relation(NamedTuple):
    """The table row that each pair of check-ins looks up."""

    buckets: Tensor  # (B, n, n) int32, meaningful on and below the diagonal
    cap: Tensor  # (B,) int32, the bucket that a window's far-apart pairs share


@dataclass(frozen=True)
class DistanceCap:
    """STUIC-SAN's two regression lines, for the small and the large group."""

    group_by: str
    threshold: float
    slopes: tuple[float, ...]
    intercepts: tuple[float, ...]
    # The lines of a format 1 file were fitted on intervals that were clipped here.
    longest_interval: int | None = None

    def km(self, windows: Windows, scaled: Tensor) -> Tensor:
        """Return (B,) caps from the result of `scaled_intervals` (eq. 4, 8)."""
        if self.longest_interval is not None:
            scaled = scaled.clamp(max=self.longest_interval)
        large = group_statistic(windows, scaled, self.group_by) >= self.threshold
        slope, intercept = scaled.new_tensor([self.slopes, self.intercepts])[
            :, large.long()
        ]
        return slope * scaled[:, -1, 0] + intercept


@dataclass(frozen=True)
class Intervals:
    """The recipe for STUIC-SAN's interval matrices. A maximum of 0 turns one off."""

    max_time_interval: int
    max_distance: int
    distance_unit: float
    distance_cap: DistanceCap | None = None

    @property
    def table_sizes(self) -> list[int]:
        """The rows that each relation's table needs."""
        return [k + 1 for k in (self.max_time_interval, self.max_distance) if k]

    def time(self, scaled: Tensor) -> Relation:
        """Return the time matrix: the scaled intervals, clipped at k^t (eq. 2)."""
        buckets = scaled.clamp(max=self.max_time_interval).int()
        return Relation(
            buckets, buckets.new_full((len(scaled),), self.max_time_interval)
        )

    def distance(self, windows: Windows, scaled: Tensor) -> Relation:
        """Return distances in whole units, capped for each window (eq. 3, 8)."""
        cap = torch.full_like(windows.length, self.max_distance, dtype=torch.int32)
        if self.distance_cap is not None:
            units = self.distance_cap.km(windows, scaled) / self.distance_unit
            cap = (units + 1e-9).clamp(min=1).minimum(cap).int()
        units = pairwise_km(windows.xyz, windows.xyz).div_(self.distance_unit)
        return Relation(units.clamp_(max=cap.float()[:, None, None]).int(), cap)

    def relations(self, windows: Windows) -> list[Relation]:
        """Return the relations that are switched on, in the order of their tables."""
        scaled = scaled_intervals(windows)
        relations = []
        if self.max_time_interval:
            relations.append(self.time(scaled))
        if self.max_distance:
            relations.append(self.distance(windows, scaled))
        return relations


def scaled_intervals(windows: Windows) -> Tensor:
    """Return the paper's set R: (B, n, n) gaps over the smallest gap (eq. 1).

    They are whole numbers in float64, not clipped, and 0 above the diagonal.
    """
    minute = windows.minute.double()
    gaps = minute.diff(prepend=minute[:, :1])
    smallest = gaps.masked_fill_(gaps == 0, torch.inf).amin(1)  # inf gives all 0
    scaled = (minute[:, :, None] - minute[:, None]).div_(smallest[:, None, None])
    return scaled.clamp_(min=0).floor_()


def group_statistic(windows: Windows, scaled: Tensor, group_by: str) -> Tensor:
    """Return (B,) what eq. 4 compares: the mean scaled interval, or the length."""
    length = windows.length.double()
    if group_by == "length":
        return length
    total = (scaled.sum(2) * windows.mask).sum(1)
    return total / (length * (length - 1) / 2).clamp(min=1)


def day_relation(windows: Windows, time_window: int) -> Relation:
    """Return SANST's relation: calendar days between check-ins, clipped (eq. 8-10)."""
    day = windows.day.int()
    buckets = (day[:, :, None] - day[:, None]).clamp_(0, time_window)
    return Relation(buckets, buckets.new_full((len(windows),), time_window))
