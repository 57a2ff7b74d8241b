"""Splitting check-ins and comparing models."""

from poiest.metrics import EvaluationProtocol
from poiest.model_selection._bootstrap import compare_ranks
from poiest.model_selection._bootstrap import compare_values as compare_values
from poiest.model_selection._compare import compare
from poiest.model_selection._sessions import add_sessions
from poiest.model_selection._split import (
    LeaveLastOut,
    TemporalSplit,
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
