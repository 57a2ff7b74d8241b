"""Finding the points near a place."""

from functools import cached_property
from typing import Any

import numpy as np

from poiest._primitives.compiled import helper, kernel, plain
from poiest._primitives.geo import EARTH_RADIUS_KM
from poiest._primitives.layers import should_merge
from poiest._primitives.selection import move_best_first

_DEEPEST = 64  # levels of a balanced tree


class _Tree:
    """scikit-learn's k-d tree over some rows, searched by a kernel.

    Its own queries check their input on every call, which takes longer than the search.
    """

    def __init__(self, xyz: np.ndarray, codes: np.ndarray) -> None:
        from sklearn.neighbors import KDTree  # slow to import

        _, order, nodes, bounds = KDTree(xyz[codes], leaf_size=12).get_arrays()
        self.codes = codes[order]
        self.xyz = xyz[self.codes]
        self.ranges = np.column_stack([nodes["idx_start"], nodes["idx_end"]])
        self.boxes = np.hstack(list(bounds))  # the lowest corner, then the highest

    def search(
        self, points: np.ndarray, n: int, chord: float = np.inf
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return, point after point, the km and codes of the n nearest within a chord."""
        room = (len(points) + 1) * n
        km, found = np.empty(room), np.empty(room, dtype=np.int64)
        tree = self.xyz, self.codes, self.ranges, self.boxes
        stack = np.empty(_DEEPEST, dtype=np.int64)
        size = _search(*tree, plain(points, np.float64), n, chord, stack, km, found)
        return km[:size], found[:size]


class SpatialIndex:
    """An index of unit vectors, built on first use. Rows of NaN are never found."""

    def __init__(
        self, xyz: np.ndarray, inherited: tuple[list[_Tree], int] | None = None
    ) -> None:
        self.xyz, self._inherited = xyz, inherited

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.xyz,)

    def extended(self, xyz: np.ndarray, n_same: int) -> "SpatialIndex":
        """Return the index of an array whose first ``n_same`` rows are these.

        A few new points get a tree of their own.
        """
        if base := vars(self).get("_base", self._inherited):
            size = base[1]
            if size <= n_same and not should_merge(len(xyz) - size, size, fewest=2_000):
                return SpatialIndex(xyz, base)
        return SpatialIndex(xyz)

    @cached_property
    def _base(self) -> tuple[list[_Tree], int]:
        return self._inherited or (self._build(0), len(self.xyz))

    @cached_property
    def _trees(self) -> list[_Tree]:
        trees, size = self._base
        return trees + self._build(size)

    def _build(self, start: int) -> list[_Tree]:
        codes = start + np.flatnonzero(~np.isnan(self.xyz[start:, 0]))
        return [_Tree(self.xyz, codes)] if len(codes) else []

    def nearest(
        self, points: np.ndarray, n: int, *, ordered: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the straight-line km and codes of up to n neighbours of each point.

        Of equally near ones, the lower code wins. If ``ordered``, the nearest is first.
        """
        layers = []
        for tree in self._trees:
            shape = len(points), min(n, len(tree.codes))
            km, found = tree.search(points, shape[1])
            layers.append((km.reshape(shape), found.reshape(shape)))
        if len(layers) == 1 and not ordered:
            return layers[0]
        none = np.empty((len(points), 0)), np.empty((len(points), 0), dtype=np.int64)
        km, found = map(np.hstack, zip(none, *layers, strict=True))
        order = np.lexsort((found, km))[:, :n]
        return np.take_along_axis(km, order, 1), np.take_along_axis(found, order, 1)

    def within(self, point: np.ndarray, km: float) -> np.ndarray:
        """Return the codes within a straight-line distance, which is at most the arc."""
        chord = float(km) / EARTH_RADIUS_KM + 1e-12
        parts = (t.search(point[None], len(t.codes), chord)[1] for t in self._trees)
        return np.concatenate([*parts, np.empty(0, dtype=np.int64)])


@helper
def _square_to_box(boxes: np.ndarray, node: int, x: float, y: float, z: float) -> float:
    """Return the squared distance from a point to a node's box."""
    dx = max(max(boxes[node, 0] - x, x - boxes[node, 3]), 0.0)
    dy = max(max(boxes[node, 1] - y, y - boxes[node, 4]), 0.0)
    dz = max(max(boxes[node, 2] - z, z - boxes[node, 5]), 0.0)
    return dx * dx + dy * dy + dz * dz


@kernel
def _search(
    xyz: np.ndarray,
    codes: np.ndarray,
    ranges: np.ndarray,
    boxes: np.ndarray,
    points: np.ndarray,
    n: int,
    chord: float,
    stack: np.ndarray,
    km: np.ndarray,
    found: np.ndarray,
) -> int:
    """Walk the tree, nearer child first; return how many neighbours were written.

    Whenever 2n are found, the n nearest are kept, and the farthest of those is the new
    limit. Until a point is done, ``km`` holds squared chords, negated.
    """
    end = 0
    for point in range(len(points)):
        x, y, z = points[point, 0], points[point, 1], points[point, 2]
        start, limit, stack[0], depth = end, chord * chord, 0, 1
        while depth:
            depth -= 1
            node = stack[depth]
            if _square_to_box(boxes, node, x, y, z) > limit:
                continue
            left, right = 2 * node + 1, 2 * node + 2
            if right < len(ranges):
                to_left = _square_to_box(boxes, left, x, y, z)
                if to_left > _square_to_box(boxes, right, x, y, z):
                    left, right = right, left
                stack[depth], stack[depth + 1], depth = right, left, depth + 2
                continue
            for i in range(ranges[node, 0], ranges[node, 1]):
                dx, dy, dz = xyz[i, 0] - x, xyz[i, 1] - y, xyz[i, 2] - z
                square = dx * dx + dy * dy + dz * dz
                km[end], found[end] = -square, codes[i]
                end += square <= limit
                if end == start + 2 * n:
                    end = move_best_first(km, found, start, end, n)
                    limit = -km[end - 1]
        end = move_best_first(km, found, start, end, n)
    for i in range(end):
        km[i] = np.sqrt(-km[i]) * EARTH_RADIUS_KM
    return end
