"""The base of the feature groups."""

import operator
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from poiest._data.sequences import Change, Removal, Sequences
from poiest._engine.batch import CandidateBatch
from poiest._primitives.parameters import learned
from poiest._primitives.step import Step
from poiest._primitives.tally import Tally
from poiest.exceptions import InputError, cannot_hand_on

NEEDS = ("time", "coordinates", "category", "end")


class FeatureGroup(Step):
    """A few numbers that the mobility model reads about each candidate.

    A subclass sets ``names`` and writes `transform`. If it learns from check-ins, it
    writes `fit` too, which never sees the targets that the ranker is trained on. Pass
    instances to `MobilityRecommender` as ``features``.

    Attributes
    ----------
    names : sequence of str
        The columns of `transform`, each as ``"signal/detail"`` or ``"signal"``. The
        signal is what ``explain=True`` reports as a reason.
    context_names : sequence of str
        The columns of `transform_context`, which describe a query alone.
    needs : sequence of str
        Any of "time" (the time asked), "coordinates", "category" and "end". The group
        is left out where the fitted data lacks one, and reads as zeros for a query
        with no time.
    per_place : bool
        Whether `transform` has a row for each of ``batch.histories.places`` rather than
        for each candidate. A candidate that the user has not visited then gets zeros.

    See Also
    --------
    CandidateBatch : What `transform` is given.
    POIColumn, UserColumn : Ready-made groups.

    Examples
    --------
    >>> from poiest import FeatureGroup, make_checkins, make_mobility
    >>> class Northward(FeatureGroup):
    ...     names = ["heading north"]
    ...     needs = ["coordinates"]
    ...     def transform(self, batch):
    ...         lat = batch.X.pois.lat
    ...         return lat[batch.poi] > lat[batch.last_poi[batch.query]]
    >>> pipe = make_mobility(features=[Northward()]).fit(make_checkins(20, 50, 600))
    >>> pipe["model"].feature_names_[-1]
    'heading north'
    """

    names: Sequence[str] = ()
    context_names: Sequence[str] = ()
    needs: Sequence[str] = ()
    per_place = False
    # Whether its results are float32 matrices of small numbers, to be read as they are.
    # Those of any other group are checked, and compressed by arcsinh.
    _is_scaled: ClassVar[bool] = False

    def fit(self, X: Sequences) -> Self:
        """Learn from check-ins, into attributes whose names end in an underscore."""
        return self

    def transform(self, batch: CandidateBatch) -> ArrayLike:
        """Return an array of shape (n_candidates, len(names)); NaN means unknown."""
        raise NotImplementedError

    def transform_context(self, batch: CandidateBatch) -> ArrayLike:
        """Return an array of shape (n_queries, len(context_names))."""
        raise NotImplementedError

    def refresh(self, X: Sequences) -> None:
        """Take in all remembered check-ins, after some were added or removed."""
        self.fit(X)

    def anonymize(self, X: Sequences, min_people: int) -> None:
        """Learn again for a model to hand on, keeping nothing of too few people.

        Only the POIs below ``X.n_known`` may be counted. By default, a group that has
        learned anything refuses.
        """
        if learned(self):
            raise cannot_hand_on(self, "It learns, and has no anonymize method.")

    def _as_of(self, X: Sequences) -> Self:
        """Return the group as it would be had it seen only ``X``, to train a network on."""
        group = clone(self)
        group.fit(X)
        return group

    def _update(self, change: Change) -> None:
        if learned(self):
            self.refresh(change.everything())

    def _remove(self, removal: Removal) -> None:
        if removal.min_people > 1:
            self.anonymize(removal.after, removal.min_people)
        else:
            self.refresh(removal.after)

    def _can_use(self, X: Sequences) -> bool:
        if unknown := set(self.needs) - set(NEEDS):
            raise InputError(
                f"{type(self).__name__} needs {unknown.pop()!r}, which is unknown.",
                f"List only some of {list(NEEDS)}.",
                parameter="features",
            )
        lacking = {
            "coordinates": not len(X.pois.located),
            "category": not X.pois.has("category"),
            "end": not X.has_ends,
        }
        return not any(lacking.get(need) for need in self.needs)


class ScaledGroup(FeatureGroup):
    """The base of the built-in groups, which scale their own results."""

    _is_scaled = True

    def _as_of(self, X: Sequences) -> Self:
        return super()._as_of(X) if learned(self) else self


class CountingGroup(FeatureGroup):
    """A group that learns sums over users, so that an update adds their difference."""

    def _sums(self, X: Sequences) -> list[Tally]:
        """Return what the users of ``X`` add, in tallies whose first codes are POIs."""
        raise NotImplementedError

    def _add(self, sums: list[Tally], n_pois: int) -> None:
        """Take in such sums."""
        raise NotImplementedError

    def _update(self, change: Change) -> None:
        sums = map(self._sums, (change.after, change.before))
        self._add(list(map(operator.sub, *sums)), change.after.n_known)


def columns(*values: Any) -> np.ndarray:
    """Put arrays side by side as float32."""
    rows = np.empty((len(values), len(values[0])), dtype=np.float32)
    for i, column in enumerate(values):
        rows[i] = column
    return rows.T


@cache
def _record(names: tuple[str, ...]) -> np.dtype:
    return np.dtype([(name, np.float32) for name in names])


def named_zeros(n_rows: int, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return a matrix of zeros, and a view of it in which a kernel names the columns."""
    matrix = np.zeros((n_rows, len(names)), dtype=np.float32)
    return matrix, np.ndarray(n_rows, _record(tuple(names)), matrix)


def log_km(km: np.ndarray) -> np.ndarray:
    """Return the logarithm of a distance, which stays finite at zero."""
    return np.log(km + 0.02, dtype=np.float32)


def log_count(count: np.ndarray) -> np.ndarray:
    """Return the logarithm of one more than a count."""
    return np.log1p(count, dtype=np.float32)


def log_mass(total: np.ndarray) -> np.ndarray:
    """Return a logarithm that is 0 at 0 and still tells small sums apart."""
    return np.log1p(10 * total, dtype=np.float32)
