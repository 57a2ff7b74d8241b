"""Open the files that belong together, make one table of them, and name the others."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd

from poiest._primitives.text import TEXT, as_text
from poiest.exceptions import InputError
from poiest.io._binary import (
    ARROW_DAMAGE,
    PARQUET,
    WORKBOOKS,
    read_parquet,
    read_shapefile,
    read_workbook,
)
from poiest.io._delimited import DELIMITED, read_delimited
from poiest.io._documents import (
    JSON,
    is_json_lines,
    parse_json,
    read_json,
    read_osm,
    read_points,
)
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
    check_shape,
    find_files,
    unreadable,
)
from poiest.io._table import (
    MAX_LISTED,
    NO_PLACE,
    FileTable,
    counted,
    with_own_types,
)

READERS: dict[str, Callable[[File, ReadOptions], FileTable]] = {
    **dict.fromkeys(DELIMITED, read_delimited),
    **dict.fromkeys(JSON, read_json),
    **dict.fromkeys(WORKBOOKS, read_workbook),
    **dict.fromkeys(PARQUET, read_parquet),
    **dict.fromkeys([".gpx", ".kml", ".tcx"], read_points),
    ".osm": read_osm,
    ".shp": read_shapefile,
}

_OGR = "Convert it with GDAL: ogr2ogr out.geojson FILE"
_OSMIUM = (
    "Extract its venues: osmium tags-filter FILE amenity shop tourism leisure historic "
    "craft healthcare office -t -o out.osm"
)
_PARQUET = "Load it with pandas, and save it as Parquet or CSV."
_FROM_THE_PHONE = (
    "Google keeps Timeline on the phone now, so export it from the phone: look for "
    "'Export Timeline data' in Timeline's settings."
)
_CONTROL = rb"\x01-\x08\x0e-\x19\x1c-\x1f"

FILE = "file"  # a column that every table can be asked for: the name of its file

# The folders in which GeoLife and OwnTracks' Recorder keep each user's files.
_FOLDERS = [
    r"(?P<user>[^/]+)/trajectory/[^/]+\.plt[^/]*$",
    r"/rec/(?P<user>[^/]+)/(?P<device>[^/]+)/[^/]+\.rec[^/]*$",
]


class _UnreadKind(NamedTuple):
    what: str
    suffixes: str
    sign: bytes | None  # a pattern at the start of `File.head`
    cure: str


def _gpsbabel(code: str) -> str:
    return f"Convert it with GPSBabel: gpsbabel -i {code} -f FILE -o gpx -F out.gpx"


_UNREAD = [
    _UnreadKind("a FIT file", ".fit", rb"(?s).{1,8}\.FIT", _gpsbabel("garmin_fit")),
    _UnreadKind("an NMEA log", ".nmea", rb"\s*\$G[A-Z]{4},", _gpsbabel("nmea")),
    _UnreadKind("a flight log", ".igc", None, _gpsbabel("igc")),
    _UnreadKind("OpenStreetMap's PBF", ".pbf", None, _OSMIUM),
    _UnreadKind("a GIS layer", ".gpkg .fgb .gml", None, _OGR),
    _UnreadKind("an SQLite database", ".sqlite", rb"SQLite format 3", _PARQUET),
    _UnreadKind(
        "a stored table", ".feather .arrow .orc .avro .pkl .h5", None, _PARQUET
    ),
    _UnreadKind(
        "an archive other than zip or tar", ".7z .rar", None, "Unpack it first."
    ),
    _UnreadKind(
        "a document", ".pdf .html .htm .docx", rb"%PDF-", "Save its table as CSV."
    ),
    _UnreadKind(
        "XML of an unknown kind",
        ".xml",
        rb"(\xef\xbb\xbf)?\s*<([?!]|gpx|kml|osm)",
        "If it is GPX, KML, TCX or OpenStreetMap's, give it that extension.",
    ),
    _UnreadKind(
        "not text",
        "",
        rb"(?!\xff\xfe|\xfe\xff)([^%b]{0,60}[%b]){3}" % (_CONTROL, _CONTROL),
        "A compressed, Parquet or Excel file needs its usual extension.",
    ),
]


def open_table(file: File, options: ReadOptions) -> FileTable:
    """Return the rows of a file that are not blank."""
    if options.format is not None:
        return read_delimited(file, options)
    read = READERS.get(file.suffix, read_delimited)
    if export := find_export(file):
        read = export.reader(file, options)
    elif read is read_delimited and (refusal := unread_kind(file)):
        raise refusal
    elif read is read_json:
        check_has_timeline(file)
    table = read(file, options)
    apply_publishers(table, options)
    return table


def find_export(file: File) -> Export | None:
    """Return the app's export that a file is, by its extension and first bytes."""
    return next((export for export in EXPORTS if export.recognises(file)), None)


