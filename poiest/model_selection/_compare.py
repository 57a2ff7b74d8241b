"""Several models in one table, beside the counting baselines."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from poiest._api.steps import leaves
from poiest.metrics import EvaluationProtocol, diagnose, held_out, ranks_of
from poiest.model_selection._bootstrap import (
    check_options,
    check_reference,
    check_same_protocol,
    compare_ranks,
)
from poiest.pipeline import Pipeline
from poiest.preprocessing import CheckinSequencer
from poiest.recommenders import STRATEGIES, CountingRecommender


def compare(
    models: Mapping[str, Any],
    train: Any,
    test: Any,
    *,
    metrics: Sequence[str] = ("hit@10", "ndcg@10"),
    reference: str | None = None,
    negatives: int | None = None,
    query_time: bool = False,
    protocol: EvaluationProtocol | None = None,
    validation: Any = None,
    diagnostics: bool = False,
    n_bootstrap: int = 1000,
    confidence: float = 0.95,
    random_state: int = 0,
    **conditions: Any,
) -> pd.DataFrame:
    """Fit copies of models and the four counting baselines, and tabulate their accuracy.

    Parameters
    ----------
    models : dict of name to Pipeline or search
        They are cloned, so yours stay as they are. The baselines get the first one's
        sequencer, with its columns and catalogue.
    train, test : DataFrame
    metrics : list of str, default=("hit@10", "ndcg@10")
        As for `ranking_scorer`. The last one orders the table and gives ``gain``.
    reference : str, default=None
        The model or baseline that ``gain`` is measured from; by default "frequency".
    negatives, query_time, protocol, validation, **conditions
        As for `evaluate`.
    diagnostics : bool, default=False
        Add the diagnostics of `evaluate` for lists of ten, as the last columns.
    n_bootstrap, confidence, random_state
        As for `compare_ranks`.

    Returns
    -------
    table : DataFrame
        That of `compare_ranks`, and ``fit_seconds``.

    See Also
    --------
    evaluate, plot_comparison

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
    metrics = check_options(metrics, n_bootstrap, confidence)
    baselines = _baselines(models)
    everything = {**models, **baselines}
    reference = (
        list(baselines)[STRATEGIES.index("frequency")]
        if reference is None
        else reference
    )
    check_reference(reference, list(everything))
    options = {"query_time": query_time, "protocol": protocol, "validation": validation}
    ranks, others = {}, {}
    for name in [*baselines, *models]:  # a mistake shows before any long fit
        start = time.perf_counter()
        model = clone(everything[name]).fit(train)
        others[name] = {"fit_seconds": time.perf_counter() - start}
        targets = held_out(model, test, **options, **conditions)
        ranks[name] = ranks_of(targets, negatives, random_state)
        check_same_protocol(ranks[next(iter(ranks))], [ranks[name]])
        if diagnostics:
            others[name] |= diagnose(targets, [10])
        if name == next(iter(baselines)):
            in_time_order = np.argsort(
                targets.X.time[targets.queries.stop], kind="stable"
            )
    table = compare_ranks(
        {name: ranks[name].take(in_time_order) for name in everything},
        reference,
        metrics=metrics,
        n_bootstrap=n_bootstrap,
        confidence=confidence,
        random_state=random_state,
    )
    return table.join(pd.DataFrame.from_dict(others, orient="index"))


def _baselines(models: Mapping[str, Any]) -> dict[str, Pipeline]:
    """Return the counting baselines, reading tables as the first of the models does."""
    first = next(iter(models.values()), None)
    steps = leaves(getattr(first, "estimator", first))
    ends = [i + 1 for i, step in enumerate(steps) if isinstance(step, CheckinSequencer)]
    reading = steps[: ends[0]] if ends else [CheckinSequencer()]
    named = [(f"step {i}", step) for i, step in enumerate(reading)]
    return {
        f"{name} (baseline)" if name in models else name: Pipeline(
            [*named, ("model", CountingRecommender(name))]
        )
        for name in STRATEGIES
    }
