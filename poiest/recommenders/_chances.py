"""From histories to the chances of first visits: for a user's list, or a POI's audience."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from poiest._data.sequences import Queries
from poiest._engine.candidates import Candidates
from poiest._engine.eligibility import is_eligible, log_likelihood
from poiest._engine.newcomers import suits_the_time
from poiest._engine.ranking import Ranking, chunks
from poiest._engine.retrieval import shortlist
from poiest._engine.snapshot import Retriever
from poiest._engine.subsets import intersect
from poiest._primitives.arrays import pad_runs, pair_key, run_offsets
from poiest._primitives.selection import best_in_rows, best_in_runs
from poiest._primitives.time import HOUR, is_weekend
from poiest._training.net import Net
from poiest._training.tasks import score_lists
from poiest.recommenders._first_visit import MAX_HISTORY, FirstVisit

CHUNK_SIZE = 128  # queries, so that their features stay in the processor's cache
_PAIRS_AT_ONCE = 2**15
_MOST_READ = 10_000  # POIs that the network scores for one query
_FAR = 1e-3  # the first visits that a user is expected to make to all other POIs
_TRUSTED = 100  # so many of a shortlist's best stay ahead of all POIs outside it
_N_LEADERS, _N_USERS, _FEWEST_USERS = 500, 512, 20  # `popularity_lift`'s sample
_PRIOR_SHARE = 0.2  # a pseudo-count, which keeps a lift near 1 where data is scarce


@dataclass(frozen=True)
class Discoveries(FirstVisit):
    """The task with its trained network, which gives the chance of any first visit."""

    net: Net

    def log_share_and_pace(
        self, people: Retriever, query: np.ndarray, poi: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log share and log pace of (query, POI) pairs, sorted by query."""
        features = people.describe(query, poi)
        share, pace = score_lists(self.net, features)
        pace += self.log_pace(features.of_queries)
        return share + self.log_share(poi), pace[query]

    def log_chances(
        self, people: Retriever, query: np.ndarray, poi: np.ndarray
    ) -> np.ndarray:
        """Return each pair's log chance of a first visit, even if it is a revisit."""
        share, pace = self.log_share_and_pace(people, query, poi)
        asked = self.log_likelihood(people.queries, query, poi)
        return _log_chance(share + pace + asked)

    def log_likelihood(
        self, queries: Queries, query: np.ndarray, poi: np.ndarray
    ) -> np.ndarray:
        """Return the log likelihood of a query's point and time, given a visit to a POI.

        The time counts as the three hours around it, on a weekday or at a weekend.
        """
        crowd = self.known.crowd
        there = log_likelihood(self.known.X, queries, query, poi)
        if queries.clock is None:
            return there
        hours = (queries.clock[:, None] // HOUR + np.arange(-1, 2)) % 24
        usual = crowd.hours.overall[hours].sum(axis=1)
        usual *= crowd.weekends.overall[is_weekend(queries.clock).astype(int)]
        then = np.log(usual)[query] + self.log_busy(queries, query, poi)
        return there + np.minimum(then, 0)

    def log_busy(
        self, queries: Queries, query: np.ndarray, poi: np.ndarray
    ) -> np.ndarray:
        """Return how much busier than other POIs each is at the hour and day asked."""
        if queries.clock is None:
            return np.zeros(len(poi))
        return suits_the_time(self.known.X.pois, queries, self.known.crowd, query, poi)

    def everywhere(self, queries: Queries) -> np.ndarray:
        """Score every POI that may be offered to each user, and the others as -inf.

        Past `_MOST_READ` POIs, the network scores only those around the user. The rest
        get low scores, in the order of their visitors.
        """
        X = self.known.X
        scores = np.full((len(queries), len(X.pois)), -np.inf)
        for i, line in enumerate(scores):
            one = queries[[i]]
            people, poi = self.read(one), self._on_offer(one)
            if len(poi) > _MOST_READ:
                there = log_likelihood(X, one, np.zeros_like(poi), poi)
                line[poi] = np.log(_FAR) + self.log_share(poi) + there
                poi = intersect(_around(people), poi)
            line[poi] = self.log_chances(people, np.zeros_like(poi), poi)
        scores[X.visited(queries)] = -np.inf
        return scores

    def _on_offer(self, one: Queries) -> np.ndarray:
        """Return the public POIs of one query's subset, less any unwanted routine ones."""
        known = self.known.X.pois.known
        subset = None if one.conditions is None else one.conditions.subset[0]
        poi = np.arange(len(known)) if subset is None else subset[subset < len(known)]
        return poi[known.public[poi] & self.offers(one, 0, poi)]

    def of_newcomers(self, queries: Queries, pace: float, **fields: Any) -> Candidates:
        """Score POIs for people with no history, by everyone's recent first visits."""
        X, known = self.known.X, self.known.X.pois.known

        def log_chances(query: np.ndarray, poi: np.ndarray) -> np.ndarray:
            trend = self.counts.trend(known, poi, 28)
            log_rate = np.log(pace) + self.log_share(poi) + trend
            return _log_chance(log_rate + self.log_likelihood(queries, query, poi))

        def everywhere(rows: np.ndarray) -> np.ndarray:
            scores = np.full((len(rows), len(X.pois)), -np.inf)
            for line, row in zip(scores, rows, strict=True):
                poi = self._on_offer(queries[[row]])
                line[poi] = log_chances(np.full(len(poi), row), poi)
            return scores

        popular = np.append(self.leaders, self.counts.trending)
        proposals = pair_key(*all_pairs(len(queries), popular))
        query, poi = shortlist(X, queries, [proposals], None)[:2]
        kept = self.offers(queries, query, poi)
        pairs = query[kept], poi[kept]
        return ahead_of_the_rest(
            len(queries), *pairs, log_chances(*pairs), everywhere, **fields
        )

    def audience(
        self,
        queries: Queries,
        poi: np.ndarray,
        k: int,
        allowed: Callable[[np.ndarray], np.ndarray],
    ) -> Ranking:
        """Return the k best queries for each POI, by its position in ``poi`` and then rank.

        ``allowed`` marks, for some queries, (n_pois, n_queries) the pairs that may be named.
        Only the best so far are kept, so memory does not grow with the users.
        """
        best: np.ndarray = np.empty((len(poi), 0), dtype=np.int64)
        scores: np.ndarray = np.empty((len(poi), 0))
        for rows, chunk in chunks(queries, 4 * CHUNK_SIZE):
            more = np.where(allowed(rows), self._of_everyone(chunk, poi), -np.inf)
            best = np.hstack([best, np.broadcast_to(rows, more.shape)])
            scores = np.hstack([scores, more])
            if scores.shape[1] > 2 * k:
                kept = np.lexsort((best, -scores))[:, :k]
                best, scores = (np.take_along_axis(a, kept, 1) for a in (best, scores))
        in_order = np.argsort(best, axis=1)  # so that of equal scores the earlier wins
        best, scores = (np.take_along_axis(a, in_order, 1) for a in (best, scores))
        row, column = best_in_rows(scores, min(k, max(scores.shape[1], 1)))
        return Ranking(best[row, column], row, np.exp(scores[row, column]))

    def _of_everyone(self, queries: Queries, poi: np.ndarray) -> np.ndarray:
        """Return (n_pois, n_queries) scores, with -inf where there can be no first visit."""
        X = self.known.X
        people = Retriever(self.known, queries, MAX_HISTORY, poi, recurring=True)
        scores = np.empty((len(poi), len(queries)))
        step = max(_PAIRS_AT_ONCE // len(queries), 1)
        for start in range(0, len(poi), step):
            pairs = all_pairs(len(queries), poi[start : start + step])
            possible = is_eligible(X, queries, *pairs) & ~X.has_visited(queries, *pairs)
            logs = np.where(possible, self.log_chances(people, *pairs), -np.inf)
            scores[start : start + step] = logs.reshape(len(queries), -1).T
        return scores

    def popularity_lift(self) -> np.ndarray:
        """Return the ratio of each POI's predicted share to the share its visitors imply.

        The network gives a landmark, or this week's fashion, more than in proportion to
        its visitors. Only popular POIs are measured, on the latest users; others get 1.
        """
        X, counts = self.known.X, self.counts
        known, queries = X.pois.known, X.queries_after()
        ratio = np.ones(len(known), dtype=np.float32)
        users = np.flatnonzero(queries.length)
        if len(users) < _FEWEST_USERS:
            return ratio
        latest = np.argsort(-X.time[queries.stop[users] - 1], kind="stable")
        users = users[latest[:_N_USERS]]
        popularity = counts.popularity(known, np.arange(len(known)))
        merit = np.where(self.offered & (popularity > 0), popularity, -np.inf)
        leaders = best_in_runs(np.array([0, len(known)]), merit, _N_LEADERS)
        given, n_new = np.zeros((2, len(leaders)))
        step = _PAIRS_AT_ONCE // _N_LEADERS
        for start in range(0, len(users), step):
            some = queries[users[start : start + step]]
            pairs = all_pairs(len(some), leaders)
            is_new = ~X.has_visited(some, *pairs).reshape(len(some), -1)
            log_share, _ = self.log_share_and_pace(self.read(some, leaders), *pairs)
            share = np.exp(log_share.clip(max=0)).reshape(is_new.shape)
            given += (share * is_new).sum(0)
            n_new += is_new.sum(0)
        expected = n_new * popularity[leaders] / max(counts.n_first_visits_, 1)
        ratio[leaders] = (given + _PRIOR_SHARE) / (expected + _PRIOR_SHARE)
        return ratio

    def novelty_penalty(
        self, lift: np.ndarray, novelty: np.ndarray, poi: np.ndarray
    ) -> np.ndarray:
        """Return what ``novelty`` takes from POIs' log scores, given `popularity_lift`.

        At a novelty of 1, a POI loses the whole log of its popularity. Below 1, the
        penalty falls mostly on the most popular POIs, so a little novelty displaces
        landmarks without lifting the obscure.
        """
        pois = self.known.X.pois

        def popularity(poi: np.ndarray) -> np.ndarray:
            ratio = np.where(poi < len(lift), lift.take(poi, mode="clip"), 1)
            return self.counts.popularity(pois, poi) * ratio

        leaders = np.append(self.leaders, self.counts.trending)
        most = popularity(leaders[self.offered[leaders]]).max(initial=1)
        return np.log1p(popularity(poi) * np.expm1(novelty * np.log1p(most)) / most)


def ahead_of_the_rest(
    n_queries: int,
    query: np.ndarray,
    poi: np.ndarray,
    scores: np.ndarray,
    everywhere: Callable[[np.ndarray], np.ndarray],
    **fields: Any,
) -> Candidates:
    """Return scored shortlists, and cap other POIs' scores below each list's best.

    Otherwise asking for a longer list, which scores all POIs, could change its top ten.
    """
    offsets, ceiling = run_offsets(query, n_queries), np.full(n_queries, np.inf)
    if len(scores):
        ordered = -np.sort(-pad_runs(offsets, scores, -np.inf), axis=1)
        rank = np.minimum(np.diff(offsets) // 2, _TRUSTED)
        at_rank = ordered[np.arange(n_queries), rank]
        ceiling = np.where(at_rank > -np.inf, at_rank, ceiling)

    def capped(rows: np.ndarray) -> np.ndarray:
        """Bring the scores above the ceiling to just under it, in their order."""
        others = everywhere(rows)
        line, poi = np.nonzero(others > ceiling[rows, None] - 1e-3)
        scores, top = others[line, poi], ceiling[rows][line]
        others[line, poi] = np.minimum(scores, top - 1e-3 * expit(top - scores))
        return others

    return Candidates.of_pairs(
        query, poi, scores, ceiling, capped, in_logs=True, **fields
    )


def _around(people: Retriever) -> np.ndarray:
    """Return the POIs nearest to one query's point, or else to its main place."""
    histories, conditions = people.histories, people.queries.conditions
    centre = histories.place_xyz[histories.anchors[:1]]
    if conditions is not None:
        centre = np.where(np.isnan(conditions.centre), centre, conditions.centre)
    placed = centre[~np.isnan(centre[:, 0])]
    return people.X.pois.known.spatial.nearest(placed, _MOST_READ // 2)[1].ravel()


def all_pairs(n_queries: int, poi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair each query with each of some POIs."""
    return np.arange(n_queries).repeat(len(poi)), np.tile(poi, n_queries)


def _log_chance(log_rate: np.ndarray) -> np.ndarray:
    """Return the log of the chance of at least one event, for any size of rate."""
    rate = np.exp(log_rate.clip(-30, 3))
    return np.log(-np.expm1(-rate)) + np.minimum(log_rate + 30, 0)
