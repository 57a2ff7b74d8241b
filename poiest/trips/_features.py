"""What speaks for a stop on a trip, and for a move between two stops."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from poiest._data.pois import POITable
from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._primitives.arrays import pad_runs, run_offsets
from poiest._primitives.geo import distance_km
from poiest._primitives.selection import best_in_rows, best_in_runs
from poiest._primitives.tally import Tally
from poiest.trips._counts import TripCounts

# Each feature's name, and its weight before any trip has been seen.
STOP_FEATURES = {
    "visitors": 0.3,
    "travellers": 0.3,
    "stoppers": 0.0,
    "detour": -0.3,
    "long detour": -0.3,
    "relative detour": -0.3,
    "distance to the nearer end": -0.3,
    "moves from and to the ends": 0.2,
    "trips shared with the ends": 0.2,
    "share of the ends' travellers": 0.2,
    "nearness to other likely stops": 0.0,
    "own visits": 0.3,
    "own taste for the category": 0.5,
    "trips shared with own places": 0.3,
}
MOVE_FEATURES = {
    "moves": 0.5,
    "moves back": 0.0,
    "distance": -0.5,
    "long distance": -1.0,
}

_NEAR_KM = 0.1  # shorter distances are all alike
_RECENT, _MOST_RECENT = 1_000, 50  # check-ins that are read for taste, and for likeness
_PRIOR_PLACES = 10  # of the crowd's taste, in a person's
_PRIOR_PEOPLE, _SMALL_SHARE = 5, 0.02
_LONG_TRIP = 6  # stops; too few trips are longer to tell how they differ
_ANCHOR_CHOICES, _N_LIKELY = 16, 8


@dataclass(frozen=True)
class Ends:
    """Where some trips start, or where they end."""

    xyz: np.ndarray
    anchor: np.ndarray  # the POI whose moves are read for it

    @classmethod
    def at(cls, xyz: np.ndarray, poi: np.ndarray, pois: POITable) -> Self:
        """Anchor each end at the nearest public POI with visitors: itself, if it is one.

        ``poi`` is -1 for a point. No one's moves from a private place are read.
        """
        known, anchor = pois.known, poi.copy()

        def is_anchor(codes: np.ndarray) -> np.ndarray:
            return known.public[codes] & (known.visitors[codes] > 0)

        far = (poi < 0) | (poi >= len(known)) | ~is_anchor(poi.clip(0, len(known) - 1))
        if far.any():
            near = known.spatial.nearest(xyz[far], _ANCHOR_CHOICES)[1]
            row, rank = best_in_rows(np.where(is_anchor(near), 0.0, -np.inf), 1)
            anchor[far] = len(pois)
            anchor[np.flatnonzero(far)[row]] = near[row, rank]
        return cls(xyz, anchor)


@dataclass(frozen=True)
class Outlines:
    """Trips before their stops are chosen. One that may end anywhere has its start twice."""

    start: Ends
    end: Ends
    n_stops: np.ndarray
    histories: Queries


def stop_features(
    X: Sequences,
    counts: TripCounts,
    outlines: Outlines,
    trip: np.ndarray,
    poi: np.ndarray,
) -> np.ndarray:
    """Return `STOP_FEATURES` of pairs, sorted by trip, then each times its length."""
    start, end, xyz = outlines.start, outlines.end, X.pois.xyz[poi]
    out, back = distance_km(start.xyz[trip], xyz), distance_km(xyz, end.xyz[trip])
    direct = distance_km(start.xyz, end.xyz)[trip]
    detour = np.maximum(out + back - direct, 0)
    anchors = [start.anchor[trip], end.anchor[trip]]
    moves, travellers = counts.moves, counts.travelled.total
    shared = [counts.together.get(a, poi) for a in anchors]
    share = sum(
        n / (travellers.get(a, 0) + _PRIOR_PEOPLE)
        for a, n in zip(anchors, shared, strict=True)
    )
    n_travellers = travellers.get(poi, 0)
    columns = [
        np.log1p(counts.travelled.people.get(poi, 0)),
        np.log1p(n_travellers),
        np.log1p(counts.stopped.total.get(poi, 0)),
        np.log(detour + _NEAR_KM),
        np.log1p(detour),
        np.log1p(detour / (direct + _NEAR_KM)),
        np.log(np.minimum(out, back) + _NEAR_KM),
        sum(np.log1p(moves.get(a, poi) + moves.get(poi, a)) for a in anchors),
        sum(map(np.log1p, shared)),
        np.log1p(share / _SMALL_SHARE),
        _nearness(xyz, trip, (n_travellers + 1) / (detour + _NEAR_KM)),
        *_personal(X, counts, outlines.histories, trip, poi),
    ]
    features = np.column_stack(columns)
    length = (np.log(outlines.n_stops.clip(max=_LONG_TRIP)) - 0.5) / 2
    return np.hstack([features, features * length[trip, None]])


def _nearness(xyz: np.ndarray, trip: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Return how near each option lies to the others of its trip with the best odds."""
    n_trips = trip.max(initial=-1) + 1
    best = best_in_runs(run_offsets(trip, n_trips), odds, _N_LIKELY)
    likely = pad_runs(run_offsets(trip[best], n_trips), best, -1)[trip]
    weight = np.where(likely >= 0, odds[likely], 0)
    near = weight * np.exp(-distance_km(xyz[:, None], xyz[likely]))
    near[likely == np.arange(len(trip))[:, None]] = 0
    return np.log(near.sum(axis=1) / weight.sum(axis=1) + 0.01)


