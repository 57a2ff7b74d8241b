"""``poiest describe``."""

import os
from argparse import Namespace
from typing import Any

from poiest.cli import _reading
from poiest.cli._messages import printable
from poiest.datasets import describe_checkins

_SAFETENSORS_START = b'{"'  # after eight bytes that hold the header's length


def run(args: Namespace) -> None:
    """Count check-ins and list problems in them, or say what a model file holds."""
    if len(args.files) == 1 and _looks_like_a_model(args.files[0]):
        from poiest.cli._model_file import facts_about, open_model  # and with it torch

        _print(facts_about(open_model(args.files[0], args)))
        return
    checkins = _reading.checkins(args)
    summary = describe_checkins(checkins).to_dict()
    problems = summary.pop("problems")
    if skipped := checkins.attrs.get("n_skipped"):
        problems["bad rows skipped"] = skipped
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
