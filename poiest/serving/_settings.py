"""What to serve, and where."""

from typing import NamedTuple


class Settings(NamedTuple):
    """The options of ``poiest serve``, as plain values that reach workers as JSON."""

    path: str
    trusted: list[str]  # as MODULE:CLASS
    host: str
    port: int
    allowed_hosts: list[str]
    workers: int
    tiles: str | None
