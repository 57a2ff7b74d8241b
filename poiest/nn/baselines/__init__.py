"""The networks that the two papers compare with, one module each."""

from poiest.nn.baselines._arnn import ARNNModule
from poiest.nn.baselines._fpmc import FPMCModule
from poiest.nn.baselines._lstpm import LSTPMModule, time_slot
from poiest.nn.baselines._poi2vec import POI2VecModule, regions_of
from poiest.nn.baselines._prme import PRMEModule
from poiest.nn.baselines._strnn import STRNNModule

__all__ = [
    "ARNNModule",
    "FPMCModule",
    "LSTPMModule",
    "POI2VecModule",
    "PRMEModule",
    "STRNNModule",
    "regions_of",
    "time_slot",
]
