"""Training on a sample of users, with the counts of all."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Self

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
from poiest._engine.feature_set import FeatureSet
from poiest._engine.population import Population
from poiest._primitives.arrays import run_offsets
from poiest._primitives.tally import Tally
from poiest.features import FeatureGroup, UserColumn


def fit_mobility(model: Any, table: Any, encoder: Encoder, pois: POITable) -> None:
    """Fit a `CrowdEstimator` whose ``_fit`` takes a `Population`."""
    X = fetch_sample(table, encoder, pois)
    model._fit(X, Pooled.of(X, model.features or (), table, encoder))


@dataclass(frozen=True)
class Pooled(Population):
    """Counts everyone, with the sample's histories replaced by those of ``X``.

    Counts are exact, so a small difference does that. Co-visits are rounded, and a
    difference would leave traces of the targets that training hides.
    """

    everyones: Counts
    samples: Counts
    others_covisits: sparse.csr_array
    reach: int
    others_by_column: dict[str, Tally]  # what each `UserColumn` counts

    @classmethod
    def of(
        cls, X: Sequences, groups: Sequence[FeatureGroup], table: Any, encoder: Encoder
    ) -> Self:
        """Count a table's users, of whom ``X`` holds the sample."""
        reach = reach_for(X.pois.visitors)
        columns = [clone(group).fit(X) for group in groups if type(group) is UserColumn]
        count = partial(_count, sample=encoder.sample, reach=reach, groups=columns)
        sums = sum_over_users(table, encoder, count, X.pois)
        covisits = _as_matrix(*sums.pop("covisits"), len(X.pois))
        counts = Counts(*(Tally.of(*sums.pop(field.name)) for field in fields(Counts)))
        by_column = {}
        for group in columns:
            poi, level, visitors = sums["column", group.column]
            by_column[group.column] = Tally.of(level, poi, visitors)
        return cls(counts, Counts.of(X), covisits, reach, by_column)

    def crowd(self, X: Sequences) -> Crowd:
        counts = self.everyones + (Counts.of(X) - self.samples)
        covisits = self.others_covisits + count_covisits(X, self.reach)
        return Crowd.from_counts(counts, covisits, X.pois.known)

    def features(self, groups: Sequence[FeatureGroup], X: Sequences) -> FeatureSet:
        features = super().features(groups, X)
        for group in features.groups:
            if type(group) is UserColumn:
                group._add(self.others_by_column[group.column])
        return features


def _count(
    X: Sequences, *, sample: Sample, reach: int, groups: list[UserColumn]
) -> dict[Any, Items]:
    """Return everyone's `Counts`, and the other sums without the sample's users."""
    sums: dict[Any, Items] = {
        name: tally.items() for name, tally in vars(Counts.of(X)).items()
    }
    others = X.without(np.flatnonzero(sample.has(X.users)[X.owner]))
    pairs = count_covisits(others, reach).tocoo()
    sums["covisits"] = pairs.row, pairs.col, pairs.data
    for group in groups:
        level, poi, visitors = group._count(others).items()
        sums["column", group.column] = Tally.of(poi, level, visitors).items()
    return sums


def _as_matrix(
    row: np.ndarray, column: np.ndarray, values: np.ndarray, n: int
) -> sparse.csr_array:
    arrays = values.astype(np.float32), column, run_offsets(row, n)
    return sparse.csr_array(arrays, (n, n))
