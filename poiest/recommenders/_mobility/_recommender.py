"""The estimator."""

from numbers import Integral, Real
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy.spatial import KDTree
from sklearn.pipeline import Pipeline
from sklearn.utils._param_validation import Interval
from tqdm.auto import tqdm

from poiest._data.sequences import Queries, Sequences
from poiest._inference.ranking import chunks
from poiest._primitives.arrays import rank_in_run
from poiest._primitives.limits import MAX_DIM, MAX_HISTORY, MAX_QUERIES
from poiest._training.net import Net, draw_seed, early_stopping, seeded_torch
from poiest.nn import RankerModule
from poiest.recommenders._base import BaseRecommender
from poiest.recommenders._mobility._lesson import RankerLesson, choose_targets
from poiest.recommenders._mobility._lists import ListMaker, Lists
from poiest.recommenders._mobility._reasons import strongest_signals
from poiest.recommenders._mobility._signal import fit_signal, signal_scorer
from poiest.recommenders._mobility._statistics import Statistics

_FOLDS = 4
_RECOUNTED_CHECKINS = 2_000_000  # a larger table loses little to one fold
_FEWEST_LISTS = 100

# Derived from the POI table, so kept out of pickles and model files.
_TREES: WeakKeyDictionary[Statistics, KDTree] = WeakKeyDictionary()


