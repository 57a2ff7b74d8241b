"""Taking turns to rewrite a model file."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from poiest.cli._messages import progress


@contextmanager
def locked(name: str | Path, args: Namespace) -> Iterator[Path]:
    """Yield a model file's real path, once no other command is rewriting it.

    The system releases the lock if the process dies.
    """
    path = Path(name).expanduser().resolve(strict=True)
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        progress(args, f"Waiting for another command to finish with {name}")
        lock.acquire()
    try:
        yield path
    finally:
        lock.release()
