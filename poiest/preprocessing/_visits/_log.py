"""Whom a finder knows, their stays, and the places of those."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from poiest._data.forgotten import Forgotten
from poiest._data.sequences import Sequences
from poiest._primitives.ids import Ids
from poiest._primitives.time import MINUTE, NO_TIME
from poiest._primitives.time_column import far_off
from poiest.preprocessing._visits._input import Batch
from poiest.preprocessing._visits._places import Places
from poiest.preprocessing._visits._rows import Fixes, Spans, Stays
from poiest.preprocessing._visits._stays import Window
from poiest.preprocessing._visits._traces import Revision, Traces, changes


class Update(NamedTuple):
    """What a finder has learned, and the stays that it gained and lost on the way."""

    log: "Log"
    places: Places
    added: Stays
    withdrawn: Stays


@dataclass(frozen=True, repr=False)
class Log:
    """The users, and their stays with a ``poi`` each. Methods change nothing."""

    aware: bool = False  # whether times are instants
    users: pd.Index = field(default_factory=lambda: pd.Index([], dtype=str))
    stays: Stays = field(default_factory=Stays.empty)
    poi: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    traces: Traces = field(default_factory=Traces)
    forgotten: Forgotten = field(default_factory=Forgotten)

    @classmethod
    def of_sequences(cls, X: Sequences, places: Places, has_utc_offset: bool) -> Self:
        """Return the log of the check-ins that came from a finder, with all days settled."""
        user, poi = X.owner.astype(np.int32), X.pois.ids.to_numpy()[X.poi]
        end = np.full_like(X.time, NO_TIME) if X.end is None else X.end
        offset = (X.clock - X.time) / (MINUTE if has_utc_offset else np.nan)
        xyz, n_fixes = X.pois.xyz[X.poi], np.zeros_like(end)
        stays = Stays(user, X.time, end, xyz, n_fixes, offset.astype(np.float32))
        seen = Spans(user, X.time, np.maximum(X.time, end)).united(~NO_TIME)
        open_since = np.full(len(X.users), NO_TIME)
        open_since[seen.user] = seen.end + 1
        traces = Traces.of(Fixes.empty(), seen, open_since)
        log = cls(X.aware, X.users, stays, poi, traces)
        ours = places.counts(log.visits())
        return replace(log, stays=stays[ours], poi=poi[ours])

    def taking(
        self, batch: Batch, window: Window, open_days: int
    ) -> tuple[Self, Revision]:
        """Add a batch's users and fixes, and say how it revises the stays."""
        rows, position = batch.rows, np.empty(0, dtype=np.int64)
        is_old = np.zeros(len(rows), dtype=bool)
        if len(self.forgotten):
            is_old = self.forgotten.covers(batch.users[rows.user], rows.time)
        if is_old.any():
            rows, position = rows[~is_old], np.flatnonzero(~is_old)
        present = np.bincount(rows.user, minlength=len(batch.users)) > 0
        users, codes = Ids.of(self.users).extended(
            batch.users[present], "The user column"
        )
        code = np.zeros(len(batch.users), np.int32)
        code[present] = codes
        rows = replace(rows, user=code[rows.user])
        traces = self.traces.with_users(len(users))
        if isinstance(rows, Stays):
            restated = np.isin(self.stays.user, rows.user)
            restated[restated] = np.isin(self.stays[restated].key, rows.key)
            rows = rows[np.unique(rows.key, return_index=True)[1]]
            revision = Revision(*changes(self.stays, restated, rows), {})
        else:
            traces, revision = traces.extended(rows, self.stays, window, open_days)
        if is_old.any():
            left_out = {why: position[at] for why, at in revision.left_out.items()}
            left_out["of forgotten users"] = np.flatnonzero(is_old)
            revision = revision._replace(left_out=left_out)
        aware = batch.aware if len(rows) else self.aware
        return replace(self, aware=aware, users=users.index, traces=traces), revision

    def revised(
        self, places: Places, revision: Revision | None = None, *, serial: bool = False
    ) -> Update:
        """Place a revision's stays, and those whose venue has become someone's own."""
        withdrawn = _is_in(self.poi, places.turned_away)
        added = self.stays[np.flatnonzero(withdrawn)]
        if revision is not None:
            added = revision.added + added[~revision.withdrawn[withdrawn]]
            withdrawn = withdrawn | revision.withdrawn
        added, gone = added[added.order()], np.flatnonzero(withdrawn)
        places = places.learn(added, self.users, serial=serial)
        poi = places.describe(added, self.users)["poi"].to_numpy()
        touched = pd.unique(np.concatenate([poi, self.poi[gone]]) if len(gone) else poi)
        if len(kept := np.flatnonzero(~withdrawn)):
            poi = np.concatenate([self.poi[kept], poi])
        log = replace(self, stays=self.stays[kept] + added, poi=poi)
        if len(gone):
            theirs = np.isin(log.stays.user, self.stays.user[gone])
            places = places.after_withdrawal(self.visits(gone), log.visits(theirs))
        places = log.judging(places, None if serial or revision is None else touched)
        return Update(log, places, added, self.stays[gone])

    def judging(self, places: Places, touched: np.ndarray | None = None) -> Places:
        """Decide which places are private; of the listed ones, only those ``touched``."""
        listed = places.table["listed"].to_numpy()
        due = listed if touched is None else listed & places.ids.isin(touched)
        visits = self.visits(_is_in(self.poi, places.ids[due]))
        return places.judged(np.flatnonzero(due | ~listed), visits)

    def without_users(self, users: pd.Index) -> Self:
        """Remove users, and keep their old fixes from being taken again."""
        code = Ids.of(self.users).find_users(users, "The list of users")
        gone = np.isin(np.arange(len(self.users)), code)
        if not gone.any():
            return self
        spans = (
            Spans(self.stays.user, self.stays.time, self.stays.end) + self.traces.seen
        )
        # A wrong clock must not keep them from starting anew, so it covers only its own rows.
        is_far, ends_far = np.split(far_off(np.append(spans.time, spans.end)), 2)
        end = np.where(
            ends_far & ~is_far, spans.time, np.maximum(spans.time, spans.end)
        )
        last, far = np.full(len(self.users), NO_TIME), is_far & gone[spans.user]
        np.maximum.at(last, spans.user[~is_far], end[~is_far])
        forgotten = self.forgotten.with_users(self.users[gone], last[gone]).with_users(
            self.users[spans.user[far]], end[far], since=spans.time[far]
        )
        return replace(
            self,
            users=self.users[~gone],
            stays=self.stays.without_users(gone),
            poi=self.poi[~gone[self.stays.user]],
            traces=self.traces.without_users(gone),
            forgotten=forgotten,
        )

    def visits(self, rows: np.ndarray | slice = slice(None)) -> pd.DataFrame:
        """Return the ``poi`` and ``user`` of some stays."""
        users = self.users[self.stays.user[rows]]
        return pd.DataFrame({"poi": self.poi[rows], "user": users})


def _is_in(poi: np.ndarray, ids: pd.Index) -> np.ndarray:
    """Mark the items that are one of some ids, without inferring a type for them."""
    if not len(ids):
        return np.zeros(len(poi), dtype=bool)
    return pd.Index(poi, dtype=poi.dtype, copy=False).isin(ids)
