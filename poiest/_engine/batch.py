"""What a feature group is given."""

from dataclasses import dataclass

import numpy as np

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.covisits import N_NEIGHBOURS
from poiest._engine.crowd import Crowd
from poiest._engine.histories import Histories
from poiest._primitives.compiled import kernel
from poiest._primitives.distinct import DistinctInRuns
from poiest._primitives.selection import best_in_group


class Similarity:
    """How much each POI shares visitors with the anchors of each query."""

    def __init__(self, histories: Histories, crowd: Crowd) -> None:
        neighbours, anchors = crowd.neighbours, histories.anchors
        poi = np.empty(len(anchors) * N_NEIGHBOURS, dtype=np.int64)
        weight, offsets = np.empty(len(poi)), histories.anchor_offsets.copy()
        self._stops = np.empty(len(anchors), dtype=np.int64)
        n = _list_neighbours(
            histories.places.code[anchors],
            histories.weight[anchors],
            neighbours.indptr,
            neighbours.indices,
            neighbours.data,
            offsets,
            self._stops,
            poi,
            weight,
        )
        self.pairs, self._terms = DistinctInRuns(offsets, poi[:n]), weight[:n]
        # A last zero is the similarity of the pairs that are not found.
        self.values = np.bincount(self.pairs.entry, weight[:n], len(self.pairs) + 1)

    def get(self, query: np.ndarray, poi: np.ndarray) -> np.ndarray:
        """Return the similarity of (query, POI) pairs."""
        return self.values[self.pairs.find(query, poi)]

    def strongest_anchor(self, query: np.ndarray, poi: np.ndarray) -> np.ndarray:
        """Return the position of the anchor that adds most to each pair, or -1."""
        found, wanted = self.pairs.find(query, poi), np.zeros(len(self.values), bool)
        wanted[found] = True
        term = np.flatnonzero(wanted[self.pairs.entry])
        entry = self.pairs.entry[term]
        best = best_in_group(entry, self._terms[term], 1)
        anchor = np.full(len(self.values), -1)
        anchor[entry[best]] = self._stops.searchsorted(term[best], "right")
        return anchor[found]


@kernel
def _list_neighbours(
    anchor: np.ndarray,
    anchor_weight: np.ndarray,
    starts: np.ndarray,
    neighbour: np.ndarray,
    similarity: np.ndarray,
    offsets: np.ndarray,
    stops: np.ndarray,
    poi: np.ndarray,
    weight: np.ndarray,
) -> int:
    """Write the anchors' neighbours, and turn the anchors' ``offsets`` into theirs."""
    n = first = 0
    for query in range(len(offsets) - 1):
        for i in range(first, offsets[query + 1]):
            if anchor[i] + 1 < len(starts):  # else it is newer than the fit
                start = starts[anchor[i]]
                stop = min(starts[anchor[i] + 1], start + N_NEIGHBOURS)
                factor = np.sqrt(anchor_weight[i])
                source, target = np.uint64(start), np.uint64(n)
                for j in range(np.uint64(stop - start)):
                    poi[target + j] = neighbour[source + j]
                    weight[target + j] = factor * similarity[source + j]
                n += stop - start
            stops[i] = n
        first, offsets[query + 1] = offsets[query + 1], n
    return n


@dataclass(frozen=True, eq=False, repr=False)
class CandidateBatch:
    """The candidates of some queries, end to end.

    Attributes
    ----------
    X : Sequences
        The check-ins and POIs. Read a query's check-ins only within its history: in
        training and evaluation, its target and future follow.
    queries : Queries
        The histories, cut to the model's ``max_history``, and the time asked.
    query, poi : ndarray of shape (n_candidates,)
        Each candidate's position in ``queries`` and its code in ``X.pois``.
    place : ndarray of shape (n_candidates,)
        Its position in ``histories.places``, or -1 if it is new to the user.
    histories : Histories
        The same histories as an array of visits, with their distinct places.
    crowd : Crowd
        Counts over all users.

    See Also
    --------
    FeatureGroup : Has an example.

    Examples
    --------
    >>> def visited_before(batch):
    ...     return batch.place >= 0
    """

    X: Sequences
    queries: Queries
    query: np.ndarray
    poi: np.ndarray
    place: np.ndarray
    histories: Histories
    crowd: Crowd
    similarity: Similarity
    sequence_scores: np.ndarray | None = None  # (n_queries, n_pois)
    reads_ends: bool = False  # whether the model has learned from when visits end

    @property
    def moves(self) -> Histories:
        """The histories, dated by when the user left each place if that is known."""
        return self.histories.by_departure if self.reads_ends else self.histories

    @property
    def last_poi(self) -> np.ndarray:
        """The code of the POI of each query's last check-in."""
        return self.histories.last_poi
