"""Parameters that are moments in time, or lengths of it."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from poiest._primitives.time import SECOND
from poiest._primitives.time_parsing import MAX_SECONDS, parse_times
from poiest.exceptions import Argument, InputError

_PLAIN_ISO = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:\d\d)?"
)
_EPOCHS = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
_OUT_OF_RANGE = "is not within the years 1679 to 2260.", "Check the year."
_MICROSECOND = timedelta(microseconds=1)

Duration = str | timedelta | np.timedelta64


def now() -> int:
    """Return this instant."""
    return time.time_ns() // 1000


def plain_time(value: Any) -> tuple[int, bool] | None:
    """Return `read_time` of ISO 8601 text as programs write it, and else None.

    >>> plain_time("1970-01-01T01:00:01+01:00"), plain_time("noon")
    ((1000000, True), None)
    """
    if not (isinstance(value, str) and _PLAIN_ISO.fullmatch(value)):
        return None
    try:
        moment = datetime.fromisoformat(value)
    except ValueError:
        return None
    aware = moment.tzinfo is not None
    micros = (moment - _EPOCHS[aware]) // _MICROSECOND
    return (micros, aware) if abs(micros) <= MAX_SECONDS * SECOND else None


def read_time(value: Any, parameter: str) -> tuple[int, bool]:
    """Return one time as microseconds, and whether it is an instant, as "now" is."""

    def refuse(bad: Any, problem: str, cure: str) -> None:
        if np.any(bad):
            named = Argument(parameter, value)
            raise InputError([named, f" {problem}"], cure, parameter=parameter)

    if isinstance(value, str) and value.strip().lower() == "now":
        return now(), True
    if plain := plain_time(value):
        return plain
    if isinstance(value, str) and (year := re.match(r"\d{4}(?=-)", value)):
        refuse(not 1679 <= int(year[0]) <= 2260, *_OUT_OF_RANGE)
    if isinstance(value, datetime) and value is not pd.NaT:
        stamp = pd.Timestamp(value)
        micros, aware = stamp.asm8.astype("M8[us]").view(np.int64), stamp.tz is not None
    else:
        or_by_user = ", or a dict of times by user id" if parameter == "at" else ""
        refuse(is_list_like(value), "is not one time.", f"Give one{or_by_user}.")
        (micros,), aware = parse_times(pd.Series([value], dtype=object), refuse)
    refuse(abs(micros) > MAX_SECONDS * SECOND, *_OUT_OF_RANGE)
    return int(micros), aware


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
