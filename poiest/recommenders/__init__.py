"""Estimators that score POIs."""

from poiest.recommenders._base import BaseRecommender
from poiest.recommenders._self_attention import SANSTRecommender, STUICSANRecommender

__all__ = ["BaseRecommender", "SANSTRecommender", "STUICSANRecommender"]
