"""``poiest describe``."""

from argparse import Namespace

from poiest.cli import _reading
from poiest.datasets import describe_checkins


def run(args: Namespace) -> None:
    """Count a file's check-ins, and list problems in it."""
    checkins = _reading.checkins(args)
    summary = describe_checkins(checkins).to_dict()
    problems = summary.pop("problems")
    if skipped := checkins.attrs.get("n_skipped"):
        problems["bad rows skipped"] = skipped
    summary["revisit_share"] = f"{summary['revisit_share']:.1%}"
    for name, value in summary.items():
        print(
            f"{name:15} {value:,}" if isinstance(value, int) else f"{name:15} {value}"
        )
    print("problems" if problems else f"{'problems':15} none found")
    for name, count in problems.items():
        print(f"  {count:,} {name}")
