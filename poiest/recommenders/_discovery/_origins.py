"""The past moments that the model is trained at.

At an origin every count is taken again from the check-ins before it, so the network
learns what the past says about the future, and never to trust a count that holds its
own answer.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from poiest._data.sequences import Sequences
from poiest._engine.crowd import Crowd
from poiest._engine.feature_set import FeatureSet
from poiest._engine.new_places import as_of
from poiest._primitives.time import DAY
from poiest.features import FeatureGroup, POIColumn, UserColumn
from poiest.recommenders._discovery._chances import Reader

NOW = np.iinfo(np.int64).max  # a time after all check-ins
_MOST_ORIGINS, _FEWEST_ORIGINS = 12, 2
_RECOUNTED_CHECKINS = 1_500_000  # over all origins
_WARM_UP = 0.1  # the share of the check-ins before the earliest origin


class Windows(NamedTuple):
    """The origins to train at, latest first, and how far each one looks ahead."""

    origins: np.ndarray
    duration: int

    @classmethod
    def of(cls, X: Sequences, horizon: int) -> Self:
        """Go back by half a window at a time; short data has shorter windows."""
        if not len(X.time):
            return cls(np.empty(0, dtype=np.int64), horizon)
        earliest, end = int(np.quantile(X.time, _WARM_UP)), int(X.time.max()) + 1
        duration = max(min(horizon, (end - earliest) // 3), 1)
        n = np.clip(
            _RECOUNTED_CHECKINS // X.pois.n_checkins, _FEWEST_ORIGINS, _MOST_ORIGINS
        )
        latest = end - duration
        step = min(max(duration // 2, 7 * DAY), (latest - earliest) // (n - 1))
        return cls(np.unique(latest - step * np.arange(n))[::-1], duration)


class Moment(NamedTuple):
    """What was known at some time. In a fit on Dask, ``X`` has only a sample's rows."""

    X: Sequences
    count_crowd: Callable[[Sequences], Crowd] = Crowd.of
    # Adds the users outside the sample to groups that have counted ``X``.
    add_others: Callable[[FeatureSet], None] = lambda features: None

    @classmethod
    def before(cls, X: Sequences, time: int) -> Self:
        """Go back to when the check-ins from ``time`` on had not been made."""
        return cls(X if time == NOW else as_of(X, time))

    def reader(self, features: FeatureSet) -> Reader:
        """Learn a fitted model's groups again, from what was known then."""

        def learn(group: FeatureGroup) -> None:
            # A column's levels say which feature is which, so they must stay.
            keeps_levels = isinstance(group, POIColumn | UserColumn)
            (group.refresh if keeps_levels else group.fit)(self.X)

        features = features.changed(learn)
        self.add_others(features)
        return Reader(self.count_crowd(self.X), features)


GoBack = Callable[[Sequences, int], Moment]
