"""``poiest recommend``."""

from argparse import Namespace
from typing import Any

from poiest._api.saved import is_recommender
from poiest.cli._model_file import open_model
from poiest.cli._output import Output
from poiest.cli._requests import question, requests_in
from poiest.cli._saved import chosen_users, one_persons_checkins, read_for
from poiest.exceptions import InputError
from poiest.pipeline import Pipeline
from poiest.plotting import plot_map


def run(args: Namespace) -> None:
    """Rank the POIs that users are most likely to visit next."""
    output = Output(args)
    if args.requests is not None and (args.user or output.format == "map"):
        other = "--user" if args.user else "A map"
        raise InputError(f"{other} does not go with --requests.", "Leave one out.")
    model = open_model(args.saved, args).pipeline
    if not is_recommender(model):
        raise InputError(f"{args.saved} is a forecaster.", "Use poiest forecast.")
    pipeline, history = read_for(model, args)
    people = chosen_users(pipeline, history, args.user)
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
