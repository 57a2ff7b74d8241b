"""Judging one list for each user, against all the new places that they went to."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from poiest._data.sequences import Queries, Sequences
from poiest._engine.targets import NewPlaceRanks, rank_new_places, refuse_row_options
from poiest._primitives.arrays import rank_in_run
from poiest._primitives.selection import best_in_runs
from poiest.exceptions import InputError
from poiest.metrics._protocol import EvaluationProtocol
from poiest.metrics._ranks import avoids_routine, held_out
from poiest.recommenders import BaseRecommender

_EASE_POIS, _EASE_PENALTY = 6_000, 300.0


class MostVisitors(BaseRecommender):
    """The baseline that offers everyone the POIs with most visitors."""

    _fits_a_catalogue_alone = True

    def score_pois(self, X: Sequences, queries: Queries) -> np.ndarray:
        return np.tile(np.log1p(X.pois.known.visitors), (len(queries), 1))


class EASE(BaseRecommender):
    """The baseline that regresses who went to each POI on who went to the others.

    Its weights are a square matrix, so it ranks only the POIs with most visitors.

    References
    ----------
    Steck (2019). Embarrassingly shallow autoencoders for sparse data. WWW.
    """

    def _fit(self, X: Sequences) -> None:
        self.pois_ = best_in_runs(np.array([0, X.n_known]), X.pois.visitors, _EASE_POIS)
        visited = self._visited(X, X.queries_after())
        gram = (visited.T @ visited).toarray()
        gram[np.diag_indices_from(gram)] += _EASE_PENALTY
        inverse = linalg.inv(gram, overwrite_a=True)
        inverse /= -inverse.diagonal().copy()
        np.fill_diagonal(inverse, 0)
        self.weights_ = np.ascontiguousarray(inverse)

    def _visited(self, X: Sequences, queries: Queries) -> sparse.csr_array:
        query, poi = X.visited(queries)
        column = pd.Index(self.pois_).get_indexer(poi)
        pairs = query[column >= 0], column[column >= 0]
        ones = np.ones(len(pairs[0]), dtype=np.float32)
        return sparse.csr_array((ones, pairs), (len(queries), len(self.pois_)))

    def score_pois(self, X: Sequences, queries: Queries) -> np.ndarray:
        scores = np.full((len(queries), X.n_known), -np.inf)
        scores[:, self.pois_] = self._visited(X, queries) @ self.weights_
        return scores


NEW_PLACE_BASELINES = {"popularity": MostVisitors, "ease": EASE}


def new_place_metrics(
    model: Any,
    test: Any,
    names: Sequence[str],
    *,
    for_score: bool = False,
    diagnose_at: Sequence[int] = (),
    beside: Iterable[Any] = (),
    protocol: EvaluationProtocol | None = None,
    validation: Any = None,
    negatives: int | None = None,
    query_time: bool = False,
    requests: Any = None,
    **conditions: Any,
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Return a row for each user who went to a new place, and some facts of the lists.

    The columns are ``user``, the metrics named and ``n_targets``. If the model, or one
    of those ``beside`` it, avoids routine places, it is judged on the others alone.
    """
    refuse_row_options(negatives=negatives, query_time=query_time, requests=requests)
    protocol = protocol or EvaluationProtocol()
    known_only = protocol.known_only
    if protocol != EvaluationProtocol(known_only=known_only):
        refuse_row_options(protocol=protocol)
    metrics = {name: _kind_and_cut(name) for name in names}
    options = {"for_score": for_score, "validation": validation, "query_time": False}
    ranker, X, rows, _ = held_out(
        model, test, of_new_places=True, **options, **conditions
    )
    k = max([1, *(cut for _, cut in metrics.values()), *diagnose_at])
    avoids = any(map(avoids_routine, [model, *beside]))
    ranks = rank_new_places(
        ranker, X, rows, k, known_only=known_only, avoid_routine=avoids
    )
    if not (len(ranks.rank) or for_score):
        raise InputError(
            "No held-out check-in is at a place that is new to its user"
            f"{' and not routine' * avoids}.",
            "Hold out more, as split_by_time does.",
            parameter="test",
        )
    columns = {name: ranks.metric(kind, cut) for name, (kind, cut) in metrics.items()}
    users = {"user": X.users.take(ranks.queries.user)}
    table = pd.DataFrame(users | columns | {"n_targets": np.bincount(ranks.query)})
    facts = [fact for cut in diagnose_at for fact in _diagnose(X, ranks, cut).items()]
    return table, dict(facts)


def evaluate_new_places(
    model: Any, test: Any, cuts: Sequence[int], diagnostics: bool, **options: Any
) -> pd.Series:
    """Return what `evaluate` does for a model of new places."""
    names = [f"{kind}@{cut}" for kind in ("hit", "recall", "ndcg") for cut in cuts]
    diagnose_at = cuts if diagnostics else ()
    table, facts = new_place_metrics(
        model, test, names, diagnose_at=diagnose_at, **options
    )
    sizes = {"n_users": len(table), "n_targets": table["n_targets"].sum()}
    figures = {name: table[name].mean() for name in names} | sizes | facts
    return pd.Series(figures, dtype=float, name="new places")


def _kind_and_cut(name: str) -> tuple[str, int]:
    kind, _, cut = name.partition("@")
    if not cut:
        raise InputError(
            f"A list of new places has no {name}.",
            "Use 'hit@k', 'recall@k' or 'ndcg@k'.",
            parameter="metrics",
        )
    return kind, int(cut)


def _diagnose(X: Sequences, ranks: NewPlaceRanks, k: int) -> dict[str, float]:
    """Return the share of public POIs shown, and of lists with the most shown POI."""
    is_shown = rank_in_run(ranks.lists.query) < k
    shown = np.bincount(ranks.lists.poi[is_shown], minlength=1)
    return {
        f"coverage@{k}": np.count_nonzero(shown) / max(X.pois.known.public.sum(), 1),
        f"most_shown@{k}": shown.max() / len(ranks.queries),
    }
