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


class _Placed(NamedTuple):
    """A group, and the columns that it fills."""

    group: FeatureGroup
    columns: np.ndarray
    context_columns: np.ndarray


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

    @cached_property
    def _placed(self) -> list[_Placed]:
        return [
            _Placed(
                group,
                np.array([self.names.index(n) for n in group.names], dtype=np.int64),
                np.array(
                    [self.context_names.index(n) for n in group.context_names],
                    dtype=np.int64,
                ),
            )
            for group in self.groups
        ]

    def needs(self, need: str) -> bool:
        """Tell whether any group has a need."""
        return any(need in group.needs for group in self.groups)

    def needing(self, need: str) -> tuple[np.ndarray, np.ndarray]:
        """Mark the features, and the context features, of the groups with a need."""
        marks = np.zeros(len(self.names), bool), np.zeros(len(self.context_names), bool)
        for group, columns, context_columns in self._placed:
            marks[0][columns] = marks[1][context_columns] = need in group.needs
        return marks

    def transform(
        self, batch: CandidateBatch, unknown: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the candidates' features and the queries'.

        ``unknown`` has a value to stand in for NaN in each column of the two.
        """
        n, width = len(batch.poi), len(self.names)
        if unknown is None:
            unknown = np.full(width + len(self.context_names), np.nan, dtype=np.float32)
        features = np.zeros((n, width), dtype=np.float32)
        context = np.zeros((len(batch.queries), len(self.context_names)), np.float32)
        candidates, queries = np.arange(n), np.arange(len(context))
        for group, columns, context_columns in self._placed:
            if batch.queries.time is None and "time" in group.needs:
                continue
            if len(columns):
                size = len(batch.histories.places) if group.per_place else n
                block = _as_block(group, group.transform(batch), size, len(columns))
                rows = batch.place if group.per_place else candidates
                _copy_block(block, rows, columns, unknown[:width], features)
            if len(context_columns):
                values = group.transform_context(batch)
                block = _as_block(group, values, len(context), len(context_columns))
                _copy_block(block, queries, context_columns, unknown[width:], context)
        return features, context


def _as_block(group: FeatureGroup, values: Any, n_rows: int, width: int) -> np.ndarray:
    """Return a group's result as a float32 matrix, checked and scaled if need be."""
    if group._is_scaled:
        return values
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
    return np.ascontiguousarray(np.arcsinh(block), dtype=np.float32)


@kernel
def _copy_block(
    block: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    unknown: np.ndarray,
    matrix: np.ndarray,
) -> None:
    """Give row i of ``matrix`` the block's row ``rows[i]``, unless that is -1."""
    for i in range(len(rows)):
        if rows[i] >= 0:
            for j in range(len(columns)):
                value = block[rows[i], j]
                matrix[i, columns[j]] = (
                    unknown[columns[j]] if np.isnan(value) else value
                )
