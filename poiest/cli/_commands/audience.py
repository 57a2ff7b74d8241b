"""``poiest audience``."""

from argparse import Namespace

from poiest.cli._model_file import model_to_ask
from poiest.cli._output import Output
from poiest.cli._requests import question
from poiest.cli._saved import people_for


def run(args: Namespace) -> None:
    """Rank the users who are likeliest to come to a POI for the first time."""
    output = Output(args)
    pipeline, people = people_for(model_to_ask(args), args)
    output.write(
        pipeline.predict_audience(args.poi, args.k, **people, **question(args))
    )
