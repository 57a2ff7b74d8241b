"""The container that flows through a pipeline."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from poiest._data.pois import POITable, freeze_arrays
from poiest._primitives.arrays import expand_ranges, rank_in_run
from poiest._primitives.time import HOUR, MINUTE, to_clock
from poiest.nn import Intervals, Windows

_PAIRS_IN_A_BATCH = 2**22


@dataclass(frozen=True, eq=False, repr=False)
class Queries:
    """Questions of the form "where does this user go after this point?".

    Attributes
    ----------
    user : ndarray of shape (n_queries,)
        The user's position in ``Sequences.users``.
    start, stop : ndarray of shape (n_queries,)
        The history is this range of the flat arrays. A target, if any, is at ``stop``.
    time, clock : ndarray of shape (n_queries,) or None
        When the visit takes place, if the model may know.
    """

    user: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    time: np.ndarray | None = None
    clock: np.ndarray | None = None

    def __post_init__(self) -> None:
        freeze_arrays(self)

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: Any) -> Self:
        return replace(
            self, **{k: v[rows] for k, v in vars(self).items() if v is not None}
        )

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


@dataclass(frozen=True, eq=False, repr=False)
class Sequences:
    """Users' check-ins in time order, and the questions to answer about them.

    `CheckinSequencer` makes it, other transformers add their part, and a recommender
    scores its queries. It is immutable and picklable; its length is that of
    ``queries``.

    Attributes
    ----------
    poi : ndarray of shape (n_checkins,)
        Positions in ``pois``.
    time, clock : ndarray of shape (n_checkins,)
        Microseconds since 1970 of the instant and of the local clock.
    offsets : ndarray of shape (n_users + 1,)
        User u has the check-ins ``offsets[u]:offsets[u + 1]``.
    users : pandas.Index
        The caller's user ids.
    user_codes : ndarray of shape (n_users,)
        Each user's position among the fitted users, or -1.
    pois : POITable
        The ``n_known`` fitted POIs, then the unknown ones. An unknown POI has one
        entry for each user who visits it, so users cannot affect each other.
    n_known : int
        The number of fitted POIs.
    aware : bool
        Whether ``time`` is UTC. If not, it equals ``clock``.
    max_len : int
        The longest window that a sequence model sees.
    queries : Queries
        One for each row of the table, or one for each user of a history.
    leak : str or None
        Why scoring these queries would measure a model that saw the future.
    intervals : Intervals or None
        The part that `IntervalMatrixBuilder` and `RegressionSpatialClipper` add.
    geohash_precision : int or None
        The part that `GeohashEncoder` adds.

    Examples
    --------
    >>> from poiest import CheckinSequencer, make_checkins
    >>> CheckinSequencer().fit_transform(make_checkins(5, 20, 100))
    Sequences(5 users, 100 check-ins, ... POIs, 100 queries)
    """

    poi: np.ndarray
    time: np.ndarray
    clock: np.ndarray
    offsets: np.ndarray
    users: pd.Index
    user_codes: np.ndarray
    pois: POITable
    n_known: int
    aware: bool
    max_len: int
    queries: Queries
    leak: str | None = None
    intervals: Intervals | None = None
    geohash_precision: int | None = None

    def __post_init__(self) -> None:
        freeze_arrays(self)

    def __len__(self) -> int:
        return len(self.queries)

    def __repr__(self) -> str:
        return (
            f"Sequences({len(self.users):,} users, {len(self.poi):,} check-ins, "
            f"{len(self.pois):,} POIs, {len(self):,} queries)"
        )

    @property
    def owner(self) -> np.ndarray:
        """The user's position for each check-in."""
        return np.repeat(np.arange(len(self.users)), np.diff(self.offsets))

    def followers(self) -> np.ndarray:
        """Return the flat indices of the check-ins that are not their user's first."""
        return np.flatnonzero(np.diff(self.owner) == 0) + 1

    def queries_for(self, targets: np.ndarray) -> Queries:
        """Return the queries whose targets are at the given flat indices."""
        user = np.searchsorted(self.offsets, targets, side="right") - 1
        return Queries(user, self.offsets[user], targets)

    def queries_after(self) -> Queries:
        """Return one query for each user, about the visit after the last."""
        return Queries(np.arange(len(self.users)), self.offsets[:-1], self.offsets[1:])

    def timed(self, queries: Queries, time: np.ndarray) -> Queries:
        """Tell queries the time of the visit.

        The clock is that at the last check-in: the target's would betray its zone.
        """
        clock = time.copy()
        if self.aware:
            rows = queries.length > 0
            here = self.poi[queries.stop[rows] - 1]
            clock[rows] = to_clock(time[rows], self.pois.lat[here], self.pois.lon[here])
        return replace(queries, time=time, clock=clock)

    def without(self, index: np.ndarray) -> Self:
        """Return the same users and POIs, less the check-ins at some flat indices."""
        keep = np.ones(len(self.poi), dtype=bool)
        keep[index] = False
        kept_before = np.concatenate([[0], np.cumsum(keep)])
        count = np.bincount(self.poi[keep], minlength=len(self.pois))
        part = replace(
            self,
            poi=self.poi[keep],
            time=self.time[keep],
            clock=self.clock[keep],
            offsets=kept_before[self.offsets],
            pois=replace(self.pois, count=count),
        )
        return replace(part, queries=part.queries_after())

    def tile(self, queries: Queries, last_size: np.ndarray | None = None) -> Queries:
        """Cut histories into windows of ``max_len``, counting from their ends.

        ``last_size`` gives each history's latest window another size.
        """
        n = self.max_len
        slack = (
            np.zeros(len(queries), dtype=int) if last_size is None else n - last_size
        )
        pieces = np.where(queries.length > 0, -(-(queries.length + slack) // n), 0)
        source = np.repeat(np.arange(len(queries)), pieces)
        stop = (queries.stop + slack)[source] - n * rank_in_run(source)
        return Queries(
            queries.user[source],
            np.maximum(stop - n, queries.start[source]),
            np.minimum(stop, queries.stop[source]),
        )

    def flat_index(self, queries: Queries) -> np.ndarray:
        """Return (n_queries, n) indices of non-empty histories, the last repeated."""
        steps = np.arange(queries.length.max())
        return np.minimum(queries.start[:, None] + steps, queries.stop[:, None] - 1)

    def windows(self, queries: Queries, device: Any = "cpu") -> Windows:
        """Return the last ``max_len`` check-ins of non-empty histories as tensors."""
        queries = queries.latest(self.max_len)
        index = self.flat_index(queries)
        poi = self.poi[index]
        arrays = (
            poi,
            self.time[index] // MINUTE,
            self.clock[index] // HOUR,
            self.pois.xyz[poi],
            queries.length,
            self.user_codes[queries.user],
        )
        return Windows(*(torch.from_numpy(array).to(device) for array in arrays))

    def batches(self, queries: Queries, batch_size: int) -> Iterator[np.ndarray]:
        """Yield positions of queries, in batches of similar length and bounded memory."""
        length = np.minimum(queries.length, self.max_len)
        order = np.argsort(-length, kind="stable")
        while len(order):
            fits = max(1, _PAIRS_IN_A_BATCH // max(1, int(length[order[0]])) ** 2)
            batch, order = np.split(order, [min(batch_size, fits)])
            yield batch


def check_sequences(X: object, step: object) -> Sequences:
    """Return ``X`` if it came from a `CheckinSequencer`, else say how to get there."""
    if not isinstance(X, Sequences):
        raise TypeError(
            f"{type(step).__name__} expects Sequences, got {type(X).__name__}. "
            "Put it in a Pipeline after CheckinSequencer, as the make_* functions do."
        )
    return X
