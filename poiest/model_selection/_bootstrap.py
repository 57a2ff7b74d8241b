"""Models' ranks in one table, with intervals."""

from collections.abc import Mapping, Sequence
from itertools import chain
from numbers import Integral, Real

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable

from poiest._primitives.arrays import pair_key
from poiest._primitives.parameters import Interval, check_parameter
from poiest.exceptions import InputError
from poiest.metrics import metric_function, read_metrics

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
    first = runs[reference][0]
    check_same_protocol(first, list(chain(*runs.values())))

    def values(some: Sequence[pd.DataFrame]) -> pd.DataFrame:
        ranks = np.array([run["rank"].to_numpy(float) for run in some])
        means = {metric: metric_function(metric)(ranks).mean(0) for metric in metrics}
        return first[["user"]].assign(**means)

    tables = {name: values(some) for name, some in runs.items()}
    table = compare_values(
        tables, reference, metrics, n_bootstrap, confidence, random_state
    )
    if _SAMPLED in first:
        table[_SAMPLED] = first[_SAMPLED].mean()
    return table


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
    low, high = _interval(
        totals, np.bincount(unit), n_bootstrap, confidence, random_state
    )
    mean = totals.sum(axis=2) / len(unit)
    columns = {
        name + suffix: values[:, i]
        for i, name in enumerate([*metrics, "gain"])
        for suffix, values in [("", mean), ("_low", low), ("_high", high)]
    }
    table = pd.DataFrame(columns, index=pd.Index(list(tables), name="model"))
    return table.sort_values(metrics[-1], ascending=False, kind="stable")


def check_same_protocol(first: pd.DataFrame, runs: Sequence[pd.DataFrame]) -> None:
    """Refuse ranks that cannot be paired with the first."""
    if not all(np.array_equal(run["user"], first["user"]) for run in runs):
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
