"""Reading the files that a command names, and the commands that need no model.

The readers are imported on first use, since most questions read no file.
"""

import os
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import pandas as pd

import poiest
from poiest.cli._messages import printable, progress
from poiest.cli._output import Output

_SAFETENSORS_START = b'{"'  # after eight bytes that hold the header's length
_OF_A_FINDER = ("radius_km", "min_stay", "max_gap", "place_radius_km", "min_visitors")


def describe(args: Namespace) -> None:
    """Count check-ins and list problems in them, or say what a model file holds."""
    if len(args.files) == 1 and _looks_like_a_model(args.files[0]):
        from poiest.cli._saved import facts_about, open_model  # and with it torch

        _print(facts_about(open_model(args.files[0], args)))
        return
    table = checkins(args)
    summary = poiest.describe_checkins(table).to_dict()
    problems = summary.pop("problems")
    if skipped := table.attrs.get("n_skipped"):
        problems["bad rows skipped"] = skipped
    if purposes := summary.get("purposes"):
        summary["purposes"] = ", ".join(f"{n:,} {name}" for name, n in purposes.items())
    _print(summary | {"revisit_share": f"{summary['revisit_share']:.1%}"})
    print("problems" if problems else f"{'problems':15} none found")
    for name, count in problems.items():
        print(f"  {count:,} {name}")


def _print(facts: dict[str, Any]) -> None:
    for name, value in facts.items():
        text = f"{value:,}" if isinstance(value, int) else printable(str(value))
        print(f"{name:15} {text}")


def _looks_like_a_model(name: str) -> bool:
    """Look at a file's first bytes, so that a damaged model is not read as a table."""
    path = os.path.expanduser(name)
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(10)[4:] == bytes(4) + _SAFETENSORS_START


def visits(args: Namespace) -> None:
    """Find the visits in GPS fixes, and write them as check-ins."""
    output = Output(args)
    given = {name: v for name in _OF_A_FINDER if (v := getattr(args, name)) is not None}
    finder = poiest.VisitFinder(**given, pois=catalogue(args))
    table = fixes(args)
    found = finder.fit_transform(table)
    output.write(found)
    n_visits = poiest.io.counted(len(found), "visit")
    n_places = poiest.io.counted(found["poi"].nunique(), "place")
    n_fixes = poiest.io.counted(len(table), "fix", "fixes")
    progress(args, f"Found {n_visits} to {n_places} in {n_fixes}")


def checkins(
    args: Namespace, *, keep: Sequence[str] = (), step: Any = None
) -> pd.DataFrame:
    """Read the check-ins, as a history if they are for a fitted ``step``."""
    known = None
    if step is not None:  # only an update may put a row at another person's place
        pois = step.memory_.pois
        known = pd.DataFrame({"lat": pois.lat, "lon": pois.lon}, pois.ids)
        known = known[~pois.private | (args.command == "update")]
    return poiest.io.checkins_in(
        args.files,
        _options(args, poiest.io.CHECKINS, keep, step),
        args.pois or args.coordinates,
        history=step is not None,
        has_catalogue=args.pois is not None,
        known=known,
    )


def fixes(args: Namespace, *, step: Any = None) -> pd.DataFrame:
    """Read the GPS fixes, which may be for a fitted ``step``."""
    return poiest.io.fixes_in(args.files, _options(args, poiest.io.FIXES, (), step))


def catalogue(args: Namespace) -> pd.DataFrame | None:
    """Read ``--pois`` as `read_pois` does, with the options of the other files.

    So a ``--column`` may be in either table, and bad rows may be skipped.
    """
    if args.pois is None:
        return None
    named = dict(args.column)
    if args.files:  # whose columns alone may be given by position
        own = ((r, n) for r, n in args.column if r in poiest.io.POIS.names)
        named = {role: name for role, name in own if not isinstance(name, int)}
    shared = named.keys() & poiest.io.CHECKINS.names if args.files else ()
    options = poiest.io.ReadOptions(
        poiest.io.POIS,
        named,
        optional=[named[role] for role in shared],
        on_bad_rows=_on_bad_rows(args),
        encoding=args.encoding,
        sheet=None if args.files else args.sheet,
    )
    return poiest.io.pois_in(args.pois, options, "pois")


def _options(args: Namespace, schema: Any, keep: Sequence[str], step: Any) -> Any:
    """Return the readers' options. A step's names for columns hold where files have them.

    ``--column`` overrides those, and may name roles that only the catalogue has.
    """
    elsewhere = poiest.io.POIS.names.keys() - schema.names.keys() if args.pois else ()
    given = {role: name for role, name in args.column if role not in elsewhere}
    own = getattr(step, "columns", None) or {}
    usual = {r: own[r] for r in own.keys() - given if isinstance(own[r], str | None)}
    same = ("dayfirst", "time_format", "timezone", "encoding", "sheet")
    return poiest.io.ReadOptions(
        schema,
        usual | given,
        list(keep),
        args.layout,
        on_bad_rows=_on_bad_rows(args),
        optional=[*usual.values(), *keep] if step is not None else [],
        **{name: getattr(args, name) for name in same},
    )


def _on_bad_rows(args: Namespace) -> str:
    return "skip" if args.skip_bad_rows else "error"
