"""Training examples: processes seen from past origins, and the visits that followed.

Nearly all processes stay empty in nearly all windows. So processes and windows are drawn
with known chances, which are higher where there was a visit. Each gets an importance
weight, the inverse of its chance, so that the loss stays unbiased.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from torch import Tensor

from poiest._data.sequences import Sequences
from poiest._engine.snapshot import Snapshot
from poiest._primitives.arrays import (
    is_among,
    new_codes,
    pair_key,
    sorted_distinct,
    split_key,
)
from poiest._primitives.time import DAY, HOUR, WEEK
from poiest._training.net import Net
from poiest._training.tasks import Batch, Examples, Task
from poiest.forecasting._footfall import Footfall, Venues
from poiest.forecasting._intensities import Intensities
from poiest.forecasting._origin import UserIntensities, dated, is_established
from poiest.forecasting._visit_rates import SLOTS, everyone_in
from poiest.forecasting._window import Periods, TimeWindows
from poiest.nn import RateModule, negative_binomial_loss, visit_loss

_WINDOWS, _WINDOWS_KEPT = 32, 4  # drawn for each origin, and kept for each process
# An origin with fewer examples than this repeats each process, up to so many times.
_FEWEST_EXAMPLES, _MOST_COPIES = 500, 8
_VISITS_READ = 150_000  # at one origin
_DRAWS = 20
_FEW_DATES = 0.05  # the share of check-ins without an hour that changes no forecast
_NONE = np.empty(0, dtype=np.int64)
_WINDOWS_JUDGED, _GROUP_SIZES = 12, (1, 20, 200)
_EXPLORERS, _RANDOM_PLACES = 200, 30


@dataclass(frozen=True)
class Future:
    """Some windows after an origin, and the check-ins that fall among them."""

    start: np.ndarray  # (n_windows,)
    end: np.ndarray
    user: np.ndarray  # (n_checkins,)
    poi: np.ndarray
    time: np.ndarray

    @classmethod
    def of(
        cls,
        X: Sequences,
        time: np.ndarray,
        cut: int,
        start: np.ndarray,
        end: np.ndarray,
    ) -> Self:
        """Gather the windows' check-ins from ``cut`` on, given each one's `likely_times`."""
        is_within = (time >= start.min()) & (time < end.max())
        index = np.flatnonzero((X.time >= cut) & is_within)
        user = X.offsets.searchsorted(index, "right") - 1
        return cls(start, end, user, X.poi[index], time[index])

    def count(self, process: np.ndarray, n: int) -> np.ndarray:
        """Return (n, n_windows) visits, given each check-in's process or -1."""
        time, process = self.time[process >= 0], process[process >= 0]
        is_within = (time[:, None] >= self.start) & (time[:, None] < self.end)
        visit, window = np.nonzero(is_within)
        width = len(self.start)
        cell = process[visit] * width + window
        return np.bincount(cell, minlength=n * width).reshape(n, width)


