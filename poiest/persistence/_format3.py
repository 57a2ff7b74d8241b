"""The migration from format 3."""

from typing import Any

import numpy as np

from poiest._data.privacy import REGULAR_VISITS
from poiest._primitives.time import NO_TIME
from poiest._primitives.time_parsing import far_off
from poiest.persistence._values import Record, map_items

# Format 3 kept no range of a network's inputs. This many standard deviations from the
# mean are beyond nearly all that its training saw.
_DEVIATIONS = 8


def to_format_4(value: Any) -> Any:
    """Return a format 3 description, or a part of one, as format 4 has it."""
    if not isinstance(value, Record):
        return map_items(to_format_4, value)
    record = Record(value.kind, map_items(to_format_4, value.fields))
    kind = record.fields["name"] if record.kind == "Estimator" else record.kind
    if kind in _STEPS:
        _STEPS[kind](record.fields)
    return record


def _net(fields: dict[str, Any]) -> None:
    if fields["module"] in ("RankerModule", "RateModule"):
        weights = fields["weights"]
        mean, scale = (weights[name].fields["array"] for name in ("mean", "scale"))
        is_trained = scale > 0 if fields["history"] else np.zeros(len(scale), bool)
        reach = np.divide(
            _DEVIATIONS, scale, np.full_like(scale, np.inf), where=is_trained
        )
        weights["low"] = Record("Tensor", {"array": mean - reach})
        weights["high"] = Record("Tensor", {"array": mean + reach})


def _forgotten(fields: dict[str, Any]) -> None:
    fields["since"] = np.full_like(fields["until"], NO_TIME)


def _memory(fields: dict[str, Any]) -> None:
    """Drop the authors of marks, count the regulars that strays make, and free the forgotten."""
    checkins, pois = fields["checkins"], fields["pois"].fields
    checkins.pop("marks_home", None)
    if not len(fields["sizes"]):
        return
    user = np.arange(len(fields["sizes"])).repeat(fields["sizes"])
    (poi, _), visits = np.unique([checkins["poi"], user], axis=1, return_counts=True)
    pois["regulars"] = np.bincount(
        poi[visits >= REGULAR_VISITS], minlength=len(pois["count"])
    )
    if "forgotten" in fields:
        stray = checkins.get("stray")
        believed = checkins["time"] if stray is None else checkins["time"][~stray]
        _end_at(fields["forgotten"].fields, believed.max())


def _log(fields: dict[str, Any]) -> None:
    if fields and len(end := fields["stays"].fields["end"]):
        _end_at(fields["forgotten"].fields, end[~far_off(end)].max(initial=NO_TIME))


def _end_at(forgotten: dict[str, Any], end: int) -> None:
    """Split each period that a wrong clock stretched: up to the data's end, and that row."""
    hashes, since, until = (forgotten[name] for name in ("hashes", "since", "until"))
    late = far_off(np.append(until, end))[:-1] & (until > end)
    periods = np.hstack(
        [
            [hashes, since, np.where(late, end, until)],
            [hashes[late], until[late], until[late]],
        ]
    )
    forgotten["hashes"], forgotten["since"], forgotten["until"] = np.unique(
        periods, axis=1
    )


def _planner(fields: dict[str, Any]) -> None:
    if fields["state"]:
        fields["state"]["counts_are_exact_"] = False


def _stay_lengths(fields: dict[str, Any]) -> None:
    if fields.get("name") == "Stays":  # the feature group, and not a finder's stays
        fields["name"] = "StayLengths"


_STEPS = {
    "Stays": _stay_lengths,
    "TripPlanner": _planner,
    "Net": _net,
    "Forgotten": _forgotten,
    "Memory": _memory,
    "Log": _log,
}
