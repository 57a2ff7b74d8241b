"""Ranking metrics of held-out check-ins."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar

from poiest._data.sequences import Sequences
from poiest._inference.ranking import ndcg, queries_to_score, target_ranks
from poiest._primitives.arrays import pair_key
from poiest._primitives.limits import MAX_NEGATIVES
from poiest._steps import steps_of


def metric_function(name: str) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from ranks to each target's value of a named metric."""
    if name == "mrr":
        return np.reciprocal
    match = re.fullmatch(r"(hit|recall|ndcg)@([1-9][0-9]*)", str(name))
    if match is None:
        raise ValueError(
            f"Unknown metric {name!r}. Use 'mrr', or 'hit@k', 'recall@k' or 'ndcg@k' "
            "with a k of 1 or more."
        )
    k = int(match[2])
    return (
        partial(ndcg, k=k) if match[1] == "ndcg" else lambda ranks: 1.0 * (ranks <= k)
    )


def rank_targets(
    model: Any,
    test: Any,
    *,
    negatives: int | None = None,
    query_time: bool = False,
    random_state: int = 0,
) -> pd.DataFrame:
    """Return the rank of each held-out check-in, for metrics of your own.

    Parameters
    ----------
    model, test, negatives, query_time, random_state
        As for `evaluate`.

    Returns
    -------
    ranks : DataFrame
        One row for each row of ``test``: ``user``, ``rank`` (from 1; inf if the model
        cannot recommend the POI) and ``revisit`` (whether the history has the POI).

    Examples
    --------
    >>> from poiest import make_baseline, make_checkins, rank_targets, split_last
    >>> train, test = split_last(make_checkins(20, 50, 600))
    >>> rank_targets(make_baseline("popular").fit(train), test).shape
    (20, 3)
    """
    if negatives is not None:
        check_scalar(negatives, "negatives", Integral, min_val=1, max_val=MAX_NEGATIVES)
    check_scalar(random_state, "random_state", Integral, min_val=0)
    steps = steps_of(model)
    X = steps.transform(test)
    queries = queries_to_score(X, query_time)
    ranks = target_ranks(steps.model.score_pois, X, queries, negatives, random_state)
    columns = {
        "user": X.users.take(queries.user),
        "rank": ranks,
        "revisit": _revisit(X),
    }
    same_rows = isinstance(test, pd.DataFrame) and len(test) == len(ranks)
    return pd.DataFrame(columns, index=test.index if same_rows else None)


def _revisit(X: Sequences) -> np.ndarray:
    return pd.Index(pair_key(X.owner, X.poi)).duplicated()[X.queries.stop]


def evaluate(
    model: Any,
    test: Any,
    k: int | Iterable[int] = (1, 5, 10),
    negatives: int | None = None,
    query_time: bool = False,
    *,
    breakdown: bool = False,
    random_state: int = 0,
) -> pd.Series:
    """Measure how well a fitted model ranks held-out check-ins.

    Each row of ``test`` is a target, predicted from its user's fitted check-ins and
    earlier test rows. Revisits count, a POI that the model cannot recommend is a miss,
    and ties are broken as `predict_topk` breaks them.

    Parameters
    ----------
    model : Pipeline or search
    test : DataFrame
        Check-ins, none older than a fitted one of the same user.
    k : int or list of int, default=(1, 5, 10)
        Cut-offs.
    negatives : int, default=None
        Rank against this many POIs drawn from those outside the history, rather than
        against all. The figures are far higher and cannot be compared with full ones.
    query_time : bool, default=False
        Tell the model each target's time.
    breakdown : bool, default=False
        Add every entry again for revisits alone and for first visits alone, under
        keys such as ``revisit_ndcg@10`` and ``first_visit_ndcg@10``.
    random_state : int, default=0
        Seeds the negatives. Models fitted on the same rows meet the same ones.

    Returns
    -------
    metrics : Series
        ``hit@k`` (which is Recall@k), ``ndcg@k``, ``mrr`` and ``n_targets``.

    Examples
    --------
    >>> from poiest import evaluate, make_baseline, make_checkins, split_last
    >>> train, test = split_last(make_checkins(20, 50, 600))
    >>> evaluate(make_baseline("frequency").fit(train), test, k=10).index.tolist()
    ['hit@10', 'ndcg@10', 'mrr', 'n_targets']
    """
    cuts = list(k) if isinstance(k, Iterable) else [k]
    for cut in cuts:
        check_scalar(cut, "k", Integral, min_val=1)
    names = [f"{metric}@{cut}" for metric in ("hit", "ndcg") for cut in cuts] + ["mrr"]
    ranked = rank_targets(
        model,
        test,
        negatives=negatives,
        query_time=query_time,
        random_state=random_state,
    )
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
    return pd.Series(result, dtype=float)


@dataclass(frozen=True)
class _Scorer:
    metrics: str | tuple[str, ...]
    options: dict[str, Any]

    def __call__(self, model: Any, X: Any, y: None = None) -> float | dict[str, float]:
        ranks = rank_targets(model, X, **self.options)["rank"].to_numpy()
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
    random_state: int = 0,
) -> Callable[..., Any]:
    """Return a scorer for ``scoring=`` in scikit-learn's searches and cross-validation.

    Parameters
    ----------
    metrics : str or list of str, default="ndcg@10"
        "mrr", "hit@k", "recall@k" or "ndcg@k". A list is computed from one ranking;
        name one of them in the search's ``refit``.
    negatives, query_time, random_state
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
    options = {"negatives": negatives, "query_time": query_time}
    return _Scorer(names, options | {"random_state": random_state})
