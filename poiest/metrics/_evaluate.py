"""Ranking metrics of held-out check-ins, also for scikit-learn's searches."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from poiest._engine.eligibility import is_eligible
from poiest._engine.ranking import top_k
from poiest._engine.targets import NO_SCORE, refuse_row_options
from poiest._primitives.arrays import rank_in_run
from poiest._primitives.geo import distance_km
from poiest._primitives.parameters import BOOLEAN, check_parameter
from poiest.metrics._discovery import evaluate_new_places, new_place_metrics
from poiest.metrics._protocol import EvaluationProtocol
from poiest.metrics._ranks import (
    Targets,
    checked_options,
    held_out,
    metric_function,
    ranks_new_places,
    ranks_of,
    read_cuts,
    read_metrics,
)

_BINS = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9])


def diagnose(targets: Targets, cuts: Sequence[int]) -> dict[str, float]:
    """Return the figures of ``evaluate(..., diagnostics=True)``."""
    model, X, queries, _ = targets
    pois, truth = X.pois, X.poi[queries.stop]
    query, poi, score = top_k(model, X, queries, max(cuts))
    place = rank_in_run(query)
    counts = np.sort(pois.known.count)
    percentile = counts.searchsorted(pois.count) / len(counts)
    figures = {}
    for k in cuts:
        shown = poi[place < k]
        coverage = pois.public[np.unique(shown)].sum() / max(pois.public.sum(), 1)
        figures[f"coverage@{k}"] = coverage
        bias = _mean(percentile[shown]) - _mean(percentile[truth])
        figures[f"popularity_bias@{k}"] = bias
    best, wanted = poi[place == 0], truth[query[place == 0]]
    km = distance_km(pois.xyz[best], pois.xyz[wanted])
    figures["median_distance_km"] = pd.Series(km).median()
    if pois.has("category"):
        right = np.zeros(len(truth), dtype=bool)
        right[query[place == 0]] = pois.category[best] == pois.category[wanted]
        figures["category_accuracy"] = _mean(right[pois.category[truth] >= 0])
    if model.gives_probabilities:
        # A probability assumes that the visit is to a POI that may be shown.
        meets = is_eligible(X, queries, np.arange(len(truth)), truth)[query]
        query, poi, score, place = query[meets], poi[meets], score[meets], place[meets]
        for k in cuts:
            figures[f"expected_hit@{k}"] = score[place < k].sum() / len(truth)
        excess = np.bincount(_BINS.searchsorted(score), score - (poi == truth[query]))
        figures["calibration_error"] = np.abs(excess).sum() / max(len(score), 1)
    return figures


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


def evaluate(
    model: Any,
    test: Any,
    k: int | Iterable[int] = (1, 5, 10),
    negatives: int | None = None,
    query_time: bool = False,
    *,
    protocol: EvaluationProtocol | None = None,
    validation: Any = None,
    breakdown: bool = False,
    diagnostics: bool = False,
    random_state: int = 0,
    **conditions: Any,
) -> pd.Series:
    """Measure how well a fitted model ranks held-out check-ins.

    Each row of ``test`` is a target, predicted from its user's fitted check-ins and
    earlier test rows, and ranked as `predict_topk` ranks. Revisits count. A POI that
    the model cannot recommend, or that the conditions rule out, is a miss.

    A discovery model instead gives each user one list, which is judged against all of
    their new places. Its figures are ``hit@k``, ``recall@k``, ``ndcg@k``, ``n_users``
    and ``n_targets``, and its diagnostics ``coverage@k`` and ``most_shown@k``.

    A bundle is judged by its ``next_place`` or, if it has none, by its ``new_places``.
    `Pipeline.part` gives any other part to judge.

    Parameters
    ----------
    model : Pipeline or search
    test : DataFrame
        Check-ins that the model was not fitted on, none older than a fitted one of
        the same user.
    k : int or list of int, default=(1, 5, 10)
        Cut-offs.
    negatives : int, default=None
        Rank against this many POIs drawn from those outside the history, rather than
        against all. The figures are far higher and cannot be compared with full ones.
    query_time : bool, default=False
        Tell the model each target's time.
    protocol : EvaluationProtocol, default=None
        Makes only some of the test rows targets, or limits their histories.
    validation : DataFrame, default=None
        Check-ins that come after the fitted ones and before ``test``. They are neither
        fitted nor targets, only history.
    breakdown : bool, default=False
        Add every entry again for revisits alone and for first visits alone, under
        keys such as ``revisit_ndcg@10`` and ``first_visit_ndcg@10``.
    diagnostics : bool, default=False
        Add ``coverage@k``, the share of the public POIs that anyone is shown;
        ``popularity_bias@k``, by how much the POIs shown lie above the targets in
        their popularity's percentile, from -1 to 1; and, of the top POI,
        ``median_distance_km`` from the target and ``category_accuracy``. A model that
        gives probabilities also gets ``expected_hit@k``, the hit rate that they
        promise, and ``calibration_error``, their mean gap from the truth in ten bins.
    random_state : int, default=0
        Seeds the negatives. Models fitted on the same rows meet the same ones.
    **conditions
        ``at``, ``near``, ``radius_km``, ``spread_km``, ``where``, ``candidates``,
        ``exclude_visited``, ``exclude``, ``max_per`` and ``novelty`` as for
        `predict_topk`, and ``requests`` with a row for each row of ``test``.

    Returns
    -------
    metrics : Series
        ``hit@k`` (which is Recall@k), ``ndcg@k``, ``mrr`` and ``n_targets``. Sampled
        figures say so in the Series' name and in ``sampled_negatives``, the mean number
        that was drawn.

    Raises
    ------
    LeakError
        If the model was fitted on the targets, or on later check-ins of their users.

    See Also
    --------
    compare : Several models beside counting, with intervals.
    rank_targets : Each target's rank.

    Examples
    --------
    >>> from poiest import evaluate, make_baseline, make_checkins, split_last
    >>> train, test = split_last(make_checkins(20, 50, 600))
    >>> evaluate(make_baseline("frequency").fit(train), test, k=10).index.tolist()
    ['hit@10', 'ndcg@10', 'mrr', 'n_targets']
    """
    check_parameter("breakdown", breakdown, BOOLEAN)
    check_parameter("diagnostics", diagnostics, BOOLEAN)
    cuts = read_cuts(k)
    names = [f"{metric}@{cut}" for metric in ("hit", "ndcg") for cut in cuts] + ["mrr"]
    options = checked_options(query_time, protocol, validation, conditions)
    if ranks_new_places(model):
        refuse_row_options(breakdown=bool(breakdown))
        options |= {"negatives": negatives}
        return evaluate_new_places(model, test, cuts, diagnostics, **options)
    targets = held_out(model, test, **options)
    ranked = ranks_of(targets, negatives, random_state)
    groups = {"": ranked}
    if breakdown:
        groups["revisit_"] = ranked[ranked["revisit"]]
        groups["first_visit_"] = ranked[~ranked["revisit"]]
    result = {}
    for prefix, group in groups.items():
        ranks = group["rank"].to_numpy()
        for name in names:
            mean = metric_function(name)(ranks).mean() if len(ranks) else np.nan
            result[prefix + name] = mean
        result[prefix + "n_targets"] = len(ranks)
    if diagnostics:
        result |= diagnose(targets, cuts or [1])
    if negatives is None:
        return pd.Series(result, dtype=float)
    result["sampled_negatives"] = ranked["sampled_negatives"].mean()
    return pd.Series(result, dtype=float, name=f"sampled, {negatives:,} negatives")


@dataclass(frozen=True)
class _RankingScorer:
    metrics: str | tuple[str, ...]
    negatives: int | None
    random_state: int
    options: dict[str, Any]

    def __call__(self, model: Any, X: Any, y: None = None) -> float | dict[str, float]:
        names = [self.metrics] if isinstance(self.metrics, str) else self.metrics
        scores = dict.fromkeys(names, NO_SCORE)
        options: dict[str, Any] = self.options | {"for_score": True}
        if ranks_new_places(model):
            options["negatives"] = self.negatives
            users, _ = new_place_metrics(model, X, names, **options)
            scores |= {name: float(users[name].mean()) for name in names if len(users)}
        elif len((targets := held_out(model, X, **options)).queries):
            ranked = ranks_of(targets, self.negatives, self.random_state)
            for name in names:
                values = metric_function(name)(ranked["rank"].to_numpy())
                scores[name] = float(values.mean())
        return scores[self.metrics] if isinstance(self.metrics, str) else scores


def ranking_scorer(
    metrics: str | Iterable[str] = "ndcg@10",
    *,
    negatives: int | None = None,
    query_time: bool = False,
    protocol: EvaluationProtocol | None = None,
    validation: Any = None,
    random_state: int = 0,
    **conditions: Any,
) -> Callable[..., Any]:
    """Return a scorer for ``scoring=`` in scikit-learn's searches and cross-validation.

    As a pipeline's ``score`` does, it judges the held-out rows that follow all of their
    user's fitted ones, with the others as history, so any ``cv`` is free of leaks.

    Parameters
    ----------
    metrics : str or list of str, default="ndcg@10"
        "mrr", "hit@k", "recall@k" or "ndcg@k". A list is computed from one ranking;
        name one of them in the search's ``refit``.
    negatives, query_time, protocol, validation, random_state, **conditions
        As for `evaluate`.

    Examples
    --------
    >>> from sklearn.model_selection import cross_validate
    >>> from poiest import LeaveLastOut, make_baseline, make_checkins, ranking_scorer
    >>> scores = cross_validate(
    ...     make_baseline("markov"), make_checkins(20, 50, 600),
    ...     cv=LeaveLastOut(2), scoring=ranking_scorer(["hit@5", "mrr"]))
    >>> scores["test_hit@5"].shape
    (2,)
    """
    names = tuple(read_metrics(metrics))
    options = checked_options(query_time, protocol, validation, conditions)
    asked = metrics if isinstance(metrics, str) else names
    return _RankingScorer(asked, negatives, random_state, options)
