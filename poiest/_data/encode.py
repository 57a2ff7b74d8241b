"""From the caller's ids and times to codes on one timeline."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from poiest._data.catalogue import apply_catalogue, as_attribute
from poiest._data.checkins import Checkins
from poiest._data.description import (
    describe_by_majority,
    describe_gaps,
    refuse_placeholder,
)
from poiest._data.memory import Memory
from poiest._data.pois import POITable
from poiest._data.sequences import Encoding, Sequences, queries_after, recounted
from poiest._data.table import CheckinTable
from poiest._data.timeline import on_timeline
from poiest._primitives.arrays import offsets_of, pair_key, rank_in_run, starts_run
from poiest._primitives.ids import Ids
from poiest._primitives.time import NO_TIME
from poiest._primitives.warn import warn
from poiest.exceptions import InputWarning


@dataclass(frozen=True)
class Rows:
    """Encoded check-ins in the caller's order."""

    checkins: Checkins
    user: np.ndarray
    given_time: np.ndarray  # orders rows that the timeline leaves tied

    @classmethod
    def of(
        cls,
        table: CheckinTable,
        user: np.ndarray,
        poi: np.ndarray,
        pois: POITable,
        aware: bool,
        user_columns: Sequence[str],
    ) -> Self:
        """Encode the times and other columns of rows whose codes are known."""
        time, clock = on_timeline(table, aware, pois, poi, user)
        given, end = table.times[0], table.ends()
        if end is not None:
            end = np.where(end == NO_TIME, NO_TIME, end + (time - given))
        present = (name for name in user_columns if name in table)
        columns = {name: as_attribute(table.column(name)) for name in present}
        return cls(Checkins(poi, time, clock, end, columns), user, given)

    def __getitem__(self, index: np.ndarray) -> "Rows":
        return Rows(self.checkins.rows(index), self.user[index], self.given_time[index])

    def after(self, earlier: Checkins, user: np.ndarray) -> "Rows":
        """Put check-ins of the given users first."""
        return Rows(
            Checkins.join([earlier, self.checkins]),
            np.concatenate([user, self.user]),
            np.concatenate([np.full(len(user), NO_TIME), self.given_time]),
        )

    def arranged(self, n_users: int) -> tuple[Checkins, np.ndarray, np.ndarray]:
        """Sort rows by user and time; also return users' sizes and where rows went."""
        user, time, given = self.user, self.checkins.time, self.given_time
        order = place = np.arange(len(user))
        later = (time[1:] >= time[:-1]) & (given[1:] >= given[:-1])
        if not np.where(user[1:] == user[:-1], later, user[1:] > user[:-1]).all():
            order = np.lexsort((time, user) if given is time else (given, time, user))
            place = np.empty_like(order)
            place[order] = np.arange(len(order))
        return self.checkins.rows(order), np.bincount(user, minlength=n_users), place

    def matches(self, past: Sequences) -> np.ndarray:
        """Return the flat index of each row's own copy in ``past``, or -1.

        Of several equal rows, the last matches the last copy, and so on.
        """
        n = len(past.poi)
        both = self.after(past, past.owner)
        place, time = pair_key(both.user, both.checkins.poi), both.checkins.time
        order = np.lexsort((time, place))[::-1]
        group = np.cumsum(starts_run(place[order]) | starts_run(time[order]))
        old, new = order < n, order >= n
        copies = pd.Index(pair_key(group[old], rank_in_run(group[old])))
        found = copies.get_indexer(pair_key(group[new], rank_in_run(group[new])))
        matched = np.empty(len(self.user), dtype=np.int64)
        matched[order[new] - n] = np.append(order[old], -1)[found]
        return matched


def shuffled_pois(visited: np.ndarray, pois: POITable, n: int) -> np.ndarray:
    """Return the first n POIs' old codes in their new order; ``visited`` is by time.

    Ties between scores go to the lower code, so a code must say nothing of a POI. It
    depends on when and where things happen, not on how ids are spelled or rows ordered.
    """
    by_first_visit = pd.unique(visited[visited < n])
    unvisited = np.setdiff1d(np.arange(n), by_first_visit)
    unvisited = unvisited[np.lexsort((pois.lon[unvisited], pois.lat[unvisited]))]
    return np.random.default_rng(0).permutation(np.append(by_first_visit, unvisited))


