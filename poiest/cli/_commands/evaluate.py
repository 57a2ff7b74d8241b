"""``poiest evaluate``."""

from argparse import Namespace
from typing import Any

import pandas as pd

import poiest
from poiest._api.saved import is_recommender
from poiest.cli import _reading
from poiest.cli._messages import say
from poiest.cli._model_file import open_model
from poiest.cli._options import DEFAULT_MODEL, refuse_options
from poiest.cli._requests import question, requests_in
from poiest.cli._saved import read_for
from poiest.cli._scores import beside_yardsticks, print_scores
from poiest.cli._training import new_model
from poiest.exceptions import InputError, LeakError
from poiest.metrics import ranks_new_places
from poiest.recommenders import STRATEGIES

_TRAINING = ["model", "set", "test_size", "min_visitors", "keep"]
_RANKING = ["negatives", "query_time", "diagnostics", "requests"]


def run(args: Namespace) -> None:
    """Split check-ins in time and compare a model with counting, or score a saved one."""
    with requests_in(args) as requests:
        protocol = question(args) | {
            "negatives": args.negatives,
            "query_time": args.query_time,
            "requests": requests,
            "diagnostics": args.diagnostics,
        }
        tables = (_score_new if args.saved is None else _score_saved)(args, protocol)
    print_scores(tables, args.format)
    _explain(tables[0], args)


def _score_new(args: Namespace, protocol: dict[str, Any]) -> list[pd.DataFrame]:
    if args.fixes:
        cure = "Find the visits with poiest visits, and evaluate on those."
        raise InputError("GPS fixes cannot be split without cutting stays.", cure)
    model = new_model(args, _reading.catalogue(args))
    _refuse_questions(model, args)
    checkins = _reading.checkins(args, keep=args.keep)
    if args.test_size is not None:
        train, test = poiest.split_by_time(checkins, args.test_size)
    else:
        of_next_visit = is_recommender(model) and not ranks_new_places(model)
        split = poiest.split_last if of_next_visit else poiest.split_by_time
        train, test = split(checkins)
    if not is_recommender(model):
        return beside_yardsticks(model.fit(train), test)
    protocol["requests"] = _held_out(protocol["requests"], checkins, test)
    name = args.model or DEFAULT_MODEL
    table = poiest.compare({name: model}, train, test, **protocol)
    if name in STRATEGIES and not args.set:  # it is in the table twice
        table = table.drop(f"{name} (baseline)")
    if not args.diagnostics:
        return [table.reset_index()]
    n_scores = table.columns.get_loc("fit_seconds") + 1
    parts = table.iloc[:, :n_scores], table.iloc[:, n_scores:]
    return [part.reset_index() for part in parts]


def _held_out(requests: Any, checkins: pd.DataFrame, test: pd.DataFrame) -> Any:
    """Return the requests of the test rows, given one for each check-in."""
    if requests is None:
        return None
    if len(requests) != len(checkins):
        raise InputError(
            f"There are {len(requests):,} requests for {len(checkins):,} check-ins.",
            "Give one for each, in the same order. Those of the held-out rows are used.",
        )
    return requests.iloc[test.index]


def _score_saved(args: Namespace, protocol: dict[str, Any]) -> list[pd.DataFrame]:
    refuse_options(args, _TRAINING, "--saved scores a fitted model on all of FILE.")
    model = open_model(args.saved, args).pipeline
    _refuse_questions(model, args)
    pipeline, test = read_for(model, args)
    try:
        if not is_recommender(model):
            return beside_yardsticks(pipeline, test)
        scores = poiest.evaluate(pipeline, test, **protocol)
    except LeakError as error:
        cure = "Give later check-ins, or leave out --saved to split FILE and fit anew."
        raise LeakError(error.parts[0], cure) from None
    counts = scores.index.intersection(["n_users", "n_targets"])
    return [scores.to_frame().T.astype(dict.fromkeys(counts, int))]


def _refuse_questions(model: Any, args: Namespace) -> None:
    if not is_recommender(model):
        problem = "Only a model that ranks POIs is scored under these options."
        refuse_options(args, [*_RANKING, *args.keywords], problem)


def _explain(table: pd.DataFrame, args: Namespace) -> None:
    if args.negatives is not None:
        say(
            "note",
            f"These figures are sampled: each target met up to {args.negatives:,} "
            "random POIs. They cannot be compared with figures over all POIs.",
        )
    if "gain_low" in table and table["gain_low"].isna().all():
        say(
            "note",
            "There are no intervals, because too few check-ins were held out to "
            "resample. Differences between the models may be chance. --test-size can "
            "hold out more; one person needs more than 20.",
        )
