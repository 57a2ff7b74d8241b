"""Adding check-ins to what a sequencer remembers, and removing users from it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from poiest._data.encode import counted, encode_for_update, fingerprint
from poiest._data.memory import Forgotten, Memory, users_with_strays
from poiest._data.privacy import UNSTATED
from poiest._data.sequences import Change, Removal, Sequences, recounted
from poiest._data.strays import Span
from poiest._data.table import CheckinTable
from poiest._primitives.arrays import expand_ranges, new_codes, pair_key
from poiest._primitives.ids import Ids
from poiest._primitives.time import NO_TIME, spell_time
from poiest._primitives.warn import warn
from poiest.exceptions import InputError, InputWarning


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
    if memory.awaits_checkins:  # the first rows say what kind of time all will have
        memory = replace(memory, aware=table.times[1])
    memory = memory.with_users(users)
    # New rows may show that others' strays were right.
    codes = np.union1d(code, np.array(memory.with_strays, dtype=np.int64))
    remembers = partial(memory.remembers, users.take(codes), codes)
    user, pois, aware = codes.searchsorted(code), memory.pois, memory.aware
    rows, pois = encode_for_update(table, pois, aware, user, user_columns, remembers)
    memory = replace(memory, pois=pois)
    before = memory.histories(codes)
    rows = rows.added_to(before)
    checkins, sizes, place = rows.arranged(len(codes), pois)
    after = memory.sequences(checkins, sizes, before.users, codes)

    n_checkins = memory.n_checkins + len(after.poi) - len(before.poi)
    span = memory.span or Span.of(after.time, after.owner, len(users))
    span = span.widened(after.time, after.owner, n_checkins, len(users))
    stray = span.excludes(after.time)
    after = replace(after, stray=stray if stray.any() else None)
    is_new = np.ones(len(stray), dtype=bool)
    is_new[place[: len(before.poi)]] = False
    report_strays(after, stray & is_new)
    return _with_histories(replace(memory, span=span), before, after), codes


def withdraw_checkins(memory: Memory, table: CheckinTable) -> tuple[Memory, np.ndarray]:
    """Return the memory without the check-ins that a table names, and the users affected."""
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


def kept_private_by(memory: Memory, theirs: Sequences) -> np.ndarray:
    """Return the shared places that may be private only because of some histories.

    Those may hold the only mark of a home, or the only regular of a listed place.
    """
    pois, rest = memory.pois, recounted(memory.pois, theirs, None)
    poi = np.unique(theirs.poi)
    at_risk = pois.home[poi] | (pois.listed[poi] & (rest.regulars[poi] <= 0))
    at_risk &= pois.private[poi] & (pois.listed_private[poi] == UNSTATED)
    others = np.setdiff1d(memory.visitors_of(poi[at_risk]), theirs.user_codes)
    return np.intersect1d(poi[at_risk], memory.histories(others).poi)


def remove_users(
    memory: Memory, codes: np.ndarray, places: np.ndarray
) -> tuple[Memory, Removal]:
    """Return the memory without some users, and ``places`` that are known to be theirs.

    It is as if they had never been in it, except that places keep their descriptions.
    """
    users = np.delete(np.arange(len(memory.users)), codes)
    if not len(users):
        problem = "These are all of the model's users, so nothing would be left."
        raise InputError(problem, "Delete the model instead.", parameter="users")
    X, theirs, pois = memory.histories(users), memory.histories(codes), memory.pois
    unvisited = np.bincount(X.poi, minlength=len(pois)) == 0
    gone = unvisited & ~pois.listed
    gone[theirs.poi] |= (unvisited & pois.private)[theirs.poi]
    gone[places] |= unvisited[places]
    kept, unlisted = np.flatnonzero(~gone), memory.unlisted
    may_be_home = pois.private & (pois.lived_in | (pois.regulars > 0))
    if len(homes := np.flatnonzero(gone & (pois.listed | may_be_home))):
        unlisted = unlisted.with_users(pois.id_codes.take(homes), 0)
    X = with_strays_marked(replace(X, pois=recounted(pois, theirs, None)))
    # Listing such a place later must not publish it for the lack of its regular.
    regulars = np.maximum(X.pois.regulars, pois.private & (pois.regulars > 0))
    X = replace(X, pois=replace(X.pois, regulars=regulars))
    change = _change_to(X, memory, codes)
    X = replace(
        X,
        poi=new_codes(kept, len(pois))[X.poi],
        pois=X.pois.take(kept),
        user_codes=np.arange(len(users)),
        fingerprint=fingerprint(memory.fingerprint, codes),
    )
    smaller = Memory.of(X, int(kept.searchsorted(memory.n_fitted_pois)))
    forgotten = _with_rows_of(theirs, memory.forgotten, smaller.last_time or NO_TIME)
    memory = replace(smaller, forgotten=forgotten, unlisted=unlisted)
    return memory, Removal(memory.everything, kept, users, change)


def _change_to(X: Sequences, memory: Memory, removed: np.ndarray) -> Change:
    """Return how the rest of a memory's users differ from it, in its codes.

    Without the removed ones, others' places may be private, and others' times strays.
    """
    strays = np.union1d(memory.with_strays, users_with_strays(X)).astype(np.int64)
    visitors = memory.visitors_of(X.pois.altered_since(memory.pois))
    touched = np.union1d(removed, np.append(strays, visitors))
    others = np.flatnonzero(np.isin(X.user_codes, touched))
    start, stop = X.offsets[others], X.offsets[others + 1]
    after = X.regrouped(expand_ranges(start, stop)[1], stop - start, others)
    before = memory.histories(touched)
    return Change(before.without_strays, after.without_strays, lambda: X.without_strays)


def _with_rows_of(theirs: Sequences, forgotten: Forgotten, end: int) -> Forgotten:
    """Pass over some users' rows up to the end of the others' data, and their later ones.

    Their own clocks may be wrong, and must not keep them from ever starting anew.
    """
    later = theirs.time > end
    users, time = theirs.users[theirs.owner[later]], theirs.time[later]
    return forgotten.with_users(theirs.users, end).with_users(users, time, since=time)


def remove_individuals(memory: Memory, min_people: int) -> tuple[Memory, Removal]:
    """Return a memory with no user, private place, or POI that few people went to.

    A public venue of the catalogue stays, as if no one had visited it.
    """
    X, pois = memory.everything, memory.pois
    crowded = ~pois.private & (pois.visitors >= min_people)
    kept = np.flatnonzero(crowded | (pois.listed & ~pois.private))
    if not len(kept):
        problem = f"No public POI has {min_people} visitors, so a model to hand on would be empty."
        cure = "Fit on more people's check-ins, or keep this model private."
        raise InputError(problem, cure, parameter="histories")
    count, visitors = pois.count * crowded, pois.visitors * crowded
    pois = replace(pois, count=count, visitors=visitors, regulars=0 * pois.regulars)
    shown, hidden = pois.take(kept), np.flatnonzero(~crowded)
    new_code = new_codes(kept, len(pois))
    new_code[hidden] = len(kept) + np.arange(len(hidden))
    unknown = shown.unknown(pois.id_codes.values[hidden])
    X = replace(X, poi=new_code[X.poi], pois=shown.with_unknown(unknown))
    memory = replace(
        memory.without_histories(),
        pois=shown,
        n_fitted_pois=int(kept.searchsorted(memory.n_fitted_pois)),
        min_people=min_people,
    )
    return memory, Removal(X, kept, np.empty(0, dtype=np.int64), min_people=min_people)