def likely_times(X: Sequences, rng: np.random.Generator) -> np.ndarray:
    """Return the check-ins' times, with an hour drawn for each that has a date alone.

    It is an hour at which others check in and, if a few draws find one, the POI is open.
    """
    timed = np.bincount(X.clock[~X.date_only] // HOUR % 24, minlength=24) + 0.01
    time, rows = X.time.copy(), np.flatnonzero(X.date_only)
    for _ in range(_DRAWS):
        hour = rng.choice(24, len(rows), p=timed / timed.sum()) + rng.random(len(rows))
        clock = X.clock[rows] // DAY * DAY + (hour * HOUR).astype(np.int64)
        time[rows] = X.time[rows] + clock - X.clock[rows]
        hours = X.pois.hours[X.poi[rows]]
        rows, clock, hours = (a[hours >= 0] for a in (rows, clock, hours))
        rows = rows[~X.pois.schedules.is_open(hours, clock)]
    return time


def draw_cuts(X: Sequences, until: int, n: int, rng: np.random.Generator) -> list[int]:
    """Draw n origins, mostly late ones. Like the end of the data, each follows a check-in."""
    times = np.sort(X.time)
    times = times[times < until - 6 * HOUR]
    shares = 0.15 + 0.85 * np.sqrt((np.arange(n) + rng.random(n)) / n)
    return (times[(shares * len(times)).astype(int)] + 1).tolist()


def draw_windows(
    origin: int, limit: int, n: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw windows of an hour to a week between two times. Most are short and soon."""
    room = (limit - origin) / HOUR
    lead = np.expm1(rng.random(n) * np.log1p(room * 0.9))
    length = np.exp(rng.random(n) * np.log(WEEK / HOUR))
    start = origin + 1 + (lead * HOUR).astype(np.int64)
    return start, np.minimum(start + (length * HOUR).astype(np.int64), limit)


class Sampler:
    """Draws the examples of one origin."""

    def __init__(
        self,
        now: Snapshot,
        time: np.ndarray,
        known: Snapshot,
        horizon: int,
        rng: np.random.Generator,
    ) -> None:
        self.known, self.rng = known, rng
        whole, past = everyone_in(now), everyone_in(known)
        self.pace = partial(whole.volume_.pace_since, past.volume_)
        # A date alone stands for its whole day, so the last day that is known is over.
        since, until = past.end_, whole.origin + DAY * (not whole.has_hours)
        if whole.weekly_[SLOTS:].sum() > _FEW_DATES * whole.weekly_.sum():
            gone = (since + whole.utc_offset_) % DAY * whole.has_hours
            since = min(since + DAY - gone, until - HOUR)
        start, end = draw_windows(since, min(since + horizon, until + 1), _WINDOWS, rng)
        self.future = Future.of(now.X, time, known.time, start, end)
        self.weeks = (end - start) / WEEK
        # A long window has more visits, but must not drown the short ones.
        self.window_weight = np.maximum(28 * self.weeks, 1) ** -0.75

    def returns(self, n: int) -> Examples:
        """Draw about n processes of users' visits to their own places."""
        people = self._people(min(1, _VISITS_READ / len(self.known.X.poi)), among=_NONE)
        places, place = people.histories.places, people.own_places()
        query = self._query_of_future(people)
        found = places.find(query.clip(min=0), self.future.poi)
        process = np.where(query < 0, -1, found)
        visits = self.future.count(process, len(places))[place]
        kept, weight = self._thin(people.rate[place], visits, n)
        user = people.queries.user[places.run[place[kept]]]
        return self._examples(people.returns(place[kept]), visits[kept], weight, user)

    def discoveries(self, n: int) -> Examples:
        """Draw about n processes of users' visits to public places that are new to them.

        They come from the retrieved places, those visited, and all others at random.
        """
        X, future = self.known.X, self.future
        people = self._people(min(1, _EXPLORERS / np.count_nonzero(X.queries.length)))
        query = self._query_of_future(people)
        theirs = query >= 0
        visited = pair_key(query[theirs], future.poi[theirs])
        sure = sorted_distinct(np.append(pair_key(*people.new_places()), visited))
        drawn, chance = self._random_pairs(len(people.queries))
        keys = sorted_distinct(np.append(sure, drawn))
        process = np.full(len(query), -1)
        process[theirs] = keys.searchsorted(visited)
        query, poi = split_key(keys)
        new = ~X.has_visited(people.queries, query, poi)
        new &= is_established(X.pois)[poi]
        importance = np.where(is_among(keys, sure), 1, 1 / chance[poi])[new]
        query, poi, visits = query[new], poi[new], future.count(process, len(keys))[new]
        prior = people.discovery_rate(query, poi) * importance
        kept, weight = self._thin(prior, visits, n)
        intensities = people.intensities(query[kept], poi[kept], own_shapes=False)
        user = people.queries.user[query[kept]]
        weight = weight * importance[kept]
        return self._examples(intensities, visits[kept], weight, user)

    def venues(self, n: int) -> Examples:
        """Draw about n processes of everyone's visits to public POIs."""
        pois, future = self.known.X.pois, self.future
        poi = np.flatnonzero(is_established(pois))
        visits = future.count(new_codes(poi, len(pois))[future.poi], len(poi))
        weeks = everyone_in(self.known).volume_.days_collected / 7 + 1
        kept, weight = self._thin(pois.count[poi] / weeks, visits, n)
        intensities = Venues(self.known).intensities(poi[kept])
        return self._examples(intensities, visits[kept], weight, poi[kept], True)

    def outcomes(self, net: Net) -> Iterator[np.ndarray]:
        """Yield the `Totals` and the visits of busy POIs, and of random groups of them."""
        X, future = self.known.X, self.future
        start, end = future.start[:_WINDOWS_JUDGED], future.end[:_WINDOWS_JUDGED]
        poi = self.rng.permutation(X.pois.busiest)
        number = new_codes(poi, len(X.pois))
        windows = TimeWindows.of(start, end, X.aware)
        expected = Footfall(self.known, net, None).expected(poi, windows)
        visits = future.count(number[future.poi], len(poi))[:, :_WINDOWS_JUDGED]
        for size in _GROUP_SIZES:
            first = np.arange(0, len(poi), size)
            sums = [np.add.reduceat(a, first) for a in (expected, expected**2, visits)]
            days = np.broadcast_to((end - start) / DAY, sums[0].shape)
            yield np.array([*sums[:2], days, sums[2]])[:, sums[0] > 0]

    def _people(self, share: float, among: np.ndarray | None = None) -> UserIntensities:
        queries = self.known.X.queries
        users = np.flatnonzero(queries.length)
        some = self.rng.choice(users, max(round(share * len(users)), 1), replace=False)
        queries = dated(self.known, queries[np.sort(some)])
        return UserIntensities(self.known, queries, among)

    def _query_of_future(self, people: UserIntensities) -> np.ndarray:
        return new_codes(people.queries.user, len(self.known.X.users))[self.future.user]

    def _random_pairs(self, n_queries: int) -> tuple[np.ndarray, np.ndarray]:
        """Return (query, POI) keys, and each POI's chance of being among a query's."""
        appeal = self.known.X.pois.visitors + 1.0
        share = appeal / appeal.sum()
        poi = self.rng.choice(len(share), (n_queries, _RANDOM_PLACES), p=share)
        keys = pair_key(np.arange(n_queries)[:, None], poi).ravel()
        return keys, 1 - (1 - share) ** _RANDOM_PLACES

    def _thin(
        self, prior: np.ndarray, visits: np.ndarray, n: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw about n processes by their part in the loss, with their importance weights."""
        weight = self.window_weight
        size = (visits > 0) @ weight + prior * (self.weeks @ weight)
        size = np.sqrt(size + 1e-9) * np.where(visits.any(axis=1), 2, 1)
        chance = np.zeros(len(size))
        for _ in range(4):
            if (left := size[chance < 1].sum()) > 0:
                room = max(n - np.count_nonzero(chance == 1), 1)
                chance = np.where(chance < 1, np.minimum(size * room / left, 1), 1)
        kept = np.flatnonzero(self.rng.random(len(chance)) < chance)
        return kept, 1 / chance[kept]

    def _examples(
        self,
        intensities: Intensities,
        visits: np.ndarray,
        weight: np.ndarray,
        group: np.ndarray,
        with_growth: bool = False,
    ) -> Examples:
        """Keep a few of each process's windows. Where processes are few, each is repeated."""
        copies = int(np.clip(_FEWEST_EXAMPLES // max(len(group), 1), 1, _MOST_COPIES))
        n_windows = copies * _WINDOWS_KEPT
        window, importance = self._windows(intensities.prior, visits, n_windows)
        start, end = self.future.start[window], self.future.end[window]
        periods = Periods(start, end, np.arange(len(start)))
        components = intensities.components(periods, self.pace(with_growth=with_growth))
        weight = weight[:, None] * importance * self.window_weight[window]
        weight *= components.any(axis=(2, 3))
        visits = np.take_along_axis(visits, window, 1)
        by_window = {"components": components, "visits": visits, "weight": weight}
        of_lists = {"context": intensities.context.repeat(copies, axis=0)}
        for name, values in by_window.items():
            of_lists[name] = values.reshape(-1, _WINDOWS_KEPT, *values.shape[2:])
        sizes = np.ones(copies * len(group), dtype=np.int64)
        features = intensities.features.repeat(copies, axis=0)
        return Examples(sizes, group.repeat(copies), features, {}, of_lists)

    def _windows(
        self, prior: np.ndarray, visits: np.ndarray, n: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw n windows for each process systematically, with their importance weights."""
        likely = np.sqrt(prior[:, None] * self.weeks).clip(1e-6, 0.5)
        size = self.window_weight * ((visits > 0) + likely)
        share = size / size.sum(axis=1, keepdims=True)
        draws = (self.rng.random((len(share), 1)) + np.arange(n)) / n
        window = (share.cumsum(axis=1)[:, None, :-1] < draws[:, :, None]).sum(axis=2)
        return window, 1 / (n * np.take_along_axis(share, window, 1))


class VisitsInWindow(Task):
    """How many visits come in a window? Each list is one process, with a few windows."""

    module = RateModule
    validates = False  # a held-out loss is too noisy to choose among so few epochs

    @staticmethod
    def weighed(examples: Examples) -> Examples:
        """Scale the weights so that the loss is per visit, however rare visits are."""
        weight = examples.of_lists["weight"]
        visited = (weight * (examples.of_lists["visits"] > 0)).sum()
        weight *= len(examples) / (visited + 1)
        return examples

    def batch_size(self, examples: Examples) -> int:
        """Return a size that gives about a hundred steps."""
        return int(np.clip(len(examples) // 110, 64, 1_024))

    def losses(self, module: Any, batch: Batch) -> Tensor:
        """Return the weighted loss of each process's windows."""
        inputs = batch["features"], batch["context"], batch["components"]
        expected, hazard = module(*inputs)
        return (batch["weight"] * visit_loss(expected, hazard, batch["visits"])).sum(1)


class FootfallInWindow(VisitsInWindow):
    """How many visits does a venue get? Whether it gets any is of no account."""

    def losses(self, module: Any, batch: Batch) -> Tensor:
        """Return the weighted negative binomial loss of each venue's windows."""
        expected, _ = module(batch["features"], batch["context"], batch["components"])
        loss = negative_binomial_loss(expected, batch["visits"], size=20)
        return (batch["weight"] * loss).sum(1)
