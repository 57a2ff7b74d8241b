"""Several models in one table, with intervals, beside the counting baselines."""

import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable
from sklearn.base import BaseEstimator, clone

from poiest._primitives.arrays import pair_key
from poiest._primitives.parameters import BOOLEAN, Interval, check_parameter
from poiest._primitives.step import leaves
from poiest.exceptions import InputError
from poiest.metrics import (
    NEW_PLACE_BASELINES,
    EvaluationProtocol,
    checked_options,
    diagnose,
    held_out,
    metric_function,
    new_place_metrics,
    ranks_new_places,
    ranks_of,
    read_cuts,
    read_metrics,
)
from poiest.pipeline import Pipeline
from poiest.preprocessing import CheckinSequencer
from poiest.recommenders import STRATEGIES, CountingRecommender

_FEWEST_USERS, _FEWEST_BLOCKS = 10, 5
_SAMPLED = "sampled_negatives"


def compare_ranks(
    ranks: Mapping[str, pd.DataFrame | Sequence[pd.DataFrame]],
    reference: str,
    *,
    metrics: Sequence[str] = ("hit@10", "ndcg@10"),
    n_bootstrap: int = 1000,
    confidence: float = 0.95,
    random_state: int = 0,
) -> pd.DataFrame:
    """Tabulate models' ranks of the same targets, with bootstrap intervals.

    The bootstrap resamples users. With fewer than ten, it resamples blocks of each
    user's consecutive targets, which must be in time order; with fewer than five
    blocks, the intervals are NaN.

    Parameters
    ----------
    ranks : dict of name to DataFrame, or to a list of them
        From `rank_targets`. A list, such as one for each seed, is averaged.
    reference : str
        The model that ``gain`` is measured from.
    metrics : list of str, default=("hit@10", "ndcg@10")
        The last one orders the table and gives ``gain``.
    n_bootstrap : int, default=1000
        Resamples, the same for every model.
    confidence : float, default=0.95
    random_state : int, default=0

    Returns
    -------
    table : DataFrame
        One row for each model, best first. Each metric, and the paired ``gain``, has
        its interval in the columns that end in ``_low`` and ``_high``. Sampled ranks
        add ``sampled_negatives``.

    See Also
    --------
    compare : Fits the models too.

    Examples
    --------
    >>> import pandas as pd
    >>> from poiest import compare_ranks
    >>> old = pd.DataFrame({"user": [1, 2], "rank": [2.0, 2.0]})
    >>> table = compare_ranks({"old": old, "new": old.assign(rank=1.0)}, "old", metrics=["mrr"])
    >>> table["gain"].to_dict()
    {'new': 0.5, 'old': 0.0}
    """
    metrics = check_options(metrics, n_bootstrap, confidence, random_state)
    check_parameter("ranks", ranks, [Mapping])
    check_reference(reference, list(ranks))
    runs = {k: v if isinstance(v, Sequence) else [v] for k, v in ranks.items()}
    for run in chain(*runs.values()):
        check_parameter("ranks", run, [pd.DataFrame])
    check_same_protocol(list(chain(*runs.values())))
    tables = {name: _metrics_of(some, metrics) for name, some in runs.items()}
    return compare_values(
        tables, reference, metrics, n_bootstrap, confidence, random_state
    )


def _metrics_of(runs: Sequence[pd.DataFrame], metrics: Sequence[str]) -> pd.DataFrame:
    """Return a table of ranks with each target's metrics, averaged over some runs."""
    ranks = np.array([run["rank"].to_numpy(float) for run in runs])
    return runs[0].assign(**{m: metric_function(m)(ranks).mean(0) for m in metrics})


def compare_values(
    tables: Mapping[str, pd.DataFrame],
    reference: str,
    metrics: Sequence[str],
    n_bootstrap: int,
    confidence: float,
    random_state: int,
) -> pd.DataFrame:
    """Do `compare_ranks` for tables that have a ``user`` and the metrics in each row."""
    unit = _units(tables[reference]["user"])

    def total(name: str, metric: str) -> np.ndarray:
        return np.bincount(unit, tables[name][metric])

    totals = np.array([[total(name, metric) for metric in metrics] for name in tables])
    gains = totals[:, -1:] - total(reference, metrics[-1])
    totals = np.concatenate([totals, gains], axis=1)  # (models, metrics + 1, units)
    sizes = np.bincount(unit)
    low, high = _interval(totals, sizes, n_bootstrap, confidence, random_state)
    mean = totals.sum(axis=2) / len(unit)
    columns = {
        name + suffix: values[:, i]
        for i, name in enumerate([*metrics, "gain"])
        for suffix, values in [("", mean), ("_low", low), ("_high", high)]
    }
    table = pd.DataFrame(columns, index=pd.Index(list(tables), name="model"))
    if _SAMPLED in tables[reference]:
        table[_SAMPLED] = tables[reference][_SAMPLED].mean()
    return table.sort_values(metrics[-1], ascending=False, kind="stable")


