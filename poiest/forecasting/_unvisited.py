"""Listed venues that no one has visited yet.

The networks have nothing to read of them. So each person is taken to come at a mean of
their rates at the venues around, and the venue's footfall is the sum of those means.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from poiest._data.pois import POITable
from poiest._primitives.frozen import per_object
from poiest._primitives.spatial import SpatialIndex

_NEIGHBOURS = 48
_NEAR_KM, _REACH_KM = 0.3, 10.0
_ELSEWHERE = 0.3  # the weight of the mean over all venues, beside that of those around
_CATEGORY_PRIOR = 10  # venues
_LEAST_BUDGET = 0.1


def is_unvisited(pois: POITable, poi: np.ndarray) -> np.ndarray:
    """Mark the public POIs that have no visitors."""
    return pois.public[poi] & (pois.visitors[poi] == 0)


def is_established(pois: POITable, poi: np.ndarray) -> np.ndarray:
    """Mark the public POIs that have visitors."""
    return pois.public[poi] & (pois.visitors[poi] > 0)


class _Established(NamedTuple):
    """The public POIs that have visitors."""

    n: int
    mean_count: float
    spatial: SpatialIndex
    lift: (
        np.ndarray
    )  # of each category, from -1 on: its venues' check-ins over the mean
    damping: float


@per_object
def _established(pois: POITable) -> _Established:
    each = np.arange(len(pois))
    known = is_established(pois, each)
    kind, n_kinds = pois.category[known] + 1, len(pois.categories) + 1
    visitors = pois.visitors[known]
    size = np.sqrt(visitors * pois.count[known])
    size = size * len(size) / max(size.sum(), 1)
    total, venues = (
        np.bincount(kind, w, n_kinds) + _CATEGORY_PRIOR for w in (size, None)
    )
    # Most entries of a large catalogue are unvisited because no one goes there. Together
    # they get at most Good and Turing's share for the unseen, or a tenth if that is more.
    budget = max(np.sum(visitors == 1) / max(visitors.sum(), 1), _LEAST_BUDGET)
    damping = min(budget * len(size) / max(is_unvisited(pois, each).sum(), 1), 1.0)
    spatial = SpatialIndex(pois.xyz, known)
    return _Established(
        len(size),
        pois.count[known].sum() / max(len(size), 1),
        spatial,
        total / venues,
        damping,
    )


@dataclass(frozen=True)
class Surroundings:
    """For each of n unvisited venues, the weights of a mean over established ones."""

    neighbour: np.ndarray  # (n, n_neighbours)
    weight: np.ndarray  # (n, n_neighbours)
    weight_of_all: np.ndarray  # (n,) of each established venue

    @classmethod
    def of(cls, pois: POITable, poi: np.ndarray) -> Self:
        """Weigh by distance, and scale by the category and by how remote a venue is."""
        established, xyz = _established(pois.known), pois.xyz[poi]
        km, neighbour = established.spatial.nearest(np.nan_to_num(xyz), _NEIGHBOURS)
        placed = ~np.isnan(xyz[:, 0]) & (km.shape[1] > 0)
        weight = placed[:, None] / (_NEAR_KM**2 + km**2)
        weight /= np.maximum(weight.sum(axis=1, keepdims=True), 1e-12)
        # Little of a neighbour's fame rubs off.
        weight *= np.sqrt(established.mean_count / pois.known.count[neighbour])
        remoteness = np.where(placed, km.min(axis=1, initial=1e9) / _REACH_KM, 0)
        scale = established.lift[pois.category[poi] + 1] * established.damping
        scale = scale / (1 + remoteness**2)
        of_all = np.where(placed, _ELSEWHERE, 1)
        weight *= (scale * (1 - of_all))[:, None]
        return cls(neighbour, weight, scale * of_all / max(established.n, 1))

    def __getitem__(self, venues: np.ndarray) -> Self:
        return type(self)(*(array[venues] for array in vars(self).values()))

    def mean(self, at_neighbours: np.ndarray, total: np.ndarray | float) -> np.ndarray:
        """Average values, given those at ``neighbour`` and their sum over all venues."""
        return (self.weight * at_neighbours).sum(axis=1) + self.weight_of_all * total
