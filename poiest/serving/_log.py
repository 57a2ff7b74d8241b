"""A log that holds nothing from any request."""

import logging
import traceback
from typing import Any

log = logging.getLogger("poiest")


class Formatter(logging.Formatter):
    """Shows where an exception arose, but not its message, which may quote a request."""

    def format(self, record: logging.LogRecord) -> str:
        record.exc_text = None  # as another formatter may have left it
        return super().format(record)

    def formatException(self, ei: Any) -> str:
        kind, _, frames = ei
        return "".join([*traceback.format_tb(frames), kind.__name__])


CONFIG: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"()": Formatter, "fmt": "poiest: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"poiest": {"level": "INFO"}, "uvicorn.error": {"level": "INFO"}},
}
