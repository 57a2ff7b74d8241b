"""Open the files that belong together, make one table of them, and name the others."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from poiest._primitives.text import TEXT, as_text
from poiest.exceptions import InputError
from poiest.io import _binary, _delimited, _documents
from poiest.io._exports import EXPORTS, Export
from poiest.io._options import POI_DETAILS, ReadOptions, Schema
from poiest.io._places import known_points
from poiest.io._publishers import apply_publishers
from poiest.io._roles import Roles, find_column
from poiest.io._sources import (
    DamagedFileError,
    File,
    PathLike,
    Paths,
    UnrelatedFileError,
    find_files,
    unreadable,
)
from poiest.io._table import MAX_LISTED, NO_PLACE, FileTable, counted, with_own_types

_READERS: dict[str, Callable[[File, ReadOptions], FileTable]] = {
    **dict.fromkeys(_delimited.DELIMITED, _delimited.read_delimited),
    **dict.fromkeys(_documents.JSON, _documents.read_json),
    **dict.fromkeys(_binary.WORKBOOKS, _binary.read_workbook),
    **dict.fromkeys(_binary.PARQUET, _binary.read_parquet),
    **dict.fromkeys([".gpx", ".kml", ".tcx"], _documents.read_points),
    ".osm": _documents.read_osm,
    ".shp": _binary.read_shapefile,
}

_OSMIUM = (
    "Extract its venues: osmium tags-filter FILE amenity shop tourism leisure historic "
    "craft healthcare office -t -o out.osm"
)
_PARQUET = "Load it with pandas, and save it as Parquet or CSV."
_FROM_THE_PHONE = (
    "Google keeps Timeline on the phone now, so export it from the phone: look for "
    "'Export Timeline data' in Timeline's settings."
)
_GPSBABEL = "Convert it with GPSBabel: gpsbabel -i {} -f FILE -o gpx -F out.gpx".format
_OGR = "Convert it with GDAL: ogr2ogr out.geojson FILE"
_CONTROL = rb"\x01-\x08\x0e-\x19\x1c-\x1f"
# Each kind that is not read has its extensions, a pattern for its start, and a cure.
_UNREAD = {
    "a FIT file": (".fit", rb"(?s).{1,8}\.FIT", _GPSBABEL("garmin_fit")),
    "an NMEA log": (".nmea", rb"\s*\$G[A-Z]{4},", _GPSBABEL("nmea")),
    "a flight log": (".igc", None, _GPSBABEL("igc")),
    "OpenStreetMap's PBF": (".pbf", None, _OSMIUM),
    "a GIS layer": (".gpkg .fgb .gml", None, _OGR),
    "an SQLite database": (".sqlite", rb"SQLite format 3", _PARQUET),
    "a stored table": (".feather .arrow .orc .avro .pkl .h5", None, _PARQUET),
    "an archive other than zip or tar": (".7z .rar", None, "Unpack it first."),
    "a document": (".pdf .html .htm .docx", rb"%PDF-", "Save its table as CSV."),
    "XML of an unknown kind": (
        ".xml",
        rb"(\xef\xbb\xbf)?\s*<([?!]|gpx|kml|osm)",
        "If it is GPX, KML, TCX or OpenStreetMap's, give it that extension.",
    ),
    "not text": (
        "",
        rb"(?!\xff\xfe|\xfe\xff)([^%b]{0,60}[%b]){3}" % (_CONTROL, _CONTROL),
        "A compressed, Parquet or Excel file needs its usual extension.",
    ),
}

FILE = "file"  # a column that every table can be asked for: the name of its file

_ALL_OR_NONE = {  # of the parts of a log
    "a user column": lambda frame: "user" in frame,
    "a time zone": lambda frame: frame["time"].dt.tz is not None,
}
# The folders in which GeoLife and OwnTracks' Recorder keep each user's files.
_FOLDERS = [
    r"(?P<user>[^/]+)/trajectory/[^/]+\.plt[^/]*$",
    r"/rec/(?P<user>[^/]+)/(?P<device>[^/]+)/[^/]+\.rec[^/]*$",
]


def _open_table(file: File, options: ReadOptions) -> FileTable:
    """Return the rows of a file that are not blank."""
    if options.format is not None:
        return _delimited.read_delimited(file, options)
    read = _READERS.get(file.suffix, _delimited.read_delimited)
    if export := _find_export(file):
        read = export.reader(file, options)
    elif read is _delimited.read_delimited:
        if refusal := _unread_kind(file, file.head):
            raise refusal
    elif read is _documents.read_json:
        _check_has_timeline(file)
    table = read(file, options)
    apply_publishers(table, options)
    return table


def _find_export(file: File) -> Export | None:
    """Return the app's export that a file is, by its extension and first bytes."""
    return next((export for export in EXPORTS if export.recognises(file)), None)


