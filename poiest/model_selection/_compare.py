"""Several models in one table, beside the counting baselines."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from poiest._primitives.parameters import BOOLEAN, check_parameter
from poiest._primitives.step import leaves
from poiest.exceptions import InputError
from poiest.metrics import (
    NEW_PLACE_BASELINES,
    EvaluationProtocol,
    checked_options,
    diagnose,
    held_out,
    new_place_metrics,
    ranks_new_places,
    ranks_of,
    read_cuts,
)
from poiest.model_selection._bootstrap import (
    check_options,
    check_reference,
    check_same_protocol,
    compare_ranks,
    compare_values,
)
from poiest.pipeline import Pipeline
from poiest.preprocessing import CheckinSequencer
from poiest.recommenders import STRATEGIES, CountingRecommender


def compare(
    models: Mapping[str, Any],
    train: Any,
    test: Any,
    *,
    k: int | Iterable[int] = 10,
    metrics: Sequence[str] | None = None,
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

    If one is a discovery model, all are judged as `evaluate` judges that, by a list of
    new places for each user. The baselines are then "popularity", which is the default
    ``reference``, and "ease".

    Parameters
    ----------
    models : dict of name to Pipeline or search
        They are cloned, so yours stay as they are. The baselines get the first one's
        sequencer, with its columns and catalogue.
    train, test : DataFrame
    k : int or list of int, default=10
        Cut-offs, for the default ``metrics`` and for ``diagnostics``.
    metrics : list of str, default=None
        As for `ranking_scorer`; by default ``hit@k`` and then ``ndcg@k`` for each ``k``.
        The last one orders the table and gives ``gain``.
    reference : str, default=None
        The model or baseline that ``gain`` is measured from; by default "frequency".
    negatives, query_time, protocol, validation, **conditions
        As for `evaluate`.
    diagnostics : bool, default=False
        Add the diagnostics of `evaluate`, as the last columns.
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
    if not isinstance(models, Mapping) or not all(
        isinstance(model, BaseEstimator) for model in models.values()
    ):
        problem = "models is not a dict of names to pipelines."
        raise InputError(problem, "Write it as {'a': pipe}.", parameter="models")
    check_parameter("diagnostics", diagnostics, BOOLEAN)
    options = checked_options(query_time, protocol, validation, conditions)
    cuts = read_cuts(k)
    if metrics is None:
        metrics = [f"{kind}@{cut}" for kind in ("hit", "ndcg") for cut in cuts]
        metrics = metrics or ["mrr"]  # which needs no cut-off, as in `evaluate`
    metrics = check_options(metrics, n_bootstrap, confidence, random_state)
    of_new_places = any(map(ranks_new_places, models.values()))
    baselines = _baselines(models, of_new_places)
    if reference is None:
        reference = list(baselines)[
            0 if of_new_places else STRATEGIES.index("frequency")
        ]
    check_reference(reference, [*models, *baselines])
    cuts = cuts if diagnostics else []
    rows, others = {}, {}
    for name, template in {**baselines, **models}.items():  # a mistake shows early
        start = time.perf_counter()
        model = clone(template).fit(train)
        others[name] = {"fit_seconds": time.perf_counter() - start}
        if of_new_places:
            rows[name], facts = new_place_metrics(
                model, test, metrics, diagnose_at=cuts, negatives=negatives, **options
            )
        else:
            targets = held_out(model, test, **options)
            rows[name] = ranks_of(targets, negatives, random_state)
            facts = diagnose(targets, cuts) if cuts else {}
            if len(rows) == 1:
                time_of_target = targets.X.time[targets.queries.stop]
                in_time_order = np.argsort(time_of_target, kind="stable")
        check_same_protocol(next(iter(rows.values())), [rows[name]])
        others[name] |= facts
    rows = {name: rows[name] for name in [*models, *baselines]}
    bootstrap: dict[str, Any] = {
        "metrics": metrics,
        "n_bootstrap": n_bootstrap,
        "confidence": confidence,
        "random_state": random_state,
    }
    if of_new_places:
        table = compare_values(rows, reference, **bootstrap)
    else:
        rows = {name: ranks.take(in_time_order) for name, ranks in rows.items()}
        table = compare_ranks(rows, reference, **bootstrap)
    return table.join(pd.DataFrame.from_dict(others, orient="index"))


def _baselines(models: Mapping[str, Any], of_new_places: bool) -> dict[str, Pipeline]:
    """Return the baselines, reading tables as the first of the models does."""
    first = next(iter(models.values()), None)
    steps = leaves(getattr(first, "estimator", first))
    ends = [i + 1 for i, step in enumerate(steps) if isinstance(step, CheckinSequencer)]
    reading = steps[: ends[0]] if ends else [CheckinSequencer()]
    named = [(f"step {i}", step) for i, step in enumerate(reading)]
    last: dict[str, Any] = {name: CountingRecommender(name) for name in STRATEGIES}
    if of_new_places:
        last = {name: kind() for name, kind in NEW_PLACE_BASELINES.items()}
    return {
        f"{name} (baseline)" if name in models else name: Pipeline(
            [*named, ("model", model)]
        )
        for name, model in last.items()
    }
