"""``poiest visits``."""

from argparse import Namespace

import pandas as pd

from poiest.cli import _reading
from poiest.cli._formats import as_text_in_spreadsheets
from poiest.cli._messages import progress, say
from poiest.cli._output import Output
from poiest.io._errors import counted
from poiest.preprocessing import VisitFinder

_PARAMETERS = ("radius_km", "min_stay", "max_gap", "place_radius_km", "min_visitors")


def run(args: Namespace) -> None:
    """Find the visits in GPS fixes, and write them as check-ins."""
    output = Output(args)
    given = {name: v for name in _PARAMETERS if (v := getattr(args, name)) is not None}
    finder = VisitFinder(**given, pois=_reading.catalogue(args))
    fixes = _reading.fixes(args)
    visits = finder.fit_transform(fixes)
    if output.format == "csv":
        _warn_of_changed_ids(visits)
    output.write(visits)
    progress(
        args,
        f"Found {counted(len(visits), 'visit')} to "
        f"{counted(visits['poi'].nunique(), 'place')} in "
        f"{counted(len(fixes), 'fix', 'fixes')}",
    )


def _warn_of_changed_ids(visits: pd.DataFrame) -> None:
    ids = map(str, [*visits["user"].unique(), *visits["poi"].unique()])
    if changed := [text for text in ids if as_text_in_spreadsheets(text) != text]:
        say(
            "warning",
            f"In CSV, ids such as {changed[0]!r} get an apostrophe, or a spreadsheet "
            "would run them. To keep them as they are, write a .parquet file.",
        )
