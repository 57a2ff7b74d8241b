"""What a model file stores of each kind of object.

A change here is a change of format: raise `FORMAT_VERSION` and add a migration. Lists of
names are separated by spaces.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn import pipeline

from poiest import features, forecasting, nn, preprocessing, recommenders, trips
from poiest._bundle import ModelBundle
from poiest._data.encode import as_sequences, fingerprint_of
from poiest._data.memory import Forgotten, Memory
from poiest._data.opening_hours import Schedules
from poiest._data.pois import POITable
from poiest._data.sequences import Checkins
from poiest._engine.crowd import Counts, Crowd, Profile
from poiest._engine.estimator import SequenceEstimator
from poiest._engine.features import FeatureSet
from poiest._engine.volume import Volume
from poiest._inner import WindowLength
from poiest._primitives.geo import unit_vectors
from poiest._primitives.ids import Ids
from poiest._primitives.step import leaves
from poiest._primitives.tally import Tally
from poiest.nn import baselines
from poiest.pipeline import Pipeline

FORMAT_VERSION = 4

_NETWORK = "n_pois_ net_ poi_ids_ user_ids_"

# Beside its parameters, a fitted estimator stores these attributes.
ESTIMATORS: dict[type, str] = {
    preprocessing.VisitFinder: "places_ visitors_ log_ key_ one_person_ has_utc_offset_",
    preprocessing.CheckinSequencer: "memory_",
    preprocessing.GeohashEncoder: "precision_",
    preprocessing.IntervalMatrixBuilder: "intervals_",
    preprocessing.RegressionSpatialClipper: "threshold_ slopes_ intercepts_ "
    "longest_interval_",
    WindowLength: "",
    ModelBundle: "n_pois_ next_place_ new_places_ trips_ forecasts_ left_out_",
    recommenders.MobilityRecommender: "n_pois_ net_ crowd_ features_ sequence_model_",
    recommenders.DiscoveryRecommender: "n_pois_ net_ crowd_ features_ favour_ horizon_ "
    "newcomer_pace_",
    recommenders.CountingRecommender: "n_pois_ moves_",
    recommenders.UCFRecommender: "n_pois_ profiles_ visitors_",
    recommenders.ARNNRecommender: _NETWORK,
    recommenders.FPMCRecommender: _NETWORK,
    recommenders.LSTPMRecommender: _NETWORK,
    recommenders.POI2VecRecommender: _NETWORK,
    recommenders.PRMERecommender: _NETWORK,
    recommenders.SANSTRecommender: _NETWORK,
    recommenders.STRNNRecommender: _NETWORK,
    recommenders.STUICSANRecommender: _NETWORK,
    recommenders.WeightedSASRecRecommender: _NETWORK,
    trips.TripPlanner: "n_pois_ gap_ counts_ counts_are_exact_ crowd_ places_ weights_",
    forecasting.VisitForecaster: "n_pois_ net_ discovery_net_ footfall_net_ adds_returns_ "
    "whereabouts_net_ crowd_ features_ horizon_ dispersion_ newcomer_rate_ has_ends_",
    forecasting.VisitRates: "",
    forecasting.RecentCheckins: "volume_ weekly_ days_ end_ utc_offset_ withheld_",
    **dict.fromkeys(features.MOBILITY_GROUPS, ""),
    features.SequenceScore: "",
    features.POIColumn: "levels_",
    features.UserColumn: "levels_ visitors_ totals_",
    features.FirstVisits: "sums_ totals_ n_first_visits_ last_day_ volume_",
    features.Neighbourhood: "density_",
    features.SharedTaste: "vectors_",
    features.CategoryTaste: "vectors_",
    features.Words: "vocabulary_ share_ words_",
}

# A net stores the arguments and the weights of one of these.
MODULES = (
    nn.RankerModule,
    nn.RateModule,
    nn.SANSTModule,
    nn.STUICSANModule,
    baselines.ARNNModule,
    baselines.FPMCModule,
    baselines.LSTPMModule,
    baselines.POI2VecModule,
    baselines.PRMEModule,
    baselines.STRNNModule,
)


class Codec(NamedTuple):
    """How one kind of value is taken apart into fields, and built from them."""

    cls: type
    fields: Callable[[Any], dict[str, Any]]
    build: Callable[..., Any]


def attributes_of(value: Any, names: str) -> dict[str, Any]:
    """Return some attributes of a value, by their names."""
    return {name: getattr(value, name) for name in names.split()}


def _stored(cls: type, names: str, build: Callable[..., Any] | None = None) -> Codec:
    """Return the codec of a value that is stored as the attributes named."""
    return Codec(cls, partial(attributes_of, names=names), build or cls)


def _build_pipeline(cls: type, steps: list[Any]) -> Any:
    """Build a pipeline whose models are in step with its sequencer, as they were."""
    built = cls(steps)
    *before, model = leaves(built) or [None]
    memories = [step.memory_ for step in before if hasattr(step, "memory_")]
    if memories and isinstance(model, SequenceEstimator):
        parts = model.parts_.values() if isinstance(model, ModelBundle) else ()
        for step in (model, *(leaves(part)[-1] for part in parts)):
            step._fingerprint = memories[0].fingerprint
    return built


def _build_pois(ids: pd.Index, **fields: Any) -> POITable:
    xyz = unit_vectors(fields["lat"], fields["lon"])
    return POITable(Ids.of(ids), xyz=xyz, **fields)


def _memory_fields(memory: Memory) -> dict[str, Any]:
    X = memory.whole
    histories = {"users": X.users, "sizes": np.diff(X.offsets), "checkins": X.arrays()}
    names = (
        "pois aware max_len n_fitted_pois min_people forgotten unlisted private_visits"
    )
    return histories | attributes_of(memory, names)


def _build_memory(
    users: pd.Index,
    sizes: np.ndarray,
    checkins: dict[str, Any],
    pois: POITable,
    aware: bool,
    max_len: int,
    n_fitted_pois: int,
    **settings: Any,
) -> Memory:
    X = as_sequences(Checkins(**checkins), sizes, users, pois, aware, max_len)
    memory = Memory.of(X, n_fitted_pois)
    return replace(memory, fingerprint=fingerprint_of(X), **settings)


def _tally_fields(tally: Tally) -> dict[str, Any]:
    first, second, values = tally.items()
    short = values.astype(np.float32)  # which holds most counts exactly
    return {
        "first": first.astype(np.int32),
        "second": second.astype(np.int32),
        "values": short if np.array_equal(short, values) else values,
    }


# All other objects, by the name of their kind in a file.
CODECS = {
    "Pipeline": _stored(Pipeline, "steps", partial(_build_pipeline, Pipeline)),
    "sklearn.Pipeline": _stored(
        pipeline.Pipeline, "steps", partial(_build_pipeline, pipeline.Pipeline)
    ),
    "Tally": Codec(Tally, _tally_fields, Tally.of),
    "Tensor": Codec(
        torch.Tensor,
        lambda tensor: {"array": tensor.detach().cpu().numpy()},
        lambda array: torch.from_numpy(array),
    ),
    # What a finder keeps.
    "Log": _stored(preprocessing.Log, "aware users stays poi traces forgotten"),
    "Traces": _stored(
        preprocessing.Traces, "fixes seen open_since", preprocessing.Traces.of
    ),
    "Fixes": _stored(
        preprocessing.Fixes, "user time lat lon accuracy device utc_offset"
    ),
    "Stays": _stored(preprocessing.Stays, "user time end xyz n_fixes utc_offset"),
    "Spans": _stored(preprocessing.Spans, "user time end"),
    # What a sequencer remembers.
    "Memory": Codec(Memory, _memory_fields, _build_memory),
    "POITable": _stored(
        POITable,
        "ids lat lon count visitors regulars category categories attributes home "
        "withheld listed listed_private closed hours schedules min_visitors zone",
        _build_pois,
    ),
    "Schedules": _stored(Schedules, "items"),
    "Forgotten": _stored(Forgotten, "salt hashes since until"),
    # What the models learn.
    "Crowd": _stored(Crowd, "counts last_day hours weekends category_moves neighbours"),
    "Counts": _stored(Counts, "returning transitions travellers hourly weekend daily"),
    "Profile": _stored(Profile, "overall by_category weight"),
    "FeatureSet": _stored(FeatureSet, "groups names context_names"),
    "Intervals": _stored(
        nn.Intervals, "max_time_interval max_distance distance_unit distance_cap"
    ),
    "DistanceCap": _stored(
        nn.DistanceCap, "group_by threshold slopes intercepts longest_interval"
    ),
    "Volume": _stored(Volume, "hourly last_seen by_peak"),
    "TripCounts": _stored(
        trips.TripCounts,
        "n_people moves together travelled stopped regular rode_on log_stay",
    ),
    "TripMeans": _stored(trips.Means, "people total"),
    "TripPlaces": _stored(trips.StopTraits, "stay routine"),
    "TripWeights": _stored(trips.TripWeights, "between around move"),
}
