"""Files whose columns have types: Parquet, GeoParquet and shapefiles."""

import io
import json
import zipfile
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from poiest._primitives.text import TEXT
from poiest.exceptions import InputError
from poiest.io._cells import Conventions, Table, typed_cells
from poiest.io._errors import unreadable
from poiest.io._formats.json_tables import dig
from poiest.io._geometry import geo_package
from poiest.io._limits import MAX_BYTES, MAX_COLUMNS, MAX_ROWS, check_limit
from poiest.io._options import Options
from poiest.io._sources import Source

PARQUET = (".parquet", ".pq", ".geoparquet")

_BATCH_ROWS = 8_192
# The last three come from damage to the metadata that pandas writes.
DAMAGE = (pa.ArrowException, OSError, ValueError, KeyError, TypeError)


def read_parquet(source: Source, options: Options) -> Table:
    """Read typed columns. Those of a struct become ``venue.id`` and so on."""
    with unreadable(source.name, DAMAGE):
        columns = _read_columns(source)
        geo = json.loads((columns.schema.metadata or {}).get(b"geo", "{}"))
        name = dig(geo, "primary_column")
        about = dig(geo, "columns", name)
        if about is not None:
            columns = _with_plain_geometry(source, columns, name, about)
        while any(pa.types.is_struct(kind) for kind in columns.schema.types):
            columns = columns.flatten()
        text = {pa.string(): TEXT, pa.large_string(): TEXT}
        frame = columns.to_pandas(integer_object_nulls=True, types_mapper=text.get)
    cells = typed_cells(_with_plain_types(frame))
    if about is not None and name != "geometry" and "geometry" not in cells:
        cells = cells.rename(columns={name: "geometry"})
    conventions = Conventions(typed=True, crs=_crs(about))
    return Table.of(source, cells, unit="row", conventions=conventions)


def _read_columns(source: Source) -> pa.Table:
    """Read in batches, since repeated values can unpack to any size."""
    data = pa.BufferReader(source.read())
    file = pq.ParquetFile(data, coerce_int96_timestamp_unit="us")
    n_rows, n_columns = file.metadata.num_rows, file.metadata.num_columns
    check_limit(source.name, n_rows, MAX_ROWS, "rows")
    check_limit(source.name, n_columns, MAX_COLUMNS, "columns")
    check_limit(source.name, 4 * n_rows * n_columns, MAX_BYTES, "bytes")
    batches, n_bytes = [], 0
    for batch in file.iter_batches(_BATCH_ROWS):
        batches.append(batch)
        n_bytes += batch.nbytes
        check_limit(source.name, n_bytes, MAX_BYTES, "bytes")
    columns = pa.Table.from_batches(batches, file.schema_arrow)
    # Spark and Hive write instants as INT96, a type that cannot say so.
    legacy = {column.path for column in file.schema if column.physical_type == "INT96"}
    for i, name in enumerate(columns.column_names):
        if name in legacy and columns.schema.pandas_metadata is None:
            instants = columns[i].cast(pa.timestamp("us", "UTC"))
            columns = columns.set_column(i, name, instants)
    return columns


def _with_plain_types(frame: pd.DataFrame) -> pd.DataFrame:
    """Replace pandas' nullable integers, which would stay nullable without gaps."""
    nullable = [
        name
        for name, dtype in frame.dtypes.items()
        if dtype.kind in "iu" and isinstance(dtype, pd.api.extensions.ExtensionDtype)
    ]
    return frame.astype(dict.fromkeys(nullable, object))


def _with_plain_geometry(
    source: Source, columns: pa.Table, name: str, about: Any
) -> pa.Table:
    """Return a table whose geometry is WKB or WKT, without its bounding boxes."""
    box = (dig(about, "covering", "bbox", "xmin") or [None])[0]
    if box in columns.column_names:
        columns = columns.drop_columns(box)
    encoding = str(dig(about, "encoding")).lower()
    if encoding not in ("wkb", "point") or name not in columns.column_names:
        raise InputError(
            f"{source.name} stores its geometry in the encoding {encoding!r}.",
            "Save it again as WKB, which is the default.",
            column=name,
        )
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


def read_shapefile(source: Source, options: Options) -> Table:
    """Read the records, with their shapes as WKB."""
    pyogrio = geo_package(source.name, "pyogrio", "a shapefile's records")
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:  # GDAL sees these files and no others
        for suffix in (".shp", ".shx", ".dbf", ".prj", ".cpg"):
            if part := source if suffix == ".shp" else source.beside(suffix):
                archive.writestr(f"layer{suffix}", part.read())
    cure = "Keep its .shx and .dbf files beside it."
    with unreadable(source.name, (RuntimeError, ValueError), cure):
        about, _, shapes, columns = pyogrio.raw.read(
            data.getvalue(), encoding=options.encoding
        )
    frame = pd.DataFrame(dict(zip(about["fields"], columns, strict=True)))
    cells = typed_cells(frame.assign(geometry=shapes).infer_objects())
    conventions = Conventions(typed=True, crs=about["crs"])
    return Table.of(source, cells, unit="record", conventions=conventions)
