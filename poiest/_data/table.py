"""A caller's table, read and checked one column at a time."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from poiest._primitives.geo import centres
from poiest._primitives.ids import Ids, as_ids
from poiest._primitives.moments import plain_time
from poiest._primitives.people import ONE_PERSON, Trace, find_suspects
from poiest._primitives.text import TEXT, as_array, as_text_column
from poiest._primitives.time import MINUTE, NO_TIME
from poiest._primitives.time_parsing import parse_times
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning, Text, mention

ROLES = (
    "user",
    "poi",
    "time",
    "lat",
    "lon",
    "category",
    "name",
    "end",
    "utc_offset",
    "private",
    "session",
)
_FLAGS = {"true": 1, "yes": 1, "y": 1, "t": 1, "1": 1, "1.0": 1}
_FLAGS |= {"false": 0, "no": 0, "n": 0, "f": 0, "0": 0, "0.0": 0, "": 0}
_LATITUDE = re.compile(r"latitude|(^|[\W_])lat($|[\W_])|^geom", re.IGNORECASE)
_FEW_ROWS = 1_000
EMPTY = "The table is empty."
_FILL = "Fill it in or drop the row."


def as_pandas(X: Any) -> pd.DataFrame:
    """Return a pandas, GeoPandas, Polars or Arrow table as a pandas DataFrame."""
    if isinstance(X, pd.DataFrame):
        return _without_geometry(X) if hasattr(type(X), "active_geometry_name") else X
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame) and frame.implementation.is_polars():
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        cure = "Pass a pandas, Polars or Arrow table."
        if isinstance(frame, nw.LazyFrame):
            cure = "Load it into memory first, as with .compute() in Dask."
        elif isinstance(X, str) or hasattr(X, "__fspath__"):
            cure = "Read the file first, as with read_checkins."
        raise TypeError(f"Expected a table, got {type(X).__name__}. {cure}")
    return frame.to_pandas()


def as_labels(values: Any) -> np.ndarray:
    """Return values as text: a whole number without its ".0", a list joined by "; "."""
    return np.array([_as_label(value) for value in values], dtype=object)


def _as_label(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return "; ".join(map(_as_label, value))
    return str(int(value) if isinstance(value, float) and value % 1 == 0 else value)


def as_flags(column: Any) -> np.ndarray:
    """Return 1 for true, 0 for false or a gap, and -1 for anything else."""
    if column.dtype == bool:
        return np.asarray(column, dtype=np.int64)
    codes, distinct = pd.factorize(column)
    meaning = [_FLAGS.get(str(value).strip().lower(), -1) for value in distinct]
    return np.array([*meaning, 0])[codes]


def take_rows(X: Any, positions: np.ndarray) -> Any:
    """Return some rows of a table, as a table of the same kind."""
    if isinstance(X, pd.DataFrame):
        return X.take(positions)
    frame = nw.from_native(X)
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    return frame[positions].to_native()


def _without_geometry(X: Any) -> pd.DataFrame:
    """Replace a GeoDataFrame's geometry by degrees; a shape counts as its centre."""
    if X.active_geometry_name is None:
        return pd.DataFrame(X)
    plain = pd.DataFrame(X).drop(columns=X.active_geometry_name)
    points = X.geometry
    if (points.geom_type.dropna() != "Point").any():
        in_degrees = X.crs is None or X.crs.is_geographic
        x, y = centres(points.to_numpy(), in_degrees=in_degrees)
        points = type(points).from_xy(x, y, crs=X.crs)
    if X.crs is not None:
        points = points.to_crs(4326)
    elif points.x.abs().max() > 180 or points.y.abs().max() > 90:
        problem = "The GeoDataFrame has no CRS, and its coordinates are not degrees."
        cure = "Name its CRS with set_crs."
        raise InputError(problem, cure, column=X.active_geometry_name)
    return plain.assign(lat=points.y.to_numpy(), lon=points.x.to_numpy())


