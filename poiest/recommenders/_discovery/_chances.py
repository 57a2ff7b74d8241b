"""From histories to the chances of first visits.

A user's rate of first visits to a POI is their pace of discovery times the POI's share
of it. Counts give a prior for each, and one network corrects both. Nothing is
normalised over a list, so a pair has one score, whoever asks for it and with what others.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar, cast

import numpy as np
from scipy.special import expit

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.candidates import Candidates
from poiest._engine.corrections import corrections
from poiest._engine.crowd import Crowd
from poiest._engine.eligibility import log_likelihood
from poiest._engine.feature_set import Features, FeatureSet
from poiest._engine.new_places import new_places
from poiest._engine.newcomers import suits_the_time
from poiest._engine.retrieval import shortlist
from poiest._engine.retriever import Retriever
from poiest._engine.sources import popular_near
from poiest._primitives.arrays import pad_runs, pair_key, rank_in_run, run_offsets
from poiest._primitives.time import DAY, HOUR, is_weekend
from poiest.features import FirstVisits
from poiest.nn import RankerModule

Group = TypeVar("Group")

MAX_HISTORY = 1000
PAIRS_AT_ONCE, _QUERIES_AT_ONCE = 2**15, 128  # so that features stay in the cache
_ANCHORS, _NEAR_ANCHOR = slice(3, 9), 10
_MOST_READ = 10_000  # POIs for one query
_FAR = 1e-3  # the first visits that a user makes to all the POIs that are not read
_TRUSTED = 100  # no POI that was not retrieved outranks so many that were


@dataclass(frozen=True)
class Reader:
    """What is counted of everyone at some moment, and how a history is read against it."""

    crowd: Crowd
    features: FeatureSet

    def group(self, kind: type[Group]) -> Group | None:
        """Return the fitted group of a kind, if the data could serve it."""
        return next((g for g in self.features.groups if type(g) is kind), None)

    @property
    def first_visits(self) -> FirstVisits:
        """The one group that any data serves."""
        return cast(FirstVisits, self.group(FirstVisits))

    def read(self, X: Sequences, queries: Queries) -> Retriever:
        """Read histories that are not empty."""
        return Retriever(X, queries, self.crowd, MAX_HISTORY)

    def shortlist(self, people: Retriever) -> tuple[np.ndarray, np.ndarray]:
        """Add to the usual sources what is trending, and the POIs around more places."""
        places, anchors = people.histories.places, people.histories.anchors
        rank = rank_in_run(places.run[anchors])
        more = anchors[(rank >= _ANCHORS.start) & (rank < _ANCHORS.stop)]
        everyone = np.arange(len(people.queries))[:, None]
        return new_places(
            people,
            pair_key(everyone, self.first_visits.trending).ravel(),
            popular_near(
                people.X.pois, places.run[more], places.code[more], _NEAR_ANCHOR
            ),
        )

    def describe(
        self, people: Retriever, query: np.ndarray, poi: np.ndarray
    ) -> Features:
        """Return the features of (query, POI) pairs, which are sorted by query."""
        return self.features.compute(people.batch(query, poi))

    def log_pace(self, context: np.ndarray, duration: int) -> np.ndarray:
        """Return the log of the first visits that each user's recent pace would bring."""
        column = self.features.context_names.index("context/your first visits, 28 days")
        return context[:, column] + np.log(duration * np.log(2) / (28 * DAY))


