"""Read a catalogue of POIs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from poiest._primitives.text import TEXT, as_text, matches
from poiest.io._assemble import concat
from poiest.io._cells import Table
from poiest.io._columns import Roles, check_named
from poiest.io._coordinates import warn_of_unread_coordinates
from poiest.io._names import POIS
from poiest.io._options import Options
from poiest.io._parts import read_parts
from poiest.io._places import parse_places
from poiest.io._report import report
from poiest.io._sources import Paths


def read_pois(
    path: Paths,
    *,
    columns: Mapping[str, str | int | None] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a catalogue of POIs from a table, GeoJSON, GeoParquet or GPX.

    Parameters
    ----------
    path : str, path-like or list of them
        A file, or a folder, an archive or a list of files.
    columns : dict, default=None
        Maps any of "poi", "lat", "lon", "geometry", "category", "name", "closed",
        "private" and "opening_hours" to a column, or to None to leave it out.
    encoding, sheet : str, default=None
        As in :func:`read_checkins`.

    Returns
    -------
    pois : DataFrame
        A row for each POI. The columns are ``poi``, those of ``lat``, ``lon``,
        ``category``, ``name``, ``closed``, ``private`` and ``opening_hours`` that the
        file has, and then all its other columns under their own names. Those are
        numbers or flags where every cell is one. Ids are as from
        :func:`read_checkins`.

    Raises
    ------
    InputError
        If a file is missing, unreadable or ambiguous, if it has a bad row, or if it
        lists a POI twice with different details.

    See Also
    --------
    read_checkins : Read the visits to these POIs.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "venues.csv")
    ...     _ = path.write_text("id,latitude,longitude,price\\n007,48.86,2.34,2\\n")
    ...     read_pois(path)
       poi    lat   lon  price
    0  007  48.86  2.34      2
    """
    options = Options(
        POIS, {} if columns is None else columns, encoding=encoding, sheet=sheet
    )
    parts = read_parts(path, options)
    for table in parts.tables:
        check_named([table], options.chosen, "columns")
    return report(parse_pois(parts.tables, options), parts, options)


def parse_pois(tables: list[Table], options: Options) -> pd.DataFrame:
    """Return each POI once, and reject rows that contradict an earlier one."""
    frames, seen = [], pd.Series(dtype=TEXT)
    for table in tables:
        roles = Roles(table, options)
        frame = _parse(roles)
        ids = as_text(frame["poi"])
        wanted = ~table.rejected() & ids.notna().to_numpy() & ~_is_copy(frame, ids)
        again = wanted & (ids.where(wanted).duplicated() | ids.isin(seen)).to_numpy()
        table.reject(again, "is listed above with other details", roles["poi"])
        frames.append(frame[wanted & ~again])
        seen = pd.concat([seen, ids[wanted]])
    return concat(tables, frames, options)


def _parse(roles: Roles) -> pd.DataFrame:
    roles.check_required()
    warn_of_unread_coordinates(roles)
    table, ids = roles.table, as_text(roles["poi"])
    found = parse_places(roles)
    table.reject(ids.isna().to_numpy(), "is not an id", ids)
    is_sum = matches(ids, "(?i)^(grand )?(totals?|sum):?$") & (
        ids.index == ids.index.max()
    )
    for role in {"name", "category"} & found.keys():  # a filling station has these
        is_sum &= found[role].isna().to_numpy()
    table.reject(is_sum, "starts a row of sums", ids, "Delete it")
    if roles.options.schema is POIS:
        found |= _own_columns(roles)
    return pd.DataFrame(found, table.cells.index)


def _is_copy(frame: pd.DataFrame, ids: pd.Series) -> np.ndarray:
    """Mark the rows that repeat an earlier one in every column."""
    copies = np.array(ids.duplicated(keep=False))
    copies[copies] = frame[copies].astype(str).duplicated().to_numpy()
    return copies


def _own_columns(roles: Roles) -> dict[Any, pd.Series]:
    """Return the columns with no role. A name that is taken gets a number."""
    own: dict[Any, pd.Series] = {}
    for position in roles.unused():
        cells = roles.table.cells.iloc[:, position]
        name = cells.name
        is_left_out = roles.named.get(name, "") is None or name == "geometry"
        if is_left_out or (name == "" and as_text(cells).isna().all()):
            continue
        if name == "" or name in own or name in POIS.names:
            name = f"{name or 'column'}_{position + 1}"
        own[name] = cells
    return own
