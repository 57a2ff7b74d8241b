"""The commands that write a model file: ``fit``, ``update`` and ``forget``."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from poiest._api.steps import own_steps
from poiest.cli import _reading
from poiest.cli._messages import progress, refuse_options
from poiest.cli._output import output_path
from poiest.cli._saved import open_model, pipeline_of, read_for
from poiest.cli._scores import new_model, report_on_batch
from poiest.exceptions import InputError, InputWarning
from poiest.io import counted
from poiest.persistence import is_model_file, save


def fit(args: Namespace) -> None:
    """Fit a model to check-ins, and save it."""
    path = output_path(args)
    _refuse_other_files(path, args)
    if args.fixes and (args.keep or args.coordinates):
        problem = "--keep and --coordinates are for check-ins, not --fixes."
        raise InputError(problem, "Leave them out.")
    catalogue = _reading.catalogue(args)
    model = new_model(args, catalogue)
    if not args.files and catalogue is None:
        raise InputError("There is nothing to fit.", "Give a FILE, --pois or both.")
    if not args.files:
        model.fit(pd.DataFrame())
    elif args.fixes:
        model.fit(_reading.fixes(args))
    else:
        model.fit(_reading.checkins(args, keep=args.keep))
    _warn_of_exposed_places(model, catalogue)
    with locked(path, args) if path.exists() else nullcontext():
        _refuse_other_files(path, args)
        save(model, path, histories=not args.no_histories)
    progress(args, f"Saved {path}")


def _refuse_other_files(path: Path, args: Namespace) -> None:
    if path.exists() and not (args.force or is_model_file(path)):
        cure = "Name another, or add --force."
        raise InputError(f"{path} is not a model file.", cure)


def update(args: Namespace) -> None:
    """Add new check-ins and changes of the catalogue to a model file."""
    if not args.files and args.pois is None:
        raise InputError("There is nothing to add.", "Give a FILE, --pois or both.")
    if not args.files:
        refuse_options(args, ["report"], "There are no check-ins to score.")
    if args.format and not args.report:
        cure = "Add it, or leave out --format."
        raise InputError("Only --report has a format.", cure)
    catalogue = _reading.catalogue(args)
    with locked(args.saved, args) as path:
        model = open_model(path, args).pipeline
        before = _sizes(model)
        pipeline, table = read_for(model, args)
        if args.report:
            report_on_batch(pipeline, table, args)
        if catalogue is None or own_steps(pipeline).finder is own_steps(model).finder:
            pipeline.partial_fit(table, pois=catalogue)
        else:  # check-ins pass the finder by, but a change of the catalogue must not
            pipeline_of(model).partial_fit(pois=catalogue)
            pipeline.partial_fit(table)
        save(model, path)
    _warn_of_exposed_places(model, catalogue)
    *added, n_closed = _sizes(model) - before
    checkins, users, pois = map(counted, added, ["check-in", "user", "POI"])
    done = f"added {checkins}, {users} and {pois}"
    if n_closed:
        done += f"; {counted(n_closed + before[-1], 'POI')} now closed"
    progress(args, f"Updated {args.saved}: {done}")


def _sizes(model: Any) -> np.ndarray:
    """Return a model's numbers of check-ins, users, POIs and closed POIs."""
    memory = own_steps(model).sequencer.memory_
    n_closed = memory.pois.closed.sum()
    return np.array([memory.n_checkins, len(memory.users), len(memory.pois), n_closed])


def forget(args: Namespace) -> None:
    """Remove users from a model file."""
    with locked(args.saved, args) as path:
        model = open_model(path, args).pipeline
        before = _sizes(model)[1]
        pipeline_of(model).forget(args.user)
        save(model, path)  # even unchanged: that removes what a killed save has left
    if not (removed := before - _sizes(model)[1]):
        raise InputError(f"No one was removed from {args.saved}.", "Check the ids.")
    progress(args, f"Removed {counted(removed, 'user')} from {args.saved}")


@contextmanager
def locked(name: str | Path, args: Namespace) -> Iterator[Path]:
    """Yield a model file's real path, once no other command is rewriting it.

    The system releases the lock if the process dies.
    """
    path = Path(name).expanduser().resolve(strict=True)
    # The lock's file is empty and stays, and the next writer may be another account.
    lock = FileLock(path.with_name(f".{path.name}.lock"), mode=0o666)
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        progress(args, f"Waiting for another command to finish with {name}")
        held = lock.acquire()
    with held:
        yield path


def _warn_of_exposed_places(model: Any, catalogue: pd.DataFrame | None) -> None:
    """Say so if listing POIs, with no word on privacy, made rarely visited ones public."""
    if catalogue is None or "private" in catalogue:
        return
    pois = own_steps(model).sequencer.memory_.pois
    listed = pois.id_codes.find(pd.Index(catalogue["poi"]), "--pois")
    rare = pois.public & (pois.visitors > 0) & (pois.visitors < pois.min_visitors)
    if count := int(rare[listed[listed >= 0]].sum()):
        warning = InputWarning(
            f"Anyone may be shown the POIs of --pois, including {count:,} with fewer "
            f"than {pois.min_visitors} visitors.",
            "If some may be homes, give the table a column 'private'. If it is only "
            "there for its coordinates, pass it as --coordinates.",
        )
        warnings.warn(warning, stacklevel=1)