def _unread_kind(file: File, head: bytes = b"") -> UnrelatedFileError | None:
    """Return the error for a kind that is not read, by its extension or its ``head``."""
    for what, (suffixes, sign, cure) in _UNREAD.items():
        if file.suffix in suffixes.split() or (sign and re.match(sign, head)):
            return UnrelatedFileError(f"{file.name} is {what}.", cure)
    return None


def _check_has_timeline(file: File) -> None:
    """Refuse what is all that a recent Takeout holds of Timeline."""
    is_settings = file.suffix == ".json" and b'"timelineEnabled"' in file.head
    if is_settings or file.path.name == "Encrypted Backups.txt":
        problem = f"This Takeout has no Timeline, only files such as {file.name}."
        raise UnrelatedFileError(problem, _FROM_THE_PHONE)


def read_parts(
    paths: Paths, options: ReadOptions, parameter: str = "path", with_pois: bool = False
) -> tuple[list[FileTable], list[FileTable]]:
    """Return a table for each set of columns and, if asked to, those of POIs beside them."""
    beside = {}
    with find_files(paths, parameter) as files:
        tables, damaged = _open_related(paths, files, options)
        for file, table in tables.items():
            suffix = table.conventions.pois_suffix
            if with_pois and suffix and (other := file.beside(suffix)):
                other.number = file.number
                details = ReadOptions(POI_DETAILS, encoding=options.encoding)
                beside[other] = _open_table(other, details)
    files.sort(key=lambda file: file.number)
    parts = _merge([tables[file] for file in files if file in tables])
    used = {file.path for file in [*tables, *beside, *damaged]}
    others = [f for f in files if not {f.path, f.path.with_suffix(".shp")} & used]
    _record_unread(parts[0], damaged, others)
    return parts, list(beside.values())


def _open_related(
    paths: Paths, files: list[File], options: ReadOptions
) -> tuple[dict[File, FileTable], dict[File, str]]:
    """Open each file that the caller named, and the right ones of those found.

    Those are the exports of a known app, or else the tables with the needed columns.
    Also return what is wrong with each damaged file, if the caller would skip bad rows.
    """
    wanted = {f: _is_wanted_export(f, options) for f in files if not f.named}
    suffixes = () if any(wanted.values()) else _READERS
    tables, damaged, errors = {}, dict[File, str](), list[InputError]()
    for file in files:
        try:
            if wanted.get(file) is not False or file.suffix in suffixes:
                tables[file] = _open(file, options)
        except UnrelatedFileError as error:
            if file.named:
                raise
            errors.append(error.with_traceback(None))
        except DamagedFileError as error:
            if options.on_bad_rows != "skip":
                raise
            errors.insert(len(damaged), error.with_traceback(None))
            damaged[file] = error.problem
    if not tables:
        raise errors[0] if damaged else _nothing_to_read(paths, files, errors, options)
    return tables, damaged


def _is_wanted_export(file: File, options: ReadOptions) -> bool | None:
    try:
        export = _find_export(file)
    except InputError:  # a damaged file is refused when it comes to be read
        return None
    return export is not None and options.schema.noun in export.readers


