"""GeoLife's trajectories: a folder for each user and a ``.plt`` file for each trip."""

import pandas as pd

from poiest._primitives.text import TEXT
from poiest.io._cells import PHONE_EXPORT, Table
from poiest.io._encoding import read_utf8
from poiest.io._formats.export import Export
from poiest.io._formats.fields import Dialect, split_fields
from poiest.io._header import drop_blank
from poiest.io._names import FIXES
from poiest.io._options import Options
from poiest.io._sources import Source

_TITLE_LINES = 6
_COLUMNS = {0: "lat", 1: "lon", 3: "altitude", 5: "date", 6: "time"}
_WIDTH = 7


def _read(source: Source, options: Options) -> Table:
    data, _ = read_utf8(source, options.encoding or "latin-1")
    body = b"".join(data.split(b"\n", _TITLE_LINES)[_TITLE_LINES:])
    fields, _ = split_fields(source.name, body, Dialect(",", quoted=False), _WIDTH)
    fields = drop_blank(fields)
    columns = {name: fields[position].array for position, name in _COLUMNS.items()}
    if source.path.parent.name.lower() == "trajectory":
        user = pd.array([source.path.parent.parent.name], dtype=TEXT)
        columns["user"] = user.repeat(len(fields))
    cells = pd.DataFrame(columns, fields.index + _TITLE_LINES, copy=False)
    return Table.of(source, cells, conventions=PHONE_EXPORT)


EXPORT = Export(
    "GeoLife's", (".plt",), (rb"(?i)geolife|oziexplorer",), {FIXES.noun: _read}
)
