"""Options and the library's arguments, and the errors, warnings and notes that name them."""

import json
import re
import shlex
import sys
from argparse import Namespace
from typing import Any

from poiest._questions import QUESTIONS
from poiest.exceptions import Argument, InputError, InputWarning

# Arguments whose option has another name.
_OPTIONS = {
    "columns": "column",
    "format": "layout",
    "users": "user",
    "candidates": "candidate",
    "random_state": "seed",
    "trusted": "trust",
    "on_bad_requests": "skip_bad_requests",
}
# Arguments that are a switch or a file, and so take no value.
_WHOLE = {
    "histories": "--no-histories",
    "on_bad_rows": "--skip-bad-rows",
    "on_bad_requests": "--skip-bad-requests",
    "history": "a HISTORY file",
    "path": "FILE",
}
# Arguments that a saved model was given, and which a question cannot change.
_OF_FIT = {"pois": "--pois", "horizon": "--set horizon"}
_ASKING = {question.command for question in QUESTIONS.values()}
_HOW_TO_TRUST = (
    "Name each class with --trust MODULE:CLASS, where MODULE is installed or in this "
    "folder."
)


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def say(level: str, text: str) -> None:
    """Print one line on stderr."""
    print(f"poiest: {level}: {printable(' '.join(text.split()))}", file=sys.stderr)


def progress(args: Namespace, text: str) -> None:
    """Tell what was done, unless asked to be quiet."""
    if not getattr(args, "quiet", False):
        print(printable(text), file=sys.stderr)


class Reporter:
    """Words what the library reports in the terms of one command line."""

    def __init__(self, args: Namespace) -> None:
        self._args = args
        self._said: set[str] = set()

    def error(self, error: Exception) -> None:
        """Print an error."""
        say("error", self._worded(error))

    def warning(self, message: Warning | str, *_: Any, **__: Any) -> None:
        """Print a warning once, though several models or readers may give it."""
        if (text := self._worded(message)) not in self._said:
            self._said.add(text)
            say("warning", text)

    def _worded(self, report: object) -> str:
        if isinstance(report, InputError) and report.parameter == "trusted":
            report = InputError(report.parts[0], _HOW_TO_TRUST)
        if isinstance(report, InputError | InputWarning):
            return report.worded(self._spell)
        if isinstance(report, OSError) and report.filename and report.strerror:
            return f"{report.filename}: {report.strerror}."
        return str(report)

    def _spell(self, argument: Argument) -> str:
        name, value = argument.name, argument.value
        if name in _WHOLE:
            return _WHOLE[name]
        if name == "pois" and "poi" in self._args:
            return "--poi"
        if name in _OF_FIT and self._args.command in _ASKING:
            return f"{_OF_FIT[name]} in poiest fit"
        dest = dest_for(name)
        settings = [key for key, _ in getattr(self._args, "set", [])]
        chosen = [key for key in settings if key.rpartition("__")[2] == name]
        if chosen or (dest not in self._args and "set" in self._args):
            key = chosen[-1] if chosen else _setting(name)
            if value is ...:
                return f"--set {key}"
            return _with_value("--set", {key: value})
        if dest not in self._args:
            return f"{argument} in Python"
        return _with_value(option_for(name), value)


def dest_for(name: str) -> str:
    """Return the attribute of the parsed command line that holds an argument of the library."""
    return _OPTIONS.get(name, name)


def option_for(name: str) -> str:
    """Return the option that gives one of the library's arguments."""
    return "-k" if name == "k" else "--" + dest_for(name).replace("_", "-")


def json_or_text(text: str) -> Any:
    """Return the value that a text spells in JSON, or else the text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def refuse_options(args: Namespace, names: list[str], problem: str) -> None:
    """Refuse options that were given but would have no effect."""
    for name in names:
        value = getattr(args, dest_for(name), None)
        if not (value is None or value is False or value == []):
            raise InputError(problem, f"Leave out {option_for(name)}.")


def _setting(name: str) -> str:
    of_finder = name in ("radius_km", "min_stay", "max_gap")
    return f"visits__{name}" if of_finder else name


def _with_value(option: str, value: Any) -> str:
    """Return an option as it would be typed.

    >>> _with_value("--column", {"time": ("Day", "Clock time"), "user": None})
    "--column 'time=Day+Clock time' --column user="
    """
    if value is ... or value is True:
        return option
    if value is False:
        return "--no-" + option.removeprefix("--")
    if isinstance(value, dict):
        pairs = (f"{key}={'+'.join(_words(item))}" for key, item in value.items())
        return " ".join(f"{option} {shlex.quote(pair)}" for pair in pairs)
    if isinstance(value, list | tuple):
        return f"{option} {shlex.join(_words(value))}"
    is_word = isinstance(value, str) and shlex.quote(value) == value
    return f"{option}='{value}'" if is_word else f"{option}={shlex.quote(str(value))}"


def _words(value: Any) -> list[str]:
    listed = value if isinstance(value, list | tuple) else [value]
    return [str(item) for item in listed if item is not None]
