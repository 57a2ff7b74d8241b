"""Splitting check-ins and comparing models."""

from poiest.model_selection._bootstrap import compare_ranks
from poiest.model_selection._compare import compare
from poiest.model_selection._split import (
    LeaveLastOut,
    TemporalSplit,
    split_by_time,
    split_last,
)

__all__ = [
    "LeaveLastOut",
    "TemporalSplit",
    "compare",
    "compare_ranks",
    "split_by_time",
    "split_last",
]
