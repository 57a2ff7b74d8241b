"""``poiest whereabouts``."""

from argparse import Namespace

from poiest.cli._model_file import model_to_ask
from poiest.cli._output import Output
from poiest.cli._requests import requests_in
from poiest.cli._saved import people_for


def run(args: Namespace) -> None:
    """Say where users will be at a moment, whatever they do before it."""
    output = Output(args)
    at = args.at[0] if args.at and len(args.at) == 1 else args.at
    with requests_in(args) as requests:
        pipeline, people = people_for(model_to_ask(args), args)
        places = pipeline.predict_whereabouts(at, requests=requests, k=args.k, **people)
    output.write(places)