def _personal(
    X: Sequences,
    counts: TripCounts,
    histories: Queries,
    trip: np.ndarray,
    poi: np.ndarray,
) -> list[np.ndarray]:
    """Return the features that read the traveller's history; 0 without one."""

    def visits(n_latest: int) -> Tally:
        owner, row = histories.latest(n_latest).history()
        return Tally.count(owner, X.poi[row])

    own, known = visits(_RECENT), X.pois.known
    owner, place, _ = own.items()
    kind, n_kinds = X.pois.category[poi] + 1, len(X.pois.categories) + 1
    usual = np.bincount(known.category + 1, known.visitors, n_kinds) + 1.0
    usual /= usual.sum()
    of_kind = Tally.count(owner, X.pois.category[place] + 1).get(trip, kind)
    n_places = np.bincount(owner, minlength=len(histories))[trip]
    taste = (of_kind / usual[kind] + _PRIOR_PLACES) / (n_places + _PRIOR_PLACES)

    owner, place, _ = visits(_MOST_RECENT).items()
    which, other, shared = counts.together.rows(place)
    shared = shared / np.sqrt(counts.travelled.total.get(place, 0) + 1)[which]
    likeness = Tally.of(owner[which], other, shared).get(trip, poi)
    likeness /= np.sqrt(counts.travelled.total.get(poi, 0) + 1)
    return [np.log1p(own.get(trip, poi)), np.log(taste), np.log1p(likeness)]


def move_features(
    counts: TripCounts, source: np.ndarray, target: np.ndarray, km: np.ndarray
) -> np.ndarray:
    """Return `MOVE_FEATURES` along a new last axis; ``km`` is the straight line."""
    columns = [
        np.log1p(counts.moves.get(source, target)),
        np.log1p(counts.moves.get(target, source)),
        np.log1p(km / _NEAR_KM),
        np.log1p(km),
    ]
    return np.stack(columns, axis=-1)


def popular_nearby(
    pois: POITable, start: np.ndarray, end: np.ndarray, poi: np.ndarray
) -> np.ndarray:
    """Score POIs by the rule "popular, with a small detour", for ends as unit vectors."""
    xyz = pois.xyz[poi]
    detour = distance_km(start, xyz) + distance_km(xyz, end) - distance_km(start, end)
    return np.log1p(pois.visitors[poi]) - np.log(np.maximum(detour, 0) + _NEAR_KM)
