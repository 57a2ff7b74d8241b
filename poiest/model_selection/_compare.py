"""Several models in one table, beside the counting baselines."""

import time
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import check_scalar

from poiest._presets import make_baseline
from poiest.metrics import rank_targets
from poiest.metrics._evaluate import metric_function
from poiest.preprocessing import CheckinSequencer
from poiest.recommenders import STRATEGIES


def compare(
    models: Mapping[str, Any],
    train: Any,
    test: Any,
    *,
    metrics: Sequence[str] = ("hit@10", "ndcg@10"),
    negatives: int | None = None,
    query_time: bool = False,
    n_bootstrap: int = 1000,
    confidence: float = 0.95,
    random_state: int = 0,
) -> pd.DataFrame:
    """Fit copies of models and the four counting baselines, and tabulate their accuracy.

    Parameters
    ----------
    models : dict of name to Pipeline or search
        They are cloned, so yours stay as they are.
    train, test : DataFrame
    metrics : list of str, default=("hit@10", "ndcg@10")
        As for `ranking_scorer`. The last one orders the table and gives ``gain``.
    negatives, query_time
        As for `evaluate`.
    n_bootstrap, confidence, random_state
        As for `compare_ranks`.

    Returns
    -------
    table : DataFrame
        That of `compare_ranks` against "frequency", and ``fit_seconds``.

    Examples
    --------
    >>> from poiest import compare, make_checkins, split_last
    >>> table = compare({}, *split_last(make_checkins(50, 100, 2000)), metrics=["mrr"])
    >>> table.columns.tolist()
    ['mrr', 'mrr_low', 'mrr_high', 'gain', 'gain_low', 'gain_high', 'fit_seconds']
    """
    if not isinstance(models, Mapping):
        raise TypeError(
            "models must be a dict of names to pipelines, as in {'a': pipe}."
        )
    metrics = _check_options(metrics, n_bootstrap, confidence)
    parts = (part for model in models.values() for part in model.get_params().values())
    columns = next((p.columns for p in parts if isinstance(p, CheckinSequencer)), None)
    everything = dict(models)
    for name in STRATEGIES:
        label = f"{name} (baseline)" if name in models else name
        everything[label] = make_baseline(name).set_params(sequence__columns=columns)
    ranks, seconds = {}, {}
    for name, template in everything.items():
        start = time.perf_counter()
        model = clone(template).fit(train)
        seconds[name] = time.perf_counter() - start
        ranks[name] = rank_targets(
            model,
            test,
            negatives=negatives,
            query_time=query_time,
            random_state=random_state,
        )
    table = compare_ranks(
        ranks,
        "frequency (baseline)" if "frequency" in models else "frequency",
        metrics=metrics,
        n_bootstrap=n_bootstrap,
        confidence=confidence,
        random_state=random_state,
    )
    return table.assign(fit_seconds=pd.Series(seconds))


def compare_ranks(
    ranks: Mapping[str, pd.DataFrame | Sequence[pd.DataFrame]],
    reference: str,
    *,
    metrics: Sequence[str] = ("hit@10", "ndcg@10"),
    n_bootstrap: int = 1000,
    confidence: float = 0.95,
    random_state: int = 0,
) -> pd.DataFrame:
    """Tabulate models' ranks of the same targets, with bootstrap intervals over users.

    Parameters
    ----------
    ranks : dict of name to DataFrame, or to a list of them
        From `rank_targets`. A list, such as one for each seed, is averaged.
    reference : str
        The model that ``gain`` is measured from.
    metrics : list of str, default=("hit@10", "ndcg@10")
        The last one orders the table and gives ``gain``.
    n_bootstrap : int, default=1000
        Resamples of the users, the same for every model.
    confidence : float, default=0.95
    random_state : int, default=0

    Returns
    -------
    table : DataFrame
        One row for each model, best first. Each metric, and the paired ``gain``, has
        its interval in the columns that end in ``_low`` and ``_high``.

    Examples
    --------
    >>> import pandas as pd
    >>> from poiest import compare_ranks
    >>> old = pd.DataFrame({"user": [1, 2], "rank": [2.0, 2.0]})
    >>> table = compare_ranks({"old": old, "new": old.assign(rank=1.0)}, "old", metrics=["mrr"])
    >>> table["gain"].to_dict()
    {'new': 0.5, 'old': 0.0}
    """
    metrics = _check_options(metrics, n_bootstrap, confidence)
    if reference not in ranks:
        raise ValueError(f"reference must be one of {list(ranks)}, got {reference!r}.")
    runs = {k: [v] if isinstance(v, pd.DataFrame) else v for k, v in ranks.items()}
    users = runs[reference][0]["user"].to_numpy()
    if not all(
        np.array_equal(run["user"], users) for some in runs.values() for run in some
    ):
        raise ValueError(
            "The ranks are not of the same targets. Use one test table for all."
        )
    user, distinct = pd.factorize(users)

    def total(name: str, metric: str) -> np.ndarray:
        values = [
            metric_function(metric)(run["rank"].to_numpy(float)) for run in runs[name]
        ]
        return np.bincount(user, np.mean(values, axis=0))

    totals = np.array([[total(name, metric) for metric in metrics] for name in runs])
    gains = totals[:, -1:] - total(reference, metrics[-1])
    totals = np.concatenate([totals, gains], axis=1)  # (models, metrics + 1, users)
    targets, rng = np.bincount(user), np.random.default_rng(random_state)
    means = []
    for _ in range(n_bootstrap):
        copies = np.bincount(
            rng.integers(len(distinct), size=len(distinct)), minlength=len(distinct)
        )
        means.append(totals @ copies / (targets @ copies))
    low, high = np.quantile(means, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0)
    mean = totals.sum(axis=2) / len(user)
    columns = {
        name + suffix: values[:, i]
        for i, name in enumerate([*metrics, "gain"])
        for suffix, values in [("", mean), ("_low", low), ("_high", high)]
    }
    table = pd.DataFrame(columns, index=pd.Index(list(runs), name="model"))
    return table.sort_values(metrics[-1], ascending=False, kind="stable")


def _check_options(
    metrics: Sequence[str], n_bootstrap: int, confidence: float
) -> list[str]:
    check_scalar(n_bootstrap, "n_bootstrap", Integral, min_val=1, max_val=1_000_000)
    check_scalar(
        confidence,
        "confidence",
        Real,
        min_val=0,
        max_val=1,
        include_boundaries="neither",
    )
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    if not names:
        raise ValueError("metrics is empty. Name one, such as 'ndcg@10'.")
    for name in names:
        metric_function(name)
    return names
