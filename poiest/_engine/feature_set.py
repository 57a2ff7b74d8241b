"""Several feature groups as the two matrices that a network reads."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone

from poiest._data.sequences import Sequences
from poiest._engine.batch import CandidateBatch
from poiest._engine.feature_group import FeatureGroup
from poiest._primitives.compiled import kernel
from poiest._primitives.frozen import Frozen
from poiest._primitives.limits import MAX_FEATURES
from poiest.exceptions import InputError


class Layout(NamedTuple):
    """The groups that apply to a batch, and the columns that their results fill."""

    of_pairs: list[FeatureGroup]
    of_places: list[FeatureGroup]
    of_queries: list[FeatureGroup]
    columns: np.ndarray  # those of the pairs' groups, then of the places'
    context_columns: np.ndarray
    width: int
    context_width: int


class Features(NamedTuple):
    """A batch's features, a row for each, before they are laid out for a network."""

    of_pairs: np.ndarray  # (n_rows, n_pairs)
    of_places: np.ndarray  # (n_rows, n_places)
    of_queries: np.ndarray  # (n_rows, n_queries)
    place: np.ndarray  # (n_pairs,) or -1
    layout: Layout

    def matrix(self, unknown: np.ndarray | None = None) -> np.ndarray:
        """Return (n_pairs, n_features); ``unknown`` stands in for each column's NaN."""
        columns, n = self.layout.columns, len(self.of_pairs)
        matrix = np.zeros((len(self.place), self.layout.width), dtype=np.float32)
        _lay_out(self.of_pairs, np.arange(len(matrix)), columns[:n], unknown, matrix)
        _lay_out(self.of_places, self.place, columns[n:], unknown, matrix)
        return matrix

    def context(self, unknown: np.ndarray | None = None) -> np.ndarray:
        """Return (n_queries, n_context), likewise."""
        n, layout = self.of_queries.shape[1], self.layout
        matrix = np.zeros((n, layout.context_width), dtype=np.float32)
        _lay_out(self.of_queries, np.arange(n), layout.context_columns, unknown, matrix)
        return matrix


@dataclass(frozen=True, eq=False, repr=False)
class FeatureSet(Frozen):
    """Fitted groups, and the order in which a network reads their features."""

    groups: tuple[FeatureGroup, ...]
    names: tuple[str, ...]
    context_names: tuple[str, ...]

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

    def changed(self, change: Callable[[FeatureGroup], Any]) -> Self:
        """Return the set with a change made to a copy of each group."""
        groups = tuple(map(copy.copy, self.groups))
        for group in groups:
            change(group)
        return replace(self, groups=groups)

    def _layout(self, groups: Sequence[FeatureGroup]) -> Layout:
        of_pairs = [group for group in groups if group.names and not group.per_place]
        of_places = [group for group in groups if group.names and group.per_place]
        of_queries = [group for group in groups if group.context_names]
        names = [name for group in of_pairs + of_places for name in group.names]
        context_names = [name for group in of_queries for name in group.context_names]
        return Layout(
            of_pairs,
            of_places,
            of_queries,
            np.fromiter(map(self.names.index, names), np.int64),
            np.fromiter(map(self.context_names.index, context_names), np.int64),
            len(self.names),
            len(self.context_names),
        )

    @cached_property
    def _timed(self) -> Layout:
        return self._layout(self.groups)

    @cached_property
    def _untimed(self) -> Layout:
        return self._layout([g for g in self.groups if "time" not in g.needs])

    def needs(self, need: str) -> bool:
        """Tell whether any group has a need."""
        return need in self._needs

    @cached_property
    def _needs(self) -> set[str]:
        return {need for group in self.groups for need in group.needs}

    def needing(self, need: str) -> tuple[np.ndarray, np.ndarray]:
        """Mark the features, and the context features, of the groups with a need."""
        layout = self._layout([group for group in self.groups if need in group.needs])
        marks = np.zeros(layout.width, bool), np.zeros(layout.context_width, bool)
        marks[0][layout.columns] = marks[1][layout.context_columns] = True
        return marks

    def compute(self, batch: CandidateBatch) -> Features:
        """Return what the groups say. Without a time, those that need one are zeros."""
        layout = self._untimed if batch.queries.time is None else self._timed
        n_pairs, n_places = len(batch.poi), len(batch.histories.places)
        return Features(
            _stack(
                layout.of_pairs, [g.transform(batch) for g in layout.of_pairs], n_pairs
            ),
            _stack(
                layout.of_places,
                [g.transform(batch) for g in layout.of_places],
                n_places,
            ),
            _stack(
                layout.of_queries,
                [g.transform_context(batch) for g in layout.of_queries],
                len(batch.queries),
                "context_names",
            ),
            batch.place,
            layout,
        )

    def transform(
        self, batch: CandidateBatch, unknown: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the candidates' features and the queries'.

        ``unknown`` has a value to stand in for NaN in each column of the two.
        """
        features, width = self.compute(batch), len(self.names)
        if unknown is None:
            return features.matrix(), features.context()
        return features.matrix(unknown[:width]), features.context(unknown[width:])


def _stack(
    groups: list[FeatureGroup], results: list[Any], n: int, names: str = "names"
) -> np.ndarray:
    """Return the columns of the groups' results as the rows of one matrix."""
    blocks = [
        (result if g._is_scaled else _checked(g, result, n, len(getattr(g, names)))).T
        for g, result in zip(groups, results, strict=True)
    ]
    if not blocks:
        return np.empty((0, n), dtype=np.float32)
    return np.ascontiguousarray(np.concatenate(blocks, dtype=np.float32))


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


def _lay_out(
    rows: np.ndarray,
    source: np.ndarray,
    columns: np.ndarray,
    unknown: np.ndarray | None,
    matrix: np.ndarray,
) -> None:
    if unknown is None:
        unknown = np.full(matrix.shape[1], np.nan, dtype=np.float32)
    _copy_rows(rows, source, columns, unknown, matrix)


@kernel
def _copy_rows(
    rows: np.ndarray,
    source: np.ndarray,
    columns: np.ndarray,
    unknown: np.ndarray,
    matrix: np.ndarray,
) -> None:
    """Set ``matrix[i, columns]`` to ``rows[:, source[i]]``, unless the source is -1."""
    for i in range(len(source)):
        for j in range(len(columns) if source[i] >= 0 else 0):
            value, column = rows[j, np.uint64(source[i])], np.uint64(columns[j])
            matrix[i, column] = unknown[column] if np.isnan(value) else value
