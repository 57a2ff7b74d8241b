"""A batch of requests, as keywords and a table, before their values are checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from poiest._data.table import CheckinTable, as_pandas
from poiest._primitives.ids import Ids, as_ids
from poiest._primitives.parameters import check_parameter
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning, Text

COLUMNS = (
    "user",
    "at",
    "lat",
    "lon",
    "radius_km",
    "spread_km",
    "exclude_visited",
    "candidates",
    "where",
    "exclude",
    "max_per",
    "novelty",
)
_MOST_LISTED = 100
_NO_ONE = pd.Index([])


@dataclass(frozen=True)
class Keywords:
    """What a call says about all of its requests."""

    at: Any = None
    near: Any = None
    radius_km: Any = None
    spread_km: Any = None
    where: Any = None
    candidates: Any = None
    exclude_visited: Any = False
    exclude: Any = None
    max_per: Any = None
    novelty: Any = None


def request_frame(requests: Any) -> pd.DataFrame:
    """Return a table of requests, or a list of dicts with its cells as they are."""
    try:
        is_list = isinstance(requests, list)
        return pd.DataFrame(requests, dtype=object) if is_list else as_pandas(requests)
    except (OverflowError, TypeError, ValueError) as error:
        problem: Text = [
            Argument("requests"),
            " is neither a table nor a list of dicts.",
        ]
        raise InputError(
            problem, "Give a row for each.", parameter="requests"
        ) from error


def request_table(requests: Any) -> CheckinTable:
    """Open `request_frame`, and check its column names."""
    frame = request_frame(requests)
    table = CheckinTable(frame, allow_empty=True, where="the requests")
    if unknown := [name for name in frame.columns if name not in COLUMNS]:
        raise InputError(
            f"The requests have the column {unknown[0]!r}, which is not among "
            f"{list(COLUMNS)}.",
            "Rename or drop it. The index can hold labels of your own.",
            column=unknown[0],
            parameter="requests",
        )
    return table


class RequestCells:
    """The cells of n requests, and the record of those that are bad."""

    def __init__(
        self, table: CheckinTable | None, keywords: Keywords, on_bad: str = "error"
    ) -> None:
        check_parameter("on_bad_requests", on_bad, [{"error", "skip"}])
        self.table, self.keywords = table, keywords
        self.skips = on_bad == "skip"
        self.users = _NO_ONE  # of each request, once they are known
        self.bad: dict[int, InputError] = {}

    def __len__(self) -> int:
        return len(self.users if self.table is None else self.table)

    def has(self, name: str) -> bool:
        """Tell whether there is a table with a column."""
        return self.table is not None and name in self.table

    def column(self, name: str) -> np.ndarray | None:
        """Return a column of the table, if there are both."""
        if self.table is None or name not in self.table:
            return None
        return self.table.values(name)

    def cells(self, name: str, keyword: Any) -> tuple[np.ndarray, list[Any]]:
        """Return values for a field, and which of them each request has, or -1.

        A request's cell comes first, then the keyword. A `ByUser` keyword has a value
        for each user.
        """
        if isinstance(keyword, ByUser):
            which, values = keyword.positions(self, name), list(keyword.values)
        else:
            which = np.full(len(self), -1 if keyword is None else 0)
            values = [] if keyword is None else [keyword]
        if (column := self.column(name)) is not None:
            given = np.flatnonzero(pd.notna(column))
            which[given] = len(values) + np.arange(len(given))
            values += (pd.Index(column) if column.dtype.kind == "M" else column)[
                given
            ].tolist()
        return which, values

    def reject(self, bad: Any, name: str, problem: Text, cure: Text = "") -> None:
        """Raise for the first of some requests or, if skipping, note them all.

        ``bad`` is a mask or a list of positions.
        """
        for position in bad if isinstance(bad, list) else bad.nonzero()[0].tolist():
            words = [problem] if isinstance(problem, str) else list(problem)
            if self.table is None:
                error = InputError(words, cure, parameter=name)
            else:
                error = InputError(
                    [f"The request in {self.table.row_label(position)}: ", *words],
                    cure,
                    column=name,
                    row=self.table.label(position),
                    parameter="requests",
                )
            if not self.skips:
                raise error
            self.bad.setdefault(position, error)

    def good(self) -> np.ndarray:
        """Return the positions of the requests that are not bad."""
        everyone = np.arange(len(self))
        return np.delete(everyone, list(self.bad)) if self.bad else everyone

    def report(self) -> dict[str, Any]:
        """Warn of skipped requests, and return what a result's ``attrs`` say of them."""
        if not self.skips:
            return {}
        errors = sorted(self.bad.items())[:_MOST_LISTED]
        if errors:
            problem, cure = errors[0][1].parts
            summary = f"Skipped {len(self.bad):,} bad request(s). "
            warn(InputWarning([summary, *problem], cure, parameter="requests"))
        users = self.users.tolist()
        skipped = [
            {"request": error.row, "user": users[i], "reason": str(error)}
            for i, error in errors
        ]
        return {"n_skipped": len(self.bad), "skipped": skipped}


@dataclass(frozen=True)
class ByUser:
    """A keyword that has a value for each user."""

    users: Any
    values: list[Any]

    @classmethod
    def of(cls, given: Mapping[Any, Any] | pd.Series) -> "ByUser":
        """Wrap a dict, or a Series whose index holds the users."""
        return cls(list(given.keys()), [value for _, value in given.items()])

    def positions(self, requests: RequestCells, name: str) -> np.ndarray:
        """Return the position of each request's value."""
        keys = as_ids(self.users, f"{name}=")
        problem: Text = [
            Argument(name),
            " must have exactly one entry for each user, by id",
        ]
        if not keys.is_unique:
            raise InputError([*problem, "."], "Remove the repeats.", parameter=name)
        found = np.full(len(requests), -1)
        named = np.flatnonzero(requests.users.notna())
        found[named] = Ids.of(keys).find_users(requests.users[named], f"{name}=")
        lacking = (found < 0) & (name != "exclude")  # most have nothing to leave out
        if (column := requests.column(name)) is not None:
            lacking &= pd.isna(column)
        if lacking.any():
            user = requests.users[lacking].tolist()[0]
            requests.reject(
                lacking, name, [*problem, f", and lacks {user!r}."], "Add it."
            )
        return found
