"""The trip planner, and how its plans are judged against real trips."""

from collections.abc import Callable, Iterable, Iterator
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from poiest._data.sequences import Change, Queries, Removal, Sequences
from poiest._engine.estimator import CrowdEstimator
from poiest._engine.snapshot import Snapshot
from poiest._engine.targets import NO_SCORE, judged
from poiest._primitives.geo import distance_km
from poiest._primitives.moments import Duration, read_duration
from poiest._primitives.parameters import BOOLEAN, RANDOM_STATE, check_parameter
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputWarning, UnsuitableDataError
from poiest.trips._chooser import Chooser
from poiest.trips._places import StopTraits, is_landmark
from poiest.trips._plan import make_plan
from poiest.trips._request import SPEED_KMH, Spot, TripRequest
from poiest.trips._training import TripWeights, popular_nearby
from poiest.trips._trips import WALKING_KMH, TripCounts, Trips

Choose = Callable[[Sequences, TripRequest], Chooser]


class TripPlanner(CrowdEstimator):
    """Choose the stops of a trip, and their order, from other people's trips.

    A conditional logit gives each place's chance of being a stop between these ends for
    this person. A search then chooses the stops together, within the time and the
    opening hours. `plan_trip` asks it.

    Parameters
    ----------
    speed_kmh : float, default=4.5
        The walking speed in plans that name none. A walk is taken to be 1.3 times as
        long as the straight line.
    gap : str or Timedelta, default="6h"
        Where check-ins have no ``session``, one that comes more than this after the
        user's last starts a trip.
    avoid_routine : bool, default=True
        Leave out, while others qualify, the places that people do not go out to: those
        with a routine purpose, those with many regulars, and those that people ride on from.
    random_state : int, RandomState or None, default=None
        Draws the trips that the weights are fitted on.

    Attributes
    ----------
    counts_, crowd_, places_
        What trips and check-ins say of POIs. Updates and removals keep them exact.
    counts_are_exact_ : bool
        False in a planner that was stored before 0.4, whose stays were also measured by
        walks to private places. Its first `forget` counts everyone again.
    weights_
        The weights of the logit. Only `fit` changes them.
    gap_ : int
        The fitted ``gap``, in microseconds.

    See Also
    --------
    make_trip_planner, plan_trip, evaluate_trips

    Examples
    --------
    >>> from poiest import CheckinSequencer, Pipeline, TripPlanner, make_checkins
    >>> planner = Pipeline([("sequence", CheckinSequencer()), ("model", TripPlanner())])
    >>> planner.fit(make_checkins(20, 50, 600)).plan_trip((48, 11), n_stops=2).role.tolist()
    ['start', 'stop', 'stop']
    """

    _fits_a_catalogue_alone = True
    _allowed = {
        "speed_kmh": [SPEED_KMH],
        "avoid_routine": BOOLEAN,
        "random_state": RANDOM_STATE,
    }

    counts_: TripCounts
    places_: StopTraits
    weights_: TripWeights
    gap_: int

    def __init__(
        self,
        *,
        speed_kmh: float = 4.5,
        gap: Duration = "6h",
        avoid_routine: bool = True,
        random_state: Any = None,
    ) -> None:
        self.speed_kmh = speed_kmh
        self.gap = gap
        self.avoid_routine = avoid_routine
        self.random_state = random_state

    def _learn(self, now: Snapshot) -> None:
        X, self.gap_ = now.X, read_duration(self.gap, "gap")
        if not len(X.pois.located):
            raise UnsuitableDataError(
                "A trip is planned by distance, but no POI has coordinates.",
                ["Give lat and lon in the check-ins, or in ", Argument("pois"), "."],
                column="lat",
            )
        trips, self.counts_are_exact_ = Trips.of(X, self.gap_), True
        self._adopt(TripCounts.of(trips), X)
        is_option = ~np.isnan(X.pois.lat)
        if self.avoid_routine:
            is_option &= self.places_.routine[:-1] < 1
            landmark = is_landmark(X.pois, self.counts_, np.arange(X.n_known))
            is_option &= ~X.pois.routine | landmark
        random = check_random_state(self.random_state)
        self.weights_ = TripWeights.of(trips, self.counts_, is_option, random)

    def _count(self, X: Sequences) -> TripCounts:
        return TripCounts.of(Trips.of(X, self.gap_))

    def _adopt(self, counts: TripCounts, X: Sequences) -> None:
        self.counts_, self.places_ = counts, StopTraits.of(counts, X.pois.known)

    def _counts_after(self, change: Change) -> TripCounts:
        return self.counts_ + (self._count(change.after) - self._count(change.before))

    def _update(self, change: Change) -> None:
        self._adopt(self._counts_after(change), change.after)

    def _remove(self, removal: Removal) -> None:
        if removal.change is not None and self.counts_are_exact_:
            counts = self._counts_after(removal.change).renumbered(removal.new_code)
        else:
            trips = Trips.of(removal.after, self.gap_)
            counts = TripCounts.of(trips, removal.min_people)
            self.counts_are_exact_ = True
            if len(np.unique(trips.with_stops().before.user)) < removal.min_people:
                self.weights_ = TripWeights.prior()
        self._adopt(counts, removal.after)

    def chooser(self, X: Sequences, request: TripRequest) -> Chooser:
        """Return the scorer of stops for one request. Users call `plan_trip` instead."""
        learned = self.counts_, self.crowd_, self.places_, self.weights_
        return Chooser(self._checked(X), request, *learned, bool(self.avoid_routine))

    def score(self, X: Sequences, y: None = None, sample_weight: None = None) -> float:
        """Return the mean share of a trip's stops, between its ends, that its plan has."""
        check_parameter("sample_weight", sample_weight, [None])
        trips = held_out_trips(X, X.queries[judged(self, self._checked(X))], self.gap_)
        if not len(trips):
            problem = (
                "The held-out rows have no trip of three or more places, so every planner "
                f"scores {NO_SCORE:g} on them."
            )
            cure = "Hold out whole trips, as cv=TemporalSplit() does."
            warn(InputWarning(problem, cure))
            return NO_SCORE
        return judge(trips, planned_stops(trips, self.chooser))["stops"]


