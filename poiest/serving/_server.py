"""Running the application under uvicorn."""

import gc
import json
import os
import socket
from pathlib import Path
from typing import Any

import torch
import uvicorn
from fastapi import FastAPI

from poiest.exceptions import Argument, InputError
from poiest.serving import _log
from poiest.serving._access import Access
from poiest.serving._app import create_app
from poiest.serving._guard import HEADERS
from poiest.serving._reloading import ModelFile

_SETTINGS = "_POIEST_SERVING"  # how worker processes learn what to serve
_OPTIONS: dict[str, Any] = {
    "headers": HEADERS,
    "log_config": _log.CONFIG,
    "access_log": False,  # a map's URL holds the user
    "server_header": False,
    "proxy_headers": False,
    "ws": "none",
    "http": "h11",  # which bounds the size of headers
    "limit_concurrency": 1_000,
    "timeout_graceful_shutdown": 10,
    "timeout_worker_healthcheck": 120,  # importing torch can take that long
}


def serve(
    path: Path, host: str, port: int, workers: int, allowed_hosts: list[str]
) -> None:
    """Serve a model file until the process is told to stop."""
    host = "127.0.0.1" if host == "localhost" else host
    Access.of(host, allowed_hosts)
    port = _free_port(host, port)
    os.environ[_SETTINGS] = json.dumps([str(path), host, allowed_hosts])
    # Even for workers, this finds a bad file, and compiles their kernels only once.
    app = app_from_environment()
    if workers == 1:
        uvicorn.run(app, host=host, port=port, workers=1, **_OPTIONS)
    else:
        del app
        factory = f"{__name__}:{app_from_environment.__name__}"
        uvicorn.run(
            factory, factory=True, host=host, port=port, workers=workers, **_OPTIONS
        )


def app_from_environment() -> FastAPI:
    """Return the application of one process, warmed up."""
    path, host, allowed_hosts = json.loads(os.environ[_SETTINGS])
    torch.set_num_threads(1)  # more cores are put to use by more workers
    gc.freeze()  # or each full collection would pause to go through all of torch
    return create_app(ModelFile(Path(path)), Access.of(host, allowed_hosts))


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
