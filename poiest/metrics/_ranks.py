"""The rank of each held-out check-in, and the metrics that are made of ranks."""

import re
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from poiest._api.conditions import ask
from poiest._api.steps import Steps, steps_of
from poiest._bundle import ModelBundle
from poiest._data.requests import Requests, request_table
from poiest._data.sequences import Queries, Sequences
from poiest._data.table import CheckinTable
from poiest._engine.eligibility import is_eligible
from poiest._engine.ranking import (
    dense_chunks,
    ndcg,
    sampled_ranks,
    target_ranks,
    top_k,
)
from poiest._engine.targets import judged, refuse_leak, told_target_times
from poiest._primitives.arrays import rank_in_run
from poiest._primitives.ids import Ids
from poiest._primitives.limits import MAX_NEGATIVES
from poiest._primitives.parameters import (
    BOOLEAN,
    LIST_LENGTH,
    Interval,
    check_parameter,
)
from poiest._primitives.step import leaves, unknown_parameter
from poiest._questions import OF_A_REQUEST
from poiest.exceptions import Argument, InputError, LeakError
from poiest.metrics._protocol import EvaluationProtocol, target_rows, with_histories
from poiest.recommenders import BaseRecommender

_CURE = "Take both from one call of split_by_time, with validation_size."

_CONDITIONS = ["requests", "text_model", *OF_A_REQUEST]


def read_metrics(metrics: Any) -> list[str]:
    """Return the names of one metric or of several, as a list."""
    names = list(metrics) if is_list_like(metrics) else [metrics]
    if not names:
        cure = "Name one, such as 'ndcg@10'."
        raise InputError("metrics is empty.", cure, parameter="metrics")
    for name in names:
        metric_function(name)
    return names


def read_cuts(k: Any) -> list[int]:
    """Return one cut-off or several, as a list."""
    given = k if is_list_like(k) else [k]
    return [check_parameter("k", cut, LIST_LENGTH) for cut in given]


def metric_function(name: str) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from ranks to each target's value of a named metric."""
    if str(name) == "mrr":
        return np.reciprocal
    match = re.fullmatch(r"(hit|recall|ndcg)@([1-9][0-9]{0,17})", str(name))
    if match is None:
        raise InputError(
            f"Unknown metric {name!r}.",
            "Use 'mrr', or 'hit@k', 'recall@k' or 'ndcg@k' with a k of 1 or more.",
            parameter="metrics",
        )
    k = int(match[2])
    if match[1] == "ndcg":
        return partial(ndcg, k=k)
    return lambda ranks: 1.0 * (ranks <= k)


def stacked(validation: Any, test: Any, columns: Any) -> tuple[pd.DataFrame, int]:
    """Return the validation rows followed by the test rows, and where those start."""
    earlier = CheckinTable(validation, columns, where="the validation rows")
    later = CheckinTable(test, columns)
    if odd := set(earlier.frame.columns) ^ set(later.frame.columns):
        name = min(odd, key=str)
        raise InputError(
            f"Only one of the validation and test tables has the column {name!r}.",
            _CURE,
            column=name,
            parameter="validation",
        )
    both = pd.concat([earlier.frame, later.frame])
    both.attrs = dict(later.frame.attrs)
    return both, len(earlier)


def refuse_overlap(X: Sequences, table: CheckinTable, first_test: int) -> None:
    """Raise if a test row is a validation row too, or comes before one of its user."""
    user, index = X.queries.user, X.queries.stop
    visits = pd.MultiIndex.from_arrays([user, X.poi[index], X.time[index]])
    bad, problem = visits[first_test:].isin(visits[:first_test]), "is also one"
    if not bad.any() and X.queries.leak is None:  # leaked rows may be in any order
        last = np.full(len(X.users), -1)
        np.maximum.at(last, user[:first_test], index[:first_test])
        bad, problem = (index < last[user])[first_test:], "comes before one"
    if bad.any():
        label = table.label(first_test + int(bad.argmax()))
        raise LeakError(
            [
                f"Test row {label!r} {problem} of its user's rows in ",
                Argument("validation"),
                ", which must all precede the targets.",
            ],
            _CURE,
            row=label,
            parameter="validation",
        )


def _rankers(model: Any) -> dict[str | None, Any]:
    """Return a pipeline's or a search's last step, under the name None.

    A bundle has an entry under the name of each part that ranks POIs.
    """
    pipeline = getattr(model, "best_estimator_", getattr(model, "estimator", model))
    *_, last = leaves(pipeline) or [None]
    parts: dict[str | None, Any] = {None: last}
    if isinstance(last, ModelBundle):
        given = getattr(last, "parts_", None) or last.get_params(deep=False)
        parts = {name: given.get(name) for name in ("next_place", "new_places")}
    return {name: step for name, part in parts.items() for step in leaves(part)[-1:]}


