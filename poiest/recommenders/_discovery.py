"""Rank the places that are new to a user by the chance of a first visit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from tqdm.auto import tqdm

from poiest._data.pois import POITable
from poiest._data.purposes import words_of
from poiest._data.sequences import Queries, Removal, Sequences
from poiest._engine.candidates import Candidates, Reasons
from poiest._engine.estimator import FeatureEstimator
from poiest._engine.features import FeatureGroup
from poiest._engine.histories import CandidateBatch
from poiest._engine.newcomers import newcomers_reasons
from poiest._engine.ranking import probabilities
from poiest._engine.reasons import (
    are_alike,
    nearest_place,
    prior_lifts,
    signal_lifts,
    strongest,
)
from poiest._engine.snapshot import Retriever, Snapshot
from poiest._engine.targets import NO_SCORE, judged, rank_new_places, refuse_row_options
from poiest._primitives.arrays import (
    expand_ranges,
    pair_key,
    run_offsets,
    sorted_distinct,
    split_key,
)
from poiest._primitives.limits import MAX_DIM, MAX_QUERIES
from poiest._primitives.moments import Duration, read_duration
from poiest._primitives.parameters import (
    BOOLEAN,
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    RANDOM_STATE,
    VERBOSE,
    Interval,
    check_parameter,
)
from poiest._primitives.selection import best_in_runs
from poiest._primitives.warn import warn
from poiest._training.randomness import draw_seed
from poiest._training.tasks import Examples, score_lists, train
from poiest.exceptions import InputWarning
from poiest.features import DISCOVERY_GROUPS, SharedTaste, Words
from poiest.recommenders._base import BaseRecommender
from poiest.recommenders._chances import CHUNK_SIZE, Discoveries, ahead_of_the_rest
from poiest.recommenders._first_visit import FirstVisit, newcomer_pace, origins_of

_FEWEST_LISTS = 100
_EXPLAINED_AT_ONCE = 256  # POIs; each is compared with all of its user's places
_LEAST_COSINE = 0.4
_LEAST_TREND = np.log(1.2)
# With fewer visitors a POI is not called popular or trending, which could expose them.
_FEWEST_VISITORS = 3
# These signals help the network, but would mean nothing to a user as reasons.
_UNSPOKEN = ("busy area", "who goes there")


@dataclass(eq=False, repr=False, kw_only=True)
class DiscoveryRecommender(FeatureEstimator, BaseRecommender):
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
    avoid_routine : bool, default=True
        Learn and offer only places to go out to. Stations, offices, hotels and errands
        are then left out, unless ``where``, ``candidates`` or ``query`` asks for them.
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
        Each POI's predicted share over the share its visitors imply, for ``novelty``.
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

    _fits_a_catalogue_alone = True
    ranks_new_places = True
    gives_probabilities = True
    gives_reasons = True
    _built_in_groups = DISCOVERY_GROUPS
    _allowed = {
        "avoid_routine": BOOLEAN,
        "features": [list, tuple, None],
        "n_queries": [Interval(Integral, 1, MAX_QUERIES)],
        "hidden": [Interval(Integral, 2, MAX_DIM)],
        "learning_rate": POSITIVE,
        "weight_decay": NON_NEGATIVE,
        "max_epochs": COUNT,
        "verbose": VERBOSE,
        "random_state": RANDOM_STATE,
    }

    horizon: Duration = "28D"
    avoid_routine: bool = True
    features: Sequence[FeatureGroup] | None = None
    n_queries: int = 12_000
    hidden: int = 32
    learning_rate: float = 0.01
    weight_decay: float = 0.5
    max_epochs: int = 5
    verbose: int = 0
    random_state: Any = None

    def _read_horizon(self) -> int:
        return read_duration(self.horizon, "horizon", "1h", "365D")

    def _past_moments(self, X: Sequences) -> list[int]:
        return origins_of(X, self._read_horizon())[0]

    def _feature_groups(self) -> list[FeatureGroup]:
        groups = super()._feature_groups()
        if timed := [type(group).__name__ for group in groups if "time" in group.needs]:
            warning = InputWarning(
                f"{', '.join(timed)} needs the time asked, but new places are learned "
                "over weeks and not at an hour. The feature is left out of that model.",
                'Drop "time" from its needs, or give it to the mobility model alone.',
                parameter="features",
            )
            warn(warning)
        return [group for group in groups if "time" not in group.needs]

    def _learn(self, now: Snapshot) -> None:
        self.horizon_ = self._read_horizon()
        rng = np.random.default_rng(draw_seed(self.random_state))
        now = now.fitting(self._feature_groups())
        self.features_ = now.features
        self.newcomer_pace_ = newcomer_pace(now.X, self.horizon_)
        examples = Examples.join(self._examples(now, rng))
        if examples and np.count_nonzero(examples.sizes) < _FEWEST_LISTS:
            examples = None
        self.net_ = train(
            FirstVisit(now, self.horizon_, self.avoid_routine),
            self._sizes(self.hidden),
            examples and FirstVisit.weighed(examples),
            rng,
            lr=self.learning_rate,
            optimizer__weight_decay=self.weight_decay,
            optimizer__decoupled_weight_decay=True,
            max_epochs=self.max_epochs,
            verbose=self.verbose,
        )
        self.favour_ = self.discoveries(now.X).popularity_lift()

    def _examples(self, now: Snapshot, rng: np.random.Generator) -> Iterator[Examples]:
        """Yield users as they were at past moments, and their next first visits."""
        origins, duration = origins_of(now.X, self.horizon_)
        n_users = -(-self.n_queries // max(len(origins), 1))
        for origin in tqdm(origins, desc="origins", disable=not self.verbose):
            task = FirstVisit(now.before(origin), duration, self.avoid_routine)
            if len(task.known.X.poi) and task.offered.any():
                yield from task.examples(now.X, n_users, rng)

    def _remove(self, removal: Removal) -> None:
        super()._remove(removal)
        if removal.change is None:
            self.favour_ = self.discoveries(removal.after).popularity_lift()
        else:  # it describes the network, which forgetting leaves as it is
            self.favour_ = removal.rows_of(self.favour_)

    def discoveries(self, X: Sequences) -> Discoveries:
        """Return the trained model joined to some histories, ready to score them."""
        known = self.snapshot(X)
        return Discoveries(known, self.horizon_, self.avoid_routine, self.net_)

    def _chunk_size(self, X: Sequences) -> int:
        return CHUNK_SIZE

    def score_candidates(self, X: Sequences, queries: Queries) -> Candidates:
        """Score each query's shortlist of new places, and any other POI on demand."""
        model = self.discoveries(X)
        people = model.read(queries)
        query, poi = model.propose(people)
        return ahead_of_the_rest(
            len(queries),
            query,
            poi,
            model.log_chances(people, query, poi),
            lambda rows: model.everywhere(queries[rows]),
            novelty_penalty=partial(model.novelty_penalty, self.favour_),
            reasons=partial(_reasons, model, people, pair_key(query, poi)),
        )

    def score_newcomers(self, X: Sequences, queries: Queries) -> Candidates:
        """Score POIs for people with no history, by recent first visits and the hour."""
        model = self.discoveries(X)
        return model.of_newcomers(
            queries,
            self.newcomer_pace_,
            novelty_penalty=partial(model.novelty_penalty, self.favour_),
            reasons=partial(newcomers_reasons, X, queries, self.crowd_),
        )

    def score_pois(self, X: Sequences, queries: Queries) -> np.ndarray:
        """Return the chance of each eligible new place, and -inf for the others."""
        return probabilities(self.score_candidates(X, queries), X, queries)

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
        rows = X.queries[judged(self, self._checked(X))]
        ranks = rank_new_places(self, X, rows, 10, avoid_routine=self.avoid_routine)
        return float(ranks.metric("ndcg", 10).mean()) if len(ranks.rank) else NO_SCORE


