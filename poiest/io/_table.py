"""A table while it is read: parsing its cells, and recording the rows that are left out."""

import ast
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from poiest._primitives.text import (
    TEXT,
    as_numbers,
    as_text,
    extract,
    has_any,
    matches,
    to_arrow,
)
from poiest._primitives.time_parsing import offset_minutes
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning, Text, mention
from poiest.io._options import ReadOptions, as_list, key
from poiest.io._sources import File, unreadable

NO_PLACE, UNTIMED = "n_without_place", "n_without_time"
MAX_LISTED = 100  # rows or files in attrs, which pandas copies at every operation

_LINES = 2**32  # a row's label is its file's number times this, plus its line
_CHUNK_ROWS = 50_000  # held as Python objects at a time
_LEFT_OUT = {
    "n_not_visits": ("entry that is no visit", "entries that are no visits"),
    "n_not_fixes": ("entry that is no GPS fix", "entries that are no GPS fixes"),
    "n_not_pois": ("entry that is no POI", "entries that are no POIs"),
    NO_PLACE: ("entry that has no place", "entries that have no place"),
    UNTIMED: ("entry that has no time", "entries that have no time"),
}

_GAPS = r"(?i)^(na|n/a|nan|nat|null|none|<na>|#n/a|\\n|-)$"
_TRUE = r"(?i)^(true|yes|y|t|1|1\.0|wahr|vrai)$"
FALSE = r"(?i)^(false|no|n|f|0|0\.0|falsch|faux)$"
_WHOLE = r"-?(?:0|[1-9]\d*)"
SHUT = (
    r"(?i)^((permanently|temporarily)?[ _]?closed[ _]?(permanently|temporarily|down)?"
    r"|inactive|out of business)\s*($|[-:(,])"
)
OPEN = r"(?i)^(open|operational|operating|active)$"
_MAX_LITERAL = 10_000  # characters of a Python list or dict in a cell
# JSON, or a Python dict or list of them. Its first quote tells which.
_STRUCTURE = re.compile(r"""\s*(\[?\s*\{|\[(?=\s*"))\s*(?P<quote>["'])""")
_ARRAY = re.compile(r"array\((\[[^\[\]]*\]),\s*dtype=\w+\)")  # as NumPy prints a list
# An item of a list as Python, NumPy or DuckDB prints it.
_ITEM = re.compile(r"""(["'])(.{1,200}?)\1(?=,|$|\s+["'])|([^,\s][^,]*)""")
_AS_CLOCK = r"^[+-](\d\d?:\d\d|(0\d|1[0-4])(00|30|45))$"
_ROUNDED_ID = r"^\d[.,]\d+[eE]\+\d+$"

# No leading zero or plus, as in a postcode or a telephone number, and no comma that
# may separate thousands.
_NUMBER = r"^-?(0|[1-9]\d*)(\.\d+([eE][+-]?\d+)?|[eE][+-]\d+|,\d\d?|,\d{4,})?$"
_THOUSANDS = {".": "[, ]", ",": "[. ]"}


