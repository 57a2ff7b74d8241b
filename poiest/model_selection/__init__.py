"""Splitting check-ins and comparing models."""

from poiest.metrics import EvaluationProtocol
from poiest.model_selection._compare import compare, compare_ranks
from poiest.model_selection._compare import compare_values as compare_values
from poiest.model_selection._split import (
    LeaveLastOut,
    TemporalSplit,
    add_sessions,
    split_by_time,
    split_last,
)

__all__ = [
    "EvaluationProtocol",
    "LeaveLastOut",
    "TemporalSplit",
    "add_sessions",
    "compare",
    "compare_ranks",
    "split_by_time",
    "split_last",
]
