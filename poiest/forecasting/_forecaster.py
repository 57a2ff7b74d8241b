"""The estimator that trains the four networks, and answers with them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, cast

import numpy as np
from tqdm.auto import tqdm

from poiest._data.encode import fingerprint
from poiest._data.sequences import Queries, Sequences
from poiest._engine.estimator import FeatureEstimator
from poiest._engine.features import FeatureGroup, FeatureSet
from poiest._engine.ranking import Ranking
from poiest._engine.snapshot import Snapshot
from poiest._engine.targets import judged
from poiest._primitives.frozen import per_object
from poiest._primitives.limits import MAX_DIM
from poiest._primitives.moments import Duration, read_duration
from poiest._primitives.parameters import (
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    RANDOM_STATE,
    VERBOSE,
    Interval,
)
from poiest._primitives.time import DAY, WEEK
from poiest._training.net import Net
from poiest._training.randomness import draw_seed
from poiest._training.tasks import Examples, Task, train
from poiest.exceptions import InputError, LeakError, UnsuitableDataError
from poiest.features import (
    Category,
    Density,
    Distances,
    Habits,
    OthersMoves,
    OwnMoves,
    Popularity,
    Recency,
    Routine,
    SimilarPlaces,
    VisitCounts,
)
from poiest.forecasting._backtest import Round, log_losses
from poiest.forecasting._examples import (
    FootfallInWindow,
    Sampler,
    VisitsInWindow,
    draw_cuts,
    likely_times,
)
from poiest.forecasting._footfall import (
    Dispersion,
    Footfall,
    Totals,
    shortest_intervals,
)
from poiest.forecasting._origin import origins
from poiest.forecasting._visit_rates import RecentCheckins, VisitRates, everyone_in
from poiest.forecasting._visits import VisitQuestion
from poiest.forecasting._whereabouts import (
    PlaceAtMoment,
    draw_moments,
    likeliest_places,
)
from poiest.forecasting._window import TimeWindows

_GROUPS = (
    VisitCounts,
    OwnMoves,
    Routine,
    Recency,
    Habits,
    VisitRates,
    Popularity,
    RecentCheckins,
    OthersMoves,
    SimilarPlaces,
    Category,
    Distances,
    Density,
)
_FEWEST_DAYS, _FEWEST_CHECKINS = 14, 50
_FEWEST_ORIGINS, _MOST_ORIGINS, _MOST_EXAMPLES = 24, 1_000, 2_000_000
_RECOUNTED_CHECKINS = 16_000_000  # the most that training counts, over all origins
_AMPLE_CHECKINS = 60_000
_SCORED_DAYS = 14
_MOMENTS_OF_A_VISIT, _FEWEST_MOMENTS = 3, 2_000


@dataclass(eq=False, repr=False, kw_only=True)
class VisitForecaster(FeatureEstimator):
    """Forecast who visits which POI in a window of time, and where people will be.

    Each pair of a user and a POI has a rate of visits, seen from the end of the data.
    The rate is a mixture of shapes over the hours of the week: the pair's own visits,
    the user's, the POI's and everyone's. A small network sets the weights, and how they
    change with the lead time. Expected visits are the integral of that rate, so they add
    up over windows, and a longer window never has a lower probability.

    One network serves users' own places, a second the places that are new to them, and
    a third everyone's visits to a venue, whose sum follows the level of all check-ins.
    A fourth weighs a person's own places at one moment, for their whereabouts.

    Parameters
    ----------
    horizon : str or timedelta, default="28D"
        How long after the last check-in a window may end; at most "91D".
    features : list of FeatureGroup, default=None
        More for the networks to read: `POIColumn`, `UserColumn` or your own groups.
        The time of their queries is the end of the data.
    n_origins : int, default=48
        The moments of the past from which training forecasts. A very small or a very
        large table gets fewer.
    n_examples : int, default=200000
        The pairs that the main network trains on, over all origins. The network for
        whereabouts trains on up to a sixth as many moments.
    hidden : int, default=48
        The width of the networks' two layers; that for whereabouts has two thirds of it.
    learning_rate : float, default=0.004
        Adam's step size.
    l2 : float, default=0.001
        Adam's weight decay. Below 60,000 check-ins it grows as they get fewer, so that
        a small table's forecasts stay close to its decayed rates.
    max_epochs : int, default=3
        Passes over the examples. The network for whereabouts makes up to one more, and
        stops early on a tenth of its examples.
    verbose : int or bool, default=0
        Show progress bars on stderr.
    random_state : int, RandomState or None, default=None
        Seeds the examples and the networks.

    Attributes
    ----------
    net_, discovery_net_, footfall_net_ : skorch.NeuralNet
        The networks for own places, for new places, and for a venue's footfall.
    adds_returns_ : bool
        Whether ``footfall_net_`` learned first visits alone, as in poiest 0.3 and before.
    whereabouts_net_ : skorch.NeuralNet or None
        The network for whereabouts. A model from poiest 0.2 has none.
    has_ends_ : bool
        Whether its whereabouts were learned from stays, rather than from check-ins.
    dispersion_ : tuple of float
        How much more than a Poisson count footfall varies.
    newcomer_rate_ : float
        The first visits that the average person makes in a week.
    n_pois_ : int
        The number of POIs that it knows.

    See Also
    --------
    make_forecaster : Builds its pipeline.
    evaluate_forecasts : Measures it beside simple yardsticks.

    Examples
    --------
    >>> from poiest import make_checkins, make_forecaster
    >>> pipe = make_forecaster(random_state=0).fit(make_checkins(20, 50, 600))
    >>> pipe.predict_visits("2024-11-01 17:00", "2024-11-01 23:00", users=[0], k=3).shape
    (3, 8)
    """

    _built_in_groups = _GROUPS
    _allowed = {
        "features": [list, tuple, None],
        "n_origins": [Interval(Integral, 1, _MOST_ORIGINS)],
        "n_examples": [Interval(Integral, 1, _MOST_EXAMPLES)],
        "hidden": [Interval(Integral, 2, MAX_DIM)],
        "learning_rate": POSITIVE,
        "l2": NON_NEGATIVE,
        "max_epochs": COUNT,
        "verbose": VERBOSE,
        "random_state": RANDOM_STATE,
    }

    horizon: Duration = "28D"
    features: Sequence[FeatureGroup] | None = None
    n_origins: int = 48
    n_examples: int = 200_000
    hidden: int = 48
    learning_rate: float = 0.004
    l2: float = 0.001
    max_epochs: int = 3
    verbose: int = 0
    random_state: Any = None

    def _learn(self, now: Snapshot) -> None:
        X, self.horizon_ = now.X, read_duration(self.horizon, "horizon", "1h", "91D")
        _check_length(X)
        rng = np.random.default_rng(draw_seed(self.random_state))
        now = now.fitting(self._feature_groups())
        self.features_, everyone = now.features, everyone_in(now)
        most = min(len(X.poi) // 30, _RECOUNTED_CHECKINS // len(X.poi))
        n_origins = min(self.n_origins, max(most, _FEWEST_ORIGINS))
        decay = self.l2 * max(_AMPLE_CHECKINS / len(X.poi), 1)
        time = likely_times(X, rng)

        def samplers(n: int, *, with_neighbours: bool = False) -> Iterator[Sampler]:
            cuts = draw_cuts(X, everyone.origin, n, rng)
            for cut in tqdm(cuts, desc="origins", disable=not self.verbose):
                past = now.before(cut, with_neighbours=with_neighbours)
                yield Sampler(now, time, past, self.horizon_, rng)

        task, n = VisitsInWindow(), self.n_examples // n_origins + 1
        returns, venues = [], []
        for i, sampler in enumerate(samplers(n_origins)):
            returns.append(sampler.returns(n))
            if i % 2 != n_origins % 2:  # at every other origin, and so at the latest
                venues.append(sampler.venues(n // 2))
        self.net_ = self._train_rates(task, returns, decay, rng)
        self.footfall_net_ = self._train_rates(FootfallInWindow(), venues, decay, rng)
        discoveries, outcomes = [], [np.empty((4, 0))]
        for sampler in samplers(n_origins // 8 + 1, with_neighbours=True):
            discoveries.append(sampler.discoveries(n))
            outcomes += sampler.outcomes(self.footfall_net_)
        self.discovery_net_ = self._train_rates(task, discoveries, decay, rng)
        *totals, came = np.hstack(outcomes)
        self.dispersion_ = tuple(Dispersion.fit(Totals(*totals), came))
        self.adds_returns_ = False
        first = X.time[X.offsets[:-1][np.diff(X.offsets) > 0]]
        weeks = everyone.volume_.days_between(first, everyone.origin).clip(min=0) / 7
        self.newcomer_rate_ = len(X.places) / float(weeks.sum() + 1)
        self.has_ends_ = X.has_ends
        self.whereabouts_net_: Net | None = self._train_whereabouts(X, time, rng)

    def _train_rates(
        self,
        task: VisitsInWindow,
        parts: list[Examples],
        decay: float,
        rng: np.random.Generator,
    ) -> Net:
        n_shapes, n_leads = parts[0].of_lists["components"].shape[2:]
        sizes = {"n_shapes": n_shapes, "n_leads": n_leads, "hidden": int(self.hidden)}
        examples = task.weighed(cast(Examples, Examples.join(parts)))
        return self._train(task, sizes, examples, decay, rng)

    def _train_whereabouts(
        self, X: Sequences, time: np.ndarray, rng: np.random.Generator
    ) -> Net:
        n = max(_MOMENTS_OF_A_VISIT * len(X.poi), _FEWEST_MOMENTS)
        n = min(n, max(self.n_examples // 6, _FEWEST_MOMENTS // 4))
        parts = PlaceAtMoment.examples(X, *draw_moments(X, time, n, self.horizon_, rng))
        decay = self.l2 * _AMPLE_CHECKINS / 2 / min(len(X.poi), 2 * _AMPLE_CHECKINS)
        sizes = {"hidden": max(2 * int(self.hidden) // 3, 2)}
        examples = cast(Examples, Examples.join(parts))
        return self._train(PlaceAtMoment(), sizes, examples, decay, rng)

    def _train(
        self,
        task: Task,
        sizes: dict[str, int],
        examples: Examples,
        decay: float,
        rng: np.random.Generator,
    ) -> Net:
        n_features = examples.features.shape[1]
        n_context = examples.of_lists["context"].shape[1]
        return train(
            task,
            {"n_features": n_features, "n_context": n_context} | sizes,
            examples,
            rng,
            lr=self.learning_rate,
            optimizer__weight_decay=decay,
            max_epochs=self.max_epochs + isinstance(task, PlaceAtMoment),
            verbose=self.verbose,
        )

    @property
    def everyone_(self) -> RecentCheckins:
        return cast(RecentCheckins, self.features_.group(RecentCheckins))

    def footfall(self, known: Snapshot) -> Footfall:
        """Return the model of footfall, given a snapshot of everyone's check-ins."""
        returns_net = self.net_ if self.adds_returns_ else None
        return Footfall(known, self.footfall_net_, returns_net)

    def visit_question(self, X: Sequences, windows: TimeWindows) -> VisitQuestion:
        """Return what ranks the POIs that some histories' users may visit in windows."""
        known, nets = self.snapshot(self._checked(X)), (self.net_, self.discovery_net_)
        return VisitQuestion(known, nets, self.newcomer_rate_, windows)

    def count_visits(
        self, X: Sequences, poi: np.ndarray, windows: TimeWindows
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return distinct POIs' expected visits, and the windows' lengths in days.

        Both have the shape (n_pois, n_windows).
        """
        known = self.snapshot(self._checked(X))
        footfall = self._kept_footfall(known)
        origin = origins(known, clocks := footfall.clocks(poi))
        end = origin + self.everyone_.end_ - self.everyone_.origin
        windows.check(clocks, origin, end, self.horizon_)
        start, end, row = windows.on_timeline(clocks)
        return footfall.expected(poi, windows), (end - start)[row] / DAY

    def _kept_footfall(self, known: Snapshot) -> Footfall:
        """Return the `footfall`, which is kept until an update, or until the weights change."""
        nets, kept = (self.footfall_net_, self.net_), _kept_with(self.features_)
        weights = (w.numpy() for net in nets for w in net.module_.state_dict().values())
        key = fingerprint(0, *weights)
        if (footfall := kept.get(key)) is None:
            kept.clear()
            # What is kept with the features must not refer to them, so it gets a copy.
            copied = replace(known, features=replace(known.features))
            footfall = kept[key] = self.footfall(copied)
        return footfall

    def count_intervals(
        self, totals: Totals, coverage: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the low and high ends of footfall's intervals, for flat arrays of totals."""
        excess = Dispersion(*self.dispersion_).excess(totals)
        return shortest_intervals(totals.expected, excess, coverage)

    def rank_whereabouts(
        self, X: Sequences, queries: Queries, k: int, from_fixes: bool
    ) -> Ranking:
        """Return the likeliest places at the times of queries that have a history."""
        if self.whereabouts_net_ is None:
            raise InputError(
                "This forecaster was fitted by poiest 0.2, which learned no whereabouts.",
                "Fit it again. Its other forecasts work as they are.",
                parameter="model",
            )
        net, X = self.whereabouts_net_, self._checked(X)
        return likeliest_places(net, X, queries, k, from_fixes=from_fixes)

    def score(self, X: Sequences, y: None = None) -> float:
        """Return minus the log loss of forecasts for everyone's own places.

        Up to 14 days among the held-out check-ins are each forecast from all before.
        """
        rows = judged(self, self._checked(X), not_before=self.everyone_.end_)
        if not len(rows):
            return float(np.log(0.5))  # the score of a coin toss, as 0 would be perfect
        if X.pois.count.sum() != len(X.poi):
            raise LeakError(
                "Only the users who have held-out check-ins would be scored, which "
                "tells the forecaster that they are still active.",
                "Use poiest's Pipeline, as make_forecaster does, not scikit-learn's.",
            )
        time = X.time[X.queries.stop[rows]]
        first, last = max(int(time.min()), int(X.time.min()) + WEEK), int(time.max())
        starts = np.arange(first, max(last - DAY, first) + 1, DAY)
        total = n = 0
        for start in starts[:: -(-len(starts) // _SCORED_DAYS)]:
            end = np.clip(last + 1, start + 1, start + DAY)
            day = Round.of(self.net_, self.snapshot(X), start, start, end)
            total += log_losses(day.probability, day.came).sum()
            n += len(day.came)
        return float(-total / n)


@per_object
def _kept_with(features: FeatureSet) -> dict[int, Footfall]:
    """Return a cache that lasts until an update or a removal replaces the features."""
    return {}


def _check_length(X: Sequences) -> None:
    days = (X.time.max() - X.time.min()) / DAY
    if days < _FEWEST_DAYS or len(X.poi) < _FEWEST_CHECKINS:
        raise UnsuitableDataError(
            f"{len(X.poi):,} check-ins over {days:.1f} days are too few to learn rates "
            f"from. A forecaster needs {_FEWEST_CHECKINS}, over {_FEWEST_DAYS} days.",
            "Collect more. To rank POIs for the next visit, make_mobility needs fewer.",
            column="time",
        )
