"""How known publishers lay out their tables, whatever the kind of file.

To add one, give the columns that betray it, and where each role comes from.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, product
from typing import Any

import numpy as np
import pandas as pd

from poiest._primitives.text import TEXT, as_numbers, as_text, matches
from poiest.io._cells import Table
from poiest.io._columns import find_column
from poiest.io._names import CHECKINS, FIXES, NAMES, POIS, Schema, key
from poiest.io._options import Options
from poiest.io._values import (
    are_flags,
    as_closures,
    decoded,
    join_labels,
    labels_in,
    per_value,
)

_FLAGS = ("closed", "private")
_DAYS = ["Mo", "Tu", "We", "Th", "Fr", "Sa", "Su"]


def _plain(name: object) -> str:
    return re.sub("[ _]", "", str(name).lower())


class _Columns:
    """A table's columns, found by patterns for their whole names.

    Case, spaces and underscores do not matter.
    """

    def __init__(self, cells: pd.DataFrame) -> None:
        self.index = cells.index
        self.named = {_plain(name): column for name, column in cells.items()}

    def all(self, *patterns: str) -> list[pd.Series]:
        pairs = product(map(_plain, patterns), self.named)
        return [self.named[name] for sign, name in pairs if re.fullmatch(sign, name)]

    def first(self, *patterns: str) -> pd.Series:
        """Return the first text that each row has in some columns."""
        text = pd.Series(index=self.index, dtype=TEXT)
        for column in self.all(*patterns):
            text = text.fillna(as_text(column))
        return text

    def unpack(self, name: str) -> None:
        """Add ``name.key`` for the objects that a flat file holds as text."""
        for column in self.all(name):
            objects = pd.json_normalize(per_value(column, _as_object), max_level=1)
            for member, cells in objects.iloc[:, :20].set_axis(self.index).items():
                self.named.setdefault(_plain(f"{name}.{member}"), cells)


def _as_object(cell: Any) -> dict[str, Any]:
    """Return a cell's object. In a list such as ``["Monday 9:0-17:0"]``, keys come first."""
    if isinstance(cell := decoded(cell), list | np.ndarray):
        return dict(str(item).partition(" ")[::2] for item in cell)
    return cell if isinstance(cell, dict) else {}


_Recipe = Callable[[_Columns], pd.Series]


def _first(*patterns: str) -> _Recipe:
    return lambda columns: columns.first(*patterns)


def _labels(*patterns: str, separator: str = ";") -> _Recipe:
    """Join the categories in some columns, the main one first."""

    def recipe(columns: _Columns) -> pd.Series:
        read = partial(labels_in, separator=separator)
        cells = [per_value(column, read) for column in columns.all(*patterns)]
        rows = [join_labels(chain(*row)) for row in zip(*cells, strict=True)]
        return pd.Series(rows or None, columns.index, TEXT)

    return recipe


def _says(signs: Mapping[str, str]) -> _Recipe:
    """Be true where any of some columns matches its pattern, and else say nothing."""

    def recipe(columns: _Columns) -> pd.Series:
        found = np.zeros(len(columns.index), dtype=bool)
        for name, pattern in signs.items():
            found |= matches(columns.first(name), pattern)
        return pd.Series("true", columns.index, TEXT).where(found)

    return recipe


def _week(name: str) -> _Recipe:
    """Write a column for each day, such as ``hours.Monday``, in OpenStreetMap's syntax."""

    def spans(cell: object) -> str:
        clocks = re.findall(r"(\d\d?):(\d\d?)", str(cell))
        times = [f"{int(hour):02}:{int(minute):02}" for hour, minute in clocks]
        return ",".join(map("-".join, zip(times[::2], times[1::2], strict=False)))

    def expression(*week: str) -> str | None:
        rules = (f"{d} {hours or 'off'}" for d, hours in zip(_DAYS, week, strict=True))
        return "; ".join(rules) if any(week) else None

    def recipe(columns: _Columns) -> pd.Series:
        names = (rf"{name}\.{day.lower()}\w+" for day in _DAYS)
        first = columns.first
        days = (
            first(n, rf"{n}\.open") + " " + first(rf"{n}\.close").fillna("")
            for n in names
        )
        weeks = map(expression, *(per_value(day, spans) for day in days))
        return pd.Series(list(weeks), columns.index, TEXT)

    return recipe


