"""``poiest visits``."""

from argparse import Namespace

from poiest.cli import _reading
from poiest.cli._messages import progress
from poiest.cli._output import Output
from poiest.io import counted
from poiest.preprocessing import VisitFinder

_PARAMETERS = ("radius_km", "min_stay", "max_gap", "place_radius_km", "min_visitors")


def run(args: Namespace) -> None:
    """Find the visits in GPS fixes, and write them as check-ins."""
    output = Output(args)
    given = {name: v for name in _PARAMETERS if (v := getattr(args, name)) is not None}
    finder = VisitFinder(**given, pois=_reading.catalogue(args))
    fixes = _reading.fixes(args)
    visits = finder.fit_transform(fixes)
    output.write(visits)
    progress(
        args,
        f"Found {counted(len(visits), 'visit')} to "
        f"{counted(visits['poi'].nunique(), 'place')} in "
        f"{counted(len(fixes), 'fix', 'fixes')}",
    )
