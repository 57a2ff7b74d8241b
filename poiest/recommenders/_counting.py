"""Baselines that only count."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy import sparse

from poiest._data.sequences import Change, Queries, Removal, Sequences
from poiest._engine.candidates import Candidates, popularity_plus
from poiest._engine.crowd import count_moves
from poiest._primitives.arrays import offsets_of
from poiest._primitives.distinct import DistinctInRuns
from poiest._primitives.parameters import POSITIVE, RANDOM_STATE
from poiest._primitives.tally import Tally
from poiest.exceptions import InputError
from poiest.recommenders._base import BaseRecommender

STRATEGIES = ("popular", "frequency", "recency", "markov")


@dataclass(eq=False, repr=False)
class CountingRecommender(BaseRecommender):
    """Rank by counting; what the count leaves tied goes by popularity.

    It cannot use the time of the question, ``at``. "frequency" and "recency" read the
    whole history and can recommend a POI first seen in it.

    Parameters
    ----------
    strategy : {"popular", "frequency", "recency", "markov"}, default="frequency"
        Rank by everyone's check-ins; by the user's own; by the user's latest visit;
        or by how often anyone went there straight from the user's last POI.
    half_life : float, default=None
        With "frequency": a visit counts half as much after this many later check-ins.
        A POI's share of all check-ins is added, so a long-forgotten place falls behind
        a popular one. None counts all visits alike.
    random_state : int, RandomState or None, default=None
        Unused, since counting is deterministic. Every model takes it.

    Attributes
    ----------
    transitions_ : sparse array of shape (n_pois, n_pois)
        With "markov": how often one POI followed another.
    n_pois_ : int
        The number of POIs that it knows.

    See Also
    --------
    make_baseline : Builds its pipeline.
    MobilityRecommender : Starts from these counts, and learns to improve on them.

    Examples
    --------
    >>> import pandas as pd
    >>> from poiest import make_baseline
    >>> checkins = pd.DataFrame({"user": 1, "poi": ["gym", "gym", "bar"],
    ...                          "time": [0, 60, 120], "lat": 0.0, "lon": 0.0})
    >>> make_baseline("recency").fit(checkins).predict_topk(checkins).poi.tolist()
    ['bar', 'gym']
    """

    _fits_a_catalogue_alone = True
    reads_time = False
    _allowed = {
        "strategy": [set(STRATEGIES)],
        "half_life": [*POSITIVE, None],
        "random_state": RANDOM_STATE,
    }

    strategy: str = "frequency"
    _: KW_ONLY
    half_life: float | None = None
    random_state: Any = None

    @property
    def transitions_(self) -> sparse.csr_array:
        source, target, count = self.moves_.items()
        return sparse.csr_array((count, (source, target)), (self.n_pois_, self.n_pois_))

    def _fit(self, X: Sequences) -> None:
        if self.half_life is not None and self.strategy != "frequency":
            raise InputError(
                f"half_life applies to strategy='frequency', not {self.strategy!r}.",
                "Leave it out.",
                parameter="half_life",
            )
        self.moves_ = count_moves(X) if self.strategy == "markov" else Tally()

    def _update(self, change: Change) -> None:
        if self.strategy == "markov":
            self.moves_ += count_moves(change.after) - count_moves(change.before)
        self.n_pois_ = change.after.n_known

    def _remove(self, removal: Removal) -> None:
        if removal.change is not None:
            self._update(removal.change)
            self.moves_ = self.moves_.renumbered(removal.new_code, both=True)
        elif self.strategy == "markov":
            self.moves_ = count_moves(removal.after, removal.min_people)
        self.n_pois_ = removal.after.n_known

    def score_pois(self, X: Sequences, queries: Queries) -> np.ndarray:
        """Return counts, plus a share of all check-ins that is at most 1."""
        return self._counted(X, queries).score_all(np.arange(len(queries)))

    def score_candidates(self, X: Sequences, queries: Queries) -> Candidates:
        """Score the POIs that have a count, and the most popular ones."""
        return self._counted(X, queries)

    def _counted(self, X: Sequences, queries: Queries) -> Candidates:
        if self.strategy == "popular":
            return self.score_newcomers(X, queries)
        if self.strategy == "markov":
            return popularity_plus(
                X, queries, *self.moves_.rows(X.poi[queries.stop - 1])
            )
        query, index = queries.history()
        places = DistinctInRuns(offsets_of(queries.length), X.poi[index])
        if self.strategy == "frequency":
            age = queries.stop[query] - 1 - index
            count = places.total(0.5 ** (age / (self.half_life or np.inf)))
        else:
            count = np.zeros(len(places))
            np.maximum.at(count, places.entry, index - queries.start[query] + 2.0)
            count -= X.pois.share[places.code]  # no two visits tie
        return popularity_plus(X, queries, places.run, places.code, count)
