"""Read a file of check-ins into the table that estimators take."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from poiest.io._cells import TEXT, Table, as_numbers, as_text
from poiest.io._columns import NAMES, check_columns, check_found, select_columns
from poiest.io._files import from_frame, open_table
from poiest.io._layouts import LAYOUTS
from poiest.io._times import parse_times

_DEGREES = {"lat": ("latitude", 90), "lon": ("longitude", 180)}
_MAX_LISTED = 100  # pandas copies attrs at every operation


def read_checkins(
    path: str | os.PathLike[str],
    *,
    pois: str | os.PathLike[str] | pd.DataFrame | None = None,
    columns: Mapping[str, str | int | Sequence[str | int] | None] | None = None,
    format: str | None = None,
    history: bool = False,
    dayfirst: bool | None = None,
    time_format: str | None = None,
    on_bad_rows: Literal["error", "skip"] = "error",
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read check-ins from a CSV, TSV, JSON Lines, Excel or Parquet file.

    Columns are found under their usual names, in any case. What the file leaves
    open, such as the month of ``01/02/2024``, is an error that names the argument
    to settle it.

    Parameters
    ----------
    path : str or path-like
        The file. Its extension tells its kind and its compression, if any.
    pois : str, path-like or DataFrame, default=None
        A table of POIs, which supplies the coordinates, categories and names that
        the check-ins lack. By default, the ``.item`` file beside a ``.inter`` file.
    columns : dict, default=None
        Maps any of "user", "poi", "time", "lat", "lon", "category" and "name" to a
        column of either table, or to None to leave it out. The time may be a pair,
        ``(date, clock)``. Positions, from 0, read a file that has no header.
    format : {"snap", "tsmc2014", "yuan", "getnext", "recbole"}, default=None
        The layout of a public set. By default it is recognised from the first line.
    history : bool, default=False
        Read a history to recommend from: it may have no rows, no user column, and
        no coordinates for some or all rows.
    dayfirst : bool, default=None
        Whether ``01/02/2024`` is in February. By default the whole column settles it.
    time_format : str, default=None
        A :meth:`~datetime.datetime.strptime` pattern, an epoch unit ("s", "ms", "us"
        or "ns"), or "excel" for a spreadsheet's serial numbers.
    on_bad_rows : {"error", "skip"}, default="error"
        Whether a bad row is an error, or is left out with a warning.
    encoding : str, default=None
        The encoding of text files. By default UTF-8 and UTF-16 are detected, and
        anything else is read as Windows-1252, with a warning.
    sheet : str, default=None
        The sheet to read, in a workbook with several tables.

    Returns
    -------
    checkins : DataFrame
        Columns ``user, poi, time, lat, lon``, then ``category`` and ``name`` where
        there are any, in the file's row order. Ids are text, unless Parquet gives
        them a type. Times are in UTC if the file gives offsets or epoch numbers, and
        naive otherwise. With ``on_bad_rows="skip"``, ``attrs["n_skipped"]`` counts
        the bad rows and ``attrs["skipped"]`` lists the first 100, each as a dict of
        "file", "line" and "reason".

    Raises
    ------
    FileNotFoundError
        If a file does not exist.
    ValueError
        If a file is unreadable or ambiguous, or has a bad row.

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
    _check_option("format", format, [*LAYOUTS, None])
    _check_option("dayfirst", dayfirst, [True, False, None])
    _check_option("on_bad_rows", on_bad_rows, ["error", "skip"])
    columns = {} if columns is None else columns
    check_columns(columns)

    path = Path(path).expanduser()
    layout = LAYOUTS[format] if format else None
    table, layout = open_table(
        path, columns, layout=layout, encoding=encoding, sheet=sheet
    )
    if layout:
        columns = {**layout.columns, **columns}
    if pois is None and layout is LAYOUTS["recbole"]:
        items = path.with_name(".item".join(path.name.rsplit(".inter", 1)))
        pois = items if items != path and items.exists() else None

    tables = [table]
    if isinstance(pois, pd.DataFrame):
        tables.append(from_frame("pois", pois))
    elif pois is not None:
        names = {role: name for role, name in columns.items() if isinstance(name, str)}
        tables.append(open_table(Path(pois).expanduser(), names, encoding=encoding)[0])
    check_found(tables, columns)

    cells = select_columns(table, columns)
    required = ["poi", "time"] if history else ["user", "poi", "time"]
    check_found([table], {}, [role for role in required if role not in cells])
    checkins = _parse_cells(table, cells)
    checkins["time"] = parse_times(table, cells["time"], dayfirst, time_format)
    if pois is not None:
        checkins = _join(checkins, _parse_pois(tables[1], columns))

    if not history or "lat" in checkins or "lon" in checkins:
        check_found(tables, {}, [role for role in _DEGREES if role not in checkins])
        _check_located(checkins, tables, cells, optional=history)
    checkins = checkins[[role for role in NAMES if role in checkins]]
    checkins = _drop_bad_rows(checkins, tables, on_bad_rows)
    if checkins.empty and not history:
        raise ValueError(f"{table.source} has a header but no check-ins.")
    return checkins


def _check_option(name: str, value: object, options: list[Any]) -> None:
    if value not in options:
        raise ValueError(f"{name} must be one of {options}; got {value!r}.")


def _parse_cells(table: Table, cells: dict[str, list[pd.Series]]) -> pd.DataFrame:
    """Return the ids, coordinates and labels of a table."""
    parsed = {}
    for role, (column, *_) in cells.items():
        if role in ("user", "poi"):
            is_text = pd.api.types.infer_dtype(column) == "string"
            parsed[role] = as_text(column) if is_text else column
            table.reject(parsed[role].isna(), "is not an id", column)
        elif role in _DEGREES:
            word, limit = _DEGREES[role]
            parsed[role] = as_numbers(column)
            # Blank coordinates are judged later: the table of POIs may fill them.
            doubtful = column[~(parsed[role].abs() <= limit)]
            reason = f"is not a {word} from -{limit} to {limit}"
            table.reject(as_text(doubtful).notna(), reason, column)
        elif role != "time":
            parsed[role] = as_text(column)
    return pd.DataFrame(parsed)


def _parse_pois(table: Table, columns: Mapping[str, Any]) -> pd.DataFrame:
    """Return the good rows of a table of POIs, indexed by the id as text."""
    cells = select_columns(table, columns, is_pois=True)
    check_found([table], {}, [] if "poi" in cells else ["poi"])
    pois = _parse_cells(table, cells).drop(table.problems().index, errors="ignore")
    pois = pois.drop_duplicates()
    ids = pois.pop("poi").astype(TEXT)
    repeated = ids.duplicated()
    table.reject(repeated, "is listed above with other details", cells["poi"][0])
    return pois.set_axis(ids)[~repeated.to_numpy()]


def _join(checkins: pd.DataFrame, pois: pd.DataFrame) -> pd.DataFrame:
    """Fill what the check-ins lack from the table of POIs."""
    found = pois.reindex(checkins["poi"].astype(TEXT)).set_axis(checkins.index)
    return checkins.assign(
        **{role: checkins.get(role, found[role]).fillna(found[role]) for role in found}
    )


def _check_located(
    checkins: pd.DataFrame,
    tables: list[Table],
    cells: dict[str, list[pd.Series]],
    optional: bool,
) -> None:
    """Reject rows that lack a coordinate; if `optional`, those that lack just one."""
    blank = checkins[list(_DEGREES)].isna()
    for role in _DEGREES:
        bad = blank[role] & ~(blank.all(axis=1) & optional)
        if len(tables) > 1:
            reason = f"has no coordinates in {tables[1].source}"
            tables[0].reject(bad, reason, cells["poi"][0])
        else:
            tables[0].reject(bad, "is not a coordinate", cells[role][0])


def _drop_bad_rows(
    checkins: pd.DataFrame, tables: list[Table], on_bad_rows: str
) -> pd.DataFrame:
    # The table of POIs goes first, since its bad rows make bad check-ins.
    problems = [(table, table.problems()) for table in reversed(tables)]
    count = sum(len(reasons) for _, reasons in problems)
    kept = checkins[~checkins.index.isin(problems[-1][1].index)]
    if count:
        table, reasons = next(pair for pair in problems if len(pair[1]))
        first = f"{table.locate(reasons.index[0])}: {reasons.iloc[0]}"
        rows = f"{count:,} bad row{'s' if count > 1 else ''}"
        if kept.empty:
            raise ValueError(f"{first}; no row of {tables[0].source} is usable.")
        if on_bad_rows == "error":
            raise ValueError(
                f"{first}; correct it, or skip {rows} with on_bad_rows='skip'."
            )
        warnings.warn(f"Skipped {rows}. The first is {first}.", stacklevel=3)

    kept = kept.reset_index(drop=True).infer_objects()
    if on_bad_rows == "skip":
        kept.attrs["n_skipped"] = count
        kept.attrs["skipped"] = [
            {"file": table.source, "line": line, "reason": reason}
            for table, reasons in problems
            for line, reason in reasons.head(_MAX_LISTED).items()
        ][:_MAX_LISTED]
    return kept
