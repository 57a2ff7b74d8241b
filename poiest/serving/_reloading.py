"""Following a model file as it is replaced."""

import threading
from collections.abc import Sequence
from pathlib import Path

from poiest.exceptions import InputError
from poiest.persistence import read_model
from poiest.serving._log import log
from poiest.serving._served import ServedModel
from poiest.serving._warm_up import warm_up

_POLL_SECONDS = 0.25


class ModelFile:
    """The latest usable model that a path has held.

    ``model`` is replaced in one step, by one that has already answered questions.
    """

    def __init__(self, path: Path, trusted: Sequence[type] = ()) -> None:
        self.path, self.trusted, self.stale = path, trusted, False
        self._tried = self._state()
        self.model = self._open()

    def follow(self, stop: threading.Event) -> None:
        """Reload the file each time it has changed and come to rest, until stopped."""
        before = self._tried
        while not stop.wait(_POLL_SECONDS):
            now = self._state()
            if now == before != self._tried:
                self._tried = now
                self._reload()
            before = now

    def _state(self) -> tuple[int, ...] | None:
        try:
            stat = self.path.stat()
        except OSError:
            return None
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

    def _open(self) -> ServedModel:
        model = ServedModel(read_model(self.path, self.trusted))
        warm_up(model)
        return model

    def _reload(self) -> None:
        try:
            self.model, self.stale = self._open(), False
        except Exception as error:
            self.stale = True
            about_file = isinstance(error, OSError) or (
                isinstance(error, InputError) and error.parameter in ("path", "trusted")
            )
            reason = error if about_file else f"Opening {self.path} failed."
            log.error("Keeping the old model. %s", reason, exc_info=not about_file)
        else:
            log.info("Reloaded %s", self.path)
