"""The commands and their arguments. Those that ask a question come from its table."""

import re
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from poiest import __version__
from poiest._questions import MODEL_OF_PART, OF_A_REQUEST, OPTIONS, QUESTIONS, Option
from poiest.cli._messages import json_or_text, option_for, printable

DEFAULT_MODEL = "mobility"
# Listed here because asking the library would import torch.
MODELS = """
mobility all discovery trip-planner forecaster sanst stuic-san popular frequency recency
markov sasrec tisasrec sasrec_wf sasrec_kde ucf fpmc fpmc_lr prme_g poi2vec strnn lstpm arnn
""".split()  # noqa: SIM905
OF_A_TARGET = [*OF_A_REQUEST, "requests"]  # the conditions that evaluate takes
_FILES = "files, folders or archives"
_MAPPED = ("recommend", "new-places", "trip", "forecast")
_SCORES = ["table", "csv", "json"]


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        hint = f"See '{self.prog} --help'."
        self.exit(2, f"poiest: error: {printable(message)}. {hint}\n")


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ArgumentTypeError(f"expected NAME=VALUE, got {text!r}")
    return name, value


def _setting(text: str) -> tuple[str, Any]:
    name, value = _assignment(text)
    return name, json_or_text(value)


def _condition(text: str) -> tuple[str, str, str]:
    """Return a condition's column, its operator and its value."""
    column, value = _assignment(text)
    if len(column) > 1 and column[-1] in "!~<>":
        return column[:-1], column[-1] + "=", value
    return column, "=", value


def _column(text: str) -> tuple[str, Any]:
    role, value = _assignment(text)
    parts = [int(part) if part.isdecimal() else part for part in value.split("+")]
    return role, None if not value else parts[0] if len(parts) == 1 else parts


def _whole_number(low: int, high: int) -> Callable[[str], int]:
    """Return the type of a whole number between two bounds."""

    def number(text: str) -> int:
        if not (text.isdecimal() and low <= int(text) <= high):
            raise ArgumentTypeError(f"expected {low} to {high}, got {text!r}")
        return int(text)

    return number


# fmt: off
_IDS = {"action": "append", "metavar": "ID"}, "May be repeated."
# For each kind of a question's option: how it is parsed, and what its help adds.
_KINDS: dict[str, tuple[dict[str, Any], str]] = {
    "flag": ({"action": "store_const", "const": True}, ""),
    "on_bad": ({"action": "store_const", "const": "skip"}, ""),
    "count": ({"type": int, "metavar": "N"}, ""),
    "km": ({"type": float, "metavar": "KM"}, ""),
    "share": ({"type": float, "metavar": "SHARE"}, ""),
    "speed": ({"type": float, "metavar": "KMH"}, ""),
    "time": ({"metavar": "TIME"}, "As in now, or 2024-05-03T19:00."),
    "times": ({"action": "append", "metavar": "TIME"}, "May be repeated."),
    "text": ({"metavar": "TEXT"}, ""),
    "words": ({"metavar": "WORDS"}, ""),
    "model": ({"metavar": "NAME"}, ""),
    "duration": ({"metavar": "TIME"}, "As in 5h."),
    "point": ({"type": float, "nargs": 2, "metavar": ("LAT", "LON")}, ""),
    "spot": ({"nargs": "+", "metavar": "PLACE"}, "Give an ID, or LAT LON."),
    "pois": _IDS,
    "users": _IDS,
    "user": (_IDS[0], ""),
    "columns": ({"action": "append", "metavar": "COLUMN"}, "May be repeated."),
    "caps": ({"type": _setting, "action": "append", "metavar": "COLUMN=N"}, "As in category=2."),
    "conditions": ({"type": _condition, "action": "append", "metavar": "CONDITION"},
                   "As in category=Cafe, category!=Subway, name~=pizza (contains) or price<=2. "
                   "Repeat a column to allow several values."),
    "requests": ({"metavar": "FILE"}, "Give a CSV, JSON, JSON Lines or Parquet file."),
}


