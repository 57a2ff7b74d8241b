"""Read a catalogue of POIs, for itself or to fill what check-ins lack."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from poiest._data.table import as_pandas
from poiest._primitives.text import TEXT, as_text, matches
from poiest.io._cells import Table, typed_cells
from poiest.io._columns import Roles, check_named
from poiest.io._coordinates import warn_of_unread_coordinates
from poiest.io._errors import counted
from poiest.io._names import POI_DETAILS, POIS
from poiest.io._options import Options, as_list
from poiest.io._parts import Parts, read_parts
from poiest.io._places import parse_places
from poiest.io._publishers import apply_publishers
from poiest.io._result import concat, report
from poiest.io._sources import Paths, is_paths
from poiest.io._values import join_labels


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
    columns = {} if columns is None else columns
    return read_catalogue(path, columns, encoding=encoding, sheet=sheet)


def read_catalogue(
    path: Paths,
    columns: Mapping[str, Any],
    *,
    shared: Collection[str] = (),
    parameter: str = "path",
    **settings: Any,
) -> pd.DataFrame:
    """Do as `read_pois`. The columns of ``shared`` roles may be in another table."""
    options = Options(POIS, columns, **settings)
    parts = read_parts(path, options, parameter)
    own = [n for role in columns.keys() - shared for n in as_list(columns[role])]
    for table in parts.tables:
        check_named([table], own, "columns")
    return report(parse_pois(parts.tables, options), parts, options)


def parse_pois(tables: list[Table], options: Options) -> pd.DataFrame:
    """Return each POI once, and reject rows that contradict an earlier one."""
    frames, seen = [], pd.Series(dtype=TEXT)
    for table in tables:
        roles = Roles(table, options)
        frame = _parse(roles)
        ids = as_text(frame["poi"])
        wanted = ~table.rejected() & ids.notna().to_numpy() & ~_is_copy(frame, ids)
        if table.conventions.row_per_category:
            wanted &= ~(ids.duplicated() | ids.isin(seen)).to_numpy()
            frame = _with_all_categories(frame, ids)
        again = wanted & (ids.where(wanted).duplicated() | ids.isin(seen)).to_numpy()
        table.reject(again, "is listed above with other details", roles["poi"])
        frames.append(frame[wanted & ~again])
        seen = pd.concat([seen, ids[wanted]])
    return concat(tables, frames, options)


def _parse(roles: Roles) -> pd.DataFrame:
    roles.check_required()
    warn_of_unread_coordinates(roles)
    table, found = roles.table, parse_places(roles)
    ids = as_text(found["poi"] if table.conventions.points_are_places else roles["poi"])
    table.reject(ids.isna().to_numpy(), "is not an id", ids)
    if len(ids) and _is_footer(table, ids, found):
        last = np.arange(len(ids)) == len(ids) - 1
        table.reject(last, "starts a note or a row of sums", ids, "Delete it")
    if roles.options.schema is POIS:
        found |= _own_columns(roles)
    return pd.DataFrame(found, table.cells.index)


def _is_footer(table: Table, ids: pd.Series, found: dict[str, Any]) -> bool:
    """Tell whether the last row holds sums, or a lone remark under full rows."""
    labels = [found[role].iloc[-1] for role in {"name", "category"} & found.keys()]
    if matches(ids.tail(1), "(?i)^(grand )?(totals?|sum):?$")[0]:
        return bool(pd.isna(labels).all())  # a filling station has these
    if table.unit == "entry" or table.conventions.typed:
        return False
    filled = table.cells.tail(20).apply(as_text).notna().sum(axis=1).to_numpy()
    is_lone = len(filled) > 1 and filled[-1] == 1 and filled[:-1].min() > 2
    is_prose = matches(ids.tail(20), " ")
    return bool(is_lone and is_prose[-1] and not is_prose[:-1].any())


def _with_all_categories(frame: pd.DataFrame, ids: pd.Series) -> pd.DataFrame:
    """Give each row of a POI the categories of all its rows."""
    if "category" not in frame:
        return frame
    rows = frame["category"][ids.duplicated(keep=False)].dropna()
    joined = rows.groupby(ids).agg(join_labels)
    return frame.assign(category=ids.map(joined).astype(TEXT).fillna(frame["category"]))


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


@dataclass(eq=False)
class Lookup:
    """A table of POIs, and the files that it came from."""

    parts: Parts
    details: pd.DataFrame  # indexed by the id as text

    def fill(self, table: Table, places: dict[str, Any]) -> dict[str, Any]:
        """Return the check-ins' details with their gaps filled."""
        ids = as_text(places["poi"])
        filled: dict[str, Any] = {}
        for role, listed in self.details.reindex(ids).set_axis(ids.index).items():
            if role == "private":
                filled[role] = listed.eq(True).to_numpy() | places.get(role, False)
            elif role in ("lat", "lon"):
                own = places.get(role, np.nan)
                filled[role] = np.where(np.isnan(own), listed, own)
            else:
                filled[role] = places.get(role, listed).fillna(listed)
        if "lat" in filled:
            self._warn_of_unlisted(table, ids[np.isnan(filled["lat"])].dropna())
        return filled

    def _warn_of_unlisted(self, table: Table, ids: pd.Series) -> None:
        if len(unlisted := ids[~ids.isin(self.details.index)]):
            table.warn(
                f"{self.parts.tables[0].source} lacks "
                f"{counted(unlisted.nunique(), 'POI')} of {table.source}, such as "
                f"{unlisted.iloc[0]!r}. Their check-ins have no coordinates.",
                "List them, and check that both tables spell ids alike.",
                row=table.place(unlisted.index[0])[1],
                parameter="pois",
            )


def read_lookups(
    pois: Any, tables: list[Table], options: Options
) -> list[Lookup | None]:
    """Return the POIs for each table: those given, or else those that lie beside it."""
    given = None if pois is None else _read(pois, tables[0], options)
    lookups = [given or (_read(t.pois, t, options) if t.pois else None) for t in tables]
    for table, lookup in zip(tables, lookups, strict=True):
        # Only their POIs tell LibCity's sets with a false Z from the others.
        if lookup and (zone := lookup.parts.tables[0].conventions.timezone):
            table.conventions = replace(table.conventions, timezone=zone)
    return lookups


def _read(pois: Any, checkins: Table, options: Options) -> Lookup:
    unwanted = {r: None for r, c in checkins.conventions.columns.items() if c is None}
    columns = {
        role: name
        for role, name in (unwanted | dict(options.columns)).items()
        if role in POI_DETAILS.names and not isinstance(name, int)
    }
    options = Options(POI_DETAILS, columns, encoding=options.encoding)
    if isinstance(pois, Table):
        parts = Parts([pois])
    elif is_paths(pois):
        parts = read_parts(pois, options, "pois")
    else:
        cells = typed_cells(as_pandas(pois))
        parts = Parts([Table({0: "The table of POIs"}, cells, "row")])
        apply_publishers(parts.tables[0], options)
    details = parse_pois(parts.tables, options)
    return Lookup(parts, details.set_axis(as_text(details.pop("poi"))))
