"""Looking into a loaded pipeline, whatever its steps are called."""

from typing import Any

import pandas as pd

from poiest._api.steps import leaves, own_steps
from poiest.pipeline import Pipeline
from poiest.preprocessing import VisitFinder
from poiest.recommenders import BaseRecommender


def pipeline_of(model: Any, *, with_finder: bool = True) -> Pipeline:
    """Return a pipeline of the same step objects, so that changing it changes them.

    Without its `VisitFinder`, it takes check-ins rather than GPS fixes.
    """
    steps = [s for s in leaves(model) if with_finder or not isinstance(s, VisitFinder)]
    return Pipeline([(f"step {i}", step) for i, step in enumerate(steps)])


def finder_of(model: Any) -> VisitFinder | None:
    """Return the step that turns GPS fixes into check-ins, if there is one."""
    return next((s for s in leaves(model) if isinstance(s, VisitFinder)), None)


def is_recommender(model: Any) -> bool:
    """Tell a pipeline that ranks next POIs from one that forecasts visits."""
    return isinstance(leaves(model)[-1], BaseRecommender)


def remembered_users(model: Any) -> pd.Index:
    """Return the ids of the users whose check-ins a model holds."""
    return own_steps(model).sequencer.memory_.users.index