def _open(file: File, options: ReadOptions) -> FileTable:
    """Open a table with what its folders say, as ``user=7/`` does, and its file's name."""
    table, path = _open_table(file, options), PurePosixPath(file.name)
    pairs = (unquote(folder).partition("=") for folder in path.parent.parts)
    columns = {name: value for name, equals, value in pairs if equals}
    for pattern in _FOLDERS:
        if found := re.search(pattern, file.path.as_posix(), re.IGNORECASE):
            columns |= found.groupdict()
    if FILE in options.chosen + options.keep:
        unpacked = path.with_suffix("") if file.compression else path
        columns[FILE] = str(unpacked.with_suffix(""))
    for name, value in columns.items():
        if not find_column(table, name):
            cell = None if value == "__HIVE_DEFAULT_PARTITION__" else value
            column = pd.Series(cell, table.cells.index, TEXT)
            table.cells = table.cells.assign(**{name: column})
    if not file.named and not table.conventions.true_zones:
        Roles(table, options)  # which refuses a table without the needed columns
    return table


def _merge(tables: list[FileTable]) -> list[FileTable]:
    """Join the tables that have the same columns, which are then parsed as one."""
    alike = defaultdict(list)
    for table in tables:
        types = map(str, table.cells.dtypes)
        alike[repr(table.conventions), *table.cells.columns, *types].append(table)
    return [FileTable.joined(g, pd.concat(t.cells for t in g)) for g in alike.values()]


def _nothing_to_read(
    paths: Paths, files: list[File], errors: list[InputError], options: ReadOptions
) -> InputError:
    for file in files:
        if export := _find_export(file):
            export.reader(file, options)
    for file in files:
        _check_has_timeline(file)
    names = [file.name for file in files]
    among = f" among its {counted(len(names), 'file')}, such as {names[:5]}"
    if error := next(filter(None, [*errors, *map(_unread_kind, files)]), None):
        return error
    problem = f"{paths} has no file of {options.schema.noun}{among if names else ''}."
    cure = "Name the file itself, or give it its usual extension."
    return InputError(problem, cure, parameter="path")


def _record_unread(table: FileTable, damaged: dict[File, str], others: Any) -> None:
    skipped = [{"file": f.name, "line": None, "reason": damaged[f]} for f in damaged]
    if skipped:
        table.attrs.update(n_skipped_files=len(skipped), skipped=skipped)
        count = counted(len(skipped), "damaged file")
        table.warn(f"Skipped {count}. {skipped[0]['reason']}")
    if names := [file.name for file in others]:
        table.attrs.update(n_passed_over=len(names), passed_over=names[:MAX_LISTED])
        kinds = filter(None, map(_unread_kind, others))
        table.warn(
            f"Passed over {counted(len(names), 'other file')}, such as {names[:3]}.",
            f"If you want one of them, name it. {next(kinds, '')}",
        )


def join_parts(parts: list[Roles]) -> FileTable:
    """Return the usable rows of all parts as one table, in the order of their files."""
    tables, options = [roles.table for roles in parts], parts[0].options
    frames = [(roles.table.source, _usable_rows(roles)) for roles in parts]
    filled = [pair for pair in frames if len(pair[1])] or frames[:1]
    rows = _concat(filled, options.schema) if len(filled) > 1 else filled[0][1]
    rows = rows if rows.index.is_monotonic_increasing else rows.sort_index()
    own = [c for c in rows if c in options.keep or c not in options.schema.names]
    for name, cells in with_own_types(rows[own], tables).items():
        rows[name] = cells
    return FileTable.joined(tables, rows)


def _usable_rows(roles: Roles) -> pd.DataFrame:
    """Return what was parsed, without the bad rows and those of no place."""
    table, found, bad = roles.table, roles.parsed, roles.table.rejected()
    arrays = {name: getattr(cells, "array", cells) for name, cells in found.items()}
    frame = pd.DataFrame(arrays, table.cells.index, copy=False)
    place = frame["poi"].array if "poi" in found else known_points(found)[0]
    nowhere = np.asarray(pd.isna(place))
    table.left_out[NO_PLACE] += int((nowhere & ~bad).sum())
    return (frame[~(bad | nowhere)] if (bad | nowhere).any() else frame).infer_objects()


