"""Files that are not text: Parquet, shapefiles and workbooks."""

import io
import json
import re
import zipfile
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from poiest._primitives.text import TEXT, matches
from poiest.exceptions import InputError, Text, mention
from poiest.io._documents import dig
from poiest.io._options import POI_DETAILS, ReadOptions
from poiest.io._places import geo_package
from poiest.io._roles import HEAD_ROWS, apply_header, find_header, header_score
from poiest.io._sources import DAMAGE, File, UnrelatedFileError, check_limit, unreadable
from poiest.io._table import (
    Conventions,
    FileTable,
    drop_blank,
    text_cells,
    typed_cells,
)

PARQUET = (".parquet", ".pq", ".geoparquet")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# The last three come from damage to the metadata that pandas writes.
ARROW_DAMAGE = (pa.ArrowException, OSError, ValueError, KeyError, TypeError)

_BATCH_ROWS = 8_192
_DATE = r"\d{4}-\d\d-\d\d"
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>')


def read_parquet(file: File, options: ReadOptions) -> FileTable:
    """Read typed columns. Those of a struct become ``venue.id`` and so on."""
    with unreadable(file.name, ARROW_DAMAGE):
        columns = _read_columns(file)
        geo = json.loads((columns.schema.metadata or {}).get(b"geo", "{}"))
        name = dig(geo, "primary_column")
        about = dig(geo, "columns", name)
        if about is not None:
            columns = _plain_geometry(file, columns, name, about)
        while any(pa.types.is_struct(kind) for kind in columns.schema.types):
            columns = columns.flatten()
        text = {pa.string(): TEXT, pa.large_string(): TEXT}
        frame = columns.to_pandas(integer_object_nulls=True, types_mapper=text.get)
    cells = typed_cells(frame)
    if about is not None and name != "geometry" and "geometry" not in cells:
        cells = cells.rename(columns={name: "geometry"})
    return FileTable.of(file, cells, Conventions("row", typed=True, crs=_crs(about)))


def _read_columns(file: File) -> pa.Table:
    """Read in batches, since repeated values can unpack to any size."""
    data = pa.BufferReader(file.read())
    parquet = pq.ParquetFile(data, coerce_int96_timestamp_unit="us")
    n_rows, n_columns = parquet.metadata.num_rows, parquet.metadata.num_columns
    check_limit(file.name, n_rows, "rows")
    check_limit(file.name, n_columns, "columns")
    check_limit(file.name, 4 * n_rows * n_columns, "bytes")
    batches, n_bytes = [], 0
    for batch in parquet.iter_batches(_BATCH_ROWS):
        batches.append(batch)
        n_bytes += batch.nbytes
        check_limit(file.name, n_bytes, "bytes")
    columns = pa.Table.from_batches(batches, parquet.schema_arrow)
    # Spark and Hive write instants as INT96, a type that cannot say so.
    legacy = {c.path for c in parquet.schema if c.physical_type == "INT96"}
    for i, name in enumerate(columns.column_names):
        if name in legacy and columns.schema.pandas_metadata is None:
            instants = columns[i].cast(pa.timestamp("us", "UTC"))
            columns = columns.set_column(i, name, instants)
    return columns


def _plain_geometry(file: File, columns: pa.Table, name: str, about: Any) -> pa.Table:
    """Return a table whose geometry is WKB or WKT, without its bounding boxes."""
    box = (dig(about, "covering", "bbox", "xmin") or [None])[0]
    if box in columns.column_names:
        columns = columns.drop_columns(box)
    encoding = str(dig(about, "encoding")).lower()
    if encoding not in ("wkb", "point") or name not in columns.column_names:
        problem = f"{file.name} stores its geometry in the encoding {encoding!r}."
        cure = "Save it again as WKB, which is the default."
        raise InputError(problem, cure, column=name)
    shapes = columns[name].combine_chunks()
    shapes = getattr(shapes, "storage", shapes)  # of GeoArrow's extension types
    if encoding == "point":
        x, y = (pc.struct_field(shapes, axis).cast(pa.string()) for axis in "xy")
        shapes = pc.binary_join_element_wise("POINT (", x, " ", y, ")", "")
    return columns.set_column(columns.column_names.index(name), name, shapes)


def _crs(about: Any) -> str | None:
    """Return a column's CRS by its code, or else as PROJJSON."""
    crs = dig(about, "crs")
    if code := dig(crs, "id", "code"):
        return f"{dig(crs, 'id', 'authority')}:{code}"
    return json.dumps(crs) if isinstance(crs, dict) else crs