class CheckinTable:
    """Checked, read-only access to the columns of ``X``.

    ``columns`` maps roles to the caller's column names, or to None to leave one out.
    A level of the index counts as a column. ``where`` names the table in messages,
    if it is not the check-ins.
    """

    def __init__(
        self,
        X: Any,
        columns: Mapping[str, Any] | None = None,
        *,
        allow_empty: bool = False,
        where: str | None = None,
    ) -> None:
        self.frame = frame = as_pandas(X)
        names = frame.columns
        names = as_array(names.array) if names.dtype == TEXT else names
        labels = [*names.tolist(), *frame.index.names]
        self._describe(labels, len(frame), columns, where)
        if not len(self) and not allow_empty:
            raise InputError(EMPTY, "Pass at least one row.")

    def _describe(
        self,
        labels: Iterable[Any],
        length: int,
        columns: Mapping[str, Any] | None,
        where: str | None,
    ) -> None:
        self._labels, self._length = set(labels) - {None}, length
        self._ids: dict[str, tuple[np.ndarray, pd.Index]] = {}
        self.mapped, self.where = dict(columns or {}), where
        if unknown := [role for role in self.mapped if role not in ROLES]:
            allowed = f" must be among {list(ROLES)}, got {unknown[0]!r}."
            problem: Text = ["The keys of ", Argument("columns"), allowed]
            cure = mention("Write it as {}.", columns={"user": "your_column"})
            raise InputError(problem, cure, parameter="columns")
        # A column that was given one role does not also play the one it is named after.
        taken = set(self.mapped.values())
        self.names = {role: None if role in taken else role for role in ROLES}
        self.names |= self.mapped

    def __len__(self) -> int:
        return self._length

    def __contains__(self, role: str) -> bool:
        return self.names.get(role, role) in self._labels

    def name(self, role: str) -> Any:
        """Return the caller's name for a column."""
        return role if self.names.get(role) is None else self.names[role]

    def describe(self, role: str) -> str:
        """Name a column for a message."""
        return f"Column {self.name(role)!r}" + (f" of {self.where}" * bool(self.where))

    def label(self, position: int) -> Any:
        """Return a row's index label."""
        return self.frame.index[position : position + 1].tolist()[0]

    def row_label(self, position: int) -> str:
        """Name a row for a message, by its index label and position."""
        label = self.label(position)
        return f"row {label!r}" + ("" if label == position else f" (iloc {position})")

    def refuse(self, role: str, bad: np.ndarray, problem: str, cure: str) -> None:
        """Raise for the first row that ``bad`` marks, if any."""
        if bad.any():
            first = int(np.argmax(bad))
            value = self.column(role).iloc[first : first + 1].tolist()[0]
            more = f" (first of {bad.sum():,} such rows)" if bad.sum() > 1 else ""
            cell = f"{self.describe(role)}, {self.row_label(first)}"
            text = f"{cell}: {value!r}{more} {problem}"
            raise InputError(text, cure, column=self.name(role), row=self.label(first))

    def column(self, role: str) -> pd.Series:
        """Return a column as the caller gave it."""
        name = self.name(role)
        if role not in self:
            others = list(self.frame.columns)
            problem = f"{self.describe(role)} is missing; the table has {others}."
            example = {role: "your_column"}
            cure = mention("Add it, or name yours with {}.", columns=example)
            if role == "poi" and "lat" in self:
                cure.append(" For GPS fixes, find visits first, with VisitFinder.")
            raise InputError(problem, cure if role in ROLES else "Add it.", column=name)
        if name not in self.frame.columns:
            return pd.Series(self.frame.index.get_level_values(name), self.frame.index)
        values = self.frame[name]
        if values.ndim > 1:
            problem = f"{self.describe(role)} occurs twice."
            raise InputError(problem, "Keep one.", column=name)
        return values

    def values(self, role: str) -> np.ndarray:
        """Return a column as an array, which is of objects where NumPy has no type."""
        return as_array(self.column(role).array)

    def optional(self, role: str) -> pd.Series | None:
        """Return a column that may be absent."""
        return self.column(role) if role in self else None

    def check_mapped(self) -> None:
        """Refuse a name in ``columns`` that the table lacks, even an optional one."""
        for role, name in self.mapped.items():
            if name is not None:
                self.column(role)

    def ids(self, role: str) -> tuple[np.ndarray, pd.Index]:
        """Return each row's position among the distinct ids, and those ids."""
        if role not in self._ids:
            try:
                self._ids[role] = self._read_ids(role)
            except TypeError:
                plain = self.column(role).map(pd.api.types.is_hashable).to_numpy(bool)
                self.refuse(role, ~plain, "is not one id.", "Give each a row.")
                raise
        return self._ids[role]

    def _read_ids(self, role: str) -> tuple[np.ndarray, pd.Index]:
        column = self.column(role)
        if 0 < len(self) <= _FEW_ROWS:  # one user's history needs no grouping
            cells = as_array(column.array)
            first, *others = cells.tolist()
            if isinstance(first, str | int) and first != "" and {*others} <= {first}:
                one = np.zeros(len(self), dtype=np.int64)
                if column.dtype == TEXT:
                    return one, pd.Index(as_text_column(cells[:1]), copy=False)
                if isinstance(column.dtype, np.dtype):
                    return one, pd.Index(cells[:1])
        plain = isinstance(column.dtype, np.dtype) and column.dtype.kind != "M"
        codes, distinct = pd.factorize(column.to_numpy() if plain else column.array)
        values = np.asarray(distinct)
        blank = codes < 0
        if values.dtype == object and (empty := np.flatnonzero(values == "")).size:
            blank |= codes == empty[0]
        self.refuse(role, blank, "is a missing id.", _FILL)
        return codes, as_ids(distinct, self.describe(role))

    def labels(self, role: str) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's position among a column's distinct texts, or -1, and those."""
        column = self.column(role)
        try:
            codes, distinct = column.factorize()
        except (TypeError, NotImplementedError):  # cells that list several values
            texts = column.astype(object).map(_as_label, na_action="ignore")
            codes, distinct = texts.mask(texts == "").factorize()
        return codes, as_labels(distinct)

    def labels_at(self, role: str, rows: np.ndarray) -> np.ndarray:
        """Return some cells of a column as text, with None for gaps."""
        cells = self.values(role) if len(self) <= _FEW_ROWS else self.column(role).array
        cells = np.asarray(cells[rows])
        labels = as_labels(cells.tolist())
        labels[pd.isna(cells)] = None
        return labels

    def codes(self, role: str, known: Ids) -> np.ndarray:
        """Return the code of each row's id among known ids, or -1."""
        if len(self) <= _FEW_ROWS:  # grouping so few values would not pay
            with suppress(TypeError):  # `ids` raises a better error
                if (codes := known.find_exactly(self.values(role))) is not None:
                    return codes
        given, ids = self.ids(role)
        return known.find(ids, self.describe(role))[given]

    def users(self, known: Ids | None = None) -> tuple[np.ndarray, pd.Index]:
        """Return `ids` of the users. A table with no user column is one person's."""
        if "user" in self:
            return self.ids("user")
        self.check_one_person(known)
        return np.zeros(len(self), dtype=np.int64), pd.Index([ONE_PERSON])

    def check_one_person(self, known: Ids | None = None) -> None:
        """Refuse a table without users in which another column may be the user."""
        if self.mapped.get("user", "") is None:
            return
        used = {self.names[role] for role in ROLES if role != "user"}
        frame = self.frame
        if frame.index.nlevels > 1 or frame.index.name is not None:
            frame = frame.reset_index(allow_duplicates=True)
        elif frame.index.dtype.kind == "O":  # labels, rather than row numbers
            frame = frame.reset_index(names="the index")
        unused = [column for name, column in frame.items() if name not in used]
        if not unused:
            return
        trace = Trace(
            self.times[0] if "time" in self else np.arange(len(self)),
            *self.coordinates(required=False),
            pd.factorize(self.column("poi"))[0] if "poi" in self else None,
        )
        users = None if known is None else known.index
        likely, possible = find_suspects(unused, trace, users)
        for suspect in (likely or possible)[:1]:
            doubt = "may tell several people apart" if likely else "could be an id"
            problem = f"{self.describe('user')} is missing, but {suspect!r} {doubt}."
            cure: list[str | Argument] = [
                f"Rename it to {self.name('user')!r}, or name it with ",
                Argument("columns", {"user": suspect}),
                ". If the rows are one person's, drop it or add a user column.",
            ]
            if likely:
                raise InputError(problem, cure, column=suspect)
            warn(InputWarning(problem, cure, column=suspect))

    @cached_property
    def times(self) -> tuple[np.ndarray, bool]:
        """Microseconds, and whether they are instants rather than clock readings."""
        column = self.column("time")
        if isinstance(times := column.array, pd.arrays.DatetimeArray):
            moments = times.asi8.view(f"M8[{times.unit}]")
            micros = moments.astype("M8[us]").view(np.int64)
            if micros.min(initial=0) != NO_TIME:
                return micros, times.tz is not None
        return parse_times(column, partial(self.refuse, "time"))

    @property
    def zone(self) -> str | None:
        """The name of the time column's zone, if that gives the rows' local clocks."""
        zone = getattr(self.column("time").dtype, "tz", None)
        name = getattr(zone, "key", None) or getattr(zone, "zone", None)
        return None if "utc_offset" in self or name == "UTC" else name

    def ends(self) -> np.ndarray | None:
        """Return when visits ended, in the kind of `times`; `NO_TIME` marks a gap."""
        if "end" not in self:
            return None
        column, (time, aware) = self.column("end"), self.times
        given = np.flatnonzero(column.notna().to_numpy())
        end = np.full(len(self), NO_TIME)

        def refuse(bad: np.ndarray, problem: str, cure: str) -> None:
            rows = np.zeros(len(self), dtype=bool)
            rows[given[bad]] = True
            self.refuse("end", rows, problem, cure)

        if len(given):
            end[given], end_aware = parse_times(column.iloc[given], refuse)
            differs = np.full(len(given), end_aware != aware)
            problem = "differs from the time in having a time zone or not."
            refuse(differs, problem, "Give both or neither one.")
            cure = "Correct it, or leave it empty."
            refuse(end[given] < time[given], "is before the visit's time.", cure)
        return end

    def utc_offsets(self) -> np.ndarray | None:
        """Return how many microseconds local clocks were ahead of UTC, or NaN."""
        if "utc_offset" not in self:
            return None
        cure = "Give the minutes that local clocks are ahead of UTC."
        minutes = self.numbers("utc_offset", cure)
        self.refuse("utc_offset", np.abs(minutes) > 15 * 60, "is no offset.", cure)
        return minutes * MINUTE

    def coordinates(self, *, required: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Return latitudes and longitudes; NaN marks a gap if not ``required``."""
        if not required and "lat" not in self and "lon" not in self:
            return np.full(len(self), np.nan), np.full(len(self), np.nan)
        lat, lon = self._degrees
        if np.abs(lat).max(initial=0) <= 90 and np.abs(lon).max(initial=0) <= 180:
            return lat, lon
        needed = required | ~(np.isnan(lat) & np.isnan(lon))
        self.refuse("lat", np.isnan(lat) & needed, "is missing.", _FILL)
        self.refuse("lon", np.isnan(lon) & needed, "is missing.", _FILL)
        cure = "Are lat and lon swapped?"
        self.refuse("lat", np.abs(lat) > 90, "is outside [-90, 90].", cure)
        cure = "Give degrees, with west negative."
        self.refuse("lon", np.abs(lon) > 180, "is outside [-180, 180].", cure)
        return lat, lon

    @cached_property
    def _degrees(self) -> list[np.ndarray]:
        return [self.numbers(role, "Give decimal degrees.") for role in ("lat", "lon")]

    def check_no_coordinates(self) -> None:
        """Refuse a table that seems to have coordinates under other names."""
        if "lat" in self or "lat" in self.mapped:
            return
        for name in self.frame.columns:
            if _LATITUDE.search(str(name)):
                problem = (
                    f"{self.describe('lat')} is missing, but the table has {name!r}."
                )
                cure = (
                    "Rename the coordinates to 'lat' and 'lon', or name them with {}."
                )
                example = {"lat": name, "lon": "your_column"}
                raise InputError(problem, mention(cure, columns=example), column=name)

    def numbers(self, role: str, cure: str) -> np.ndarray:
        """Return a column as floats, with NaN for its gaps."""
        if (values := self.values(role)).dtype == np.float64:
            return values
        given = self.column(role)
        parsed = pd.to_numeric(given.astype(object), errors="coerce")
        numbers = parsed.to_numpy(dtype=float, na_value=np.nan)
        not_number = np.isnan(numbers) & given.notna().to_numpy()
        self.refuse(role, not_number, "is not a number.", cure)
        return numbers

    def flags(self, role: str) -> np.ndarray:
        """Return a column of true and false; a gap, or no such column, is false."""
        if role not in self:
            return np.zeros(len(self), dtype=bool)
        flags = as_flags(self.column(role))
        cure = "Give True or False."
        self.refuse(role, flags < 0, "is neither true nor false.", cure)
        return flags > 0


class RecordTable(CheckinTable):
    """A `CheckinTable` of dicts, in which None is a gap and a row's label its position.

    It builds a DataFrame only to word an error.

    Examples
    --------
    >>> table = RecordTable([{"poi": 7, "lat": 48.1}, {"poi": "8"}])
    >>> table.ids("poi")[1].tolist(), table.numbers("lat", "").tolist()
    (['7', '8'], [48.1, nan])
    """

    def __init__(
        self,
        records: Sequence[Mapping[str, Any]],
        columns: Mapping[str, Any] | None = None,
        *,
        where: str | None = None,
    ) -> None:
        keys = {key: None for row in records for key in row if row[key] is not None}
        self.cells = {key: [row.get(key) for row in records] for key in keys}
        self._describe(self.cells, len(records), columns, where)

    @cached_property
    def frame(self) -> pd.DataFrame:  # type: ignore[override]
        return pd.DataFrame(self.cells, range(len(self)))

    def label(self, position: int) -> int:
        return position

    def column(self, role: str) -> pd.Series:
        if role not in self:
            return super().column(role)
        values = self.values(role)
        return pd.Series(values, dtype=values.dtype, copy=False)

    @cached_property
    def times(self) -> tuple[np.ndarray, bool]:
        read = [plain_time(cell) for cell in self.cells.get(self.name("time"), ())]
        kinds = {time and time[1] for time in read}
        if kinds not in ({True}, {False}):
            return super().times
        return np.array([time and time[0] for time in read]), kinds == {True}

    def ids(self, role: str) -> tuple[np.ndarray, pd.Index]:
        cells = self.cells[self.name(role)] if role in self else [None]
        if not all(cell and isinstance(cell, str) for cell in cells):
            return super().ids(role)
        codes: dict[Any, int] = {}
        given = np.array([codes.setdefault(cell, len(codes)) for cell in cells])
        return given, pd.Index(list(codes), dtype=object)

    def values(self, role: str) -> np.ndarray:
        if role not in self:
            return super().values(role)
        cells: list[Any] = self.cells[self.name(role)]
        kinds = set(map(type, cells))
        if role in ("user", "poi") and kinds >= {int, str}:
            cells = [None if cell is None else str(cell) for cell in cells]
        elif kinds == {int} and max(map(abs, cells)) < 2**63:
            return np.array(cells, dtype=np.int64)
        elif kinds == {bool}:
            return np.array(cells)
        elif kinds <= {int, float, type(None)} and role not in ("user", "poi"):
            return np.array(cells, dtype=float)
        return np.fromiter(cells, dtype=object, count=len(cells))
