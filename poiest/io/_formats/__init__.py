"""Open a file of any format as a table of cells. Each family has a module."""

from collections.abc import Callable

from poiest.io._cells import Table
from poiest.io._formats import binary, delimited, json_tables, unread, workbook
from poiest.io._formats.exports import EXPORTS, Export
from poiest.io._formats.xml_points import read_osm, read_points
from poiest.io._options import Options
from poiest.io._publishers import apply_publishers
from poiest.io._sources import Source

_READERS: dict[str, Callable[[Source, Options], Table]] = {
    **dict.fromkeys(delimited.SUFFIXES, delimited.read),
    **dict.fromkeys(json_tables.SUFFIXES, json_tables.read),
    **dict.fromkeys(workbook.SUFFIXES, workbook.read),
    **dict.fromkeys(binary.PARQUET, binary.read_parquet),
    **dict.fromkeys([".gpx", ".kml", ".tcx"], read_points),
    ".osm": read_osm,
    ".shp": binary.read_shapefile,
}
TABLE_SUFFIXES = set(_READERS)


def find_export(source: Source) -> Export | None:
    """Return the app's export that a file is, by its extension and first bytes."""
    return next((export for export in EXPORTS if export.recognises(source)), None)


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
