"""What a model file stores of each kind of object.

A change here is a change of format: raise `FORMAT_VERSION` and add a migration.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn import pipeline

from poiest import features, nn, preprocessing, recommenders
from poiest._data.checkins import Checkins
from poiest._data.memory import Memory
from poiest._data.opening_hours import Schedules
from poiest._data.pois import POITable
from poiest._engine.counts import Counts
from poiest._engine.crowd import Crowd, Profile
from poiest._engine.feature_set import BUILT_IN_GROUPS, FeatureSet
from poiest._primitives.arrays import offsets_of
from poiest._primitives.geo import unit_vectors
from poiest._primitives.ids import Ids
from poiest._primitives.spatial import SpatialIndex
from poiest._primitives.tally import Tally
from poiest.features._pace import CrowdPace, Pace
from poiest.features._pulse import Pulse
from poiest.forecasting import VisitForecaster
from poiest.nn import baselines
from poiest.pipeline import Pipeline

FORMAT_VERSION = 2

_NETWORK = ("n_pois_", "net_", "poi_ids_", "user_ids_")

# Beside its parameters, a fitted estimator stores these attributes.
ESTIMATORS: dict[type, tuple[str, ...]] = {
    preprocessing.CheckinSequencer: ("memory_",),
    preprocessing.GeohashEncoder: ("precision_",),
    preprocessing.IntervalMatrixBuilder: ("intervals_",),
    preprocessing.RegressionSpatialClipper: (
        *("threshold_", "slopes_", "intercepts_", "longest_interval_"),
    ),
    preprocessing.VisitFinder: (
        *("places_", "visitors_", "key_", "one_person_", "has_utc_offset_"),
    ),
    recommenders.CountingRecommender: ("n_pois_", "moves_"),
    recommenders.UCFRecommender: ("n_pois_", "profiles_", "visitors_"),
    recommenders.MobilityRecommender: (
        *("n_pois_", "net_", "crowd_", "features_", "sequence_model_"),
    ),
    recommenders.ARNNRecommender: _NETWORK,
    recommenders.FPMCRecommender: _NETWORK,
    recommenders.LSTPMRecommender: _NETWORK,
    recommenders.POI2VecRecommender: _NETWORK,
    recommenders.PRMERecommender: _NETWORK,
    recommenders.SANSTRecommender: _NETWORK,
    recommenders.STRNNRecommender: _NETWORK,
    recommenders.STUICSANRecommender: _NETWORK,
    recommenders.WeightedSASRecRecommender: _NETWORK,
    VisitForecaster: (
        *("n_pois_", "net_", "discovery_net_", "arrival_net_", "crowd_", "pulse_"),
        *("features_", "horizon_", "dispersion_", "newcomer_rate_"),
    ),
    features.POIColumn: ("levels_",),
    features.UserColumn: ("levels_", "visitors_", "totals_"),
    **dict.fromkeys((*BUILT_IN_GROUPS, Pace, CrowdPace), ()),
}

# A net stores the arguments and the weights of one of these.
MODULES: tuple[type, ...] = (
    *(nn.RankerModule, nn.RateModule, nn.SANSTModule, nn.STUICSANModule),
    *(baselines.ARNNModule, baselines.FPMCModule, baselines.LSTPMModule),
    *(baselines.POI2VecModule, baselines.PRMEModule, baselines.STRNNModule),
)


class Layout(NamedTuple):
    """How one kind of value is taken apart into fields, and built from them."""

    cls: type
    fields: Callable[[Any], dict[str, Any]]
    build: Callable[..., Any]


def _attributes(cls: type, *names: str) -> Layout:
    return Layout(cls, lambda value: {n: getattr(value, n) for n in names}, cls)


_POI_FIELDS = (
    *("ids", "lat", "lon", "count", "visitors", "category", "categories", "attributes"),
    *(
        "home",
        "listed",
        "listed_private",
        "closed",
        "hours",
        "schedules",
        "min_visitors",
    ),
)


def _build_pois(ids: pd.Index, **fields: Any) -> POITable:
    xyz = unit_vectors(fields["lat"], fields["lon"])
    return POITable(Ids.of(ids), xyz=xyz, spatial=SpatialIndex(xyz), **fields)


def _memory_fields(memory: Memory) -> dict[str, Any]:
    X = memory.everything
    checkins = ("poi", "time", "clock", "end", "user_columns")
    settings = ("pois", "aware", "max_len", "n_fitted_pois", "min_people")
    return {
        "users": X.users,
        "sizes": np.diff(X.offsets),
        "checkins": {name: getattr(X, name) for name in checkins},
        **{name: getattr(memory, name) for name in settings},
    }


def _build_memory(
    users: pd.Index, sizes: np.ndarray, checkins: dict[str, Any], **settings: Any
) -> Memory:
    offsets, rows = offsets_of(sizes), Checkins(**checkins)
    return Memory(
        Ids.of(users), offsets[:-1], offsets[1:], rows, Checkins.empty(), **settings
    )


def _tally_fields(tally: Tally) -> dict[str, Any]:
    first, second, values = tally.items()
    return {
        "first": first.astype(np.int32),
        "second": second.astype(np.int32),
        "values": values,
    }


LAYOUTS: dict[str, Layout] = {
    "Pipeline": _attributes(Pipeline, "steps"),
    "sklearn.Pipeline": _attributes(pipeline.Pipeline, "steps"),
    "Memory": Layout(Memory, _memory_fields, _build_memory),
    "POITable": _attributes(POITable, *_POI_FIELDS)._replace(build=_build_pois),
    "Schedules": _attributes(Schedules, "items"),
    "Tally": Layout(Tally, _tally_fields, Tally.of),
    "Counts": _attributes(
        Counts, "returning", "transitions", "travellers", "hourly", "weekend", "daily"
    ),
    "Crowd": _attributes(
        Crowd, "counts", "last_day", "hours", "weekends", "category_moves", "neighbours"
    ),
    "Profile": _attributes(Profile, "overall", "by_category", "weight"),
    "Pulse": _attributes(Pulse, "people", "weekly", "first_day", "end", "utc_offset"),
    "FeatureSet": _attributes(FeatureSet, "groups", "names", "context_names"),
    "Intervals": _attributes(
        nn.Intervals,
        "max_time_interval",
        "max_distance",
        "distance_unit",
        "distance_cap",
    ),
    "DistanceCap": _attributes(
        nn.DistanceCap,
        "group_by",
        "threshold",
        "slopes",
        "intercepts",
        "longest_interval",
    ),
    "Tensor": Layout(
        torch.Tensor,
        lambda tensor: {"array": tensor.detach().cpu().numpy()},
        lambda array: torch.from_numpy(array),
    ),
}
