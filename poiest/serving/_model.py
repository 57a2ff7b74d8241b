"""The model that is served: opened, warmed up, and replaced when its file is."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import ValidationError

from poiest._api.people import Body
from poiest._api.steps import (
    Steps,
    last_checkin,
    own_steps,
    questions_of,
    steps_of,
    why_unanswered,
)
from poiest._data.search import TextModel
from poiest._primitives.moments import now
from poiest._questions import QUESTIONS, Question
from poiest.exceptions import InputError
from poiest.persistence import SavedModel, read_model
from poiest.serving._answers import Refusal, answer
from poiest.serving._schema import BODIES

log = logging.getLogger("poiest")
_POLL_SECONDS = 0.25


class ServedModel:
    """A model file's pipeline, made to take check-ins under the standard names.

    Nothing changes it once it is open.
    """

    def __init__(self, saved: SavedModel, text_model: str | None = None) -> None:
        model, self._whole = saved.pipeline, own_steps(saved.pipeline)
        self.identity = {"version": saved.version, "last_checkin": last_checkin(model)}
        for step in filter(None, [self._whole.finder, self._whole.sequencer]):
            left_out = [role for role, n in (step.columns or {}).items() if n is None]
            step.set_params(columns=dict.fromkeys({*left_out} - {"user"}))
        functions = [question.function for question in questions_of(self._whole.model)]
        self._steps = {
            f: steps_of(model, f)._replace(text_model=text_model) for f in functions
        }

    def steps_for(self, question: Question) -> Steps:
        """Return the steps that answer a question, or refuse it."""
        if question.function not in self._steps:
            routes = ", ".join(QUESTIONS[function].route for function in self._steps)
            cure = why_unanswered(self._whole.model, question)
            raise Refusal(f"This model answers at {routes}. {cure}", status=404)
        return self._steps[question.function]

    def warm_up(self) -> None:
        """Load compiled kernels, time zones and indexes, so that no caller waits for them.

        It raises if the model is broken.
        """
        pois = self._whole.sequencer.memory_.pois
        if not len(pois):
            return
        hours = pois.schedules  # read when first asked about
        hours.is_open(np.arange(len(hours)), np.full(len(hours), now()))
        for function, steps in self._steps.items():
            for body in _trial_bodies(steps, QUESTIONS[function]):
                # Not every model can answer every kind, and an id may be too long to send.
                with suppress(Refusal, ValidationError):
                    checked = BODIES[function](**body).model_dump(exclude_none=True)
                    answer(steps, QUESTIONS[function], checked)


def _trial_bodies(steps: Steps, question: Question) -> Iterator[Body]:
    """Yield a body of each kind that takes its own way through a question."""
    memory, keys = steps.sequencer.memory_, BODIES[question.function].model_fields
    pois, zone = memory.pois, "UTC" if memory.aware else None
    poi = str(pois.id_codes.values[np.argmax(np.where(pois.public, pois.count, -1))])
    needed: Body = {"poi": poi, "start": poi, "k": 1}
    if question.part == "forecasts":  # half an hour that follows its data
        start = pd.Timestamp(steps.model.everyone_.end_, unit="us", tz=zone).ceil("min")
        end = str(start + pd.Timedelta("30min"))
        needed |= {"start": str(start), "end": end, "at": end}
    visits = [{"poi": poi, "time": f"2000-01-0{day}T12:00Z"} for day in (1, 2)]
    people: list[Body] = [{"history": visits}, {"history": []}]
    for user in map(str, memory.users.values[:1]):
        people += [{"user": user}, {"user": user, "recent": visits}]
    lat, lon = map(float, np.nan_to_num(pois.usual_place))
    circle: Body = {"lat": lat, "lon": lon, "radius_km": 1, "exclude_visited": True}
    where: Body = {"where": {"category": pois.categories[:1].tolist()}}
    explained: Body = {"at": "now", "explain": True}
    limited: Body = {"at": "now", "duration": "3h"}
    choices = people, [{}, circle, where, {"query": "park"}], [{}, explained, limited]
    for parts in product(*choices if question.about == "user" else []):
        body = {key: value for part in parts for key, value in part.items()}
        if body.keys() <= keys.keys():
            yield {key: needed[key] for key in needed.keys() & keys} | body


class ModelFile:
    """The latest usable model that a path has held.

    ``model`` is replaced in one step, by one that has already answered questions.
    """

    def __init__(
        self, path: Path, trusted: Sequence[type] = (), text_model: str | None = None
    ) -> None:
        self.text_model = text_model
        if text_model is not None:
            TextModel(text_model)  # so that a wrong name stops the server at once
        self.path, self.trusted, self.stale = path, trusted, False
        self._tried = self._state()
        self.model = self._open()

    def follow(self, stop: threading.Event) -> None:
        """Reload the file each time it has changed and come to rest, until stopped."""
        before = self._tried
        while not stop.wait(_POLL_SECONDS):
            now = self._state()
            if now == before != self._tried:
                self._tried = now
                self._reload()
            before = now

    def _state(self) -> tuple[int, ...] | None:
        try:
            stat = self.path.stat()
        except OSError:
            return None
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

    def _open(self) -> ServedModel:
        model = ServedModel(read_model(self.path, self.trusted), self.text_model)
        model.warm_up()
        return model

    def _reload(self) -> None:
        try:
            self.model, self.stale = self._open(), False
        except Exception as error:
            self.stale = True
            parameter = error.parameter if isinstance(error, InputError) else None
            about_file = isinstance(error, OSError) or parameter in ("path", "trusted")
            reason = error if about_file else f"Opening {self.path} failed."
            log.error("Keeping the old model. %s", reason, exc_info=not about_file)
        else:
            log.info("Reloaded %s", self.path)
