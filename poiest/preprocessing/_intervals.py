"""STUIC-SAN's time and distance intervals (section 4.1)."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from poiest._data.sequences import Sequences, check_sequences
from poiest._primitives.limits import MAX_BUCKETS
from poiest._primitives.parameters import Interval, check_parameters
from poiest._primitives.step import SequenceTransformer
from poiest._training.windows import batches, to_windows
from poiest.exceptions import Argument, InputError
from poiest.nn import (
    DistanceCap,
    Intervals,
    group_statistic,
    pairwise_km,
    scaled_intervals,
)


class IntervalMatrixBuilder(SequenceTransformer):
    """Give a model the time and distance between every two check-ins of a window.

    Only the recipe is added to the sequences: matrices are built a batch at a time,
    and by `interval_matrices` for inspection.

    Parameters
    ----------
    max_time_interval : int, default=4096
        The paper's k^t. A gap in minutes is divided by the window's smallest non-zero
        gap, floored and capped at this (eq. 1). 0 leaves time out.
    max_distance : int, default=5000
        The paper's k^s, counted in ``distance_unit``. 0 leaves distance out.
    distance_unit : float, default=0.1
        The width of a distance bucket in km. The paper's is 1.

    Attributes
    ----------
    intervals_ : Intervals
        The recipe.

    References
    ----------
    Li, Huang, Liu and Yang (2022). Spatio-temporal unequal interval correlation-aware
    self-attention network for next POI recommendation. ISPRS International Journal of
    Geo-Information 11(11), 543.

    Examples
    --------
    >>> import pandas as pd
    >>> from poiest import CheckinSequencer, IntervalMatrixBuilder, interval_matrices
    >>> checkins = pd.DataFrame({
    ...     "user": "ann", "poi": ["a", "b", "c"], "lat": [0, 0.01, 0.1], "lon": 0,
    ...     "time": ["2024-05-01 09:00", "2024-05-01 09:30", "2024-05-01 11:15"]})
    >>> X = CheckinSequencer().fit_transform(checkins)
    >>> X = IntervalMatrixBuilder(distance_unit=1).fit_transform(X)
    >>> time, distance = interval_matrices(X, "ann")
    >>> time.tolist()
    [[0, 1, 4], [1, 0, 3], [4, 3, 0]]
    >>> distance.tolist()
    [[0, 1, 11], [1, 0, 10], [11, 10, 0]]
    """

    _allowed = {
        "max_time_interval": [Interval(Integral, 0, MAX_BUCKETS)],
        "max_distance": [Interval(Integral, 0, MAX_BUCKETS)],
        "distance_unit": [Interval(Real, 0.001)],
    }

    def __init__(
        self,
        max_time_interval: int = 4096,
        max_distance: int = 5000,
        *,
        distance_unit: float = 0.1,
    ) -> None:
        self.max_time_interval = max_time_interval
        self.max_distance = max_distance
        self.distance_unit = distance_unit

    def fit(self, X: Sequences, y: None = None) -> Self:
        """Check the parameters."""
        check_parameters(self)
        check_sequences(X, self)
        self.intervals_ = Intervals(
            int(self.max_time_interval),
            int(self.max_distance),
            float(self.distance_unit),
        )
        return self

    def transform(self, X: Sequences) -> Sequences:
        """Add the recipe to the sequences."""
        check_is_fitted(self)
        return _with_intervals(check_sequences(X, self), self.intervals_)


class RegressionSpatialClipper(SequenceTransformer):
    """Cap each window's distances by a regression of distance on time (eq. 4-8).

    Each user has one sequence, their latest ``max_len`` check-ins, which falls into a
    small or a large group. For each group, km are regressed on scaled time over all
    pairs within its sequences; these intervals are not clipped at k^t. The cap of any
    window is its group's line at its longest interval, held between one unit and
    ``max_distance``.

    Parameters
    ----------
    group_by : {"interval", "length"}, default="interval"
        Group sequences by their mean scaled interval (STUIC-SAN) or by their number of
        check-ins (STUIC-LE).

    Attributes
    ----------
    threshold_ : float
        The mean over all pairs, or over all users. The large group starts here.
    slopes_, intercepts_ : ndarray of shape (2,)
        The lines of the small and the large group, in km. A group whose intervals do
        not vary gets the flat line at ``max_distance``.
    longest_interval_ : int or None
        Where the intervals were clipped, in a model that poiest 0.1.0 fitted.

    References
    ----------
    Li, Huang, Liu and Yang (2022). Spatio-temporal unequal interval correlation-aware
    self-attention network for next POI recommendation. ISPRS International Journal of
    Geo-Information 11(11), 543.

    Examples
    --------
    >>> from poiest import make_checkins, make_stuic_san
    >>> steps = make_stuic_san()[:-1].fit(make_checkins(20, 50, 600))
    >>> steps["clip"].slopes_.shape
    (2,)
    """

    _allowed = {"group_by": [{"interval", "length"}]}

    def __init__(self, group_by: str = "interval") -> None:
        self.group_by = group_by

    def fit(self, X: Sequences, y: None = None) -> Self:
        """Fit the two lines."""
        check_parameters(self)
        intervals = _intervals_of(check_sequences(X, self))
        X.require_checkins(self)
        X.require_coordinates(self)
        statistic, *sums = self._sequence_sums(X)
        n, t = sums[:2]
        mean_interval = t.sum() / max(n.sum(), 1)
        by_length = self.group_by == "length"
        self.threshold_ = float(statistic.mean() if by_length else mean_interval)
        self.longest_interval_: int | None = None
        self.slopes_ = np.zeros(2)
        self.intercepts_ = np.full(2, intervals.max_distance * intervals.distance_unit)
        for group in (0, 1):
            member = (statistic >= self.threshold_) == group
            n, t, s, tt, ts = (column[member].sum() for column in sums)
            spread = n * tt - t * t
            if spread > 1e-12 * n * tt:
                self.slopes_[group] = (n * ts - t * s) / spread
                self.intercepts_[group] = (s - self.slopes_[group] * t) / n
        return self

    def transform(self, X: Sequences) -> Sequences:
        """Add the lines to the sequences' recipe."""
        check_is_fitted(self)
        intervals = _intervals_of(check_sequences(X, self))
        cap = DistanceCap(
            self.group_by,
            self.threshold_,
            tuple(self.slopes_.tolist()),
            tuple(self.intercepts_.tolist()),
            self.longest_interval_,
        )
        return _with_intervals(X, replace(intervals, distance_cap=cap))

    def _sequence_sums(self, X: Sequences) -> np.ndarray:
        """Return each user's statistic, and their sums of 1, t, s, t * t and t * s."""
        everyone = X.queries_after()
        sequences = everyone[everyone.length > 0]
        parts = []
        for batch in batches(sequences, X.max_len, 32):
            windows = to_windows(X, sequences[batch])
            scaled = scaled_intervals(windows)
            pair = windows.mask[:, :, None] & (windows.steps[:, None] > windows.steps)
            t = scaled * pair
            s = pairwise_km(windows.xyz, windows.xyz).double() * pair
            sums = [x.sum((1, 2)).double() for x in (pair, t, s, t * t, t * s)]
            statistic = group_statistic(windows, scaled, self.group_by)
            parts.append(torch.stack([statistic, *sums]))
        return torch.cat(parts, 1).numpy()


