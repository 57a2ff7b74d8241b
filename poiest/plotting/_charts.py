"""Charts of training, comparisons and searches."""

from typing import Any

import numpy as np
import pandas as pd

from poiest._api.steps import steps_of
from poiest.exceptions import InputError
from poiest.plotting._canvas import axes
from poiest.recommenders import STRATEGIES


def plot_training(model: Any, *, ax: Any = None) -> Any:
    """Plot the training loss and the validation NDCG@10 by epoch.

    Parameters
    ----------
    model : Pipeline or search
        Fitted, with a network.
    ax : matplotlib Axes, default=None

    Returns
    -------
    ax : matplotlib Axes

    Examples
    --------
    >>> from poiest import make_checkins, make_sanst, plot_training
    >>> ax = plot_training(make_sanst(dim=8, max_epochs=2).fit(make_checkins(20, 50, 600)))
    """
    recommender = steps_of(model, object).model
    if not hasattr(recommender, "net_") or not recommender.net_.history:
        raise InputError(
            f"This {type(recommender).__name__} trained no network to plot."
        )
    history = pd.DataFrame(list(recommender.net_.history))
    ax = axes(ax)
    lines = ax.plot(
        history["epoch"], history["train_loss"], ".-", label="training loss"
    )
    ax.set(xlabel="epoch", ylabel="training loss")
    ax.xaxis.get_major_locator().set_params(integer=True)
    if "valid_ndcg" in history:
        label = "validation NDCG@10"
        right = ax.twinx()
        lines += right.plot(
            history["epoch"], history["valid_ndcg"], "C1.-", label=label
        )
        right.set_ylabel(label)
        right.spines["top"].set_visible(ax.spines["top"].get_visible())
    ax.legend(handles=lines, loc="lower center")
    return ax


def plot_comparison(
    table: pd.DataFrame, metric: str = "ndcg@10", *, ax: Any = None
) -> Any:
    """Plot a `compare` table's figures with their intervals; counting is grey.

    Parameters
    ----------
    table : DataFrame
    metric : str, default="ndcg@10"
        One of the table's metrics, or "gain".
    ax : matplotlib Axes, default=None

    Returns
    -------
    ax : matplotlib Axes

    Examples
    --------
    >>> from poiest import compare, make_checkins, plot_comparison, split_last
    >>> ax = plot_comparison(compare({}, *split_last(make_checkins(20, 50, 600))))
    """
    offered = [name for name in table if f"{name}_low" in table]
    if metric not in offered:
        raise InputError(f"metric must be one of {offered}, got {metric!r}.")
    table, ax = table.sort_values(metric), axes(ax)
    rows = np.arange(len(table))
    kinds = [str(name).partition(" (")[0] for name in table.index]
    colours = ["0.55" if kind in STRATEGIES else "C0" for kind in kinds]
    ax.hlines(rows, table[f"{metric}_low"], table[f"{metric}_high"], colors=colours)
    ax.scatter(table[metric], rows, c=colours, zorder=3)
    ax.set_yticks(rows, labels=table.index.astype(str), parse_math=False)
    sampled = table.get("sampled_negatives")
    protocol = "" if sampled is None else f", {sampled.max():.0f} sampled negatives"
    ax.set_xlabel(metric + protocol)
    ax.grid(axis="x", color="0.92")
    return ax


def plot_search(
    search: Any, param: str, *, metric: str | None = None, ax: Any = None
) -> Any:
    """Plot a search's mean test score by one parameter: all candidates, and the best.

    Parameters
    ----------
    search : GridSearchCV or RandomizedSearchCV
        Fitted.
    param : str
        Such as "model__dim".
    metric : str, default=None
        Which of several scorers; by default the one in ``refit``.
    ax : matplotlib Axes, default=None

    Returns
    -------
    ax : matplotlib Axes

    Examples
    --------
    >>> from sklearn.model_selection import GridSearchCV
    >>> from poiest import LeaveLastOut, make_baseline, make_checkins, plot_search
    >>> search = GridSearchCV(
    ...     make_baseline("ucf"), {"model__n_neighbours": [1, 5]}, cv=LeaveLastOut())
    >>> ax = plot_search(search.fit(make_checkins(20, 50, 600)), "model__n_neighbours")
    """
    if not hasattr(search, "cv_results_"):
        raise InputError(
            "Expected a fitted search, such as GridSearchCV(...).fit(train)."
        )
    results = search.cv_results_
    metric = metric or (search.refit if search.multimetric_ else "score")
    for name, value, prefix in [
        ("param", param, "param_"),
        ("metric", metric, "mean_test_"),
    ]:
        offered = [
            key.removeprefix(prefix) for key in results if key.startswith(prefix)
        ]
        if value not in offered:
            raise InputError(f"{name} must be one of {offered}, got {value!r}.")
    tried = [i for i, given in enumerate(results["params"]) if param in given]
    values = [results["params"][i][param] for i in tried]
    numeric = all(isinstance(value, int | float | np.number) for value in values)
    place, labels = pd.factorize(
        pd.Index(values if numeric else map(str, values)), sort=numeric
    )
    scores = pd.Series(results[f"mean_test_{metric}"][tried])
    ax = axes(ax)
    ax.plot(place, scores, "o", color="0.7", label="candidates")
    ax.plot(scores.groupby(place).max(), "o-", label="best")
    ax.set_xticks(range(len(labels)), labels=labels.astype(str), parse_math=False)
    ax.set(xlabel=param, ylabel=f"mean test {metric}")
    ax.legend()
    return ax
