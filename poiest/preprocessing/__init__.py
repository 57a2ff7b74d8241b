"""Transformers from a table of check-ins to what a recommender reads."""

from poiest.preprocessing._filter import filter_checkins
from poiest.preprocessing._geohash import GeohashEncoder
from poiest.preprocessing._intervals import (
    IntervalMatrixBuilder,
    RegressionSpatialClipper,
    interval_matrices,
)
from poiest.preprocessing._sequencer import CheckinSequencer
from poiest.preprocessing._visits import VisitFinder

__all__ = [
    "CheckinSequencer",
    "GeohashEncoder",
    "IntervalMatrixBuilder",
    "RegressionSpatialClipper",
    "VisitFinder",
    "filter_checkins",
    "interval_matrices",
]
