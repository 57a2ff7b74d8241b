"""The torch side: modules and losses that know nothing of pandas or scikit-learn."""

from poiest.nn._encoder import CausalEncoder
from poiest.nn._intervals import (
    DistanceCap,
    Intervals,
    Relation,
    group_statistic,
    scaled_intervals,
)
from poiest.nn._losses import LOSSES
from poiest.nn._module import (
    NextPOIModule,
    SequenceModule,
    Windows,
    new_table,
    pairwise_km,
)
from poiest.nn._module import NextVisitTime as NextVisitTime
from poiest.nn._optimizer import RowwiseAdam
from poiest.nn._pointer import Mixture as Mixture
from poiest.nn._ranker import RankerModule, RateModule
from poiest.nn._ranker import negative_binomial_loss as negative_binomial_loss
from poiest.nn._ranker import visit_loss as visit_loss
from poiest.nn._self_attention import SANSTModule, SelfAttentionModule, STUICSANModule

__all__ = [
    "LOSSES",
    "CausalEncoder",
    "DistanceCap",
    "Intervals",
    "NextPOIModule",
    "RankerModule",
    "RateModule",
    "Relation",
    "RowwiseAdam",
    "SANSTModule",
    "STUICSANModule",
    "SelfAttentionModule",
    "SequenceModule",
    "Windows",
    "group_statistic",
    "new_table",
    "pairwise_km",
    "scaled_intervals",
]
