"""How well a model ranks held-out check-ins."""

from poiest.metrics._evaluate import evaluate
from poiest.metrics._ranks import rank_targets
from poiest.metrics._scorer import ranking_scorer

__all__ = ["evaluate", "rank_targets", "ranking_scorer"]
