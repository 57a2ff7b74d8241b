"""Foursquare Swarm: its data export, and pages of its API."""

from collections.abc import Iterator
from typing import Any

from poiest.io._cells import PHONE_EXPORT, Table, text_cells
from poiest.io._encoding import read_utf8
from poiest.io._formats.export import (
    Export,
    dig,
    epochs_as_iso,
    objects,
)
from poiest.io._formats.json_tables import is_json_lines, parse_document, parse_lines
from poiest.io._names import CHECKINS
from poiest.io._options import Options
from poiest.io._places import HOME_CATEGORY
from poiest.io._sources import Source

_COLUMNS = "user poi time lat lon category name utc_offset private id shout".split()  # noqa: SIM905


def _read(source: Source, options: Options) -> Table:
    data, warnings = read_utf8(source, options.encoding)
    if is_json_lines(source, data):
        document = [entry for _, entry in parse_lines(source, data)]
    else:
        document = parse_document(source, data)
    rows = [_as_row(checkin) for checkin in _checkins(document)]
    cells = text_cells(rows, range(1, len(rows) + 1), _COLUMNS)
    cells = cells.assign(time=epochs_as_iso(cells["time"], "s"))
    if cells["user"].isna().all():
        cells = cells.drop(columns="user")
    return Table.of(
        source, cells, unit="entry", conventions=PHONE_EXPORT, warnings=warnings
    )


def _checkins(value: Any) -> Iterator[Any]:
    """Yield the entries in any nest of pages and lists. A broken one is None."""
    if isinstance(value, list):
        for item in value:
            yield from _checkins(item)
    elif not isinstance(value, dict) or "createdAt" in value or "venue" in value:
        yield value
    else:
        for name in ("response", "checkins", "recent", "items", "data"):
            yield from _checkins(value.get(name) or [])


def _as_row(checkin: Any) -> list[Any]:
    venue = dig(checkin, "venue")
    point = dig(venue, "location")
    if dig(point, "lat") is None and dig(point, "lng") is None:
        point = checkin
    categories = objects(dig(venue, "categories"))
    main = [c for c in categories if c.get("primary")] or categories or [{}]
    user = (
        dig(checkin, "user", "id") or dig(checkin, "user_id") or dig(checkin, "userId")
    )
    return [
        user,
        dig(venue, "id"),
        dig(checkin, "createdAt"),
        dig(point, "lat"),
        dig(point, "lng"),
        main[0].get("name"),
        dig(venue, "name"),
        dig(checkin, "timeZoneOffset"),
        # The check-in's own `private` only says that friends were not told of it.
        dig(venue, "private") is True or main[0].get("name") == HOME_CATEGORY,
        dig(checkin, "id"),
        dig(checkin, "shout"),
    ]


EXPORT = Export(
    "Swarm's",
    (".json", ".jsonl", ".ndjson"),
    (
        rb'"type"\s*:\s*"checkin"|"checkins"\s*:\s*\{',
        rb'"createdAt"\s*:',
        rb'"venue"\s*:\s*\{',
    ),
    {CHECKINS.noun: _read},
)
