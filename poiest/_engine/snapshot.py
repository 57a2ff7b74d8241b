"""What is known at one moment, and how histories are read against it.

A network must never be trained on counts that hold its own answers. So training asks for
a snapshot `before` some time, or `without` some check-ins, in which everything is
counted again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from poiest._data.sequences import Queries, Sequences
from poiest._engine.crowd import Counts, Crowd, count_covisits, nearest_neighbours
from poiest._engine.features import CountingGroup, FeatureGroup, Features, FeatureSet
from poiest._engine.histories import CandidateBatch, Histories, Similarity
from poiest._engine.retrieval import Shortlist, propose, shortlist
from poiest._primitives.frozen import per_object
from poiest._primitives.tally import Tally

_CHUNKS_KEPT = 4
NOW = np.iinfo(np.int64).max  # a time after all check-ins


class OtherUsers(NamedTuple):
    """What users add to every count, when their check-ins are not at hand.

    A fit on Dask trains on a sample of the users, and is given these sums for the rest.
    """

    pois: np.ndarray  # (3, n_pois) check-ins, visitors and regulars
    counts: Counts
    covisits: sparse.csr_array
    reach: int  # with which ``covisits`` were counted
    of_groups: dict[str, list[Tally]]  # each group's sums, by its first feature's name


@dataclass(frozen=True)
class Snapshot:
    """Check-ins, the counts over everyone, and fitted features, at one moment."""

    X: Sequences
    crowd: Crowd
    features: FeatureSet = field(default_factory=FeatureSet)
    others: Mapping[int, OtherUsers] = field(default_factory=dict)  # by moment
    time: int = NOW

    @classmethod
    def of(
        cls,
        X: Sequences,
        others: Mapping[int, OtherUsers] | None = None,
        time: int = NOW,
    ) -> Self:
        """Count the users of ``X``, and any ``others`` as they were at a time."""
        if not others:
            return cls(X, Crowd.of(X), time=time)
        rest = others[time]
        covisits = rest.covisits + count_covisits(X, rest.reach)
        neighbours = nearest_neighbours(covisits, X.pois.visitors)
        crowd = Crowd.from_counts(rest.counts + Counts.of(X), neighbours, X.pois)
        return cls(X, crowd, others=others, time=time)

    def fitting(self, groups: Sequence[FeatureGroup]) -> Self:
        """Return the snapshot with fitted copies of some feature groups."""
        return self._with(FeatureSet.fit(groups, self.X))

    def without(self, index: np.ndarray) -> Self:
        """Return what would be known had some of the check-ins never been made."""
        return self._of_fewer(self.X.without(index), self.time)

    def before(self, time: int, *, with_neighbours: bool = True) -> Self:
        """Return what was known when the check-ins from a time on had not been made.

        Which POIs share visitors is most of the work, and can be left out.
        """
        X = self.X.without(np.flatnonzero(self.X.time >= time))
        if not with_neighbours:
            none = sparse.csr_array((X.n_known, X.n_known), dtype=np.float32)
            crowd = Crowd.from_counts(Counts.of(X), none, X.pois)
            return type(self)(X, crowd, self.features.as_of(X), time=time)
        if self.others:
            counts = X.pois.counts - self.others[NOW].pois + self.others[time].pois
            X = replace(X, pois=X.pois.with_counts(counts))
        return self._of_fewer(X, time)

    def _of_fewer(self, X: Sequences, time: int) -> Self:
        return self.of(X, self.others, time)._with(self.features.as_of(X))

    def _with(self, features: FeatureSet) -> Self:
        """Adopt groups that have counted ``X``, and add the other users to them."""
        if self.others:
            sums = self.others[self.time].of_groups
            for group in features.groups:
                if isinstance(group, CountingGroup):
                    group._add(sums[group.names[0]], self.X.n_known)
        return replace(self, features=features)


@per_object
def _kept_with(X: Sequences) -> dict[bytes, Histories]:
    return {}


def _kept_histories(X: Sequences, queries: Queries) -> Histories:
    """Return `Histories`, of which the first few chunks are kept while ``X`` lives."""
    kept, key = _kept_with(X), np.append(queries.start, queries.stop).tobytes()
    histories = kept.get(key) or Histories(X, queries)
    return kept.setdefault(key, histories) if len(kept) < _CHUNKS_KEPT else histories


class Retriever:
    """Reads the histories of some queries once, to retrieve and describe their candidates.

    No history may be empty. Only its last ``max_history`` check-ins are read, but all
    of it counts for what its user may be shown. ``among`` has the only POIs that will be
    described, if those are known. The histories of a ``recurring`` question are kept with
    the sequences, for the next time.

    Examples
    --------
    >>> from poiest import CheckinSequencer, make_checkins
    >>> X = CheckinSequencer().fit_transform(make_checkins(20, 50, 600))
    >>> retriever = Retriever(Snapshot.of(X), X.queries_after())
    >>> found = retriever.shortlist()
    >>> batch = retriever.batch(found.query, found.poi)
    >>> len(batch.queries), bool((batch.place >= 0).any())
    (20, True)
    """

    def __init__(
        self,
        known: Snapshot,
        queries: Queries,
        max_history: int | None = None,
        among: np.ndarray | None = None,
        recurring: bool = False,
    ) -> None:
        self.X, self.crowd, self.features = known.X, known.crowd, known.features
        self.queries = self.recent = queries
        if max_history is not None and np.count_nonzero(queries.length > max_history):
            self.recent = queries.latest(max_history)
        self.histories = (_kept_histories if recurring else Histories)(
            self.X, self.recent
        )
        self.similarity = Similarity(self.histories, self.crowd, among)

    def shortlist(self, *also: np.ndarray) -> Shortlist:
        """Retrieve eligible POIs; ``also`` proposes more, as (query, POI) keys."""
        proposals = propose(self.X.pois, self.histories, self.crowd, self.similarity)
        return shortlist(self.X, self.queries, [*proposals, *also], self.similarity)

    def new_places(self, *also: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (query, POI) pairs of a `shortlist` that would be first visits."""
        found = self.shortlist(*also)
        new = ~self.X.has_visited(self.queries, found.query, found.poi)
        return found.query[new], found.poi[new]

    def batch(
        self, query: np.ndarray, poi: np.ndarray, **fields: Any
    ) -> CandidateBatch:
        """Return any (query, POI) pairs, sorted by query, as feature groups read them."""
        place = self.histories.places.find(query, poi)
        known = self.histories, self.crowd, self.similarity
        return CandidateBatch(self.X, self.recent, query, poi, place, *known, **fields)

    def describe(self, query: np.ndarray, poi: np.ndarray) -> Features:
        """Return the features of such pairs."""
        return self.features.transform(self.batch(query, poi))