def _add_question(parser: ArgumentParser, options: dict[str, Option]) -> None:
    """Add a question's options. One that is not given is left to the library."""
    add = parser.add_argument_group("the question").add_argument
    for name, option in options.items():
        if option.kind != "checkins":
            settings, hint = _KINDS[option.kind]
            text = re.sub(r"`(\w+)`", lambda match: option_for(match[1]), option.help)
            default = f"Default: {option.default}." if option.default else ""
            add("--poi" if name == "pois" else option_for(name), required=option.required,
                help=f"{text} {hint or default}", **settings)
    if "history" in options:
        parser.add_argument("files", nargs="*", default=[], metavar="HISTORY",
                            help=options["history"].help)
        _add_fixes(parser)
        _add_lookup(parser)
        _add_reading(parser)


def _add_reading(parser: ArgumentParser) -> None:
    """Add what any reader of files can be told."""
    add = parser.add_argument_group("reading the files").add_argument
    add("--column", type=_column, action="append", default=[], metavar="ROLE=NAME",
        help="which column is the user, poi, time, lat, lon and so on; "
        "time=DATE+CLOCK joins two, and user= says that there is none")
    add("--layout", help="snap, tsmc2014, yuan, getnext, recbole or libcity")
    add("--dayfirst", action=BooleanOptionalAction, help="is 01/02 in February?")
    add("--time-format", metavar="FORMAT", help="a strptime pattern or an epoch unit")
    add("--timezone", metavar="ZONE",
        help="what times with no zone are: UTC, local, or as in America/Chicago")
    add("--encoding", help="default: detected")
    add("--sheet", help="the sheet of a workbook")
    add("--skip-bad-rows", action="store_true", help="leave them out and say how many")


def _add_lookup(parser: ArgumentParser) -> None:
    """Add the table that describes the POIs of check-ins, under both its names."""
    parser.add_argument(
        "--pois", "--coordinates", dest="coordinates", metavar="FILE",
        help="a table of POIs that supplies the coordinates which the check-ins lack")
    parser.set_defaults(pois=None)


def _add_catalogue(parser: ArgumentParser) -> None:
    """Add the catalogue, and the table that only describes POIs."""
    add = parser.add_mutually_exclusive_group().add_argument
    add("--pois", metavar="FILE",
        help="the catalogue; anyone may be shown its venues, unless it marks them private")
    add("--coordinates", metavar="FILE",
        help="a table of POIs that only supplies what the check-ins lack")


def _add_trust(parser: ArgumentParser) -> None:
    """Add the user's own classes, which a model file may need."""
    parser.add_argument("--trust", action="append", default=[], metavar="MODULE:CLASS",
                        help="a class of your own that the model uses; may be repeated")


def _add_saved(parser: ArgumentParser, help: str | None = None) -> None:
    """Add the model file to open."""
    parser.add_argument("saved", metavar="MODEL", help=help)
    _add_trust(parser)


def _add_fixes(parser: ArgumentParser) -> None:
    """Add the switch for a model that finds visits itself."""
    parser.add_argument("--fixes", action="store_true",
                        help="the files hold GPS fixes, in which the model finds the visits")


def _add_training(parser: ArgumentParser) -> None:
    """Add the choice of a new model."""
    add = parser.add_argument_group("training").add_argument
    add("--model", choices=MODELS, metavar="NAME",
        help=f"%(choices)s (default: {DEFAULT_MODEL}); all answers every question")
    add("--set", type=_setting, action="append", default=[], metavar="PARAM=VALUE",
        help="a parameter, such as max_epochs=5, sequence__max_len=50 or trips__speed_kmh=4")
    add("--min-visitors", type=int, metavar="N",
        help="outside the catalogue, a place with fewer visitors is private (default: 3)")
    add("--keep", action="append", default=[], metavar="COLUMN",
        help="a column about the user, such as age, for the model to keep and learn from")
    add("--seed", type=int, default=0, help="default: 0")
    add("--quiet", action="store_true", help="show no progress")


