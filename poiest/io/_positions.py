"""Read GPS fixes."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from poiest._primitives.parameters import check_parameter
from poiest._primitives.text import as_numbers
from poiest.io._assemble import concat, usable_rows, with_user
from poiest.io._cells import Table
from poiest.io._columns import Roles, check_named
from poiest.io._coordinates import parse_coordinates
from poiest.io._names import FIXES
from poiest.io._options import Options
from poiest.io._parts import read_parts
from poiest.io._report import report
from poiest.io._sources import Paths
from poiest.io._times import parse_time_columns
from poiest.io._users import parse_users
from poiest.io._values import or_leave_out, without_gaps


def read_positions(
    path: Paths,
    *,
    columns: Mapping[str, str | int | Sequence[str | int] | None] | None = None,
    keep: Sequence[str | int] | None = None,
    format: str | None = None,
    dayfirst: bool | None = None,
    time_format: str | None = None,
    timezone: str | None = None,
    on_bad_rows: Literal["error", "skip"] = "error",
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read GPS fixes from a table, GPX, GeoJSON, Google's exports or GeoLife.

    Parameters
    ----------
    path : str, path-like or list of them
        A file, or a folder, an archive or a list of files.
    columns : dict, default=None
        Maps any of "user", "time", "lat", "lon", "geometry", "accuracy" and
        "utc_offset" to a column, or to None to leave it out.
    keep, format, dayfirst, time_format, timezone, on_bad_rows, encoding, sheet
        As in :func:`read_checkins`.

    Returns
    -------
    fixes : DataFrame
        Columns ``user, time, lat, lon``, then ``accuracy`` and ``utc_offset`` where
        the file gives them, in the file's row order. A fix with no coordinates, or
        at exactly (0, 0), is left out and counted in ``attrs["n_without_place"]``.
        ``attrs["n_not_fixes"]`` counts the other entries of an export, and the rest of
        ``attrs`` is as from :func:`read_checkins`.

    Raises
    ------
    InputError
        If a file is missing, unreadable or ambiguous, or has a bad row.

    See Also
    --------
    VisitFinder : Turn fixes into visits.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "track.csv")
    ...     _ = path.write_text("timestamp,lat,lng\\n1706693400,48.8606,2.3376\\n")
    ...     read_positions(path)
      user                      time      lat     lon
    0   me 2024-01-31 09:30:00+00:00  48.8606  2.3376
    """
    options = Options(
        FIXES,
        columns={} if columns is None else columns,
        keep=keep,
        format=format,
        dayfirst=dayfirst,
        time_format=time_format,
        timezone=timezone,
        on_bad_rows=check_parameter("on_bad_rows", on_bad_rows, [{"error", "skip"}]),
        encoding=encoding,
        sheet=sheet,
    )
    parts = read_parts(path, options)
    frames = [_parse(table, options) for table in parts.tables]
    return report(with_user(concat(parts.tables, frames, options)), parts, options)


def _parse(table: Table, options: Options) -> pd.DataFrame:
    check_named([table], options.chosen, "columns")
    roles = Roles(table, options)
    roles.check_required()
    points = parse_coordinates(roles)
    lat, lon = points["lat"], points["lon"]
    # A receiver that has no fix writes nothing, or zeros.
    placeless = np.isnan(lat) | ((lat == 0) & (lon == 0))
    found = parse_users(roles) | points | parse_time_columns(roles, lon, placeless)
    if "accuracy" in roles:
        found["accuracy"] = _parse_accuracy(table, roles["accuracy"])
    return usable_rows(table, found, placeless, options)


def _parse_accuracy(table: Table, cells: pd.Series) -> np.ndarray:
    accuracy = as_numbers(cells)
    bad = np.isnan(accuracy)
    bad[bad] = without_gaps(cells[bad]).notna().to_numpy()
    table.reject(bad, "is not a number", cells, or_leave_out("accuracy"))
    return accuracy
