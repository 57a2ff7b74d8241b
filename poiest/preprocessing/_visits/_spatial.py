"""Searching and clustering unit vectors within a radius."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from poiest._primitives.geo import EARTH_RADIUS_KM, unit_vectors


def normalize(vectors: np.ndarray) -> np.ndarray:
    """Scale vectors to length 1."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def xyz_of(frame: pd.DataFrame) -> np.ndarray:
    """Return a frame's ``lat`` and ``lon`` as unit vectors."""
    return unit_vectors(frame["lat"].to_numpy(), frame["lon"].to_numpy())


def degrees_of(xyz: np.ndarray) -> dict[str, np.ndarray]:
    """Invert `xyz_of`."""
    x, y, z = xyz.T
    lat, lon = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
    return {"lat": lat, "lon": lon}


def per_user(xyz: np.ndarray, user: np.ndarray) -> np.ndarray:
    """Add a fourth axis on which users lie too far apart to be within any radius."""
    return np.column_stack([xyz, user])


def centroids(xyz: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Return the centre of each group; the labels run from 0 without a gap."""
    return normalize(np.column_stack([np.bincount(label, axis) for axis in xyz.T]))


def in_latitudes(lat: np.ndarray, points: np.ndarray, radius_km: float) -> np.ndarray:
    """Mark the latitudes that may lie within the radius of a point; NaN does not."""
    theirs, margin = degrees_of(points)["lat"], np.degrees(radius_km / EARTH_RADIUS_KM)
    south, north = theirs.min(initial=np.inf), theirs.max(initial=-np.inf)
    return (lat >= south - margin) & (lat <= north + margin)


def nearest(targets: np.ndarray, points: np.ndarray, radius_km: float) -> np.ndarray:
    """Return the position of each point's nearest target in the radius, or -1."""
    if not len(targets) or not len(points):
        return np.full(len(points), -1)
    _, found = _tree(targets).query(points, distance_upper_bound=_chord(radius_km))
    return np.where(found < len(targets), found, -1)


def earliest(targets: np.ndarray, points: np.ndarray, radius_km: float) -> np.ndarray:
    """Return the position of each point's first target in the radius, or -1.

    Unlike the nearest, the first stays the same when targets are appended.
    """
    first = np.full(len(points), len(targets))
    if len(targets) and len(points):
        pairs = _tree(points).sparse_distance_matrix(
            _tree(targets), _chord(radius_km), output_type="ndarray"
        )
        np.minimum.at(first, pairs["i"], pairs["j"])
    return np.where(first < len(targets), first, -1)


def cluster(points: np.ndarray, radius_km: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's cluster, and the clusters' centres as unit vectors.

    This is leader clustering with one step of mean shift. The first free point moves
    to the mean of the free points around it, and takes those within the radius of
    there. No cluster is wider than twice the radius, so clusters cannot chain, and a
    crowded spot costs two searches rather than one for each of its points.
    """
    tree, reach = _tree(points), _chord(radius_km)
    label = np.full(len(points), -1)
    centres: list[np.ndarray] = []

    def free_around(point: np.ndarray) -> np.ndarray:
        near = np.array(tree.query_ball_point(point, reach), dtype=np.intp)
        return near[label[near] < 0]

    for leader in range(len(points)):
        if label[leader] < 0:
            centre, members = points[leader], free_around(points[leader])
            if len(members) > 1:
                centre = points[np.sort(members)].mean(axis=0)
                members = free_around(centre)
            label[members] = len(centres)
            centres.append(centre[:3])
    return label, normalize(np.reshape(centres, (-1, 3)))


def _chord(km: float) -> float:
    return float(2 * np.sin(km / EARTH_RADIUS_KM / 2))


def _tree(points: np.ndarray) -> KDTree:
    return KDTree(points, balanced_tree=False)
