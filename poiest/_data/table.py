"""A caller's table of check-ins, read and checked one column at a time."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from poiest._primitives.ids import as_ids
from poiest._primitives.time import parse_times

REQUIRED = ("user", "poi", "time", "lat", "lon")
OPTIONAL = ("category", "name")


def as_pandas(X: Any) -> pd.DataFrame:
    """Return a pandas, Polars or Arrow table as a pandas DataFrame."""
    if isinstance(X, pd.DataFrame):
        return X
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(
            f"Expected a table of check-ins with the columns {', '.join(REQUIRED)}, "
            f"got {type(X).__name__}. Pass a pandas, Polars or Arrow table."
        )
    return frame.to_pandas()


class CheckinTable:
    """Checked, read-only access to the columns of ``X``.

    ``columns`` maps our column names to the caller's.
    """

    def __init__(
        self,
        X: Any,
        columns: Mapping[str, Any] | None = None,
        *,
        allow_empty: bool = False,
    ) -> None:
        self.frame = as_pandas(X)
        self.names = {role: role for role in REQUIRED + OPTIONAL}
        self.mapped = dict(columns or {})
        if unknown := [role for role in self.mapped if role not in self.names]:
            raise ValueError(
                f"The keys of columns= must be among {list(self.names)}, got "
                f"{unknown[0]!r}. Write it as columns={{'user': 'your_column'}}."
            )
        self.names.update(self.mapped)
        if not len(self) and not allow_empty:
            raise ValueError("The table of check-ins is empty. Pass at least one row.")

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, role: str) -> bool:
        return self.names[role] in self.frame.columns

    def describe(self, role: str) -> str:
        """Name a column for a message."""
        return f"Column {self.names[role]!r}"

    def row_label(self, position: int) -> str:
        """Name a row for a message, by its index label and position."""
        label = self.frame.index[position : position + 1].tolist()[0]
        return f"row {label!r}" + ("" if label == position else f" (iloc {position})")

    def refuse(self, role: str, bad: np.ndarray, problem: str) -> None:
        """Raise for the first row that ``bad`` marks, if any."""
        if bad.any():
            first = int(np.argmax(bad))
            value = self.column(role).iloc[first : first + 1].tolist()[0]
            more = f" (first of {bad.sum():,} such rows)" if bad.sum() > 1 else ""
            raise ValueError(
                f"{self.describe(role)}, {self.row_label(first)}: "
                f"{value!r}{more} {problem}" + ("" if problem[-1] == "?" else ".")
            )

    def column(self, role: str) -> pd.Series:
        """Return a column as the caller gave it."""
        if role not in self:
            raise ValueError(
                f"{self.describe(role)} is missing; the table has "
                f"{list(self.frame.columns)}. Add it, or name yours with "
                f"columns={{{role!r}: 'your_column'}}."
            )
        values = self.frame[self.names[role]]
        if values.ndim > 1:
            raise ValueError(f"{self.describe(role)} occurs twice. Keep one.")
        return values

    def optional(self, role: str) -> pd.Series | None:
        """Return a column that may be absent."""
        return self.column(role) if role in self else None

    def ids(self, role: str) -> tuple[np.ndarray, pd.Index]:
        """Return each row's position among the distinct ids, and those ids."""
        codes, distinct = pd.factorize(self.column(role).array)
        values = np.asarray(distinct)
        blank = codes < 0
        if values.dtype == object and (empty := np.flatnonzero(values == "")).size:
            blank |= codes == empty[0]
        self.refuse(role, blank, "is a missing id. Fill it in or drop the row")
        return codes, as_ids(distinct, self.describe(role))

    @cached_property
    def times(self) -> tuple[np.ndarray, bool]:
        """Microseconds, and whether they are instants rather than clock readings."""
        return parse_times(self.column("time"), partial(self.refuse, "time"))

    def coordinates(self, *, required: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Return latitudes and longitudes; NaN marks a gap if not ``required``."""
        if not required and "lat" not in self and "lon" not in self:
            return np.full(len(self), np.nan), np.full(len(self), np.nan)
        lat, lon = (self._degrees(role, required) for role in ("lat", "lon"))
        self.refuse(
            "lat", np.abs(lat) > 90, "is outside [-90, 90]. Are lat and lon swapped?"
        )
        self.refuse(
            "lon",
            np.abs(lon) > 180,
            "is outside [-180, 180]. Give degrees, with west negative",
        )
        return lat, lon

    def _degrees(self, role: str, required: bool) -> np.ndarray:
        given = self.column(role)
        if given.dtype == np.float64:
            degrees = given.to_numpy()
        else:
            numbers = pd.to_numeric(given.astype(object), errors="coerce")
            degrees = numbers.to_numpy(dtype=float, na_value=np.nan)
            not_number = np.isnan(degrees) & given.notna().to_numpy()
            self.refuse(role, not_number, "is not a number. Give decimal degrees")
        if required:
            self.refuse(
                role, np.isnan(degrees), "is missing. Fill it in or drop the row"
            )
        return degrees
