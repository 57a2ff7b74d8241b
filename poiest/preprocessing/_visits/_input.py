"""Reading a caller's GPS fixes, stays and catalogue, and saying what is left out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from poiest._data.catalogue import (
    catalogue_of,
    catalogue_table,
    merged_catalogue,
    read_purposes,
)
from poiest._data.privacy import UNSTATED, is_home
from poiest._data.table import CheckinTable
from poiest._primitives.geo import unit_vectors
from poiest._primitives.ids import Ids
from poiest._primitives.text import TEXT
from poiest._primitives.time import MINUTE, NO_TIME, spell_time
from poiest._primitives.time_parsing import far_off
from poiest._primitives.warn import warn
from poiest._primitives.zones import Zones
from poiest.exceptions import Argument, InputError, InputWarning, Text
from poiest.preprocessing._visits._rows import Fixes, Stays

_ROLES_OF_FIXES = ("accuracy", "device")

LABELS = ("category", "name")


@dataclass(frozen=True)
class Batch:
    """The rows of a table, whose users are positions in the sorted ``users``."""

    table: CheckinTable
    users: pd.Index
    rows: Fixes | Stays
    aware: bool

    @classmethod
    def read(
        cls,
        X: Any,
        columns: Mapping[str, Any] | None,
        known_users: pd.Index,
        allow_empty: bool,
    ) -> Self:
        """Read fixes or, if the table has an ``end``, stays."""
        table = _open(X, columns, allow_empty)
        if not len(table):
            return cls(table, known_users[:0], Fixes.empty(), _zone(table) is not None)
        table.check_mapped()
        _refuse_checkins(table)
        time, aware = table.times
        for role in ("lat", "lon"):  # which may have gaps, but must be there
            table.column(role)
        lat, lon = table.coordinates(required="end" in table)
        user, users = table.users(Ids.of(known_users))
        order = users.argsort()
        user, offset = np.argsort(order).astype(np.int32)[user], _utc_offsets(table)
        rows: Fixes | Stays
        if (end := table.ends()) is None:
            accuracy, device = _accuracy(table), _devices(table)
            rows = Fixes(user, time, lat, lon, accuracy, device, offset)
        else:
            xyz, n_fixes = unit_vectors(lat, lon), np.zeros_like(time)
            rows = Stays(user, time, end, xyz, n_fixes, offset)
        return cls(table, users[order], rows, aware)

    def on_timeline(self, aware: bool) -> Self:
        """Return the batch with instants, or with the readings of local clocks."""
        rows = self.rows
        if aware == self.aware or not len(rows):
            return self
        # Zones are looked up to a kilometre, rather than once for each fix.
        lat, lon = self.table.coordinates(required=False)
        zones = Zones.at(lat.round(2), lon.round(2), "UTC")
        shift = (zones.to_instant if aware else zones.to_clock)(rows.time) - rows.time
        stated = ~np.isnan(rows.utc_offset)
        offset = rows.utc_offset[stated].astype(int) * MINUTE
        shift[stated] = -offset if aware else offset
        if isinstance(rows, Stays):
            end = np.where(rows.end == NO_TIME, NO_TIME, rows.end + shift)
            rows = replace(rows, end=end)
        return replace(self, rows=replace(rows, time=rows.time + shift), aware=aware)

    @property
    def zone(self) -> Any:
        """The zone of the table's times; instants that name none are in UTC."""
        return (_zone(self.table) or "UTC") if self.aware else None

    def report_left_out(self, left_out: dict[str, np.ndarray]) -> None:
        """Warn of the fixes that were left out, given their positions by reason."""
        if not (left_out := {why: at for why, at in left_out.items() if len(at)}):
            return
        rows = np.concatenate(list(left_out.values()))
        reasons = ", ".join(f"{len(at):,} {why}" for why, at in left_out.items())
        first = int(rows.min())
        warning = InputWarning(
            f"Left out {len(rows):,} of {len(self.table):,} rows: {reasons}. "
            f"The first is {self.table.row_label(first)}.",
            row=self.table.label(first),
        )
        warn(warning)

    def report_absent_users(self, stays: Stays) -> None:
        """Warn of the users for whom no stay was found."""
        absent = self.users[np.bincount(stays.user, minlength=len(self.users)) == 0]
        if not len(absent):
            return
        whose = f" for {len(absent):,} of {len(self.users):,} users"
        whose += f", first {absent[:1].tolist()[0]!r}"
        stay, radius, gap = map(Argument, ["min_stay", "radius_km", "max_gap"])
        cure: Text = ["If there should be one, lower ", stay, ", or raise ", radius]
        problem = f"No stay was found{whose if len(self.users) > 1 else ''}."
        warn(InputWarning(problem, [*cure, " or ", gap, "."]))

    def report_unused_offsets(self) -> None:
        """Say that the rows' UTC offsets are not passed on, if they have any."""
        if not np.isnan(self.rows.utc_offset).all():
            warning = InputWarning(
                "These fixes have a UTC offset, but those of fit had none, so the "
                "check-ins leave it out.",
                "To keep it, fit on fixes that have one.",
                column=self.table.name("utc_offset"),
            )
            warn(warning)


def report_far_off(stays: Stays, earlier: Stays, aware: bool) -> None:
    """Warn of stays whose dates a wrong clock must have given."""
    is_far = far_off(np.append(stays.time, earlier.time))[: len(stays)]
    if is_far.any():
        warning = InputWarning(
            f"{is_far.sum():,} of {len(stays):,} stays lie in the future, or years from "
            f"the others, first at {spell_time(stays.time[is_far][0], aware)}.",
            "If a clock was wrong, correct those fixes or drop them.",
            column="time",
        )
        warn(warning)


