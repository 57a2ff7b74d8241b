"""Ranking metrics for scikit-learn's searches."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from poiest._engine.targets import NO_SCORE
from poiest.metrics._discovery import new_place_metrics, ranks_new_places
from poiest.metrics._names import metric_function, read_metrics
from poiest.metrics._protocol import EvaluationProtocol
from poiest.metrics._ranks import checked_options, held_out, ranks_of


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
            users, _ = new_place_metrics(
                model, X, names, negatives=self.negatives, **options
            )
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
    return _RankingScorer(
        metrics if isinstance(metrics, str) else names, negatives, random_state, options
    )
