"""What a feature group is given."""

from dataclasses import dataclass

import numpy as np

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.crowd import Crowd
from poiest._engine.histories import Histories
from poiest._primitives.arrays import expand_ranges, offsets_of
from poiest._primitives.distinct import DistinctInRuns


class Similarity:
    """How much each POI shares visitors with the anchors of each query."""

    def __init__(self, histories: Histories, crowd: Crowd) -> None:
        neighbours, n = crowd.neighbours, crowd.neighbours.shape[0]
        poi = histories.places.code[histories.anchors]
        start = neighbours.indptr[np.minimum(poi, n)]
        stop = neighbours.indptr[np.minimum(poi + 1, n)]
        anchor, entry = expand_ranges(start, stop)
        offsets = offsets_of(stop - start)[histories.anchor_offsets]
        weight = np.sqrt(histories.weight[histories.anchors])
        self.pairs = DistinctInRuns(offsets, neighbours.indices[entry])
        self.values = self.pairs.total(weight[anchor] * neighbours.data[entry])

    def get(self, query: np.ndarray, poi: np.ndarray) -> np.ndarray:
        """Return the similarity of (query, POI) pairs."""
        return np.append(self.values, 0)[self.pairs.find(query, poi)]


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
    departures: Histories | None = None

    @property
    def moves(self) -> Histories:
        """The histories, dated by when the user left each place if that is known."""
        return self.departures or self.histories

    @property
    def last_poi(self) -> np.ndarray:
        """The code of the POI of each query's last check-in."""
        return self.histories.last_poi