def _reasons(
    model: Discoveries,
    people: Retriever,
    listed: np.ndarray,
    query: np.ndarray,
    poi: np.ndarray,
) -> Reasons:
    """Explain (query, POI) pairs, by comparison with the ``listed`` shortlists."""
    pois, groups, wanted = people.X.pois, people.features, pair_key(query, poi)
    keys = sorted_distinct(np.append(listed, wanted))
    batch, pair = people.batch(*split_key(keys)), keys.searchsorted(wanted)
    lifts = signal_lifts(
        partial(score_lists, model.net), groups, groups.transform(batch), pair
    )
    share, lifts["near the point asked"] = prior_lifts(
        batch, pair, model.log_share(batch.poi)
    )
    lifts["popularity"] += share
    lifts["the time asked"] = model.log_busy(people.queries, query, poi)
    for signal in _UNSPOKEN:
        lifts.pop(signal, None)

    places = {
        "similar places": _most_alike(
            cast(SharedTaste, groups.group(SharedTaste)), batch, pair
        ),
        "near your places": nearest_place(batch, pair),
    }
    if words := groups.group(Words):
        places["category"] = _place_sharing(words, 0, batch, pair)
        places["similar names"] = _place_sharing(words, 1, batch, pair)
        # A POI's words are also those of its category.
        of_category = ~_names_share_a_word(pois, poi, places["similar names"])
        lifts["category"] += lifts["similar names"] * of_category
        places["similar names"][of_category] = -1
    is_shared = pois.visitors[poi] >= _FEWEST_VISITORS
    holds = {signal: place >= 0 for signal, place in places.items()} | {
        "popularity": is_shared,
        "trending": is_shared & (model.counts.trend(pois, poi, 28) > _LEAST_TREND),
        "the time asked": is_shared,
    }
    holds["similar places"] &= is_shared
    for signal in holds.keys() & lifts.keys():
        lifts[signal] = np.where(holds[signal], lifts[signal], -np.inf)
    reasons = strongest(lifts, places)
    reasons.text[(reasons.text == "popularity") & ~is_shared] = "new to you"
    return reasons


