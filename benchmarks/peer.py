"""poiest against RecTools' SASRec: time to an accuracy, and time to answer.

    python -m venv .venv-rectools
    .venv-rectools/bin/pip install "rectools[torch]" "pyarrow<21"  # it needs NumPy 1
    python benchmarks/peer.py CHECKINS .venv-rectools/bin/python

The test set is scored after every epoch, off the clock. It times the runs and
chooses nothing. RecTools stops at the target, or at --give-up times our slower model.
"""

import argparse
import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from measure import median_seconds, seconds

from poiest import (
    make_baseline,
    make_mobility,
    make_sanst,
    make_stuic_san,
    read_checkins,
    split_last,
)
from poiest._presets import BASELINES


def time_to_target(make, train, test, target):
    """Fit afresh with ever more epochs; the time is that of the first whole fit to get there."""
    for epochs in range(1, 31):
        model = make(max_epochs=epochs, random_state=0)
        taken = seconds(partial(model.fit, train))
        if (score := model.score(test)) >= target:
            break
    return model, {"fit_s": taken, "epochs": epochs, "ndcg@10": score}


def time_to_answer(model, train):
    histories = [rows for _, rows in train.groupby("user")][:200]
    one = median_seconds([partial(model.predict_topk, rows) for rows in histories])
    everyone = median_seconds([partial(model.predict_topk, train)] * 3)
    return {"one_user_ms": 1000 * one, "all_users_s": everyone}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkins")
    parser.add_argument("rectools_python")
    parser.add_argument("--target", type=float, default=0.155)
    parser.add_argument("--give-up", type=float, default=10)
    parser.add_argument("--losses", nargs="+", default=["softmax", "BCE"])
    args = parser.parse_args()
    train, test = split_last(read_checkins(args.checkins))

    rows = {}
    for name, make in [("stuic-san", make_stuic_san), ("sanst", make_sanst)]:
        model, row = time_to_target(make, train, test, args.target)
        rows[name] = row | time_to_answer(model, train)
    budget = args.give_up * max(row["fit_s"] for row in rows.values())
    model = make_mobility(random_state=0)
    row = {"fit_s": seconds(partial(model.fit, train)), "ndcg@10": model.score(test)}
    rows["mobility"] = row | time_to_answer(model, train)
    for name in BASELINES:  # how long it trained does not change the time to answer
        model = make_baseline(name)
        if "max_epochs" in model[-1].get_params():
            model.set_params(model__max_epochs=1)
        rows[name] = time_to_answer(model.fit(train), train)
    ours = list(rows)
    print(pd.DataFrame(rows).T.round(4).to_string(), flush=True)

    with tempfile.TemporaryDirectory() as folder:
        train.to_parquet(Path(folder, "train"))
        test.to_parquet(Path(folder, "test"))
        script = Path(__file__).with_name("peer_rectools.py")
        for loss in args.losses:
            command = [
                args.rectools_python,
                script,
                folder,
                loss,
                str(args.target),
                str(budget),
            ]
            done = subprocess.run(
                command, stdout=subprocess.PIPE, check=True, text=True
            )
            rows[f"rectools {loss}"] = json.loads(done.stdout.splitlines()[-1])
    table = pd.DataFrame(rows).T
    print(table.round(4).to_string())
    times = table[["fit_s", "one_user_ms", "all_users_s"]]
    print("\nRecTools' best time over ours (a lower bound where it missed the target):")
    print((times.drop(ours).min() / times.loc[ours]).round(1).to_string())
