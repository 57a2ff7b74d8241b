"""The layouts that the public check-in sets are published in."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from poiest.io._cells import TEXT, Table, as_numbers


@dataclass(frozen=True)
class Layout:
    """How to recognise and read one kind of text file."""

    first_line: str
    delimiter: str = "\t"
    header: tuple[str, ...] | None = None  # for files that come without one
    columns: dict[str, str] = field(default_factory=dict)
    prepare: Callable[[Table], None] | None = None


def _prepare_yuan(table: Table) -> None:
    """Split ``lat,lon``, and count day numbers from 1 January 1970."""
    cells = table.cells
    days = as_numbers(cells["day"])
    valid = days.between(0, 100_000) & (days % 1 == 0)
    table.reject(~valid, "is not a day number", cells["day"])
    table.cells = cells.assign(
        lat=cells["lat,lon"].str.replace(r",.*", "", regex=True),
        lon=cells["lat,lon"].str.replace(r"^[^,]*,?", "", regex=True),
        day=pd.to_datetime(days.where(valid), unit="D").astype(TEXT),
    )


_ID = r"[^\t]+"
_DEGREES = r"-?\d+(\.\d+)?"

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
        columns={"time": "UTC_time"},
    ),
    "recbole": Layout(r"(\w+:(token|float)(_seq)?(\t|$))+"),
}


def recognise(first_line: str) -> Layout | None:
    """Return the layout that a file's first line gives away, if any."""
    for layout in LAYOUTS.values():
        if re.fullmatch(layout.first_line, first_line.strip()):
            return layout
    return None
