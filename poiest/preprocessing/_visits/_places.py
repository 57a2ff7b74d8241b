"""From stays to places, and who may be given which.

Each user's stays are first clustered on their own, into *personal places*. A place
is a venue of the catalogue, or a group of personal places. A stay reaches a private
place only through a personal place of its own user.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from poiest._primitives.arrays import pair_key, split_key
from poiest._primitives.ids import Ids
from poiest._primitives.people import ONE_PERSON
from poiest.preprocessing._visits._fixes import Stays
from poiest.preprocessing._visits._place_ids import hashed_ids, make_key, serial_ids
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


@dataclass(frozen=True)
class Places:
    """What `VisitFinder` has learned, and its settings. Methods change nothing.

    ``table`` and ``visitors`` are its ``places_`` and ``visitors_``. A place is
    referred to by its position in ``table``, with -1 for none.
    """

    table: pd.DataFrame
    visitors: pd.DataFrame
    key: np.ndarray
    one_person: bool
    radius_km: float
    share_radius_km: float
    min_visitors: int

    @property
    def ids(self) -> pd.Index:
        """The places' ids."""
        return pd.Index(self.table["poi"])

    @property
    def users(self) -> pd.Index:
        """The distinct visitors."""
        return pd.Index(self.visitors["user"]).unique()

    def match(self, stays: Stays) -> np.ndarray:
        """Return each stay's venue, else its user's own place, else a public one."""
        place = _first_of(self._venue(stays), self._own_place(stays))
        loose = place < 0
        place[loose] = self._nearest(self._public, stays.xyz[loose], self.radius_km)
        return place

    def describe(self, stays: Stays) -> pd.DataFrame:
        """Return each stay's row of ``table``; an unknown place is new and private."""
        place = self.match(stays)
        unknown = np.flatnonzero(place < 0)
        users, xyz = stays.users[stays.user[unknown]], stays.xyz[unknown]
        ids = hashed_ids(users, xyz, self.radius_km, self.key, self.ids)
        known = self.table.take(place[place >= 0]).set_axis(np.flatnonzero(place >= 0))
        return _stack(known, _found(ids, xyz).set_axis(unknown)).sort_index()

    def learn(self, stays: Stays, *, serial: bool = False) -> Self:
        """Add the stays' places and visitors. New ids are ``serial``, or hashed."""
        known, codes = Ids.of(self.users).extended(stays.users, "The user column")
        users = known.take(codes)
        venue = self._venue(stays)
        at_venue = np.flatnonzero(venue >= 0)
        place, user = split_key(
            np.unique(pair_key(venue[at_venue], stays.user[at_venue]))
        )
        guests = self.table.take(place)[["poi", "lat", "lon"]].assign(user=users[user])

        order = stays.chronological()
        loose = order[_first_of(venue, self._own_place(stays))[order] < 0]
        label, xyz = cluster(per_user(stays.xyz, stays.user)[loose], self.radius_km)
        leader = loose[_first_of_each(label)]
        grown, place = self._join_or_found(stays, leader, xyz, serial)
        personal = pd.DataFrame(
            {"poi": grown.ids[place], "user": users[stays.user[leader]]}
            | degrees_of(xyz)
        )
        visitors = _stack(self.visitors, guests, personal).drop_duplicates()
        return grown._with_visitors(visitors)

    def without_users(self, users: pd.Index) -> Self:
        """Remove users, and the found places that no one else went to."""
        known = self.users
        position = Ids.of(known).find_users(users, "The list of users")
        gone = self.visitors["user"].isin(known[position[position >= 0]])
        left = self._with_visitors(self.visitors[~gone])
        left = left._recentred(self.visitors["poi"][gone])
        table = left.table[left.table["listed"] | (left.table["n_visitors"] > 0)]
        return replace(
            left,
            table=table.reset_index(drop=True),
            one_person=self.one_person and ONE_PERSON not in users,
        )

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
        return self.table[name].to_numpy()

    @property
    def _public(self) -> np.ndarray:
        """Mark the found places that anyone may be given."""
        return ~self._array("listed") & ~self._array("private")

    def _nearest(self, among: np.ndarray, xyz: np.ndarray, km: float) -> np.ndarray:
        """Return the nearest of the marked places within a distance of each point."""
        # One history needs a tree of its surroundings, not of a whole catalogue.
        rows = np.flatnonzero(among & in_latitudes(self._array("lat"), xyz, km))
        targets = xyz_of(self.table[["lat", "lon"]].take(rows))
        return np.append(rows, -1)[nearest(targets, xyz, km)]

    def _venue(self, stays: Stays) -> np.ndarray:
        """Return each stay's nearest open venue, unless that is private to others."""
        usable = self._array("listed") & ~self._array("closed")
        venue = self._nearest(usable, stays.xyz, self.radius_km)
        is_owner = self.one_person & stays.users.isin([ONE_PERSON])[stays.user]
        is_private = np.append(self._array("private"), False)[venue]
        return np.where(is_private & ~is_owner, -1, venue)

    def _own_place(self, stays: Stays) -> np.ndarray:
        """Return the found place of the personal place that each stay falls in."""
        owner, known = pd.factorize(self.visitors["user"])
        user = Ids.of(known).find_users(stays.users, "The user column")
        theirs = np.flatnonzero(np.isin(owner, user))
        found = np.flatnonzero(~self._array("listed"))
        among_found = self.ids[found].get_indexer(self.visitors["poi"].take(theirs))
        theirs, place = theirs[among_found >= 0], found[among_found[among_found >= 0]]
        personal = per_user(xyz_of(self.visitors.take(theirs)), owner[theirs])
        points = per_user(stays.xyz, user[stays.user])
        return np.append(place, -1)[earliest(personal, points, self.radius_km)]

    def _near_private_venue(self, xyz: np.ndarray) -> np.ndarray:
        private = self._array("listed") & self._array("private")
        return self._nearest(private, xyz, self.radius_km) >= 0

    def _join_or_found(
        self, stays: Stays, leader: np.ndarray, xyz: np.ndarray, serial: bool
    ) -> tuple[Self, np.ndarray]:
        """Find or add a place for each personal place, whose first stay is ``leader``."""
        place = _first_of(
            self._nearest(~self._array("listed"), xyz, self.share_radius_km),
            self._nearest(self._public, xyz, self.radius_km),
        )
        new = np.flatnonzero(place < 0)
        label = self._group(xyz[new], stays.user[leader[new]])
        place[new] = len(self.table) + label
        first = leader[new[_first_of_each(label)]]
        if serial:
            ids = serial_ids(len(first), self.ids)
        else:  # the id that `describe` gave to the first stay there
            users, at = stays.users[stays.user[first]], stays.xyz[first]
            ids = hashed_ids(
                users, at, self.radius_km, self.key, self.ids, distinct=True
            )
        table = _stack(self.table, _found(ids, centroids(xyz[new], label)))
        return replace(self, table=table.reset_index(drop=True)), place

    def _group(self, xyz: np.ndarray, user: np.ndarray) -> np.ndarray:
        """Label personal places that coincide, or lie around a public spot, alike."""
        label, centres = cluster(xyz, self.share_radius_km)
        spot, _ = split_key(np.unique(pair_key(label, user)))
        popular = np.bincount(spot) >= self.min_visitors
        public = centres[popular & ~self._near_private_venue(centres)]
        hub = nearest(cluster(public, self.radius_km)[1], xyz, self.radius_km)
        return pd.factorize(np.where(hub < 0, label, len(centres) + hub))[0]

    def _count(self, visitors: pd.DataFrame) -> np.ndarray:
        pairs = visitors.drop_duplicates(["poi", "user"])
        return np.bincount(self.ids.get_indexer(pairs["poi"]), minlength=len(self.ids))

    def _with_visitors(self, visitors: pd.DataFrame) -> Self:
        """Replace the visitors. Counts change by the difference, as some are nameless."""
        change = self._count(visitors) - self._count(self.visitors)
        n_visitors = self._array("n_visitors") + change
        found, private = ~self._array("listed"), self._array("private").copy()
        private[found] = n_visitors[found] < self.min_visitors
        private[found] |= self._near_private_venue(xyz_of(self.table[found]))
        table = self.table.assign(n_visitors=n_visitors, private=private)
        return replace(self, table=table, visitors=visitors.reset_index(drop=True))

    def _recentred(self, pois: pd.Series) -> Self:
        """Move found places to the centre of their visitors, where all are known."""
        all_known = self._count(self.visitors) == self._array("n_visitors")
        moving = self.ids[self.ids.isin(pois) & all_known & ~self._array("listed")]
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
    places = pd.DataFrame({"poi": ids} | degrees_of(xyz))
    return places.assign(n_visitors=0, private=True, listed=False, closed=False)


def _stack(first: pd.DataFrame, *others: pd.DataFrame) -> pd.DataFrame:
    """Concatenate under the first's columns; an empty frame has no say in dtypes."""
    frames = [frame for frame in (first, *others) if len(frame)] or [first]
    stacked = pd.concat(frames)
    absent = first.columns.difference(stacked.columns)
    return stacked.reindex(columns=first.columns).astype(first.dtypes[absent].to_dict())


def _first_of(preferred: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.where(preferred >= 0, preferred, other)


def _first_of_each(label: np.ndarray) -> np.ndarray:
    return np.unique(label, return_index=True)[1]
