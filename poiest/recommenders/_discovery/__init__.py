"""Rank the places that are new to a user by the chance of a first visit."""

from poiest.recommenders._discovery._origins import NOW as NOW
from poiest.recommenders._discovery._origins import Moment as Moment
from poiest.recommenders._discovery._recommender import DiscoveryRecommender

__all__ = ["DiscoveryRecommender"]
