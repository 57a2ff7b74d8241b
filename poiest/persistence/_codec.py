"""Between a fitted pipeline and plain data: a JSON tree and named arrays.

Anything but None, a bool, a number, text or a list is ``{"type": ..., ...}``. Decoding
builds only the classes listed here, so a file cannot choose code to run.
"""

import warnings
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn import pipeline
from sklearn.base import BaseEstimator

from poiest import nn, preprocessing, recommenders
from poiest._data.pois import POITable
from poiest._data.sequences import Queries, Sequences
from poiest._training.net import Net, seeded_torch
from poiest.nn import baselines
from poiest.pipeline import Pipeline
from poiest.recommenders._mobility._statistics import PairTable, Statistics


def _classes(base: type, *packages: Any) -> dict[str, type]:
    found = (getattr(package, name) for package in packages for name in package.__all__)
    return {c.__name__: c for c in found if isinstance(c, type) and issubclass(c, base)}


_ESTIMATORS = _classes(BaseEstimator, preprocessing, recommenders)
_MODULES = _classes(torch.nn.Module, nn, baselines)
_PIPELINES = {"poiest": Pipeline, "sklearn": pipeline.Pipeline}
_RECORDS: dict[str, Any] = {
    record.__name__: record
    for record in (
        nn.DistanceCap,
        nn.Intervals,
        PairTable,
        POITable,
        Queries,
        Sequences,
        Statistics,
    )
}
_PREFIX = "module__"


class Encoder:
    """Turns objects into JSON trees, and collects their arrays in ``arrays``."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, torch.device):
            return str(value)
        if isinstance(value, list):
            return [self(item) for item in value]
        kind, content = self._parts(value)
        return {"type": kind} | {name: self(part) for name, part in content.items()}

    def _parts(self, value: Any) -> tuple[str, dict[str, Any]]:
        name = type(value).__name__
        if isinstance(value, tuple):
            return "tuple", {"items": list(value)}
        if isinstance(value, dict):
            return "dict", {"keys": list(value), "values": list(value.values())}
        if isinstance(value, np.ndarray):
            key = str(len(self.arrays))
            self.arrays[key] = np.ascontiguousarray(value)
            return "array", {"key": key}
        if isinstance(value, torch.Tensor):
            return "tensor", {"array": value.detach().cpu().numpy()}
        if isinstance(value, sparse.csr_array):
            arrays = (value.data, value.indices, value.indptr)
            return "sparse", {"arrays": arrays, "shape": value.shape}
        if isinstance(value, pd.Index):
            items = value.to_numpy(dtype=object, na_value=None).tolist()
            return "index", {"items": items, "dtype": str(value.dtype)}
        if isinstance(value, np.random.RandomState):
            return "random", {"state": value.get_state()}
        if isinstance(value, Net):
            return "net", _net_parts(value)
        if type(value) in _PIPELINES.values():
            kind = "poiest" if isinstance(value, Pipeline) else "sklearn"
            return "pipeline", {"class": kind, "steps": list(value.steps)}
        if _RECORDS.get(name) is type(value):
            content = {
                field.name: getattr(value, field.name) for field in fields(value)
            }
            return "record", {"class": name, "fields": content}
        if _ESTIMATORS.get(name) is type(value):
            return "estimator", _estimator_parts(value)
        raise TypeError(
            f"Cannot save an object of type {name}: a model file holds only poiest's "
            "own steps, and ids that are numbers or text. Convert other ids with "
            ".astype(str), or use pickle for steps of your own."
        )


def _net_parts(net: Net) -> dict[str, Any]:
    given = {
        k[len(_PREFIX) :]: v for k, v in vars(net).items() if k.startswith(_PREFIX)
    }
    return {
        "class": type(net.module_).__name__,
        "arguments": given,
        "weights": dict(net.module_.state_dict()),
        "history": [{**epoch, "batches": []} for epoch in net.history],
    }


def _estimator_parts(estimator: Any) -> dict[str, Any]:
    params = estimator.get_params(deep=False)
    if params.get("callbacks"):
        warnings.warn(
            "callbacks are code, so they are not saved. Set them again to train further.",
            stacklevel=2,
        )
        params["callbacks"] = None
    state = {
        name: value for name, value in vars(estimator).items() if _is_learned(name)
    }
    return {"class": type(estimator).__name__, "params": params, "state": state}


def _is_learned(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def decode(tree: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Invert `Encoder`."""
    if isinstance(tree, list):
        return [decode(item, arrays) for item in tree]
    if not isinstance(tree, dict):
        return tree
    node = {name: decode(part, arrays) for name, part in tree.items()}
    match node["type"]:
        case "tuple":
            return tuple(node["items"])
        case "dict":
            return dict(zip(node["keys"], node["values"], strict=True))
        case "array":
            return np.array(arrays[node["key"]])
        case "tensor":
            return torch.from_numpy(node["array"])
        case "sparse":
            matrix = sparse.csr_array(node["arrays"], shape=node["shape"])
            matrix.check_format()
            return matrix
        case "index":
            return pd.Index(node["items"], dtype=node["dtype"], tupleize_cols=False)
        case "random":
            random = np.random.RandomState()
            random.set_state(node["state"])
            return random
        case "net":
            return _build_net(node)
        case "pipeline":
            return _PIPELINES[node["class"]](node["steps"])
        case "record":
            return _RECORDS[node["class"]](**node["fields"])
        case "estimator":
            estimator = _ESTIMATORS[node["class"]](**node["params"])
            vars(estimator).update(
                (k, v) for k, v in node["state"].items() if _is_learned(k)
            )
            return estimator
    raise KeyError(node["type"])


def _build_net(node: dict[str, Any]) -> Net:
    """Rebuild a net on the CPU. Further training brings its own loss and optimizer."""
    arguments = {_PREFIX + name: value for name, value in node["arguments"].items()}
    with seeded_torch(0, "cpu"):
        net = Net(_MODULES[node["class"]], torch.nn.Identity, verbose=0, **arguments)
        net.initialize()
    net.module_.load_state_dict(node["weights"])
    net.module_.eval()
    net.history.extend(node["history"])
    return net
