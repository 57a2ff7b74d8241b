"""RecTools' part of peer.py, which runs it in RecTools' own environment."""

import json
import sys
import time
import warnings

import numpy as np
import pandas as pd
from measure import has_converged, time_to_answer
from pytorch_lightning import Callback, Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel

job = json.loads(sys.argv[1])
checkins = pd.read_parquet("checkins.parquet").assign(weight=1.0)
checkins["datetime"] = pd.to_datetime(checkins["time"], unit="s")
checkins = checkins.rename(columns={"user": "user_id", "poi": "item_id"})
fitted, validation, test = (
    checkins[checkins["part"] == part] for part in ("fit", "validation", "test")
)
train = checkins[checkins["part"] != "test"]


def recommend(rows):
    users = rows["user_id"].unique()
    return model.recommend(users, Dataset.construct(rows), k=10, filter_viewed=False)


def judge(history, targets):
    """Return hit@10 and NDCG@10."""
    rank = recommend(history).merge(targets, on=["user_id", "item_id"])["rank"]
    return len(rank) / len(targets), (1 / np.log2(1 + rank)).sum() / len(targets)


class Judge(Callback):
    """Score both held-out parts after every epoch, off the clock."""

    def __init__(self):
        self.start = time.process_time()

    def on_train_epoch_end(self, trainer, module):
        paused, model.is_fitted = time.process_time(), True
        row = {"epoch": len(epochs) + 1, "seconds": paused - self.start}
        row["validation"] = judge(fitted, validation)[1]
        row["hit@10"], row["ndcg@10"] = judge(train, test)
        epochs.append(row)
        print(row, file=sys.stderr, flush=True)
        module.train()
        trainer.should_stop = has_converged(epochs, job.get("patience", 0))
        self.start += time.process_time() - paused


def make_trainer():
    shown = ["checkpointing", "progress_bar", "model_summary"]
    quiet = {f"enable_{name}": False for name in shown}
    return Trainer(max_epochs=10_000, callbacks=[Judge()], logger=False, **quiet)


warnings.simplefilter("ignore")
seed_everything(0)
epochs = []  # kept out of the callback, which RecTools copies
model = SASRecModel(**job["settings"], get_trainer_func=make_trainer)
model.fit(Dataset.construct(fitted))
if job.get("answers"):
    print(json.dumps(time_to_answer(recommend, train, "user_id")))
else:
    print(json.dumps(epochs))
