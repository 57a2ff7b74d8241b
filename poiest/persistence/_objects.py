"""Between a fitted pipeline and plain values, by the schema."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch

from poiest._bundle import ModelBundle
from poiest._data.catalogue import venues_only
from poiest._data.table import as_pandas
from poiest._inner import unfitted
from poiest._primitives.parameters import learned
from poiest._primitives.warn import warn
from poiest._training.net import Net
from poiest.exceptions import Argument, InputError, InputWarning
from poiest.features import FeatureGroup
from poiest.nn import NextPOIModule
from poiest.persistence._schema import CODECS, ESTIMATORS, MODULES, attributes_of
from poiest.persistence._values import Record, map_items
from poiest.recommenders import BaseRecommender

_BASES = (BaseRecommender, FeatureGroup, NextPOIModule)  # of a caller's own classes
_OWN = "own:"
_KINDS = {codec.cls: kind for kind, codec in CODECS.items()}


def describe(value: Any, seen: dict[int, tuple[Any, Record]] | None = None) -> Any:
    """Return a value with every object in it replaced by its `Record`.

    An object that stands in several places, as a bundle's counts do, has one record.
    """
    cls, seen = type(value), {} if seen is None else seen
    if id(value) in seen:
        return seen[id(value)][1]
    if cls in _KINDS:
        kind, fields = _KINDS[cls], CODECS[_KINDS[cls]].fields(value)
    elif isinstance(value, Net):
        kind, fields = "Net", _net_fields(value)
    elif cls in ESTIMATORS or isinstance(value, BaseRecommender | FeatureGroup):
        kind, fields = "Estimator", _estimator_fields(value)
    elif isinstance(value, torch.device):
        return str(value)
    else:
        return map_items(partial(describe, seen=seen), value)
    record = Record(kind, map_items(partial(describe, seen=seen), fields))
    seen[id(value)] = value, record  # while the value lives, no other gets its id
    return record


def _class_name(cls: type) -> str:
    return cls.__name__ if cls in ESTIMATORS or cls in MODULES else _OWN + cls.__name__


def _net_fields(net: Net) -> dict[str, Any]:
    return {
        "module": _class_name(type(net.module_)),
        "arguments": net.arguments,
        "weights": dict(net.module_.state_dict()),
        "history": [{**epoch, "batches": []} for epoch in net.history],
    }


def _estimator_fields(estimator: Any) -> dict[str, Any]:
    params, state = estimator.get_params(deep=False), learned(estimator)
    if params.get("callbacks"):
        problem = "callbacks are code, so they are not saved."
        warn(InputWarning(problem, "Set them again to train further."))
        params["callbacks"] = None
    if type(estimator) in ESTIMATORS:
        state = state and attributes_of(estimator, ESTIMATORS[type(estimator)])
        if params.get("pois") is not None:
            catalogue = as_pandas(params["pois"])
            params["pois"] = venues_only(catalogue, params.get("columns"))
    if isinstance(estimator, ModelBundle):  # the caller may have passed fitted parts
        params = {name: unfitted(part) for name, part in params.items()}
    return {"name": _class_name(type(estimator)), "params": params, "state": state}


class Builder:
    """Inverts `describe`, with poiest's classes and those that the caller trusts."""

    def __init__(self, trusted: Iterable[type]) -> None:
        self.classes = {cls.__name__: cls for cls in (*ESTIMATORS, *MODULES)}
        self.built: dict[int, Any] = {}  # by the id of the record
        for cls in trusted:
            if not (isinstance(cls, type) and issubclass(cls, _BASES)):
                raise InputError(
                    [Argument("trusted"), f" holds {cls!r}."],
                    f"List subclasses of {', '.join(base.__name__ for base in _BASES)}.",
                    parameter="trusted",
                )
            self.classes[_OWN + cls.__name__] = cls

    def __call__(self, value: Any) -> Any:
        if not isinstance(value, Record):
            return map_items(self, value)
        if id(value) not in self.built:
            self.built[id(value)] = self._build(value)
        return self.built[id(value)]

    def _build(self, value: Record) -> Any:
        fields = map_items(self, value.fields)
        if value.kind == "Net":
            return Net.restore(self._class(fields.pop("module")), **fields)
        if value.kind == "Estimator":
            return self._estimator(**fields)
        return CODECS[value.kind].build(**fields)

    def _class(self, name: str) -> type:
        if name.startswith(_OWN) and name not in self.classes:
            name = name.removeprefix(_OWN)
            raise InputError(
                f"The model uses the class {name}, which is not poiest's, and a file is "
                "never trusted to name code.",
                f"Import the class, and load the file in Python with trusted=[{name}].",
                parameter="trusted",
            )
        return self.classes[name]

    def _estimator(
        self, name: str, params: dict[str, Any], state: dict[str, Any]
    ) -> Any:
        cls = self._class(name)
        estimator = cls(**params)
        if state and cls in ESTIMATORS:
            state = {key: state[key] for key in ESTIMATORS[cls].split()}
        for key, value in state.items():
            if key[-1] == "_" and key[0] != "_":  # a file sets only learned attributes
                vars(estimator)[key] = value
        return estimator
