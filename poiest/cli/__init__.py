"""The ``poiest`` command: a thin layer over the library.

A command's module is imported only when it runs, so that help and usage mistakes need
neither pandas nor torch.
"""

import gc
import io
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from poiest.cli._messages import Reporter, say
from poiest.cli._parser import parse

_USER_ERRORS = (ValueError, TypeError, OSError, FloatingPointError, ModuleNotFoundError)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Results go to stdout; progress, warnings and errors to stderr."""
    _allow_any_text()
    args = parse(argv)
    reporter = Reporter(args)
    try:
        run = _imported(args.run) if argv is None else resolve_name(args.run)
        with warnings.catch_warnings():
            warnings.showwarning = reporter.warning
            run(args)
            sys.stdout.flush()
    except BrokenPipeError:  # the reader has had enough, as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except _USER_ERRORS as error:
        reporter.error(error)
        return 1
    except KeyboardInterrupt:
        say("error", "interrupted")
        return 130
    return 0


def _imported(name: str) -> Any:
    """Import a function for a process that is this command's alone.

    The libraries' objects last as long as the process. Looking for garbage among them,
    while they load and again at the exit, would take a third of a question's time.
    """
    gc.disable()
    try:
        return resolve_name(name)
    finally:
        gc.freeze()
        gc.enable()


def serve(args: Namespace) -> None:
    """Answer requests over HTTP, and follow the model file as it changes."""
    from poiest import serving

    settings = serving.Settings(
        path=str(Path(args.saved).expanduser().absolute()),
        trusted=args.trust,
        host="127.0.0.1" if args.host == "localhost" else args.host,
        port=args.port,
        allowed_hosts=args.allow_host,
        workers=args.workers,
        tiles=args.tiles,
        text_model=args.text_model,
    )
    serving.serve(settings)


def _allow_any_text() -> None:
    """Write UTF-8 to files and pipes, for which Windows would choose a code page."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
