"""Charts of training, comparisons, searches and what the papers' models have learned."""

from typing import Any

import numpy as np
import pandas as pd

from poiest._api.people import histories
from poiest._api.steps import steps_of
from poiest._data.sequences import Sequences
from poiest._training.windows import tile, to_windows
from poiest.exceptions import InputError
from poiest.nn import group_statistic, pairwise_km, scaled_intervals
from poiest.plotting._canvas import axes
from poiest.preprocessing import RegressionSpatialClipper
from poiest.recommenders import STRATEGIES

_MOST_LABELS = 30
_SAMPLED_WINDOWS, _SAMPLED_PAIRS = 500, 10


def plot_training(model: Any, *, ax: Any = None) -> Any:
    """Plot the training loss and the validation NDCG@10 by epoch.

    Parameters
    ----------
    model : Pipeline or search
        Fitted, with a network. Of a bundle, the first part is shown.
    ax : matplotlib Axes, default=None

    Returns
    -------
    ax : matplotlib Axes

    Examples
    --------
    >>> from poiest import make_checkins, make_sanst, plot_training
    >>> ax = plot_training(make_sanst(dim=8, max_epochs=2).fit(make_checkins(20, 50, 600)))
    """
    recommender = steps_of(model, None).model
    if not hasattr(recommender, "net_") or not recommender.net_.history:
        name = type(recommender).__name__
        raise InputError(f"This {name} trained no network to plot.")
    history = pd.DataFrame(list(recommender.net_.history))
    ax, epoch = axes(ax), history["epoch"]
    lines = ax.plot(epoch, history["train_loss"], ".-", label="training loss")
    ax.set(xlabel="epoch", ylabel="training loss")
    ax.xaxis.get_major_locator().set_params(integer=True)
    if "valid_ndcg" in history:
        label = "validation NDCG@10"
        right = ax.twinx()
        lines += right.plot(epoch, history["valid_ndcg"], "C1.-", label=label)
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
    _check_offered("metric", metric, [name for name in table if f"{name}_low" in table])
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


def _check_offered(name: str, value: Any, offered: list[Any]) -> None:
    if value not in offered:
        raise InputError(f"{name} must be one of {offered}, got {value!r}.")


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
    params = [k.removeprefix("param_") for k in results if k.startswith("param_")]
    _check_offered("param", param, params)
    means = [k for k in results if k.startswith("mean_test_")]
    _check_offered("metric", metric, [k.removeprefix("mean_test_") for k in means])
    tried = [i for i, given in enumerate(results["params"]) if param in given]
    values = [results["params"][i][param] for i in tried]
    numeric = all(isinstance(value, int | float | np.number) for value in values)
    settings = pd.Index(values if numeric else map(str, values))
    place, labels = pd.factorize(settings, sort=numeric)
    scores = pd.Series(results[f"mean_test_{metric}"][tried])
    ax = axes(ax)
    ax.plot(place, scores, "o", color="0.7", label="candidates")
    ax.plot(scores.groupby(place).max(), "o-", label="best")
    ax.set_xticks(range(len(labels)), labels=labels.astype(str), parse_math=False)
    ax.set(xlabel=param, ylabel=f"mean test {metric}")
    ax.legend()
    return ax


