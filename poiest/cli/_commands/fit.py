"""``poiest fit``."""

from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

from poiest.cli import _reading
from poiest.cli._messages import progress
from poiest.cli._model_file import locked
from poiest.cli._output import output_path
from poiest.cli._training import new_model, warn_of_exposed_places
from poiest.exceptions import InputError
from poiest.persistence import is_model_file, save


def run(args: Namespace) -> None:
    """Fit a model to check-ins, and save it."""
    path = output_path(args)
    _refuse_other_files(path, args)
    if args.fixes and (args.keep or args.coordinates):
        raise InputError(
            "--keep and --coordinates are for check-ins, not --fixes.",
            "Leave them out.",
        )
    catalogue = _reading.catalogue(args)
    model = new_model(args, catalogue)
    model.fit(
        _reading.fixes(args) if args.fixes else _reading.checkins(args, keep=args.keep)
    )
    warn_of_exposed_places(model, catalogue)
    with locked(path, args) if path.exists() else nullcontext():
        _refuse_other_files(path, args)
        save(model, path, histories=not args.no_histories)
    progress(args, f"Saved {path}")


def _refuse_other_files(path: Path, args: Namespace) -> None:
    if path.exists() and not (args.force or is_model_file(path)):
        raise InputError(
            f"{path} is not a model file.", "Name another, or add --force."
        )
