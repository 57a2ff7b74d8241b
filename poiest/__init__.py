"""Predict which place a person visits next."""

from poiest._presets import *
from poiest.metrics import *
from poiest.model_selection import *
from poiest.pipeline import *
from poiest.preprocessing import *
from poiest.recommenders import *

__version__ = "0.1.0"
