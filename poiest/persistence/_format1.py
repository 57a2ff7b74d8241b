"""The migration from format 1, which stored each object's attributes as they were."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from poiest._data.privacy import is_home
from poiest._engine.crowd import DAY_ZERO, PRIOR_CHECKINS, Counts, Profile
from poiest._primitives.arrays import pair_key, split_key
from poiest._primitives.tally import Tally
from poiest.nn.baselines import regions_of
from poiest.persistence._format2 import to_format_3
from poiest.persistence._format3 import to_format_4
from poiest.persistence._objects import Builder, describe
from poiest.persistence._values import Record

_MIN_VISITORS = 2
_RENAMED_ARGUMENTS = {
    "geohash": "poi_geohash",
    "xyz": "poi_xyz",
    "neighbours": "poi_neighbours",
}
_RENAMED_FEATURES = {"popularity/lingering": "popularity/repeats"}
_GROUPS = [
    "VisitCounts",
    "OwnMoves",
    "Routine",
    "Recency",
    "Habits",
    "Moment",
    "Popularity",
    "Trending",
    "OthersMoves",
    "BusyHours",
    "SimilarPlaces",
    "Distances",
    "Density",
    "VisitsAtTime",
    "TimeAsked",
    "BusyAtTime",
]
_OPTIONAL_GROUPS = {"category/same": "Category", "sequence model/log": "SequenceScore"}
# These rankers never learned the chance of a visit outside their lists.
_REST_LOG_ODDS = -20.0


def to_format_2(pipeline: Record) -> Record:
    """Return a format 1 pipeline as format 2 describes it."""
    return _Migration(pipeline).convert(pipeline)


class _Migration:
    """Converts the steps of one pipeline, in order."""

    def __init__(self, pipeline: Record) -> None:
        while pipeline.kind == "pipeline":
            pipeline = pipeline.fields["steps"][-1][1]
        self.statistics = pipeline.fields["state"].get("statistics_")
        self.n_fitted_pois = _n_trained_pois(pipeline)
        self.memory: Record | None = None
        self.longest_interval: int | None = None

    def convert(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.convert(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self.convert, value))
        if not isinstance(value, Record):
            return value
        fields, name = value.fields, value.fields.get("class", "")
        match value.kind:
            case "tensor":
                return Record("Tensor", fields)
            case "pipeline":
                kind = {"poiest": "Pipeline", "sklearn": "sklearn.Pipeline"}[name]
                return Record(kind, {"steps": self.convert(fields["steps"])})
            case "net":
                return self._net(name, fields)
            case "record" if name == "Intervals":
                return self._intervals(fields["fields"])
            case "estimator":
                return self._estimator(name, fields["params"], dict(fields["state"]))
        raise KeyError(value.kind)

    def _estimator(
        self, name: str, params: dict[str, Any], state: dict[str, Any]
    ) -> Record:
        params, new = self.convert(params), dict[str, Any]()
        if name == "CheckinSequencer" and state:
            new["memory_"] = self._memory(state.pop("sequences_").fields["fields"])
            self.memory = self.memory or new["memory_"]
        elif name == "RegressionSpatialClipper" and state:
            new["longest_interval_"] = self.longest_interval
        elif name == "CountingRecommender" and state:
            moves = state.pop("transitions_", None)
            new["moves_"] = describe(Tally() if moves is None else _from_matrix(moves))
        elif name == "MobilityRecommender" and state:
            new["crowd_"] = self._crowd(state.pop("statistics_").fields["fields"])
            new["features_"] = _features(
                state.pop("feature_names_"), state.pop("context_names_")
            )
        return _estimator(name, params, self.convert(state) | new)

    def _intervals(self, fields: dict[str, Any]) -> Record:
        self.longest_interval, cap = fields["max_time_interval"], fields["distance_cap"]
        if cap is not None:
            clipped = {"longest_interval": self.longest_interval}
            cap = Record("DistanceCap", cap.fields["fields"] | clipped)
        return Record("Intervals", fields | {"distance_cap": cap})

    def _net(self, module: str, fields: dict[str, Any]) -> Record:
        arguments = self.convert(fields["arguments"])
        arguments = {_RENAMED_ARGUMENTS.get(k, k): v for k, v in arguments.items()}
        weights = self.convert(fields["weights"])
        if module == "POI2VecModule":
            lat_lon = torch.from_numpy(arguments.pop("lat_lon").fields["array"])
            arguments["poi_regions"] = describe(
                regions_of(lat_lon, arguments["levels"])
            )
        if module == "RankerModule":
            weights["rest.weight"] = describe(torch.zeros(1, arguments["hidden"]))
            weights["rest.bias"] = describe(torch.tensor([_REST_LOG_ODDS]))
        parts = {"module": module, "arguments": arguments, "weights": weights}
        return Record("Net", parts | {"history": fields["history"]})

    def _memory(self, old: dict[str, Any]) -> Record:
        sizes, pois = np.diff(old["offsets"]), old["pois"].fields["fields"]
        if len(sizes):
            visits = np.unique(
                pair_key(old["poi"], np.arange(len(sizes)).repeat(sizes))
            )
            visitors = np.bincount(visits >> 32, minlength=len(pois["lat"]))
        elif self.statistics is not None:
            visitors = self.statistics.fields["fields"]["visitors"][:-1].astype(
                np.int64
            )
        else:  # nothing in the file tells more than that they are at most this many
            visitors = pois["count"]
        checkins = {name: old[name] for name in ("poi", "time", "clock")}
        fields: dict[str, Any] = {
            name: old[name] for name in ("users", "aware", "max_len")
        } | {
            "sizes": sizes,
            "checkins": checkins | {"end": None, "user_columns": {}},
            "pois": _pois(pois, visitors),
            "n_fitted_pois": self.n_fitted_pois or len(visitors),
            "min_people": 1,
        }
        return Record("Memory", fields)

    def _crowd(self, old: dict[str, Any]) -> Record:
        X = Builder([])(to_format_4(to_format_3(self.memory))).everything
        if len(X.users):
            counts = Counts.of(X)
            hours = Profile.of(counts.hourly, X.pois, 24, weight=2.0)
            weekends = Profile.of(counts.weekend, X.pois, 2, weight=1.0)
        else:
            hours, hourly = _from_lift(old["hourly"][:-1], X.pois.count, weight=2.0)
            weekends, weekend = _from_lift(
                old["weekend"][:-1], X.pois.count, weight=1.0
            )
            poi, day = split_key(old["daily"].fields["fields"]["keys"])
            daily = np.diff(old["daily"].fields["fields"]["values"])
            everywhere = np.arange(X.n_known)
            counts = Counts(
                Tally.of(everywhere, 0 * everywhere, old["returning"][:-1]),
                _from_pairs(old["transitions"]),
                _from_pairs(old["travellers"]),
                hourly,
                weekend,
                Tally.of(poi, day + old["first_day"] + DAY_ZERO, daily),
            )
        fields = {
            "counts": counts,
            "last_day": old["last_day"] + DAY_ZERO,
            "hours": hours,
            "weekends": weekends,
            "category_moves": _from_pairs(old["category_moves"]),
            "neighbours": old["neighbours"][:-1, :-1],
        }
        return Record("Crowd", describe(fields))


def _estimator(name: str, params: dict[str, Any], state: dict[str, Any]) -> Record:
    return Record("Estimator", {"name": name, "params": params, "state": state})


def _n_trained_pois(model: Record) -> int | None:
    """Return how many POIs a network has rows for, if the model has such a network."""
    state = model.fields["state"]
    if state.get("sequence_model_") is not None:
        state = state["sequence_model_"].fields["steps"][-1][1].fields["state"]
    return len(state["poi_ids_"]) if "poi_ids_" in state else None


def _pois(old: dict[str, Any], visitors: np.ndarray) -> Record:
    n, names = len(visitors), old["names"]
    fields = {
        name: old[name] for name in ("ids", "lat", "lon", "count", "category")
    } | {
        "visitors": visitors,
        "categories": pd.Index(old["categories"], dtype=object),
        "attributes": {}
        if names is None
        else {"name": names.to_numpy(object, na_value=None)},
        "home": np.append(is_home(old["categories"]), False)[old["category"]],
        "listed": np.zeros(n, dtype=bool),
        "listed_private": np.full(n, -1, dtype=np.int8),
        "closed": np.zeros(n, dtype=bool),
        "hours": np.full(n, -1),
        "schedules": Record("Schedules", {"items": ()}),
        "min_visitors": _MIN_VISITORS,
    }
    return Record("POITable", fields)


def _features(names: list[str], context_names: list[str]) -> Record:
    groups = _GROUPS + [
        group for name, group in _OPTIONAL_GROUPS.items() if name in names
    ]
    fields = {
        "groups": tuple(_estimator(group, {}, {}) for group in groups),
        "names": tuple(_RENAMED_FEATURES.get(name, name) for name in names),
        "context_names": tuple(context_names),
    }
    return Record("FeatureSet", fields)


def _from_pairs(table: Record) -> Tally:
    fields = table.fields["fields"]
    return Tally.of(*split_key(fields["keys"]), fields["values"])


def _from_matrix(matrix: Any) -> Tally:
    cells = matrix.tocoo()
    return Tally.of(cells.row, cells.col, cells.data)


def _from_lift(
    lift: np.ndarray, count: np.ndarray, weight: float
) -> tuple[Profile, Tally]:
    """Return a flat profile, and the counts with which it gives the stored lifts."""
    n_slots = lift.shape[1]
    flat = np.full(n_slots, 1 / n_slots)
    total = weight * count[:, None] + PRIOR_CHECKINS
    counts = (np.exp(lift.astype(float)) * total - PRIOR_CHECKINS) / n_slots
    poi, slot = np.indices(lift.shape).reshape(2, -1)
    return Profile(flat, flat[None], weight), Tally.of(poi, slot, counts.ravel())
