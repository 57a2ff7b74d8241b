"""What the mobility model reads about each candidate, in small groups."""

from poiest._engine.batch import CandidateBatch
from poiest._engine.feature_group import FeatureGroup
from poiest.features._columns import POIColumn, UserColumn

__all__ = ["CandidateBatch", "FeatureGroup", "POIColumn", "UserColumn"]