def _is_for_new_places(name: str | None, step: Any) -> bool:
    return name == "new_places" or getattr(step, "ranks_new_places", False)


def avoids_routine(model: Any) -> bool:
    """Tell whether a model, fitted or not, leaves routine places out of its feed."""
    return any(getattr(s, "avoid_routine", False) for s in _rankers(model).values())


def ranks_new_places(model: Any) -> bool:
    """Tell whether a pipeline or a search, fitted or not, is judged by new places."""
    return any(_is_for_new_places(*part) for part in list(_rankers(model).items())[:1])


def ranking_steps(model: Any, of_new_places: bool = False) -> Steps:
    """Return a model's steps; of a bundle, those of its first part that ranks POIs.

    With ``of_new_places``, a part that is made to rank those comes first.
    """
    rankers = _rankers(model)
    suited = [name for name in rankers if _is_for_new_places(name, rankers[name])]
    names = suited if of_new_places and suited else list(rankers)
    is_feed = names[:1] == ["new_places"]
    return steps_of(model, "predict_new_places" if is_feed else "predict_topk")


class Targets(NamedTuple):
    """Held-out rows as the queries of a fitted model."""

    model: BaseRecommender
    X: Sequences
    queries: Queries
    labels: pd.Index


def rank_targets(
    model: Any,
    test: Any,
    *,
    negatives: int | None = None,
    query_time: bool = False,
    protocol: EvaluationProtocol | None = None,
    validation: Any = None,
    random_state: int = 0,
    **conditions: Any,
) -> pd.DataFrame:
    """Return the rank of each held-out check-in, for metrics of your own.

    Parameters
    ----------
    model, test, negatives, query_time, protocol, validation, random_state, **conditions
        As for `evaluate`.

    Returns
    -------
    ranks : DataFrame
        One row for each target: ``user``, ``rank`` (from 1; inf if the model cannot
        recommend the POI) and ``revisit`` (whether the history has the POI). Sampled
        ranks also have ``sampled_negatives``, the number that was drawn.

    See Also
    --------
    evaluate, compare_ranks

    Examples
    --------
    >>> from poiest import make_baseline, make_checkins, rank_targets, split_last
    >>> train, test = split_last(make_checkins(20, 50, 600))
    >>> rank_targets(make_baseline("popular").fit(train), test).shape
    (20, 3)
    """
    options = checked_options(query_time, protocol, validation, conditions)
    return ranks_of(held_out(model, test, **options), negatives, random_state)


def checked_options(
    query_time: Any, protocol: Any, validation: Any, conditions: dict[str, Any]
) -> dict[str, Any]:
    """Return the options that every evaluation takes, as keywords of `held_out`."""
    for name in conditions:
        if name not in _CONDITIONS:
            raise unknown_parameter("**conditions", name, _CONDITIONS)
    return conditions | {
        "query_time": bool(check_parameter("query_time", query_time, BOOLEAN)),
        "protocol": check_parameter("protocol", protocol, [EvaluationProtocol, None]),
        "validation": validation,
    }


def held_out(
    model: Any,
    test: Any,
    *,
    query_time: bool,
    for_score: bool = False,
    of_new_places: bool = False,
    protocol: EvaluationProtocol | None = None,
    validation: Any = None,
    requests: Any = None,
    **keywords: Any,
) -> Targets:
    """Turn rows into queries with their conditions.

    A leak is refused. ``for_score`` instead keeps the targets that `judged` allows,
    which may be none.
    """
    steps = ranking_steps(model, of_new_places)
    if ranks_new_places(model) and not ranks_new_places(steps.model):
        keywords["exclude_visited"] = True  # as `predict_new_places` asks such a part
    X, table, first = _read(steps, test, validation)
    if not for_score:
        refuse_leak(X, allow_fitted=False)
    if first:
        refuse_overlap(X, table, first)
    same_rows = isinstance(test, pd.DataFrame) and len(test) == len(X) - first
    labels = test.index if same_rows else pd.RangeIndex(len(X) - first)
    cells = _aligned(requests, X.users, X.queries.user[first:], labels)
    protocol = protocol or EvaluationProtocol()
    rows = judged(steps.model, X, target_rows(protocol, X, table, first))
    if not len(rows):
        return Targets(steps.model, X, X.queries[rows], labels[:0])
    X = with_histories(protocol, X, table, rows)
    if cells is not None:
        cells = request_table(cells.frame.take(rows - first))
    asked = Requests.of("predict_topk", keywords, cells)
    asked.users = X.users.take(X.queries.user)
    queries = ask(X, X.queries, asked)
    if query_time and queries.time is not None:
        at = Argument("at")
        raise InputError(
            ["Both ", Argument("query_time"), " and ", at, " give the time."],
            "Leave one out.",
            parameter="query_time",
        )
    queries = told_target_times(X, queries) if query_time else queries
    return Targets(steps.model, X, queries, labels.take(rows - first))


