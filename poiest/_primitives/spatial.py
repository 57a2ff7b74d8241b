"""Finding the points near a place."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from poiest._primitives.arrays import is_among, should_merge
from poiest._primitives.geo import EARTH_RADIUS_KM

# Each point lies this far, times the root of its code, along a fourth axis. That is too
# little to matter, except that of equally near points the lower code is found first.
_TIE_BREAK = 1e-10


class _Tree:
    """A k-d tree over some rows of an array of unit vectors."""

    def __init__(self, xyz: np.ndarray, codes: np.ndarray) -> None:
        self.codes, self.xyz = codes, xyz[codes]
        points = np.column_stack([self.xyz, np.sqrt(codes) * _TIE_BREAK])
        self.tree = KDTree(points, balanced_tree=False, compact_nodes=False)


class TreeCache:
    """Holds the last large tree of a `SpatialIndex` for the next. It is not pickled."""

    tree: _Tree | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class SpatialIndex:
    """An index of the unit vectors that a mask marks. Rows of NaN are never found.

    Where few points were added to those in the ``cache``, its tree is used again, and
    they get a small one of their own.
    """

    def __init__(
        self, xyz: np.ndarray, marked: np.ndarray, cache: TreeCache | None = None
    ) -> None:
        wanted, cache = marked & ~np.isnan(xyz[:, 0]), cache or TreeCache()
        self._trees = _extended(cache.tree, xyz, wanted)
        self._margin = _TIE_BREAK * np.sqrt(len(xyz))
        cache.tree = self._trees[0]

    def nearest(self, points: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the straight-line km and codes of up to n neighbours, the nearest first."""
        points = np.column_stack([points, np.zeros(len(points))])
        chords, codes = [points[:, :0]], [points[:, :0].astype(np.int64)]
        for layer in self._trees:
            if k := min(n, len(layer.codes)):
                chord, found = layer.tree.query(points, k)
                chords.append(chord.reshape(-1, k))
                codes.append(layer.codes[found].reshape(-1, k))
        km, code = np.hstack(chords) * EARTH_RADIUS_KM, np.hstack(codes)
        if len(self._trees) == 1:
            return km, code
        order = np.argsort(km, kind="stable")[:, :n]
        return np.take_along_axis(km, order, 1), np.take_along_axis(code, order, 1)

    def within(self, point: np.ndarray, km: float) -> np.ndarray:
        """Return the codes within a straight-line distance, and perhaps a few metres more."""
        chord = km / EARTH_RADIUS_KM + self._margin
        found = [
            layer.codes[layer.tree.query_ball_point([*point, 0], chord)]
            for layer in self._trees
        ]
        return np.concatenate(found)


def _extended(base: _Tree | None, xyz: np.ndarray, wanted: np.ndarray) -> list[_Tree]:
    """Return trees of the wanted points, of which the first is ``base`` if it can be."""
    codes = np.flatnonzero(wanted)
    if base is not None and is_among(base.codes, codes).all():
        added = codes[~is_among(codes, base.codes)]
        are_few = not should_merge(len(added), len(base.codes), fewest=2_000)
        if are_few and np.array_equal(xyz[base.codes], base.xyz):
            return [base, _Tree(xyz, added)] if len(added) else [base]
    return [_Tree(xyz, codes)]