def _names_share_a_word(
    pois: POITable, poi: np.ndarray, other: np.ndarray
) -> np.ndarray:
    """Compare the names of pairs of POIs, of which the second may be -1."""
    shares = np.zeros(len(poi), dtype=bool)
    for i in np.flatnonzero((other >= 0) & pois.has("name")):
        first, second = pois.column("name", [poi[i], other[i]])
        shares[i] = not set(words_of(first or "")).isdisjoint(words_of(second or ""))
    return shares


def _most_alike(
    taste: SharedTaste, batch: CandidateBatch, pair: np.ndarray
) -> np.ndarray:
    """Return the user's place whose visitors are most like each POI's, or -1.

    Shared visitors alone would name a station that everyone passes through.
    """
    pois = batch.X.pois

    def cosine(poi: np.ndarray, place: np.ndarray) -> np.ndarray:
        own = taste.vectors(pois, batch.histories.places.code[place])
        cosines = np.einsum("ij,ij->i", taste.vectors(pois, poi), own)
        return np.where(cosines >= _LEAST_COSINE, cosines, -np.inf)

    return _best_place(batch, pair, cosine)


def _place_sharing(
    words: Words, slot: int, batch: CandidateBatch, pair: np.ndarray
) -> np.ndarray:
    """Return the user's main place among those with each POI's word in a slot, or -1."""
    pois = batch.X.pois
    own = words.of(pois, batch.histories.places.code)[:, slot]

    def weight(poi: np.ndarray, place: np.ndarray) -> np.ndarray:
        same = (own[place] == words.of(pois, poi)[:, slot]) & (own[place] >= 0)
        return np.where(same, batch.histories.weight[place], -np.inf)

    return _best_place(batch, pair, weight)


def _best_place(
    batch: CandidateBatch,
    pair: np.ndarray,
    merit: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Return each pair's best own place by ``merit``, if alike and not sensitive, or -1."""
    places, found = batch.histories.places, np.full(len(pair), -1)
    is_sensitive = batch.X.pois.is_sensitive(places.code)
    for start in range(0, len(pair), _EXPLAINED_AT_ONCE):
        some = pair[start : start + _EXPLAINED_AT_ONCE]
        query = batch.query[some]
        row, place = expand_ranges(places.offsets[query], places.offsets[query + 1])
        merits = merit(batch.poi[some][row], place)
        alike = are_alike(batch.X.pois, batch.poi[some][row], places.code[place])
        merits[is_sensitive[place] | ~alike] = -np.inf
        best = best_in_runs(run_offsets(row, len(some)), merits, 1)
        found[start + row[best]] = places.code[place[best]]
    return found
