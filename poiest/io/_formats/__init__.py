"""Open a file of any format as a table of cells. Each family has a module."""

from collections.abc import Callable

from poiest.io._cells import Table
from poiest.io._formats import (
    delimited,
    geolife,
    google,
    json_tables,
    parquet,
    shapefile,
    swarm,
    unread,
    workbook,
    xml_points,
)
from poiest.io._formats.export import Export
from poiest.io._options import Options
from poiest.io._publishers import apply_publishers
from poiest.io._sources import Source

_READERS: dict[str, Callable[[Source, Options], Table]] = {
    suffix: module.read
    for module in (delimited, json_tables, parquet, shapefile, workbook, xml_points)
    for suffix in module.SUFFIXES
} | {".osm": xml_points.read_osm}
_EXPORTS = [*google.EXPORTS, swarm.EXPORT, geolife.EXPORT, shapefile.EXPORT]

TABLE_SUFFIXES = set(_READERS)


def find_export(source: Source) -> Export | None:
    """Return the app's export that a file is, by its extension and first bytes."""
    return next((export for export in _EXPORTS if export.recognises(source)), None)


def open_table(source: Source, options: Options) -> Table:
    """Return the rows of a file that are not blank."""
    if options.format is not None:
        return delimited.read(source, options)
    read = _READERS.get(source.suffix, delimited.read)
    if export := find_export(source):
        if options.schema.noun not in export.readers:
            raise export.refusal(source, options)
        read = export.readers[options.schema.noun]
    elif read is delimited.read and (refusal := unread.refusal(source)):
        raise refusal
    elif read is json_tables.read:
        unread.check_has_timeline(source)
    table = read(source, options)
    apply_publishers(table, options)
    return table
