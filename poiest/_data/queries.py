"""The questions that a recommender answers, and the conditions on their answers."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from poiest._primitives.arrays import expand_ranges
from poiest._primitives.frozen import Frozen
from poiest._primitives.time import NO_TIME
from poiest.exceptions import LeakError


class OverlapError(LeakError):
    """Some targets do not follow all of their user's fitted check-ins."""

    follows: np.ndarray  # marks those that do


class FittedTargetsError(OverlapError):
    """The targets are rows that the model was fitted on, as in a training score."""


@dataclass(frozen=True, eq=False, repr=False)
class Conditions(Frozen):
    """What each query says about the visit, beyond who makes it.

    Attributes
    ----------
    centre : ndarray of shape (n_queries, 3)
        A unit vector, or NaN.
    radius_km : ndarray of shape (n_queries,)
        The hard limit on the distance from the centre, or inf.
    spread_km : ndarray of shape (n_queries,)
        The visit's standard deviation around the centre on each axis, or inf.
    exclude_visited : ndarray of shape (n_queries,)
    subset : ndarray of shape (n_queries,)
        For each query None, or the sorted codes of the only POIs that qualify.
    open_at, open_at_is_instant : ndarray of shape (n_queries,)
        When the POI must be open, or `NO_TIME`; an instant or its own clock's reading.
    """

    centre: np.ndarray
    radius_km: np.ndarray
    spread_km: np.ndarray
    exclude_visited: np.ndarray
    subset: np.ndarray
    open_at: np.ndarray
    open_at_is_instant: np.ndarray

    @classmethod
    def of(cls, n: int, **given: np.ndarray) -> Self:
        """Return conditions for n queries; those that are not given rule nothing out."""
        free = {
            "centre": np.full((n, 3), np.nan),
            "radius_km": np.full(n, np.inf),
            "spread_km": np.full(n, np.inf),
            "exclude_visited": np.zeros(n, dtype=bool),
            "subset": np.full(n, None),
            "open_at": np.full(n, NO_TIME),
            "open_at_is_instant": np.zeros(n, dtype=bool),
        }
        return cls(**free | given)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(**{name: a[rows] for name, a in vars(self).items()})

    @property
    def has_subset(self) -> np.ndarray:
        """Whether each query is limited to some POIs."""
        return np.array([codes is not None for codes in self.subset], dtype=bool)


@dataclass(frozen=True, eq=False, repr=False)
class Shaping(Frozen):
    """How each query's list is picked from its scores, which none of this changes.

    Attributes
    ----------
    excluded : ndarray of shape (n_queries,)
        For each query None, or the sorted codes of the POIs to leave out.
    max_per : ndarray of shape (n_queries,)
        For each query None, or (column, most POIs with one of its values) pairs.
    novelty : ndarray of shape (n_queries,)
        From 0 to 1: how much of a POI's popularity is taken out of the order.
    """

    excluded: np.ndarray
    max_per: np.ndarray
    novelty: np.ndarray

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.excluded[rows], self.max_per[rows], self.novelty[rows])


@dataclass(frozen=True, eq=False, repr=False)
class Queries(Frozen):
    """Questions of the form "where does this user go after this point?".

    Attributes
    ----------
    user : ndarray of shape (n_queries,)
        The user's position in ``Sequences.users``.
    start, stop : ndarray of shape (n_queries,)
        The history is this range of the flat arrays. A target, if any, is at ``stop``.
    time, clock : ndarray of shape (n_queries,) or None
        When the visit takes place, if the model may know.
    conditions : Conditions or None
        What the requests say about the visits. Ranking enforces them for every model.
    shaping : Shaping or None
        How their lists are to be picked. Ranking does that for every model.
    leak : LeakError or None
        Why scoring the targets would flatter the model.

    Examples
    --------
    >>> from poiest import CheckinSequencer, make_checkins
    >>> X = CheckinSequencer().fit_transform(make_checkins(5, 20, 100))
    >>> queries = X.queries_after()
    >>> last_pois = X.poi[queries.stop - 1]
    >>> len(queries), int(queries.length.sum())
    (5, 100)
    """

    user: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    time: np.ndarray | None = None
    clock: np.ndarray | None = None
    conditions: Conditions | None = None
    shaping: Shaping | None = None
    leak: OverlapError | None = None

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: Any) -> "Queries":
        optional = (self.time, self.clock, self.conditions, self.shaping)
        parts: list[Any] = [None if part is None else part[rows] for part in optional]
        return Queries(self.user[rows], self.start[rows], self.stop[rows], *parts)

    @property
    def length(self) -> np.ndarray:
        """The number of check-ins in each history."""
        return self.stop - self.start

    def latest(self, n: int) -> Self:
        """Return the same queries with histories cut to their last n check-ins."""
        return replace(self, start=np.maximum(self.start, self.stop - n))

    def history(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the query and the flat index of every check-in of every history."""
        return expand_ranges(self.start, self.stop)
