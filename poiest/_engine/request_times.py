"""When the requested visits take place."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.requests import ByUser, Requests
from poiest._primitives.time import NO_TIME, to_clock, to_instant
from poiest._primitives.time_parsing import parse_times
from poiest.exceptions import Argument, InputError


def read_time(value: Any, parameter: str) -> tuple[int, bool]:
    """Return one time as microseconds, and whether it is an instant, as "now" is."""

    def refuse(bad: np.ndarray, problem: str, cure: str) -> None:
        if bad.any():
            named = Argument(parameter, value)
            raise InputError([named, f" {problem}"], cure, parameter=parameter)

    if isinstance(value, str) and value.strip().lower() == "now":
        value = pd.Timestamp.now("UTC")
    listed = np.array([pd.api.types.is_list_like(value)])
    or_by_user = ", or a dict of times by user id" if parameter == "at" else ""
    refuse(listed, "is not one time.", f"Give one{or_by_user}.")
    micros, aware = parse_times(pd.Series([value]), refuse)
    return int(micros[0]), aware


def given_times(requests: Requests) -> tuple[np.ndarray, np.ndarray]:
    """Return each request's ``at``, or `NO_TIME`, and whether it is an instant."""
    at = requests.keywords.at
    at = ByUser.of(at) if isinstance(at, Mapping | pd.Series) else at
    which, values = requests.cells("at", at)
    time, aware = (
        np.full(len(values) + 1, NO_TIME),
        np.zeros(len(values) + 1, dtype=bool),
    )
    read: dict[str, tuple[int, bool]] = {}
    for i, value in enumerate(values):
        try:
            if isinstance(value, pd.Timestamp):
                time[i], aware[i] = value.value // 1000, value.tz is not None
                continue
            if repr(value) not in read:
                read[repr(value)] = read_time(value, "at")
            time[i], aware[i] = read[repr(value)]
        except InputError as error:
            if value is at:
                raise
            requests.reject(which == i, "at", *error.parts)
    return time[which], aware[which]


def on_model_timeline(
    X: Sequences, queries: Queries, given: np.ndarray, aware: np.ndarray
) -> np.ndarray:
    """Return times as ``X.time`` has them, for queries with a history.

    Clocks are those at the last check-in. `NO_TIME` marks an instant whose clock
    reading is needed where nothing tells the time zone.
    """
    last = queries.stop - 1
    offset = X.clock[last] - X.time[last]
    lat, lon = X.pois.lat[X.poi[last]], X.pois.lon[X.poi[last]]
    time = np.where(aware, given, given - offset)
    if X.aware:
        rows = ~aware & ~np.isnan(lat)
        time[rows] = to_instant(given[rows], lat[rows], lon[rows])
    elif aware.any():
        usual = X.pois.known.usual_place
        lat, lon = np.nan_to_num(lat, nan=usual[0]), np.nan_to_num(lon, nan=usual[1])
        rows = aware & ~np.isnan(lat)
        time[aware] = NO_TIME
        time[rows] = to_clock(given[rows], lat[rows], lon[rows]) - offset[rows]
    return time


def told_times(
    X: Sequences,
    queries: Queries,
    requests: Requests,
    given: np.ndarray,
    aware: np.ndarray,
) -> Queries:
    """Tell queries their times; those with no time or no history get `NO_TIME`."""
    rows = np.flatnonzero((given != NO_TIME) & (queries.length > 0))
    time, clock, last = np.full((3, len(queries)), NO_TIME)
    time[rows] = on_model_timeline(X, queries[rows], given[rows], aware[rows])
    last[rows] = X.time[queries.stop[rows] - 1]
    requests.reject(
        (time == NO_TIME) & (last != NO_TIME),
        "at",
        [Argument("at"), " is an instant, but no coordinates tell the user's clock."],
        "Give the local time, with no time zone.",
    )
    if (early := (time != NO_TIME) & (time < last)).any():
        _reject_early(requests, early, given, aware)
    rows = rows[time[rows] != NO_TIME]
    clock[rows] = X.timed(queries[rows], time[rows]).clock
    return replace(queries, time=time, clock=clock)


def _reject_early(
    requests: Requests, early: np.ndarray, given: np.ndarray, aware: np.ndarray
) -> None:
    users = requests.users.tolist()
    for i in np.flatnonzero(early).tolist():
        when = pd.Timestamp(given[i], unit="us", tz="UTC" if aware[i] else None)
        requests.reject(
            [i],
            "at",
            [
                Argument("at", str(when)),
                f" is before the last check-in of user {users[i]!r}.",
            ],
            "Ask about a later time, or cut the history.",
        )