def interval_matrices(X: Sequences, user: object) -> tuple[np.ndarray, np.ndarray]:
    """Return the time and distance matrices of a user's latest window (eq. 2-3).

    Parameters
    ----------
    X : Sequences
        The output of `IntervalMatrixBuilder` or `RegressionSpatialClipper`.
    user : id
        One of ``X.users``.

    Returns
    -------
    time, distance : ndarray of shape (n, n)
        The table rows that each pair looks up. `IntervalMatrixBuilder` has an example.
    """
    intervals = _intervals_of(X)
    if user not in X.users:
        raise InputError(
            [Argument("user", user), " has no check-ins in these sequences."],
            parameter="user",
        )
    windows = to_windows(X, X.queries_after()[[X.users.get_loc(user)]])
    scaled = scaled_intervals(windows)
    time = intervals.time(scaled).buckets[0]
    distance = intervals.distance(windows, scaled).buckets[0]
    return (time + time.T).numpy(), distance.numpy()


def _with_intervals(X: Sequences, intervals: Intervals) -> Sequences:
    return replace(X, encoding=replace(X.encoding, intervals=intervals))


def _intervals_of(X: Sequences) -> Intervals:
    if X.encoding.intervals is None:
        raise InputError(
            "These sequences have no intervals.",
            "Put IntervalMatrixBuilder before RegressionSpatialClipper, or set both "
            "steps to 'passthrough'.",
        )
    return X.encoding.intervals
