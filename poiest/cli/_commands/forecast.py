"""``poiest forecast``."""

from argparse import Namespace
from typing import Any

import pandas as pd

from poiest._api.saved import is_recommender
from poiest.cli._model_file import open_model
from poiest.cli._options import refuse_options
from poiest.cli._output import Output
from poiest.cli._requests import question
from poiest.cli._saved import chosen_users, read_for
from poiest.exceptions import InputError
from poiest.pipeline import predict_footfall
from poiest.plotting import plot_footfall


def run(args: Namespace) -> None:
    """Forecast who visits which POI within a window of time, or how many come."""
    output, is_footfall = Output(args), args.footfall or args.by
    if output.format == "map" and (args.by or not is_footfall):
        raise InputError(
            "A map shows the footfall of single POIs.", "Use --footfall alone."
        )
    model = open_model(args.saved, args).pipeline
    if is_recommender(model):
        problem = f"{args.saved} ranks next POIs, and cannot forecast."
        raise InputError(problem, "Fit another with --model forecaster.")
    table = (_footfall if is_footfall else _visits)(model, args)
    if output.format == "map":
        output.write_map(plot_footfall, table)
    else:
        output.write(table)


def _visits(model: Any, args: Namespace) -> pd.DataFrame:
    refuse_options(args, ["coverage"], "Only footfall has intervals.")
    pipeline, history = read_for(model, args)
    return pipeline.predict_visits(
        args.start,
        args.end,
        k=10 if args.k is None else args.k,
        **chosen_users(pipeline, history, args.user),
        **question(args),
    )


def _footfall(model: Any, args: Namespace) -> pd.DataFrame:
    problem = "Footfall counts everyone whom the model remembers, and newcomers."
    refuse_options(args, ["user", "exclude_visited"], problem)
    if args.files:
        raise InputError(problem, "Add the HISTORY to the model with poiest update.")
    keywords = question(args)
    if args.coverage is not None:
        keywords["coverage"] = args.coverage
    footfall = predict_footfall(model, args.start, args.end, by=args.by, **keywords)
    return footfall.iloc[: args.k]
