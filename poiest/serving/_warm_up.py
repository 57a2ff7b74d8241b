"""Asking a model one question of each kind, so that no caller waits for a first use."""

from contextlib import suppress
from typing import Any

import numpy as np

from poiest.serving._model import is_recommender
from poiest.serving._problems import Refusal
from poiest.serving._recommend import recommend
from poiest.serving._schema import Recommend
from poiest.serving._served import ServedModel


def warm_up(model: ServedModel) -> None:
    """Load compiled kernels, time zones and indexes. Raise if the model is broken."""
    memory = model.sequencer.memory_
    if not len(memory.pois) or not is_recommender(model.pipeline):
        return
    poi = str(memory.pois.id_codes.values[np.argmax(memory.pois.count)])
    visits = [{"poi": poi, "time": f"2020-01-0{day}T12:00Z"} for day in (1, 2)]
    people: list[dict[str, Any]] = [{"history": visits}, {"history": []}]
    people += [{"user": str(user)} for user in memory.users.values[:1]]
    lat, lon = map(float, np.nan_to_num(memory.pois.usual_place))
    questions: list[dict[str, Any]] = [
        {"at": "now", "explain": True},
        {"lat": lat, "lon": lon, "radius_km": 1, "exclude_visited": True},
        {"where": {"category": memory.pois.categories[:1].tolist()}},
        {"candidates": [poi]},
        {},
    ]
    for person in people:
        for question in questions:
            with suppress(Refusal):  # not every model can answer every kind
                recommend(model, Recommend(**person | question))
