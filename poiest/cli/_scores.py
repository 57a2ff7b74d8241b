"""Scoring a fitted model, for ``evaluate`` and ``update --report``."""

from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

import poiest
from poiest._api.saved import is_recommender
from poiest._api.steps import own_steps
from poiest._data.table import CheckinTable
from poiest._engine.targets import follows_fit
from poiest.cli._formats import FORMATS
from poiest.cli._messages import say
from poiest.cli._saved import pipeline_of
from poiest.exceptions import InputError
from poiest.io import counted
from poiest.metrics import NEW_PLACE_BASELINES, new_place_metrics, ranks_new_places
from poiest.model_selection import compare_values
from poiest.pipeline import Pipeline
from poiest.recommenders import STRATEGIES, CountingRecommender
from poiest.trips import TripPlanner

_METRICS = ["hit@10", "ndcg@10"]


def print_scores(tables: list[pd.DataFrame], format: str) -> None:
    """Print tables that have a row for each model: one below the other, or joined."""
    if format == "table":
        print("\n".join(map(FORMATS["table"], tables)), end="")
    else:
        joined, *others = tables
        if others:
            parts = [table.set_index("model") for table in tables]
            joined = pd.concat(parts, axis=1).reset_index()
        print(FORMATS[format](joined), end="")


def beside_yardsticks(model: Pipeline, test: Any) -> list[pd.DataFrame]:
    """Return the scores of a trip planner or a forecaster, and of its simple rivals."""
    if isinstance(model[-1], TripPlanner):
        return [poiest.evaluate_trips(model, test).reset_index(names="model")]
    try:
        report = poiest.evaluate_forecasts(model, test)
    except InputError as error:
        if error.parameter not in ("length", "every"):
            raise
        cure = "The windows are whole days. Hold out another span of time."
        raise InputError(error.parts[0], cure) from None
    tables = [
        report.visits,
        report.footfall.add_prefix("footfall_"),
        report.whereabouts.add_prefix("whereabouts_"),
    ]
    return [table.reset_index(names="model") for table in tables if len(table)]


def report_on_batch(pipeline: Pipeline, table: Any, args: Namespace) -> None:
    """Print how well a model foresaw a batch. One that cannot be scored stops no update."""
    model = pipeline_of(pipeline, with_finder=False)
    checkins = own_steps(pipeline).prepare(table)
    try:
        new = _after_the_fitted(model, checkins)
        if n_old := len(checkins) - len(new):
            left_out = f"The report leaves out {counted(n_old, 'check-in')}"
            say("note", f"{left_out} that the model has or had, or that came late.")
        if len(new):
            score = _beside_baselines if is_recommender(model) else beside_yardsticks
            print_scores(score(model, new), args.format or "table")
    except InputError as error:
        say("note", f"The check-ins could not be scored. {error.problem}")


def _after_the_fitted(model: Pipeline, checkins: pd.DataFrame) -> pd.DataFrame:
    """Return, in time order, the rows that are not retried, late or a forgotten user's."""
    sequencer = own_steps(model).sequencer
    checkins = checkins[
        ~sequencer.is_forgotten(CheckinTable(checkins, sequencer.columns))
    ]
    if not len(checkins):
        return checkins
    X = own_steps(model).transform(checkins)
    later = np.flatnonzero(follows_fit(X))
    in_order = np.argsort(X.time[X.queries.stop[later]], kind="stable")
    return checkins.iloc[later[in_order]]


def _beside_baselines(model: Pipeline, test: pd.DataFrame) -> list[pd.DataFrame]:
    """Return what `compare` would, but for a model that is fitted already."""
    sequencer, of_new_places = own_steps(model).sequencer, ranks_new_places(model)
    rivals: dict[str, Any] = {name: CountingRecommender(name) for name in STRATEGIES}
    if of_new_places:
        rivals = {"popularity": NEW_PLACE_BASELINES["popularity"]()}
    models = {"model": model}
    for name, rival in rivals.items():
        steps = [("sequence", sequencer), ("model", rival.fit(sequencer.sequences_))]
        models[name] = Pipeline(steps)
    if of_new_places:
        rows = {n: new_place_metrics(m, test, _METRICS)[0] for n, m in models.items()}
        table = compare_values(rows, "popularity", _METRICS, 1000, 0.95, random_state=0)
        n_targets = rows["model"]["n_targets"].sum()
    else:
        rows = {name: poiest.rank_targets(one, test) for name, one in models.items()}
        table = poiest.compare_ranks(rows, "frequency", metrics=_METRICS)
        n_targets = len(rows["model"])
    return [table.assign(n_targets=n_targets).reset_index()]
