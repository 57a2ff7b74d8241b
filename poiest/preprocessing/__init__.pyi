from ._filter import filter_checkins
from ._geohash import GeohashEncoder
from ._intervals import (
    IntervalMatrixBuilder,
    RegressionSpatialClipper,
    interval_matrices,
)
from ._sequencer import CheckinSequencer
from ._visits import VisitFinder

__all__ = [
    "CheckinSequencer",
    "GeohashEncoder",
    "IntervalMatrixBuilder",
    "RegressionSpatialClipper",
    "VisitFinder",
    "filter_checkins",
    "interval_matrices",
]
