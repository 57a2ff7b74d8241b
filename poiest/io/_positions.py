"""Read GPS fixes."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from poiest._primitives.parameters import check_parameter
from poiest._primitives.text import TEXT, as_numbers, as_text, has_any
from poiest.io._cells import Table
from poiest.io._columns import Roles, check_named
from poiest.io._coordinates import parse_coordinates
from poiest.io._names import FIXES, key
from poiest.io._options import Options
from poiest.io._own_columns import decimal_mark, without_thousands
from poiest.io._parts import read_parts
from poiest.io._result import concat, report, usable_rows, with_user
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
    """Read GPS fixes from a table, GPX, KML, TCX, a phone's export or GeoLife.

    Parameters
    ----------
    path : str, path-like or list of them
        A file, or a folder, an archive or a list of files.
    columns : dict, default=None
        Maps any of "user", "time", "lat", "lon", "geometry", "accuracy",
        "utc_offset" and "device" to a column, or to None to leave it out.
    keep, format, dayfirst, time_format, timezone, on_bad_rows, encoding, sheet
        As in :func:`read_checkins`.

    Returns
    -------
    fixes : DataFrame
        Columns ``user, time, lat, lon``, then ``accuracy`` in metres and ``utc_offset``
        where the file gives them, and ``device`` where a user has several, in the
        file's row order. A fix with no coordinates, or at exactly (0, 0), is left out
        and counted in ``attrs["n_without_place"]``. "n_without_time" counts a track's
        points that have no time, and "n_not_fixes" the other entries of an export. The
        rest of ``attrs`` is as from :func:`read_checkins`.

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
    fixes = with_user(concat(parts.tables, frames, options))
    if "device" in fixes and "device" not in options.kept:
        n_devices = fixes.groupby("user", observed=True)["device"].nunique()
        fixes = fixes if (n_devices > 1).any() else fixes.drop(columns="device")
    return report(fixes, parts, options)


def _parse(table: Table, options: Options) -> pd.DataFrame:
    check_named([table], options.chosen, "columns")
    roles = Roles(table, options)
    roles.check_required()
    points = parse_coordinates(roles)
    lat, lon = points["lat"], points["lon"]
    # A receiver that has no fix writes nothing, or zeros.
    placeless = np.isnan(lat) | ((lat == 0) & (lon == 0))
    found = points | parse_time_columns(roles, lon, placeless)
    found |= parse_users(roles, found)
    if "device" in roles:
        found["device"] = as_text(roles["device"])
    if "accuracy" in roles:
        found["accuracy"] = _parse_accuracy(table, roles["accuracy"])
    return usable_rows(table, found, placeless, options)


def _parse_accuracy(table: Table, cells: pd.Series) -> np.ndarray:
    """Return metres. A negative accuracy, as iOS writes, is unknown."""
    numbers = cells
    if cells.dtype == TEXT and has_any(cells, ", m"):
        plain = as_text(cells).str.replace(r"\s*m$", "", regex=True)
        numbers = without_thousands(plain, decimal_mark([table]))
    accuracy = as_numbers(numbers) / (1000 if key(cells.name).endswith("mm") else 1)
    bad = np.isnan(accuracy)
    bad[bad] = without_gaps(cells[bad]).notna().to_numpy()
    table.reject(bad, "is not a number", cells, or_leave_out("accuracy"))
    return np.where(accuracy < 0, np.nan, accuracy)
