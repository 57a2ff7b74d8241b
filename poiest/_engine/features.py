"""Feature groups, and how several become the matrices that a network reads."""

import copy
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from poiest._data.sequences import Change, Removal, Sequences
from poiest._engine.histories import CandidateBatch
from poiest._primitives.compiled import kernel
from poiest._primitives.frozen import Frozen
from poiest._primitives.limits import MAX_FEATURES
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
            kind = type(self).__name__
            problem = f"{kind} needs {unknown.pop()!r}, which is unknown."
            cure = f"List only some of {list(NEEDS)}."
            raise InputError(problem, cure, parameter="features")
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


Group = TypeVar("Group", bound=FeatureGroup)


class _Layout(NamedTuple):
    """Some groups, and the columns of a matrix that their results fill."""

    groups: list[FeatureGroup]
    columns: np.ndarray

    def rows(self, method: str, batch: CandidateBatch, n: int) -> np.ndarray:
        """Return the groups' n results as one matrix, with a row for each feature."""
        names = "names" if method == "transform" else "context_names"
        blocks = [np.empty((0, n), dtype=np.float32)]
        for group in self.groups:
            result = getattr(group, method)(batch)
            if not group._is_scaled:
                result = _checked(group, result, n, len(getattr(group, names)))
            blocks.append(result.T)
        return np.ascontiguousarray(np.concatenate(blocks, dtype=np.float32))


class Features(NamedTuple):
    """What a network reads of some lists of candidates. NaN is a gap."""

    of_candidates: np.ndarray  # (n_candidates, n_features)
    of_queries: np.ndarray  # (n_queries, n_context)
    query: np.ndarray  # (n_candidates,) the list of each


@dataclass(frozen=True, eq=False, repr=False)
class FeatureSet(Frozen):
    """Fitted groups, and the order in which a network reads their features."""

    groups: tuple[FeatureGroup, ...] = ()
    names: tuple[str, ...] = ()
    context_names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for kind in ("names", "context_names"):
            wanted = getattr(self, kind)
            given = [name for group in self.groups for name in getattr(group, kind)]
            if twice := [name for name in given if given.count(name) > 1]:
                problem, cure = f"Two features are named {twice[0]!r}.", "Rename one."
            elif odd := sorted(set(wanted) ^ set(given)):
                problem = f"The model and its feature groups disagree about {odd[0]!r}."
                cure = "Keep a group's names the same, or fit the model again."
            elif len(wanted) > MAX_FEATURES:
                problem, cure = f"There are over {MAX_FEATURES} features.", "Use fewer."
            else:
                continue
            raise InputError(problem, cure, parameter="features")

    @classmethod
    def fit(cls, groups: Sequence[FeatureGroup], X: Sequences) -> Self:
        """Fit copies of the groups that the data can serve."""
        fitted = tuple(clone(group) for group in groups if group._can_use(X))
        for group in fitted:
            group.fit(X)
        names = tuple(name for group in fitted for name in group.names)
        context_names = tuple(name for group in fitted for name in group.context_names)
        return cls(fitted, names, context_names)

    def group(self, kind: type[Group]) -> Group | None:
        """Return the fitted group of a kind, if the data could serve it."""
        return next((group for group in self.groups if type(group) is kind), None)

    def changed(self, change: Callable[[FeatureGroup], Any]) -> Self:
        """Return the set with a change made to a copy of each group."""
        groups = tuple(map(copy.copy, self.groups))
        for group in groups:
            change(group)
        return replace(self, groups=groups)

    def as_of(self, X: Sequences) -> Self:
        """Return the same features, with no trace of the check-ins that ``X`` lacks."""
        return replace(self, groups=tuple(group._as_of(X) for group in self.groups))

    def _layouts(self, groups: Sequence[FeatureGroup]) -> list[_Layout]:
        """Sort groups into those that describe candidates, own places and queries."""

        def layout(groups: list[FeatureGroup], kind: str) -> _Layout:
            groups = [group for group in groups if getattr(group, kind)]
            names = [name for group in groups for name in getattr(group, kind)]
            columns = map(getattr(self, kind).index, names)
            return _Layout(groups, np.fromiter(columns, np.int64))

        return [
            layout([group for group in groups if not group.per_place], "names"),
            layout([group for group in groups if group.per_place], "names"),
            layout(list(groups), "context_names"),
        ]

    @cached_property
    def _timed(self) -> list[_Layout]:
        return self._layouts(self.groups)

    @cached_property
    def _untimed(self) -> list[_Layout]:
        return self._layouts([g for g in self.groups if "time" not in g.needs])

    @cached_property
    def reads_ends(self) -> bool:
        """Whether any group needs to know when visits ended."""
        return any("end" in group.needs for group in self.groups)

    def columns_needing(self, need: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns of features and of context whose groups need an input, as the time."""
        groups = [group for group in self.groups if need in group.needs]
        of_pairs, of_places, of_queries = self._layouts(groups)
        return np.append(of_pairs.columns, of_places.columns), of_queries.columns

    @cached_property
    def of_places(self) -> np.ndarray:
        """The columns that describe a user's own visits, and are 0 at a new place."""
        return self._timed[1].columns

    def transform(self, batch: CandidateBatch) -> Features:
        """Return what the groups say. Without a time, those that need one are zeros."""
        layouts = self._untimed if batch.queries.time is None else self._timed
        of_pairs, of_places, of_queries = layouts
        n_pairs, n_queries = len(batch.poi), len(batch.queries)
        matrix = np.zeros((n_pairs, len(self.names)), dtype=np.float32)
        context = np.zeros((n_queries, len(self.context_names)), dtype=np.float32)
        rows = of_pairs.rows("transform", batch, n_pairs)
        _copy_rows(rows, np.arange(n_pairs), of_pairs.columns, matrix)
        rows = of_places.rows("transform", batch, len(batch.histories.places))
        _copy_rows(rows, batch.place, of_places.columns, matrix)
        rows = of_queries.rows("transform_context", batch, n_queries)
        _copy_rows(rows, np.arange(n_queries), of_queries.columns, context)
        return Features(matrix, context, batch.query)


def _checked(group: FeatureGroup, values: Any, n_rows: int, width: int) -> np.ndarray:
    """Return the result of a user's group as a matrix of small numbers."""
    block = np.asarray(values, dtype=float)
    block = block[:, None] if block.ndim == 1 else block
    if block.shape != (n_rows, width) or np.isinf(block).any():
        raise InputError(
            f"{type(group).__name__} returned an array of shape {np.shape(values)}"
            f"{' with infinite values' * bool(np.isinf(block).any())}.",
            f"Return finite numbers or NaN, in the shape {(n_rows, width)}.",
            parameter="features",
        )
    # Small numbers stay as they are, and large ones cannot swamp the network.
    return np.arcsinh(block)


@kernel
def _copy_rows(
    rows: np.ndarray, source: np.ndarray, columns: np.ndarray, matrix: np.ndarray
) -> None:
    """Set ``matrix[i, columns]`` to ``rows[:, source[i]]``, unless the source is -1."""
    for i in range(len(source)):
        for j in range(len(columns) if source[i] >= 0 else 0):
            matrix[i, np.uint64(columns[j])] = rows[j, np.uint64(source[i])]
