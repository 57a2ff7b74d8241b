"""The pipeline, the sequencer and what it remembers."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn import pipeline

from poiest._api.updates import catch_up
from poiest._bundle import ModelBundle
from poiest._data.encode import fingerprint_of
from poiest._data.memory import Forgotten, Memory
from poiest._data.opening_hours import Schedules
from poiest._data.pois import POITable
from poiest._data.privacy import MIN_VISITORS, REGULAR_VISITS
from poiest._data.sequences import Encoding, Sequences, queries_after
from poiest._engine.estimator import SequenceEstimator
from poiest._inner import WindowLength
from poiest._primitives.arrays import offsets_of
from poiest._primitives.distinct import DistinctInRuns
from poiest._primitives.geo import unit_vectors
from poiest._primitives.ids import Ids
from poiest._primitives.step import leaves
from poiest._primitives.tally import Tally
from poiest.persistence._schema.area import Area, Codec, attributes
from poiest.persistence._values import Record
from poiest.pipeline import Pipeline
from poiest.preprocessing import CheckinSequencer

_MIN_VISITORS_OF_FORMAT_2 = 2


def _build_pipeline(cls: type, steps: list[Any], from_format_2: bool = False) -> Any:
    built = cls(steps)
    *before, model = leaves(built) or [None]
    memories = [step.memory_ for step in before if hasattr(step, "memory_")]
    if memories and isinstance(model, SequenceEstimator):
        parts = model.parts_.values() if isinstance(model, ModelBundle) else ()
        for step in (model, *(leaves(part)[-1] for part in parts)):
            step._fingerprint = memories[0].fingerprint
        if from_format_2:
            catch_up(built)
    return built


def _mark_format_2(pipeline: Record) -> None:
    pipeline.fields["from_format_2"] = True


def _build_pois(ids: pd.Index, **fields: Any) -> POITable:
    xyz = unit_vectors(fields["lat"], fields["lon"])
    return POITable(Ids.of(ids), xyz=xyz, **fields)


def _memory_fields(memory: Memory) -> dict[str, Any]:
    X = memory.whole
    settings = "pois aware max_len n_fitted_pois min_people"
    settings += " forgotten unlisted private_visits"
    return {
        "users": X.users,
        "sizes": np.diff(X.offsets),
        "checkins": X.arrays(),
        **{name: getattr(memory, name) for name in settings.split()},
    }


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
    offsets = offsets_of(sizes)
    X = Sequences(
        **checkins,
        offsets=offsets,
        users=users,
        user_codes=np.arange(len(users)),
        aware=aware,
        pois=pois,
        queries=queries_after(offsets),
        encoding=Encoding(max_len),
        fingerprint=0,
    )
    memory = Memory.of(X, n_fitted_pois)
    return replace(memory, fingerprint=fingerprint_of(X), **settings)


def _memory_from_format_2(memory: Record) -> None:
    """Count the regulars, which the rule for private places reads."""
    pois, checkins = memory.fields["pois"].fields, memory.fields["checkins"]
    count, poi = pois["count"], checkins["poi"]
    if len(memory.fields["sizes"]):
        places = DistinctInRuns(offsets_of(memory.fields["sizes"]), poi)
        regular = places.code[places.total() >= REGULAR_VISITS]
        pois["regulars"] = np.bincount(regular, minlength=len(count))
    else:  # nothing tells more than where there can be one
        most_by_one = count - np.maximum(pois["visitors"] - 1, 0)
        pois["regulars"] = (most_by_one >= REGULAR_VISITS).astype(np.int64)
    pois["withheld"] = np.zeros(len(count), dtype=bool)
    _raise_min_visitors(pois)


def _raise_min_visitors(fields: dict[str, Any]) -> None:
    if fields.get("min_visitors") == _MIN_VISITORS_OF_FORMAT_2:
        fields["min_visitors"] = MIN_VISITORS


def _tally_fields(tally: Tally) -> dict[str, Any]:
    first, second, values = tally.items()
    return {
        "first": first.astype(np.int32),
        "second": second.astype(np.int32),
        "values": values,
    }


AREA = Area(
    estimators={
        CheckinSequencer: "memory_",
        WindowLength: "",
        ModelBundle: "n_pois_ next_place_ new_places_ trips_ forecasts_ left_out_",
    },
    codecs={
        "Pipeline": attributes(Pipeline, "steps", partial(_build_pipeline, Pipeline)),
        "sklearn.Pipeline": attributes(
            pipeline.Pipeline, "steps", partial(_build_pipeline, pipeline.Pipeline)
        ),
        "Memory": Codec(Memory, _memory_fields, _build_memory),
        "POITable": attributes(
            POITable,
            "ids lat lon count visitors regulars category categories attributes home "
            "withheld listed listed_private closed hours schedules min_visitors",
            _build_pois,
        ),
        "Forgotten": attributes(Forgotten, "salt hashes since until"),
        "Schedules": attributes(Schedules, "items"),
        "Tally": Codec(Tally, _tally_fields, Tally.of),
        "Tensor": Codec(
            torch.Tensor,
            lambda tensor: {"array": tensor.detach().cpu().numpy()},
            lambda array: torch.from_numpy(array),
        ),
    },
    from_format_2={
        "Pipeline": _mark_format_2,
        "sklearn.Pipeline": _mark_format_2,
        "Memory": _memory_from_format_2,
        "CheckinSequencer": lambda step: _raise_min_visitors(step.fields["params"]),
    },
)
