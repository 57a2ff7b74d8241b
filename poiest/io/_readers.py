"""Read check-ins, GPS fixes and catalogues of POIs."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from poiest._data.table import as_pandas
from poiest._primitives.parameters import BOOLEAN, check_parameter
from poiest._primitives.people import ONE_PERSON, Trace, find_suspects, overlapping
from poiest._primitives.text import TEXT, as_text, matches
from poiest.exceptions import InputError, mention
from poiest.io._options import CHECKINS, FIXES, POI_DETAILS, POIS, ReadOptions, key
from poiest.io._parts import FILE, join_parts, read_parts, to_frame
from poiest.io._places import (
    known_points,
    parse_coordinates,
    parse_places,
    settle_places,
    split_namesakes,
    warn_of_unread_columns,
)
from poiest.io._publishers import apply_publishers, distinct_osm_ids, warn_of_unheeded
from poiest.io._roles import Roles, find_column, find_roles
from poiest.io._sources import Paths
from poiest.io._table import (
    Conventions,
    FileTable,
    counted,
    join_labels,
    parse_accuracy,
    parse_ids,
    typed_cells,
    with_own_type,
)
from poiest.io._times import parse_time_columns

_ONE_PERSON = mention("If the rows are one person's, pass {}.", columns={"user": None})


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
        RecBole's ``.inter``, or the ``.geo`` file beside LibCity's ``.dyna``. Closures
        and opening hours count only in the catalogue that a model is given.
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
        Epochs without coordinates keep their instants, and get that zone's clock.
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
    return checkins_in(path, ReadOptions.of(CHECKINS, locals()), pois, history=history)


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
    return fixes_in(path, ReadOptions.of(FIXES, locals()))


def checkins_in(
    path: Paths,
    options: ReadOptions,
    pois: Any = None,
    *,
    history: bool = False,
    has_catalogue: bool = False,
    known: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Do as `read_checkins`. With ``has_catalogue``, closures need no warning.

    ``known`` has the coordinates of a fitted model's POIs, by their ids.
    """
    tables, beside = read_parts(path, options, with_pois=pois is None)
    listings, listed = _read_listings(pois, beside, tables, options)
    parts = find_roles(tables, options, listings)
    for roles in parts:
        roles.parsed = parse_places(roles)
        if listings:
            _fill(roles, listed, listings[0])
        warn_of_unread_columns(roles, has_points=bool(listings))
    table = _parse_log(parts)
    if len(table.cells):
        settle_places(table, parts, listed, known)
    warn_of_unheeded(table, tables, [] if has_catalogue else listings, options.keep)
    rows = table.cells
    is_excused = history or options.timezone
    is_known = (rows[role].count() for role in ("lat", "utc_offset") if role in rows)
    if rows["time"].dt.tz and not (is_excused or any(is_known)):
        problem = f"{table.source} has no coordinates or zone, so its clock is UTC's."
        cure = "For local hours, give coordinates with {}, or epochs a zone with {}."
        table.warn(problem, mention(cure, pois=..., timezone=...), parameter="timezone")
    checkins = to_frame(table, options, may_be_empty=history)
    for name, value in listed.attrs.items():  # counts and lists
        checkins.attrs[name] = value + checkins.attrs.get(name, type(value)())
    return checkins if history else _with_user(checkins)


def fixes_in(path: Paths, options: ReadOptions) -> pd.DataFrame:
    """Do as `read_positions`."""
    parts = find_roles(read_parts(path, options)[0], options)
    for roles in parts:
        roles.parsed = parse_coordinates(roles)
        if "device" in roles:
            roles.parsed["device"] = as_text(roles["device"])
        if "accuracy" in roles:
            roles.parsed["accuracy"] = parse_accuracy(roles.table, roles["accuracy"])
    fixes = _with_user(to_frame(_parse_log(parts), options))
    if "device" in fixes and "device" not in options.keep:
        n_devices = fixes.groupby("user", observed=True)["device"].nunique()
        fixes = fixes if (n_devices > 1).any() else fixes.drop(columns="device")
    return fixes


