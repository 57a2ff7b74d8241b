"""How known publishers lay out their tables, whatever the kind of file.

To add one, give the columns that identify it, and where each role comes from.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, product
from typing import Any

import numpy as np
import pandas as pd

from poiest._primitives.text import TEXT, as_numbers, as_text, matches
from poiest.exceptions import mention
from poiest.io._options import CHECKINS, FIXES, NAMES, POIS, ReadOptions, Schema, key
from poiest.io._roles import find_column
from poiest.io._table import (
    FALSE,
    OPEN,
    SHUT,
    FileTable,
    are_flags,
    as_closures,
    decoded,
    join_labels,
    labels_in,
    per_value,
    without_gaps,
)

_TAG = r"(tags\.)?"
_USES = "amenity|shop|tourism|leisure|historic|craft|healthcare|office"
_FORMER_USES = f"(disused|abandoned|was|closed):({_USES})"
_HOUSES = "^(house|detached|semidetached_house|terrace|apartments|residential)$"
_ELEMENT = "osm_type|element(_type)?"
_OVERTURE = ("id", r"names(\.primary)?", "categories.*|taxonomy.*|basic_category")
_CLOSURES = (
    r"(venue\.?)?(is_|permanently_|temporarily_)?closed|is_open|date_closed"
    "|closed_(on|date)|(operating|business)_status"
)
_STATUS = "(poi|venue|place|store|shop|location)?status"
# The columns that make a place private, and what they then say. None vouches for one.
_PRIVACIES = {
    f"{_TAG}(access|visibility|privacy|status)": r"(?i)^private\b",
    r"tags\.access": "^no$",
    r"tags\.private": "^yes$",
    "(is_)?public": FALSE,
    "unresolved_flags": "privatevenue",
}
# Yelp puts a comma between its categories, and within a few of them.
_YELP_COMMA = ";|,(?! (?:Mags|Music & Video|Wine & Sp|Vintage & Con|Trusts|& Probates))"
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

    def saying(self, signs: Mapping[str, str]) -> list[pd.Series]:
        """Return some columns as "true" where they match their patterns, and else gaps."""
        return [
            _true_where(matches(as_text(column), sign), column)
            for name, sign in signs.items()
            for column in self.all(name)
        ]

    def unpack(self, name: str) -> None:
        """Add ``name.key`` for the objects that a flat file holds as text."""
        for column in self.all(name):
            objects = pd.json_normalize(per_value(column, _as_object), max_level=1)
            for member, cells in objects.iloc[:, :20].set_axis(self.index).items():
                self.named.setdefault(_plain(f"{name}.{member}"), cells)


def _as_object(cell: Any) -> dict[str, Any]:
    """Return a cell's object. In a list such as ``["Monday 9:0-17:0"]``, keys come first."""
    if isinstance(cell := decoded(cell), dict):
        return cell
    items = labels_in(cell) if str(cell).startswith("[") else []
    return dict(item.partition(" ")[::2] for item in items)


def _true_where(rows: Any, column: pd.Series) -> pd.Series:
    return pd.Series("true", column.index, TEXT, column.name).where(rows)


_Recipe = Callable[[_Columns], pd.Series]


def _first(*patterns: str) -> _Recipe:
    return lambda columns: columns.first(*patterns)


def _labels(*patterns: str, separator: str = ";") -> _Recipe:
    """Join the categories in some columns, the main one first."""

    def labels(column: pd.Series) -> list[list[str]]:
        # Overture's hierarchy runs from the general to the specific.
        order = -1 if str(column.name).endswith("hierarchy") else 1
        return per_value(column, lambda cell: labels_in(cell, separator)[::order])

    def recipe(columns: _Columns) -> pd.Series:
        cells = zip(*map(labels, columns.all(*patterns)), strict=True)
        rows = [join_labels(chain(*row)) for row in cells]
        return pd.Series(rows or None, columns.index, TEXT)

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
        days = []
        for day in (rf"{name}\.{short.lower()}\w+" for short in _DAYS):
            closes = columns.first(rf"{day}\.close").fillna("")
            hours = columns.first(day, rf"{day}\.open") + " " + closes
            days.append(per_value(hours, spans))
        return pd.Series(list(map(expression, *days)), columns.index, TEXT)

    return recipe


