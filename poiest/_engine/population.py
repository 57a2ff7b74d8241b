"""Whose check-ins a fit counts."""

from collections.abc import Sequence

from poiest._data.sequences import Sequences
from poiest._engine.crowd import Crowd
from poiest._engine.feature_group import FeatureGroup
from poiest._engine.feature_set import FeatureSet


class Population:
    """Counts the users of ``X``.

    A fit on Dask trains on a sample, and passes a subclass that adds everyone else.
    """

    def crowd(self, X: Sequences) -> Crowd:
        """Return the counts and patterns."""
        return Crowd.of(X)

    def features(self, groups: Sequence[FeatureGroup], X: Sequences) -> FeatureSet:
        """Return fitted copies of the groups."""
        return FeatureSet.fit(groups, X)


IN_MEMORY = Population()
