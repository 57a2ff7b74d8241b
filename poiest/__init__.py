"""Predict which place a person visits next."""

__version__ = "0.1.0"
