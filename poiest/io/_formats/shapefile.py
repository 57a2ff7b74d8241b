"""Shapefiles, in which Geofabrik publishes OpenStreetMap."""

import io
import zipfile

import pandas as pd

from poiest.io._cells import Conventions, Table, typed_cells
from poiest.io._errors import unreadable
from poiest.io._formats.export import Export
from poiest.io._geometry import geo_package
from poiest.io._names import POIS
from poiest.io._options import Options
from poiest.io._sources import Source

SUFFIXES = (".shp",)

_PARTS = (".shp", ".shx", ".dbf", ".prj", ".cpg")


def read(source: Source, options: Options) -> Table:
    """Read the records, with their shapes as WKB."""
    pyogrio = geo_package(source.name, "pyogrio", "a shapefile's records")
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:  # GDAL sees these files and no others
        for suffix in _PARTS:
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


# Among Geofabrik's layers of roads, rivers and buildings, these hold the POIs.
EXPORT = Export("Geofabrik's", SUFFIXES, (), {POIS.noun: read}, "_osm_(pois|pofw)_")
