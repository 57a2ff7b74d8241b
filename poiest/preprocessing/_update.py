"""Adding check-ins to what a sequencer remembers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from poiest._data.encode import (
    counted,
    encode_for_update,
    fingerprint,
)
from poiest._data.memory import Memory
from poiest._data.sequences import Sequences, recounted
from poiest._data.strays import Span
from poiest._data.table import CheckinTable
from poiest._primitives.arrays import pair_key
from poiest._primitives.ids import Ids
from poiest._primitives.time import NO_TIME, spell_time
from poiest._primitives.warn import warn
from poiest.exceptions import InputWarning


def with_strays_marked(X: Sequences) -> Sequences:
    """Return a whole table with its strays marked, and left out of its POIs' counts."""
    stray = Span.of(X.time, X.owner, len(X.users)).excludes(X.time)
    if np.array_equal(stray, X.filled("stray")):
        return X
    return counted(replace(X, stray=stray if stray.any() else None))


def report_strays(X: Sequences, stray: np.ndarray | None) -> None:
    """Warn of the check-ins that a mask marks."""
    if stray is not None and stray.any():
        first = int(stray.argmax())
        warning = InputWarning(
            f"{stray.sum():,} check-in(s) lie far from everyone else's in time, first "
            f"that of user {X.users[X.owner[[first]]].tolist()[0]!r} at "
            f"{spell_time(X.time[first], X.aware)}. Until the data goes on there, they "
            "count in their own user's history alone.",
            "If the time is wrong, correct it at its source.",
            column="time",
        )
        warn(warning)


def add_checkins(
    memory: Memory,
    table: CheckinTable,
    users: Ids,
    code: np.ndarray,
    user_columns: Sequence[str],
) -> tuple[Memory, np.ndarray]:
    """Return the memory with a table's rows, and the users whose histories changed.

    ``users`` extends the memory's, and ``code`` has each row's among them.
    """
    memory = memory.with_users(users)
    # New rows may show that others' strays were right.
    codes = np.union1d(code, np.array(memory.with_strays, dtype=np.int64))
    remembers = partial(memory.remembers, users.take(codes), codes)
    rows, pois = encode_for_update(
        table,
        memory.pois,
        memory.aware,
        codes.searchsorted(code),
        user_columns,
        remembers,
    )
    memory = replace(memory, pois=pois)
    before = memory.histories(codes)
    rows = rows.added_to(before)
    checkins, sizes, place = rows.arranged(len(codes), pois)
    after = memory.sequences(checkins, sizes, before.users, codes)

    assert memory.span is not None
    n_checkins = memory.n_checkins + len(after.poi) - len(before.poi)
    span = memory.span.widened(after.time, after.owner, n_checkins, len(users))
    stray = span.excludes(after.time)
    after = replace(after, stray=stray if stray.any() else None)
    is_new = np.ones(len(stray), dtype=bool)
    is_new[place[: len(before.poi)]] = False
    report_strays(after, stray & is_new)
    return _with_histories(replace(memory, span=span), before, after), codes


def withdraw_checkins(memory: Memory, table: CheckinTable) -> tuple[Memory, np.ndarray]:
    """Return the memory without the check-ins at a table's users and times, and whose."""
    code = table.codes("user", memory.users)
    time = table.times[0][code >= 0]
    codes, user = np.unique(code[code >= 0], return_inverse=True)
    before = memory.histories(codes)
    given = before.time if before.aware and table.times[1] else before.clock
    if before.instant is not None:
        given = np.where(before.instant == NO_TIME, given, before.instant)
    _, moment = np.unique(np.append(time, given), return_inverse=True)
    keys = pair_key(np.append(user, before.owner), moment)
    after = before.keeping(~np.isin(keys[len(time) :], keys[: len(time)]))
    return _with_histories(memory, before, after), codes


def _with_histories(memory: Memory, before: Sequences, after: Sequences) -> Memory:
    pois = recounted(memory.pois, before, after)
    if len(after.poi) < len(before.poi):  # withdrawing a visit must not publish a home
        pois = replace(pois, regulars=np.maximum(pois.regulars, memory.pois.regulars))
    mark = memory.fingerprint
    if not np.array_equal(before.poi, after.poi):
        mark = fingerprint(mark, after.poi, after.time)
    return memory.with_histories(replace(after, pois=pois, fingerprint=mark))
