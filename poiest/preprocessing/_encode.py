"""From the caller's ids and times to codes on one timeline."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from poiest._data.pois import POITable
from poiest._data.sequences import Queries, Sequences
from poiest._data.table import CheckinTable
from poiest._primitives.arrays import offsets_of, pair_key
from poiest._primitives.ids import align_ids, find_users
from poiest._primitives.time import to_clock, to_instant


@dataclass(frozen=True)
class Rows:
    """Encoded check-ins in the caller's order. See `Sequences` for the fields."""

    user: np.ndarray
    poi: np.ndarray
    time: np.ndarray
    clock: np.ndarray
    users: pd.Index
    user_codes: np.ndarray
    pois: POITable
    n_known: int
    aware: bool
    max_len: int

    def after(self, fitted: Sequences, index: np.ndarray, user: np.ndarray) -> Self:
        """Put the fitted check-ins at ``index``, which belong to ``user``, first."""
        return replace(
            self,
            user=np.concatenate([user, self.user]),
            poi=np.concatenate([fitted.poi[index], self.poi]),
            time=np.concatenate([fitted.time[index], self.time]),
            clock=np.concatenate([fitted.clock[index], self.clock]),
        )

    def arrange(self) -> tuple[Sequences, np.ndarray]:
        """Sort rows by user and time; also return where each row went."""
        order = np.lexsort((self.time, self.user))
        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        offsets = offsets_of(np.bincount(self.user, minlength=len(self.users)))
        sequences = Sequences(
            poi=self.poi[order],
            time=self.time[order],
            clock=self.clock[order],
            offsets=offsets,
            users=self.users,
            user_codes=self.user_codes,
            pois=self.pois,
            n_known=self.n_known,
            aware=self.aware,
            max_len=self.max_len,
            queries=Queries(np.arange(len(self.users)), offsets[:-1], offsets[1:]),
        )
        return sequences, place


def encode_for_fit(table: CheckinTable, old: Sequences | None, max_len: int) -> Rows:
    """Encode rows to be remembered; new users and POIs follow those of ``old``.

    Codes depend on when and where things happen, not on how ids are spelled or rows
    are ordered, so neither changes the model.
    """
    (user, user_ids), (poi, poi_ids) = table.ids("user"), table.ids("poi")
    time, aware = table.times
    lat, lon = table.coordinates(required=old is None)
    user_code, poi_code = np.full(len(user_ids), -1), np.full(len(poi_ids), -1)
    if old is None:
        for role in table.mapped:  # a misspelt optional column must not pass unseen
            table.column(role)
    else:
        user_ids = align_ids(user_ids, old.users, table.describe("user"))
        poi_ids = align_ids(poi_ids, old.pois.ids, table.describe("poi"))
        user_code = old.users.get_indexer(user_ids)
        poi_code = old.pois.ids.get_indexer(poi_ids)
        _require_coordinates(table, poi_code[poi] < 0, lat, lon)
    rows = np.lexsort((lon, lat, time))

    new_users = pd.unique(user[rows][user_code[user[rows]] < 0])
    user_code[new_users] = np.arange(len(new_users)) + (
        0 if old is None else len(old.users)
    )
    users = (
        user_ids[new_users] if old is None else old.users.append(user_ids[new_users])
    )

    rows = rows[poi_code[poi[rows]] < 0]
    # Ties between scores go to the lower code, so codes must say nothing of a POI.
    new_pois = np.random.default_rng(0).permutation(pd.unique(poi[rows]))
    poi_code[new_pois] = np.arange(len(new_pois))
    pois = _describe(table, poi_ids[new_pois], rows, poi_code[poi[rows]], lat, lon)
    if old is not None:
        poi_code[new_pois] += len(old.pois)
        pois, aware = old.pois.append(pois), old.aware
    poi = poi_code[poi]
    time, clock = _on_timeline(table, aware, pois, poi)
    codes = np.arange(len(users))
    return Rows(
        user_code[user], poi, time, clock, users, codes, pois, len(pois), aware, max_len
    )


def encode_for_query(
    table: CheckinTable, fitted: Sequences, user: np.ndarray, users: pd.Index
) -> Rows:
    """Encode rows to predict from, leaving the fitted codes as they are."""
    user_codes = np.full(len(users), -1)
    if users[0] is not None:
        user_codes = find_users(users, fitted.users, table.describe("user"))
    pois, n_known = fitted.pois, fitted.n_known
    rows_of = partial(
        Rows,
        users=users,
        user_codes=user_codes,
        n_known=n_known,
        aware=fitted.aware,
        max_len=fitted.max_len,
    )
    if not len(table):
        nothing = np.empty(0, dtype=np.int64)
        return rows_of(user, nothing, nothing, nothing, pois=pois)
    given, ids = table.ids("poi")
    ids = align_ids(ids, pois.ids, table.describe("poi"))
    poi = pois.ids.get_indexer(ids)[given]
    lat, lon = table.coordinates(required=False)
    if (poi < 0).any():
        # A user's first row at an unknown POI describes it: later ones are the future.
        rows = np.flatnonzero(poi < 0)
        rows = rows[np.lexsort((table.times[0][rows], user[rows]))]
        entry, _ = pd.factorize(pair_key(user[rows], given[rows]))
        first = rows[np.unique(entry, return_index=True)[1]]
        _require_coordinates(table, np.isin(np.arange(len(table)), first), lat, lon)
        codes = np.arange(len(first))
        pois = pois.append(_describe(table, ids[given[first]], first, codes, lat, lon))
        poi[rows] = n_known + entry
    time, clock = _on_timeline(table, fitted.aware, pois, poi)
    return rows_of(user, poi, time, clock, pois=pois)


def _require_coordinates(
    table: CheckinTable, unknown: np.ndarray, lat: np.ndarray, lon: np.ndarray
) -> None:
    table.refuse(
        "poi",
        unknown & np.isnan(lat + lon),
        "is unknown to the model and has no coordinates.",
        "Give its lat and lon.",
    )


def _describe(
    table: CheckinTable,
    ids: pd.Index,
    rows: np.ndarray,
    poi: np.ndarray,
    lat: np.ndarray,
    lon: np.ndarray,
) -> POITable:
    category, name = table.optional("category"), table.optional("name")
    return POITable.from_rows(ids, rows, poi, lat, lon, category, name)


def _on_timeline(
    table: CheckinTable, aware: bool, pois: POITable, poi: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' times on the model's timeline, and their local clocks."""
    times, given_aware = table.times
    if not (aware or given_aware):
        return times, times
    lat, lon = pois.lat[poi], pois.lon[poi]
    if not given_aware:
        return to_instant(times, lat, lon), times
    clock = to_clock(times, lat, lon)
    return times if aware else clock, clock
