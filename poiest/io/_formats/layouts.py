"""The layouts that the public check-in sets are published in."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from poiest._primitives.text import TEXT, as_numbers
from poiest.io._cells import Conventions, Table
from poiest.io._values import split_point

# Research code expects these sets to give the same few columns.
_PLAIN = {"utc_offset": None, "private": None}


@dataclass(frozen=True)
class Layout:
    """How to recognise and read one kind of text file."""

    first_line: str
    delimiter: str = "\t"
    header: tuple[str, ...] | None = None  # for files that come without one
    conventions: Conventions = Conventions(_PLAIN)  # noqa: RUF009 (it is frozen)
    prepare: Callable[[Table], None] | None = None


def _prepare_yuan(table: Table) -> None:
    """Split ``lat,lon``, and count day numbers from 1 January 1970."""
    cells = table.cells
    days = as_numbers(cells["day"])
    valid = (days >= 0) & (days <= 100_000) & (days % 1 == 0)
    table.reject(~valid, "is not a day number", cells["day"])
    dates = np.where(valid, days, 0).astype(np.int64).astype("datetime64[D]")
    day = pd.array(dates.astype(str), dtype=TEXT)
    table.cells = cells.assign(day=day, **split_point(cells["lat,lon"]))


def _prepare_libcity(table: Table) -> None:
    """Notice the POIs of LibCity's Foursquare sets, whose ``Z`` is false."""
    if "venue_category_id" in table.cells:
        table.conventions = replace(table.conventions, timezone="local")


_ID = r"[^\t]+"
_DEGREES = r"-?\d+(\.\d+)?"
_LIBCITY = {"user": "entity_id", "poi": "geo_id", "geometry": "coordinates"}

LAYOUTS = {
    "snap": Layout(
        rf"\d+\t[\d-]{{10}}T[\d:]{{8}}Z\t{_DEGREES}\t{_DEGREES}\t{_ID}",
        header=("user", "time", "lat", "lon", "poi"),
    ),
    "tsmc2014": Layout(
        rf"({_ID}\t){{4}}({_DEGREES}\t){{3}}\w{{3}} \w{{3}} [\d :]+ \+0000 \d{{4}}",
        header=("user", "poi", "code", "category", "lat", "lon", "offset", "time"),
    ),
    "yuan": Layout(
        rf"{_ID}\t{_ID}\t{_DEGREES},{_DEGREES}\t\d\d?:\d\d\t\d+",
        header=("user", "poi", "lat,lon", "time", "day"),
        prepare=_prepare_yuan,
    ),
    # GETNext's local_time carries a false +00:00.
    "getnext": Layout(
        r"user_id,POI_id,POI_catid,.*,UTC_time,local_time\b.*",
        delimiter=",",
        conventions=Conventions(_PLAIN | {"time": "UTC_time"}),
    ),
    "recbole": Layout(
        r"(\w+:(token|float)(_seq)?(\t|$))+",
        conventions=Conventions(_PLAIN, pois_suffix=".item"),
    ),
    "libcity": Layout(
        r"(dyna_id,type,time,entity_id|geo_id,type,coordinates)\b.*",
        delimiter=",",
        conventions=Conventions(_LIBCITY, pois_suffix=".geo"),
        prepare=_prepare_libcity,
    ),
}


def recognise(first_line: str) -> Layout | None:
    """Return the layout that a file's first line gives away, if any."""
    line = first_line.strip()
    return next((x for x in LAYOUTS.values() if re.fullmatch(x.first_line, line)), None)
