"""``poiest forget``."""

from argparse import Namespace

from poiest.cli._messages import progress
from poiest.cli._model_file import locked
from poiest.io._errors import counted
from poiest.persistence import load, save
from poiest.serving._model import pipeline_of, remembered_users


def run(args: Namespace) -> None:
    """Remove users from a model file."""
    with locked(args.saved, args) as path:
        model = load(path)
        before = len(remembered_users(model))
        pipeline_of(model).forget(args.user)
        save(model, path)
    removed = counted(before - len(remembered_users(model)), "user")
    progress(args, f"Removed {removed} from {args.saved}")
