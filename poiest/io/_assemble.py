"""Put the parsed columns of one or several tables together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from poiest._primitives.people import ONE_PERSON
from poiest._primitives.text import TEXT, as_text
from poiest.exceptions import Argument, InputError
from poiest.io._cells import NO_PLACE, Table
from poiest.io._columns import check_named, find_column
from poiest.io._options import Options
from poiest.io._own_columns import with_own_types
from poiest.io._users import check_one_person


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
    return (
        role not in ("utc_offset", "device")
        if frame.empty
        else bool(frame[role].notna().any())
    )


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
            frames = [f if role in f else f.assign(**{role: False}) for f in frames]
    return pd.concat(frames)


def _check_one_kind_of_time(
    tables: Sequence[Table], frames: Sequence[pd.DataFrame]
) -> None:
    aware = [frame["time"].dt.tz is not None for frame in frames]
    if any(aware) and not all(aware):
        raise InputError(
            f"The times of {tables[aware.index(True)].source} have a time zone, but "
            f"those of {tables[aware.index(False)].source} have none.",
            [
                "Read the files one at a time, and give the zone with ",
                Argument("timezone"),
                ".",
            ],
            column="time",
            parameter="timezone",
        )
