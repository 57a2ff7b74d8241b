"""The migration from format 1, which stored each object's attributes as they were.

Its constants and formulas are those of format 2, whatever today's have become.
"""

from typing import Any

import numpy as np
import pandas as pd

from poiest.persistence._values import Record, steps_in

_HOUR, _DAY = 3_600_000_000, 86_400_000_000
_DAY_ZERO = 2**20
_PRIOR_CHECKINS = 8
# The crowd's profiles: the counts behind each, their slots, and what a check-in adds.
_PROFILES = {"hours": ("hourly", 24, 2.0), "weekends": ("weekend", 2, 1.0)}
_RENAMED_ARGUMENTS = {
    "geohash": "poi_geohash",
    "xyz": "poi_xyz",
    "neighbours": "poi_neighbours",
}
_RENAMED_FEATURES = {"popularity/lingering": "popularity/repeats"}
_GROUPS = (
    "VisitCounts OwnMoves Routine Recency Habits Moment Popularity Trending OthersMoves "
    "BusyHours SimilarPlaces Distances Density VisitsAtTime TimeAsked BusyAtTime"
)
_OPTIONAL_GROUPS = {"category/same": "Category", "sequence model/log": "SequenceScore"}
# These rankers never learned the chance of a visit outside their lists.
_REST_LOG_ODDS = -20.0


def to_format_2(record: Record) -> None:
    """Change a record in place. Those within it have been changed already."""
    fields = record.fields
    match record.kind:
        case "tensor":
            record.kind = "Tensor"
        case "record":
            record.kind, record.fields = fields["class"], fields["fields"]
            if record.kind == "Intervals" and (cap := record.fields["distance_cap"]):
                cap.fields["longest_interval"] = record.fields["max_time_interval"]
        case "net":
            record.kind, fields["module"] = "Net", fields.pop("class")
            _net(fields)
        case "estimator":
            record.kind, fields["name"] = "Estimator", fields.pop("class")
            _estimator(fields["name"], fields["state"])
        case "pipeline":
            is_ours = fields.pop("class") == "poiest"
            record.kind = "Pipeline" if is_ours else "sklearn.Pipeline"
            _pipeline(steps_in(record))


def _net(fields: dict[str, Any]) -> None:
    given, weights = fields["arguments"], fields["weights"]
    arguments = {_RENAMED_ARGUMENTS.get(name, name): given[name] for name in given}
    if fields["module"] == "POI2VecModule":
        lat_lon = arguments.pop("lat_lon").fields["array"]
        arguments["poi_regions"] = _tensor(_regions(lat_lon, arguments["levels"]))
    if fields["module"] == "RankerModule":
        weights["rest.weight"] = _tensor(np.zeros((1, arguments["hidden"])))
        weights["rest.bias"] = _tensor(np.array([_REST_LOG_ODDS]))
    fields["arguments"] = arguments


def _regions(lat_lon: np.ndarray, levels: int) -> np.ndarray:
    """Return the four leaves of POI2Vec's tree around each POI, and its shares of them."""
    side, extent = 2**levels, np.ptp(lat_lon, axis=0).clip(min=1e-9)
    position = ((lat_lon - lat_lon.min(axis=0)) / extent * side - 0.5)[:, None]
    cells = np.floor(position) + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    row, column = np.moveaxis(cells.clip(0, side - 1).astype(np.int64), 2, 0)
    leaves = np.zeros_like(row)
    for bit in reversed(range(levels)):
        leaves = 4 * leaves + 2 * (row >> bit & 1) + (column >> bit & 1)
    return np.hstack([leaves, (1 - np.abs(cells - position)).prod(axis=2)])


