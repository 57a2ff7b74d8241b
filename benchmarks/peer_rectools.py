"""RecTools' half of peer.py, which runs it in RecTools' own environment."""

import json
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measure import median_seconds
from pytorch_lightning import Callback, Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel

folder, loss, target, budget = Path(sys.argv[1]), sys.argv[2], *map(float, sys.argv[3:])
NAMES = {"user": "user_id", "poi": "item_id", "time": "datetime"}
train, test = (
    pd.read_parquet(folder / part)[list(NAMES)].rename(columns=NAMES).assign(weight=1.0)
    for part in ("train", "test")
)


def recommend(rows):
    users = rows["user_id"].unique()
    return model.recommend(users, Dataset.construct(rows), k=10, filter_viewed=False)


class Stopwatch(Callback):
    def on_train_epoch_end(self, trainer, module):
        global start
        result["fit_s"] += time.perf_counter() - start
        model.is_fitted = True
        hits = recommend(train).merge(test, on=["user_id", "item_id"])
        module.train()
        result["epochs"] += 1
        result["ndcg@10"] = max(
            result["ndcg@10"], (1 / np.log2(1 + hits["rank"])).sum() / len(test)
        )
        trainer.should_stop = bool(
            result["ndcg@10"] >= target or result["fit_s"] >= budget
        )
        print(loss, result, file=sys.stderr, flush=True)
        start = time.perf_counter()


def trainer():
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
    }
    return Trainer(
        max_epochs=10_000, callbacks=[Stopwatch()], enable_model_summary=False, **quiet
    )


seed_everything(0)
model = SASRecModel(
    n_factors=64,
    n_blocks=2,
    n_heads=1,
    session_max_len=100,
    lr=0.005,
    loss=loss,
    n_negatives=16 if loss == "sampled_softmax" else 1,
    get_trainer_func=trainer,
)
result = {"fit_s": 0.0, "epochs": 0, "ndcg@10": 0.0}
start = time.perf_counter()
model.fit(Dataset.construct(train))
histories = [rows for _, rows in train.groupby("user_id")][:200]
result["one_user_ms"] = 1000 * median_seconds(
    [partial(recommend, rows) for rows in histories]
)
result["all_users_s"] = median_seconds([partial(recommend, train)] * 3)
print(json.dumps(result))