def counted(count: int, one: str, many: str | None = None) -> str:
    """Return a count with its noun."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


@dataclass(frozen=True)
class Conventions:
    """What a format settles that its cells do not show."""

    unit: str = "line"  # what a message calls a row
    columns: Mapping[str, Any] = field(default_factory=dict)  # where the table has them
    timezone: str | None = None  # as the argument, for a format that needs it
    naive_is_utc: bool = False
    true_zones: bool = False  # so that no argument may overrule them
    from_device: bool = False  # so that the times' offsets are local
    may_be_people: tuple[str, ...] | None = None  # the only such columns, if known
    supplement: bool = False  # it repeats a period of other files of its export
    points_are_places: bool = False  # so that coordinates stand in for a missing id
    unreadable_ids: bool = False  # so that each place needs a name
    row_per_category: bool = False  # so that a POI may be listed several times
    has_osm_tags: bool = False  # and its ids, which a node and a way may share
    typed: bool = False  # so that text which looks like a number is still text
    crs: str | None = None  # of the geometry
    pois_suffix: str | None = None  # of the table of POIs that lies beside the file


PHONE_EXPORT = Conventions(
    "entry", naive_is_utc=True, true_zones=True, from_device=True, may_be_people=()
)


class Rejection(NamedTuple):
    """Rows that are bad for one reason."""

    cells: pd.Series  # those at fault, or just their rows if it has no name
    problem: str
    cure: Text

    def reason(self, label: int) -> str:
        """Say what is wrong with one of the rows."""
        if self.cells.name is None:
            return self.problem
        value = self.cells.loc[[label]].tolist()[0]
        text = "" if pd.isna(value) is True else " ".join(str(value)[:60].split())
        if not text:
            return f"column {self.cells.name!r} is empty"
        return f"column {self.cells.name!r}: {text!r} {self.problem}"


@dataclass
class FileTable:
    """The rows of one or more files, and the record of what they have lost.

    Rows are labelled by their file and line, in a way that sorts them.
    """

    cells: pd.DataFrame
    files: dict[int, tuple[str, Conventions]]  # each one's name, by its number
    conventions: Conventions
    warnings: list[InputWarning] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # entries with no row
    rejections: list[Rejection] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)  # about files with no rows

    @classmethod
    def of(cls, file: File, cells: pd.DataFrame, rules: Conventions) -> "FileTable":
        """Make the table of a file from cells that are indexed by their line."""
        cells = cells.set_axis(cells.index.astype(np.int64) + file.number * _LINES)
        return cls(cells, {file.number: (file.name, rules)}, rules, file.warnings)

    @classmethod
    def joined(cls, tables: Sequence["FileTable"], cells: pd.DataFrame) -> "FileTable":
        """Make a table of rows that come from several, with all their records."""
        return cls(
            cells,
            {number: file for t in tables for number, file in t.files.items()},
            tables[0].conventions,
            [warning for table in tables for warning in table.warnings],
            sum((table.left_out for table in tables), Counter()),
            [rejection for table in tables for rejection in table.rejections],
            {name: value for table in tables for name, value in table.attrs.items()},
        )

    @property
    def source(self) -> str:
        """The name of the file, or of the first of them."""
        return next(iter(self.files.values()))[0]

    @property
    def file_numbers(self) -> np.ndarray:
        """The number of the file that each row comes from."""
        return self.cells.index.to_numpy() // _LINES

    def label(self, line: int) -> int:
        """Return the label of a line in the first file."""
        return next(iter(self.files)) * _LINES + line

    def adopt(self, **conventions: Any) -> None:
        """Change some conventions, which only the cells have shown."""
        self.conventions = replace(self.conventions, **conventions)

    def locate(self, label: int) -> tuple[str, int]:
        """Return the words that name a row in a message, and its line."""
        number, line = divmod(int(label), _LINES)
        name, conventions = self.files[number]
        return f"{name}, {conventions.unit} {line}", line

    def reject(
        self,
        bad: np.ndarray,
        problem: str,
        cells: pd.Series | None = None,
        cure: Text = "Correct it",
    ) -> None:
        """Record why the rows that a mask marks are unusable, quoting their cells."""
        if bad.any():
            at_fault = pd.Series(index=self.cells.index) if cells is None else cells
            self.rejections.append(Rejection(at_fault[bad], problem, cure))

    def rejected(self) -> np.ndarray:
        """Return the mask of the bad rows."""
        bad = np.zeros(len(self.cells), dtype=bool)
        for rejection in self.rejections:
            bad |= self.cells.index.isin(rejection.cells.index)
        return bad

    def warn(self, problem: Text, cure: Text = "", **fields: Any) -> None:
        """Record a warning, to be given if the table is read to the end."""
        self.warnings.append(InputWarning(problem, cure, **fields))

    def leave_out(self, rows: np.ndarray, kind: str) -> None:
        """Drop and count the rows that a mask marks, which are not bad."""
        self.left_out[kind] += int(rows.sum())
        self.cells = self.cells[~rows] if rows.any() else self.cells

    def error(
        self, cells: pd.Series, problem: Text, cure: Text, parameter: str
    ) -> InputError:
        """Return an error about the first of some cells, which skipping would not cure."""
        where, line = self.locate(cells.index[0])
        start = f"{where}: column {cells.name!r}: {str(cells.iloc[0])!r} "
        words = [start, *as_list(problem)]
        return InputError(words, cure, column=cells.name, row=line, parameter=parameter)

    def report(self, options: ReadOptions, *, may_be_empty: bool = False) -> None:
        """Raise for bad rows, or record in ``attrs`` and in warnings what was left out."""
        self._report_bad_rows(options)
        left_out = +self.left_out  # without its zeros
        entries = " and ".join(counted(n, *_LEFT_OUT[k]) for k, n in left_out.items())
        if self.cells.empty and not may_be_empty:
            only = f", only {entries}" if entries else ""
            problem = f"{self.source} has no {options.schema.noun}{only}."
            raise InputError(problem, "Check that it is the right file.")
        if left_out:
            self.attrs.update(left_out)
            self.warn(f"Left out {entries}.")
        for warning in self.warnings:
            warn(warning)

    def _report_bad_rows(self, options: ReadOptions) -> None:
        first: dict[int, Rejection] = {}
        for rejection in self.rejections:
            for label in rejection.cells.index[:MAX_LISTED].tolist():
                first.setdefault(label, rejection)
        count = len(set().union(*(r.cells.index.tolist() for r in self.rejections)))
        if options.on_bad_rows == "skip":
            skipped = self.attrs.get("skipped", [])
            for label in sorted(first):
                number, line = divmod(label, _LINES)
                name, reason = self.files[number][0], first[label].reason(label)
                skipped.append({"file": name, "line": line, "reason": reason})
            self.attrs.update(n_skipped=count, skipped=skipped[:MAX_LISTED])
        if not count:
            return
        (where, line), rejection = self.locate(min(first)), first[min(first)]
        problem = f"{where}: {rejection.reason(min(first))}"
        fields: dict[str, Any] = {"column": rejection.cells.name, "row": line}
        rows, cure = counted(count, "bad row"), as_list(rejection.cure)
        if self.cells.empty:
            problem += f", and no row of {self.source} is usable"
        elif options.on_bad_rows == "skip":
            return self.warn(f"Skipped {rows}. The first is {problem}.", **fields)
        elif options.on_bad_rows == "error":
            cure += [f", or skip {rows} with ", Argument("on_bad_rows", "skip")]
        raise InputError(f"{problem}.", [*cure, "."], **fields)


def text_cells(
    rows: Sequence[Any], lines: Sequence[int], columns: Sequence[Any] | None = None
) -> pd.DataFrame:
    """Return rows, which are sequences or dicts, as columns of text."""
    return pd.DataFrame(rows, lines, columns, dtype=object).astype(TEXT)


def numbered_cells(
    file: File,
    rows: Iterable[tuple[int, Any]],
    n_bytes: int,
    columns: Sequence[Any] | None = None,
) -> tuple[pd.DataFrame, int]:
    """Return `text_cells` of a stream of numbered rows, and how many were None."""
    rows, frames, count, names = iter(rows), [], 0, set(columns or ())
    while chunk := dict(islice(rows, _CHUNK_ROWS)):
        count += len(chunk)
        found = {number: row for number, row in chunk.items() if row is not None}
        names.update(*() if columns else found.values())
        file.check_shape(count, len(names), n_bytes)
        with unreadable(file.name, (UnicodeError,), "Correct that escape."):
            frames.append(text_cells(list(found.values()), list(found), columns))
    cells = pd.concat(frames or [text_cells([], [], columns)]).astype(TEXT)
    return cells, count - len(cells)


def typed_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a frame with numbered rows, whose index of labels has become columns."""
    if frame.index.names == [None] and frame.index.dtype.kind == "O":
        frame = frame.rename_axis("index")
    levels = [name for name in frame.index.names if name and name not in frame]
    cells = frame.reset_index(levels) if levels else frame
    return cells.set_axis(pd.RangeIndex(1, len(cells) + 1))


