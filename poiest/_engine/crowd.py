"""What everyone's check-ins say about POIs, in memory linear in the check-ins."""

from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
from scipy import sparse

from poiest._data.pois import POITable
from poiest._data.sequences import Change, Removal, Sequences
from poiest._primitives.arrays import offsets_of, pair_key, run_offsets, split_key
from poiest._primitives.compiled import kernel
from poiest._primitives.frozen import Frozen
from poiest._primitives.selection import best_in_runs
from poiest._primitives.tally import Tallies, Tally
from poiest._primitives.time import DAY, HOUR, is_weekend

DAY_ZERO = 2**20  # is added to days since 1970, so that none is negative

N_NEIGHBOURS = 50
_PAIRS = 12_000_000

PRIOR_CHECKINS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Counts(Tallies):
    """What the mobility model counts, beyond each POI's check-ins and visitors."""

    returning: Tally  # (POI, 0): users who came back
    transitions: Tally  # (POI, next POI): moves
    travellers: Tally  # (POI, next POI): users who made the move
    # (POI, hour): check-ins, and half of those an hour to either side; 24 has dates alone
    hourly: Tally
    weekend: Tally  # (POI, is it the weekend): check-ins
    daily: Tally  # (POI, DAY_ZERO + day): check-ins

    of_two_pois = ("transitions", "travellers")

    @classmethod
    def of(cls, X: Sequences, min_people: int = 1) -> Self:
        """Count visits to known POIs; drop pairs and days with too few people."""
        known = X.poi < X.n_known
        poi, clock, day = X.poi[known], X.clock[known], X.time[known] // DAY + DAY_ZERO
        hour = np.where(X.date_only[known], 24, clock // HOUR % 24)
        place, hour, count = Tally.count(poi, hour).items()
        around = np.where(hour == 24, 24, (hour + np.array([[0], [-1], [1]])) % 24)
        spread = np.concatenate([count, count / 2, count / 2])
        again = X.places.code[X.places.total() > 1]
        moves = _moves(X)
        travellers = Tally.count_people(*moves)
        return cls(
            returning=Tally.count(again[again < X.n_known], 0),
            transitions=count_shared(*moves, min_people),
            travellers=travellers.where(travellers.items()[2] >= min_people),
            hourly=Tally.of(np.tile(place, 3), around.ravel(), spread),
            weekend=Tally.count(poi, is_weekend(clock)),
            daily=count_shared(poi, day, X.owner[known], min_people),
        )


def count_moves(X: Sequences, min_people: int = 1) -> Tally:
    """Count how often one known POI followed another, if enough people made the move."""
    return count_shared(*_moves(X), min_people)


def count_shared(
    first: np.ndarray, second: np.ndarray, user: np.ndarray, min_people: int
) -> Tally:
    """Count pairs of codes, keeping those that at least ``min_people`` users share."""
    counts = Tally.count(first, second)
    if min_people == 1:
        return counts
    people = Tally.count_people(first, second, user).items()[2]
    return counts.where(people >= min_people)


def _moves(X: Sequences) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the source, target and user of each move between known POIs."""
    after = X.followers()
    after = after[np.maximum(X.poi[after - 1], X.poi[after]) < X.n_known]
    return X.poi[after - 1], X.poi[after], X.owner[after]


def reach_for(visitors: np.ndarray) -> int:
    """Return the ``reach`` of `count_covisits` that keeps its pairs within a budget."""
    return int(np.clip(_PAIRS // max(visitors.sum(), 1), 3, 64))


def count_covisits(
    X: Sequences, reach: int, min_people: int = 1, rows: np.ndarray | None = None
) -> sparse.csr_array:
    """Sum, over users, a weight for each pair of known POIs that they both visited.

    Two POIs pair up when the user found them within ``reach`` discoveries of each
    other, which keeps the work linear. Someone with many places weighs less. ``rows``
    marks the only POIs whose pairs are wanted.
    """
    known = X.places.code < X.n_known
    poi, user = X.places.code[known], X.places.run[known]
    own = np.arange(len(poi)) if rows is None else np.flatnonzero(rows[poi])
    offsets = run_offsets(user, len(X.users))
    own = own[np.argsort(poi[own], kind="stable")]
    start = np.maximum(own - reach, offsets[user[own]])
    stop = np.minimum(own + reach + 1, offsets[user[own] + 1])

    def summed(weight: np.ndarray) -> sparse.csr_array:
        size, n = int((stop - start).sum()), X.n_known
        other, total = np.empty(size, dtype=np.int32), np.empty(size, dtype=np.float32)
        sizes, slot = np.zeros(n, dtype=np.int64), np.full(n, -1)
        _sum_rows(own, poi, start, stop, weight, slot, sizes, other, total)
        used = slice(sizes.sum())
        return sparse.csr_array((total[used], other[used], offsets_of(sizes)), (n, n))

    covisits = summed(1 / np.sqrt(np.diff(offsets)[user[own]] + 5))
    if min_people > 1:
        covisits.data *= summed(np.ones(len(own))).data >= min_people
        covisits.eliminate_zeros()
    return covisits


def nearest_neighbours(
    covisits: sparse.csr_array, visitors: np.ndarray
) -> sparse.csr_array:
    """Keep each POI's most similar POIs, by shared visitors over their own."""
    scale, offsets = visitors + 3.0, covisits.indptr
    similarity = covisits.data * (scale**-0.3)[covisits.indices]
    kept = best_in_runs(offsets, similarity, N_NEIGHBOURS, covisits.indices)
    sizes = np.minimum(np.diff(offsets), N_NEIGHBOURS)
    values = similarity[kept] * (scale**-0.5).repeat(sizes)
    arrays = values.astype(np.float32), covisits.indices[kept], offsets_of(sizes)
    return sparse.csr_array(arrays, covisits.shape)


def neighbours_after(
    removal: Removal, neighbours: sparse.csr_array
) -> sparse.csr_array:
    """Return the neighbours without some users, from the pairs that have a place of theirs.

    In any other pair nothing has changed. Their places have fewer visitors, and so can
    only rise in another POI's row.
    """
    X, before = removal.after, cast(Change, removal.change).before
    is_theirs = np.bincount(before.poi, minlength=before.n_known)[removal.pois] > 0
    of_theirs = count_covisits(X, reach_for(X.pois.visitors), rows=is_theirs)
    renewed = nearest_neighbours(of_theirs.maximum(of_theirs.T), X.pois.visitors)
    # Their places get new rows, and a POI that came with an update has no old one.
    lacks_row = is_theirs | (removal.pois >= neighbours.shape[0])
    old_row = np.where(lacks_row, -1, removal.pois)
    new_column = removal.new_code.copy()
    new_column[removal.pois[is_theirs]] = -1
    size = neighbours.nnz + renewed.nnz
    merged = np.empty(size, np.float32), np.empty(size, np.int32), renewed.indptr.copy()
    old, new = ((m.data, m.indices, m.indptr) for m in (neighbours, renewed))
    _merge_rows(old, new, old_row, new_column, merged)
    return sparse.csr_array(merged, renewed.shape)


@kernel
def _merge_rows(
    old: tuple[np.ndarray, ...],
    new: tuple[np.ndarray, ...],
    old_row: np.ndarray,
    new_column: np.ndarray,
    merged: tuple[np.ndarray, ...],
) -> None:
    """Keep the best of two sparse matrices' rows, each of which has its best first."""
    (old_value, old_column, old_offsets), (value, column, offsets) = old, new
    n = 0
    for row, source in enumerate(old_row):
        i = stop = 0
        if source >= 0:
            i, stop = old_offsets[source], old_offsets[source + 1]
        j, most = offsets[row], n + N_NEIGHBOURS
        while n < most and (i < stop or j < offsets[row + 1]):
            if i < stop and (
                j == offsets[row + 1]
                or (old_value[i], column[j]) > (value[j], new_column[old_column[i]])
            ):
                merged[0][n], merged[1][n] = old_value[i], new_column[old_column[i]]
                n, i = n + (merged[1][n] >= 0), i + 1
            else:
                merged[0][n], merged[1][n] = value[j], column[j]
                n, j = n + 1, j + 1
        merged[2][row + 1] = n


@kernel
def _sum_rows(
    by_poi: np.ndarray,
    poi: np.ndarray,
    start: np.ndarray,
    stop: np.ndarray,
    weight: np.ndarray,
    slot: np.ndarray,
    sizes: np.ndarray,
    other: np.ndarray,
    total: np.ndarray,
) -> None:
    """Write each POI's row in turn; ``slot`` is where a partner was last written."""
    n = 0
    for j, own in enumerate(by_poi):
        row = poi[own]
        for i in range(start[j], stop[j]):
            if i == own:
                continue
            if slot[poi[i]] < n - sizes[row]:
                slot[poi[i]], other[n], total[n] = n, poi[i], 0.0
                sizes[row] += 1
                n += 1
            total[slot[poi[i]]] += weight[j]


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Frozen):
    """How check-ins spread over slots of time, such as the hours of the day."""

    overall: np.ndarray  # (n_slots,) shares
    by_category: np.ndarray  # (1 + n_categories, n_slots) shares; row 0 is no category
    weight: float  # what one check-in adds over all slots

    @classmethod
    def of(cls, counts: Tally, pois: POITable, n_slots: int, weight: float) -> Self:
        """Sum (POI, slot) counts by category."""
        poi, slot, count = counts.where(counts.items()[1] < n_slots).items()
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

    def n_told(self, counts: Tally, pois: POITable, poi: np.ndarray) -> np.ndarray:
        """Return POIs' check-ins that tell a slot. The others are counted after the last."""
        return pois.count[poi] - counts.get(poi, len(self.overall)) / self.weight

    def lift(
        self, counts: Tally, pois: POITable, poi: np.ndarray, slot: np.ndarray
    ) -> np.ndarray:
        """Return log P(slot | POI) / P(slot), smoothed towards the POI's category."""
        keys = pair_key(poi, slot)
        checkins = np.full(keys.shape, self.n_told(counts, pois, poi)).ravel()
        poi, slot = split_key(keys.ravel())
        lift = np.empty(len(poi), dtype=np.float32)
        of_pois = pois.category[poi], checkins, slot, counts.of_keys(keys.ravel())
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
        expected = (weight * checkins[i] + PRIOR_CHECKINS) * overall[slot[i]]
        lift[i] = smoothed / expected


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
            last_day = max(self.last_day, _last_day(after))
            return replace(self, counts=counts, last_day=last_day)
        if event.change is None:
            return self.of(event.after, event.min_people)
        counts = self.following(event.change).counts.renumbered(event.new_code)
        neighbours = neighbours_after(event, self.neighbours)
        return self.from_counts(counts, neighbours, event.after.pois)


def _last_day(counts: Counts) -> int:
    return int(counts.daily.items()[1].max(initial=0))


def _category_moves(transitions: Tally, kind: np.ndarray) -> Tally:
    source, target, count = transitions.items()
    shape = (kind.max() + 1,) * 2
    moves = sparse.csr_array((count, (kind[source], kind[target])), shape).tocoo()
    source, target, count = moves.row, moves.col, moves.data
    expected = np.bincount(source, count)[source] * np.bincount(target, count)[target]
    lift = count / (expected / max(count.sum(), 1) + 1)
    return Tally.of(source, target, np.log1p(lift))
