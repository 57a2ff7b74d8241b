"""Asking a model one question of each kind, so that no caller waits for a first use."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from pydantic import ValidationError

from poiest._data.memory import Memory
from poiest._primitives.moments import now
from poiest.serving._problems import Refusal
from poiest.serving._routes import QUESTIONS, routes_of
from poiest.serving._served import ServedModel


def warm_up(model: ServedModel) -> None:
    """Load compiled kernels, time zones and indexes. Raise if the model is broken."""
    if not len(model.sequencer.memory_.pois):
        return
    hours = model.sequencer.memory_.pois.schedules  # read when first asked about
    hours.is_open(np.arange(len(hours)), np.full(len(hours), now()))
    for path in routes_of(model):
        question = QUESTIONS[path]
        for body in _bodies(model, path):
            # Not every model can answer every kind, and an id may be too long to send.
            with suppress(Refusal, ValidationError):
                question.job(model, question.body.model_validate(body))


def _bodies(model: ServedModel, path: str) -> Iterator[dict[str, Any]]:
    """Yield a body for each choice from each of a route's lists."""
    memory = model.sequencer.memory_
    people, conditions = _people(memory), _conditions(memory)
    choices: list[list[dict[str, Any]]]
    match path:
        case "/recommend":
            choices = [people, conditions, [{}, {"at": "now", "explain": True}]]
        case "/similar" | "/audience":
            choices = [[{"poi": _busiest_poi(memory)}]]
        case "/trip":
            limits: dict[str, Any] = {"at": "now", "duration": "3h"}
            choices = [[{"start": _busiest_poi(memory)}], people[-2:], [{}, limits]]
        case "/forecast/whereabouts":
            choices = [people, [{"at": _window(model)["end"]}]]
        case "/forecast/visits":
            choices = [people, conditions, [_window(model)]]
        case "/forecast/footfall":
            choices = [[_window(model) | {"k": 1}]]
    for parts in product(*choices):
        yield {key: value for part in parts for key, value in part.items()}


def _busiest_poi(memory: Memory) -> str:
    pois = memory.pois
    return str(pois.id_codes.values[np.argmax(np.where(pois.public, pois.count, -1))])


def _people(memory: Memory) -> list[dict[str, Any]]:
    poi = _busiest_poi(memory)
    visits = [{"poi": poi, "time": f"2000-01-0{day}T12:00Z"} for day in (1, 2)]
    people: list[dict[str, Any]] = [{"history": visits}, {"history": []}]
    for user in map(str, memory.users.values[:1]):
        people += [{"user": user}, {"user": user, "recent": visits}]
    return people


def _conditions(memory: Memory) -> list[dict[str, Any]]:
    lat, lon = map(float, np.nan_to_num(memory.pois.usual_place))
    return [
        {},
        {"lat": lat, "lon": lon, "radius_km": 1, "exclude_visited": True},
        {"where": {"category": memory.pois.categories[:1].tolist()}},
    ]


def _window(model: ServedModel) -> dict[str, Any]:
    """Return half an hour that follows the forecaster's data."""
    last = pd.Timestamp(model.steps.model.activity_.end, unit="us")
    start = (last.tz_localize("UTC") if model.sequencer.memory_.aware else last).ceil(
        "min"
    )
    return {"start": str(start), "end": str(start + pd.Timedelta("30min"))}
