"""Ranking metrics of held-out check-ins."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from poiest._engine.new_places import refuse_row_options
from poiest._primitives.parameters import BOOLEAN, check_parameter
from poiest.metrics._diagnostics import diagnose
from poiest.metrics._discovery import evaluate_new_places, ranks_new_places
from poiest.metrics._names import metric_function, read_cuts
from poiest.metrics._protocol import EvaluationProtocol
from poiest.metrics._ranks import checked_options, held_out, ranks_of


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
