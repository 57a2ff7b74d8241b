"""Put the parsed tables together, and account for every row and file that is left out."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from poiest._primitives.people import ONE_PERSON
from poiest._primitives.text import TEXT, as_text
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning
from poiest.io._cells import NO_PLACE, UNTIMED, Rejection, Table
from poiest.io._columns import check_named, find_column
from poiest.io._errors import counted, mention
from poiest.io._formats import unread
from poiest.io._options import Options, as_list
from poiest.io._own_columns import with_own_types
from poiest.io._parts import Parts
from poiest.io._users import check_one_person

_MAX_LISTED = 100  # pandas copies attrs at every operation
_LEFT_OUT = {
    "n_not_visits": ("entry that is no visit", "entries that are no visits"),
    "n_not_fixes": ("entry that is no GPS fix", "entries that are no GPS fixes"),
    NO_PLACE: ("entry that has no place", "entries that have no place"),
    "n_not_pois": ("entry that is no POI", "entries that are no POIs"),
    UNTIMED: ("entry that has no time", "entries that have no time"),
}


def usable_rows(
    table: Table, columns: dict[str, Any], placeless: np.ndarray, options: Options
) -> pd.DataFrame:
    """Return the parsed and the kept columns, without bad rows or those of no place."""
    check_named([table], options.kept, "keep")
    kept = {
        name: table.cells.iloc[:, find_column(table, name)[0]] for name in options.kept
    }
    arrays = {name: getattr(c, "array", c) for name, c in (columns | kept).items()}
    frame = pd.DataFrame(arrays, table.cells.index, copy=False)
    bad = table.rejected()
    table.left_out[NO_PLACE] += int((placeless & ~bad).sum())
    return frame[~(bad | placeless)] if (bad | placeless).any() else frame


def concat(
    tables: Sequence[Table], frames: Sequence[pd.DataFrame], options: Options
) -> pd.DataFrame:
    """Return the rows of all parts in order, with the columns that hold anything."""
    filled = [i for i, frame in enumerate(frames) if len(frame)] or [0]
    tables = [tables[i] for i in filled]
    frames = [frames[i].infer_objects() for i in filled]
    if "time" in options.schema.names:
        _check_one_kind_of_time(tables, frames)
        if not options.one_person:
            check_one_person(tables, frames)
    result = frames[0] if len(frames) == 1 else _concat(frames)
    if not result.index.is_monotonic_increasing:
        result = result.sort_index()
    roles = [role for role in options.schema.names if _is_wanted(result, role)]
    own = [c for c in result if c in options.kept or c not in options.schema.names]
    columns = {role: result[role] for role in roles}
    columns |= with_own_types(result[own], tables)
    return pd.DataFrame(columns, copy=False).reset_index(drop=True)


def _is_wanted(frame: pd.DataFrame, role: str) -> bool:
    """Tell whether a column holds anything, or shows the shape of a table of no rows."""
    if role not in frame or role == "geometry":
        return False
    if frame.empty:
        return role not in ("utc_offset", "device")
    return bool(frame[role].notna().any())


def with_user(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a table that has a user column, constant if it had none."""
    if "user" not in frame:
        frame.insert(0, "user", pd.Series(ONE_PERSON, frame.index, TEXT))
    return frame