def unread_kind(file: File, *, by_content: bool = True) -> UnrelatedFileError | None:
    """Return the error that names a file's kind, if it is one that is not read."""
    for kind in _UNREAD:
        shown = by_content and kind.sign and re.match(kind.sign, file.head)
        if shown or file.suffix in kind.suffixes.split():
            return UnrelatedFileError(f"{file.name} is {kind.what}.", kind.cure)
    return None


def check_has_timeline(file: File) -> None:
    """Refuse what is all that a recent Takeout holds of Timeline."""
    is_settings = file.suffix == ".json" and b'"timelineEnabled"' in file.head
    if is_settings or file.path.name == "Encrypted Backups.txt":
        problem = f"This Takeout has no Timeline, only files such as {file.name}."
        raise UnrelatedFileError(problem, _FROM_THE_PHONE)


def read_parts(
    paths: Paths,
    options: ReadOptions,
    parameter: str = "path",
    *,
    with_pois: bool = False,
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
                beside[other] = open_table(other, details)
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
    suffixes = () if any(wanted.values()) else READERS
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
        export = find_export(file)
    except InputError:  # a damaged file is refused when it comes to be read
        return None
    return export is not None and options.schema.noun in export.readers


def _open(file: File, options: ReadOptions) -> FileTable:
    """Open a table with what its folders say, as ``user=7/`` does, and its file's name."""
    table, path = open_table(file, options), PurePosixPath(file.name)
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
        if export := find_export(file):
            export.reader(file, options)
    for file in files:
        check_has_timeline(file)
    kinds = (unread_kind(file, by_content=False) for file in files)
    names = [file.name for file in files]
    among = f" among its {counted(len(names), 'file')}, such as {names[:5]}"
    return next(filter(None, chain(errors, kinds)), None) or InputError(
        f"{paths} has no file of {options.schema.noun}{among if names else ''}.",
        "Name the file itself, or give it its usual extension.",
        parameter="path",
    )


def _record_unread(
    table: FileTable, damaged: dict[File, str], others: list[File]
) -> None:
    skipped = [{"file": f.name, "line": None, "reason": damaged[f]} for f in damaged]
    if skipped:
        table.attrs.update(n_skipped_files=len(skipped), skipped=skipped)
        count = counted(len(skipped), "damaged file")
        table.warn(f"Skipped {count}. {skipped[0]['reason']}")
    if names := [file.name for file in others]:
        table.attrs.update(n_passed_over=len(names), passed_over=names[:MAX_LISTED])
        kinds = filter(None, (unread_kind(file, by_content=False) for file in others))
        table.warn(
            f"Passed over {counted(len(names), 'other file')}, such as {names[:3]}.",
            f"If you want one of them, name it. {next(kinds, '')}",
        )


def join_parts(parts: list[Roles]) -> FileTable:
    """Return the usable rows of all parts as one table, in the order of their files."""
    tables, options = [roles.table for roles in parts], parts[0].options
    frames = {roles.table.source: _usable_rows(roles) for roles in parts}
    filled = {source: frame for source, frame in frames.items() if len(frame)}
    rows = next(iter((filled or frames).values()))
    rows = _concat(filled, "time" in options.schema.names) if len(filled) > 1 else rows
    rows = rows if rows.index.is_monotonic_increasing else rows.sort_index()
    own = [c for c in rows if c in options.keep or c not in options.schema.names]
    columns = dict(rows.items()) | with_own_types(rows[own], tables)
    return FileTable.joined(tables, pd.DataFrame(columns, copy=False))


def _usable_rows(roles: Roles) -> pd.DataFrame:
    """Return what was parsed, without the bad rows and those of no place."""
    table, found, bad = roles.table, roles.parsed, roles.table.rejected()
    arrays = {name: getattr(cells, "array", cells) for name, cells in found.items()}
    frame = pd.DataFrame(arrays, table.cells.index, copy=False)
    place = frame["poi"].array if "poi" in found else known_points(found)[0]
    nowhere = np.asarray(pd.isna(place))
    table.left_out[NO_PLACE] += int((nowhere & ~bad).sum())
    return (frame[~(bad | nowhere)] if (bad | nowhere).any() else frame).infer_objects()


def _concat(parts: dict[str, pd.DataFrame], is_log: bool) -> pd.DataFrame:
    """Join the frames of some files, without letting ids of two types meet as floats."""
    frames = list(parts.values())
    if is_log:
        _check_all_have(parts, "a user column", ["user" in f for f in frames])
        _check_all_have(parts, "a time zone", [bool(f["time"].dt.tz) for f in frames])
    for role in ("user", "poi") if is_log else ("poi",):
        if len({frame[role].dtype for frame in frames if role in frame}) > 1:
            frames = [f.assign(**{role: as_text(f[role])}) for f in frames]
    for role in ("private",) if is_log else ("private", "closed"):
        if any(role in frame for frame in frames):
            # In a catalogue, False would vouch for a place or reopen it.
            unsaid = {role: False if is_log else None}
            frames = [f if role in f else f.assign(**unsaid) for f in frames]
    return pd.concat(frames)


def _check_all_have(sources: Iterable[str], what: str, have: list[bool]) -> None:
    if len(named := dict(zip(have, sources, strict=True))) > 1:
        problem = f"{named[True]} has {what}, but {named[False]} has none."
        raise InputError(problem, "Give it one, or read the files one at a time.")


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
    frame = pd.DataFrame({name: rows[name] for name in roles + own}, copy=False)
    frame = frame.reset_index(drop=True)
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
        if file.suffix in PARQUET:
            with unreadable(file.name, ARROW_DAMAGE):
                data = io.BytesIO(file.read())
                rows = pd.read_parquet(data, dtype_backend="numpy_nullable")
            rows = rows.reset_index(drop=not any(rows.index.names))
            return rows.set_axis(rows.index + 1), "row"
        if file.suffix in JSON:
            return _read_objects(file, encoding)
        table = open_table(file, options)
    cells = table.cells.loc[:, table.cells.columns != ""]
    if cells.columns.has_duplicates:
        raise InputError(f"{file.name} names a column twice.", "Rename one.")
    table.report(options, may_be_empty=True)
    rows = cells.apply(as_text).astype(object)
    return rows.where(rows.notna(), None), table.conventions.unit


def _read_objects(file: File, encoding: str | None) -> tuple[pd.DataFrame, str]:
    data = file.read_utf8(encoding)
    rows, unit = dict(parse_json(file, data, json.JSONDecoder())), "line"
    if not is_json_lines(file, data):
        unit = "entry"
        rows = dict(enumerate(rows[1], 1)) if isinstance(rows[1], list) else rows
    if broken := [place for place, row in rows.items() if not isinstance(row, dict)]:
        problem = f"{file.name}, {unit} {broken[0]} is not a JSON object."
        raise InputError(problem, "Correct it.")
    check_shape(file.name, len(rows), len(set().union(*rows.values())), len(data))
    return pd.DataFrame(list(rows.values()), list(rows), dtype=object), unit
