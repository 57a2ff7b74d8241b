"""``poiest forecast``."""

from argparse import Namespace
from typing import Any

import pandas as pd

from poiest._api.forecast import predict_footfall
from poiest._api.records import busiest
from poiest.cli._model_file import model_to_ask
from poiest.cli._options import refuse_options
from poiest.cli._output import Output
from poiest.cli._requests import question
from poiest.cli._saved import people_for
from poiest.exceptions import InputError
from poiest.plotting import plot_footfall


def run(args: Namespace) -> None:
    """Forecast who visits which POI within a window of time, or how many come."""
    output, is_footfall = Output(args), args.footfall or args.by
    if output.format == "map" and (args.by or args.freq or not is_footfall):
        problem = "A map shows the footfall of single POIs in one window."
        raise InputError(problem, "Use --footfall alone.")
    table = (_footfall if is_footfall else _visits)(model_to_ask(args), args)
    if output.format == "map":
        output.write_map(plot_footfall, table)
    else:
        output.write(table)


def _visits(model: Any, args: Namespace) -> pd.DataFrame:
    refuse_options(args, ["coverage"], "Only footfall has intervals.")
    pipeline, people = people_for(model, args)
    k = 10 if args.k is None else args.k
    return pipeline.predict_visits(
        args.start, args.end, k=k, **people, **question(args)
    )


def _footfall(model: Any, args: Namespace) -> pd.DataFrame:
    problem = "Footfall counts everyone whom the model remembers, and newcomers."
    personal = ["user", "exclude_visited", "exclude", "max_per", "as_of"]
    refuse_options(args, personal, problem)
    if args.files:
        raise InputError(problem, "Add the HISTORY to the model with poiest update.")
    footfall = predict_footfall(model, args.start, args.end, **question(args))
    return footfall if args.k is None else busiest(footfall, args.k, args.freq)
