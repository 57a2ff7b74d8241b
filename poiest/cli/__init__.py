"""The ``poiest`` command: a thin layer over the library."""

import os
import re
import sys
import warnings
from collections.abc import Sequence

from poiest.cli._output import printable
from poiest.cli._parser import build_parser

_USER_ERRORS = (ValueError, TypeError, OSError, FloatingPointError, ModuleNotFoundError)
# How the library's messages spell an argument, and the option that stands for it.
_OPTIONS = [
    (r"columns=\{'(\w+)': \('([^']*)', '([^']*)'\)\}", r"--column '\1=\2+\3'"),
    (r"columns=\{'(\w+)': ('[^']*'|\d+|\.\.\.)(, \.\.\.)?\}", r"--column \1=\2"),
    (r"\bcolumns=", "--column"),
    (r"\bdayfirst=True or dayfirst=False", "--dayfirst or --no-dayfirst"),
    (r"\bon_bad_rows='skip'", "--skip-bad-rows"),
    (r", or pass history=True for one user's history", ""),
    (r"\btime_format=", "--time-format="),
    (r"\bradius_km=", "--radius-km="),
    (r"(?<!-)\bformat=", "--layout="),
    (r"\b(pois|encoding|sheet|near|at)=", r"--\1="),
    (r"\busers=", "--user"),
    (r"\bcandidates=", "--candidate"),
    (r"\bhistories=False", "--no-histories"),
    (r"predict_topk\(history\)|\bhistory=", "a HISTORY file"),
    (r"(--[a-z-]+)=(?=\.?(\s|$))", r"\1"),
]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Results go to stdout; progress, warnings and errors to stderr."""
    args = build_parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            args.run(args)
            sys.stdout.flush()
    except BrokenPipeError:  # the reader has had enough, as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except _USER_ERRORS as error:
        _say("error", error)
        return 1
    except KeyboardInterrupt:
        _say("error", "interrupted")
        return 130
    return 0


def _say(level: str, message: object) -> None:
    """Print one line, with the library's argument names spelled as options."""
    text = " ".join(str(message).split())
    for pattern, option in _OPTIONS:
        text = re.sub(pattern, option, text)
    print(f"poiest: {level}: {printable(text)}", file=sys.stderr)