class MobilityRecommender(BaseRecommender):
    """Retrieve candidates from habit, neighbourhood and crowd, then rank them.

    Candidates are the user's own places, POIs that share visitors with them, frequent
    successors of the current POI, and popular POIs near it, near the user's haunts and
    overall. A small listwise network ranks them; the rest follow by popularity. One
    fitted model answers with and without the time of the question, ``at``, and it can
    recommend a POI first seen in the supplied history.

    Parameters
    ----------
    sequence_model : Pipeline, default=None
        A pipeline such as ``make_sanst()``, fitted along with this model, whose best
        POIs and scores become candidates and features.
    max_history : int, default=500
        How many of a history's latest check-ins are read. The sequencer's ``max_len``
        does not apply.
    n_queries : int, default=75000
        The ranker trains on at most this many check-ins, each user's latest.
    hidden : int, default=64
        The width of the ranker's first layer.
    learning_rate : float, default=0.002
        Adam's step size.
    max_epochs : int, default=7
        Passes over the queries, at most; training stops early on a tenth of them.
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
    statistics_ : Statistics
        Counts over all users.
    feature_names_, context_names_ : list of str
        What the ranker reads about a candidate, and about a query.
    sequence_model_ : Pipeline or None
        A copy of ``sequence_model``, fitted from the second step on.
    n_pois_ : int
        The number of POIs that it knows.

    Examples
    --------
    >>> from poiest import make_checkins, make_mobility
    >>> pipe = make_mobility(random_state=0).fit(make_checkins(20, 50, 600))
    >>> ranked = pipe.predict_topk(users=[0], k=3, at="2024-12-06 19:00", explain=True)
    >>> ranked.columns[-4:].tolist()
    ['visits', 'since_last_visit', 'distance_km', 'reasons']
    """

    _parameter_constraints = {
        "sequence_model": [Pipeline, None],
        "max_history": [Interval(Integral, 1, MAX_HISTORY, closed="both")],
        "n_queries": [Interval(Integral, 1, MAX_QUERIES, closed="both")],
        "hidden": [Interval(Integral, 2, MAX_DIM, closed="both")],
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
        "max_epochs": [Interval(Integral, 1, None, closed="left")],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        sequence_model: Pipeline | None = None,
        max_history: int = 500,
        n_queries: int = 75_000,
        hidden: int = 64,
        learning_rate: float = 0.002,
        max_epochs: int = 7,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.sequence_model = sequence_model
        self.max_history = max_history
        self.n_queries = n_queries
        self.hidden = hidden
        self.learning_rate = learning_rate
        self.max_epochs = max_epochs
        self.verbose = verbose
        self.random_state = random_state

    def _fit(self, X: Sequences) -> None:
        seed = draw_seed(self.random_state)
        rng = np.random.default_rng(seed)
        targets = choose_targets(X, self.n_queries, rng)
        self.sequence_model_ = None
        if self.sequence_model is not None:
            self.sequence_model_ = fit_signal(
                self.sequence_model, X.without(targets), seed
            )
        self._train(self._lesson(X, targets, rng), seed)
        self.refresh(X)

    def _lesson(
        self, X: Sequences, targets: np.ndarray, rng: np.random.Generator
    ) -> RankerLesson:
        """Make lists from statistics that have not counted their targets.

        Otherwise the ranker would learn to trust counts that include the answer. Each
        fold of users hides only its own targets, so that most of the data still counts.
        """
        if not len(targets):  # one list without a target still names the features
            maker = self._list_maker(X, Statistics.of(X))
            lists = maker.for_prediction(X, X.queries_after()[:1])
            return RankerLesson(lists, np.array([-1]), np.array([0]), rng)
        queries = X.timed(X.queries_for(targets), X.time[targets])
        fold = queries.user % np.clip(_RECOUNTED_CHECKINS // len(X.poi), 1, _FOLDS)
        dense, parts = self.sequence_model_ is not None, []
        with tqdm(
            desc="candidates", total=len(queries), disable=not self.verbose
        ) as bar:
            for f in np.unique(fold):
                some = queries[fold == f]
                maker = self._list_maker(X, Statistics.of(X.without(some.stop)))
                for rows in chunks(X, some.latest(self.max_history), dense=dense):
                    parts.append(
                        (*maker.for_training(X, some[rows], rng), some.user[rows])
                    )
                    bar.update(len(rows))
        made, target, user = zip(*parts, strict=True)
        return RankerLesson(
            Lists.join(made), np.concatenate(target), np.concatenate(user), rng
        )

    def _train(self, lesson: RankerLesson, seed: int) -> None:
        lists = lesson.lists
        with seeded_torch(seed, "cpu"):
            net = Net(
                RankerModule,
                torch.nn.CrossEntropyLoss,
                module__n_features=len(lists.names),
                module__n_context=len(lists.context_names),
                module__hidden=int(self.hidden),
                lr=self.learning_rate,
                averaging=2.0,
                max_epochs=self.max_epochs,
                callbacks=[early_stopping("valid_loss", patience=2)],
                verbose=self.verbose,
            ).initialize()
            if len(lesson) >= _FEWEST_LISTS and lesson.n_validation:
                sample = lists.features[:: len(lists.features) // 200_000 + 1]
                net.module_.standardize(*map(torch.from_numpy, (sample, lists.context)))
                net.partial_fit(lesson)
        self.net_ = net
        self.feature_names_, self.context_names_ = lists.names, lists.context_names

    def refresh(self, X: Sequences) -> None:
        """Count again, with the new check-ins; the ranker stays as it is."""
        self.statistics_, self.n_pois_ = Statistics.of(X), X.n_known

    def forget_users(self) -> None:
        """Pass the request on to the sequence model."""
        if self.sequence_model_ is not None:
            self.sequence_model_[-1].forget_users()

    def _list_maker(self, X: Sequences, statistics: Statistics) -> ListMaker:
        if statistics not in _TREES:
            points = X.pois.xyz[: len(statistics.count) - 1]
            _TREES[statistics] = KDTree(points, balanced_tree=False)
        scorer = (
            None
            if self.sequence_model_ is None
            else signal_scorer(self.sequence_model_)
        )
        return ListMaker(statistics, _TREES[statistics], self.max_history, scorer)

    def _lists(self, X: Sequences, queries: Queries) -> Lists:
        maker = self._list_maker(X, self.statistics_)
        return maker.for_prediction(
            X, queries, (self.feature_names_, self.context_names_)
        )

    @torch.no_grad()
    def score_pois(self, X: Sequences, queries: Queries) -> np.ndarray:
        """Give candidates their probabilities, and other POIs negative scores."""
        lists = self._lists(X, queries)
        chances = self.net_.module_(*lists.padded(np.arange(len(lists)))).softmax(1)
        fallback = np.full(len(X.pois), -np.inf, dtype=np.float32)
        fallback[: X.n_known] = -1 / (1 + X.pois.count[: X.n_known])
        scores = np.tile(fallback, (len(queries), 1))
        if len(X.pois) > X.n_known:
            row, index = queries.history()
            guest = X.poi[index] >= X.n_known
            scores[row[guest], X.poi[index[guest]]] = -1
        query = lists.query
        scores[query, lists.poi] = chances.numpy()[query, rank_in_run(query)]
        return scores

    def reasons(
        self, X: Sequences, queries: Queries, query: np.ndarray, poi: np.ndarray
    ) -> np.ndarray:
        """Name the signals that lifted each (query, POI) pair most."""
        return strongest_signals(self.net_, self._lists(X, queries), query, poi)
