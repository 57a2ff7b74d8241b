"""What one call asks: its options, and a table whose cells override them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from poiest._data.table import CheckinTable, as_flags, as_pandas
from poiest._primitives.ids import Ids, as_ids
from poiest._primitives.parameters import (
    BOOLEAN,
    Allowed,
    Interval,
    as_number,
    check_parameter,
)
from poiest._primitives.warn import warn
from poiest._questions import OF_A_REQUEST, OPTIONS, QUESTIONS, Option
from poiest.exceptions import Argument, InputError, InputWarning, Text

COLUMNS = ("user", "lat", "lon", *(name for name in OF_A_REQUEST if name != "near"))
_MOST_LISTED = 100
_NO_ONE = pd.Index([])


def check_option(name: str, value: Any, option: Option | None = None) -> None:
    """Refuse a flag, a number or a choice that its row of the table does not allow."""
    option = option or OPTIONS[name]
    is_unlimited = option.kind == "km" and isinstance(value, Real) and value == np.inf
    if (allowed := _allowed(option)) and not is_unlimited:
        check_parameter(name, value, [*allowed, *[None] * option.nullable])


@cache
def _allowed(option: Option) -> Allowed:
    """Return the values of an option, or nothing if it is checked as it is read."""
    if option.low is None:
        others: dict[str, Allowed] = {"flag": BOOLEAN, "on_bad": [{"error", "skip"}]}
        return others.get(option.kind, [])
    kind = Integral if option.kind == "count" else Real
    closed = "right" if option.above_low else "both"
    return [Interval(kind, option.low, option.high, closed)]


def request_table(requests: Any, names: tuple[str, ...] = COLUMNS) -> CheckinTable:
    """Open a table or a list of dicts, whose columns must be among some ``names``."""
    try:
        is_list = isinstance(requests, list)
        frame = pd.DataFrame(requests, dtype=object) if is_list else as_pandas(requests)
    except (OverflowError, TypeError, ValueError) as error:
        words: Text = [Argument("requests"), " is neither a table nor a list of dicts."]
        raise InputError(words, "Give a row for each.", parameter="requests") from error
    if unknown := [name for name in frame.columns if name not in names]:
        problem = f"The requests have the column {unknown[0]!r}, which is not among "
        problem += f"{list(names)}."
        cure = "Rename or drop it. The index can hold labels of your own."
        raise InputError(problem, cure, column=unknown[0], parameter="requests")
    return CheckinTable(frame, allow_empty=True, where="the requests")


def is_by_id(value: Any) -> bool:
    """Tell whether an option of `Requests` has a value for each user or POI."""
    return isinstance(value, pd.Series)


def _by_id(value: Any, kind: str) -> Any:
    """Return an option that is given by user or POI as a Series, and any other as it is."""
    if isinstance(value, pd.Series):
        is_column = isinstance(value.index, pd.RangeIndex) and value.index.name is None
        if kind == "times" and is_column:
            return value.tolist()
        if kind in ("pois", "users") and not any(map(is_list_like, value.head(1))):
            return value.array
    elif isinstance(value, Mapping):
        ids, values = (np.fromiter(part, object) for part in (value, value.values()))
        return pd.Series(values, pd.Index(ids, dtype=object), dtype=object)
    return value


class Requests:
    """The requests of one call, and the record of those that are bad.

    There is one for each row of the ``table`` or, without one, for each of the ``users``.
    ``requests[name]`` is the option that holds for all of them, or None.
    """

    def __init__(
        self, options: Mapping[str, Any], table: CheckinTable | None = None
    ) -> None:
        self.options, self.table = dict(options), table
        self.skips = self["on_bad_requests"] == "skip"
        self.bad: dict[int, InputError] = {}
        # Whether the requests come from several callers, who must not affect each other.
        self.apart = False
        # These two are known once `people_of` has found the histories.
        self.users = _NO_ONE  # of each request
        self.from_memory = False  # whether the call supplied none of the check-ins
        self.names_purpose = False  # set by `ask`; results then get that column

    @classmethod
    def of(
        cls,
        question: str,
        arguments: Mapping[str, Any],
        table: CheckinTable | None = None,
    ) -> Self:
        """Check those of some arguments that are options of a question."""
        options = {}
        for name, option in QUESTIONS[question].options.items():
            value = arguments.get(name, option.default)
            if value is not option.default:
                check_option(name, value, option)
                if name in ("at", "candidates", "exclude"):
                    value = _by_id(value, option.kind)
            options[name] = value
        return cls(options, table)

    def __len__(self) -> int:
        return len(self.users if self.table is None else self.table)

    def __getitem__(self, name: str) -> Any:
        return self.options.get(name)

    def gives(self, name: str) -> bool:
        """Tell whether there is an option or a column of some name."""
        return self[name] is not None or self.column(name) is not None

    def column(self, name: str) -> np.ndarray | None:
        """Return a column of the table, if there are both."""
        if self.table is None or name not in self.table:
            return None
        return self.table.values(name)

    def numbers(self, name: str) -> np.ndarray:
        """Return each request's number: its cell, else the option, else NaN."""
        numbers = np.full(len(self), self[name], dtype=float)
        if (cells := self.column(name)) is None:
            return numbers
        if cells.dtype.kind not in "iuf":
            given, texts = pd.notna(cells), cells
            cells = np.full(len(texts), np.nan)
            cells[given] = [as_number(cell) for cell in texts[given]]
            bad = np.isnan(cells) & given
            self.reject(bad, name, f"Its {name} is not a number.", "Give one, or none.")
        if name not in ("lat", "lon"):  # which are checked together
            self._check_bounds(name, cells)
        return np.where(np.isnan(cells), numbers, cells)

    def _check_bounds(self, name: str, cells: np.ndarray) -> None:
        with suppress(InputError):  # one check, rather than one for each value
            given = cells[~np.isnan(cells)]
            for bound in (given.min(), given.max()) if len(given) else ():
                check_option(name, bound)
            return
        for row in np.flatnonzero(~np.isnan(cells)).tolist():
            try:
                check_option(name, cells[row].item())
            except InputError as error:
                self.reject([row], name, *error.parts)

    def flags(self, name: str) -> np.ndarray:
        """Return each request's flag: its cell, else the option, else False."""
        flags = np.full(len(self), bool(self[name]))
        if (cells := self.column(name)) is None:
            return flags
        plain = cells if cells.dtype != object else np.frompyfunc(str, 1, 1)(cells)
        given, meant = pd.notna(cells), as_flags(plain)
        problem = f"Its {name} is neither true nor false."
        self.reject(given & (meant < 0), name, problem, "Give True or False.")
        return np.where(given, meant > 0, flags)

    def each(self, name: str, read: Callable[[Any, np.ndarray], Any]) -> np.ndarray:
        """Return for each request None, or what ``read`` makes of its value.

        ``read`` gets each value once, with the positions of the requests that have it.
        If it raises an `InputError`, those requests are bad.
        """
        if not self.gives(name):
            return np.full(len(self), None)
        which, values = self._values(name)
        is_shared = self[name] is not None and not is_by_id(self[name])
        found, order = np.full(len(values) + 1, None), np.argsort(which, kind="stable")
        bounds = which[order].searchsorted(np.arange(len(found))).tolist()
        for i, value in enumerate(values):
            askers = order[bounds[i] : bounds[i + 1]]
            try:
                found[i] = read(value, askers)
            except InputError as error:
                if is_shared and i == 0:  # it is no one request's mistake
                    raise
                self.reject(askers.tolist(), name, *error.parts)
        return found[which]

    def _values(self, name: str) -> tuple[np.ndarray, list[Any]]:
        """Return which of some values each request has, or -1, and those values."""
        if is_by_id(option := self[name]):
            which, values = self._positions(option.index, name), option.tolist()
        else:
            values = [] if option is None else [option]
            which = np.full(len(self), len(values) - 1)
        if (column := self.column(name)) is not None:
            given = np.flatnonzero(pd.notna(column))
            cells = (pd.Index(column) if column.dtype.kind == "M" else column)[given]
            position: dict[int, int] = {}  # by identity, as rows often share one list
            for row, cell in zip(given.tolist(), cells.tolist(), strict=True):
                key = row if self.apart else id(cell)  # callers' warnings are their own
                which[row] = position.setdefault(key, len(values))
                if which[row] == len(values):
                    values.append(cell)
        return which, values

    def _positions(self, ids: pd.Index, name: str) -> np.ndarray:
        """Return where each request's user is among the ids that an option goes by."""
        keys = as_ids(ids, f"{name}=")
        problem: Text = [Argument(name), " must have exactly one entry for each user"]
        if not keys.is_unique:
            cure = "Remove the repeats."
            raise InputError([*problem, ", by id."], cure, parameter=name)
        found, named = np.full(len(self), -1), np.flatnonzero(self.users.notna())
        found[named] = Ids.of(keys).find_users(self.users[named], f"{name}=")
        lacking = (found < 0) & (name != "exclude")  # most have nothing to leave out
        if (column := self.column(name)) is not None:
            lacking &= pd.isna(column)
        for user in self.users[lacking][:1].tolist():
            problem = [*problem, f", by id, and lacks {user!r}."]
            self.reject(lacking, name, problem, "Add it.")
        return found

    def reject(self, bad: Any, name: str, problem: Text, cure: Text = "") -> None:
        """Raise for the first of some requests or, if skipping, note them all.

        ``bad`` is a mask or a list of positions.
        """
        for position in bad if isinstance(bad, list) else bad.nonzero()[0].tolist():
            words = [problem] if isinstance(problem, str) else list(problem)
            if self.table is None:
                error = InputError(words, cure, parameter=name)
            else:
                words.insert(0, f"The request in {self.table.row_label(position)}: ")
                row = self.table.label(position)
                error = InputError(
                    words, cure, column=name, row=row, parameter="requests"
                )
            if not self.skips:
                raise error
            self.bad.setdefault(position, error)

    def good(self) -> np.ndarray:
        """Return the positions of the requests that are not bad."""
        everyone = np.arange(len(self))
        return np.delete(everyone, list(self.bad)) if self.bad else everyone

    def skipped(self) -> list[dict[str, Any]]:
        """Return each bad request's label, its user and the reason, in order."""
        users = self.users.tolist()
        return [
            {"request": error.row, "user": users[i], "reason": str(error)}
            for i, error in sorted(self.bad.items())
        ]

    def report(self) -> dict[str, Any]:
        """Warn of skipped requests, and return what a result's ``attrs`` say of them."""
        if self.bad:
            problem, cure = self.bad[min(self.bad)].parts
            summary = f"Skipped {len(self.bad):,} bad request(s). "
            warn(InputWarning([summary, *problem], cure, parameter="requests"))
        return {"n_skipped": len(self.bad), "skipped": self.skipped()[:_MOST_LISTED]}
