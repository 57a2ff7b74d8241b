"""Splitting check-ins and comparing models."""

from poiest.model_selection._split import (
    LeaveLastOut,
    TemporalSplit,
    split_by_time,
    split_last,
)

__all__ = ["LeaveLastOut", "TemporalSplit", "split_by_time", "split_last"]
