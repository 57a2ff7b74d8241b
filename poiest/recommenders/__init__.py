"""Estimators that score POIs."""

from poiest.recommenders._base import BaseRecommender
from poiest.recommenders._baselines import (
    ARNNRecommender,
    FPMCRecommender,
    LSTPMRecommender,
    POI2VecRecommender,
    PRMERecommender,
    STRNNRecommender,
    UCFRecommender,
    WeightedSASRecRecommender,
)
from poiest.recommenders._counting import STRATEGIES, CountingRecommender
from poiest.recommenders._discovery import DiscoveryRecommender
from poiest.recommenders._mobility import MobilityRecommender
from poiest.recommenders._neural import NeuralRecommender
from poiest.recommenders._self_attention import SANSTRecommender, STUICSANRecommender
from poiest.recommenders._similar import Alternatives as Alternatives

__all__ = [
    "STRATEGIES",
    "ARNNRecommender",
    "BaseRecommender",
    "CountingRecommender",
    "DiscoveryRecommender",
    "FPMCRecommender",
    "LSTPMRecommender",
    "MobilityRecommender",
    "NeuralRecommender",
    "POI2VecRecommender",
    "PRMERecommender",
    "SANSTRecommender",
    "STRNNRecommender",
    "STUICSANRecommender",
    "UCFRecommender",
    "WeightedSASRecRecommender",
]
