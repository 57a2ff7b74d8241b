"""Tell which column of a table plays which role."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from poiest._primitives.text import as_numbers, as_text, matches, sample
from poiest._primitives.time_parsing import read_times
from poiest.exceptions import Argument, InputError
from poiest.io._cells import Table
from poiest.io._errors import FIND_VISITS, UnrelatedFileError, mention
from poiest.io._geometry import holds_geometry
from poiest.io._names import CHECKINS, DATES, MAYBE_OFFSETS, NAMES, key
from poiest.io._options import Options, as_list
from poiest.io._zones import holds_offsets

_CLOCK = r"^\d\d?(:\d\d|\s*[AaPp]\.?[Mm])"
_DATE = r"^(\d+[./-]\d+[./-]\d+|\d{8})([T ]00:00(:00)?)?$"
_A_TIME = r"\d\D+\d|\d{5}|\d\s*[AaPp]\.?[Mm]"


class Roles:
    """The columns of a table by their roles.

    A column that the caller named may belong to the other table, of check-ins or of
    POIs, so `check_named` judges its absence.
    """

    def __init__(self, table: Table, options: Options) -> None:
        self.table, self.options = table, options
        usual = table.conventions.columns.items()
        present = {r: n for r, n in usual if n is None or find_column(table, n)}
        self.named = present | dict(options.columns)
        self.positions: dict[str, list[int]] = {}
        self._taken = {i for role in self.named for i in self._named(role)}
        for role in sorted(options.schema.names, key=lambda role: role != "geometry"):
            self._assign(role)

    def __contains__(self, role: str) -> bool:
        return role in self.positions

    def __getitem__(self, role: str) -> pd.Series:
        return self.columns(role)[0]

    def columns(self, role: str) -> list[pd.Series]:
        """Return the one column of a role, or its date and its clock."""
        return [self._column(i) for i in self.positions[role]]

    def unused(self) -> list[int]:
        """Return the positions of the columns that have no role."""
        used = {i for found in self.positions.values() for i in found}
        return [i for i in range(self.table.cells.shape[1]) if i not in used]

    @property
    def located(self) -> bool:
        """Whether the table has both coordinates, or a geometry."""
        return "geometry" in self or ("lat" in self and "lon" in self)

    @property
    def are_stops(self) -> bool:
        """Whether the rows are visits that have coordinates and an end, but no POI."""
        return "poi" not in self and "end" in self and self.located

    def check_required(self) -> None:
        """Refuse a table that lacks a column that the reader cannot do without."""
        implied = {"lat": self.located, "lon": self.located, "poi": self.are_stops}
        for role in self.options.schema.required:
            if role not in self and not implied.get(role):
                raise self.missing(role)

    def missing(self, role: str) -> UnrelatedFileError:
        """Return the error for a role that no column plays."""
        cure = mention("Name it with {}.", Argument("columns", {role: "your_column"}))
        if role == "poi" and self.options.schema is CHECKINS and self.located:
            cure.append(f" If it is a GPS trace, {FIND_VISITS}")
        return UnrelatedFileError(
            f"No {role} column in {self.table.source}, whose columns are "
            f"{list(self.table.cells.columns)}.",
            cure,
            column=role,
            parameter="columns",
        )

    def _column(self, position: int) -> pd.Series:
        return self.table.cells.iloc[:, position]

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
            raise InputError(
                f"{self.table.source}: several columns are called {self.named[role]!r}.",
                "Rename one in the file.",
                column=self.named[role],
            )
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
        if role == "time":  # a column of days, as a partition is, adds nothing
            days = [i for i in found if keys[i] in DATES and _is_date(self._column(i))]
            found = [i for i in found if i not in days] or found
        return self._only(role, found)

    def _date_and_clock(
        self, role: str, found: list[int], keys: dict[int, str]
    ) -> list[int]:
        """Return the two columns that make up a time, if it is split in two."""
        days = [i for i in keys if keys[i] in DATES] if role == "time" else []
        clocks = [i for i in found if is_clock(self._column(i))]
        dates = [i for i in found if i not in clocks] or days
        if not clocks and days and dates == days:  # the clock may have a vaguer name
            for tier in NAMES["time"][1:]:
                named = [i for i in keys if keys[i] in tier]
                clocks = clocks or [i for i in named if is_clock(self._column(i))]
        return dates + clocks if len(dates) == len(clocks) == 1 else []

    def _fits(self, role: str, position: int) -> bool:
        """Tell whether a column with a vague name has the values of a role."""
        column = self._column(position)
        if role == "utc_offset" and key(column.name) in MAYBE_OFFSETS:
            return holds_offsets(column)
        if role == "end":
            return bool(matches(sample(column), _A_TIME).any())
        return True

    def _geometry(self, keys: dict[int, str]) -> list[int]:
        """Return the column of shapes, unless there are columns of degrees."""
        has_degrees = all(NAMES[r][0] & set(keys.values()) for r in ("lat", "lon"))
        if has_degrees or "lat" in self.named or "lon" in self.named:
            return []
        found = [i for i in keys if keys[i] in NAMES["geometry"][0]]
        found = found or [i for i in keys if holds_geometry(self._column(i))]
        return self._only("geometry", found)

    def _only(self, role: str, found: list[int]) -> list[int]:
        """Refuse to choose between columns that differ."""
        columns = [self._column(i) for i in found]
        if len(found) < 2:
            return found
        fullest = int(np.argmax([as_text(column).count() for column in columns]))
        if all(_repeats(column, columns[fullest], role) for column in columns):
            return [found[fullest]]
        names = [column.name for column in columns]
        pair = ", or name a date and a clock" if role == "time" else ""
        raise InputError(
            f"{self.table.source}: {' and '.join(map(repr, names))} could each be "
            f"the {role}.",
            ["Choose with ", Argument("columns", {role: names[0]}), f"{pair}."],
            column=names[0],
            parameter="columns",
        )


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


def _is_date(cells: pd.Series) -> bool:
    return bool(matches(sample(cells), _DATE).all())


def is_clock(cells: pd.Series) -> bool:
    """Tell whether most of a column is clock times with no date."""
    some = sample(cells)
    clocks = matches(some, _CLOCK) & ~matches(some, r"\d[-/.]\d+[-/.]\d|\s\d{4}$")
    return 2 * int(clocks.sum()) > len(some)


def find_column(table: Table, name: object) -> list[int]:
    """Return the positions of the columns called ``name``, exactly or else loosely."""
    header = list(table.cells.columns)
    exact = [i for i, label in enumerate(header) if label == name]
    return exact or [i for i, label in enumerate(header) if key(label) == key(name)]


def check_named(tables: Sequence[Table], names: Sequence[Any], parameter: str) -> None:
    """Refuse a column that an argument names and that none of the tables has."""
    for name in names:
        if not any(find_column(table, name) for table in tables):
            sources = " or ".join(table.source for table in tables)
            header = [label for table in tables for label in table.cells.columns]
            raise InputError(
                [Argument(parameter), f" names {name!r}, which is not in {sources}."],
                f"Choose among {header}.",
                column=name,
                parameter=parameter,
            )
