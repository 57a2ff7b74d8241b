"""The mobility model's task: which candidate is the next visit?"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.pipeline import Pipeline
from torch import Tensor

from poiest import _inner as inner
from poiest._data.pois import POITable
from poiest._data.sequences import Conditions, Queries, Sequences
from poiest._engine.eligibility import log_likelihood, rule_out
from poiest._engine.histories import CandidateBatch
from poiest._engine.ranking import ndcg
from poiest._engine.retrieval import Shortlist
from poiest._engine.snapshot import Retriever, Snapshot
from poiest._primitives.arrays import expand_ranges, is_among, pair_key
from poiest._primitives.frozen import per_object
from poiest._primitives.geo import EARTH_RADIUS_KM
from poiest._primitives.selection import best_in_rows
from poiest._primitives.time import NO_TIME
from poiest._training.tasks import Batch, Choice, Examples, list_sums

_FROM_SEQUENCE_MODEL = 30
_NEW_PLACES_KEPT, _OWN_PLACES_KEPT = 8, 18  # of a list that is trained on, on average
_LEAST_CHANCE = 0.02
# The evidence of ``near`` can push a prior this low. Such odds teach nothing, and
# their gradients are subnormal numbers, which a processor multiplies slowly.
_HOPELESS = -25.0
_FOLDS = 4
_RECOUNTED_CHECKINS = 2_000_000  # a larger table loses little to one fold
_SHARE_NEW = 0.1  # of the users, in each fold
_BEGINNING = (1, 2, 3, 5, 8)  # a new user is asked about after so many check-ins
_SHARE_BEGINNINGS = 0.06  # of the targets, at most
_FEW_TARGETS, _SHORTEST_BEGINNING = 20_000, 30
_SHARE_OPEN = 0.1  # of the visits with an end
_SHARE_SECOND = 0.02  # of all targets
_SHARE_NEAR = 0.05  # of all targets
_SHARE_ASKED_AGAIN = 0.3  # of the first visits
_ASSUMED = {
    "near your places/0.7 km": 0.5,
    "near your places/3 km": 0.5,
    "category/your visits": 0.3,
}
_LEAST_SPREAD_KM, _MOST_SPREAD_KM = 0.05, 1.0


@dataclass(frozen=True)
class NextVisit(Choice):
    """Propose candidates, give them a prior, and learn which of them came next.

    Half of the time a list is trained on without the time asked, so that one network
    answers both ways.
    """

    known: Snapshot
    max_history: int
    sequence_model: Pipeline | None

    def propose(self, queries: Queries) -> tuple[Shortlist, CandidateBatch]:
        """Retrieve the candidates of queries that have a history."""
        X, scores, also = self.known.X, None, []
        if self.sequence_model is not None:
            encoded = inner.encoded(self.sequence_model, X)
            # Training hides the time from half of the lists, so these scores must lack it.
            untimed = replace(queries, time=None, clock=None)
            scores = self.sequence_model[-1].score_pois(encoded, untimed)
            rule_out(X, queries, eligible := scores.copy())
            also.append(pair_key(*best_in_rows(eligible, _FROM_SEQUENCE_MODEL)))
        retriever = Retriever(self.known, queries, self.max_history)
        found, reads_ends = retriever.shortlist(*also), self.known.features.reads_ends
        return found, retriever.batch(
            found.query, found.poi, sequence_scores=scores, reads_ends=reads_ends
        )

    def log_prior(self, batch: CandidateBatch) -> tuple[np.ndarray, float]:
        """Return the candidates' log priors, and the log prior that one visitor adds.

        Own visits come first, and then popularity: the order of the frequency baseline.
        """
        pois, places = batch.X.pois, batch.histories.places
        per_checkin, per_visitor = _prior_scales(pois.known)
        visits = np.bincount(places.entry, minlength=len(places) + 1)[batch.place]
        prior = visits + (pois.count[batch.poi] + 1) * per_checkin
        return np.log(prior), math.log(per_visitor)

    def examples(self, queries: Queries, rng: np.random.Generator) -> Examples:
        """Return the queries' training lists, with a sample of their candidates.

        A candidate stays with a chance that grows with its prior, and a target always
        does. Dividing each one's odds by that chance keeps the softmax consistent.
        """
        X, (found, batch) = self.known.X, self.propose(queries)
        prior, of_rest = self.log_prior(batch)
        prior += log_likelihood(X, queries, batch.query, batch.poi)
        chance = _chance_of_keeping(batch, prior)
        drawn = (rng.random(len(prior)) < chance) & (prior > _HOPELESS)
        is_target = batch.poi == X.poi[queries.stop][batch.query]
        kept = np.flatnonzero(drawn | is_target)
        query = batch.query[kept]
        batch = replace(
            batch, query=query, poi=batch.poi[kept], place=batch.place[kept]
        )
        features, context, _ = self.known.features.transform(batch)
        # A target with a date alone is never trained on as one at midnight.
        untold = X.date_only[queries.stop]
        of_candidates, of_queries = self._columns_of_time
        features[np.ix_(untold[query], of_candidates)] = 0
        context[np.ix_(untold, of_queries)] = 0
        return Examples(
            np.bincount(query, minlength=len(queries)),
            queries.user,
            features,
            {"prior": prior[kept] - np.log(chance[kept]), "chosen": is_target[kept]},
            {
                "context": context,
                "rest": np.maximum(found.log_rest + of_rest, _HOPELESS),
            },
        )

    def batch_size(self, examples: Examples) -> int:
        """Return a size that grows with the lists, so that a small table has steps enough."""
        largest = np.clip(len(examples) // 320, 64, 128)
        return int(np.clip(len(examples) // 40, 16, largest))

    def assumed_weights(self) -> list[float] | None:
        """On a first day no place is popular yet, so prefer what is near and alike."""
        if self.known.X.pois.n_checkins:
            return None
        return [_ASSUMED.get(name, 0.0) for name in self.known.features.names]

    def augmented(self, batch: Batch, rng: np.random.Generator) -> Batch:
        """Hide the time asked from half of the lists."""
        return self._told_the_time(batch, rng.random(len(batch["context"])) < 0.5)

    def validation_scores(self, module: Any, batch: Batch) -> dict[str, Tensor]:
        """Return each list's loss and NDCG@10, with the time asked and without."""
        losses, gains = [], []
        for is_told in (True, False):  # in this order, since hiding it is done in place
            batch = self._told_the_time(batch, np.full(len(batch["context"]), is_told))
            logits, _, chosen = self.logits(module, batch)
            rank = list_sums((logits >= chosen[batch["query"]]).float(), batch)
            rank[list_sums(batch["chosen"], batch) == 0] = torch.inf
            losses.append(self.losses(module, batch))
            gains.append(torch.from_numpy(ndcg(rank.numpy(), 10)))
        return {"valid_ndcg": torch.cat(gains), "valid_loss": torch.cat(losses)}

    def _told_the_time(self, batch: Batch, is_told: np.ndarray) -> Batch:
        """Set to zero what rests on the time asked, in the lists that are not told it."""
        of_candidates, of_queries = self._columns_of_time
        untold = np.flatnonzero(~is_told[batch["query"].numpy()])
        batch["features"].numpy()[np.ix_(untold, of_candidates)] = 0
        batch["context"].numpy()[np.ix_(~is_told, of_queries)] = 0
        return batch

    @cached_property
    def _columns_of_time(self) -> tuple[np.ndarray, np.ndarray]:
        return self.known.features.columns_needing("time")