def _parse_log(parts: list[Roles]) -> FileTable:
    """Add times and users to the parts' places, and join the rows that are usable."""
    visits = (roles.parsed for roles in parts if "poi" in roles.parsed)
    unplaced = (v["poi"].notna() & np.isnan(known_points(v)[0]) for v in visits)
    parse_time_columns(parts, lacks_points=any(rows.any() for rows in unplaced))
    for roles in parts:
        table, found = roles.table, roles.parsed
        for role in filter(roles.__contains__, ("user", "session")):
            found[role] = parse_ids(table, roles[role])
        if "user" in roles:
            table.reject(found["user"].isna().to_numpy(), "is not an id", roles["user"])
        for name in roles.options.keep:
            if positions := find_column(table, name):
                found[name] = table.cells.iloc[:, positions[0]]
    table = join_parts(parts)
    if "user" not in table.cells and not parts[0].leaves_out("user"):
        _check_columns_hide_no_one(table, parts)
        _check_files_are_one_persons(table)
    return table


def _with_user(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a table that has a user column, constant if it had none."""
    if "user" not in frame:
        frame.insert(0, "user", pd.Series(ONE_PERSON, frame.index, TEXT))
    return frame


def _check_columns_hide_no_one(table: FileTable, parts: list[Roles]) -> None:
    """Refuse rows without users if another column may be the user in disguise."""
    known = {roles.table.conventions.may_be_people for roles in parts}
    if known == {()}:
        return
    rows, has_ids = table.cells, any("poi" in roles for roles in parts)
    poi = pd.factorize(rows["poi"])[0] if has_ids else None
    trace = Trace(rows["time"].array.as_unit("us").asi8, *known_points(rows), poi)
    pieces = defaultdict(list)
    for roles in parts:
        header = list(roles.table.cells.columns)
        for i in _may_be_people(roles, trace.is_crowded):
            name = header[i], header[:i].count(header[i])  # a name may stand twice
            pieces[name].append(roles.table.cells.iloc[:, i])
    columns = (pd.concat(cells).reindex(rows.index) for cells in pieces.values())
    typed = [with_own_type(as_text(c) if c.dtype == object else c) for c in columns]
    likely, possible = find_suspects(typed, trace)
    used = {roles[role].name for roles in parts for role in roles.positions}
    unused = [n for n in possible if n not in {*used, *parts[0].options.keep}]
    doubt = f"{table.source} is read as one person's, though"
    if likely:
        problem = f"No user column in {table.source}, but {likely[0]!r} may tell "
        raise InputError(problem + "several people apart.", **_choice(likely[0]))
    if unused and None in known:
        table.warn(f"{doubt} {unused[0]!r} could be an id.", **_choice(unused[0]))
    elif trace.is_crowded:
        problem = f"{doubt} it is in two places at once {trace.n_clashes:,} times."
        table.warn(problem, ["Add a user column. ", *_ONE_PERSON], column="user")


def _choice(name: Any) -> dict[str, Any]:
    cure = mention("If it is the user, name it with {}. ", columns={"user": name})
    return {"cure": cure + _ONE_PERSON, "column": name, "parameter": "columns"}


def _may_be_people(roles: Roles, is_crowded: bool) -> list[int]:
    """Return the positions of the columns that may tell people apart."""
    names = roles.table.conventions.may_be_people
    if names == () or (names and not is_crowded):
        return [i for name in names for i in find_column(roles.table, name)]
    vague = ["session", "device"]
    vague += ["name"] * ("name" in roles and key(roles["name"].name) == "name")
    return [*(roles.positions[r][0] for r in vague if r in roles), *roles.unused()]


def _check_files_are_one_persons(table: FileTable) -> None:
    """Refuse files without users that cannot be parts of one person's history."""
    times, numbers = table.cells["time"].array.asi8, table.file_numbers
    for supplements in (False, True):
        alike = [n for n, (_, c) in table.files.items() if c.supplement == supplements]
        rows = np.isin(numbers, alike) & (len(alike) > 1)
        if pair := overlapping(times[rows], numbers[rows]):
            first, second = (table.files[number][0] for number in pair)
            cure = mention("If each is a person, pass {}. ", columns={"user": FILE})
            cure += _ONE_PERSON
            problem = (
                f"{first} and {second} cover the same period and name no user, so they "
                "may be different people's."
            )
            raise InputError(problem, cure, column="user", parameter="columns")


def read_pois(
    path: Paths,
    *,
    columns: Mapping[str, str | int | None] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a catalogue of POIs from a table, GeoJSON, a shapefile, GPX or KML.

    The layouts of OpenStreetMap, Overture, Foursquare, Yelp and SafeGraph are
    recognised. Several categories come in one cell, as in ``Cafe; Bakery``.

    Parameters
    ----------
    path : str, path-like or list of them
        A file, or a folder, an archive or a list of files.
    columns : dict, default=None
        Maps any of "poi", "lat", "lon", "geometry", "category", "name", "closed",
        "private", "opening_hours", "cuisine" and "purpose" to a column, or to None to
        leave it out.
    encoding, sheet : str, default=None
        As in :func:`read_checkins`.

    Returns
    -------
    pois : DataFrame
        A row for each POI. The columns are ``poi``, those of ``lat``, ``lon``,
        ``category``, ``name``, ``closed``, ``private``, ``opening_hours``, ``cuisine``
        and ``purpose`` that the file has, and then all its other columns under their
        own names. Those are numbers or flags where every cell is one. Ids are as from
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
    return pois_in(path, ReadOptions(POIS, columns, encoding=encoding, sheet=sheet))


def pois_in(path: Paths, options: ReadOptions, parameter: str = "path") -> pd.DataFrame:
    """Do as `read_pois`, for the files that a ``parameter`` names."""
    tables, _ = read_parts(path, options, parameter)
    return to_frame(_parse_catalogue(find_roles(tables, options)), options)


def _parse_catalogue(parts: list[Roles]) -> FileTable:
    """Return each POI once, and reject rows that contradict an earlier one."""
    for roles in parts:
        _parse_pois(roles)
    table, tables = join_parts(parts), [roles.table for roles in parts]
    table.cells["poi"] = distinct_osm_ids(table.cells["poi"], tables)
    split_namesakes(table, parts)
    pois, ids = table.cells, as_text(table.cells["poi"]).rename(parts[0]["poi"].name)
    if (again := ids.duplicated().to_numpy()).any():
        rows = pois[ids.duplicated(keep=False)]
        if "category" in rows and any(t.conventions.row_per_category for t in tables):
            joined = rows["category"].dropna().groupby(ids).agg(join_labels)
            pois["category"] = ids.map(joined).astype(TEXT).fillna(pois["category"])
        else:
            if any(t.conventions.has_osm_tags for t in tables):  # as a line and an area
                rows = rows.drop(columns=["lat", "lon"], errors="ignore")
            is_copy = ids.index.isin(rows.index[rows.astype(str).duplicated()])
            table.reject(again & ~is_copy, "is listed above with other details", ids)
        table.cells = pois[~again]
    return table


def _parse_pois(roles: Roles) -> None:
    """Parse the roles, and take the other columns. A name that is taken gets a number."""
    warn_of_unread_columns(roles)
    table = roles.table
    found = roles.parsed = parse_places(roles)
    ids = as_text(found["poi"] if table.conventions.points_are_places else roles["poi"])
    table.reject(ids.isna().to_numpy(), "is not an id", ids)
    if len(ids) and _is_footer(table, ids, found):
        last = np.arange(len(ids)) == len(ids) - 1
        table.reject(last, "starts a note or a row of sums", ids, "Delete it")
    own = roles.unused() if roles.options.schema is POIS else {}
    for position, cells in own.items():
        name = cells.name
        is_blank = name == "" and as_text(cells).isna().all()
        if not (is_blank or roles.leaves_out(name) or name == "geometry"):
            is_taken = name == "" or name in found or name in POIS.names
            found[f"{name or 'column'}_{position + 1}" if is_taken else name] = cells


def _is_footer(table: FileTable, ids: pd.Series, found: dict[str, Any]) -> bool:
    """Tell whether the last row holds sums, or a lone remark under full rows."""
    labels = [found[role].iloc[-1] for role in {"name", "category"} & found.keys()]
    if matches(ids.tail(1), "(?i)^((grand )?(totals?|sum):?|```)$")[0]:
        return bool(pd.isna(labels).all())  # a filling station called "Total" has these
    if table.conventions.unit == "entry" or table.conventions.typed:
        return False
    filled = table.cells.tail(20).apply(as_text).notna().sum(axis=1).to_numpy()
    is_lone = len(filled) > 1 and filled[-1] == 1 and filled[:-1].min() > 2
    is_prose = matches(ids.tail(20), " ")
    return bool(is_lone and is_prose[-1] and not is_prose[:-1].any())


def _read_listings(
    pois: Any, tables: list[FileTable], checkins: list[FileTable], options: ReadOptions
) -> tuple[list[FileTable], pd.DataFrame]:
    """Return the tables of ``pois``, or else those given, and their details by id."""
    usual = checkins[0].conventions.columns
    unwanted = {role: None for role in usual if usual[role] is None}
    columns = {
        role: name
        for role, name in (unwanted | dict(options.columns)).items()
        if role in POI_DETAILS.names and not isinstance(name, int)
    }
    options = replace(options, keep=None, format=None, sheet=None)
    options = replace(options, schema=POI_DETAILS, columns=columns)
    if isinstance(pois, str | os.PathLike | list | tuple):
        tables, _ = read_parts(pois, options, "pois")
    elif pois is not None:
        rules, cells = Conventions("row"), typed_cells(as_pandas(pois))
        tables = [FileTable(cells, {0: ("The table of POIs", rules)}, rules)]
        apply_publishers(tables[0], options)
    if not tables:
        return [], pd.DataFrame()
    table = _parse_catalogue(find_roles(tables, options, checkins))
    details = to_frame(table, options, may_be_empty=True)
    return tables, details.set_axis(as_text(details.pop("poi")))


def _fill(roles: Roles, listed: pd.DataFrame, listing: FileTable) -> None:
    """Fill the gaps in some check-ins' details from a table of POIs."""
    table, places = roles.table, roles.parsed
    # Only their POIs tell LibCity's sets with a false Z from the others.
    table.adopt(timezone=listing.conventions.timezone)
    ids, is_unplaced = as_text(places["poi"]), np.isnan(known_points(places)[0])
    for role, cells in listed.reindex(ids).set_axis(ids.index).items():
        if role == "private":
            places[role] = cells.eq(True).to_numpy() | places.get(role, False)
        elif role in ("lat", "lon"):
            is_better = is_unplaced & cells.notna()
            places[role] = np.where(is_better, cells, places.get(role, np.nan))
        else:
            places[role] = places.get(role, cells).fillna(cells)
    unplaced = ids[np.isnan(places["lat"])].dropna() if "lat" in listed else ids[:0]
    if len(unlisted := unplaced[~unplaced.isin(listed.index)]):
        table.warn(
            f"{listing.source} lacks {counted(unlisted.nunique(), 'POI')} of "
            f"{table.source}, such as {unlisted.iloc[0]!r}. Their check-ins have no "
            "coordinates.",
            "List them, and check that both tables spell ids alike.",
            row=table.locate(unlisted.index[0])[1],
            parameter="pois",
        )
