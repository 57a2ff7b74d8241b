"""The mobility model's speed, beside that of an earlier commit.

    python benchmarks/release.py CHECKINS.parquet [--against 6187390] [--rounds 3]

Each version runs in a process of its own, with its defaults, after a tiny fit that
loads its libraries and kernels. Answers are the top 10 from a DataFrame of histories.
The versions take turns, so that a slow spell of the machine does not decide, and each
figure is the median over the rounds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from measure import median_seconds, seconds

ROOT = Path(__file__).parents[1]


def measure(path):
    import poiest  # of whichever version PYTHONPATH names

    poiest.make_mobility().fit(poiest.make_checkins(20, 50, 600)).predict_topk(
        users=[0]
    )
    train, test = poiest.split_last(pd.read_parquet(path))
    model = poiest.make_mobility(random_state=0)
    fit = seconds(partial(model.fit, train))
    histories = [rows for _, rows in train.groupby("user")][:200]
    one = median_seconds([partial(model.predict_topk, rows) for rows in histories])
    everyone = median_seconds([partial(model.predict_topk, train)] * 5)
    return {
        "fit_s": fit,
        "all_users_s": everyone,
        "one_user_ms": 1000 * one,
        "ndcg@10": model.score(test),
    }


def measure_in(folder, path):
    command = [sys.executable, __file__, path, "--worker"]
    environment = os.environ | {"PYTHONPATH": str(folder)}
    return json.loads(subprocess.check_output(command, env=environment))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkins")
    parser.add_argument("--against", default="6187390", help="a commit")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        print(json.dumps(measure(args.checkins)))
        sys.exit()
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", args.against], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        trees = {args.against: folder, "this tree": ROOT}
        runs = pd.DataFrame(
            {"version": name} | measure_in(tree, args.checkins)
            for _ in range(args.rounds)
            for name, tree in trees.items()
        )
    print(runs.round(3).to_string(index=False), end="\n\n")
    table = runs.groupby("version", sort=False).median()
    table.loc["times faster"] = (table.iloc[0] / table.iloc[1]).drop("ndcg@10")
    print(table.round(3).to_string())
