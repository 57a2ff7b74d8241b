"""The caller's catalogue of venues, which overrides what check-ins say."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from poiest._data.opening_hours import read_schedules
from poiest._data.pois import POITable
from poiest._data.privacy import UNSTATED
from poiest._data.purposes import PURPOSES
from poiest._data.table import CheckinTable, as_flags, as_pandas
from poiest._primitives.ids import Ids
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning

_DESCRIBED = ("poi", "lat", "lon", "category", "name", "private")
_RULES = {"private": "private", "closed": "closed", "openinghours": "opening_hours"}
# Columns of check-ins, which a catalogue that was cut from them still has.
_OF_VISITS = ("user", "time", "end", "utc_offset", "session", "n_fixes")


def as_attribute(column: pd.Series) -> np.ndarray:
    """Return one of the caller's own columns as floats, or as objects with None."""
    kind = column.dtype.kind
    if kind == "f" or (kind in "iu" and not (column.abs() > 2**53).any()):
        return column.to_numpy(dtype=float, na_value=np.nan)
    return column.astype(object).to_numpy(dtype=object, na_value=None)


def venues_only(frame: pd.DataFrame, columns: Mapping[str, Any] | None) -> pd.DataFrame:
    """Return a catalogue that was cut from check-ins without what it says of visits.

    One visit's false ``private`` does not vouch for its venue, so that goes too.
    """
    of_visits = [(columns or {}).get(role) or role for role in _OF_VISITS]
    if of_visits[0] not in [*frame.columns, *frame.index.names]:
        return frame
    frame = _flat(frame).drop(columns=of_visits, errors="ignore")
    if (private := (columns or {}).get("private") or "private") in frame.columns:
        is_false = as_flags(frame[private]) == 0
        frame[private] = frame[private].astype(object).mask(is_false)
    return frame


def merged_catalogue(old: Any, changes: Any, columns: Mapping[str, Any] | None) -> Any:
    """Return a catalogue with changes and new venues. An empty cell changes nothing."""
    new = catalogue_table(changes, columns)
    if old is None or not len(new):
        return _flat(new.frame) if len(new) else old
    table = catalogue_table(old, columns)
    if not len(table):
        return _flat(new.frame)
    renamed = {new.name(role): table.name(role) for role in _DESCRIBED if role in table}
    known = Ids.of(table.ids("poi")[1])
    ids, row = known.extended(new.ids("poi")[1], new.describe("poi"))
    merged = _flat(table.frame).reindex(range(len(ids)))
    for name, values in _flat(new.frame).rename(columns=renamed).items():
        given = values.notna().to_numpy() & ~values.isin([""]).to_numpy()
        cells = merged.get(name, pd.Series(None, merged.index, object))
        cells = cells.to_numpy(dtype=object, copy=True)
        cells[row[given]] = values.to_numpy(dtype=object)[given]
        merged[name] = pd.Series(cells).infer_objects()
    merged[table.name("poi")] = ids.index
    return merged


def catalogue_of(
    pois: Any, columns: Mapping[str, Any] | None, kept: Any
) -> pd.DataFrame:
    """Return some rows of a catalogue, with no trace of the others."""
    frame = _flat(catalogue_table(pois, columns).frame)[kept].reset_index(drop=True)
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.remove_unused_categories()
    return frame


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a table with the named levels of its index as columns, and no labels."""
    levels = [name for name in frame.index.names if name not in (None, *frame.columns)]
    return frame.reset_index(levels).reset_index(drop=True)


def catalogue_table(pois: Any, columns: Mapping[str, Any] | None) -> CheckinTable:
    """Open a catalogue, whose columns have our names or those of the check-ins."""
    frame = venues_only(as_pandas(pois), columns)
    present = [*frame.columns, *frame.index.names]
    names = {
        role: name
        for role, name in (columns or {}).items()
        if role in _DESCRIBED and name is not None and name in present
    }
    table = CheckinTable(frame, names, allow_empty=True, where="the catalogue")
    for name in frame.columns:  # a misspelled rule, such as isClosed, would do nothing
        role = _RULES.get(re.sub(r"^is|[\W_]", "", str(name).lower()))
        if role is not None and role not in table:
            raise InputError(
                f"The catalogue has the column {name!r}, but none called {role!r}.",
                f"Rename it to {role!r} or, if it means something else, to another name.",
                column=name,
                parameter="pois",
            )
    return table


def apply_catalogue(pois: POITable, table: CheckinTable) -> POITable:
    """Return ``pois`` with a catalogue's venues and facts. An empty cell says nothing."""
    if not len(table):
        return pois
    row_id, ids = table.ids("poi")
    known, codes = pois.id_codes.extended(ids, table.describe("poi"))
    codes = codes[row_id]
    again = pd.Index(codes).duplicated()
    table.refuse("poi", again, "is listed twice.", "Keep one of its rows.")
    pois = pois.grown(known).with_values("listed", codes, True)
    table.check_no_coordinates()
    lat, lon = table.coordinates(required=False)
    given = ~np.isnan(lat)
    pois = pois.with_coordinates(codes[given], lat[given], lon[given])
    for role in filter(table.__contains__, ("category", "name")):
        label, labels = table.labels(role)
        pois = pois.with_labels(role, codes[label >= 0], labels[label[label >= 0]])
    for role, name in [("closed", "closed"), ("private", "listed_private")]:
        if role in table:
            given = table.column(role).notna().to_numpy()
            pois = pois.with_values(name, codes[given], table.flags(role)[given])
    if "opening_hours" in table:
        pois = _with_hours(pois, table, codes)
    return _with_own_columns(pois, table, codes)


