"""What everyone's check-ins say about POIs, in memory linear in the check-ins."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from poiest._data.pois import POITable
from poiest._data.sequences import Change, Removal, Sequences
from poiest._engine.counts import Counts
from poiest._engine.covisits import (
    count_covisits,
    nearest_neighbours,
    neighbours_after,
    reach_for,
)
from poiest._primitives.arrays import pair_key, split_key
from poiest._primitives.compiled import kernel
from poiest._primitives.frozen import Frozen
from poiest._primitives.tally import Tally

PRIOR_CHECKINS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Frozen):
    """How check-ins spread over slots of time, such as the hours of the day."""

    overall: np.ndarray  # (n_slots,) shares
    by_category: np.ndarray  # (1 + n_categories, n_slots) shares; row 0 is no category
    weight: float  # what one check-in adds over all slots

    @classmethod
    def of(cls, counts: Tally, pois: POITable, n_slots: int, weight: float) -> Self:
        """Sum (POI, slot) counts by category."""
        poi, slot, count = counts.items()
        cell, size = (pois.category + 1)[poi] * n_slots + slot, 1 + len(pois.categories)
        totals = np.bincount(cell, count, size * n_slots).reshape(size, n_slots)

        def shares(totals: np.ndarray, prior: np.ndarray | float) -> np.ndarray:
            smoothed = totals + PRIOR_CHECKINS * prior
            return smoothed / smoothed.sum(axis=-1, keepdims=True)

        overall = shares(totals.sum(axis=0), 1 / n_slots)
        return cls(overall, shares(totals, overall), weight)

    def of_category(self, category: np.ndarray, slot: np.ndarray) -> np.ndarray:
        """Return the slots' shares in some categories; a later one counts as none."""
        kind = category + 1
        return self.by_category[kind * (kind < len(self.by_category)), slot]

    def lift(
        self, counts: Tally, pois: POITable, poi: np.ndarray, slot: np.ndarray
    ) -> np.ndarray:
        """Return log P(slot | POI) / P(slot), smoothed towards the POI's category."""
        keys = pair_key(poi, slot)
        poi, slot = split_key(keys.ravel())
        lift = np.empty(len(poi), dtype=np.float32)
        of_pois = (
            pois.category[poi],
            pois.count[poi],
            slot,
            counts.of_keys(keys.ravel()),
        )
        _smooth(*of_pois, self.by_category, self.overall, self.weight, lift)
        return np.log(lift).reshape(keys.shape)


@kernel
def _smooth(
    category: np.ndarray,
    checkins: np.ndarray,
    slot: np.ndarray,
    in_slot: np.ndarray,
    by_category: np.ndarray,
    overall: np.ndarray,
    weight: float,
    lift: np.ndarray,
) -> None:
    for i in range(len(lift)):
        kind = category[i] + 1 if category[i] + 1 < len(by_category) else 0
        smoothed = in_slot[i] + PRIOR_CHECKINS * by_category[kind, slot[i]]
        lift[i] = smoothed / (
            (weight * checkins[i] + PRIOR_CHECKINS) * overall[slot[i]]
        )


@dataclass(frozen=True, eq=False, repr=False)
class Crowd:
    """Counts, which every update keeps exact, and patterns that `fit` learns from them."""

    counts: Counts
    last_day: int  # as `Counts.daily` numbers days
    hours: Profile
    weekends: Profile
    category_moves: Tally  # log lift of one category after another; 0 is none
    neighbours: sparse.csr_array  # POIs that share visitors

    @classmethod
    def of(cls, X: Sequences, min_people: int = 1) -> Self:
        """Count the check-ins of ``X``."""
        pois = X.pois.known
        covisits = count_covisits(X, reach_for(pois.visitors), min_people)
        neighbours = nearest_neighbours(covisits, pois.visitors)
        return cls.from_counts(Counts.of(X, min_people), neighbours, pois)

    @classmethod
    def from_counts(
        cls, counts: Counts, neighbours: sparse.csr_array, pois: POITable
    ) -> Self:
        """Derive the other patterns from sums over users."""
        return cls(
            counts,
            _last_day(counts),
            Profile.of(counts.hourly, pois, 24, weight=2.0),
            Profile.of(counts.weekend, pois, 2, weight=1.0),
            _category_moves(counts.transitions, pois.category + 1),
            neighbours,
        )

    def following(self, event: Change | Removal) -> Self:
        """Return the crowd after an update or a removal."""
        if isinstance(event, Change):
            after = Counts.of(event.after)
            counts = self.counts + (after - Counts.of(event.before))
            return replace(
                self, counts=counts, last_day=max(self.last_day, _last_day(after))
            )
        if event.change is None:
            return self.of(event.after, event.min_people)
        counts = self.following(event.change).counts.renumbered(event.new_code)
        neighbours = neighbours_after(event, self.neighbours)
        return self.from_counts(counts, neighbours, event.after.pois)


def _last_day(counts: Counts) -> int:
    return int(counts.daily.items()[1].max(initial=0))


def _category_moves(transitions: Tally, kind: np.ndarray) -> Tally:
    source, target, count = transitions.items()
    moves = sparse.csr_array(
        (count, (kind[source], kind[target])), (kind.max() + 1,) * 2
    ).tocoo()
    source, target, count = moves.row, moves.col, moves.data
    expected = np.bincount(source, count)[source] * np.bincount(target, count)[target]
    return Tally.of(
        source, target, np.log1p(count / (expected / max(count.sum(), 1) + 1))
    )