@dataclass(frozen=True)
class Scorer(Reader):
    """A reader with a trained network."""

    module: RankerModule
    horizon: int

    def log_share_and_pace(
        self, people: Retriever, query: np.ndarray, poi: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the two factors of the rate of (query, POI) pairs, sorted by query."""
        features = self.describe(people, query, poi)
        offsets = run_offsets(query, len(people.queries))
        share, pace = corrections(self.module, features, offsets)
        pace = pace + self.log_pace(features.context(), self.horizon)
        return share + np.log(self.first_visits.share(people.X.pois, poi)), pace[query]

    def log_chances(
        self, people: Retriever, query: np.ndarray, poi: np.ndarray
    ) -> np.ndarray:
        """Score such pairs, as if all were first visits."""
        share, pace = self.log_share_and_pace(people, query, poi)
        return log_chance(
            share + pace + self.log_fit(people.X, people.queries, query, poi)
        )

    def log_fit(
        self, X: Sequences, queries: Queries, query: np.ndarray, poi: np.ndarray
    ) -> np.ndarray:
        """Return the log share of a pair's rate that is where and when the user asks.

        When is the three hours around that of the clock, on its kind of day.
        """
        pairs = X, queries, query, poi
        if queries.clock is None:
            return log_likelihood(*pairs)
        hours = (queries.clock[:, None] // HOUR + np.arange(-1, 2)) % 24
        usual = self.crowd.hours.overall[hours].sum(axis=1)
        usual *= self.crowd.weekends.overall[is_weekend(queries.clock).astype(int)]
        then = np.minimum(np.log(usual)[query] + self.log_busy(*pairs), 0)
        return log_likelihood(*pairs) + then

    def log_busy(
        self, X: Sequences, queries: Queries, query: np.ndarray, poi: np.ndarray
    ) -> np.ndarray:
        """Return how much busier than other POIs each is at the hour and day asked."""
        if queries.clock is None:
            return np.zeros(len(poi))
        return suits_the_time(X.pois, queries, self.crowd, query, poi)

    def candidates(self, X: Sequences, queries: Queries) -> Candidates:
        """Score each query's shortlist, and any other POI on demand."""
        lists = []
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            people = self.read(X, queries[start : start + _QUERIES_AT_ONCE])
            query, poi = self.shortlist(people)
            lists.append((start + query, poi, self.log_chances(people, query, poi)))
        query, poi, scores = map(np.concatenate, zip(*lists, strict=True))
        shortlists = run_offsets(query, len(queries)), poi, scores
        return _ahead_of_the_rest(
            *shortlists, lambda rows: self.everywhere(X, queries[rows])
        )

    def everywhere(self, X: Sequences, queries: Queries) -> np.ndarray:
        """Score every public POI that is new to each user, and the others as -inf.

        Of a large catalogue the network reads those around the user. The rest follow
        by their visitors.
        """
        public = np.flatnonzero(X.pois.known.public)
        scores = np.full((len(queries), len(X.pois)), -np.inf)
        step = max(PAIRS_AT_ONCE // max(min(len(public), _MOST_READ), 1), 1)
        for start in range(0, len(queries), step):
            some, lines = queries[start : start + step], scores[start : start + step]
            people = self.read(X, some)
            if len(public) <= _MOST_READ:
                query, poi = all_pairs(len(some), public)
            else:
                query, poi = _around(people)
                for i, line in enumerate(lines):
                    fit = log_likelihood(X, some, np.full(len(public), i), public)
                    line[public] = (
                        np.log(_FAR * self.first_visits.share(X.pois, public)) + fit
                    )
            lines[query, poi] = self.log_chances(people, query, poi)
        scores[X.visited(queries)] = -np.inf
        return scores

    def newcomers(self, X: Sequences, queries: Queries, pace: float) -> Candidates:
        """Share a newcomer's first visits among POIs, as everyone's have lately gone."""
        counts, known = self.first_visits, X.pois.known

        def log_chances(query: np.ndarray, poi: np.ndarray) -> np.ndarray:
            log_rate = np.log(pace * counts.share(known, poi))
            log_rate += counts.trend(known, poi, 28)
            return log_chance(log_rate + self.log_fit(X, queries, query, poi))

        def everywhere(rows: np.ndarray) -> np.ndarray:
            public = np.flatnonzero(known.public)
            scores = np.full((len(rows), len(X.pois)), -np.inf)
            for line, row in zip(scores, rows, strict=True):
                line[public] = log_chances(np.full(len(public), row), public)
            return scores

        popular = np.append(known.most_visitors, counts.trending)
        found = shortlist(
            X, queries, [pair_key(*all_pairs(len(queries), popular))], None
        )
        scores = log_chances(found.query, found.poi)
        return _ahead_of_the_rest(found.offsets, found.poi, scores, everywhere)


def _ahead_of_the_rest(
    offsets: np.ndarray,
    poi: np.ndarray,
    score: np.ndarray,
    everywhere: Callable[[np.ndarray], np.ndarray],
) -> Candidates:
    """Return scored shortlists, whose best no other POI may beat.

    Otherwise the first ten of a long list would not be those of a short one.
    """
    scores = pad_runs(offsets, score, -np.inf)
    ceiling = np.full(len(scores), np.inf)
    if scores.size:
        rank = np.minimum(np.diff(offsets) // 2, _TRUSTED)
        at_rank = -np.sort(-scores, axis=1)[np.arange(len(scores)), rank]
        ceiling = np.where(at_rank > -np.inf, at_rank, ceiling)

    def score_all(rows: np.ndarray) -> np.ndarray:
        dense = _capped(everywhere(rows), ceiling[rows, None])
        for line, i in zip(dense, rows, strict=True):
            listed = slice(offsets[i], offsets[i + 1])
            line[poi[listed]] = score[listed]
        return dense

    return Candidates(
        pad_runs(offsets, poi, 0), scores, ceiling, score_all, in_logs=True
    )


def _around(people: Retriever) -> tuple[np.ndarray, np.ndarray]:
    """Pair each query with the POIs nearest to its point, or else to its main place."""
    histories, conditions = people.histories, people.queries.conditions
    centre = histories.place_xyz[histories.anchors[histories.anchor_offsets[:-1]]]
    if conditions is not None:
        centre = np.where(np.isnan(conditions.centre), centre, conditions.centre)
    placed, pois = np.flatnonzero(~np.isnan(centre[:, 0])), people.X.pois.known
    _, poi = pois.spatial.nearest(centre[placed], _MOST_READ // 2, ordered=False)
    row, column = np.nonzero(pois.public[poi])
    return placed[row], poi[row, column]


def all_pairs(n_queries: int, poi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair each query with each of some POIs."""
    return np.arange(n_queries).repeat(len(poi)), np.tile(poi, n_queries)


def log_chance(log_rate: np.ndarray) -> np.ndarray:
    """Return the log of the chance of at least one event, for any size of rate."""
    rate = np.exp(log_rate.clip(-30, 3))
    return np.log(-np.expm1(-rate)) + np.minimum(log_rate + 30, 0)


def _capped(scores: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
    """Bring the scores above a ceiling to just under it, in their order."""
    return np.minimum(scores, ceiling - 1e-3 * expit(ceiling - scores))