def _closures(pattern: str, columns: _Columns) -> pd.Series:
    closed = as_closures(next(iter(columns.all(pattern)), columns.first()))
    return closed.where(matches(closed, "^(true|false)$"))


def _osm_id(columns: _Columns) -> pd.Series:
    """Return the ids, as ``way/7`` where a node and a way share a number."""
    ids = columns.first("@id", "osm_id", "id")
    kind = columns.first("osm_type|element(_type)?", "@?type")
    return ids.mask(ids.duplicated(keep=False) & kind.notna(), kind + "/" + ids)


def _osm_degrees(axis: str, columns: _Columns) -> pd.Series:
    """Return a node's coordinate, or else the middle of a way's bounds or nodes."""
    names = rf"{axis}|center\.{axis}", rf"bounds\.min{axis}", rf"bounds\.max{axis}"
    given, low, high = (as_numbers(columns.first(name)) for name in names)
    degrees = pd.Series(
        np.where(np.isnan(given), (low + high) / 2, given), columns.index
    )
    of_node = (
        degrees[columns.first("type") == "node"].groupby(columns.first("id")).first()
    )
    nodes = (
        columns.first("nodes")[degrees.isna()].dropna().str.findall(r"\d+").explode()
    )
    corners = nodes.map(of_node).astype(float).groupby(level=0)
    return degrees.fillna((corners.min() + corners.max()) / 2)


def _osm_closed(columns: _Columns) -> pd.Series:
    """A former use, as in ``disused:amenity``, closes a place that has no other."""
    former = columns.first(rf"{_TAG}(disused|abandoned|was|closed):({_USES})")
    is_unused = former.notna() & columns.first(rf"{_TAG}({_USES})").isna()
    signs = {f"{_TAG}(disused|abandoned|closed)": "^yes$", f"{_TAG}shop": "^vacant$"}
    return _says(signs)(columns).mask(is_unused, "true")


@dataclass(frozen=True)
class Publisher:
    """One layout of a table."""

    signs: tuple[str, ...]  # patterns for columns that it always has
    # Each role's column, which is then used up, or a recipe, which uses none up.
    columns: Mapping[str, str | _Recipe]
    schema: Schema = POIS
    objects: tuple[str, ...] = ()  # columns that a flat file fills with JSON
    rows: _Recipe | None = None  # marks the entries that are of the schema's kind
    conventions: Mapping[str, Any] = field(default_factory=dict)


_TAG = r"(tags\.)?"
_USES = "amenity|shop|tourism|leisure|historic|craft|healthcare|office"
_CLOSURES = "is_open|date_closed|closed_on|(operating|business)_status"
# Yelp puts a comma between its categories, and within a few of them.
_YELP_COMMA = ";|,(?! (?:Mags|Music & Video|Wine & Sp|Vintage & Con|Trusts|& Probates))"

