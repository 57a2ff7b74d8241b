"""Validation rows, which come between the fitted rows and the targets as history."""

from typing import Any

import numpy as np
import pandas as pd

from poiest._data.sequences import Sequences
from poiest._data.table import CheckinTable
from poiest.exceptions import Argument, InputError, LeakError

_CURE = "Take both from one call of split_by_time, with validation_size."


def stacked(validation: Any, test: Any, columns: Any) -> tuple[pd.DataFrame, int]:
    """Return the validation rows followed by the test rows, and where those start."""
    earlier = CheckinTable(validation, columns, where="the validation rows")
    later = CheckinTable(test, columns)
    if odd := set(earlier.frame.columns) ^ set(later.frame.columns):
        name = min(odd, key=str)
        raise InputError(
            f"Only one of the validation and test tables has the column {name!r}.",
            _CURE,
            column=name,
            parameter="validation",
        )
    both = pd.concat([earlier.frame, later.frame])
    both.attrs = dict(later.frame.attrs)
    return both, len(earlier)


def refuse_overlap(X: Sequences, table: CheckinTable, first_test: int) -> None:
    """Raise if a test row is a validation row too, or comes before one of its user."""
    user, index = X.queries.user, X.queries.stop
    visits = pd.MultiIndex.from_arrays([user, X.poi[index], X.time[index]])
    bad, problem = visits[first_test:].isin(visits[:first_test]), "is also one"
    if not bad.any() and X.queries.leak is None:  # else they are expected to overlap
        last = np.full(len(X.users), -1)
        np.maximum.at(last, user[:first_test], index[:first_test])
        bad, problem = (index < last[user])[first_test:], "comes before one"
    if bad.any():
        label = table.label(first_test + int(bad.argmax()))
        raise LeakError(
            [
                f"Test row {label!r} {problem} of its user's rows in ",
                Argument("validation"),
                ", which must all precede the targets.",
            ],
            _CURE,
            row=label,
            parameter="validation",
        )
