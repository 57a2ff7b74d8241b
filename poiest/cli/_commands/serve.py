"""``poiest serve``."""

from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

from poiest.serving._access import Access


def run(args: Namespace) -> None:
    """Answer requests over HTTP, and follow the model file as it changes."""
    Access.of(args.host, args.allow_host)  # refuses before the slow imports
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise ModuleNotFoundError(
            "The server needs FastAPI and uvicorn. Install poiest's serve extra: "
            'pip install ".[serve]" in its folder.'
        )
    from poiest.serving._server import serve

    path = Path(args.saved).expanduser().absolute()
    serve(path, args.host, args.port, args.workers, args.allow_host)
