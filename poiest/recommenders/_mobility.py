"""Retrieve a few candidates for a query, then rank them by mobility features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import torch
from joblib import effective_n_jobs
from sklearn.pipeline import Pipeline
from tqdm.auto import tqdm

from poiest import _inner as inner
from poiest._data.sequences import Change, Queries, Removal, Sequences
from poiest._engine.candidates import Candidates, Reasons
from poiest._engine.crowd import DAY_ZERO, Crowd
from poiest._engine.eligibility import is_eligible, log_likelihood
from poiest._engine.estimator import FeatureEstimator
from poiest._engine.features import FeatureGroup, Features
from poiest._engine.histories import CandidateBatch
from poiest._engine.newcomers import score_newcomers
from poiest._engine.ranking import dense_chunks, probabilities
from poiest._engine.reasons import (
    NEAR_KM,
    most_similar_place,
    nearest_place,
    prior_lifts,
    signal_lifts,
    strongest,
)
from poiest._engine.retrieval import softmax
from poiest._engine.snapshot import Snapshot
from poiest._primitives.arrays import is_among, pair_key
from poiest._primitives.geo import paired_km
from poiest._primitives.limits import MAX_DIM, MAX_HISTORY, MAX_QUERIES
from poiest._primitives.parameters import (
    COUNT,
    POSITIVE,
    RANDOM_STATE,
    VERBOSE,
    Interval,
)
from poiest._primitives.threads import map_threads
from poiest._primitives.time import DAY, HOUR
from poiest._primitives.warn import collected_notices
from poiest._training.randomness import draw_seed
from poiest._training.tasks import Examples, score_lists, train
from poiest.features import MOBILITY_GROUPS, SequenceScore
from poiest.recommenders._base import BaseRecommender
from poiest.recommenders._next_visit import (
    Fold,
    NextVisit,
    make_folds,
    questions_about,
    with_open_visits,
)

_FEWEST_LISTS = 100
_LISTS_SHOWN = 160_000  # over all epochs, by default
_LISTS_IN_A_CHUNK, _VISITS_IN_A_CHUNK = 128, 2**20

_STILL_THERE = 3 * HOUR
_STILL_TRENDING_DAYS = 7
# Signals that start from the last check-in, and their words once that is not "now".
_EARLIER = {
    "near you now": "near your last check-in",
    "your moves from here": "your moves from your last check-in",
    "others' moves from here": "others' moves from your last check-in",
}


@dataclass(eq=False, repr=False, kw_only=True)
class MobilityRecommender(FeatureEstimator, BaseRecommender):
    """Retrieve candidates from habit, neighbourhood and crowd, then rank them.

    Candidates are the user's own places, POIs that share visitors with them, frequent
    successors of the current POI, popular POIs near the user and overall, and the
    likeliest POIs within a request's conditions. A small listwise network gives each
    its probability, and the chance that the visit is to none of them. One fitted model
    answers with and without ``at``, takes ``near`` as evidence, and can recommend
    venues that no one has visited.

    Parameters
    ----------
    features : list of FeatureGroup, default=None
        More for the ranker to read: `POIColumn`, `UserColumn` or your own groups.
    sequence_model : Pipeline, default=None
        A pipeline such as ``make_sanst()``, fitted along with this model, whose best
        POIs and scores become candidates and features.
    max_history : int, default=500
        How many of a history's latest check-ins are read. The sequencer's ``max_len``
        does not apply.
    n_queries : int, default=45000
        The ranker trains on at most this many check-ins, each user's latest.
    hidden : int, default=64
        The width of the ranker's first layer.
    learning_rate : float, default=0.003
        Adam's step size.
    max_epochs : int, default=None
        Passes over the queries, at most; training stops early on a tenth of them. None
        is 5 for a large table, and up to 16 for a small one.
    callbacks : list, default=None
        skorch callbacks for the ranker. They can monitor ``train_loss``,
        ``valid_loss`` and ``valid_ndcg``.
    n_jobs : int, default=None
        Threads that make candidate lists; -1 means all cores, and None as many as
        torch uses. The model does not depend on it.
    verbose : int or bool, default=0
        Show a progress bar on stderr.
    random_state : int, RandomState or None, default=None
        Seeds the sample of queries and the ranker, and the sequence model unless that
        has its own seed.

    Attributes
    ----------
    net_ : skorch.NeuralNet
        The ranker. With too little data to train on, it orders by the user's own
        visits and then popularity.
    feature_names_, context_names_ : list of str
        What the ranker reads about a candidate, and about a query.
    sequence_model_ : Pipeline or None
        A copy of ``sequence_model``, fitted from the second step on.
    n_pois_ : int
        The number of POIs that it knows.

    See Also
    --------
    make_mobility : Builds its pipeline.

    Examples
    --------
    >>> from poiest import make_checkins, make_mobility
    >>> pipe = make_mobility(random_state=0).fit(make_checkins(20, 50, 600))
    >>> ranked = pipe.predict_topk(users=[0], k=3, at="2024-12-06 19:00", explain=True)
    >>> ranked.columns[-4:].tolist()
    ['visits', 'since_last_visit', 'distance_km', 'reasons']
    """

    _fits_a_catalogue_alone = True
    gives_probabilities = True
    gives_reasons = True
    _built_in_groups = MOBILITY_GROUPS
    _allowed = {
        "features": [list, tuple, None],
        "sequence_model": [Pipeline, None],
        "max_history": [Interval(Integral, 1, MAX_HISTORY)],
        "n_queries": [Interval(Integral, 1, MAX_QUERIES)],
        "hidden": [Interval(Integral, 2, MAX_DIM)],
        "learning_rate": POSITIVE,
        "max_epochs": [*COUNT, None],
        "callbacks": [list, None],
        "n_jobs": [Interval(Integral, 1, 1024), Interval(Integral, None, -1), None],
        "verbose": VERBOSE,
        "random_state": RANDOM_STATE,
    }

    features: Sequence[FeatureGroup] | None = None
    sequence_model: Pipeline | None = None
    max_history: int = 500
    n_queries: int = 45_000
    hidden: int = 64
    learning_rate: float = 0.003
    max_epochs: int | None = None
    callbacks: list[Any] | None = None
    n_jobs: int | None = None
    verbose: int = 0
    random_state: Any = None

    def _learn(self, now: Snapshot) -> None:
        seed = draw_seed(self.random_state)
        rng = np.random.default_rng(seed)
        folds = make_folds(now.X, self.n_queries, rng)
        groups, self.sequence_model_ = self._feature_groups(), None
        if self.sequence_model is not None:
            targets = np.concatenate([np.empty(0, int), *(f.targets for f in folds)])
            self.sequence_model_ = self._fit_sequence_model(
                now.X.without(targets), seed
            )
            groups.insert(len(MOBILITY_GROUPS), SequenceScore())
        now = now.fitting(groups)
        self.features_ = now.features

        bar = tqdm(folds, desc="candidates", unit="fold", disable=not self.verbose)
        examples = Examples.join(
            part for fold in bar for part in self._examples(now, fold, rng)
        )
        n_lists = len(examples or ())
        self.net_ = train(
            self._task(now.X),
            self._sizes(self.hidden),
            examples if n_lists >= _FEWEST_LISTS else None,
            rng,
            lr=self.learning_rate,
            max_epochs=self.max_epochs
            or min(max(_LISTS_SHOWN // (n_lists + 1), 5), 16),
            callbacks=self.callbacks,
            verbose=self.verbose,
        )
        self.sequence_model_ = inner.refreshed(self.sequence_model_, now.X)

    def _fit_sequence_model(self, X: Sequences, seed: int) -> Pipeline:
        pipe = inner.unfitted(self.sequence_model)
        inner.check_inner(pipe, BaseRecommender, "sequence_model", "make_sanst()")
        if pipe[-1].get_params().get("random_state", seed) is None:
            pipe[-1].set_params(random_state=seed)
        pipe[-1].fit(inner.encoded(pipe, X, fit=True))
        return pipe

    def _examples(
        self, now: Snapshot, fold: Fold, rng: np.random.Generator
    ) -> Iterator[Examples]:
        """Make lists from counts, features and POIs that have not seen their targets.

        Otherwise the ranker would learn to trust whatever includes the answer.
        """
        queries = questions_about(now.X, fold.targets, rng)
        rest = now.without(fold.hidden)
        # A POI that only these targets went to is as unknown as it is in use.
        X = replace(with_open_visits(now.X, rng), pois=rest.X.pois)
        rows, target = np.arange(len(queries)), X.poi[queries.stop]
        queries = queries[is_eligible(X, queries, rows, target)]
        # A user's queries stay together, since they share most of what is looked up.
        queries = queries[np.argsort(queries.user, kind="stable")]
        sequence_model = inner.refreshed(self.sequence_model_, rest.X)
        task = NextVisit(replace(rest, X=X), self.max_history, sequence_model)
        size = self._chunk_size(X)
        chunks = [
            queries[start : start + size] for start in range(0, len(queries), size)
        ]
        return map_threads(
            lambda chunk: task.examples(*chunk),
            list(zip(chunks, rng.spawn(len(chunks)), strict=True)),
            self._n_threads(),
        )

    def _task(self, X: Sequences) -> NextVisit:
        return NextVisit(self.snapshot(X), self.max_history, self.sequence_model_)

    def _follow(self, event: Change | Removal, crowd: Crowd | None = None) -> None:
        super()._follow(event, crowd)
        if isinstance(event, Removal):  # the caller may have passed a fitted pipeline
            self.sequence_model = inner.unfitted(self.sequence_model)
        if self.sequence_model_ is not None:
            with collected_notices():  # this model itself can recommend new POIs
                self.sequence_model_ = inner.following(self.sequence_model_, event)

    def _n_threads(self) -> int:
        if self.n_jobs is None:
            return torch.get_num_threads()
        return effective_n_jobs(self.n_jobs)

    def _chunk_size(self, X: Sequences) -> int:
        size = min(_LISTS_IN_A_CHUNK, _VISITS_IN_A_CHUNK // self.max_history)
        if self.sequence_model_ is None:
            return size
        return len(next(dense_chunks(X, np.arange(size))))

    def score_candidates(self, X: Sequences, queries: Queries) -> Candidates:
        """Retrieve each query's shortlist within its conditions, and score it."""
        task = self._task(X)
        found, batch = task.propose(queries)
        features = self.features_.transform(batch)
        prior, prior_of_rest = task.log_prior(batch)
        residual, residual_of_rest = score_lists(self.net_, features)
        logits = prior + residual + log_likelihood(X, queries, found.query, found.poi)
        reasons = partial(self._reasons, batch, features, prior)
        rest = prior_of_rest + residual_of_rest
        return softmax(X, queries, found, logits, rest, reasons=reasons)

    def score_newcomers(self, X: Sequences, queries: Queries) -> Candidates:
        """Score POIs for people with no history, by their visitors, ``at`` and ``near``."""
        return score_newcomers(X, queries, self.crowd_)

    def score_pois(self, X: Sequences, queries: Queries) -> np.ndarray:
        """Return each eligible POI's probability, and -inf for the others."""
        return probabilities(self.score_candidates(X, queries), X, queries)

    def _reasons(
        self,
        batch: CandidateBatch,
        features: Features,
        log_prior: np.ndarray,
        query: np.ndarray,
        poi: np.ndarray,
    ) -> Reasons:
        """Name the signals that lifted each (query, POI) pair most, if it was listed."""
        reasons, keys = Reasons.popularity(len(poi)), pair_key(batch.query, batch.poi)
        listed = is_among(pair_key(query, poi), keys)
        if listed.any():
            pair = keys.searchsorted(pair_key(query, poi)[listed])
            network = partial(score_lists, self.net_)
            lifts = signal_lifts(network, self.features_, features, pair)
            # The prior counts towards "your visits", or at a new place towards popularity.
            prior, lifts["near the point asked"] = prior_lifts(batch, pair, log_prior)
            lifts["your visits"] += prior * (batch.place[pair] >= 0)
            lifts["popularity"] += prior * (batch.place[pair] < 0)
            reasons.text[listed], reasons.because_of[listed] = _true_reasons(
                lifts, batch, pair
            )
        return reasons


