"""The migration from format 3.

Its constants and formulas are those of format 4, whatever today's have become.
"""

from typing import Any

import numpy as np

from poiest.persistence._format2 import count_regulars
from poiest.persistence._values import Record

_NO_TIME = np.iinfo(np.int64).min
_HOUR, _DAY, _HOUR_ZERO = 3_600_000_000, 86_400_000_000, 24 * 2**20
_FAR_OFF = 5 * 365 * _DAY  # a silence after which only wrong clocks go on
_STANDARDIZED = ("RankerModule", "RateModule")


def to_format_4(record: Record) -> None:
    """Change a record in place. Those within it have been changed already."""
    fields = record.fields
    match record.kind, fields.get("name"):
        case "Estimator", "Stays":
            fields["name"] = "StayLengths"
        case "Estimator", "TripPlanner" if fields["state"]:
            fields["state"]["counts_are_exact_"] = False
        case "Estimator", "FirstVisits" if fields["state"]:
            fields["state"]["volume_"] = None
        case "Estimator", name:
            if name == "DiscoveryRecommender":  # it was trained to offer any place
                fields["params"]["avoid_routine"] = False
            if "activity_" in fields["state"]:
                _forecaster(fields["state"])
            # The ordinary inputs of a mobility model, or of a subclass, go as far as 11.
            is_mobility = "sequence_model_" in fields["state"]
            for net in fields["state"].values():
                module = net.fields.get("module") if isinstance(net, Record) else None
                if module in _STANDARDIZED:
                    _add_ranges(net.fields, 16 if is_mobility else 8)
        case "TripPlaces", _:
            del fields["kind"]  # which is now read from the POIs
        case "Forgotten", _:
            fields["since"] = np.full_like(fields["until"], _NO_TIME)
        case "POITable", _:
            fields["zone"] = None
        case "Memory", _:
            _memory(fields)
        case "Log", _:
            stays, seen = fields["stays"].fields, fields["traces"].fields["seen"].fields
            times = np.concatenate([stays["time"], stays["end"], seen["end"]])
            _cut_back(fields["forgotten"].fields, times[times != _NO_TIME])


def _add_ranges(net: dict[str, Any], deviations: int) -> None:
    """Hold a network's inputs within some standard deviations, as their range is lost."""
    weights = net["weights"]
    mean, scale = (weights[name].fields["array"] for name in ("mean", "scale"))
    reach = np.full_like(scale, np.inf)
    if net["history"]:  # it was trained
        np.divide(deviations, scale, out=reach, where=scale > 0)
    weights["low"] = Record("Tensor", {"array": mean - reach})
    weights["high"] = Record("Tensor", {"array": mean + reach})
    if net["module"] == "RankerModule":  # it assumed no weights
        n_features = weights["first.weight"].fields["array"].shape[1]
        slopes = np.zeros(n_features, np.float32)
        weights["slopes"] = Record("Tensor", {"array": slopes})


def _forecaster(state: dict[str, Any]) -> None:
    """Give a forecaster daily volumes, by the outages and steps that it had found.

    Those serve one that was handed on. Any other is counted again by `catch_up`.
    """
    activity = state.pop("activity_").fields
    summary = activity["summary"].fields if activity["summary"] else {}
    end, weekly = activity["end"], np.append(activity["weekly"], np.zeros(7, np.int64))
    time = np.arange(end, activity["first_day"] - 1, -_DAY)
    hour, daily = time // _HOUR + _HOUR_ZERO, np.ones(len(time))
    if found := summary.get("collection"):
        outages, steps = found.fields["outages"], found.fields["steps"]
        daily[1:] = outages.ravel().searchsorted(time[1:] - _DAY // 2) % 2 == 0
        daily *= found.fields["levels"][steps.searchsorted(time)]

    def tally(hour: np.ndarray, values: np.ndarray) -> Record:
        return Record("Tally", {"first": 0 * hour, "second": hour, "values": values})

    volume = {
        "hourly": tally(hour, daily * weekly.sum() / daily.sum()),
        "last_seen": tally(hour[:1], np.ones(1)),
        "by_peak": False,
    }
    groups = {g.fields["name"]: g.fields for g in state["features_"].fields["groups"]}
    groups["RecentCheckins"]["params"] = {"by_peak": False}
    groups["RecentCheckins"]["state"] = {
        "volume_": Record("Volume", volume),
        "weekly_": weekly,
        "end_": end,
        "utc_offset_": activity["utc_offset"],
        "days_": tally(hour[:0], daily[:0]),
        "withheld_": summary.get("first_visits"),
    }
    state |= {"footfall_net_": state.pop("arrival_net_"), "adds_returns_": True}


def _memory(fields: dict[str, Any]) -> None:
    checkins, pois = fields["checkins"], fields["pois"].fields
    del checkins["marks_home"]  # a mark of a home now outlasts its author
    fields["private_visits"] = np.empty(0, dtype=np.int64)
    time, end = checkins["time"], checkins["end"]
    if end is not None:  # a far end now means that the visit goes on
        checkins["end"] = np.where(end > time + 28 * _DAY, _NO_TIME, end)
    if checkins["stray"] is not None:  # a stray now helps to make a regular
        pois["regulars"] = np.maximum(pois["regulars"], count_regulars(fields))
        time = time[~checkins["stray"]]
    _cut_back(fields["forgotten"].fields, time)


def _cut_back(forgotten: dict[str, Any], times: np.ndarray) -> None:
    """Let forgotten users start anew whose wrong clock put their last row years ahead.

    Their rows stay old up to the end of the others' ``times``, and so does that row.
    """
    hashes, since, until = (forgotten[name] for name in ("hashes", "since", "until"))
    if not (len(hashes) and len(times)):
        return
    later = np.sort(times)[(len(times) - 1) // 2 :]  # others' clocks can be wrong too
    end = later[np.append(np.diff(later) > _FAR_OFF, True).argmax()]
    ahead = until > end + _FAR_OFF
    cut = [hashes, since, np.where(ahead, end, until)]
    last_rows = [hashes[ahead], until[ahead], until[ahead]]
    hashes, since, until = np.unique(np.hstack([cut, last_rows]), axis=1)
    forgotten |= {"hashes": hashes, "since": since, "until": until}
