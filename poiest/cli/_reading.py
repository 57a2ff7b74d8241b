"""Reading the files that a command names."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from poiest.io import read_checkins, read_positions
from poiest.io._columns import check_named
from poiest.io._names import CHECKINS, FIXES, POIS, Schema
from poiest.io._options import Options
from poiest.io._parts import read_parts
from poiest.io._pois import parse_pois
from poiest.io._report import report


def checkins(
    args: Namespace,
    *,
    history: bool = False,
    columns: Mapping[str, Any] | None = None,
    keep: Sequence[str] = (),
) -> pd.DataFrame:
    """Read the check-ins. ``--column`` overrides ``columns``."""
    return read_checkins(
        args.files,
        pois=args.pois or args.coordinates,
        columns={**(columns or {}), **_columns(args, CHECKINS)},
        keep=list(keep),
        history=history,
        **_options(args),
    )


def fixes(args: Namespace, *, columns: Mapping[str, Any] | None = None) -> pd.DataFrame:
    """Read the GPS fixes. ``--column`` overrides ``columns``."""
    columns = {**(columns or {}), **_columns(args, FIXES)}
    return read_positions(args.files, columns=columns, **_options(args))


def catalogue(args: Namespace) -> pd.DataFrame | None:
    """Read ``--pois`` as `read_pois` does, with the options of the other files.

    So a ``--column`` may be in either table, and bad rows may be skipped.
    """
    if args.pois is None:
        return None
    named = {
        role: name
        for role, name in args.column
        if not args.files or (role in POIS.names and not isinstance(name, int))
    }
    options = Options(
        POIS,
        named,
        on_bad_rows=_on_bad_rows(args),
        encoding=args.encoding,
        sheet=None if args.files else args.sheet,
    )
    parts = read_parts(args.pois, options, "pois")
    elsewhere = CHECKINS.names if args.files else ()
    own = [name for role, name in named.items() if name and role not in elsewhere]
    check_named(parts.tables, own, "columns")
    return report(parse_pois(parts.tables, options), parts, options)


def _columns(args: Namespace, schema: Schema) -> dict[str, Any]:
    """Return ``--column``, less the roles that only the catalogue has."""
    elsewhere = POIS.names.keys() - schema.names.keys() if args.pois else set()
    return {role: name for role, name in args.column if role not in elsewhere}


def _options(args: Namespace) -> dict[str, Any]:
    same = ("dayfirst", "time_format", "timezone", "encoding", "sheet")
    options = {name: getattr(args, name) for name in same}
    return options | {"format": args.layout, "on_bad_rows": _on_bad_rows(args)}


def _on_bad_rows(args: Namespace) -> str:
    return "skip" if args.skip_bad_rows else "error"
