"""``poiest forget``."""

from argparse import Namespace

from poiest._api.saved import remembered_users
from poiest.cli._messages import progress
from poiest.cli._model_file import locked, open_model
from poiest.cli._saved import pipeline_of
from poiest.exceptions import InputError
from poiest.io import counted
from poiest.persistence import save


def run(args: Namespace) -> None:
    """Remove users from a model file."""
    with locked(args.saved, args) as path:
        model = open_model(path, args).pipeline
        before = len(remembered_users(model))
        pipeline_of(model).forget(args.user)
        save(model, path)  # even unchanged: that removes what a killed save has left
    if not (removed := before - len(remembered_users(model))):
        raise InputError(f"No one was removed from {args.saved}.", "Check the ids.")
    progress(args, f"Removed {counted(removed, 'user')} from {args.saved}")
