"""What a reader returns, the names that columns usually go by, and the caller's options."""

import re
import zoneinfo
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from itertools import product
from typing import Any, Self

import pandas as pd

from poiest._primitives.parameters import BOOLEAN, check_parameter
from poiest._primitives.time_parsing import UNITS
from poiest.exceptions import Argument, InputError, Text, mention

# A role's names come in tiers: a later tier counts only if no earlier one does.
Tiers = list[set[str]]

_PLACES = ("poi", "venue", "place", "location", "loc", "spot", "item", "business")
_NESTS = ("position", "coords", "coordinates", "gps")
_NESTED_PLACES = ("venuelocation", "placelocation", "geometrylocation")

FORMATS = {"snap", "tsmc2014", "yuan", "getnext", "recbole", "libcity"}


@lru_cache(2**12, typed=True)
def key(name: object) -> str:
    """Reduce ``User ID``, ``lat (deg)`` or RecBole's ``item_id:token`` to a word."""
    extras = r"\(.*\)|\[.*\]|:(token|float)\w*|(?<=utc|gmt) ?[+-]\d[\d:]*$|[\W_]"
    return re.sub(extras, "", str(name)[:200].casefold())


def _of_place(*words: str, owners: tuple[str, ...] = _PLACES) -> set[str]:
    return {owner + word for owner in ("", *owners) for word in words}


def _degrees(hemispheres: str, *words: str) -> Tiers:
    names = _of_place(*words, owners=_PLACES + _NESTS + _NESTED_PLACES)
    endings = (hemispheres, "e7", "e6")  # as in LATITUDE N/S and latitudeE7
    return [names, {name + ending for name in names for ending in endings}]


def _times(*kinds: str) -> set[str]:
    pairs = product(kinds, ("time", "timestamp", "datetime", "date"))
    return _in_any_zone(*(name for a, b in pairs for name in (a + b, b + a)))


def _in_any_zone(*names: str) -> set[str]:
    zones = ("", "utc", "gmt", "local")
    return {both for n in names for zone in zones for both in (zone + n, n + zone)}


_PUBLISHED_IDS = [{"placekey", "fsqplaceid", "fsqid", "osmid"}, {"safegraphplaceid"}]
_PLACE_NAMES = _of_place("name") - {"name"}
_PLACE_IDS = {"poi"} | _of_place("id") - {"id"}
_STARTS = _times("", "unix", "checkin", "visit", "start") | {"ts", "epoch", "utc"}
_STARTS |= _in_any_zone("createdat", "visitedat", "checkedinat", "arrivaltime")
_STARTS |= _in_any_zone("startedat", "arrivedat", "trackedat", "recordedat", "fixtime")
_ENDS = _times("end")
_MORE_ENDS = _in_any_zone("end", "endedat", "finishedat", "departure", "departedat")
_MORE_ENDS |= _times("departure", "checkout", "leaving") | {"leftat"}
_OFFSETS = {
    zone + "offset" + unit
    for zone in ("utc", "gmt", "tz", "timezone")
    for unit in ("", "min", "minutes", "hours", "seconds")
}

HOME_CATEGORY = "Home (private)"  # in Foursquare
DATES = {"date", "day", "checkindate", "visitdate", "localdate", "utcdate"}
MAYBE_OFFSETS = {"offset", "timezone", "tz"}
NAMES: dict[str, Tiers] = {
    "user": [
        {"user", "userid", "uid"},
        {"visitorid", "personid", "customerid", "memberid"},
        {"username", "visitor", "person", "customer", "member"},
    ],
    "poi": [_PLACE_IDS, *_PUBLISHED_IDS, set(_PLACES), {"pid"}, _PLACE_NAMES],
    "time": [_STARTS, _in_any_zone("start", "arrival", "gpstime"), _ENDS],
    "lat": _degrees("ns", "lat", "latitude"),
    "lon": _degrees("ew", "lon", "lng", "long", "longitude"),
    "category": [
        {"category"},
        _of_place("categoryname", "catname"),
        _of_place("category", "cat", "categories"),
    ],
    "name": [_PLACE_NAMES, {"name"}],
    "end": [{"end"}, _ENDS, _MORE_ENDS],
    "utc_offset": [{"utcoffset"}, _OFFSETS, MAYBE_OFFSETS],
    "private": [{"private"}, _of_place("private", "isprivate")],
    "accuracy": [
        {"accuracy"},
        {"horizontalaccuracy", "accuracymeters", "acc"},
        {"accuracym", "accuracymm", "gpsaccuracy"},
    ],
    "device": [{"device"}, {"deviceid", "devicetag"}, {"tid"}],
    "session": [{"session"}],
    "closed": [{"closed"}, {"isclosed", "permanentlyclosed"}],
    "opening_hours": [{"openinghours"}],
    "cuisine": [{"cuisine"}],
    "purpose": [{"purpose"}],
    "geometry": [{"geometry", "geom", "thegeom", "wkt", "geometrycoordinates"}],
}
KNOWN = DATES.union(*(tier for tiers in NAMES.values() for tier in tiers))


@dataclass(frozen=True)
class Schema:
    """What a reader returns: its roles in order, and their names in a file."""

    noun: str
    names: dict[str, Tiers]
    required: tuple[str, ...]
    others: str = "n_not_pois"  # the key that counts entries of another kind


