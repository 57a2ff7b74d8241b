"""Saving and loading models."""

from poiest.persistence._file import SavedModel as SavedModel
from poiest.persistence._file import is_model_file as is_model_file
from poiest.persistence._file import load, save
from poiest.persistence._file import read_model as read_model

__all__ = ["load", "save"]
