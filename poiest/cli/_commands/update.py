"""``poiest update``."""

from argparse import Namespace
from typing import Any

import numpy as np

from poiest._api.steps import own_steps
from poiest._api.updates import finder_of
from poiest.cli import _reading
from poiest.cli._messages import progress
from poiest.cli._model_file import locked, open_model
from poiest.cli._options import refuse_options
from poiest.cli._saved import pipeline_of, read_for
from poiest.cli._scores import report_on_batch
from poiest.cli._training import warn_of_exposed_places
from poiest.exceptions import InputError
from poiest.io import counted
from poiest.persistence import save


def run(args: Namespace) -> None:
    """Add new check-ins and changes of the catalogue to a model file."""
    if not args.files and args.pois is None:
        raise InputError("There is nothing to add.", "Give a FILE, --pois or both.")
    if not args.files:
        refuse_options(args, ["report"], "There are no check-ins to score.")
    if args.format and not args.report:
        raise InputError(
            "Only --report has a format.", "Add it, or leave out --format."
        )
    catalogue = _reading.catalogue(args)
    with locked(args.saved, args) as path:
        model = open_model(path, args).pipeline
        before = _sizes(model)
        pipeline, table = read_for(model, args)
        if args.report:
            report_on_batch(pipeline, table, args)
        if catalogue is None or finder_of(pipeline) is finder_of(model):
            pipeline.partial_fit(table, pois=catalogue)
        else:  # check-ins pass the finder by, but a change of the catalogue must not
            pipeline_of(model).partial_fit(pois=catalogue)
            pipeline.partial_fit(table)
        save(model, path)
    warn_of_exposed_places(model, catalogue)
    added = map(counted, _sizes(model) - before, ["check-in", "user", "POI"])
    progress(args, "Updated {}: added {}, {} and {}".format(args.saved, *added))


def _sizes(model: Any) -> np.ndarray:
    memory = own_steps(model).sequencer.memory_
    return np.array([memory.n_checkins, len(memory.users), len(memory.pois)])