def _osm_degrees(axis: str, columns: _Columns) -> pd.Series:
    """Return a node's coordinate, or the middle of a way's or a relation's bounds."""
    names = (rf"{axis}|center\.{axis}|bounds\.{end}{axis}" for end in ("min", "max"))
    low, high = (as_numbers(columns.first(*name.split("|"))) for name in names)
    stated = bounds = pd.DataFrame({"min": low, "max": high}, columns.index)

    def listed(name: str, pattern: str) -> pd.Series:
        cells = columns.first(name)[np.isnan(low)].dropna()
        return cells.str.findall(pattern).explode().dropna().astype(object)

    members = listed("members", r'"type": "(\w+)", "ref": "(-?\d+)').map("/".join)
    parts = pd.concat(["node/" + listed("nodes", r"-?\d+"), members])
    elements = (columns.first("type") + "/" + columns.first("id")).astype(object)
    for _ in range(3 if len(members) else 1):  # ways, their relations, and theirs
        known = bounds.groupby(elements).first().reindex(parts).set_axis(parts.index)
        bounds = stated.fillna(known.groupby(level=0).agg({"min": "min", "max": "max"}))
    return bounds.mean(axis=1)


def _are_osm_places(columns: _Columns) -> pd.Series:
    """Mark the elements that have a use, or else tags that are no road's or house's."""
    has_use = columns.first(rf"tags\.({_USES})").notna()
    way = columns.first(r"tags\.(highway|route|barrier|power|boundary)")
    is_house = matches(columns.first(r"tags\.building"), _HOUSES)
    is_other = (way.notna() & (way != "bus_stop")) | is_house
    return has_use | (columns.first(r"tags\..+").notna() & ~is_other)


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
        rows=_are_osm_places,
    ),
    "OpenStreetMap": Publisher(
        (
            "@id|osm_id|id",
            f"{_TAG}({_USES}|{_FORMER_USES})",
            rf"@id|osm_id|{_ELEMENT}|tags\..+|amenity|tourism",
        ),
        {
            "poi": _first("@id", "osm_id", "id"),
            "name": _first(f"{_TAG}name"),
            "category": _labels(*(_TAG + use for use in _USES.split("|"))),
            "opening_hours": _first(f"{_TAG}opening_hours"),
            "cuisine": _first(f"{_TAG}cuisine"),
        },
        conventions={"has_osm_tags": True},
    ),
    "Overture": Publisher(
        _OVERTURE,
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
        ("fsq_(place_)?id",), {"category": _labels("fsq_category_labels")}
    ),
    "Yelp": Publisher(
        ("business_id", "categories"),
        {
            "category": _labels("categories", separator=_YELP_COMMA),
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
        rows=lambda c: c.first("_type").fillna("location").str.lower() == "location",
        conventions={"may_be_people": ("topic", "device", "tid")},
    ),
    "Overland": Publisher(
        ("geometry", "timestamp", "horizontal_accuracy|action", "device_id|battery.*"),
        {"time": "timestamp"},
        FIXES,
        # A visit, a trip or a line of the log has an old place and the time of writing.
        rows=lambda c: c.first("action").isna() & (c.first("type") != "trip"),
        conventions={"may_be_people": ("device_id", "unique_id")},
    ),
}


def apply_publishers(table: FileTable, options: ReadOptions) -> None:
    """Give a table the roles and conventions of the publishers whose columns it has."""
    columns = _Columns(table.cells)
    for name, publisher in PUBLISHERS.items():
        is_wanted = publisher.schema.noun == options.schema.noun
        if is_wanted and all(map(columns.all, publisher.signs)):
            _apply(name, table, columns, options)
            columns = _Columns(table.cells)
    if options.schema is POIS and "closed" not in options.columns:
        _add_flag(table, "closed", _closures(columns))
    if options.schema.noun == POIS.noun and "private" not in options.columns:
        _add_flag(table, "private", columns.saying(_PRIVACIES))


