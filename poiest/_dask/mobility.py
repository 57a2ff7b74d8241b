"""Training the ranker on a sample of users, with the counts of all."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from poiest._dask.histories import Encoder, fetch_sample
from poiest._dask.sample import Sample
from poiest._dask.sums import Items, sum_over_users
from poiest._data.pois import POITable
from poiest._data.sequences import Sequences
from poiest._engine.counts import Counts
from poiest._engine.covisits import count_covisits, reach_for
from poiest._engine.crowd import Crowd
from poiest._primitives.arrays import run_offsets
from poiest._primitives.parameters import learned
from poiest._primitives.tally import Tally
from poiest.features import FeatureGroup, UserColumn
from poiest.recommenders import MobilityRecommender


def fit_mobility(
    model: MobilityRecommender, table: Any, encoder: Encoder, pois: POITable
) -> None:
    """Set what the model learns."""
    X, reach = fetch_sample(table, encoder, pois), reach_for(pois.visitors)
    given = model.features
    fitted = enumerate(clone(group).fit(X) for group in given or ())
    about_users = {i: group for i, group in fitted if type(group) is UserColumn}
    count = partial(_count, sample=encoder.sample, reach=reach, groups=about_users)
    sums = sum_over_users(table, encoder, count, pois)
    covisits = _as_matrix(*sums.pop("covisits"), len(pois))
    counts = Counts(*(Tally.of(*sums.pop(field.name)) for field in fields(Counts)))
    model.features = [
        _PooledUserColumn.of(about_users[i], *sums[i]) if i in about_users else group
        for i, group in enumerate(given or ())
    ]
    model._fit(X, _PooledCrowd(counts, Counts.of(X), covisits, reach))
    model.features = given
    groups = _without_pools(model.features_.groups)
    model.features_ = replace(model.features_, groups=groups)


def _count(
    X: Sequences, *, sample: Sample, reach: int, groups: dict[int, UserColumn]
) -> dict[Any, Items]:
    """Return everyone's `Counts`, and the other sums without the sample's users."""
    sums: dict[Any, Items] = {
        name: tally.items() for name, tally in vars(Counts.of(X)).items()
    }
    others = X.without(np.flatnonzero(sample.has(X.users)[X.owner]))
    pairs = count_covisits(others, reach).tocoo()
    sums["covisits"] = pairs.row, pairs.col, pairs.data
    for i, group in groups.items():
        level, poi, visitors = group._count(others)[0].items()
        sums[i] = Tally.of(poi, level, visitors).items()
    return sums


def _as_matrix(
    row: np.ndarray, column: np.ndarray, values: np.ndarray, n: int
) -> sparse.csr_array:
    arrays = values.astype(np.float32), column, run_offsets(row, n)
    return sparse.csr_array(arrays, (n, n))


@dataclass(frozen=True)
class _PooledCrowd:
    """Gives everyone's `Crowd`, with the sample's histories replaced by others.

    Counts are exact, so a small difference does that. Co-visits are rounded, and a
    difference would leave traces of the targets that training hides.
    """

    everyones: Counts
    samples: Counts
    others_covisits: sparse.csr_array
    reach: int

    def __call__(self, X: Sequences) -> Crowd:
        counts = self.everyones + (Counts.of(X) - self.samples)
        covisits = self.others_covisits + count_covisits(X, self.reach)
        return Crowd.from_counts(counts, covisits, X.pois.known)


class _PooledUserColumn(UserColumn):
    """Adds the visitors from outside the sample to whatever it counts."""

    def __init__(self, column: str, others: Tally) -> None:
        self.column, self.others = column, others

    @classmethod
    def of(cls, group: UserColumn, *items: np.ndarray) -> "_PooledUserColumn":
        poi, level, visitors = items
        return cls(group.column, Tally.of(level, poi, visitors))

    def _count(self, X: Sequences) -> tuple[Tally, np.ndarray]:
        visitors, totals = super()._count(X)
        level, _, others = self.others.items()
        more = np.bincount(level, others, len(totals)).astype(totals.dtype)
        return self.others + visitors, totals + more


def _without_pools(groups: Sequence[FeatureGroup]) -> tuple[FeatureGroup, ...]:
    def plain(group: _PooledUserColumn) -> UserColumn:
        fitted = UserColumn(group.column)
        for name, value in learned(group).items():
            setattr(fitted, name, value)
        return fitted

    return tuple(plain(g) if isinstance(g, _PooledUserColumn) else g for g in groups)
