"""The estimator."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from joblib import effective_n_jobs
from sklearn.pipeline import Pipeline
from tqdm.auto import tqdm

from poiest._data.queries import Queries
from poiest._data.sequences import Change, Removal, Sequences
from poiest._engine.candidates import Candidates
from poiest._engine.eligibility import is_eligible, rule_out
from poiest._engine.estimator import CrowdEstimator
from poiest._engine.feature_group import FeatureGroup
from poiest._engine.feature_set import Features
from poiest._engine.newcomers import newcomers_reasons, score_newcomers
from poiest._engine.population import IN_MEMORY, Population
from poiest._engine.ranking import dense_chunks
from poiest._engine.reasons import Reasons
from poiest._engine.softmax import Softmax, as_candidates
from poiest._primitives.arrays import is_among, pair_key
from poiest._primitives.limits import MAX_DIM, MAX_HISTORY, MAX_QUERIES
from poiest._primitives.parameters import (
    COUNT,
    POSITIVE,
    RANDOM_STATE,
    VERBOSE,
    Interval,
)
from poiest._primitives.threads import map_threads
from poiest._training.net import Net, with_early_stopping
from poiest._training.randomness import draw_seed, seeded_torch
from poiest.features import MOBILITY_GROUPS, SequenceScore
from poiest.nn import RankerModule
from poiest.recommenders._base import BaseRecommender
from poiest.recommenders._mobility import _sequence_model as inner
from poiest.recommenders._mobility._lists import ListMaker, Lists
from poiest.recommenders._mobility._questions import (
    Fold,
    make_folds,
    questions_about,
    with_open_visits,
)
from poiest.recommenders._mobility._reasons import reasons_of
from poiest.recommenders._mobility._training_set import (
    Examples,
    ListSet,
    join,
    make_examples,
)

_FEWEST_LISTS = 100
_LISTS_SHOWN = 160_000  # over all epochs, by default
_LISTS_IN_A_TASK, _VISITS_IN_A_TASK = 128, 2**20

_KeptLists = dict[int, tuple[Lists, Features]]  # by the first query of their task


class MobilityRecommender(CrowdEstimator, BaseRecommender):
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

    gives_probabilities = True
    _kept: _KeptLists | None = None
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

    def __init__(
        self,
        *,
        features: Sequence[FeatureGroup] | None = None,
        sequence_model: Pipeline | None = None,
        max_history: int = 500,
        n_queries: int = 45_000,
        hidden: int = 64,
        learning_rate: float = 0.003,
        max_epochs: int | None = None,
        callbacks: list[Any] | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.features = features
        self.sequence_model = sequence_model
        self.max_history = max_history
        self.n_queries = n_queries
        self.hidden = hidden
        self.learning_rate = learning_rate
        self.max_epochs = max_epochs
        self.callbacks = callbacks
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @property
    def feature_names_(self) -> list[str]:
        return list(self.features_.names)

    @property
    def context_names_(self) -> list[str]:
        return list(self.features_.context_names)

    def _fit(self, X: Sequences, population: Population = IN_MEMORY) -> None:
        seed = draw_seed(self.random_state)
        rng = np.random.default_rng(seed)
        folds = make_folds(X, self.n_queries, rng)
        self.features_ = population.features(self._groups(), X)
        self.sequence_model_ = None
        if self.sequence_model is not None:
            targets = np.concatenate([np.empty(0, int), *(f.targets for f in folds)])
            self.sequence_model_ = inner.fit_inner(
                self.sequence_model, X.without(targets), seed
            )
        self.net_ = self._train(self._training_set(X, folds, population, rng), seed)
        self.crowd_ = population.crowd(X)
        if self.sequence_model_ is not None:
            self.sequence_model_ = inner.refreshed(self.sequence_model_, X)

    def _groups(self) -> list[FeatureGroup]:
        own = self._own_groups()
        inner_score = [] if self.sequence_model is None else [SequenceScore()]
        return [*(group() for group in MOBILITY_GROUPS), *inner_score, *own]

    def _training_set(
        self,
        X: Sequences,
        folds: list[Fold],
        population: Population,
        rng: np.random.Generator,
    ) -> ListSet | None:
        """Make lists from counts, features and POIs that have not seen their targets.

        Otherwise the ranker would learn to trust whatever includes the answer.
        """
        bar = tqdm(folds, desc="candidates", unit="fold", disable=not self.verbose)
        parts = (self._fold_lists(X, fold, population, rng) for fold in bar)
        lists = join(chain.from_iterable(parts))
        return None if lists is None else ListSet(lists, self.features_, rng)

    def _fold_lists(
        self,
        X: Sequences,
        fold: Fold,
        population: Population,
        rng: np.random.Generator,
    ) -> Iterable[Examples]:
        queries, rest = questions_about(X, fold.targets, rng), X.without(fold.hidden)
        # A POI that only these targets went to is as unknown as it is in use.
        hidden = replace(with_open_visits(X, rng), pois=rest.pois)
        rows, target = np.arange(len(queries)), X.poi[queries.stop]
        queries = queries[is_eligible(hidden, queries, rows, target)]
        maker = self._fold_maker(rest, population)
        # A user's queries stay together, since they share most of what is looked up.
        queries = queries[np.argsort(queries.user, kind="stable")]
        tasks = [queries[rows] for rows in self._tasks(X, queries)]
        return map_threads(
            lambda task: make_examples(maker, hidden, *task),
            list(zip(tasks, rng.spawn(len(tasks)), strict=True)),
            self._n_threads(),
        )

    def _fold_maker(self, rest: Sequences, population: Population) -> ListMaker:
        kept = [group for group in self.features_.groups if not group._reads_checkins]
        again = [group for group in self._groups() if group._reads_checkins]
        groups = (*population.features(again, rest).groups, *kept)
        features = replace(self.features_, groups=groups)
        model = self.sequence_model_
        scorer = model and partial(inner.score_inner, inner.refreshed(model, rest))
        return ListMaker(population.crowd(rest), features, self.max_history, scorer)

    def _train(self, data: ListSet | None, seed: int) -> Net:
        arguments = {
            "n_features": len(self.features_.names),
            "n_context": len(self.features_.context_names),
            "hidden": int(self.hidden),
        }
        enough = np.clip(_LISTS_SHOWN // max(len(data or ()), 1), 5, 16)
        with seeded_torch(seed, "cpu"):
            net = Net.build(
                RankerModule,
                arguments,
                torch.nn.CrossEntropyLoss,
                lr=self.learning_rate,
                averaging=2.0,
                max_epochs=self.max_epochs or int(enough),
                callbacks=with_early_stopping(self.callbacks, "valid_loss", patience=2),
                verbose=self.verbose,
            )
            if data is not None and len(data) >= _FEWEST_LISTS and data.n_validation:
                data.standardize(net.module_)
                net.partial_fit(data)
        return net

    def _update(self, change: Change) -> None:
        super()._update(change)
        if self.sequence_model_ is not None:
            self.sequence_model_ = inner.after(self.sequence_model_, change)

    def _remove(self, removal: Removal) -> None:
        super()._remove(removal)
        # The caller may have passed a pipeline that was fitted already.
        self.sequence_model = inner.unfitted(self.sequence_model)
        if self.sequence_model_ is not None:
            self.sequence_model_ = inner.after(self.sequence_model_, removal)

    def _n_threads(self) -> int:
        return (
            torch.get_num_threads()
            if self.n_jobs is None
            else effective_n_jobs(self.n_jobs)
        )

    def _tasks(self, X: Sequences, queries: Queries) -> list[slice]:
        """Split queries into the parts that one thread takes at a time."""
        size = min(_LISTS_IN_A_TASK, _VISITS_IN_A_TASK // self.max_history)
        if self.sequence_model_ is not None:
            size = len(next(dense_chunks(X, np.arange(size))))
        return [slice(start, start + size) for start in range(0, len(queries), size)]

    def _lists(self, X: Sequences, queries: Queries) -> tuple[Lists, Features]:
        model = self.sequence_model_
        scorer = model and partial(inner.score_inner, model)
        maker = ListMaker(self.crowd_, self.features_, self.max_history, scorer)
        lists = maker(X, queries)
        return lists, self.features_.compute(lists.batch)

    def _probabilities(
        self, X: Sequences, queries: Queries, kept: _KeptLists | None = None
    ) -> Candidates:
        def score(rows: slice) -> Softmax:
            lists, features = self._lists(X, queries[rows])
            if kept is not None:
                kept[rows.start] = lists, features
            return lists.scored(self.net_.module_, features)

        parts = map_threads(score, self._tasks(X, queries), self._n_threads())
        return as_candidates(X, queries, list(parts))

    def score_candidates(self, X: Sequences, queries: Queries) -> Candidates:
        """Retrieve each query's shortlist within its conditions, and score it."""
        return self._probabilities(X, queries, self._kept)

    def _explainer(self) -> Self:
        """Return a copy that keeps the lists that it scores once, for `reasons`."""
        explainer = copy.copy(self)
        explainer._kept = {}
        return explainer

    def score_newcomers(self, X: Sequences, queries: Queries) -> Candidates:
        """Score POIs for people with no history, by their visitors, ``at`` and ``near``."""
        return score_newcomers(X, queries, self.crowd_)

    def score_pois(self, X: Sequences, queries: Queries) -> np.ndarray:
        """Return each eligible POI's probability, and -inf for the others."""
        scores = np.exp(
            self._probabilities(X, queries)
            .score_all(np.arange(len(queries)))
            .clip(max=0)
        )
        rule_out(X, queries, scores)
        return scores

    def reasons(
        self, X: Sequences, queries: Queries, query: np.ndarray, poi: np.ndarray
    ) -> Reasons:
        """Name the signals that lifted each (query, POI) pair most."""
        if not queries.length.any():
            return newcomers_reasons(X, queries, self.crowd_, query, poi)
        reasons, kept = Reasons.popularity(len(poi)), self._kept or {}

        def explain(rows: slice) -> None:
            lists, computed = kept.get(rows.start) or self._lists(X, queries[rows])
            asked = np.flatnonzero((query >= rows.start) & (query < rows.stop))
            wanted = pair_key(query[asked] - rows.start, poi[asked])
            keys = lists.found.keys
            order = np.argsort(wanted)
            found = order[is_among(wanted[order], keys)]
            if len(pair := keys.searchsorted(wanted[found])):
                module = self.net_.module_
                why = reasons_of(module, self.features_, lists, computed, pair)
                reasons.text[asked[found]], reasons.because_of[asked[found]] = why

        list(map_threads(explain, self._tasks(X, queries), self._n_threads()))
        return reasons