@per_object
def _prior_scales(pois: POITable) -> tuple[float, float]:
    """Return what a check-in and a visitor add to a prior, in which the top POI has 1/2."""
    return 0.5 / (pois.count.max() + 1), 0.5 / (pois.visitors.max() + 1)


def _chance_of_keeping(batch: CandidateBatch, log_prior: np.ndarray) -> np.ndarray:
    """Share a budget among each list's own places, and another among its new ones."""
    visited = batch.place >= 0
    group, odds = 2 * batch.query + visited, np.exp(np.maximum(log_prior, -1000) / 2)
    # A list with few of the user's own places has room for more new ones.
    n_own = np.bincount(batch.query, visited)[batch.query]
    n_new = _NEW_PLACES_KEPT * (2 - np.minimum(n_own / _OWN_PLACES_KEPT, 1))
    budget = np.where(visited, _OWN_PLACES_KEPT, n_new)
    return np.clip(budget * odds / np.bincount(group, odds)[group], _LEAST_CHANCE, 1)


class Fold(NamedTuple):
    """The check-ins to train on, and those left out of the counts behind their lists."""

    targets: np.ndarray
    hidden: np.ndarray


def make_folds(X: Sequences, n: int, rng: np.random.Generator) -> list[Fold]:
    """Split at most n check-ins among folds of users.

    Each fold hides only its own targets, so that most of the data still counts. The
    latest check-ins say little of how people begin, so each fold also treats a few
    users as new: it hides all that follows their first check-in, and asks about
    a few of the next.
    """
    n_folds = int(np.clip(_RECOUNTED_CHECKINS // max(len(X.poi), 1), 1, _FOLDS))
    start, turn = X.offsets[:-1], rng.permutation(len(X.users))
    most = _SHARE_BEGINNINGS * n / (len(_BEGINNING) * n_folds)
    is_new = turn < n_folds * int(min(_SHARE_NEW * len(turn), most))
    owner, after_first = X.owner, X.followers()
    of_new_user = after_first[is_new[owner[after_first]]]
    early = of_new_user[np.isin(of_new_user - start[owner[of_new_user]], _BEGINNING)]
    latest = np.setdiff1d(_latest(X, n - len(early), rng), early, assume_unique=True)
    folds = []
    for number in range(n_folds):
        is_own = turn % n_folds == number
        is_new_here = is_new & ((turn + 1) % n_folds == number)
        late = latest[(is_own & ~is_new_here)[owner[latest]]]
        first, rest = (rows[is_new_here[owner[rows]]] for rows in (early, of_new_user))
        folds.append(Fold(np.union1d(late, first), np.union1d(late, rest)))
    return [fold for fold in folds if len(fold.targets)]


def _latest(X: Sequences, n: int, rng: np.random.Generator) -> np.ndarray:
    """Return the flat indices of at most n check-ins: the latest of every user.

    Users take turns, and none gives more than half of a history. A small table needs
    more lists than that, so there a long history gives all but its beginning.
    """
    stop, length = X.offsets[1:], np.diff(X.offsets)
    given = length // 2
    if given.sum() < _FEW_TARGETS:
        given = np.maximum(given, length - np.maximum(length // 7, _SHORTEST_BEGINNING))
    user, index = expand_ranges(stop - np.minimum(given, n), stop)
    turn = stop[user] - index + rng.random(len(stop))[user]
    return np.sort(index[np.argsort(turn)[:n]])


def questions_about(
    X: Sequences, targets: np.ndarray, rng: np.random.Generator
) -> Queries:
    """Return a query for each target. Some first visits get a second, for new places.

    Some queries get a point near the visit, and some second ones its category. That is
    decided at random, whatever the target, or the ranker would learn false odds.
    """
    first_visits = targets[X.places.first[X.places.entry[targets]] == targets]
    again = first_visits[rng.random(len(first_visits)) < _SHARE_ASKED_AGAIN]
    # A history of one visit is like no other, and so rare that it is shown more often.
    second = targets[is_among(targets - 1, X.offsets)]
    if len(second) < _SHARE_SECOND * len(targets):
        targets = np.concatenate([targets, second, second])
    is_again = np.arange(len(targets) + len(again)) >= len(targets)
    targets = np.concatenate([targets, again])
    poi, draw = X.poi[targets], rng.random(len(targets))
    near = (draw < np.where(is_again, 0.6, _SHARE_NEAR)) & (len(X.pois.located) > 0)
    of_kind = is_again & (draw > 0.7) & X.pois.has("category")
    spread = np.exp(
        rng.uniform(np.log(_LEAST_SPREAD_KM), np.log(_MOST_SPREAD_KM), len(targets))
    )
    centre = X.pois.xyz[poi] + rng.normal(
        0, spread[:, None] / EARTH_RADIUS_KM, (len(poi), 3)
    )
    centre /= np.linalg.norm(centre, axis=1, keepdims=True)
    subset, category = np.full(len(targets), None), X.pois.category
    members = {
        kind: np.flatnonzero(category == kind)
        for kind in np.unique(category[poi[of_kind]])
    }
    for i in np.flatnonzero(of_kind):
        subset[i] = members[category[poi[i]]]
    conditions = Conditions.of(
        len(targets),
        centre=centre,
        spread_km=np.where(near, spread, np.inf),
        exclude_visited=is_again,
        subset=subset,
    )
    queries = replace(X.queries_for(targets), conditions=conditions)
    return X.timed(queries, X.time[targets])[~(near & np.isnan(centre[:, 0]))]


def with_open_visits(X: Sequences, rng: np.random.Generator) -> Sequences:
    """Hide some ends, since a user who is asked about may not have left yet."""
    if X.end is None:
        return X
    is_open = rng.random(len(X.end)) < _SHARE_OPEN
    return replace(X, end=np.where(is_open, NO_TIME, X.end))
