"""Open the files that belong together, and pass over those that do not."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain
from pathlib import PurePosixPath
from urllib.parse import unquote

import pandas as pd

from poiest._primitives.text import TEXT
from poiest.exceptions import InputError
from poiest.io._cells import Table
from poiest.io._columns import Roles, find_column
from poiest.io._errors import DamagedFileError, UnrelatedFileError, counted
from poiest.io._formats import TABLE_SUFFIXES, find_export, open_table, unread
from poiest.io._names import POIS
from poiest.io._options import Options
from poiest.io._sources import Paths, Source, find_sources
from poiest.io._users import FILE

# The folders in which GeoLife and OwnTracks' Recorder keep each user's files.
_FOLDERS = [
    r"(?P<user>[^/]+)/trajectory/[^/]+\.plt[^/]*$",
    r"/rec/(?P<user>[^/]+)/(?P<device>[^/]+)/[^/]+\.rec[^/]*$",
]


@dataclass
class Parts:
    """The tables in a set of files, and the files that had none."""

    tables: list[Table]
    passed_over: list[Source] = field(default_factory=list)
    damaged: dict[str, str] = field(default_factory=dict)  # skipped files, and why

    def __add__(self, other: "Parts") -> "Parts":
        return Parts(
            self.tables + other.tables,
            self.passed_over + other.passed_over,
            self.damaged | other.damaged,
        )


def read_parts(
    paths: Paths, options: Options, parameter: str = "path", *, with_pois: bool = False
) -> Parts:
    """Return a table for each set of columns, and the POIs beside it if asked to."""
    with find_sources(paths, parameter) as sources:
        tables, damaged = _open_related(paths, sources, options)
        used = {source.path for source in [*tables, *damaged]}
        for source, table in tables.items():
            suffix = table.conventions.pois_suffix
            if with_pois and suffix and (other := source.beside(suffix)):
                table.pois = open_table(other, Options(POIS, encoding=options.encoding))
                used.add(other.path)
    sources.sort(key=lambda source: source.number)
    others = [s for s in sources if not {s.path, s.path.with_suffix(".shp")} & used]
    return Parts(
        _merge([tables[source] for source in sources if source in tables]),
        others,
        {source.name: error.problem for source, error in damaged.items()},
    )


def _open_related(
    paths: Paths, sources: list[Source], options: Options
) -> tuple[dict[Source, Table], dict[Source, InputError]]:
    """Open each file that the caller named, and the right ones of those found.

    Those are the exports of a known app, or else the tables with the needed columns.
    Also return the damaged files, if the caller would skip bad rows.
    """
    found = [source for source in sources if not source.named]
    wanted = {source: _is_wanted_export(source, options) for source in found}
    candidates = {s for s in found if wanted[s] is not False}
    if not any(wanted.values()):
        candidates |= {s for s in found if s.suffix in TABLE_SUFFIXES}
    damaged: dict[Source, InputError] = {}
    tables, refusals = {}, []
    for source in sources:
        try:
            if source.named or source in candidates:
                tables[source] = _open(source, options)
        except UnrelatedFileError as error:
            if source.named:
                raise
            refusals.append(error.with_traceback(None))
        except DamagedFileError as error:
            if options.on_bad_rows != "skip":
                raise
            damaged[source] = error.with_traceback(None)
    if not tables:
        raise next(iter(damaged.values()), None) or _nothing_to_read(
            paths, sources, refusals, options
        )
    return tables, damaged


def _is_wanted_export(source: Source, options: Options) -> bool | None:
    try:
        export = find_export(source)
    except InputError:  # a damaged file is refused when it comes to be read
        return None
    return export is not None and options.schema.noun in export.readers


def _open(source: Source, options: Options) -> Table:
    table = open_table(source, options)
    _add_columns_from_path(table, source, options)
    if not source.named and not table.conventions.true_zones:
        Roles(table, options).check_required()
    return table


def _add_columns_from_path(table: Table, source: Source, options: Options) -> None:
    """Add what the folders say, as ``user=7/`` does, and the file's name."""
    path = PurePosixPath(source.name)
    pairs = (unquote(folder).partition("=") for folder in path.parent.parts)
    columns = {name: value for name, equals, value in pairs if equals}
    for pattern in _FOLDERS:
        if found := re.search(pattern, source.path.as_posix(), re.IGNORECASE):
            columns |= found.groupdict()
    if FILE in options.chosen + options.kept:
        unpacked = path.with_suffix("") if source.compression else path
        columns[FILE] = str(unpacked.with_suffix(""))
    for name, value in columns.items():
        if not find_column(table, name):
            cell = None if value == "__HIVE_DEFAULT_PARTITION__" else value
            column = pd.Series(cell, table.cells.index, TEXT)
            table.cells = table.cells.assign(**{name: column})


def _merge(tables: list[Table]) -> list[Table]:
    """Join tables that are alike, so that all their dates settle how they are written."""
    alike = defaultdict(list)
    for table in tables:
        cells = table.cells
        kind = (table.unit, repr(table.conventions), id(table.pois))
        alike[(*kind, *cells.columns, *map(str, cells.dtypes))].append(table)
    return [Table.concat(group) for group in alike.values()]


def _nothing_to_read(
    paths: Paths,
    sources: list[Source],
    refusals: list[UnrelatedFileError],
    options: Options,
) -> InputError:
    for source in sources:
        export = find_export(source)
        if export and options.schema.noun not in export.readers:
            return export.refusal(source, options)
    for source in sources:
        unread.check_has_timeline(source)
    others = (unread.refusal(source, by_content=False) for source in sources)
    if refusal := next(filter(None, chain(refusals, others)), None):
        return refusal
    names = [source.name for source in sources]
    among = f" among its {counted(len(names), 'file')}, such as {names[:5]}"
    return InputError(
        f"{paths} has no file of {options.schema.noun}{among if names else ''}.",
        "Name the file itself, or give it its usual extension.",
        parameter="path",
    )
