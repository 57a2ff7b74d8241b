"""A sequence model inside the mobility model, reading the outer sequences."""

from dataclasses import replace

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from poiest._data.sequences import Queries, Sequences
from poiest._inference.ranking import Scorer
from poiest.preprocessing import CheckinSequencer
from poiest.recommenders._base import BaseRecommender


def fit_signal(template: Pipeline, X: Sequences, seed: int) -> Pipeline:
    """Fit a copy of a pipeline; of its sequencer only ``max_len`` is used."""
    pipe = clone(template)
    if not (
        isinstance(pipe[0], CheckinSequencer) and isinstance(pipe[-1], BaseRecommender)
    ):
        raise ValueError(
            "sequence_model must start with a CheckinSequencer and end with a "
            "recommender, as make_sanst() does."
        )
    pipe[0]._validate_params()
    if pipe[-1].get_params().get("random_state", seed) is None:
        pipe[-1].set_params(random_state=seed)
    pipe.steps[1:] = pipe[1:].fit(replace(X, max_len=int(pipe[0].max_len))).steps
    return pipe


def signal_scorer(pipe: Pipeline) -> Scorer:
    """Return the scoring function of a pipeline from `fit_signal`."""

    def score(X: Sequences, queries: Queries) -> np.ndarray:
        X = replace(X, max_len=int(pipe[0].max_len))
        if len(pipe) > 2:
            X = pipe[1:-1].transform(X)
        return pipe[-1].score_pois(X, queries)

    return score
