"""Where people of whom nothing is known will go."""

import numpy as np

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.candidates import Candidates
from poiest._engine.crowd import Crowd
from poiest._engine.eligibility import log_likelihood, rule_out


def score_newcomers(X: Sequences, queries: Queries, crowd: Crowd) -> Candidates:
    """Return log probabilities from popularity and ``near`` alone."""

    def score_all(rows: np.ndarray) -> np.ndarray:
        everywhere, some = np.arange(len(X.pois)), queries[rows]
        scores = np.tile(np.log(X.pois.count + 0.5), (len(rows), 1))
        for i, line in enumerate(scores):
            line += log_likelihood(X, some, np.full(len(line), i), everywhere)
        rule_out(X, some, scores)
        return scores - log_total(scores)[:, None]

    return Candidates.everything(len(queries), score_all, in_logs=True)


def log_total(logs: np.ndarray) -> np.ndarray:
    """Return the log of each row's summed exponentials, or 0 if there is nothing."""
    largest = logs.max(axis=1, keepdims=True)
    largest[largest == -np.inf] = 0
    total = np.exp(logs - largest).sum(axis=1)
    return largest[:, 0] + np.log(np.where(total > 0, total, 1))
