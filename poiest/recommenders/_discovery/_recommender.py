"""The estimator."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from tqdm.auto import tqdm

from poiest._data.queries import Queries
from poiest._data.sequences import Removal, Sequences
from poiest._engine.candidates import Candidates
from poiest._engine.eligibility import rule_out
from poiest._engine.estimator import CrowdEstimator
from poiest._engine.feature_group import FeatureGroup
from poiest._engine.feature_set import FeatureSet
from poiest._engine.new_places import rank_new_places, refuse_row_options
from poiest._engine.ranking import Ranking
from poiest._engine.reasons import Reasons
from poiest._engine.targets import NO_SCORE, judged
from poiest._primitives.durations import Duration, read_duration
from poiest._primitives.limits import MAX_DIM, MAX_QUERIES
from poiest._primitives.parameters import (
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    RANDOM_STATE,
    VERBOSE,
    Interval,
    check_parameter,
)
from poiest._training.net import Net
from poiest._training.randomness import draw_seed, seeded_torch
from poiest.features import DISCOVERY_GROUPS
from poiest.nn import RankerModule
from poiest.recommenders._base import BaseRecommender
from poiest.recommenders._discovery._audience import best_users
from poiest.recommenders._discovery._chances import Scorer
from poiest.recommenders._discovery._novelty import favour, novelty_penalty
from poiest.recommenders._discovery._origins import NOW, GoBack, Moment, Windows
from poiest.recommenders._discovery._reasons import reasons_of
from poiest.recommenders._discovery._similar import Alternatives
from poiest.recommenders._discovery._training_set import (
    ExampleSet,
    examples,
    newcomer_pace,
)

_FEWEST_LISTS = 100


class DiscoveryRecommender(CrowdEstimator, BaseRecommender):
    """Rank the places that are new to a user by the chance of a first visit.

    It learns from the weeks that followed past moments. A small network reads where a
    user spends their life, the tastes that they share with others, the kinds and names
    of their places, how fast they find new ones, and each POI's trend and clientele.
    With ``at``, a score is the chance of a first visit at about that hour, on that kind
    of day; ``near`` lowers it with the distance. Unvisited venues are ranked too.

    Parameters
    ----------
    horizon : str or Timedelta, default="28D"
        A score is the chance of a first visit within this time from the end of the
        data, or from the user's last check-in if that is later. At most a year.
    features : list of FeatureGroup, default=None
        More for the network to read: `POIColumn`, `UserColumn` or your own groups.
    n_queries : int, default=12000
        The network trains on at most this many lists, each a user at a past moment.
    hidden : int, default=32
        The width of its first layer.
    learning_rate, weight_decay : float, default=0.01 and 0.5
        Those of AdamW.
    max_epochs : int, default=5
        Passes over the lists. First visits are few, and more passes overfit them.
    verbose : int or bool, default=0
        Show progress bars on stderr.
    random_state : int, RandomState or None, default=None
        Seeds the lists and the network.

    Attributes
    ----------
    net_ : skorch.NeuralNet
        With too little data to train on, it orders POIs by their visitors.
    feature_names_, context_names_ : list of str
        What it reads about a candidate, and about a user.
    favour_ : ndarray of shape (n_pois,)
        How much more than by its visitors it gives each POI, which ``novelty`` takes back.
    horizon_ : int
        The horizon in microseconds.
    newcomer_pace_ : float
        The first visits that someone with no history makes within the horizon.
    n_pois_ : int
        The number of POIs that it knows.

    See Also
    --------
    make_discovery : Builds its pipeline.
    predict_similar, predict_audience : What it answers beside `predict_topk`.

    Examples
    --------
    >>> from poiest import make_checkins, make_discovery
    >>> feed = make_discovery(random_state=0).fit(make_checkins(20, 50, 600))
    >>> ranked = feed.predict_topk(users=[0], k=3, explain=True)
    >>> ranked["visits"].tolist(), bool(ranked["score"].between(0, 1).all())
    ([0, 0, 0], True)
    """

    ranks_new_places = True
    gives_probabilities = True
    _allowed = {
        "features": [list, tuple, None],
        "n_queries": [Interval(Integral, 1, MAX_QUERIES)],
        "hidden": [Interval(Integral, 2, MAX_DIM)],
        "learning_rate": POSITIVE,
        "weight_decay": NON_NEGATIVE,
        "max_epochs": COUNT,
        "verbose": VERBOSE,
        "random_state": RANDOM_STATE,
    }

    def __init__(
        self,
        *,
        horizon: Duration = "28D",
        features: Sequence[FeatureGroup] | None = None,
        n_queries: int = 12_000,
        hidden: int = 32,
        learning_rate: float = 0.01,
        weight_decay: float = 0.5,
        max_epochs: int = 5,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.horizon = horizon
        self.features = features
        self.n_queries = n_queries
        self.hidden = hidden
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.max_epochs = max_epochs
        self.verbose = verbose
        self.random_state = random_state

    @property
    def feature_names_(self) -> list[str]:
        return list(self.features_.names)

    @property
    def context_names_(self) -> list[str]:
        return list(self.features_.context_names)

    def _read_horizon(self) -> int:
        return read_duration(self.horizon, "horizon", "1h", "365D")

    def _windows(self, X: Sequences) -> Windows:
        return Windows.of(X, self._read_horizon())

    def _fit(self, X: Sequences, go_back: GoBack = Moment.before) -> None:
        self.horizon_, seed = self._read_horizon(), draw_seed(self.random_state)
        own = self._own_groups()
        groups = [*(group() for group in DISCOVERY_GROUPS), *own]
        now = go_back(X, NOW)
        self.features_ = FeatureSet.fit(groups, now.X)
        now.add_others(self.features_)
        self.newcomer_pace_ = newcomer_pace(X, self.horizon_)
        data = self._training_set(X, go_back, np.random.default_rng(seed))
        self.net_ = self._train(data, seed)
        self.crowd_ = now.count_crowd(now.X)  # last, so that no two are held at once
        self.favour_ = favour(self._scorer(), now.X)

    def _training_set(
        self, X: Sequences, go_back: GoBack, rng: np.random.Generator
    ) -> ExampleSet | None:
        origins, duration = self._windows(X)
        n_users = -(-self.n_queries // max(len(origins), 1))

        def examples_at(origin: int) -> list[Any]:
            then, window = go_back(X, origin), (origin, origin + duration)
            if not (len(then.X.poi) and then.X.pois.public.any()):
                return []
            return [
                *examples(X, then.X, then.reader(self.features_), window, n_users, rng)
            ]

        progress = tqdm(origins.tolist(), desc="origins", disable=not self.verbose)
        parts = [part for origin in progress for part in examples_at(origin)]
        n_lists = sum(len(lists.weight) for lists, _ in parts if lists is not None)
        return ExampleSet(parts, rng) if n_lists >= _FEWEST_LISTS else None

    def _train(self, data: ExampleSet | None, seed: int) -> Net:
        arguments = {
            "n_features": len(self.features_.names),
            "n_context": len(self.features_.context_names),
            "hidden": int(self.hidden),
        }
        with seeded_torch(seed, "cpu"):
            net = Net.build(
                RankerModule,
                arguments,
                torch.nn.Identity,
                lr=self.learning_rate,
                optimizer__weight_decay=self.weight_decay,
                optimizer__decoupled_weight_decay=True,
                averaging=2.0,
                max_epochs=self.max_epochs,
                verbose=self.verbose,
            )
            if data is not None:
                data.standardize(net.module_)
                net.partial_fit(data)
        return net

    def _remove(self, removal: Removal) -> None:
        super()._remove(removal)
        self.favour_ = favour(self._scorer(), removal.X)

    def _with_novelty(self, X: Sequences, candidates: Candidates) -> Candidates:
        penalty = novelty_penalty(self._scorer(), X.pois, self.favour_)
        return replace(candidates, novelty_penalty=penalty)

    def _scorer(self) -> Scorer:
        return Scorer(self.crowd_, self.features_, self.net_.module_, self.horizon_)

    def score_candidates(self, X: Sequences, queries: Queries) -> Candidates:
        """Retrieve each query's shortlist of new places, and score it."""
        return self._with_novelty(X, self._scorer().candidates(X, queries))

    def score_newcomers(self, X: Sequences, queries: Queries) -> Candidates:
        """Score POIs for people with no history, by who has lately come and when."""
        candidates = self._scorer().newcomers(X, queries, self.newcomer_pace_)
        return self._with_novelty(X, candidates)

    def score_pois(self, X: Sequences, queries: Queries) -> np.ndarray:
        """Return the chance of each eligible new place, and -inf for the others."""
        logs = self.score_candidates(X, queries).score_all(np.arange(len(queries)))
        rule_out(X, queries, logs)
        return np.where(logs > -np.inf, np.exp(logs), logs)

    def reasons(
        self, X: Sequences, queries: Queries, query: np.ndarray, poi: np.ndarray
    ) -> Reasons:
        """Name the signals that lifted each (query, POI) pair most."""
        return reasons_of(self._scorer(), X, queries, query, poi)

    def _explainer(self) -> Self:
        """Return what ranks and explains, newcomers' lists too."""
        return self

    def _alternatives(self) -> Alternatives:
        """Return what ranks the POIs like the one in each query's history."""
        return Alternatives(self._scorer())

    def _audience(
        self,
        X: Sequences,
        queries: Queries,
        poi: np.ndarray,
        k: int,
        allowed: Callable[[np.ndarray], np.ndarray],
    ) -> Ranking:
        """Return `best_users`."""
        return best_users(self._scorer(), X, queries, poi, k, allowed)

    def score(
        self,
        X: Sequences,
        y: None = None,
        sample_weight: ArrayLike | None = None,
        *,
        query_time: bool = False,
    ) -> float:
        """Return the mean NDCG@10 of users' lists, against all of their new places.

        Each user gets one list, from before their first held-out row, so no row has a
        weight or a time of its own.
        """
        check_parameter("sample_weight", sample_weight, [None])
        refuse_row_options(query_time=query_time)
        ranks = rank_new_places(self, X, X.queries[judged(self, self._checked(X))], 10)
        return float(ranks.metric("ndcg", 10).mean()) if len(ranks.rank) else NO_SCORE
