"""The command line's arguments."""

import argparse
import json
from typing import Any, NoReturn

from poiest import __version__
from poiest.cli import _commands
from poiest.cli._output import FORMATS, printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(
            2, f"poiest: error: {printable(message)}. See '{self.prog} --help'.\n"
        )


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, got {text!r}")
    return name, value


def _setting(text: str) -> tuple[str, Any]:
    name, value = _assignment(text)
    try:
        return name, json.loads(value)
    except json.JSONDecodeError:
        return name, value


def _column(text: str) -> tuple[str, Any]:
    role, value = _assignment(text)
    parts = [int(part) if part.isdecimal() else part for part in value.split("+")]
    return role, None if not value else parts[0] if len(parts) == 1 else parts


def _reading() -> _Parser:
    parser = _Parser(add_help=False)
    add = parser.add_argument_group("reading the file").add_argument
    add("--pois", metavar="FILE", help="a table of POIs with their coordinates")
    add("--column", type=_column, action="append", default=[], metavar="ROLE=NAME",
        help="which column is the user, poi, time, lat, lon, category or name; "
        "time=DATE+CLOCK joins two")  # fmt: skip
    add("--layout", help="snap, tsmc2014, yuan, getnext or recbole")
    add(
        "--dayfirst",
        action=argparse.BooleanOptionalAction,
        help="is 01/02 in February?",
    )
    add("--time-format", metavar="FORMAT", help="a strptime pattern or an epoch unit")
    add("--encoding")
    add("--sheet", help="the sheet of a workbook")
    add("--skip-bad-rows", action="store_true", help="leave them out and say how many")
    return parser


def _training() -> _Parser:
    parser = _Parser(add_help=False)
    add = parser.add_argument_group("training").add_argument
    add("--model", choices=list(_commands.MODELS), metavar="NAME",
        help=f"%(choices)s (default: {_commands.DEFAULT_MODEL})")  # fmt: skip
    add("--set", type=_setting, action="append", default=[], metavar="PARAM=VALUE",
        help="a parameter, such as max_epochs=5 or sequence__max_len=50")  # fmt: skip
    add("--seed", type=int, default=0, help="default: 0")
    add("--quiet", action="store_true", help="show no progress")
    return parser


def build_parser() -> argparse.ArgumentParser:
    """Return the parser; each command's function is its ``run``."""
    parser = _Parser(
        prog="poiest", description="Predict which place a person visits next."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Any, *parents: _Parser) -> Any:
        sub = commands.add_parser(
            run.__name__, help=run.__doc__, description=run.__doc__, parents=parents
        )
        sub.set_defaults(run=run)
        return sub.add_argument

    command(_commands.demo)

    add = command(_commands.describe, _reading())
    add("checkins", metavar="FILE")

    add = command(_commands.fit, _reading(), _training())
    add("checkins", metavar="FILE")
    add(
        "-o", "--output", required=True, metavar="MODEL", help="the model file to write"
    )
    add("--force", action="store_true", help="overwrite a file that is no model")
    add("--no-histories", action="store_true", help="save no users and no check-ins")

    add = command(_commands.evaluate, _reading(), _training())
    add("checkins", metavar="FILE")
    add(
        "--saved",
        metavar="MODEL",
        help="score this model on FILE, rather than split FILE",
    )
    add("--test-size", type=float, metavar="SHARE",
        help="hold out the latest share, rather than each user's last check-in")  # fmt: skip
    add(
        "--negatives",
        type=int,
        metavar="N",
        help="rank against N sampled POIs, not all",
    )
    add("--query-time", action="store_true", help="tell the model each target's time")
    add("--format", choices=["table", "csv", "json"], default="table")

    add = command(_commands.recommend, _reading())
    add("saved", metavar="MODEL")
    add(
        "checkins",
        metavar="HISTORY",
        nargs="?",
        help="default: the remembered check-ins",
    )
    add("--user", action="append", metavar="ID", help="only this user; may be repeated")
    add("-k", type=int, default=10, help="POIs for each user (default: 10)")
    add("--at", metavar="TIME", help="the time of the visit, as in 2024-05-03T19:00")
    add("--candidate", action="append", metavar="ID", help="rank only these POIs")
    add("--exclude-visited", action="store_true", help="new places only")
    add("--near", type=float, nargs=2, metavar=("LAT", "LON"))
    add(
        "--radius-km",
        type=float,
        metavar="KM",
        help="from --near, or the last check-in",
    )
    add("--explain", action="store_true", help="add facts and reasons")
    add("--format", choices=[*FORMATS, "map"], default="table", help="a map is HTML")
    return parser
