"""From stays to places, and who may be given which.

Each user's stays are first clustered on their own, into *personal places*. A place
is a venue of the catalogue, or a group of personal places. A stay reaches a private
found place only through a personal place of its own user.
"""

import hashlib
import secrets
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, islice
from typing import Any, Self

import numpy as np
import pandas as pd

from poiest._data.privacy import REGULAR_VISITS, UNSTATED, is_private
from poiest._primitives.arrays import pair_key, split_key
from poiest._primitives.geo import EARTH_RADIUS_KM, unit_vectors
from poiest._primitives.ids import Ids
from poiest._primitives.people import ONE_PERSON
from poiest.preprocessing._visits._rows import Stays
from poiest.preprocessing._visits._spatial import (
    centroids,
    cluster,
    degrees_of,
    earliest,
    in_latitudes,
    nearest,
    per_user,
    xyz_of,
)

_KEY_BYTES = 32
_FIRST_HASHED = 2**52  # above any serial number, yet exact as a number in JSON


def make_key(secret: bytes) -> np.ndarray:
    """Derive the key of `hashed_ids` from private data, or draw one if it is empty."""
    secret = secret or secrets.token_bytes(_KEY_BYTES)
    digest = hashlib.blake2b(secret, digest_size=_KEY_BYTES).digest()
    return np.array(list(digest), dtype=np.uint8)


def serial_ids(n: int, taken: pd.Index) -> pd.Index:
    """Return the first n of place-1, place-2... or of -1, -2... that are free.

    >>> serial_ids(2, pd.Index(["cafe", "place-1"])).tolist()
    ['place-2', 'place-3']
    >>> serial_ids(2, pd.Index([7, 8])).tolist()
    [-1, -2]
    """
    used = _spelled_like_ours(taken)
    ids = (_spell(number, taken) for number in count(1))
    free = (poi for poi in ids if poi not in used)
    return pd.Index(list(islice(free, n)), dtype=taken.dtype)


def hashed_ids(
    users: pd.Index,
    xyz: np.ndarray,
    cell_km: float,
    key: np.ndarray,
    taken: pd.Index,
    *,
    distinct: bool = False,
) -> pd.Index:
    """Return for each user and point a free id that depends on no other point.

    It is a keyed hash of the user and of the point's cell in a grid of cubes. Unless
    ``distinct``, a user's points in one cell get the same id.
    """
    cells = np.rint(xyz * EARTH_RADIUS_KM / cell_km).astype(np.int64).tolist()
    names = [f"{user} {cell}" for user, cell in zip(users, cells, strict=True)]
    ids: list[Any] = []
    used = _spelled_like_ours(taken)
    for name in names:
        for attempt in count():
            poi = _spell(_hash(f"{name} {attempt}", key), taken)
            if poi not in used:
                break
        ids.append(poi)
        if distinct:
            used.add(poi)
    return pd.Index(ids, dtype=taken.dtype)


def _hash(text: str, key: np.ndarray) -> int:
    digest = hashlib.blake2b(text.encode(), key=key.tobytes(), digest_size=8).digest()
    return _FIRST_HASHED + int.from_bytes(digest, "big") % _FIRST_HASHED


def _spell(number: int, like: pd.Index) -> int | str:
    return -number if like.dtype.kind == "i" else f"place-{number}"


def _spelled_like_ours(ids: pd.Index) -> set[Any]:
    similar = ids < 0 if ids.dtype.kind == "i" else ids.str.startswith("place-")
    return set(ids[similar].tolist())


