"""Encoded rows, and the one way to add them to their users' histories."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from poiest._data.pois import POITable
from poiest._data.sequences import Checkins, Sequences
from poiest._primitives.arrays import pair_key, rank_in_run, starts_run
from poiest._primitives.time import NO_TIME


@dataclass(frozen=True)
class Rows:
    """Check-ins in any order, and each one's user as a position among some users."""

    checkins: Checkins
    user: np.ndarray

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, index: np.ndarray) -> "Rows":
        return Rows(self.checkins.rows(index), self.user[index])

    def after(self, earlier: Checkins, user: np.ndarray) -> "Rows":
        """Put check-ins of the given users first."""
        checkins = Checkins.join([earlier, self.checkins])
        return Rows(checkins, np.concatenate([user, self.user]))

    def arranged(
        self, n_users: int, pois: POITable
    ) -> tuple[Checkins, np.ndarray, np.ndarray]:
        """Sort rows by user and time; also return users' sizes and where rows went.

        Equal times keep their order.
        """
        user, checkins = self.user, self.checkins
        time = checkins.time if checkins.instant is None else self._instants(pois)
        place = np.arange(len(user))
        same_user = user[1:] == user[:-1]
        in_order = np.where(same_user, time[1:] >= time[:-1], user[1:] > user[:-1])
        if not in_order.all():
            order = np.lexsort((time, user))
            place[order] = place.copy()
            checkins, user = checkins.rows(order), user[order]
        if checkins.instant is not None:
            checkins = _never_backward(checkins, user)
        return checkins, np.bincount(user, minlength=n_users), place

    def _instants(self, pois: POITable) -> np.ndarray:
        """Return instants that order rows of which only some came with one.

        The others get that of their clock at their POI, yet keep their own order.
        """
        checkins, instant = self.checkins, self.checkins.filled("instant").copy()
        local, dated = np.flatnonzero(instant == NO_TIME), instant != NO_TIME
        if len(local):
            local = local[np.argsort(checkins.time[local], kind="stable")]
            clock, offset = checkins.clock[local], np.zeros(self.user.max() + 1, int)
            offset[self.user[dated]] = (checkins.clock - instant)[dated]
            guess = pois.zones(checkins.poi[local]).to_instant(clock)
            guess = np.where(guess == NO_TIME, clock - offset[self.user[local]], guess)
            instant[local] = _running_max(guess, self.user[local])
        return instant

    def matches(self, past: Sequences) -> np.ndarray:
        """Return the flat index of each row's own copy in ``past``, or -1.

        Of several equal rows, the last matches the last copy, and so on.
        """
        last = np.append(past.time, NO_TIME)[past.offsets[self.user + 1] - 1]
        if self.checkins.instant is None and (self.checkins.time > last).all():
            return np.full(len(self), -1)
        n, both = len(past.poi), self.after(past, past.owner)
        checkins, place = both.checkins, pair_key(both.user, both.checkins.poi)
        time = checkins.time if past.aware else checkins.clock
        if checkins.instant is not None:
            time = both._instants(past.pois)
        order = np.lexsort((time, place))[::-1]
        group = np.cumsum(starts_run(place[order]) | starts_run(time[order]))
        old, new = order < n, order >= n
        copies = pair_key(group[old], rank_in_run(group[old]))
        wanted = pair_key(group[new], rank_in_run(group[new]))
        at = copies.searchsorted(wanted)
        found = np.append(copies, -1)[at] == wanted
        matched = np.empty(len(self), dtype=np.int64)
        matched[order[new] - n] = np.where(found, np.append(order[old], -1)[at], -1)
        return matched

    def added_to(self, past: Sequences) -> "Rows":
        """Return histories followed by those rows that they lack.

        A row that they have counts once, but can bring its end.
        """
        copy, earlier = self.matches(past), Checkins(**past.arrays())
        if (given := self.checkins.end) is not None:
            brings, end = (copy >= 0) & (given != NO_TIME), past.filled("end").copy()
            stay = given[brings] - self.checkins.time[brings]
            end[copy[brings]] = past.time[copy[brings]] + stay
            earlier = replace(earlier, end=end)
        return self[np.flatnonzero(copy < 0)].after(earlier, past.owner)


def _never_backward(checkins: Checkins, user: np.ndarray) -> Checkins:
    """Hold time still where a clock goes back, as in autumn or across the date line."""
    time, end = _running_max(checkins.clock, user), checkins.end
    if end is not None:
        end = np.where(end == NO_TIME, NO_TIME, end + (time - checkins.time))
    return replace(checkins, time=time, end=end)


def _running_max(values: np.ndarray, user: np.ndarray) -> np.ndarray:
    return pd.Series(values).groupby(user).cummax().to_numpy()
