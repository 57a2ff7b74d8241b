"""A user's own recommender, whose scores are tiny."""

import numpy as np

from poiest import BaseRecommender


class Faint(BaseRecommender):
    def score_pois(self, X, queries):
        return np.tile(1e-14 * X.pois.count, (len(queries), 1))