def _apply(
    name: str, table: FileTable, columns: _Columns, options: ReadOptions
) -> None:
    publisher = PUBLISHERS[name]
    for column in publisher.objects:
        columns.unpack(column)
    named, made = dict(table.conventions.columns), {}
    for role, source in publisher.columns.items():
        if role in named or role in options.columns or role not in options.schema.names:
            continue
        # The cells of a column by our own name overrule the publisher's.
        names = NAMES["poi"][0] if role == "poi" else {key(role)} - {"lat", "lon"}
        own = next((c for n, c in table.cells.items() if key(n) in names), None)
        if not callable(source):
            named[role] = source if find_column(table, source) else None
        elif own is None and (cells := source(columns)).notna().any():
            named[role] = f"{role} from {name}"
            made[named[role]] = cells
        elif own is not None and role != "poi" and (text := as_text(own)).hasnans:
            made[own.name] = text.fillna(source(columns))
    table.cells = table.cells.assign(**made)
    table.adopt(columns=named, **publisher.conventions)
    if publisher.rows:
        others = ~publisher.rows(columns).to_numpy(dtype=bool)
        table.leave_out(others, options.schema.others)


def _closures(columns: _Columns) -> list[pd.Series]:
    """Return what each column of a catalogue says of closure: "true", "false" or other."""
    vague = columns.all("open|(is_)?active")  # unless it holds an hour or a date
    flags = [c for c in vague if are_flags(c[matches(as_text(c), r"\d")])]
    said = [as_closures(column) for column in (*columns.all(_CLOSURES), *flags)]
    signs = {f"{_TAG}(disused|abandoned|closed)": "^yes$", f"{_TAG}shop": "^vacant$"}
    signs[f"open|{_STATUS}"] = SHUT
    said += [c.replace("true", "false") for c in columns.saying({_STATUS: OPEN})]
    if all(map(columns.all, _OVERTURE)):  # Overture is then sure that the place is gone
        signs["confidence"] = r"^0([.,]0*)?$"
    for former in columns.all(_TAG + _FORMER_USES):  # unless it has a new use
        is_unused = columns.first(f"{_TAG}({_USES})").isna()
        said.append(_true_where(as_text(former).notna() & is_unused, former))
    return said + columns.saying(signs)


def _add_flag(table: FileTable, role: str, said: list[pd.Series]) -> None:
    """Give a catalogue a flag that is true wherever any of its columns says so.

    Only a column by the role's own name overrules the others.
    """
    names, conventions = set().union(*NAMES[role]), table.conventions
    own = [cells for name, cells in table.cells.items() if key(name) in names]
    own = list(filter(are_flags, own)) if conventions.has_osm_tags else own
    if not (said or conventions.has_osm_tags):
        return
    flag = pd.Series(index=table.cells.index, dtype=TEXT)
    for value, cells in product(("false", "true"), said):
        flag = flag.mask(cells == value, value)
    name = own[0].name if own else f"{role} from its other columns"
    if own:
        stated = as_text(without_gaps(own[0]))
        is_overruled = (flag == "true") & (key(name) != role)
        flag = stated.mask(stated.isna() | is_overruled, flag)
    table.cells = table.cells.assign(**{name: flag})
    table.adopt(columns={role: name, **conventions.columns})


def warn_of_unheeded(
    log: FileTable, visits: list[FileTable], pois: list[FileTable], kept: list[Any]
) -> None:
    """Warn of columns that close a venue or give its hours, which check-ins cannot."""
    for table in [*pois, *visits]:
        columns, hours = _Columns(table.cells), f"{_TAG}open(ing)?_hours"
        if any(table is listing for listing in pois):
            said, hours = _closures(columns), rf"{hours}|hours(\..+)?"
        else:  # in check-ins, the vaguer columns are about the visit
            said = [as_closures(column) for column in columns.all(_CLOSURES)]
        said += columns.saying({hours: r"\d|off|closed|sun"})
        names = dict.fromkeys(cells.name for cells in said if (cells == "true").any())
        if unheeded := [name for name in names if name not in kept]:
            return log.warn(
                f"{table.source} has closures or hours in {unheeded[:3]}. Check-ins "
                "cannot carry those, so venues may be recommended while they are shut.",
                mention("Give the model the catalogue to fit with, as {}.", pois=...),
                column=unheeded[0],
                parameter="pois",
            )


def distinct_osm_ids(ids: pd.Series, tables: list[FileTable]) -> pd.Series:
    """Return ids, as ``way/7`` where a node and a way of OpenStreetMap share a number."""
    finders = [_Columns(t.cells) for t in tables if t.conventions.has_osm_tags]
    if not finders or ids.is_unique:
        return ids
    kind = pd.concat([c.first(_ELEMENT, "@?type") for c in finders]).reindex(ids.index)
    is_shared = kind.notna() & (kind.groupby(ids).transform("nunique") > 1)
    return as_text(ids).mask(is_shared, kind + "/" + as_text(ids))
