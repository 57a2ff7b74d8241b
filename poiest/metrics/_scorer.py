"""Ranking metrics for scikit-learn's searches."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from poiest._engine.targets import stops_searches
from poiest.metrics._names import metric_function
from poiest.metrics._protocol import EvaluationProtocol
from poiest.metrics._ranks import held_out, ranks_of


@dataclass(frozen=True)
class _RankingScorer:
    metrics: str | tuple[str, ...]
    negatives: int | None
    random_state: int
    options: dict[str, Any]

    @stops_searches
    def __call__(self, model: Any, X: Any, y: None = None) -> float | dict[str, float]:
        # Fitted rows are allowed, for a search's return_train_score.
        targets = held_out(model, X, allow_fitted=True, **self.options)
        ranks = ranks_of(targets, self.negatives, self.random_state)["rank"].to_numpy()
        if isinstance(self.metrics, str):
            return float(metric_function(self.metrics)(ranks).mean())
        return {
            name: float(metric_function(name)(ranks).mean()) for name in self.metrics
        }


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
    names = metrics if isinstance(metrics, str) else tuple(metrics)
    for name in [names] if isinstance(names, str) else names:
        metric_function(name)
    options = {"query_time": query_time, "protocol": protocol, "validation": validation}
    return _RankingScorer(names, negatives, random_state, options | conditions)
