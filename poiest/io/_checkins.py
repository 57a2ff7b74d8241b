"""Read check-ins into the table that estimators take."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from poiest._primitives.parameters import BOOLEAN, check_parameter
from poiest.io._cells import Table
from poiest.io._columns import Roles, check_named
from poiest.io._coordinates import warn_of_unread_coordinates
from poiest.io._names import CHECKINS
from poiest.io._options import Options
from poiest.io._parts import read_parts
from poiest.io._places import parse_places, with_places
from poiest.io._pois import Lookup, read_lookups
from poiest.io._result import concat, report, usable_rows, with_user
from poiest.io._sources import Paths
from poiest.io._times import parse_time_columns
from poiest.io._users import parse_users
from poiest.io._values import parse_ids


def read_checkins(
    path: Paths,
    *,
    pois: Paths | pd.DataFrame | None = None,
    columns: Mapping[str, str | int | Sequence[str | int] | None] | None = None,
    keep: Sequence[str | int] | None = None,
    format: str | None = None,
    history: bool = False,
    dayfirst: bool | None = None,
    time_format: str | None = None,
    timezone: str | None = None,
    on_bad_rows: Literal["error", "skip"] = "error",
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read check-ins from a table, a phone's export or a public data set.

    Tables may be delimited text, JSON, Excel, Parquet, GeoJSON or GeoParquet. Their
    columns are found under their usual names. Google Timeline, Swarm and the waypoints
    of GPX and KML are recognised. Stops that have coordinates and an end, but no POI,
    are grouped into places. What a file leaves open, such as the month of
    ``01/02/2024``, is an error that names the argument to settle it.

    Parameters
    ----------
    path : str, path-like or list of them
        A file, or a folder, an archive or a list of files. Extensions tell the kinds.
    pois : str, path-like or DataFrame, default=None
        A table of POIs, which supplies the coordinates, categories, names and private
        places that the check-ins lack. By default it is the ``.item`` file beside
        RecBole's ``.inter``, or the ``.geo`` file beside LibCity's ``.dyna``.
    columns : dict, default=None
        Maps any of the result's columns, or "geometry", to a column of either table,
        or to None to leave it out. A time may be a pair, ``(date, clock)``. Positions,
        from 0, read a file that has no header. ``{"user": None}`` says that the rows
        are one person's, and ``{"user": "file"}`` that each file is a person.
    keep : list of str, default=None
        Further columns to carry through, as numbers where every cell is one.
    format : {"snap", "tsmc2014", "yuan", "getnext", "recbole", "libcity"}, default=None
        The layout of a public set. By default it is recognised from the first line.
    history : bool, default=False
        Read a history to recommend from: it may have no rows, and it gets no user
        column unless the file has one.
    dayfirst : bool, default=None
        Whether ``01/02/2024`` is in February. By default the whole column settles it.
    time_format : str, default=None
        A :meth:`~datetime.datetime.strptime` pattern, an epoch unit ("s", "ms", "us"
        or "ns"), or "excel" for a spreadsheet's serial numbers.
    timezone : str, default=None
        What times with no zone, or with a false ``Z``, really are: "UTC", the clock of
        a zone such as "America/Chicago", or "local" for the clock at each place.
    on_bad_rows : {"error", "skip"}, default="error"
        Whether a bad row or a damaged file is an error, or is left out with a warning.
    encoding : str, default=None
        The encoding of text files. By default it is detected, with a warning if it is
        not Unicode.
    sheet : str, default=None
        The sheet to read, in a workbook with several tables.

    Returns
    -------
    checkins : DataFrame
        Columns ``user, poi, time``, then those of ``lat, lon, category, name, end,
        utc_offset, private, session`` that the file has, in the file's row order.
        Without a user column, the user is "me". Ids are text, unless Parquet gives
        them a type. Times are in UTC if their zone is known, and naive otherwise.

        Where anything was left out, ``attrs`` has the counts "n_not_visits",
        "n_without_place" and "n_passed_over", and the first 100 unrelated files in
        "passed_over". With ``on_bad_rows="skip"``, "n_skipped" counts the bad rows,
        "n_skipped_files" the damaged files, and "skipped" lists the first 100, each as
        a dict of "file", "line" and "reason".

    Raises
    ------
    InputError
        If a file is unreadable or ambiguous, or has a bad row. If a file is missing,
        the error is also a ``FileNotFoundError``.

    See Also
    --------
    read_positions : Read GPS fixes, which are not yet visits.
    read_pois : Read a catalogue of POIs with all its columns.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "visits.csv")
    ...     _ = path.write_text(
    ...         "User ID;Venue;Date;Time;Latitude;Longitude\\n"
    ...         "007;Louvre;31/01/2024;09:30;48,8606;2,3376\\n"
    ...     )
    ...     read_checkins(path)
      user     poi                time      lat     lon
    0  007  Louvre 2024-01-31 09:30:00  48.8606  2.3376
    """
    check_parameter("history", history, BOOLEAN)
    options = Options(
        CHECKINS,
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
    parts = read_parts(path, options, with_pois=pois is None)
    tables, lookups = parts.tables, read_lookups(pois, parts.tables, options)
    roles = [_find_roles(*pair, options) for pair in zip(tables, lookups, strict=True)]
    checkins = concat(tables, list(map(_parse, roles, lookups)), options)
    if len(checkins) and all(found.are_stops for found in roles):
        checkins = with_places(checkins)
    elif stops := [found for found in roles if found.are_stops and len(checkins)]:
        raise stops[0].missing("poi")
    checkins = checkins if history else with_user(checkins)
    for lookup in dict.fromkeys(filter(None, lookups)):
        parts = lookup.parts + parts
    return report(checkins, parts, options, may_be_empty=history)


def _find_roles(table: Table, lookup: Lookup | None, options: Options) -> Roles:
    others = lookup.parts.tables if lookup else []
    check_named([table, *others], options.chosen, "columns")
    roles = Roles(table, options)
    roles.check_required()
    return roles


def _parse(roles: Roles, lookup: Lookup | None) -> pd.DataFrame:
    table = roles.table
    places = parse_places(roles)
    if lookup:
        places |= lookup.fill(table, places)
    else:
        warn_of_unread_coordinates(roles)
    placeless = places["poi"].isna().to_numpy()
    lon = places["lon"] if "lon" in places else np.full(len(placeless), np.nan)
    found = places | parse_time_columns(roles, lon, placeless)
    found |= parse_users(roles, found)
    if "session" in roles:
        found["session"] = parse_ids(table, roles["session"])
    return usable_rows(table, found, placeless, roles.options)
