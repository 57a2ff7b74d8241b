"""Retrieve a few candidates for a query, then rank them by mobility features."""

from poiest.recommenders._mobility._recommender import MobilityRecommender

__all__ = ["MobilityRecommender"]
