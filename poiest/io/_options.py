"""The arguments of the readers, checked."""

import re
import zoneinfo
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from poiest._primitives.parameters import BOOLEAN, check_parameter
from poiest._primitives.time_parsing import UNITS
from poiest.exceptions import Argument, InputError
from poiest.io._errors import mention
from poiest.io._names import Schema

FORMATS = {"snap", "tsmc2014", "yuan", "getnext", "recbole", "libcity"}
_PAIRS = ("time", "end")  # these may be a date column and a clock column


def as_list(choice: object) -> list[Any]:
    """Return the columns that one value of ``columns`` names."""
    if choice is None:
        return []
    return list(choice) if isinstance(choice, list | tuple) else [choice]


@dataclass(frozen=True)
class Options:
    """What the caller asked for. The fields are the readers' parameters."""

    schema: Schema
    columns: Mapping[str, Any] = field(default_factory=dict)
    keep: Any = None
    format: str | None = None
    dayfirst: bool | None = None
    time_format: str | None = None
    timezone: str | None = None
    on_bad_rows: str | None = None  # None where the reader cannot skip
    encoding: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        check_parameter("format", self.format, [FORMATS, None])
        check_parameter("dayfirst", self.dayfirst, [*BOOLEAN, None])
        check_parameter("keep", self.keep, [list, tuple, str, None])
        for name in ("time_format", "timezone", "encoding", "sheet"):
            check_parameter(name, getattr(self, name), [str, None])
        _check_columns(self.columns, self.schema)
        _check_keep(self.kept, self.schema)
        for name, (attempt, cure) in _TRIALS.items():
            try:
                if (value := getattr(self, name)) is not None:
                    attempt(value)
            except (LookupError, ValueError, OSError, re.error) as error:
                raise _not_allowed(name, value, cure) from error

    @property
    def chosen(self) -> list[Any]:
        """Every column that ``columns`` names."""
        return [name for choice in self.columns.values() for name in as_list(choice)]

    @property
    def kept(self) -> list[Any]:
        """The further columns to carry through."""
        return as_list(self.keep)

    @property
    def by_position(self) -> bool:
        """Whether ``columns`` describes a file with no header."""
        return bool(self.chosen) and all(isinstance(n, int) for n in self.chosen)

    @property
    def one_person(self) -> bool:
        """Whether the caller says that all rows are one person's."""
        return self.columns.get("user", "") is None


def _not_allowed(name: str, value: object, cure: Any) -> InputError:
    return InputError([Argument(name, value), " is not allowed."], cure, parameter=name)


def _check_columns(columns: Mapping[str, Any], schema: Schema) -> None:
    if not isinstance(columns, Mapping) or not set(columns) <= set(schema.names):
        problem = f" must map some of {', '.join(schema.names)} to columns."
        cure = mention("Write it as {}.", Argument("columns", {"lat": "your_column"}))
        raise InputError([Argument("columns"), problem], cure, parameter="columns")
    for role, choice in columns.items():
        names = as_list(choice)
        plain = all(isinstance(name, str | int) for name in names)
        if not plain or len(names) > (2 if role in _PAIRS else 1):
            advice = "Give one column or, for a time, a date column and a clock column."
            raise _not_allowed("columns", {role: choice}, advice)


def _check_keep(kept: list[Any], schema: Schema) -> None:
    for name in kept:
        if not isinstance(name, str | int):
            raise _not_allowed("keep", [name], "Give the names of columns.")
        if name in schema.names and name not in ("geometry", "session", "device"):
            cure = f"Leave it out: {name!r} is read whenever the file has it."
            raise _not_allowed("keep", [name], cure)


def _try_pattern(pattern: str) -> object:
    if "%" not in pattern:
        raise ValueError(pattern)
    return pd.to_datetime(["0"], format=pattern, errors="coerce")


# The options that a library judges, by raising, and the cure for each.
_TRIALS: dict[str, tuple[Callable[[str], object], str]] = {
    "time_format": (
        lambda value: value in UNITS or _try_pattern(value),
        f"Give one of {list(UNITS)}, or a strptime pattern such as '%d/%m/%Y %H:%M'.",
    ),
    "timezone": (
        lambda name: name == "local" or zoneinfo.ZoneInfo(name),
        "Give 'UTC', 'local' or a name such as 'America/Chicago'.",
    ),
    "encoding": (
        lambda name: b"a".decode(name, "ignore"),
        "Give a name such as 'utf-8', 'cp1252', 'gbk' or 'shift_jis'.",
    ),
}