def read_shapefile(file: File, options: ReadOptions) -> FileTable:
    """Read the records, with their shapes as WKB."""
    pyogrio = geo_package(file.name, "pyogrio", "a shapefile's records")
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:  # GDAL sees these files and no others
        for suffix in (".shp", ".shx", ".dbf", ".prj", ".cpg"):
            if part := file if suffix == ".shp" else file.beside(suffix):
                archive.writestr(f"layer{suffix}", part.read())
    cure = "Keep its .shx and .dbf files beside it."
    zipped, encoding = data.getvalue(), options.encoding
    with unreadable(file.name, (RuntimeError, ValueError), cure):
        about, _, shapes, columns = pyogrio.raw.read(zipped, encoding=encoding)
    frame = pd.DataFrame(dict(zip(about["fields"], columns, strict=True)))
    cells = typed_cells(frame.assign(geometry=shapes).infer_objects())
    conventions = Conventions("record", typed=True, crs=about["crs"])
    return FileTable.of(file, cells, conventions)


def read_workbook(file: File, options: ReadOptions) -> FileTable:
    """Read the one sheet that holds a table, or the chosen one."""
    data = file.read("bytes in one document")
    errors = (CalamineError, RuntimeError, ValueError, *DAMAGE)
    with unreadable(file.name, errors, "Save it again as a workbook."):
        n_bytes = _unpacked_size(file, data)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if options.sheet is not None and options.sheet not in book.sheet_names:
            problem = [*mention("{} is not in ", sheet=options.sheet), f"{file.name}."]
            choice = f"Choose among {book.sheet_names}."
            raise InputError(problem, choice, parameter="sheet")
        names = book.sheet_names if options.sheet is None else [options.sheet]
        sheets = {name: _cells(file, book, name, n_bytes) for name in names}
    filled = [name for name, cells in sheets.items() if len(cells)]
    if not filled:
        raise UnrelatedFileError(f"{file.name} is empty.", "Export it again.")
    heads = {name: sheets[name].head(HEAD_ROWS).to_numpy().tolist() for name in filled}
    headed = [n for n in filled if any(header_score(row, options) for row in heads[n])]
    name, *others = filled if options.by_position else headed or filled[:1]
    if others:
        doubt = f"{file.name} has a table on each of the sheets {[name, *others]}."
        cure: Text = mention("Choose with {}.", sheet=name)
        cure = "Read one with read_pois." if options.schema is POI_DETAILS else cure
        raise InputError(doubt, cure, parameter="sheet")
    table = FileTable.of(file, sheets[name], Conventions("row"))
    if not options.by_position:
        position = find_header(file.name, heads[name], options)
        apply_header(table, table.cells.index[position])
    return table


def _unpacked_size(file: File, data: bytes) -> int:
    """Refuse a workbook that unpacks to a huge size, or whose few cells span a huge range."""
    if not data.startswith(b"PK"):
        return len(data)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        size = sum(member.file_size for member in archive.infolist())
        file.allowance.spend(size)
        check_limit(file.name, size, "bytes in one document")
        for member in archive.infolist():
            with archive.open(member) as inner:  # which stops at the declared size
                xml = inner.read(member.file_size + 1)
            letters, height = set(), 0
            for cell in _FILLED_CELL.finditer(xml):
                letters.add(cell[1])
                height = max(height, int(cell[2]))
            width = max(map(_column, letters), default=0)
            file.check_shape(height, width, size)
    return size


def _column(letters: bytes) -> int:
    return sum((code - 64) * 26**i for i, code in enumerate(reversed(letters)))


def _cells(file: File, book: Any, name: str, n_bytes: int) -> pd.DataFrame:
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    last_row, last_column = sheet.end or (0, 0)
    file.check_shape(last_row + 1, last_column + 1, n_bytes)
    rows = [list(map(_as_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    return drop_blank(text_cells(rows, range(1, len(rows) + 1)).apply(_with_midnights))


def _with_midnights(cells: pd.Series) -> pd.Series:
    """Write out a midnight among other times, which calamine takes for a date alone."""
    has_times = matches(cells, f"^{_DATE} ").any()
    return cells.mask(matches(cells, f"^{_DATE}$") & has_times, cells + " 00:00:00")


def _as_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        # Beyond 2**53 the last digits are not the ones that were typed.
        return str(int(cell)) if abs(cell) < 2**53 else f"{cell:.16e}"
    return str(cell)
