"""MobilityRecommender's network against LightGBM, on the same lists.

    python benchmarks/ranker_choice.py CHECKINS    # needs `pip install lightgbm`

The test check-ins are set aside; each user's three before them validate.
"""

import sys
import time

import lightgbm
import numpy as np
import pandas as pd
import torch

from poiest import MobilityRecommender, make_mobility, read_checkins, split_last


class Trees(torch.nn.Module):
    """LightGBM behind the ranker's interface."""

    def fit(self, lesson):
        rows, priors, labels, sizes = [], [], [], []
        for _, ((features, context, prior), target) in lesson.batches("cpu"):
            real = prior.isfinite()
            rows.append(self.rows(features, context)[real])
            priors.append(prior[real])
            labels.append(torch.nn.functional.one_hot(target, real.shape[1])[real])
            sizes.append(real.sum(1))
        rows, priors, labels, sizes = (
            torch.cat(x).numpy() for x in (rows, priors, labels, sizes)
        )
        data = lightgbm.Dataset(rows, labels, group=sizes, init_score=priors)
        options = {
            "objective": "rank_xendcg",
            "max_bin": 63,
            "lambda_l2": 30,
            "feature_fraction": 0.5,
        }
        self.booster = lightgbm.train(
            options | {"min_data_in_leaf": 100, "verbose": -1}, data, 150
        )
        return self

    def rows(self, features, context):
        return torch.cat(
            [features, context[:, None].expand(-1, features.shape[1], -1)], 2
        )

    def forward(self, features, context, prior):
        scores = self.booster.predict(
            self.rows(features, context).flatten(0, 1).numpy()
        )
        return prior + torch.tensor(scores, dtype=prior.dtype).view_as(prior)


class BothRankers(MobilityRecommender):
    def _train(self, lesson, seed):
        start = time.perf_counter()
        super()._train(lesson, seed)
        middle = time.perf_counter()
        self.rankers_ = {
            "network": (self.net_.module_, middle - start),
            "LightGBM": (Trees().fit(lesson), time.perf_counter() - middle),
        }


if __name__ == "__main__":
    train, _ = split_last(read_checkins(sys.argv[1]))
    parts = []
    for _ in range(3):
        train, last = split_last(train)
        parts.insert(0, last)
    valid = pd.concat(parts)
    pipe = make_mobility().set_params(model=BothRankers(random_state=0)).fit(train)
    for name, (ranker, seconds) in pipe[-1].rankers_.items():
        vars(pipe[-1].net_)["module_"] = ranker
        scores = np.round(
            [pipe.score(valid, query_time=told) for told in (False, True)], 4
        )
        print(
            f"{name}: NDCG@10 {scores[0]}, told the time {scores[1]}, {seconds:.0f} s"
        )
