"""The estimator."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from numbers import Integral
from typing import Any, cast

import numpy as np
from tqdm.auto import tqdm

from poiest._data.sequences import Change, Queries, Removal, Sequences
from poiest._engine.activity import Activity
from poiest._engine.estimator import FeatureEstimator
from poiest._engine.features import FeatureGroup
from poiest._engine.ranking import Ranking
from poiest._engine.snapshot import Snapshot
from poiest._engine.targets import judged
from poiest._primitives.limits import MAX_DIM
from poiest._primitives.moments import read_duration
from poiest._primitives.parameters import (
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    RANDOM_STATE,
    VERBOSE,
    Interval,
)
from poiest._primitives.time import DAY, HOUR, WEEK
from poiest._training.net import Net
from poiest._training.randomness import draw_seed
from poiest._training.tasks import Examples, Task, train
from poiest.exceptions import InputError, LeakError, UnsuitableDataError
from poiest.features import (
    Category,
    Density,
    Distances,
    Habits,
    Moment,
    OthersMoves,
    OwnMoves,
    Popularity,
    Recency,
    Routine,
    SimilarPlaces,
    VisitCounts,
)
from poiest.forecasting._backtest import Round, log_losses
from poiest.forecasting._examples import Sampler, VisitsInWindow
from poiest.forecasting._footfall import (
    Dispersion,
    Totals,
    expected_footfall,
    footfall_outcomes,
    shortest_intervals,
)
from poiest.forecasting._origin import Origin
from poiest.forecasting._visit_rates import RecentCheckins, VisitRates
from poiest.forecasting._visits import VisitQuestion, with_origins
from poiest.forecasting._whereabouts import (
    PlaceAtMoment,
    draw_moments,
    likeliest_places,
)
from poiest.forecasting._window import Bound, TimeWindows

_GROUPS = (
    VisitCounts,
    OwnMoves,
    Routine,
    Recency,
    Habits,
    Moment,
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
_RECOUNTED_CHECKINS = 16_000_000  # summed over the origins, unless few would be left
_AMPLE_CHECKINS = 60_000
_SCORED_DAYS = 14
_MOMENTS_OF_A_VISIT, _FEWEST_MOMENTS = 3, 2_000


class VisitForecaster(FeatureEstimator):
    """Forecast who visits which POI in a window of time, and where people will be.

    Each pair of a user and a POI has a rate of visits, seen from the end of the data.
    The rate is a mixture of shapes over the hours of the week: the pair's own visits,
    the user's, the POI's and everyone's. A small network sets the weights, and how they
    change with the lead time. Expected visits are the integral of that rate, so they add
    up over windows, and a longer window never has a lower probability.

    One network serves users' own places, a second the places that are new to them, and
    a third all first visits to a POI, which covers people who have never been seen.
    A fourth weighs a person's own places at one moment, for their whereabouts.

    Parameters
    ----------
    horizon : str or timedelta, default="28D"
        How long after the last check-in a window may end; at most "91D".
    features : list of FeatureGroup, default=None
        More for the networks to read: `POIColumn`, `UserColumn` or your own groups.
        The time of their queries is the end of the data.
    n_origins : int, default=96
        The moments of the past from which training forecasts. A very small or a very
        large table gets fewer.
    n_examples : int, default=250000
        The pairs that the main network trains on, over all origins. The network for
        whereabouts trains on up to a quarter as many moments.
    hidden : int, default=48
        The width of the networks' two layers; that for whereabouts has two thirds of it.
    learning_rate : float, default=0.004
        Adam's step size.
    l2 : float, default=0.001
        Adam's weight decay. Below 60,000 check-ins it grows as they get fewer, so that
        a small table's forecasts stay close to its decayed rates.
    max_epochs : int, default=4
        Passes over the examples, at most; training stops early on a tenth of them.
    verbose : int or bool, default=0
        Show progress bars on stderr.
    random_state : int, RandomState or None, default=None
        Seeds the examples and the networks.

    Attributes
    ----------
    net_, discovery_net_, arrival_net_ : skorch.NeuralNet
        The networks for own places, for new places, and for a POI's first visits.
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
    evaluate_forecasts : Measures it beside two yardsticks.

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

    def __init__(
        self,
        *,
        horizon: str | timedelta = "28D",
        features: Sequence[FeatureGroup] | None = None,
        n_origins: int = 96,
        n_examples: int = 250_000,
        hidden: int = 48,
        learning_rate: float = 0.004,
        l2: float = 0.001,
        max_epochs: int = 4,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.horizon = horizon
        self.features = features
        self.n_origins = n_origins
        self.n_examples = n_examples
        self.hidden = hidden
        self.learning_rate = learning_rate
        self.l2 = l2
        self.max_epochs = max_epochs
        self.verbose = verbose
        self.random_state = random_state

    def _learn(self, now: Snapshot) -> None:
        X, self.horizon_ = now.X, read_duration(self.horizon, "horizon", "1h", "91D")
        _check_length(X)
        rng = np.random.default_rng(draw_seed(self.random_state))
        now = now.fitting(self._feature_groups())
        self.features_, self.activity_ = now.features, Activity.of(X)
        most = min(len(X.poi) // 30, _RECOUNTED_CHECKINS // len(X.poi))
        n_origins = min(self.n_origins, max(most, _FEWEST_ORIGINS))
        decay = self.l2 * max(_AMPLE_CHECKINS / len(X.poi), 1)
        self.net_, self.discovery_net_, self.arrival_net_ = (
            self._train_rates(parts, decay, rng)
            for parts in self._examples(now, n_origins, rng)
        )
        self.dispersion_ = tuple(self._dispersion(now, n_origins // 12 + 1, rng))
        first = X.time[X.offsets[:-1][np.diff(X.offsets) > 0]]
        weeks = self.activity_.days_between(first, self.activity_.end) / 7
        self.newcomer_rate_ = len(X.places) / float(weeks.sum() + 1)
        self.has_ends_ = X.has_ends
        self.whereabouts_net_: Net | None = self._train_whereabouts(X, rng)

    def _samplers(
        self, now: Snapshot, n: int, rng: np.random.Generator
    ) -> Iterator[Sampler]:
        """Yield origins at check-ins, as the end of any data is; later ones are denser."""
        times = np.sort(now.X.time)
        times = times[times < times[-1] - 6 * HOUR]
        shares = 0.15 + 0.85 * np.sqrt((np.arange(n) + rng.random(n)) / n)
        chosen = times[(shares * len(times)).astype(int)]
        for time in tqdm(chosen[::-1], desc="origins", disable=not self.verbose):
            origin = Origin.before(now, time + 1)
            yield Sampler(now.X, self.activity_, origin, self.horizon_, rng)

    def _examples(
        self, now: Snapshot, n_origins: int, rng: np.random.Generator
    ) -> tuple[list[Examples], ...]:
        """Draw each network's examples. First visits need only some of the origins."""
        returns, discoveries, arrivals = [], [], []
        n = self.n_examples // n_origins + 1
        for i, sampler in enumerate(self._samplers(now, n_origins, rng)):
            returns.append(sampler.returns(n))
            if i % (n_origins // 20 + 1) == 0:
                discoveries.append(sampler.discoveries(n))
                arrivals.append(sampler.arrivals(n))
        return returns, discoveries, arrivals

    def _train_rates(
        self, parts: list[Examples], decay: float, rng: np.random.Generator
    ) -> Net:
        n_shapes, n_leads = parts[0].of_lists["components"].shape[2:]
        sizes = {"n_shapes": n_shapes, "n_leads": n_leads, "hidden": int(self.hidden)}
        examples = VisitsInWindow.weighed(cast(Examples, Examples.join(parts)))
        return self._train(VisitsInWindow(), sizes, examples, decay, rng)

    def _train_whereabouts(self, X: Sequences, rng: np.random.Generator) -> Net:
        n = max(_MOMENTS_OF_A_VISIT * len(X.poi), _FEWEST_MOMENTS)
        n = min(n, max(self.n_examples // 4, _FEWEST_MOMENTS // 4))
        parts = PlaceAtMoment.examples(X, *draw_moments(X, n, self.horizon_, rng))
        decay = self.l2 * _AMPLE_CHECKINS / 2 / min(len(X.poi), 2 * _AMPLE_CHECKINS)
        sizes = {"hidden": max(2 * int(self.hidden) // 3, 2)}
        return self._train(
            PlaceAtMoment(), sizes, cast(Examples, Examples.join(parts)), decay, rng
        )

    def _train(
        self,
        task: Task,
        sizes: dict[str, int],
        examples: Examples,
        decay: float,
        rng: np.random.Generator,
    ) -> Net:
        n_features, n_context = (
            examples.features.shape[1],
            examples.of_lists["context"].shape[1],
        )
        return train(
            task,
            {"n_features": n_features, "n_context": n_context} | sizes,
            examples,
            rng,
            lr=self.learning_rate,
            optimizer__weight_decay=decay,
            max_epochs=self.max_epochs,
            verbose=self.verbose,
        )

    def _dispersion(
        self, now: Snapshot, n: int, rng: np.random.Generator
    ) -> Dispersion:
        outcomes = [
            outcome
            for sampler in self._samplers(now, n, rng)
            for outcome in footfall_outcomes((self.net_, self.arrival_net_), sampler)
        ]
        if not outcomes:
            return Dispersion()
        *totals, visits = map(np.concatenate, zip(*outcomes, strict=True))
        return Dispersion.fit(Totals(*totals), visits)

    def _update(self, change: Change) -> None:
        super()._update(change)
        self.activity_ = self.activity_.updated(change)

    def _remove(self, removal: Removal) -> None:
        super()._remove(removal)
        self.activity_ = Activity.of(removal.after, removal.min_people)

    def _origin(self, X: Sequences) -> Origin:
        return Origin(self.snapshot(self._checked(X)), self.activity_)

    def rank_visits(
        self,
        X: Sequences,
        queries: Queries,
        windows: TimeWindows,
        k: int | None,
        at_least: int,
        as_of: Bound | None = None,
    ) -> Ranking:
        """Rank POIs for each query and window, of which ``at_least`` so many are scored.

        The ranking's queries are numbered by query, and then by window.
        """
        origin, nets = self._origin(X), (self.net_, self.discovery_net_)
        queries = with_origins(origin, queries, windows, self.horizon_, as_of)
        question = VisitQuestion(origin, nets, self.newcomer_rate_, windows)
        return question.likeliest(queries, k, at_least)

    def count_visits(
        self, X: Sequences, poi: np.ndarray, windows: TimeWindows
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (n_pois, n_windows) distinct POIs' expected visits, and the windows' days."""
        origin = self._origin(X)
        clocks = origin.pois_clocks(poi)
        time = origin.time_by(clocks)
        windows.check(clocks, time - origin.doubt, time, self.horizon_)
        expected = expected_footfall(
            (self.net_, self.arrival_net_), origin, windows, poi
        )
        start, end, row = windows.on_timeline(clocks)
        return expected, (end - start)[row] / DAY

    def count_intervals(
        self, totals: Totals, coverage: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds of footfall, for flat arrays of totals."""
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
        return likeliest_places(
            self.whereabouts_net_, self._checked(X), queries, k, from_fixes=from_fixes
        )

    def score(self, X: Sequences, y: None = None) -> float:
        """Return minus the log loss of forecasts for everyone's own places.

        Up to 14 days among the held-out check-ins are each forecast from all before.
        """
        rows = judged(self, self._checked(X), not_before=self.activity_.end)
        if not len(rows):
            return float(np.log(0.5))  # a coin's, since 0 would be perfect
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


def _check_length(X: Sequences) -> None:
    days = (X.time.max() - X.time.min()) / DAY
    if days < _FEWEST_DAYS or len(X.poi) < _FEWEST_CHECKINS:
        raise UnsuitableDataError(
            f"{len(X.poi):,} check-ins over {days:.1f} days are too few to learn rates "
            f"from. A forecaster needs {_FEWEST_CHECKINS}, over {_FEWEST_DAYS} days.",
            "Collect more. To rank POIs for the next visit, make_mobility needs fewer.",
            column="time",
        )
