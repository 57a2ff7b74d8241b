"""How well a model ranks, or forecasts, held-out check-ins."""

from poiest.metrics._discovery import NEW_PLACE_BASELINES as NEW_PLACE_BASELINES
from poiest.metrics._discovery import new_place_metrics as new_place_metrics
from poiest.metrics._evaluate import diagnose as diagnose
from poiest.metrics._evaluate import evaluate, ranking_scorer
from poiest.metrics._forecasts import ForecastReport, evaluate_forecasts
from poiest.metrics._protocol import EvaluationProtocol as EvaluationProtocol
from poiest.metrics._ranks import avoids_routine as avoids_routine
from poiest.metrics._ranks import checked_options as checked_options
from poiest.metrics._ranks import held_out as held_out
from poiest.metrics._ranks import metric_function as metric_function
from poiest.metrics._ranks import rank_targets
from poiest.metrics._ranks import ranks_new_places as ranks_new_places
from poiest.metrics._ranks import ranks_of as ranks_of
from poiest.metrics._ranks import read_cuts as read_cuts
from poiest.metrics._ranks import read_metrics as read_metrics
from poiest.metrics._trips import evaluate_trips

__all__ = [
    "ForecastReport",
    "evaluate",
    "evaluate_forecasts",
    "evaluate_trips",
    "rank_targets",
    "ranking_scorer",
]
