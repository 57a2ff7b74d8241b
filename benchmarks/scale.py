"""CPU time and peak memory on simulated check-ins, in the proportions of full Gowalla.

    python benchmarks/scale.py 0.2 2 6.4     # millions of check-ins
    python benchmarks/scale.py --one-user    # one user with 100,000 check-ins

A neural fit is one epoch, with preparation and validation. `evaluate` and
`predict_topk` take 3,000 users; at full size `predict_topk` takes 10,000.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import pandas as pd
from measure import cpu_seconds, in_new_process, seconds_and_peak_gb

import poiest

MODELS = {
    "stuic-san": lambda: poiest.make_stuic_san(max_epochs=1, random_state=0),
    "sanst": lambda: poiest.make_sanst(max_epochs=1, random_state=0),
    "pointer": lambda: poiest.make_stuic_san(
        max_epochs=1, random_state=0, pointer=True
    ),
    "mobility": lambda: poiest.make_mobility(random_state=0),
    "discovery": lambda: poiest.make_discovery(random_state=0),
}
COLUMNS = ["user", "poi", "time", "lat", "lon"]


def simulate(millions, path):
    if millions is None:
        checkins = poiest.make_checkins(1_000, 5_000, 100_000).assign(user=0)
    else:  # about 1.3 M of the 2.4 M POIs get a visit
        sizes = (round(n * millions / 6.4) for n in (107_000, 2_400_000, 6_400_000))
        checkins = poiest.make_checkins(*sizes)
    checkins[COLUMNS].to_parquet(path)
    return {"checkins": len(checkins), **checkins[["user", "poi"]].nunique().to_dict()}


def run(name, path, n_users):
    checkins = pd.read_parquet(path)
    one_user = checkins["user"].max() == 0
    train, test = (
        poiest.split_by_time(checkins, 1_000)
        if one_user
        else poiest.split_last(checkins)
    )
    del checkins
    model, row = MODELS[name](), {}
    history, test = train[train["user"] < n_users], test[test["user"] < 3_000]
    stages = {
        "fit": lambda: model.fit(train),
        "evaluate": lambda: poiest.evaluate(model, test),
        "topk": lambda: model.predict_topk(history),
    }
    for stage, call in stages.items():
        row[f"{stage}_s"], row[f"{stage}_gb"] = seconds_and_peak_gb(call, cpu_seconds)
    one = [partial(model.predict_topk, users=[0 if one_user else u]) for u in range(51)]
    row["one_user_ms"] = 1000 * median(map(cpu_seconds, one))
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", nargs="*", type=float)
    parser.add_argument("--one-user", action="store_true")
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    args = parser.parse_args()
    for millions in [None] * args.one_user + args.millions:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "checkins.parquet")
            print(in_new_process(simulate, millions, path), flush=True)
            n_users = 10_000 if (millions or 0) > 6 else 3_000
            for name in args.models:
                row = in_new_process(run, name, path, n_users)
                print(
                    f"{name:10}", *(f"{k}={v:.2f}" for k, v in row.items()), flush=True
                )
