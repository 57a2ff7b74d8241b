"""Scoring a fitted model, for ``evaluate`` and ``update --report``."""

from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

import poiest
from poiest._api.saved import is_recommender
from poiest._api.steps import own_steps
from poiest._engine.targets import follows_fit
from poiest.cli._formats import FORMATS
from poiest.cli._messages import say
from poiest.cli._saved import pipeline_of
from poiest.exceptions import InputError
from poiest.io import counted
from poiest.pipeline import Pipeline
from poiest.recommenders import STRATEGIES, CountingRecommender


def print_scores(tables: list[pd.DataFrame], format: str) -> None:
    """Print tables whose rows are the same models: one below the other, or joined."""
    if format == "table":
        print("\n".join(map(FORMATS["table"], tables)), end="")
    else:
        joined = tables[0].merge(tables[1], on="model") if tables[1:] else tables[0]
        print(FORMATS[format](joined), end="")


def roll_forward(model: Pipeline, test: Any) -> list[pd.DataFrame]:
    """Return how well a forecaster and its yardsticks foresee visits, and footfall."""
    try:
        report = poiest.evaluate_forecasts(model, test)
    except InputError as error:
        if error.parameter not in ("length", "every"):
            raise
        cure = "The windows are whole days. Hold out another span of time."
        raise InputError(error.parts[0], cure) from None
    tables = report.visits, report.footfall.add_prefix("footfall_")
    return [table.reset_index(names="model") for table in tables]


def report_on_batch(pipeline: Pipeline, table: Any, args: Namespace) -> None:
    """Print how well a model foresaw a batch. One that cannot be scored stops no update."""
    model = pipeline_of(pipeline, with_finder=False)
    checkins = own_steps(pipeline).prepare(table)
    try:
        new = _after_the_fitted(model, checkins)
        if n_old := len(checkins) - len(new):
            left_out = f"The report leaves out {counted(n_old, 'check-in')}"
            say("note", f"{left_out} that the model has, or that came late.")
        if len(new):
            score = _beside_counting if is_recommender(model) else roll_forward
            print_scores(score(model, new), args.format or "table")
    except InputError as error:
        say("note", f"The check-ins could not be scored. {error.problem}")


def _after_the_fitted(model: Pipeline, checkins: pd.DataFrame) -> pd.DataFrame:
    """Return, in time order, the rows that are neither retried nor late."""
    X = own_steps(model).transform(checkins)
    later = np.flatnonzero(follows_fit(X))
    in_order = np.argsort(X.time[X.queries.stop[later]], kind="stable")
    return checkins.iloc[later[in_order]]


def _beside_counting(model: Pipeline, test: pd.DataFrame) -> list[pd.DataFrame]:
    sequencer = own_steps(model).sequencer
    models = {"model": model}
    for name in STRATEGIES:
        counting = CountingRecommender(name).fit(sequencer.sequences_)
        models[name] = Pipeline([("sequence", sequencer), ("model", counting)])
    ranks = {name: poiest.rank_targets(one, test) for name, one in models.items()}
    table = poiest.compare_ranks(ranks, "frequency")
    return [table.assign(n_targets=len(ranks["model"])).reset_index()]