def _estimator(name: str, state: dict[str, Any]) -> None:
    if name == "CheckinSequencer" and state:
        state["memory_"] = _memory(state.pop("sequences_").fields)
    elif name == "CountingRecommender" and state:
        moves = state.pop("transitions_", None)
        cells = ([], [], []) if moves is None else (*moves.nonzero(), moves.data)
        state["moves_"] = _tally(*cells)
    elif name == "MobilityRecommender" and state:
        names, context_names = state.pop("feature_names_"), state.pop("context_names_")
        state["features_"] = _features(names, context_names)


def _pipeline(steps: dict[str, dict[str, Any]]) -> None:
    """Give the steps what only the other steps tell."""
    states = {name: step["state"] for name, step in steps.items() if step["state"]}
    if {"IntervalMatrixBuilder", "RegressionSpatialClipper"} <= states.keys():
        longest = states["IntervalMatrixBuilder"]["intervals_"].fields
        clipper = states["RegressionSpatialClipper"]
        clipper["longest_interval_"] = longest["max_time_interval"]
    if "CheckinSequencer" not in states:
        return
    memory, model = states["CheckinSequencer"]["memory_"].fields, [*states.values()][-1]
    if "statistics_" in model:
        model["crowd_"] = _crowd(model.pop("statistics_").fields, memory)
    if sequence_model := model.get("sequence_model_"):
        model = [*steps_in(sequence_model).values()][-1]["state"]
    if "poi_ids_" in model:  # a network has rows only for the POIs of its training
        memory["n_fitted_pois"] = len(model["poi_ids_"])


def _memory(old: dict[str, Any]) -> Record:
    sizes, pois = np.diff(old["offsets"]), old["pois"].fields
    n, names = len(pois["count"]), pois["names"]
    visitors = pois["count"]  # an upper bound, for a file without histories
    if len(sizes):
        visits = _visits(sizes, old["poi"]).drop_duplicates()
        visitors = np.bincount(visits["poi"], minlength=n)
    table = {name: pois[name] for name in ("ids", "lat", "lon", "count", "category")}
    table |= {
        "visitors": visitors,
        "categories": pd.Index(pois["categories"], dtype=object),
        "attributes": {},
        "home": np.zeros(n, dtype=bool),
        "listed": np.zeros(n, dtype=bool),
        "listed_private": np.full(n, -1, dtype=np.int8),
        "closed": np.zeros(n, dtype=bool),
        "hours": np.full(n, -1),
        "schedules": Record("Schedules", {"items": ()}),
        "min_visitors": 2,
    }
    if names is not None:
        table["attributes"]["name"] = names.to_numpy(object, na_value=None)
    checkins = {name: old[name] for name in ("poi", "time", "clock")}
    fields = {name: old[name] for name in ("users", "aware", "max_len")}
    fields |= {
        "sizes": sizes,
        "checkins": checkins | {"end": None, "user_columns": {}},
        "pois": Record("POITable", table),
        "n_fitted_pois": n,
        "min_people": 1,
    }
    return Record("Memory", fields)


def _visits(sizes: np.ndarray, poi: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"user": np.arange(len(sizes)).repeat(sizes), "poi": poi})


def _crowd(old: dict[str, Any], memory: dict[str, Any]) -> Record:
    """Return the crowd of the old statistics, whose last row stood for any unknown POI."""
    pois = memory["pois"].fields
    if len(memory["sizes"]):
        counts = _counted(memory["sizes"], memory["checkins"])
    else:
        pois["visitors"] = old["visitors"][:-1].astype(np.int64)
        counts = _inferred(old, pois["count"])
    fields = {
        "counts": Record("Counts", counts),
        "last_day": old["last_day"] + _DAY_ZERO,
        "category_moves": _tally(*_pairs(old["category_moves"])),
        "neighbours": old["neighbours"][:-1, :-1],
    }
    for name, (counted, n_slots, weight) in _PROFILES.items():
        totals = np.zeros((1 + len(pois["categories"]), n_slots))
        if len(memory["sizes"]):  # inferred counts are relative to a flat profile
            poi, slot, values = counts[counted].fields.values()
            np.add.at(totals, (pois["category"][poi] + 1, slot), values)
        overall = _shares(totals.sum(axis=0), 1 / n_slots)
        profile = {"overall": overall, "by_category": _shares(totals, overall)}
        fields[name] = Record("Profile", profile | {"weight": weight})
    return Record("Crowd", fields)


