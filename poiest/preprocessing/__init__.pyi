from ._changes import with_strays_marked as with_strays_marked
from ._filter import filter_checkins
from ._geohash import GeohashEncoder
from ._intervals import (
    IntervalMatrixBuilder,
    RegressionSpatialClipper,
    interval_matrices,
)
from ._sequencer import CheckinSequencer
from ._visits import Fixes as Fixes
from ._visits import Log as Log
from ._visits import Spans as Spans
from ._visits import Stays as Stays
from ._visits import Traces as Traces
from ._visits import VisitFinder
from ._visits import group_stops as group_stops

__all__ = [
    "CheckinSequencer",
    "GeohashEncoder",
    "IntervalMatrixBuilder",
    "RegressionSpatialClipper",
    "VisitFinder",
    "filter_checkins",
    "interval_matrices",
]
