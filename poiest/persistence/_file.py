"""The model file: safetensors that hold a JSON description and its arrays."""

import copy
import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from poiest._steps import best_pipeline, steps_of
from poiest.persistence._codec import Encoder, decode

FORMAT_VERSION = 1
_DESCRIPTION = "description"


def save(model: Any, path: str | os.PathLike[str], *, histories: bool = True) -> None:
    """Write a fitted pipeline to one file that only its owner can read.

    A failure midway leaves any older file at ``path`` whole.

    Parameters
    ----------
    model : Pipeline or search
        Fitted. Of a search, the best pipeline is saved.
    path : str or path-like
    histories : bool, default=True
        Keep the fitted check-ins, which are personal data. With False the file has no
        user ids and no check-ins, and the model answers from supplied histories only.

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
    steps_of(model)  # refuses what is not a fitted pipeline
    pipeline = best_pipeline(model)
    if not histories:
        pipeline = copy.deepcopy(pipeline)
        steps = steps_of(pipeline)
        steps.sequencer.forget_users()
        steps.model.forget_users()
    encoder = Encoder()
    description = json.dumps(encoder(pipeline)).encode()
    arrays = encoder.arrays | {_DESCRIPTION: np.frombuffer(description, dtype=np.uint8)}
    metadata = {
        "format": "poiest",
        "version": str(FORMAT_VERSION),
        "sha256": _digest(arrays),
    }
    _write_atomically(
        Path(path).expanduser().resolve(), safetensors.numpy.save(arrays, metadata)
    )


def _write_atomically(path: Path, content: bytes) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(
            f"The folder {path.parent} does not exist. Create it first."
        )
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file. Name a file to write.")
    handle, temporary = tempfile.mkstemp(dir=path.parent, suffix=".part")  # mode 0o600
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a pipeline that `save` wrote, on the CPU. No code from the file is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    pipeline : Pipeline
        It answers as the saved one did. `save` has an example.

    Raises
    ------
    ValueError
        If the file is damaged, is no poiest model, or needs a newer poiest.
    """
    path = Path(path).expanduser()
    path.open("rb").close()  # a missing or unreadable file gets its usual error
    try:
        with safetensors.safe_open(path, framework="np") as file:
            metadata = file.metadata() or {}
            ours = metadata.get("format") == "poiest"
            arrays = {name: file.get_tensor(name) for name in file.keys() if ours}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError) as error:
        raise ValueError(
            f"{path} is not a poiest model file, or is damaged or cut short. Save or "
            "copy it again."
        ) from error
    if not ours:
        raise ValueError(
            f"{path} is not a poiest model file. Pass one written by save."
        )
    version = metadata.get("version", "")
    if version.isdecimal() and int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than this poiest's "
            f"{FORMAT_VERSION}. Upgrade poiest."
        )
    damaged = f"{path} is damaged. Save or copy it again."
    if version != str(FORMAT_VERSION) or metadata.get("sha256") != _digest(arrays):
        raise ValueError(damaged)
    try:
        pipeline = decode(json.loads(arrays[_DESCRIPTION].tobytes()), arrays)
        steps_of(pipeline)
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(damaged) from error
    return pipeline


def _digest(arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()
