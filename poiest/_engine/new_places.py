"""Judging lists of new places by the first visits that followed them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from poiest._data.queries import Conditions, Queries
from poiest._data.sequences import Sequences
from poiest._engine.ranking import Ranker, Ranking, ndcg, top_k
from poiest._primitives.arrays import rank_in_run, run_offsets, starts_run
from poiest._primitives.distinct import DistinctInRuns
from poiest.exceptions import Argument, InputError


class NewPlaceRanks(NamedTuple):
    """One list for each user who went to new places, and where those stand in it."""

    queries: Queries
    lists: Ranking
    query: np.ndarray  # (n_new_places,) sorted
    rank: np.ndarray  # (n_new_places,) from 1, or inf

    def metric(self, kind: str, k: int) -> np.ndarray:
        """Return each list's "hit", "recall" or "ndcg" at a cut-off."""
        n_new = np.bincount(self.query, minlength=len(self.queries))
        if kind == "ndcg":
            ideal = ndcg(rank_in_run(self.query) + 1, k)
            return np.bincount(self.query, ndcg(self.rank, k)) / np.bincount(
                self.query, ideal
            )
        found = np.bincount(self.query, self.rank <= k)
        return np.minimum(found, 1) if kind == "hit" else found / n_new


def refuse_row_options(**options: Any) -> None:
    """Refuse the options that were given, which speak of single held-out rows."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise InputError(
                [
                    Argument(name),
                    " is about single check-ins, but new places are judged by one list "
                    "for each user.",
                ],
                "Leave it out, or use rank_targets to rank each row.",
                parameter=name,
            )


def rank_new_places(
    model: Ranker, X: Sequences, rows: Queries, k: int, *, known_only: bool = False
) -> NewPlaceRanks:
    """Ask for k new places for each user, as of just before their first held-out row.

    ``rows`` has a query for each such row. ``known_only`` leaves out the users and the
    POIs that have no fitted check-ins.
    """
    rows = rows[np.argsort(rows.stop)]
    starts = np.flatnonzero(starts_run(rows.user))
    poi = X.poi[rows.stop]
    is_new = ~X.has_visited(rows, np.arange(len(rows)), poi)
    if known_only:
        is_new &= (X.user_codes[rows.user] >= 0) & (X.pois.count[poi] > 0)
    users, query = np.unique(rows.user[is_new], return_inverse=True)
    queries = rows[starts[rows.user[starts].searchsorted(users)]]
    conditions = queries.conditions or Conditions.of(len(queries))
    only_new = replace(conditions, exclude_visited=np.ones(len(queries), dtype=bool))
    queries = replace(queries, conditions=only_new)
    lists = top_k(model, X, queries, k)
    entries = DistinctInRuns(run_offsets(lists.query, len(queries)), lists.poi)
    ranks = np.append(rank_in_run(lists.query) + 1, np.inf)
    return NewPlaceRanks(queries, lists, query, ranks[entries.find(query, poi[is_new])])
