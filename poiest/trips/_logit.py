"""Conditional logit: the weights under which what was chosen is likeliest."""

import numpy as np
from scipy.optimize import minimize

from poiest._primitives.arrays import starts_run


def fit_logit(
    features: np.ndarray,
    choice: np.ndarray,
    chosen: np.ndarray,
    prior: np.ndarray,
    strength: float,
) -> np.ndarray:
    """Return weights for the features of options, which are sorted by their ``choice``.

    ``chosen`` is 0, or what an option that was taken counts for. A Gaussian of precision
    ``strength`` draws the weights to ``prior``, which is the answer without data.
    """
    if not chosen.any():
        return prior
    opens = starts_run(choice)
    first, choice = np.flatnonzero(opens), opens.cumsum() - 1
    weight = np.bincount(choice, chosen)

    def log_chance(weights: np.ndarray) -> np.ndarray:
        score = features @ weights
        score -= np.maximum.reduceat(score, first)[choice]
        return score - np.log(np.bincount(choice, np.exp(score)))[choice]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs, moved = log_chance(weights), weights - prior
        gradient = (weight[choice] * np.exp(logs) - chosen) @ features
        return strength / 2 * moved @ moved - chosen @ logs, gradient + strength * moved

    def hessian(weights: np.ndarray) -> np.ndarray:
        expected = np.exp(log_chance(weights))[:, None] * features
        mean = np.add.reduceat(expected, first)
        second = (weight[choice, None] * expected).T @ features
        return second - (weight * mean.T) @ mean + strength * np.eye(len(prior))

    options = {"gtol": 1e-3}
    found = minimize(
        loss, prior, jac=True, hess=hessian, method="trust-exact", options=options
    )
    return found.x
