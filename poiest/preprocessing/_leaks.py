"""Telling whether held-out rows were really held out."""

import numpy as np
import pandas as pd

from poiest._data.queries import FittedTargetsError, OverlapError
from poiest._data.rows import Rows
from poiest._data.sequences import Sequences
from poiest._data.table import CheckinTable
from poiest._engine.targets import N_TRAIN
from poiest._primitives.time import NO_TIME


def usable_past(
    table: CheckinTable, rows: Rows, past: Sequences, n_fitted: int
) -> tuple[np.ndarray, OverlapError | None]:
    """Return the flat indices of ``past`` that the rows do not repeat, and any leak."""
    owner, time = past.owner, rows.checkins.time
    first = np.full(len(past.users), np.iinfo(np.int64).max)
    np.minimum.at(first, rows.user, time)
    if (past.time < first[owner]).all():
        return np.arange(len(owner)), None
    last = np.full(len(past.users), NO_TIME)
    np.maximum.at(last, owner, past.time)
    copy, older = rows.matches(past), time < last[rows.user]
    if (unseen := older & (copy < 0)).any():
        leak = _saw_the_future(table, int(np.argmax(unseen)))
    elif older.any() or _are_fitted(table, copy >= 0, past, n_fitted):
        leak = _saw_the_targets(table, copy >= 0)
    else:
        return np.arange(len(owner)), None
    # In a table that was not split in order, a tie may have come first too.
    leak.follows = time > last[rows.user]
    return np.delete(np.arange(len(owner)), copy[copy >= 0]), leak


def _are_fitted(
    table: CheckinTable, matched: np.ndarray, past: Sequences, n_fitted: int
) -> bool:
    """Tell fitted rows from held-out ones that happen to repeat a fitted one."""
    n_train = table.frame.attrs.get(N_TRAIN)
    if n_train == n_fitted:
        return False
    if n_train == n_fitted - len(table) and matched.all():
        return True
    triples = pd.DataFrame({"user": past.owner, "poi": past.poi, "time": past.time})
    return bool(matched.mean() > max(0.5, 2 * triples.duplicated().mean()))


def _saw_the_future(table: CheckinTable, position: int) -> OverlapError:
    return OverlapError(
        f"Held-out {table.row_label(position)} is older than a fitted check-in of the "
        "same user, so the model saw the future.",
        "Split in time order: split_last or split_by_time, or in a search "
        "cv=LeaveLastOut(), cv=TemporalSplit() or GroupKFold over users.",
        row=table.label(position),
    )


def _saw_the_targets(table: CheckinTable, matched: np.ndarray) -> OverlapError:
    return FittedTargetsError(
        f"The model was fitted on {matched.sum():,} of these {len(matched):,} check-ins, "
        "so its figures would flatter it.",
        "Split with split_last or split_by_time, and fit on the training rows alone.",
        row=table.label(int(np.argmax(matched))),
    )