def _read(
    steps: Steps, test: Any, validation: Any
) -> tuple[Sequences, CheckinTable, int]:
    """Return a query for each held-out row, those rows, and where the test rows start."""
    rows, first, columns = steps.prepare(test), 0, steps.sequencer.columns
    if validation is not None:
        rows, first = stacked(steps.prepare(validation), rows, columns)
    table = CheckinTable(rows, columns)
    X = steps.finish(steps.sequencer.transform(table.frame))
    return X, table, first


def _aligned(
    requests: Any, users: pd.Index, owner: np.ndarray, labels: pd.Index
) -> CheckinTable | None:
    """Return a request for each test row: by index if they share one, else in order."""
    if requests is None:
        return None
    table = request_table(requests)
    if len(table) != len(labels):
        raise InputError(
            f"There are {len(table):,} requests for {len(labels):,} test rows.",
            "Give a row for each row of the test table.",
            parameter="requests",
        )
    index = table.frame.index
    numbered = index.equals(pd.RangeIndex(len(index)))
    are_unique = index.is_unique and labels.is_unique
    if not numbered and are_unique and labels.isin(index).all():
        table = request_table(table.frame.loc[labels])
    if "user" in table:
        user, given = table.ids("user")
        found = Ids.of(users).find_users(given, table.describe("user"))[user]
        cure = "Give the requests the order, or the index, of the test table."
        table.refuse("user", found != owner, "is not its target's user.", cure)
    return table


def ranks_of(targets: Targets, negatives: int | None, seed: int) -> pd.DataFrame:
    """Return the table of `rank_targets`."""
    allowed = [Interval(Integral, 1, MAX_NEGATIVES), None]
    check_parameter("negatives", negatives, allowed)
    check_parameter("random_state", seed, [Interval(Integral, 0)])
    model, X, queries, labels = targets
    sampled, named = {}, Argument("negatives", negatives)
    if queries.shaping is not None:
        if negatives is not None:
            raise InputError(
                [named, " makes no list for exclude, max_per or novelty to shape."],
                "Leave it out, to rank all POIs.",
                parameter="negatives",
            )
        ranks = _ranks_in_lists(model, X, queries)
    elif negatives is None:
        ranks = target_ranks(model, X, queries)
    else:
        ranks, drawn = sampled_ranks(model, X, queries, negatives, seed)
        sampled = {"sampled_negatives": drawn}
        if len(lacking := labels[drawn == 0]):
            raise InputError(
                [
                    named,
                    f" finds no POI to draw for {len(lacking):,} target(s), first in row "
                    f"{lacking.tolist()[0]!r}: the user has been to every eligible one.",
                ],
                "Leave it out, to rank all POIs.",
                row=lacking.tolist()[0],
                parameter="negatives",
            )
    revisit = X.has_visited(queries, np.arange(len(queries)), X.poi[queries.stop])
    columns = {"user": X.users.take(queries.user), "rank": ranks, "revisit": revisit}
    return pd.DataFrame(columns | sampled, index=labels)


def _ranks_in_lists(
    model: BaseRecommender, X: Sequences, queries: Queries
) -> np.ndarray:
    """Find each target in its shaped list, which is lengthened until it shows or ends."""
    ranks, target = np.full(len(queries), np.inf), X.poi[queries.stop]
    everyone = np.arange(len(queries))
    for rows in dense_chunks(X, everyone[is_eligible(X, queries, everyone, target)]):
        k = 16
        while len(rows):
            query, poi, _ = top_k(model, X, queries[rows], k)
            found = poi == target[rows[query]]
            ranks[rows[query[found]]] = 1 + rank_in_run(query)[found]
            goes_on = np.bincount(query, minlength=len(rows)) == k
            rows, k = rows[goes_on & np.isinf(ranks[rows])], 16 * k
    return ranks
