"""Parameters that are lengths of time."""

import re
from contextlib import suppress
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from poiest.exceptions import Argument, InputError

Duration = str | timedelta | np.timedelta64


def read_duration(
    value: Any, parameter: str, least: str = "1us", most: str | None = None
) -> int:
    """Return a duration such as "6h" as microseconds, if it is within its bounds.

    A bare number is refused, because pandas would read it as nanoseconds.
    """
    has_unit = isinstance(value, timedelta | np.timedelta64) or (
        isinstance(value, str) and re.search("[A-Za-z:]", value)
    )
    longest = pd.Timedelta.max if most is None else pd.Timedelta(most)
    with suppress(ValueError, OverflowError):
        if has_unit and pd.Timedelta(least) <= pd.Timedelta(value) <= longest:
            return int(pd.Timedelta(value) // pd.Timedelta("1us"))
    if isinstance(value, Real | str) and re.fullmatch(r"[\d. ]+", str(value)):
        problem = "is ambiguous, because it has no unit."
    elif most is None:
        problem = "is not a positive duration."
    else:
        problem = f"is not a duration from {least!r} to {most!r}."
    example = Argument(parameter, "6h" if most else "30min")
    raise InputError(
        [Argument(parameter, value), f" {problem}"],
        ["Write it as in ", example, "."],
        parameter=parameter,
    )
