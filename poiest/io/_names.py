"""The names that columns usually go by."""

import re
from dataclasses import dataclass

# A role's names come in tiers: a later tier counts only if no earlier one does.
Tiers = list[set[str]]

_PLACES = ("poi", "venue", "place", "location", "loc", "spot", "item", "business")
_NESTS = ("position", "coords", "coordinates", "gps")
_NESTED_PLACES = ("venuelocation", "placelocation", "geometrylocation")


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
    names = {
        name
        for word in ("time", "timestamp", "datetime", "date")
        for kind in kinds
        for name in (kind + word, word + kind)
    }
    return _in_any_zone(*names)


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
    "POIs", _names(f"{_DETAILS} closed private opening_hours", poi=_POI_IDS), ("poi",)
)
# What a table of POIs can tell about check-ins.
POI_DETAILS = Schema("POIs", _names(f"{_DETAILS} private", poi=_POI_IDS), ("poi",))
