"""Who comes to a POI for the first time and when, and how fast a user finds new ones."""

import math
from functools import cached_property
from typing import Self

import numpy as np

from poiest._data.pois import POITable
from poiest._data.sequences import Removal, Sequences
from poiest._engine.crowd import DAY_ZERO
from poiest._engine.features import CountingGroup, ScaledGroup
from poiest._engine.histories import CandidateBatch
from poiest._engine.volume import Volume
from poiest._primitives.arrays import pair_key, rank_in_run, split_key
from poiest._primitives.compiled import kernel, plain
from poiest._primitives.selection import best_in_runs
from poiest._primitives.tally import Tally
from poiest._primitives.time import DAY, HOUR, is_weekend

_HALF_LIVES = (7, 28, 90)  # days
_TRAITS = ("places known", "days known", "pause", "evening", "noon", "weekend")
_PRIOR_VISITORS = 3
_MOST_DAYS = 730.0  # nothing reads as longer ago
_N_TRENDING = 100


class FirstVisits(ScaledGroup, CountingGroup):
    """How many come to the POI for the first time, how lately, and what they are like.

    Their traits tell a sight from a locals' bar: how many places and days they had
    behind them, the pause since their last check-in, the hour and the kind of day. A
    query is described by the same numbers, averaged over the user's places, and by the
    user's own pace. Both are as of the last day counted, or of a later last check-in.

    Attributes
    ----------
    sums_ : ndarray of shape (n_pois, 9)
        Each POI's first visits, halved by age at three rates, and their summed traits.
    totals_ : ndarray of shape (9,)
        The same over all POIs.
    n_first_visits_ : int
    last_day_ : int
        The day of the last check-in, as `Counts.daily` numbers days.
    volume_ : Volume or None
        Everyone's check-ins through time. A model from poiest 0.3 or before has none.
    """

    names = (
        "popularity/first visits",
        "popularity/check-ins of each",
        *(f"trending/first visits, {days} days" for days in _HALF_LIVES),
        *(f"who goes there/{trait}" for trait in _TRAITS),
    )
    context_names = (
        *(f"context/{name.partition('/')[2]} at your places" for name in names),
        "context/your check-ins",
        "context/your places",
        "context/your days",
        "context/days since your first",
        "context/days since your last",
        *(f"context/your first visits, {days} days" for days in _HALF_LIVES),
        *(f"context/your days, {days} days" for days in _HALF_LIVES),
    )

    def fit(self, X: Sequences) -> Self:
        self.anonymize(X, 1)
        return self

    def anonymize(self, X: Sequences, min_people: int) -> None:
        """The totals keep the POIs that are withheld, so that shares stay as they were."""
        withheld, volume = X.poi >= X.n_known, Volume.of(X, min_people)
        if 0 < len(np.unique(X.owner[withheld])) < min_people:
            X = X.keeping(~withheld)
        width = len(_HALF_LIVES) + len(_TRAITS)
        self.sums_, self.totals_ = np.zeros((0, width), np.float32), np.zeros(width)
        self.n_first_visits_ = self.last_day_ = 0
        self.volume_: Volume | None = None
        self._add(self._sums(X, min_people), len(X.pois))
        self.volume_ = volume
        self.sums_ = self.sums_[: X.n_known].copy()

    def _remove(self, removal: Removal) -> None:
        if removal.change is None:
            super()._remove(removal)
        else:
            self._update(removal.change)
            self.sums_ = removal.rows_of(self.sums_)

    def _sums(self, X: Sequences, min_people: int = 1) -> list[Tally]:
        """Count each POI's first visits by day, sum their traits, and count the volume.

        With ``min_people``, a POI's visits are dated in groups of at least so many.
        """
        places = X.places
        poi, index, user = places.code, places.first, places.run
        start, time, clock = X.offsets[user], X.time[index], X.clock[index]
        pause = np.where(index > start, time - X.time[index - 1], 30 * DAY)
        angle, has_hour = clock % DAY * (2 * np.pi / DAY), ~X.date_only[index]
        values = (
            np.log1p(rank_in_run(user)),
            np.log1p((time - X.time[start]) / DAY),
            np.log(pause / HOUR + 0.25),
            -np.sin(angle) * has_hour,
            -np.cos(angle) * has_hour,
            is_weekend(clock),
        )
        visited, row = np.unique(poi, return_inverse=True)
        totals = np.column_stack([np.bincount(row, value) for value in values])
        trait = np.tile(np.arange(len(values)), len(visited))
        traits = Tally.of(visited.repeat(len(values)), trait, totals.ravel())
        poi, day = split_key(np.sort(pair_key(poi, time // DAY + DAY_ZERO)))
        if min_people > 1:
            day = _dated_in_groups(poi, day, min_people)
        volume = Volume.of(X)
        return [Tally.count(poi, day), traits, volume.hourly, volume.last_seen]

    def _add(self, sums: list[Tally], n_pois: int) -> None:
        days, traits, _, last_seen = (tally.items() for tally in sums)
        last_day = int((last_seen[1] // 24).max(initial=self.last_day_))
        self.volume_ = self.volume_ and self.volume_.plus(*sums[2:])
        n, kept = len(_HALF_LIVES), np.ones(len(self.totals_))
        kept[:n] = _halved(last_day - self.last_day_)
        touched, row = np.unique(np.append(days[0], traits[0]), return_inverse=True)
        of_day, of_trait = np.split(row, [len(days[0])])
        more = np.zeros((len(touched), len(kept)))
        for j, weight in enumerate(_halved(last_day - days[1][:, None]).T):
            more[:, j] = np.bincount(of_day, weight * days[2], len(touched))
        more[of_trait, n + traits[1]] = traits[2]
        total = np.zeros((n_pois, len(kept)), dtype=np.float32)
        np.multiply(self.sums_, kept, out=total[: len(self.sums_)], casting="same_kind")
        total[touched] += more
        self.sums_, self.totals_ = total, self.totals_ * kept + more.sum(axis=0)
        self.n_first_visits_ += int(days[2].sum())
        self.last_day_ = last_day
        self.__dict__.pop("trending", None)

    def share(self, pois: POITable, poi: np.ndarray | slice) -> np.ndarray:
        """Return POIs' smoothed shares of all first visits.

        However many venues have had none, the smoothing adds at most a half to the sum.
        """
        total = self.n_first_visits_ + 1
        return (pois.visitors[poi] + 0.5 * min(total / pois.n_known, 1)) / total

    @cached_property
    def trending(self) -> np.ndarray:
        """The codes of the POIs with most first visits lately, public or not."""
        lately = self.sums_[:, 1] + self.sums_[:, 2] / 2
        return best_in_runs(np.array([0, len(lately)]), lately, _N_TRENDING)

    def describe(self, pois: POITable, poi: np.ndarray) -> np.ndarray:
        """Return the features of POIs, which are the same for every user."""
        features = np.empty((len(self.names), len(poi)), dtype=np.float32)
        counts = plain(pois.visitors[poi], np.int64), plain(pois.count[poi], np.int64)
        usual = self.totals_ / max(self.n_first_visits_, 1)
        _describe(plain(poi, np.int64), *counts, self.sums_, usual, features)
        logs = features[: 2 + len(_HALF_LIVES)]
        np.log(logs, out=logs)
        return features.T

    def popularity(self, pois: POITable, poi: np.ndarray) -> np.ndarray:
        """Return POIs' visitors or, if that is more, what their recent share amounts to."""
        lately = self.sums_[:, 1].take(poi, mode="clip") * (poi < len(self.sums_))
        scale = self.n_first_visits_ / max(self.totals_[1], 1)
        return np.maximum(pois.visitors[poi], scale * lately)

    def trend(self, pois: POITable, poi: np.ndarray, half_life: int) -> np.ndarray:
        """Return the log of POIs' recent first visits, over their usual share of them."""
        return self.describe(pois, poi)[:, 2 + _HALF_LIVES.index(half_life)]

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        return self.describe(batch.X.pois, batch.poi)

    def transform_context(self, batch: CandidateBatch) -> np.ndarray:
        histories, places = batch.histories, batch.histories.places
        context = np.zeros((len(batch.queries), len(self.context_names)), np.float32)
        own = self.describe(batch.X.pois, places.code)
        time = plain(histories.visits["time"], np.int64)
        end = (self.last_day_ + 1 - DAY_ZERO) * DAY
        arrays = histories.offsets, time, places.offsets, places.first, own.T
        _describe_users(*arrays, end, context)
        return context


def _dated_in_groups(poi: np.ndarray, day: np.ndarray, size: int) -> np.ndarray:
    """Give each ``size`` visits to a POI in a row their mean day; the last group is larger."""
    n_groups = np.maximum(np.bincount(poi)[poi] // size, 1)
    number = np.minimum(rank_in_run(poi) // size, n_groups - 1)
    group = np.unique(pair_key(poi, number), return_inverse=True)[1]
    return (np.bincount(group, day) / np.bincount(group)).round().astype(int)[group]


def _halved(days: int | np.ndarray) -> np.ndarray:
    return np.exp2(-days / np.array(_HALF_LIVES))


@kernel
def _describe(
    poi: np.ndarray,
    visitors: np.ndarray,
    checkins: np.ndarray,
    sums: np.ndarray,
    usual: np.ndarray,
    features: np.ndarray,
) -> None:
    """Set each sum against what so many usual first visits would have given; no log yet."""
    for i in range(len(poi)):
        n = visitors[i]
        features[0, i] = n + 1
        features[1, i] = (checkins[i] + 1) / (n + 1)
        for j in range(len(usual)):
            total = sums[poi[i], j] if poi[i] < len(sums) else 0.0
            if j < len(_HALF_LIVES):
                features[2 + j, i] = (total + 0.5) / (n * usual[j] + 0.5)
            else:
                features[2 + j, i] = (total - n * usual[j]) / (n + _PRIOR_VISITORS)


@kernel
def _describe_users(
    offsets: np.ndarray,
    time: np.ndarray,
    place_offsets: np.ndarray,
    first: np.ndarray,
    own: np.ndarray,
    end: int,
    context: np.ndarray,
) -> None:
    width, n = len(own), len(_HALF_LIVES)
    for query in range(len(context)):
        start, stop = offsets[query], offsets[query + 1]
        n_places = place_offsets[query + 1] - place_offsets[query]
        now, pace = max(end, time[stop - 1]), context[query, width:]
        for place in range(place_offsets[query], place_offsets[query + 1]):
            for j in range(width):
                context[query, j] += own[j, place] / n_places
            age = (now - time[first[place]]) / DAY
            for j in range(n):
                pace[5 + j] += 2.0 ** (-age / _HALF_LIVES[j])
        for i in range(start, stop):
            if i == start or time[i] // DAY > time[i - 1] // DAY:
                pace[2] += 1
                for j in range(n):
                    pace[5 + n + j] += 2.0 ** ((time[i] - now) / DAY / _HALF_LIVES[j])
        pace[0], pace[1] = stop - start, n_places
        pace[3] = min((now - time[start]) / DAY, _MOST_DAYS)
        pace[4] = min((now - time[stop - 1]) / DAY, _MOST_DAYS)
        for j in range(len(pace)):
            pace[j] = math.log(pace[j] + (1.0 if j < 5 else 0.1))