def drop_blank(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that have any text."""
    blank: pd.Index = pd.RangeIndex(len(cells))  # positions
    for i in range(cells.shape[1]):
        column = cells.iloc[:, i] if i == 0 else cells.iloc[blank, i]
        if (blank := blank[np.flatnonzero(as_text(column).isna())]).empty:
            return cells
    return cells.drop(cells.index[blank])


def without_gaps(cells: pd.Series) -> pd.Series:
    """Return a column in which blanks and marks such as ``NA`` or ``null`` are gaps."""
    if cells.dtype.kind in "biufM":
        return cells
    text = as_text(cells)
    gaps = matches(text, _GAPS)
    return text.mask(gaps) if gaps.any() else text


def parse_ids(table: FileTable, cells: pd.Series) -> pd.Series:
    """Return ids, in which a whole number that was stored as a float is whole again."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return parse_ids(table, cells.astype(object)).astype(object).astype("category")
    kind = pd.api.types.infer_dtype(cells)
    if kind in ("floating", "mixed-integer-float"):
        floats = cells if cells.dtype.kind == "f" else cells.astype(float)
        ids, rounded = _from_floats(floats)
    elif kind in ("string", "mixed", "mixed-integer", "decimal", "empty"):
        ids, rounded = _from_text(as_text(cells))
    else:  # in which a nullable type must not outlast the gaps
        return cells if isinstance(cells.dtype, np.dtype) else cells.astype(object)
    problem = "is an id that was rounded when it was stored as a float"
    table.reject(rounded, problem, cells, "Export the ids as text")
    return ids


def _from_text(ids: pd.Series) -> tuple[pd.Series, np.ndarray]:
    if not has_any(ids, ".,"):
        return ids, np.zeros(len(ids), dtype=bool)
    # A comma is a decimal one only if it is in every id; "3,0" may be a grid's cell.
    mark = "," if matches(ids.dropna(), rf"^{_WHOLE},0$").all() else r"\."
    whole = ids.str.replace(rf"^({_WHOLE}){mark}0+$", r"\1", regex=True)
    return whole, matches(ids, _ROUNDED_ID)


def _from_floats(cells: pd.Series) -> tuple[pd.Series, np.ndarray]:
    numbers = as_numbers(cells)
    exact_below = 2.0 ** {2: 11, 4: 24}.get(cells.dtype.itemsize, 53)
    rounded = np.abs(numbers) >= exact_below
    if (numbers % 1 > 0).any():
        return cells, rounded
    whole = pd.Series(np.where(rounded, np.nan, numbers), cells.index).astype("Int64")
    return whole.astype(object) if whole.hasnans else whole.astype(np.int64), rounded


def parse_flags(
    table: FileTable, cells: pd.Series, role: str, *, keep_gaps: bool
) -> Any:
    """Return true and false. A gap is false or, in a catalogue, says nothing."""
    text = as_text(without_gaps(cells))
    true = matches(text, _TRUE)
    bad = ~true & ~matches(text, FALSE) & text.notna().to_numpy()
    table.reject(bad, "is neither true nor false", cells, or_leave_out(role))
    gaps = text.isna().to_numpy()
    return pd.arrays.BooleanArray(true, gaps) if keep_gaps and gaps.any() else true


def are_flags(cells: pd.Series) -> bool:
    """Tell whether a column has nothing but true, false and gaps."""
    given = as_text(without_gaps(cells)).dropna()
    return bool(matches(given, f"{_TRUE}|{FALSE}").all())


def as_closures(cells: pd.Series) -> pd.Series:
    """Return "true" for venues that have closed, from a flag, a status or a date.

    A flag whose name says open, as Yelp's ``is_open`` does, means the opposite.
    """
    text, name = as_text(without_gaps(cells)), key(cells.name)
    true, false = matches(text, _TRUE), matches(text, FALSE)
    if re.fullmatch("(is|still)?(open|active|operating)", name):
        true, false = false, true
    true, false = true | matches(text, SHUT), false | matches(text, OPEN)
    if re.search("date|closed(on|at)", name) or matches(text, r"^\d{4}-\d\d").any():
        dated = matches(text, r"\d") & ~false
        later = text.str[:10] > f"{pd.Timestamp.now():%Y-%m-%d}"
        ahead = matches(text, r"^\d{4}-") & later.to_numpy(bool)
        true, false = true | (dated & ~ahead), false | ahead | text.isna().to_numpy()
    return text.mask(true, "true").mask(false, "false")


def split_point(text: pd.Series) -> dict[str, pd.Series]:
    """Return the two halves of ``lat,lon``."""
    return dict(extract(text, r"(?s)^(?P<lat>[^,]*),?(?P<lon>.*)").items())


def per_value(cells: pd.Series, read: Callable[[Any], Any]) -> list[Any]:
    """Apply a function to each cell, once for each distinct text. A gap is None."""
    if cells.dtype == object:  # which may hold lists
        return [read(None if pd.isna(cell) is True else cell) for cell in cells]
    codes, distinct = pd.factorize(cells)
    results = [*map(read, distinct), read(None)]
    return [results[code] for code in codes.tolist()]


def decoded(cell: Any) -> Any:
    """Return the list or dict that a cell spells in JSON or in Python, or else the cell."""
    if not isinstance(cell, str) or not (start := _STRUCTURE.match(cell)):
        return cell
    parse = json.loads if start["quote"] == '"' else ast.literal_eval
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return parse(_ARRAY.sub(r"\1", cell[:_MAX_LITERAL].strip()))
    return cell


def labels_in(cell: Any, separator: str = ";") -> list[str]:
    """Return the categories in a cell, each before those that it is a kind of.

    >>> labels_in("['Dining > Cafes', 'Bakery']"), labels_in("[pub, bar]")
    (['Cafes', 'Dining', 'Bakery'], ['pub', 'bar'])
    """
    cell = decoded(cell)
    if isinstance(cell, dict):  # as the APIs of Foursquare and Yelp give them
        cell = cell.get("name") or cell.get("title")
    if isinstance(cell, list | tuple | np.ndarray):
        return [label for item in cell for label in labels_in(item)]
    text = "" if cell is None else str(cell).strip()
    if text[:1] + text[-1:] == "[]":
        labels = [quoted or bare for _, quoted, bare in _ITEM.findall(text[1:-1])]
    else:
        labels = re.split(separator, text)
    steps = (step.strip() for label in labels for step in label.split(" > ")[::-1])
    return [step for step in steps if step]


def join_labels(labels: Iterable[str]) -> str | None:
    """Return several categories as one cell."""
    return "; ".join(dict.fromkeys(labels)) or None


def parse_categories(cells: pd.Series) -> pd.Series:
    """Return categories as text, in which a list has become ``Cafe; Bakery``."""
    if cells.dtype != object or pd.api.types.infer_dtype(cells) != "mixed":
        cells = as_text(cells)
        if not (has_any(cells, "[") and matches(cells, r"^\[").any()):
            return cells
    joined = per_value(cells, lambda cell: join_labels(labels_in(cell)))
    return as_text(pd.Series(joined, cells.index, TEXT, cells.name))


def or_leave_out(role: str) -> Text:
    """Return the cure for a bad cell in a column that check-ins can do without."""
    return mention("Correct it or leave the column out with {}", columns={role: None})


def offsets_in(cells: pd.Series) -> np.ndarray:
    """Read minutes from ``+05:30``, or from hours, minutes or seconds by their size."""
    if cells.dtype.kind == "m":
        return cells.dt.total_seconds().to_numpy() / 60
    codes, distinct = pd.factorize(cells)
    text = as_text(pd.Series(distinct)).str.replace("\N{MINUS SIGN}", "-")
    text = text.str.replace(r"^(UTC|GMT|Z)$", "0", regex=True)
    text = text.str.replace(r"^(UTC|GMT)\s*", "", regex=True)
    numbers = as_numbers(text)
    size = np.abs(numbers)
    scale = np.select([size <= 14, size < 3600, size < 3.6e6], [60, 1, 1 / 60], 1 / 6e4)
    minutes = np.where(matches(text, _AS_CLOCK), offset_minutes(text), numbers * scale)
    return np.append(minutes.round(6), np.nan)[codes]


def are_offsets(minutes: Any) -> np.ndarray:
    """Mark the minutes by which some clock is ahead of UTC."""
    return (np.abs(minutes) <= 14 * 60) & (minutes % 15 == 0)


def with_own_types(
    frame: pd.DataFrame, tables: Sequence[FileTable]
) -> dict[Any, pd.Series]:
    """Return the further columns of some tables, with the types that they show."""
    if all(table.conventions.typed for table in tables):
        return {name: _without_objects(cells) for name, cells in frame.items()}
    decimal = decimal_mark(tables) if frame.shape[1] else None
    return {name: with_own_type(cells, decimal) for name, cells in frame.items()}


def _without_objects(cells: pd.Series) -> pd.Series:
    """Give whole numbers and flags that have gaps a nullable type."""
    kind = pd.api.types.infer_dtype(cells) if cells.dtype == object else None
    return cells.convert_dtypes() if kind in ("integer", "boolean") else cells


def decimal_mark(tables: Sequence[FileTable]) -> str | None:
    """Return the point or the comma, if the first rows clearly use just one."""
    heads = [table.cells.head(100) for table in tables]
    columns = [c for head in heads for _, c in head.items() if c.dtype == TEXT]
    decimals = {mark: rf"^\s*-?\d+[{mark}](\d\d?|\d{{4,}})\s*$" for mark in _THOUSANDS}
    marks = [m for m in decimals if any(matches(c, decimals[m]).any() for c in columns)]
    return marks[0] if len(marks) == 1 else None


def with_own_type(cells: pd.Series, decimal: str | None = None) -> pd.Series:
    """Return text as numbers or as flags if every cell is one, and else as text."""
    if cells.dtype != TEXT:
        return cells
    text = without_gaps(cells)
    given = text.notna().to_numpy()
    if not given.any():
        return as_text(cells)
    if matches(text, "(?i)^(true|false)$")[given].all():
        flags = pd.Series(matches(text, "^[tT]"), cells.index, name=cells.name)
        return flags if given.all() else flags.astype("boolean").where(given)
    text = without_thousands(text.str.replace("\N{MINUS SIGN}", "-"), decimal)
    numbers = _exact_numbers(text) if matches(text, _NUMBER)[given].all() else None
    if numbers is None:
        return as_text(cells)
    return pd.Series(numbers, cells.index, name=cells.name)


def without_thousands(text: pd.Series, decimal: str | None) -> pd.Series:
    """Return numbers without the marks that group their digits, if those are known."""
    if decimal is None:
        return text
    group, fraction = _THOUSANDS[decimal], rf"([{decimal}]\d+)?"
    number = matches(text, rf"^-?(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+){fraction}$")
    plain = text.str.replace(group, "", regex=True).str.replace(",", ".")
    return text.mask(number, plain)


def _exact_numbers(text: pd.Series) -> np.ndarray | None:
    """Return numbers, or None if they would round long ids or merge 1.1 and 1.10."""
    if matches(text, r"^-?\d{1,18}$").all():
        return np.array(to_arrow(text).cast(pa.int64()))
    numbers = as_numbers(text)
    spellings = text.str.replace(r"[.,]0+$", "", regex=True).nunique()
    if matches(text, r"^-?\d{16}").any() or spellings > pd.Series(numbers).nunique():
        return None
    return numbers


def parse_accuracy(table: FileTable, cells: pd.Series) -> np.ndarray:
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