# Where several fit a table, the first to supply a role has it.
PUBLISHERS = {
    "Geofabrik": Publisher(
        ("osm_id", "fclass"),
        {"poi": "osm_id", "name": "name", "category": _labels("fclass")},
        conventions={"row_per_category": True},
    ),
    "Overpass": Publisher(
        ("type", "id", r"tags\..+"),
        {"lat": partial(_osm_degrees, "lat"), "lon": partial(_osm_degrees, "lon")},
        rows=lambda columns: columns.first(r"tags\..+").notna(),  # not a way's corners
    ),
    "OpenStreetMap": Publisher(
        ("@id|osm_id|id", f"{_TAG}({_USES})", r"@id|osm_id|tags\..+|amenity|tourism"),
        {
            "poi": _osm_id,
            "name": _first(f"{_TAG}name"),
            "category": _labels(*(_TAG + use for use in _USES.split("|"))),
            "closed": _osm_closed,
            "private": _says({f"{_TAG}access": "^private$"}),
            "opening_hours": _first(f"{_TAG}opening_hours"),
        },
    ),
    "Overture": Publisher(
        ("id", r"names(\.primary)?", "categories.*|taxonomy.*|basic_category"),
        {
            "poi": "id",
            "name": _first(r"names\.primary"),
            "category": _labels(
                r"(taxonomy|categories)\.(primary|main)",
                r"basic_category|taxonomy\.hierarchy",
                r"(taxonomy|categories)\.alternates?",
            ),
        },
        objects=("names", "categories", "taxonomy"),
    ),
    "Foursquare": Publisher(
        ("fsq_(place_)?id",),
        {
            "category": _labels("fsq_category_labels"),
            "private": _says({"unresolved_flags": "privatevenue"}),
        },
    ),
    "Yelp": Publisher(
        ("business_id", "categories"),
        {
            "category": _labels("categories", separator=_YELP_COMMA),
            "closed": partial(_closures, f"open|{_CLOSURES}"),
            "opening_hours": _week("hours"),
        },
        objects=("hours",),
    ),
    "SafeGraph": Publisher(
        ("placekey|safegraph_place_id", "location_name"),
        {
            "category": _labels(
                "sub_category", "top_category", "category_tags", separator=r",(?=\S)"
            ),
            "opening_hours": _week("open_hours"),
        },
        objects=("open_hours",),
    ),
    "any catalogue": Publisher((_CLOSURES,), {"closed": partial(_closures, _CLOSURES)}),
    # A check-in's own `private` only says that friends were not told of it.
    "Swarm": Publisher(
        ("created_at", "time_zone_offset"),
        {"time": "createdAt", "private": "venuePrivate"},
        CHECKINS,
        conventions={"naive_is_utc": True},
    ),
    "Swarm's visits": Publisher(
        ("starttime", "venueid", r"venue\.url"),
        {"poi": _first("venueid", r"venue\.id")},
        CHECKINS,
        conventions={"naive_is_utc": True, "may_be_people": ()},
    ),
    "OwnTracks": Publisher(
        ("tst", "_type|tid"),
        {"time": "tst"},
        FIXES,
        rows=lambda columns: columns.first("_type").fillna("location") == "location",
        conventions={"may_be_people": ("topic", "device", "tid")},
    ),
    "Overland": Publisher(
        ("geometry", "timestamp", "horizontal_accuracy", "device_id|battery_state"),
        {"time": "timestamp"},
        FIXES,
        # A visit is sent after it has ended, with the time of sending.
        rows=lambda columns: columns.first("action").fillna("") != "visit",
        conventions={"may_be_people": ("device_id", "unique_id")},
    ),
}


def apply_publishers(table: Table, options: Options) -> None:
    """Give a table the roles and conventions of the publishers that it betrays."""
    for name, publisher in PUBLISHERS.items():
        if publisher.schema.noun == options.schema.noun:
            columns = _Columns(table.cells)
            if all(columns.all(sign) for sign in publisher.signs):
                _apply(name, publisher, table, columns, options)


def _apply(
    name: str, publisher: Publisher, table: Table, columns: _Columns, options: Options
) -> None:
    for column in publisher.objects:
        columns.unpack(column)
    named, made = dict(table.conventions.columns), {}
    for role, source in publisher.columns.items():
        if role in named or role in options.columns or role not in options.schema.names:
            continue
        if not callable(source):
            named[role] = source if find_column(table, source) else None
        elif (own := _own_column(columns, role)) is None:
            if (cells := source(columns)).notna().any() or role in _FLAGS:
                named[role] = f"{role} from {name}"
                made[named[role]] = cells
        elif role != "poi" and (text := as_text(own)).hasnans:
            made[own.name] = text.fillna(source(columns))
    table.cells = table.cells.assign(**made)
    table.conventions = replace(
        table.conventions, columns=named, **publisher.conventions
    )
    if publisher.rows:
        table.leave_out(
            ~publisher.rows(columns).to_numpy(dtype=bool), options.schema.others
        )


def _own_column(columns: _Columns, role: str) -> pd.Series | None:
    """Return the table's column by our name, whose cells overrule the publisher's."""
    names = NAMES["poi"][0] if role == "poi" else {key(role)} - {"lat", "lon"}
    own = (column for name, column in columns.named.items() if key(name) in names)
    return next((c for c in own if role not in _FLAGS or are_flags(c)), None)
