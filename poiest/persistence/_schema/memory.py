"""The pipeline, the sequencer and what it remembers."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn import pipeline

from poiest._data.checkins import Checkins
from poiest._data.memory import Memory
from poiest._data.opening_hours import Schedules
from poiest._data.pois import POITable
from poiest._primitives.arrays import offsets_of
from poiest._primitives.geo import unit_vectors
from poiest._primitives.ids import Ids
from poiest._primitives.spatial import SpatialIndex
from poiest._primitives.tally import Tally
from poiest.persistence._schema.area import Area, Layout, attributes
from poiest.pipeline import Pipeline
from poiest.preprocessing import CheckinSequencer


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


AREA = Area(
    estimators={CheckinSequencer: "memory_"},
    layouts={
        "Pipeline": attributes(Pipeline, "steps"),
        "sklearn.Pipeline": attributes(pipeline.Pipeline, "steps"),
        "Memory": Layout(Memory, _memory_fields, _build_memory),
        "POITable": attributes(
            POITable,
            "ids lat lon count visitors category categories attributes home listed "
            "listed_private closed hours schedules min_visitors",
            _build_pois,
        ),
        "Schedules": attributes(Schedules, "items"),
        "Tally": Layout(Tally, _tally_fields, Tally.of),
        "Tensor": Layout(
            torch.Tensor,
            lambda tensor: {"array": tensor.detach().cpu().numpy()},
            lambda array: torch.from_numpy(array),
        ),
    },
)