@dataclass(frozen=True)
class Places:
    """What `VisitFinder` has learned, and its settings. Methods change nothing.

    ``table`` and ``visitors`` are its ``places_`` and ``visitors_``. A place is
    referred to by its position in ``table``, with -1 for none. Stays come with the
    ids of their ``users``, and ``visits`` is a table of the ``poi`` and ``user`` of stays.
    After a change, ``private`` is out of date until the places are `judged`.
    """

    table: pd.DataFrame
    visitors: pd.DataFrame
    key: np.ndarray
    one_person: bool
    radius_km: float
    share_radius_km: float
    min_visitors: int

    @cached_property
    def ids(self) -> pd.Index:
        """The places' ids."""
        return pd.Index(self.table["poi"])

    def rows_of(self, ids: Any) -> np.ndarray:
        """Return the positions of some ids, without hashing all the others."""
        rows = np.flatnonzero(self.ids.isin(ids))
        return np.append(rows, -1)[self.ids[rows].get_indexer(ids)]

    def describe(self, stays: Stays, users: pd.Index) -> pd.DataFrame:
        """Return each stay's row of ``table``; an unknown place is new and private."""
        place = self._match(stays, users)
        if not len(unknown := np.flatnonzero(place < 0)):
            return self.table.take(place)
        users, xyz = users[stays.user[unknown]], stays.xyz[unknown]
        ids = hashed_ids(users, xyz, self.radius_km, self.key, self.ids)
        known = self.table.take(place[place >= 0]).set_axis(np.flatnonzero(place >= 0))
        return _stack(known, _found(ids, xyz).set_axis(unknown)).sort_index()

    def learn(self, stays: Stays, users: pd.Index, *, serial: bool = False) -> Self:
        """Add the stays' places and visitors. New ids are ``serial``, or hashed."""
        venue = self._venue(stays, users)
        learned = self._with_guests(venue[venue >= 0], stays.user[venue >= 0], users)
        order = stays.chronological()
        loose = order[_first_of(venue, self._own_place(stays, users))[order] < 0]
        if not len(loose):
            return learned
        label, xyz = cluster(per_user(stays.xyz, stays.user)[loose], self.radius_km)
        leaders = stays[loose[_first_of_each(label)]]
        grown, place = learned._join_or_found(leaders, users, xyz, serial)
        personal = {"poi": grown.ids[place], "user": users[leaders.user]}
        return grown._with_more(pd.DataFrame(personal | degrees_of(xyz)))

    def after_withdrawal(self, withdrawn: pd.DataFrame, visits: pd.DataFrame) -> Self:
        """Remove the visitors who have no visit left, and the places this empties."""
        if not len(gone := withdrawn[~_among(withdrawn, visits)]):
            return self
        left = self._with_fewer(_among(self.visitors, gone))
        return left._without((left._array("n_visitors") == 0) & ~left._array("listed"))

    def without_users(self, users: pd.Index) -> Self:
        """Remove users, and the private or unlisted places that no one else went to."""
        known = pd.Index(self.visitors["user"]).unique()
        position = Ids.of(known).find_users(users, "The list of users")
        gone = self.visitors["user"].isin(known[position[position >= 0]])
        theirs = self.ids.isin(self.visitors["poi"][gone])
        left = self._with_fewer(gone.to_numpy())._recentred(theirs)
        removable = self._array("private") | ~self._array("listed")
        theirs |= self._reserved_at(self.visitors[gone])
        theirs &= ~self._reserved_at(left.visitors)
        left = left._without(theirs & removable & (left._array("n_visitors") == 0))
        return replace(left, one_person=self.one_person and ONE_PERSON not in users)

    def with_venues(self, venues: pd.DataFrame) -> Self:
        """Take the facts of a whole catalogue, which may also list found places."""
        ids, row = Ids.of(self.ids).extended(pd.Index(venues["poi"]), "The catalogue")
        old, venues = self.table, venues.set_axis(row)
        again = venues.index[row < len(old)]
        unplaced = again[venues.loc[again, "lat"].isna()]
        for name in "n_visitors", "private", "found":
            venues.loc[again, name] = old.loc[again, name]
        venues.loc[again, "home"] |= (old["home"] & old["found"])[again]
        for name in "lat", "lon":
            venues.loc[unplaced, name] = old.loc[unplaced, name]
        labels = venues.columns.difference(old.columns, sort=False)
        others = old.drop(index=again).join(venues[labels][:0])
        table = _stack(others, venues).sort_index().assign(poi=ids.index)
        return replace(self, table=table)

    def judged(self, rows: np.ndarray, visits: pd.DataFrame) -> Self:
        """Decide which of some places are private, from all visits to their venues.

        Visits to the `stand_ins` of a venue count for it.
        """
        # A private venue still counts a regular, even if that user's stays are revised.
        regulars = (self._array("private") & ~self._array("found")).astype(int)
        if len(visits):
            sizes = visits.groupby(["poi", "user"], sort=False).size()
            regular = sizes.index[sizes >= REGULAR_VISITS].get_level_values("poi")
            place = self.rows_of(regular)
            np.add.at(regulars, np.append(place, self._venue_around(place)), 1)
        home, found = self._array("home").copy(), rows[self._array("found")[rows]]
        barred = np.zeros(len(home), dtype=bool)
        if self._barred.any():
            xyz = self._xyz(found)
            barred[found] = self._near_barred_venue(xyz)
            # This mark stays, even if the venue is moved.
            home[found] |= self._nearest(self._reserved, xyz, self.radius_km) >= 0
        private = self._array("private").copy()
        private[rows] = is_private(
            stated=self._array("stated")[rows],
            home=(home | barred)[rows],
            visitors=self._array("n_visitors")[rows],
            listed=self._array("listed")[rows],
            regulars=regulars[rows],
            min_visitors=self.min_visitors,
        )
        verdicts = {"private": private, "home": home}
        if all(np.array_equal(a, self._array(name)) for name, a in verdicts.items()):
            return self
        return replace(self, table=self.table.assign(**verdicts))

    @property
    def stand_ins(self) -> np.ndarray:
        """Mark the private found places. A venue listed later leaves them their stays."""
        return self._array("found") & self._array("private")

    def _venue_around(self, rows: np.ndarray) -> np.ndarray:
        """Return the nearest venue to each of the `stand_ins` among some places."""
        xyz = self._xyz(rows[self.stand_ins[rows]])
        venue = self._nearest(~self._array("found"), xyz, self.radius_km)
        return venue[venue >= 0]

    @property
    def turned_away(self) -> pd.Index:
        """The private venues that match no stay, since it is not known whose they are."""
        return self.ids[self._reserved & (not self.one_person)]

    def only(self, ids: pd.Index) -> Self:
        """Drop all places but some. The visitors must have been removed before."""
        code = Ids.of(self.ids).find(ids, "The sequencer's table of POIs")
        return self._without(~np.isin(np.arange(len(self.table)), code))

    def anonymous(self, min_people: int) -> Self:
        """Keep only public places, and only what ``min_people`` have in common."""
        common = self.table["n_visitors"] >= min_people
        table = self.table.assign(n_visitors=self.table["n_visitors"].where(common, 0))
        table = table[~table["private"] & (table["listed"] | common)]
        return replace(
            self,
            table=table.reset_index(drop=True),
            visitors=no_visitors(self.ids),
            # With the old key, a hashed id would confirm a guess at its first visitor.
            key=make_key(self.key.tobytes()),
            one_person=False,
        )

    def _array(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            self._arrays[name] = self.table[name].to_numpy()
        return self._arrays[name]

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return {}

    def _xyz(self, rows: np.ndarray) -> np.ndarray:
        return unit_vectors(self._array("lat")[rows], self._array("lon")[rows])

    @property
    def _public(self) -> np.ndarray:
        """Mark the found places that anyone may be given."""
        return self._array("found") & ~self._array("private")

    @cached_property
    def _reserved(self) -> np.ndarray:
        """Mark the venues that no number of visitors makes public."""
        venue, crowd = ~self._array("found"), np.ones(len(self.table))
        return venue & is_private(
            stated=self._array("stated"),
            home=self._array("home"),
            visitors=crowd,
            listed=venue,
            regulars=crowd,
            min_visitors=1,
        )

    @property
    def _barred(self) -> np.ndarray:
        """Mark the venues that no public place may stand in for: reserved or closed."""
        return self._reserved | (self._array("closed") & ~self._array("found"))

    def _without(self, dropped: np.ndarray) -> Self:
        return replace(self, table=self.table[~dropped].reset_index(drop=True))

    def _match(self, stays: Stays, users: pd.Index) -> np.ndarray:
        """Return each stay's venue, else its user's own place, else a public one."""
        venue = self._venue(stays, users)
        at_private = np.flatnonzero(np.append(self._array("private"), False)[venue])
        if len(at_private):
            user, theirs, owner = self._visitors_among(stays, users)
            been = pair_key(self.rows_of(theirs["poi"]), owner)
            stranger = ~np.isin(pair_key(venue, user), been) & ~self._owns(stays, users)
            venue[at_private[stranger[at_private]]] = -1
        place = _first_of(venue, self._own_place(stays, users))
        loose = place < 0
        place[loose] = self._nearest(self._public, stays.xyz[loose], self.radius_km)
        return place

    def _nearest(self, among: np.ndarray, xyz: np.ndarray, km: float) -> np.ndarray:
        """Return the nearest of the marked places within a distance of each point."""
        # One history needs a tree of its surroundings, not of a whole catalogue.
        rows = np.flatnonzero(among & in_latitudes(self._array("lat"), xyz, km))
        return np.append(rows, -1)[nearest(self._xyz(rows), xyz, km)]

    def _venue(self, stays: Stays, users: pd.Index) -> np.ndarray:
        """Return each stay's nearest open venue, unless that is reserved for others."""
        usable = ~self._array("found") & ~self._array("closed")
        venue = self._nearest(usable, stays.xyz, self.radius_km)
        is_reserved = np.append(self._reserved, False)[venue]
        return np.where(is_reserved & ~self._owns(stays, users), -1, venue)

    def _owns(self, stays: Stays, users: pd.Index) -> np.ndarray:
        """Mark the stays of the one person whose catalogue it is."""
        return self.one_person & users.isin([ONE_PERSON])[stays.user]

    def _own_place(self, stays: Stays, users: pd.Index) -> np.ndarray:
        """Return the found place of the personal place that each stay falls in."""
        user, theirs, owner = self._visitors_among(stays, users)
        place = self.rows_of(theirs["poi"])
        found = self._array("found")[place]
        personal = per_user(xyz_of(theirs), owner)[found]
        points = per_user(stays.xyz, user)
        return np.append(place[found], -1)[earliest(personal, points, self.radius_km)]

    def _visitors_among(
        self, stays: Stays, users: pd.Index
    ) -> tuple[np.ndarray, pd.DataFrame, np.ndarray]:
        """Return codes for the stays' users, their rows of ``visitors``, and whose each is."""
        owner, known = self._owners
        present, position = np.unique(stays.user, return_inverse=True)
        user = known.find_users(users[present], "The user column")[position]
        theirs = np.flatnonzero(np.isin(owner, user))
        return user, self.visitors.take(theirs), owner[theirs]

    @cached_property
    def _owners(self) -> tuple[np.ndarray, Ids]:
        owner, known = pd.factorize(self.visitors["user"])
        return owner, Ids.of(known)

    def _reserved_at(self, visitors: pd.DataFrame) -> np.ndarray:
        """Mark the reserved venues that lie at the personal places of some visitors."""
        venue = self._nearest(self._reserved, xyz_of(visitors), self.radius_km)
        return np.isin(np.arange(len(self.table)), venue)

    def _near_barred_venue(self, xyz: np.ndarray) -> np.ndarray:
        return self._nearest(self._barred, xyz, self.radius_km) >= 0

    def _with_guests(
        self, venue: np.ndarray, user: np.ndarray, users: pd.Index
    ) -> Self:
        """Make users visitors of venues, where they are not yet."""
        if not len(venue):
            return self
        venue, user = split_key(np.unique(pair_key(venue, user)))
        guests = self.table.take(venue)[["poi", "lat", "lon"]].assign(user=users[user])
        return self._with_more(guests[~_among(guests, self.visitors)])

    def _join_or_found(
        self, leaders: Stays, users: pd.Index, xyz: np.ndarray, serial: bool
    ) -> tuple[Self, np.ndarray]:
        """Find or add a place for each personal place, whose first stays are ``leaders``."""
        place = _first_of(
            self._nearest(self._array("found"), xyz, self.share_radius_km),
            self._nearest(self._public, xyz, self.radius_km),
        )
        new = np.flatnonzero(place < 0)
        label = self._group(xyz[new], leaders.user[new])
        place[new] = len(self.table) + label
        first = leaders[new[_first_of_each(label)]]
        if serial:
            ids = serial_ids(len(first), self.ids)
        else:  # the id that `describe` gave to the first stay there
            founders, km = users[first.user], self.radius_km
            ids = hashed_ids(founders, first.xyz, km, self.key, self.ids, distinct=True)
        table = _stack(self.table, _found(ids, centroids(xyz[new], label)))
        return replace(self, table=table.reset_index(drop=True)), place

    def _group(self, xyz: np.ndarray, user: np.ndarray) -> np.ndarray:
        """Give one label to personal places that coincide, or surround a public spot."""
        label, centres = cluster(xyz, self.share_radius_km)
        spot, _ = split_key(np.unique(pair_key(label, user)))
        popular = np.bincount(spot) >= self.min_visitors
        public = centres[popular & ~self._near_barred_venue(centres)]
        hub = nearest(cluster(public, self.radius_km)[1], xyz, self.radius_km)
        return pd.factorize(np.where(hub < 0, label, len(centres) + hub))[0]

    def _count(self, visitors: pd.DataFrame) -> np.ndarray:
        pairs = visitors.drop_duplicates(["poi", "user"])
        return np.bincount(self.rows_of(pairs["poi"]), minlength=len(self.ids))

    def _with_more(self, visitors: pd.DataFrame) -> Self:
        if not len(visitors):
            return self
        newcomers = self._count(visitors[~_among(visitors, self.visitors)])
        return self._with_visitors(_stack(self.visitors, visitors), newcomers)

    def _with_fewer(self, gone: np.ndarray) -> Self:
        """Remove visitors, each with all their rows at a place."""
        leavers = self._count(self.visitors[gone])
        return self._with_visitors(self.visitors[~gone], -leavers)

    def _with_visitors(self, visitors: pd.DataFrame, change: np.ndarray) -> Self:
        """Set the visitors, and add ``change`` to the counts.

        They cannot be counted anew: a finder that was handed on has counts but no
        users.
        """
        table = self.table.assign(n_visitors=self._array("n_visitors") + change)
        return replace(self, table=table, visitors=visitors.reset_index(drop=True))

    def _recentred(self, among: np.ndarray) -> Self:
        """Move found places to the centre of their visitors, where all are known."""
        all_known = self._count(self.visitors) == self._array("n_visitors")
        moving = self.ids[among & all_known & ~self._array("listed")]
        visitors = self.visitors[self.visitors["poi"].isin(moving)]
        label, rows = pd.factorize(self.ids.get_indexer(visitors["poi"]))
        table = self.table.copy()
        for name, values in degrees_of(centroids(xyz_of(visitors), label)).items():
            table.loc[rows, name] = values
        return replace(self, table=table)


def no_visitors(ids: pd.Index | pd.Series) -> pd.DataFrame:
    """Return an empty table of visitors, for places with ids like these."""
    poi, user = pd.Index([], dtype=ids.dtype), pd.Index([], dtype=str)
    return pd.DataFrame({"poi": poi, "user": user} | degrees_of(np.empty((0, 3))))


def _found(ids: pd.Index, xyz: np.ndarray) -> pd.DataFrame:
    """Return rows for places that are not in the catalogue and not yet counted."""
    return pd.DataFrame(
        {"poi": ids, **degrees_of(xyz), "n_visitors": 0, "private": True}
        | {"listed": False, "closed": False, "found": True, "home": False}
        | {"stated": np.int8(UNSTATED)}
    )


def _among(these: pd.DataFrame, those: pd.DataFrame) -> np.ndarray:
    """Mark the rows whose ``poi`` and ``user`` a row of another table has too."""
    if not (len(these) and len(those)):
        return np.zeros(len(these), dtype=bool)
    those = those[those["user"].isin(these["user"].unique())]
    poi, _ = pd.factorize(pd.concat([these["poi"], those["poi"]]))
    user, _ = pd.factorize(pd.concat([these["user"], those["user"]]))
    pair = pair_key(poi, user)
    return np.isin(pair[: len(these)], pair[len(these) :])


def _stack(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Concatenate under the first's columns; an empty frame has no say in dtypes."""
    frames = [frame for frame in (first, second) if len(frame)] or [first]
    stacked = pd.concat(frames)
    absent = first.columns.difference(stacked.columns)
    return stacked.reindex(columns=first.columns).astype(first.dtypes[absent].to_dict())


def _first_of(preferred: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.where(preferred >= 0, preferred, other)


def _first_of_each(label: np.ndarray) -> np.ndarray:
    return np.unique(label, return_index=True)[1]
