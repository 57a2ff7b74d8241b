"""Running the application under uvicorn."""

import gc
import json
import os
import socket
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import uvicorn
from fastapi import FastAPI

from poiest._api.saved import import_classes
from poiest.exceptions import Argument, InputError
from poiest.serving import _log
from poiest.serving._access import Access
from poiest.serving._app import create_app
from poiest.serving._http import BoundedHeaders
from poiest.serving._metrics import SHARED_FOLDER
from poiest.serving._reloading import ModelFile
from poiest.serving._settings import Settings

_SETTINGS = "_POIEST_SERVING"  # how worker processes learn what to serve
_OPTIONS: dict[str, Any] = {
    "log_config": _log.CONFIG,
    "access_log": False,  # a map's URL holds the user
    "server_header": False,
    "proxy_headers": False,
    "ws": "none",
    "http": BoundedHeaders,
    "limit_concurrency": 1_000,
    "timeout_graceful_shutdown": 10,
    "timeout_worker_healthcheck": 120,  # importing torch can take that long
}


def run(settings: Settings) -> None:
    """Serve a model file until the process is told to stop."""
    options = {"host": settings.host, "workers": settings.workers, **_OPTIONS}
    options["port"] = _free_port(settings.host, settings.port)
    if settings.workers == 1:
        uvicorn.run(_app(settings), **options)
        return
    _open(settings)  # which finds a bad file, and compiles the workers' kernels once
    with TemporaryDirectory(prefix="poiest-metrics-") as folder:
        os.environ.update({_SETTINGS: json.dumps(settings), SHARED_FOLDER: folder})
        uvicorn.run(f"{__name__}:{worker_app.__name__}", factory=True, **options)


def worker_app() -> FastAPI:
    """Return the application of one of several workers."""
    return _app(Settings(*json.loads(os.environ[_SETTINGS])))


def _app(settings: Settings) -> FastAPI:
    torch.set_num_threads(1)  # more cores are put to use by more workers
    gc.freeze()  # or each full collection would pause to go through all of torch
    access = Access.of(settings.host, settings.allowed_hosts)
    return create_app(_open(settings), access, settings.tiles)


def _open(settings: Settings) -> ModelFile:
    return ModelFile(Path(settings.path), import_classes(settings.trusted))


def _free_port(host: str, port: int) -> int:
    """Return ``port``, or any for 0, after checking that it can be listened on."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port} of {host}: {error.strerror}.",
            ["Choose another ", Argument("port"), " or ", Argument("host"), "."],
        ) from None
