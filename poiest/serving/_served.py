"""A model as the server holds it. Nothing changes it once it is open."""

from typing import Any

from poiest._api.saved import last_checkin, named_steps
from poiest._api.steps import own_steps
from poiest._api.updates import finder_of
from poiest.persistence import SavedModel
from poiest.pipeline import Pipeline

_LISTS_OF_POIS = ("candidates", "exclude", "via")


class ServedModel:
    """A model file's pipeline, made to take check-ins under the standard names."""

    def __init__(self, saved: SavedModel) -> None:
        model = saved.pipeline
        self.identity = {"version": saved.version, "last_checkin": last_checkin(model)}
        self.finder = finder_of(model)
        self.pipeline = Pipeline(named_steps(model, with_finder=False))
        self.steps = own_steps(self.pipeline)
        self.sequencer = self.steps.sequencer
        self.has_text_pois = self.sequencer.memory_.pois.id_codes.values.dtype == object
        for step in filter(None, [self.finder, self.sequencer]):
            left_out = [role for role, n in (step.columns or {}).items() if n is None]
            step.set_params(columns=dict.fromkeys({*left_out} - {"user"}))

    def answer(self, results: list[dict[str, Any]]) -> dict[str, Any]:
        """Return an answer that has no warnings yet."""
        return {"results": results, "warnings": [], "model": self.identity}

    def spelled(self, keys: dict[str, Any]) -> dict[str, Any]:
        """Return a request's keys with its lists of POIs in one kind, which the model has."""
        return keys | {n: self.poi_ids(keys[n]) for n in _LISTS_OF_POIS if n in keys}

    def poi_ids(self, ids: list[Any]) -> list[Any]:
        """Return ids as text, which matches either kind, unless all are numbers anyway."""
        if self.has_text_pois or str in map(type, ids):
            return list(map(str, ids))
        return ids
