"""The discovery model's task: which new places will a user go to, and how many?

A user's rate of first visits to a POI is their pace of discovery times the POI's share
of it. Counts give a prior for each, and one network corrects both. Nothing is
normalised over a list, so a pair has one score, whoever asks for it and with what others.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from torch import Tensor

from poiest._data.sequences import Queries, Sequences
from poiest._engine.eligibility import is_unwanted_routine
from poiest._engine.retrieval import N_POPULAR, popular_near
from poiest._engine.snapshot import Retriever, Snapshot
from poiest._primitives.arrays import (
    is_among,
    pair_key,
    rank_in_run,
    run_offsets,
    split_key,
)
from poiest._primitives.time import DAY
from poiest._training.tasks import Batch, Examples, Task, list_logsumexp, list_sums
from poiest.features import FirstVisits

MAX_HISTORY = 1000
_ANCHORS, _NEAR_ANCHOR = slice(3, 9), 10
_MOST_ORIGINS, _FEWEST_ORIGINS = 12, 2
_RECOUNTED_CHECKINS = 1_500_000  # over all origins
_WARM_UP = 0.1  # the share of the check-ins before the earliest origin
# A training list's first visits, its draws from the shortlist, and those from all POIs.
_VISITED, _RETRIEVED, _RANDOM = 12, 32, 20
_USERS_AT_ONCE = 256
_LISTS_IN_A_STEP = 64  # of users who made first visits
_STEEPEST = 7
_ONE_IN, _FEWEST_NEWCOMERS = 10, 20
# What is assumed before any training: people go to what is near, and like their places.
_ASSUMED = {
    "near your places/the nearest": -0.5,
    "category/your share": 0.5,
    "similar names/all words": 0.3,
}


@dataclass(frozen=True)
class FirstVisit(Task):
    """Propose new places, give priors to shares and paces, and learn both from the past.

    Each has a Poisson loss. Nothing is held out, since first visits are few.
    """

    known: Snapshot
    duration: int  # within which a first visit counts
    avoid_routine: bool

    validates = False

    @property
    def counts(self) -> FirstVisits:
        """The counts of everyone's first visits, a group that is always fitted."""
        return cast(FirstVisits, self.known.features.group(FirstVisits))

    def read(self, queries: Queries, among: np.ndarray | None = None) -> Retriever:
        """Return a retriever of non-empty histories, for all POIs or those ``among``."""
        return Retriever(self.known, queries, MAX_HISTORY, among)

    def propose(self, people: Retriever) -> tuple[np.ndarray, np.ndarray]:
        """Return (query, POI) candidates: the usual ones, and trending and nearby POIs."""
        places, anchors = people.histories.places, people.histories.anchors
        rank = rank_in_run(places.run[anchors])
        more = anchors[(rank >= _ANCHORS.start) & (rank < _ANCHORS.stop)]
        everyone = np.arange(len(people.queries))[:, None]
        pois = people.X.pois
        popular = np.append(self.counts.trending, self.leaders[:N_POPULAR])
        query, poi = people.new_places(
            pair_key(everyone, popular).ravel(),
            popular_near(pois, places.run[more], places.code[more], _NEAR_ANCHOR),
        )
        kept = self.offers(people.queries, query, poi)
        return query[kept], poi[kept]

    @property
    def leaders(self) -> np.ndarray:
        """The `offered` POIs with the most visitors, best first."""
        known = self.known.X.pois.known
        return known.best_outings if self.avoid_routine else known.most_visitors

    @property
    def offered(self) -> np.ndarray:
        """Whether each known POI may be recommended to a request with no conditions."""
        known = self.known.X.pois.known
        return known.public & ~known.routine if self.avoid_routine else known.public

    def offers(self, queries: Queries, query: Any, poi: np.ndarray) -> np.ndarray:
        """Mark the (query, POI) pairs that are not left out as routine."""
        if not self.avoid_routine:
            return np.ones(len(poi), dtype=bool)
        return ~is_unwanted_routine(self.known.X.pois, queries, query, poi)

    def log_share(self, poi: np.ndarray) -> np.ndarray:
        """Return the log prior of some POIs' shares of a user's first visits."""
        return np.log(self.counts.share(self.known.X.pois, poi))

    def log_pace(self, context: np.ndarray) -> np.ndarray:
        """Return the log of the first visits that each user's recent pace would bring.

        That pace is corrected by everyone's present level, over their recent mean.
        """
        column = self.known.features.context_names.index(
            "context/your first visits, 28 days"
        )
        scale, volume = self.duration * np.log(2) / (28 * DAY), self.counts.volume_
        if volume is not None and self.counts.n_first_visits_:
            scale *= volume.level / volume.mean(half_life=28)
        return context[:, column] + np.log(scale)

    def examples(
        self, X: Sequences, n_users: int, rng: np.random.Generator
    ) -> Iterator[Examples]:
        """Draw up to ``n_users`` who made first visits next, and as many who did not.

        ``X`` has all check-ins, also those that came after the snapshot.
        """
        past, places = self.known.X, X.places
        queries, since = past.queries_after(), X.time[places.first] - self.known.time
        counted = (since >= 0) & (since < self.duration)
        counted &= (queries.length[places.run] > 0) & self.offered[places.code]
        user, poi = places.run[counted], places.code[counted]
        is_active = np.bincount(user, minlength=len(queries)) > 0
        is_idle = ~is_active & (queries.length > 0)
        for users in map(np.flatnonzero, (is_active, is_idle)):
            drawn = np.sort(rng.permutation(users)[:n_users])
            for start in range(0, len(drawn), _USERS_AT_ONCE):
                some = drawn[start : start + _USERS_AT_ONCE]
                theirs = is_among(user, some)
                visits = some.searchsorted(user[theirs]), poi[theirs]
                yield self._lists(queries[some], *visits, len(users) / len(drawn), rng)

    def _lists(
        self,
        queries: Queries,
        query: np.ndarray,
        poi: np.ndarray,
        users_of_each: float,
        rng: np.random.Generator,
    ) -> Examples:
        """Make lists around first visits, which are (query, POI) pairs sorted by query."""
        people = self.read(queries)
        n_visits = np.bincount(query, minlength=len(queries))
        shuffled = np.lexsort((rng.random(len(query)), query))
        kept = shuffled[rank_in_run(query) < _VISITED]
        visited = keys = np.sort(pair_key(query, poi)[kept])
        importance: np.ndarray = np.ones(len(keys))
        if len(visited):
            # A listed first visit has an importance weight of 1, so its draws are dropped.
            drawn, weight = self._draw(people, rng)
            others = ~is_among(drawn, visited)
            keys, entry = np.unique(
                np.append(visited, drawn[others]), return_inverse=True
            )
            importance = np.bincount(entry, np.append(importance, weight[others]))
        query, poi = split_key(keys)
        features, context, _ = people.describe(query, poi)
        return Examples(
            np.bincount(query, minlength=len(queries)),
            queries.user,
            features,
            {
                "prior": self.log_share(poi) + np.log(importance),
                "chosen": is_among(keys, visited)
                / np.minimum(n_visits, _VISITED)[query],
            },
            {
                "context": context,
                "visits": n_visits,
                "pace": self.log_pace(context),
                "pace_weight": np.full(len(queries), users_of_each),
                # Between equal lists, as in a metric, and equal visits, as in a chance.
                "share_weight": np.sqrt(n_visits),
            },
        )

    def _draw(
        self, people: Retriever, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw new public POIs for each query; return their keys and importance weights."""
        pois, n = people.X.pois, len(people.queries)
        listed = pair_key(*self.propose(people))
        offsets = run_offsets(split_key(listed)[0], n)
        sizes = np.diff(offsets)
        spaced = (np.arange(_RETRIEVED) + rng.random((n, 1))) / _RETRIEVED
        at = offsets[:-1, None] + (spaced * sizes[:, None]).astype(int)
        appeal = self.counts.share(pois, slice(None)) * self.offered
        appeal /= appeal.sum()
        random = rng.choice(len(pois), (n, _RANDOM), p=appeal)
        keys = np.append(listed[at[sizes > 0]], pair_key(np.arange(n)[:, None], random))
        keys = keys[~people.X.has_visited(people.queries, *split_key(keys))]
        query, poi = split_key(keys)
        expected = is_among(keys, listed) * _RETRIEVED / np.maximum(sizes[query], 1)
        return keys, 1 / (expected + _RANDOM * appeal[poi])

    @staticmethod
    def weighed(examples: Examples) -> Examples:
        """Scale the weights, so that the two losses count alike."""
        lists = examples.of_lists
        lists["share_weight"] /= lists["share_weight"].mean()
        lists["pace_weight"] /= (lists["pace_weight"] * lists["visits"]).mean()
        return examples

    def assumed_weights(self) -> list[float]:
        """Return the features' fixed weights, which alone rank before any training."""
        return [_ASSUMED.get(name, 0.0) for name in self.known.features.names]

    def batch_size(self, examples: Examples) -> int:
        """Return a size that holds `_LISTS_IN_A_STEP` lists with first visits."""
        return _LISTS_IN_A_STEP * len(examples) // int(np.count_nonzero(examples.sizes))

    def losses(self, module: Any, batch: Batch) -> Tensor:
        """Return the two losses' sum. The first is least where a list's shares add up to 1."""
        share, pace = module(batch["features"], batch["context"], batch["query"])
        total = _tame_exp(list_logsumexp(share + batch["prior"], batch))
        of_shares = total - list_sums(share * batch["chosen"], batch)
        pace = pace + batch["pace"]
        of_paces = _tame_exp(pace) - pace * batch["visits"]
        return batch["share_weight"] * of_shares + batch["pace_weight"] * of_paces


def _tame_exp(logs: Tensor) -> Tensor:
    """Return the exponential, which past any sane count goes on as a straight line."""
    return logs.clamp(max=_STEEPEST).exp() * (1 + (logs - _STEEPEST).relu())


def origins_of(X: Sequences, horizon: int) -> tuple[list[int], int]:
    """Return the past moments to train at, latest first, and how far each looks ahead.

    They lie half of that span apart. In short data, the span is less than the horizon.
    """
    if not len(X.time):
        return [], horizon
    earliest, end = int(np.quantile(X.time, _WARM_UP)), int(X.time.max()) + 1
    duration = max(min(horizon, (end - earliest) // 3), 1)
    n = np.clip(
        _RECOUNTED_CHECKINS // X.pois.n_checkins, _FEWEST_ORIGINS, _MOST_ORIGINS
    )
    latest = end - duration
    step = min(max(duration // 2, 7 * DAY), (latest - earliest) // (n - 1))
    return np.unique(latest - step * np.arange(n))[::-1].tolist(), duration


def newcomer_pace(X: Sequences, horizon: int) -> float:
    """Return the mean number of first visits within ``horizon`` of a user's first.

    It goes by the latest users to arrive: the earliest were only there when the data began.
    """
    users, places = np.flatnonzero(np.diff(X.offsets)), X.places
    n = max(len(users) // _ONE_IN, _FEWEST_NEWCOMERS)
    users = users[np.argsort(X.time[X.offsets[users]], kind="stable")[-n:]]
    since = X.time[places.first] - X.time[X.offsets[places.run]]
    visits = int(np.count_nonzero((since < horizon) & np.isin(places.run, users)))
    seen = (X.time.max(initial=0) - X.time[X.offsets[users]]) / horizon
    return float(max(visits, 1) / max(seen.clip(0.25, 1).sum(), 1))
