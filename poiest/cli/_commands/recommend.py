"""``poiest recommend``."""

from argparse import Namespace
from typing import Any

from poiest.cli._model_file import model_to_ask
from poiest.cli._output import Output
from poiest.cli._requests import question, requests_in
from poiest.cli._saved import one_persons_checkins, people_for
from poiest.exceptions import InputError
from poiest.pipeline import Pipeline
from poiest.plotting import plot_map


def run(args: Namespace) -> None:
    """Rank the POIs that users are most likely to visit next."""
    output = Output(args)
    if args.requests is not None and output.format == "map":
        raise InputError("A map does not go with --requests.", "Leave one out.")
    pipeline, people = people_for(model_to_ask(args), args)
    if output.format == "map":
        visits = one_persons_checkins(pipeline, people)
        output.write_map(plot_map, visits, _ranked(pipeline, people, args))
    else:
        output.write(_ranked(pipeline, people, args))


def _ranked(pipeline: Pipeline, people: dict[str, Any], args: Namespace) -> Any:
    with requests_in(args) as requests:
        return pipeline.predict_topk(
            k=args.k,
            requests=requests,
            explain=args.explain,
            on_bad_requests="skip" if args.skip_bad_requests else "error",
            **people,
            **question(args),
        )
