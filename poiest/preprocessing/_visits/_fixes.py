"""From a caller's table of GPS fixes to stays."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from poiest._data.table import CheckinTable
from poiest._primitives.ids import Ids
from poiest._primitives.time import MINUTE
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning
from poiest.preprocessing._visits._spatial import normalize
from poiest.preprocessing._visits._stays import (
    find_jumps,
    find_windows,
    sum_unit_vectors,
)


class Window(NamedTuple):
    """The settings of the sliding window, with durations in microseconds."""

    radius_km: float
    min_stay: int
    max_gap: int


class Fixes(NamedTuple):
    """The columns that the kernels read."""

    user: np.ndarray
    time: np.ndarray
    lat: np.ndarray
    lon: np.ndarray


@dataclass(frozen=True)
class Stays:
    """Stays in order of user and time. ``user`` holds positions in ``users``."""

    users: pd.Index
    user: np.ndarray
    time: pd.DatetimeIndex
    end: pd.DatetimeIndex
    xyz: np.ndarray
    n_fixes: np.ndarray
    utc_offset: np.ndarray

    def __len__(self) -> int:
        return len(self.user)

    def chronological(self) -> np.ndarray:
        """Return an order that depends on neither the ids nor the order of rows."""
        return np.lexsort((*self.xyz.T, self.time.asi8))


def find_stays(table: CheckinTable, window: Window, known_users: pd.Index) -> Stays:
    """Detect the stays in a table of fixes, and warn of what is left out."""
    if not len(table):
        return _no_stays(table, known_users[:0])
    fixes, users = _read_fixes(table, known_users)
    fixes, origin = _by_user_and_time(fixes)
    rows, left_out = _usable_rows(fixes, window)
    _warn_of_fixes(table, {why: origin[at] for why, at in left_out.items() if len(at)})
    start, stop, end = find_windows(rows, *fixes, *window)
    first, offsets = rows[start], table.utc_offsets()
    stays = Stays(
        users=users,
        user=fixes.user[first],
        time=_as_times(fixes.time[first], table),
        end=_as_times(end, table),
        xyz=normalize(sum_unit_vectors(rows, fixes.lat, fixes.lon, start, stop)),
        n_fixes=stop - start,
        utc_offset=first * np.nan
        if offsets is None
        else offsets[origin[first]] / MINUTE,
    )
    _warn_of_absent_users(stays)
    return stays


def _no_stays(table: CheckinTable, users: pd.Index) -> Stays:
    none = np.empty(0, dtype=np.int64)
    times = _as_times(none, table)
    return Stays(users, none, times, times, np.empty((0, 3)), none, np.empty(0))


def _read_fixes(table: CheckinTable, known_users: pd.Index) -> tuple[Fixes, pd.Index]:
    """Return the checked columns, and the sorted ids that the user codes point to."""
    table.check_mapped()
    _refuse_visits(table)
    time, _ = table.times
    for role in ("lat", "lon"):  # their cells may be empty, but they must be there
        table.column(role)
    lat, lon = table.coordinates(required=False)
    user, users = table.users(Ids.of(known_users))
    order = users.argsort()
    columns = np.argsort(order).astype(np.int32)[user], time, lat, lon
    return Fixes(*map(_read_only, columns)), users[order]


def _refuse_visits(table: CheckinTable) -> None:
    for role in ("poi", "end"):
        if role in table:
            raise InputError(
                f"{table.describe(role)} suggests that the rows are visits already, "
                "but VisitFinder takes GPS fixes.",
                [
                    "Give check-ins to a model without a VisitFinder. If the rows are "
                    "fixes, drop the column or pass ",
                    Argument("columns", {role: None}),
                    ".",
                ],
                column=table.name(role),
            )


def _read_only(values: np.ndarray) -> np.ndarray:
    """Give every input one array type, so that each kernel is compiled once."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view


def _by_user_and_time(fixes: Fixes) -> tuple[Fixes, pd.Index]:
    """Return the sorted fixes and where each came from; sorted ones are not copied."""
    user, time = fixes.user, fixes.time
    same_user = user[1:] == user[:-1]
    if np.where(same_user, time[1:] >= time[:-1], user[1:] > user[:-1]).all():
        return fixes, pd.RangeIndex(len(user))
    order = np.argsort(time)  # `_drop_repeats` settles the ties
    order = order[np.argsort(user[order], kind="stable")]
    ordered = Fixes(*(_read_only(column[order]) for column in fixes))
    return ordered, pd.Index(order, copy=False)


def _usable_rows(
    fixes: Fixes, window: Window
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the positions of the sound fixes, and of the others by their fault."""
    missing, zero = np.isnan(fixes.lat), (fixes.lat == 0) & (fixes.lon == 0)
    rows, repeated = _drop_repeats(np.flatnonzero(~(missing | zero)), fixes)
    jump = find_jumps(rows, *fixes, window.radius_km, window.min_stay)
    left_out = {
        "without coordinates": np.flatnonzero(missing),
        "at latitude 0 and longitude 0": np.flatnonzero(zero),
        "repeated": repeated,
        "that jumped away and back": rows[jump],
    }
    return rows[~jump], left_out


def _drop_repeats(rows: np.ndarray, fixes: Fixes) -> tuple[np.ndarray, np.ndarray]:
    """Order simultaneous fixes by position; return the rows kept and the repeats."""
    follows = _equal_to_previous(rows, fixes.user, fixes.time)
    tied = np.flatnonzero(follows | np.roll(follows, -1))
    rows[tied] = rows[tied][np.lexsort([column[rows[tied]] for column in fixes[::-1]])]
    repeats = tied[_equal_to_previous(rows[tied], *fixes)]
    return np.delete(rows, repeats), rows[repeats]


def _equal_to_previous(rows: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    equal = np.ones(len(rows), dtype=bool)
    equal[:1] = False
    for column in columns:
        values = column[rows]
        equal[1:] &= values[1:] == values[:-1]
    return equal


def _as_times(microseconds: np.ndarray, table: CheckinTable) -> pd.DatetimeIndex:
    """Return times in the zone of the table's; instants that name none are in UTC."""
    times = pd.DatetimeIndex(microseconds.astype("datetime64[us]"))
    zone: Any = None
    if "time" in table:
        zone = getattr(table.column("time").dtype, "tz", None)
    if zone is None and not (len(table) and table.times[1]):
        return times
    return times.tz_localize("UTC").tz_convert(zone or "UTC")


def _warn_of_fixes(table: CheckinTable, left_out: dict[str, pd.Index]) -> None:
    if not left_out:
        return
    rows = np.concatenate(list(left_out.values()))
    reasons = ", ".join(f"{len(at):,} {why}" for why, at in left_out.items())
    first = int(rows.min())
    warning = InputWarning(
        f"Left out {len(rows):,} of {len(table):,} fixes: {reasons}. "
        f"The first is {table.row_label(first)}.",
        row=table.label(first),
    )
    warn(warning)


def _warn_of_absent_users(stays: Stays) -> None:
    absent = stays.users[np.bincount(stays.user, minlength=len(stays.users)) == 0]
    if not len(absent):
        return
    whose = f" for {len(absent):,} of {len(stays.users):,} users"
    whose += f", first {absent[:1].tolist()[0]!r}"
    warning = InputWarning(
        f"No stay was found{whose if len(stays.users) > 1 else ''}.",
        [
            *("If there should be one, lower ", Argument("min_stay"), ", or raise "),
            *(Argument("radius_km"), " or ", Argument("max_gap"), "."),
        ],
    )
    warn(warning)
