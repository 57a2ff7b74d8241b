"""``poiest trip``."""

from argparse import Namespace
from typing import Any

from poiest.cli._model_file import model_to_ask
from poiest.cli._output import Output
from poiest.cli._requests import question
from poiest.cli._saved import one_persons_checkins, people_for
from poiest.exceptions import InputError
from poiest.plotting import plot_map


def run(args: Namespace) -> None:
    """Plan a walk from a start to an end, and choose its stops."""
    output = Output(args)
    start, end = _place(args.start, "--start"), _place(args.end, "--end")
    if args.user and len(args.user) > 1:
        raise InputError("A trip is one person's.", "Give one --user.")
    pipeline, people = people_for(model_to_ask(args), args)
    (user,), history = people["users"] or [None], people["history"]
    plan = pipeline.plan_trip(start, end, user=user, history=history, **question(args))
    if output.format != "map":
        output.write(plan)
    elif user is None and history is None:
        output.write_map(plot_map, plan)
    else:
        output.write_map(plot_map, one_persons_checkins(pipeline, people), plan)


def _place(words: list[str] | None, option: str) -> Any:
    """Return a POI's id, or a point."""
    if words is None or len(words) == 1:
        return words and words[0]
    try:
        lat, lon = map(float, words)
    except ValueError:
        problem = f"{option} takes an ID, or LAT LON, but got {' '.join(words)}."
        raise InputError(problem, "Name the files before the options.") from None
    return lat, lon
