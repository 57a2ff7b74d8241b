"""Several feature groups as the two matrices that a network reads."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from sklearn.base import clone

from poiest._data.sequences import Sequences
from poiest._engine.batch import CandidateBatch
from poiest._engine.feature_group import FeatureGroup
from poiest._primitives.compiled import kernel
from poiest._primitives.frozen import Frozen
from poiest._primitives.limits import MAX_FEATURES
from poiest.exceptions import InputError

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
        return cls(
            fitted,
            tuple(name for group in fitted for name in group.names),
            tuple(name for group in fitted for name in group.context_names),
        )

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
        """Return the columns of the features, and of the context, that have a need."""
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
