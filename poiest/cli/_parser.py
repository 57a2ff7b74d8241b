"""The commands and their arguments."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import NoReturn

from poiest import __version__
from poiest.cli import _options as options
from poiest.cli._messages import printable
from poiest.cli._options import CONDITIONS, SHAPING

_FILES = "files, folders or archives"
_USER = "only this user; may be repeated (default: everyone)"
_SCORES = ["table", "csv", "json"]
_PLACES = [*_SCORES, "geojson", "parquet"]
_NEXT_VISIT = [*CONDITIONS, "exclude_visited", "at", "spread_km"]


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(
            2, f"poiest: error: {printable(message)}. See '{self.prog} --help'.\n"
        )


# fmt: off
def _demo(parser: ArgumentParser) -> None:
    """Train, evaluate and recommend on a simulated city."""


def _describe(parser: ArgumentParser) -> None:
    """Count check-ins and list problems in them, or say what a model file holds."""
    parser.add_argument("files", nargs="+", metavar="FILE", help=f"{_FILES}, or one model")
    options.add_trust(parser)
    options.add_lookup(parser)
    options.add_reading(parser)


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
    options.add_reading(parser)
    options.add_output(parser, ["csv", "table", "json", "geojson", "parquet"])


def _fit(parser: ArgumentParser) -> None:
    """Fit a model to check-ins, and save it."""
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help=_FILES)
    add("-o", "--output", required=True, metavar="MODEL", help="the model file to write")
    add("--force", action="store_true", help="overwrite a file that is no model")
    add("--no-histories", action="store_true", help="save no users and no check-ins")
    options.add_fixes(parser)
    options.add_catalogue(parser)
    options.add_reading(parser)
    options.add_training(parser)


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
    options.add_trust(parser)
    options.add_fixes(parser)
    options.add_catalogue(parser)
    options.add_reading(parser)
    options.add_training(parser)
    options.add_question(parser, [*_NEXT_VISIT, *SHAPING])
    options.add_requests(parser)


def _recommend(parser: ArgumentParser) -> None:
    """Rank the POIs that users are most likely to visit next, or to discover."""
    add = parser.add_argument
    options.add_saved(parser)
    add("-k", type=int, default=10, help="POIs for each request (default: 10)")
    add("--explain", action="store_true", help="add facts and reasons")
    options.add_requests(parser)
    add("--skip-bad-requests", action="store_true", help="leave them out and say how many")
    options.add_question(parser, [*_NEXT_VISIT, *SHAPING])
    options.add_output(parser, [*_PLACES, "map"])
    options.add_people(parser, _USER)


def _similar(parser: ArgumentParser) -> None:
    """Rank the places that a visitor of a POI would take as an alternative."""
    add = parser.add_argument
    options.add_saved(parser, "fitted with --model discovery")
    add("--poi", action="append", required=True, metavar="ID", help="may be repeated")
    add("-k", type=int, default=10, help="alternatives for each POI (default: 10)")
    options.add_question(parser, [*CONDITIONS, "at", "spread_km", *SHAPING],
                         radius_km="from --near, or the POI")
    options.add_output(parser, _PLACES)


def _audience(parser: ArgumentParser) -> None:
    """Rank the users who are likeliest to come to a POI for the first time."""
    add = parser.add_argument
    options.add_saved(parser, "fitted with --model discovery")
    add("--poi", action="append", required=True, metavar="ID", help="may be repeated")
    add("-k", type=int, default=50, help="users for each POI (default: 50)")
    options.add_question(parser, ["exclude", "radius_km", "at"],
                         exclude="not this user; may be repeated",
                         radius_km="only users who have been to a public place this near")
    options.add_output(parser, [*_SCORES, "parquet"])
    options.add_people(parser, _USER)


def _trip(parser: ArgumentParser) -> None:
    """Plan a walk from a start to an end, and choose its stops."""
    add = parser.add_argument
    options.add_saved(parser, "fitted with --model trip-planner")
    add("--start", nargs="+", required=True, metavar="PLACE", help="an ID, or LAT LON")
    add("--end", nargs="+", metavar="PLACE", help="default: at the last stop")
    limits = ["at", "duration", "n_stops", "via", "speed_kmh"]
    options.add_question(parser, [*limits, *CONDITIONS, "exclude_visited", *SHAPING],
                         radius_km="from --near, or the start")
    options.add_output(parser, [*_PLACES, "map"])
    options.add_people(parser, "plan for this user (default: for anyone)")


def _forecast(parser: ArgumentParser) -> None:
    """Forecast who visits which POI within a window of time, or how many come."""
    add = parser.add_argument
    options.add_saved(parser, "fitted with --model forecaster")
    add("--start", required=True, metavar="TIME", help="now, or as in 2024-05-03T17:00")
    add("--end", required=True, metavar="TIME", help="which the window does not include")
    add("-k", type=options.whole_number(1, 10**7),
        help="POIs for each user (default: 10), or the busiest of footfall (default: all)")
    add("--footfall", action="store_true", help="count the visits to each public POI")
    personal = ["exclude_visited", "exclude", "max_per", "as_of"]
    options.add_question(parser, ["freq", "by", "coverage", *CONDITIONS, *personal])
    options.add_output(parser, [*_PLACES, "map"])
    options.add_people(parser, _USER)


def _whereabouts(parser: ArgumentParser) -> None:
    """Say where users will be at a moment, whatever they do before it."""
    add = parser.add_argument
    options.add_saved(parser, "fitted with --model forecaster")
    add("--at", action="append", metavar="TIME", help="may be repeated (default: now)")
    add("-k", type=int, default=1, help="places for each user and time (default: 1)")
    options.add_requests(parser)
    options.add_output(parser, _PLACES)
    options.add_people(parser, _USER)


def _update(parser: ArgumentParser) -> None:
    """Add new check-ins and changes of the catalogue to a model file."""
    add = parser.add_argument
    options.add_saved(parser)
    add("files", nargs="*", default=[], metavar="FILE", help=_FILES)
    add("--report", action="store_true",
        help="first score the model on the new check-ins, beside counting")
    add("--format", choices=_SCORES, help="of the report (default: table)")
    add("--quiet", action="store_true", help="show no progress")
    options.add_fixes(parser)
    options.add_catalogue(parser)
    options.add_reading(parser)


def _forget(parser: ArgumentParser) -> None:
    """Remove users from a model file."""
    add = parser.add_argument
    options.add_saved(parser)
    add("--user", action="append", required=True, metavar="ID", help="may be repeated")
    add("--quiet", action="store_true", help="show no progress")


def _serve(parser: ArgumentParser) -> None:
    """Answer requests over HTTP, and follow the model file as it changes."""
    add = parser.add_argument
    options.add_saved(parser)
    add("--port", type=options.whole_number(0, 65_535), default=8000,
        help="default: 8000; 0 takes any free one")
    add("--host", default="127.0.0.1", metavar="ADDRESS",
        help="default: this machine only; any other needs a token in POIEST_TOKEN")
    add("--allow-host", action="append", default=[], metavar="NAME",
        help="accept this Host header, as from a proxy; needs the token too")
    add("--workers", type=options.whole_number(1, 256), default=1, metavar="N",
        help="processes, each with a copy of the model (default: 1)")
    options.add_tiles(parser)
# fmt: on


_COMMANDS = [
    _demo,
    _describe,
    _visits,
    _fit,
    _evaluate,
    _recommend,
    _similar,
    _audience,
    _trip,
    _forecast,
    _whereabouts,
    _update,
    _forget,
    _serve,
]


def parse(argv: Sequence[str] | None) -> Namespace:
    """Return the arguments, with the ``command`` among them."""
    parser = _Parser("poiest", description="Predict which place a person visits next.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for define in _COMMANDS:
        name, summary = define.__name__.lstrip("_"), define.__doc__
        command = commands.add_parser(name, help=summary, description=summary)
        define(command)
    args, rest = parser.parse_known_args(argv)
    # argparse leaves over the files that follow an option.
    if rest and ("files" not in args or any(word.startswith("-") for word in rest)):
        unknown = " ".join(rest)
        commands.choices[args.command].error(f"unrecognized arguments: {unknown}")
    if rest:
        args.files = [*args.files, *rest]
    return args
