"""A table on its way in, and the record of its bad rows."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

TEXT = pd.StringDtype("pyarrow", na_value=np.nan)


def as_text(cells: pd.Series) -> pd.Series:
    """Return cells as trimmed text in one Unicode form, blank ones as missing."""
    text = cells.astype(TEXT).str.strip()
    accented = text.str.contains(r"[^\x00-\x7f]")
    if accented.any():
        plain = text[accented].str.normalize("NFC")
        plain = plain.str.replace("[\xa0\u202f]", " ", regex=True)  # no-break spaces
        text = text.mask(accented, plain)
    return text.mask(text == "")


def as_numbers(cells: pd.Series) -> pd.Series:
    """Return cells as floats, NaN where they are not numbers."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.astype(float)
    # No coordinate or epoch has a thousands separator, so a comma is a decimal one.
    text = as_text(cells).str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
    valid = text.str.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
    return text.where(valid).astype("float64[pyarrow]").astype(float)


@dataclass
class Table:
    """The cells of a file, indexed by the number of the line that they start on."""

    source: str
    cells: pd.DataFrame
    unit: str = "line"
    _problems: list[pd.Series] = field(default_factory=list, init=False)

    def locate(self, line: object) -> str:
        """Name a place in the file, for a message."""
        return f"{self.source}, {self.unit} {line}"

    def reject(
        self, bad: pd.Series, reason: str, cells: pd.Series | None = None
    ) -> None:
        """Record why the rows marked `bad` are unusable, quoting their `cells`."""
        lines = bad.index[bad.to_numpy(dtype=bool)]
        if lines.empty:
            return
        reasons = pd.Series(reason, index=lines, dtype=TEXT)
        if cells is not None:
            values = as_text(cells.loc[lines]).str[:40].str.replace("\n", " ")
            column = f"column {cells.name!r}"
            reasons = (f"{column}: '" + values + f"' {reason}").fillna(
                f"{column} is empty"
            )
        self._problems.append(reasons)

    def problems(self) -> pd.Series:
        """Return the first problem of each bad row, by line."""
        if not self._problems:
            return pd.Series([], index=self.cells.index[:0], dtype=TEXT)
        reasons = pd.concat(self._problems)
        return reasons[~reasons.index.duplicated()].sort_index()
