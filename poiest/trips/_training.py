"""What speaks for a stop or a move, and learning how much from people's trips."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from poiest._data.pois import POITable
from poiest._data.sequences import Queries, Sequences
from poiest._primitives.arrays import (
    expand_ranges,
    is_among,
    pad_runs,
    pair_key,
    run_offsets,
    sorted_distinct,
    split_key,
)
from poiest._primitives.frozen import Frozen
from poiest._primitives.geo import distance_km
from poiest._primitives.selection import best_in_rows, best_in_runs
from poiest._primitives.tally import Tally
from poiest.trips._logit import fit_logit
from poiest.trips._trips import TripCounts, Trips

# Each feature's signal and name, and its weight before any trip has been seen.
STOP_FEATURES = {
    "popularity/visitors": 0.3,
    "popularity/travellers": 0.3,
    "popularity/stoppers": 0.0,
    "on the way/detour": -0.3,
    "on the way/long detour": -0.3,
    "on the way/relative detour": -0.3,
    "on the way/distance to the nearer end": -0.3,
    "others' trips/moves from and to the ends": 0.2,
    "others' trips/trips shared with the ends": 0.2,
    "others' trips/share of the ends' travellers": 0.2,
    "on the way/nearness to other likely stops": 0.0,
    "your visits/own visits": 0.3,
    "category/own taste for the category": 0.5,
    "similar places/trips shared with own places": 0.3,
}
STOP_SIGNALS = [name.partition("/")[0] for name in STOP_FEATURES]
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

_MOST_TRIPS = 2_000  # that the weights are fitted on
_N_FOLDS = 10
_N_NEAREST, _N_POPULAR, _N_RECENT = 80, 40, 50  # the options that a stop is chosen from
_FEWEST_OTHERS = 3
_PRIOR_STRENGTH = 5.0

# Features, the choice that each option belongs to, and what each counts for if taken.
_Choices = tuple[np.ndarray, np.ndarray, np.ndarray]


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
    """The ends, lengths and travellers of trips. One with no end has its start for it."""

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
    """Return the `STOP_FEATURES` of (trip, POI) pairs, which are sorted by trip.

    The columns come twice, the second time multiplied by a measure of the trip's
    length.
    """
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


@dataclass(frozen=True, eq=False, repr=False)
class TripWeights(Frozen):
    """The weights of `stop_features` for two kinds of trip, and of `move_features`."""

    between: np.ndarray  # on the way from one place to another
    around: np.ndarray  # on a trip that ends anywhere, or where it began
    move: np.ndarray

    @classmethod
    def prior(cls) -> Self:
        """Return the weights of a planner that has seen no trip."""
        stop = np.append(list(STOP_FEATURES.values()), np.zeros(len(STOP_FEATURES)))
        return cls(stop, stop, np.array(list(MOVE_FEATURES.values())))

    @classmethod
    def of(
        cls,
        trips: Trips,
        counts: TripCounts,
        is_option: np.ndarray,
        random: np.random.RandomState,
    ) -> Self:
        """Fit on a sample of the trips, as choices among the POIs that a mask marks."""
        prior = cls.prior()
        parts = [
            (
                _stop_choices(some, others, is_option, has_end=True),
                _stop_choices(some, others, is_option, has_end=False),
                _order_choices(some, others),
            )
            for some, others in _folds(trips, counts, random)
        ]
        if not parts:
            return prior

        def fitted(folds: tuple[_Choices, ...], prior: np.ndarray) -> np.ndarray:
            features, choice, chosen = zip(*folds, strict=True)
            numbered = [pair_key(c, fold) for fold, c in enumerate(choice)]
            return fit_logit(
                np.concatenate(features),
                np.concatenate(numbered),
                np.concatenate(chosen),
                prior,
                _PRIOR_STRENGTH,
            )

        between, around, move = zip(*parts, strict=True)
        return cls(
            fitted(between, prior.between),
            fitted(around, prior.around),
            fitted(move, prior.move),
        )


def _folds(
    trips: Trips, counts: TripCounts, random: np.random.RandomState
) -> Iterator[tuple[Trips, TripCounts]]:
    """Yield some people's sampled trips, with the counts of everyone else.

    Counts that held a trip would give its stops away.
    """
    sample = trips.with_stops()
    user = sample.before.user
    # Those with many trips give a smaller share of theirs.
    turn = random.random_sample(len(sample)) * np.sqrt(np.bincount(user)[user])
    sample = sample[turn.argsort().argsort() < _MOST_TRIPS]
    users = random.permutation(np.unique(sample.before.user))
    for fold in range(min(_N_FOLDS, len(users))):
        theirs = users[fold::_N_FOLDS]
        others = counts - TripCounts.of(trips[np.isin(trips.before.user, theirs)])
        yield sample[np.isin(sample.before.user, theirs)], others


def _stop_choices(
    trips: Trips, counts: TripCounts, is_option: np.ndarray, has_end: bool
) -> _Choices:
    """Set each trip's stops against the other places that it might have had."""
    X, pois = trips.X, trips.X.pois
    first, last = trips.start, trips.end if has_end else trips.start
    start, end = (Ends.at(pois.xyz[poi], poi, pois) for poi in (first, last))
    n_stops = trips.sizes - 1 - has_end
    everyone = np.arange(len(trips))[:, None]
    owner, row = trips.before.latest(_N_RECENT).history()
    options = [
        pair_key(everyone, pois.spatial.nearest(start.xyz, _N_NEAREST)[1]),
        pair_key(everyone, pois.spatial.nearest(end.xyz, _N_NEAREST)[1]),
        pair_key(everyone, pois.most_visitors[:_N_POPULAR]),
        pair_key(owner, X.poi[row]),
    ]
    trip, poi = split_key(sorted_distinct(np.concatenate(options, axis=None)))
    taken = is_among(pair_key(trip, poi), np.sort(pair_key(trips.trip, trips.poi)))
    kept = is_option[poi] & (poi != first[trip]) & (poi != last[trip])
    # A place that only the traveller put on the map would make obscurity look good.
    kept &= (
        pois.listed[poi]
        | (counts.travelled.people.get(poi, 0) >= _FEWEST_OTHERS)
        | X.has_visited(trips.before, trip, poi)
    )
    kept &= np.isin(trip, trip[kept & taken])
    trip, poi, taken = trip[kept], poi[kept], taken[kept]
    outlines = Outlines(start, end, n_stops, trips.before)
    features = stop_features(X, counts, outlines, trip, poi)
    return features, trip, taken / np.sqrt(n_stops[trip])


def _order_choices(trips: Trips, counts: TripCounts) -> _Choices:
    """Set each trip's order against those with a run of its stops turned round."""
    pois = trips.X.pois
    first, last = trips.pairs()
    both = trips.is_stop[first] & trips.is_stop[last]
    # A run of one, at each trip's start, leaves the order that was taken.
    first, last = (np.append(trips.offsets[:-1], v[both]) for v in (first, last))
    order = np.argsort(first, kind="stable")
    first, last = first[order], last[order]
    trip = trips.trip[first]
    option, visit = expand_ranges(trips.offsets[trip], trips.offsets[trip + 1] - 1)

    def poi_at(visit: np.ndarray) -> np.ndarray:
        low, high = first[option], last[option]
        turned = (low <= visit) & (visit <= high)
        return trips.poi[np.where(turned, low + high - visit, visit)]

    source, target = poi_at(visit), poi_at(visit + 1)
    km = distance_km(pois.xyz[source], pois.xyz[target])
    features = np.zeros((len(trip), len(MOVE_FEATURES)))
    np.add.at(features, option, move_features(counts, source, target, km))
    placed = ~np.isnan(features).any(axis=1)
    return features[placed], trip[placed], (first == last)[placed].astype(float)
