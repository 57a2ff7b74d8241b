"""Open a file of any format as a table of cells. Each family has a module."""

from collections.abc import Callable

from poiest.io._cells import Table
from poiest.io._formats import (
    delimited,
    geolife,
    google,
    gpx,
    json_tables,
    parquet,
    swarm,
    workbook,
)
from poiest.io._formats.export import Export
from poiest.io._options import Options
from poiest.io._sources import Source

_READERS: dict[str, Callable[[Source, Options], Table]] = {
    suffix: module.read
    for module in (delimited, gpx, json_tables, parquet, workbook)
    for suffix in module.SUFFIXES
}
_EXPORTS = [*google.EXPORTS, swarm.EXPORT, geolife.EXPORT]

TABLE_SUFFIXES = set(_READERS)


def find_export(source: Source) -> Export | None:
    """Return the app's export that a file is, by its extension and first bytes."""
    return next((export for export in _EXPORTS if export.recognises(source)), None)


def open_table(source: Source, options: Options) -> Table:
    """Return the rows of a file that are not blank."""
    if options.format is not None:
        return delimited.read(source, options)
    if export := find_export(source):
        if read := export.readers.get(options.schema.noun):
            return read(source, options)
        raise export.refusal(source, options)
    table = _READERS.get(source.suffix, delimited.read)(source, options)
    swarm.recognise_table(table)
    return table
