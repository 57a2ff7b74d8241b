"""The estimator."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from poiest._data.sequences import Change, Removal, Sequences
from poiest._engine.estimator import CrowdEstimator
from poiest._engine.snapshot import Snapshot
from poiest._engine.targets import NO_SCORE, judged
from poiest._primitives.durations import Duration, read_duration
from poiest._primitives.parameters import (
    BOOLEAN,
    RANDOM_STATE,
    check_parameter,
)
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputWarning, UnsuitableDataError
from poiest.trips._chooser import Chooser
from poiest.trips._counts import TripCounts
from poiest.trips._judging import held_out_trips, judge, planned_stops
from poiest.trips._places import Places
from poiest.trips._request import SPEED_KMH, TripRequest
from poiest.trips._training import Weights
from poiest.trips._trips import Trips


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
        Leave out, while others qualify, the places that people do not go out to: homes,
        hotels, errands, such as supermarkets, those with many regulars, such as offices,
        and those that people ride on from, such as stations.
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
        Those of the logit. Only `fit` changes them.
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

    _allowed = {
        "speed_kmh": [SPEED_KMH],
        "avoid_routine": BOOLEAN,
        "random_state": RANDOM_STATE,
    }

    counts_: TripCounts
    places_: Places
    weights_: Weights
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
        random = check_random_state(self.random_state)
        self.weights_ = Weights.of(trips, self.counts_, is_option, random)

    def _count(self, X: Sequences) -> TripCounts:
        return TripCounts.of(Trips.of(X, self.gap_))

    def _adopt(self, counts: TripCounts, X: Sequences) -> None:
        self.counts_, self.places_ = counts, Places.of(counts, X.pois.known)

    def _counts_after(self, change: Change) -> TripCounts:
        return self.counts_ + (self._count(change.after) - self._count(change.before))

    def _update(self, change: Change) -> None:
        self._adopt(self._counts_after(change), change.after)

    def _remove(self, removal: Removal) -> None:
        if removal.change is not None and self.counts_are_exact_:
            counts = self._counts_after(removal.change).renumbered(removal.new_code)
        else:
            trips = Trips.of(removal.after, self.gap_)
            counts, self.counts_are_exact_ = (
                TripCounts.of(trips, removal.min_people),
                True,
            )
            if len(np.unique(trips.with_stops().before.user)) < removal.min_people:
                self.weights_ = Weights.prior()
        self._adopt(counts, removal.after)

    def chooser(self, X: Sequences, request: TripRequest) -> Chooser:
        """Put what has been learned to a request; `plan_trip` is the way to ask."""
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
            warn(
                InputWarning(
                    problem, "Hold out whole trips, as cv=TemporalSplit() does."
                )
            )
            return NO_SCORE
        return judge(trips, planned_stops(trips, self.chooser))["stops"]