def _concat(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Join frames without letting ids of different types meet as floats."""
    for role in ("user", "poi"):
        if len({frame[role].dtype for frame in frames if role in frame}) > 1:
            frames = [f.assign(**{role: as_text(f[role])}) for f in frames]
    for role in ("private", "closed"):
        if any(role in frame for frame in frames):
            # In a catalogue, False would vouch for a place or reopen it.
            unsaid = {role: False if "time" in frames[0] else None}
            frames = [f if role in f else f.assign(**unsaid) for f in frames]
    return pd.concat(frames)


def _check_one_kind_of_time(
    tables: Sequence[Table], frames: Sequence[pd.DataFrame]
) -> None:
    aware = [frame["time"].dt.tz is not None for frame in frames]
    if any(aware) and not all(aware):
        zone = Argument("timezone")
        raise InputError(
            f"The times of {tables[aware.index(True)].source} have a time zone, but "
            f"those of {tables[aware.index(False)].source} have none.",
            mention("Read the files one at a time, and give the zone with {}.", zone),
            column="time",
            parameter="timezone",
        )


def report(
    result: pd.DataFrame, parts: Parts, options: Options, *, may_be_empty: bool = False
) -> pd.DataFrame:
    """Raise for bad rows, or record in ``attrs`` and in warnings what was left out.

    A table of POIs should come first, since its bad rows explain others.
    """
    notes = [warning for table in parts.tables for warning in table.warnings]
    notes += _report_bad_rows(result, parts.tables, options)
    left_out = sum((table.left_out for table in parts.tables), Counter[str]())
    entries = " and ".join(counted(n, *_LEFT_OUT[kind]) for kind, n in left_out.items())
    if result.empty and not may_be_empty:
        only = f", only {entries}" if entries else ""
        problem = f"{parts.tables[-1].source} has no {options.schema.noun}{only}."
        raise InputError(problem, "Check that it is the right file.")
    if left_out:
        result.attrs.update({kind: int(n) for kind, n in left_out.items()})
        notes.append(InputWarning(f"Left out {entries}."))
    for note in notes + _report_files(result, parts):
        warn(note)
    return result


def _report_files(result: pd.DataFrame, parts: Parts) -> list[InputWarning]:
    notes = []
    reasons = parts.damaged.items()
    if damaged := [{"file": f, "line": None, "reason": why} for f, why in reasons]:
        skipped = [*damaged, *result.attrs["skipped"]][:_MAX_LISTED]
        result.attrs.update(n_skipped_files=len(damaged), skipped=skipped)
        problem = f"Skipped {counted(len(damaged), 'damaged file')}."
        notes.append(InputWarning(f"{problem} {damaged[0]['reason']}"))
    if files := [source.name for source in parts.passed_over]:
        result.attrs.update(n_passed_over=len(files), passed_over=files[:_MAX_LISTED])
        problem = f"Passed over {counted(len(files), 'other file')}, such as"
        kinds = (unread.refusal(s, by_content=False) for s in parts.passed_over)
        cure = ["If you want one of them, name it.", *filter(None, kinds)][:2]
        notes.append(InputWarning(f"{problem} {files[:3]}.", " ".join(map(str, cure))))
    return notes


class _BadRow(NamedTuple):
    table: Table
    label: int
    rejection: Rejection

    def reason(self) -> str:
        cells = self.rejection.cells
        if cells.name is None:
            return self.rejection.problem
        value = cells.loc[[self.label]].tolist()[0]
        text = "" if pd.isna(value) is True else " ".join(str(value)[:60].split())
        if not text:
            return f"column {cells.name!r} is empty"
        return f"column {cells.name!r}: {text!r} {self.rejection.problem}"

    def as_dict(self) -> dict[str, Any]:
        file, line = self.table.place(self.label)
        return {"file": file, "line": line, "reason": self.reason()}


def _first_bad_rows(table: Table) -> list[_BadRow]:
    first: dict[int, Rejection] = {}
    for rejection in table.rejections:
        for label in rejection.cells.index[:_MAX_LISTED]:
            first.setdefault(label, rejection)
    return [_BadRow(table, label, first[label]) for label in sorted(first)]


def _report_bad_rows(
    result: pd.DataFrame, tables: list[Table], options: Options
) -> list[InputWarning]:
    count = sum(int(table.rejected().sum()) for table in tables)
    listed = [row for table in tables for row in _first_bad_rows(table)][:_MAX_LISTED]
    if options.on_bad_rows == "skip":
        result.attrs.update(n_skipped=count, skipped=[row.as_dict() for row in listed])
    if not count:
        return []
    table, label, (cells, _, own_cure) = listed[0]
    first = f"{table.locate(label)}: {listed[0].reason()}"
    where: dict[str, Any] = {"column": cells.name, "row": table.place(label)[1]}
    rows, cure = counted(count, "bad row"), as_list(own_cure)
    if result.empty:
        first += f", and no row of {tables[-1].source} is usable"
    elif options.on_bad_rows == "skip":
        return [InputWarning(f"Skipped {rows}. The first is {first}.", **where)]
    elif options.on_bad_rows == "error":
        cure += [f", or skip {rows} with ", Argument("on_bad_rows", "skip")]
    raise InputError(f"{first}.", [*cure, "."], **where)
