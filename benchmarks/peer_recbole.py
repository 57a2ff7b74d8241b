"""RecBole's part of peer.py, which runs it in RecBole's own environment.

RecBole splits the rows, trains and computes the metrics by itself.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import pandas as pd
from measure import has_converged
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.trainer import Trainer
from recbole.utils import get_model, init_seed

warnings.simplefilter("ignore")
job = json.loads(sys.argv.pop())  # RecBole would read it as an option
checkins = pd.read_parquet("checkins.parquet")
NAMES = {"user": "user_id:token", "poi": "item_id:token", "time": "timestamp:float"}
Path("visits").mkdir(exist_ok=True)
table = checkins[list(NAMES)].rename(columns=NAMES)
table.to_csv("visits/visits.inter", sep="\t", index=False)

protocol = {
    "data_path": ".",
    "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
    "eval_args": {"split": {"LS": "valid_and_test"}, "order": "TO", "mode": "full"},
    "metrics": ["Hit", "NDCG"],
    "valid_metric": "NDCG@10",
    "use_gpu": False,
}
if job["model"] == "SASRec":  # its softmax needs no negatives
    protocol["train_neg_sample_args"] = None
config = Config(job["model"], "visits", config_dict=protocol | job["settings"])
init_seed(0, reproducibility=True)
dataset = create_dataset(config)
fitted, validation, test = data_preparation(config, dataset)
for part, loader in {"validation": validation, "test": test}.items():
    columns = ["user_id", "item_id"]
    theirs = [dataset.id2token(name, loader.dataset[name]) for name in columns]
    ours = checkins.loc[checkins["part"] == part, ["user", "poi"]].astype(str)
    assert set(zip(*theirs, strict=True)) == set(map(tuple, ours.to_numpy()))

trainer = Trainer(config, get_model(job["model"])(config, fitted.dataset))
trainer.eval_collector.data_collect(fitted)
epochs, seconds = [], 0.0
while not has_converged(epochs, job["patience"]):
    start = time.process_time()
    trainer._train_epoch(fitted, len(epochs))
    seconds += time.process_time() - start
    row = {"epoch": len(epochs) + 1, "seconds": seconds}
    row["validation"] = trainer.evaluate(validation, load_best_model=False)["ndcg@10"]
    epochs.append(row | trainer.evaluate(test, load_best_model=False))
    print(epochs[-1], file=sys.stderr, flush=True)
print(json.dumps(epochs))