def _true_reasons(
    lifts: dict[str, np.ndarray], batch: CandidateBatch, pair: np.ndarray
) -> Reasons:
    """Name each pair's strongest signals, leaving out any that would be untrue of it."""
    query, xyz = batch.query[pair], batch.X.pois.xyz
    poi, last = batch.poi[pair], batch.last_poi[query]
    is_now = _is_still_there(batch)[query]
    places = {
        "similar places": most_similar_place(batch, pair),
        "near your places": nearest_place(batch, pair),
    }
    km = paired_km(xyz, poi, xyz.take(batch.last_poi, axis=0), query)
    holds = {signal: place >= 0 for signal, place in places.items()} | {
        "near you now": km <= NEAR_KM,
        # A move that only one person made would betray them.
        "others' moves from here": batch.crowd.counts.travellers.get(last, poi) >= 2,
        "busy hours": is_now,
        "trending": _knows_the_trend(batch)[query],
    }
    for signal in holds.keys() & lifts.keys():
        lifts[signal] = np.where(holds[signal], lifts[signal], -np.inf)
    for now, earlier in _EARLIER.items():
        if now in lifts:
            lifts[earlier] = np.where(is_now, -np.inf, lifts[now])
            lifts[now] = np.where(is_now, lifts[now], -np.inf)
            places[now] = places[earlier] = np.where(last == poi, -1, last)
    return strongest(lifts, places)


def _is_still_there(batch: CandidateBatch) -> np.ndarray:
    """Mark the queries that ask about a time soon after the last visit."""
    now, asked = batch.histories.now, batch.queries.time
    if asked is None:
        return np.zeros(len(now), dtype=bool)
    return asked - np.maximum(now["time"], now["end"]) <= _STILL_THERE


def _knows_the_trend(batch: CandidateBatch) -> np.ndarray:
    """Mark the queries asked soon enough after the last check-in to use its trend."""
    asked, last_day = batch.queries.time, batch.crowd.last_day
    read = np.minimum(batch.histories.now["time"] // DAY + DAY_ZERO, last_day)
    today = last_day if asked is None else asked // DAY + DAY_ZERO
    return today - read <= _STILL_TRENDING_DAYS