def _names(roles: str, **own: Tiers) -> dict[str, Tiers]:
    return {role: NAMES[role] for role in [*roles.split(), "geometry"]} | own


CHECKINS = Schema(
    "check-ins",
    _names("user poi time lat lon category name end utc_offset private session"),
    ("poi", "time"),
    "n_not_visits",
)
FIXES = Schema(
    "GPS fixes",
    _names("user time lat lon accuracy utc_offset device"),
    ("time", "lat", "lon"),
    "n_not_fixes",
)
_POI_IDS = [_PLACE_IDS, {"id"}, *NAMES["poi"][1:], {"name"}]
_DETAILS = "poi lat lon category name"
POIS = Schema(
    "POIs",
    _names(f"{_DETAILS} closed private opening_hours cuisine purpose", poi=_POI_IDS),
    ("poi",),
)
# What a table of POIs can tell about check-ins.
POI_DETAILS = Schema("POIs", _names(f"{_DETAILS} private", poi=_POI_IDS), ("poi",))


def as_list(choice: object) -> list[Any]:
    """Return the columns that one value of ``columns`` names."""
    if choice is None:
        return []
    return list(choice) if isinstance(choice, list | tuple) else [choice]


@dataclass
class ReadOptions:
    """What the caller asked for. The fields are the readers' parameters."""

    schema: Schema
    columns: Any = None
    keep: Any = None
    format: str | None = None
    dayfirst: bool | None = None
    time_format: str | None = None
    timezone: str | None = None
    on_bad_rows: str | None = None  # None where the reader cannot skip
    encoding: str | None = None
    sheet: str | None = None
    optional: Collection[Any] = ()  # names in columns and keep that a file may lack

    @classmethod
    def of(cls, schema: Schema, arguments: Mapping[str, Any]) -> Self:
        """Return the options among a reader's arguments."""
        names = arguments.keys() & {field.name for field in fields(cls)}
        return cls(schema, **{name: arguments[name] for name in names})

    def __post_init__(self) -> None:
        check_parameter("format", self.format, [FORMATS, None])
        check_parameter("dayfirst", self.dayfirst, [*BOOLEAN, None])
        check_parameter("keep", self.keep, [list, tuple, str, None])
        check_parameter("on_bad_rows", self.on_bad_rows, [{"error", "skip"}, None])
        for name in ("time_format", "timezone", "encoding", "sheet"):
            check_parameter(name, getattr(self, name), [str, None])
        self.columns = {} if self.columns is None else self.columns
        self.keep = as_list(self.keep)
        self._check_names()
        for name, (attempt, cure) in _TRIALS.items():
            try:
                if (value := getattr(self, name)) is not None:
                    attempt(value)
            except (LookupError, ValueError, OSError, re.error) as error:
                raise _not_allowed(name, value, cure) from error

    @property
    def chosen(self) -> list[Any]:
        """Every column that ``columns`` names."""
        return [name for choice in self.columns.values() for name in as_list(choice)]

    @property
    def by_position(self) -> bool:
        """Whether ``columns`` describes a file with no header."""
        return any(isinstance(name, int) for name in self.chosen)

    def _check_names(self) -> None:
        roles = self.schema.names
        if not isinstance(self.columns, Mapping) or not set(self.columns) <= set(roles):
            problem = f" must map some of {', '.join(roles)} to columns."
            cure: Text = mention("Write it as {}.", columns={"lat": "your_column"})
            raise InputError([Argument("columns"), problem], cure, parameter="columns")
        for role, choice in self.columns.items():
            names = as_list(choice)
            plain = all(isinstance(name, str | int) for name in names)
            if not plain or len(names) > (2 if role in ("time", "end") else 1):
                cure = "Give one column or, for a time, a date and a clock column."
                raise _not_allowed("columns", {role: choice}, cure)
        for name in self.keep:
            if not isinstance(name, str | int):
                raise _not_allowed("keep", [name], "Give the names of columns.")
            if name in roles and name not in ("geometry", "session", "device"):
                cure = f"Leave it out: {name!r} is read whenever the file has it."
                raise _not_allowed("keep", [name], cure)


def _not_allowed(name: str, value: object, cure: Text) -> InputError:
    return InputError([Argument(name, value), " is not allowed."], cure, parameter=name)


def _try_pattern(pattern: str) -> object:
    if "%" not in pattern:
        raise ValueError(pattern)
    return pd.to_datetime(["0"], format=pattern, errors="coerce")


# The options that a library judges, by raising, and the cure for each.
_TRIALS: dict[str, tuple[Callable[[str], object], str]] = {
    "time_format": (
        lambda value: value in UNITS or _try_pattern(value),
        f"Give one of {list(UNITS)}, or a strptime pattern such as '%d/%m/%Y %H:%M'.",
    ),
    "timezone": (
        lambda name: name == "local" or zoneinfo.ZoneInfo(name),
        "Give 'UTC', 'local' or a name such as 'America/Chicago'.",
    ),
    "encoding": (
        lambda name: b"a".decode(name, "ignore"),
        "Give a name such as 'utf-8', 'cp1252', 'gbk' or 'shift_jis'.",
    ),
}