def report_held_back(pois: POITable, among: np.ndarray) -> None:
    """Warn of listed POIs that stay private, since they have a regular and few visitors."""
    unvouched = pois.listed & (pois.listed_private == UNSTATED) & ~pois.closed
    held_back = among & unvouched & pois.private & ~pois.lived_in & ~pois.withheld
    if n := np.count_nonzero(held_back):
        problem = (
            f"{n:,} place(s) of the catalogue have a regular and fewer than "
            f"{pois.min_visitors} visitors, as a home has, so only those visitors are "
            "shown them."
        )
        _warn_of_pois(problem, "Vouch for public venues with private=False")


def report_published(before: POITable, after: POITable) -> None:
    """Warn of private places that became public only because the catalogue now lists them."""
    old = slice(len(before))
    listed = (after.listed & (after.listed_private == UNSTATED) & ~after.private)[old]
    few = after.visitors[old] < after.min_visitors
    if n := np.count_nonzero(before.private & ~before.listed & listed & few):
        problem = (
            f"{n:,} place(s) with few visitors and no regular were private, and are "
            "public now that the catalogue lists them."
        )
        _warn_of_pois(problem, "Give homes private=True")


def _warn_of_pois(problem: str, cure: str) -> None:
    warn(InputWarning(problem, [cure, " in ", Argument("pois"), "."], parameter="pois"))


def _with_hours(pois: POITable, table: CheckinTable, codes: np.ndarray) -> POITable:
    column = table.column("opening_hours")
    given = (column.notna() & ~column.isin([""])).to_numpy()
    codes = codes[given]
    lat, lon = pois.lat[codes], pois.lon[codes]
    schedules, hours = read_schedules(pois.schedules, column[given], lat, lon)
    return replace(pois, schedules=schedules).with_values("hours", codes, hours)


def _with_own_columns(
    pois: POITable, table: CheckinTable, codes: np.ndarray
) -> POITable:
    ours = {*map(table.name, _DESCRIBED), *_DESCRIBED, "closed", "opening_hours"}
    for name in table.frame.columns:
        if name not in ours:
            column = table.column(name)
            column = read_purposes(column) if name == "purpose" else column
            given = column.notna().to_numpy()
            pois = pois.with_attribute(name, codes[given], as_attribute(column)[given])
    return pois


def read_purposes(column: pd.Series) -> pd.Series:
    """Spell a catalogue's purposes as `PURPOSES` does, and report any other values."""
    text = column.astype(object).map(lambda cell: str(cell).strip().lower())
    column = column.astype(object).mask(text.isin(PURPOSES), text).mask(text == "")
    if len(others := column[column.notna() & ~text.isin(PURPOSES)]):
        warning = InputWarning(
            f"{len(others):,} cell(s) of the catalogue's 'purpose' are none of poiest's, "
            f"first {others.iloc[0]!r}. They stay as they are, and such a place is "
            "routine only if its other words say so.",
            f"Use {', '.join(PURPOSES)}; or rename the column.",
            column="purpose",
        )
        warn(warning)
    return column