def _add_output(parser: ArgumentParser, formats: list[str]) -> None:
    """Add where a table of results goes, and as what."""
    add = parser.add_argument_group("the result").add_argument
    add("--format", choices=formats,
        help=f"default: what the extension of --output says, or else {formats[0]}")
    add("-o", "--output", metavar="FILE", help="a new one is for you alone to read")
    add("--force", action="store_true", help="overwrite that file")
    parser.set_defaults(formats=formats, tiles=None)
    if "map" in formats:
        _add_tiles(parser)


def _add_tiles(parser: ArgumentParser) -> None:
    """Add the background of maps."""
    parser.add_argument("--tiles", help="a map's background: OpenFreeMap (the default), "
                        "none, a provider's name, or a URL with {z}/{x}/{y}")


def _demo(parser: ArgumentParser) -> None:
    """Train, evaluate and recommend on a simulated city."""


def _describe(parser: ArgumentParser) -> None:
    """Count check-ins and list problems in them, or say what a model file holds."""
    parser.add_argument("files", nargs="+", metavar="FILE", help=f"{_FILES}, or one model")
    _add_trust(parser)
    _add_lookup(parser)
    _add_reading(parser)


def _visits(parser: ArgumentParser) -> None:
    """Find the visits in GPS fixes, and write them as check-ins."""
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help=_FILES)
    add("--radius-km", type=float, metavar="KM",
        help="how far someone may move during a stay (default: 0.2)")
    add("--min-stay", metavar="TIME", help="the shortest stay (default: 20min)")
    add("--max-gap", metavar="TIME",
        help="the longest silence that counts as staying (default: 12h)")
    add("--place-radius-km", type=float, metavar="KM",
        help="how far a stay may lie from its place (default: half of --radius-km)")
    add("--min-visitors", type=int, metavar="N",
        help="a found place with fewer visitors is private (default: 5)")
    add("--pois", metavar="FILE", help="a catalogue of venues to match the stays with")
    _add_reading(parser)
    _add_output(parser, ["csv", "table", "json", "geojson", "parquet"])


def _fit(parser: ArgumentParser) -> None:
    """Fit a model to check-ins, and save it."""
    add = parser.add_argument
    add("files", nargs="*", default=[], metavar="FILE",
        help=f"{_FILES}; with --pois there need be none yet")
    add("-o", "--output", required=True, metavar="MODEL", help="the model file to write")
    add("--force", action="store_true", help="overwrite a file that is no model")
    add("--no-histories", action="store_true", help="save no users and no check-ins")
    _add_fixes(parser)
    _add_catalogue(parser)
    _add_reading(parser)
    _add_training(parser)


def _evaluate(parser: ArgumentParser) -> None:
    """Split check-ins in time and compare a model with counting, or score a saved one."""
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help=_FILES)
    add("--saved", metavar="MODEL", help="score this model on FILE, rather than split FILE")
    add("--test-size", type=float, metavar="SHARE",
        help="hold out the latest share, rather than each user's last check-in")
    add("--negatives", type=int, metavar="N", help="rank against N sampled POIs, not all")
    add("--query-time", action="store_true", help="tell the model each target's time")
    add("--diagnostics", action="store_true",
        help="add coverage, popularity bias, distance, category accuracy and calibration")
    add("--format", choices=_SCORES, default="table")
    _add_trust(parser)
    _add_fixes(parser)
    _add_catalogue(parser)
    _add_reading(parser)
    _add_training(parser)
    _add_question(parser, {name: OPTIONS[name] for name in OF_A_TARGET})


