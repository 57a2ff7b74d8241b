"""Learning which stops people choose, and in what order."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from poiest._primitives.arrays import (
    expand_ranges,
    is_among,
    pair_key,
    sorted_distinct,
    split_key,
)
from poiest._primitives.frozen import Frozen
from poiest._primitives.geo import distance_km
from poiest.trips._counts import TripCounts
from poiest.trips._features import (
    MOVE_FEATURES,
    STOP_FEATURES,
    Ends,
    Outlines,
    move_features,
    stop_features,
)
from poiest.trips._logit import fit_logit
from poiest.trips._trips import Trips

_MOST_TRIPS = 2_000  # that the weights are fitted on
_N_FOLDS = 10
_N_NEAREST, _N_POPULAR, _N_RECENT = 80, 40, 50  # the options that a stop is chosen from
_FEWEST_OTHERS = 3
_PRIOR_STRENGTH = 5.0

# Features, the choice that each option belongs to, and what each counts for if taken.
_Choices = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Weights(Frozen):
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
