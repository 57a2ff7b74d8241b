"""What a finder remembers of its users, so that batches give the stays of one fit.

A user's latest days are *open*: their fixes are kept, and their stays are found anew
with each batch. Of the *settled* days before, it keeps only when there were fixes.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from poiest._data.memory import Forgotten
from poiest._primitives.arrays import starts_run
from poiest._primitives.compiled import kernel
from poiest._primitives.ids import Ids
from poiest._primitives.time import DAY, NO_TIME
from poiest._primitives.time_parsing import far_off
from poiest.preprocessing._visits._input import Batch
from poiest.preprocessing._visits._places import Places
from poiest.preprocessing._visits._rows import Fixes, Spans, Stays
from poiest.preprocessing._visits._stays import (
    NEVER,
    OF_OTHER_DEVICES,
    Detection,
    Window,
    find_stays,
    follows_within,
    joined,
    read_only,
)

_BLOCK_USERS = 32


class Revision(NamedTuple):
    """How a batch changes the stays. ``left_out`` holds positions in the batch."""

    withdrawn: np.ndarray  # marks known stays
    added: Stays
    left_out: dict[str, np.ndarray]
    n_late: int = 0


@dataclass(frozen=True)
class Traces:
    """Everyone's fixes and spans, in blocks of users, so that a batch copies few."""

    blocks: dict[int, tuple[Fixes, Spans]] = field(default_factory=dict)
    open_since: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def of(cls, fixes: Fixes, seen: Spans, open_since: np.ndarray) -> Self:
        """Divide traces into blocks."""
        kept = fixes.grouped(fixes.user // _BLOCK_USERS)
        spans = seen.grouped(seen.user // _BLOCK_USERS)
        blocks = {n: (kept.get(n) or Fixes.empty(), spans[n]) for n in spans}
        return cls(blocks, open_since)

    @property
    def fixes(self) -> Fixes:
        """Everyone's fixes of the open days."""
        return self._part(self.blocks).fixes

    @property
    def seen(self) -> Spans:
        """When everyone has had fixes."""
        return self._part(self.blocks).seen

    def with_users(self, n_users: int) -> Self:
        """Make room for new users."""
        new = np.full(n_users - len(self.open_since), NO_TIME)
        return replace(self, open_since=np.append(self.open_since, new))

    def without_users(self, gone: np.ndarray) -> Self:
        """Drop the users whom ``gone`` marks."""
        fixes, seen, open_since = self._part(self.blocks)
        fixes, seen = fixes.without_users(gone), seen.without_users(gone)
        return self.of(fixes, seen, open_since[~gone])

    def extended(
        self, batch: Fixes, stays: Stays, window: Window, open_days: int
    ) -> tuple[Self, Revision]:
        """Take in a batch of fixes, and say how it changes the known ``stays``."""
        numbers = np.flatnonzero(np.bincount(batch.user)) // _BLOCK_USERS
        part = self._part(self.blocks.keys() & numbers.tolist())
        part, revision = part.extended(batch, stays, window, open_days)
        changed = self.of(*part)
        return replace(changed, blocks=self.blocks | changed.blocks), revision

    def _part(self, numbers: Iterable[int]) -> "_Part":
        blocks = [self.blocks[number] for number in sorted(numbers)]
        return _Part(
            Fixes.empty().followed_by([fixes for fixes, _ in blocks]),
            Spans.empty().followed_by([seen for _, seen in blocks]),
            self.open_since,
        )


class _Part(NamedTuple):
    """The traces of some users."""

    fixes: Fixes  # those of the open days, back to the last restart before them
    seen: Spans  # when each user has had fixes; gaps too short for a stay are bridged
    open_since: np.ndarray  # when the open days begin, for every user of the finder

    def extended(
        self, batch: Fixes, stays: Stays, window: Window, open_days: int
    ) -> tuple[Self, Revision]:
        """Do `Traces.extended` with a batch of these users."""
        if not len(self.seen):  # so that `fit` copies no fix that it does not keep
            traces, found, origin = self._reopened(batch, window, open_days)
            left_out = {why: origin[rows] for why, rows in found.left_out.items()}
            return traces, Revision(np.zeros(len(stays), bool), found.stays, left_out)

        kept_since = self.open_since.copy()
        np.minimum.at(kept_since, self.fixes.user, self.fixes.time)
        is_new = batch.time >= self.open_since[batch.user]
        is_new[~is_new] = ~self.seen.locate(batch[~is_new])[1]
        is_late = batch.time < kept_since[batch.user]
        timely = np.flatnonzero(is_new & ~is_late)
        late = np.flatnonzero(is_new & is_late)

        active = np.bincount(batch.user[timely], minlength=len(kept_since)) > 0
        theirs = active[self.fixes.user]
        others = self._replace(fixes=self.fixes[~theirs])
        fixes = batch[timely] + self.fixes[theirs]
        traces, found, origin = others._reopened(fixes, window, open_days)
        position = np.append(timely, np.full(theirs.sum(), -1))[origin]
        left_out = {why: position[rows] for why, rows in found.left_out.items()}

        detected = stays.n_fixes > 0
        is_open = stays.time >= kept_since[stays.user]
        withdrawn, added = detected & is_open & active[stays.user], found.stays
        if len(late):
            late = late[batch[late].order()]
            theirs = detected & ~is_open & np.isin(stays.user, batch.user[late])
            traces, filled, more = traces._filled_in(batch[late], stays[theirs], window)
            withdrawn, added = withdrawn | theirs, added + filled
            for why, at in left_out.items():
                left_out[why] = np.append(at, late[more[why]])
        left_out = {why: at[at >= 0] for why, at in left_out.items()}
        return traces, Revision(*changes(stays, withdrawn, added), left_out, len(late))

    def _reopened(
        self, fixes: Fixes, window: Window, open_days: int
    ) -> tuple[Self, Detection, pd.Index]:
        """Find the stays in all open fixes of some users, and keep those still open.

        The index gives the position in ``fixes`` of each fix that the detection refers
        to.
        """
        fixes, origin = in_order(fixes)
        found = find_stays(fixes, window)
        final = np.full(len(fixes), NEVER)
        final[found.restarts] = found.final
        open_since, columns = self.open_since.copy(), (fixes.user, fixes.time, final)
        kept = _open_rows(
            found.distinct, *map(read_only, columns), int(open_days), open_since
        )
        # A settled day keeps its choice of device, though it loses some of its fixes.
        unfollowed = np.isin(kept, found.left_out[OF_OTHER_DEVICES])
        kept = kept[~(unfollowed & (fixes.time[kept] < open_since[fixes.user[kept]]))]
        seen = self._with_seen(fixes, window)
        return type(self)(self.fixes + fixes[kept], seen, open_since), found, origin

    def _with_seen(self, fixes: Fixes, window: Window) -> Spans:
        new = Spans.of_moments(fixes.user, fixes.time, window.min_stay)
        theirs = np.isin(self.seen.user, new.user)
        seen = self.seen[~theirs] + (self.seen[theirs] + new).united(window.min_stay)
        return seen[np.argsort(seen.user, kind="stable")]

    def _filled_in(
        self, late: Fixes, settled: Stays, window: Window
    ) -> tuple[Self, Stays, dict[str, np.ndarray]]:
        """Add the stays of sorted fixes that lie in gaps between those of settled days."""
        gap, _ = self.seen.locate(late)
        is_first = starts_run(gap) | starts_run(late.user)
        code = np.cumsum(is_first, dtype=np.int32) - 1  # no stay spans two gaps
        found = find_stays(replace(late, user=code), window)
        new = replace(found.stays, user=late.user[is_first][found.stays.user])

        order = (settled + new).order()
        stays, is_new = (settled + new)[order], order >= len(settled)
        follows = follows_within(stays, window.min_stay) & (is_new | np.roll(is_new, 1))
        stays, _ = joined(stays, follows, window.place_radius_km)
        overlapped = np.flatnonzero(follows_within(stays, 0)) - 1
        stays.end[overlapped] = stays.time[overlapped + 1]
        return self._replace(seen=self._with_seen(late, window)), stays, found.left_out


@kernel
def _open_rows(
    rows: np.ndarray,
    user: np.ndarray,
    time: np.ndarray,
    final: np.ndarray,
    open_days: int,
    open_since: np.ndarray,
) -> np.ndarray:
    """Move ``open_since`` on, and return each user's rows from their last final restart.

    Only days with fixes count, so that one fix dated years ahead settles nothing.
    """
    kept, first = np.empty(len(rows), np.int64), len(rows)
    current, midnight, n_days, is_whole = -1, NEVER, 0, False
    for row in rows[::-1]:
        if user[row] != current:
            current, midnight, n_days, is_whole = user[row], NEVER, 0, False
        if is_whole:
            continue
        if time[row] < midnight:
            if n_days == open_days:
                open_since[current] = max(open_since[current], midnight)
            midnight, n_days = time[row] // DAY * DAY, n_days + 1
        first -= 1
        kept[first], is_whole = row, final[row] < open_since[current]
    return kept[first:]


def in_order(fixes: Fixes) -> tuple[Fixes, pd.Index]:
    """Return the sorted fixes and where each came from; sorted ones are not copied."""
    if fixes.is_ordered():
        return fixes, pd.RangeIndex(len(fixes))
    order = fixes.order()
    return fixes[order], pd.Index(order, copy=False)


def changes(stays: Stays, old: np.ndarray, new: Stays) -> tuple[np.ndarray, Stays]:
    """Mark the ``old`` stays that ``new`` lacks, and return those only ``new`` has."""
    both = stays[old] + new
    numbers = [both.xyz.view(np.int64), both.user, both.time, both.end, both.n_fixes]
    facts = np.ascontiguousarray(np.column_stack(numbers))
    as_bytes = facts.view(f"V{facts.itemsize * facts.shape[1]}").ravel()
    _, kind, count = np.unique(as_bytes, return_inverse=True, return_counts=True)
    differs, n_old = count[kind] == 1, old.sum()
    withdrawn = old.copy()
    withdrawn[old] = differs[:n_old]
    return withdrawn, new[differs[n_old:]]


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
        known = Ids.of(self.users)
        users, codes = known.extended(batch.users[present], "The user column")
        code = np.zeros(len(batch.users), np.int32)
        code[present] = codes
        rows = replace(rows, user=code[rows.user])
        traces = self.traces.with_users(len(users))
        if isinstance(rows, Stays):
            restated = np.isin(self.stays.user, rows.user)
            restated[restated] = self.stays[restated].moments().isin(rows.moments())
            rows = rows[~rows.moments().duplicated()]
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
        """Give places to the added stays, and again to those at a venue now private."""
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
        """Decide which places are private, passing over listed ones not ``touched``."""
        listed = places.table["listed"].to_numpy()
        due = listed if touched is None else listed & places.ids.isin(touched)
        counted = due | places.stand_ins if touched is None and due.any() else due
        visits = self.visits(_is_in(self.poi, places.ids[counted]))
        return places.judged(np.flatnonzero(due | ~listed), visits)

    def without_users(self, users: pd.Index) -> Self:
        """Remove users, and keep their old fixes from being taken again."""
        code = Ids.of(self.users).find_users(users, "The list of users")
        gone = np.isin(np.arange(len(self.users)), code)
        if not gone.any():
            return self
        spans = Spans(self.stays.user, self.stays.time, self.stays.end)
        spans += self.traces.seen
        # A time from a wrong clock blocks only its own span, so the user can start anew.
        is_far, ends_far = np.split(far_off(np.append(spans.time, spans.end)), 2)
        end = np.maximum(spans.time, spans.end)
        end = np.where(ends_far & ~is_far, spans.time, end)
        last = np.full(len(self.users), NO_TIME)
        np.maximum.at(last, spans.user[~is_far], end[~is_far])
        forgotten = self.forgotten.with_users(self.users[gone], last[gone])
        far = is_far & gone[spans.user]
        whose = self.users[spans.user[far]]
        forgotten = forgotten.with_users(whose, end[far], since=spans.time[far])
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