def plot_attention(model: Any, history: Any, *, block: int = -1, ax: Any = None) -> Any:
    """Plot how much each check-in of one history attends to those up to it.

    Parameters
    ----------
    model : Pipeline or search
        A fitted STUIC-SAN, SANST or one of their variants.
    history : DataFrame
        One user's check-ins. Up to 30 are labelled by name.
    block : int, default=-1
        The attention block. Its heads are averaged.
    ax : matplotlib Axes, default=None

    Returns
    -------
    ax : matplotlib Axes

    Examples
    --------
    >>> from poiest import make_checkins, make_sanst, plot_attention
    >>> checkins = make_checkins(20, 50, 600)
    >>> model = make_sanst(dim=8, max_epochs=1).fit(checkins)
    >>> ax = plot_attention(model, checkins[checkins.user == 0].tail(12))
    """
    steps = steps_of(model, None)
    if not hasattr(steps.model, "attention"):
        raise InputError(f"{type(steps.model).__name__} has no self-attention to plot.")
    X = histories(steps, history, None)
    if len(X) != 1 or not len(X.poi):
        raise InputError("history must hold the check-ins of exactly one user.")
    blocks = steps.model.attention(X, X.queries)
    if not -len(blocks) <= block < len(blocks):
        raise InputError(f"block={block} is out of range: the model has {len(blocks)}.")
    weights = blocks[block].mean(axis=0)
    ax = axes(ax)
    shown = np.where(np.tri(len(weights)), weights, np.nan)
    image = ax.imshow(shown, cmap="Blues", vmin=0)
    ax.figure.colorbar(image, ax=ax, label="attention")
    ax.set(xlabel="attended check-in", ylabel="attending check-in")
    if len(weights) <= _MOST_LABELS:
        described = X.pois.describe(X.poi[-len(weights) :])
        ids = pd.Series(described["poi"]).astype(str)
        names = pd.Series(described.get("name", ids)).fillna(ids).str.slice(0, 24)
        style = {"labels": names, "parse_math": False, "fontsize": "small"}
        ax.set_xticks(range(len(names)), rotation=90, **style)
        ax.set_yticks(range(len(names)), **style)
    return ax


def plot_regression(model: Any, *, ax: Any = None) -> Any:
    """Plot STUIC-SAN's two regression lines over a sample of the pairs behind them.

    Parameters
    ----------
    model : Pipeline or search
        Fitted, with a `RegressionSpatialClipper`.
    ax : matplotlib Axes, default=None

    Returns
    -------
    ax : matplotlib Axes

    Examples
    --------
    >>> from poiest import make_checkins, make_stuic_san, plot_regression
    >>> model = make_stuic_san(dim=8, max_epochs=1).fit(make_checkins(20, 50, 600))
    >>> ax = plot_regression(model)
    """
    steps = steps_of(model, None)
    clippers = [s for s in steps.after if isinstance(s, RegressionSpatialClipper)]
    if not clippers:
        raise InputError("The pipeline has no RegressionSpatialClipper to plot.")
    clip, X = clippers[0], histories(steps, None, None)
    statistic, time, km = _sample_pairs(X, clip.group_by)
    time = time.clip(max=clip.longest_interval_ or np.inf)
    ax = axes(ax)
    ends = np.array([0, time.max(initial=0) or 1])
    for group, name in enumerate(["small", "large"]):
        member = (statistic >= clip.threshold_) == group
        color, label = f"C{group}", f"{name} {clip.group_by}s"
        ax.scatter(time[member], km[member], s=5, alpha=0.25, color=color, linewidths=0)
        line = clip.slopes_[group] * ends + clip.intercepts_[group]
        ax.plot(ends, line, color=color, linewidth=2.5, label=label)
    if time.any():  # a few windows have intervals far longer than the rest
        ax.set_xlim(0, 1.1 * np.quantile(time[time > 0], 0.98))
    if km.any():
        ax.set_ylim(0, 1.1 * np.quantile(km[km > 0], 0.98))
    ax.set(xlabel="scaled time interval", ylabel="distance (km)")
    ax.legend()
    return ax


def _sample_pairs(X: Sequences, group_by: str) -> np.ndarray:
    """Return rows of the window's group statistic, scaled time and km."""
    rng = np.random.default_rng(0)
    tiles = tile(X.queries_after(), X.max_len)
    samples = [np.empty((3, 0))]
    for i in rng.permutation(np.flatnonzero(tiles.length > 1))[:_SAMPLED_WINDOWS]:
        windows = to_windows(X, tiles[[i]])
        time = scaled_intervals(windows)
        pairs = rng.permutation(np.tril_indices(time.shape[1], -1), axis=1)
        later, earlier = pairs[:, :_SAMPLED_PAIRS]
        km = pairwise_km(windows.xyz, windows.xyz)[0, later, earlier]
        statistic = group_statistic(windows, time, group_by).expand_as(km)
        samples.append(np.stack([statistic, time[0, later, earlier], km]))
    return np.concatenate(samples, axis=1)
