"""Finding the points near a place."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from poiest._primitives.geo import EARTH_RADIUS_KM

_Tree = tuple[KDTree, np.ndarray]  # and the codes of its points
_FEWEST_REBUILT = 2_000


class SpatialIndex:
    """An index of unit vectors, built on first use. Rows of NaN are never found."""

    def __init__(self, xyz: np.ndarray, inherited: tuple[_Tree, int] | None = None):
        self.xyz, self._inherited = xyz, inherited

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.xyz,)

    def extended(self, xyz: np.ndarray, n_same: int) -> "SpatialIndex":
        """Return the index of an array whose first ``n_same`` rows are these.

        A few new points get a tree of their own.
        """
        if main := vars(self).get("_main", self._inherited):
            size = main[1]
            if size <= n_same and len(xyz) - size <= max(_FEWEST_REBUILT, size // 16):
                return SpatialIndex(xyz, main)
        return SpatialIndex(xyz)

    @cached_property
    def _main(self) -> tuple[_Tree, int]:
        return self._inherited or (self._build(0), len(self.xyz))

    @cached_property
    def _trees(self) -> list[_Tree]:
        main, size = self._main
        return [tree for tree in (main, self._build(size)) if len(tree[1])]

    def _build(self, start: int) -> _Tree:
        codes = start + np.flatnonzero(~np.isnan(self.xyz[start:, 0]))
        return KDTree(self.xyz[codes], balanced_tree=False), codes

    def nearest(self, points: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the straight-line km and codes of up to n neighbours, nearest first."""
        km = np.empty((len(points), 0))
        found = km.astype(np.int64)
        for tree, codes in self._trees:
            chord, at = tree.query(points, range(1, min(n, tree.n) + 1))
            km = np.hstack([km, chord * EARTH_RADIUS_KM])
            found = np.hstack([found, codes[at]])
        order = np.lexsort((found, km))[:, :n]
        return np.take_along_axis(km, order, 1), np.take_along_axis(found, order, 1)

    def within(self, point: np.ndarray, km: float) -> np.ndarray:
        """Return the codes within a straight-line distance, which is at most the arc."""
        chord = km / EARTH_RADIUS_KM + 1e-12
        parts = (
            codes[tree.query_ball_point(point, chord)] for tree, codes in self._trees
        )
        return np.concatenate([*parts, np.empty(0, dtype=np.int64)])
