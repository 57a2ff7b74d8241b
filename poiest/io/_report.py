"""Account for every row and file that is not in the result."""

from collections import Counter
from typing import Any, NamedTuple

import pandas as pd

from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning
from poiest.io._cells import (
    NO_FIX,
    NO_PLACE,
    NO_POI,
    NO_VISIT,
    UNTIMED,
    Rejection,
    Table,
)
from poiest.io._errors import counted
from poiest.io._formats import unread
from poiest.io._options import Options
from poiest.io._parts import Parts

_MAX_LISTED = 100  # pandas copies attrs at every operation
_LEFT_OUT = {
    NO_VISIT: ("entry that is no visit", "entries that are no visits"),
    NO_FIX: ("entry that is no GPS fix", "entries that are no GPS fixes"),
    NO_PLACE: ("entry that has no place", "entries that have no place"),
    NO_POI: ("entry that is no POI", "entries that are no POIs"),
    UNTIMED: ("entry that has no time", "entries that have no time"),
}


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
    if damaged := [
        {"file": file, "line": None, "reason": why}
        for file, why in parts.damaged.items()
    ]:
        skipped = [*damaged, *result.attrs["skipped"]][:_MAX_LISTED]
        result.attrs.update(n_skipped_files=len(damaged), skipped=skipped)
        problem = f"Skipped {counted(len(damaged), 'damaged file')}."
        notes.append(InputWarning(f"{problem} {damaged[0]['reason']}"))
    if files := [source.name for source in parts.passed_over]:
        result.attrs.update(n_passed_over=len(files), passed_over=files[:_MAX_LISTED])
        problem = (
            f"Passed over {counted(len(files), 'other file')}, such as {files[:3]}."
        )
        kinds = (unread.refusal(s, by_content=False) for s in parts.passed_over)
        advice = next((f" {kind}" for kind in kinds if kind), "")
        notes.append(
            InputWarning(problem, f"If you want one of them, name it.{advice}")
        )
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
    first, rows = (
        f"{table.locate(label)}: {listed[0].reason()}",
        counted(count, "bad row"),
    )
    where: dict[str, Any] = {"column": cells.name, "row": table.place(label)[1]}
    cure: list[str | Argument] = (
        [own_cure] if isinstance(own_cure, str) else [*own_cure]
    )
    if result.empty:
        first += f", and no row of {tables[-1].source} is usable"
    elif options.on_bad_rows == "skip":
        return [InputWarning(f"Skipped {rows}. The first is {first}.", **where)]
    elif options.on_bad_rows == "error":
        cure += [f", or skip {rows} with ", Argument("on_bad_rows", "skip")]
    raise InputError(f"{first}.", [*cure, "."], **where)
