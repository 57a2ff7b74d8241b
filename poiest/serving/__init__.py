"""The HTTP server behind ``poiest serve``. It needs the ``serve`` extra."""

from importlib.util import find_spec
from typing import NamedTuple

from poiest.serving._access import Access

_NEEDED = ("fastapi", "httptools", "prometheus_client", "uvicorn")


class Settings(NamedTuple):
    """The options of ``poiest serve``, as plain values that reach workers as JSON."""

    path: str
    trusted: list[str]  # as MODULE:CLASS
    host: str
    port: int
    allowed_hosts: list[str]
    workers: int
    tiles: str | None
    text_model: str | None = None


def serve(settings: Settings) -> None:
    """Serve a model file until the process is told to stop."""
    Access.of(settings.host, settings.allowed_hosts)  # refuses before the slow imports
    if missing := [name for name in _NEEDED if not find_spec(name)]:
        raise ModuleNotFoundError(
            f"The server needs {', '.join(missing)}. Install poiest's serve extra: "
            'pip install ".[serve]" in its folder.'
        )
    from poiest.serving._server import run

    run(settings)