def _concat(parts: list[tuple[str, pd.DataFrame]], schema: Schema) -> pd.DataFrame:
    """Join the frames of some files, without letting ids of two types meet as floats."""
    frames, is_log = [frame for _, frame in parts], "time" in schema.names
    for what, has in _ALL_OR_NONE.items() if is_log else ():
        if len(named := {has(frame): source for source, frame in parts}) > 1:
            problem = f"{named[True]} has {what}, but {named[False]} has none."
            raise InputError(problem, "Give it one, or read the files one at a time.")
    for role in {"user", "poi"} & schema.names.keys():
        if len({frame[role].dtype for frame in frames if role in frame}) > 1:
            frames = [f.assign(**{role: as_text(f[role])}) for f in frames]
    for role in {"private", "closed"} & schema.names.keys():
        if any(role in frame for frame in frames):
            # In a catalogue, False would vouch for a place or reopen it.
            unsaid = {role: False if is_log else None}
            frames = [f if role in f else f.assign(**unsaid) for f in frames]
    return pd.concat(frames)


def to_frame(
    table: FileTable, options: ReadOptions, *, may_be_empty: bool = False
) -> pd.DataFrame:
    """Report on a table, and return the roles that hold anything and then other columns."""
    table.report(options, may_be_empty=may_be_empty)
    rows, names = table.cells, options.schema.names
    roles = [role for role in names if role in rows and role != "geometry"]
    if len(rows):
        roles = [role for role in roles if rows[role].notna().any()]
    own = [c for c in rows if c in options.keep or c not in names]
    frame = pd.DataFrame({name: rows[name].array for name in roles + own}, copy=False)
    frame.attrs.update(table.attrs)
    return frame


def read_table(path: PathLike, encoding: str | None = None) -> tuple[pd.DataFrame, str]:
    """Return a file's rows, indexed by their places in it, and what a place is called.

    Its columns play none of our roles. Delimited text and workbooks give text, under
    the names in their first row. JSON and Parquet keep their types, with objects and
    arrays whole.
    """
    options = ReadOptions(Schema("rows", {}, ()), encoding=encoding)
    with find_files(path) as files:
        if len(files) != 1:
            raise InputError(f"{path} is not one file.", "Name the file itself.")
        (file,) = files
        if file.suffix in _binary.PARQUET:
            with unreadable(file.name, _binary.ARROW_DAMAGE):
                data = io.BytesIO(file.read())
                rows = pd.read_parquet(data, dtype_backend="numpy_nullable")
            rows = rows.reset_index(drop=not any(rows.index.names))
            return rows.set_axis(rows.index + 1), "row"
        if file.suffix in _documents.JSON:
            return _read_objects(file, encoding)
        table = _open_table(file, options)
    cells = table.cells.loc[:, table.cells.columns != ""]
    if cells.columns.has_duplicates:
        raise InputError(f"{file.name} names a column twice.", "Rename one.")
    table.report(options, may_be_empty=True)
    rows = cells.apply(as_text).astype(object)
    return rows.where(rows.notna(), None), table.conventions.unit


def _read_objects(file: File, encoding: str | None) -> tuple[pd.DataFrame, str]:
    data = file.read_utf8(encoding)
    rows, unit = dict(_documents.parse_json(file, data, json.JSONDecoder())), "line"
    if not _documents.is_json_lines(file, data):
        unit = "entry"
        rows = dict(enumerate(rows[1], 1)) if isinstance(rows[1], list) else rows
    if broken := [place for place, row in rows.items() if not isinstance(row, dict)]:
        problem = f"{file.name}, {unit} {broken[0]} is not a JSON object."
        raise InputError(problem, "Correct it.")
    file.check_shape(len(rows), len(set().union(*rows.values())), len(data))
    return pd.DataFrame(list(rows.values()), list(rows), dtype=object), unit
