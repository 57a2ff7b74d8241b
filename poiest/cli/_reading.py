"""Reading the files that a command names."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from poiest.io import (
    CHECKINS,
    FIXES,
    POIS,
    read_catalogue,
    read_checkins,
    read_positions,
)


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
        columns={**(columns or {}), **_columns(args, CHECKINS.names)},
        keep=list(keep),
        history=history,
        **_options(args),
    )


def fixes(args: Namespace, *, columns: Mapping[str, Any] | None = None) -> pd.DataFrame:
    """Read the GPS fixes. ``--column`` overrides ``columns``."""
    columns = {**(columns or {}), **_columns(args, FIXES.names)}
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
    return read_catalogue(
        args.pois,
        named,
        shared=CHECKINS.names if args.files else (),
        parameter="pois",
        on_bad_rows=_on_bad_rows(args),
        encoding=args.encoding,
        sheet=None if args.files else args.sheet,
    )


def _columns(args: Namespace, roles: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``--column``, less the roles that only the catalogue has."""
    elsewhere = POIS.names.keys() - roles.keys() if args.pois else set()
    return {role: name for role, name in args.column if role not in elsewhere}


def _options(args: Namespace) -> dict[str, Any]:
    same = ("dayfirst", "time_format", "timezone", "encoding", "sheet")
    options = {name: getattr(args, name) for name in same}
    return options | {"format": args.layout, "on_bad_rows": _on_bad_rows(args)}


def _on_bad_rows(args: Namespace) -> str:
    return "skip" if args.skip_bad_rows else "error"
