"""Groups of options that several commands share, and the types of their values."""

import json
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Sequence
from typing import Any

from poiest.cli._messages import dest_for, option_for
from poiest.exceptions import InputError

DEFAULT_MODEL = "mobility"
# Listed here because asking the library would import torch.
MODELS = """
mobility discovery trip-planner forecaster sanst stuic-san popular frequency recency markov
sasrec tisasrec sasrec_wf sasrec_kde ucf fpmc fpmc_lr prme_g poi2vec strnn lstpm arnn
""".split()  # noqa: SIM905


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ArgumentTypeError(f"expected NAME=VALUE, got {text!r}")
    return name, value


def json_or_text(text: str) -> Any:
    """Return the value that a text spells in JSON, or else the text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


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


def whole_number(low: int, high: int) -> Callable[[str], int]:
    """Return the type of a whole number between two bounds."""

    def number(text: str) -> int:
        if not (text.isdecimal() and low <= int(text) <= high):
            raise ArgumentTypeError(f"expected {low} to {high}, got {text!r}")
        return int(text)

    return number


def refuse_options(args: Namespace, names: list[str], problem: str) -> None:
    """Refuse options that were given but would have no effect."""
    for name in names:
        value = getattr(args, dest_for(name))
        if not (value is None or value is False or value == []):
            raise InputError(problem, f"Leave out {option_for(name)}.")


# fmt: off
# The option for each keyword of a question. One that is not given is left to the library.
_QUESTION: dict[str, dict[str, Any]] = {
    "where": {
        "type": _condition, "action": "append", "metavar": "CONDITION",
        "help": "as in category=Cafe, category!=Subway, name~=pizza (contains) or price<=2; "
                "repeat a column to allow several values"},
    "candidates": {"action": "append", "metavar": "ID", "help": "only this POI; may be repeated"},
    "near": {"type": float, "nargs": 2, "metavar": ("LAT", "LON"), "help": "around this point"},
    "radius_km": {"type": float, "metavar": "KM", "help": "from --near, or the last check-in"},
    "exclude_visited": {"action": "store_const", "const": True, "help": "new places only"},
    "exclude": {"action": "append", "metavar": "ID", "help": "not this POI; may be repeated"},
    "max_per": {
        "type": _setting, "action": "append", "metavar": "COLUMN=N",
        "help": "at most so many POIs with one value, as in category=2"},
    "novelty": {
        "type": float, "metavar": "SHARE", "help": "0 to 1, where popularity does not count"},
    "at": {"metavar": "TIME", "help": "now, or as in 2024-05-03T19:00"},
    "spread_km": {
        "type": float, "metavar": "KM", "help": "the visit's standard deviation around --near"},
    "freq": {"metavar": "TIME", "help": "answer for each step of this length, such as 1h"},
    "as_of": {"metavar": "TIME", "help": "up to when the check-ins are complete"},
    "by": {"action": "append", "metavar": "COLUMN", "help": "sum footfall, as by category"},
    "coverage": {"type": float, "metavar": "SHARE", "help": "of its intervals (default: 0.8)"},
    "n_stops": {"type": int, "metavar": "N", "help": "between the ends"},
    "duration": {"metavar": "TIME", "help": "the longest that it may take, such as 5h"},
    "via": {"action": "append", "metavar": "ID", "help": "a stop to include; may be repeated"},
    "speed_kmh": {"type": float, "metavar": "KMH", "help": "of walking"},
}
CONDITIONS = ["where", "candidates", "near", "radius_km"]
SHAPING = ["exclude", "max_per", "novelty"]


def add_reading(parser: ArgumentParser) -> None:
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


def add_lookup(parser: ArgumentParser) -> None:
    """Add the table that describes the POIs of check-ins, under both its names."""
    parser.add_argument(
        "--pois", "--coordinates", dest="coordinates", metavar="FILE",
        help="a table of POIs that supplies the coordinates which the check-ins lack")
    parser.set_defaults(pois=None)


def add_catalogue(parser: ArgumentParser) -> None:
    """Add the catalogue, and the table that only describes POIs."""
    add = parser.add_mutually_exclusive_group().add_argument
    add("--pois", metavar="FILE",
        help="the catalogue; anyone may be shown its venues, unless it marks them private")
    add("--coordinates", metavar="FILE",
        help="a table of POIs that only supplies what the check-ins lack")


def add_trust(parser: ArgumentParser) -> None:
    """Add the user's own classes, which a model file may need."""
    parser.add_argument("--trust", action="append", default=[], metavar="MODULE:CLASS",
                        help="a class of your own that the model uses; may be repeated")


def add_saved(parser: ArgumentParser, help: str | None = None) -> None:
    """Add the model file to open."""
    parser.add_argument("saved", metavar="MODEL", help=help)
    add_trust(parser)


def add_people(parser: ArgumentParser, user_help: str) -> None:
    """Add whom to answer for, and the files that may hold their check-ins."""
    parser.add_argument("files", nargs="*", default=[], metavar="HISTORY",
                        help="default: the remembered check-ins")
    parser.add_argument("--user", action="append", metavar="ID", help=user_help)
    add_fixes(parser)
    add_lookup(parser)
    add_reading(parser)


def add_fixes(parser: ArgumentParser) -> None:
    """Add the switch for a model that finds visits itself."""
    parser.add_argument("--fixes", action="store_true",
                        help="the files hold GPS fixes, in which the model finds the visits")


def add_training(parser: ArgumentParser) -> None:
    """Add the choice of a new model."""
    add = parser.add_argument_group("training").add_argument
    add("--model", choices=MODELS, metavar="NAME",
        help=f"%(choices)s (default: {DEFAULT_MODEL})")
    add("--set", type=_setting, action="append", default=[], metavar="PARAM=VALUE",
        help="a parameter, such as max_epochs=5 or sequence__max_len=50")
    add("--min-visitors", type=int, metavar="N",
        help="outside the catalogue, a place with fewer visitors is private (default: 2)")
    add("--keep", action="append", default=[], metavar="COLUMN",
        help="a column about the user, such as age, for the model to keep and learn from")
    add("--seed", type=int, default=0, help="default: 0")
    add("--quiet", action="store_true", help="show no progress")


def add_question(parser: ArgumentParser, keywords: Sequence[str], **helps: str) -> None:
    """Add the options that give some of the library's keywords, with any other help."""
    group = parser.add_argument_group("the question")
    for keyword in keywords:
        own: dict[str, Any] = {"help": helps[keyword]} if keyword in helps else {}
        group.add_argument(option_for(keyword), **_QUESTION[keyword] | own)
    parser.set_defaults(keywords=keywords)


def add_requests(parser: ArgumentParser) -> None:
    """Add the file that asks many questions."""
    parser.add_argument("--requests", metavar="FILE",
                        help="a question in each row of a CSV, JSON, JSON Lines or Parquet file")


def add_output(parser: ArgumentParser, formats: list[str]) -> None:
    """Add where a table of results goes, and as what."""
    add = parser.add_argument_group("the result").add_argument
    add("--format", choices=formats,
        help=f"default: what the extension of --output says, or else {formats[0]}")
    add("-o", "--output", metavar="FILE", help="a new one is for you alone to read")
    add("--force", action="store_true", help="overwrite that file")
    parser.set_defaults(formats=formats, tiles=None)
    if "map" in formats:
        add_tiles(parser)


def add_tiles(parser: ArgumentParser) -> None:
    """Add the background of maps."""
    parser.add_argument("--tiles", help="a map's background: OpenFreeMap (the default), "
                        "none, a provider's name, or a URL with {z}/{x}/{y}")
# fmt: on
