"""Saving and loading models."""

from poiest.persistence._file import load, save

__all__ = ["load", "save"]