def _open(X: Any, columns: Mapping[str, Any] | None, allow_empty: bool) -> CheckinTable:
    """Wrap a table, with the roles that only fixes have."""
    shared = dict(columns or {})
    own = {role: shared.pop(role) for role in _ROLES_OF_FIXES if role in shared}
    table = CheckinTable(X, shared, allow_empty=allow_empty)
    table.names |= {role: None for role in _ROLES_OF_FIXES if role in shared.values()}
    table.names |= own
    table.mapped |= own
    return table


def _refuse_checkins(table: CheckinTable) -> None:
    if "poi" in table:
        raise InputError(
            f"{table.describe('poi')} suggests that the rows are visits already, but "
            "VisitFinder takes GPS fixes.",
            [
                "Give check-ins to a model without a VisitFinder. If the rows are "
                "fixes, drop the column or pass ",
                Argument("columns", {"poi": None}),
                ".",
            ],
            column=table.name("poi"),
        )


def _zone(table: CheckinTable) -> Any:
    return getattr(table.column("time").dtype, "tz", None) if "time" in table else None


def _utc_offsets(table: CheckinTable) -> np.ndarray:
    if (offsets := table.utc_offsets()) is None:
        return np.full(len(table), np.nan, np.float32)
    return (offsets / MINUTE).astype(np.float32)


def _accuracy(table: CheckinTable) -> np.ndarray:
    if "accuracy" not in table:
        return np.zeros(len(table), np.float32)
    return table.numbers("accuracy", "Give metres.").astype(np.float32)


def _devices(table: CheckinTable) -> np.ndarray:
    """Return a number for each row's device, the same in every batch; 0 is none."""
    if "device" not in table:
        return np.zeros(len(table), np.uint32)
    device, names = table.labels("device")
    return np.append(pd.util.hash_array(names), np.uint64(0)).astype(np.uint32)[device]


def venue_table(pois: Any) -> CheckinTable:
    """Wrap the ``pois`` parameter. None is a catalogue without venues."""
    if pois is None:
        pois = pd.DataFrame(columns=["poi", "lat", "lon"])
    try:
        return catalogue_table(pois, None)
    except TypeError:
        raise InputError(
            f"The catalogue must be a table, not a {type(pois).__name__}.",
            "Give a DataFrame with the columns poi, lat and lon.",
            parameter="pois",
        ) from None


def read_venues(pois: Any) -> pd.DataFrame:
    """Return the checked catalogue, with the columns of ``VisitFinder.places_``."""
    table = venue_table(pois)
    ids, (lat, lon) = _ids(table), table.coordinates(required=False)
    table.check_no_coordinates()
    labels = {role: _text(table, role) for role in LABELS if role in table}
    home, stated = np.zeros(len(table), bool), np.full(len(table), UNSTATED, np.int8)
    if "category" in table:
        category, categories = table.labels("category")
        home = np.append(is_home(categories), False)[category]
    if "purpose" in table.frame:
        home |= read_purposes(table.frame["purpose"]).isin(["home"]).to_numpy()
    if "private" in table:
        given = table.column("private").notna().to_numpy()
        stated[given] = table.flags("private")[given]
    venues = pd.DataFrame({"poi": ids, "lat": lat, "lon": lon}).assign(
        n_visitors=0, private=False, listed=True, closed=table.flags("closed")
    )
    return venues.assign(found=False, home=home, stated=stated, **labels)


def report_unplaced(venues: pd.DataFrame) -> None:
    """Warn of the venues without coordinates."""
    if len(unplaced := venues["poi"][venues["lat"].isna()]):
        warning = InputWarning(
            f"{len(unplaced):,} of the catalogue's {len(venues):,} venues have no "
            f"coordinates, first {unplaced.tolist()[0]!r}. No stay can match them.",
            parameter="pois",
        )
        warn(warning)


def catalogue_of_places(pois: Any, places: pd.DataFrame) -> Any:
    """Return the catalogue with only the venues that are left, and where they lie.

    A found place that it lists needs its coordinates to be the same place at a new fit.
    """
    if pois is None:
        return None
    venues = read_venues(pois)
    row = Ids.of(pd.Index(places["poi"])).find(pd.Index(venues["poi"]), "The catalogue")
    if (row < 0).any():
        pois = catalogue_of(pois, None, row >= 0)
    found = places.take(row[(row >= 0) & venues["lat"].isna()]).dropna(subset="lat")
    return merged_catalogue(pois, found[["poi", "lat", "lon"]], None)


def _ids(table: CheckinTable) -> pd.Index:
    """Return the ids as int64 where that holds them exactly, and else as text."""
    codes, ids = table.ids("poi")
    repeated = pd.Index(codes).duplicated()
    table.refuse("poi", repeated, "is listed twice.", "Keep one row for each POI.")
    if len(ids) and ids.dtype.kind in "iuf":
        numbers = ids.to_numpy()
        if ((numbers % 1 == 0) & (np.abs(numbers) < 2**63)).all():
            return pd.Index(numbers.astype(np.int64))
    return ids.astype(str)


def _text(table: CheckinTable, role: str) -> pd.Index:
    label, labels = table.labels(role)
    return pd.Index(np.array([*labels, None], dtype=object)[label], dtype=TEXT)
