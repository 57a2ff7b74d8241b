"""``poiest serve``."""

from argparse import Namespace
from pathlib import Path

from poiest.serving import Settings, serve


def run(args: Namespace) -> None:
    """Answer requests over HTTP, and follow the model file as it changes."""
    settings = Settings(
        path=str(Path(args.saved).expanduser().absolute()),
        trusted=args.trust,
        host="127.0.0.1" if args.host == "localhost" else args.host,
        port=args.port,
        allowed_hosts=args.allow_host,
        workers=args.workers,
        tiles=args.tiles,
    )
    serve(settings)
