"""Telling whether held-out rows were really held out."""

import numpy as np
import pandas as pd

from poiest._data.rows import Rows
from poiest._data.sequences import FittedTargetsError, OverlapError, Sequences
from poiest._data.table import CheckinTable
from poiest._engine.targets import N_TRAIN
from poiest._primitives.time import NO_TIME


def usable_past(
    table: CheckinTable, rows: Rows, past: Sequences, n_fitted: int
) -> tuple[np.ndarray, OverlapError | None]:
    """Return the flat indices of ``past`` that serve as history, and any leak.

    Those are the check-ins that are no strays, and that the rows do not repeat.
    """
    counted = np.arange(len(past.poi))
    counted = counted if past.stray is None else counted[~past.stray]
    last = np.full(len(past.users), NO_TIME)
    np.maximum.at(last, past.owner[counted], past.time[counted])
    time, last = rows.checkins.time, last[rows.user]
    if (time > last).all():
        return counted, None
    copy, older = rows.matches(past), time < last
    matched, new = copy >= 0, copy < 0
    mostly_fitted = _are_fitted(table, matched, past, n_fitted)
    # Fit leaves out a row that is far from its private POI, which is then unknown.
    if mostly_fitted and (rows.checkins.poi[new] >= past.n_known).all():
        new[:] = False
    if (unseen := older & new).any():
        leak = _saw_the_future(table, int(np.argmax(unseen)))
    elif older.any() or mostly_fitted:
        leak = _saw_the_targets(table, matched)
    else:
        return counted, None
    # In a table that was not split in order, a tie may have come first too.
    leak.follows = new & (time > last)
    return np.setdiff1d(counted, copy[matched], assume_unique=True), leak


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
