"""The caller's catalogue of venues, which overrides what check-ins say."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from poiest._data.opening_hours import Schedules, is_valid, schedule_of
from poiest._data.pois import POITable
from poiest._data.table import CheckinTable, as_pandas
from poiest.exceptions import InputError

_DESCRIBED = ("poi", "lat", "lon", "category", "name", "private")
_RULES = {"private": "private", "closed": "closed", "openinghours": "opening_hours"}
# How Foursquare and Weeplaces mark someone's home, in lower case.
_HOME_CATEGORIES = ("home (private)", "home / work / other:home")


def is_home(category: Any) -> np.ndarray:
    """Mark the categories that stand for someone's home."""
    marks = [str(label).strip().lower() in _HOME_CATEGORIES for label in category]
    return np.array(marks, dtype=bool)


def as_labels(values: Any) -> np.ndarray:
    """Return values as text, a whole number without its ".0"."""
    whole = [int(v) if isinstance(v, float) and v % 1 == 0 else v for v in values]
    return np.array([str(value) for value in whole], dtype=object)


def as_attribute(column: pd.Series) -> np.ndarray:
    """Return one of the caller's own columns as floats, or as objects with None."""
    if column.dtype.kind == "f" or (
        column.dtype.kind in "iu" and not (column.abs() > 2**53).any()
    ):
        return column.to_numpy(dtype=float, na_value=np.nan)
    return column.astype(object).to_numpy(dtype=object, na_value=None)


def catalogue_table(pois: Any, columns: Mapping[str, Any] | None) -> CheckinTable:
    """Open a catalogue, whose columns have our names or those of the check-ins."""
    frame = as_pandas(pois)
    present = [*frame.columns, *frame.index.names]
    names = {
        role: name
        for role, name in (columns or {}).items()
        if role in _DESCRIBED and name is not None and name in present
    }
    table = CheckinTable(frame, names, allow_empty=True, where="the catalogue")
    for name in frame.columns:  # as a column of the caller's own, it would do nothing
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
    table.refuse(
        "poi", pd.Index(codes).duplicated(), "is listed twice.", "Keep one of its rows."
    )
    pois = pois.grown(known).with_values("listed", codes, True)
    table.check_no_coordinates()
    lat, lon = table.coordinates(required=False)
    given = ~np.isnan(lat)
    pois = pois.with_coordinates(codes[given], lat[given], lon[given])
    pois = _with_labels(pois, table, codes)
    for role, name in [("closed", "closed"), ("private", "listed_private")]:
        if role in table:
            given = table.column(role).notna().to_numpy()
            pois = pois.with_values(name, codes[given], table.flags(role)[given])
    if "opening_hours" in table:
        pois = _with_hours(pois, table, codes)
    return _with_own_columns(pois, table, codes)


def _with_labels(pois: POITable, table: CheckinTable, codes: np.ndarray) -> POITable:
    for role in ("category", "name"):
        if role not in table:
            continue
        given = table.column(role).notna().to_numpy()
        labels = as_labels(table.column(role)[given].tolist())
        pois = pois.with_labels(role, codes[given], labels)
        if role == "category":
            pois = pois.with_values("home", codes[given][is_home(labels)], True)
    return pois


def _with_hours(pois: POITable, table: CheckinTable, codes: np.ndarray) -> POITable:
    column = table.column("opening_hours")
    row_text, texts = column.mask(column.isin([""])).factorize()
    valid = np.array([*map(is_valid, texts), True])
    table.refuse(
        "opening_hours",
        ~valid[row_text],
        "is not in OpenStreetMap's syntax.",
        "Write it as in 'Mo-Fr 09:00-18:00; Sa 10:00-14:00', or leave it empty.",
    )
    numbers = {schedule: i for i, schedule in enumerate(pois.schedules.items)}
    codes, expressions = (
        codes[row_text >= 0],
        np.asarray(texts)[row_text[row_text >= 0]],
    )
    schedules = map(schedule_of, expressions, pois.lat[codes], pois.lon[codes])
    hours = [numbers.setdefault(schedule, len(numbers)) for schedule in schedules]
    if len(numbers) > len(pois.schedules):
        pois = replace(pois, schedules=Schedules(tuple(numbers)))
    return pois.with_values("hours", codes, hours)


def _with_own_columns(
    pois: POITable, table: CheckinTable, codes: np.ndarray
) -> POITable:
    ours = {*map(table.name, _DESCRIBED), *_DESCRIBED, "closed", "opening_hours"}
    for name in table.frame.columns:
        if name not in ours:
            column = table.column(name)
            given = column.notna().to_numpy()
            pois = pois.with_attribute(name, codes[given], as_attribute(column)[given])
    return pois