def encode_for_fit(
    table: CheckinTable,
    catalogue: CheckinTable | None,
    *,
    min_visitors: int,
    max_len: int,
    user_columns: Sequence[str],
) -> Sequences:
    """Give users and POIs their codes; each row becomes the target of a query."""
    (user, user_ids), (poi, poi_ids) = table.users(), table.ids("poi")
    refuse_placeholder(table, poi, poi_ids)
    (time, aware), (lat, lon) = table.times, table.coordinates(required=False)
    order = np.lexsort((lon, lat, time))
    pois = POITable.blank(Ids.of(poi_ids), min_visitors)
    pois = describe_by_majority(pois, table, poi, order)
    if catalogue is not None:
        pois = apply_catalogue(pois, catalogue)
        if len(catalogue) > 1 and len(poi_ids) > 1 and not pois.listed[poi].any():
            problem = "None of the check-ins' POIs is in the catalogue."
            warn(
                InputWarning(
                    problem, "Check that both use the same ids.", parameter="pois"
                )
            )
    if not len(pois.located):
        table.check_no_coordinates()

    users, old_codes = (
        pd.unique(user[order]),
        shuffled_pois(poi[order], pois, len(pois)),
    )
    user, poi = np.argsort(users)[user], np.argsort(old_codes)[poi]
    pois = pois.take(old_codes)
    pois = replace(pois, count=np.bincount(poi, minlength=len(pois)))
    rows = Rows.of(table, user, poi, pois, aware, user_columns)
    checkins, sizes, place = rows.arranged(len(users))
    offsets = offsets_of(sizes)
    X = Sequences(
        **vars(checkins),
        offsets=offsets,
        users=user_ids[users],
        user_codes=np.arange(len(users)),
        aware=aware,
        pois=pois,
        queries=queries_after(offsets),
        encoding=Encoding(max_len),
        fingerprint=0,
    )
    return replace(counted(X), queries=X.queries_for(place))


def counted(X: Sequences) -> Sequences:
    """Return the sequences with their POIs' counts and their fingerprint."""
    zero = np.zeros(len(X.pois), dtype=np.int64)
    pois = recounted(replace(X.pois, count=zero, visitors=zero), None, X)
    ids = [pd.util.hash_pandas_object(i).to_numpy() for i in (pois.ids, X.users)]
    return replace(X, pois=pois, fingerprint=fingerprint(0, X.poi, X.time, *ids))


def fingerprint(previous: int, *arrays: np.ndarray) -> int:
    """Extend a checksum by some arrays."""
    for array in arrays:
        previous = zlib.crc32(np.ascontiguousarray(array).data, previous)
    return previous


def encode_for_update(
    table: CheckinTable,
    pois: POITable,
    aware: bool,
    user: np.ndarray,
    names: Sequence[str],
) -> tuple[Rows, POITable]:
    """Encode rows to be remembered; new POIs follow the known ones in row order."""
    given, ids = table.ids("poi")
    refuse_placeholder(table, given, ids)
    ids, codes = pois.id_codes.extended(ids, table.describe("poi"))
    if len(ids) > len(pois):
        table.check_no_coordinates()
    poi = codes[given]
    pois = describe_gaps(pois.grown(ids), table, poi, np.arange(len(table)))
    return Rows.of(table, user, poi, pois, aware, names), pois


def encode_for_query(
    table: CheckinTable, memory: Memory, user: np.ndarray, names: Sequence[str]
) -> tuple[Rows, POITable]:
    """Encode rows to predict from, leaving the fitted codes as they are."""
    pois = memory.pois
    if not len(table):
        return Rows(Checkins.empty(), user, user), pois
    few = table.few_values("poi")
    if few is not None and (poi := pois.id_codes.find_exactly(few)) is not None:
        return Rows.of(table, user, poi, pois, memory.aware, names), pois
    given, ids = table.ids("poi")
    poi = pois.id_codes.find(ids, table.describe("poi"))[given]
    if len(rows := np.flatnonzero(poi < 0)):
        table.check_no_coordinates()
        # A user's first row at an unknown POI describes it: later ones are the future.
        rows = rows[np.lexsort((table.times[0][rows], user[rows]))]
        entry = np.zeros(len(table), dtype=np.int64)
        entry[rows], _ = pd.factorize(pair_key(user[rows], given[rows]))
        first = rows[np.unique(entry[rows], return_index=True)[1]]
        new = pois.id_codes.respelled(ids[given[first]], table.describe("poi"))
        poi[rows] = len(pois) + entry[rows]
        pois = pois.with_unknown(describe_gaps(pois.unknown(new), table, entry, first))
    return Rows.of(table, user, poi, pois, memory.aware, names), pois
