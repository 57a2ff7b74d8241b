"""A sequence model inside the mobility model, reading the outer sequences."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from poiest._data.queries import Queries
from poiest._data.sequences import Change, Encoding, Removal, Sequences
from poiest._primitives.parameters import check_parameters
from poiest._primitives.snapshots import snapshot
from poiest._primitives.warn import collected_notices
from poiest.exceptions import InputError
from poiest.preprocessing import CheckinSequencer
from poiest.recommenders._base import BaseRecommender


def unfitted(template: Any) -> Any:
    """Return a copy of a step or pipeline that has learned nothing.

    Unlike `sklearn.base.clone`, it leaves the caller's callbacks as they are. Of a
    sequencer only ``max_len`` counts, so its catalogue is dropped.
    """
    if isinstance(template, Pipeline):
        return type(template)([(name, unfitted(step)) for name, step in template.steps])
    if isinstance(template, CheckinSequencer):
        return CheckinSequencer(template.max_len)
    if not isinstance(template, BaseEstimator):
        return template
    params = template.get_params(deep=False)
    return type(template)(**{name: unfitted(value) for name, value in params.items()})


def fit_inner(template: Pipeline, X: Sequences, seed: int) -> Pipeline:
    """Fit a copy of a pipeline from its second step on."""
    pipe = unfitted(template)
    if not (
        isinstance(pipe[0], CheckinSequencer) and isinstance(pipe[-1], BaseRecommender)
    ):
        raise InputError(
            "sequence_model is not a pipeline from a CheckinSequencer to a recommender.",
            "Pass one such as make_sanst().",
            parameter="sequence_model",
        )
    check_parameters(pipe[0])
    if pipe[-1].get_params().get("random_state", seed) is None:
        pipe[-1].set_params(random_state=seed)
    pipe[1:].fit(replace(X, encoding=Encoding(int(pipe[0].max_len))))
    return pipe


def score_inner(pipe: Pipeline, X: Sequences, queries: Queries) -> np.ndarray:
    """Return the scores of a pipeline from `fit_inner`."""
    return pipe[-1].score_pois(_encoded(pipe, X), queries)


def refreshed(pipe: Pipeline | None, X: Sequences) -> Pipeline | None:
    """Return the pipeline with its counts, if it has any, taken from ``X``."""
    if pipe is None:
        return None
    pipe = snapshot(pipe)
    pipe[-1].refresh(_encoded(pipe, X))
    return pipe


def after(pipe: Pipeline, event: Change | Removal) -> Pipeline:
    """Return the pipeline after an update or a removal."""
    pipe = snapshot(pipe)
    with collected_notices():  # the mobility model itself can recommend new POIs
        pipe[-1]._follow(event.through(partial(_encoded, pipe)))
    return pipe


def _encoded(pipe: Pipeline, X: Sequences) -> Sequences:
    X = replace(X, encoding=Encoding(int(pipe.steps[0][1].max_len)))
    for _, step in pipe.steps[1:-1]:
        X = X if step is None or step == "passthrough" else step.transform(X)
    return X
