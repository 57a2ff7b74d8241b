"""Find a table's header, and tell which column plays which role."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from poiest._primitives.text import as_numbers, as_text, matches, sample
from poiest._primitives.time_parsing import read_times
from poiest.exceptions import Argument, InputError, Text, mention
from poiest.io._options import (
    CHECKINS,
    DATES,
    KNOWN,
    MAYBE_OFFSETS,
    NAMES,
    ReadOptions,
    as_list,
    key,
)
from poiest.io._sources import UnrelatedFileError
from poiest.io._table import FileTable, are_offsets, offsets_in, without_gaps

HEAD_ROWS = 100  # in which to look for the header
FIND_VISITS = (
    "read the fixes with read_positions and pass them to VisitFinder, or run "
    "`poiest visits`."
)

# A time, an epoch or a coordinate: what rows have and headers lack.
_MEASURE = re.compile(
    r"\s*([+-]?\d+[.,]\d|\d{5}|\d+[-/ ]\w+[-/ ]\d|.{0,24}\d:\d\d\b(?!\))|POINT ?\()"
)
# How the name of a column starts if it is not the file's own.
_MADE = f"({'|'.join(NAMES)}) from "
_CLOCK = r"^\d\d?(:\d\d|\s*[AaPp]\.?[Mm])"
_DATE = r"^(\d+[./-]\d+[./-]\d+|\d{8})([T ]00:00(:00)?)?$"
_HAS_DATE = r"\d[-/.]\d+[-/.]\d|\s\d{4}$"
_A_TIME = r"\d\D+\d|\d{5}|\d\s*[AaPp]\.?[Mm]"
_WKT = r"(?i)\s*(SRID=\d+;\s*)?(MULTI)?(POINT|LINESTRING|POLYGON)[ ZM]*\([\s(]*[\d+-]"


def header_score(row: Sequence[str], options: ReadOptions) -> int:
    """Count the usual or chosen names in a row, unless it looks more like data."""
    chosen = {key(name) for name in options.chosen} - {""}
    chosen = chosen.union(*options.schema.names.get("poi", []))
    names = {name for name in map(key, row) if name in KNOWN or name in chosen}
    measures = sum(bool(_MEASURE.match(cell)) for cell in row if key(cell) not in names)
    return len(names) if len(names) > min(measures, 2) else 0


def find_header(
    source: str, rows: Sequence[Sequence[str]], options: ReadOptions
) -> int:
    """Return the position of the first row that names the most columns."""
    scores, required = [header_score(r, options) for r in rows], options.schema.required
    if any(scores) or (rows and not required):
        return scores.index(max(scores)) if required else 0
    widest = max(rows, key=lambda row: sum(map(bool, row)), default=[])
    shown = [cell[:30] for cell in widest[:30]]
    example: dict[str, Any] = dict.fromkeys(required, "your_column")
    problem = f"{source} has none of the usual names in its header, {shown}."
    cure = "Name its columns, as in {}."
    if _measured(widest) or any(cell.isdigit() for cell in widest):
        example = {role: position for position, role in enumerate(required)}
        problem = f"{source} has no header; it starts with {shown}."
        cure = "Give its columns' positions, as in {}."
    advice = mention(cure, columns=example)
    raise UnrelatedFileError(problem, advice, parameter="columns")


def apply_header(table: FileTable, label: int) -> None:
    """Name the columns after a row, and drop it, its repeats and the titles above."""
    position = table.cells.index.get_loc(label)
    start = position and _first_data_row(table.cells, position)
    if start < position:
        where, line = table.locate(label)
        problem = f"{where}: the header is in mid-file, and the rows above it are data."
        table.warn(problem, "If that is wrong, delete them.", row=line)
    header = as_text(table.cells.loc[label]).fillna("").tolist()
    cells = table.cells.iloc[start:]
    kept = ~_is_header(table, cells, header)
    cells = cells.iloc[1:] if kept[1:].all() else cells[kept]  # a slice copies nothing
    table.cells = cells.set_axis(header, axis=1)


def _measured(row: Sequence[str]) -> set[int]:
    """Return the positions of the cells that hold a time or a coordinate."""
    return {i for i, cell in enumerate(row) if _MEASURE.match(cell)}


def _first_data_row(cells: pd.DataFrame, header: int) -> int:
    """Return the position of the first row above a header that is like those below."""
    rows = cells.head(header + HEAD_ROWS).fillna("").to_numpy().tolist()
    below = rows[header + 1 :] or rows
    least = max(min(sum(map(bool, row)) for row in below) - 1, 2)
    usual = set().union(*map(_measured, below))
    for position, row in enumerate(rows[:header]):
        if sum(map(bool, row)) >= least and _measured(row) & usual:
            return position
    return header


def _is_header(table: FileTable, cells: pd.DataFrame, header: list[str]) -> np.ndarray:
    """Mark the header and its repeats. Refuse one that changes the columns."""
    names = sorted(set(header) - {""})
    first = next(i for i, name in enumerate(header) if name)
    found = np.array(as_text(cells.iloc[:, first]).isin(names))
    rows = cells.iloc[: found.nonzero()[0].max() + 1]  # which spares a copy of the rest
    rows = rows[found[: len(rows)]]
    text = as_text(pd.Series(rows.to_numpy().ravel())).fillna("").to_numpy(object)
    text = text.reshape(rows.shape)
    same = (text == np.array(header, dtype=object)).all(axis=1)
    changed = ~same & (np.isin(text, names).sum(axis=1) > max(len(names) / 2, 2))
    if changed.any():
        where, line = table.locate(rows.index[changed.argmax()])
        problem = f"{where}: a second header has other columns, or another order."
        cure = "Save each table in a file of its own, and read the list of files."
        raise InputError(problem, cure, row=line)
    found[found] = same
    return found


class Roles:
    """The columns of a table by their roles, and what has been ``parsed`` of them.

    A column that the caller named may belong to the other table, of check-ins or of
    POIs, so `find_roles` judges its absence.
    """

    def __init__(self, table: FileTable, options: ReadOptions) -> None:
        self.table, self.options = table, options
        usual = table.conventions.columns.items()
        self.named = {r: n for r, n in usual if n is None or find_column(table, n)}
        for role, choice in options.columns.items():
            lacking = [n for n in as_list(choice) if not find_column(table, n)]
            if not any(name in options.optional for name in lacking):
                self.named[role] = choice
        self._cells = [cells for _, cells in table.cells.items()]
        self.positions: dict[str, list[int]] = {}
        self.parsed: dict[Any, Any] = {}
        self._taken = {i for role in self.named for i in self._named(role)}
        for role in sorted(options.schema.names, key=lambda role: role != "geometry"):
            self._assign(role)
        implied = {"lat": self.located, "lon": self.located, "poi": self.are_stops}
        required = [role for role in options.schema.required if not implied.get(role)]
        if missing := [role for role in required if role not in self]:
            raise self.missing(*missing)

    def __contains__(self, role: str) -> bool:
        return role in self.positions

    def __getitem__(self, role: str) -> pd.Series:
        return self.columns(role)[0]

    def columns(self, role: str) -> list[pd.Series]:
        """Return the one column of a role, or its date and its clock."""
        return [self._cells[i] for i in self.positions[role]]

    def unused(self) -> dict[int, pd.Series]:
        """Return the columns that have no role, by their positions."""
        used = {i for found in self.positions.values() for i in found}
        return {i: cells for i, cells in enumerate(self._cells) if i not in used}

    def leaves_out(self, role: Any) -> bool:
        """Tell whether the caller or the format wants no such column."""
        return self.named.get(role, "") is None

    @property
    def located(self) -> bool:
        """Whether the table has both coordinates, or a geometry."""
        return "geometry" in self or ("lat" in self and "lon" in self)

    @property
    def are_stops(self) -> bool:
        """Whether the rows are visits that have coordinates and an end, but no POI."""
        return "poi" not in self and "end" in self and self.located

    @property
    def has_dates_alone(self) -> bool:
        """Whether the times are in one column, and have no hours."""
        return len(self.positions.get("time", ())) == 1 and _is_date(self["time"])

    def unused_dates(self) -> Any:
        """Return the name of the first column of dates that has no role, or None."""
        text = (cells for cells in self.unused().values() if cells.dtype.kind in "OM")
        return next((c.name for c in text if _are_mostly(c, _HAS_DATE)), None)

    def missing(self, *roles: str) -> UnrelatedFileError:
        """Return the error for roles that no column plays."""
        example = dict.fromkeys(roles, "your_column")
        if "time" in roles:
            example["time"] = self.unused_dates() or "your_column"
        cure = mention("Name yours, as in {}.", columns=example)
        if "poi" in roles and self.options.schema is CHECKINS and self.located:
            cure.append(f" If it is a GPS trace, {FIND_VISITS}")
        header = [c for c in self.table.cells if not re.match(_MADE, str(c))]
        lacking, source = " or ".join(roles), self.table.source
        problem = f"No {lacking} column in {source}, whose columns are {header}."
        return UnrelatedFileError(problem, cure, column=roles[0], parameter="columns")

    def _assign(self, role: str) -> None:
        found = self._named(role)
        if role not in self.named or (role == "poi" and not found):
            found = self._usual(role)
        if found:
            self.positions[role] = found
        if role in ("geometry", "time"):  # a POI's name may also be its id
            self._taken.update(found)

    def _named(self, role: str) -> list[int]:
        names = as_list(self.named.get(role))
        found = [i for name in names for i in find_column(self.table, name)]
        if len(found) > len(names):
            name = self.named[role]
            problem = f"{self.table.source}: several columns are called {name!r}."
            raise InputError(problem, "Rename one in the file.", column=name)
        return found if len(found) == len(names) else []

    def _usual(self, role: str) -> list[int]:
        """Return the column, or the date and the clock, that is named as usual."""
        header = enumerate(self.table.cells.columns)
        keys = {i: key(name) for i, name in header if i not in self._taken}
        if role == "geometry":
            return self._geometry(keys)
        tiers = self.options.schema.names[role]
        named = ([i for i in keys if keys[i] in tier] for tier in tiers)
        fitting = ([i for i in tier if self._fits(role, i)] for tier in named)
        found: list[int] = next(filter(None, fitting), [])
        if role in ("time", "end"):
            if self.table.cells.empty:
                return found[:1]
            if pair := self._date_and_clock(role, found, keys):
                return pair
        if role == "time" and len(found) > 1:
            # Neither a blank clock adds anything, nor a column of days, as a partition.
            found = [i for i in found if len(sample(self._cells[i]))] or found
            days = [i for i in found if keys[i] in DATES and _is_date(self._cells[i])]
            found = [i for i in found if i not in days] or found
        return self._only(role, found)

    def _date_and_clock(
        self, role: str, found: list[int], keys: dict[int, str]
    ) -> list[int]:
        """Return the two columns that make up a time, if it is split in two."""
        days = [i for i in keys if keys[i] in DATES] if role == "time" else []
        clocks = [i for i in found if is_clock(self._cells[i])]
        dates = [i for i in found if i not in clocks] or days
        if not clocks and days and dates == days:  # the clock may have a vaguer name
            for tier in NAMES["time"][1:]:
                named = [i for i in keys if keys[i] in tier]
                clocks = clocks or [i for i in named if is_clock(self._cells[i])]
        return dates + clocks if len(dates) == len(clocks) == 1 else []

    def _fits(self, role: str, position: int) -> bool:
        """Tell whether a column with a vague name has the values of a role."""
        column = self._cells[position]
        if role == "utc_offset" and key(column.name) in MAYBE_OFFSETS:
            minutes = offsets_in(sample(column))
            return bool(minutes.any() and are_offsets(minutes).all())
        if role == "end":
            return bool(matches(sample(column), _A_TIME).any())
        return True

    def _geometry(self, keys: dict[int, str]) -> list[int]:
        """Return the column of shapes, unless there are columns of degrees."""
        has_degrees = all(NAMES[r][0] & set(keys.values()) for r in ("lat", "lon"))
        if has_degrees or "lat" in self.named or "lon" in self.named:
            return []
        found = [i for i in keys if keys[i] in NAMES["geometry"][0]]
        found = found or [i for i in keys if _starts_with_wkt(self._cells[i])]
        return self._only("geometry", found)

    def _only(self, role: str, found: list[int]) -> list[int]:
        """Refuse to choose between columns that differ."""
        columns = [self._cells[i] for i in found]
        if len(found) < 2:
            return found
        fullest = int(np.argmax([as_text(column).count() for column in columns]))
        if all(_repeats(column, columns[fullest], role) for column in columns):
            return [found[fullest]]
        raise _ambiguous(self.table, role, [column.name for column in columns])


def find_roles(
    tables: list[FileTable], options: ReadOptions, others: Sequence[FileTable] = ()
) -> list[Roles]:
    """Return the roles in each part of a table, whose parts must agree on their ids.

    A column that an argument names must be in some part, or in one of the ``others``.
    """
    everywhere = [*tables, *others]
    _check_named(everywhere, options.chosen, options.optional, "columns")
    _check_named(tables, options.keep, options.optional, "keep")
    own = [name for name in options.chosen if any(find_column(t, name) for t in tables)]
    options = replace(options, optional=[*options.optional, *own])
    parts = [Roles(table, options) for table in tables]
    for role in ("user", "poi"):
        names = {roles[role].name for roles in parts if role in roles}
        for table in tables:
            if len(both := [name for name in names if name in table.cells]) > 1:
                raise _ambiguous(table, role, sorted(both, key=str))
    return parts


def find_column(table: FileTable, name: object) -> list[int]:
    """Return the positions of the columns called ``name``, exactly or else loosely."""
    header = list(table.cells.columns)
    exact = [i for i, label in enumerate(header) if label == name]
    return exact or [i for i, label in enumerate(header) if key(label) == key(name)]


def _check_named(
    tables: list[FileTable], names: list[Any], optional: Any, parameter: str
) -> None:
    for name in names:
        if name not in optional and not any(find_column(t, name) for t in tables):
            sources = " or ".join(table.source for table in tables[:3])
            header = dict.fromkeys(label for t in tables for label in t.cells.columns)
            lack = f" names {name!r}, which is not in {sources}."
            problem: Text = [Argument(parameter), lack]
            cure = f"Choose among {list(header)}."
            raise InputError(problem, cure, column=name, parameter=parameter)


def _ambiguous(table: FileTable, role: str, names: list[Any]) -> InputError:
    pair = ", or name a date and a clock" if role == "time" else ""
    listed = " and ".join(map(repr, names))
    problem = f"{table.source}: {listed} could each be the {role}."
    cure = mention(f"Choose with {{}}{pair}.", columns={role: names[0]})
    return InputError(problem, cure, column=names[0], parameter="columns")


def _repeats(column: pd.Series, other: pd.Series, role: str) -> bool:
    """Tell whether a column says nothing that another does not."""
    given = as_text(column).notna().to_numpy()
    column, other = column[given], other[given]
    if role in ("time", "end"):
        a, b = read_times(column), read_times(other)
        if not (a.faults or b.faults):
            return a.aware == b.aware and np.array_equal(a.micros, b.micros)
    if role in ("lat", "lon") and np.array_equal(as_numbers(column), as_numbers(other)):
        return True
    return as_text(column).equals(as_text(other))


def _are_mostly(cells: pd.Series, pattern: str) -> bool:
    found = matches(without_gaps(sample(cells)).dropna(), pattern)
    return 2 * int(found.sum()) > len(found)


def _is_date(cells: pd.Series) -> bool:
    return bool(matches(sample(cells), _DATE).all())


def is_clock(cells: pd.Series) -> bool:
    """Tell whether most of a column is clock times with no date."""
    return _are_mostly(cells, _CLOCK) and not _are_mostly(cells, _HAS_DATE)


def _starts_with_wkt(cells: pd.Series) -> bool:
    return any(isinstance(c, str) and re.match(_WKT, c) for c in cells.head(20))