def held_out_trips(X: Sequences, targets: Queries, gap: int) -> Trips:
    """Return the trips with stops among some targets."""
    rows = targets.stop[targets.stop < X.offsets[targets.user + 1]]
    return Trips.of(X, gap, np.unique(rows)).with_stops()


def planned_stops(trips: Trips, choose: Choose) -> Iterator[np.ndarray]:
    """Yield the stops of the planner's plan for each trip."""
    for chooser in _choosers(trips, choose):
        n_stops = min(chooser.request.n_stops or 0, len(chooser.qualified))
        yield make_plan(chooser.asked_for(n_stops=n_stops)).poi


def popular_stops(trips: Trips, choose: Choose) -> Iterator[np.ndarray]:
    """Yield the stops by the rule "popular, with a small detour", in order of progress."""
    pois = trips.X.pois
    for chooser in _choosers(trips, choose):
        request, poi = chooser.request, chooser.qualified
        start, end = request.start.xyz, request.goal.xyz
        best = np.argsort(-popular_nearby(pois, start, end, poi), kind="stable")
        poi = poi[best[: request.n_stops]]
        progress = distance_km(start, pois.xyz[poi]) - distance_km(end, pois.xyz[poi])
        yield poi[np.argsort(progress, kind="stable")]


def _choosers(trips: Trips, choose: Choose) -> Iterator[Chooser]:
    pois = trips.X.pois
    for i, (start, end) in enumerate(zip(trips.start, trips.end, strict=True)):
        ends = Spot.of(pois, start), Spot.of(pois, end)
        n_stops = int(trips.sizes[i]) - 2
        request = TripRequest(trips.before[[i]], *ends, WALKING_KMH, n_stops)
        yield choose(trips.X, request)


def judge(trips: Trips, plans: Iterable[np.ndarray]) -> dict[str, float]:
    """Return the means of ``stops`` and ``pairs_f1``, as `evaluate_trips` defines them."""
    figures, routes = [], np.split(trips.poi, trips.offsets[1:-1])
    for route, stops in zip(routes, plans, strict=True):
        true = route.tolist()
        said = [true[0], *stops.tolist(), true[-1]]
        pairs, said_pairs = (set(combinations(r, 2)) for r in (true, said))
        found = len(set(true[1:-1]) & set(said)) / (len(true) - 2)
        f1 = 2 * len(pairs & said_pairs) / (len(pairs) + len(said_pairs))
        figures.append((found, f1))
    stops_found, pairs_f1 = np.mean(figures, axis=0).tolist()
    return {"stops": stops_found, "pairs_f1": pairs_f1}