def _update(parser: ArgumentParser) -> None:
    """Add new check-ins and changes of the catalogue to a model file."""
    add = parser.add_argument
    _add_saved(parser)
    add("files", nargs="*", default=[], metavar="FILE", help=_FILES)
    add("--report", action="store_true",
        help="first score the model on the new check-ins, beside counting")
    add("--format", choices=_SCORES, help="of the report (default: table)")
    add("--quiet", action="store_true", help="show no progress")
    _add_fixes(parser)
    _add_catalogue(parser)
    _add_reading(parser)


def _forget(parser: ArgumentParser) -> None:
    """Remove users from a model file."""
    add = parser.add_argument
    _add_saved(parser)
    add("--user", action="append", required=True, metavar="ID", help="may be repeated")
    add("--quiet", action="store_true", help="show no progress")


def _serve(parser: ArgumentParser) -> None:
    """Answer requests over HTTP, and follow the model file as it changes."""
    add = parser.add_argument
    _add_saved(parser)
    add("--port", type=_whole_number(0, 65_535), default=8000,
        help="default: 8000; 0 takes any free one")
    add("--host", default="127.0.0.1", metavar="ADDRESS",
        help="default: this machine only; any other needs a token in POIEST_TOKEN")
    add("--allow-host", action="append", default=[], metavar="NAME",
        help="accept this Host header, as from a proxy; needs the token too")
    add("--workers", type=_whole_number(1, 256), default=1, metavar="N",
        help="processes, each with a copy of the model (default: 1)")
    add("--text-model", metavar="NAME", help=OPTIONS["text_model"].help)
    _add_tiles(parser)


def _ask(parser: ArgumentParser, command: str) -> None:
    """Add the arguments of a question. ``forecast`` has those of its two together."""
    question, *others = [q for q in QUESTIONS.values() if q.command == command]
    options = question.options
    for footfall in others:
        busiest = "The POIs for each user (default: 10), or the busiest of footfall."
        groups = "Group the POIs. Without --visits, --user or HISTORY, this gives footfall."
        options = footfall.options | options
        options |= {"k": Option("count", busiest), "by": Option("columns", groups)}
        parser.add_argument("--visits", action="store_true", help=question.summary)
        parser.add_argument("--footfall", action="store_true", help=footfall.summary)
    _add_saved(parser, f"fitted with --model {MODEL_OF_PART[question.part]}, or all")
    _add_question(parser, options)
    geojson = ["geojson"] * (command != "audience")  # whose rows are people
    _add_output(parser, [*_SCORES, *geojson, "parquet", *["map"] * (command in _MAPPED)])
# fmt: on


# Each command's arguments, and the module that has a function of its name.
_COMMANDS = {
    _demo: "poiest.cli._scores",
    _describe: "poiest.cli._reading",
    _visits: "poiest.cli._reading",
    _fit: "poiest.cli._fitting",
    _evaluate: "poiest.cli._scores",
    _update: "poiest.cli._fitting",
    _forget: "poiest.cli._fitting",
    _serve: "poiest.cli",
}


def parse(argv: Sequence[str] | None) -> Namespace:
    """Return the arguments, with the ``command`` and the function to ``run`` among them."""
    parser = _Parser("poiest", description="Predict which place a person visits next.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str | None, run: str) -> ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=run)
        return command

    for define, module in _COMMANDS.items():
        name = define.__name__.lstrip("_")
        define(add(name, define.__doc__, f"{module}:{name}"))
    for question in QUESTIONS.values():
        if question.command not in commands.choices:
            run = "poiest.cli._asking:ask"
            _ask(add(question.command, question.summary, run), question.command)
    args, rest = parser.parse_known_args(argv)
    if rest:  # argparse leaves over the files that follow an option
        if "files" not in args or any(word.startswith("-") for word in rest):
            unknown = " ".join(rest)
            commands.choices[args.command].error(f"unrecognized arguments: {unknown}")
        args.files = [*args.files, *rest]
    return args
