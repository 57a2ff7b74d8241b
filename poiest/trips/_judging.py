"""Planning held-out trips from their ends and their length, and scoring the plans."""

from collections.abc import Callable, Iterable, Iterator
from itertools import combinations

import numpy as np

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._primitives.geo import distance_km
from poiest.trips._chooser import Chooser
from poiest.trips._features import popular_nearby
from poiest.trips._plan import make_plan
from poiest.trips._request import Spot, TripRequest
from poiest.trips._trips import Trips

Choose = Callable[[Sequences, TripRequest], Chooser]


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
        yield choose(trips.X, TripRequest(trips.before[[i]], *ends, 1.0, n_stops))


def judge(trips: Trips, plans: Iterable[np.ndarray]) -> dict[str, float]:
    """Return the means of ``stops`` and ``pairs_f1``, as `evaluate_trips` defines them."""
    figures = []
    for route, stops in zip(
        np.split(trips.poi, trips.offsets[1:-1]), plans, strict=True
    ):
        true = route.tolist()
        said = [true[0], *stops.tolist(), true[-1]]
        pairs, said_pairs = (set(combinations(r, 2)) for r in (true, said))
        found = len(set(true[1:-1]) & set(said)) / (len(true) - 2)
        figures.append(
            (found, 2 * len(pairs & said_pairs) / (len(pairs) + len(said_pairs)))
        )
    stops_found, pairs_f1 = np.mean(figures, axis=0).tolist()
    return {"stops": stops_found, "pairs_f1": pairs_f1}
