"""The model file: safetensors that hold a JSON description and its arrays."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from poiest._api.steps import best_pipeline, own_steps
from poiest._api.updates import anonymize
from poiest._data.privacy import MIN_PEOPLE
from poiest._primitives.files import write_atomically
from poiest._primitives.parameters import BOOLEAN, check_parameter
from poiest._primitives.transactions import detached
from poiest.exceptions import InputError
from poiest.persistence._catch_up import catch_up
from poiest.persistence._format1 import to_format_2
from poiest.persistence._format2 import to_format_3
from poiest.persistence._format3 import to_format_4
from poiest.persistence._objects import Builder, describe
from poiest.persistence._schema import FORMAT_VERSION
from poiest.persistence._values import TreeEncoder, decode, records_in

_MIGRATIONS = {1: to_format_2, 2: to_format_3, 3: to_format_4}  # each to the next
_DESCRIPTION = "description"
_VERSION_DIGITS = 12


class SavedModel(NamedTuple):
    """What a model file holds. ``version`` is the start of its content's SHA-256."""

    pipeline: Any
    version: str
    format: int


def save(model: Any, path: str | os.PathLike[str], *, histories: bool = True) -> None:
    """Write a fitted pipeline to one file.

    Only its owner can read a new file. An earlier model at ``path`` passes on its owner,
    group and mode, and stays whole after a failure midway.

    Parameters
    ----------
    model : Pipeline or search
        Fitted. Of a search, the best pipeline is saved.
    path : str or path-like
    histories : bool, default=True
        Keep the fitted check-ins, which are personal data. With False the file has no
        user, check-in or private place, and no POI, pair or dated count that rests on
        fewer than five people. That model answers from supplied histories only.

    See Also
    --------
    load

    Examples
    --------
    >>> import os, tempfile
    >>> from poiest import load, make_baseline, make_checkins, save
    >>> model = make_baseline("markov").fit(make_checkins(20, 50, 600))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(model, os.path.join(folder, "city.poiest"))
    ...     same = load(os.path.join(folder, "city.poiest"))
    >>> same.predict_topk(users=[0]).equals(model.predict_topk(users=[0]))
    True
    """
    check_parameter("histories", histories, BOOLEAN)
    pipeline = detached(best_pipeline(model))
    own_steps(pipeline)  # raises unless it is a fitted pipeline
    if not histories:
        anonymize(pipeline, MIN_PEOPLE)
    encoder = TreeEncoder()
    description = json.dumps(encoder(describe(pipeline))).encode()
    arrays = encoder.arrays | {_DESCRIPTION: np.frombuffer(description, dtype=np.uint8)}
    metadata = {
        "format": "poiest",
        "version": str(FORMAT_VERSION),
        "sha256": _digest(arrays),
    }
    path, content = Path(path).expanduser(), safetensors.numpy.save(arrays, metadata)
    write_atomically(path.resolve(), content, keep_access=is_model_file(path))


def load(path: str | os.PathLike[str], *, trusted: Iterable[type] = ()) -> Any:
    """Read a pipeline that `save` wrote, on the CPU. No code from the file is run.

    Files of every earlier release open too.

    Parameters
    ----------
    path : str or path-like
    trusted : list of classes, default=()
        Your own feature groups, recommenders and torch modules that the model uses.
        They are built from their parameters, and given their learned attributes.

    Returns
    -------
    pipeline : Pipeline
        It answers as the saved one did.

    Raises
    ------
    InputError
        If the file is damaged, is no poiest model, needs a newer poiest, or uses a
        class that is not trusted.

    See Also
    --------
    save : Has an example.
    """
    return read_model(path, trusted or ()).pipeline


def read_model(path: str | os.PathLike[str], trusted: Iterable[type]) -> SavedModel:
    """Do `load`, and give the version and format of the very file that was read."""
    path, build = Path(path).expanduser(), Builder(trusted)
    version, digest, arrays = _read(path)
    try:
        described = decode(json.loads(arrays[_DESCRIPTION].tobytes()), arrays)
        pipeline = build(migrated(described, version))
        own_steps(pipeline)
        if version < FORMAT_VERSION:
            catch_up(pipeline, version)
    except InputError:
        raise
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise _damaged(path) from error
    return SavedModel(pipeline, digest[:_VERSION_DIGITS], version)


def migrated(described: Any, version: int) -> Any:
    """Change a description of some format into one of today's, and return it."""
    for old in range(version, FORMAT_VERSION):
        for record in list(records_in(described, set())):
            _MIGRATIONS[old](record)
    return described


def is_model_file(path: str | os.PathLike[str]) -> bool:
    """Tell from its header whether a file is one that `save` wrote."""
    if not os.path.isfile(path):  # opening a pipe would wait for its writer
        return False
    try:
        with safetensors.safe_open(path, framework="np") as file:
            return (file.metadata() or {}).get("format") == "poiest"
    except (safetensors.SafetensorError, OSError):
        return False


def _read(path: Path) -> tuple[int, str, dict[str, np.ndarray]]:
    """Return a file's format version, its digest, and the arrays that match it."""
    path.open("rb").close()  # a missing or unreadable file gets its usual error
    try:
        with safetensors.safe_open(path, framework="np") as file:
            metadata = file.metadata() or {}
            ours = metadata.get("format") == "poiest"
            arrays = {name: file.get_tensor(name) for name in file.keys() if ours}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError) as error:
        problem = f"{path} is not a poiest model file, or is damaged or cut short."
        raise InputError(problem, "Save or copy it again.", parameter="path") from error
    if not ours:
        problem = f"{path} is not a poiest model file."
        raise InputError(problem, "Pass one written by save.", parameter="path")
    text = metadata.get("version", "")
    version = int(text) if text.isdecimal() else 0
    if version > FORMAT_VERSION:
        problem = f"{path} has format version {version}, newer than this poiest's {FORMAT_VERSION}."
        raise InputError(problem, "Upgrade poiest.", parameter="path")
    if not version or metadata.get("sha256") != _digest(arrays):
        raise _damaged(path)
    return version, metadata["sha256"], arrays


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged.", "Save or copy it again.", parameter="path")


def _digest(arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()
