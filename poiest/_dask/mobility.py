"""Training on a sample of users, with the counts of all."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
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
    count = OthersCounter.of(X, model.features or (), encoder.sample)
    model._fit(X, count.pooled(sum_over_users(table, encoder, count, pois), len(pois)))


@dataclass(frozen=True)
class Pooled(Population):
    """Counts the users of ``X`` and all who are outside the sample."""

    counts: Counts
    covisits: sparse.csr_array
    reach: int
    by_column: dict[str, Tally]  # what each `UserColumn` counts

    def crowd(self, X: Sequences) -> Crowd:
        covisits = self.covisits + count_covisits(X, self.reach)
        return Crowd.from_counts(self.counts + Counts.of(X), covisits, X.pois.known)

    def features(self, groups: Sequence[FeatureGroup], X: Sequences) -> FeatureSet:
        features = super().features(groups, X)
        self.add_others(features)
        return features

    def add_others(self, features: FeatureSet) -> None:
        """Add them to groups that have counted the sample."""
        for group in features.groups:
            if type(group) is UserColumn:
                group._add(self.by_column[group.column])


@dataclass(frozen=True)
class OthersCounter:
    """Counts, for `sum_over_users`, the users who are outside the sample."""

    sample: Sample
    reach: int
    columns: list[UserColumn]

    @classmethod
    def of(cls, X: Sequences, groups: Sequence[FeatureGroup], sample: Sample) -> Self:
        """Prepare to count what some groups need; ``X`` holds the sample."""
        columns = [clone(group).fit(X) for group in groups if type(group) is UserColumn]
        return cls(sample, reach_for(X.pois.visitors), columns)

    def others(self, X: Sequences) -> Sequences:
        """Leave out the check-ins of the sample's users."""
        return X.keeping(~self.sample.has(X.users)[X.owner])

    def __call__(self, X: Sequences) -> dict[Any, Items]:
        others = self.others(X)
        counts, pairs = Counts.of(others), count_covisits(others, self.reach).tocoo()
        sums: dict[Any, Items] = {n: tally.items() for n, tally in vars(counts).items()}
        sums["covisits"] = pairs.row, pairs.col, pairs.data
        for group in self.columns:
            level, poi, visitors = group._count(others).items()
            sums["column", group.column] = Tally.of(poi, level, visitors).items()
        return sums

    def pooled(self, sums: dict[Any, Items], n_pois: int) -> Pooled:
        """Return the population, and take what it needs out of the sums."""
        covisits = _as_matrix(*sums.pop("covisits"), n_pois)
        counts = Counts(*(Tally.of(*sums.pop(field.name)) for field in fields(Counts)))
        by_column = {}
        for group in self.columns:
            poi, level, visitors = sums["column", group.column]
            by_column[group.column] = Tally.of(level, poi, visitors)
        return Pooled(counts, covisits, self.reach, by_column)


def _as_matrix(
    row: np.ndarray, column: np.ndarray, values: np.ndarray, n: int
) -> sparse.csr_array:
    arrays = values.astype(np.float32), column, run_offsets(row, n)
    return sparse.csr_array(arrays, (n, n))
