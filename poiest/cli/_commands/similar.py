"""``poiest similar``."""

from argparse import Namespace

from poiest._api.discovery import predict_similar
from poiest.cli._model_file import model_to_ask
from poiest.cli._output import Output
from poiest.cli._requests import question


def run(args: Namespace) -> None:
    """Rank the places that a visitor of a POI would take as an alternative."""
    output, model = Output(args), model_to_ask(args)
    output.write(predict_similar(model, args.poi, args.k, **question(args)))
