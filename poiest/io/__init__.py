"""Read files of check-ins."""

from poiest.io._read import read_checkins

__all__ = ["read_checkins"]