def _shares(totals: np.ndarray, prior: np.ndarray | float) -> np.ndarray:
    smoothed = totals + _PRIOR_CHECKINS * prior
    return smoothed / smoothed.sum(axis=-1, keepdims=True)


def _counted(sizes: np.ndarray, checkins: dict[str, Any]) -> dict[str, Record]:
    """Count the check-ins, since updates need exact counts and format 1 had ratios."""
    poi, clock = checkins["poi"], checkins["clock"]
    visits = _visits(sizes, poi)
    returns = visits[visits.duplicated()].drop_duplicates()
    moves = visits.assign(next=visits.groupby("user")["poi"].shift(-1)).dropna()
    travellers = moves.drop_duplicates()
    hours = (clock[:, None] // _HOUR + np.array([-1, 0, 1])) % 24
    return {
        "returning": _tally(returns["poi"], 0, 1),
        "transitions": _tally(moves["poi"], moves["next"], 1),
        "travellers": _tally(travellers["poi"], travellers["next"], 1),
        "hourly": _tally(poi[:, None], hours, [0.5, 1, 0.5]),
        "weekend": _tally(poi, (clock // _DAY + 3) % 7 >= 5, 1),
        "daily": _tally(poi, checkins["time"] // _DAY + _DAY_ZERO, 1),
    }


def _inferred(old: dict[str, Any], count: np.ndarray) -> dict[str, Record]:
    """Return counts that give the old statistics, for a file without check-ins."""
    poi, day, running = _pairs(old["daily"])
    counts = {
        "returning": _tally(np.arange(len(count)), 0, old["returning"][:-1]),
        "transitions": _tally(*_pairs(old["transitions"])),
        "travellers": _tally(*_pairs(old["travellers"])),
        "daily": _tally(poi, day + old["first_day"] + _DAY_ZERO, np.diff(running)),
    }
    for name, n_slots, weight in _PROFILES.values():
        lift = np.exp(old[name][:-1].astype(float))
        total = weight * count[:, None] + _PRIOR_CHECKINS
        poi, slot = np.indices(lift.shape)
        counts[name] = _tally(poi, slot, (lift * total - _PRIOR_CHECKINS) / n_slots)
    return counts


def _features(names: list[str], context_names: list[str]) -> Record:
    optional = [group for name, group in _OPTIONAL_GROUPS.items() if name in names]
    groups = [
        Record("Estimator", {"name": group, "params": {}, "state": {}})
        for group in _GROUPS.split() + optional
    ]
    fields = {
        "groups": tuple(groups),
        "names": tuple(_RENAMED_FEATURES.get(name, name) for name in names),
        "context_names": tuple(context_names),
    }
    return Record("FeatureSet", fields)


def _pairs(table: Record) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the two codes that each key of a table of pairs packs, and its values."""
    first, second = np.divmod(table.fields["keys"], 2**32)
    return first, second, table.fields["values"]


def _tally(first: Any, second: Any, values: Any) -> Record:
    """Return the sum of the values of each pair of codes. The arguments broadcast."""
    first, second, values = map(np.ravel, np.broadcast_arrays(first, second, values))
    keys = first.astype(np.int64) * 2**32 + second.astype(np.int64)
    keys, pair = np.unique(keys, return_inverse=True)
    first, second = np.divmod(keys, 2**32)
    sums = np.bincount(pair, values)
    return Record("Tally", {"first": first, "second": second, "values": sums})


def _tensor(array: np.ndarray) -> Record:
    return Record("Tensor", {"array": array.astype(np.float32)})
