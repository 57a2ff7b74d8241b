"""How well a model ranks held-out check-ins."""

from poiest.metrics._evaluate import evaluate, rank_targets, ranking_scorer

__all__ = ["evaluate", "rank_targets", "ranking_scorer"]
