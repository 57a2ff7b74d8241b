"""What the mobility model reads about each candidate, in small groups."""

from poiest.features._base import FeatureGroup
from poiest.features._batch import CandidateBatch
from poiest.features._columns import POIColumn, UserColumn

__all__ = ["CandidateBatch", "FeatureGroup", "POIColumn", "UserColumn"]
