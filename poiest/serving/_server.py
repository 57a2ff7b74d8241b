"""Running the application under uvicorn."""

import gc
import json
import logging
import os
import socket
import traceback
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from poiest._api.steps import import_classes
from poiest.exceptions import InputError, mention
from poiest.serving import Settings
from poiest.serving._access import Access
from poiest.serving._app import create_app
from poiest.serving._guard import SHARED_FOLDER
from poiest.serving._model import ModelFile

_SETTINGS = "_POIEST_SERVING"  # how worker processes learn what to serve
MAX_HEADER_BYTES = 2**16


class BoundedHeaders(HttpToolsProtocol):
    """uvicorn's fast parser, which like its slow one ends headers that go on and on."""

    _unparsed = 0  # bytes since the last piece of a body, or the end of a request

    def data_received(self, data: bytes) -> None:
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > MAX_HEADER_BYTES:
            self.transport.close()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._unparsed = 0
        super().on_message_complete()


class Formatter(logging.Formatter):
    """Shows where an exception arose, but not its message, which may quote a request."""

    def format(self, record: logging.LogRecord) -> str:
        record.exc_text = None  # as another formatter may have left it
        return super().format(record)

    def formatException(self, ei: Any) -> str:
        kind, _, frames = ei
        return "".join([*traceback.format_tb(frames), kind.__name__])


_LOGGING: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"()": Formatter, "fmt": "poiest: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"poiest": {"level": "INFO"}, "uvicorn.error": {"level": "INFO"}},
}
_OPTIONS: dict[str, Any] = {
    "log_config": _LOGGING,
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
    trusted = import_classes(settings.trusted)
    return ModelFile(Path(settings.path), trusted, settings.text_model)


def _free_port(host: str, port: int) -> int:
    """Return ``port``, or any for 0, after checking that it can be listened on."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        problem = f"Cannot listen on port {port} of {host}: {error.strerror}."
        cure = mention("Choose another {} or {}.", port=..., host=...)
        raise InputError(problem, cure) from None
