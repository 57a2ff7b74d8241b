"""What the readers of apps' exports share."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from poiest._primitives.text import TEXT, matches
from poiest._primitives.time_column import NO_TIME
from poiest._primitives.time_parsing import read_times
from poiest.io._cells import Table
from poiest.io._errors import FIND_VISITS, UnrelatedFileError
from poiest.io._names import CHECKINS, FIXES, POIS
from poiest.io._options import Options
from poiest.io._sources import Source

_CURES = {
    CHECKINS.noun: "Read it with read_checkins.",
    POIS.noun: "Read it with read_pois.",
    FIXES.noun: f"To find visits, {FIND_VISITS}",
}


@dataclass(frozen=True)
class Export:
    """How to recognise and read the files that one app writes."""

    name: str
    suffixes: tuple[str, ...]
    signs: tuple[bytes, ...]  # patterns that are all found in the first bytes
    readers: Mapping[str, Callable[[Source, Options], Table]]  # by the schema's noun
    file_name: str = ""  # a pattern that is found in it

    def recognises(self, source: Source) -> bool:
        """Tell whether a file is this export."""
        return (
            source.suffix in self.suffixes
            and bool(re.search(self.file_name, source.path.name))
            and all(re.search(sign, source.head) for sign in self.signs)
        )

    def refusal(self, source: Source, options: Options) -> UnrelatedFileError:
        """Return the error that sends a file to the reader that it is for."""
        held = next(iter(self.readers))
        return UnrelatedFileError(
            f"{source.name} holds {self.name} {held}, not {options.schema.noun}.",
            _CURES[held],
        )


def dig(entry: Any, *keys: str) -> Any:
    """Return a nested value, or None if any step to it is missing."""
    for key in keys:
        entry = entry.get(key) if isinstance(entry, dict) else None
    return entry


def objects(value: Any) -> list[dict[str, Any]]:
    """Return the objects in what should be a list of them."""
    return [v for v in value if isinstance(v, dict)] if isinstance(value, list) else []


def epochs_as_iso(text: pd.Series, unit: str, mark: str = "") -> pd.Series:
    """Rewrite the epochs among ISO times, as an app's older entries have them."""
    epochs = np.flatnonzero(matches(text, r"^\d+$"))
    if not len(epochs):
        return text
    micros = read_times(text.iloc[epochs], time_format=unit).micros
    iso = pd.Series(
        micros[micros != NO_TIME].view("datetime64[us]").astype(str), dtype=TEXT
    )
    text = text.copy()
    text.iloc[epochs[micros != NO_TIME]] = (iso + mark).array
    return text
