"""Parameters that are moments in time."""

import re
import time
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from poiest._primitives.time_column import MAX_SECONDS, SECOND
from poiest._primitives.time_parsing import parse_times
from poiest.exceptions import Argument, InputError

_PLAIN_ISO = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:\d\d)?"
)


def now() -> int:
    """Return this instant."""
    return time.time_ns() // 1000


def read_time(value: Any, parameter: str) -> tuple[int, bool]:
    """Return one time as microseconds, and whether it is an instant, as "now" is."""

    def refuse(bad: Any, problem: str, cure: str) -> None:
        if np.any(bad):
            named = Argument(parameter, value)
            raise InputError([named, f" {problem}"], cure, parameter=parameter)

    moment = value
    if isinstance(value, str):
        if value.strip().lower() == "now":
            return now(), True
        if _PLAIN_ISO.fullmatch(value):
            with suppress(ValueError):
                moment = datetime.fromisoformat(value)
    if isinstance(moment, datetime) and moment is not pd.NaT:
        stamp = pd.Timestamp(moment)
        micros, aware = stamp.asm8.astype("M8[us]").view(np.int64), stamp.tz is not None
    else:
        or_by_user = ", or a dict of times by user id" if parameter == "at" else ""
        refuse(is_list_like(value), "is not one time.", f"Give one{or_by_user}.")
        (micros,), aware = parse_times(pd.Series([value]), refuse)
    if abs(micros) > MAX_SECONDS * SECOND:
        refuse(True, "is not within the years 1679 to 2260.", "Check the year.")
    return int(micros), aware
