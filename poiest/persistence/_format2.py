"""The migration from format 2. `catch_up` finishes it, once the model is built.

Its constants and formulas are those of format 3, whatever today's have become.
"""

from typing import Any

import numpy as np
import pandas as pd

from poiest.persistence._values import Record, steps_in

_MINUTE = 60_000_000
_NO_TIME = np.iinfo(np.int64).min
_REGULAR_VISITS = 5
_OF_VISITS = ("user", "time", "end", "utc_offset", "session", "n_fixes")
_RENAMED_GROUPS = {"Pace": "VisitRates", "CrowdPace": "RecentCheckins"}
# A venue need not have opening hours, so these were misnamed.
_RENAMED_FEATURES = {
    "opening hours/next hour": "busy hours/next hour",
    "opening hours/in three hours": "busy hours/in three hours",
}


def to_format_3(record: Record) -> None:
    """Change a record in place. Those within it have been changed already."""
    fields = record.fields
    match record.kind, fields.get("name"):
        case "Pipeline" | "sklearn.Pipeline", _:
            steps = steps_in(record)
            finder = steps.get("VisitFinder", {}).get("state")
            if finder and "CheckinSequencer" in steps:
                _finder(finder, steps["CheckinSequencer"])
        case "Estimator", "CheckinSequencer":
            _sequencer(fields["params"], fields["state"])
        case "Estimator", "VisitForecaster" if fields["state"]:
            _forecaster(fields["state"])
        case "Estimator", name if name in _RENAMED_GROUPS:
            fields["name"] = _RENAMED_GROUPS[name]
        case "FeatureSet", _:
            names = fields["names"]
            fields["names"] = tuple(_RENAMED_FEATURES.get(n, n) for n in names)


def count_regulars(memory: dict[str, Any]) -> np.ndarray:
    """Return how many users have five or more of a memory's check-ins at each POI."""
    n_pois, sizes = len(memory["pois"].fields["count"]), memory["sizes"]
    user = np.arange(len(sizes)).repeat(sizes)
    pairs, n = np.unique(user * n_pois + memory["checkins"]["poi"], return_counts=True)
    return np.bincount(pairs[n >= _REGULAR_VISITS] % n_pois, minlength=n_pois)


def _sequencer(params: dict[str, Any], state: dict[str, Any]) -> None:
    """Add what the stricter rule for private places reads."""
    if params.get("min_visitors") == 2:
        params["min_visitors"] = 3
    if not state:
        return
    memory, pois = state["memory_"].fields, state["memory_"].fields["pois"].fields
    if pois["min_visitors"] == 2:
        pois["min_visitors"] = 3
    if len(memory["sizes"]):
        pois["regulars"] = count_regulars(memory)
    else:  # nothing tells more than where there can be one
        most_by_one = pois["count"] - np.maximum(pois["visitors"] - 1, 0)
        pois["regulars"] = (most_by_one >= _REGULAR_VISITS).astype(np.int64)
    pois["withheld"] = np.zeros(len(pois["count"]), dtype=bool)
    memory["checkins"] |= {"instant": None, "marks_home": None, "stray": None}
    memory |= {"forgotten": _no_one_forgotten(), "unlisted": _no_one_forgotten()}
    # A catalogue that was cut from check-ins brought their users and times along.
    of_visits = [(params["columns"] or {}).get(role) or role for role in _OF_VISITS]
    if of_visits[0] in pois["attributes"]:
        for name in of_visits:
            pois["attributes"].pop(name, None)


def _no_one_forgotten() -> Record:
    nothing = np.empty(0, dtype=np.int64)
    return Record("Forgotten", {"salt": "", "hashes": nothing, "until": nothing})


def _finder(state: dict[str, Any], sequencer: dict[str, Any]) -> None:
    """Give a finder its stays, and let it alone say which of its places are private."""
    memory, places = sequencer["state"]["memory_"].fields, state["places_"]
    marked = places["listed"] & places["private"]
    stated = np.where(marked, 1, -1).astype(np.int8)
    state["places_"] = places.assign(found=~places["listed"], home=False, stated=stated)
    state["log_"] = _log(memory, state["visitors_"], state["has_utc_offset_"])
    if (sequencer["params"]["columns"] or {}).get("private", "private") is not None:
        pois = memory["pois"].fields
        pois["home"] = pois["home"] & ~pois["ids"].isin(places["poi"])
        pois["withheld"] = pois["ids"].isin(places["poi"][places["private"]])


def _log(memory: dict[str, Any], visitors: pd.DataFrame, has_offset: bool) -> Record:
    """Return the log of the check-ins that came from a finder, with all days settled."""
    users, pois, checkins = memory["users"], memory["pois"].fields, memory["checkins"]
    user = np.arange(len(users), dtype=np.int32).repeat(memory["sizes"])
    poi, time, end = checkins["poi"], checkins["time"], checkins["end"]
    end = np.full_like(time, _NO_TIME) if end is None else end
    lat, lon = np.radians([pois["lat"][poi], pois["lon"][poi]])
    xyz = np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)
    offset = (checkins["clock"] - time) / (_MINUTE if has_offset else np.nan)
    stays = {"user": user, "time": time, "end": end, "xyz": np.column_stack(xyz)}
    stays |= {"n_fixes": np.zeros_like(time), "utc_offset": offset.astype(np.float32)}
    visits = pd.MultiIndex.from_arrays([pois["ids"][poi], users[user]])
    ours = visits.isin(pd.MultiIndex.from_frame(visitors[["poi", "user"]]))
    fields = {
        "aware": memory["aware"],
        "users": users,
        "stays": Record("Stays", {name: stays[name][ours] for name in stays}),
        "poi": pois["ids"].to_numpy()[poi[ours]],
        "traces": _traces(user, time, np.maximum(time, end), len(users)),
        "forgotten": _no_one_forgotten(),
    }
    return Record("Log", fields)


def _traces(
    user: np.ndarray, time: np.ndarray, end: np.ndarray, n_users: int
) -> Record:
    """Return traces without fixes, in which users were seen from their first stay on."""
    present, first = np.unique(user, return_index=True)
    seen = {"user": present, "time": time[first]}
    seen["end"] = np.maximum.reduceat(end, first)
    open_since = np.full(n_users, _NO_TIME)
    open_since[present] = seen["end"] + 1
    kinds = {"user": "i4", "time": "i8", "lat": "f8", "lon": "f8"}
    kinds |= {"accuracy": "f4", "device": "u4", "utc_offset": "f4"}
    fixes = Record("Fixes", {name: np.empty(0, kind) for name, kind in kinds.items()})
    fields = {"fixes": fixes, "seen": Record("Spans", seen), "open_since": open_since}
    return Record("Traces", fields)


def _forecaster(state: dict[str, Any]) -> None:
    # A model with check-ins is counted again, so this need only suit one that was handed on.
    summary = Record("Summary", {"collection": None, "first_visits": 0})
    pulse = state.pop("pulse_").fields
    state["activity_"] = Record("Activity", pulse | {"summary": summary})
    state |= {"whereabouts_net_": None, "has_ends_": False}
    features, prefixes = state["features_"].fields, ("your pace/", "your pace here/")
    for kind in ("names", "context_names"):
        features[kind] = tuple(
            name.replace("pace", "rate", 1) if name.startswith(prefixes) else name
            for name in features[kind]
        )
