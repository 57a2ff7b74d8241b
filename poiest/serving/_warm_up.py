"""Asking a model one question of each kind, so that no caller waits for a first use."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from poiest._api.saved import is_recommender
from poiest._data.memory import Memory
from poiest.serving._forecast import forecast_footfall, forecast_visits
from poiest.serving._problems import Refusal
from poiest.serving._recommend import recommend
from poiest.serving._schema import ForecastFootfall, ForecastVisits, Recommend
from poiest.serving._served import ServedModel


def warm_up(model: ServedModel) -> None:
    """Load compiled kernels, time zones and indexes. Raise if the model is broken."""
    if not len(model.sequencer.memory_.pois):
        return
    with suppress(ValidationError):  # an id that is too long for any request
        for answer, body in _questions(model):
            with suppress(Refusal):  # not every model can answer every kind
                answer(model, body)


def _questions(model: ServedModel) -> Iterator[tuple[Callable[..., Any], Any]]:
    memory = model.sequencer.memory_
    if is_recommender(model.pipeline):
        times: list[dict[str, Any]] = [{}, {"at": "now", "explain": True}]
        for keys, time in product(_people_and_conditions(memory), times):
            yield recommend, Recommend(**keys, **time)
        return
    last = pd.Timestamp(model.pipeline[-1].pulse_.end, unit="us", tz="UTC")
    start = (last if memory.aware else last.tz_localize(None)).ceil("min")
    window = {"start": str(start), "end": str(start + pd.Timedelta("30min"))}
    for keys in _people_and_conditions(memory):
        yield forecast_visits, ForecastVisits.model_validate(keys | window)
    yield forecast_footfall, ForecastFootfall.model_validate(window | {"k": 1})


def _people_and_conditions(memory: Memory) -> list[dict[str, Any]]:
    poi = str(memory.pois.id_codes.values[np.argmax(memory.pois.count)])
    visits = [{"poi": poi, "time": f"2000-01-0{day}T12:00Z"} for day in (1, 2)]
    people: list[dict[str, Any]] = [{"history": visits}, {"history": []}]
    people += [{"user": str(user)} for user in memory.users.values[:1]]
    lat, lon = map(float, np.nan_to_num(memory.pois.usual_place))
    conditions: list[dict[str, Any]] = [
        {},
        {"lat": lat, "lon": lon, "radius_km": 1, "exclude_visited": True},
        {"where": {"category": memory.pois.categories[:1].tolist()}},
    ]
    return [person | keys for person, keys in product(people, conditions)]