def check_same_protocol(runs: Sequence[pd.DataFrame]) -> None:
    """Refuse ranks that cannot be paired."""
    if not all(np.array_equal(run["user"], runs[0]["user"]) for run in runs):
        raise InputError(
            "The ranks are not of the same targets.",
            "Use one test table and one protocol for all.",
            parameter="ranks",
        )
    if len({run[_SAMPLED].max() if _SAMPLED in run else None for run in runs}) > 1:
        raise InputError(
            "The ranks are not against the same number of sampled negatives.",
            "Sample the same number for all, or for none.",
            parameter="ranks",
        )


def _units(users: pd.Series) -> np.ndarray:
    """Return what is resampled together for each target: its user, or its block."""
    user, distinct = pd.factorize(users.to_numpy())
    if len(distinct) >= _FEWEST_USERS:
        return user
    step = pd.Series(user).groupby(user).cumcount().to_numpy()
    return pd.factorize(pair_key(user, step // int(np.ceil(len(user) ** 0.5))))[0]


def _interval(
    totals: np.ndarray,
    targets: np.ndarray,
    n_bootstrap: int,
    confidence: float,
    seed: int,
) -> np.ndarray:
    """Return the low and high ends of the means, given each unit's totals and targets."""
    n = len(targets)
    if n < _FEWEST_BLOCKS:
        return np.full((2, *totals.shape[:2]), np.nan)
    rng, means = np.random.default_rng(seed), []
    for _ in range(n_bootstrap):
        copies = np.bincount(rng.integers(n, size=n), minlength=n)
        means.append(totals @ copies / (targets @ copies))
    return np.quantile(means, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0)


def check_reference(reference: str, names: list[str]) -> None:
    """Refuse a reference that is none of the models."""
    if not is_hashable(reference) or reference not in set(names):
        raise InputError(
            f"The reference {reference!r} is none of the models.",
            f"Give one of {names}.",
            parameter="reference",
        )


def check_options(
    metrics: Sequence[str], n_bootstrap: int, confidence: float, random_state: int
) -> list[str]:
    """Check the options of a comparison, and return its metrics as a list."""
    check_parameter("n_bootstrap", n_bootstrap, [Interval(Integral, 1, 1_000_000)])
    check_parameter("confidence", confidence, [Interval(Real, 0, 1, closed="neither")])
    check_parameter("random_state", random_state, [Interval(Integral, 0)])
    return read_metrics(metrics)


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
    ``reference``, and "ease". A bundle is fitted whole, and judged by its part for the
    question of the table.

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
    given = models.values() if isinstance(models, Mapping) else [None]
    if not all(isinstance(model, BaseEstimator) for model in given):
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
        reference = "popularity" if of_new_places else "frequency"
        reference = _baseline_name(reference, models)
    check_reference(reference, [*models, *baselines])
    cuts = cuts if diagnostics else []
    rows, others = {}, {}
    for name, template in {**baselines, **models}.items():  # the quick ones first
        start = time.perf_counter()
        model = clone(template).fit(train)
        others[name] = {"fit_seconds": time.perf_counter() - start}
        if of_new_places:
            rows[name], facts = new_place_metrics(
                model,
                test,
                metrics,
                diagnose_at=cuts,
                beside=models.values(),
                negatives=negatives,
                **options,
            )
        else:
            targets = held_out(model, test, **options)
            ranks = ranks_of(targets, negatives, random_state)
            in_time_order = targets.X.time[targets.queries.stop].argsort(kind="stable")
            rows[name] = _metrics_of([ranks.take(in_time_order)], metrics)
            facts = diagnose(targets, cuts) if cuts else {}
        check_same_protocol(list(rows.values()))
        others[name] |= facts
    rows = {name: rows[name] for name in [*models, *baselines]}
    table = compare_values(
        rows, reference, metrics, n_bootstrap, confidence, random_state
    )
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
        _baseline_name(name, models): Pipeline([*named, ("model", model)])
        for name, model in last.items()
    }


def _baseline_name(name: str, models: Mapping[str, Any]) -> str:
    return f"{name} (baseline)" if name in models else name
